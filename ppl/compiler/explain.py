"""Finds out why a density is NaN: by a fault of the model, or by overflow."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.batching import Evaluation
from ppl.compiler.densities import Density
from ppl.compiler.nodes import INTEGERS, POSITIONS, Node, Nodes
from ppl.compiler.values import UNKNOWN
from ppl.compiler.weights import Raising
from ppl.errors import BadValue, Unsupported
from ppl.model.evidence import Fact
from ppl.model.values import plain, show


@dataclass(eq=False)
class Explanation:
    """A program's `explain`. The density sums the nodes `terms`, and sums over the `cells`."""

    nodes: Nodes
    terms: list[int]
    cells: list[int]
    logs: dict[int, tuple[Fact, Any]]  # see `Context.logs`

    def __call__(self, position: NDArray[np.float64], integers: NDArray[Any] | None) -> None:
        try:
            found = Evaluation(self.nodes, self.terms + self.cells, position, integers)
        except Unsupported as error:
            if isinstance(error.__cause__, IndexError):
                raise BadValue(
                    f"{error}. Keep the index in range.".replace(" cannot be compiled", "")
                ) from None
            return  # a factorisation failed
        if any(np.isneginf(found.value(i)).any() for i in self.terms):
            return
        for i in self.terms + self.cells:
            if np.isnan(found.value(i)).any():
                return self._blame(found, self._origin(found, i))

    def _origin(self, found: Evaluation, i: int) -> int:
        """The first node on a way to node `i` that is NaN."""
        while True:
            args = self.nodes.views[i][:1] if i in self.nodes.views else self.nodes.calls[i][1:]
            earlier = next((a for a in args if np.isnan(found.value(a)).any()), None)
            if earlier is None:
                return i
            i = earlier

    def _blame(self, found: Evaluation, i: int) -> None:
        nodes = self.nodes
        label = nodes.owners[i].label
        if not nodes.calls[i]:
            raise BadValue(f"{label} is given a constant with NaN in it. Fill it in, or model it.")
        function, *ids = nodes.calls[i]
        if isinstance(function, Raising):
            raise function.error
        args = [found.value(a) for a in ids]
        computed = [arg for a, arg in zip(ids, args, strict=True) if nodes.calls[a]]
        if any(np.isinf(arg).any() or not np.all(arg) for arg in computed):
            return  # overflow or underflow
        if i in self.logs:
            fact, value = self.logs[i]
            if type(value) is Node:
                inputs = found.values[POSITIONS], found.values[INTEGERS]
                value = plain(Evaluation(nodes, [value.index], *inputs).value(value.index))
            fact.log_of(plain(args[0]), ... if type(value) in UNKNOWN else value)
        if isinstance(function, Density):
            model = nodes.owners[i] if hasattr(nodes.owners[i], "check") else function.model
            with np.errstate(all="ignore"):
                model.check(*args[1:])
            return
        raise BadValue(
            f"{label} gives NaN for {' and '.join(map(show, args))}, in a state of positive "
            "weight. Keep its arguments where its function is defined, or guard it with `If`."
        )
