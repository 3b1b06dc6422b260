"""Universes, which hold evidence, and the scope in which new models and evidence land."""

from __future__ import annotations  # `inspect.signature` would look for the names of type checking

import itertools
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from ppl.model.cells import cells

if TYPE_CHECKING:
    from ppl.model.core import Model
    from ppl.model.evidence import Evidence

serials = itertools.count(1)  # orders models, evidence and the opening of universes


class Universe:
    """A set of evidence. There is a default one, and `with Universe():` opens a fresh one.

    A model made inside the block keeps that universe after the block ends.

    >>> coin = ppl.Flip(0.5)
    >>> with ppl.Universe() as what_if:
    ...     seen = coin.condition(True)
    >>> len(what_if.evidence), ppl.exact(coin).prob(coin)
    (1, 0.5)
    """

    knob_turns: ClassVar[int] = 0

    def __init__(self) -> None:
        # Evidence is filed under its model's group, so that a query never looks at the rest.
        self._groups: dict[Model[Any], list[Evidence]] = {}
        self._sole: dict[str, dict[Model[Any], Evidence]] = {"condition": {}, "intervention": {}}
        self._edits = self._size = self._removed = 0
        self._lock = threading.RLock()

    @property
    def version(self) -> int:
        """A number that rises whenever evidence here, or any knob, changes."""
        return self._edits + Universe.knob_turns

    @property
    def evidence(self) -> list[Evidence]:
        """Every handle that has not been removed, on or off, in the order attached."""
        handles = (h for group in self.groups().values() for h in group if not h.removed)
        return sorted(handles, key=lambda handle: handle.serial)

    def clear(self) -> None:
        """Remove all evidence."""
        for handle in self.evidence:
            handle.remove()

    def find(self, model: Model[Any], kind: str) -> Evidence | None:
        """A model's "condition" or "intervention", of which it has at most one each."""
        return self._sole[kind].get(model)

    def interventions(self) -> list[Evidence]:
        """The interventions in force."""
        with self._lock:
            return [handle for handle in self._sole["intervention"].values() if handle.enabled]

    def groups(self) -> dict[Model[Any], list[Evidence]]:
        """The handles by the `group` of their model. Removed ones may linger in the lists."""
        with self._lock:
            for old in [root for root in self._groups if root.group() is not root]:
                self._groups.setdefault(old.group(), []).extend(self._groups.pop(old))
            return dict(self._groups)

    def group(self, root: Model[Any]) -> list[Evidence]:
        """The handles of one group."""
        return self.groups().get(root, [])

    def add(self, handle: Evidence) -> None:
        """Put a handle in force, in place of the model's earlier condition or intervention."""
        model, kind, _, _ = handle.fact
        with self._lock:
            if (sole := self._sole.get(kind)) is not None:
                if earlier := sole.get(model):
                    earlier.removed = True
                    self.discard(earlier)
                sole[model] = handle
            self._groups.setdefault(model.group(), []).append(handle)
            self._size += 1
            self._edits += 1

    def discard(self, handle: Evidence) -> None:
        """Note that a handle was removed. Once half of all are, they are swept out."""
        with self._lock:
            if handle.sole:
                del self._sole[handle.kind][handle.model]
            self._edits += 1
            self._removed += 1
            if 2 * self._removed > self._size:
                self.sweep()

    def sweep(self) -> None:
        """Forget the handles that were removed."""
        with self._lock:
            kept = ((r, [h for h in group if not h.removed]) for r, group in self._groups.items())
            self._groups = {root: group for root, group in kept if group}
            self._size, self._removed = sum(map(len, self._groups.values())), 0

    def touch(self) -> None:
        """Note that a handle was switched or changed."""
        self._edits += 1

    def withdraw(self, cell: str) -> None:
        """Remove what a notebook cell attached."""
        for handle in self.evidence:
            if handle.cell == cell:
                handle.remove()

    def __enter__(self) -> Universe:
        cells.follow()
        outer = scope.get()
        scope.set(Scope(self, next(serials), owner=outer.owner, outer=outer))
        return self

    def __exit__(self, *error: object) -> None:
        scope.set(scope.get().outer or _DEFAULT)

    def __repr__(self) -> str:
        return f"<Universe with {len(self.evidence)} pieces of evidence>"


class Scope(NamedTuple):
    """Where the running code puts what it makes."""

    universe: Universe
    opened: int = 0  # the serial at which the universe was entered
    owner: str | None = None  # who owns new evidence, if not the running cell
    branch: list[Evidence] | None = None  # collects evidence inside a Chain's function
    made: list[Model[Any]] | None = None  # collects new models inside a program
    outer: Scope | None = None


_DEFAULT = Scope(Universe())
scope: ContextVar[Scope] = ContextVar("ppl.scope", default=_DEFAULT)
cells.follow()


def current_universe() -> Universe:
    """The innermost open universe, or the default one.

    >>> with ppl.Universe() as fresh:
    ...     ppl.current_universe() is fresh
    True
    """
    return scope.get().universe


def universe_of(model: Model[Any]) -> Universe:
    """The universe that holds a model's evidence: its own, unless another was opened since."""
    here = scope.get()
    return here.universe if here.opened > model.serial else model.home or here.universe


def universes_of(models: Collection[Model[Any]]) -> tuple[Universe, ...]:
    """The universes of some models, and the current one if it has evidence on what uses them."""
    found, here = dict.fromkeys(map(universe_of, models)), scope.get().universe
    if here not in found and not here.groups().keys().isdisjoint(m.group() for m in models):
        found[here] = None
    return tuple(found)


@contextmanager
def entered(new: Scope) -> Iterator[None]:
    """Run a block in another scope."""
    token = scope.set(new)
    try:
        yield
    finally:
        scope.reset(token)
