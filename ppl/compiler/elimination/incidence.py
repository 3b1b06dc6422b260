"""Look-ups into a factor graph that planning and sampling share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.factors import FactorGraph
from ppl.kernels.jit import inner, kernel

Ints = NDArray[np.int64]


class Incidence(NamedTuple):
    """Variable `v` is in `factors[start[v]:start[v + 1]]`.

    `stride` runs beside the graph's `scope`, and `size` counts the cells of each factor.
    """

    start: Ints
    factors: Ints
    stride: Ints
    size: Ints


def incidence(graph: FactorGraph) -> Incidence:
    """Index a graph by variable."""
    index = Incidence(
        np.zeros(len(graph.cardinality) + 1, np.int64),
        np.empty_like(graph.scope),
        np.empty_like(graph.scope),
        np.empty_like(graph.table_start),
    )
    _fill(graph, index)
    return index


@kernel(_nrt=False)
def _fill(graph: FactorGraph, index: Incidence) -> None:
    for v in graph.scope:
        index.start[v] += 1
    for v in range(len(graph.cardinality)):
        index.start[v + 1] += index.start[v]
    for f in range(len(graph.table_start) - 1, -1, -1):
        size = 1
        for i in range(graph.scope_start[f + 1] - 1, graph.scope_start[f] - 1, -1):
            v = graph.scope[i]
            index.start[v] -= 1
            index.factors[index.start[v]] = f
            index.stride[i] = size
            size *= graph.cardinality[v]
        index.size[f] = size


@inner(forceinline=True)
def cell_of(graph: FactorGraph, index: Incidence, f: int, state: Ints) -> int:
    """Where in `graph.tables` factor `f` has its weight for a state."""
    cell: int = graph.table_start[f]
    for i in range(np.uint64(graph.scope_start[f]), np.uint64(graph.scope_start[f + 1])):
        cell += index.stride[i] * state[np.uint64(graph.scope[i])]
    return cell
