"""Draws the finite variables that a tape sums out."""

import math

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.finite.buckets import draw, log_partition
from ppl.kernels.jit import kernel
from ppl.kernels.stream import Stream


@kernel(_nrt=False)
def draw_each(
    code: NDArray[np.int64],
    tables: NDArray[np.float64],
    work: NDArray[np.float64],
    stream: Stream,
    state: NDArray[np.int64],
    watched: NDArray[np.int64],
    out: NDArray[np.int32],
) -> None:
    """One exact draw of the `watched` variables for each row of `tables`, into that row of `out`.

    A row without weight, such as that of a rejected proposal, keeps the state before it.
    """
    for row in range(len(tables)):
        if math.isfinite(log_partition(code, tables[row], work)):
            draw(code, tables[row], work, stream, state)
        for k in range(len(watched)):
            out[row, k] = state[watched[k]]
