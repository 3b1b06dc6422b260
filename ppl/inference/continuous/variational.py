"""Fitting a normal distribution to a posterior, by Adam on the evidence lower bound (ELBO).

The parameters are measured in the white coordinates of a short pilot run, so that one learning
rate suits every model, however it is scaled.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import softmax

from ppl.compiler.program import Program
from ppl.errors import BadValue, LimitExceeded, Unsupported
from ppl.inference.continuous.chain import Chain, Guide, explain_failure, heights, target_of
from ppl.inference.continuous.metric import colour, log_volume, quiet_algebra, stretch
from ppl.inference.continuous.peaks import MAX_SEARCHED, SLIGHT, Mode, search
from ppl.inference.continuous.sampler import MAX_EXPLAINED
from ppl.inference.nuts import NutsSampler, require_gradient
from ppl.inference.sampler import Sampler
from ppl.kernels.continuous.target import FAILED, Matrix, Vector, slopes
from ppl.structure.draws import Batch

MAX_STEPS = 20_000
MAX_FULL_RANK = 2_000  # dimensions
PILOTS, PILOT_DRAWS = 4, 60
MISSED = 0.01  # the share of the mass in other modes that condemns a fit
APART = 4.0  # summed standard deviations between pilot runs in different modes
PAIRS = 4  # of mirrored draws in each step
FIRST_RATE, FIRST_ROUND = 0.1, 50
FIRST_SPREAD = 0.5  # of the fit, against the pilot's
SETTLED = 0.02  # the change between rounds, in standard deviations, at which the fit has converged
MOMENTUM, MEMORY = 0.9, 0.99  # Adam's decay rates


class MeanField:
    """Independent coordinates. The parameters are the logs of their relative scales."""

    def __init__(self, chain: Chain) -> None:
        metric = chain.metric
        shrink = 1 + (np.expm1(-2 * np.log1p(metric.stretch)) @ metric.directions**2)
        self.scale = metric.scale / np.sqrt(shrink)  # of each coordinate, with the others fixed
        self.start = np.full(len(self.scale), math.log(FIRST_SPREAD))
        self.pace = np.ones(len(self.scale))

    def spread(self, parameters: Vector, noise: Matrix) -> tuple[Matrix, float]:
        """Standard normal rows as offsets in position, and the log determinant of that map."""
        scale = self.scale * np.exp(parameters)
        return noise * scale, float(np.log(scale).sum())

    def gradient(self, parameters: Vector, noise: Matrix, gradients: Matrix) -> Vector:
        """The ELBO's gradient, without the score term, so that it vanishes at an exact fit."""
        pull = gradients * self.scale * np.exp(parameters) + noise
        result: Vector = (pull * noise).mean(axis=0)
        return result


class FullRank:
    """Any covariance. The parameters are a Cholesky factor's entries, the diagonal ones as logs."""

    def __init__(self, chain: Chain) -> None:
        self.metric, self.size = chain.metric, len(chain.position)
        self.volume = log_volume(self.metric)
        self.lower = np.tril_indices(self.size)
        self.diagonal = self.lower[0] == self.lower[1]
        self.start = self.diagonal * math.log(FIRST_SPREAD)
        self.pace = np.where(self.diagonal, 1, self.size**-0.5)

    def factor(self, parameters: Vector) -> Matrix:
        factor = np.zeros((self.size, self.size))
        factor[self.lower] = parameters
        np.fill_diagonal(factor, np.exp(parameters[self.diagonal]))
        return factor

    def spread(self, parameters: Vector, noise: Matrix) -> tuple[Matrix, float]:
        offsets = colour(self.metric, noise @ self.factor(parameters).T)
        return offsets, self.volume + float(parameters[self.diagonal].sum())

    def gradient(self, parameters: Vector, noise: Matrix, gradients: Matrix) -> Vector:
        factor = self.factor(parameters)
        own = solve_triangular(factor, noise.T, trans="T", lower=True, check_finite=False)
        pull = stretch(self.metric, gradients * self.metric.scale).T + own
        result: Vector = (pull @ noise)[self.lower] / len(noise)
        result[self.diagonal] *= factor.diagonal()
        return result


FAMILIES: dict[str, type[MeanField | FullRank]] = {"meanfield": MeanField, "fullrank": FullRank}


@dataclass(eq=False)
class Fit:
    """An optimisation under way. Parameters are the mean's white offset, and then the family's."""

    rng: np.random.Generator
    chain: Chain
    centre: Vector
    family: MeanField | FullRank
    parameters: Vector
    best: Vector  # the mean of the parameters over the last whole round
    moments: Matrix  # Adam's first and second, and the sum of the parameters over this round
    alone: bool  # no other mode that counts was found
    rate: float = FIRST_RATE
    round_length: int = FIRST_ROUND
    round_start: int = 0
    converged: bool = False
    elbo: list[float] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return self.converged or len(self.elbo) >= MAX_STEPS


class Pilot(NamedTuple):
    """A short run, with roughly the log mass of the mode that it found."""

    log_mass: float
    chain: Chain
    centre: Vector
    spread: Vector


class Optimiser:
    """ADVI (Kucukelbir and others, 2017), as `init` plus `advance`."""

    def __init__(self, program: Program, family: str = "meanfield") -> None:
        if not isinstance(family, str) or family not in FAMILIES:
            raise BadValue(f'family is {family!r}. Choose "meanfield" or "fullrank".')
        require_gradient(program, "ADVI")
        if len(program.integers.low):
            raise Unsupported(
                f"{program.integers.models[0].label} takes whole values that cannot be summed out, "
                'so ADVI has no gradient to follow. Use ppl.sample with method="auto".'
            )
        if family == "fullrank" and program.dimension > MAX_FULL_RANK:
            raise LimitExceeded(
                f"A full-rank fit takes at most {MAX_FULL_RANK:,} continuous values, but there are "
                f'{program.dimension:,}. Use family="meanfield", or ppl.sample.'
            )
        self.program, self.family, self.pilot = program, family, NutsSampler(program)
        self.plan = (self.pilot.plan[0]._replace(method="advi", reason=f"a {family} normal fit"),)

    @quiet_algebra()
    def init(self, rng: np.random.Generator) -> Fit:
        """A narrow fit at the centre of the pilot run that finds the most mass."""
        pilot, modes = self.pilot, list[Mode]()
        pilot.guide = None
        if self.program.dimension <= MAX_SEARCHED:
            modes = search(self.program, pilot.init(rng, 0), rng).modes
        pilot.guide = Guide(modes[0].peak.position[None], np.empty(0)) if modes else None
        runs = sorted(map(self.scout, rng.spawn(PILOTS)), key=lambda run: -run.log_mass)
        shares = softmax([mode.log_mass for mode in modes] or [0.0])
        divided = not modes and any(self.is_rival(runs[0], run) for run in runs[1:])
        _, chain, centre, _ = runs[0]
        family = FAMILIES[self.family](chain)
        start = np.concatenate([np.zeros(len(centre)), family.start])
        moments, alone = np.zeros((3, len(start))), shares[0] > 1 - MISSED and not divided
        return Fit(rng, chain, centre, family, start, start.copy(), moments, bool(alone))

    def scout(self, rng: np.random.Generator) -> Pilot:
        chain = self.pilot.init(rng, PILOT_DRAWS)
        while chain.done < chain.warmup:
            draws = self.pilot.warm(chain, PILOT_DRAWS)
        mass = float(draws.stats[0].mean()) + log_volume(chain.metric)
        return Pilot(mass, chain, draws.positions.mean(axis=0), draws.positions.std(axis=0))

    def is_rival(self, best: Pilot, other: Pilot) -> bool:
        """Whether a run ended beyond a valley from the best one, and not far below it."""
        middle = heights(self.program, best.chain, (best.centre + other.centre)[None] / 2)[0]
        typical = other.log_mass - log_volume(other.chain.metric)
        far = np.abs(other.centre - best.centre) > APART * (other.spread + best.spread)
        close = other.log_mass > best.log_mass - SLIGHT - len(far)
        return bool(close and far.any() and middle < typical - SLIGHT)

    def look(
        self, fit: Fit, parameters: Vector, noise: Matrix
    ) -> tuple[Matrix, Vector, Vector, Matrix]:
        """Draws of a fit: positions, log densities in the model and in the fit, and gradients."""
        size, chain = len(fit.centre), fit.chain
        offsets, volume = fit.family.spread(parameters[size:], noise)
        positions = fit.centre + colour(chain.metric, parameters[None, :size]) + offsets
        lps, gradients = np.empty(len(noise)), np.empty_like(positions)
        failed = chain.held.counts[FAILED]
        slopes(target_of(self.program, chain), positions, lps, gradients)
        if chain.held.counts[FAILED] > failed and chain.explained < MAX_EXPLAINED:
            explain_failure(self.program, chain)
        own = -0.5 * (np.square(noise).sum(axis=1) + size * math.log(2 * math.pi)) - volume
        return positions, lps, own, gradients

    @quiet_algebra()
    def advance(self, fit: Fit, steps: int) -> None:
        """Take at most this many steps of Adam. It stops by itself once `fit.finished`."""
        size = len(fit.centre)
        pace = np.concatenate([np.ones(size), fit.family.pace])
        first, second, total = fit.moments
        for _ in range(steps):
            if fit.finished:
                return
            gradient = self.estimate(fit)
            count = len(fit.elbo)
            first += (1 - MOMENTUM) * (gradient - first)
            second += (1 - MEMORY) * (gradient**2 - second)
            size_of_step = np.sqrt(second / (1 - MEMORY**count)) + 0.1
            fit.parameters += fit.rate / (1 - MOMENTUM**count) * pace * first / size_of_step
            total += fit.parameters
            if count == fit.round_start + fit.round_length:
                end_round(fit)

    def estimate(self, fit: Fit) -> Vector:
        """Record an estimate of the ELBO, and return one of its gradient."""
        size, metric = len(fit.centre), fit.chain.metric
        noise = fit.rng.standard_normal((PAIRS, size))
        noise = np.concatenate([noise, -noise])
        _, lps, own, gradients = self.look(fit, fit.parameters, noise)
        fit.elbo.append(float((lps - own).mean()))
        of_mean = stretch(metric, gradients.mean(axis=0, keepdims=True) * metric.scale)[0]
        rest = fit.family.gradient(fit.parameters[size:], noise, gradients)
        gradient = np.concatenate([of_mean, rest])
        if np.isfinite(fit.elbo[-1] + gradient @ gradient):
            return gradient
        return np.concatenate([np.zeros(size), np.sign(fit.family.start)])  # too wide: narrow it


class FitSampler(Sampler[np.random.Generator]):
    """Independent draws of a fit as it stands. "log_ratio" is their log importance weight."""

    independent = True

    def __init__(self, program: Program, optimiser: Optimiser, fit: Fit) -> None:
        self.read, self.optimiser, self.fit = program.read, optimiser, fit
        self.columns, self.plan = program.columns, optimiser.plan

    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> Any:
        return rng

    def advance(self, state: np.random.Generator, n: int) -> Batch:
        noise = state.standard_normal((n, len(self.fit.centre)))
        with quiet_algebra():
            positions, lps, own, _ = self.optimiser.look(self.fit, self.fit.best, noise)
        return Batch(self.read(positions, None), {"lp": lps, "log_ratio": lps - own})


def end_round(fit: Fit) -> None:
    """Average a round. Once the ELBO stops rising, slow down, and stop if the fit is still."""
    mean = fit.moments[2] / fit.round_length
    change, size = np.abs(mean - fit.best), len(fit.centre)
    recent = np.array(fit.elbo[fit.round_start :])
    earlier = fit.elbo[max(0, fit.round_start - fit.round_length // 2) : fit.round_start]
    error = 3 * recent.std() / math.sqrt(len(recent))
    if earlier and not recent.mean() > np.mean(earlier) + error + 1e-3:
        still = max(change[:size].max() / 2, math.sqrt(np.square(change[size:]).mean())) < SETTLED
        fit.converged = bool(still and np.isfinite(recent).all())
        fit.rate, fit.round_length = 0.6 * fit.rate, int(1.5 * fit.round_length)
    fit.best, fit.moments[2], fit.round_start = mean, 0.0, len(fit.elbo)
