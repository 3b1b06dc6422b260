"""What a function that `rewriting` has changed calls at each of its `if`s."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.errors import Unsupported
from ppl.model.core import Wrapper
from ppl.model.data import split
from ppl.model.syntax import index
from ppl.model.universe import scope
from ppl.model.values import SCALARS, SEQUENCES, kind_of
from ppl.structure.libraries import stacked
from ppl.structure.replacements import truth
from ppl.structure.snapshot import Snapshot

_UNSET = object()  # the value of a name that has none


@dataclass
class _Open:
    """An `if` that has begun. `values` are those of its `names`: before it, then after one side."""

    tested: Any  # as it was written
    test: Any
    names: tuple[str, ...]
    values: list[Any]
    evidence: int
    watched: Snapshot | None = None
    side: bool = True  # the one that is running
    afterwards: list[Callable[[], None]] = field(default_factory=list)


class Merger:
    """`fork(test, a, b)` gives the stand-in for a choice between two values."""

    def __init__(self, fork: Callable[[Any, Any, Any], Any]) -> None:
        self._fork = fork
        self._open: list[_Open] = []

    def begin(self, test: Any, state: dict[str, Any] | None = None, *names: str) -> bool:
        """Whether to run the first side. Where `+=` could change an object, only one side runs."""
        values = _read(state or {}, names)
        joins = isinstance(test, Wrapper) and not test.model.shape and all(map(_is_value, values))
        holds = truth(test) if joins else bool(test)
        self._open.append(_Open(test, holds, names, values, _evidence()))
        return holds is not False

    def tested(self) -> Any:
        """The value that the last `if` tests, which `and` and `or` may give."""
        return self._open[-1].tested

    def watch(self, begun: bool, state: dict[str, Any], *names: str) -> bool:
        """Note the objects that the sides of the last `if` could change. Passes `begun` on."""
        if not isinstance(self._open[-1].test, bool):
            self._open[-1].watched = Snapshot(_read(state, names))
        return begun

    def defer(self, action: Callable[[], None]) -> bool:
        """Keep an action until all the sides that are running are joined. False if none is."""
        first = next((begun for begun in self._open if not isinstance(begun.test, bool)), None)
        if first:
            first.afterwards.append(action)
        return first is not None

    def guarded(self, test: Any) -> Any:
        """A test that is false, and is not made, where Python would not have come to it."""
        for last in reversed(self._open):
            if not isinstance(last.test, bool):
                test = self._fork(last.test, *((test, False) if last.side else (False, test)))
        return test

    def rewind(self, state: dict[str, Any]) -> list[Any]:
        """The values of the names, as the second side is to see them."""
        last = self._open[-1]
        if isinstance(last.test, bool):
            return _read(state, last.names)
        before, last.values = last.values, _read(state, last.names)
        return before

    def other(self) -> bool:
        """Whether to run the second side."""
        self._open[-1].side = False
        return self._open[-1].test is not True

    def finish(self, state: dict[str, Any]) -> list[Any]:
        """The values of the names after the `if`."""
        last = self._open[-1]
        now = _read(state, last.names)
        if isinstance(last.test, bool):
            self._open.pop()
            return now
        return list(self.join(tuple(last.values), tuple(now)))

    def join(self, then: Any, otherwise: Any) -> Any:
        """The value of a conditional expression."""
        last = self._open.pop()
        if isinstance(last.test, bool):
            return then if last.test else otherwise
        if last.evidence != _evidence():
            raise Unsupported("it attaches evidence in one of many branches")
        if last.watched and last.watched.has_changed():
            raise Unsupported("it changes an object in one of many branches")
        merged = self._merged(last.test, then, otherwise)
        for action in last.afterwards:
            action()
        return merged

    def item(self, container: Any, key: Any) -> Any:
        """`container[key]`, where a stand-in may pick among numbers or by a Boolean."""
        keys = key if type(key) is tuple else [key]
        traced: list[Any] = [part for part in keys if isinstance(part, Wrapper)]
        if not traced or isinstance(container, Wrapper):
            return container[key]
        if isinstance(key, Wrapper) and key.model.kind == "bool" and key.model.shape == ():
            return self._merged(key, container[True], container[False])
        if isinstance(whole := stacked(container), Wrapper):
            return index(whole, key)
        if not isinstance(whole, SEQUENCES) or not kind_of(split(whole)[0]):
            return container[key]
        return traced[0]._call(index, (np.asarray(whole), key), {})

    def identical(self, a: Any, b: Any, wanted: bool) -> Any:
        """`a is b`, or `a is not b` if that is not `wanted`."""
        return (a is b) == wanted

    def _merged(self, test: Any, a: Any, b: Any) -> Any:
        if a is b or a is _UNSET or b is _UNSET:
            return b if a is _UNSET else a
        if type(a) is tuple and type(b) is tuple and len(a) == len(b):
            return tuple(self._merged(test, *pair) for pair in zip(a, b, strict=True))
        if all(isinstance(side, Wrapper) or kind_of(side) for side in (a, b)):
            return self._fork(test, a, b)
        return a if test else b


def _read(state: dict[str, Any], names: tuple[str, ...]) -> list[Any]:
    return [state.get(name, _UNSET) for name in names]


def _is_value(value: Any) -> bool:
    return value is _UNSET or type(value) in SCALARS or isinstance(value, Wrapper | np.generic)


def _evidence() -> int:
    return len(scope.get().branch or ())
