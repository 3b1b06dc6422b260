"""NumPy's functions, applied to all the particles at once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.inference.particles.values import SHORT, Same, Values, item, numbers
from ppl.model.functions import Call, Elementwise, counted, fill, stack
from ppl.model.syntax import index
from ppl.model.values import kind_of
from ppl.structure.callables import agree

LARGEST_INTEGER = 2**31  # past this a product may overflow, so Python's integers take over
_GROWING = (np.add, np.subtract, np.multiply, np.square, np.left_shift)
_DIVIDING = (np.floor_divide, np.remainder, np.divide)
_REDUCTIONS = (np.sum, np.mean, np.prod, np.max, np.min, np.amax, np.amin, np.any, np.all)
_REDUCTIONS += (np.std, np.var, np.count_nonzero, np.median)  # type: ignore[assignment]
_ALONG_AN_AXIS = {np.cumsum: None, np.cumprod: None, np.argmax: None, np.argmin: None}
_ALONG_AN_AXIS |= {np.sort: -1, np.diff: -1}  # type: ignore[dict-item]
_OF_MATRICES = (np.linalg.cholesky, np.linalg.inv, np.linalg.det)


class Many:
    """An array whose first axis runs over particles."""

    __slots__ = ("array",)

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = array


def operands(args: Sequence[Values]) -> list[Any] | None:
    """Each argument as `Many`, or as the number or array that all share; None if any is neither."""
    found = []
    for values in args:
        if isinstance(values, Same):
            shared = values.value
            if isinstance(shared, list | tuple):
                shared = np.asarray(shared, dtype=object if None in shared else None)
            if kind_of(shared) is None:
                return None
            found.append(shared)
        elif (array := numbers(values)) is None:
            return None
        else:
            found.append(Many(array))
    return found


def shape_of(operand: Any) -> tuple[int, ...]:
    """The shape of one particle's value."""
    if type(operand) is Many:
        return operand.array.shape[1:]
    return getattr(operand, "shape", ())


def lifted(operand: Any, ndim: int) -> Any:
    """An operand that broadcasts against `ndim` axes after that of the particles."""
    if type(operand) is not Many:
        return operand
    array = operand.array
    return array[(slice(None), *[None] * (ndim + 1 - array.ndim))] if array.ndim <= ndim else array


def aligned(given: Sequence[Any]) -> list[Any]:
    """Operands that broadcast against each other as each particle's own would."""
    ndim = max([len(shape_of(operand)) for operand in given])
    return [lifted(operand, ndim) for operand in given]


def call_all(f: Any, args: Sequence[Values], size: int) -> NDArray[Any] | None:
    """An `Op`'s function for every particle, or None if it must be called for each in turn."""
    try:
        if (given := operands(args)) is None:
            return None
        if type(f) is Elementwise:
            return _elementwise(f, args, given)
        if f is stack:
            return np.stack([_full(operand, size) for operand in given], axis=1)
        if type(f) is not Call or (rule := _RULES.get(f.function)) is None:
            return None
        options = {key: fill(option, given) for key, option in f.options.items()}
        result: NDArray[Any] = rule(f.function, size, *fill(f.template, given), **options)
        last = f(*[item(values, size - 1) for values in args])
        return result if len(result) == size and agree(last, result[-1]) else None
    except ArithmeticError, AttributeError, LookupError, TypeError, ValueError:
        return None  # a particle's values are at fault, or no rule fits this form of the call


def _elementwise(f: Elementwise, args: Sequence[Values], given: list[Any]) -> NDArray[Any] | None:
    ufunc = f.ufunc
    for values, operand in zip(args, given, strict=True):
        if shape_of(operand) and not isinstance(item(values, 0), np.ndarray):
            return None  # lists and tuples add and compare as wholes
        is_converted = type(operand) is Many and operand.array is not values
        if is_converted and operand.array.dtype.kind in "uf" and abs(operand.array).max() >= 2**53:
            return None  # they may be Python's integers, which were rounded
    arrays = aligned(given)
    if ufunc in _DIVIDING and not np.all(arrays[1]):
        return None
    if ufunc in _GROWING or ufunc is np.power:
        whole = all(kind_of(array) != "real" for array in arrays)
        if whole and ufunc is np.power:
            powers = np.power(arrays[0] * 1.0, arrays[1])
            exact = np.min(arrays[1]) >= 0 and np.max(abs(powers)) < 2**53
            return powers.astype(np.int64) if exact else None
        if whole and max(np.max(np.abs(array)) for array in arrays) >= LARGEST_INTEGER:
            return None
    return f(*arrays)  # type: ignore[no-any-return]


def _full(operand: Any, size: int) -> NDArray[Any]:
    if type(operand) is Many:
        return operand.array
    return np.broadcast_to(operand, (size, *np.shape(operand)))


def _after_particles(axis: Any) -> Any:
    return tuple(map(_after_particles, axis)) if type(axis) is tuple else axis + (axis >= 0)


def _index(_: Any, size: int, whole: Any, key: Any) -> Any:
    keys = key if type(key) is tuple else (key,)
    if not any(type(k) is Many for k in keys):
        if len(keys) == 1:
            return whole.array[:, keys[0]]
        cells = np.arange(whole.array[0].size).reshape(shape_of(whole))[key]
        return whole.array.reshape(size, -1)[:, cells]
    first = next(at for at, k in enumerate(keys) if type(k) is not slice)
    if first and not shape_of(keys[first]) and all(type(k) is slice for k in keys[first + 1 :]):
        whole = Many(np.moveaxis(_full(whole, size), first + 1, 1))
        keys = (keys[first], *keys[:first], *keys[first + 1 :])
    count = next((i for i, k in enumerate(keys) if type(k) is slice), len(keys))
    leading, rest = aligned([Many(np.arange(size)), *keys[:count]]), keys[count:]
    if any(type(k) is not slice for k in rest) or any(kind_of(k) != "int" for k in leading):
        raise TypeError
    return _full(whole, size)[(*leading, *rest)]


def _product(function: Any, size: int, a: Any, b: Any) -> Any:
    left, right = len(shape_of(a)), len(shape_of(b))
    if function is np.dot and not (0 < left < 3 and 0 < right < 3):
        raise TypeError
    a, b = (Many(counted(x.array)) if type(x) is Many else counted(x) for x in (a, b))
    if type(a) is not Many and right == 1 and left < 3:
        return (a @ b.array.T).T if len(a) < SHORT else b.array @ a.T
    if type(b) is not Many and right < 3:
        return a.array @ b
    a = Many(_full(a, size)[:, None] if left == 1 else _full(a, size))
    b = Many(_full(b, size)[..., None] if right == 1 else _full(b, size))
    return np.matmul(*aligned([a, b])).squeeze((-2,) * (left == 1) + (-1,) * (right == 1))


def _reduce(function: Any, size: int, x: Many, axis: Any = None, **options: Any) -> Any:
    axes = tuple(range(1, x.array.ndim)) if axis is None else _after_particles(axis)
    return function(x.array, axis=axes, **options)


def _along(function: Any, size: int, x: Many, **options: Any) -> Any:
    axis = options.pop("axis", _ALONG_AN_AXIS[function])
    array = x.array.reshape(size, -1) if axis is None else x.array
    return function(array, axis=_after_particles(axis or 0), **options)


def _joined(function: Any, size: int, parts: Any, axis: int = 0) -> Any:
    return function([_full(part, size) for part in parts], axis=_after_particles(axis))


def _solve(function: Any, size: int, a: Any, b: Any) -> Any:
    if len(shape_of(b)) == 1:
        return function(_full(a, size), _full(b, size)[..., None])[..., 0]
    return function(_full(a, size), _full(b, size))


def _transpose(_: Any, size: int, x: Many) -> Any:
    return x.array.transpose(0, *range(x.array.ndim - 1, 0, -1))


def _reshape(_: Any, size: int, x: Many, shape: Any) -> Any:
    return x.array.reshape(size, *np.atleast_1d(shape))


def _diag(_: Any, size: int, x: Many) -> Any:
    if x.array.ndim == 2:
        return x.array[..., None] * np.eye(x.array.shape[1], dtype=x.array.dtype)
    return np.diagonal(x.array, axis1=1, axis2=2)


_RULES: dict[Any, Callable[..., Any]] = {
    index: _index,
    np.matmul: _product,
    np.dot: _product,
    np.where: lambda function, size, test, a, b: function(*aligned([test, a, b])),
    np.clip: lambda function, size, *given: function(*aligned(given)),
    np.outer: lambda _, size, a, b: _full(a, size)[:, :, None] * _full(b, size)[:, None],
    np.stack: _joined,
    np.concatenate: _joined,
    np.linalg.solve: _solve,
    np.transpose: _transpose,
    np.reshape: _reshape,
    np.diag: _diag,
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(_ALONG_AN_AXIS, _along),
    **dict.fromkeys(_OF_MATRICES, lambda function, size, x: function(x.array)),
}
