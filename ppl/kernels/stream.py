"""Random numbers inside kernels: xoshiro256++ on four words, which inlines into a hot loop."""

import math

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.jit import kernel

Stream = NDArray[np.uint64]


def new_stream(rng: np.random.Generator) -> Stream:
    """A stream seeded from a chain's generator."""
    return rng.integers(1, 2**64, size=4, dtype=np.uint64)


@kernel(_nrt=False, forceinline=True)
def bits(stream: Stream) -> np.uint64:
    """The next 64 random bits."""
    a, b, c, d = stream[0], stream[1], stream[2], stream[3]
    total = a + d
    result: np.uint64 = ((total << np.uint64(23)) | (total >> np.uint64(41))) + a
    c ^= a
    d ^= b
    stream[0] = a ^ d
    stream[1] = b ^ c
    stream[2] = c ^ (b << np.uint64(17))
    stream[3] = (d << np.uint64(45)) | (d >> np.uint64(19))
    return result


@kernel(_nrt=False, forceinline=True)
def uniform(stream: Stream) -> float:
    """A draw from [0, 1)."""
    return float(np.int64(bits(stream) >> np.uint64(11))) * 2.0**-53


@kernel(_nrt=False)
def normal(stream: Stream) -> float:
    """A standard normal draw, by the polar method."""
    while True:
        x, y = 2 * uniform(stream) - 1, 2 * uniform(stream) - 1
        radius = x * x + y * y
        if 0 < radius < 1:
            return x * math.sqrt(-2 * math.log(radius) / radius)
