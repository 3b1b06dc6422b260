"""Writes the instructions that compute each node."""

from collections.abc import Sequence

from ppl.compiler.tape.code import ARITHMETIC, BLOCK, FIRST_SCALAR, FIRST_VECTOR, NAMES, Op
from ppl.compiler.tape.graph import Graph, Node
from ppl.compiler.tape.memory import BORROWED, Memory

NUMBERS = {name: k for k, name in enumerate(NAMES)}
PRODUCTS = ("multiply", "chain", "square", "negative")
MULTIPLY_ADD, CHAIN_ADD = Op.MULTIPLY_ADD.value, Op.CHAIN_ADD.value

Words = tuple[int, ...]


def fuse(nodes: Sequence[Node], uses: dict[Node, int]) -> dict[Node, Node]:
    """The product that each sum absorbs, because nothing else uses it."""
    fused = {}
    for node in nodes:
        if node.op == "add":
            candidates = node.args
        elif node.op == "subtract" and node.args[1].value is not None:
            candidates = node.args[:1]
        else:
            continue
        for arg in candidates:
            if arg.op in PRODUCTS and uses[arg] == 1 and arg.size == node.size:
                fused[node] = arg
    return fused


class Writer:
    """Turns nodes that have their slots into words of code."""

    def __init__(
        self, graph: Graph, memory: Memory, fused: dict[Node, Node], incremental: bool
    ) -> None:
        self.graph, self.memory, self.fused, self.incremental = graph, memory, fused, incremental
        self.one, self.minus_one, self.zero = (graph.number(x) for x in (1.0, -1.0, -0.0))

    def write(self, node: Node) -> Words:
        """The instructions of one node."""
        if node.op in ARITHMETIC:
            return self._arithmetic(node)
        if node.op in BORROWED:
            return ()
        if node.op in NUMBERS:
            return self._primitive(node)
        if node.op == "concatenate":
            return self._concatenate(node)
        op, n, a, b, c = self._matvec(node) if node.op == "matvec" else self._structural(node)
        slot = self.memory.slots[node]
        if self.incremental and op in (Op.SUM, Op.DOT) and not c and n > 4 * BLOCK:
            blocks = -(-n // BLOCK)
            sums = self.memory.reserve(blocks)
            return Op.BLOCKS, n, sums, a, b, op == Op.SUM, Op.SUM, blocks, slot, sums, 0, 0
        return op, n, slot, a, b, c

    def _primitive(self, node: Node) -> Words:
        """A primitive's loop takes only vectors, so a scalar is repeated first."""
        memory, n, operands = self.memory, node.size, [0, 0, 0]
        words: Words = ()
        for k, arg in enumerate(node.args):
            if arg.size == n or arg.number is not None:
                operands[k] = memory.operand(self.graph.fill(arg, n))
            else:
                operands[k] = memory.reserve(n) if self.incremental else memory.scratch(n, k)
                words += (Op.FILL, n, operands[k], memory.slots[arg], 0, 0)
        op = (FIRST_SCALAR if n == 1 else FIRST_VECTOR) + NUMBERS[node.op]
        return *words, op, n, memory.slots[node], *operands

    def _terms(self, node: Node) -> tuple[Node, Node, Node]:
        """A node as a b + c."""
        product, c = self.fused.get(node), self.zero
        if product is not None:
            c = node.args[node.args[0] is product]
            c = self.graph.apply("negative", c) if node.op == "subtract" else c
        elif node.op == "add":
            a, c = node.args if node.args[0].size >= node.args[1].size else node.args[::-1]
            return a, self.one, c
        elif node.op == "subtract" and node.args[1].number is not None:
            return node.args[0], self.one, self.graph.number(-node.args[1].number)
        elif node.op == "subtract":
            return node.args[1], self.minus_one, node.args[0]
        else:
            product = node
        return product.args[0], self.minus_one if product.op == "negative" else product.args[-1], c

    def _arithmetic(self, node: Node) -> Words:
        a, b, c = self._terms(node)
        n, slot, operand = node.size, self.memory.slots[node], self.memory.operand
        chained = self.fused.get(node, node).op == "chain"
        if n == 1:
            op = CHAIN_ADD if chained else MULTIPLY_ADD
            return op, 1, slot, operand(a), operand(b), operand(c)
        if a.size == b.size == 1:  # Only the addend is a vector, so the factors make a scalar.
            spare = self.memory.reserve(1)
            first = MULTIPLY_ADD, 1, spare, operand(a), operand(b), operand(self.zero)
            return *first, Op.VECTOR_SCALAR_SCALAR, n, slot, operand(c), operand(self.one), spare
        a, b = (b, a) if a.size == 1 else (a, b)
        op = Op.VECTOR_SCALAR_SCALAR + 2 * (b.size > 1) + (c.size > 1)
        return op, -n if chained else n, slot, operand(a), operand(b), operand(c)

    def _concatenate(self, node: Node) -> Words:
        memory, words = self.memory, list[int]()
        for piece, start in zip(node.args, node.data, strict=False):
            slot = memory.slots[node] + start
            if piece.value is not None:
                memory.preset(slot, piece.value)
            elif memory.slots[piece] != slot and piece.size == 1:
                one, zero = memory.operand(self.one), memory.operand(self.zero)
                words += (MULTIPLY_ADD, 1, slot, memory.slots[piece], one, zero)
            elif memory.slots[piece] != slot:
                words += (Op.COPY, piece.size, slot, memory.slots[piece], 0, 0)
        return tuple(words)

    def _structural(self, node: Node) -> tuple[Op, int, int, int, int]:
        """The `op, n, a, b, c` of a node that is not elementwise."""
        first, data, detail = node.args[0], node.data, self.memory.detail
        a, b = self.memory.operand(first), self.memory.operand(node.args[-1])
        match node.op:
            case "fill":
                return Op.FILL, node.size, a, 0, 0
            case "sum" | "logistic":
                return Op[node.op.upper()], first.size, a, b, 0
            case "dot":
                return Op.DOT, first.size, a, b, data
            case "gather":
                return Op.GATHER, node.size, a, detail(data), 0
            case "scatter":
                return Op.SCATTER, first.size, a, detail(data), node.size
            case "take":
                return Op.TAKE, node.size, a, b, first.size
            case "put":
                return Op.PUT, first.size, a, b, node.size
            case "cumsum":
                return Op.CUMSUM, node.size, a, 0, data
            case "matmul":
                return Op.MATMUL, node.size, a, b, detail(data)
            case "cholesky" | "invert" | "lu":
                return Op[node.op.upper()], data, a, 0, 0
            case "triangular" | "solve":
                (n, flip), a = data, self.memory.operand(node.args[-2])
                return Op[node.op.upper()], -n if flip else n, a, b, node.size // n
            case "sum_out":
                return Op.SUM_OUT, first.size, a, detail(data.words), 0
        assert node.op == "marginals"
        return Op.MARGINALS, first.size, a, detail(data.words), b

    def _matvec(self, node: Node) -> tuple[Op, int, int, int, int]:
        """A tall constant is stored transposed, since both loops like long rows."""
        (matrix, x), (rows, columns, flip) = node.args, node.data
        if matrix.value is not None and rows > columns:
            a = self.memory.transposed(matrix, rows)
            rows, columns, flip = columns, rows, not flip
        else:
            a = self.memory.operand(matrix)
        return Op.MIX_ROWS if flip else Op.DOT_ROWS, rows, a, self.memory.operand(x), columns
