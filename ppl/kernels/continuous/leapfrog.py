"""Leapfrog steps, which split themselves where the posterior curves too sharply for them.

A step whose energy error is too large is taken again as 2, 4, 8 ... smaller ones. It counts only if
the step back would be split in the same way, which keeps the dynamics reversible. This is the
deterministic form of the within-orbit adaptation of WALNUTS (Bou-Rabee, Carpenter, Kleppe and Liu).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.continuous.metric import Metric, displace, whiten
from ppl.kernels.continuous.parts import copy, part
from ppl.kernels.continuous.target import Matrix, Target, Vector, slope

# The rows of a point. The last three are in white coordinates.
POSITION, GRADIENT, FORCE, OFFSET, MOMENTUM = range(5)

# Slots for points: the chain's own, a candidate, a trajectory's two ends, a spare, and its leaves.
CURRENT, CANDIDATE, BACK, FRONT, SPARE, LEAVES = range(6)
MAX_DEPTH = 10
SLOTS = LEAVES + 2 * (MAX_DEPTH + 1)

TOLERANCE = 3.0  # the energy error of one step above which it is split
DIVERGENCE = 1000.0  # the energy error of a trajectory above which it has diverged


class Orbit(NamedTuple):
    """Room for a trajectory."""

    points: NDArray[np.float64]  # (slot, row, dimension)
    lps: Vector  # the log density in each slot
    trail: Matrix  # if it has rows, the position after each step, at its time modulo their number


def new_orbit(dimension: int, trail: int = 0) -> Orbit:
    """An orbit whose trail, if any, is unvisited."""
    points = np.empty((SLOTS, MOMENTUM + 1, dimension))
    return Orbit(points, np.empty(SLOTS), np.full((trail, dimension), np.nan))


@part(forceinline=True)
def move(orbit: Orbit, source: int, to: int, rows: int) -> None:
    """Copy the first rows of a point to another slot."""
    copy(orbit.points[source][:rows], orbit.points[to])
    orbit.lps[to] = orbit.lps[source]


@part()
def leapfrog(
    target: Target, metric: Metric, orbit: Orbit, source: int, to: int, step: float, pieces: int
) -> float:
    """One step from a slot to a slot, in pieces. Returns the energy there, or infinity."""
    old, new = orbit.points[source], orbit.points[to]
    momentum, force = new[MOMENTUM], new[FORCE]
    step, energy = step / pieces, math.inf
    for _ in range(pieces):
        for i in range(len(momentum)):
            halfway = old[MOMENTUM, i] + 0.5 * step * old[FORCE, i]
            momentum[i] = halfway
            new[OFFSET, i] = old[OFFSET, i] + step * halfway
        displace(metric, old[POSITION], step, momentum, new[POSITION])
        orbit.lps[to] = slope(target, new[POSITION], new[GRADIENT])
        whiten(metric, new[GRADIENT], force)
        squares = 0.0
        for i in range(len(momentum)):
            momentum[i] += 0.5 * step * force[i]
            squares += momentum[i] * momentum[i]
        energy, old = 0.5 * squares - orbit.lps[to], new
        if not energy < math.inf:
            return math.inf
    return energy


@part()
def refine(
    target: Target,
    metric: Metric,
    orbit: Orbit,
    source: int,
    to: int,
    step: float,
    before: float,
    most: int,
) -> float:
    """Take again, in at most `most` pieces, a step that was too coarse from energy `before`.

    Returns the energy at its end, or NaN if the step back would have fewer pieces.
    """
    pieces, after = 1, math.inf
    while pieces < most and not abs(after - before) <= TOLERANCE:
        pieces *= 2
        after = leapfrog(target, metric, orbit, source, to, step, pieces)
    while pieces > 1 and after < math.inf:
        pieces //= 2
        if abs(leapfrog(target, metric, orbit, to, SPARE, -step, pieces) - after) <= TOLERANCE:
            return math.nan
    return after
