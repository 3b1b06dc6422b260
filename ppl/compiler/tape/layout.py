"""Gives each node its place in the workspace, and writes the instructions that compute it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.compiler.tape.code import (
    ARITHMETIC,
    BLOCK,
    CAPACITY,
    FIRST_SCALAR,
    FIRST_VECTOR,
    HEADER,
    NAMES,
    QUEUE,
    READERS,
    SPARE,
    WIDTH,
    Op,
    Section,
    Tape,
)
from ppl.compiler.tape.graph import Floats, Graph, Node, ancestors, count_uses
from ppl.compiler.tape.readers import MIN_INPUTS, index_readers
from ppl.errors import LimitExceeded

MAX_CELLS = 2**31 - 1  # Instructions hold 32-bit places.
LINE = 8  # Floats in a cache line. Long vectors start on one.
NUMBERS = {name: k for k, name in enumerate(NAMES)}
PRODUCTS = ("multiply", "chain", "square", "negative")
BORROWED = ("input", "constant", "view", "alias", "linearised", "logdet")  # No memory of their own.


def lay_out(graph: Graph, roots: dict[Section, Node], dimension: int, integer_count: int) -> Tape:
    """The tape that computes each section's root."""
    live = {section: ancestors([root]) for section, root in roots.items()}
    nodes = ancestors(roots.values())
    layout = Layout(graph, dimension + integer_count)
    layout.by_blocks = incremental = integer_count >= MIN_INPUTS
    layout.fuse(nodes, count_uses(nodes, roots.values()))
    layout.place(nodes)
    done = set(live[Section.VALUE])
    programs, results = {}, {Section.SETUP: 0}
    for section, root in roots.items():
        afresh = section in (Section.VALUE, Section.OUTPUTS)
        programs[section] = layout.write([n for n in live[section] if afresh or n not in done])
        results[section] = layout.in_work(root)
        layout.by_blocks = False
    programs[Section.SETUP] = layout.setup
    code = layout.assemble(programs, results)
    if incremental:
        readers, capacity = index_readers(code, integer_count, layout.size)
        if capacity >= MIN_INPUTS and len(code) + len(readers) <= MAX_CELLS:
            queue = layout.reserve(SPARE + 1 + capacity)
            code[[READERS, QUEUE, CAPACITY]] = len(code), queue, capacity
            code = np.concatenate([code, readers])
    constants = _aligned(layout.constants, layout.constant_size)
    return Tape(code, constants, dimension, integer_count, roots[Section.OUTPUTS].size, layout.size)


def _aligned(pieces: Sequence[tuple[int, Floats]], size: int) -> Floats:
    spare = np.zeros(size + LINE)
    shift = -spare.ctypes.data // 8 % LINE
    pool = spare[shift : shift + size]
    for start, values in pieces:
        pool[start : start + values.size].reshape(values.shape)[...] = values
    return pool


class Layout:
    """The growing workspace, constants and details of one tape."""

    def __init__(self, graph: Graph, size: int) -> None:
        self.graph, self.size = graph, size
        self.slots: dict[Node, int] = {}
        self.fused: dict[Node, Node] = {}
        self.absorbed: set[Node] = set()
        self.constants: list[tuple[int, Floats]] = []
        self.constant_size = 0
        self.tall: dict[Node, int] = {}
        self.details: list[Any] = []
        self.detail_size = HEADER + HEADER % 2
        self.detail_starts: dict[int, int] = {}
        self.by_blocks = False
        self.setup: list[int] = []
        self.rows: list[int] = []
        self.one, self.minus_one, self.zero = (graph.number(x) for x in (1.0, -1.0, -0.0))

    def fuse(self, nodes: Sequence[Node], uses: dict[Node, int]) -> None:
        """Let each sum absorb a product that nothing else uses."""
        for node in nodes:
            if node.op == "add" or node.op == "subtract":
                for arg in node.args[:: -1 if node.op == "add" else 2]:
                    if arg.op in PRODUCTS and uses[arg] == 1 and arg.size == node.size:
                        if node.op == "subtract" and node.args[1].value is None:
                            break
                        self.fused[node] = arg
                        self.absorbed.add(arg)
                        break

    def reserve(self, size: int) -> int:
        start = self.size + (-self.size % LINE if size >= LINE else 0)
        self.size = start + size
        return start

    def place(self, nodes: Sequence[Node]) -> None:
        """Choose the slots. A piece of a concatenation is computed in place where it can be."""
        slots = self.slots
        for node in reversed(nodes):
            if node.op == "concatenate":
                if node not in slots:
                    slots[node] = self.reserve(node.size)
                for piece, start in zip(node.args, node.data, strict=False):
                    if piece.op not in BORROWED and piece.op != "sum_out":
                        slots.setdefault(piece, slots[node] + start)
        for node in nodes:
            op = node.op
            if op == "input":
                slots[node] = node.data()
            elif op == "view":
                slots[node] = slots[node.args[0]] + node.data
            elif op in ("alias", "linearised"):
                slots[node] = self.in_work(node.args[0])
            elif op == "logdet":
                slots[node] = slots[node.args[1]] + 1
            elif op == "sum_out":
                slots[node] = self.reserve(1 + node.data.work_size)
            elif op != "constant" and node not in slots and node not in self.absorbed:
                slots[node] = self.reserve(node.size)

    def pool(self, values: Floats) -> int:
        """Keep an array among the constants; its operand."""
        start = self.constant_size + (-self.constant_size % LINE if values.size >= LINE else 0)
        self.constants.append((start, values))
        self.constant_size = start + values.size
        return ~start

    def preset(self, slot: int, values: Floats) -> int:
        """Have a new workspace start with some values."""
        self.setup += (Op.COPY, values.size, slot, self.pool(values), 0, 0)
        return slot

    def operand(self, node: Node) -> int:
        slot = self.slots.get(node)
        if slot is None:
            assert node.value is not None
            slot = (
                self.preset(self.reserve(1), node.value)
                if node.size == 1
                else self.pool(node.value)
            )
            self.slots[node] = slot
        return slot

    def in_work(self, node: Node) -> int:
        """The slot of a node in the workspace, be it a constant."""
        if node.value is None:
            return self.slots[node]
        return self.preset(self.reserve(node.size), node.value)

    def vector(self, node: Node, size: int) -> int:
        """The operand of a node broadcast to a size."""
        if node.size == size:
            return self.operand(node)
        if node.number is not None:
            return self.operand(self.graph.fill(node, size))
        slot = self.reserve(size)
        self.rows += (Op.FILL, size, slot, self.slots[node], 0, 0)
        return slot

    def detail(self, integers: Any) -> int:
        """Keep integers in the code, starting on an even word; their place."""
        if id(integers) not in self.detail_starts:
            self.detail_starts[id(integers)] = self.detail_size
            self.details += (integers, (0,) * (len(integers) % 2))
            self.detail_size += len(integers) + len(integers) % 2
        return self.detail_starts[id(integers)]

    def write(self, nodes: Sequence[Node]) -> list[int]:
        """The instructions that compute some nodes, in order."""
        self.rows = []
        for node in nodes:
            if node.op in ARITHMETIC:
                if node not in self.absorbed:
                    self._arithmetic(node)
            elif node.op in NUMBERS:
                first = FIRST_SCALAR if node.size == 1 else FIRST_VECTOR
                a, b, c, *_ = [self.vector(arg, node.size) for arg in node.args] + [0, 0]
                self.rows += (first + NUMBERS[node.op], node.size, self.slots[node], a, b, c)
            elif node.op == "concatenate":
                self._concatenate(node)
            elif node.op not in BORROWED:
                op, n, a, b, c = self._structural(node)
                self.rows += (op, n, self.slots[node], a, b, c)
        return self.rows

    def _factors(self, node: Node) -> tuple[Node, Node]:
        return node.args[0], self.minus_one if node.op == "negative" else node.args[-1]

    def _arithmetic(self, node: Node) -> None:
        """Write a node as a b + c."""
        product = self.fused.get(node, node)
        if product is not node:
            a, b = self._factors(product)
            c = node.args[node.args[0] is product]
            c = self.graph.apply("negative", c) if node.op == "subtract" else c
        elif node.op == "add":
            (a, c), b = node.args, self.one
        elif node.op == "subtract":
            (c, a), b = node.args, self.minus_one
        else:
            (a, b), c = self._factors(node), self.zero
        n, chained = node.size, product.op == "chain"
        if n == 1:
            op = Op.CHAIN_ADD if chained else Op.MULTIPLY_ADD
            self.rows += (
                op,
                1,
                self.slots[node],
                self.operand(a),
                self.operand(b),
                self.operand(c),
            )
            return
        if a.size == b.size == 1:  # Only the addend is a vector, so the factors make a scalar.
            slot = self.reserve(1)
            operands = [self.operand(x) for x in (a, b, self.zero, c, self.one)]
            if b is self.one:
                slot = operands[0]
            else:
                self.rows += (Op.MULTIPLY_ADD, 1, slot, *operands[:3])
            self.rows += (Op.VECTOR_SCALAR_SCALAR, n, self.slots[node], *operands[3:], slot)
            return
        a, b = (b, a) if a.size == 1 else (a, b)
        variant = Op.VECTOR_SCALAR_SCALAR + 2 * (b.size > 1) + (c.size > 1)
        self.rows += (
            variant,
            -n if chained else n,
            self.slots[node],
            *map(self.operand, (a, b, c)),
        )

    def _concatenate(self, node: Node) -> None:
        for piece, start in zip(node.args, node.data, strict=False):
            slot = self.slots[node] + start
            if piece.value is not None:
                self.preset(slot, piece.value)
            elif self.slots[piece] != slot and piece.size == 1:
                one, zero = self.operand(self.one), self.operand(self.zero)
                self.rows += (Op.MULTIPLY_ADD, 1, slot, self.slots[piece], one, zero)
            elif self.slots[piece] != slot:
                self.rows += (Op.COPY, piece.size, slot, self.slots[piece], 0, 0)

    def _structural(self, node: Node) -> tuple[Op, int, int, int, int]:
        """The `op, n, a, b, c` of a node that is not elementwise."""
        if node.op == "matvec":
            return self._matvec(node)
        first, data = node.args[0], node.data
        a, b = self.operand(first), self.operand(node.args[-1])
        if self.by_blocks and node.op in ("sum", "dot") and not data and first.size > 4 * BLOCK:
            blocks = -(-first.size // BLOCK)
            slot = self.reserve(blocks)
            self.rows += (Op.BLOCKS, first.size, slot, a, b, node.op == "sum")
            return Op.SUM, blocks, slot, 0, 0
        match node.op:
            case "fill":
                return Op.FILL, node.size, a, 0, 0
            case "sum":
                return Op.SUM, first.size, a, 0, 0
            case "dot":
                return Op.DOT, first.size, a, b, data
            case "gather":
                return Op.GATHER, node.size, a, self.detail(data), 0
            case "scatter":
                return Op.SCATTER, first.size, a, self.detail(data), node.size
            case "take":
                return Op.TAKE, node.size, a, b, first.size
            case "put":
                return Op.PUT, first.size, a, b, node.size
            case "cumsum":
                return Op.CUMSUM, node.size, a, 0, data
            case "matmul":
                return Op.MATMUL, node.size, a, b, self.detail(data)
            case "cholesky" | "invert" | "lu":
                return Op[node.op.upper()], data, a, 0, 0
            case "triangular" | "solve":
                (n, flip), a = data, self.operand(node.args[-2])
                return Op[node.op.upper()], -n if flip else n, a, b, node.size // n
            case "sum_out":
                return Op.SUM_OUT, first.size, a, self.detail(data.words), 0
        assert node.op == "marginals"
        return Op.MARGINALS, first.size, a, self.detail(data.words), b

    def _matvec(self, node: Node) -> tuple[Op, int, int, int, int]:
        """A tall constant is stored transposed, since both loops like long rows."""
        (matrix, x), (rows, columns, flip) = node.args, node.data
        if matrix.value is not None and rows > columns:
            key: Any = (matrix, rows)
            if key not in self.tall:
                self.tall[key] = self.pool(matrix.value.reshape(rows, columns).T)
            a, rows, columns, flip = self.tall[key], columns, rows, not flip
        else:
            a = self.operand(matrix)
        return Op.MIX_ROWS if flip else Op.DOT_ROWS, rows, a, self.operand(x), columns

    def assemble(self, programs: dict[Section, list[int]], results: dict[Section, int]) -> Any:
        """The code: the table of sections, the details, and then the instructions."""
        header, start = [], self.detail_size
        for section in Section:
            assert len(programs[section]) % WIDTH == 0
            header += [start, start + len(programs[section]), results[section]]
            start += len(programs[section])
        if max(start, self.size, self.constant_size) > MAX_CELLS:
            raise LimitExceeded(
                f"The model needs more than {MAX_CELLS:,} numbers at once. Use smaller arrays."
            )
        header += [0] * (HEADER + HEADER % 2 - len(header))
        parts = [header, *self.details, *(programs[section] for section in Section)]
        return np.concatenate([np.asarray(part, np.int32) for part in parts])
