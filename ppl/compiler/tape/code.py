"""A tape: the flat arrays that the interpreter runs.

An instruction is six integers: `op, n, y, a, b, c`. It writes to `work[y:]`. An operand `a` that
is not negative is at `work[a:]`, and otherwise at `constants[~a:]`; scalars are always in `work`.
Index arrays and other details follow the instructions in `code`.
"""

from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.tape.primitives import PRIMITIVES

WIDTH = 6
BLOCK = 128  # Long sums of what integer inputs reach go by blocks, which can run alone.


class Op(IntEnum):
    """The instructions other than primitives. Capitals are vectors; `code[b:]` holds details."""

    MULTIPLY_ADD = 0  # y = a b + c
    CHAIN_ADD = auto()  # The same, where zero beats infinity and NaN.
    VECTOR_SCALAR_SCALAR = auto()  # Y = A b + c; a negative n asks for the chain rule's product.
    VECTOR_SCALAR_VECTOR = auto()  # Y = A b + C
    VECTOR_VECTOR_SCALAR = auto()  # Y = A B + c
    VECTOR_VECTOR_VECTOR = auto()  # Y = A B + C
    COPY = auto()
    FILL = auto()
    SUM = auto()
    DOT = auto()  # y = A . B, with the chain rule's product if c
    BLOCKS = auto()  # Y = the dot products of A and B in each BLOCK; the sums of A if c
    LOGISTIC = auto()  # y = the sum of log_expit(A); its slopes follow y
    GATHER = auto()  # Y[i] = A[code[b + i]]
    SCATTER = auto()  # Y[code[b + i]] += A[i], from c zeros
    TAKE = auto()  # Y[i] = A[B[i]], where A has c entries
    PUT = auto()  # Y[B[i]] += A[i], from c zeros
    CUMSUM = auto()  # along rows of length c
    DOT_ROWS = auto()  # Y[i] = A[i] . B, for n rows of length c
    MIX_ROWS = auto()  # Y = the sum of B[i] A[i], for n rows of length c
    MATMUL = auto()  # code[c:] holds m, k, n and the two transposition flags
    CHOLESKY = auto()
    INVERT = auto()  # from a Cholesky factor
    TRIANGULAR = auto()  # c right-hand sides; a negative n asks for the transpose
    LU = auto()
    SOLVE = auto()  # as TRIANGULAR, from the result of LU
    SUM_OUT = auto()  # code[b:] holds a plan of c words; its own workspace follows y
    MARGINALS = auto()  # as SUM_OUT, whose result is at c


# These run as a product and a sum, and so need no instruction of their own.
ARITHMETIC = ("add", "subtract", "multiply", "chain", "negative", "square")
NAMES = [name for name in PRIMITIVES if name not in ARITHMETIC]
FIRST_SCALAR = len(Op)
FIRST_VECTOR = FIRST_SCALAR + len(NAMES)


class Section(IntEnum):
    """The programs of a tape. `code` opens with the start, stop and result slot of each."""

    SETUP = 0
    VALUE = auto()
    GRADIENT = auto()  # Includes VALUE.
    OUTPUTS = auto()
    VIOLATIONS = auto()  # Needs VALUE to have run.


# Then it tells where the index of readers is, and the place and size of the queue in a workspace.
READERS, QUEUE, CAPACITY, HEADER = range(3 * len(Section), 3 * len(Section) + 4)
SPARE = WIDTH // 2  # The floats that hold one instruction.


class Tape(NamedTuple):
    """A log density, its gradient and some outputs, as data for the interpreter.

    A workspace holds the integer inputs, then the position, then all that is computed from them.
    """

    code: NDArray[np.int32]
    constants: NDArray[np.float64]
    dimension: int
    integer_count: int
    output_size: int
    work_size: int
