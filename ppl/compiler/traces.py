"""Checks traced functions, rolled loops and unrolled programs at states that the chains visit."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.compiler.choices import Choices
from ppl.compiler.context import Context
from ppl.compiler.nodes import Node
from ppl.compiler.reading import Array, Reader, typed
from ppl.compiler.report import Report
from ppl.compiler.values import Failed
from ppl.errors import Restart
from ppl.model.chain import Switch
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.structure.graph import Graph
from ppl.structure.replay import Test, extremes

CHECKED_MODELS = 8  # of those that share a function's code
SMALL_TRACES = 200  # models in all the checked traces, up to which every batch is checked
SEARCHED_CELLS = 50_000  # of a batch's arguments, among which the extremes are looked for
SPREAD = 16  # other draws at which small traces are checked, as rarely as large ones
FEW_LATENTS = 10  # with more, loops and programs are tested only at the last draw of a batch
RARER = 4  # larger traces are checked each time the number of draws has grown by this factor


@dataclass(eq=False)
class Check:
    """Raises `Restart` on a mismatch.

    Each case is a model, and the steps that read whether it is active and its arguments. `small`
    traces are checked whenever an argument is less or greater than ever before: that is where
    a function most likely takes a way that its trace did not. The `rewrites` are tested
    rarely, on the values that the steps of the `latents` read.
    """

    graph: Graph
    reader: Reader
    cases: list[tuple[Model[Any], int, list[int]]]
    small: bool
    rewrites: list[Test]
    latents: dict[Model[Any], int]
    draws: int = 0
    due: int = 1
    ranges: dict[Any, tuple[float, float]] = field(default_factory=dict)

    def __call__(self, positions: Any, states: Any) -> None:
        count = len(states if positions is None else positions)
        self.draws += count
        is_due = self.draws >= self.due
        if not count or not (is_due or (self.small and self.cases)):
            return
        if is_due:
            self.due = RARER * self.draws
        width = len(self.reader.steps) + (self.reader.tape.output_size if self.reader.tape else 0)
        rows = slice(-max(1, self.small * SEARCHED_CELLS // width), None)
        results = self.reader.run(
            *[a if a is None else a[rows] for a in (positions, states)]
        ).results
        for model, active, steps in self.cases:
            counting = np.flatnonzero(results[active])
            arguments = [results[i][counting] for i in steps]
            if not self._widen(model, arguments[:4]) and not is_due:
                continue
            places = extremes(arguments, len(counting))
            if is_due and self.small:
                places += range(0, len(counting), 1 + len(counting) * len(self.cases) // SPREAD)
            chosen = counting[places]
            kinds = [self.graph.source(arg).kind for arg in model.args]
            columns = [typed(results[i][chosen], k) for i, k in zip(steps, kinds, strict=True)]
            for args in zip(*columns, strict=True):
                if all(map(_is_sound, args)) and not self.graph.confirms(model, args):
                    raise Restart(tracing=False)
        if is_due and self.latents and not self.graph.repeating:
            self._test_rewrites([results[step] for step in self.latents.values()])

    def _widen(self, model: Model[Any], arguments: list[Array]) -> bool:
        """Note the ranges of a model's arguments. True if one is wider than before, or unknown."""
        wider = False
        for place, values in enumerate(arguments):
            if values.dtype.kind not in "biuf":
                wider = True
            elif values.size:
                low, high = before = self.ranges.get((model, place), (math.inf, -math.inf))
                after = min(low, float(values.min())), max(high, float(values.max()))
                self.ranges[model, place], wider = after, wider or after != before
        return wider

    def _test_rewrites(self, draws: list[Array]) -> None:
        chosen = extremes(draws if len(draws) <= FEW_LATENTS else [], len(draws[0]))
        columns = [typed(d[chosen], m.kind) for m, d in zip(self.latents, draws, strict=True)]
        for state in zip(*columns, strict=True):
            seen = dict(zip(self.latents, state, strict=True))
            with np.errstate(all="ignore"):
                if not all(test(self.graph, seen) for test in self.rewrites):
                    raise Restart(tracing=False)


def _is_sound(value: Any) -> bool:
    return type(value) is not Failed and not (type(value) is float and value != value)


def made_by(graph: Graph, traced: Model[Any]) -> set[Model[Any]]:
    """The models of a trace, down to the arguments of its function."""
    pending, found, args = [graph.stand_ins[traced]], set(), set(traced.args)
    args.update(map(graph.source, traced.args))
    while pending:
        part = pending.pop()
        if part not in found and part not in args and part.serial > traced.serial:
            found.add(part)
            pending += graph.uses(part)
    return found


def as_written(graph: Graph, model: Model[Any]) -> Model[Any]:
    """The traced model whose stand-in a model is part of, or else the model itself."""
    older = (m for m in reversed(graph.stand_ins) if m.serial < model.serial)
    return next((traced for traced in older if model in made_by(graph, traced)), model)


class Traces:
    """The traced models that are checked. `wanted` holds the values that this takes."""

    def __init__(self, context: Context, choices: Choices) -> None:
        self.graph, known = context.graph, context.values
        alike: dict[Any, list[Model[Any]]] = {}
        for model in self.graph.stand_ins:
            if (
                model in known
                and not isinstance(model, Switch)
                and model not in self.graph.rewrites
            ):
                f = model.f  # type: ignore[attr-defined]
                alike.setdefault(getattr(f, "__code__", type(f)), []).append(model)
        models = [m for ms in alike.values() for m in ms[:: -(-len(ms) // CHECKED_MODELS)]]
        self.cases = {m: [choices.active(m), *(known[arg] for arg in m.args)] for m in models}
        self.wanted = [value for values in self.cases.values() for value in values]
        self.rewrites = [test for model, test in self.graph.rewrites.items() if model in known]
        self.latents: dict[Model[Any], Node] = {
            model: value
            for model, value in (known.items() if self.rewrites else ())
            if type(value) is Node and isinstance(model, Distribution)
        }

    def attach(self, report: Report) -> Report | None:
        """Make a report's reader check the traces. The result is the report that reads for that."""
        if not (self.cases or self.latents):
            return None
        own = report.beside()
        steps = {model: list(map(own.step, values)) for model, values in self.cases.items()}
        cases = [(model, active, args) for model, (active, *args) in steps.items()]
        latents = {model: own.step(value) for model, value in self.latents.items()}
        size = len(own.reader.steps) + sum(len(made_by(self.graph, m)) for m in self.cases)
        small = size <= SMALL_TRACES
        report.reader.check = Check(self.graph, own.reader, cases, small, self.rewrites, latents)
        return own
