"""Which models some code could get hold of, found without running it.

The walk follows closures, the globals that functions name, attributes, containers and the methods
of the user's classes. It errs towards finding too much.
"""

import gc
import sys
from collections import deque
from collections.abc import Collection, Container, Hashable, Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ppl.model.chain import Scoped
from ppl.model.core import Constant, Model
from ppl.model.evidence import Evidence
from ppl.model.knobs import Knob, knob_settings
from ppl.model.universe import Universe
from ppl.model.values import SCALARS
from ppl.structure.callables import captured, function_key, is_library, names_in

ANYTHING = "anything"  # reached by code that looks names up as it runs
_DYNAMIC = frozenset({"globals", "eval", "exec", "__import__", "import_module", "get_ipython"})
_ENDS = (ModuleType, CodeType, Universe, Evidence, np.generic, np.ufunc)
_STORES = (dict, list, set, deque)
_BOOKKEEPING = frozenset({"home", "origin", "_older", "shape", "size", "parameters"})


class Sets:
    """Union-find over hashable things."""

    def __init__(self) -> None:
        self._parent: dict[Hashable, Hashable] = {}

    def find(self, item: Hashable) -> Hashable:
        """The representative of an item's set."""
        parent = self._parent
        while item in parent:
            above = parent[item]
            parent[item] = parent.get(above, above)
            item = above
        return item

    def join(self, a: Hashable, b: Hashable) -> None:
        """Merge two items' sets."""
        a, b = self.find(a), self.find(b)
        if a is not b:
            self._parent[a] = b


def knobs_of(models: Collection[Model[Any]], payloads: Iterable[Any]) -> list[Knob]:
    """The knobs among models that include all their arguments, and those that code could read."""
    living = knob_settings()
    found = living.keys() & set(models) if living else set()
    if len(found) < len(living):
        ours = {cls for cls in set(map(type, models)) if is_library(cls.__module__)}
        plain = {model for model in models if type(model) in ours}
        functions = [*payloads, *(vars(m).get("f") for m in plain)]
        functions += [fact.payload for m in plain if type(m) is Scoped for fact in m.evidence]
        starts = [*{function_key(f): f for f in functions}.values(), *(set(models) - plain)]
        starts += [model.value for model in plain if type(model) is Constant]
        walk = reach(((None, start) for start in starts), plain)
        found.update(thing for _, thing in walk if isinstance(thing, Knob))
    return sorted(found, key=lambda knob: knob.serial)


def reach(
    starts: Iterable[tuple[Hashable, Any]], known: Container[Model[Any]] = frozenset()
) -> Iterator[tuple[Hashable, Hashable]]:
    """Pairs of a start's label and what it leads to: a model, `ANYTHING`, or another label.

    Each object is visited once: a start that meets another's ground is paired with that label.
    The `known` models are passed over.
    """
    owners: dict[int, tuple[Hashable, Any]] = {}
    for label, start in starts:
        pending = [start]
        while pending:
            thing = pending.pop()
            if thing is ANYTHING:
                yield label, thing
            elif _is_end(thing) or (isinstance(thing, Model) and thing in known):
                continue
            elif found := owners.get(id(thing)):
                if found[0] is not label:
                    yield label, found[0]
            else:
                inside = [part for part in _inside(thing) if _may_lead_on(part)]
                is_model = isinstance(thing, Model)
                if is_model:
                    yield label, thing
                # An empty container counts, since functions may come to share models through it.
                if inside or isinstance(thing, _STORES) or (is_model and not thing.fixed):
                    owners[id(thing)] = label, thing
                    pending += inside


def _may_lead_on(thing: Any) -> bool:
    if isinstance(thing, type):
        return not is_library(thing.__module__)
    return thing is ANYTHING or not _is_end(thing)


def _is_end(thing: Any) -> bool:
    return type(thing) in SCALARS or isinstance(thing, _ENDS)


def _inside(thing: Any) -> Iterable[Any]:
    if isinstance(thing, Model):
        return [type(thing), *(v for k, v in vars(thing).items() if k not in _BOOKKEEPING)]
    if isinstance(thing, FunctionType):
        return [*captured(thing), *vars(thing).values(), *named_by(thing)]
    if isinstance(thing, type):
        return [
            *thing.__bases__,
            *(v for k, v in vars(thing).items() if not k.startswith("__annotat")),
        ]
    if isinstance(thing, np.ndarray):
        return thing.flat if thing.dtype == object else ()
    return [type(thing), *gc.get_referents(thing)]


def named_by(f: FunctionType) -> list[Any]:
    """What a user's function has captured, and the globals and module attributes that it names."""
    if is_library(f.__module__):
        return []
    names = sorted(names_in(f.__code__))
    if _DYNAMIC.intersection(names):
        return [ANYTHING]
    found = [_imported(f.__globals__.get(name, sys.modules.get(name))) for name in names]
    found += captured(f)
    seen = set()
    for thing in found:
        if isinstance(thing, ModuleType) and thing not in seen and not is_library(thing.__name__):
            seen.add(thing)
            found += [_imported(vars(thing)[name]) for name in names if name in vars(thing)]
    return found


def _imported(thing: Any) -> Any:
    """What a `lazy import` stands for. Anything else as it is."""
    if type(thing).__name__ == "lazy_import":
        with suppress(Exception):  # the code will raise this, if it comes to use the name
            return thing.resolve()
    return thing
