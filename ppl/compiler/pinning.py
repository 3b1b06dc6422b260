"""Computes finite values on the tape, by making their variables its integer inputs."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ppl.compiler.nodes import Node, Nodes
from ppl.compiler.values import Branches, Plate, Table, scope_of
from ppl.compiler.variables import Variables
from ppl.errors import Unsupported
from ppl.model.values import kind_of


class Pinning:
    """Turns tables into nodes that look their cells up."""

    def __init__(self) -> None:
        self.nodes = Nodes()
        self.variables = Variables(self.nodes)
        self._states: dict[int, Node] = {}

    def refuse(self, why: str, model: Any = None) -> Unsupported:
        """The error for a model, by default the one at hand, that cannot be lowered."""
        return Unsupported(f"{(self.nodes.owner if model is None else model).label} {why}.")

    def collapse(self, value: Any) -> Any:
        """The same value as a node, for which its variables become inputs of the tape."""
        if type(value) is Branches:
            return self.select(self.collapse(value.choice), list(map(self.collapse, value.options)))
        if type(value) is not Table:
            return value
        nodes, form = self.nodes, value.form
        if not all(type(cell) is Node or kind_of(cell) for cell in form.cells):
            raise self.refuse("needs too many combinations of values that are not all numbers")
        index = self.state(value.scope[0])
        for variable, size in zip(value.scope[1:], form.dims[1:], strict=True):
            index = nodes.call(_place, (index, size, self.state(variable)))
        if not form.symbolic and not any(map(np.ndim, form.cells)):
            spread = np.array(form.cells, float)[list(form.codes)]
            same = np.array_equal(spread, np.arange(len(spread)))
            return index if same else nodes.take(spread, index)
        return self.select(nodes.take(np.array(form.codes), index), form.cells)

    def select(self, code: Node, options: Sequence[Any]) -> Node:
        """The option that a node points to, by entry."""
        nodes = self.nodes
        if len(options) > 2 and not (code.shape and any(nodes.of(o).shape for o in options)):
            return nodes.take(nodes.stack(options), code)
        result = nodes.of(options[0])
        for k, option in enumerate(options[1:], start=1):
            result = nodes.call(_replace, (result, code, k, option))
        return nodes.broadcast(result, np.broadcast_shapes(result.shape, code.shape))

    def state(self, variable: int | Plate) -> Node:
        """A variable's state on the tape."""
        definitions = self.variables.definitions
        if isinstance(variable, Plate) or variable not in definitions:
            return self.variables.pin(variable)
        for derived in self.derivations([variable], self._states):
            self._states[derived] = self.nodes.of(self.collapse(definitions[derived]))
        return self._states[variable]

    def derivations(self, variables: Iterable[int], known: Any = ()) -> list[int]:
        """The derived ones among some variables and among those that define them, in order."""
        definitions, found = self.variables.definitions, set()
        pending = list(variables)
        while pending:
            variable = pending.pop()
            if variable in definitions and variable not in found and variable not in known:
                found.add(variable)
                pending += [v for v in scope_of(definitions[variable]) if isinstance(v, int)]
        return sorted(found)


def _place(index: Any, size: Any, state: Any) -> Any:
    return index * size + state


def _replace(value: Any, code: Any, k: Any, option: Any) -> Any:
    return np.where(code == k, option, value)
