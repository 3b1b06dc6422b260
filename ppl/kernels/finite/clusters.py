"""A Swendsen-Wang move for any factor graph: clusters of variables swap two of their values.

A factor's weight is its least weight, which is the same in every state, plus an excess. The move
keeps one of the two terms at random. Factors that keep their excess bond their variables into a
cluster, and each cluster then swaps as a whole or not at all, by the weights that were kept.
"""

import math

import numpy as np

from ppl.compiler.elimination.incidence import Incidence, Ints
from ppl.compiler.factors import FactorGraph
from ppl.kernels.finite.ties import Floats, root
from ppl.kernels.jit import inner, kernel
from ppl.kernels.stream import Stream, uniform


@inner(forceinline=True)
def _choose_swap(cardinality: Ints, state: Ints, change: Ints, stream: Stream) -> None:
    """Pick two values, and write what swapping them would add to each variable."""
    size = max(cardinality[int(uniform(stream) * len(state))], 2)
    a = int(uniform(stream) * size)
    b = (a + 1 + int(uniform(stream) * (size - 1))) % size
    for v in range(len(state)):
        change[v] = (b - a) * (int(state[v] == a) - int(state[v] == b))
        change[v] *= cardinality[v] > max(a, b)


@kernel(_nrt=False)
def swap_clusters(
    graph: FactorGraph,
    index: Incidence,
    floor: Floats,
    state: Ints,
    scratch: Ints,
    odds: Floats,
    stream: Stream,
) -> None:
    """One move. `scratch` has two rows and `odds` one, with an entry for each variable."""
    change, parent = scratch[0], scratch[1]
    _choose_swap(graph.cardinality, state, change, stream)
    for v in range(len(state)):
        parent[v], odds[v] = v, 0.0
    gap, bond = 0.0, 0.0  # the latest chance of a bond, which like factors share
    for f in range(len(floor)):
        low, high = np.uint64(graph.scope_start[f]), np.uint64(graph.scope_start[f + 1])
        cell, shift, moving, last = graph.table_start[f], 0, 0, 0
        for i in range(low, high):
            a = np.uint64(graph.scope[i])
            cell += index.stride[i] * state[a]
            shift += index.stride[i] * change[a]
            moving += change[a] != 0
            last = graph.scope[i] if change[a] else last
        now, swapped = graph.tables[np.uint64(cell)], graph.tables[np.uint64(cell + shift)]
        if moving == 1:
            odds[last] += swapped - now
        elif moving > 1 and now > floor[f]:
            if floor[f] - now != gap:
                gap, bond = floor[f] - now, -math.expm1(floor[f] - now)
            if uniform(stream) < bond:
                if swapped == floor[f]:
                    odds[last] = -np.inf
                elif swapped != now:
                    odds[last] += swapped - now + math.log(-math.expm1(floor[f] - swapped) / bond)
                for i in range(low, high):
                    if change[graph.scope[i]] and graph.scope[i] != last:
                        one, other = root(parent, graph.scope[i]), root(parent, last)
                        parent[max(one, other)] = min(one, other)
    for v in range(len(state)):  # a parent comes before its children
        parent[v] = parent[parent[v]]
        if parent[v] != v:
            odds[parent[v]] += odds[v]
    for v in range(len(state)):
        if parent[v] == v and change[v]:
            odds[v] = uniform(stream) * (1 + math.exp(-odds[v])) < 1
        state[v] += change[v] * (odds[parent[v]] == 1)
