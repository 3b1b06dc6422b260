"""The kinds of models' values, where only the graph can tell."""

from typing import Any

import numpy as np

from ppl.model.core import Model
from ppl.model.operators import Op, Ufunc
from ppl.model.syntax import index
from ppl.model.values import kind_of
from ppl.structure.graph import Graph

_EXAMPLES = {"bool": True, "int": 1, "real": 1.0}
_POSITIONS = ("argmax", "argmin", "argsort", "searchsorted", "digitize")
_WIDEST_FIRST = ("real", "int", "bool")


class Kinds(dict[Model[Any], str | None]):
    """For each model "bool", "int" or "real", or None if it is unknown or is not numbers.

    A tape holds only floats, so this is what restores a value's type for a user's function.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def __missing__(self, root: Model[Any]) -> str | None:
        pending = [root]
        while pending:
            parts = self._parts(model := pending[-1])
            if waiting := [part for part in parts if part not in self]:
                pending += waiting
            else:
                self[pending.pop()] = self._kind(model, [self[part] for part in parts])
        return self[root]

    def _parts(self, model: Model[Any]) -> tuple[Model[Any], ...]:
        """The models whose kinds decide a model's."""
        graph = self.graph
        if model.kind or graph.domains.get(model) is not None:
            return ()
        if (source := graph.source(model)) is not model:
            return (source,)
        if model in graph.results:
            return graph.uses(model)[len(model.args) :]
        if isinstance(model, Ufunc):
            return model.args
        is_entry = isinstance(model, Op) and getattr(model.f, "function", None) is index
        return model.args[:1] if is_entry else ()

    def _kind(self, model: Any, parts: list[Any]) -> str | None:
        if model.kind:
            return str(model.kind)
        if isinstance(model, Op) and model.f.__name__ in _POSITIONS:
            return "int"
        kinds = set(parts or map(kind_of, self.graph.domains.get(model) or ()))
        if None in kinds:
            return None
        if parts and isinstance(model, Ufunc):
            if model.f.ufunc is np.power:  # type: ignore[attr-defined]
                return "real"  # as a negative power is
            if "real" not in kinds:
                with np.errstate(all="ignore"):
                    return kind_of(model.f(*map(_EXAMPLES.get, parts)))
        return next((kind for kind in _WIDEST_FIRST if kind in kinds), None)
