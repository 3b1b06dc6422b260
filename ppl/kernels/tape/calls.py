"""What samplers call. Each function is a few lines round one call of the interpreter."""

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.tape.code import CAPACITY, Section, Tape
from ppl.kernels.jit import inner, kernel
from ppl.kernels.tape.interpreter import run
from ppl.kernels.tape.native import shift, start
from ppl.kernels.tape.updates import mark, settle

Floats = NDArray[np.float64]
LINE = 64  # Bytes in a cache line.


@inner(forceinline=True)
def run_section(tape: Tape, work: Floats, section: int) -> int:
    """Run a section; the slot of its result."""
    code = start(tape.code)
    words = code[3 * section + 1] - code[3 * section]
    run(shift(code, code[3 * section]), words, code, start(tape.constants), start(work))
    return int(code[3 * section + 2])


@inner(forceinline=True)
def _copy(count: int, target: Floats, to: int, source: Floats, at: int) -> None:
    for i in range(count):
        target[np.uint64(to + i)] = source[np.uint64(at + i)]


@kernel()
def workspace(tape: Tape) -> Floats:
    """The memory in which one chain runs a tape. Its first entries are the integer inputs."""
    spare = np.zeros(tape.work_size + LINE // 8)
    skip = -np.int64(spare.ctypes.data) % LINE // 8
    work = spare[skip : skip + tape.work_size]
    run_section(tape, work, Section.SETUP.value)
    return work


@kernel(_nrt=False)
def evaluate(tape: Tape, work: Floats, q: Floats) -> float:
    """The log density at the position `q`."""
    _copy(tape.dimension, work, tape.integer_count, q, 0)
    return float(work[run_section(tape, work, Section.VALUE.value)])


@kernel(_nrt=False)
def gradient(tape: Tape, work: Floats, q: Floats, grad: Floats) -> float:
    """The log density at `q`. Its gradient is written to `grad`."""
    _copy(tape.dimension, work, tape.integer_count, q, 0)
    slot = run_section(tape, work, Section.GRADIENT.value)
    _copy(tape.dimension, grad, 0, work, slot)
    return float(work[tape.code[3 * Section.VALUE.value + 2]])


@kernel(_nrt=False)
def set_integer(tape: Tape, work: Floats, i: int, value: float) -> None:
    """Change an integer input, in a way that `reevaluate` notices."""
    if work[i] != value:
        work[i] = value
        if tape.code[CAPACITY]:
            mark(start(tape.code), start(work), i)


@kernel(_nrt=False)
def reevaluate(tape: Tape, work: Floats) -> float:
    """The log density at the position last evaluated. Only what `set_integer` touched runs."""
    if tape.code[CAPACITY]:
        settle(start(tape.code), start(tape.constants), start(work))
    else:
        run_section(tape, work, Section.VALUE.value)
    return float(work[tape.code[3 * Section.VALUE.value + 2]])


@kernel(_nrt=False)
def outputs(tape: Tape, work: Floats, q: Floats, out: Floats) -> None:
    """Write the outputs at `q` to `out`, flat and end to end."""
    _copy(tape.dimension, work, tape.integer_count, q, 0)
    slot = run_section(tape, work, Section.OUTPUTS.value)
    _copy(tape.output_size, out, 0, work, slot)


@kernel(_nrt=False)
def violations(tape: Tape, work: Floats) -> int:
    """How many entries of the terms were not finite in the evaluation just made."""
    return int(work[run_section(tape, work, Section.VIOLATIONS.value)])


@kernel()
def all_outputs(tape: Tape, positions: Floats, integers: Floats) -> Floats:
    """The outputs, shaped (draw, output), for each row of the positions and the integer inputs."""
    work, results = workspace(tape), np.empty((len(positions), tape.output_size))
    for draw in range(len(positions)):
        for i in range(tape.integer_count):
            work[i] = integers[draw, i]
        outputs(tape, work, positions[draw], results[draw])
    return results
