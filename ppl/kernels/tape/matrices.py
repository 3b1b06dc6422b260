"""The instructions that call BLAS and LAPACK, which see each of our matrices as its transpose."""

import math

from numba import types

from ppl.compiler.tape.code import Op
from ppl.kernels.jit import inner
from ppl.kernels.tape.native import (
    FLOATS,
    INTEGER,
    WORDS,
    Pointer,
    as_words,
    borrow,
    export,
    ref,
    shift,
)

BLAS, LAPACK = "scipy.linalg.cython_blas", "scipy.linalg.cython_lapack"
F, W = FLOATS, WORDS
gemm = borrow(BLAS, "dgemm", types.void(W, W, W, W, W, F, F, W, F, W, F, F, W))
trsm = borrow(BLAS, "dtrsm", types.void(W, W, W, W, W, W, F, F, W, F, W))
trsv = borrow(BLAS, "dtrsv", types.void(W, W, W, W, F, W, F, W))
potrf = borrow(LAPACK, "dpotrf", types.void(W, W, F, W, W))
potri = borrow(LAPACK, "dpotri", types.void(W, W, F, W, W))
getrf = borrow(LAPACK, "dgetrf", types.void(W, W, F, W, W, W))
getrs = borrow(LAPACK, "dgetrs", types.void(W, W, W, F, W, W, F, W, W))

# Fortran's one-letter options, repeated so that the first byte of the word is right everywhere.
PLAIN, TRANSPOSED, LEFT, UPPER = (ord(letter) * 0x01010101 for letter in "NTLU")


@inner()
def _copy(count: int, y: Pointer, a: Pointer) -> None:
    for i in range(count):
        y[i] = a[i]


@inner()
def _fail(count: int, y: Pointer) -> None:
    for i in range(count):
        y[i] = math.nan


@inner()
def _multiply(y: Pointer, a: Pointer, b: Pointer, details: Pointer) -> None:
    m, k, n, flip_a, flip_b = details[0], details[1], details[2], details[3], details[4]
    how_a, how_b = ref(TRANSPOSED if flip_a else PLAIN), ref(TRANSPOSED if flip_b else PLAIN)
    row_a, row_b = ref(m if flip_a else k), ref(k if flip_b else n)
    gemm(how_b, how_a, ref(n), ref(m), ref(k), ref(1.0), b, row_b, a, row_a, ref(0.0), y, ref(n))


@inner()
def _cholesky(n: int, y: Pointer, a: Pointer) -> None:
    for row in range(n):
        for column in range(n):
            y[row * n + column] = a[row * n + column] if column <= row else 0.0
    failed = ref(0)
    potrf(ref(UPPER), ref(n), y, ref(n), failed)
    if failed[0] or not y[n * n - 1] < math.inf:
        _fail(n * n, y)


@inner()
def _invert(n: int, y: Pointer, factor: Pointer) -> None:
    """The inverse of a matrix, from its Cholesky factor."""
    _copy(n * n, y, factor)
    potri(ref(UPPER), ref(n), y, ref(n), ref(0))
    for row in range(n):
        for column in range(row):
            y[column * n + row] = y[row * n + column]


@inner()
def _factorise(n: int, y: Pointer, a: Pointer) -> None:
    factors, pivots = shift(y, 2), as_words(shift(y, 2 + n * n))
    _copy(n * n, factors, a)
    getrf(ref(n), ref(n), factors, ref(n), pivots, ref(0))
    y[0], y[1] = 1.0, 0.0
    for i in range(n):
        pivot = factors[i * n + i]
        y[0] *= 0.0 if pivot == 0 else -1.0 if (pivot < 0) != (pivots[i] != i + 1) else 1.0
        y[1] += math.log(abs(pivot))
        pivots[i] = min(max(pivots[i], 1), n)


@inner()
def _solve(op: int, n: int, count: int, y: Pointer, a: Pointer, b: Pointer) -> None:
    how, n = ref(PLAIN if n < 0 else TRANSPOSED), abs(n)
    _copy(n * count, y, b)
    side = ref(n)
    if op == Op.TRIANGULAR and count == 1:
        trsv(ref(UPPER), how, ref(PLAIN), side, a, side, y, ref(1))
    elif op == Op.TRIANGULAR:
        trsm(ref(LEFT), ref(UPPER), how, ref(PLAIN), side, ref(count), ref(1.0), a, side, y, side)
    elif math.isfinite(a[1]):
        pivots = as_words(shift(a, 2 + n * n))
        getrs(how, side, ref(count), shift(a, 2), side, pivots, y, side, ref(0))
    else:
        _fail(n * count, y)


def _run(op: int, n: int, y: Pointer, a: Pointer, b: Pointer, c: int, code: Pointer) -> None:
    if op == Op.MATMUL:
        _multiply(y, a, b, shift(code, c))
    elif op == Op.CHOLESKY:
        _cholesky(n, y, a)
    elif op == Op.INVERT:
        _invert(n, y, a)
    elif op == Op.LU:
        _factorise(n, y, a)
    else:
        _solve(op, n, c, y, a, b)


run_matrix = export(_run, INTEGER, INTEGER, FLOATS, FLOATS, FLOATS, INTEGER, WORDS)
