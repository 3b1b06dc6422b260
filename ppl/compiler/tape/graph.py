"""The graph of flat vectors behind a tape. Making a node folds constants and shares duplicates."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from operator import attrgetter, is_
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.tape.identities import IDENTITIES
from ppl.compiler.tape.primitives import PRIMITIVES

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# What a node inherits from its arguments.
VARIES = 1  # It depends on a position.
ACTIVE = 2  # Its gradient may be other than zero.
ROUGH = 4  # A position passes through a discontinuous function.
WALLED = 8  # A position decides between a value and minus infinity.
INTEGER = 16  # It depends on an integer input.

SHARED_SIZE = 1 << 13  # Equal arrays up to this size become one node.
STEPS = {
    name: [k for k, partial in enumerate(primitive.partials) if partial is None]
    for name, primitive in PRIMITIVES.items()
}


class Node:
    """A vector of `size` floats: the operation `op` on `args`, with the static details in `data`.

    A constant has its `value`, and its `number` if it is a scalar. If all the entries of a vector
    are known to be equal, `single` is the scalar that they equal. Arguments precede by `serial`.
    """

    __slots__ = ("args", "data", "flags", "number", "op", "serial", "single", "size", "value")

    def __init__(
        self, op: str, args: tuple[Node, ...], size: int, data: Any, flags: int, serial: int
    ) -> None:
        self.op, self.args, self.size, self.data = op, args, size, data
        self.flags, self.serial = flags, serial
        self.value: Floats | None = None
        self.number: float | None = None
        self.single: Node | None = None

    @property
    def active(self) -> bool:
        """Whether its gradient may be other than zero."""
        return bool(self.flags & ACTIVE)


def ancestors(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they depend on, arguments first."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        for arg in pending.pop().args:
            if arg not in seen:
                seen.add(arg)
                pending.append(arg)
    return sorted(seen, key=attrgetter("serial"))


def count_uses(nodes: Sequence[Node], roots: Iterable[Node]) -> dict[Node, int]:
    """How often each of the nodes is an argument or a root."""
    uses = dict.fromkeys(nodes, 0)
    for node in nodes:
        for arg in node.args:
            uses[arg] += 1
    for root in roots:
        uses[root] += 1
    return uses


class Graph:
    """Makes nodes. An elementwise operation broadcasts scalars, and nothing else."""

    def __init__(self) -> None:
        self.count = 0
        self.known: dict[Any, Node] = {}
        self.oracle: Callable[[Node], Floats] | None = None  # Set where the inputs are known.

    def fresh(self, op: str, args: tuple[Node, ...], size: int, data: Any, flags: int) -> Node:
        """A node that equals no other."""
        self.count += 1
        return Node(op, args, size, data, flags, self.count)

    def node(
        self, op: str, args: tuple[Node, ...], size: int, data: Any = None, flags: int = -1
    ) -> Node:
        """The one node with these parts. It inherits its flags unless they are given."""
        if isinstance(data, np.ndarray):
            key = (op, args, size, data.tobytes() if data.size <= SHARED_SIZE else id(data))
        else:
            key = (op, args, size, data)
        found = self.known.get(key)
        if found is None:
            if flags < 0:
                flags = 0
                for arg in args:
                    flags |= arg.flags
            self.count += 1
            found = self.known[key] = Node(op, args, size, data, flags, self.count)
        return found

    def remake(self, node: Node, args: tuple[Node, ...]) -> Node:
        """The same operation on other arguments of equal values."""
        if all(map(is_, args, node.args, strict=False)):
            return node
        if node.op == "concatenate":
            return self.concatenate(args)
        return self.node(node.op, args, node.size, node.data, node.flags)

    def number(self, number: float) -> Node:
        """A scalar constant."""
        key = number or repr(float(number))  # The two zeros differ.
        found = self.known.get(key)
        if found is None:
            found = self.known[key] = self.fresh("constant", (), 1, None, 0)
            found.number, found.value = float(number), np.array([number], float)
        return found

    def constant(self, values: Any) -> Node:
        """A constant, from an array that nothing will change."""
        flat = np.asarray(values, float).ravel()
        if flat.size == 1:
            return self.number(flat.item())
        key = flat.tobytes() if flat.size <= SHARED_SIZE else object()
        found = self.known.get(key)
        if found is None:
            found = self.known[key] = self.fresh("constant", (), flat.size, None, 0)
            found.value = flat
            bits = flat.view(np.int64)
            if flat.size and bits[0] == bits[-1] and (bits == bits[0]).all():
                found.single = self.number(flat.item(0))
        return found

    def fill(self, node: Node, size: int) -> Node:
        """A scalar repeated. A vector of that size is left as it is."""
        if node.size == size:
            return node
        if node.number is not None or size == 0:
            return self.constant(np.full(size, node.number, float))
        filled = self.node("fill", (node,), size)
        filled.single = node
        return filled

    def apply(self, op: str, *args: Node) -> Node:
        """A primitive, entry by entry."""
        size, known = 1, True
        for arg in args:
            if arg.size != 1:
                size = arg.size
            if arg.value is None:
                known = False
        if size == 0:
            return self.constant(())
        if size == 1:
            return self._fold(op, args) if known else self._apply(op, args, 1)
        args = tuple([arg.single or arg for arg in args])
        if known:
            return self.fill(self._fold(op, args), size)
        return self.fill(self._apply(op, args, max([arg.size for arg in args])), size)

    def _fold(self, op: str, args: tuple[Node, ...]) -> Node:
        with np.errstate(all="ignore"):
            return self.constant(PRIMITIVES[op].value(*[arg.value for arg in args]))

    def _apply(self, op: str, args: tuple[Node, ...], size: int) -> Node:
        identity = IDENTITIES.get(op)
        if op == "multiply" and args[0].size == 1 and (size > 1 or args[0].number is not None):
            args = args[::-1]  # The scalar or the constant goes last.
        simpler = identity(self, *args) if identity else None
        if simpler is not None:
            return simpler
        if STEPS[op] or op in ("remainder", "fmod"):
            return self.node(op, args, size, None, _flags_of_step(op, args))
        return self.node(op, args, size)

    def steady(self, node: Node) -> Node:
        """The same value with no gradient, for a quantity on which the result does not depend."""
        return self.node("alias", (node,), node.size, None, 0) if node.flags else node

    def view(self, node: Node, start: int, size: int) -> Node:
        """Consecutive entries, which share their source's memory."""
        while size != node.size:
            if node.single is not None:
                return self.fill(node.single, size)
            if node.value is not None:
                return self.constant(node.value[start : start + size])
            if size == 0:
                return self.constant(())
            if node.op == "view":
                node, start = node.args[0], start + node.data
            elif node.op == "gather" and size == 1:
                node, start = node.args[0], int(node.data[start])
            elif node.op == "concatenate" and (piece := _piece(node, start, start + size - 1)):
                node, start = piece[0], start - piece[1]
            else:
                return self.node("view", (node,), size, start)
        return node

    def gather(self, node: Node, indices: Indices) -> Node:
        """The entries at constant indices, which are in range."""
        size = len(indices)
        if size == 0:
            return self.constant(())
        while True:
            if node.value is not None:
                return self.constant(node.value[indices])
            low, high = int(indices.min()), int(indices.max())
            if low == high or node.single is not None:
                return self.fill(self.view(node, low, 1), size)
            if high - low + 1 == size and (indices[1:] > indices[:-1]).all():
                return self.view(node, low, size)
            if node.op == "gather":
                node, indices = node.args[0], node.data[indices]
            elif node.op == "concatenate" and (piece := _piece(node, low, high)):
                node, indices = piece[0], indices - piece[1]
            elif high - low + 1 < node.size:
                node, indices = self.view(node, low, high - low + 1), indices - low
            else:
                return self.node("gather", (node,), size, indices)

    def scatter(self, node: Node, indices: Indices, size: int) -> Node:
        """A vector of zeros with each entry of the node added at its index."""
        if node.value is not None:
            return self.constant(np.bincount(indices, node.value, size))
        if size == 1:
            return self.sum(node)
        if node.size == size:
            inverse = np.full(size, -1)
            inverse[indices] = np.arange(size)
            if inverse.min() >= 0:
                return self.gather(node, inverse)
        return self.node("scatter", (node,), size, indices)

    def concatenate(self, nodes: Iterable[Node]) -> Node:
        """Vectors end to end. `data` holds where each starts, and the total."""
        pieces = self._merged([node for node in nodes if node.size])
        if len(pieces) == 1:
            return pieces[0]
        values = [piece.value for piece in pieces if piece.value is not None]
        if len(values) == len(pieces):
            return self.constant(np.concatenate(values) if values else ())
        starts = tuple(accumulate([piece.size for piece in pieces], initial=0))
        if all(piece is pieces[0] for piece in pieces) and pieces[0].size == 1:
            return self.fill(pieces[0], starts[-1])
        if all(piece.op == "view" and piece.args == pieces[0].args for piece in pieces):
            shifts = [piece.data - start for piece, start in zip(pieces, starts, strict=False)]
            indices = np.repeat(shifts, np.diff(starts)) + np.arange(starts[-1])
            return self.gather(pieces[0].args[0], indices)
        return self.node("concatenate", pieces, starts[-1], starts)

    def _merged(self, pieces: list[Node]) -> tuple[Node, ...]:
        """The pieces, with each run of views that follow one another as a single view."""
        merged, k = [], 0
        while k < len(pieces):
            first, size, k = pieces[k], pieces[k].size, k + 1
            while first.op == "view" and k < len(pieces) and _follows(pieces[k], first, size):
                size, k = size + pieces[k].size, k + 1
            merged.append(
                first if size == first.size else self.view(first.args[0], first.data, size)
            )
        return tuple(merged)

    def take(self, node: Node, indices: Node) -> Node:
        """The entries at computed indices; NaN for an index that is out of range."""
        if indices.size == 0:
            return indices
        return self.node(
            "take", (node, indices), indices.size, None, node.flags | _stepped(indices)
        )

    def sum(self, node: Node) -> Node:
        """The sum of all entries."""
        if node.size == 1:
            return node
        if node.value is not None:
            with np.errstate(all="ignore"):
                return self.number(node.value.sum())
        if node.single is not None:
            return self.apply("multiply", node.single, self.number(node.size))
        if node.op in ("multiply", "chain", "square"):
            a, b = node.args[0], node.args[-1]
            if a.size == b.size:
                return self.node("dot", (a, b), 1, node.op == "chain")
            if node.op == "chain":
                return self.apply("chain", self.sum(a), self.sum(b))
        return self.node("sum", (node,), 1)


def _follows(node: Node, view: Node, size: int) -> bool:
    return node.op == "view" and node.args == view.args and node.data == view.data + size


def _piece(joined: Node, low: int, high: int) -> tuple[Node, int] | None:
    """The piece of a concatenation that holds all of the entries low to high, and its start."""
    k = bisect_right(joined.data, low) - 1
    return (joined.args[k], joined.data[k]) if high < joined.data[k + 1] else None


def _stepped(node: Node) -> int:
    """The flags of a step function of a node."""
    return node.flags & ~ACTIVE | (ROUGH if node.flags & VARIES else 0)


def _flags_of_step(op: str, args: tuple[Node, ...]) -> int:
    """The flags of a primitive that is discontinuous in some argument."""
    if op == "where" and args[0].flags & VARIES:
        for wall in args[1:]:
            if wall.number is not None and not wall.number > -np.inf:
                return args[0].flags & INTEGER | args[1].flags | args[2].flags | VARIES | WALLED
    flags = 0
    for arg, partial in zip(args, PRIMITIVES[op].partials, strict=True):
        flags |= _stepped(arg) if partial is None else arg.flags
        if op in ("remainder", "fmod"):
            flags |= _stepped(arg)
    return flags
