"""Greedy elimination orders. Each variable's weighted fill is kept up to date edge by edge."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination.tournament import Tournament, new_tournament, set_score, winner
from ppl.compiler.factors import FactorGraph
from ppl.kernels.jit import inner, kernel

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

LAST = 1e15  # the priority of a variable that waits for all the others
FULL = -1  # the edge lists ran out of room
# The columns of `Neighbours.node`. WEIGHT sums the neighbours' cardinalities. FILL sums, over the
# pairs of neighbours that are not joined, the product of theirs.
HEAD, DEGREE, WEIGHT, FILL, GONE = range(5)


class Order(NamedTuple):
    """Variables in order of elimination, and the neighbours that each has at its turn."""

    variables: Ints
    separator_start: Ints
    separators: NDArray[np.int32]
    cells: Floats  # the size of each clique


class Neighbours(NamedTuple):
    """An undirected graph that gains edges and loses variables."""

    cardinality: Ints
    node: Ints
    bits: Floats  # log2 of the size of the clique that eliminating each variable would make
    links: NDArray[np.int32]  # linked lists of (neighbour, next link); links[0, 0] counts them
    edges: Ints  # an open hash set
    queue: Tournament
    priority: Floats


def greedy_order(
    graph: FactorGraph, groups: Ints, priority: Floats, by_fill: bool, clique: float, budget: float
) -> Order:
    """Eliminate variables until none is left within `clique` cells, or `budget` cells are spent.

    Only variables in the same group are neighbours, and those in group -1 stay. With `by_fill`,
    the least weighted fill goes first, scaled by `priority`. Otherwise the least priority does.
    Variables that add no edge come before the rest, unless their priority is `LAST`.
    """
    n = len(graph.cardinality)
    room = 2 * len(graph.scope) + 12 * n + 64
    while True:
        neighbours = Neighbours(
            graph.cardinality,
            np.zeros((n, 5), np.int64),
            np.log2(graph.cardinality),
            np.zeros((room, 2), np.int32),
            np.zeros(1 << room.bit_length(), np.int64),
            new_tournament(n),
            priority,
        )
        order = Order(
            np.empty(n, np.int64), np.zeros(n + 1, np.int64), np.empty(room, np.int32), np.empty(n)
        )
        limit = math.log2(max(clique, 1)) + 1e-6
        count = _order(graph, groups, neighbours, order, by_fill, limit, float(budget))
        if count != FULL:
            return order._replace(variables=order.variables[:count], cells=order.cells[:count])
        room *= 4


@inner(forceinline=True)
def _find(edges: Ints, a: int, b: int) -> tuple[int, int]:
    """The place of an edge in the set, which holds 0 if it is absent, and its key."""
    key = (min(a, b) << 32) | max(a, b)
    mask = len(edges) - 1
    place = ((key * 0x2545F4914F6CDD1D) >> 33) & mask
    while edges[place] != 0 and edges[place] != key:
        place = (place + 1) & mask
    return place, key


@inner(forceinline=True)
def _rescore(g: Neighbours, v: int, by_fill: bool, limit: float) -> None:
    fill = g.node[v, FILL]
    if g.bits[v] > limit:
        score = np.inf
    elif g.priority[v] == LAST:
        score = LAST + fill
    elif fill == 0:
        score = 0.0
    elif by_fill:
        score = (fill + g.bits[v] / 64) * g.priority[v]
    else:
        score = 1 + g.priority[v]
    set_score(g.queue, v, score)


@inner()
def _join(g: Neighbours, a: int, b: int, by_fill: bool, limit: float) -> None:
    """Add an edge that is absent. The caller rescores its ends."""
    node, links, size = g.node, g.links, g.cardinality
    if node[a, DEGREE] > node[b, DEGREE]:
        a, b = b, a
    shared, previous, link = 0, 0, node[a, HEAD]
    while link:
        c, following = links[link, 0], links[link, 1]
        if not node[c, GONE]:
            previous = link
            if g.edges[_find(g.edges, b, c)[0]]:
                shared += size[c]
                node[c, FILL] -= size[a] * size[b]
                _rescore(g, np.int64(c), by_fill, limit)  # type: ignore[arg-type]
        elif previous:
            links[previous, 1] = following
        else:
            node[a, HEAD] = following
        link = following
    place, key = _find(g.edges, a, b)
    g.edges[place] = key
    for _ in range(2):
        links[0, 0] += 1
        link = links[0, 0]
        links[link, 0], links[link, 1] = b, node[a, HEAD]
        node[a, HEAD] = link
        node[a, FILL] += size[b] * (node[a, WEIGHT] - shared)
        node[a, WEIGHT] += size[b]
        node[a, DEGREE] += 1
        g.bits[a] += math.log2(size[b])
        a, b = b, a


@inner(forceinline=True)
def _connect(g: Neighbours, a: int, b: int, by_fill: bool, limit: float) -> bool:
    """Make sure of an edge, unless there is no room for it."""
    if g.edges[_find(g.edges, a, b)[0]] == 0:
        if g.links[0, 0] + 3 > len(g.links):
            return False
        _join(g, a, b, by_fill, limit)
    return True


@inner()
def _remove(g: Neighbours, v: int, around: NDArray[np.int32], by_fill: bool, limit: float) -> bool:
    """Join a variable's neighbours to each other and take it out, unless there is no room."""
    node, size = g.node, g.cardinality
    for i in range(len(around) if node[v, FILL] else 0):
        for j in range(i):
            if not _connect(g, np.int64(around[i]), np.int64(around[j]), by_fill, limit):  # type: ignore[arg-type]
                return False
    node[v, GONE] = 1
    set_score(g.queue, v, np.inf)
    for a in around:
        node[a, WEIGHT] -= size[v]
        node[a, DEGREE] -= 1
        node[a, FILL] -= size[v] * (node[a, WEIGHT] - node[v, WEIGHT] + size[a])
        g.bits[a] -= math.log2(size[v])
        _rescore(g, np.int64(a), by_fill, limit)  # type: ignore[arg-type]
    return True


@kernel(_nrt=False)
def _order(
    graph: FactorGraph,
    groups: Ints,
    g: Neighbours,
    order: Order,
    by_fill: bool,
    limit: float,
    budget: float,
) -> int:
    """Fill `order`, and return how many variables it holds."""
    for f in range(len(graph.table_start)):
        for i in range(graph.scope_start[f], graph.scope_start[f + 1]):
            for j in range(graph.scope_start[f], i):
                a, b = graph.scope[i], graph.scope[j]
                if groups[a] == groups[b] >= 0 and not _connect(g, a, b, by_fill, limit):
                    return FULL
    for v in range(len(groups)):
        if groups[v] >= 0:
            _rescore(g, v, by_fill, limit)
    for turn in range(len(groups)):
        v = winner(g.queue)
        if v < 0:
            return turn
        start = end = order.separator_start[turn]
        cells, link = float(g.cardinality[v]), g.node[v, HEAD]
        while link:
            a, link = g.links[link, 0], g.links[link, 1]
            if not g.node[a, GONE]:
                order.separators[end] = a
                cells *= g.cardinality[a]
                end += 1
        budget -= cells
        if budget < 0:
            return turn
        order.variables[turn], order.cells[turn], order.separator_start[turn + 1] = v, cells, end
        if not _remove(g, v, order.separators[start:end], by_fill, limit):
            return FULL
    return len(groups)
