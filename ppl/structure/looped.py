"""`Looped`: a problem whose loops of like observations are sampled as arrays."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from math import prod
from operator import attrgetter
from typing import Any, NamedTuple

from ppl.errors import ModelError, Unsupported
from ppl.model.chain import Chain, Scoped
from ppl.model.collector import paused_collector
from ppl.model.conditions import Equals
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.knobs import knob_settings, pinned_knobs
from ppl.model.operators import Ufunc
from ppl.model.universe import Universe
from ppl.structure import finite
from ppl.structure.columns import Columns, like_groups
from ppl.structure.draws import Column
from ppl.structure.graph import Graph
from ppl.structure.problem import Problem, facts_for
from ppl.structure.stacking import Unlike, constant

FEWEST = 24  # like observations that make a loop

_SERIAL = attrgetter("handle.serial")


class Loop(NamedTuple):
    """Observations of like models that nothing else uses, and those among them with no data."""

    seen: list[Fact]
    gaps: list[Fact]


class Looped(Problem):
    """A problem as it was written, beside `rolled`, the same one with an array for each loop.

    `places` gives the array and the row of each model of a loop that can be recorded. The written
    models are explored only if someone asks for `graph`. Where there is no loop, `Looped.of` gives
    a plain problem.

    >>> slope = ppl.Normal(0, 1)
    >>> for x in range(100):
    ...     _ = ppl.Normal(slope * x, 1).condition(2.0 * x)
    >>> problem = Looped.of([slope])
    >>> len(problem.evidence), [fact.model.shape for fact in problem.rolled.evidence]
    (100, [(100,)])
    """

    rolled: Problem
    places: Mapping[Model[Any], tuple[Model[Any], int]]

    @classmethod
    def _freeze(
        cls,
        names: Mapping[str, Model[Any]],
        universes: tuple[Universe, ...],
        which: str | None,
        tracing: bool,
        facts: Sequence[Fact] | None = None,
    ) -> Problem:
        version, reported = sum(u.version for u in universes), dict.fromkeys(names.values())
        facts = facts_for(reported, universes, which)
        loops = _loops(facts, reported) if len(facts) >= FEWEST else []
        for with_latents in (True, False) if loops else ():
            columns = Columns(reported, with_latents, tracing)
            with paused_collector(), suppress(ModelError):  # the written models will say why
                if not (arrays := _arrays(columns, loops)):
                    break
                stand_ins = {name: columns.places.get(m, (m,))[0] for name, m in names.items()}
                rolled = Problem._round(stand_ins, universes, which, tracing, _with(facts, arrays))
                rolled.version = version
                if rolled._is_complete() and _is_sound(rolled, columns, arrays):
                    rolled._audit()
                    rolled.graph.functions.pure |= columns.trials.functions.pure
                    rolled.graph.rewrites |= columns.trials.rewrites
                    return cls(names, rolled, columns.places, arrays)
            if not columns.places:
                break
        unchanged = version == sum(u.version for u in universes)
        return Problem._freeze(names, universes, which, tracing, facts if unchanged else None)

    def __init__(
        self,
        names: Mapping[str, Model[Any]],
        rolled: Problem,
        places: Mapping[Model[Any], tuple[Model[Any], int]],
        arrays: Mapping[Fact, Loop],
    ) -> None:
        loops = [arrays.get(fact) or Loop([fact], []) for fact in rolled.evidence]
        super().__init__(names, sorted(chain(*(s for s, _ in loops)), key=_SERIAL), rolled.graph)
        del self.graph
        self.unobserved = (*rolled.unobserved, *(fact for loop in loops for fact in loop.gaps))
        self.universes, self.version = rolled.universes, rolled.version
        self.everything, self._which = rolled.everything, rolled._which
        self.rolled, self.places, self._settings = rolled, places, knob_settings()

    @cached_property
    def graph(self) -> Graph:  # type: ignore[override]
        """The graph of the rolled problem, with the written models added."""
        graph = self.rolled.graph
        with paused_collector(), pinned_knobs(self._settings):
            graph.explore([*self.report, *(f.model for f in self.evidence + self.unobserved)])
        return graph

    def columns(self, rolled: Mapping[Model[Any], Column]) -> dict[Model[Any], Column]:
        """Where the models lie in the draws of the rolled problem, those of its loops included."""
        found = dict(rolled)
        for model, (array, row) in self.places.items():
            if (column := rolled.get(array)) is not None:
                block, start, shape, domain, kind = column
                if shape != array.shape:
                    raise Unsupported(f"{array.label} is not recorded as an array.")
                found[model] = Column(block, start + row * prod(shape[1:]), shape[1:], domain, kind)
        return found

    def is_fixed(self, model: Model[Any]) -> bool:
        array = self.places.get(model, (model,))[0]
        known = array in self.rolled.part_labels
        return self.rolled.is_fixed(array) if known else super().is_fixed(model)

    def reporting(self, models: Iterable[Model[Any]]) -> Problem:
        extra, other = list(models), object.__new__(Looped)
        vars(other).update(vars(super().reporting(extra)))
        other.rolled = self.rolled.reporting(self.places.get(m, (m,))[0] for m in extra)
        return other

    def __copy__(self) -> Problem:
        """The written problem alone."""
        _ = self.graph
        return super().__copy__()


def _loops(facts: Sequence[Fact], reported: Collection[Model[Any]]) -> list[Loop]:
    """The observations that may be rolled."""
    seen = {fact[0]: fact for fact in facts if type(fact[2]) is Equals and not fact[0].used}
    loops = []
    for group in like_groups(tuple(seen)) if len(seen) >= FEWEST else ():
        first = group[0]
        is_solved = isinstance(first, Ufunc) and first.kind == "real"
        if len(group) >= FEWEST and (
            isinstance(first, Distribution) or is_solved or type(first) is Chain
        ):
            own = list(map(seen.__getitem__, group))
            whole = [fact for fact in own if fact[2].missing is None]
            rest = [f for f in own if f[2].missing is not None] if len(whole) < len(own) else []
            gaps = [fact for fact in rest if fact[2].missing.all() and fact[0] not in reported]
            loops += [Loop(whole, gaps)] * (len(whole) >= FEWEST)
    return loops


def _arrays(columns: Columns, loops: list[Loop]) -> dict[Fact, Loop]:
    """One observation of an array for each loop that has such a form."""
    arrays = {}
    for loop in loops:
        models, kinds, payloads, handles = zip(*loop.seen, strict=True)
        with suppress(Unlike):
            data = constant(list(map(attrgetter("value"), payloads))).value
            if data.shape[1:] != (models[0].shape or ()):
                continue
            arrays[Fact(columns.observed(models), kinds[0], Equals(data), handles[0])] = loop
    return arrays


def _with(facts: Sequence[Fact], arrays: Mapping[Fact, Loop]) -> list[Fact]:
    """The facts, with those of arrays in the place of their loops'."""
    members = set(map(id, chain(*chain(*arrays.values()))))
    return sorted([*(fact for fact in facts if id(fact) not in members), *arrays], key=_SERIAL)


def _is_sound(rolled: Problem, columns: Columns, arrays: Mapping[Fact, Loop]) -> bool:
    """Whether nothing else reaches a random model that an array stands for, nor forces one.

    A model of unknown shape was taken for a number. A loop that shares a finite model is left as
    it is, since tables serve it better.
    """
    graph = rolled.graph
    if graph.hidden or graph.forced or any(len(graph.domains[m] or ()) > 1 for m in columns.shared):
        return False
    if not all(finite.is_single(graph, m) for m in columns.shared if m.shape is None):
        return False
    if columns.branches and any(map(_depends_on_activity, graph.domains)):
        return False
    replaced = {fact[0] for fact in chain(*chain(*arrays.values()))}
    replaced.update(
        m for m, (array, _) in columns.places.items() if isinstance(array, Distribution)
    )
    return replaced.isdisjoint(graph.domains)


def _depends_on_activity(model: Model[Any]) -> bool:
    """Whether a model changes the posterior by being active, even if nothing reads its value."""
    return type(model) is Scoped or not getattr(model, "proper", True)
