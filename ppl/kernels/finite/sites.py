"""Single-site Gibbs updates. A variable with few neighbours has its conditionals in a table."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination.incidence import Incidence, Ints
from ppl.compiler.factors import FactorGraph
from ppl.kernels.jit import kernel
from ppl.kernels.stream import Stream, uniform

Floats = NDArray[np.float64]

SITE_CELLS = 1024  # the most cells in one variable's table of conditionals
ALL_SITE_CELLS = 2**22  # all of them together, unless that leaves each fewer than:
LEAST_SITE_CELLS = 16


class Sites(NamedTuple):
    """Conditional distributions, cumulative and without their final 1.

    Variable `v` finds its row of `rows` at `table[v]` plus, for each `i` from `start[v]` to
    `start[v + 1]`, `stride[i]` times the value of `neighbour[i]`. It has none if `table[v]` < 0.
    """

    table: Ints
    start: NDArray[np.uint32]
    neighbour: NDArray[np.uint32]
    stride: NDArray[np.uint32]
    rows: Floats


def tabulate(graph: FactorGraph, index: Incidence) -> Sites:
    """Work out the conditionals of the variables that have few enough."""
    n = len(graph.cardinality)
    limit = min(SITE_CELLS, max(LEAST_SITE_CELLS, ALL_SITE_CELLS // max(n, 1)))
    neighbour, stride = np.empty((2, (n + 1) * (limit.bit_length() + 1)), np.uint32)
    sites = Sites(np.full(n, -1), np.zeros(n + 1, np.uint32), neighbour, stride, np.empty(0))
    cells = _find_neighbours(graph, index, sites, np.full(n, -1), limit)
    used = sites.start[-1]
    sites = sites._replace(neighbour=neighbour[:used], stride=stride[:used], rows=np.zeros(cells))
    weights = np.empty(graph.cardinality.max(initial=1))
    _fill_rows(graph, index, sites, np.zeros(n, np.int64), weights)
    return sites


@kernel(_nrt=False)
def _find_neighbours(
    graph: FactorGraph, index: Incidence, sites: Sites, seen: Ints, limit: int
) -> int:
    total = 0
    for v in range(len(seen)):
        cells, end = graph.cardinality[v] - 1, np.int64(sites.start[v])
        seen[v] = v
        for f in index.factors[index.start[v] : index.start[v + 1]]:
            for a in graph.scope[graph.scope_start[f] : graph.scope_start[f + 1]]:
                if seen[a] != v and 0 < cells <= limit and graph.cardinality[a] > 1:
                    seen[a], sites.neighbour[end], sites.stride[end] = v, a, cells
                    cells *= graph.cardinality[a]
                    end += 1
        if cells <= limit:
            sites.table[v], sites.start[v + 1] = total, end
            total += cells
        else:
            sites.start[v + 1] = sites.start[v]
    return total


@kernel(_nrt=False, forceinline=True)
def _conditional(graph: FactorGraph, index: Incidence, state: Ints, v: int, out: Floats) -> float:
    """Write a variable's cumulative weights given all the others, and return their total."""
    size = graph.cardinality[v]
    for k in range(size):
        out[k] = 0.0
    for j in range(np.uint64(index.start[v]), np.uint64(index.start[v + 1])):
        f = np.uint64(index.factors[j])
        cell, stride = graph.table_start[f], 0
        for i in range(np.uint64(graph.scope_start[f]), np.uint64(graph.scope_start[1:][f])):
            a = graph.scope[i]
            stride = index.stride[i] if a == v else stride
            cell += index.stride[i] * state[np.uint64(a)]
        cell -= stride * state[v]
        if size == 2:
            out[0] += graph.tables[np.uint64(cell)]
            out[1] += graph.tables[np.uint64(cell + stride)]
        else:
            for k in range(size):
                out[k] += graph.tables[np.uint64(cell + k * stride)]
    top, total = -np.inf, 0.0
    for k in range(size):
        top = max(top, out[k])
    for k in range(size):
        total += 1.0 if out[k] == top else math.exp(out[k] - top)
        out[k] = total
    return total


@kernel(_nrt=False)
def _fill_rows(
    graph: FactorGraph, index: Incidence, sites: Sites, state: Ints, weights: Floats
) -> None:
    for v in range(len(state)):
        row, width = sites.table[v], graph.cardinality[v] - 1
        more = row >= 0
        while more:
            total = _conditional(graph, index, state, v, weights)
            for k in range(width):
                sites.rows[row + k] = 1.0 if weights[k] == total else weights[k] / total
            row, more = row + width, False
            for a in sites.neighbour[sites.start[v] : sites.start[v + 1]]:
                state[a] += 1
                more = state[a] < graph.cardinality[a]
                if more:
                    break
                state[a] = 0


@kernel(_nrt=False)
def sweep_sites(
    graph: FactorGraph, index: Incidence, sites: Sites, state: Ints, weights: Floats, stream: Stream
) -> None:
    """Draw each variable in turn given the others. `weights` is scratch for one conditional."""
    for v in range(len(state)):
        row, size, u, value = sites.table[v], graph.cardinality[v], uniform(stream), 0
        if row >= 0:
            for i in range(sites.start[v], sites.start[v + 1]):
                row += state[sites.neighbour[i]] * sites.stride[i]
            if size == 2:
                value = int(sites.rows[np.uint64(row)] <= u)
            else:
                for k in range(size - 1):
                    value += sites.rows[np.uint64(row + k)] <= u
        else:
            u *= _conditional(graph, index, state, v, weights)
            for k in range(size - 1):
                value += weights[k] <= u
        state[v] = value
