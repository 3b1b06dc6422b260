"""Python's operators and NumPy's functions, for objects that stand for a value not yet known."""

from __future__ import annotations  # `inspect.signature` would look for the names of type checking

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.errors import BadType
from ppl.model.functions import to_integer
from ppl.model.values import ByIdentity

if TYPE_CHECKING:
    from ppl.model.core import Model


def _operator(function: Any, *, swap: bool = False) -> Callable[..., Model[Any]]:
    def method(self: Syntax, *other: Any) -> Model[Any]:
        return self._call(function, (*other, self) if swap else (self, *other), {})

    return method


def _method(function: Any) -> Callable[..., Model[Any]]:
    def method(self: Syntax, *args: Any, **options: Any) -> Model[Any]:
        return self._call(function, (self, *args), options)

    return method


_OF_ENTRIES = "exp expm1 log log1p log2 log10 sqrt sin cos tan tanh arctan"


def index(container: Any, key: Any) -> Any:
    """`container[key]`, where a list may be indexed as an array is, and a Boolean is 0 or 1."""
    if type(key) is bool or (type(key) is tuple and hasattr(container, "shape")):
        key = _counted(key)
    if isinstance(container, list | tuple) and not isinstance(key, int | slice):
        container = np.asarray(container)
    return container[key]


def _counted(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_counted, key))
    return int(key) if type(key) is bool else key


class Syntax(ByIdentity):
    """Sends every operator and NumPy call to `_call`."""

    __pandas_priority__ = 5000  # so that `series * model` is left to the model

    def _call(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Model[Any]:
        raise NotImplementedError

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        return self._call(ufunc if method == "__call__" else getattr(ufunc, method), args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return self._call(function, args, options)

    def __getitem__(self, key: Any) -> Model[Any]:
        return self._call(index, (self, key), {})

    def __eq__(self, other: object) -> Model[Any]:  # type: ignore[override]
        return self._call(np.equal, (self, other), {})

    def __ne__(self, other: object) -> Model[Any]:  # type: ignore[override]
        return self._call(np.not_equal, (self, other), {})

    def __pow__(self, exponent: Any, modulus: Any = None) -> Model[Any]:
        power = self._call(np.power, (self, exponent), {})
        return power if modulus is None else power % modulus

    def __divmod__(self, other: Any) -> tuple[Model[Any], Model[Any]]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Model[Any], Model[Any]]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __round__(self, digits: int | None = None) -> Model[Any]:
        if digits is None:
            return self._call(to_integer(np.rint), (self,), {})
        return self._call(np.round, (self, digits), {})

    def astype(self, dtype: Any) -> Model[Any]:
        """The same entries as Booleans, whole numbers or real numbers."""
        kind = np.dtype(dtype).kind
        if kind not in "biuf":
            raise BadType(f"A model cannot be cast to {dtype!r}. Write `Apply(m, f)`.")
        return self != 0 if kind == "b" else self * 1.0 if kind == "f" else self.__trunc__()

    def reshape(self, *shape: Any) -> Model[Any]:
        """The same entries in another shape."""
        return self._call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), {})

    @property
    def T(self) -> Model[Any]:
        """The transpose."""
        return self._call(np.transpose, (self,), {})

    __hash__ = object.__hash__
    __add__, __radd__ = _operator(np.add), _operator(np.add, swap=True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, swap=True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, swap=True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, swap=True)
    __floordiv__, __rfloordiv__ = _operator(np.floor_divide), _operator(np.floor_divide, swap=True)
    __mod__, __rmod__ = _operator(np.remainder), _operator(np.remainder, swap=True)
    __rpow__ = _operator(np.power, swap=True)
    __matmul__, __rmatmul__ = _operator(np.matmul), _operator(np.matmul, swap=True)
    __and__, __rand__ = _operator(np.bitwise_and), _operator(np.bitwise_and, swap=True)
    __or__, __ror__ = _operator(np.bitwise_or), _operator(np.bitwise_or, swap=True)
    __xor__, __rxor__ = _operator(np.bitwise_xor), _operator(np.bitwise_xor, swap=True)
    __lshift__, __rlshift__ = _operator(np.left_shift), _operator(np.left_shift, swap=True)
    __rshift__, __rrshift__ = _operator(np.right_shift), _operator(np.right_shift, swap=True)
    __floor__, __ceil__ = _operator(to_integer(np.floor)), _operator(to_integer(np.ceil))
    __trunc__ = _operator(to_integer(np.trunc))
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __neg__, __pos__, __abs__ = _operator(np.negative), _operator(np.positive), _operator(np.abs)
    __invert__ = _operator(np.logical_not)
    sum, mean, prod, cumsum = (
        _method(np.sum),
        _method(np.mean),
        _method(np.prod),
        _method(np.cumsum),
    )
    min, max, any, all = _method(np.min), _method(np.max), _method(np.any), _method(np.all)
    std, var, dot, clip = _method(np.std), _method(np.var), _method(np.dot), _method(np.clip)
    argmin, argmax, ravel = _method(np.argmin), _method(np.argmax), _method(np.ravel)
    flatten, squeeze, round = ravel, _method(np.squeeze), _method(np.round)


for _name in _OF_ENTRIES.split():  # what `np.exp([a, b])` calls on each item
    setattr(Syntax, _name, _operator(getattr(np, _name)))
