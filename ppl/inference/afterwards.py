"""Functions that are only reported are applied to the draws, so they slow nothing else down."""

from typing import Any

import numpy as np

from ppl.inference.sampler import PlanStep, Sampler
from ppl.inference.trace import Trace, length
from ppl.model.compose import Apply
from ppl.model.core import Model
from ppl.model.values import plain
from ppl.structure.callables import failure
from ppl.structure.classes import has_own_values
from ppl.structure.draws import Batch, Column
from ppl.structure.problem import Problem


def separable(problem: Problem) -> list[Model[Any]]:
    """The models that use an opaque function, causes first, if all are functions to report."""
    graph = problem.graph
    later: dict[Model[Any], None] = {}
    for model in problem.models:
        if model in graph.opaque or any(used in later for used in graph.uses(model)):
            if not isinstance(model, Apply) or has_own_values(type(model)):
                return []
            later[model] = None
    return [] if any(fact.model in later for fact in problem.evidence) else list(later)


def without(problem: Problem, later: list[Model[Any]]) -> Problem:
    """The problem that reports the arguments of the `later` models in their place."""
    left_out = set(later)
    wanted = [*problem.report, *(arg for model in later for arg in model.args)]
    return problem.part([model for model in wanted if model not in left_out], problem.evidence)


class Afterwards(Sampler[Any]):
    """Adds to each draw of another sampler the values of the `later` models."""

    def __init__(self, inner: Sampler[Any], problem: Problem, later: list[Model[Any]]) -> None:
        self.inner, self.later = inner, later
        self.warmup, self.independent = inner.warmup, inner.independent
        self.releases_gil, self.updates_per_draw = inner.releases_gil, inner.updates_per_draw
        self.columns = {model: c._replace(block=c.block + 1) for model, c in inner.columns.items()}
        self.columns |= {model: Column(0, at) for at, model in enumerate(later)}
        first = later[0]
        reason = f"it {problem.graph.opaque[first]}, and no evidence depends on it"
        self.plan = (
            *inner.plan,
            PlanStep("applied to the draws", "objects", problem.label(first), reason),
        )

    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> Any:
        return self.inner.init(rng, warmup, previous)

    def advance(self, state: Any, n: int) -> Batch:
        return self._extended(self.inner.advance(state, n))

    def retune(self, states: list[Any]) -> bool:
        return self.inner.retune(states)

    def _extended(self, batch: Batch) -> Batch:
        trace, block = (
            Trace(self.inner.columns, [batch]),
            np.empty((length(batch), len(self.later)), object),
        )
        known: dict[Model[Any], Any] = {}
        for at, model in enumerate(self.later):
            for arg in model.args:
                if arg not in known:
                    known[arg] = _as_given(trace, arg)
            for row, values in enumerate(zip(*(known[arg] for arg in model.args), strict=True)):
                try:
                    block[row, at] = result = model.compute_value(None, *values)
                    if isinstance(result, float) and result != result:
                        raise ValueError("the result is NaN")
                except Exception as error:
                    raise failure(model, values, error) from error
            known[model] = block[:, at]
        return Batch((block, *batch.blocks), batch.stats)


def _as_given(trace: Trace, model: Model[Any]) -> list[Any]:
    """A model's values in their own types, which an array of 1 and 2.5 would not keep."""
    column = trace.columns[model]
    if column.domain is None or column.shape:
        return list(map(plain, trace.values(model)[0]))
    return [column.domain[int(code)] for code in trace.cells(model).ravel()]
