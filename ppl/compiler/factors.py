"""The finite half of a program: a factor graph in flat arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class FactorGraph(NamedTuple):
    """Variables that take the values 0 to cardinality - 1, and log-weight tables over them.

    Factor `f` is over the distinct variables `scope[scope_start[f]:scope_start[f + 1]]`, which
    may be none. Its table starts at `tables[table_start[f]]`, in C order: the last variable moves
    fastest. Factors may share a table. Minus infinity forbids a combination. The sum over all
    states of the product of the weights is the probability of the evidence.
    """

    cardinality: NDArray[np.int64]
    scope_start: NDArray[np.int64]
    scope: NDArray[np.int64]
    table_start: NDArray[np.int64]
    tables: NDArray[np.float64]
