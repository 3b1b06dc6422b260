"""What a gradient of a tape costs, in cells: about a nanosecond each."""

import numpy as np

from ppl.compiler.tape.code import FIRST_VECTOR, NAMES, WIDTH, Op, Section, Tape

# Primitives that go entry by entry through a library, and what an entry costs.
SLOW = dict.fromkeys(("power", "ndtr", "log_ndtr", "erf", "erfc", "erfcx", "i0e", "i1e"), 15)
SLOW |= dict.fromkeys(("ndtri", "gammainc", "gammaincc", "betainc", "stdtr"), 100)
PRODUCTS_A_CELL = 10  # in BLAS and LAPACK
PLAN_WORD = 2  # for each word of a plan that sums finite variables out

SURCHARGES = np.array([0] * FIRST_VECTOR + [SLOW.get(name, 0) for name in NAMES])


def price_of(tape: Tape) -> int:
    """Most work goes as the memory that it touches. Library calls and eliminations come on top."""
    start, stop = tape.code[3 * Section.GRADIENT : 3 * Section.GRADIENT + 2]
    ops, counts, _, _, details, lasts = tape.code[start:stop].reshape(-1, WIDTH).T
    words = sum(int(tape.code[at : at + 2].view(np.int64)[0]) for at in details[ops == Op.SUM_OUT])
    cells = tape.work_size + len(tape.constants) + int(SURCHARGES[ops] @ counts)
    rows = np.column_stack([ops, counts, lasts])[(ops >= Op.MATMUL) & (ops <= Op.SOLVE)].tolist()
    products = sum(_products(tape, op, abs(n), c) for op, n, c in rows)
    return cells + PLAN_WORD * words + products // PRODUCTS_A_CELL


def _products(tape: Tape, op: int, n: int, c: int) -> int:
    """About how many multiplications an instruction on matrices makes."""
    if op == Op.MATMUL:
        return n * int(tape.code[c + 1])
    return n * n * c if op in (Op.TRIANGULAR, Op.SOLVE) else n**3 // 3
