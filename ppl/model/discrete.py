"""Distributions of Booleans and whole numbers."""

import math
from typing import Any

import numpy as np

from ppl.errors import BadType
from ppl.model.distribution import Rng, Shape, ShapeLike
from ppl.model.special import special, stats
from ppl.model.supports import (
    CHANCE,
    COUNT,
    EXTENDED,
    INTEGER,
    NOT_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    WEIGHTS,
    Integers,
    Support,
)
from ppl.model.tails import log_beta_tail, log_gamma_tail
from ppl.model.univariate import Univariate
from ppl.model.values import everywhere

HUGE = 2.0**62  # counts beyond this are floats, as NumPy's integers cannot hold them


def _count(x: Any) -> Any:
    return np.clip(np.floor(x), 0, 2.0**53)


def _poisson(rng: Rng, size: Shape | None, rate: Any) -> Any:
    if everywhere(fits := rate < HUGE):
        return rng.poisson(rate, size)
    near = np.rint(rate + np.sqrt(rate) * rng.standard_normal(size))
    return np.where(fits, rng.poisson(np.minimum(rate, HUGE), size), near)


def _log_tail(x: Any, upper: bool, tail: Any, low: Any, high: Any) -> Any:
    """A log `tail` that holds from `low` to just under `high`, and is all or nothing beyond."""
    before, after = (0.0, -math.inf) if upper else (-math.inf, 0.0)
    return np.where(x < low, before, np.where(x >= high, after, tail))


class Discrete[T](Univariate[T]):
    """A distribution of whole numbers."""

    kind = "int"
    continuous = False


class Flip(Discrete[bool]):
    """A coin that is True with probability `p`, or with log odds `logit`.

    >>> coin = ppl.Flip(logit=0)
    >>> ppl.exact(coin).prob(coin)
    0.5
    """

    parameters = (("p", PROBABILITY),)
    kind = "bool"
    by_logit = False

    def __init__(
        self, p: Any = None, *, logit: Any = None, shape: ShapeLike = None, name: str | None = None
    ) -> None:
        if (p is None) == (logit is None):
            raise BadType(f"{name or 'Flip'} takes either a probability or `logit=`.")
        if p is None:
            self.by_logit, self.parameters, p = True, (("logit", EXTENDED),), logit
        super().__init__(p, shape=shape, name=name)

    @property
    def family(self) -> Any:
        return super().family, self.by_logit

    def support(self, p: Any) -> Support:
        return Integers(0, 1)

    def log_density(self, x: Any, p: Any) -> Any:
        if self.by_logit:
            return special.log_expit((2 * x - 1) * p)
        return np.log((1 - x) + (2 * x - 1) * p)

    def _chance(self, p: Any) -> Any:
        return special.expit(p) if self.by_logit else p

    def draw(self, rng: Rng, size: Shape | None, p: Any) -> Any:
        return rng.random(size) < self._chance(p)

    def scipy(self, p: Any) -> tuple[Any, ...]:
        return stats.bernoulli, self._chance(p)


class Select(Discrete[int]):
    """An index from 0, chosen in proportion to `weights`.

    The weights are a list of numbers or models, or a vector-valued model.

    >>> door = ppl.Select([1, 1, 2])
    >>> ppl.exact(door).prob(door, 2)
    0.5
    """

    parameters = (("weights", WEIGHTS),)

    def __init__(self, weights: Any, *, shape: ShapeLike = None, name: str | None = None) -> None:
        super().__init__(weights, shape=shape, name=name)

    def support(self, weights: Any) -> Support:
        return Integers(0, weights.shape[-1] - 1)

    def log_density(self, x: Any, weights: Any) -> Any:
        if isinstance(x, int | float | np.ndarray | np.generic):
            x = np.clip(x, 0, weights.shape[-1] - 1).astype(np.int64)
        logs = np.log(weights / np.sum(weights, axis=-1, keepdims=True))
        if weights.ndim == 1 and (isinstance(x, np.generic) or not isinstance(logs, np.ndarray)):
            return logs[x]
        if weights.ndim == 1:
            return np.take(logs, x)
        batch = np.broadcast_shapes(x.shape, weights.shape[:-1])
        logs = np.broadcast_to(logs, (*batch, weights.shape[-1]))
        return np.take_along_axis(logs, np.broadcast_to(x, batch)[..., None], axis=-1)[..., 0]

    def draw(self, rng: Rng, size: Shape | None, weights: Any) -> Any:
        edges = np.cumsum(weights, axis=-1)
        darts = rng.random(size) * edges[..., -1]
        if edges.ndim == 1:
            return edges.searchsorted(darts, side="right")
        return np.sum(edges <= darts[..., None], axis=-1)


class DiscreteUniform(Discrete[int]):
    """A whole number from `low` to `high`, both included.

    >>> ppl.DiscreteUniform(1, 6)
    DiscreteUniform(1, 6)
    """

    parameters = (("low", INTEGER), ("high", INTEGER))

    def __init__(
        self, low: Any, high: Any, *, shape: ShapeLike = None, name: str | None = None
    ) -> None:
        super().__init__(low, high, shape=shape, name=name)

    def support(self, low: Any, high: Any) -> Support:
        return Integers(low, high)

    def log_density(self, x: Any, low: Any, high: Any) -> Any:
        return 0 * x - np.log(high - low + 1)

    def draw(self, rng: Rng, size: Shape | None, low: Any, high: Any) -> Any:
        return rng.integers(np.int64(low), np.int64(high), size, endpoint=True)

    def scipy(self, low: Any, high: Any) -> tuple[Any, ...]:
        return stats.randint, low, high + 1

    def consistent(self, low: Any, high: Any) -> tuple[Any, str]:
        return low <= high, "low must not be above high"


class Binomial(Discrete[int]):
    """The successes in `n` trials that each succeed with probability `p`.

    >>> ppl.Binomial(10, 0.5)
    Binomial(10, 0.5)
    """

    parameters = (("n", COUNT), ("p", PROBABILITY))

    def __init__(self, n: Any, p: Any, *, shape: ShapeLike = None, name: str | None = None) -> None:
        super().__init__(n, p, shape=shape, name=name)

    def support(self, n: Any, p: Any) -> Support:
        return Integers(0, n)

    def log_density(self, x: Any, n: Any, p: Any) -> Any:
        ways = -special.betaln(x + 1, n - x + 1) - np.log1p(n)
        return ways + special.xlogy(x, p) + special.xlog1py(n - x, -p)

    def draw(self, rng: Rng, size: Shape | None, n: Any, p: Any) -> Any:
        return rng.binomial(np.int64(n), p, size)

    def log_tail(self, x: Any, upper: bool, n: Any, p: Any) -> Any:
        k = np.clip(np.floor(x), 0, n - 1)
        tail = log_beta_tail(k + 1, n - k, p) if upper else log_beta_tail(n - k, k + 1, 1 - p)
        return _log_tail(x, upper, tail, 0, n)

    def scipy(self, n: Any, p: Any) -> tuple[Any, ...]:
        return stats.binom, n, p


class Poisson(Discrete[int]):
    """A count of independent events, with mean `rate`.

    >>> ppl.Poisson(3)
    Poisson(3)
    """

    parameters = (("rate", NOT_NEGATIVE),)

    def __init__(self, rate: Any, *, shape: ShapeLike = None, name: str | None = None) -> None:
        super().__init__(rate, shape=shape, name=name)

    def support(self, rate: Any) -> Support:
        return Integers(0)

    def log_density(self, x: Any, rate: Any) -> Any:
        return special.xlogy(x, rate) - rate - special.gammaln(x + 1)

    def draw(self, rng: Rng, size: Shape | None, rate: Any) -> Any:
        return _poisson(rng, size, rate)

    def log_tail(self, x: Any, upper: bool, rate: Any) -> Any:
        return _log_tail(x, upper, log_gamma_tail(_count(x) + 1, rate, not upper), 0, math.inf)

    def scipy(self, rate: Any) -> tuple[Any, ...]:
        return stats.poisson, rate


class Geometric(Discrete[int]):
    """The trials up to and including the first success, which has probability `p`.

    >>> ppl.Geometric(0.5)
    Geometric(0.5)
    """

    parameters = (("p", CHANCE),)

    def __init__(self, p: Any, *, shape: ShapeLike = None, name: str | None = None) -> None:
        super().__init__(p, shape=shape, name=name)

    def support(self, p: Any) -> Support:
        return Integers(1)

    def log_density(self, x: Any, p: Any) -> Any:
        return np.log(p) + special.xlog1py(x - 1, -p)

    def draw(self, rng: Rng, size: Shape | None, p: Any) -> Any:
        if everywhere(p > 50 / HUGE):
            return rng.geometric(p, size)
        return np.floor(rng.standard_exponential(size) / -np.log1p(-p)) + 1

    def log_tail(self, x: Any, upper: bool, p: Any) -> Any:
        above = special.xlog1py(_count(x), -p)
        return _log_tail(x, upper, above if upper else np.log(-np.expm1(above)), 1, math.inf)

    def scipy(self, p: Any) -> tuple[Any, ...]:
        return stats.geom, p


class NegativeBinomial(Discrete[int]):
    """A count with this `mean` and variance `mean + mean**2 / dispersion`.

    >>> ppl.NegativeBinomial(4, 2)
    NegativeBinomial(4, 2)
    """

    parameters = (("mean", NOT_NEGATIVE), ("dispersion", POSITIVE))

    def __init__(
        self, mean: Any, dispersion: Any, *, shape: ShapeLike = None, name: str | None = None
    ) -> None:
        super().__init__(mean, dispersion, shape=shape, name=name)

    def support(self, mean: Any, dispersion: Any) -> Support:
        return Integers(0)

    def log_density(self, x: Any, mean: Any, dispersion: Any) -> Any:
        ways = -special.betaln(x + 1, dispersion) - np.log(x + dispersion)
        failures = special.xlogy(x, mean / (mean + dispersion))
        return ways + failures - dispersion * np.log1p(mean / dispersion)

    def draw(self, rng: Rng, size: Shape | None, mean: Any, dispersion: Any) -> Any:
        return _poisson(rng, size, rng.gamma(dispersion, mean / dispersion, size))

    def log_tail(self, x: Any, upper: bool, mean: Any, dispersion: Any) -> Any:
        k, total = _count(x) + 1, mean + dispersion
        shape = (k, dispersion, mean / total) if upper else (dispersion, k, dispersion / total)
        return _log_tail(x, upper, log_beta_tail(*shape), 0, math.inf)

    def scipy(self, mean: Any, dispersion: Any) -> tuple[Any, ...]:
        return stats.nbinom, dispersion, dispersion / (mean + dispersion)
