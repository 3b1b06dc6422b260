"""Comparing, keying and showing the values that models take, which may be of any type."""

import reprlib
from typing import Any

import numpy as np

SCALARS = frozenset({bool, int, float, str, bytes, type(None)})
SEQUENCES = (list, tuple, np.ndarray)

_NUMPY = (np.ndarray, np.generic)
_KINDS: dict[Any, str] = {bool: "bool", int: "int", float: "real"}
_KINDS |= {"b": "bool", "i": "int", "u": "int", "f": "real"}

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60
_short.maxlist = _short.maxtuple = 12


class ByIdentity:
    """A base for values whose `==` builds a model, so that they are compared with `is`."""


class Identity:
    """Keys an object by its identity, and keeps it alive so that the identity is not reused."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.value is self.value


def value_key(value: Any) -> Any:
    """A dictionary key for any value, hashable or not, that keeps 1, 1.0 and True apart."""
    kind = type(value)
    if kind in SCALARS:
        return kind, value
    if isinstance(value, list | tuple):
        return kind, *map(value_key, value)
    if isinstance(value, np.ndarray):
        cells = value_key(value.tolist()) if value.dtype == object else value.tobytes()
        return value.dtype.str, value.shape, cells
    if isinstance(value, np.generic):
        return value_key(value.item())
    if isinstance(value, dict):
        return kind, *map(value_key, value.items())
    if isinstance(value, set | frozenset):
        return kind, frozenset(map(value_key, value))
    try:
        hash(value)
    except TypeError:
        return Identity(value)
    return Identity(value) if isinstance(value, ByIdentity) else (kind, value)


def same(a: Any, b: Any) -> bool:
    """Whether two values are equal as a whole. Lists, tuples and arrays compare by entry."""
    if a is b:
        return True
    if type(a) in SCALARS and type(b) in SCALARS:
        return bool(a == b)
    if isinstance(a, ByIdentity) or isinstance(b, ByIdentity):
        return False
    if _has_entries(a) or _has_entries(b):
        return np.array_equal(a, b)
    if isinstance(a, SEQUENCES) and isinstance(b, SEQUENCES):
        return len(a) == len(b) and all(map(same, a, b, strict=True))
    return not isinstance(a, SEQUENCES) and not isinstance(b, SEQUENCES) and bool(a == b)


def _has_entries(value: Any) -> bool:
    return hasattr(type(value), "__array__") and not isinstance(value, np.generic)


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python one; any other value unchanged."""
    if type(value) is np.float64:
        return float(value)  # several times quicker than `item`
    if isinstance(value, _NUMPY) and not value.ndim:
        item = value.item()
        return value[()] if type(item) is int and value.dtype.kind in "mM" else item  # nanoseconds
    return value


def unshared(value: Any) -> Any:
    """A copy of an array, which a user's code may change in place; any other value unchanged."""
    return value.copy() if type(value) is np.ndarray and value.flags.writeable else value


def everywhere(test: Any) -> bool:
    """Whether a Boolean, or every entry of an array of them, is true."""
    return bool(test.all() if isinstance(test, np.ndarray) else test)


def kind_of(value: Any) -> str | None:
    """The kind of a number or an array of numbers: "bool", "int" or "real". Otherwise None."""
    return _KINDS.get(value.dtype.kind if isinstance(value, _NUMPY) else type(value))


def show(value: Any) -> str:
    """A value in a few words, for a message."""
    if isinstance(value, np.ndarray) and value.size > 12:
        return f"an array of shape {value.shape}"
    if isinstance(value, np.datetime64 | np.timedelta64):
        return str(value)  # `tolist` may give a bare number of nanoseconds
    return _short.repr(value.tolist() if isinstance(value, _NUMPY) else value)
