"""A Gibbs chain's draw: exact blocks, then a cluster move, then a sweep of single sites."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination import layout as at
from ppl.compiler.elimination.incidence import Incidence, Ints
from ppl.compiler.factors import FactorGraph
from ppl.kernels.finite.buckets import Floats, draw_block, eliminate, load_tables
from ppl.kernels.finite.clusters import swap_clusters
from ppl.kernels.finite.sites import Sites, sweep_sites
from ppl.kernels.jit import inner, kernel
from ppl.kernels.stream import Stream


class Restoring(NamedTuple):
    """A plan that draws back the variables that were summed out, and the tables that it reads."""

    code: Ints
    work_size: int
    tables: Floats


NO_RESTORING = Restoring(np.zeros(0, np.int64), 0, np.zeros(0))


class Moves(NamedTuple):
    """What every chain does. The *layers* are plans of blocks, which take turns."""

    graph: FactorGraph
    incidence: Incidence
    sites: Sites
    code: Ints  # the layers, end to end
    layer_start: Ints
    work_size: int
    layer_cells: int  # what a layer costs on average
    block_period: int  # one draw in this many runs a layer
    floor: Floats  # each factor's least log weight; empty where there is no cluster move
    restoring: Restoring


class Walker(NamedTuple):
    """One chain."""

    state: Ints
    stream: Stream
    draws: Ints  # one entry: the draws so far
    work: Floats
    scratch: Ints
    weights: Floats
    restoring_work: Floats


def new_walker(moves: Moves, state: Ints, stream: Stream) -> Walker:
    """A chain at a state of positive weight."""
    work = np.empty(moves.work_size)
    if len(moves.code):
        load_tables(moves.code, moves.graph.tables, work)  # every layer has the same slots
    code, work_size, tables = moves.restoring
    restoring_work = np.empty(work_size)
    if len(code):
        load_tables(code, tables, restoring_work)
    weights = np.empty(moves.graph.cardinality.max(initial=len(state)))
    scratch = np.empty((2, len(state)), np.int64)
    return Walker(state, stream, np.zeros(1, np.int64), work, scratch, weights, restoring_work)


def walk(moves: Moves, walker: Walker, watched: Ints, n: int) -> tuple[NDArray[np.int32], Floats]:
    """Make `n` draws. Returns the watched variables and the log weight of each."""
    out, lp = np.empty((n, len(watched)), np.int32), np.empty(n)
    _walk(moves, walker, watched, out, lp)
    return out, lp


@inner()
def _draw_blocks(code: Ints, work: Floats, state: Ints, stream: Stream) -> None:
    for block in range(code[at.BLOCK_COUNT]):
        eliminate(code, work, state, block, np.bool_(False))  # type: ignore[arg-type]
        draw_block(code, work, stream, state, block)


@kernel(_nrt=False)
def _walk(moves: Moves, walker: Walker, watched: Ints, out: NDArray[np.int32], lp: Floats) -> None:
    graph, index, state, stream = moves.graph, moves.incidence, walker.state, walker.stream
    for d in range(len(lp)):
        turn, wait = divmod(walker.draws[0], moves.block_period)
        if len(moves.layer_start) and wait == 0:
            code = moves.code[moves.layer_start[turn % len(moves.layer_start)] :]
            _draw_blocks(code, walker.work, state, stream)
        if len(moves.floor):
            swap_clusters(graph, index, moves.floor, state, walker.scratch, walker.weights, stream)
        walker.draws[0] += 1
        lp[d] = sweep_sites(
            graph, index, moves.sites, state, walker.weights, walker.scratch[0], stream
        )
        if len(moves.restoring.code):
            _draw_blocks(moves.restoring.code, walker.restoring_work, state, stream)
        for j in range(len(watched)):
            out[d, j] = state[watched[j]]
