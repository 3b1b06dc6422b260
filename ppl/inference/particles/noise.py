"""A random generator whose large batches of normal, uniform and t draws come from a kernel."""

import math
from typing import Any

import numpy as np

from ppl.inference.particles.values import SHORT
from ppl.kernels.particles.noise import fill_normal, fill_uniform

LEAST_BATCH = 512


def student(rng: Any, df: Any, size: Any) -> Any:
    """Student's t from two uniform numbers, by the polar method."""
    radius = np.sqrt(df * np.expm1(-2 / df * np.log(1 - rng.random(size))))
    return radius * np.sin(math.pi * (rng.random(size) - 0.5))


class FastGenerator(np.random.Generator):
    """Wraps a generator's bits, so both advance together."""

    def random(self, size: Any = None, *args: Any, **options: Any) -> Any:
        if type(size) is not tuple or args or options or (count := math.prod(size)) < LEAST_BATCH:
            return super().random(size, *args, **options)
        fill_uniform(np.uint64(self.bit_generator.random_raw()), cells := np.empty(count))
        return cells.reshape(size)

    def standard_t(self, df: Any, size: Any = None) -> Any:
        if type(size) is not tuple or math.prod(size) < LEAST_BATCH:
            return super().standard_t(df, size)
        return student(self, df, size)

    def standard_normal(self, size: Any = None, *args: Any, **options: Any) -> Any:
        if type(size) is not tuple or args or options or (count := math.prod(size)) < LEAST_BATCH:
            return super().standard_normal(size, *args, **options)
        half = (count + 1) // 2
        cells = np.empty(2 * half)
        fill_normal(np.uint64(self.bit_generator.random_raw()), cells[:half], cells[half:])
        if len(size) == 2 and size[1] < SHORT:
            return cells[:count].reshape(size[::-1]).T
        return cells[:count].reshape(size)
