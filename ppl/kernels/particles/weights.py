"""Normalising weights, and resampling by them."""

import math

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.jit import kernel
from ppl.kernels.particles.noise import series

Floats = NDArray[np.float64]

EXPONENTIAL = tuple(1 / math.factorial(k) for k in reversed(range(13)))
UNDERFLOW = -700.0  # a weight this far below the largest, in logs, is zero


@kernel(_nrt=False)
def exponentiate(log_weights: Floats, top: float, weights: Floats) -> tuple[float, float]:
    """Set `weights` to exp(log_weights - top). Returns their sum, and that of their squares."""
    total = squares = 0.0
    for i in range(len(weights)):
        x = max(log_weights[i] - top, UNDERFLOW)
        power = np.floor(x * math.log2(math.e) + 0.5)
        scale = np.int64((np.int64(np.int32(power)) + 1023) << 52).view(np.float64)
        weight = float(scale * series(x - power * math.log(2), EXPONENTIAL))
        weights[i] = weight = weight if x > UNDERFLOW else 0.0
        total += weight
        squares += weight * weight
    return total, squares


@kernel(_nrt=False)
def add(log_weights: Floats, gain: Floats, sums: Floats) -> float:
    """Set `sums` to the sums of two arrays that hold no NaN, and return the largest."""
    top = np.int64(-(2**63))
    for i in range(len(sums)):
        sums[i] = value = log_weights[i] + gain[i]
        top = max(top, _ordered(np.float64(value).view(np.int64)))
    return float(np.int64(_ordered(top)).view(np.float64))


@kernel(_nrt=False, forceinline=True)
def _ordered(bits: np.int64) -> np.int64:
    """A float's bits as an integer in the same order, and back. The maximum of these vectorises."""
    return bits ^ ((bits >> 63) & (2**63 - 1))


@kernel(_nrt=False)
def systematic(weights: Floats, total: float, offset: float, parents: NDArray[np.intp]) -> None:
    """Fill `parents` with the particle under each of evenly spaced points, `offset` of a gap in.

    A particle of weight zero is never chosen, whatever the rounding.
    """
    size, last = len(parents), len(weights) - 1
    while last > 0 and weights[last] == 0:
        last -= 1
    parents[:] = 0
    places = 61 - int(math.log2(size))  # sums in fixed point, as integers add faster in a chain
    unit = 1 << places
    share, edge = size / total * unit, unit - 1 - int(offset * unit)
    for i in range(last):
        edge += int(weights[i] * share)
        first = edge >> places  # the first child of a later particle
        if first < size:
            parents[np.uint64(first)] = i + 1
    latest = 0.0  # the maximum of floats takes no branch
    for child in range(size):
        here = float(parents[child])
        latest = here if here > latest else latest
        parents[child] = int(latest)


@kernel(_nrt=False)
def pick(edges: Floats, rows: NDArray[np.intp], darts: Floats, picks: NDArray[np.intp]) -> None:
    """For each dart, count the `edges` that it has reached in its own row. They rise to 1."""
    for i in range(len(picks)):
        row, below = np.uint64(rows[i]), 0
        for k in range(edges.shape[1] - 1):
            below += edges[row, k] <= darts[i]
        picks[i] = below
