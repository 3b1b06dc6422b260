"""Moves of the inputs of a program's calls. None needs the functions to be smooth."""

import math
from collections.abc import Callable

import numpy as np

from ppl.inference.opaque.calling import Caller
from ppl.kernels.continuous.target import Matrix, Vector

WIDTH = 3.0  # of a slice, in standard deviations
MAX_STEPS_OUT, MAX_SHRINKS = 6, 60
FREEDOM = 5.0  # the degrees of freedom of the fitted Student t that proposes independently
WIDEST = 4.0  # the power of ten that a slice of the prior spans at most
SURE = 4.0  # standard errors by which a slope must differ from zero, among many


class Walker:
    """A chain's position, and a linear fit to its draws that shapes the proposals.

    A row of `axes` is a step of one standard deviation in the inputs, with the step that the free
    positions tend to take along with it. `white` turns offsets of the inputs into such steps.
    """

    def __init__(self, caller: Caller, rng: np.random.Generator, position: Vector) -> None:
        self.caller, self.rng, self.position = caller, rng, position
        self.inputs, self.free = caller.held.inputs, caller.held.free
        size = len(self.inputs)
        self.lp = caller.density(position)
        self.centre, self.white = position[self.inputs], np.eye(size)
        self.axes = np.zeros((size, len(position)))
        self.axes[np.arange(size), self.inputs] = 1
        self.step = 2.4 / math.sqrt(size)

    def fit(self, draws: Matrix) -> None:
        """Learn the spread of the inputs, and how the free positions follow them."""
        count = len(draws)
        centre = draws[:, self.inputs].mean(axis=0)
        offsets = draws[:, self.inputs] - centre
        spread = offsets.T @ offsets / count
        old = self.axes[:, self.inputs]
        spread += 1e-6 * old.T @ old
        if not np.isfinite(spread).all() or np.linalg.cond(_correlation(spread)) > 1e14:
            return
        factor = np.linalg.cholesky(spread)
        self.centre, self.white = centre, np.linalg.inv(factor)
        rest = draws[:, self.free] - draws[:, self.free].mean(axis=0)
        slopes = self.white @ offsets.T @ rest / count
        if 4 * len(self.free) > count:
            slopes *= np.abs(slopes) > SURE * rest.std(axis=0) / math.sqrt(count)
        self.axes[:, self.inputs], self.axes[:, self.free] = factor.T, slopes

    def _accept(self, proposal: Vector, correction: float = 0.0) -> bool:
        lp = self.caller.density(proposal)
        accepted = lp - self.lp + correction > -self.rng.exponential()
        if accepted:
            self.position, self.lp = proposal, lp
        return accepted

    def walk(self, rate: float) -> None:
        """A random-walk step, whose size adapts at some `rate`."""
        size = len(self.inputs)
        moved = self._accept(self.position + self.step * self.rng.normal(size=size) @ self.axes)
        self.step *= math.exp(rate * (moved - 0.23 - 0.2 / size))

    def leap(self) -> None:
        """A proposal from the fit, wherever the chain is."""
        rng, size = self.rng, len(self.inputs)
        here = self.white @ (self.position[self.inputs] - self.centre)
        there = rng.normal(size=size) * math.sqrt(FREEDOM / rng.chisquare(FREEDOM))
        tails = math.log((FREEDOM + there @ there) / (FREEDOM + here @ here))
        self._accept(self.position + (there - here) @ self.axes, (FREEDOM + size) / 2 * tails)

    def roam(self) -> None:
        """A proposal for one input under the terms that need no call. It can reach another mode."""
        if not self.caller.held.proper:
            return
        prior, axis = self.caller.prior, np.zeros(len(self.position))
        axis[self.rng.choice(self.inputs)] = 10 ** self.rng.uniform(0, WIDEST)
        before = prior(self.position)
        proposal, after = slice_along(prior, self.position, before, axis, 0, self.rng)
        self._accept(proposal.copy(), before - after)

    def sweep(self) -> None:
        """A slice along each axis, which finds its own scale."""
        for axis in self.axes:
            self.position, self.lp = slice_along(
                self.caller.density, self.position, self.lp, WIDTH * axis, MAX_STEPS_OUT, self.rng
            )


def slice_along(
    density: Callable[[Vector], float],
    position: Vector,
    lp: float,
    axis: Vector,
    steps_out: int,
    rng: np.random.Generator,
) -> tuple[Vector, float]:
    """Neal's slice sampler on a line: a new position, and its log density."""
    level, low = lp - rng.exponential(), -rng.random()
    high, left = low + 1, int(rng.integers(steps_out + 1))
    for _ in range(left):
        if not density(position + low * axis) > level:
            break
        low -= 1
    for _ in range(steps_out - left):
        if not density(position + high * axis) > level:
            break
        high += 1
    for _ in range(MAX_SHRINKS):
        at = low + (high - low) * rng.random()
        if level < (found := density(proposal := position + at * axis)) < math.inf:
            return proposal, found
        low, high = (at, high) if at < 0 else (low, at)
    return position, lp


def _correlation(spread: Matrix) -> Matrix:
    scale = np.sqrt(np.diag(spread))
    return spread / scale / scale[:, None]
