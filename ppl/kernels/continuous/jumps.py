"""Jumps: Metropolis-Hastings moves to fresh draws of a mixture that was fitted to the posterior.

They alternate with trajectories, each in the metric of a bump that is drawn by its share of the
mixture's density there. A test on that share at the trajectory's end keeps the posterior exact.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.continuous.leapfrog import Orbit
from ppl.kernels.continuous.leaps import LEAP_SHARE, accepts, land, leap
from ppl.kernels.continuous.metric import Metric, displace
from ppl.kernels.continuous.parts import call, copy, part
from ppl.kernels.continuous.target import LEAPING, Matrix, Target, Vector, density, dot
from ppl.kernels.continuous.tuning import STEP
from ppl.kernels.jit import kernel
from ppl.kernels.stream import Stream, normal, uniform


class Bumps(NamedTuple):
    """A mixture of Student distributions. The first axis of each array runs over them."""

    centres: Matrix
    scales: Matrix  # these three make up the metrics
    directions: NDArray[np.float64]
    stretches: Matrix
    log_weights: Vector
    log_volumes: Vector
    freedom: int
    rising: NDArray[np.intp]  # coordinates that are kept in this order, where labels can switch


class Rhythm(NamedTuple):
    """What a draw is made of, and room for it."""

    address: int  # of the kernel that makes trajectories
    period: int  # one draw in so many ends with a trajectory
    jumps: int  # in each draw
    clock: int  # the number of the first draw
    points: Matrix  # two rows
    shares: Matrix  # two rows, of the log share of each bump: here, and at a proposal
    column: Matrix  # the statistics of one trajectory


@part(forceinline=True)
def metric_of(bumps: Bumps, k: int) -> Metric:
    return Metric(bumps.scales[k], bumps.directions[k], bumps.stretches[k])


@part()
def in_order(bumps: Bumps, position: Vector) -> bool:
    for j in range(1, len(bumps.rising)):
        if position[bumps.rising[j - 1]] > position[bumps.rising[j]]:
            return False
    return True


@part()
def weigh(bumps: Bumps, position: Vector, offset: Vector, shares: Vector) -> float:
    """The mixture's log density but for a constant, with each bump's log share of it."""
    top, total = -math.inf, 0.0
    for k in range(len(shares)):
        for i in range(len(position)):
            offset[i] = (position[i] - bumps.centres[k, i]) / bumps.scales[k, i]
        distance = 0.0
        for j in range(len(position)):
            distance += (dot(bumps.directions[k, j], offset) / (1 + bumps.stretches[k, j])) ** 2
        fall = 0.5 * (bumps.freedom + len(position)) * math.log1p(distance / bumps.freedom)
        shares[k] = bumps.log_weights[k] - bumps.log_volumes[k] - fall
        top = max(top, shares[k])
    for k in range(len(shares)):
        total += math.exp(shares[k] - top)
    for k in range(len(shares)):
        shares[k] -= top + math.log(total)
    return top + math.log(total)


@part()
def pick(stream: Stream, log_shares: Vector) -> int:
    left = uniform(stream)
    for k in range(len(log_shares) - 1):
        left -= math.exp(log_shares[k])
        if left < 0:
            return k
    return len(log_shares) - 1


@part()
def chi_square(stream: Stream, freedom: int) -> float:
    total = 0.0
    for _ in range(freedom):
        total += normal(stream) ** 2
    return total


@part()
def offer(target: Target, bumps: Bumps, k: int, white: Vector, proposal: Vector) -> float:
    """Draw a proposal from a bump. Returns the posterior's log density there."""
    for i in range(len(white)):
        white[i] = normal(target.stream)
    length = math.sqrt(bumps.freedom / chi_square(target.stream, bumps.freedom))
    displace(metric_of(bumps, k), bumps.centres[k], length, white, proposal)
    target.counts[LEAPING] = length > 1  # The wider draws may land where the model means nothing.
    lp = density(target, proposal) if in_order(bumps, proposal) else -math.inf
    land(target)
    return lp


@kernel(_nrt=False)
def offers(target: Target, bumps: Bumps, spare: Vector, positions: Matrix, lps: Vector) -> None:
    """Draws of each bump in turn, with the posterior's log density at them."""
    for i in range(len(positions)):
        lps[i] = offer(target, bumps, i % len(bumps.centres), spare, positions[i])


@kernel(_nrt=False)
def weigh_all(bumps: Bumps, positions: Matrix, spare: Vector, logs: Vector, shares: Matrix) -> None:
    for i in range(len(positions)):
        logs[i] = weigh(bumps, positions[i], spare, shares[i])


@kernel(_nrt=False)
def run(
    bumps: Bumps,
    rhythm: Rhythm,
    target: Target,
    interlude: Any,
    orbit: Orbit,
    rule: Any,
    tuning: Vector,
    position: Vector,
    positions: Matrix,
    integers: Matrix,
    stats: Matrix,
    gradients: Matrix,
) -> None:
    """As `hamiltonian.run`. A draw with no trajectory has a tree depth of 0.

    The rule must make no leaps: the test on a bump's share needs a move that is reversible, and a
    leap followed by a trajectory is not. They are made here.
    """
    stream, column = target.stream, rhythm.column
    spare, proposal = rhythm.points[0], rhythm.points[1]
    shares, offered = rhythm.shares[0], rhythm.shares[1]
    lp, height = density(target, position), weigh(bumps, position, spare, shares)
    for draw in range(len(positions)):
        for row in range(len(stats)):
            column[row, 0] = 0.0
        follows, moved = (rhythm.clock + draw) % rhythm.period == 0, False
        leaping = follows and uniform(stream) < 2 * LEAP_SHARE and not len(bumps.rising)
        if leaping and leap(target, metric_of(bumps, 0), position, lp):
            lp, height = density(target, position), weigh(bumps, position, spare, shares)
        for move in range(rhythm.jumps + follows):
            jumping = move < rhythm.jumps
            k = pick(stream, bumps.log_weights if jumping else shares)
            if jumping:
                found = offer(target, bumps, k, spare, proposal)
            else:
                copy(position, proposal)
                tools = target, interlude, metric_of(bumps, k), orbit, rule, tuning, proposal
                room = positions[draw : draw + 1], integers, column, gradients
                call(rhythm.address, tools + room)
                found = column[0, 0]
            there = weigh(bumps, proposal, spare, offered)
            ratio = found - there - lp + height if jumping else offered[k] - shares[k]
            moved = accepts(stream, ratio) and in_order(bumps, proposal)
            if moved:
                copy(proposal, position)
                copy(offered, shares)
                lp, height = found, there
            if jumping:
                column[3, 0] += math.exp(min(ratio, 0.0)) / rhythm.jumps
        if not (follows and moved):  # no trajectory ended here, so the momentum is a fresh one
            column[5, 0] = chi_square(stream, len(position)) / 2 - lp
        copy(position, positions[draw])
        for row in range(len(stats)):
            stats[row, draw] = column[row, 0]
        stats[0, draw], stats[4, draw] = lp, tuning[STEP]
        stats[2, draw] += rhythm.jumps
