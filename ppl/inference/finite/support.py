"""What the hard factors of a graph decide: fixed variables, and states of positive weight."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination import plan_elimination
from ppl.compiler.elimination.incidence import Incidence, Ints, incidence
from ppl.compiler.factors import FactorGraph
from ppl.errors import ImpossibleEvidence, SearchExhausted
from ppl.kernels.finite import support as kernels
from ppl.kernels.finite.buckets import Floats, draw, log_partition
from ppl.kernels.stream import Stream

Scope = tuple[int, ...]

# A search may look at this many table cells, plus so many passes over the hard factors.
SEARCH_CELLS = 50_000_000
SEARCH_PASSES = 30
START_CELLS = 2**22  # hard factors that eliminate within this are drawn from, not searched
START_PASSES, MOST_START_CELLS = 4, 2**25
ALIGNED_VALUES = 64  # that are tried for an aligned state


def impossible() -> ImpossibleEvidence:
    """The error, before `conflict.naming_conflict` has found the evidence to blame."""
    return ImpossibleEvidence("The evidence has probability zero. Remove or change some of it.")


class Settled(NamedTuple):
    """A graph whose fixed variables have cardinality 1 and lie in no factor.

    Adding `base` to one of its states gives the state of the graph that it came from.
    """

    graph: FactorGraph
    incidence: Incidence
    base: Ints


def settle(graph: FactorGraph) -> Settled:
    """Fix the variables that the hard factors leave one value. Raises `ImpossibleEvidence`."""
    index = incidence(graph)
    hard = kernels.hard_factors(graph, index)
    fixed, base = graph.cardinality == 1, np.zeros_like(graph.cardinality)
    if hard.any():
        domains = kernels.new_domains(graph, hard)
        if not kernels.propagate(graph, index, domains, _effort(index, hard)):
            raise impossible()
        fixed = domains.left == 1
        base = _lowest_values(domains) * fixed
    if not fixed.any():
        return Settled(graph, index, base)
    kept = ~fixed[graph.scope]
    smaller = graph._replace(
        cardinality=np.where(fixed, 1, graph.cardinality),
        scope_start=np.concatenate([[0], kept.cumsum()])[graph.scope_start],
        scope=graph.scope[kept],
    )
    smaller_index = incidence(smaller)
    added = np.where(smaller_index.size < index.size, smaller_index.size, 0)
    smaller = smaller._replace(
        table_start=np.where(added, len(graph.tables) + added.cumsum() - added, graph.table_start),
        tables=np.concatenate([graph.tables, np.empty(added.sum())]),
    )
    kernels.copy_slices(graph, index, base, smaller, smaller_index.size)
    return Settled(smaller, smaller_index, base)


def factor_at(graph: FactorGraph, f: int) -> tuple[Scope, Floats]:
    """A factor's variables, and its table with an axis for each."""
    scope = graph.scope[graph.scope_start[f] : graph.scope_start[f + 1]]
    shape, start = graph.cardinality[scope], graph.table_start[f]
    return tuple(scope.tolist()), graph.tables[start : start + shape.prod()].reshape(shape)


def only_factors(graph: FactorGraph, chosen: NDArray[np.bool_]) -> FactorGraph:
    """A graph with the same variables and the chosen factors."""
    arity = np.diff(graph.scope_start)
    return graph._replace(
        scope_start=np.concatenate([[0], arity[chosen].cumsum()]),
        scope=graph.scope[chosen.repeat(arity)],
        table_start=graph.table_start[chosen],
    )


def with_factors(graph: FactorGraph, factors: Sequence[tuple[Scope, Floats]]) -> FactorGraph:
    """A graph with more factors, given as (scope, table). Their tables come last, in order."""
    sizes = np.array([table.size for _, table in factors], np.int64)
    arities = np.array([len(scope) for scope, _ in factors], np.int64)
    variables = np.array([v for scope, _ in factors for v in scope], np.int64)
    return FactorGraph(
        graph.cardinality,
        np.concatenate([graph.scope_start, len(graph.scope) + arities.cumsum()]),
        np.concatenate([graph.scope, variables]),
        np.concatenate([graph.table_start, len(graph.tables) + sizes.cumsum() - sizes]),
        np.concatenate([graph.tables, *(table.ravel() for _, table in factors)]),
    )


class Starts:
    """Dispersed states of positive weight: they heed what is forbidden, and no other weight."""

    def __init__(self, settled: Settled) -> None:
        hard = kernels.hard_factors(settled.graph, settled.incidence)
        allowed = np.where(settled.graph.tables > -np.inf, 0, -np.inf)
        self.graph = only_factors(settled.graph, hard)._replace(tables=allowed)
        self.plan = None
        self.effort = 0  # the cells that searches have looked at
        if hard.any():
            cells = int(settled.incidence.size[hard].sum() + self.graph.cardinality.sum())
            budget = min(START_CELLS + START_PASSES * cells, MOST_START_CELLS)
            self.plan = plan_elimination(self.graph, budget)

    def find(self, stream: Stream) -> Ints:
        """One state. Raises `ImpossibleEvidence` or `SearchExhausted`."""
        graph = self.graph
        if not len(graph.table_start):
            return np.random.default_rng(stream).integers(graph.cardinality)
        if self.plan is None:
            return self._search(stream)
        work, state = np.empty(self.plan.work_size), np.empty_like(graph.cardinality)
        if log_partition(self.plan.code, graph.tables, work) == -np.inf:
            raise impossible()
        draw(self.plan.code, graph.tables, work, stream, state)
        return state

    def _search(self, stream: Stream) -> Ints:
        found = search(self.graph, stream, 1)
        self.effort += found.effort
        if len(found.states):
            return np.array(found.states[0], np.int64)
        if found.complete:
            raise impossible()
        raise SearchExhausted(
            "A bounded search found no state that meets all the conditions, though one may exist. "
            "Remove some conditions, or soften them into constraints."
        )


def aligned_state(settled: Settled) -> Ints | None:
    """The best state in which all variables have one value, or their last, if it has weight."""
    sizes = settled.graph.cardinality
    count = min(ALIGNED_VALUES, int(sizes.max(initial=1)))
    states = (np.minimum(sizes - 1, v) for v in range(count))
    best = max(states, key=lambda state: log_weight(settled, state))
    return best if log_weight(settled, best) > -np.inf else None


def log_weight(settled: Settled, state: Ints) -> float:
    """The sum of a state's cell in every table."""
    graph, index, _ = settled
    sums = np.append(0, np.cumsum(index.stride * state[graph.scope]))
    return float(graph.tables[graph.table_start + np.diff(sums[graph.scope_start])].sum())


class Found(NamedTuple):
    """What a search found, whether that is all there is, and the cells that it looked at."""

    states: NDArray[np.int32]
    complete: bool
    effort: int


def search(graph: FactorGraph, stream: Stream, most: int, effort: float = np.inf) -> Found:
    """Up to `most` states that no factor forbids. `effort` may lower the usual limit on cells."""
    index, hard = incidence(graph), np.ones(len(graph.table_start), np.bool_)
    domains, n = kernels.new_domains(graph, hard), len(graph.cardinality)
    decisions, states = np.empty((n, 3), np.int64), np.empty((most, n), np.int32)
    limit = int(min(effort, _effort(index, hard)))
    count, complete = kernels.search(graph, index, domains, decisions, stream, limit, states)
    return Found(states[:count], complete, int(domains.counters[kernels.EFFORT]))


def _effort(index: Incidence, hard: NDArray[np.bool_]) -> int:
    return SEARCH_CELLS + SEARCH_PASSES * int(index.size[hard].sum())


def _lowest_values(domains: kernels.Domains) -> Ints:
    places = np.flatnonzero(~domains.removed)
    return np.asarray(places[domains.left.cumsum() - domains.left] - domains.first)
