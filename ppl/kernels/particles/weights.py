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
def systematic(weights: Floats, total: float, offset: float, parents: NDArray[np.intp]) -> None:
    """Fill `parents` with the particle under each of evenly spaced points, `offset` of a gap in.

    A particle of weight zero is never chosen, whatever the rounding.
    """
    size, last = len(parents), len(weights) - 1
    while last > 0 and weights[last] == 0:
        last -= 1
    parents[:] = 0
    scale, edge = size / total, 0.0
    for i in range(last):
        edge += weights[i]
        first = int(np.ceil(edge * scale - offset))  # the first child of a later particle
        if first < size:
            parents[np.uint64(first)] = i + 1
    latest = 0
    for child in range(size):
        parents[child] = latest = max(latest, parents[child])
