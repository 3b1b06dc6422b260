"""Single-site Gibbs updates. A variable with few neighbours has its conditionals in a table."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination.incidence import Incidence, Ints, cell_of
from ppl.compiler.factors import FactorGraph
from ppl.kernels.jit import inner, kernel
from ppl.kernels.stream import Stream, uniform

Floats = NDArray[np.float64]

SITE_CELLS = 1024  # the most probabilities in one variable's table of conditionals
ALL_SITE_CELLS = 2**22  # all of them together, unless that leaves each fewer than:
LEAST_SITE_CELLS = 16


class Sites(NamedTuple):
    """Conditional distributions. Variables whose tables are alike share them.

    Variable `v` finds its row of `rows` at `table[v]` plus, for each `i` from `start[v]` to
    `start[v + 1]`, `stride[i]` times the value of `neighbour[i]`. It has none if `table[v]` < 0.
    A row holds the cumulative probabilities without their final 1. At twice its place in `logs`
    is, for each value, the log weight of the factors whose `last` variable in a sweep is `v`.
    """

    table: Ints
    start: NDArray[np.uint32]
    neighbour: NDArray[np.uint32]
    stride: NDArray[np.uint32]
    rows: Floats
    logs: Floats
    last: Ints  # by factor
    constant: float  # the log weight of the factors in which nothing varies


def tabulate(graph: FactorGraph, index: Incidence) -> Sites:
    """Work out the conditionals of the variables that have few enough."""
    n = len(graph.cardinality)
    limit = min(SITE_CELLS, max(LEAST_SITE_CELLS, ALL_SITE_CELLS // max(n, 1)))
    neighbour, stride = np.empty((2, (n + 1) * (limit.bit_length() + 1)), np.uint32)
    start, last = np.zeros(n + 1, np.uint32), np.full(len(graph.table_start), -1)
    sites = Sites(np.full(n, -1), start, neighbour, stride, np.empty(0), np.empty(0), last, 0.0)
    cells = _find_neighbours(graph, index, sites, np.full(n, -1), limit)
    constant = float(graph.tables[graph.table_start[last < 0]].sum())
    sites = sites._replace(rows=np.zeros(cells), logs=np.zeros(2 * cells), constant=constant)
    weights, known = np.empty(graph.cardinality.max(initial=1)), np.zeros(2 * n + 1, np.int64)
    _fill_rows(graph, index, sites, np.zeros(n, np.int64), weights, known)
    return sites


@kernel(_nrt=False)
def _find_neighbours(
    graph: FactorGraph, index: Incidence, sites: Sites, seen: Ints, limit: int
) -> int:
    """Also notes in `table` the size of each table, and returns that of all."""
    total = 0
    for v in range(len(seen)):
        cells, end = graph.cardinality[v] - 1, np.int64(sites.start[v])
        seen[v] = v
        for j in range(index.start[v], index.start[v + 1] if cells else 0):
            f = index.factors[j]
            sites.last[f] = v
            for i in range(graph.scope_start[f], graph.scope_start[f + 1]):
                a = graph.scope[i]
                if seen[a] != v and cells <= limit and graph.cardinality[a] > 1:
                    seen[a], sites.neighbour[end], sites.stride[end] = v, a, cells
                    cells *= graph.cardinality[a]
                    end += 1
        if 0 < cells <= limit:
            sites.table[v], sites.start[v + 1] = cells, end
            total += cells
        else:
            sites.start[v + 1] = sites.start[v]
    return total


@inner(forceinline=True)
def _closed(graph: FactorGraph, index: Incidence, last: Ints, state: Ints, v: int) -> float:
    """The log weight of the factors whose last variable is `v`."""
    total = 0.0
    for j in range(np.uint64(index.start[v]), np.uint64(index.start[v + 1])):
        if last[np.uint64(index.factors[j])] == v:
            total += graph.tables[np.uint64(cell_of(graph, index, index.factors[j], state))]
    return total


@inner(forceinline=True)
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


@inner()
def _earlier_copy(sites: Sites, start: int, end: int, known: Ints) -> int:
    """Where the same rows were written before, if `known` still remembers, or else `start`."""
    rows, logs, key = sites.rows, sites.logs, 0.0
    for i in range(2 * start, 2 * end):
        key = (7.3 * key + rows[i // 2] + (logs[i] if logs[i] > -np.inf else 0.0)) % 1
    slot = int(key * 2**52) % len(known)
    first = known[slot]
    same = first + end - start <= start
    for i in range(end - start if same else 0):
        same &= rows[first + i] == rows[start + i]
    for i in range(2 * (end - start) if same else 0):
        same &= logs[2 * first + i] == logs[2 * start + i]
    if not same:
        known[slot] = start
    return int(known[slot])


@kernel(_nrt=False)
def _fill_rows(
    graph: FactorGraph, index: Incidence, sites: Sites, state: Ints, weights: Floats, known: Ints
) -> None:
    used = np.int64(0)
    for v in range(len(state)):
        if sites.table[v] < 0:
            continue
        size, end = graph.cardinality[v], used + sites.table[v]
        for row in range(used, end, size - 1):
            total = _conditional(graph, index, state, v, weights)
            for k in range(size - 1, -1, -1):
                state[v] = k
                sites.logs[2 * row + k] = _closed(graph, index, sites.last, state, v)
            for k in range(size - 1):
                sites.rows[row + k] = 1.0 if weights[k] == total else weights[k] / total
            for i in range(sites.start[v], sites.start[v + 1]):
                a = sites.neighbour[i]
                state[a] = (state[a] + 1) % graph.cardinality[a]
                if state[a]:
                    break
        sites.table[v] = _earlier_copy(sites, int(used), end, known)
        used = end if sites.table[v] == used else used


@kernel(_nrt=False)
def sweep_sites(
    graph: FactorGraph,
    index: Incidence,
    sites: Sites,
    state: Ints,
    weights: Floats,
    places: Ints,
    stream: Stream,
) -> float:
    """Draw each variable in turn given the others, and return the log weight of the new state.

    `weights` is scratch for one conditional, and `places` for a number for each variable.
    """
    total, count = sites.constant, 0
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
            state[v], places[np.uint64(count)] = value, 2 * row + value
            count += 1
        elif size > 1:
            u *= _conditional(graph, index, state, v, weights)
            for k in range(size - 1):
                value += weights[k] <= u
            state[v] = value
            total += _closed(graph, index, sites.last, state, v)
    for i in range(count):  # apart from the draws, so that misses of the cache overlap
        total += sites.logs[np.uint64(places[i])]
    return total
