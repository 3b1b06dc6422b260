"""Finds the models inside what a user asks about, and names each by its path."""

import itertools
from collections import ChainMap, Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.errors import BadType
from ppl.model.core import Model
from ppl.model.evidence import Evidence
from ppl.model.lazy import lazy
from ppl.model.origin import user_frame
from ppl.model.values import SCALARS, show
from ppl.structure.callables import is_library

SEARCH = 5_000  # objects looked at among the caller's variables, to name a model by its path

_COLLECTIONS = (list, tuple, deque, Mapping, np.ndarray)


def name_models(models: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Model[Any]]:
    """The models to report, by name: a keyword, their own name, or a path from a variable."""
    models = [_listed(thing) for thing in models]
    named = {key: _listed(thing) for key, thing in named.items()}
    if not models and all(isinstance(model, Model) for model in named.values()):
        return named
    variables = _caller_variables()
    roots = [(_variable(thing, variables), thing) for thing in models]
    holders = [(name, t) for name, t in [*roots, *named.items()] if not isinstance(t, Model)]
    for name, thing in holders:
        if isinstance(thing, Evidence):
            thing.refuse()
        if not _starts_with_model(thing) and not any(_paths([("", thing)], evaluate=True)):
            given = f"`{name}={show(thing)}`" if name in named else show(thing)
            advice = "Pass the models to report"
            if type(thing) in SCALARS:
                advice += ", and settings by keywords such as `draws=`, `warmup=` and `seed=`"
            raise BadType(f"{given} is not a model and holds none. {advice}.")
    keywords = {model for model in named.values() if isinstance(model, Model)}
    found = _paths([(name or "?", thing) for name, thing in holders], evaluate=True)
    paths = {model: path for path, model in found}
    direct = {thing: name for name, thing in roots if isinstance(thing, Model)}
    entries = [(name or paths.get(model), model) for model, name in direct.items()]
    entries += [(path, model) for model, path in paths.items() if model not in direct]
    entries = [(path, model) for path, model in entries if model not in keywords]
    return _unique(_completed(entries, variables), named)


def _listed(thing: Any) -> Any:
    if isinstance(thing, Model):
        return thing
    is_stream = isinstance(thing, Iterator) or type(thing).__name__ == "dict_values"
    if isinstance(thing, set | frozenset):
        return sorted(thing, key=lambda item: getattr(item, "serial", 0))
    return list(thing) if is_stream else thing


def _starts_with_model(thing: Any) -> bool:
    items = thing.values() if type(thing) is dict else thing if type(thing) is list else ()
    return isinstance(next(iter(items), None), Model)


def _caller_variables() -> Mapping[str, Any]:
    frame = user_frame()
    return ChainMap(dict(frame.f_locals), frame.f_globals)


def _public(variables: Mapping[str, Any], only: Any = None) -> Iterator[tuple[str, Any]]:
    layers = variables.maps if isinstance(variables, ChainMap) else [variables]
    pairs = (p for layer in layers for p in list(layer.items()) if only is None or p[1] is only)
    return ((k, v) for k, v in pairs if k.isidentifier() and k[0] != "_" and k not in ("In", "Out"))


def _variable(thing: Any, variables: Mapping[str, Any]) -> str | None:
    if isinstance(thing, Model) and thing.name:
        return None
    return next((name for name, _ in _public(variables, thing)), None)


def _paths(
    roots: Iterable[tuple[str, Any]], *, evaluate: bool, budget: float = np.inf
) -> Iterator[tuple[str, Model[Any]]]:
    """Each model under the roots, by its shortest path.

    With `evaluate`, the lazy attributes of the roots and of their items are made.
    """
    queue = deque((path, thing, evaluate) for path, thing in roots)
    seen: set[int] = set()
    while queue and (budget := budget - 1) > 0:
        path, thing, near = queue.popleft()
        if id(thing) in seen:
            continue
        seen.add(id(thing))
        if isinstance(thing, Model):
            yield path, thing
            continue
        near_items = near and isinstance(thing, _COLLECTIONS)
        parts = itertools.islice(_parts(thing, near), None if budget == np.inf else int(budget))
        queue += [(path + step, v, near_items) for step, v in parts if type(v) not in SCALARS]


def paths_from(
    variables: Mapping[str, Any], budget: float = np.inf
) -> Iterator[tuple[str, Model[Any]]]:
    """Each model that the variables lead to, by its shortest path, among `budget` objects."""
    return _paths(_public(variables), evaluate=False, budget=budget)


def _parts(thing: Any, evaluate: bool) -> Iterable[tuple[str, Any]]:
    if isinstance(thing, tuple) and hasattr(thing, "_fields"):
        return ((f".{key}", value) for key, value in zip(thing._fields, thing, strict=True))
    if isinstance(thing, Mapping):
        return ((f"[{key!r}]", value) for key, value in thing.items())
    if isinstance(thing, np.ndarray) and (thing.dtype != object or not thing.ndim):
        return ()
    if isinstance(thing, _COLLECTIONS):
        return ((f"[{i}]", item) for i, item in enumerate(thing))
    cls = type(thing)
    if isinstance(thing, type) or (
        is_library(cls.__module__) and cls.__name__ != "SimpleNamespace"
    ):
        return ()
    names = list(getattr(thing, "__dict__", ()))
    for base in cls.__mro__[:-1]:
        names += vars(base).get("__slots__", ())
        names += [key for key, value in vars(base).items() if evaluate and isinstance(value, lazy)]
    public = [name for name in dict.fromkeys(names) if not name.startswith("_")]
    return [(f".{name}", _attribute(thing, name)) for name in public]


def _attribute(thing: Any, name: str) -> Any:
    if isinstance(getattr(type(thing), name, None), lazy):
        return getattr(thing, name)
    return getattr(thing, name, None)  # a slot may be empty


def _completed(
    entries: list[tuple[str | None, Model[Any]]], variables: Mapping[str, Any]
) -> list[tuple[str, Model[Any]]]:
    """Give each model its own name if no other has it, and otherwise the best path."""
    own = Counter(model.name for _, model in entries)
    names = {m: m.name if m.name and own[m.name] == 1 else path for path, m in entries}
    lost = {model for model, name in names.items() if name is None or name.startswith("?")}
    if lost:
        for path, model in paths_from(variables, SEARCH):
            if model in lost:
                names[model] = path
                lost.remove(model)
                if not lost:
                    break
    for model in lost:
        names[model] = _fallback(names[model], model)
    return [(name or "", model) for model, name in names.items()]


def _fallback(path: str | None, model: Model[Any]) -> str:
    if path is None:
        return model.name or repr(model).partition("(")[0].lower()
    if path.startswith("?['") and "']" in path:  # a dictionary written in the call
        return path[3:].replace("']", "", 1)
    return path[2:] if path.startswith("?.") else "models" + path[1:]


def _unique(
    entries: list[tuple[str, Model[Any]]], named: Mapping[str, Any]
) -> dict[str, Model[Any]]:
    keywords = {key: model for key, model in named.items() if isinstance(model, Model)}
    result: dict[str, Model[Any]] = {}
    repeats: Counter[str] = Counter()
    for stem, model in entries:
        name = stem
        while name in result or name in keywords:
            repeats[stem] += 1
            name = f"{stem}_{repeats[stem] + 1}"
        result[name] = model
    return result | keywords
