"""Where the reported models' values lie in a batch of draws."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.inference.particles.values import Values, codes_in, items, spread
from ppl.model.chain import Chain, Scoped
from ppl.model.core import Model
from ppl.model.values import SCALARS, kind_of
from ppl.structure.draws import Column
from ppl.structure.graph import Graph

CODES, NUMBERS, OBJECTS = range(3)
Form = tuple[str, tuple[int, ...]]  # a kind of number, and a shape


class Layout:
    """Three blocks: indices into finite domains, floats, and whole objects."""

    def __init__(
        self, graph: Graph, models: Iterable[Model[Any]], any_objects: bool = True
    ) -> None:
        self.graph = graph
        self.columns: dict[Model[Any], Column] = {}
        self.widths, largest = [0, 0, 0], 1
        for model in models:
            domain = graph.domains.get(model)
            # The object engine expands Chains afresh, so it makes objects that are in no domain.
            is_closed = any_objects and not graph.opaque
            if domain is not None and (is_closed or all(type(v) in SCALARS for v in domain)):
                column, largest = Column(CODES, 0, (), domain), max(largest, len(domain))
            elif form := form_of(graph, model):
                column = Column(NUMBERS, 0, form[1], None, None if form[0] == "real" else form[0])
            else:
                column = Column(OBJECTS, 0)
            self.columns[model] = column._replace(start=self.widths[column.block])
            self.widths[column.block] += math.prod(column.shape)
        self.types = np.min_scalar_type(largest), float, object

    def blocks(self, every: Sequence[Values], size: int) -> tuple[NDArray[Any], ...]:
        """The blocks that hold these values of the models."""
        blocks = [np.empty((size, n), t) for n, t in zip(self.widths, self.types, strict=True)]
        for (block, start, shape, domain, _), values in zip(
            self.columns.values(), every if size else (), strict=bool(size)
        ):
            if domain is not None:
                blocks[block][:, start] = codes_in(values, domain, self.graph.shared.codes(domain))
            elif block == OBJECTS:
                blocks[block][:, start] = np.fromiter(items(values, size), object, size)
            else:
                width = math.prod(shape)
                blocks[block][:, start : start + width] = spread(values, size).reshape(size, width)
        return tuple(blocks)


def form_of(graph: Graph, root: Model[Any]) -> Form | None:
    """The kind and shape of all a model's values, if they are numbers and that is known."""
    forms: set[Form] = set()
    pending, seen = [root], {root}
    while pending:
        model, parts = pending.pop(), []
        if model in graph.forced:
            if not (kind := kind_of(graph.forced[model])):
                return None
            forms.add((kind, np.shape(graph.forced[model])))
        elif model.kind and model.shape is not None:
            forms.add((model.kind, model.shape))
        elif model in graph.stand_ins:
            parts = [graph.stand_ins[model]]
        elif isinstance(model, Chain) and model in graph.results:
            parts = [result for result in graph.results[model] if isinstance(result, Model)]
        elif isinstance(model, Scoped):
            parts = [model.args[0]]
        else:
            return None
        pending += [part for part in parts if part not in seen]
        seen.update(parts)
    return forms.pop() if len(forms) == 1 else None
