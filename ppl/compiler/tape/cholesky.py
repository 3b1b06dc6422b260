"""The Cholesky factor of an `Expr`. It reads only the lower triangle, so only that is computed."""

from typing import Any

import numpy as np

from ppl.compiler.tape.arrays import on_tape
from ppl.compiler.tape.expr import Expr, lift
from ppl.compiler.tape.graph import Graph, Node
from ppl.compiler.tape.linear import for_each_matrix, side_of
from ppl.compiler.tape.packing import restrict
from ppl.compiler.tape.primitives import PRIMITIVES

MIN_HALVED = 100  # The side from which half the work outweighs copying it into place.


@on_tape(np.linalg.cholesky)
def cholesky(x: Expr) -> Any:
    side_of(x)
    return for_each_matrix(_factor, x)


def _factor(x: Expr) -> Expr:
    graph, n = x.graph, len(x)
    if x.value is None:
        halved = n >= MIN_HALVED and x.node.op in PRIMITIVES
        matrix = _lower_triangle(graph, x.node, n) if halved else x.node
        return Expr(graph, graph.node("cholesky", (matrix,), x.size, n), x.shape)
    try:
        return lift(graph, np.linalg.cholesky(x.value))
    except np.linalg.LinAlgError:
        return lift(graph, np.full(x.shape, np.nan))


def _lower_triangle(graph: Graph, matrix: Node, n: int) -> Node:
    packed, pieces = restrict(graph, matrix, np.flatnonzero(np.tri(n, dtype=bool))), list[Node]()
    for row in range(n):
        entries = graph.view(packed, row * (row + 1) // 2, row + 1)
        pieces += entries, graph.constant(np.zeros(n - 1 - row))
    return graph.concatenate(pieces)
