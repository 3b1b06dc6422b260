"""Interval arithmetic on NumPy's functions. A span always has the shape of its values."""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

_RISING = {
    *("add", "positive", "exp", "exp2", "expm1", "tanh", "arctan", "sinh", "arcsinh", "cbrt"),
    *("floor", "ceil", "rint", "sign", "maximum", "minimum", "logaddexp", "expit", "log_expit"),
    *("erf", "ndtr", "log_ndtr", "sum", "mean", "max", "min", "cumsum", "clip", "stack"),
    *("concatenate", "reshape", "transpose", "broadcast_to", "expand_dims", "moveaxis"),
}
_RISING_FROM = {"log": 0.0, "log2": 0.0, "log10": 0.0, "sqrt": 0.0, "log1p": -1.0}


class Span(NDArrayOperatorsMixin):
    """Numbers from `low` to `high`, by entry. Booleans are 0 and 1.

    >>> x = np.exp(-np.square(Span(-1.0, 2.0)))
    >>> round(float(x.low), 3), float(x.high)
    (0.018, 1.0)
    """

    __slots__ = ("high", "low")

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = low, high

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self.low))

    def shaped(self, shape: tuple[int, ...]) -> Span:
        """The same span, broadcast."""
        if shape == self.shape:
            return self
        return Span(np.broadcast_to(self.low, shape), np.broadcast_to(self.high, shape))

    def total(self) -> Span:
        """The span of the sum of all the entries."""
        return Span(np.sum(self.low), np.sum(self.high))

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Span:
        if method != "__call__" or ufunc.signature or ufunc.nout > 1:
            raise TypeError
        shape = np.broadcast_shapes(*[getattr(arg, "shape", ()) for arg in args])
        found = _applied(ufunc, args, options)
        return (ANY if found is None else found).shaped(shape)

    def __array_function__(self, f: Any, types: Any, args: Any, options: Any) -> Span:
        """Raises `TypeError` for a function that has no rule."""
        if (found := _applied(f, args, options)) is None:
            raise TypeError
        return found

    def __getitem__(self, key: Any) -> Span:
        if type(key) is Span and not key.shape:
            return Span(self.low.min(axis=0), self.high.max(axis=0))
        return Span(self.low[key], self.high[key])

    def __bool__(self) -> bool:
        raise TypeError

    def __iter__(self) -> Any:
        raise TypeError


ANY, EITHER = Span(-math.inf, math.inf), Span(0.0, 1.0)


def span(value: Any) -> Span:
    """A span itself, or that of a plain number or array."""
    if type(value) is Span:
        return value
    value = np.asarray(value, float)[()]
    return Span(value, value)


def hull(spans: Iterable[Span]) -> Span:
    """The least span that holds several. Raises `ValueError` if their shapes differ."""
    lows, highs = zip(*[(s.low, s.high) for s in spans], strict=True)
    if all(isinstance(end, float) for end in lows + highs):
        return Span(min(lows), max(highs))
    return Span(np.min(lows, axis=0), np.max(highs, axis=0))


def _applied(f: Any, args: Any, options: Any) -> Span | None:
    name = f.__name__
    if name in _RULES:
        found = _RULES[name](*map(span, args))
    elif name in _RISING or name in _RISING_FROM:
        args = [np.maximum(args[0], _RISING_FROM[name])] if name in _RISING_FROM else args
        found = Span(f(*_ends(args, "low"), **options), f(*_ends(args, "high"), **options))
    else:
        return None
    return Span(np.fmax(found.low, -math.inf), np.fmin(found.high, math.inf))  # NaN is unknown


def _ends(value: Any, end: str) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_ends(part, end) for part in value)
    return getattr(value, end) if type(value) is Span else value


def _corners(f: Callable[[Any, Any], Any], a: Span, b: Span) -> Span:
    found = [f(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    return Span(reduce(np.minimum, found), reduce(np.maximum, found))


def _multiply(a: Span, b: Span) -> Span:
    return _corners(lambda x, y: np.where((x == 0) | (y == 0), 0.0, x * y), a, b)


def _reciprocal(a: Span) -> Span:
    low = np.where((a.low < 0) & (a.high >= 0), -math.inf, np.divide(1, a.high))
    return Span(low, np.where((a.low <= 0) & (a.high > 0), math.inf, np.divide(1, a.low)))


def _absolute(a: Span) -> Span:
    return Span(np.maximum(np.maximum(a.low, -a.high), 0.0), np.maximum(-a.low, a.high))


def _power(a: Span, b: Span) -> Span:
    if np.all((b.low == b.high) & (b.low % 2 == 0)):
        a = _absolute(a)
    is_odd = np.all((b.low == b.high) & (b.low % 2 == 1) & (b.low > 0))
    return _corners(np.power, a, b) if is_odd or np.all(a.low >= 0) else ANY


def _less(a: Span, b: Span) -> Span:
    return Span(1.0 * (a.high < b.low), 1.0 * (a.low <= b.high))


def _where(test: Span, a: Span, b: Span) -> Span:
    never, always = (test.low == 0) & (test.high == 0), test.low > 0
    low = np.minimum(np.where(never, math.inf, a.low), np.where(always, math.inf, b.low))
    high = np.maximum(np.where(never, -math.inf, a.high), np.where(always, -math.inf, b.high))
    return Span(low, high)


def _logical(f: Any) -> Callable[[Span, Span], Span]:
    def rule(a: Span, b: Span) -> Span:
        is_boolean = all(np.all((x.low >= 0) & (x.high <= 1)) for x in (a, b))
        return _corners(f, a, b) if is_boolean else ANY

    return rule


_RULES: dict[str, Callable[..., Span]] = {
    "subtract": lambda a, b: Span(a.low - b.high, a.high - b.low),
    "negative": lambda a: Span(-a.high, -a.low),
    "multiply": _multiply,
    "divide": lambda a, b: _multiply(a, _reciprocal(b)),
    "square": lambda a: _power(a, span(2)),
    "power": _power,
    "where": _where,
    "bitwise_and": _logical(np.minimum),
    "bitwise_or": _logical(np.maximum),
    **dict.fromkeys(("absolute", "fabs"), _absolute),
    **dict.fromkeys(("less", "less_equal"), _less),
    **dict.fromkeys(("greater", "greater_equal"), lambda a, b: _less(b, a)),
    **dict.fromkeys(("equal", "not_equal", "logical_not"), lambda *args: EITHER),
    **dict.fromkeys(("sin", "cos"), lambda a: Span(-1.0, 1.0)),
}
