"""Turns a long program into the models that a plain loop would make, by one run on stand-ins.

As nested Chains, a program of n finite draws is a tree of all its paths. This works where every
run makes the same draws and attaches the same evidence, whatever values it is given.
"""

import functools
import math
import operator
import random
from collections.abc import Callable, Generator
from contextlib import suppress
from itertools import zip_longest
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ppl.errors import BadValue, ModelError, Unsupported
from ppl.model.chain import Chain, Scoped, Switch
from ppl.model.compose import Apply, gather
from ppl.model.conditions import Equals
from ppl.model.core import Constant, Model, as_model
from ppl.model.discrete import Flip, Select
from ppl.model.evidence import Evidence
from ppl.model.operators import Op, as_operand
from ppl.model.program import endless, is_program, is_sealed, ran_differently, run_to_draw
from ppl.model.universe import Scope, current_universe, entered, serials
from ppl.model.values import SCALARS, unshared
from ppl.structure import finite, replay
from ppl.structure.callables import agree, is_library, tests_unseen
from ppl.structure.merging import Merger
from ppl.structure.patching import Patcher
from ppl.structure.tracing import Cases, Fork, Traced, Tracer, is_container, unwrapped

if TYPE_CHECKING:
    from ppl.structure.graph import Graph

LONG = 10  # a program with more draws than this is unrolled
MAX_DRAWS = 50_000
CHECKS, MOST_CHECKS = 2, 16  # plain runs that the unrolled models must agree with


class _TooLong(Exception):
    """A run has passed `MAX_DRAWS`."""


class Run:
    """One run of a program and of those that it yields, apart from any universe.

    `draws` goes through the models that it yields, to each of which `give` gives a value.
    """

    def __init__(
        self, program: Any, give: Callable[[Model[Any]], Any], patch: Callable[[Any], Any]
    ) -> None:
        self.evidence: list[Evidence] = []
        self.made: list[Model[Any]] = []
        self.inlined: set[Model[Any]] = set()
        self.yielded: set[Model[Any]] = set()
        self.result: Any = None
        self._scope = Scope(program.home or current_universe(), 0, None, self.evidence, self.made)
        self.draws = self._run(program, give, patch)

    def _run(
        self, drawn: Any, give: Callable[[Model[Any]], Any], patch: Callable[[Any], Any]
    ) -> Generator[Model[Any]]:
        calls, sent, began = [patch(drawn.f.start)()], None, next(serials)
        for _ in range(MAX_DRAWS):
            with entered(self._scope):
                drawn, sent = run_to_draw(calls[-1], sent)
            if drawn is None:
                calls.pop()
                if not calls:
                    self.result = sent
                    return
                if not isinstance(drawn := gather(sent), Model):
                    continue
            if is_program(drawn) and drawn.serial > began and drawn not in self.inlined:
                self.inlined.add(drawn)
                calls.append(patch(drawn.f.start)())
                sent = None
            else:
                self.yielded.add(drawn)
                yield drawn
                sent = drawn.value if isinstance(drawn, Constant) else give(drawn)
        raise _TooLong


class _Straight(Tracer):
    """Takes one way through a program, in which a choice between two models is an `If`."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(functools.partial(finite.known, graph), graph.source, thorough=False)
        self.merger = _ModelMerger(self._fork)
        self.patch = _Patcher(self.merger)

    def decide(self, test: Model[Any]) -> NoReturn:
        raise Unsupported("what it does depends on a draw")


class _Patcher(Patcher):
    def __call__(self, thing: Any) -> Any:
        new = _is_instance if thing is isinstance else super().__call__(thing)
        is_users = type(new) is FunctionType and not is_library(new.__module__)
        if is_users and tests_unseen(new.__code__):
            raise Unsupported("it makes a test that no stand-in notices")
        return new


def _is_instance(value: Any, classes: Any) -> bool:
    if isinstance(value, Traced) and not value.model.kind:
        raise Unsupported("it tests the type of a draw")
    return isinstance(value, classes)


class _ModelMerger(Merger):
    def identical(self, a: Any, b: Any, wanted: bool) -> Any:
        """A draw may be None, True or a member of an enumeration in some runs only."""
        a, b = (a, b) if isinstance(a, Traced) else (b, a)
        if a is b or not isinstance(a, Traced) or (a.model.kind and b is None):
            return super().identical(a, b, wanted)
        other = b.model if isinstance(b, Traced) else Constant(b)
        test = Op(operator.is_ if wanted else operator.is_not, a.model, other)
        test.shape, test.kind = (), "bool"
        return Traced(test, a._tracer)

    def _merged(self, test: Any, a: Any, b: Any) -> Any:
        if isinstance(a, Model) and isinstance(b, Model) and a is not b:
            return Fork(test.model, a, b)
        return super()._merged(test, a, b)

    def item(self, container: Any, key: Any) -> Any:
        """A draw may also be a key of a dictionary, or pick from a list of models."""
        if isinstance(key, Traced) and type(container) in (dict, list, tuple):
            table = container if type(container) is dict else dict(enumerate(container))
            models = [entry for entry in table.values() if isinstance(entry, Model)]
            if len(models) == len(table):
                return Cases([key.model], [(k,) for k in table], models)
            if table is container and not models:
                results = [as_operand(entry) for entry in table.values()]
                return Traced(Cases([key.model], [(k,) for k in table], results), key._tracer)
        return super().item(container, key)


def unrolled(program: Any, graph: Graph) -> Model[Any] | None:
    """A stand-in for a program that is long and always takes the same way. Otherwise None.

    One that never ends, or keeps state, is filed in `graph.faults`.
    """
    try:
        draws, first = _trial(program, graph)
        again, second = _trial(program, graph)
        if not first.inlined.isdisjoint(second.yielded):  # a cache or a lazy attribute has kept it
            (draws, first), (again, second) = (again, second), _trial(program, graph)
        if len(second.evidence) < len(first.evidence):
            graph.faults[program] = _forgetful(program.f.function)
        elif again != draws or not agree(first.result, second.result):
            graph.faults[program] = ran_differently(program.f.function)
        elif draws > LONG:
            return _flattened(program, graph)
    except _TooLong:
        graph.faults[program] = endless(program.f.function, MAX_DRAWS)
    except Exception:  # as nested Chains it runs on plain values, and any error is then its own
        return None
    return None


def _flattened(program: Model[Any], graph: Graph) -> Scoped[Any] | None:
    """The models of one run on stand-ins, if plain runs agree with them."""
    tracer = _Straight(graph)
    try:
        run = Run(program, functools.partial(Traced, tracer=tracer), tracer.patch)
        drawn = list(run.draws)
        result = _returned(run.result)
        if not _is_plain(run, drawn, result):
            return None
        worlds = (_Drawer(graph, turn) for turn in range(_checks(drawn)))
        flat: Scoped[Any] = Scoped(result, tuple(handle.fact for handle in run.evidence))
        if not all(_agrees(program, flat, drawn, world) for world in worlds):
            return None
    except _TooLong:
        raise
    except Exception:
        return None
    graph.rewrites[program] = functools.partial(_holds, program, flat, drawn)
    return flat


def _trial(program: Model[Any], graph: Graph) -> tuple[float, Run]:
    """One plain run, as far as it gets, after the number of its draws. A die counts by its bits."""
    run, draws = Run(program, _Drawer(graph, None), _same), 0.0
    with suppress(ModelError, replay.Undetermined):
        for model in run.draws:
            is_counted = draws <= LONG and all(type(arg) is Constant for arg in model.args)
            values = finite.known(graph, model) if is_counted else None
            draws += math.log2(max(2, len(values or ())))
    return draws, run


def _forgetful(function: Callable[..., Any]) -> BadValue:
    return BadValue(
        f"The program {function.__name__} attached evidence on its first run and not on its "
        "second. It must keep no state: make a cached model outside it, or use `@ppl.lazy`."
    )


def _returned(value: Any) -> Model[Any]:
    """The model of what a run returned. No stand-in may be left inside some other object."""
    if type(value) is dict:
        return Apply(*map(_returned, value.values()), functools.partial(_as_dict, tuple(value)))
    parts = [as_model(gather(unwrapped(value, True)))]
    for part in parts:
        parts += part.args if is_container(part) else ()
        if isinstance(part, Constant) and not part.kind and type(part.value) not in SCALARS:
            raise Unsupported("it returns an object")
    return parts[0]


def _as_dict(keys: tuple[Any, ...], *values: Any) -> dict[Any, Any]:
    return dict(zip(keys, values, strict=True))


def _same(thing: Any) -> Any:
    return thing


def _with_causes(models: set[Model[Any]]) -> set[Model[Any]]:
    pending = list(models)
    while pending:
        found = set(pending.pop().links()) - models
        models |= found
        pending += found
    return models


def _is_plain(run: Run, drawn: list[Model[Any]], result: Model[Any]) -> bool:
    """Whether one branch that holds all of a run's evidence means the same as the run."""
    models = _with_causes({*run.made, *drawn} - run.inlined)
    conditioned = [handle.model for handle in run.evidence if handle.sole]
    return (
        not any(isinstance(m, Chain) and not isinstance(m, Switch) for m in models)
        and is_sealed(set(run.made) - run.inlined, run.evidence)
        and not any(model.used or model is result for model in run.inlined)
        and len(set(conditioned)) == len(conditioned)
        and all(handle.enabled for handle in run.evidence)
    )


def _checks(drawn: list[Model[Any]]) -> int:
    """Enough turns to reach each result of a choice among values that are not all numbers."""
    widths = [len(m.results) for m in drawn if isinstance(m, Switch) and not m.kind]
    return min(MOST_CHECKS, max([CHECKS, *widths]))


class _Drawer:
    """Gives models their values in one world, which it draws from the prior unless `seen`.

    From one `turn` to the next, each coin and choice takes its next outcome instead, however rare.
    """

    def __init__(self, graph: Graph, turn: int | None, seen: replay.Values | None = None) -> None:
        self.known, self.turn, self.seen = dict(graph.forced), turn, seen or {}
        self.rng, self.starts = np.random.default_rng(turn or 0), random.Random(0)

    def __call__(self, model: Model[Any]) -> Any:
        return unshared(replay.evaluate(model, self.known, self.draw))

    def draw(self, model: Model[Any], values: list[Any]) -> Any:
        if model in self.seen:
            return self.seen[model]
        if self.turn is None or not isinstance(model, Flip | Select) or model.shape != ():
            return replay.prior_draw(self.rng, model, values)
        if isinstance(model, Flip):
            outcomes: list[int] = [x for x in (False, True) if model.by_logit or x != 1 - values[0]]
        else:
            outcomes = np.flatnonzero(values[0]).tolist()
        return outcomes[(self.starts.getrandbits(16) + self.turn) % len(outcomes)]


def _holds(
    program: Model[Any],
    flat: Scoped[Any],
    drawn: list[Model[Any]],
    graph: Graph,
    seen: replay.Values,
) -> bool:
    """Whether a program agrees with its stand-in where some latents have the values `seen`."""
    try:
        return _agrees(program, flat, drawn, _Drawer(graph, None, seen))
    except Exception:  # the evidence may rule out the other draws of this world
        return True


def _agrees(
    program: Model[Any], flat: Scoped[Any], drawn: list[Model[Any]], world: _Drawer
) -> bool:
    """Whether the program, on plain values, makes the same draws and attaches the same evidence."""
    twins: dict[Model[Any], Model[Any]] = {}

    def give(model: Model[Any]) -> Any:
        world.known[model] = value = world(twins[model])
        return unshared(value)

    plain = Run(program, give, _same)
    for model, twin in zip_longest(plain.draws, drawn):
        if model is None or twin is None:
            return False
        if not replay.same_model(model, twins.setdefault(model, twin), world.known):
            return False
    if len(plain.evidence) != len(flat.evidence):
        return False
    for theirs, fact in zip(plain.evidence, flat.evidence, strict=True):
        a, b = theirs.fact.payload, fact.payload
        if type(a) is not type(b) or (isinstance(a, Equals) and not agree(a.value, b.value)):
            return False
        if not replay.same_model(theirs.model, fact.model, world.known):
            return False
    return replay.same_model(as_model(gather(plain.result)), flat.args[0], world.known)
