"""Hamiltonian Monte Carlo, with a given number of steps or with the No-U-Turn rule."""

import math
from typing import NamedTuple

from ppl.kernels.continuous.integers import Moves
from ppl.kernels.continuous.leapfrog import (
    BACK,
    CANDIDATE,
    CURRENT,
    DIVERGENCE,
    FORCE,
    FRONT,
    GRADIENT,
    LEAVES,
    MAX_DEPTH,
    MOMENTUM,
    OFFSET,
    POSITION,
    TOLERANCE,
    Orbit,
    leapfrog,
    move,
    refine,
)
from ppl.kernels.continuous.leaps import LEAP_SHARE, leap
from ppl.kernels.continuous.metric import Metric, whiten
from ppl.kernels.continuous.parts import call, copy, part
from ppl.kernels.continuous.target import EVALUATED, FAILED, Matrix, Target, Vector, slope
from ppl.kernels.continuous.tuning import STEP, steer
from ppl.kernels.continuous.walk import Walk
from ppl.kernels.jit import kernel
from ppl.kernels.stream import normal, uniform

STATS = (
    *("lp", "failed", "n_steps", "acceptance_rate"),
    *("step_size", "energy", "tree_depth", "diverging"),
)
WHOLE, HELD = MOMENTUM + 1, FORCE + 1  # the rows of a point that moves on, and of one that rests
LARGEST_LOG_WEIGHT = 600.0


class Rule(NamedTuple):
    """How a trajectory is built."""

    depth: int  # the most doublings of NUTS
    pieces: int  # the most pieces into which a step splits
    fewest_steps: int  # HMC draws its number of steps from this range; it is 0 for NUTS
    most_steps: int
    leaps: bool  # whether a leap is tried before some trajectories


class Interlude(NamedTuple):
    """The call of `sweep_and_slice` between trajectories. The address is 0 with no integers.

    The integers may change the scale of a coordinate by far more than one metric can serve, and
    slices do not mind.
    """

    address: int
    moves: Moves
    walk: Walk


@part()
def refresh(target: Target, metric: Metric, orbit: Orbit) -> None:
    """Evaluate the current point anew."""
    point = orbit.points[CURRENT]
    orbit.lps[CURRENT] = slope(target, point[POSITION], point[GRADIENT])
    whiten(metric, point[GRADIENT], point[FORCE])


@part(forceinline=True)
def kick(target: Target, orbit: Orbit) -> float:
    """Give the current point a fresh momentum, and return its energy."""
    point = orbit.points[CURRENT]
    energy: float = -orbit.lps[CURRENT]
    for i in range(point.shape[1]):
        point[OFFSET, i] = 0.0
        point[MOMENTUM, i] = normal(target.stream)
        energy += 0.5 * point[MOMENTUM, i] ** 2
    return energy


@part(forceinline=True)
def leaf_slot(leaf: int) -> int:
    """Where a subtree keeps a leaf until its last U-turn check, so that no leaf is ever copied.

    An even leaf starts subtrees and an odd one ends them, as many as it has equal trailing bits.
    The next leaf with as many comes after the last of those subtrees has been merged.
    """
    parity, run = leaf & 1, 0
    while run < MAX_DEPTH and (leaf >> run) & 1 == parity:
        run += 1
    return LEAVES + 2 * run + parity


@part(forceinline=True)
def turned(orbit: Orbit, first: int, last: int, step: float) -> bool:
    """Whether either of two points, `last` reached from `first` by steps, closes on the other."""
    a, b = orbit.points[first], orbit.points[last]
    at_first, at_last = 0.0, 0.0
    for i in range(a.shape[1]):
        gap = b[OFFSET, i] - a[OFFSET, i] + 0.5 * step * (a[MOMENTUM, i] + b[MOMENTUM, i])
        at_first += gap * a[MOMENTUM, i]
        at_last += gap * b[MOMENTUM, i]
    return at_first * step <= 0 or at_last * step <= 0


@part()
def halves_turned(orbit: Orbit, a: int, b: int, c: int, d: int, step: float, size: int) -> bool:
    """The U-turn checks on joining the halves a..b and c..d: the whole, and across the seam."""
    if turned(orbit, a, d, step):
        return True
    return size > 1 and (turned(orbit, a, c, step) or turned(orbit, b, d, step))


@part(forceinline=True)
def subtree_turned(orbit: Orbit, leaf: int, step: float) -> bool:
    """Whether any of the subtrees that end at this leaf makes a U-turn."""
    size = 1
    while leaf & size:
        first, seam = leaf + 1 - 2 * size, leaf - size
        a, b, c, d = leaf_slot(first), leaf_slot(seam), leaf_slot(seam + 1), leaf_slot(leaf)
        if halves_turned(orbit, a, b, c, d, step, size):
            return True
        size *= 2
    return False


@part(inline="always")
def extend(
    target: Target,
    metric: Metric,
    orbit: Orbit,
    source: int,
    to: int,
    step: float,
    before: float,
    pieces: int,
    time: int,
) -> tuple[float, float]:
    """Step on from energy `before`. Returns the energy of the plain step and of the one taken."""
    plain = taken = leapfrog(target, metric, orbit, source, to, step, 1)
    if pieces > 1 and not abs(plain - before) <= TOLERANCE:
        taken = refine(target, metric, orbit, source, to, step, before, pieces)
        plain = max(plain, before + TOLERANCE)
    if len(orbit.trail):
        copy(orbit.points[to, POSITION], orbit.trail[time % len(orbit.trail)])
    return plain, taken


@part(inline="always")
def nuts(
    target: Target, metric: Metric, orbit: Orbit, rule: Rule, size: float
) -> tuple[float, float, int, bool]:
    """Double a trajectory until it turns back, and move to a point of it drawn by weight.

    Returns the mean acceptance probability, the new energy, the depth and whether it diverged.
    """
    start = back = front = energy = offered = kick(target, orbit)
    move(orbit, CURRENT, BACK, WHOLE)
    move(orbit, CURRENT, FRONT, WHOLE)
    total, accepted, steps, earliest = 1.0, 0.0, 0, 0
    for depth in range(rule.depth):
        forward = uniform(target.stream) < 0.5
        near, far, sign, latest = (FRONT, BACK, 1, front) if forward else (BACK, FRONT, -1, back)
        time = earliest + steps if forward else earliest
        slot, step, added = near, sign * size, 0.0
        for leaf in range(1 << depth):
            source, slot, time = slot, leaf_slot(leaf), time + sign
            plain, latest = extend(
                target, metric, orbit, source, slot, step, latest, rule.pieces, time
            )
            steps += 1
            weight = math.exp(min(start - latest, LARGEST_LOG_WEIGHT))
            accepted += min(1.0, weight if plain == latest else math.exp(start - plain))
            if not latest - start < DIVERGENCE or subtree_turned(orbit, leaf, step):
                return accepted / steps, energy, depth + 1, latest - start >= DIVERGENCE
            added += weight
            if uniform(target.stream) * added < weight:
                move(orbit, slot, CANDIDATE, HELD)
                offered = latest
        if uniform(target.stream) * total < added:
            move(orbit, CANDIDATE, CURRENT, HELD)
            energy = offered
        total += added
        if halves_turned(orbit, far, near, leaf_slot(0), slot, step, 1 << depth):
            return accepted / steps, energy, depth + 1, False
        move(orbit, slot, near, WHOLE)
        back, front, earliest = (back, latest, earliest) if forward else (latest, front, time)
    return accepted / steps, energy, rule.depth, False


@part(inline="always")
def hmc(
    target: Target, metric: Metric, orbit: Orbit, rule: Rule, step: float
) -> tuple[float, float, int, bool]:
    """Take a random number of steps, and accept or reject their end. Returns what `nuts` does."""
    start = latest = kick(target, orbit)
    choices = rule.most_steps - rule.fewest_steps + 1
    slot = CURRENT
    for time in range(1, 1 + rule.fewest_steps + int(choices * uniform(target.stream))):
        source, slot = slot, BACK + time % 2
        _, latest = extend(target, metric, orbit, source, slot, step, latest, rule.pieces, time)
        if not latest - start < DIVERGENCE:
            return 0.0, start, 0, latest - start >= DIVERGENCE
    acceptance = math.exp(min(start - latest, 0.0))
    if uniform(target.stream) < acceptance:
        move(orbit, slot, CURRENT, HELD)
        return acceptance, latest, 0, False
    return acceptance, start, 0, False


@kernel(_nrt=False)
def run(
    target: Target,
    interlude: Interlude,
    metric: Metric,
    orbit: Orbit,
    rule: Rule,
    tuning: Vector,
    position: Vector,
    positions: Matrix,
    integers: Matrix,
    stats: Matrix,
    gradients: Matrix,
) -> None:
    """Move `position` once for each row of `positions`, with any interlude before each.

    `stats` has a row for each of `STATS`. `gradients` may have no rows.
    """
    point, counts = orbit.points[CURRENT], target.counts
    copy(position, point[POSITION])
    for draw in range(len(positions)):
        failed = counts[FAILED]
        if interlude.address:
            moves, walk = interlude.moves, interlude.walk
            call(interlude.address, (target, moves, metric, walk, point[POSITION], 0.0))
        if interlude.address or draw == 0:
            refresh(target, metric, orbit)
        leaping = rule.leaps and uniform(target.stream) < 2 * LEAP_SHARE
        if leaping and leap(target, metric, point[POSITION], orbit.lps[CURRENT]):
            refresh(target, metric, orbit)
        if len(orbit.trail):
            copy(point[POSITION], orbit.trail[0])
        evaluated, step = counts[EVALUATED], tuning[STEP]
        if rule.most_steps:
            acceptance, energy, depth, diverged = hmc(target, metric, orbit, rule, step)
        else:
            acceptance, energy, depth, diverged = nuts(target, metric, orbit, rule, step)
        steer(tuning, acceptance)
        copy(point[POSITION], positions[draw])
        copy(target.integers, integers[draw])
        if len(gradients):
            copy(point[GRADIENT], gradients[draw])
        stats[0, draw], stats[1, draw] = orbit.lps[CURRENT], counts[FAILED] - failed
        stats[2, draw], stats[3, draw] = counts[EVALUATED] - evaluated, acceptance
        stats[4, draw], stats[5, draw] = step, energy
        stats[6, draw], stats[7, draw] = depth, diverged
    copy(point[POSITION], position)
