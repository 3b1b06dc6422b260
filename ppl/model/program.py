"""`program`: do-notation. A generator that yields models becomes nested Chains.

A generator cannot be forked. A continuation's first call resumes it where that is safe, and any
other runs it again from the start with the values drawn so far. The models that such a replay makes
again become aliases of the originals, and its evidence is dropped, so that each counts once.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Generator, Iterable, Iterator
from types import FunctionType
from typing import Any, NamedTuple, ParamSpec

import numpy as np

from ppl.errors import BadType, BadValue, LimitExceeded, ModelError
from ppl.model.chain import Chain, Scoped, Switch
from ppl.model.compose import gather
from ppl.model.conditions import Between, Equals
from ppl.model.core import Constant, Model, as_model
from ppl.model.data import is_array
from ppl.model.distribution import Distribution
from ppl.model.evidence import Evidence
from ppl.model.operators import Op, as_operand
from ppl.model.origin import describe
from ppl.model.universe import Scope, entered, scope
from ppl.model.values import SCALARS, show, unshared

P = ParamSpec("P")
Steps = Generator[Any, Any, Any]

MAX_YIELDS = 10_000  # draws in one run of a program
MAX_REPLAYED = 500_000  # draws made again on the way to one, as 1,000 replays in a row make
PLACES = 32  # the draws of a program after each of which it is checked for randomness of its own
_STEADY = (np.generic, Model, Equals, Between)


def identity[T](value: T) -> T:
    """The value itself."""
    return value


def require(test: Any) -> Evidence:
    """In a program: keep only the runs in which `test`, a Boolean or a model, is true.

    An array or a list must be true in every entry.

    >>> @ppl.program
    ... def high_roll():
    ...     roll = yield ppl.DiscreteUniform(1, 6)
    ...     yield ppl.require(roll > 4)
    ...     return roll
    >>> roll = high_roll()
    >>> round(ppl.exact(roll).mean(roll), 6)
    5.5
    """
    if isinstance(test, list | tuple):
        test = as_operand(test)
    return _fresh(np.all(test) if getattr(test, "shape", None) else test).condition(bool)


def factor(log_weight: Any) -> Evidence:
    """In a program: weight this run by `exp(log_weight)`.

    >>> @ppl.program
    ... def tilted():
    ...     heads = yield ppl.Flip(0.5)
    ...     yield ppl.factor(np.log(3) if heads else 0)
    ...     return heads
    >>> coin = tilted()
    >>> round(ppl.exact(coin).prob(coin), 6)
    0.75
    """
    return _fresh(log_weight).log_constrain(identity)


def _fresh(value: Any) -> Model[Any]:
    """A new model of the value, so that evidence on it replaces no other."""
    model = as_model(value)
    return _alias(Op(identity, model), model)


def _alias(model: Model[Any], original: Model[Any]) -> Model[Any]:
    model.shape, model.kind, model.continuous = original.shape, original.kind, original.continuous
    return model


class Past(NamedTuple):
    """One stretch of a run, up to a draw: the models that it made, and the value drawn."""

    made: list[Model[Any]]
    value: Any
    earlier: Past | None
    draws: int


class Continuation:
    """The function of the Chain that follows a draw."""

    def __init__(
        self, start: functools.partial[Steps], past: Past | None, made: list[Model[Any]] | None
    ) -> None:
        self.start, self.past, self.made = start, past, made
        self.waiting: list[Steps] = []  # the generator at that draw, until a call takes it
        self.replayed = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"waiting": []}

    @property
    def function(self) -> Callable[..., Steps]:
        """The user's generator function."""
        return self.start.func

    def place(self) -> tuple[Any, int]:
        """The program's code and its number of draws so far. Later draws share the last place."""
        draws = min(self._draws, PLACES)
        return getattr(self.function, "__code__", None), draws

    @property
    def _draws(self) -> int:
        return (self.past.draws if self.past else 0) + (self.made is not None)

    def __call__(self, value: Any) -> Model[Any]:
        if self._draws > MAX_YIELDS or self.replayed > MAX_REPLAYED:
            raise endless(self.function, self._draws - 1)
        past = None if self.made is None else Past(self.made, value, self.past, self._draws)
        try:
            steps, sent, replayed = self.waiting.pop(), unshared(value), 0
        except IndexError:
            (steps, sent), replayed = self._replay(past), self._draws
        made: list[Model[Any]] = []
        here = scope.get()
        token = scope.set(Scope(here.universe, here.opened, here.owner, here.branch, made))
        try:
            drawn, result = run_to_draw(steps, sent)
        finally:
            scope.reset(token)
        _hand_up(made)
        if drawn is None:
            return Constant(None) if result is None else as_model(gather(result))
        following = Continuation(self.start, past, made)
        following.replayed = self.replayed + replayed
        if is_sealed(made, here.branch or ()):
            following.waiting.append(steps)
        rest: Model[Any] = Chain(drawn, following)
        frame = steps.gi_frame  # type: ignore[attr-defined]
        rest.origin = frame.f_code.co_filename, frame.f_lineno
        return rest

    def _replay(self, past: Past | None) -> tuple[Steps, Any]:
        history = []
        while past:
            history.append(past)
            past = past.earlier
        steps, sent = self.start(), None
        made: list[Model[Any]] = []
        with entered(scope.get()._replace(branch=[], made=made)):
            for stretch in reversed(history):
                count = len(made)
                drawn, _ = run_to_draw(steps, sent)
                again = made[count:]
                if drawn is None or list(map(type, again)) != list(map(type, stretch.made)):
                    raise ran_differently(self.function)
                for twin, original in zip(again, stretch.made, strict=True):
                    become(twin, Alias, (original,))
                sent = unshared(stretch.value)
        _hand_up(made)
        return steps, sent


def ran_differently(function: Callable[..., Steps]) -> ModelError:
    """The error for a program that is no function of its draws."""
    code = function.__code__
    return BadValue(
        f"The program {function.__name__} ({describe((code.co_filename, code.co_firstlineno))}) "
        "ran differently with the same draws, so it keeps state or draws its own random numbers. "
        "Keep its variables inside it, and take random numbers only by `yield`."
    )


def endless(function: Callable[..., Steps], draws: int) -> LimitExceeded:
    """The error for a program that is too long."""
    return LimitExceeded(
        f"The program {function.__name__} has made {draws:,} draws and has not ended. "
        "Give it a case that ends it, or draw many values at once with `shape=`."
    )


def is_sealed(made: Iterable[Model[Any]], evidence: Iterable[Evidence]) -> bool:
    """Whether some models and evidence stay the same when the program that made them goes on.

    A function would see the later values of its variables, and a list may be changed in place.
    """
    held = [getattr(h.fact.payload, "f", h.fact.payload) for h in evidence]
    for model in made:
        held += [arg.value for arg in model.links() if isinstance(arg, Constant) and not arg.kind]
        if is_program(model):
            start = model.f.start  # type: ignore[attr-defined]
            held += [start.func, *start.args, *start.keywords.values()]
        elif not isinstance(model, Op | Switch | Distribution):
            held.append(getattr(model, "f", model))
    return all(map(_is_steady, held))


def _is_steady(thing: Any) -> bool:
    if type(thing) is FunctionType:
        defaults = [*(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()]
        return not thing.__closure__ and all(map(_is_steady, defaults))
    return type(thing) in SCALARS or thing is bool or isinstance(thing, _STEADY)


def is_program(model: Model[Any]) -> bool:
    """Whether a model is a call of a `@ppl.program`."""
    return type(model) is Chain and isinstance(model.f, Continuation) and model.f.made is None


def _hand_up(made: list[Model[Any]]) -> None:
    """Tell whoever collects the models that this call makes."""
    if (outer := scope.get().made) is not None:
        outer += made


def become(model: Model[Any], cls: type[Scoped[Any]], args: tuple[Model[Any], ...]) -> None:
    """Turn a model, in place, into one that has the value of `args[0]` and holds no evidence."""
    fields = vars(model)
    if "f" in fields or "opens" in fields:
        for own in ("f", "inverters", "opens"):
            fields.pop(own, None)
    model.__class__, fields["args"], fields["evidence"] = cls, args, ()
    _alias(model, args[0]).join(args)


class Alias(Scoped[Any]):
    """A model that a replay made again. It has the value of the one first made."""


def run_to_draw(steps: Steps, sent: Any) -> tuple[Model[Any] | None, Any]:
    """Run to the next model that is yielded, or else to the value that is returned."""
    try:
        step = steps.send(sent)
        while isinstance(step, Evidence):
            step = steps.send(None)
    except StopIteration as end:
        return None, end.value
    if isinstance(step, Model):
        return step, None
    if inspect.isgenerator(step):
        raise BadType(f"A program yielded the generator {step.__name__}. Mark it `@ppl.program`.")
    return as_model(gather(step)), None


def _kept(function: Callable[..., Steps], arg: Any) -> Any:
    """An argument as every run of a program is to see it. The user's data is copied."""
    if type(arg) in SCALARS:
        return arg
    if isinstance(arg, Iterator):
        raise BadType(
            f"The program {function.__name__} was given {show(arg)}, which its first run would use "
            "up. Pass `list(...)` of it."
        )
    if scope.get().branch is not None:
        return arg
    is_data = is_array(arg) or (type(arg) is list and arg and all(map(np.isscalar, arg)))
    return copy.copy(arg) if is_data else arg


def program[T, **P](function: Callable[P, Generator[Any, Any, T]]) -> Callable[P, Model[T]]:
    """Make a generator function return a model: `x = yield m` draws from `m`.

    >>> @ppl.program
    ... def two_heads():
    ...     a = yield ppl.Flip(0.5)
    ...     b = yield ppl.Flip(0.5)
    ...     return a and b
    >>> both = two_heads()
    >>> round(ppl.exact(both).prob(both), 6)
    0.25
    """
    if not inspect.isgeneratorfunction(function):
        raise BadType(f"{function.__name__} has no `yield`, so it needs no `@ppl.program`.")

    @functools.wraps(function)
    def build(*args: P.args, **kwargs: P.kwargs) -> Model[T]:
        options = {key: _kept(function, value) for key, value in kwargs.items()}
        start = functools.partial(function, *[_kept(function, arg) for arg in args], **options)
        start()  # runs none of its body, but refuses arguments that do not fit
        return Chain(Constant(None), Continuation(start, None, None))

    return build
