"""Standard normal draws by the Box-Muller transform, written so that the loop vectorises.

Each pair depends only on a key and its own position, and the logarithm, sine and cosine are
series that are exact to rounding on the ranges used.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.jit import kernel

STEP = np.uint64(0x9E3779B97F4A7C15)
ONE = np.uint64(0x3FF0000000000000)  # the bits of 1.0
FRACTION = np.uint64(2**52 - 1)
ATANH = tuple(2 / (2 * k + 1) for k in reversed(range(10)))
SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(8)))
COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in reversed(range(9)))


@kernel(_nrt=False, forceinline=True)
def _unit(counter: np.uint64) -> float:
    """SplitMix64's output for a counter, as a number from 1 up to 2."""
    z = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.uint64((z ^ (z >> np.uint64(31))) >> np.uint64(12) | ONE).view(np.float64)


@kernel(_nrt=False, forceinline=True)
def series(x: float, terms: tuple[float, ...]) -> float:
    """A polynomial, given its highest term first."""
    total = 0.0
    for term in terms:
        total = total * x + term
    return total


@kernel(_nrt=False, forceinline=True)
def _log(x: float) -> float:
    bits = np.float64(x * math.sqrt(2)).view(np.uint64)
    power = np.int32(bits >> np.uint64(52)) - 1023
    near_one = np.uint64(bits & FRACTION | ONE).view(np.float64) * math.sqrt(0.5)
    ratio = (near_one - 1) / (near_one + 1)
    return float(power * math.log(2) + ratio * series(ratio * ratio, ATANH))


@kernel(_nrt=False)
def fill_normal(key: np.uint64, first: NDArray[np.float64], second: NDArray[np.float64]) -> None:
    """Fill two arrays of one length with independent standard normal draws."""
    for i in range(len(first)):
        counter = key + np.uint64(2 * i) * STEP
        radius = math.sqrt(abs(2 * _log(2 - _unit(counter))))
        angle = (_unit(counter + STEP) - 1.5) * (math.pi / 2)  # a quarter of the true one
        sine, cosine = angle * series(angle * angle, SINE), series(angle * angle, COSINE)
        sine, cosine = 2 * sine * cosine, (cosine - sine) * (cosine + sine)
        first[i] = radius * 2 * sine * cosine
        second[i] = radius * (cosine - sine) * (cosine + sine)


@kernel(_nrt=False)
def fill_uniform(key: np.uint64, cells: NDArray[np.float64]) -> None:
    """Fill an array with independent draws from [0, 1)."""
    for i in range(len(cells)):
        cells[i] = _unit(key + np.uint64(i) * STEP) - 1
