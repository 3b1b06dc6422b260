"""The sets that a distribution's values and parameters lie in.

Every test is a NumPy expression with one result for each draw, so it also runs on a tape.
"""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

import numpy as np

TOLERANCE = 1e-6  # how far a sum that should be 1 may miss it


class Interval(NamedTuple):
    """The real numbers from `low` to `high`."""

    low: Any = -inf
    high: Any = inf

    def contains(self, x: Any) -> Any:
        return (x >= self.low) & (x <= self.high)


class Integers(NamedTuple):
    """The whole numbers from `low` to `high`, both included."""

    low: Any = -inf
    high: Any = inf

    def contains(self, x: Any) -> Any:
        return (x >= self.low) & (x <= self.high) & (x % 1 == 0)


class Simplex(NamedTuple):
    """Vectors of entries that are not negative and sum to 1."""

    def contains(self, x: Any) -> Any:
        return (np.min(x, axis=-1) >= 0) & (abs(np.sum(x, axis=-1) - 1) < TOLERANCE)


class Counts(NamedTuple):
    """Vectors of whole numbers that are not negative and sum to `total`."""

    total: Any

    def contains(self, x: Any) -> Any:
        whole = np.max(x % 1, axis=-1) == 0
        return whole & (np.min(x, axis=-1) >= 0) & (np.sum(x, axis=-1) == self.total)


class OrderedVector(NamedTuple):
    """Vectors whose entries rise, all from `low` to `high`."""

    low: Any = -inf
    high: Any = inf

    def contains(self, x: Any) -> Any:
        inside = np.min(np.where(Interval(*self).contains(x), 1.0, 0.0), axis=-1) > 0
        return inside & (np.min(np.diff(x, axis=-1), axis=-1) >= 0)


class RealVector(NamedTuple):
    """All vectors of real numbers."""

    def contains(self, x: Any) -> Any:
        return np.max(abs(x), axis=-1) < inf


class CorrelationCholesky(NamedTuple):
    """Lower triangular matrices with a positive diagonal and rows of length 1."""

    def contains(self, x: Any) -> Any:
        size = x.shape[-1]
        lower = np.sum(abs(x * np.triu(np.ones((size, size)), 1)), axis=-1)
        misfit = lower + abs(np.sum(x * x, axis=-1) - 1)
        positive = np.min(np.sum(x * np.eye(size), axis=-1), axis=-1) > 0
        return positive & (np.max(misfit, axis=-1) < TOLERANCE)


Support = Interval | Integers | Simplex | Counts | OrderedVector | RealVector | CorrelationCholesky


class Parameter(NamedTuple):
    """What a parameter must be, as a test and in words. `ndim` is that of one draw's share."""

    test: Callable[[Any], Any]
    text: str
    ndim: int = 0


def _weights(w: Any) -> Any:
    total = np.sum(w, axis=-1)
    return (np.min(w, axis=-1) >= 0) & (total > 0) & (total < inf)


def _finite(x: Any) -> Any:
    return abs(x) < inf


def _not_nan(x: Any) -> Any:
    return x == x


def _positive(x: Any) -> Any:
    return (x > 0) & (x < inf)


def _not_negative(x: Any) -> Any:
    return (x >= 0) & (x < inf)


def _chance(p: Any) -> Any:
    return (p > 0) & (p <= 1)


def _positive_entries(x: Any) -> Any:
    return (np.min(x, axis=-1) > 0) & (np.max(x, axis=-1) < inf)


def _finite_matrix(x: Any) -> Any:
    return np.max(np.max(abs(x), axis=-1), axis=-1) < inf


REAL = Parameter(_finite, "a finite number")
EXTENDED = Parameter(_not_nan, "a number")
POSITIVE = Parameter(_positive, "positive and finite")
NOT_NEGATIVE = Parameter(_not_negative, "finite and not negative")
PROBABILITY = Parameter(Interval(0, 1).contains, "between 0 and 1")
CHANCE = Parameter(_chance, "above 0 and at most 1")
INTEGER = Parameter(Integers().contains, "a whole number")
COUNT = Parameter(Integers(0).contains, "a whole number that is not negative")
WEIGHTS = Parameter(_weights, "finite, not negative and not all zero", 1)
VECTOR = Parameter(RealVector().contains, "a vector of finite numbers", 1)
POSITIVE_VECTOR = Parameter(_positive_entries, "a vector of positive numbers", 1)
MATRIX = Parameter(_finite_matrix, "a matrix of finite numbers", 2)
