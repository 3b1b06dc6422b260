"""NumPy functions written in terms of simpler ones, for `Expr` and `Dual` alike."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ppl.compiler.tape.primitives import LOG_2, Function
from ppl.compiler.tape.traced import COMPOSITES, Traced, implements, refuse

composite = partial(implements, COMPOSITES)

# Functions that only move the entries of one array, or of a sequence of arrays, and may add zeros.
MOVES = (
    *(np.transpose, np.matrix_transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims),
    *(np.broadcast_to, np.tile, np.repeat, np.flip, np.roll, np.delete, np.copy),
    *(np.atleast_1d, np.atleast_2d, np.diagonal, np.diag, np.tril, np.triu),
)
JOINS = (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack)


def reduce_with(fold: Function, x: Any, axis: Any, keepdims: bool) -> Any:
    """Reduce over any axes, given `fold`, which reduces a matrix to one row."""
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    kept = [k for k in range(x.ndim) if k not in axes]
    rows, columns = (math.prod(x.shape[k] for k in group) for group in (axes, kept))
    result = fold(np.transpose(x, (*axes, *kept)).reshape(rows, columns))
    shape = [1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k not in axes]
    return np.reshape(result, shape)


def by_halves(ufunc: Any, rows: Any) -> Any:
    """Combine the rows of a matrix with a commutative ufunc, in a logarithmic number of steps."""
    if len(rows) == 0:
        return ufunc.reduce(np.empty(rows.shape))
    odd = []
    while len(rows) > 1:
        half = len(rows) // 2
        if len(rows) % 2:
            odd.append(rows[-1])
        rows = ufunc(rows[:half], rows[half : 2 * half])
    result = rows[0]
    for row in odd:
        result = ufunc(result, row)
    return result


def _reduction(ufunc: Any, default: int | None) -> Function:
    def version(x: Any, axis: Any = default, *, keepdims: bool = False) -> Any:
        return reduce_with(partial(by_halves, ufunc), x, axis, keepdims)

    return version


def _accumulation(ufunc: Any, default: int | None) -> Function:
    def version(x: Any, axis: Any = default) -> Any:
        x, axis = (np.ravel(x), 0) if axis is None else (x, axis)
        x, step = np.moveaxis(x, axis, 0), 1
        while step < len(x):
            x = np.concatenate([x[:step], ufunc(x[:-step], x[step:])])
            step *= 2
        return np.moveaxis(x, 0, axis)

    return version


def _logical(ufunc: np.ufunc) -> Function:
    def version(*args: Any) -> Any:
        for arg in args:
            if not (arg.boolean if isinstance(arg, Traced) else np.asarray(arg).dtype == bool):
                refuse("A bitwise operator", "traced numbers other than Booleans")
        return ufunc(*args)

    return version


def _count(x: Any, axis: Any) -> int:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    return math.prod(x.shape[k] for k in axes)


@composite(np.mean)
def mean(x: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.sum(x, axis, keepdims=keepdims) / _count(x, axis)


@composite(np.var)
def var(x: Any, axis: Any = None, *, ddof: int = 0, keepdims: Any = False) -> Any:
    squares = np.square(x - mean(x, axis, keepdims=True))
    return np.sum(squares, axis, keepdims=keepdims) / (_count(x, axis) - ddof)


@composite(np.std)
def std(x: Any, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    return np.sqrt(var(x, axis, ddof=ddof, keepdims=keepdims))


@composite(np.count_nonzero)
def count_nonzero(x: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.sum(x.astype(bool), axis, keepdims=keepdims)


@composite(np.any)
def any_(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return count_nonzero(x, axis, keepdims=keepdims) > 0


@composite(np.all)
def all_(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return count_nonzero(x, axis, keepdims=keepdims) == _count(x, axis)


@composite(np.argmax)
def argmax(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    def first_peak(rows: Any) -> Any:
        peaks = (rows == rows.max(0)) | np.isnan(rows)
        return np.where(peaks, np.arange(len(rows))[:, None], len(rows)).min(0)

    return reduce_with(first_peak, x, axis, keepdims)


@composite(np.argmin)
def argmin(x: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    return argmax(-x, axis, keepdims=keepdims)


@composite(np.diff)
def diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    axis = normalize_axis_index(axis, np.ndim(x))
    edge = (*np.shape(x)[:axis], 1, *np.shape(x)[axis + 1 :])
    parts = [part for part in (prepend, x, append) if part is not None]
    x = np.concatenate([p if np.ndim(p) else np.broadcast_to(p, edge) for p in parts], axis)
    before = (slice(None),) * axis
    for _ in range(n):
        x = x[(*before, slice(1, None))] - x[(*before, slice(None, -1))]
    return x


@composite(np.clip)
def clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for ufunc, *bounds in (np.maximum, a_min, min), (np.minimum, a_max, max):
        for bound in bounds:
            x = x if bound is None else ufunc(x, bound)
    return x


@composite(np.dot)
def dot(a: Any, b: Any) -> Any:
    if np.ndim(b) > 2:
        refuse("np.dot of more than two axes", "traced arrays")
    return np.matmul(a, b) if np.ndim(a) and np.ndim(b) else np.multiply(a, b)


@composite(np.append)
def append(a: Any, b: Any, axis: int | None = None) -> Any:
    return np.concatenate([a, b], axis) if axis is not None else np.hstack([*map(np.ravel, (a, b))])


@composite(np.linalg.norm)
def norm(x: Any, *, axis: Any = None, keepdims: Any = False) -> Any:
    return np.sqrt(np.sum(np.square(x), axis, keepdims=keepdims))


@composite(np.linalg.inv)
def inv(matrix: Any) -> Any:
    return np.linalg.solve(matrix, np.eye(matrix.shape[-1]))


@composite(np.linalg.det)
def det(matrix: Any) -> Any:
    sign, logarithm = np.linalg.slogdet(matrix)
    return sign * np.exp(logarithm)


@composite(np.broadcast_arrays)
def broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(np.broadcast_to(array, shape) for array in arrays)


def _outer(ufunc: Any) -> Function:
    return lambda a, b: ufunc(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b)


def _like(function: Function) -> Function:
    def version(x: Any, *args: Any, **options: Any) -> Any:
        return function(np.empty(x.shape, x.dtype), *args, **options)

    return version


COMPOSITES |= {
    np.shape: lambda x: x.shape,
    np.ndim: lambda x: x.ndim,
    np.size: lambda x, axis=None: _count(x, axis),
    np.ravel: lambda x: x.reshape(x.size),
    np.astype: lambda x, dtype: x.astype(dtype),
    np.positive: lambda x: x * 1.0,
    np.fabs: np.absolute,
    np.float_power: np.power,
    np.reciprocal: lambda x: 1 / x,
    np.deg2rad: lambda x: x * (math.pi / 180),
    np.radians: lambda x: x * (math.pi / 180),
    np.rad2deg: lambda x: x * (180 / math.pi),
    np.degrees: lambda x: x * (180 / math.pi),
    np.round: lambda x, decimals=0: np.rint(x * 10.0**decimals) / 10.0**decimals,
    np.divmod: lambda a, b: (np.floor_divide(a, b), np.remainder(a, b)),
    np.fmax: lambda a, b: np.where(np.isnan(a), b, np.where(np.isnan(b), a, np.maximum(a, b))),
    np.fmin: lambda a, b: np.where(np.isnan(a), b, np.where(np.isnan(b), a, np.minimum(a, b))),
    np.heaviside: lambda x, middle: np.where(x == 0, middle, np.maximum(np.sign(x), 0)),
    np.logaddexp2: lambda a, b: np.logaddexp(a * LOG_2, b * LOG_2) / LOG_2,
    np.isclose: lambda a, b, rtol=1e-5, atol=1e-8: (
        (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    ),
    np.bitwise_and: _logical(np.logical_and),
    np.bitwise_or: _logical(np.logical_or),
    np.bitwise_xor: _logical(np.logical_xor),
    np.invert: _logical(np.logical_not),
    np.outer: lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    np.vecdot: lambda a, b, axis=-1: np.sum(a * b, axis),
    np.trace: lambda x, offset=0, axis1=0, axis2=1: np.diagonal(x, offset, axis1, axis2).sum(-1),
    np.prod: _reduction(np.multiply, None),
    np.cumprod: _accumulation(np.multiply, None),
    (np.add, "reduce"): lambda x, axis=0, keepdims=False: np.sum(x, axis, keepdims=keepdims),
    (np.add, "accumulate"): lambda x, axis=0: np.cumsum(x, axis),
    (np.logical_and, "reduce"): lambda x, axis=0, keepdims=False: all_(x, axis, keepdims=keepdims),
    (np.logical_or, "reduce"): lambda x, axis=0, keepdims=False: any_(x, axis, keepdims=keepdims),
}
COMPOSITES |= dict.fromkeys((np.max, np.amax), _reduction(np.maximum, None))
COMPOSITES |= dict.fromkeys((np.min, np.amin), _reduction(np.minimum, None))
COMPOSITES |= {like: _like(like) for like in (np.zeros_like, np.ones_like, np.full_like)}
for _ufunc in (np.multiply, np.maximum, np.minimum, np.logaddexp):
    COMPOSITES[_ufunc, "reduce"] = _reduction(_ufunc, 0)
    COMPOSITES[_ufunc, "accumulate"] = _accumulation(_ufunc, 0)
for _pair in (np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum):
    COMPOSITES[_pair, "outer"] = _outer(_pair)
