"""Logs of tail probabilities that stay accurate where the probabilities underflow.

So far out, a few levels of each function's continued fraction reach full precision. They are
NumPy expressions, so they also run on a tape.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.model.special import special

THIN = 1e-250  # below this, a tail comes from its continued fraction
LEVELS = 4


def log_gamma_tail(a: Any, x: Any, upper: bool) -> Any:
    """log P(X <= x), or log P(X > x) for the `upper` tail, where X is Gamma(a, 1)."""

    def far() -> Any:
        front = special.xlogy(a, x) - x - special.gammaln(a)
        rest: Any = 0.0
        for k in range(LEVELS, 0, -1):
            if upper:
                rest = k * (a - k) / (x - a + (2 * k + 1) + rest)
            else:
                rest = -(a + (k - 1)) * x / (a + (2 * k - 1) + k * x / (a + 2 * k + rest))
        return front - np.log((x - a + 1 if upper else a) + rest)

    return _log((special.gammaincc if upper else special.gammainc)(a, x), far)


def log_beta_tail(a: Any, b: Any, x: Any) -> Any:
    """log P(X <= x), where X is Beta(a, b)."""
    return _log(special.betainc(a, b, x), lambda: _far_beta(a, b, x))


def log_student_tail(df: Any, t: Any) -> Any:
    """log P(T <= t), where T is Student's t."""
    return _log(special.stdtr(df, t), lambda: _far_beta(df / 2, 0.5, df / (df + t * t)) - np.log(2))


def _far_beta(a: Any, b: Any, x: Any) -> Any:
    rest: Any = 0.0
    for k in range(LEVELS, 0, -1):
        middle = a + (2 * k - 1)
        even = k * (b - k) * x / (middle * (middle + 1)) / (1 + rest)
        rest = -(a + (k - 1)) * (a + b + (k - 1)) * x / ((middle - 1) * middle) / (1 + even)
    front = special.xlogy(a, x) + special.xlog1py(b, -x) - special.betaln(a, b)
    return front - np.log(a * (1 + rest))


def _log(tail: Any, far: Callable[[], Any]) -> Any:
    """The log of `tail`, or `far()` where it is too thin. That is NaN at the end of the range."""
    if isinstance(tail, float | np.ndarray) and not np.any(tail < THIN):
        return np.log(tail)
    estimate = far()
    return np.where((tail < THIN) & ~np.isnan(estimate), estimate, np.log(tail))


def search(reached: Callable[[Any], Any], shape: tuple[int, ...], whole: bool) -> Any:
    """For each entry, the least number at which a rising test is true; `whole` ones if asked.

    It bisects the bit patterns of floats, so it needs no bracket and at most 64 steps.
    """
    top = np.float64(2.0**62 if whole else np.finfo(float).max).view(np.int64)
    low, high = np.full(shape, -top), np.full(shape, top)

    def number(bits: Any) -> Any:
        value = np.sign(bits) * np.abs(bits).view(float)
        return np.floor(value) if whole else value

    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        passed = reached(number(middle))
        low, high = np.where(passed, low, middle), np.where(passed, middle, high)
        if whole and np.all(number(high) - number(low) <= 1):
            break
    return number(high)
