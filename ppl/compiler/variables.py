"""The finite variables of a program."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.nodes import INTEGERS, Node, Nodes, Shape
from ppl.compiler.program import IntegerInputs
from ppl.compiler.values import Plate
from ppl.model.discrete import Binomial, DiscreteUniform


class Variables:
    """Variables, numbered as they are made, and the tape's integer inputs.

    A *derived* variable stands for a value whose table grew too large. `definitions` gives its
    state as a value of earlier variables. A *pinned* variable is one of the tape's integer inputs.
    """

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self.cardinality: list[int] = []
        self.owners: list[Any] = []
        self.definitions: dict[int, Any] = {}
        self.pinned: dict[int, Node] = {}  # by the first variable of a plate
        self.lengths: dict[int, int] = {}  # of plates, by their first variable
        self._plates: dict[Any, Plate] = {}
        self._inputs: list[tuple[Any, ...]] = []

    def new(self, cardinality: int) -> int:
        """One more variable."""
        self.cardinality.append(cardinality)
        self.owners.append(self.nodes.owner)
        return len(self.cardinality) - 1

    def new_plate(self, cardinality: int, shape: Shape) -> Plate:
        """An array of new variables."""
        first, count = len(self.cardinality), prod(shape)
        self.cardinality += [cardinality] * count
        self.owners += [self.nodes.owner] * count
        self.lengths[first] = count
        return self.plate(np.arange(first, first + count).reshape(shape), first)

    def plate(self, ids: NDArray[np.int64], first: int) -> Plate:
        """The one plate with these variables."""
        return self._plates.setdefault((ids.shape, ids.tobytes()), Plate(ids, first))

    def integer_input(self, shape: Shape, low: Any, high: Any, start: Any, ordered: bool) -> Node:
        """New integer inputs of the tape."""
        rows = [np.broadcast_to(np.asarray(v, float), shape).ravel() for v in (low, high, start)]
        self._inputs.append((*rows, np.full(prod(shape), ordered), self.nodes.owner))
        return self.nodes.input(INTEGERS, shape)

    def pin(self, variable: int | Plate) -> Node:
        """The state of a variable that is not derived, or of a plate, as an input of the tape."""
        first = variable.first if type(variable) is Plate else self._first(variable)
        if first not in self.pinned:
            owner, self.nodes.owner = self.nodes.owner, self.owners[first]
            shape, top = (self.lengths.get(first, 1),), self.cardinality[first] - 1
            counts = isinstance(self.nodes.owner, Binomial | DiscreteUniform)
            self.pinned[first] = self.integer_input(shape, 0, top, top // 2 * counts, counts)
            self.nodes.owner = owner
        block = self.pinned[first]
        if isinstance(variable, Plate):
            return self.nodes.take(block, variable.ids - first)
        return self.nodes.view(block, variable - first, ())

    def _first(self, variable: Any) -> int:
        inside = (f for f, length in self.lengths.items() if f <= variable < f + length)
        return int(next(inside, variable))

    def input_columns(self) -> NDArray[np.int64]:
        """Each variable's place among the integer inputs, or -1."""
        columns = np.full(len(self.cardinality), -1)
        for first, block in self.pinned.items():
            start, length = self.nodes.views[block.index][1], block.shape[0]
            columns[first : first + length] = np.arange(start, start + length)
        return columns

    def integer_inputs(self) -> IntegerInputs:
        """The description of all integer inputs."""
        *arrays, owners = zip(*self._inputs, strict=True)
        models = [m for m, row in zip(owners, arrays[0], strict=True) for _ in row]
        low, high, start, ordered = map(np.concatenate, arrays)
        return IntegerInputs(low, high, start, ordered, tuple(models))
