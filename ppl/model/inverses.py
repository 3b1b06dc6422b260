"""Inverses of elementwise functions, by which an observed result gives its argument a density."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.model.special import special

Solved = tuple[Any, Any]


def _log_abs(x: Any) -> Any:
    return np.log(np.abs(x))


def _root(y: Any, power: Any) -> Solved:
    x = np.sign(y) * np.abs(y) ** (1.0 / power)
    return x, special.xlogy(1.0 / power - 1, np.abs(y)) - _log_abs(power)


def _within(inside: Any, x: Any) -> Any:
    return np.where(inside, x, np.nan)


# For each argument: from the result y and the other argument, to x and log |dx/dy|.
# x is NaN where the function never gives y.
INVERSES: dict[Any, tuple[Callable[..., Solved], ...]] = {
    np.add: (lambda y, b: (y - b, 0.0), lambda y, a: (y - a, 0.0)),
    np.subtract: (lambda y, b: (y + b, 0.0), lambda y, a: (a - y, 0.0)),
    np.multiply: (lambda y, b: (np.divide(y, b), -_log_abs(b)),) * 2,
    np.divide: (
        lambda y, b: (y * b, _log_abs(b)),
        lambda y, a: (np.divide(a, y), _log_abs(a) - 2 * _log_abs(y)),
    ),
    np.power: (
        _root,
        lambda y, a: (np.log(y) / np.log(a), -np.log(y) - _log_abs(np.log(a))),
    ),
    np.square: (lambda y: _root(y, 2),),
    np.abs: (lambda y: (_within(y >= 0, y), 0.0),),
    np.negative: (lambda y: (-y, 0.0),),
    np.positive: (lambda y: (y, 0.0),),
    np.reciprocal: (lambda y: (np.divide(1.0, y), -2 * _log_abs(y)),),
    np.exp: (lambda y: (np.log(y), -np.log(y)),),
    np.exp2: (lambda y: (np.log2(y), -np.log(y * np.log(2))),),
    np.expm1: (lambda y: (np.log1p(y), -np.log1p(y)),),
    np.log: (lambda y: (np.exp(y), y),),
    np.log2: (lambda y: (2.0**y, y * np.log(2) + np.log(np.log(2))),),
    np.log10: (lambda y: (10.0**y, y * np.log(10) + np.log(np.log(10))),),
    np.log1p: (lambda y: (np.expm1(y), y),),
    np.sqrt: (lambda y: (_within(y >= 0, y * y), np.log(2 * y)),),
    np.cbrt: (lambda y: (y**3, np.log(3 * y * y)),),
    np.sinh: (lambda y: (np.arcsinh(y), -0.5 * np.log1p(y * y)),),
    np.arcsinh: (lambda y: (np.sinh(y), np.log(np.cosh(y))),),
    np.tanh: (lambda y: (np.arctanh(y), -np.log1p(-y * y)),),
    np.arctanh: (lambda y: (np.tanh(y), -2 * np.log(np.cosh(y))),),
    np.arctan: (lambda y: (_within(abs(y) < np.pi / 2, np.tan(y)), -2 * _log_abs(np.cos(y))),),
}
# SciPy's ufuncs go by name, so that SciPy is not imported for their sake.
_BY_NAME: dict[str, tuple[Callable[..., Solved], ...]] = {
    "expit": (lambda y: (special.logit(y), -np.log(y) - np.log1p(-y)),),
    "logit": (lambda y: (special.expit(y), special.log_expit(y) + special.log_expit(-y)),),
}


def rules_of(f: Any) -> tuple[Callable[..., Solved], ...] | None:
    """The inverses of an `Op`'s function, or None if it has none."""
    ufunc = getattr(f, "ufunc", None)
    return INVERSES.get(ufunc) or _BY_NAME.get(getattr(ufunc, "__name__", ""))


def solve(f: Any, position: int, y: Any, *other: Any, positive: bool = False) -> Solved | None:
    """The argument at `position` for which `f` gives `y`, and log |dx/dy|, entry by entry.

    `f` is an `Op`'s function and `other` its other argument, if it has one. `positive` says that
    the argument is never negative, which makes `abs` and even powers invertible. The answer is
    None if `f` is not known to be one-to-one, and x is NaN where `f` never gives `y`.
    """
    if (rules := rules_of(f)) is None:
        return None
    ufunc = f.ufunc
    folds = ufunc in (np.square, np.abs)
    if ufunc is np.power and position == 0:
        if not isinstance(other[0], int | float) or other[0] == 0:
            return None
        folds = other[0] % 2 == 0
        if other[0] % 2 != 1:
            y = _within(y >= 0, y)
    elif ufunc is np.square:
        y = _within(y >= 0, y)
    return None if folds and not positive else rules[position](y, *other)
