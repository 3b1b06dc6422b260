"""What `Expr` and `Dual` share: an array's operators and methods, and NumPy's dispatch."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np

from ppl.compiler.tape.primitives import BY_FUNCTION, Function, Primitive
from ppl.errors import Unsupported

Shape = tuple[int, ...]

# NumPy functions that are written in terms of others, and so serve every subclass.
COMPOSITES: dict[Any, Function] = {}


def implements(table: dict[Any, Function], *functions: Any) -> Callable[[Function], Function]:
    """Enter the decorated function in a table, as the version of some NumPy functions."""

    def enter(version: Function) -> Function:
        table.update(dict.fromkeys(functions, version))
        return version

    return enter


def _operators(ufunc: Function) -> tuple[Function, Function]:
    primitive = BY_FUNCTION[ufunc]
    return (
        lambda self, other: self._apply(primitive, (self, other)),
        lambda self, other: self._apply(primitive, (other, self)),
    )


def _method(function: Any) -> Function:
    return lambda self, *args, **options: function(self, *args, **options)


class Traced:
    """A value that acts as an array of floats and sees every operation that is applied to it.

    Where two kinds meet, the one of higher `_precedence` takes the other as an operand.
    """

    __slots__ = ()
    __pandas_priority__ = 5000  # A Series leaves its operators to us.
    _precedence: ClassVar[int]
    _functions: ClassVar[dict[Any, Function]]
    shape: Shape
    boolean: bool

    def _apply(self, primitive: Primitive, args: Sequence[Any]) -> Any:
        raise NotImplementedError

    def _refuse(self, what: str) -> NoReturn:
        raise NotImplementedError

    def _call(self, function: Any, name: str, args: Sequence[Any], options: dict[str, Any]) -> Any:
        version = self._functions.get(function) or COMPOSITES.get(function)
        if version is None:
            self._refuse(name)
        try:
            return version(*args, **options)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next is None:  # The call itself.
                self._refuse(f"{name} with these arguments")
            raise

    def _yields_to(self, kinds: Sequence[type]) -> bool:
        return any(getattr(kind, "_precedence", -1) > self._precedence for kind in kinds)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if method == "__call__" and not options and ufunc in BY_FUNCTION:
            return self._apply(BY_FUNCTION[ufunc], args)
        if self._yields_to([type(arg) for arg in args]):
            return NotImplemented
        if "out" in options:
            self._refuse(f"{ufunc.__name__} into an array, as in `array += x`,")
        if method == "__call__":
            return self._call(ufunc, ufunc.__name__, args, options)
        return self._call((ufunc, method), f"{ufunc.__name__}.{method}", args, options)

    def __array_function__(
        self, function: Function, kinds: Sequence[type], args: Any, options: dict[str, Any]
    ) -> Any:
        if self._yields_to(kinds):
            return NotImplemented
        return self._call(function, function.__name__, args, options)

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__ = _operators(np.remainder)
    __pow__, __rpow__ = _operators(np.power)
    __lt__, __gt__ = _operators(np.less)
    __le__, __ge__ = _operators(np.less_equal)
    __eq__: Function = _operators(np.equal)[0]
    __ne__: Function = _operators(np.not_equal)[0]
    __hash__ = object.__hash__
    __neg__, __abs__, __invert__ = map(_method, (np.negative, np.absolute, np.invert))
    __pos__, __floor__, __ceil__ = map(_method, (np.positive, np.floor, np.ceil))
    __and__ = __rand__ = _method(np.bitwise_and)
    __or__ = __ror__ = _method(np.bitwise_or)
    __xor__ = __rxor__ = _method(np.bitwise_xor)
    __matmul__, __divmod__ = _method(np.matmul), _method(np.divmod)
    __round__ = round = _method(np.round)

    sum, mean, prod, var, std = map(_method, (np.sum, np.mean, np.prod, np.var, np.std))
    max, min, argmax, argmin = map(_method, (np.max, np.min, np.argmax, np.argmin))
    all, any, cumsum, cumprod = map(_method, (np.all, np.any, np.cumsum, np.cumprod))
    dot, clip, trace, diagonal = map(_method, (np.dot, np.clip, np.trace, np.diagonal))
    squeeze, swapaxes, repeat, take = map(_method, (np.squeeze, np.swapaxes, np.repeat, np.take))
    ravel = flatten = _method(np.ravel)
    copy = _method(np.copy)
    T, mT = property(np.transpose), property(np.matrix_transpose)

    def __rmatmul__(self, other: Any) -> Any:
        return np.matmul(other, self)

    def __getitem__(self, key: Any) -> Any:
        return self._functions[operator.getitem](self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        self._refuse("assignment to an entry")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a scalar")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __float__(self) -> NoReturn:
        self._refuse("conversion to a Python number, as in the `math` module,")

    __int__ = __index__ = __complex__ = __float__

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self._refuse("conversion to a NumPy array")

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """Boolean or float."""
        return np.dtype(bool if self.boolean else float)

    def reshape(self, *shape: Any) -> Any:
        """The same entries in another shape."""
        return np.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        """The axes in another order."""
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def astype(self, dtype: Any) -> Any:
        """The values as Booleans, whole numbers or floats."""
        kind = np.dtype(dtype).kind
        if kind not in "biuf":
            self._refuse(f"conversion to {np.dtype(dtype)}")
        if kind == "b":
            return self if self.boolean else self != 0
        return self * 1.0 if kind == "f" or self.boolean else np.trunc(self)


def refuse(what: str, where: str) -> NoReturn:
    """Raise the error for an operation that cannot be traced."""
    raise Unsupported(
        f"{what} cannot run on {where}. Write it with operators and NumPy's common functions,"
        " such as np.exp, np.where and np.stack."
    )
