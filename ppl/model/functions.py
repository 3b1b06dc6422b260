"""The functions behind operators and NumPy calls on models.

They run on Python's numbers, on arrays and on anything that takes part in NumPy's dispatch.
"""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ppl.model.values import ByIdentity, kind_of, plain, same, value_key

# On Python's own values these keep Python's meaning: integers do not overflow, strings add, and
# dividing by zero raises.
_PYTHON: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.negative: operator.neg,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: same,
    np.not_equal: lambda a, b: not same(a, b),
    np.logical_not: operator.not_,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
}
BITWISE = frozenset({np.bitwise_and, np.bitwise_or, np.bitwise_xor})
_NUMBERS = frozenset({float, int, bool})
_PRODUCTS = frozenset({np.multiply, np.square, np.prod, np.cumprod, np.matmul, np.dot})


def counted(value: Any) -> Any:
    """Booleans as 0 and 1, and a list as an array."""
    if isinstance(value, list | tuple):
        value = np.asarray(value)
    if isinstance(value, bool | np.bool_ | np.ndarray) and np.result_type(value) == np.bool_:
        return np.asarray(value, dtype=np.int64)
    return value


def _unwrapped(result: Any, redo: Callable[..., Any], values: Sequence[Any]) -> Any:
    """A product, made again in floats if it is too large for NumPy's integers, which wrap."""
    if kind_of(result) != "int":
        return result
    wide = redo(*(np.asarray(v, float) if kind_of(v) else v for v in values))
    return wide if np.size(wide) and np.max(np.abs(wide)) >= 2.0**63 else result


def _is_arraylike(value: Any) -> bool:
    return hasattr(value, "__array_ufunc__") and not isinstance(value, ByIdentity)


class Elementwise:
    """A ufunc that counts Booleans as 0 and 1. There is one for each ufunc: see `elementwise`.

    One that is `whole` gives integers, as `math.floor` does.
    """

    def __init__(self, ufunc: np.ufunc, whole: bool = False) -> None:
        self.ufunc, self.whole = ufunc, whole
        self.__name__ = ufunc.__name__
        self._python = _PYTHON.get(ufunc)
        self.logical = all(t.endswith(("?", "O")) for t in ufunc.types)  # gives Booleans
        self._counts = not self.logical and ufunc not in BITWISE

    def __call__(self, *values: Any) -> Any:
        if self._python:
            if type(values[0]) in _NUMBERS and type(values[-1]) in _NUMBERS:
                return self._python(*values)
            lists = self._counts and any(isinstance(value, list) for value in values)
            if not lists and not any(map(_is_arraylike, values)):
                return self._python(*map(plain, values))
        if self.ufunc is np.power:
            return _power(*values)
        result = self.ufunc(*(map(counted, values) if self._counts else values))
        if self.ufunc in _PRODUCTS:
            result = _unwrapped(result, self.ufunc, values)
        if self.whole and kind_of(result) and np.all(abs(result) < 2**63):
            result = result.astype(np.int64)
        return plain(result)

    def __reduce__(self) -> tuple[Any, ...]:
        return to_integer if self.whole else elementwise, (self.ufunc,)

    def __repr__(self) -> str:
        return self.__name__


def _power(base: Any, exponent: Any) -> Any:
    if type(base) is float and type(exponent) in (float, int):
        return float(np.power(base, float(exponent)))
    if isinstance(base, int) and isinstance(exponent, int):
        return base**exponent
    base = counted(base)
    if isinstance(base, int | np.integer | np.ndarray):
        base = base * 1.0  # NumPy's integers overflow, and refuse negative powers
    return plain(np.power(base, counted(exponent)))


@cache
def elementwise(ufunc: np.ufunc) -> Elementwise:
    """The shared function for a ufunc."""
    return Elementwise(ufunc)


@cache
def to_integer(rounding: np.ufunc) -> Elementwise:
    """The shared function that rounds to integers."""
    return Elementwise(rounding, whole=True)


class Slot(NamedTuple):
    """The place of a model's value among the arguments of a `Call`."""

    at: int


class Call:
    """A function with some of its arguments fixed, and `Slot`s for the rest, at any depth."""

    def __init__(self, function: Any, template: tuple[Any, ...], options: dict[str, Any]) -> None:
        self.function, self.template, self.options = function, template, options
        self.__name__ = function.__name__

    def __call__(self, *values: Any) -> Any:
        if self.function in (np.matmul, np.dot):
            values = tuple(map(counted, values))
        result = self._on(*values)
        return plain(_unwrapped(result, self._on, values) if self.function in _PRODUCTS else result)

    def _on(self, *values: Any) -> Any:
        options = {key: fill(option, values) for key, option in self.options.items()}
        return self.function(*fill(self.template, values), **options)

    def __hash__(self) -> int:
        return hash(self.function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Call) and self.key() == other.key()

    def key(self) -> Any:
        """A hashable value that equal calls share."""
        return self.function, value_key(_unslice(self.template)), value_key(self.options)

    def __repr__(self) -> str:
        return self.__name__  # type: ignore[no-any-return]


def fill(template: Any, values: Sequence[Any]) -> Any:
    """A template with each `Slot` replaced by its value."""
    if type(template) is Slot:
        return values[template.at]
    if type(template) in (tuple, list):
        return type(template)([fill(item, values) for item in template])
    if type(template) is slice:
        return slice(*fill((template.start, template.stop, template.step), values))
    return template


def _unslice(template: Any) -> Any:
    if type(template) is slice:
        return slice, template.start, template.stop, template.step
    return tuple(map(_unslice, template)) if type(template) is tuple else template


def stack(*values: Any) -> Any:
    """The values as one array, along a new first axis."""
    if all(type(value) in _NUMBERS for value in values):
        return np.array(values)
    return np.stack(values)
