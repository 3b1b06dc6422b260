"""Moves that need no gradient: random-walk Metropolis, and slice sampling along axes."""

import math
from typing import NamedTuple

from ppl.kernels.continuous.integers import Moves, fitted
from ppl.kernels.continuous.leaps import accepts, below, land, widen
from ppl.kernels.continuous.metric import Metric, displace
from ppl.kernels.continuous.parts import call, copy, part
from ppl.kernels.continuous.target import EVALUATED, FAILED, Matrix, Target, Vector, density
from ppl.kernels.continuous.transfers import transfer
from ppl.kernels.continuous.tuning import LARGEST_STEP, SMALLEST_STEP, STEP, steer
from ppl.kernels.jit import kernel
from ppl.kernels.stream import normal, uniform

STATS = ("lp", "failed", "n_steps", "acceptance_rate", "step_size")
MAX_SHRINKS = 200


class Walk(NamedTuple):
    """How one draw is made, and room for it."""

    steps: int  # random-walk steps
    leaps: bool  # whether some of them are far longer than the rest
    slices: int  # along each white axis in turn, or along random ones if there are more axes
    widths: Vector  # of a slice along each axis
    white: Vector
    proposal: Vector


@part(forceinline=True)
def metropolis(
    target: Target, metric: Metric, walk: Walk, step: float, position: Vector, lp: float
) -> tuple[float, float]:
    """Propose a normal step. Returns the new log density and the acceptance probability."""
    for i in range(len(position)):
        walk.white[i] = normal(target.stream)
    length = widen(target, step) if walk.leaps else step
    displace(metric, position, length, walk.white, walk.proposal)
    found = density(target, walk.proposal)
    land(target)
    acceptance = math.exp(min(found - lp, 0.0))
    if accepts(target.stream, found - lp):
        copy(walk.proposal, position)
        return found, acceptance
    return lp, acceptance


@part(forceinline=True)
def slice_along(
    target: Target, metric: Metric, walk: Walk, axis: int, position: Vector, lp: float
) -> tuple[float, int]:
    """Shrink a window on a white axis until a draw from it lies in the slice (Neal, 2003).

    Returns the new log density and the number of trials.
    """
    stream = target.stream
    for i in range(len(position)):
        walk.white[i] = i == axis
    width = widen(target, walk.widths[axis])
    left = -width * uniform(stream)
    right, level = left + width, lp + math.log1p(-uniform(stream))
    for trial in range(MAX_SHRINKS):
        length = left + (right - left) * uniform(stream)
        displace(metric, position, length, walk.white, walk.proposal)
        found = density(target, walk.proposal)
        if found >= level:
            copy(walk.proposal, position)
            return found, trial + 1
        left, right = (length, right) if length < 0 else (left, length)
    return lp, MAX_SHRINKS


@kernel(_nrt=False)
def sweep_and_slice(
    target: Target, moves: Moves, metric: Metric, walk: Walk, position: Vector, lp: float
) -> float:
    """Sweep the integers if there are any, and then slice. Returns the new log density."""
    if target.sweep:
        lp = call(target.sweep, (target, moves, position))
        if walk.slices:
            lp = transfer(target, moves, metric.scale, position, walk.white, walk.proposal, lp)
    for k in range(walk.slices):
        axis = k if walk.slices == len(position) else below(target.stream, len(position))
        lp, trials = slice_along(target, metric, walk, axis, position, lp)
        land(target)
        if moves.adapting[0]:
            width = fitted(walk.widths[axis], trials)
            walk.widths[axis] = min(max(width, SMALLEST_STEP), LARGEST_STEP)
    return lp


@kernel(_nrt=False)
def run(
    target: Target,
    moves: Moves,
    metric: Metric,
    walk: Walk,
    tuning: Vector,
    position: Vector,
    positions: Matrix,
    integers: Matrix,
    stats: Matrix,
) -> None:
    """Make a draw for each row of `positions`: sweep the integers, slice, and then walk.

    `stats` has a row for each of `STATS`.
    """
    counts, lp = target.counts, density(target, position)
    for draw in range(len(positions)):
        failed, evaluated, accepted = counts[FAILED], counts[EVALUATED], 0.0
        lp = sweep_and_slice(target, moves, metric, walk, position, lp)
        for _ in range(walk.steps):
            lp, acceptance = metropolis(target, metric, walk, tuning[STEP], position, lp)
            steer(tuning, acceptance)
            accepted += acceptance
        copy(position, positions[draw])
        copy(target.integers, integers[draw])
        stats[0, draw], stats[1, draw] = lp, counts[FAILED] - failed
        stats[2, draw] = counts[EVALUATED] - evaluated
        stats[3, draw], stats[4, draw] = accepted / walk.steps if walk.steps else 1.0, tuning[STEP]
