"""Who reads each slot that depends on an integer input: the index behind incremental updates.

A reader is an instruction's place in the code and a lane: the one entry of its result that the
slot bears on, or minus the size of the result if it bears on all of it.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.tape.code import BLOCK, FIRST_SCALAR, FIRST_VECTOR, NAMES, WIDTH, Op, Section
from ppl.compiler.tape.primitives import PRIMITIVES

Words = NDArray[np.int32]
Read = tuple[int, int, int]  # The first slot, the count, and how many slots share a lane.
WHOLE = 0

MIN_INPUTS = 8  # With fewer, each bears on too much of the tape to gain.
# Rough costs, in units of one entry of a vector product.
COST_OF_INSTRUCTION, COST_OF_PRIMITIVE, COST_OF_LANE = 12, 10, 120


def accesses(row: Sequence[int], code: Words) -> tuple[int, list[Read]]:
    """How many entries an instruction writes, and what it reads. A gather's reads are a range."""
    op, n, _, a, b, c = row
    n = abs(n)
    if op >= FIRST_SCALAR:
        arity = len(PRIMITIVES[NAMES[(op - FIRST_SCALAR) % len(NAMES)]].partials)
        return n, [(x, n, int(op >= FIRST_VECTOR)) for x in (a, b, c)[:arity]]
    if op <= Op.CHAIN_ADD:
        return 1, [(a, 1, WHOLE), (b, 1, WHOLE), (c, 1, WHOLE)]
    if op <= Op.VECTOR_VECTOR_VECTOR:
        wide = (True, *divmod(op - Op.VECTOR_SCALAR_SCALAR, 2))
        return n, [(x, n, 1) if w else (x, 1, WHOLE) for x, w in zip((a, b, c), wide, strict=True)]
    if op == Op.MATMUL:
        m, k, columns = code[c : c + 3].tolist()
        return n, [(a, m * k, WHOLE), (b, k * columns, WHOLE)]
    if op == Op.GATHER:
        return n, [(a, int(code[b : b + n].max()) + 1, WHOLE)]
    return {
        Op.COPY: (n, [(a, n, 1)]),
        Op.FILL: (n, [(a, 1, WHOLE)]),
        Op.SUM: (1, [(a, n, WHOLE)]),
        Op.DOT: (1, [(a, n, WHOLE), (b, n, WHOLE)]),
        Op.BLOCKS: (-(-n // BLOCK), [(a, n, BLOCK), (b, n, BLOCK)]),
        Op.LOGISTIC: (1, [(a, n, WHOLE)]),
        Op.SCATTER: (c, [(a, n, WHOLE)]),
        Op.TAKE: (n, [(a, c, WHOLE), (b, n, 1)]),
        Op.PUT: (c, [(a, n, WHOLE), (b, n, WHOLE)]),
        Op.CUMSUM: (n, [(a, n, WHOLE)]),
        Op.DOT_ROWS: (n, [(a, n * c, WHOLE), (b, c, WHOLE)]),
        Op.MIX_ROWS: (c, [(a, n * c, WHOLE), (b, n, WHOLE)]),
        Op.CHOLESKY: (n * n, [(a, n * n, WHOLE)]),
        Op.INVERT: (n * n, [(a, n * n, WHOLE)]),
        Op.TRIANGULAR: (n * c, [(a, n * n, WHOLE), (b, n * c, WHOLE)]),
        Op.LU: (2 + n * n + n, [(a, n * n, WHOLE)]),
        Op.SOLVE: (n * c, [(a, 2 + n * n + n, WHOLE), (b, n * c, WHOLE)]),
        Op.SUM_OUT: (1, [(a, n, WHOLE)]),
        Op.MARGINALS: (n, [(a, n, WHOLE), (c, 1, WHOLE)]),
    }[Op(op)]


def index_readers(code: Words, integer_count: int, work_size: int) -> tuple[Words, int]:
    """The words to follow the code, and how many lanes cost as much as a whole evaluation.

    The readers of slot `s` are the pairs of words from `code[len(code) + s]` up to the next such.
    """
    first, stop = code[3 * Section.VALUE : 3 * Section.VALUE + 2].tolist()
    reached = np.arange(work_size) < integer_count
    spans, gathered, cost = [], [], 0
    for k, row in enumerate(code[first:stop].reshape(-1, WIDTH).tolist()):
        at, (size, reads) = first + k * WIDTH, accesses(row, code)
        cost += COST_OF_INSTRUCTION + max(abs(row[1]), size) * (
            COST_OF_PRIMITIVE if row[0] >= Op.GATHER else 1
        )
        for slot, count, share in reads:
            if slot < 0 or not (
                reached[slot] or (count > 1 and reached[slot : slot + count].any())
            ):
                continue
            reached[row[2] : row[2] + size] = True
            if row[0] == Op.GATHER:
                sources = slot + code[row[4] : row[4] + size]
                gathered.append([sources, np.full(size, at), np.arange(size)])
            else:
                spans.append((slot, count, share, at, size))
    table = np.array(spans, np.int64).reshape(-1, 5)
    slots, _, shares, places, sizes = np.repeat(table, table[:, 1], axis=0).T
    within = np.arange(len(slots)) - np.repeat(np.cumsum(table[:, 1]) - table[:, 1], table[:, 1])
    lanes = np.where(shares == WHOLE, -sizes, within // np.maximum(shares, 1))
    edges = np.hstack([np.array([slots + within, places, lanes]), *gathered])
    edges = edges[:, np.argsort(edges[0], kind="stable")]
    starts = len(code) + work_size + 1 + 2 * np.searchsorted(edges[0], np.arange(work_size + 1))
    return np.concatenate([starts, edges[1:].T.ravel()]).astype(np.int32), cost // COST_OF_LANE
