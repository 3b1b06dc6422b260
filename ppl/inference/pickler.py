"""`Pickler`: sends by value what users' code holds and cloudpickle alone cannot send."""

import gc
import pickle
from annotationlib import ForwardRef
from functools import _lru_cache_wrapper as Cached
from functools import lru_cache
from types import FunctionType
from typing import Any, TypeAliasType, TypeVar

import cloudpickle
import numpy as np

from ppl.model.values import SCALARS

__all__ = ["Cached", "Pickler"]


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Annotations may name what is undefined, and a cached function keeps its results."""

    def reducer_override(self, item: Any) -> Any:
        if isinstance(item, ForwardRef):  # it holds the whole namespace that it was written in
            return ForwardRef, (item.__forward_arg__,)
        if isinstance(item, TypeAliasType):
            return ForwardRef, (item.__name__,)
        if isinstance(item, TypeVar) and item.__module__ == "typing":  # its bound is deferred
            return TypeVar, (item.__name__,)
        if isinstance(item, Cached) and self._is_by_value(item):
            return _reduce_cached(item)
        try:
            return super().reducer_override(item)
        except Exception:  # evaluating annotations may raise anything
            if type(item) is not FunctionType:
                raise
            return super().reducer_override(_unannotated(item))

    def _is_by_value(self, f: Cached[Any]) -> bool:
        module = f.__module__
        is_local = module == "__main__" or "<" in getattr(f, "__qualname__", "<")
        return is_local or module in cloudpickle.list_registry_pickle_by_value()


def _unannotated(f: FunctionType) -> FunctionType:
    twin = FunctionType(
        f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__, f.__kwdefaults__
    )
    twin.__module__, twin.__qualname__, twin.__doc__ = f.__module__, f.__qualname__, f.__doc__
    vars(twin).update(vars(f))
    return twin


def _reduce_cached(f: Cached[Any]) -> tuple[Any, ...]:
    """A memoised model must stay one model, so an unbounded cache goes with its function."""
    options = f.cache_parameters()
    table, mark, before = _insides(f)
    if options["maxsize"] is not None:
        if not all(map(_is_data, before)):
            raise pickle.PicklingError(
                f"the bounded cache of {f.__wrapped__.__name__} holds objects, and only that of "
                "`functools.cache` can be copied"
            )
        table = {}
    return _cached, (f.__wrapped__, options), (list(table.items()), mark), None, None, _refill


def _insides(f: Cached[Any]) -> tuple[dict[Any, Any], object, list[Any]]:
    """A cache's table, what marks keywords in its keys, and the contents of a bounded one."""
    held = gc.get_referents(f)
    at = max(i for i, part in enumerate(held) if type(part) is dict and part is not vars(f))
    return held[at], next(part for part in held[at:] if type(part) is object), held[:at]


def _is_data(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_data, value))
    is_mark = type(value) is object
    return is_mark or type(value) in SCALARS or isinstance(value, type | np.ndarray | np.generic)


def _cached(f: Any, options: dict[str, Any]) -> Any:
    return lru_cache(**options)(f)


def _refill(f: Cached[Any], state: tuple[list[tuple[Any, Any]], object]) -> None:
    (entries, old), (table, new, _) = state, _insides(f)
    for key, result in entries:
        is_row = type(key) is tuple
        table[tuple([new if part is old else part for part in key]) if is_row else key] = result
