"""Runs tapes for many particles: a tile of them at a time, or one at a time."""

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.tape.code import Section, Tape
from ppl.kernels.jit import inner, kernel
from ppl.kernels.particles.noise import STEP, fill_normal, fill_uniform
from ppl.kernels.tape.calls import run_section

Floats = NDArray[np.float64]
TILE = 512  # particles, whose work stays in the cache


@inner(forceinline=True)
def _copy(target: Floats, source: Floats) -> float:
    """Copy a tile, and return its sum."""
    total = 0.0
    for i in range(TILE):
        target[i] = source[i]
        total += source[i]
    return total


@kernel(_nrt=False)
def run_tiles(
    code: NDArray[np.int32],
    constants: Floats,
    work: Floats,
    seed: int,
    is_normal: NDArray[np.bool_],
    columns: Floats,
    numbers: Floats,
    values: Floats,
    gain: Floats,
) -> int:
    """Fill `values` and `gain`, for at least a tile of particles. Returns how many rows are sound.

    The tape takes tiles of noise, tiles of `columns`, and `numbers`. It gives tiles of `values`,
    a tile of `gain`, and a check for each. A row is sound if it, its check and those before are
    finite.
    """
    tape, rows = Tape(code, constants, 0, 0, 0, 0), len(values)
    key, sound = np.uint64(seed), rows + 1
    for start in range(0, len(gain), TILE):
        at = min(start, len(gain) - TILE)  # the last tile overlaps the one before
        for k in range(len(is_normal)):
            noise = work[k * TILE : (k + 1) * TILE]
            if is_normal[k]:
                fill_normal(key, noise[: TILE // 2], noise[TILE // 2 :])
            else:
                fill_uniform(key, noise)
            key += np.uint64(TILE) * STEP
        for k in range(len(columns)):
            _copy(work[(len(is_normal) + k) * TILE :], columns[k, at:])
        for k in range(len(numbers)):
            work[(len(is_normal) + len(columns)) * TILE + k] = numbers[k]
        out = work[run_section(tape, work, Section.OUTPUTS.value) :]
        for k in range(rows + 1):
            total = _copy(values[k, at:] if k < rows else gain[at:], out[k * TILE :])
            if k < sound and not abs(total + out[(rows + 1) * TILE + k]) < np.inf:
                sound = k
    return sound


@kernel(_nrt=False)
def run_rows(
    code: NDArray[np.int32], constants: Floats, work: Floats, points: Floats, logs: Floats
) -> None:
    """Fill `logs` with a tape's log density at each row of `points`."""
    tape = Tape(code, constants, 0, 0, 0, 0)
    for row in range(len(points)):
        for k in range(points.shape[1]):
            work[k] = points[row, k]
        logs[row] = work[run_section(tape, work, Section.VALUE.value)]
