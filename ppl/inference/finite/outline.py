"""A factor graph that allows at least every possible state of any problem, finite or not.

It knows only the conditions on finite models, and the tabulated functions behind them. So if it
has no state of positive weight, the evidence is impossible; the reverse does not follow.
"""

from typing import Any

import numpy as np

from ppl.compiler.factors import FactorGraph
from ppl.inference.finite.support import Scope, with_factors
from ppl.kernels.finite.buckets import Floats
from ppl.model.core import Model
from ppl.model.evidence import CONDITION, Fact
from ppl.structure.problem import Problem

FUNCTION_CELLS = 2**16  # a function with a larger table is left out


def outline(problem: Problem) -> FactorGraph:
    """The graph. Its variables are the problem's finite models."""
    domains, tables = problem.graph.domains, problem.graph.tables
    sizes = {model: len(domain) for model in problem.models if (domain := domains[model])}
    number = {model: v for v, model in enumerate(sizes)}
    factors: list[tuple[Scope, Floats]] = []
    for fact in problem.evidence:
        if fact.kind == CONDITION and fact.model in number:
            weights = [_log_weight(fact, value) for value in domains[fact.model] or ()]
            factors.append(((number[fact.model],), np.array(weights)))
    for model in filter(tables.__contains__, sizes):
        if tables[model].codes.size * sizes[model] <= FUNCTION_CELLS:
            args, table = _function(model, tables[model].codes, sizes)
            factors.append((tuple(number[m] for m in (*args, model)), table))
    none = np.zeros(0, np.int64)
    cardinality = np.array(list(sizes.values()), np.int64)
    bare = FactorGraph(cardinality, np.zeros(1, np.int64), none, none, np.zeros(0))
    return with_factors(bare, factors)


def _log_weight(fact: Fact, value: Any) -> float:
    try:
        return fact.log_weight(value)
    except Exception:  # an error, if this value has weight, and so no proof that it has none
        return 0.0


def _function(
    model: Model[Any], codes: Any, sizes: dict[Model[Any], int]
) -> tuple[list[Model[Any]], Floats]:
    """A function's distinct arguments, and the factor that ties its result to them."""
    args = list(dict.fromkeys(model.args))
    axes = dict(zip(args, np.indices([sizes[arg] for arg in args]), strict=True))
    results = np.asarray(codes[tuple(axes[arg] for arg in model.args)])[..., None]
    return args, np.where((results < 0) | (results == np.arange(sizes[model])), 0.0, -np.inf)
