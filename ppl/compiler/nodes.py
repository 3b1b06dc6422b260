"""Calls that are noted now and made later, so that like calls can be made as one."""

from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from math import prod
from typing import Any

import numpy as np

from ppl.errors import Unsupported

Shape = tuple[int, ...]

SMALL_ARRAY = 64  # constant arrays up to this size are recognised by their content
POSITIONS, INTEGERS = 0, 1  # the nodes that stand for the two input vectors
BY_POSITION, BY_INTEGER = 1 << POSITIONS, 1 << INTEGERS
NOT_NEGATIVE, UNIT = 1, 2  # what may be known of a node's entries; the second implies the first


class Rule(IntEnum):
    """How calls of one function, on arguments of the same shapes, become one call."""

    LEAF = 0  # not a call: an input, a constant, or a run of another node's entries
    ELEMENTWISE = 1  # stack the arguments and line up their axes
    LEADING = 2  # stack the arguments; the function takes a leading axis on any of them
    LOOKUP = 3  # like LEADING, among calls that share their first argument
    STACK = 4  # the result is the arguments, stacked
    ALONE = 5


class Node:
    """A number or an array that is not computed yet. Equal calls give the very same node."""

    __slots__ = ("index", "shape", "span", "varies")

    def __init__(self, index: int, shape: Shape, varies: int) -> None:
        self.index = index
        self.shape = shape
        self.varies = varies  # the inputs that it depends on: BY_POSITION | BY_INTEGER
        self.span = 0  # NOT_NEGATIVE or UNIT, where that is known


class Nodes:
    """All nodes, as parallel lists in which each comes after its arguments."""

    def __init__(self) -> None:
        self.calls: list[tuple[Any, ...]] = []  # (function, *argument indices), or empty
        self.rules: list[Rule] = []
        self.shapes: list[Shape] = []
        self.views: dict[int, tuple[int, int]] = {}  # index -> (viewed node, first entry)
        self.constants: dict[int, Any] = {}
        self.taken: dict[int, tuple[Node, Node]] = {}  # the source and index of each `take`
        self.sizes = [0, 0]  # of the two input vectors
        self._known: dict[Hashable, Node] = {}
        self.owner: Any = None  # the model that new nodes are made for
        self.owners: list[Any] = []
        for vector in (POSITIONS, INTEGERS):
            self._add((), Rule.LEAF, (), 1 << vector)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_known": {}}

    def _add(self, call: tuple[Any, ...], rule: Rule, shape: Shape, varies: int) -> Node:
        node = Node(len(self.calls), shape, varies)
        self.calls.append(call)
        self.rules.append(rule)
        self.shapes.append(shape)
        self.owners.append(self.owner)
        return node

    def input(self, vector: int, shape: Shape) -> Node:
        """The next entries of the positions or of the integer inputs."""
        node = self._add((), Rule.LEAF, shape, 1 << vector)
        self.views[node.index] = (vector, self.sizes[vector])
        self.sizes[vector] += prod(shape)
        return node

    def view(self, node: Node, start: int, shape: Shape) -> Node:
        """The run of a node's entries, in C order, that begins at `start` and fills `shape`."""
        base, shift = self.views.get(node.index, (node.index, 0))
        key = (Rule.LEAF, base, shift + start, shape)
        found = self._known.get(key)
        if found is None:
            found = self._known[key] = self._add((), Rule.LEAF, shape, node.varies)
            self.views[found.index] = (base, shift + start)
            found.span = node.span
        return found

    def constant(self, value: Any) -> Node:
        """A node for a number or an array of numbers."""
        key: Any
        if isinstance(value, float | int | np.generic):
            key, shape = (type(value), value), ()
        else:
            value = np.asarray(value)
            shape = value.shape
            key = (value.dtype, shape, value.tobytes()) if value.size <= SMALL_ARRAY else id(value)
        found = self._known.get(key)
        if found is None:
            found = self._known[key] = self._add((), Rule.LEAF, shape, 0)
            self.constants[found.index] = value
        return found

    def of(self, value: Any) -> Node:
        """A node as it is, or a node for a constant."""
        return value if type(value) is Node else self.constant(value)

    def call(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        rule: Rule = Rule.ELEMENTWISE,
        shape: Shape | None = None,
    ) -> Node:
        """A function of nodes and constants. Only an elementwise one is cheap without `shape`."""
        key: list[Any] = [function]
        widest: Shape = ()
        varies = 0
        for arg in args:
            if type(arg) is not Node:
                arg = self.constant(arg)
            key.append(arg.index)
            varies |= arg.varies
            if arg.shape and arg.shape != widest and rule is Rule.ELEMENTWISE:
                widest = np.broadcast_shapes(widest, arg.shape) if widest else arg.shape
        call = tuple(key)
        found = self._known.get(call)
        if found is None:
            if shape is None:
                shape = widest if rule is Rule.ELEMENTWISE else self._shape_of(call)
            found = self._known[call] = self._add(call, rule, shape, varies)
        return found

    def stack(self, parts: Sequence[Any]) -> Node:
        """Parts of one shape, along a new first axis."""
        nodes = [self.of(part) for part in parts]
        shapes = {node.shape for node in nodes}
        shape = np.broadcast_shapes(*shapes)
        if len(shapes) > 1:
            nodes = [self.broadcast(node, shape) for node in nodes]
        return self.call(np.stack, nodes, Rule.STACK, (len(nodes), *shape))

    def broadcast(self, node: Node, shape: Shape) -> Node:
        """A node's entries, repeated to fill `shape`."""
        return node if node.shape == shape else self.call(np.add, (node, np.zeros(shape)))

    def take(self, source: Any, index: Any) -> Node:
        """`source[index]`, where the index is whole numbers held in any type."""
        source, index = self.of(source), self.of(index)
        found = self.call(_take, (source, index), Rule.LOOKUP, index.shape + source.shape[1:])
        found.span = source.span
        self.taken[found.index] = source, index
        return found

    def total(self, node: Node) -> Node:
        """The sum of a node's entries."""
        if len(node.shape) > 1:
            node = self.view(node, 0, (prod(node.shape),))
        return self.sum_last(node) if node.shape else node

    def sum_last(self, node: Node) -> Node:
        """The sums along a node's last axis."""
        return self.call(_total, (node,), Rule.LEADING, node.shape[:-1])

    def _shape_of(self, call: tuple[Any, ...]) -> Shape:
        """The shape of a result, found by making the call on a tape that is thrown away."""
        from ppl.compiler.tape import Builder

        builder = Builder()
        args = [
            self.constants[i] if i in self.constants else builder.position(self.shapes[i])
            for i in call[1:]
        ]
        try:
            return tuple(getattr(call[0](*args), "shape", ()))
        except (Unsupported, TypeError, ValueError, IndexError, AttributeError) as error:
            raise Unsupported(f"{self.owner.label} cannot be compiled: {error}") from error


def _total(vector: Any) -> Any:
    return np.sum(vector, axis=-1)


def _take(source: Any, index: Any) -> Any:
    source, index = indexable(source, index + 0)
    return source[index]


def is_traced(value: Any) -> bool:
    """Whether an argument of a node's function is an expression on a tape."""
    return not isinstance(value, int | float | np.ndarray | np.generic)


def indexable(source: Any, *keys: Any) -> tuple[Any, ...]:
    """A source and keys, of which any may be traced, in types that indexing takes."""
    for key in filter(is_traced, keys):
        from ppl.compiler.tape.expr import lift

        return lift(key.graph, source), *[k + 0 if is_traced(k) else k for k in keys]
    floats = [np.asarray(key).dtype.kind == "f" for key in keys]
    return source, *[np.int64(k) if held else k for k, held in zip(keys, floats, strict=True)]
