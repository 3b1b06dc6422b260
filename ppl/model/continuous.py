"""Distributions of real numbers."""

import math
from typing import Any

import numpy as np

from ppl.errors import Unsupported
from ppl.model.distribution import Rng, Shape, ShapeLike, Univariate
from ppl.model.special import special, stats
from ppl.model.supports import POSITIVE, REAL, Interval, Support
from ppl.model.tails import log_beta_tail, log_gamma_tail, log_student_tail

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
LOG_2 = math.log(2)
TINY = float(np.finfo(float).tiny)  # a positive draw that underflows is held here


def _normal(x: Any, mean: Any, sd: Any) -> Any:
    return -0.5 * np.square((x - mean) / sd) - np.log(sd) - LOG_ROOT_2PI


def _student(x: Any, df: Any, loc: Any, scale: Any) -> Any:
    constant = -special.betaln(0.5 * df, 0.5) - 0.5 * np.log(df) - np.log(scale)
    return constant - 0.5 * (df + 1) * np.log1p(np.square((x - loc) / scale) / df)


def _cauchy(x: Any, loc: Any, scale: Any) -> Any:
    return -np.log1p(np.square((x - loc) / scale)) - np.log(math.pi * scale)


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


class Normal(Univariate[Any]):
    """The bell curve. `sd` is the standard deviation, not the variance.

    >>> ppl.Normal([0, 5, 9], 2).shape
    (3,)
    """

    parameters = (("mean", REAL), ("sd", POSITIVE))

    def __init__(
        self, mean: Any, sd: Any, *, shape: ShapeLike = None, name: str | None = None
    ) -> None:
        super().__init__(mean, sd, shape=shape, name=name)

    def log_density(self, x: Any, mean: Any, sd: Any) -> Any:
        return _normal(x, mean, sd)

    def draw(self, rng: Rng, size: Shape | None, mean: Any, sd: Any) -> Any:
        return mean + sd * rng.standard_normal(size)

    def scipy(self, mean: Any, sd: Any) -> tuple[Any, ...]:
        return stats.norm, mean, sd

    def log_tail(self, x: Any, upper: bool, mean: Any, sd: Any) -> Any:
        return special.log_ndtr((mean - x if upper else x - mean) / sd)

    def quantile(self, log_p: Any, upper: bool, mean: Any, sd: Any) -> Any:
        return mean + (-sd if upper else sd) * special.ndtri_exp(log_p)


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
        return _normal(x, 0.0, sd) + LOG_2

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
        return _normal(log_x, mu, sigma) - log_x

    def draw(self, rng: Rng, size: Shape | None, mu: Any, sigma: Any) -> Any:
        return np.exp(mu + sigma * rng.standard_normal(size))

    def scipy(self, mu: Any, sigma: Any) -> tuple[Any, ...]:
        return stats.lognorm, sigma, 0, np.exp(mu)

    def log_tail(self, x: Any, upper: bool, mu: Any, sigma: Any) -> Any:
        z = (np.log(np.maximum(x, 0.0)) - mu) / sigma
        return special.log_ndtr(-z if upper else z)


class StudentT(Univariate[Any]):
    """A bell with heavy tails, which grow lighter with the degrees of freedom `df`.

    >>> ppl.StudentT(4, 0, 1)
    StudentT(4, 0, 1)
    """

    parameters = (("df", POSITIVE), ("loc", REAL), ("scale", POSITIVE))

    def __init__(
        self,
        df: Any,
        loc: Any = 0.0,
        scale: Any = 1.0,
        *,
        shape: ShapeLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(df, loc, scale, shape=shape, name=name)

    def log_density(self, x: Any, df: Any, loc: Any, scale: Any) -> Any:
        return _student(x, df, loc, scale)

    def draw(self, rng: Rng, size: Shape | None, df: Any, loc: Any, scale: Any) -> Any:
        return loc + scale * rng.standard_t(df, size)

    def log_tail(self, x: Any, upper: bool, df: Any, loc: Any, scale: Any) -> Any:
        return log_student_tail(df, (loc - x if upper else x - loc) / scale)

    def scipy(self, df: Any, loc: Any, scale: Any) -> tuple[Any, ...]:
        return stats.t, df, loc, scale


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
        return _student(x, df, 0.0, scale) + LOG_2

    def draw(self, rng: Rng, size: Shape | None, df: Any, scale: Any) -> Any:
        return scale * abs(rng.standard_t(df, size))

    def log_tail(self, x: Any, upper: bool, df: Any, scale: Any) -> Any:
        return _folded(log_student_tail(df, -np.maximum(x, 0.0) / scale), upper)

    def near_quantile(self, chance: Any, upper: bool, df: Any, scale: Any) -> Any:
        return stats.t.isf((chance if upper else 1 - chance) / 2, df, 0, scale)


class Cauchy(Univariate[Any]):
    """A bell whose tails are so heavy that it has no mean.

    >>> ppl.Cauchy(0, 2.5)
    Cauchy(0, 2.5)
    """

    parameters = (("loc", REAL), ("scale", POSITIVE))

    def __init__(
        self, loc: Any, scale: Any, *, shape: ShapeLike = None, name: str | None = None
    ) -> None:
        super().__init__(loc, scale, shape=shape, name=name)

    def log_density(self, x: Any, loc: Any, scale: Any) -> Any:
        return _cauchy(x, loc, scale)

    def draw(self, rng: Rng, size: Shape | None, loc: Any, scale: Any) -> Any:
        return loc + scale * rng.standard_cauchy(size)

    def scipy(self, loc: Any, scale: Any) -> tuple[Any, ...]:
        return stats.cauchy, loc, scale

    def log_tail(self, x: Any, upper: bool, loc: Any, scale: Any) -> Any:
        return np.log(np.arctan2(scale, x - loc if upper else loc - x) / math.pi)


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
        return _cauchy(x, 0.0, scale) + LOG_2

    def draw(self, rng: Rng, size: Shape | None, scale: Any) -> Any:
        return scale * abs(rng.standard_cauchy(size))

    def log_tail(self, x: Any, upper: bool, scale: Any) -> Any:
        return _folded(np.log(np.arctan2(scale, np.maximum(x, 0.0)) / math.pi), upper)

    def scipy(self, scale: Any) -> tuple[Any, ...]:
        return stats.halfcauchy, 0, scale


class Laplace(Univariate[Any]):
    """An exponential on each side of `loc`.

    >>> ppl.Laplace(0, 1)
    Laplace(0, 1)
    """

    parameters = (("loc", REAL), ("scale", POSITIVE))

    def __init__(
        self, loc: Any, scale: Any, *, shape: ShapeLike = None, name: str | None = None
    ) -> None:
        super().__init__(loc, scale, shape=shape, name=name)

    def log_density(self, x: Any, loc: Any, scale: Any) -> Any:
        return -abs(x - loc) / scale - np.log(2 * scale)

    def draw(self, rng: Rng, size: Shape | None, loc: Any, scale: Any) -> Any:
        return rng.laplace(loc, scale, size)

    def log_tail(self, x: Any, upper: bool, loc: Any, scale: Any) -> Any:
        z = (loc - x if upper else x - loc) / scale
        return np.where(z < 0, z - LOG_2, np.log1p(-0.5 * np.exp(-abs(z))))

    def scipy(self, loc: Any, scale: Any) -> tuple[Any, ...]:
        return stats.laplace, loc, scale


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


class Flat(Univariate[Any]):
    """An improper prior, level over all real numbers. Evidence must pin it down.

    >>> ppl.Flat(shape=2).shape
    (2,)
    """

    proper = False

    def __init__(self, *, shape: ShapeLike = None, name: str | None = None) -> None:
        super().__init__(shape=shape, name=name)

    def log_density(self, x: Any) -> Any:
        return 0.0 * x

    def draw(self, rng: Rng, size: Shape | None) -> Any:
        raise Unsupported(
            f"{self.label} is improper, so it has no prior to draw from. "
            "Use `sample`, or give it a proper prior."
        )


class HalfFlat(Flat):
    """An improper prior, level over the positive numbers.

    >>> ppl.HalfFlat()
    HalfFlat()
    """

    def support(self) -> Support:
        return Interval(0.0)
