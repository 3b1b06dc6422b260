"""Plans variable elimination: finds a cheap order, and writes it as code for the kernels.

Planning reads only a graph's structure, so one plan serves any values in its tables.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ppl.compiler.elimination.encoding import encode
from ppl.compiler.elimination.incidence import Ints, incidence
from ppl.compiler.elimination.ordering import LAST, Floats, Order, greedy_order
from ppl.compiler.factors import FactorGraph

# A search for one more order repays its time above this many cells for each variable.
CELLS_PER_ATTEMPT = 4_000
RANDOM_ATTEMPTS = 6
# Random attempts are for graphs of at most this many variables.
RANDOM_ATTEMPT_VARIABLES = 5_000


class Plan(NamedTuple):
    """Code for `ppl.kernels.finite.buckets`. `cost` counts the cells of all its cliques."""

    code: Ints
    work_size: int
    cost: int


def plan_elimination(graph: FactorGraph, budget: float) -> Plan | None:
    """A plan that sums out every variable in at most `budget` cells, if one is found."""
    n = len(graph.cardinality)
    groups = np.zeros(n, np.int64)
    best: Order | None = None
    for attempt, (priority, by_fill) in enumerate(_heuristics(graph), start=1):
        order = greedy_order(graph, groups, priority, by_fill, budget, budget)
        if len(order.variables) == n:
            best, budget = order, order.cells.sum()
        if budget <= attempt * CELLS_PER_ATTEMPT * n and (best or attempt > 1):
            break
    return None if best is None else plan_blocks(graph, groups, best)


def plan_ending_with(graph: FactorGraph, last: Ints, budget: float) -> Plan | None:
    """A plan that leaves some variables to the end, so that drawing them needs no others."""
    n = len(graph.cardinality)
    groups, priority = np.zeros(n, np.int64), np.ones(n)
    priority[last] = LAST
    order = greedy_order(graph, groups, priority, True, budget, budget)
    return plan_blocks(graph, groups, order) if len(order.variables) == n else None


def plan_blocks(graph: FactorGraph, groups: Ints, order: Order) -> Plan:
    """A plan with a block for each group of variables. Those in group -1 are always held."""
    code, work_size = encode(graph, incidence(graph), groups, order)
    return Plan(code, work_size, int(order.cells.sum()))


def _heuristics(graph: FactorGraph) -> Iterator[tuple[Floats, bool]]:
    """Weighted min-fill; a moving front, which suits grids; then min-fill with noise."""
    n = len(graph.cardinality)
    yield np.ones(n), True
    yield _front(graph), False
    rng = np.random.default_rng(0)
    for _ in range(RANDOM_ATTEMPTS if n <= RANDOM_ATTEMPT_VARIABLES else 0):
        yield rng.uniform(1, 1.5, n), True


def _front(graph: FactorGraph) -> Floats:
    """Each variable's place in the reverse Cuthill-McKee order."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    shape = len(graph.table_start), len(graph.cardinality)
    scopes = csr_array((np.ones(len(graph.scope)), graph.scope, graph.scope_start), shape=shape)
    order = reverse_cuthill_mckee((scopes.T @ scopes).tocsr(), symmetric_mode=True)
    return np.argsort(order).astype(np.float64)
