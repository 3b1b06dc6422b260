"""The loops behind the instructions on vectors that are not elementwise primitives."""

import math

from ppl.compiler.tape.code import BLOCK
from ppl.kernels.jit import inner
from ppl.kernels.tape.elementary import exp
from ppl.kernels.tape.native import Pointer, shift


@inner()
def total(n: int, a: Pointer) -> float:
    result = 0.0
    for i in range(n):
        result += a[i]
    return result


@inner()
def dot(n: int, a: Pointer, b: Pointer, chained: bool) -> float:
    result = 0.0
    for i in range(n):
        result += a[i] * b[i]
    if chained and math.isnan(result):
        result = 0.0
        for i in range(n):
            if a[i] != 0 and b[i] != 0:
                result += a[i] * b[i]
    return result


@inner()
def blocks(n: int, y: Pointer, a: Pointer, b: Pointer, plain: bool) -> None:
    for first in range(0, n, BLOCK):
        count, part = min(BLOCK, n - first), shift(a, first)
        y[first // BLOCK] = (
            total(count, part) if plain else dot(count, part, shift(b, first), plain)
        )


@inner()
def logistic(n: int, a: Pointer, slopes: Pointer) -> float:
    """The sum of log_expit(a), and each one's slope, with one logarithm for each run of entries.

    The factors are from 1 to 2, so a run's product cannot overflow.
    """
    result = 0.0
    for first in range(0, n, 1000):
        product, x, out = 1.0, shift(a, first), shift(slopes, first)
        for i in range(min(1000, n - first)):
            small = exp(-abs(x[i]))
            result += x[i] if x[i] < 0 else 0.0
            product *= 1 + small
            out[i] = (small if x[i] > 0 else 1.0) / (1 + small)
        result -= math.log(product)
    return result


@inner()
def dot_rows(rows: int, length: int, y: Pointer, matrix: Pointer, x: Pointer) -> None:
    """y = A x. Four rows at a time share their loads of x."""
    for row in range(0, rows - 3, 4):
        a = shift(matrix, row * length)
        b, c, d = shift(a, length), shift(a, 2 * length), shift(a, 3 * length)
        first = second = third = fourth = 0.0
        for i in range(length):
            first += a[i] * x[i]
            second += b[i] * x[i]
            third += c[i] * x[i]
            fourth += d[i] * x[i]
        y[row], y[row + 1], y[row + 2], y[row + 3] = first, second, third, fourth
    for row in range(rows - rows % 4, rows):
        a, first = shift(matrix, row * length), 0.0
        for i in range(length):
            first += a[i] * x[i]
        y[row] = first


@inner()
def mix_rows(rows: int, length: int, y: Pointer, matrix: Pointer, x: Pointer) -> None:
    """y = A' x. Four rows at a time share their loads and stores of y."""
    for i in range(length):
        y[i] = 0.0
    for row in range(0, rows - 3, 4):
        a = shift(matrix, row * length)
        b, c, d = shift(a, length), shift(a, 2 * length), shift(a, 3 * length)
        first, second, third, fourth = x[row], x[row + 1], x[row + 2], x[row + 3]
        for i in range(length):
            y[i] += first * a[i] + second * b[i] + third * c[i] + fourth * d[i]
    for row in range(rows - rows % 4, rows):
        a, first = shift(matrix, row * length), x[row]
        for i in range(length):
            y[i] += first * a[i]
