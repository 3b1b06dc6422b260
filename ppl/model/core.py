"""`Model`, the class that all models derive from, and the models that have no arguments."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from sys import modules
from types import ModuleType
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from ppl.errors import BadValue
from ppl.model import pickling
from ppl.model.collector import BURST, expect_many
from ppl.model.conditions import Condition
from ppl.model.conversions import Conversions
from ppl.model.data import frozen, is_array, split
from ppl.model.evidence import CONDITION, CONSTRAINT, INTERVENTION, LOG_CONSTRAINT, Evidence
from ppl.model.move import Move
from ppl.model.origin import Origin, describe, origin_of, user_frame
from ppl.model.polars import notice_polars
from ppl.model.universe import Universe, scope, serials
from ppl.model.values import SCALARS, kind_of, plain, show


class Model[T](Conversions):
    """A process that produces a value from its own randomness and the values of its `args`.

    A model holds no sampler's state: each method of the protocol is given what it needs.

    >>> x = ppl.Flip(0.3)
    >>> y = ppl.If(x, x, ppl.Flip(0.6))
    >>> round(ppl.exact(y).prob(y), 6)
    0.72
    """

    args: tuple[Model[Any], ...] = ()
    name: str | None = None
    shape: tuple[int, ...] | None = None  # None if the value is no array, or is not known yet
    kind: str | None = None  # "bool", "int" or "real", where that is known
    continuous = False  # the value is known to have a density and no point mass
    fixed = False  # the value depends on no randomness
    used = False  # another model takes this one as an argument
    opens = False  # in a group's oldest model: a Chain's function may lead out of the group
    home: Universe | None = None
    origin: Origin | None = None
    serial = 0  # models are numbered as they are made
    _older: Model[Any] | None = None

    _constructors = 0  # of this package's classes, that surely run between the user's code and this

    def __init__(self, *args: Any, name: str | None = None) -> None:
        here, frame = scope.get(), user_frame(self._constructors)
        for arg in args:
            if not isinstance(arg, Model):
                args = tuple(map(as_model, args))
                break
        self.args = args
        self.serial = serial = next(serials)
        if not serial % BURST and here.branch is None:
            expect_many()
        self.home = here.universe
        self.origin = origin_of(frame)
        if name is not None:
            self.name = str(name)
        if here.made is not None:
            here.made.append(self)
        if "polars" in modules:
            notice_polars()
        self.join(self.args)

    # Evidence

    def condition(self, condition: Any) -> Evidence:
        """Observe a value or data, or require a predicate or a `Condition`.

        This replaces the model's previous condition.
        """
        return Evidence(self, CONDITION, condition)

    def constrain(self, f: Callable[[T], Any]) -> Evidence:
        """Weight each value `v` by `f(v)`, beside any other constraints."""
        return Evidence(self, CONSTRAINT, f)

    def log_constrain(self, f: Callable[[T], Any]) -> Evidence:
        """Weight each value `v` by `exp(f(v))`, beside any other constraints."""
        return Evidence(self, LOG_CONSTRAINT, f)

    def intervene(self, value: Any) -> Evidence:
        """Set the value by force: unlike an observation, this says nothing about its causes."""
        return Evidence(self, INTERVENTION, value)

    def accept_data(self, data: Any) -> None:
        """Raise an error if `data` cannot be an observation of this model."""
        if self.shape is not None and np.shape(data) != self.shape:
            raise BadValue(
                f"{self.label} has shape {self.shape}, but the data has shape {np.shape(data)}. "
                "Reshape the data, or give the model that shape."
            )

    def release_data(self) -> None:
        """Undo what `accept_data` did to fit the data."""

    # The extension protocol. `values` are the values of the arguments.

    def init_rand(self, rng: np.random.Generator, *values: Any) -> Any:
        """Draw the model's randomness from its prior."""
        raise NotImplementedError

    def density_rand(self, rand: Any, *values: Any) -> float:
        """The prior density, or mass, of the randomness."""
        raise NotImplementedError

    def log_density_rand(self, rand: Any, *values: Any) -> float:
        """The log of `density_rand`. Override it where the density may underflow."""
        density = self.density_rand(rand, *values)
        return math.log(density) if density != 0 else -math.inf

    def compute_value(self, rand: Any, *values: Any) -> T:
        """The value, given the randomness. By default they are the same."""
        return rand  # type: ignore[no-any-return]

    def active_args(self, *values: Any) -> Sequence[Model[Any]]:
        """The arguments in use, given the values of the first few. By default, all of them.

        It is called with no values, then with those of the arguments that it has returned, until
        it returns no more. The other methods get the values of these arguments alone.
        """
        return self.args

    def propose_rand(
        self, rng: np.random.Generator, rand: Any, condition: Condition | None, *values: Any
    ) -> tuple[Any, float]:
        """New randomness, and log q(rand | new) - log q(new | rand). By default, a prior draw.

        `condition` is what the value has to meet, if anything is known. It may be ignored.
        """
        new = self.init_rand(rng, *values)
        return new, self.log_density_rand(rand, *values) - self.log_density_rand(new, *values)

    def forward(
        self, rng: np.random.Generator, condition: Condition, *values: Any
    ) -> tuple[Any, float] | None:
        """Randomness drawn given that the value meets `condition`, and log P(condition).

        With None, the default, the forward sampler draws from the prior and tests the result.
        """
        return None

    def proposal_scheme(self, move: Move, condition: Condition | None) -> None:
        """Tell `move` what to propose. By default: this model or an argument, equally often."""
        if all(arg.fixed for arg in self.args) or move.chance(0.5):
            move.propose_this(condition)
        else:
            move.propose_any_arg(None)

    # Groups: the models that are tied by arguments, as a union-find forest.

    def links(self) -> tuple[Model[Any], ...]:
        """The models that this one is known to use, without calling any function."""
        return self.args

    def group(self) -> Model[Any]:
        """The oldest model that is tied to this one through `links`."""
        model = self
        while (older := model._older) is not None:
            if older._older is not None:
                model._older = older._older
            model = older
        return model

    def join(self, others: Iterable[Model[Any]]) -> None:
        """Record that this model uses `others`."""
        ours = self.group() if self._older is not None else self
        for other in others:
            other.used = True
            if (
                not other.fixed
                and other._older is not ours
                and (theirs := other.group()) is not ours
            ):
                if theirs.serial < ours.serial:
                    ours, theirs = theirs, ours
                theirs._older = ours
                if theirs.opens:
                    ours.opens = True

    # Python's protocols

    @property
    def label(self) -> str:
        """What messages call this model: its name, or its class and the line that made it."""
        place = f" ({describe(self.origin)})" if self.origin else ""
        return self.name or type(self).__name__ + place

    def named(self, name: str) -> Model[T]:
        """Give this model a name, and return it: `(a + b).named("total")`."""
        self.name = str(name)
        return self

    def __repr__(self) -> str:
        if self.name:
            return f"<{type(self).__name__} {self.name}>"
        shown = [show(a.value) if isinstance(a, Constant) else a.name or "…" for a in self.args[:6]]
        return f"{type(self).__name__}({', '.join(shown + ['…'] * (len(self.args) > 6))})"

    def _call(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Model[Any]:
        return _operators().call(function, args, options)  # type: ignore[no-any-return]

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return pickling.reduce(self)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        pickling.restore(self, state)


@cache
def _operators() -> ModuleType:
    from ppl.model import operators  # it builds subclasses of Model

    return operators


class NoRandModel[T](Model[T]):
    """A model with no randomness of its own: a subclass defines `compute_value`.

    >>> class Twice(ppl.NoRandModel):
    ...     def compute_value(self, rand, x):
    ...         return 2 * x
    >>> Twice(ppl.Constant(4)).compute_value(None, 4)
    8
    """

    def init_rand(self, rng: np.random.Generator, *values: Any) -> None:
        return None

    def density_rand(self, rand: Any, *values: Any) -> float:
        return 1.0

    def proposal_scheme(self, move: Move, condition: Condition | None) -> None:
        """Propose one argument, with the condition that the inverters give it."""
        move.propose_any_arg(condition)


class Constant[T](NoRandModel[T]):
    """Always `value`. An array is copied.

    >>> ppl.Constant(np.eye(2)).shape
    (2, 2)
    """

    fixed = True

    def __init__(self, value: T, *, name: str | None = None) -> None:
        held: Any = value
        if type(held) not in SCALARS:
            if isinstance(held, Evidence):
                held.refuse()
            held = plain(frozen(held) if is_array(held) else held)
        self.serial, self._value, self.kind = next(serials), held, kind_of(held)
        if self.kind or isinstance(held, np.ndarray):
            self.shape = getattr(held, "shape", ())
        if name is not None:
            self.name = str(name)

    @property
    def value(self) -> T:
        """The value."""
        return self._value  # type: ignore[no-any-return]

    def compute_value(self, rand: Any, *values: Any) -> T:
        return self._value  # type: ignore[no-any-return]

    def __getitem__(self, key: Any) -> Model[Any]:
        if isinstance(self._value, list | tuple) and kind_of(split(self._value)[0]):
            return Constant(frozen(self._value))[key]
        return super().__getitem__(key)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({show(self._value)})"

    @property
    def label(self) -> str:
        return self.name or repr(self)


class Wrapper:
    """A base for objects that stand in for a `model` while a function is traced."""

    model: Model[Any]


_shared_constant = lru_cache(maxsize=1024, typed=True)(Constant)


def as_model(value: Any) -> Model[Any]:
    """A model as it is, and any other value as a `Constant`."""
    if type(value) in SCALARS:
        return _shared_constant(value)
    if isinstance(value, Model):
        return value
    return value.model if isinstance(value, Wrapper) else Constant(value)


if not TYPE_CHECKING:

    def __getattr__(name):
        """Pickles from the first release look for `Knob` here."""
        if name != "Knob":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ppl.model.knobs import Knob

        return Knob
