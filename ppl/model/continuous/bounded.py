"""Distributions over positive numbers, or over an interval."""

import math
from typing import Any

import numpy as np

from ppl.model.continuous.unbounded import LOG_2, Flat, log_cauchy, log_normal, log_student
from ppl.model.distribution import Rng, Shape, ShapeLike
from ppl.model.special import special, stats
from ppl.model.supports import POSITIVE, REAL, Interval, Support
from ppl.model.tails import log_beta_tail, log_gamma_tail, log_student_tail
from ppl.model.univariate import Univariate

TINY = float(np.finfo(float).tiny)  # a positive draw that underflows is held here


def _folded(log_above: Any, upper: bool) -> Any:
    """A tail of the absolute value, from the upper tail of a distribution symmetric about 0."""
    return log_above + LOG_2 if upper else np.log(np.abs(np.expm1(log_above + LOG_2)))


class Uniform(Univariate[Any]):
    """Any number from `low` to `high`, all equally likely.

    >>> ppl.Uniform(5, 15)
    Uniform(5, 15)
    """

    parameters = (("low", REAL), ("high", REAL))

    def __init__(
        self, low: Any, high: Any, *, shape: ShapeLike = None, name: str | None = None
    ) -> None:
        super().__init__(low, high, shape=shape, name=name)

    def support(self, low: Any, high: Any) -> Support:
        return Interval(low, high)

    def log_density(self, x: Any, low: Any, high: Any) -> Any:
        return 0 * x - np.log(high - low)

    def draw(self, rng: Rng, size: Shape | None, low: Any, high: Any) -> Any:
        return low + (high - low) * rng.random(size)

    def scipy(self, low: Any, high: Any) -> tuple[Any, ...]:
        return stats.uniform, low, high - low

    def consistent(self, low: Any, high: Any) -> tuple[Any, str]:
        return low < high, "low must be below high"

    def log_tail(self, x: Any, upper: bool, low: Any, high: Any) -> Any:
        return np.log(np.clip((high - x if upper else x - low) / (high - low), 0.0, 1.0))

    def quantile(self, log_p: Any, upper: bool, low: Any, high: Any) -> Any:
        part = (high - low) * np.exp(log_p)
        return high - part if upper else low + part


class HalfNormal(Univariate[Any]):
    """The absolute value of `Normal(0, sd)`.

    >>> ppl.HalfNormal(2)
    HalfNormal(2)
    """

    parameters = (("sd", POSITIVE),)

    def __init__(self, sd: Any, *, shape: ShapeLike = None, name: str | None = None) -> None:
        super().__init__(sd, shape=shape, name=name)

    def support(self, sd: Any) -> Support:
        return Interval(0.0)

    def log_density(self, x: Any, sd: Any) -> Any:
        return log_normal(x, 0.0, sd) + LOG_2

    def draw(self, rng: Rng, size: Shape | None, sd: Any) -> Any:
        return sd * abs(rng.standard_normal(size))

    def log_tail(self, x: Any, upper: bool, sd: Any) -> Any:
        return _folded(special.log_ndtr(-np.maximum(x, 0.0) / sd), upper)

    def scipy(self, sd: Any) -> tuple[Any, ...]:
        return stats.halfnorm, 0, sd


class LogNormal(Univariate[Any]):
    """The exponential of `Normal(mu, sigma)`.

    >>> ppl.LogNormal(0, 1)
    LogNormal(0, 1)
    """

    parameters = (("mu", REAL), ("sigma", POSITIVE))

    def __init__(
        self, mu: Any, sigma: Any, *, shape: ShapeLike = None, name: str | None = None
    ) -> None:
        super().__init__(mu, sigma, shape=shape, name=name)

    def support(self, mu: Any, sigma: Any) -> Support:
        return Interval(TINY)

    def log_density(self, x: Any, mu: Any, sigma: Any) -> Any:
        log_x = np.log(x)
        return log_normal(log_x, mu, sigma) - log_x

    def draw(self, rng: Rng, size: Shape | None, mu: Any, sigma: Any) -> Any:
        return np.exp(mu + sigma * rng.standard_normal(size))

    def scipy(self, mu: Any, sigma: Any) -> tuple[Any, ...]:
        return stats.lognorm, sigma, 0, np.exp(mu)

    def log_tail(self, x: Any, upper: bool, mu: Any, sigma: Any) -> Any:
        z = (np.log(np.maximum(x, 0.0)) - mu) / sigma
        return special.log_ndtr(-z if upper else z)


class HalfStudentT(Univariate[Any]):
    """The absolute value of `StudentT(df, 0, scale)`.

    >>> ppl.HalfStudentT(3, 10)
    HalfStudentT(3, 10)
    """

    parameters = (("df", POSITIVE), ("scale", POSITIVE))

    def __init__(
        self, df: Any, scale: Any, *, shape: ShapeLike = None, name: str | None = None
    ) -> None:
        super().__init__(df, scale, shape=shape, name=name)

    def support(self, df: Any, scale: Any) -> Support:
        return Interval(0.0)

    def log_density(self, x: Any, df: Any, scale: Any) -> Any:
        return log_student(x, df, 0.0, scale) + LOG_2

    def draw(self, rng: Rng, size: Shape | None, df: Any, scale: Any) -> Any:
        return scale * abs(rng.standard_t(df, size))

    def log_tail(self, x: Any, upper: bool, df: Any, scale: Any) -> Any:
        return _folded(log_student_tail(df, -np.maximum(x, 0.0) / scale), upper)

    def near_quantile(self, chance: Any, upper: bool, df: Any, scale: Any) -> Any:
        return stats.t.isf((chance if upper else 1 - chance) / 2, df, 0, scale)


class HalfCauchy(Univariate[Any]):
    """The absolute value of `Cauchy(0, scale)`.

    >>> ppl.HalfCauchy(2.5)
    HalfCauchy(2.5)
    """

    parameters = (("scale", POSITIVE),)

    def __init__(self, scale: Any, *, shape: ShapeLike = None, name: str | None = None) -> None:
        super().__init__(scale, shape=shape, name=name)

    def support(self, scale: Any) -> Support:
        return Interval(0.0)

    def log_density(self, x: Any, scale: Any) -> Any:
        return log_cauchy(x, 0.0, scale) + LOG_2

    def draw(self, rng: Rng, size: Shape | None, scale: Any) -> Any:
        return scale * abs(rng.standard_cauchy(size))

    def log_tail(self, x: Any, upper: bool, scale: Any) -> Any:
        return _folded(np.log(np.arctan2(scale, np.maximum(x, 0.0)) / math.pi), upper)

    def scipy(self, scale: Any) -> tuple[Any, ...]:
        return stats.halfcauchy, 0, scale


class Exponential(Univariate[Any]):
    """The wait for an event that comes at `rate`. Its mean is `1 / rate`.

    >>> ppl.Exponential(2)
    Exponential(2)
    """

    parameters = (("rate", POSITIVE),)

    def __init__(self, rate: Any, *, shape: ShapeLike = None, name: str | None = None) -> None:
        super().__init__(rate, shape=shape, name=name)

    def support(self, rate: Any) -> Support:
        return Interval(0.0)

    def log_density(self, x: Any, rate: Any) -> Any:
        return np.log(rate) - rate * x

    def draw(self, rng: Rng, size: Shape | None, rate: Any) -> Any:
        return rng.standard_exponential(size) / rate

    def scipy(self, rate: Any) -> tuple[Any, ...]:
        return stats.expon, 0, 1 / rate

    def log_tail(self, x: Any, upper: bool, rate: Any) -> Any:
        above = -rate * np.maximum(x, 0.0)
        return above if upper else np.log(-np.expm1(above))

    def quantile(self, log_p: Any, upper: bool, rate: Any) -> Any:
        return -(log_p if upper else np.log(-np.expm1(log_p))) / rate


class Gamma(Univariate[Any]):
    """A positive number with mean `concentration / rate`.

    >>> ppl.Gamma(8, 2)
    Gamma(8, 2)
    """

    parameters = (("concentration", POSITIVE), ("rate", POSITIVE))

    def __init__(
        self, concentration: Any, rate: Any, *, shape: ShapeLike = None, name: str | None = None
    ) -> None:
        super().__init__(concentration, rate, shape=shape, name=name)

    def support(self, concentration: Any, rate: Any) -> Support:
        return Interval(0.0)

    def log_density(self, x: Any, concentration: Any, rate: Any) -> Any:
        constant = concentration * np.log(rate) - special.gammaln(concentration)
        return constant + special.xlogy(concentration - 1, x) - rate * x

    def draw(self, rng: Rng, size: Shape | None, concentration: Any, rate: Any) -> Any:
        return np.maximum(rng.standard_gamma(concentration, size) / rate, TINY)

    def log_tail(self, x: Any, upper: bool, concentration: Any, rate: Any) -> Any:
        return log_gamma_tail(concentration, rate * np.maximum(x, 0.0), upper)

    def scipy(self, concentration: Any, rate: Any) -> tuple[Any, ...]:
        return stats.gamma, concentration, 0, 1 / rate


class InverseGamma(Univariate[Any]):
    """The reciprocal of `Gamma(concentration, rate=scale)`.

    >>> ppl.InverseGamma(3, 2)
    InverseGamma(3, 2)
    """

    parameters = (("concentration", POSITIVE), ("scale", POSITIVE))

    def __init__(
        self, concentration: Any, scale: Any, *, shape: ShapeLike = None, name: str | None = None
    ) -> None:
        super().__init__(concentration, scale, shape=shape, name=name)

    def support(self, concentration: Any, scale: Any) -> Support:
        return Interval(TINY)

    def log_density(self, x: Any, concentration: Any, scale: Any) -> Any:
        constant = concentration * np.log(scale) - special.gammaln(concentration)
        return constant - (concentration + 1) * np.log(x) - np.divide(scale, x)

    def draw(self, rng: Rng, size: Shape | None, concentration: Any, scale: Any) -> Any:
        return 1 / np.maximum(rng.standard_gamma(concentration, size) / scale, TINY)

    def log_tail(self, x: Any, upper: bool, concentration: Any, scale: Any) -> Any:
        return log_gamma_tail(concentration, scale / np.maximum(x, 0.0), not upper)

    def scipy(self, concentration: Any, scale: Any) -> tuple[Any, ...]:
        return stats.invgamma, concentration, 0, scale


class Beta(Univariate[Any]):
    """A number from 0 to 1, with mean `a / (a + b)`.

    >>> ppl.Beta(2, 5)
    Beta(2, 5)
    """

    parameters = (("a", POSITIVE), ("b", POSITIVE))

    def __init__(self, a: Any, b: Any, *, shape: ShapeLike = None, name: str | None = None) -> None:
        super().__init__(a, b, shape=shape, name=name)

    def support(self, a: Any, b: Any) -> Support:
        return Interval(0.0, 1.0)

    def log_density(self, x: Any, a: Any, b: Any) -> Any:
        return special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)

    def draw(self, rng: Rng, size: Shape | None, a: Any, b: Any) -> Any:
        return np.minimum(np.maximum(rng.beta(a, b, size), TINY), 1 - 2.0**-53)

    def log_tail(self, x: Any, upper: bool, a: Any, b: Any) -> Any:
        x = np.clip(x, 0.0, 1.0)
        return log_beta_tail(b, a, 1 - x) if upper else log_beta_tail(a, b, x)

    def scipy(self, a: Any, b: Any) -> tuple[Any, ...]:
        return stats.beta, a, b


class HalfFlat(Flat):
    """An improper prior, level over the positive numbers.

    >>> ppl.HalfFlat()
    HalfFlat()
    """

    def support(self) -> Support:
        return Interval(0.0)
