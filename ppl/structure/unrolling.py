"""Turns a long program into the models that a plain loop would make, by one run on stand-ins.

As nested Chains, a program of n finite draws is a tree of all its paths. This works where every
run makes the same draws and attaches the same evidence, whatever values it is given.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ppl.errors import Unsupported
from ppl.model.chain import Chain, If, Scoped, Switch
from ppl.model.compose import gather
from ppl.model.conditions import Equals
from ppl.model.core import Constant, Model, as_model
from ppl.model.evidence import Evidence
from ppl.model.program import endless, is_program, is_sealed, run_to_draw
from ppl.model.universe import Scope, current_universe, entered
from ppl.model.values import unshared
from ppl.structure import replay
from ppl.structure.callables import agree
from ppl.structure.merging import Merger
from ppl.structure.patching import Patcher
from ppl.structure.tracing import Traced, Tracer, unwrapped

if TYPE_CHECKING:
    from ppl.structure.graph import Graph

LONG = 10  # a program with more draws than this is unrolled
MAX_DRAWS = 50_000
CHECKS = 2  # plain runs that the unrolled models must agree with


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
        self.result: Any = None
        self._scope = Scope(program.home or current_universe(), 0, None, self.evidence, self.made)
        self.draws = self._run(program, give, patch)

    def _run(
        self, drawn: Any, give: Callable[[Model[Any]], Any], patch: Callable[[Any], Any]
    ) -> Generator[Model[Any], None, None]:
        calls, sent = [patch(drawn.f.start)()], None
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
            if is_program(drawn) and drawn not in self.inlined and not drawn.used:
                self.inlined.add(drawn)
                calls.append(patch(drawn.f.start)())
                sent = None
            else:
                yield drawn
                sent = drawn.value if isinstance(drawn, Constant) else give(drawn)
        raise _TooLong


class _Straight(Tracer):
    """Takes one way through a program, in which a choice between two models is an `If`."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.domains.get, graph.source, thorough=False)
        self.patch = Patcher(_ModelMerger(self._fork))

    def decide(self, test: Model[Any]) -> NoReturn:
        raise Unsupported("what it does depends on a draw")


class _ModelMerger(Merger):
    def _merged(self, test: Any, a: Any, b: Any) -> Any:
        if isinstance(a, Model) and isinstance(b, Model) and a is not b:
            return If(test.model, a, b)
        return super()._merged(test, a, b)


def unrolled(program: Any, graph: Graph) -> Model[Any] | None:
    """A stand-in for a program that is long and always takes the same way. Otherwise None.

    One that never ends is filed among the graph's faults.
    """
    try:
        with closing(Run(program, _Drawer(graph, 0), _same).draws) as draws:
            if len(list(islice(draws, LONG + 1))) <= LONG:
                return None
        tracer = _Straight(graph)
        run = Run(program, functools.partial(Traced, tracer=tracer), tracer.patch)
        drawn = list(run.draws)
        result = as_model(gather(unwrapped(run.result, True)))
        if not _is_plain(run, drawn, result):
            return None
        worlds = (_Drawer(graph, seed) for seed in range(CHECKS))
        if all(_agrees(program, run, drawn, result, world) for world in worlds):
            return Scoped(result, tuple(handle.fact for handle in run.evidence))
    except _TooLong:
        graph.faults[program] = endless(program.f.function, MAX_DRAWS)
    except Exception:  # as nested Chains it runs on plain values, and any error is then its own
        return None
    return None


def _same(thing: Any) -> Any:
    return thing


def _is_plain(run: Run, drawn: list[Model[Any]], result: Model[Any]) -> bool:
    """Whether one branch that holds all of a run's evidence means the same as the run."""
    models = {*run.made, *drawn} - run.inlined
    conditioned = [handle.model for handle in run.evidence if handle.sole]
    return (
        not any(isinstance(m, Chain) and not isinstance(m, Switch) for m in models)
        and is_sealed(set(run.made) - run.inlined, run.evidence)
        and not any(model.used or model is result for model in run.inlined)
        and len(set(conditioned)) == len(conditioned)
        and all(handle.enabled for handle in run.evidence)
    )


class _Drawer:
    """Gives models their values in one world, which it draws from the prior."""

    def __init__(self, graph: Graph, seed: int) -> None:
        self.known = dict(graph.forced)
        self.draw = functools.partial(replay.prior_draw, np.random.default_rng(seed))

    def __call__(self, model: Model[Any]) -> Any:
        return unshared(replay.evaluate(model, self.known, self.draw))


def _agrees(
    program: Model[Any], run: Run, drawn: list[Model[Any]], result: Model[Any], world: _Drawer
) -> bool:
    """Whether the program, on plain values, makes the same draws and attaches the same evidence."""
    ours: Iterator[Model[Any]] = iter(drawn)
    twins: dict[Model[Any], Model[Any]] = {}

    def give(model: Model[Any]) -> Any:
        world.known[model] = value = world(twins[model])
        return unshared(value)

    plain = Run(program, give, _same)
    for model, twin in zip(plain.draws, ours, strict=True):
        if not replay.same_model(model, twins.setdefault(model, twin), world.known):
            return False
    for theirs, handle in zip(plain.evidence, run.evidence, strict=True):
        a, b = theirs.fact.payload, handle.fact.payload
        if type(a) is not type(b) or (isinstance(a, Equals) and not agree(a.value, b.value)):
            return False
        if not replay.same_model(theirs.model, handle.model, world.known):
            return False
    return replay.same_model(as_model(gather(plain.result)), result, world.known)
