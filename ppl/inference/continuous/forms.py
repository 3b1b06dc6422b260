"""Choosing between the centred and the non-centred form of a hierarchy.

A latent with a random scale makes a funnel as it is written, unless the data pin it down. Written
as location + scale × standard draw, it makes one if they do. A short pilot run tells which.
"""

import math
from collections.abc import Callable

import numpy as np

from ppl.compiler.program import Program
from ppl.errors import ModelError
from ppl.inference.continuous.metric import quiet_algebra, squares
from ppl.inference.continuous.sampler import TapeSampler
from ppl.kernels.continuous.target import EVALUATED

PILOT_WARMUP, PILOT_DRAWS, STRIDE = 80, 120, 20
PILOT_DEPTH = 7
GOOD_ENOUGH = 20.0  # gradients for each effective draw in one dimension; no other form is tried
MARGIN = 2.0  # by which the centred form must win: a short run seldom meets its funnel's neck


def better_form(written: Program, standardise: Callable[[], Program]) -> Program:
    """A program with funnels, or the one that `standardise` gives, whichever mixes better."""
    try:
        standard = standardise()
        cost = pilot_cost(standard, math.inf)
        good = cost < GOOD_ENOUGH * standard.dimension**0.25
        if good or pilot_cost(written, 2 * cost * PILOT_DRAWS) * MARGIN > cost:
            return standard
    except ModelError:
        pass  # the run itself meets any fault of the model, and reports it as it was written
    return written


def pilot_sampler(program: Program) -> TapeSampler:
    if program.rough is None:
        from ppl.inference.nuts import NutsSampler

        return NutsSampler(program, max_depth=PILOT_DEPTH)
    from ppl.inference.metropolis import SliceSampler

    return SliceSampler(program)


@quiet_algebra()
def pilot_cost(program: Program, budget: float) -> float:
    """Evaluations for each effective draw of the slowest coordinate; infinite past the budget."""
    if program.held is not None:
        from ppl.inference.opaque.sampler import typical_rest

        if not (program := typical_rest(program)).dimension:
            return 0.0
    sampler = pilot_sampler(program)
    chain = sampler.init(np.random.default_rng(0), PILOT_WARMUP)
    counts = chain.held.counts
    while chain.done < chain.warmup and counts[EVALUATED] < budget:
        sampler.warm(chain, STRIDE)
    before, origin = counts[EVALUATED], chain.position.copy()
    mean, square, jump = np.zeros((3, len(origin)))
    for _ in range(PILOT_DRAWS // STRIDE):
        if counts[EVALUATED] >= budget:
            return math.inf
        offsets = sampler.keep(chain, STRIDE).positions - origin
        mean += offsets.sum(axis=0) / PILOT_DRAWS
        square += squares(offsets) * STRIDE / PILOT_DRAWS
        jump += squares(np.diff(offsets, axis=0)) * STRIDE / PILOT_DRAWS
    # With autocorrelation r at lag 1, the mean squared jump is 2 (1 - r) variances.
    slack = 2 * (square - mean**2) / jump
    draws_each = np.maximum(2 * np.nan_to_num(slack, nan=math.inf).max() - 1, 1)
    return float(draws_each * (counts[EVALUATED] - before) / PILOT_DRAWS)
