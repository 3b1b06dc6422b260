"""A random generator whose large batches of normal and uniform draws come from a kernel."""

import math
from typing import Any

import numpy as np

from ppl.inference.particles.values import SHORT
from ppl.kernels.particles.noise import fill_normal, fill_uniform

LEAST_BATCH = 512


class FastGenerator(np.random.Generator):
    """Wraps a generator's bits, so both advance together."""

    def random(self, size: Any = None, *args: Any, **options: Any) -> Any:
        if type(size) is not tuple or args or options or (count := math.prod(size)) < LEAST_BATCH:
            return super().random(size, *args, **options)
        fill_uniform(np.uint64(self.bit_generator.random_raw()), cells := np.empty(count))
        return cells.reshape(size)

    def standard_normal(self, size: Any = None, *args: Any, **options: Any) -> Any:
        if type(size) is not tuple or args or options or (count := math.prod(size)) < LEAST_BATCH:
            return super().standard_normal(size, *args, **options)
        half = (count + 1) // 2
        cells = np.empty(2 * half)
        fill_normal(np.uint64(self.bit_generator.random_raw()), cells[:half], cells[half:])
        if len(size) == 2 and size[1] < SHORT:
            return cells[:count].reshape(size[::-1]).T
        return cells[:count].reshape(size)
