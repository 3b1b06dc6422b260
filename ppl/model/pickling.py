"""Pickles and copies models of any depth, together with the evidence that is tied to them.

A model's ancestors are written before it, oldest first, so pickle never recurses along a chain.
"""

import copyreg
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ppl.model.evidence import Evidence
from ppl.model.universe import current_universe, serials, universe_of

if TYPE_CHECKING:
    from ppl.model.core import Model

_local = threading.local()


class _Written:
    """What one pickler has been given. Its memo keeps this alive for exactly as long as it is."""

    def __init__(self) -> None:
        self.models: set[Model[Any]] = set()
        self.groups: set[Model[Any]] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()


@contextmanager
def without_evidence() -> Iterator[None]:
    """Models pickled in this block leave their evidence behind, as a frozen query wants."""
    before, _local.bare = getattr(_local, "bare", False), True
    try:
        yield
    finally:
        _local.bare = before


def reduce(model: Model[Any]) -> tuple[Any, ...]:
    """The pickle protocol's recipe for a model."""
    written = getattr(_local, "written", lambda: None)()
    if written is None:
        written = _Written()
        _local.written = weakref.ref(written)
    handles: list[Evidence] = []
    if not getattr(_local, "bare", False) and (group := model.group()) not in written.groups:
        written.groups.add(group)
        handles = [h for h in universe_of(model).group(group) if not h.removed]
    written.models.add(model)
    earlier = _unwritten(model, written.models)
    state = {k: v for k, v in vars(model).items() if k not in ("home", "_older")}
    recipe = (written, earlier, state, handles)
    return copyreg.__newobj__, (type(model),), recipe  # type: ignore[attr-defined]


def _unwritten(model: Model[Any], written: set[Model[Any]]) -> list[Model[Any]]:
    found, pending = [], [model]
    while pending:
        for link in pending.pop().links():
            if link not in written:
                written.add(link)
                found.append(link)
                pending.append(link)
    return sorted(found, key=lambda ancestor: ancestor.serial)


def restore(model: Model[Any], recipe: tuple[Any, ...]) -> None:
    """Fill in an unpickled model, and put its evidence in force in the current universe."""
    _, _, state, handles = recipe
    vars(model).update(state)
    model.serial = next(serials)
    model.home = universe = current_universe()
    if model.opens:
        model.group().opens = True
    model.join(model.links())
    for handle in handles:
        handle.universe, handle.serial = universe, next(serials)
        universe.add(handle)
