"""Many independent draws from an eliminated graph, of only the variables that are needed."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination import Plan
from ppl.compiler.elimination import layout as at
from ppl.kernels.finite.buckets import Floats, Ints
from ppl.kernels.jit import inner, kernel
from ppl.kernels.stream import Stream, uniform

CHUNK = 64  # draws made side by side, so that the loops over them vectorise
CHUNK_CELLS = 2**20


class Ancestry(NamedTuple):
    """The buckets to draw from, in order."""

    code: Ints
    work: Floats
    buckets: Ints
    step: Ints  # by variable: its place among `buckets`
    watched: Ints


def ancestry(plan: Plan, watched: Ints) -> Ancestry:
    """The buckets that the watched variables need. `accumulate` has to run before any draw."""
    code, work = plan.code, np.empty(plan.work_size)
    step = np.full(code[at.BUCKET_COUNT], -1)
    step[watched] = 0
    buckets = np.empty_like(step)
    return Ancestry(code, work, buckets[: _select(code, step, buckets)], step, watched)


def independent_draws(tree: Ancestry, stream: Stream, n: int) -> tuple[NDArray[np.int32], Floats]:
    """Draws of the watched variables, and the log probability of all that was drawn."""
    steps = len(tree.buckets)
    chunk = max(1, min(CHUNK, n, CHUNK_CELLS // (steps + 1)))
    out, lp = np.empty((n, len(tree.watched)), np.int32), np.zeros(n)
    values, noise = np.empty((steps + 1, chunk), np.int32), np.empty((steps + 1, chunk))
    _draw_all(tree, stream, values, noise, out, lp)
    return out, lp


@kernel(_nrt=False)
def _select(code: Ints, step: Ints, buckets: Ints) -> int:
    for b in range(len(step)):
        bucket = code[at.HEADER + b]
        if step[code[bucket + at.VARIABLE]] == 0:
            for axis in range(code[bucket + at.AXES]):
                step[code[bucket + at.BUCKET_FIELDS + axis]] = 0
    count = 0
    for b in range(len(step) - 1, -1, -1):
        bucket = code[at.HEADER + b]
        if step[code[bucket + at.VARIABLE]] == 0:
            buckets[count], step[code[bucket + at.VARIABLE]] = bucket, count
            count += 1
    return count


@kernel(_nrt=False)
def accumulate(tree: Ancestry) -> None:
    """Make the needed cliques cumulative, after `log_partition` on the tree's code and work."""
    code, work = tree.code, tree.work
    for bucket in tree.buckets:
        rows = np.uint64(code[bucket + at.ROWS])
        start, end = np.uint64(code[bucket + at.CLIQUE]), np.uint64(code[bucket + at.MESSAGE])
        for cell in range(start + rows, end):
            work[cell] += work[cell - rows]


@inner(forceinline=True)
def _pick(work: Floats, start: int, rows: int, size: int, u: float) -> tuple[int, float]:
    """The value at which a cumulative row passes the share `u` of its total, and its weight."""
    target, value = u * work[np.uint64(start + (size - 1) * rows)], 0
    while size > 1:
        half = size >> 1
        value += half * (work[np.uint64(start + (value + half - 1) * rows)] <= target)
        size -= half
    below = work[np.uint64(start + max(value - 1, 0) * rows)] * (value > 0)
    return value, work[np.uint64(start + value * rows)] - below


@kernel(_nrt=False)
def _draw_all(
    tree: Ancestry,
    stream: Stream,
    values: NDArray[np.int32],
    noise: Floats,
    out: NDArray[np.int32],
    lp: Floats,
) -> None:
    code, steps, chunk = tree.code, len(tree.buckets), values.shape[1]
    row, share = values[steps], noise[steps]
    for done in range(0, len(lp), chunk):
        count = min(chunk, len(lp) - done)
        for d in range(count):
            share[d] = 1.0
            for s in range(steps):
                noise[s, d] = uniform(stream)
        for s in range(steps):
            bucket = tree.buckets[s]
            axes, first = code[bucket + at.AXES], bucket + at.BUCKET_FIELDS
            for d in range(count):
                row[d] = 0
            for i in range(first + axes - 2, first - 1, -1):
                parent, size = values[tree.step[code[i]]], code[i + axes]
                for d in range(count):
                    row[d] = row[d] * size + parent[d]
            start, rows = code[bucket + at.CLIQUE], code[bucket + at.ROWS]
            size = code[bucket + at.CARDINALITY]
            for d in range(count):
                values[s, d], weight = _pick(tree.work, start + row[d], rows, size, noise[s, d])
                share[d] *= weight
                if share[d] < 1e-250:
                    lp[done + d] += math.log(share[d])
                    share[d] = 1.0
        for d in range(count):
            lp[done + d] += math.log(share[d])
            for j in range(len(tree.watched)):
                out[done + d, j] = values[tree.step[tree.watched[j]], d]
