"""How strongly factors tie their variables together, and the groups that the ties make."""

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination.incidence import Incidence, Ints
from ppl.compiler.factors import FactorGraph
from ppl.kernels.jit import inner, kernel

Floats = NDArray[np.float64]


def couplings(graph: FactorGraph, index: Incidence) -> tuple[Floats, Floats]:
    """Each factor's strength, and its least log weight.

    The strength is the range of what is left of the table after taking out each variable's own
    effect: the log odds ratio, for two coins. It is infinite for a hard tie, which is a table
    whose allowed combinations are not simply all combinations of allowed values.
    """
    strength, floor = np.empty((2, len(graph.table_start)))
    _measure_all(graph, index, np.full(len(graph.tables), -1), strength, floor)
    return strength, floor


@inner()
def _measure(graph: FactorGraph, index: Incidence, f: int) -> tuple[float, float]:
    table = graph.tables[graph.table_start[f] : graph.table_start[f] + index.size[f]]
    best, floor = 0, np.inf
    for cell in range(len(table)):
        best = cell if table[cell] > table[best] else best
        floor = min(floor, table[cell])
    low = high = 0.0
    for cell in range(len(table)):
        expected = table[best]
        for i in range(graph.scope_start[f], graph.scope_start[f + 1]):
            stride, size = index.stride[i], graph.cardinality[graph.scope[i]]
            moved = best + stride * (cell // stride % size - best // stride % size)
            expected += table[moved] - table[best]
        if (expected > -np.inf) != (table[cell] > -np.inf):
            return np.inf, floor
        if expected > -np.inf:
            low, high = min(low, table[cell] - expected), max(high, table[cell] - expected)
    return high - low, floor


@inner(forceinline=True)
def _same_shape(graph: FactorGraph, f: int, g: int) -> bool:
    first, other = graph.scope_start[f], graph.scope_start[g]
    arity = graph.scope_start[f + 1] - first
    if graph.scope_start[g + 1] - other != arity:
        return False
    same = True
    for i in range(arity):
        a, b = graph.scope[first + i], graph.scope[other + i]
        same &= graph.cardinality[a] == graph.cardinality[b]
    return same


@kernel(_nrt=False)
def _measure_all(
    graph: FactorGraph, index: Incidence, seen: Ints, strength: Floats, floor: Floats
) -> None:
    for f, start in enumerate(graph.table_start):
        twin = seen[start]
        if twin >= 0 and _same_shape(graph, f, twin):
            strength[f], floor[f] = strength[twin], floor[twin]
        else:
            strength[f], floor[f] = _measure(graph, index, f)
            seen[start] = f


@inner(forceinline=True)
def root(parent: Ints, v: int) -> int:
    """The variable that stands for the group of `v`, in a forest of parents."""
    while parent[np.uint64(v)] != v:
        above = parent[np.uint64(parent[np.uint64(v)])]
        parent[np.uint64(v)] = v = above
    return v


@kernel(_nrt=False)
def merge_groups(graph: FactorGraph, factors: Ints, groups: Ints, size: Ints, limit: Ints) -> None:
    """Merge the groups of each factor's variables in turn, unless that passes a size limit.

    `groups` names each group by one of its variables, at which `size` and `limit` are kept.
    """
    for f in factors:
        scope = graph.scope[graph.scope_start[f] : graph.scope_start[f + 1]]
        total, most = 0, len(groups)
        for i in range(len(scope)):
            group, new = root(groups, scope[i]), True
            for j in range(i):
                new &= root(groups, scope[j]) != group
            total, most = total + new * size[group], min(most, limit[group])
        if total <= most:
            group = root(groups, scope[0])
            for v in scope:
                groups[root(groups, v)] = group
            size[group], limit[group] = total, most
    for v in range(len(groups)):
        groups[v] = root(groups, v)
