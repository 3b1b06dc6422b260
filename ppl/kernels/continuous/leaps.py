"""Rare moves that go far beyond the usual, to cross gaps and to find other modes.

They mostly land where the model means nothing, so a NaN there is neither counted nor examined.
"""

import math

from ppl.kernels.continuous.metric import Metric
from ppl.kernels.continuous.parts import part
from ppl.kernels.continuous.target import LEAPING, Target, Vector, density
from ppl.kernels.stream import Stream, uniform

LEAP_SHARE = 0.1  # of moves
MOST_FACTOR = 1000.0
LEAST_FACTOR = 5.0  # of a leap that is made in addition to the usual move
MIRROR_SHARE = 0.2  # of such leaps


@part(forceinline=True)
def below(stream: Stream, count: float) -> int:
    """A whole number from 0 to count - 1."""
    return int(uniform(stream) * count)


@part(forceinline=True)
def accepts(stream: Stream, log_ratio: float) -> bool:
    """The Metropolis test."""
    return log_ratio >= 0 or uniform(stream) < math.exp(log_ratio)


@part(forceinline=True)
def widen(target: Target, width: float) -> float:
    """The width of the next move, now and then that of a leap. The move ends with `land`."""
    if uniform(target.stream) >= LEAP_SHARE:
        return width
    target.counts[LEAPING] = 1
    return float(width * MOST_FACTOR ** uniform(target.stream))


@part(forceinline=True)
def land(target: Target) -> None:
    target.counts[LEAPING] = 0


@part()
def leap(target: Target, metric: Metric, position: Vector, lp: float) -> bool:
    """Propose to throw one coordinate far away, or to change its sign. True if that is accepted."""
    stream = target.stream
    i = below(stream, len(position))
    old = position[i]
    length = metric.scale[i] * LEAST_FACTOR * (MOST_FACTOR / LEAST_FACTOR) ** uniform(stream) ** 2
    thrown = old + length if uniform(stream) < 0.5 else old - length
    position[i] = -old if uniform(stream) < MIRROR_SHARE else thrown
    target.counts[LEAPING] = 1
    accepted = accepts(stream, density(target, position) - lp)
    land(target)
    if not accepted:
        position[i] = old
    return accepted
