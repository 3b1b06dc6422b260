"""Replaces a long sum of squares of an affine map by a short one: its sufficient statistics.

The residual is `c + D x + u[g] a[g] + ...`: a constant, columns times a few inputs, and entries
picked by one list of groups. Orthogonal steps reduce it, first within each group and then by QR,
so it is as accurate as the plain sum, however collinear or uncentred the columns are.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.compiler.tape.graph import Floats, Graph, Indices, Node
from ppl.compiler.tape.linear import product
from ppl.compiler.tape.threads import one_blas_thread
from ppl.compiler.tape.weights import Agenda, Weight, linear_parts

MIN_ROWS = 16
MAX_SETUP = 4e9  # Rows times columns squared.
MAX_CELLS = 2e8
BLOCK = 4096  # Rows that are factorised at once, within the cache.


@dataclass
class Affine:
    """An affine map to `rows` entries. Each block of columns and each pick has a row scale."""

    rows: int
    offset: Weight = 0.0
    blocks: list[tuple[Node, Floats, Weight]] = field(default_factory=list)
    picks: list[tuple[Node, Indices, Weight]] = field(default_factory=list)


def _affine(graph: Graph, residual: Node, scale: Weight) -> Affine | None:
    affine, agenda = Affine(residual.size), Agenda()
    agenda.add(residual, scale)
    for node, weight in agenda:
        if node.value is not None:
            affine.offset = affine.offset + weight * node.value
        elif node.size == 1:
            affine.blocks.append((node, np.ones((1, 1)), weight))
        elif parts := linear_parts(node):
            for arg, factor in parts:
                agenda.add(arg, weight * factor)
        elif not _add_source(graph, affine, node, weight):
            return None
    return affine


def _add_source(graph: Graph, affine: Affine, node: Node, weight: Weight) -> bool:
    """Enter a pick or a product with a constant matrix, perhaps times a computed scalar."""
    factor = graph.number(1)
    if node.op == "multiply" and min(arg.size for arg in node.args) == 1:
        factor, node = sorted(node.args, key=lambda arg: arg.size)
    if node.op == "gather":
        affine.picks.append((graph.apply("multiply", node.args[0], factor), node.data, weight))
        return True
    if node.op == "matvec" and (matrix := node.args[0].value) is not None:
        matrix = matrix.reshape(node.data[:2])
        inputs = graph.apply("multiply", node.args[1], factor)
        affine.blocks.append((inputs, matrix if node.data[2] else matrix.T, weight))
        return True
    return False


def reduced_squares(graph: Graph, residual: Node, scale: Weight) -> tuple[list[Node], float] | None:
    """Short vectors and a constant whose squares add up to those of `scale * residual`."""
    affine = _affine(graph, residual, scale) if residual.size >= MIN_ROWS else None
    if affine is None:
        return None
    picks = sorted(affine.picks, key=lambda pick: -pick[0].size)
    grouped = [pick for pick in picks if np.array_equal(pick[1], picks[0][1])]
    loose = [pick for pick in picks if not np.array_equal(pick[1], picks[0][1])]
    dense = sum(block[0].size for block in affine.blocks)
    width, n = dense + sum(pick[0].size for pick in loose), affine.rows
    cost = width**2 + sum(pick[0].size * (width + len(grouped) + 1) for pick in grouped)
    if 2 * cost > n * (dense + 6 * len(picks) + 2) or width >= n:
        return None
    if n * width**2 > MAX_SETUP or n * width > MAX_CELLS:
        return None
    columns = np.empty((width + 1, n))
    at = 0
    for source, values, weight in affine.blocks:
        np.multiply(values, weight, out=columns[at : at + source.size])
        at += source.size
    for source, groups, weight in loose:
        columns[at : at + source.size] = (np.arange(source.size)[:, None] == groups) * weight
        at += source.size
    columns[-1] = affine.offset
    if not np.isfinite(columns).all():
        return None
    inputs = graph.concatenate([part[0] for part in (*affine.blocks, *loose)])
    vectors = _within_groups(graph, grouped, columns, inputs)
    triangle: Any = np.empty((0, width + 1))
    with one_blas_thread():
        for first in range(0, n, BLOCK):
            rows = columns[:, first : first + BLOCK].T
            triangle = np.linalg.qr(np.vstack([triangle, rows]), "r")
    return [*vectors, _apply(graph, triangle[:-1], inputs)], float(triangle[-1, -1]) ** 2


def _apply(graph: Graph, matrix: Floats, inputs: Node) -> Node:
    """The matrix times the inputs followed by a 1."""
    rows, width = len(matrix), inputs.size
    mapped = product(graph, graph.constant(matrix[:, :-1]), inputs, rows, width, 1, False, False)
    return graph.apply("add", mapped, graph.constant(matrix[:, -1]))


def _within_groups(
    graph: Graph, picks: list[tuple[Node, Indices, Weight]], columns: Floats, inputs: Node
) -> list[Node]:
    """Modified Gram-Schmidt in every group at once. It leaves in `columns` what is orthogonal."""
    scales = [np.full(columns.shape[1], weight, float) for _, _, weight in picks]
    vectors = []
    for k, (source, groups, _) in enumerate(picks):
        length = np.sqrt(np.bincount(groups, scales[k] ** 2, source.size))
        unit = scales[k] / np.where(length > 0, length, 1)[groups]
        along = []
        for column in (*scales[k + 1 :], *columns):
            along.append(np.bincount(groups, unit * column, source.size))
            column -= unit * along[-1][groups]
        vector = _apply(graph, np.transpose(along[len(picks) - k - 1 :]), inputs)
        for (other, _, _), factor in zip(picks[k:], [length, *along], strict=False):
            scaled = graph.apply("chain", other, graph.constant(factor))
            vector = graph.apply("add", vector, scaled)
        vectors.append(vector)
    return vectors
