"""Exact answers on a factor graph: marginals, joint tables, the best state and draws."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination import Plan, plan_elimination, plan_ending_with
from ppl.compiler.elimination.incidence import Ints
from ppl.compiler.factors import FactorGraph
from ppl.inference.finite.listing import cheap_form
from ppl.inference.finite.support import Scope, impossible, settle, with_factors
from ppl.kernels.finite.ancestral import accumulate, ancestry, independent_draws
from ppl.kernels.finite.buckets import (
    Floats,
    draw_block,
    eliminate,
    load_tables,
    log_partition,
    spread,
)
from ppl.kernels.stream import Stream

# Where draws pass through more unwatched variables than this, each is worth some cells to avoid.
SPARE_STEPS, CELLS_PER_STEP, SPARE_CELLS = 100, 5_000, 2**23


class TooCostly(Exception):
    """No order of elimination was found within the budget."""

    def __init__(self, graph: FactorGraph) -> None:
        self.graph = graph


def planned(graph: FactorGraph, budget: float) -> Plan:
    """A plan, or `TooCostly`."""
    plan = plan_elimination(graph, budget)
    if plan is None:
        raise TooCostly(graph)
    return plan


def best_state(graph: FactorGraph, plan: Plan) -> tuple[Ints, float]:
    """A state of the greatest weight, and the log of that. Raises `ImpossibleEvidence`."""
    work, state = np.empty(plan.work_size), np.zeros_like(graph.cardinality)
    top = load_tables(plan.code, graph.tables, work) + eliminate(plan.code, work, state, 0, True)
    if top == -np.inf:
        raise impossible()
    draw_block(plan.code, work, np.ones(4, np.uint64), state, 0)
    return state, top


def _sum_out(code: Ints, tables: Floats, work: Floats) -> float:
    total = log_partition(code, tables, work)
    if total == -np.inf:
        raise impossible()
    return total


class Solution:
    """A graph with its plan. `base` is as in `Settled`, and `budget` limits further plans."""

    def __init__(self, graph: FactorGraph, plan: Plan, base: Ints, budget: float) -> None:
        self.graph, self.plan, self.base, self.budget = graph, plan, base, budget
        self._first = graph.cardinality.cumsum() - graph.cardinality
        self.first: list[int] = self._first.tolist()  # where each variable's values start
        self._sizes: list[int] = graph.cardinality.tolist()
        self._places = sum(self._sizes)
        self._joints: dict[Scope, Floats] = {}
        self._marginals: tuple[float, Floats] | None = None
        self._shares: list[float] = []

    @classmethod
    def of(cls, graph: FactorGraph, budget: float) -> Solution:
        """Settle and plan a graph. Raises `TooCostly` if no plan is within `budget` cells."""
        settled = settle(graph)
        if (found := cheap_form(settled, budget)) is None:
            raise TooCostly(settled.graph)
        return cls(*found, settled.base, budget)

    def having(self, tables: Floats, budget: float) -> Solution:
        """The same plan for other weights."""
        other = object.__new__(Solution)
        vars(other).update(vars(self), _joints={}, _marginals=None, _shares=[], budget=budget)
        other.graph = FactorGraph(*self.graph[:-1], tables)
        return other

    def _eliminated(self) -> tuple[float, Floats]:
        if self._marginals is None:
            work, by_value = np.empty(self.plan.work_size), np.zeros(self._places)
            total = _sum_out(self.plan.code, self.graph.tables, work)
            spread(self.plan.code, work, by_value[:0], self._first, by_value)
            self._marginals = total, by_value
        return self._marginals

    @property
    def log_evidence(self) -> float:
        """The log of the sum of all weights. Raises `ImpossibleEvidence`."""
        return self._eliminated()[0]

    def frequencies(self, v: int, values: Sequence[Any]) -> dict[Any, float]:
        """The probability of each value of a variable that has any, by the names in `values`."""
        if self._sizes[v] == 1:
            return {values[self.base[v]]: 1.0}
        if not self._shares:
            by_value = self._eliminated()[1]
            totals = np.add.reduceat(by_value, self._first).repeat(self.graph.cardinality)
            self._shares = (by_value / totals).tolist()
        shares = self._shares[self.first[v] : self.first[v] + len(values)]
        if 0.0 in shares:
            return {value: share for value, share in zip(values, shares, strict=True) if share}
        return dict(zip(values, shares))  # noqa: B905 (a keyword doubles the time)

    def free(self, scope: Iterable[int]) -> Scope:
        """The variables that are not fixed."""
        return tuple([v for v in scope if self._sizes[v] > 1])

    def cells(self, scope: Iterable[int]) -> int:
        """The size of the joint table of some variables."""
        return math.prod([self._sizes[v] for v in scope])

    def sliced(self, scope: Scope, table: NDArray[Any]) -> NDArray[Any]:
        """A table over the original variables, without the axes of the fixed ones."""
        return np.asarray(
            table[tuple([slice(None) if self._sizes[v] > 1 else self.base[v] for v in scope])]
        )

    def joint(self, scope: Scope) -> Floats:
        """The distribution of some free variables, flat and in C order."""
        if not scope:
            return np.ones(1)
        if len(scope) == 1:
            start = self.first[scope[0]]
            return self._eliminated()[1][start : start + self._sizes[scope[0]]]
        self.prepare([scope])
        return self._joints[scope]

    def prepare(self, scopes: Iterable[Scope]) -> None:
        """Find several joint tables in one pass: as the gradient of factors that weigh nothing."""
        wanted = [s for s in dict.fromkeys(scopes) if len(s) > 1 and s not in self._joints]
        if not wanted:
            return
        sizes = [self.cells(scope) for scope in wanted]
        if sum(sizes) > self.budget:
            raise TooCostly(self.graph)
        blanks = [(scope, np.zeros(size)) for scope, size in zip(wanted, sizes, strict=True)]
        graph = with_factors(self.graph, blanks)
        plan = planned(graph, self.budget)
        work, by_cell = np.empty(plan.work_size), np.zeros_like(graph.tables)
        _sum_out(plan.code, graph.tables, work)
        spread(plan.code, work, by_cell, self.base[:0], by_cell[:0])
        starts = graph.table_start[-len(wanted) :].tolist()
        for scope, start, size in zip(wanted, starts, sizes, strict=True):
            self._joints[scope] = by_cell[start : start + size]

    def first_possible(self, events: Sequence[tuple[Scope, NDArray[np.bool_]]]) -> int | None:
        """Which of some events has positive weight, however small, if any does."""
        marks = [(self.free(scope), self.sliced(scope, cells) * 1.0) for scope, cells in events]
        allowed = self.graph._replace(tables=np.where(self.graph.tables > -np.inf, 0, -np.inf))
        graph = with_factors(allowed, [mark for mark in marks if mark[1].any()])
        state, _ = best_state(graph, planned(graph, self.budget))
        hits = (i for i, (scope, cells) in enumerate(marks) if cells[tuple(state[list(scope)])])
        return next(hits, None)


class Draws:
    """Independent draws of the watched variables of a settled graph."""

    def __init__(self, graph: FactorGraph, plan: Plan, watched: Ints) -> None:
        tree = ancestry(plan, watched)
        spare = len(tree.buckets) - len(watched)
        if spare > SPARE_STEPS:
            budget = plan.cost + min(SPARE_CELLS, spare * CELLS_PER_STEP)
            tree = ancestry(plan_ending_with(graph, watched, budget) or plan, watched)
        self._log_evidence = _sum_out(tree.code, graph.tables, tree.work)
        accumulate(tree)
        self._tree, self.steps = tree, len(tree.buckets)

    def take(self, stream: Stream, n: int) -> tuple[NDArray[np.int32], Floats]:
        """The values, and the log weight of all that was drawn, with the rest summed out."""
        values, lp = independent_draws(self._tree, stream, n)
        return values, lp + self._log_evidence
