"""Conditions: tests of a model's value that inference can look inside and pass down."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.errors import OTHER_MODEL, BadType, BadValue
from ppl.model.values import ByIdentity, everywhere, kind_of, same, show


class Condition:
    """A test of a value. Subclass it and define `__call__`.

    >>> class Even(ppl.Condition):
    ...     def __call__(self, value):
    ...         return value % 2 == 0
    >>> die = ppl.DiscreteUniform(1, 6)
    >>> _ = die.condition(Even())
    >>> round(ppl.exact(die).mean(die), 6)
    4.0
    """

    def __call__(self, value: Any) -> bool:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(show, vars(self).values()))})"


class Equals(Condition):
    """The value is this one. Entries marked in `missing` may be anything.

    >>> ppl.Equals(3)(3), ppl.Equals([1, 2])((1, 3))
    (True, False)
    """

    def __init__(self, value: Any, missing: NDArray[np.bool_] | None = None) -> None:
        self.value, self.missing = value, missing

    def __call__(self, value: Any) -> bool:
        if self.missing is None:
            return same(value, self.value)
        if not self.missing.ndim:
            return True
        fits = np.shape(value) == self.missing.shape
        return fits and everywhere((np.asarray(value) == self.value) | self.missing)

    def __repr__(self) -> str:
        return f"Equals({show(self.value)})"


class OneOf(Condition):
    """The value is among these, given one by one or as a single list, set or range.

    >>> ppl.OneOf("a", "b")("b"), ppl.OneOf([1, 2])(3)
    (True, False)
    """

    def __init__(self, *values: Any) -> None:
        if len(values) == 1 and isinstance(values[0], list | set | frozenset | range | np.ndarray):
            values = tuple(values[0])
        self.values = values

    def __call__(self, value: Any) -> bool:
        return any(same(value, allowed) for allowed in self.values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({show(list(self.values))})"


class NoneOf(Condition):
    """The value is not among these.

    >>> ppl.NoneOf(1, 2)(3)
    True
    """

    def __init__(self, *values: Any) -> None:
        self.values = OneOf(*values).values

    def __call__(self, value: Any) -> bool:
        return not any(same(value, excluded) for excluded in self.values)


class Between(Condition):
    """The value, or each of its entries, is from `low` to `high`, both included.

    >>> ppl.Between(0, 1)(1), ppl.Between(low=2)(1.5)
    (True, False)
    """

    def __init__(self, low: Any = None, high: Any = None) -> None:
        self.low, self.high = _bound(low, -math.inf), _bound(high, math.inf)
        if not everywhere(self.low <= self.high):
            raise BadValue(f"Between needs low <= high, but got {show(low)} and {show(high)}.")

    def __call__(self, value: Any) -> bool:
        return everywhere((self.low <= value) & (value <= self.high))


def _bound(bound: Any, default: float) -> Any:
    if bound is None:
        return default
    if isinstance(bound, ByIdentity) or kind_of(np.asarray(bound)) is None:
        raise BadType(
            f"Between takes numbers, not {show(bound)}. "
            "To compare models, write `(a <= b).condition(True)`."
        )
    return np.array(bound) if np.ndim(bound) else bound


class PairCondition(Condition):
    """A condition on each half of a pair. `None` leaves a half free.

    >>> ppl.PairCondition(ppl.Equals(1), None)((1, "anything"))
    True
    """

    def __init__(self, first: Any, second: Any) -> None:
        self.first = None if first is None else as_condition(first)
        self.second = None if second is None else as_condition(second)

    def __call__(self, value: Any) -> bool:
        halves = zip((self.first, self.second), value, strict=True)
        return all(condition is None or condition(half) for condition, half in halves)


class Predicate(Condition):
    """A function of the value is true, in every entry if it gives an array.

    >>> ppl.Predicate(lambda v: v > 0)(2)
    True
    """

    def __init__(self, f: Callable[[Any], Any]) -> None:
        self.f = f

    def __call__(self, value: Any) -> bool:
        verdict = self.f(value)
        return verdict if type(verdict) is bool else self.holds(verdict, value)

    def holds(self, verdict: Any, value: Any) -> bool:
        """Whether what the function gave for `value` counts as true."""
        is_word = isinstance(verdict, str) and verdict and verdict is not value
        if verdict is None or is_word or isinstance(verdict, ByIdentity):
            raise BadType(
                f"{self} gave {show(verdict)} for {show(value)}. Return True or False."
                + OTHER_MODEL * isinstance(verdict, ByIdentity)
            )
        if isinstance(verdict, list | tuple) and set(map(kind_of, verdict)) == {"bool"}:
            return all(map(everywhere, verdict))
        return everywhere(verdict)

    def __repr__(self) -> str:
        return f"Predicate({getattr(self.f, '__name__', None) or show(self.f)})"


class AllOf(Condition):
    """Every one of several conditions holds.

    >>> ppl.AllOf([ppl.Between(0, 9), ppl.NoneOf(3)])(3)
    False
    """

    def __init__(self, conditions: Iterable[Any]) -> None:
        self.conditions = tuple(map(as_condition, conditions))

    def __call__(self, value: Any) -> bool:
        return all(condition(value) for condition in self.conditions)


def is_predicate(test: Any) -> bool:
    """Whether a thing given as a condition is to be called. A class is a value, except `bool`."""
    return callable(test) and (test is bool or not isinstance(test, type))


def as_condition(test: Any) -> Condition:
    """A condition from a condition, a predicate or a value."""
    if isinstance(test, Condition):
        return test
    return Predicate(test) if is_predicate(test) else Equals(test)
