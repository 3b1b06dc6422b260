"""Sums variables out of a graph, so that a Gibbs chain need not cross the hard ties on them.

A deterministic model ties its arguments to its result. Once the results in the middle and the
noise that only they read are summed out, what is left is often a soft factor, as in a noisy-OR.
"""

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination import Plan, plan_blocks
from ppl.compiler.elimination.incidence import incidence
from ppl.compiler.elimination.ordering import LAST, greedy_order
from ppl.compiler.factors import FactorGraph
from ppl.inference.finite.blocks import Grouping
from ppl.inference.finite.moves import Coupling, measure
from ppl.inference.finite.support import Scope, Settled, factor_at, only_factors, with_factors
from ppl.kernels.finite.buckets import Floats

Marks = NDArray[np.bool_]  # by variable

CLIQUE_CELLS, ALL_CELLS = 2**12, 2**22  # in the table that sums out one variable, and in all
MOST_VARIABLES = 20_000


def untangled(settled: Settled, coupling: Coupling) -> tuple[Settled, Coupling, Marks]:
    """The graph to sample, and the variables summed out of it: none, unless that helps much."""
    before = _tangled(settled, coupling)
    if 0 < before.sum() <= MOST_VARIABLES:
        smaller, gone = collapse(settled, before)
        looser = measure(smaller)
        if 2 * _tangled(smaller, looser).sum() <= before.sum():
            return smaller, looser, gone
    return settled, coupling, np.zeros_like(before)


def _tangled(settled: Settled, coupling: Coupling) -> Marks:
    """The variables whose hard ties no quick block can cover."""
    if not np.isinf(coupling.strength).any():
        return np.zeros(len(settled.base), np.bool_)
    return Grouping(settled.graph, settled.incidence, coupling.strength).slow_atoms()


def collapse(settled: Settled, wanted: Marks) -> tuple[Settled, Marks]:
    """Sum out the wanted variables that make only small tables. They get cardinality 1."""
    graph, index, base = settled
    n, priority = len(wanted), np.where(wanted, 1, LAST)
    order = greedy_order(graph, np.zeros(n, np.int64), priority, True, CLIQUE_CELLS, ALL_CELLS)
    order_wanted = order.variables[np.logical_and.accumulate(wanted[order.variables])]
    turn = {v: t for t, v in enumerate(order_wanted.tolist())}
    gone = np.isin(np.arange(n), list(turn))
    untouched = np.ones(len(graph.table_start), np.bool_)
    untouched[index.factors[gone.repeat(np.diff(index.start))]] = False
    buckets: list[list[tuple[Scope, Floats]]] = [[] for _ in range(len(turn) + 1)]

    def file(factor: tuple[Scope, Floats]) -> None:
        buckets[min((turn[v] for v in factor[0] if v in turn), default=-1)].append(factor)

    for f in np.flatnonzero(~untouched).tolist():
        file(factor_at(graph, f))
    for v, bucket in zip(turn, buckets, strict=False):
        file(_summed(v, int(graph.cardinality[v]), bucket))
    rest = only_factors(graph, untouched)._replace(cardinality=np.where(gone, 1, graph.cardinality))
    smaller = with_factors(rest, buckets[-1])
    return Settled(smaller, incidence(smaller), base), gone


def _summed(v: int, size: int, factors: list[tuple[Scope, Floats]]) -> tuple[Scope, Floats]:
    """The product of some factors, summed over a variable."""
    axes = list(dict.fromkeys([v, *(a for scope, _ in factors for a in scope)]))
    total = np.zeros((size,) + (1,) * (len(axes) - 1))
    for scope, table in factors:
        places = [axes.index(a) for a in scope]
        absent = tuple(set(range(len(axes))).difference(places))
        total = total + np.expand_dims(table.transpose(np.argsort(places)), absent)
    return tuple(axes[1:]), np.asarray(np.logaddexp.reduce(total))


def plan_restoring(graph: FactorGraph, gone: Marks) -> Plan:
    """A plan of one block, which draws the variables that were summed out given the others."""
    groups, ones = gone.astype(np.int64) - 1, np.ones(len(gone))
    return plan_blocks(graph, groups, greedy_order(graph, groups, ones, True, np.inf, np.inf))
