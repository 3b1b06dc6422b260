"""Chooses the groups of variables that a Gibbs chain draws together, exactly.

Variables that hard ties link form an *atom*, which every layer keeps whole: that makes the chain
irreducible. Strong ties merge atoms into larger groups, as far as these stay cheap to eliminate.
Where some tie has to be cut, several layers cut in different places. Where hard ties
have to be, cheaper layers come between those: each holds a *cutset* and draws all the rest.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination import Plan, plan_blocks
from ppl.compiler.elimination.incidence import Incidence, Ints
from ppl.compiler.elimination.ordering import Floats, Order, greedy_order
from ppl.compiler.factors import FactorGraph
from ppl.kernels.finite.ties import merge_groups

CLIQUE_CELLS = 2**18  # the largest clique of a block, unless a factor is nearly as large
ATOM_CELLS = 2**20  # what one atom may cost beyond its variables' allowances
QUICK_CELLS = 2**14  # the same, for an atom that is not worth summing variables out of
BLOCK_CELLS = 2**24  # no block costs more: every chain holds this many numbers
VARIABLE_CELLS = 128  # a variable's allowance, on top of a multiple of its largest factor
FACTOR_MULTIPLE = 4
SPLIT_SIZE = 64  # variables in the pieces of a group that costs too much
GRADUAL_VARIABLES = 2_000  # with no more, a costly group of hard ties shrinks only by a fifth
LOOSE_CELLS = 2**18  # a further allowance, shared by the variables whose hard ties are cut
SOFT_LAYERS, HARD_LAYERS = 4, 16
CUTSET_LAYERS, CUTSET_CLIQUES = 32, (2**10, 2**13)
CUTSET_TURNS = 7  # that they take after each other layer
LAYER_CODE = 2**24  # no layer is added beyond the soft ones once their code is this long


class Layers(NamedTuple):
    """Plans, and their `turns`. `loose` marks variables whose atom is too costly to keep whole."""

    plans: list[Plan]
    turns: Ints
    loose: NDArray[np.bool_]


class Grouping:
    """The search for layers."""

    def __init__(self, graph: FactorGraph, index: Incidence, strength: Floats) -> None:
        self.graph, self.strength, self.n = graph, strength, len(graph.cardinality)
        self.arity = np.diff(graph.scope_start)
        self.clique = max(CLIQUE_CELLS, FACTOR_MULTIPLE * int(index.size.max()))
        largest = np.zeros(self.n)
        np.maximum.at(largest, graph.scope, index.size.repeat(self.arity).astype(float))
        self.allowance = VARIABLE_CELLS + FACTOR_MULTIPLE * largest
        self.rng = np.random.default_rng(0)

    def layers(self, ties: NDArray[np.bool_]) -> Layers:
        """Layers that cover the factors marked in `ties`."""
        atoms, loose = self._atoms()
        limit = np.full(self.n, self.n)
        gradual = bool(loose.any() and np.sum(self.graph.cardinality > 1) <= GRADUAL_VARIABLES)
        plans: list[Plan] = []
        while len(plans) < SOFT_LAYERS or (loose.any() and self._has_room(plans)):
            if gradual:
                limit[:] = self.n
            factors = self._shuffled(np.flatnonzero(ties))
            groups, order = self._affordable(atoms, factors, limit, gradual)
            if len(order.variables):
                plans.append(plan_blocks(self.graph, self._without_singles(groups), order))
            if not plans or not self._cut(groups)[ties].any():
                break
        turns = np.arange(len(plans))
        if gradual and plans:
            between = len(plans) + np.arange(len(plans) * CUTSET_TURNS) % CUTSET_LAYERS
            turns = np.column_stack([turns, between.reshape(len(plans), -1)]).ravel()
            plans += self._cutset_layers(ties)
        return Layers(plans, turns, loose)

    def _cutset_layers(self, ties: NDArray[np.bool_]) -> Iterator[Plan]:
        """Those with many neighbours are held first, by chance, and less so once they have been."""
        scope, bits = self.graph.scope, np.log2(self.graph.cardinality)[self.graph.scope]
        tied = np.bincount(scope, ties.repeat(self.arity), self.n) > 0
        around = self._by_factor(np.add, bits).repeat(self.arity) - bits
        urge = 2 * np.log1p(np.bincount(scope, around, self.n))
        for clique in itertools.islice(itertools.cycle(CUTSET_CLIQUES), CUTSET_LAYERS):
            groups, order = self._cutset(tied, urge + self.rng.gumbel(size=self.n), clique)
            urge -= (groups < 0) / 2
            yield plan_blocks(self.graph, groups, order)

    def _cutset(self, tied: NDArray[np.bool_], urge: Floats, clique: int) -> tuple[Ints, Order]:
        """Hold the variables of the greatest urge until the rest eliminate within `clique`."""
        groups = tied.astype(np.int64) - 1
        while True:
            order = greedy_order(self.graph, groups, np.ones(self.n), True, clique, np.inf)
            left = np.setdiff1d(np.flatnonzero(groups == 0), order.variables, assume_unique=True)
            if not len(left):
                return groups, order
            groups[left[np.argsort(-urge[left])[: 1 + len(left) // 10]]] = -1

    def slow_atoms(self) -> NDArray[np.bool_]:
        """By variable: whether its atom is slow to draw, be it only for its large factors."""
        atoms, cells = self._whole_atoms()
        return np.asarray((np.bincount(atoms, cells - VARIABLE_CELLS) > QUICK_CELLS)[atoms])

    def _whole_atoms(self) -> tuple[Ints, Floats]:
        hard = np.flatnonzero(self.strength == np.inf)
        atoms = self._merged(np.arange(self.n), hard, np.full(self.n, self.n))
        return atoms, self._order(atoms)[1]

    def _atoms(self) -> tuple[Ints, NDArray[np.bool_]]:
        """The affordable atoms, whose costs join the allowances, and the variables of the rest."""
        singles = np.arange(self.n)
        if not np.isinf(self.strength).any():
            return singles, np.zeros(self.n, np.bool_)
        atoms, cells = self._whole_atoms()
        loose = self._is_costly(atoms, cells, ATOM_CELLS)
        self.allowance += np.where(loose, LOOSE_CELLS / max(int(loose.sum()), 1), cells)
        return np.where(loose, singles, atoms), loose

    def _affordable(
        self, atoms: Ints, factors: Ints, limit: Ints, gradual: bool
    ) -> tuple[Ints, Order]:
        """Merge atoms along `factors`, lowering `limit` until each group is within allowance."""
        while True:
            groups = self._merged(atoms, factors, limit)
            order, cells = self._order(groups)
            costly = self._is_costly(groups, cells, 0)
            if not costly.any():
                return groups, order
            size = np.minimum(np.bincount(groups)[groups], limit)[costly]
            limit[costly] = size * 4 // 5 if gradual else np.minimum(size // 2, SPLIT_SIZE)

    def _is_costly(self, groups: Ints, cells: Floats, extra: int) -> NDArray[np.bool_]:
        """By variable: whether its group costs more than its allowances and `extra` cells."""
        allowed = np.minimum(np.bincount(groups, self.allowance) + extra, BLOCK_CELLS)
        return np.asarray((np.bincount(groups, cells) > allowed)[groups])

    def _merged(self, groups: Ints, factors: Ints, limit: Ints) -> Ints:
        groups = groups.copy()
        size = np.bincount(groups, minlength=self.n)
        merge_groups(self.graph, factors, groups, size, limit.copy())
        return groups

    def _order(self, groups: Ints) -> tuple[Order, Floats]:
        """An order, and each variable's clique size: infinite if the order leaves it out."""
        groups = self._without_singles(groups)
        order = greedy_order(self.graph, groups, np.ones(self.n), True, self.clique, np.inf)
        cells = np.where(groups < 0, 0, np.inf)
        cells[order.variables] = order.cells
        return order, cells

    def _shuffled(self, factors: Ints) -> Ints:
        """Hard ties first, then roughly the strongest, with a variable's ties kept together."""
        luck = self._by_factor(np.maximum, self.rng.random(self.n)[self.graph.scope])[factors]
        key = np.minimum(np.log(self.strength[factors]), 100) + 2 * luck
        return factors[np.argsort(-key, kind="stable")]

    def _cut(self, groups: Ints) -> NDArray[np.bool_]:
        """The factors that span several groups."""
        members = groups[self.graph.scope]
        return self._by_factor(np.minimum, members) < self._by_factor(np.maximum, members)

    def _by_factor(self, reduce: np.ufunc, values: NDArray[np.generic]) -> Floats:
        result = np.zeros(len(self.arity))
        result[self.arity > 0] = reduce.reduceat(
            values, self.graph.scope_start[:-1][self.arity > 0]
        )
        return result

    @staticmethod
    def _has_room(plans: list[Plan]) -> bool:
        return len(plans) < HARD_LAYERS and sum(len(plan.code) for plan in plans) < LAYER_CODE

    @staticmethod
    def _without_singles(groups: Ints) -> Ints:
        return np.where(np.bincount(groups)[groups] > 1, groups, -1)
