"""Where hard ties leave few states, lists them as the values of one new variable."""

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination import Plan, plan_elimination
from ppl.compiler.factors import FactorGraph
from ppl.inference.finite.support import (
    Scope,
    Settled,
    factor_at,
    impossible,
    only_factors,
    search,
    with_factors,
)
from ppl.kernels.finite.buckets import Floats
from ppl.kernels.finite.support import hard_factors
from ppl.kernels.stream import new_stream

MOST_STATES = 2**16
MOST_FACTORS = 20_000  # that touch the tied variables


def cheap_form(settled: Settled, budget: float) -> tuple[FactorGraph, Plan] | None:
    """The graph, or one with a further variable and the same marginals, and a plan for it."""
    graph: FactorGraph | None = settled.graph
    plan = plan_elimination(settled.graph, budget)
    if plan is None and (graph := listed(settled, budget)) is not None:
        plan = plan_elimination(graph, budget)
    return None if graph is None or plan is None else (graph, plan)


def listed(settled: Settled, budget: float) -> FactorGraph | None:
    """A graph in which the tied variables depend on a last variable, and on nothing else."""
    graph, index, _ = settled
    n, arity = len(graph.cardinality), np.diff(graph.scope_start)
    hard = hard_factors(graph, index)
    tied = np.bincount(only_factors(graph, hard & (arity > 1)).scope, minlength=n) > 0
    inside = np.bincount(np.arange(len(arity)).repeat(arity), tied[graph.scope], len(arity))
    if not 0 < np.count_nonzero(inside) <= MOST_FACTORS:
        return None
    ties = only_factors(graph, hard & (inside > 0))
    ties = ties._replace(cardinality=np.where(tied, graph.cardinality, 1))
    width = n + graph.cardinality[tied].sum() + index.size[(inside > 0) & (inside < arity)].sum()
    most = int(min(MOST_STATES, budget // (4 * width))) + 1
    states, complete, _ = search(ties, new_stream(np.random.default_rng(0)), most, 2 * budget)
    if not complete:
        return None
    if not len(states):
        raise impossible()
    rest = only_factors(graph, inside == 0)
    rest = rest._replace(cardinality=np.append(graph.cardinality, len(states)))
    return with_factors(rest, _rewritten(graph, np.flatnonzero(inside), tied, states))


def _rewritten(
    graph: FactorGraph,
    factors: NDArray[np.intp],
    tied: NDArray[np.bool_],
    states: NDArray[np.int32],
) -> list[tuple[Scope, Floats]]:
    """These factors over the new variable in place of the tied ones, and the ties to it."""
    n = len(tied)
    tables: dict[Scope, Floats] = {}
    for f in factors:
        variables, table = factor_at(graph, f)
        scope = np.array(variables)
        table = table.transpose(np.argsort(~tied[scope], kind="stable"))
        key = (n, *scope[~tied[scope]].tolist())
        tables[key] = table[tuple(states[:, scope[tied[scope]]].T)] + tables.get(key, 0.0)
    for v in np.flatnonzero(tied).tolist():
        tables[n, v] = np.where(states[:, [v]] == np.arange(graph.cardinality[v]), 0.0, -np.inf)
    return list(tables.items())
