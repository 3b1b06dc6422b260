"""Where things lie: nodes in the workspace, arrays in the constants, details in the code."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from ppl.compiler.tape.code import HEADER, Op
from ppl.compiler.tape.graph import Floats, Node

LINE = 8  # Floats in a cache line. Long vectors start on one.
# Nodes with no memory of their own.
BORROWED = ("input", "constant", "view", "alias", "linearised", "logdet", "slopes")
# Scalars that keep more after their result: a plan's workspace, and a slope for each entry.
TRAILING = {"sum_out": lambda node: node.data.work_size, "logistic": lambda node: node.args[0].size}


def _next_start(end: int, size: int) -> int:
    return end + (-end % LINE if size >= LINE else 0)


class Memory:
    """The growing workspace, constants and details of one tape."""

    def __init__(self, inputs: int) -> None:
        self.size = inputs
        self.slots: dict[Node, int] = {}
        self.setup: list[int] = []
        self.details: list[Any] = []
        self.detail_size = HEADER + HEADER % 2
        self.constant_size = 0
        self._arrays: list[tuple[int, Floats]] = []
        self._transposed: dict[tuple[Node, int], int] = {}
        self._scratch: dict[tuple[int, int], int] = {}
        self._detail_starts: dict[int, int] = {}

    def reserve(self, size: int) -> int:
        start = _next_start(self.size, size)
        self.size = start + size
        return start

    @staticmethod
    def extent(node: Node) -> int:
        """The memory that a node takes. What trails a scalar starts on a cache line."""
        return LINE + TRAILING[node.op](node) if node.op in TRAILING else node.size

    def settle(self, node: Node, start: int) -> None:
        self.slots[node] = start + LINE - 1 if node.op in TRAILING else start

    def place_pieces(self, nodes: Sequence[Node]) -> None:
        """Have each piece of a concatenation computed in place, where it can be."""
        slots = self.slots
        for node in [node for node in reversed(nodes) if node.op == "concatenate"]:
            if node not in slots:
                slots[node] = self.reserve(node.size)
            for piece, start in zip(node.args, node.data, strict=False):
                if piece.op not in BORROWED and piece.op not in TRAILING:
                    slots.setdefault(piece, slots[node] + start)

    def place(self, nodes: Sequence[Node], absorbed: Container[Node]) -> None:
        """Choose the slots that are still open."""
        slots = self.slots
        for node in nodes:
            op = node.op
            if op == "input":
                slots[node] = node.data()
            elif op == "view":
                slots[node] = slots[node.args[0]] + node.data
            elif op in ("alias", "linearised"):
                slots[node] = self.in_work(node.args[0])
            elif op in ("logdet", "slopes"):
                slots[node] = slots[node.args[-1]] + 1
            elif op != "constant" and node not in slots and node not in absorbed:
                self.settle(node, self.reserve(self.extent(node)))

    def scratch(self, size: int, which: int) -> int:
        """Memory that is written and read within one node's instructions."""
        if (size, which) not in self._scratch:
            self._scratch[size, which] = self.reserve(size)
        return self._scratch[size, which]

    def _pool(self, values: Floats) -> int:
        start = _next_start(self.constant_size, values.size)
        self._arrays.append((start, values))
        self.constant_size = start + values.size
        return ~start

    def preset(self, slot: int, values: Floats) -> int:
        """Have a new workspace start with some values."""
        self.setup += (Op.COPY, values.size, slot, self._pool(values), 0, 0)
        return slot

    def operand(self, node: Node) -> int:
        """How an instruction names a node."""
        slot = self.slots.get(node)
        if slot is None:
            assert node.value is not None
            slot = self.in_work(node) if node.size == 1 else self._pool(node.value)
            self.slots[node] = slot
        return slot

    def transposed(self, matrix: Node, rows: int) -> int:
        """The operand of a constant matrix's transpose."""
        if (matrix, rows) not in self._transposed:
            assert matrix.value is not None
            self._transposed[matrix, rows] = self._pool(matrix.value.reshape(rows, -1).T)
        return self._transposed[matrix, rows]

    def in_work(self, node: Node) -> int:
        """The slot of a node in the workspace, be it a constant."""
        if node.value is None:
            return self.slots[node]
        return self.preset(self.reserve(node.size), node.value)

    def detail(self, integers: Any) -> int:
        """Keep integers in the code, starting on an even word; their place."""
        if id(integers) not in self._detail_starts:
            self._detail_starts[id(integers)] = self.detail_size
            self.details += (integers, (0,) * (len(integers) % 2))
            self.detail_size += len(integers) + len(integers) % 2
        return self._detail_starts[id(integers)]

    def constants(self) -> Floats:
        """All the constants in one array, which starts on a cache line."""
        spare = np.zeros(self.constant_size + LINE)
        skip = -spare.ctypes.data // 8 % LINE
        pool = spare[skip : skip + self.constant_size]
        for start, values in self._arrays:
            pool[start : start + values.size].reshape(values.shape)[...] = values
        return pool
