"""The two terms of a multivariate normal density, with gradients that skip the Cholesky factor.

Each term is a `linearised` node, unless the covariance is an inverse. Such a node's value is its
first argument's, and `data` holds its slope with respect to each of the others.
"""

import numpy as np

from ppl.compiler.tape.graph import Graph, Node
from ppl.compiler.tape.linear import product, transpose
from ppl.compiler.tape.weights import known


def _is_factor(node: Node) -> bool:
    return node.op == "cholesky" and node.active


def _precision(graph: Graph, factor: Node) -> Node | None:
    """The matrix P, if the node is the factor of `inv(P)`. A density then needs no inverse."""
    n = factor.data
    solved = transpose(graph, factor.args[0], n, n)
    sides = solved.args[-1].value if solved.op == "solve" else None
    if sides is not None and np.array_equal(sides, np.eye(n).ravel()):
        return solved.args[0]
    return None


def _on_lower_triangle(graph: Graph, symmetric: Node, n: int, scale: float) -> Node:
    """The factor reads only the lower triangle, so each entry there stands for two."""
    return graph.apply("multiply", symmetric, graph.constant(scale * (2 * np.tri(n) - np.eye(n))))


def fewer_rows(graph: Graph, white: Node) -> Node:
    """A solve with the same sum of squares: many data less one mean become their QR factor."""
    if white.op not in ("triangular", "solve") or white.size <= 2 * white.data[0] ** 2:
        return white
    n, rows, mean = white.data[0], white.args[-1], graph.number(0)
    if rows.op == "subtract":
        rows, mean = rows.args
    if mean.op == "gather" and (mean.data.reshape(-1, n) == mean.data[:n]).all():
        mean = graph.gather(mean.args[0], mean.data[:n])
    if rows.size < white.size or mean.size > n or known(rows) is None:
        return white
    data = np.asarray(rows.value).reshape(-1, n)
    centre = data.mean(axis=0)
    gap = graph.apply("subtract", graph.constant(centre), mean)
    gap = graph.apply("multiply", gap, graph.number(np.sqrt(len(data))))
    rows = graph.concatenate([graph.constant(np.linalg.qr(data - centre, "r")), gap])
    return graph.node(white.op, (*white.args[:-1], rows), rows.size, white.data)


def quadratic_form(graph: Graph, white: Node) -> Node | None:
    """The sum of the squares of L^-1 r, if the node is that. Its slopes need only A^-1 r."""
    if white.op != "triangular" or white.data[1] or not _is_factor(white.args[0]):
        return None
    (factor, rows), n = white.args, white.data[0]
    if precision := _precision(graph, factor):
        scaled = product(graph, rows, precision, white.size // n, n, n, False, False)
        return graph.sum(graph.apply("multiply", rows, scaled))
    solved = graph.node("triangular", (factor, white), white.size, (n, True))
    outer = product(graph, solved, solved, n, white.size // n, n, True, False)
    slopes = _on_lower_triangle(graph, outer, n, -1), graph.apply("add", solved, solved)
    value = graph.steady(graph.sum(graph.apply("square", white)))
    return graph.node("linearised", (value, factor.args[0], rows), 1, slopes)


def log_volume(graph: Graph, logs: Node) -> Node | None:
    """The sum of the logs of L's diagonal, if the node is those logs. Its slope is A^-1 / 2."""
    diagonal = logs.args[0].args[0] if logs.args[0].op == "absolute" else logs.args[0]
    if diagonal.op != "gather" or not _is_factor(factor := diagonal.args[0]):
        return None
    n = factor.data
    if not np.array_equal(diagonal.data, np.arange(n) * (n + 1)):
        return None
    if precision := _precision(graph, factor):
        own = graph.gather(graph.node("cholesky", (precision,), n * n, n), diagonal.data)
        volume = log_volume(graph, graph.apply("log", own))
        return volume and graph.apply("negative", volume)
    slope = _on_lower_triangle(graph, graph.node("invert", (factor,), n * n, n), n, 0.5)
    return graph.node("linearised", (graph.steady(graph.sum(logs)), factor.args[0]), 1, (slope,))
