"""Forward mode: dual numbers, which carry a derivative along with each value."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np

from ppl.compiler.tape.composites import JOINS, MOVES
from ppl.compiler.tape.linear import Determinant
from ppl.compiler.tape.primitives import Function, Primitive, chain, where
from ppl.compiler.tape.traced import Traced, implements, refuse
from ppl.errors import BadType, BadValue

_tags = itertools.count(1)


class Dual(Traced):
    """The number `value + derivative * ε`, where ε² = 0. Both parts may be arrays.

    It works with operators and with NumPy's functions. A comparison looks only at the value, so
    a function may use `if`. Each `tag` names another ε, which keeps nested derivatives apart.

    >>> x = ppl.Dual(3.0, 1.0)
    >>> x * x + np.sin(x - 3)
    Dual(9.0, 7.0)
    """

    __slots__ = ("derivative", "shape", "tag", "value")
    _precedence = 1
    _functions: ClassVar[dict[Any, Function]] = {}
    boolean = False

    def __init__(self, value: Any, derivative: Any = 1.0, *, tag: int | None = None) -> None:
        self.value, self.derivative = as_real(value), as_real(derivative)
        self.shape = np.shape(self.value)
        if np.shape(self.derivative) != self.shape:
            try:
                self.derivative = np.broadcast_to(self.derivative, self.shape)
            except ValueError:
                raise BadValue(
                    f"Dual: the value has shape {self.shape}, but the derivative has shape"
                    f" {np.shape(self.derivative)}. Give one derivative for each entry."
                ) from None
        self.tag: int = _newest((value, derivative)) + 1 if tag is None else tag

    def __repr__(self) -> str:
        return f"Dual({self.value}, {self.derivative})"

    def __bool__(self) -> bool:
        return bool(self.value)

    def _refuse(self, what: str) -> NoReturn:
        refuse(what, "dual numbers")

    def _apply(self, primitive: Primitive, args: Sequence[Any]) -> Any:
        tag, values, slopes = _split(args)
        result = primitive(*values)
        if primitive is where:
            return Dual(result, where(values[0], *_or_zeros(values, slopes)[1:]), tag=tag)
        total = None
        for slope, partial in zip(slopes, primitive.partials, strict=True):
            if slope is not None and partial is not None:
                with np.errstate(all="ignore"):
                    term = chain(slope, partial(result, *values))
                total = term if total is None else total + term
        return result if total is None else Dual(result, total, tag=tag)


def as_real(value: Any) -> Any:
    """A traced value as it is; a number or an array as floats that follow NumPy's rules."""
    if isinstance(value, Traced):
        return value
    if isinstance(value, list | tuple) and value:
        return np.stack([as_real(item) for item in value])
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise BadType(f"Only real numbers have derivatives, but {value!r:.80} is not one.")
    return array.astype(float, copy=False)[()]


def _newest(args: Sequence[Any]) -> int:
    return max((arg.tag for arg in args if isinstance(arg, Dual)), default=-1)


def _split(args: Sequence[Any]) -> tuple[int, list[Any], list[Any]]:
    """The newest ε among the arguments, their values, and their derivatives in it or None."""
    args = [as_real(arg) for arg in args]
    tag = _newest(args)
    own = [isinstance(arg, Dual) and arg.tag == tag for arg in args]
    values = [arg.value if mine else arg for arg, mine in zip(args, own, strict=True)]
    return tag, values, [a.derivative if mine else None for a, mine in zip(args, own, strict=True)]


def _or_zeros(values: list[Any], slopes: list[Any]) -> list[Any]:
    pairs = zip(values, slopes, strict=True)
    return [np.zeros(np.shape(value)) if slope is None else slope for value, slope in pairs]


def _linear(function: Function) -> Function:
    def version(x: Any, *args: Any, **options: Any) -> Dual:
        if not isinstance(x, Dual) or _newest(args) >= 0:
            refuse(f"{function.__name__} by a dual number", "dual numbers")
        parts = [function(part, *args, **options) for part in (x.value, x.derivative)]
        return Dual(*parts, tag=x.tag)

    return version


def _join(function: Function) -> Function:
    def version(arrays: Sequence[Any], *args: Any, **options: Any) -> Dual:
        tag, values, slopes = _split(arrays)
        parts = [function(part, *args, **options) for part in (values, _or_zeros(values, slopes))]
        return Dual(*parts, tag=tag)

    return version


@implements(Dual._functions, np.matmul)
def _matmul(left: Any, right: Any) -> Dual:
    tag, (a, b), (da, db) = _split((left, right))
    slope = (0 if da is None else da @ b) + (0 if db is None else a @ db)
    return Dual(a @ b, slope, tag=tag)


@implements(Dual._functions, np.linalg.solve)
def _solve(left: Any, right: Any) -> Dual:
    tag, (a, b), (da, db) = _split((left, right))
    if b.ndim == 1:
        return _solve(left, as_real(right)[:, None])[..., 0]  # type: ignore[no-any-return]
    x = np.linalg.solve(a, b)
    change = (0 if db is None else db) - (0 if da is None else da @ x)
    return Dual(x, np.linalg.solve(a, change), tag=tag)


@implements(Dual._functions, np.linalg.cholesky)
def _cholesky(x: Dual) -> Dual:
    """dL = L P(L^-1 dA L'^-1), where P takes the lower triangle and halves its diagonal."""
    factor, n = np.linalg.cholesky(x.value), x.shape[-1]
    change = np.tril(x.derivative) + np.tril(x.derivative, -1).mT
    inner = np.linalg.solve(factor, np.linalg.solve(factor, change).mT)
    return Dual(factor, factor @ (inner * (np.tri(n) - np.eye(n) / 2)), tag=x.tag)


@implements(Dual._functions, np.linalg.slogdet)
def _slogdet(x: Dual) -> Determinant:
    sign, logarithm = np.linalg.slogdet(x.value)
    slope = np.trace(np.linalg.solve(x.value, x.derivative), 0, -2, -1)
    return Determinant(sign, Dual(logarithm, slope, tag=x.tag))


LINEAR = (*MOVES, operator.getitem, np.reshape, np.sum, np.cumsum, np.take, np.take_along_axis)
Dual._functions |= {function: _linear(function) for function in LINEAR}
Dual._functions |= {function: _join(function) for function in JOINS}
Dual._functions[np.where] = where


def derivative(f: Callable[..., Any]) -> Callable[..., Any]:
    """The derivative of `f` in its first argument, by forward mode.

    At an array, it is the Jacobian: the axes of the result, then those of the argument. That takes
    one call of `f` for each entry; `grad` takes one in all.

    >>> ppl.derivative(lambda x: x**3)(2.0)
    12.0
    >>> ppl.derivative(ppl.derivative(lambda x: x**3))(5.0)
    30.0
    """

    def along(x: Any, direction: Any, *args: Any, **options: Any) -> Any:
        tag = next(_tags) << 16  # Above the tags of dual numbers that users nest by hand.
        result = as_real(f(Dual(x, direction, tag=tag), *args, **options))
        if isinstance(result, Dual) and result.tag == tag:
            return result.derivative
        return np.zeros(np.shape(result))

    def slope(x: Any, *args: Any, **options: Any) -> Any:
        x = as_real(x)
        columns = [along(x, row.reshape(x.shape), *args, **options) for row in np.eye(x.size)]
        result = np.stack(columns, axis=-1).reshape(columns[0].shape + x.shape)
        return result if isinstance(result, Traced) or result.shape else float(result)

    return slope
