"""A quick climb towards high density, by L-BFGS in white coordinates."""

import math
from typing import NamedTuple

from ppl.kernels.continuous.metric import Metric, displace, whiten
from ppl.kernels.continuous.parts import copy, part
from ppl.kernels.continuous.target import Matrix, Target, Vector, dot, slope
from ppl.kernels.jit import kernel

MEMORY = 8
# Rows of the scratch matrix. The remembered steps and changes of force follow them.
HERE, THERE, GRADIENT, FORCE, NEW_FORCE, HEADING, STEPS = range(7)
CHANGES = STEPS + MEMORY
ROWS = CHANGES + MEMORY

MAX_TRIALS = 60
MAX_SHRINKS, SHRINK = 12, 0.3
LEVEL = 1e-4  # the gain that the next step promises, below which a climb is at a peak


class Effort(NamedTuple):
    """A climb goes on for as long as `patience` iterations gain at least `worthwhile`."""

    worthwhile: float
    patience: int
    iterations: int
    floor: float  # the log density below which a start is moved towards the origin first


@part(forceinline=True)
def add(length: float, source: Vector, out: Vector) -> None:
    for i in range(len(out)):
        out[i] += length * source[i]


@part(forceinline=True)
def aim(rows: Matrix, weights: Vector, count: int) -> None:
    """Set the heading from the force and the latest of `count` steps: the two-loop recursion."""
    heading, oldest = rows[HEADING], max(0, count - MEMORY)
    copy(rows[FORCE], heading)
    factor = 1 / max(1.0, math.sqrt(dot(heading, heading)))
    for k in range(count - 1, oldest - 1, -1):
        step, change = rows[STEPS + k % MEMORY], rows[CHANGES + k % MEMORY]
        weights[k % MEMORY] = dot(step, heading) / dot(step, change)
        add(-weights[k % MEMORY], change, heading)
        if k == count - 1:
            factor = dot(step, change) / dot(change, change)
    for i in range(len(heading)):
        heading[i] *= factor
    for k in range(oldest, count):
        step, change = rows[STEPS + k % MEMORY], rows[CHANGES + k % MEMORY]
        add(weights[k % MEMORY] - dot(change, heading) / dot(step, change), step, heading)


@part(forceinline=True)
def search(
    target: Target, metric: Metric, rows: Matrix, lp: float, rise: float
) -> tuple[float, float]:
    """A length along the heading that meets Wolfe's conditions and its log density, or length 0."""
    short, long, length = 0.0, math.inf, 1.0
    for _ in range(MAX_TRIALS if rise > 0 else 0):
        displace(metric, rows[HERE], length, rows[HEADING], rows[THERE])
        found = slope(target, rows[THERE], rows[GRADIENT])
        whiten(metric, rows[GRADIENT], rows[NEW_FORCE])
        left = dot(rows[NEW_FORCE], rows[HEADING])
        if not (found >= lp + 1e-4 * length * rise and abs(left) < math.inf):
            long = length
        elif left > 0.9 * rise:
            short = length
        else:
            return length, found
        length = 4 * length if long == math.inf else 0.5 * (short + long) if short else long / 4
    return 0.0, lp


@part(forceinline=True)
def foothold(target: Target, position: Vector, gradient: Vector, floor: float) -> float:
    """Shrink a position towards the origin until its log density is above the floor."""
    lp = -math.inf
    for _ in range(MAX_SHRINKS):
        lp = slope(target, position, gradient)
        if lp > floor:
            break
        for i in range(len(position)):
            position[i] *= SHRINK
    return lp


@kernel(_nrt=False)
def climb(
    target: Target,
    metric: Metric,
    effort: Effort,
    positions: Matrix,
    results: Matrix,
    rows: Matrix,
    weights: Vector,
) -> None:
    """Move each row of `positions` uphill.

    A column of `results` gets the log density at the start and at the end, and 1 if that is a peak.
    """
    for start in range(len(positions)):
        position, idle, level = positions[start], 0, False
        first = kept = lp = foothold(target, position, rows[GRADIENT], effort.floor)
        copy(position, rows[HERE])
        whiten(metric, rows[GRADIENT], rows[FORCE])
        for count in range(effort.iterations if lp > effort.floor else 0):
            aim(rows, weights, count)
            rise = dot(rows[FORCE], rows[HEADING])
            level = abs(rise) < (LEVEL if count else LEVEL**3)
            length, lp = search(target, metric, rows, lp, 0.0 if level else rise)
            idle += 1
            if length == 0 or idle > effort.patience:
                break
            for i in range(len(position)):
                rows[STEPS + count % MEMORY, i] = length * rows[HEADING, i]
                rows[CHANGES + count % MEMORY, i] = rows[FORCE, i] - rows[NEW_FORCE, i]
                rows[HERE, i], rows[FORCE, i] = rows[THERE, i], rows[NEW_FORCE, i]
            if lp > kept + effort.worthwhile:
                copy(rows[HERE], position)
                kept, idle = lp, 0
        results[0, start], results[1, start], results[2, start] = first, kept, level
