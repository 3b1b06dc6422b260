"""Runs tapes for many particles: a tile of them at a time, or one at a time."""

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.tape.code import Section, Tape
from ppl.kernels.jit import inner, kernel
from ppl.kernels.particles.noise import STEP, fill_normal, fill_uniform
from ppl.kernels.particles.weights import add, exponentiate, systematic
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
    dart: float,
    is_normal: NDArray[np.bool_],
    columns: Floats,
    numbers: Floats,
    values: Floats,
    gain: Floats,
) -> int:
    """Fill `values` and `gain`, for at least a tile of particles. Returns how many rows are sound.

    The tape takes tiles of noise, tiles of `columns`, and `numbers`. It gives tiles of `values`,
    a tile of `gain`, and a check for each. A row is sound if it, its check and those before are
    finite. The noise comes from `dart`, a uniform draw.
    """
    tape, rows = Tape(code, constants, 0, 0, 0, 0), len(values)
    key, sound = np.uint64(dart * 2.0**53) << np.uint64(11), rows + 1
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
def run_filter(
    code: NDArray[np.int32],
    constants: Floats,
    work: Floats,
    is_normal: NDArray[np.bool_],
    carried: NDArray[np.intp],
    numbers: Floats,
    darts: Floats,
    least: float,
    columns: Floats,
    log_weights: Floats,
    scratch: Floats,
    chosen: NDArray[np.intp],
    parents: NDArray[np.unsignedinteger],
    figures: Floats,
) -> int:
    """Run a stage for each row of `numbers`, resampling after any that leaves under half effective.

    It stops before a stage that is unsound or leaves under `least`, and returns how many it ran.
    Rows `carried` of a stage's values become the next one's `columns`. Each stage and each
    resampling takes a dart. `figures` gets each stage's top log weight, total weight and ESS.
    The two rows of `log_weights` take turns, from the first.
    """
    size, resampled = len(chosen), 0
    gain, weights, values = scratch[0], scratch[1], scratch[2:]
    for stage in range(len(numbers)):
        dart, own = darts[stage + resampled], numbers[stage]
        sound = run_tiles(code, constants, work, dart, is_normal, columns, own, values, gain)
        if sound <= len(values):
            return stage
        now, sums = log_weights[stage % 2], log_weights[1 - stage % 2]
        top = add(now, gain, sums)
        total, squares = exponentiate(sums, top, weights)
        ess = total * total / squares
        if ess < least:
            return stage
        figures[stage, 0], figures[stage, 1], figures[stage, 2] = top, total, ess
        if ess < size / 2:
            resampled += 1
            systematic(weights, total, darts[stage + resampled], chosen)
            for i in range(size):
                parents[resampled - 1, i], sums[i] = chosen[i], 0.0
            for k in range(len(carried)):
                for i in range(size):
                    columns[k, i] = values[carried[k], np.uint64(chosen[i])]
        else:
            for k in range(len(carried)):
                for i in range(size):
                    columns[k, i] = values[carried[k], i]
    return len(numbers)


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
