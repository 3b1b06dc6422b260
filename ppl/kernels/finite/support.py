"""Which states have positive weight: propagation of hard factors, and a search for one state."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination.incidence import Incidence, Ints
from ppl.compiler.elimination.tournament import Tournament, new_tournament, set_score, winner
from ppl.compiler.factors import FactorGraph
from ppl.kernels.jit import inner, kernel
from ppl.kernels.stream import Stream, uniform

TRAIL, WAITING, NEXT, EFFORT = range(4)  # the entries of `Domains.counters`
PAIR_EFFORT = 5  # the fixed cost of revising two variables, in cells of a general factor
FIRST_RESTART = 30  # dead ends before the search starts again, which then grows by half


class Domains(NamedTuple):
    """The values that variables may still take. Value `k` of `v` has the place `first[v] + k`."""

    hard: NDArray[np.bool_]  # by factor: it forbids something
    first: Ints
    removed: NDArray[np.bool_]  # by place
    supported: NDArray[np.bool_]  # by place: scratch
    left: Ints  # by variable: how many values are left
    blame: Ints  # by variable: 1, plus the dead ends that it took part in
    open: Tournament  # undecided variables, the fewest values for their blame first
    trail: Ints  # (variable, place) of each removal
    queue: Ints  # a ring of factors to revise
    queued: NDArray[np.bool_]
    counters: Ints


def hard_factors(graph: FactorGraph, index: Incidence) -> NDArray[np.bool_]:
    """Which factors forbid some combination."""
    forbidden = np.flatnonzero(graph.tables == -np.inf)
    starts = graph.table_start
    return forbidden.searchsorted(starts) < forbidden.searchsorted(starts + index.size)


def new_domains(graph: FactorGraph, hard: NDArray[np.bool_]) -> Domains:
    """Every value allowed, and every hard factor waiting to be revised."""
    n, places = len(graph.cardinality), int(graph.cardinality.sum())
    queue = np.flatnonzero(hard)
    return Domains(
        hard,
        graph.cardinality.cumsum() - graph.cardinality,
        np.zeros(places, np.bool_),
        np.zeros(places, np.bool_),
        graph.cardinality.copy(),
        np.ones(n, np.int64),
        new_tournament(n),
        np.empty((places, 2), np.int64),
        queue,
        hard.copy(),
        np.array([0, len(queue), 0, 0]),
    )


@inner(forceinline=True)
def _rank(d: Domains, v: int) -> None:
    set_score(d.open, v, d.left[v] / d.blame[v] if d.left[v] > 1 else np.inf)


@inner()
def _remove(index: Incidence, d: Domains, v: int, place: int) -> None:
    """Take a value away, and queue the hard factors that it touches."""
    d.removed[place] = True
    d.left[v] -= 1
    d.trail[d.counters[TRAIL], 0], d.trail[d.counters[TRAIL], 1] = v, place
    d.counters[TRAIL] += 1
    d.counters[EFFORT] += 1 + (index.start[v + 1] - index.start[v]) // 8
    _rank(d, v)
    for f in index.factors[index.start[v] : index.start[v + 1]]:
        if d.hard[f] and not d.queued[f]:
            d.queue[(d.counters[NEXT] + d.counters[WAITING]) % len(d.queue)] = f
            d.counters[WAITING] += 1
            d.queued[f] = True


@inner(forceinline=True)
def _support_pair(graph: FactorGraph, index: Incidence, d: Domains, f: int) -> bool:
    """`_support` for two variables, which stops at the first partner of each value."""
    possible, low, looks = False, graph.scope_start[f], 0
    for side in range(2):
        i, j = low + side, low + 1 - side
        v, other = graph.scope[i], graph.scope[j]
        for k in range(graph.cardinality[v]):
            place, row = d.first[v] + k, graph.table_start[f] + k * index.stride[i]
            for m in range(0 if d.removed[place] else graph.cardinality[other]):
                looks += 1
                allowed = graph.tables[row + m * index.stride[j]] > -np.inf
                if allowed and not d.removed[d.first[other] + m]:
                    possible = d.supported[place] = True
                    break
    d.counters[EFFORT] += PAIR_EFFORT + looks // 4
    return possible


@inner(forceinline=True)
def _support(graph: FactorGraph, index: Incidence, d: Domains, f: int) -> bool:
    """Mark the values of the combinations that are still allowed. Return whether there is one."""
    low, high = graph.scope_start[f], graph.scope_start[f + 1]
    possible, cell = False, 0
    while cell < index.size[f]:
        step = 1
        d.counters[EFFORT] += 1
        if graph.tables[graph.table_start[f] + cell] > -np.inf:
            for i in range(low, high):
                v, stride = graph.scope[i], index.stride[i]
                if d.removed[d.first[v] + cell // stride % graph.cardinality[v]]:
                    step = stride - cell % stride
                    break
            else:
                possible = True
                for i in range(low, high):
                    v = graph.scope[i]
                    d.supported[d.first[v] + cell // index.stride[i] % graph.cardinality[v]] = True
        cell += step
    return possible


@inner()
def _revise(graph: FactorGraph, index: Incidence, d: Domains, f: int) -> bool:
    """Remove the values that a factor rules out. Return whether it can still hold."""
    low, high = graph.scope_start[f], graph.scope_start[f + 1]
    possible = (
        _support_pair(graph, index, d, f) if high == low + 2 else _support(graph, index, d, f)
    )
    for v in graph.scope[low:high]:
        d.blame[v] += not possible
        for place in range(d.first[v], d.first[v] + graph.cardinality[v]):
            if possible and not d.supported[place] and not d.removed[place]:
                _remove(index, d, v, place)
            d.supported[place] = False
    return possible


@kernel(_nrt=False)
def propagate(graph: FactorGraph, index: Incidence, d: Domains, effort: int) -> bool:
    """Revise factors until nothing changes or `effort` is spent. False means a contradiction."""
    possible = True
    while d.counters[WAITING] and (d.counters[EFFORT] < effort or not possible):
        f = d.queue[d.counters[NEXT]]
        possible = possible and _revise(graph, index, d, f)
        d.queued[f] = False
        d.counters[NEXT] = (d.counters[NEXT] + 1) % len(d.queue)
        d.counters[WAITING] -= 1
    return possible


@inner()
def _undo(d: Domains, length: int) -> None:
    while d.counters[TRAIL] > length:
        d.counters[TRAIL] -= 1
        v, place = d.trail[d.counters[TRAIL], 0], d.trail[d.counters[TRAIL], 1]
        d.removed[place] = False
        d.left[v] += 1
        _rank(d, v)


@inner()
def _decide(graph: FactorGraph, index: Incidence, d: Domains, v: int, stream: Stream) -> int:
    """Keep one of a variable's values at random, and return its place."""
    skip, kept = int(uniform(stream) * d.left[v]), -1
    for place in range(d.first[v], d.first[v] + graph.cardinality[v]):
        if not d.removed[place]:
            if skip == 0:
                kept = place
            else:
                _remove(index, d, v, place)
            skip -= 1
    return kept


@inner()
def _record(d: Domains, state: NDArray[np.int32]) -> None:
    for v in range(len(state)):
        state[v] = 0
        while d.removed[d.first[v] + state[v]]:
            state[v] += 1
    d.counters[EFFORT] += len(state)


@kernel(_nrt=False)
def search(
    graph: FactorGraph,
    index: Incidence,
    d: Domains,
    decisions: Ints,
    stream: Stream,
    effort: int,
    states: NDArray[np.int32],
) -> tuple[int, bool]:
    """Fill the rows of `states` with distinct allowed states, by backtracking.

    Returns how many it found, and whether it proved that there are no more. It restarts now and
    then until it has the first. `decisions` has a row for each variable: room for (variable,
    place, length of the trail).
    """
    for v in range(len(d.left)):
        _rank(d, v)
    found, depth, dead_ends, patience = 0, 0, 0, FIRST_RESTART
    while True:
        possible = propagate(graph, index, d, effort)
        if possible and d.counters[EFFORT] >= effort:
            return found, False
        v = winner(d.open)
        if possible and v >= 0:
            decisions[depth, 0], decisions[depth, 2] = v, d.counters[TRAIL]
            decisions[depth, 1] = _decide(graph, index, d, v, stream)
            depth += 1
            continue
        if possible:
            _record(d, states[found])
            found += 1
        if depth == 0 or found == len(states):
            return found, depth == 0
        if dead_ends == patience and not found:
            _undo(d, decisions[0, 2])
            depth, dead_ends, patience = 0, 0, patience + patience // 2
        else:
            depth, dead_ends = depth - 1, dead_ends + 1
            _undo(d, decisions[depth, 2])
            _remove(index, d, decisions[depth, 0], decisions[depth, 1])


@kernel(_nrt=False)
def copy_slices(
    graph: FactorGraph, index: Incidence, values: Ints, smaller: FactorGraph, sizes: Ints
) -> None:
    """Fill the tables of `smaller`, in which variables of cardinality 1 have taken `values`."""
    for f in range(len(sizes)):
        for cell in range(sizes[f] if sizes[f] < index.size[f] else 0):
            source, rest = graph.table_start[f], cell
            for i in range(graph.scope_start[f + 1] - 1, graph.scope_start[f] - 1, -1):
                v = graph.scope[i]
                rest, value = divmod(rest, smaller.cardinality[v])
                source += index.stride[i] * (values[v] + value)
            smaller.tables[smaller.table_start[f] + cell] = graph.tables[source]
