"""Arithmetic on a population's log weights: chances for resampling, and steps of tempering."""

import math

import numpy as np

from ppl.inference.particles.values import Rows
from ppl.inference.particles.world import Floats
from ppl.kernels.particles.weights import exponentiate


def balanced(log_weights: Floats, classes: Rows) -> tuple[Floats, Floats]:
    """Chances that give each class an equal share, and the log weight that a copy then keeps.

    Masses and densities cannot be compared, and the class that counts is known only at the end.
    """
    totals = np.full(classes.max() + 1, -math.inf)
    np.logaddexp.at(totals, classes, log_weights)
    rest = np.where(totals > -math.inf, totals, 0.0)[classes] + math.log(np.isfinite(totals).sum())
    return np.exp(log_weights - rest), rest


def next_step(log_weights: Floats, likelihood: Floats, most: float, share: float) -> float:
    """The greatest rise in heat, up to `most`, that keeps a `share` of the effective particles."""
    alive = (log_weights > -math.inf) & (likelihood > -math.inf)
    log_weights, likelihood, scratch = log_weights[alive], likelihood[alive], np.empty(alive.sum())

    def ess(step: float) -> float:
        warmer = log_weights + step * likelihood
        total, squares = exponentiate(warmer, warmer.max(), scratch)
        return total**2 / squares

    goal = ess(0.0) * share
    if ess(most) >= goal:
        return most
    low, high = math.log(most) - 700, math.log(most)
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (middle, high) if ess(math.exp(middle)) >= goal else (low, middle)
    return math.exp(low)
