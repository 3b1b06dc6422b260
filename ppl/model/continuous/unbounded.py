"""Distributions over all real numbers."""

import math
from typing import Any

import numpy as np

from ppl.errors import Unsupported
from ppl.model.distribution import Rng, Shape, ShapeLike
from ppl.model.special import special, stats
from ppl.model.supports import POSITIVE, REAL
from ppl.model.tails import log_student_tail
from ppl.model.univariate import Univariate

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)
LOG_2 = math.log(2)


def log_normal(x: Any, mean: Any, sd: Any) -> Any:
    return -0.5 * np.square((x - mean) / sd) - np.log(sd) - LOG_ROOT_2PI


def log_student(x: Any, df: Any, loc: Any, scale: Any) -> Any:
    constant = -special.betaln(0.5 * df, 0.5) - 0.5 * np.log(df) - np.log(scale)
    return constant - 0.5 * (df + 1) * np.log1p(np.square((x - loc) / scale) / df)


def log_cauchy(x: Any, loc: Any, scale: Any) -> Any:
    return -np.log1p(np.square((x - loc) / scale)) - np.log(math.pi * scale)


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
        return log_normal(x, mean, sd)

    def draw(self, rng: Rng, size: Shape | None, mean: Any, sd: Any) -> Any:
        return mean + sd * rng.standard_normal(size)

    def scipy(self, mean: Any, sd: Any) -> tuple[Any, ...]:
        return stats.norm, mean, sd

    def log_tail(self, x: Any, upper: bool, mean: Any, sd: Any) -> Any:
        return special.log_ndtr((mean - x if upper else x - mean) / sd)

    def quantile(self, log_p: Any, upper: bool, mean: Any, sd: Any) -> Any:
        return mean + (-sd if upper else sd) * special.ndtri_exp(log_p)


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
        return log_student(x, df, loc, scale)

    def draw(self, rng: Rng, size: Shape | None, df: Any, loc: Any, scale: Any) -> Any:
        return loc + scale * rng.standard_t(df, size)

    def log_tail(self, x: Any, upper: bool, df: Any, loc: Any, scale: Any) -> Any:
        return log_student_tail(df, (loc - x if upper else x - loc) / scale)

    def scipy(self, df: Any, loc: Any, scale: Any) -> tuple[Any, ...]:
        return stats.t, df, loc, scale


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
        return log_cauchy(x, loc, scale)

    def draw(self, rng: Rng, size: Shape | None, loc: Any, scale: Any) -> Any:
        return loc + scale * rng.standard_cauchy(size)

    def scipy(self, loc: Any, scale: Any) -> tuple[Any, ...]:
        return stats.cauchy, loc, scale

    def log_tail(self, x: Any, upper: bool, loc: Any, scale: Any) -> Any:
        return np.log(np.arctan2(scale, x - loc if upper else loc - x) / math.pi)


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
