"""Less common NumPy functions, written in terms of the common ones, for `Expr` and `Dual` alike."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ppl.compiler.tape.composites import composite, reduce_with
from ppl.compiler.tape.traced import COMPOSITES, Traced, refuse

MAX_PRODUCT = 10**7  # Entries in the table of all pairs, or all terms, that some of these make.


def _array(value: Any) -> Any:
    if isinstance(value, list | tuple) and any(isinstance(item, Traced) for item in value):
        return np.stack(value)
    return value if isinstance(value, Traced) else np.asarray(value)


def _check_size(name: str, *sizes: int) -> None:
    if math.prod(sizes) > MAX_PRODUCT:
        refuse(f"np.{name} of more than {MAX_PRODUCT:,} terms", "traced arrays")


@composite(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = _array(a), _array(b)
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = normalize_axis_tuple(pairs[0], a.ndim), normalize_axis_tuple(pairs[1], b.ndim)
    if [a.shape[k] for k in left] != [b.shape[k] for k in right]:
        raise ValueError(f"tensordot: the shapes {a.shape} and {b.shape} do not fit")
    inner = math.prod(a.shape[k] for k in left)
    a, b = np.moveaxis(a, left, range(-len(left), 0)), np.moveaxis(b, right, range(len(right)))
    shape = a.shape[: a.ndim - len(left)] + b.shape[len(right) :]
    return (a.reshape(-1, inner) @ b.reshape(inner, -1)).reshape(shape)


@composite(np.einsum)
def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str) or "." in subscripts:
        refuse("np.einsum without a letter for each axis", "traced arrays")
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    letters = sorted(set(inputs) - {","})
    output = output if arrow else "".join(x for x in letters if inputs.count(x) == 1)
    order = [*output, *(letter for letter in letters if letter not in output)]
    factors = []
    for names, operand in zip(inputs.split(","), map(_array, operands), strict=True):
        lengths = dict(zip(names, operand.shape, strict=True))
        grid = np.indices([lengths.get(letter, 1) for letter in order], sparse=True)
        factors.append(operand[tuple(grid[order.index(letter)] for letter in names)])
    _check_size("einsum", *np.broadcast_shapes(*map(np.shape, factors)))
    return np.sum(reduce(np.multiply, factors), tuple(range(len(output), len(order))))


@composite(np.kron)
def kron(a: Any, b: Any) -> Any:
    ndim = max(np.ndim(a), np.ndim(b))
    left, right = ((1,) * (ndim - np.ndim(x)) + np.shape(x) for x in (a, b))
    a = np.reshape(a, [n for length in left for n in (length, 1)])
    b = np.reshape(b, [n for length in right for n in (1, length)])
    return (a * b).reshape(np.multiply(left, right).tolist())


@composite(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    long, short = sorted(map(_array, (a, v)), key=len, reverse=True)
    n, m = len(long), len(short)
    _check_size("convolve", n, m)
    first, count = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}[
        mode
    ]
    windows = np.arange(first, first + count)[:, None] + np.arange(m)
    return np.pad(long, m - 1)[windows] @ short[::-1]


@composite(np.pad)
def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: float = 0) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        refuse(f"np.pad in the mode {mode!r}", "traced arrays")
    places = np.pad(np.arange(1, x.size + 1).reshape(x.shape), pad_width, mode)  # type: ignore[call-overload]
    return np.concatenate([np.reshape(constant_values, 1), x.ravel()])[places]


@composite(np.argsort)
def argsort(x: Any, axis: int = -1) -> Any:
    """By comparing all pairs. Ties keep their order, and NaN counts as infinity."""
    x = np.moveaxis(np.where(np.isnan(x), np.inf, x), axis, -1)
    _check_size("sort", x.size, n := x.shape[-1])
    own, other = x[..., :, None], x[..., None, :]
    rank = np.sum((other < own) | (other == own) & np.tri(n, k=-1, dtype=bool), -1)
    return np.moveaxis((rank[..., None, :] == np.arange(n)[:, None]) @ np.arange(n), -1, axis)


@composite(np.sort)
def sort(x: Any, axis: int = -1) -> Any:
    return np.take_along_axis(x, argsort(x, axis), axis)


@composite(np.median)
def median(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    def middle(rows: Any) -> Any:
        ordered = sort(rows, 0)
        centre = (ordered[(len(rows) - 1) // 2] + ordered[len(rows) // 2]) / 2
        return np.where(np.isnan(rows).any(0), np.nan, centre)

    return reduce_with(middle, x, axis, keepdims)


@composite(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left") -> Any:
    a, v = _array(a), _array(v)[..., None]
    _check_size("searchsorted", a.size, v.size)
    return len(a) - np.sum(a >= v if side == "left" else a > v, -1)


@composite(np.interp)
def interp(x: Any, xp: Any, fp: Any) -> Any:
    """A sum of ramps, so that it counts as continuous."""
    x, xp, fp = map(_array, (x, xp, fp))
    _check_size("interp", x.size, xp.size)
    return fp[0] + np.clip((x[..., None] - xp[:-1]) / np.diff(xp), 0, 1) @ np.diff(fp)


@composite(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    for test, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(test, choice, default)
    return default


@composite(np.average)
def average(x: Any, axis: Any = None, weights: Any = None) -> Any:
    if weights is None:
        return np.mean(x, axis)
    x, weights = _array(x), _array(weights)
    if weights.shape != x.shape:
        x, axis = np.moveaxis(x, axis, -1), -1
    return np.sum(x * weights, axis) / np.sum(weights, axis)


@composite(np.linalg.matrix_power)
def matrix_power(matrix: Any, n: int) -> Any:
    result: Any = np.broadcast_to(np.eye(matrix.shape[-1]), matrix.shape)
    matrix = np.linalg.inv(matrix) if n < 0 else matrix
    for bit in f"{abs(n):b}":
        result = result @ result @ matrix if bit == "1" else result @ result
    return result


@composite(np.ptp)
def ptp(x: Any, axis: Any = None) -> Any:
    return np.max(x, axis) - np.min(x, axis)


@composite(np.nansum)
def nansum(x: Any, axis: Any = None) -> Any:
    return np.sum(np.where(np.isnan(x), 0.0, x), axis)


@composite(np.nanmean)
def nanmean(x: Any, axis: Any = None) -> Any:
    return nansum(x, axis) / np.sum(~np.isnan(x), axis)


def _splitter(function: Any) -> Any:
    def version(x: Any, sections: Any, axis: int = 0) -> list[Any]:
        return [np.take(x, part, axis) for part in function(np.arange(x.shape[axis]), sections)]

    return version


COMPOSITES |= {
    np.inner: lambda a, b: tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else a * b,
    np.polyval: lambda p, x: reduce(lambda total, c: total * _array(x) + c, p, 0.0),
    np.isin: lambda x, options: np.any(_array(x)[..., None] == np.ravel(options), -1),
    np.split: _splitter(np.split),
    np.array_split: _splitter(np.array_split),
}
