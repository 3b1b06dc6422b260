"""Steering a step size towards a target acceptance rate."""

import math

from ppl.kernels.continuous.parts import part
from ppl.kernels.continuous.target import Vector

# Entries of a tuning vector. A chain adapts while ADAPTING is not 0.
STEP, GOAL, ADAPTING, CROSSINGS, ERROR = range(5)
TUNING_SIZE = 5

GAIN = 1.5
SMALLEST_STEP, LARGEST_STEP = 1e-100, 1e100


@part()
def steer(tuning: Vector, acceptance: float) -> None:
    """A Robbins-Monro step on the log step size.

    The gain falls only when the error changes sign (Kesten's rule), so a step size that is far off
    keeps moving fast, and one that is right settles within a few dozen draws.
    """
    if tuning[ADAPTING]:
        error = acceptance - tuning[GOAL]
        if error * tuning[ERROR] < 0:
            tuning[CROSSINGS] += 1
        tuning[ERROR] = error
        step = tuning[STEP] * math.exp(GAIN * error / (1 + tuning[CROSSINGS]))
        tuning[STEP] = min(max(step, SMALLEST_STEP), LARGEST_STEP)
