"""Draws and weighs particles by a tape, a tile at a time, so that the work stays in the cache."""

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.tape.code import Tape
from ppl.kernels.jit import kernel
from ppl.kernels.particles.noise import STEP, fill_normal, fill_uniform
from ppl.kernels.tape import outputs, workspace

Floats = NDArray[np.float64]
TILE = 512  # particles


@kernel(_nrt=False, forceinline=True)
def _copy(target: Floats, source: Floats) -> None:
    for i in range(TILE):
        target[i] = source[i]


@kernel()
def run_tiles(
    code: NDArray[np.int32],
    constants: Floats,
    sizes: NDArray[np.intp],
    seed: int,
    is_normal: NDArray[np.bool_],
    columns: Floats,
    numbers: Floats,
    values: Floats,
    gain: Floats,
) -> int:
    """Fill `values` and `gain`, for at least a tile of particles. Returns how many checks pass.

    The tape, which comes in pieces, takes tiles of noise, tiles of `columns`, and `numbers`. It
    gives tiles of `values`, a tile of `gain`, and checks, which pass in turn if they are finite.
    """
    tape = Tape(code, constants, sizes[0], sizes[1], sizes[2], sizes[3])
    work, q, out = workspace(tape), np.empty(tape.dimension), np.empty(tape.output_size)
    q[len(q) - len(numbers) :] = numbers
    checks = out[(len(values) + 1) * TILE :]
    key, passed = np.uint64(seed), len(checks)
    for start in range(0, len(gain), TILE):
        at = min(start, len(gain) - TILE)  # the last tile overlaps the one before
        for k in range(len(is_normal)):
            noise = q[k * TILE : (k + 1) * TILE]
            if is_normal[k]:
                fill_normal(key, noise[: TILE // 2], noise[TILE // 2 :])
            else:
                fill_uniform(key, noise)
            key += np.uint64(TILE) * STEP
        for k in range(len(columns)):
            _copy(q[(len(is_normal) + k) * TILE :], columns[k, at:])
        outputs(tape, work, q, out)
        for k in range(len(values)):
            _copy(values[k, at:], out[k * TILE :])
        _copy(gain[at:], out[len(values) * TILE :])
        for k in range(passed):
            if not np.isfinite(checks[k]):
                passed = k
                break
    return passed
