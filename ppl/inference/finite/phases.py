"""Jumps between the ordered and disordered phases of a dense graph, which sweeps never cross.

Where each variable has many neighbours, a phase is close to a product of marginals. Mean-field
iteration finds one for each phase, and a jump is a Metropolis-Hastings proposal from one.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination.incidence import Ints
from ppl.compiler.factors import FactorGraph
from ppl.inference.finite.support import ALIGNED_VALUES, Settled, factor_at, log_weight
from ppl.kernels.finite.buckets import Floats
from ppl.kernels.finite.sweeps import Moves, Walker, walk

DENSE = 32  # factors on an average variable
MOST_CELLS = 2**24  # in the tables, and in a round of mean-field iteration from all its starts
FACTOR_CELLS = 100  # the fixed cost of reading a table
ROUNDS, SETTLED = 100, 1e-3  # of mean-field iteration, and the change at which it stops
APART = 10.0  # the log odds by which a phase's own draws must tell it from the other
PERIOD = 4  # draws from one jump to the next


class Phases:
    """`logs` holds each phase's log marginals, shaped (phase, variable, value).

    The first phase is the disordered one, and is proposed as often as all the others.
    """

    def __init__(self, settled: Settled, logs: Floats) -> None:
        self.settled, self.logs = settled, logs
        self.chances = np.append(0.5, np.full(len(logs) - 1, 0.5 / (len(logs) - 1)))

    def walk(
        self, moves: Moves, walker: Walker, watched: Ints, n: int
    ) -> tuple[NDArray[np.int32], Floats]:
        """As `sweeps.walk`, with a jump at fixed draws, however a run is cut into calls."""
        out, lp, done = np.empty((n, len(watched)), np.int32), np.empty(n), 0
        while done < n:
            if not (since := int(walker.draws[0]) % PERIOD):
                self._jump(walker.state, np.random.default_rng(walker.stream))
            part = slice(done, done := min(n, done + PERIOD - since))
            out[part], lp[part] = walk(moves, walker, watched, part.stop - part.start)
        return out, lp

    def _jump(self, state: Ints, rng: np.random.Generator) -> None:
        logs = self.logs[rng.choice(len(self.logs), p=self.chances)]
        offer = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
        if -rng.exponential() < self._merit(offer) - self._merit(state):
            state[:] = offer

    def _merit(self, state: Ints) -> float:
        own = np.minimum(state, self.settled.graph.cardinality - 1)  # some may be summed out
        offered = self.logs[:, np.arange(len(state)), own].sum(axis=1) + np.log(self.chances)
        return log_weight(self.settled, state) - float(np.logaddexp.reduce(offered))


def find_phases(settled: Settled) -> Phases | None:
    """None unless a dense, soft graph settles one way if aligned, and another from even odds."""
    graph, sizes = settled.graph, settled.graph.cardinality
    is_dense = len(graph.scope) >= DENSE * np.count_nonzero(sizes > 1)
    cost = settled.incidence.size.sum() + FACTOR_CELLS * len(graph.table_start)
    if not is_dense or cost > MOST_CELLS or np.isinf(graph.tables).any():
        return None
    values = np.arange(sizes.max())
    field, pull = _pairwise(graph, len(values))
    if (pull.nnz + field.size) * min(len(values), ALIGNED_VALUES) > MOST_CELLS:
        return None
    aligned = np.minimum(values[:ALIGNED_VALUES, None], sizes - 1)[..., None] == values
    taken = field > -np.inf
    logs = _mean_field(field, pull, np.array([taken / sizes[:, None], *aligned]))
    cells = logs[:, taken]
    distances = ((np.exp(cells) - np.exp(cells[0])) * (cells - cells[0])).sum(axis=1)
    ordered = logs[distances > APART]
    return Phases(settled, np.array([logs[0], *ordered])) if len(ordered) else None


def _pairwise(graph: FactorGraph, width: int) -> tuple[Floats, Any]:
    """The log weights of single values, and of pairs of them. Larger factors are left out."""
    from scipy import sparse  # it takes longer to load than most finite models take to sample

    field = np.where(np.arange(width) < graph.cardinality[:, None], 0.0, -np.inf)
    cells = [np.zeros((3, 0))]
    for f in range(len(graph.table_start)):
        scope, table = factor_at(graph, f)
        if len(scope) == 1:
            field[scope[0], : len(table)] += table
        elif len(scope) == 2:
            i, j = np.nonzero(table := table - table.min())
            cells.append(np.array([table[i, j], scope[0] * width + i, scope[1] * width + j]))
    weights, *places = np.concatenate(cells, axis=1)
    pull = sparse.csr_array((weights, np.array(places, int)), shape=(field.size, field.size))
    return field, pull + pull.T


def _mean_field(field: Floats, pull: Any, chances: Floats) -> Floats:
    """The log marginals at which each of several starts settles."""
    for _ in range(ROUNDS):
        logs = field + (pull @ chances.reshape(len(chances), -1).T).T.reshape(chances.shape)
        logs -= logs.max(axis=2, keepdims=True)
        logs -= np.log(np.exp(logs).sum(axis=2, keepdims=True))
        chances = chances + (change := np.exp(logs) - chances) / 2
        if abs(change).max() < SETTLED:
            break
    return np.asarray(logs)
