"""Maps from free numbers onto a support, each with the log of its Jacobian's determinant.

They are NumPy expressions, so they run on a tape's expressions as on arrays, over any leading axes.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ppl.model.special import special


class Transform(NamedTuple):
    """Both functions take the free numbers and then the bounds. The Jacobian is a sum of terms."""

    forward: Callable[..., Any]
    log_jacobian: Callable[..., Any]


def _above(u: Any, low: Any) -> Any:
    return low + np.exp(u)


def _below(u: Any, high: Any) -> Any:
    return high - np.exp(-u)


def _itself(u: Any, *bounds: Any) -> Any:
    return u


def _opposite(u: Any, high: Any) -> Any:
    return -u


def _between(u: Any, low: Any, high: Any) -> Any:
    return low + (high - low) * special.expit(u)


def _between_jacobian(u: Any, low: Any, high: Any) -> Any:
    return np.log(np.maximum(high - low, 0.0)) + 2 * special.log_expit(u) - u


def _simplex_logs(u: Any) -> Any:
    """The logs of a softmax of K numbers that sum to zero, turned from K - 1 free ones.

    The turn is a reflection, so it treats all directions alike, and it costs K steps.
    """
    k = u.shape[-1] + 1
    total = np.sum(u, axis=-1, keepdims=True) / np.sqrt(k)
    z = np.concatenate([u - total / (np.sqrt(k) - 1), total], axis=-1)
    return z - np.logaddexp.reduce(z, axis=-1, keepdims=True)


def _simplex(u: Any) -> Any:
    return np.exp(_simplex_logs(u)) if u.shape[-1] else np.ones((*u.shape[:-1], 1))


def _simplex_jacobian(u: Any) -> Any:
    k = u.shape[-1] + 1
    return _simplex_logs(u) + 0.5 * np.log(k) / k if k > 1 else np.zeros((*u.shape[:-1], 1))


def _increasing(u: Any) -> Any:
    return np.cumsum(np.concatenate([u[..., :1], np.exp(u[..., 1:])], axis=-1), axis=-1)


def _increasing_jacobian(u: Any) -> Any:
    return u * (np.arange(u.shape[-1]) > 0)


def side_of(free: int) -> int:
    """The side of a square matrix with `free` entries below its diagonal."""
    return (1 + math.isqrt(1 + 8 * free)) // 2


def _cholesky_parts(u: Any) -> tuple[Any, Any, Any, Any]:
    """Partial correlations z, log(1 - z²), the log of what is left of each row, and the mask."""
    n = side_of(u.shape[-1])
    below = np.tri(n, k=-1, dtype=bool)
    index = np.zeros((n, n), np.int64)
    index[below] = np.arange(u.shape[-1])
    square = u[..., index] * below
    shrink = 2 * (np.log(2) + square + special.log_expit(-2 * square))
    return np.tanh(square), shrink, np.cumsum(shrink, axis=-1) - shrink, below


def _cholesky(u: Any) -> Any:
    z, _, left, below = _cholesky_parts(u)
    return (z + np.eye(len(below))) * np.exp(0.5 * left)


def _cholesky_jacobian(u: Any) -> Any:
    _, shrink, left, below = _cholesky_parts(u)
    return (shrink + 0.5 * left) * below


POSITIVE = Transform(np.exp, _itself)
ABOVE = Transform(_above, _itself)
BELOW = Transform(_below, _opposite)
BETWEEN = Transform(_between, _between_jacobian)
SIMPLEX = Transform(_simplex, _simplex_jacobian)
INCREASING = Transform(_increasing, _increasing_jacobian)
CORRELATION_CHOLESKY = Transform(_cholesky, _cholesky_jacobian)
