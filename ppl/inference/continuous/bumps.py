"""Fitting a mixture of Student distributions to a posterior, by adaptive importance sampling.

Every round's draws are kept, and weighed against the mixture of all the rounds' proposals.
"""

from typing import NamedTuple

import numpy as np

from ppl.compiler.program import Program
from ppl.inference.continuous.chain import Chain, heights, target_of
from ppl.inference.continuous.metric import colour, dense, log_volume
from ppl.inference.continuous.relabelling import UNRANKED, Indices
from ppl.kernels.continuous import jumps
from ppl.kernels.continuous.jumps import Bumps
from ppl.kernels.continuous.metric import Metric
from ppl.kernels.continuous.target import Matrix, Vector

FEWEST_DRAWS, MOST_DRAWS, FIT_CELLS = 120, 1000, 1e7  # for a mode in a round; the last times price
MAX_ROUNDS, REFITS = 4, 6
CLOSE, HOPELESS = 0.6, 0.03  # effective draws for each draw, past which no more rounds are made
LEAST_SHARE = 0.15  # of the proposals, which are spread evenly over the bumps
LIGHT = 0.005  # the share of the posterior below which a bump may fit badly
REACHES = (3.5, 5.0, 7.0, 10.0)  # standard deviations out at which tails are probed
EXCESS, FAINT = 1.2, 10.0  # the most log weight to be gained there; a fall that leaves no mass
MOST_TAILS = 4  # that get a bump each
PIECES, MOST_SPLIT = 4, 8  # bumps for a skewed or bent mode; the most dimensions times modes


class Bump(NamedTuple):
    centre: Vector
    metric: Metric


class Fitted(NamedTuple):
    """A mixture, with the effective draws for each draw where it fits worst."""

    bumps: Bumps
    efficiency: float


class Pool:
    """Points at which the posterior's density is known, and the mixtures that proposed them."""

    def __init__(self, program: Program, chain: Chain) -> None:
        self.target, self.proposers = target_of(program, chain), list[Bumps]()
        self.positions, self.lps = np.empty((0, program.dimension)), np.empty(0)
        self.weights, self.log_evidence = np.empty(0), 0.0

    def draw(self, bumps: Bumps, count: int) -> None:
        """Add draws of each bump in turn."""
        size = self.positions.shape[1]
        positions, lps = np.empty((count, size)), np.empty(count)
        jumps.offers(self.target, bumps, np.empty(size), positions, lps)
        self.positions, self.lps = np.vstack([self.positions, positions]), np.append(self.lps, lps)
        self.proposers.append(bumps)
        proposed = np.logaddexp.reduce([weigh(each, self.positions)[0] for each in self.proposers])
        total = np.logaddexp.reduce(self.lps - proposed)
        self.weights, self.log_evidence = np.exp(self.lps - proposed - total), total - np.log(count)

    def split(self, bumps: Bumps) -> Matrix:
        """For each bump, its part of each point's weight."""
        return np.exp(weigh(bumps, self.positions)[1].T) * self.weights

    def efficiency(self, bumps: Bumps) -> float:
        ratios = np.exp(self.lps - self.log_evidence - weigh(bumps, self.positions)[0])
        parts = self.split(bumps)
        parts = parts[parts.sum(axis=1) > LIGHT]
        return float(np.nan_to_num(np.min(parts.sum(axis=1) / (parts @ ratios), initial=1.0)))


def weigh(bumps: Bumps, positions: Matrix) -> tuple[Vector, Matrix]:
    """A mixture's log density at each point, and each bump's log share of it."""
    count, size = positions.shape
    densities, shares = np.empty(count), np.empty((count, len(bumps.centres)))
    jumps.weigh_all(bumps, positions, np.empty(size), densities, shares)
    return densities, shares


def mixture(parts: list[Bump], masses: Vector | None = None) -> Bumps:
    """Bumps whose tails are as heavy as they can be without wasting draws in so many dimensions."""
    centres, metrics = zip(*parts, strict=True)
    even = np.full(len(parts), 1 / len(parts))
    weights = even if masses is None else (1 - LEAST_SHARE) * masses + LEAST_SHARE * even
    scales, directions, stretches = map(np.array, zip(*metrics, strict=True))
    volumes = np.array([log_volume(metric) for metric in metrics])
    freedom = 2 * len(centres[0]) - 2
    arrays = np.array(centres), scales, directions, stretches, np.log(weights), volumes
    return Bumps(*arrays, max(freedom, 4), UNRANKED)


def fit_bumps(
    program: Program, chain: Chain, parts: list[Bump], rng: np.random.Generator, rising: Indices
) -> Fitted:
    """A mixture that starts with a bump for each mode, fitted where `rising` is in order."""
    pool, modes, first = Pool(program, chain), len(parts), parts[0]
    each = min(max(int(FIT_CELLS / chain.price), FEWEST_DRAWS), MOST_DRAWS)
    # A lone mode with too many dimensions to split must be nearly normal as it is.
    rounds = MAX_ROUNDS if modes > 1 or program.dimension <= MOST_SPLIT else 1
    for turn in range(rounds):
        pool.draw(mixture(parts)._replace(rising=rising), each * modes)
        if not np.isfinite(pool.log_evidence):  # every draw was out of order, or had no weight
            return Fitted(mixture(parts), 0.0)
        bumps = mixture(parts, pool.split(mixture(parts)).sum(axis=1))
        fitted = Fitted(bumps, pool.efficiency(bumps))
        may_split = modes * program.dimension <= MOST_SPLIT and len(parts) == modes
        unsure = may_split and each < MOST_DRAWS  # so few draws may have missed a long tail
        if turn == rounds - 1 or not HOPELESS < fitted.efficiency < CLOSE + unsure * 0.25:
            break
        if may_split and turn:
            parts = [
                piece
                for each in zip(parts, pool.split(bumps), strict=True)
                for piece in pieces(*each, pool.positions, rng)
            ]
        parts = refitted(pool, parts)
    if modes > 1 or not fitted.efficiency:
        return fitted
    whole = matched(first, pool.weights, pool.positions)
    tails = long_tails(program, chain, pool, whole, bumps, rng)
    if 0 < len(tails) <= MOST_TAILS:
        axes = colour(whole.metric, np.eye(program.dimension))
        more = [Bump(whole.centre + 2 * tail, dense(np.vstack([axes, tail]))) for tail in tails]
        bumps = mixture(parts + more, np.append(np.exp(bumps.log_weights), np.zeros(len(tails))))
        tails = long_tails(program, chain, pool, whole, bumps, rng)
    return Fitted(bumps, 0.0 if len(tails) else fitted.efficiency)


def long_tails(
    program: Program, chain: Chain, pool: Pool, whole: Bump, bumps: Bumps, rng: np.random.Generator
) -> Matrix:
    """A step of one standard deviation along each way in which the posterior outlasts the mixture.

    Jumps would seldom get there, and then stick. Typical points are moved out to both ends of each
    coordinate, with the other coordinates following as they do on average.
    """
    size = program.dimension
    axes, which = colour(whole.metric, np.eye(size)), np.tile(np.arange(size), 2)
    covariance = axes.T @ axes
    spreads = np.repeat([1, -1], size) * np.sqrt(covariance.diagonal()[which])
    steps, picks = (
        covariance[which] / spreads[:, None],
        rng.choice(len(pool.lps), 2 * size, p=pool.weights),
    )
    near = pool.positions[picks]
    out = (near - whole.centre)[np.arange(2 * size), which] / spreads
    ratios = pool.lps[picks] - weigh(bumps, near)[0]
    left, long = np.arange(2 * size), np.zeros(2 * size, bool)
    for reach in REACHES:
        far = near[left] + steps[left] * (reach - out[left, None])
        lps = heights(program, chain, far)
        matters = lps > pool.lps[picks[left]] - FAINT
        long[left] |= matters & (lps - weigh(bumps, far)[0] > ratios[left] + EXCESS)
        left = left[matters]
    found: Matrix = steps[long]
    return found


def pieces(whole: Bump, weights: Vector, positions: Matrix, rng: np.random.Generator) -> list[Bump]:
    """Narrower bumps at some of a bump's weighted points."""
    centres = rng.choice(positions, PIECES, p=weights / weights.sum())
    return [Bump(at, whole.metric._replace(scale=0.7 * whole.metric.scale)) for at in centres]


def refitted(pool: Pool, parts: list[Bump]) -> list[Bump]:
    """Some steps of expectation maximisation, each held near the bumps that it began with."""
    fits, bumps = parts, mixture(parts)
    for _ in range(REFITS if len(parts) > 1 else 1):
        split = pool.split(bumps)
        fits = [matched(*each, pool.positions) for each in zip(parts, split, strict=True)]
        bumps = mixture(fits, split.sum(axis=1))
    return fits


def matched(old: Bump, weights: Vector, positions: Matrix) -> Bump:
    """A bump moved towards the moments of weighted points, as far as their number warrants."""
    size, weights = len(old.centre), weights / weights.sum()
    effective = 1 / (weights @ weights)
    if not effective > 1:
        return old
    trust = effective / (effective + size * (size + 3) / 2)
    centre = old.centre + effective / (effective + size) * (weights @ positions - old.centre)
    seen = np.sqrt(trust * weights)[:, None] * (positions - centre)
    kept = np.sqrt(1 - trust) * colour(old.metric, np.eye(size))
    return Bump(centre, dense(np.vstack([seen, kept])))
