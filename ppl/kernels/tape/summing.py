"""The instructions that sum finite variables out, by the kernels of variable elimination."""

import math

from numba import carray

from ppl.kernels.finite.buckets import log_partition, table_gradient
from ppl.kernels.tape.deferred import ARGUMENTS
from ppl.kernels.tape.native import Pointer, as_integers, export, shift


def _sum_out(
    n: int, result: Pointer, cells: Pointer, words: Pointer, y: Pointer, back: int
) -> None:
    """Write log Z to `result`; or if `back`, just after that, its gradient to `y`."""
    plan = as_integers(words)
    code, tables = carray(shift(plan, 2), plan[0]), carray(cells, n)
    work = carray(shift(result, 1), plan[1])
    if not back:
        result[0] = log_partition(code, tables, work)
        return
    for i in range(n):
        y[i] = 0.0
    if math.isfinite(result[0]):
        table_gradient(code, tables, work, carray(y, n))


sum_out = export(_sum_out, *ARGUMENTS, _nrt=True)
