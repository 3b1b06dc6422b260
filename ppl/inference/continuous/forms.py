"""Choosing between the centred and the non-centred form of a hierarchy.

A latent with a random scale makes a funnel as it is written, unless the data pin it down. Written
as location + scale × standard draw, it makes one if they do. A short pilot run tells which.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.compiler.program import Program
from ppl.errors import ModelError
from ppl.inference.continuous.approach import gradients_at
from ppl.inference.continuous.metric import quiet_algebra, squares
from ppl.inference.continuous.price import price_of
from ppl.inference.continuous.sampler import TapeSampler
from ppl.kernels.continuous.target import EVALUATED, Vector
from ppl.model.core import Model

PILOT_WARMUP, PILOT_DRAWS, STRIDE = 80, 120, 20
PILOT_DEPTH = 7
GOOD_ENOUGH = 20.0  # gradients for each effective draw in one dimension; no other form is tried
PINNED = 5.0  # the precision of a standard draw above which its centred form is tried
DEAR = 2.0  # and so it is if a gradient of the standard form costs so many times more
STEP_PRICE = 2000  # of a step besides its gradient, in cells
MARGIN = 2.0  # by which the centred form must win: a short run seldom meets its funnel's neck


class Form(NamedTuple):
    """A program, and the funnels that it writes by standard draws."""

    program: Program
    standardised: Sequence[Model[Any]]


def better_form(written: Program, lowered: Callable[..., Program]) -> Form:
    """The form of a program with funnels that mixes best. `lowered` takes `centred=`."""
    try:
        best = Form(lowered(centred=False), written.funnels)
        cost, squared_slopes = pilot(best.program, math.inf)
        held = pinned(best.program, squared_slopes)
        price = price_of(best.program.tape)
        dear = price > DEAR * price_of(written.tape) + STEP_PRICE
        if cost < GOOD_ENOUGH * best.program.dimension**0.25 and not (held or dear):
            return best
        rivals = [(Form(written, ()), MARGIN)]
        if held and (rest := [model for model in written.funnels if model not in held]):
            rivals.insert(0, (Form(lowered(centred=held), rest), 1.0))
        for rival, margin in rivals:
            weight = (price_of(rival.program.tape) + STEP_PRICE) / (price + STEP_PRICE)
            if (found := margin * weight * pilot(rival.program, 2 * cost * PILOT_DRAWS)[0]) <= cost:
                best, cost = rival, found
        return best
    except ModelError:  # the run itself meets any fault of the model, and reports it as written
        return Form(written, ())


def pinned(standard: Program, squared_slopes: Vector) -> set[Model[Any]]:
    """The funnels that the data pin down. Those with the same scale go together.

    A standard normal's mean squared slope is 1, and the information in the data adds to that.
    """
    groups = defaultdict(list)
    for model in standard.funnels if len(squared_slopes) == standard.dimension else ():
        groups[model.args[-1]].append(model)
    held = set()
    for group in groups.values():
        places = [standard.slots.get(model, slice(0)) for model in group]
        found = np.concatenate([squared_slopes[place] for place in places])
        if 2 * np.count_nonzero(found > PINNED) > len(found):
            held.update(group)
    return held


def pilot_sampler(program: Program) -> TapeSampler:
    if program.rough is None:
        from ppl.inference.nuts import NutsSampler

        return NutsSampler(program, max_depth=PILOT_DEPTH)
    from ppl.inference.metropolis import SliceSampler

    return SliceSampler(program)


@quiet_algebra()
def pilot(program: Program, budget: float) -> tuple[float, Vector]:
    """Evaluations for each effective draw of the slowest coordinate, infinite past the budget; and
    the mean square of each entry of the gradient.
    """
    if program.held is not None:
        from ppl.inference.opaque.sampler import typical_rest

        if not (program := typical_rest(program)).dimension:
            return 0.0, np.empty(0)
    sampler = pilot_sampler(program)
    chain = sampler.init(np.random.default_rng(0), PILOT_WARMUP)
    counts = chain.held.counts
    while chain.done < chain.warmup and counts[EVALUATED] < budget:
        sampler.warm(chain, STRIDE)
    before, origin = counts[EVALUATED], chain.position.copy()
    mean, square, jump = np.zeros((3, len(origin)))
    for _ in range(PILOT_DRAWS // STRIDE):
        if counts[EVALUATED] >= budget:
            return math.inf, np.empty(0)
        positions = sampler.keep(chain, STRIDE).positions
        offsets = positions - origin
        mean += offsets.sum(axis=0) / PILOT_DRAWS
        square += squares(offsets) * STRIDE / PILOT_DRAWS
        jump += squares(np.diff(offsets, axis=0)) * STRIDE / PILOT_DRAWS
    # With autocorrelation r at lag 1, the mean squared jump is 2 (1 - r) variances.
    slack = 2 * (square - mean**2) / jump
    draws_each = np.maximum(2 * np.nan_to_num(slack, nan=math.inf).max() - 1, 1)
    cost = float(draws_each * (counts[EVALUATED] - before) / PILOT_DRAWS)
    return cost, squares(gradients_at(program, chain, positions))
