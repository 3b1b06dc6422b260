"""Keeps the latest finite program without its observations, so that new ones need no lowering.

It serves a query over those models, under the same other evidence, while every function still
gives what it gave. Models with knobs, Chains of the user's or traced functions are not kept.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ppl.compiler.elimination import plan_ending_with
from ppl.errors import ModelError
from ppl.inference.finite.answers import Answers, Columns
from ppl.inference.finite.functions import Snapshot, Use, uses_of
from ppl.inference.finite.observing import factor_of, has_few_values, program_without
from ppl.inference.finite.solution import Solution
from ppl.inference.finite.support import Scope, with_factors
from ppl.kernels.finite.buckets import Floats
from ppl.model.conditions import Equals, NoneOf, OneOf
from ppl.model.core import Model
from ppl.model.evidence import CONDITION, Fact
from ppl.model.universe import universes_of
from ppl.networks import in_network_with
from ppl.structure.graph import Graph
from ppl.structure.naming import name_models
from ppl.structure.problem import Problem
from ppl.structure.relevance import CERTAIN, candidates, label_parts

KEPT_MODELS = 20_000  # a larger program is not kept
WIDENED_MODELS = 2_000  # in two programs that are joined into one
CHEAP_CELLS = 2**19  # to eliminate a program that may serve queries about a part of it
# One order serves all evidence if it costs about what finding a better one for each edit would.
PLANNING_CELLS, PLANNING_CELLS_PER_VARIABLE = 2**15, 128


class Kept:
    """A problem's program without the `observed` facts. `LookupError` if it cannot be kept."""

    def __init__(self, problem: Problem, observed: list[Fact], uses: list[Use]) -> None:
        self.problem, self.explored = problem, len(problem.graph.domains)
        self.roots = {*problem.report, *(fact.model for fact in observed)}
        self.standing = set(map(id, problem.evidence)).difference(map(id, observed))
        self.ends = {*problem.report, *(fact.model for fact in problem.evidence)}
        self.program = program = program_without(problem, observed)
        arrays = any(program.columns[fact.model].shape for fact in observed)
        if program.graph is None or program.failures or arrays:
            raise LookupError
        self.graph, self.functions = program.graph, Snapshot(problem.graph, uses)
        self.columns: Columns = {}
        self._factors: dict[int, tuple[Fact, tuple[Scope, Floats]]] = {}
        self._blank = self._with_blanks()

    @cached_property
    def is_cheap(self) -> bool:
        """Whether eliminating it all costs less than lowering a part would."""
        return bool(self._blank or plan_ending_with(self.graph, self.graph.scope[:0], CHEAP_CELLS))

    def _with_blanks(self) -> Solution | None:
        """The graph with a last factor on each variable that weighs nothing, if it is cheap."""
        sizes = self.graph.cardinality.tolist()
        graph = with_factors(self.graph, [((v,), np.zeros(size)) for v, size in enumerate(sizes)])
        budget = PLANNING_CELLS + PLANNING_CELLS_PER_VARIABLE * len(sizes)
        plan = plan_ending_with(graph, graph.scope[:0], budget)
        return plan and Solution(graph, plan, np.zeros_like(graph.cardinality), budget)

    def bearing_on(self, queries: Collection[Model[Any]], facts: list[Fact]) -> list[Fact]:
        """Those of some facts that a fresh exploration would find tied to the queries."""
        graph, roots = self.problem.graph, {*queries, *[fact.model for fact in facts]}
        if len(roots) == len(queries):
            return facts
        is_whole = len(roots) == len(self.ends)
        labels = self.problem.part_labels if is_whole else label_parts(graph, graph.order(roots))
        wanted = {CERTAIN, *[labels[model] for model in queries]}
        return [fact for fact in facts if labels[fact.model] in wanted]

    def observations(self, problem: Problem) -> list[tuple[Scope, Floats]] | None:
        """What a problem's evidence adds to this program, or None if it needs another."""
        facts = [fact for fact in problem.evidence if id(fact) not in self.standing]
        if len(problem.evidence) - len(facts) != len(self.standing):
            return None
        roots = {*problem.report, *[fact.model for fact in facts]}
        if not (roots == self.roots or (roots < self.roots and self.is_cheap)):
            return None
        known, factors = self._factors, {}
        for fact in facts:
            if id(fact) not in known and not self._can_take(fact):
                return None
            factors[id(fact)] = known.get(id(fact)) or (fact, factor_of(self.program, fact))
        self._factors = factors
        return [factor for _, factor in factors.values()]

    def _can_take(self, fact: Fact) -> bool:
        is_single = not self.program.columns[fact.model].shape
        return is_single and _is_observation(fact, self.problem.graph)

    def is_current(self) -> bool:
        """Whether the functions are as they were, and no later question has grown the graph."""
        return len(self.problem.graph.domains) == self.explored and self.functions.holds()

    def answers(
        self, problem: Problem, factors: list[tuple[Scope, Floats]], budget: float
    ) -> Answers:
        """The elimination of this program times some factors."""
        blank = self._blank
        if blank is None or blank.plan.cost > budget or any(len(s) != 1 for s, _ in factors):
            graph = with_factors(self.graph, factors)
            return Answers(problem, budget, self.program, graph, self.columns)
        tables, offset = blank.graph.tables.copy(), len(self.graph.tables)
        for (v,), weights in factors:
            start = offset + blank.first[v]
            tables[start : start + len(weights)] += weights
        return Answers(problem, budget, self.program, blank.having(tables, budget), self.columns)


_latest: list[Kept] = []
_too_wide: WeakValueDictionary[int, Model[Any]] = WeakValueDictionary()  # widening them failed


def recognised(models: Sequence[Any], named: Mapping[str, Any]) -> Problem | None:
    """The problem of a query over the kept models, found without exploring them again."""
    for kept in _latest[:]:
        before = kept.problem
        universes = before.universes
        if any(universe.interventions() for universe in universes):
            return None
        names = name_models(models, named)
        queries = dict.fromkeys(names.values())
        if not queries.keys() <= kept.roots:
            return None
        if universes_of(queries) != universes:
            return None
        version = sum(universe.version for universe in universes)
        facts = candidates(queries, universes)
        if not kept.ends.issuperset([fact.model for fact in facts]):
            return None
        facts = kept.bearing_on(queries, facts)
        problem = Problem(names, facts, before.graph)
        problem.universes, problem.version = universes, version
        if kept.observations(problem) is not None and kept.is_current():
            return problem
    return None


def answered(problem: Problem, budget: float) -> Answers:
    """A problem's elimination, by way of a kept program where it can have one."""
    for kept in () if problem.forced else _offers(problem):
        if kept and (factors := kept.observations(problem)) is not None:
            _latest[:] = [kept]
            return kept.answers(problem, factors, budget)
    return Answers(problem, budget)


def _offers(problem: Problem) -> Iterator[Kept | None]:
    """The latest program, one for its models and this problem's together, and one for these."""
    for kept in _latest[:]:
        if problem.graph is kept.problem.graph or kept.is_current():
            yield kept
            yield _widened(kept, problem)
    yield _keep(problem)


def _widened(kept: Kept, problem: Problem) -> Kept | None:
    """Questions that wander over one small network soon need no more lowering."""
    before, graph = kept.problem, problem.graph
    if all(model.serial in _too_wide for model in problem.report):
        return None
    if not kept.is_cheap or kept.standing or before.universes != problem.universes:
        return None
    if len(before.models) + len(problem.models) > WIDENED_MODELS or not all(graph.domains.values()):
        return None
    if not all(_is_observation(fact, graph) for fact in problem.evidence):
        return None
    if {m for m in before.models if not m.fixed}.isdisjoint(problem.models):
        return None
    named = [m for p in (before, problem) for m in p.models if m.name and _is_single(m, p.graph)]
    roots = {*kept.roots, *named, *problem.report, *(fact.model for fact in problem.evidence)}
    network = in_network_with(problem.report[0])
    roots.update(network if len(network) <= WIDENED_MODELS // 4 else ())
    try:
        wide = Problem.of(sorted(roots, key=lambda model: model.serial), evidence="none")
    except ModelError:
        return None
    if (found := _keep(wide)) and found.is_cheap:
        return found
    _too_wide.update({model.serial: model for model in roots})
    return None


def _is_single(model: Model[Any], graph: Graph) -> bool:
    return not model.fixed and type((graph.domains[model] or (None,))[0]) in (bool, str)


def _keep(problem: Problem) -> Kept | None:
    graph = problem.graph
    if len(graph.domains) > KEPT_MODELS or graph.opaque:
        return None
    if (uses := uses_of(graph, problem.evidence)) is None:
        return None
    try:
        return Kept(problem, [f for f in problem.evidence if _is_observation(f, graph)], uses)
    except ModelError, LookupError:  # the observations may rule the cause out
        return None


def _is_observation(fact: Fact, graph: Graph) -> bool:
    """Whether a fact only rules out some, and not all, of a few values."""
    condition = fact.payload
    if fact.kind != CONDITION or type(condition) not in (Equals, OneOf, NoneOf):
        return False
    if not has_few_values(fact, graph) or getattr(condition, "missing", None) is not None:
        return False
    return any(map(condition, graph.domains[fact.model] or ()))
