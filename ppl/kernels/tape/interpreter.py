"""Runs a stretch of a tape's instructions. `ppl.compiler.tape.code` gives their meaning.

Arithmetic here rounds exactly as NumPy's does, so that `floor` and `==` agree between the engines.
"""

import math

from ppl.compiler.tape.code import FIRST_SCALAR, FIRST_VECTOR, WIDTH, Op
from ppl.kernels.jit import inner
from ppl.kernels.tape.deferred import sum_out
from ppl.kernels.tape.elementwise import apply_once, run_each
from ppl.kernels.tape.matrices import run_matrix
from ppl.kernels.tape.native import FLOATS, INTEGER, WORDS, Pointer, export, locate, shift
from ppl.kernels.tape.vectors import (
    blocks,
    dot,
    dot_rows,
    logistic,
    mix_rows,
    total,
)

exact = inner(fastmath=False, forceinline=True)


@exact
def _product(a: float, b: float, absorbing: float) -> float:
    """a b, or zero if either equals `absorbing`: zero for the chain rule, and otherwise NaN."""
    product = a * b
    return 0.0 if (a == absorbing) | (b == absorbing) else product


@exact
def _multiply_add(op: int, n: int, y: Pointer, a: Pointer, b: Pointer, c: Pointer) -> None:
    absorbing, factor, addend = 0.0 if n < 0 else math.nan, b[0], c[0]
    if op == Op.VECTOR_SCALAR_SCALAR:
        for i in range(abs(n)):
            y[i] = _product(a[i], factor, absorbing) + addend
    elif op == Op.VECTOR_SCALAR_VECTOR:
        for i in range(abs(n)):
            y[i] = _product(a[i], factor, absorbing) + c[i]
    elif op == Op.VECTOR_VECTOR_SCALAR:
        for i in range(abs(n)):
            y[i] = _product(a[i], b[i], absorbing) + addend
    else:
        for i in range(abs(n)):
            y[i] = _product(a[i], b[i], absorbing) + c[i]


@exact
def _move(op: int, n: int, y: Pointer, a: Pointer, indices: Pointer, size: int) -> None:
    if op == Op.COPY:
        for i in range(n):
            y[i] = a[i]
    elif op == Op.FILL:
        value = a[0]
        for i in range(n):
            y[i] = value
    elif op == Op.GATHER:
        for i in range(n):
            y[i] = a[indices[i]]
    else:
        for i in range(size):
            y[i] = 0.0
        for i in range(n):
            y[indices[i]] += a[i]


@inner()
def _index(op: int, n: int, y: Pointer, a: Pointer, indices: Pointer, size: int) -> None:
    if op == Op.TAKE:
        for i in range(n):
            y[i] = a[int(indices[i])] if 0 <= indices[i] < size else math.nan
    elif op == Op.PUT:
        for i in range(size):
            y[i] = 0.0
        for i in range(n):
            if 0 <= indices[i] < size:
                y[int(indices[i])] += a[i]
    else:
        for first in range(0, n, size):
            running = 0.0
            for i in range(first, first + size):
                running += a[i]
                y[i] = running


def _run(rows: Pointer, words: int, code: Pointer, constants: Pointer, work: Pointer) -> None:
    for at in range(0, words, WIDTH):
        row = shift(rows, at)
        op, n, y, a, b, c = row[0], row[1], shift(work, row[2]), row[3], row[4], row[5]
        if op == Op.MULTIPLY_ADD:
            y[0] = work[a] * work[b] + work[c]
        elif op == Op.CHAIN_ADD:
            result = work[a] * work[b] + work[c]
            y[0] = result
            if math.isnan(result):
                y[0] = _product(work[a], work[b], 0.0) + work[c]
        elif FIRST_SCALAR <= op < FIRST_VECTOR:
            apply_once(op - FIRST_SCALAR, y, shift(work, a), shift(work, b), shift(work, c))
        else:
            first, second = locate(work, constants, a), locate(work, constants, b)
            if op <= Op.VECTOR_VECTOR_VECTOR:
                _multiply_add(op, n, y, first, second, locate(work, constants, c))
            elif op >= FIRST_VECTOR:
                run_each(op - FIRST_VECTOR, n, y, first, second, locate(work, constants, c))
            elif op == Op.DOT:
                y[0] = dot(n, first, second, c != 0)
            elif op == Op.SUM:
                y[0] = total(n, first)
            elif op == Op.LOGISTIC:
                y[0] = logistic(n, first, shift(y, 1))
            elif op == Op.BLOCKS:
                blocks(n, y, first, second, c != 0)
            elif op <= Op.SCATTER:
                _move(op, n, y, first, shift(code, b), c)
            elif op <= Op.CUMSUM:
                _index(op, n, y, first, second, c)
            elif op == Op.DOT_ROWS:
                dot_rows(n, c, y, first, second)
            elif op == Op.MIX_ROWS:
                mix_rows(n, c, y, first, second)
            elif op == Op.SUM_OUT:
                sum_out(n, y, first, shift(code, b), y, 0)
            elif op == Op.MARGINALS:
                sum_out(n, shift(work, c), first, shift(code, b), y, 1)
            else:
                run_matrix(op, n, y, first, second, c, code)


run = export(_run, WORDS, INTEGER, WORDS, FLOATS, FLOATS, fastmath=False)
