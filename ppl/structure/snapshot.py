"""`Snapshot`: tells whether code has changed the objects that it was given."""

from collections import deque
from collections.abc import Iterable, Iterator
from operator import is_, length_hint
from types import FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np

from ppl.model.core import Model, Wrapper
from ppl.model.values import SCALARS
from ppl.structure.callables import is_library
from ppl.structure.reach import named_by

MAX_ITEMS = 2_000  # of one object that are compared, from its end
MAX_OBJECTS = 100


class Snapshot:
    """The contents of some objects, and of the objects in them, nearest first."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._seen: dict[int, tuple[Any, Any, list[Any]]] = {}
        pending = deque(roots)
        while pending and len(self._seen) < MAX_OBJECTS:
            thing = pending.popleft()
            if id(thing) not in self._seen and not _is_frozen(type(thing)):
                self._seen[id(thing)] = thing, _mark(thing), (items := _items(thing))
                if not all(map(_is_frozen, set(map(type, items)))):
                    pending += items

    def has_changed(self) -> bool:
        """Whether any of them is different now."""
        return any(
            mark != _mark(thing) or not all(map(is_, items, _items(thing), strict=False))
            for thing, mark, items in self._seen.values()
        )


def _is_frozen(cls: type) -> bool:
    return cls in SCALARS or issubclass(cls, (Wrapper, Model, np.generic, type, ModuleType))


def _mark(thing: Any) -> Any:
    """What tells two states of an object apart, other than the identities of its items."""
    if isinstance(thing, np.ndarray):
        return thing.dtype == object or thing.flat[-MAX_ITEMS:].tobytes()
    if isinstance(thing, GeneratorType):
        return thing.gi_frame and thing.gi_frame.f_lasti
    if isinstance(thing, list | dict | set | deque | Iterator):
        return length_hint(thing)
    return len(getattr(thing, "__dict__", ()))


def _items(thing: Any) -> list[Any]:
    if isinstance(thing, np.ndarray):
        return list(thing.view(np.ndarray).flat[-MAX_ITEMS:]) if thing.dtype == object else []
    if isinstance(thing, list | tuple):
        return list(thing[-MAX_ITEMS:])
    if isinstance(thing, dict | deque):
        return list(thing.values() if isinstance(thing, dict) else thing)[-MAX_ITEMS:]
    if isinstance(thing, FunctionType):
        return named_by(thing)
    if isinstance(thing, MethodType):
        return [thing.__self__, thing.__func__]
    is_own = not is_library(type(thing).__module__) or type(thing).__name__ == "SimpleNamespace"
    return list(getattr(thing, "__dict__", {}).values()) if is_own else []
