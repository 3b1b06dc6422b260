"""Runs NumPy functions on a tape, for the tests of the tape and of differentiation."""

import numpy as np

from ppl.compiler.tape import Builder
from ppl.compiler.tape.code import WIDTH, Op, Section
from ppl.compiler.tape.readers import accesses
from ppl.kernels.tape import evaluate, gradient, outputs, workspace

GUARD = 64


def check_bounds(tape):
    """Kernels use raw pointers, which Numba cannot check, so check every instruction's reach."""
    for section in (Section.SETUP, Section.GRADIENT, Section.OUTPUTS, Section.VIOLATIONS):
        for row in instructions(tape, section).tolist():
            written, reads = accesses(row, tape.code)
            assert 0 <= row[2] <= tape.work_size - written
            for slot, count, _ in reads:
                start, size = (slot, tape.work_size) if slot >= 0 else (~slot, len(tape.constants))
                assert start + count <= size
            if row[0] in (Op.GATHER, Op.SCATTER):
                indices = tape.code[row[4] : row[4] + row[1]]
                assert indices.min() >= 0 and (row[0] == Op.GATHER or indices.max() < written)


def run(tape, q, integers=()):
    """The log density, the gradient and the outputs. Nothing may be written past the workspace."""
    check_bounds(tape)
    q = np.array(q, float).ravel()
    padded = np.full(tape.work_size + 2 * GUARD, 7.0)
    work = padded[GUARD:-GUARD]
    work[:] = workspace(tape)
    work[: len(integers)] = integers
    slope, out = np.empty(tape.dimension), np.empty(tape.output_size)
    outputs(tape, work, q, out)
    value = gradient(tape, work, q, slope)
    np.testing.assert_equal(evaluate(tape, work, q), value)
    assert (padded[:GUARD] == 7).all() and (padded[-GUARD:] == 7).all()
    return value, slope, out


def on_tape(f, *args, weights=1.0, optimise=True):
    """f(*args), the weighted sum of its entries, and the gradient of that sum, flat."""
    b = Builder()
    result = b.constant(f(*[b.position(np.shape(arg)) for arg in args]))
    tape = b.finish([result * weights], [result], optimise=optimise)
    total, slope, out = run(tape, np.concatenate([np.ravel(arg) for arg in args]))
    return out.reshape(result.shape), total, slope


def differences(f, *args, step=1e-4):
    """The gradient of a scalar function by fourth-order central differences, flat."""
    args = [np.array(arg, float) for arg in args]
    slopes = []
    for arg in args:
        for at in np.ndindex(arg.shape):
            centre, values = arg[at], []
            for k in (-2, -1, 1, 2):
                arg[at] = centre + k * step
                values.append(f(*args))
            arg[at] = centre
            slopes.append((8 * (values[2] - values[1]) - values[3] + values[0]) / (12 * step))
    return np.array(slopes)


def instructions(tape, section=Section.VALUE):
    """The rows `op, n, y, a, b, c` of one section."""
    start, stop = tape.code[3 * section : 3 * section + 2]
    return tape.code[start:stop].reshape(-1, WIDTH)
