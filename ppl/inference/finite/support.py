"""What the hard factors of a graph decide: fixed variables, and states of positive weight."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination import plan_elimination
from ppl.compiler.elimination.incidence import Incidence, Ints, incidence
from ppl.compiler.factors import FactorGraph
from ppl.errors import ImpossibleEvidence, SearchExhausted
from ppl.kernels.finite import support as kernels
from ppl.kernels.finite.buckets import draw, log_partition
from ppl.kernels.stream import Stream

# A search may look at this many table cells, plus so many passes over the hard factors.
SEARCH_CELLS = 30_000_000
SEARCH_PASSES = 30
START_CELLS = 2**22  # hard factors that eliminate within this are drawn from, not searched
START_PASSES = 4


def impossible() -> ImpossibleEvidence:
    """The error, before `conflict.naming_conflict` has found the evidence to blame."""
    return ImpossibleEvidence("The evidence has probability zero. Remove or change some of it.")


class Settled(NamedTuple):
    """A graph whose fixed variables have cardinality 1 and lie in no factor.

    Adding `base` to one of its states gives the state of the graph that it came from.
    """

    graph: FactorGraph
    index: Incidence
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
        fixed = domains.count == 1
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


def only_factors(graph: FactorGraph, chosen: NDArray[np.bool_]) -> FactorGraph:
    """A graph with the same variables and the chosen factors."""
    arity = np.diff(graph.scope_start)
    return graph._replace(
        scope_start=np.concatenate([[0], arity[chosen].cumsum()]),
        scope=graph.scope[chosen.repeat(arity)],
        table_start=graph.table_start[chosen],
    )


class Starts:
    """Dispersed states of positive weight: they heed what is forbidden, and no other weight."""

    def __init__(self, settled: Settled) -> None:
        hard = kernels.hard_factors(settled.graph, settled.index)
        allowed = np.where(settled.graph.tables > -np.inf, 0, -np.inf)
        self.graph = only_factors(settled.graph, hard)._replace(tables=allowed)
        self.plan = None
        if settled.index.size[hard].max(initial=0):
            cells = settled.index.size[hard].sum() + self.graph.cardinality.sum()
            self.plan = plan_elimination(self.graph, START_CELLS + START_PASSES * cells)

    def find(self, stream: Stream) -> Ints:
        """One state. Raises `ImpossibleEvidence` or `SearchExhausted`."""
        graph = self.graph
        if not len(graph.table_start):
            return np.random.default_rng(stream).integers(graph.cardinality)
        if self.plan is None:
            return _search(graph, stream)
        work, state = np.empty(self.plan.work_size), np.empty_like(graph.cardinality)
        if log_partition(self.plan.code, graph.tables, work) == -np.inf:
            raise impossible()
        draw(self.plan.code, graph.tables, work, stream, state)
        return state


def _search(graph: FactorGraph, stream: Stream) -> Ints:
    index, hard = incidence(graph), np.ones(len(graph.table_start), np.bool_)
    domains = kernels.new_domains(graph, hard)
    decisions = np.empty((len(graph.cardinality), 3), np.int64)
    outcome = kernels.search(graph, index, domains, decisions, stream, _effort(index, hard))
    if outcome == kernels.IMPOSSIBLE:
        raise impossible()
    if outcome == kernels.EXHAUSTED:
        raise SearchExhausted(
            "A bounded search found no state that meets all the conditions, though one may exist. "
            "Remove some conditions, or soften them into constraints."
        )
    return _lowest_values(domains)


def _effort(index: Incidence, hard: NDArray[np.bool_]) -> int:
    return SEARCH_CELLS + SEARCH_PASSES * int(index.size[hard].sum())


def _lowest_values(domains: kernels.Domains) -> Ints:
    places = np.flatnonzero(~domains.removed)
    return places[domains.count.cumsum() - domains.count] - domains.first
