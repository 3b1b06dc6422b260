"""The accept-or-reject loop of independence Metropolis-Hastings."""

import math

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.jit import kernel


@kernel(_nrt=False)
def accept_in_turn(
    log_weights: NDArray[np.float64],
    offers: NDArray[np.intp],
    darts: NDArray[np.float64],
    picks: NDArray[np.intp],
    rates: NDArray[np.float64],
) -> None:
    """From state 0, weigh each of `offers` in turn; one that is -1 has weight zero.

    `picks` gets the state after each, and `rates` the chance that it had of being accepted.
    """
    current = 0
    for step, offer in enumerate(offers):
        rate = math.exp(min(0.0, log_weights[offer] - log_weights[current])) if offer >= 0 else 0.0
        if darts[step] < rate:
            current = offer
        picks[step], rates[step] = current, rate
