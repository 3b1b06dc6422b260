"""A local search for a state of positive density, among many hard conditions."""

import math

import numpy as np

from ppl.kernels.continuous.integers import Moves
from ppl.kernels.continuous.leaps import below
from ppl.kernels.continuous.target import Target, Vector, density
from ppl.kernels.jit import kernel
from ppl.kernels.stream import normal, uniform
from ppl.kernels.tape import violations

LOG_REACH = 12.0  # of the changes tried at the end of a search; they start near 1


@kernel(_nrt=False)
def repair(target: Target, moves: Moves, position: Vector, tries: int) -> bool:
    """Change one value at a time, and keep each change that breaks no more terms than it mends."""
    stream, size = target.stream, len(position)
    density(target, position)
    broken = violations(target.tape, target.work)
    for trial in range(tries):
        i = below(stream, size + len(target.integers))
        values, k = (position, i) if i < size else (target.integers, i - size)
        old = values[k]
        reach = math.exp((2 + LOG_REACH * trial / tries) * uniform(stream) ** 2)
        new = reach * normal(stream) + (old if uniform(stream) < 0.5 else 0.0)
        if i >= size:
            new = np.rint(new)
            if not moves.low[k] <= new <= moves.high[k]:
                step = np.rint(reach * normal(stream))
                new = min(max(old + step, moves.low[k]), moves.high[k])
        values[k] = new
        if density(target, position) > -math.inf:
            return True
        found = violations(target.tape, target.work)
        if found <= broken:
            broken = found
        else:
            values[k] = old
    return False
