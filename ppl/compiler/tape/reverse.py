"""Reverse-mode differentiation. The gradient is more nodes, so the interpreter only runs forward.

The chain rule's products let zero beat infinity and NaN, so that a value which is not selected
cannot spoil the gradient. Matrix operations get the same effect by clearing such entries.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ppl.compiler.tape.expr import Expr, lift
from ppl.compiler.tape.graph import ACTIVE, Graph, Indices, Node, ancestors
from ppl.compiler.tape.linear import product, solve_rows, transpose
from ppl.compiler.tape.primitives import PRIMITIVES
from ppl.errors import Unsupported

Rule = Callable[[Graph, Node, Node, int], Node]


def differentiate(graph: Graph, result: Node, inputs: Sequence[Node]) -> list[Node]:
    """The gradient of a scalar with respect to each of the inputs."""
    adjoints = Adjoints(graph)
    adjoints.add(result, graph.number(1))
    wanted = set(inputs)
    first = min((node.serial for node in inputs), default=0)
    for node in reversed(ancestors([result])):
        if node.flags & ACTIVE and node.serial >= first and node not in wanted:
            adjoint = adjoints.total(node)
            if adjoint is not None:
                adjoints.pass_back(node, adjoint)
    return [adjoints.total(node) or graph.fill(graph.number(0), node.size) for node in inputs]


class Adjoints:
    """The derivative of the result with respect to each node, as it accumulates.

    Contributions to part of a node wait, and then join in one step whatever their number.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.whole: dict[Node, Node] = {}
        self.ranges: dict[Node, list[tuple[int, Node]]] = {}
        self.scattered: dict[Node, list[tuple[Indices, Node]]] = {}

    def add(self, node: Node, adjoint: Node) -> None:
        earlier = self.whole.get(node)
        self.whole[node] = adjoint if earlier is None else self.graph.apply("add", earlier, adjoint)

    def total(self, node: Node) -> Node | None:
        if node in self.ranges:
            self.add(node, self.graph.concatenate(self._tiles(node)))
        if node in self.scattered:
            indices, pieces = zip(*self.scattered.pop(node), strict=True)
            joined = self.graph.concatenate(pieces)
            self.add(node, self.graph.scatter(joined, np.concatenate(indices), node.size))
        return self.whole.pop(node, None)

    def _tiles(self, node: Node) -> Iterator[Node]:
        """The ranges in order, with zeros between. One that overlaps is left to be scattered."""
        end = 0
        for start, piece in sorted(self.ranges.pop(node), key=lambda r: (r[0], -r[1].size)):
            if start < end:
                indices = np.arange(start, start + piece.size)
                self.scattered.setdefault(node, []).append((indices, piece))
                continue
            if start > end:
                yield self.graph.constant(np.zeros(start - end))
            yield piece
            end = start + piece.size
        yield self.graph.constant(np.zeros(node.size - end))

    def pass_back(self, node: Node, adjoint: Node) -> None:
        """Add what a node's adjoint contributes to those of its arguments."""
        if node.op == "view":
            self.ranges.setdefault(node.args[0], []).append((node.data, adjoint))
        elif node.op == "gather":
            self.scattered.setdefault(node.args[0], []).append((node.data, adjoint))
        elif node.op in RULES:
            for k, arg in enumerate(node.args):
                if arg.flags & ACTIVE and (node.op, k) not in STEPS:
                    self.add(arg, RULES[node.op](self.graph, node, adjoint, k))
        elif node.op in PRIMITIVES:
            self._pass_elementwise(node, adjoint)
        elif node.op != "input":
            raise Unsupported(f"The gradient of {node.op} has no derivative. Use a lower order.")

    def _pass_elementwise(self, node: Node, adjoint: Node) -> None:
        graph = self.graph
        values = [Expr(graph, x, (x.size,) if x.size > 1 else ()) for x in (node, *node.args)]
        for arg, partial in zip(node.args, PRIMITIVES[node.op].partials, strict=True):
            if partial is not None and arg.flags & ACTIVE:
                slope = lift(graph, partial(*values)).node
                if arg.size == node.size:
                    self.add(arg, graph.apply("chain", adjoint, slope))
                elif slope.size == 1:
                    self.add(arg, graph.apply("chain", graph.sum(adjoint), slope))
                else:
                    self.add(arg, graph.sum(graph.apply("chain", adjoint, slope)))


def _finite(graph: Graph, node: Node) -> Node:
    if node.value is not None and np.isfinite(node.value).all():
        return node
    return graph.apply("where", graph.apply("isfinite", node), node, graph.number(0))


def _where(graph: Graph, node: Node, g: Node, k: int) -> Node:
    test, zero = node.args[0], graph.number(0)
    if test.size == 1 == node.args[k].size:
        g = graph.sum(g)
    chosen = graph.apply("where", test, *((g, zero) if k == 1 else (zero, g)))
    return graph.sum(chosen) if node.args[k].size == 1 else chosen


def _dot(graph: Graph, node: Node, g: Node, k: int) -> Node:
    a, b = node.args
    if a is not b:
        return graph.apply("chain", g, node.args[1 - k])
    return graph.apply("chain", graph.apply("add", g, g), a) if k == 0 else graph.number(0)


def _cumsum(graph: Graph, node: Node, g: Node, k: int) -> Node:
    backward = np.arange(node.size)[::-1].copy()
    sums = graph.node("cumsum", (graph.gather(g, backward),), node.size, node.data)
    return graph.gather(sums, backward)


def _matvec(graph: Graph, node: Node, g: Node, k: int) -> Node:
    (matrix, x), (rows, columns, flip) = node.args, node.data
    if k == 1:
        return product(graph, _finite(graph, matrix), g, x.size, g.size, 1, not flip, False)
    left, right = (_finite(graph, x), g) if flip else (g, _finite(graph, x))
    return product(graph, left, right, rows, 1, columns, False, False)


def _matmul(graph: Graph, node: Node, g: Node, which: int) -> Node:
    m, k, n, flip_a, flip_b = node.data
    other = _finite(graph, node.args[1 - which])
    if which == 0 and flip_a:
        return product(graph, other, g, k, n, m, flip_b, True)
    if which == 0:
        return product(graph, g, other, m, n, k, False, not flip_b)
    if flip_b:
        return product(graph, g, other, n, m, k, True, flip_a)
    return product(graph, other, g, k, m, n, not flip_a, False)


def _cholesky(graph: Graph, node: Node, g: Node, k: int) -> Node:
    """With P the lower triangle, its diagonal halved: S = L'^-1 P(L' g) L^-1, then P(S + S')."""
    n = node.data
    lower = graph.constant(np.tri(n) - np.eye(n) / 2)
    inner = graph.apply("chain", lower, product(graph, node, g, n, n, n, True, False))
    half = transpose(graph, solve_rows(graph, node, inner, n, True), n, n)
    full = solve_rows(graph, node, half, n, True)
    both = graph.apply("add", full, transpose(graph, full, n, n))
    return _finite(graph, graph.apply("multiply", lower, both))


def _solution(graph: Graph, node: Node, g: Node, k: int) -> Node:
    n, flip = node.data
    back = _finite(graph, solve_rows(graph, node.args[0], g, n, not flip))
    if k > 0:
        return back
    minus, solution = graph.apply("negative", back), _finite(graph, node)
    left, right = (solution, minus) if flip else (minus, solution)
    return product(graph, left, right, n, node.size // n, n, True, False)


def _logdet(graph: Graph, node: Node, g: Node, k: int) -> Node:
    identity = graph.constant(np.eye(node.data))
    return graph.apply("chain", g, solve_rows(graph, node.args[0], identity, node.data, False))


def _logistic(graph: Graph, node: Node, g: Node, k: int) -> Node:
    return graph.apply("chain", g, graph.node("slopes", (node,), node.args[0].size))


def _sum_out(graph: Graph, node: Node, g: Node, k: int) -> Node:
    tables = node.args[0]
    return graph.apply("chain", g, graph.node("marginals", (tables, node), tables.size, node.data))


STEPS = {("where", 0), ("take", 1), ("put", 1)}
RULES: dict[str, Rule] = {
    "where": _where,
    "alias": lambda graph, node, g, k: g,
    "linearised": lambda graph, node, g, k: graph.apply("chain", g, node.data[k - 1]),
    "fill": lambda graph, node, g, k: graph.sum(g),
    "sum": lambda graph, node, g, k: graph.fill(g, node.args[0].size),
    "dot": _dot,
    "concatenate": lambda graph, node, g, k: graph.view(g, node.data[k], node.args[k].size),
    "scatter": lambda graph, node, g, k: graph.gather(g, node.data),
    "take": lambda graph, node, g, k: graph.node("put", (g, node.args[1]), node.args[0].size),
    "put": lambda graph, node, g, k: _finite(graph, graph.take(g, node.args[1])),
    "logistic": _logistic,
    "cumsum": _cumsum,
    "matvec": _matvec,
    "matmul": _matmul,
    "cholesky": _cholesky,
    "triangular": _solution,
    "solve": _solution,
    "logdet": _logdet,
    "sum_out": _sum_out,
}
