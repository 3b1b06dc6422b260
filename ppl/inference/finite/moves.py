"""Chooses the moves of a Gibbs chain from how strongly the variables are coupled."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination import Plan
from ppl.compiler.elimination.ordering import Floats
from ppl.inference.finite.blocks import Grouping, Layers
from ppl.inference.finite.support import Settled, Starts
from ppl.kernels.finite.sites import tabulate
from ppl.kernels.finite.sweeps import NO_RESTORING, Moves, new_walker, walk
from ppl.kernels.finite.ties import couplings
from ppl.kernels.stream import new_stream

STRONG = 4.0  # a log odds ratio across which single sites move slowly
RIGID = 16.0  # one that they hardly ever cross, and which counts as a hard tie
CROWDED = 4.0  # an influence that holds a variable as a strong tie does
BUCKET_CELLS = 40  # the fixed cost of a bucket, in cells
LAYER_CELLS = 1_000_000  # layers that cost more are run less often than every draw
PILOT_CHAINS = 16
PILOT_CELLS = 1_000_000_000  # the work that the pilot chains may do between them
PILOT_DRAWS = 8192


class Coupling(NamedTuple):
    """How much the variables of a graph depend on each other."""

    strength: Floats  # by factor
    floor: Floats  # by factor: its least log weight
    influence: Floats  # by variable: the pull of its neighbours, less that of an average one

    @property
    def weak(self) -> bool:
        """Whether single sites are enough. They are if a change dies out as it spreads."""
        return bool(self.influence.max(initial=0) < 1 and self.strength.max(initial=0) < STRONG)


def measure(settled: Settled) -> Coupling:
    """The couplings of a graph."""
    graph = settled.graph
    strength, floor = couplings(graph, settled.incidence)
    strength[strength >= RIGID] = np.inf
    arity = np.diff(graph.scope_start)
    pull = (np.tanh(strength / 4) * (arity - 1)).repeat(arity)
    n = len(graph.cardinality)
    degree = np.maximum(np.bincount(graph.scope, pull > 0, n), 1)
    return Coupling(strength, floor, np.bincount(graph.scope, pull, n) * (1 - 1 / degree))


def choose_moves(settled: Settled, coupling: Coupling) -> tuple[Moves, NDArray[np.bool_]]:
    """The moves, and a mark on each variable whose hard ties no block covers."""
    graph, index, _ = settled
    ties = coupling.strength >= STRONG
    ties[index.factors[(coupling.influence > CROWDED).repeat(np.diff(index.start))]] = True
    ties &= coupling.strength > 1e-9
    plans, turns, loose = Layers(
        [], np.zeros(0, np.int64), np.zeros(len(graph.cardinality), np.bool_)
    )
    if ties.any():
        plans, turns, loose = Grouping(graph, index, coupling.strength).layers(ties)
    lengths = np.array([len(plan.code) for plan in plans], np.int64)
    moves = Moves(
        graph,
        index,
        tabulate(graph, index),
        code=np.concatenate([lengths[:0], *(plan.code for plan in plans)]),
        layer_start=(lengths.cumsum() - lengths)[turns],
        work_size=max((plan.work_size for plan in plans), default=0),
        layer_cells=sum(plans[turn].cost for turn in turns) // max(len(turns), 1),
        block_period=_block_period(settled, coupling, plans),
        floor=coupling.floor[: 0 if coupling.weak else None],
        restoring=NO_RESTORING,
    )
    return moves, loose


def _block_period(settled: Settled, coupling: Coupling, plans: list[Plan]) -> int:
    """Costly layers over soft ties get about as much of the time as the other moves do."""
    if not plans or coupling.strength.max() == np.inf:
        return 1
    layer = plans[0].cost + BUCKET_CELLS * len(settled.base)
    return max(1, layer // max(LAYER_CELLS, 4 * len(settled.graph.scope)))


def find_trapped(moves: Moves, starts: Starts, suspects: NDArray[np.bool_]) -> int | None:
    """A suspect that pilot chains from different starts never give a common value, if any."""
    rng, watched = np.random.default_rng(0), np.flatnonzero(suspects)
    streams = [new_stream(rng) for _ in range(PILOT_CHAINS)]
    walkers = [new_walker(moves, starts.find(stream), stream) for stream in streams]
    cost = PILOT_CHAINS * (moves.layer_cells + BUCKET_CELLS * len(moves.graph.scope))
    visited = np.zeros((PILOT_CHAINS, len(watched)), np.int64)  # a bit for each value
    for _ in range(min(PILOT_DRAWS, max(64, PILOT_CELLS // cost)) // 4):
        for bits, walker in zip(visited, walkers, strict=True):
            values = walk(moves, walker, watched, 4)[0].astype(np.int64)
            bits |= np.bitwise_or.reduce(1 << (values % 63))
        apart = ((visited & visited[0]) == 0).any(axis=0)
        watched, visited = watched[apart], visited[:, apart]
        if not len(watched):
            return None
    return int(watched[0])
