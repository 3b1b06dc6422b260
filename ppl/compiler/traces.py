"""Checks traced functions against the plain ones, at states that the chains visit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.compiler.choices import Choices
from ppl.compiler.context import Context
from ppl.compiler.reading import Reader, typed
from ppl.compiler.report import Report
from ppl.compiler.values import Failed
from ppl.errors import Restart
from ppl.model.chain import Switch
from ppl.model.core import Model
from ppl.structure.graph import Graph

CHECKED_MODELS = 8  # of those that share a function's code
CHECKED_DRAWS = 3  # of each batch


@dataclass(eq=False)
class Check:
    """Raises `Restart` on a mismatch. Each case is a model, and the steps that read whether it is
    active and its arguments.
    """

    graph: Graph
    reader: Reader
    cases: list[tuple[Model[Any], int, list[int]]]

    def __call__(self, positions: Any, states: Any) -> None:
        count = len(states if positions is None else positions)
        rows = np.linspace(count - 1, 0, min(count, CHECKED_DRAWS)).astype(int)
        results = self.reader.run(
            *[a if a is None else a[rows] for a in (positions, states)]
        ).results
        for model, active, steps in self.cases:
            kinds = [self.graph.source(arg).kind for arg in model.args]
            columns = [typed(results[i], kind) for i, kind in zip(steps, kinds, strict=True)]
            for counts, *args in zip(results[active], *columns, strict=True):
                if counts and all(map(_is_sound, args)) and not self.graph.confirms(model, args):
                    raise Restart(tracing=False)


def _is_sound(value: Any) -> bool:
    return type(value) is not Failed and not (type(value) is float and value != value)


class Traces:
    """The traced models that are checked. `wanted` holds the values that this takes."""

    def __init__(self, context: Context, choices: Choices) -> None:
        self.graph, known = context.graph, context.values
        alike: dict[Any, list[Model[Any]]] = {}
        for model in self.graph.stand_ins:
            if model in known and not isinstance(model, Switch):
                f = model.f  # type: ignore[attr-defined]
                alike.setdefault(getattr(f, "__code__", type(f)), []).append(model)
        models = [m for ms in alike.values() for m in ms[:: -(-len(ms) // CHECKED_MODELS)]]
        self.cases = {m: [choices.active(m), *(known[arg] for arg in m.args)] for m in models}
        self.wanted = [value for values in self.cases.values() for value in values]

    def attach(self, report: Report) -> Report | None:
        """Make a report's reader check the traces. The result is the report that reads for that."""
        if not self.cases:
            return None
        own = report.beside()
        steps = {model: list(map(own.step, values)) for model, values in self.cases.items()}
        cases = [(model, active, args) for model, (active, *args) in steps.items()]
        report.reader.check = Check(self.graph, own.reader, cases)
        return own
