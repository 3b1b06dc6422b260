"""An array whose value is computed by a tape."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.tape.graph import ROUGH, VARIES, WALLED, Graph, Node
from ppl.compiler.tape.primitives import Function, Primitive
from ppl.compiler.tape.traced import Shape, Traced, refuse

KEEP_BOOLEAN = ("where", "maximum", "minimum")


class Expr(Traced):
    """A node of a graph, given a shape. It acts as a NumPy array of floats or Booleans.

    >>> from ppl.compiler.tape import Builder
    >>> x = Builder().position((2, 3))
    >>> np.exp(x).sum(axis=0).shape, (x > 0).boolean, np.floor(x).rough
    ((3,), True, True)
    """

    __slots__ = ("boolean", "graph", "node", "shape")
    _precedence = 0
    _functions: ClassVar[dict[Any, Function]] = {}

    def __init__(self, graph: Graph, node: Node, shape: Shape, boolean: bool = False) -> None:
        self.graph, self.node, self.shape, self.boolean = graph, node, shape, boolean

    def __repr__(self) -> str:
        return f"<Expr {self.node.op} {self.shape}>"

    def __bool__(self) -> bool:
        if self.graph.oracle is None:
            self._refuse("A Python test, as in `if`, `and` or `max`,")
        return bool(self.graph.oracle(self.node))

    def _refuse(self, what: str) -> NoReturn:
        refuse(what, "a tape")

    @property
    def value(self) -> NDArray[Any] | None:
        """The value, if it is a constant."""
        flat = self.node.value
        return None if flat is None else flat.reshape(self.shape).astype(self.dtype, copy=False)

    @property
    def varies(self) -> bool:
        """Whether it depends on a position."""
        return bool(self.node.flags & VARIES)

    @property
    def rough(self) -> bool:
        """Whether a position reaches it through a discontinuous function, other than a wall."""
        return bool(self.node.flags & ROUGH)

    @property
    def walled(self) -> bool:
        """Whether a position decides the test of some `where(test, x, -inf)` on the way to it."""
        return bool(self.node.flags & WALLED)

    def _apply(self, primitive: Primitive, args: Sequence[Any]) -> Any:
        graph, shape = self.graph, self.shape
        operands, nodes, uneven = [], [], False
        for arg in args:
            if type(arg) is not Expr or arg.graph is not graph:
                if isinstance(arg, Traced) and arg._precedence > self._precedence:
                    return NotImplemented
                arg = lift(graph, arg)
            operands.append(arg)
            nodes.append(arg.node)
            if arg.shape and arg.shape != shape:
                uneven = uneven or bool(shape)
                shape = arg.shape
        if uneven:
            shape = np.broadcast_shapes(*[arg.shape for arg in operands])
            nodes = [arg.node if arg.node.size == 1 else arg.spread(shape) for arg in operands]
        boolean = primitive.boolean or (
            primitive.name in KEEP_BOOLEAN and operands[-1].boolean and operands[-2].boolean
        )
        return Expr(graph, graph.apply(primitive.name, *nodes), shape, boolean)

    def spread(self, shape: Shape) -> Node:
        """The node of this array broadcast to a shape."""
        if self.node.size == math.prod(shape):
            return self.node
        if self.node.size == 1 or self.node.single is not None:
            return self.graph.fill(self.node.single or self.node, math.prod(shape))
        if self.value is not None:
            return self.graph.constant(np.broadcast_to(self.value, shape))
        return self.graph.gather(self.node, np.broadcast_to(self.places(), shape).ravel())

    def places(self) -> NDArray[np.intp]:
        """Where each entry is in the node."""
        return np.arange(self.node.size).reshape(self.shape)

    def at(self, places: NDArray[np.intp]) -> Expr:
        """The entries at some places in the node."""
        node = self.graph.gather(self.node, np.ravel(places))
        return Expr(self.graph, node, np.shape(places), self.boolean)


def lift(graph: Graph, value: Any) -> Expr:
    """A number, an array or a nested list that holds `Expr`s, as an `Expr` of this graph."""
    if isinstance(value, float | int):
        return Expr(graph, graph.number(value), (), isinstance(value, bool))
    if isinstance(value, Expr):
        if value.graph is not graph:
            refuse("A value that was traced elsewhere", "this tape")
        return value
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim:
        value = value.tolist()
    if isinstance(value, list | tuple) and graph_of(value) is not None:
        stacked: Any = np.stack([lift(graph, item) for item in value])
        return stacked  # type: ignore[no-any-return]
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        refuse(f"The value {value!r:.80}, which is not a number,", "a tape")
    floats = array.astype(float, order="C", copy=array.flags.writeable)
    return Expr(graph, graph.constant(floats), array.shape, array.dtype == bool)


def graph_of(values: Sequence[Any]) -> Graph | None:
    """The graph of the first `Expr` in nested lists."""
    pending = [values]
    while pending:
        for item in pending.pop():
            if isinstance(item, Expr):
                return item.graph
            if isinstance(item, list | tuple):
                pending.append(item)
    return None


def lift_all(*values: Any) -> list[Expr]:
    """Values of which at least one holds an `Expr`, all as `Expr`s."""
    graph = graph_of(values)
    assert graph is not None
    return [lift(graph, value) for value in values]
