"""Linear algebra on `Expr`s. Matrices are stored row by row.

| Node | Arguments | `data` | Value |
|---|---|---|---|
| matvec | A, x | rows, columns, transposed | A x, or A' x |
| matmul | A, B | m, k, n, two transposition flags | an m by k matrix times a k by n one |
| cholesky | A | n | the lower factor, from the lower triangle of A |
| triangular | L, B | n, transposed | the solution of L x = b, or L' x = b, for each row b of B |
| lu | A | n | the sign and log of the determinant, then the factors and pivots |
| solve | A, its lu, B | n, transposed | as triangular, for any A |
| logdet | A, its lu | n | the log of the determinant's size |
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ppl.compiler.tape.arrays import on_tape
from ppl.compiler.tape.expr import Expr, lift, lift_all
from ppl.compiler.tape.graph import ACTIVE, Graph, Node

LONG_BATCH = 8  # Past this many, products of small matrices run elementwise across the batch.
SMALL_PRODUCT = 512


class Determinant(NamedTuple):
    """The result of `np.linalg.slogdet`."""

    sign: Any
    logabsdet: Any


def transpose(graph: Graph, node: Node, rows: int, columns: int) -> Node:
    """The transpose of a matrix with so many rows and columns."""
    return graph.gather(node, np.arange(rows * columns).reshape(rows, columns).T.ravel())


def _untransposed(graph: Graph, node: Node, rows: int, columns: int) -> tuple[Node, bool]:
    """The matrix, or the one that it is the transpose of; and which."""
    if node.op == "gather" and node.args[0].size == node.size:
        source = transpose(graph, node, rows, columns)
        if source is node.args[0]:
            return source, True
    return node, False


def product(
    graph: Graph, a: Node, b: Node, m: int, k: int, n: int, flip_a: bool, flip_b: bool
) -> Node:
    """The product of an m by k matrix and a k by n one, each of which may be stored transposed."""
    if m * k * n == 0:
        return graph.constant(np.zeros(m * n))
    if a.value is not None and b.value is not None:
        left = a.value.reshape(k, m).T if flip_a else a.value.reshape(m, k)
        right = b.value.reshape(n, k).T if flip_b else b.value.reshape(k, n)
        with np.errstate(all="ignore"):
            return graph.constant(left @ right)
    if m == n == 1:
        return graph.sum(graph.apply("multiply", a, b))
    if k == 1 and 1 in (m, n):
        return graph.apply("multiply", a, b)
    if n == 1:
        return graph.node("matvec", (a, b), m, (k, m, True) if flip_a else (m, k, False))
    if m == 1:
        return graph.node("matvec", (b, a), n, (n, k, False) if flip_b else (k, n, True))
    return graph.node("matmul", (a, b), m * n, (m, k, n, flip_a, flip_b))


def factorise(graph: Graph, matrix: Node, n: int) -> Node:
    """The lu node of a matrix. Gradients pass round it, through the nodes that use it."""
    return graph.node("lu", (matrix,), 2 + n * n + n, n, matrix.flags & ~ACTIVE)


def solve_rows(graph: Graph, matrix: Node, rows: Node, n: int, flip: bool) -> Node:
    """The solution of A x = b, or of A' x = b, for each row b."""
    if matrix.value is not None and np.isfinite(matrix.value).all():
        square = matrix.value.reshape(n, n)
        if not np.triu(square, 1).any():
            return graph.node("triangular", (matrix, rows), rows.size, (n, flip))
        if np.linalg.cond(square) < 1e4:
            inverse = graph.constant(np.linalg.inv(square))
            return product(graph, rows, inverse, rows.size // n, n, n, False, not flip)
    if matrix.op == "cholesky":
        return graph.node("triangular", (matrix, rows), rows.size, (n, flip))
    return graph.node("solve", (matrix, factorise(graph, matrix, n), rows), rows.size, (n, flip))


def side_of(x: Expr) -> int:
    """The side of square matrices."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2] or x.shape[-1] == 0:
        raise np.linalg.LinAlgError(f"expected square matrices, but the shape is {x.shape}")
    return x.shape[-1]


def for_each_matrix(function: Callable[..., Any], *arrays: Any) -> Any:
    """Apply a function of matrices across their leading axes."""
    batch = np.broadcast_shapes(*[array.shape[:-2] for array in arrays])
    if not batch:
        return function(*arrays)

    def entry(array: Any, at: tuple[int, ...]) -> Any:
        for k in at[len(batch) - array.ndim + 2 :]:
            array = array[k if len(array) > 1 else 0]
        return array

    results = [function(*[entry(array, at) for array in arrays]) for at in np.ndindex(batch)]
    return np.stack(results).reshape(batch + results[0].shape)


def _matrix_product(a: Expr, b: Expr) -> Expr:
    (m, k), n = a.shape, b.shape[1]
    left, flip_a = _untransposed(a.graph, a.node, m, k)
    right, flip_b = _untransposed(a.graph, b.node, k, n)
    return Expr(a.graph, product(a.graph, left, right, m, k, n, flip_a, flip_b), (m, n))


@on_tape(np.matmul)
def matmul(left: Any, right: Any) -> Any:
    a: Any
    b: Any
    a, b = lift_all(left, right)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(f"matmul: the shapes {a.shape} and {b.shape} do not fit")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    a = a.reshape(1, a.size) if a.ndim == 1 else a
    b = b.reshape(b.size, 1) if b.ndim == 1 else b
    if b.ndim == 2:
        result = _matrix_product(a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b)
    elif math.prod(batch) > LONG_BATCH and math.prod(a.shape[-2:]) * b.shape[-1] <= SMALL_PRODUCT:
        result = (a[..., None] * b[..., None, :, :]).sum(-2)
    else:
        result = for_each_matrix(_matrix_product, a, b)
    return result.reshape(shape)


def _solve(a: Expr, b: Expr) -> Expr:
    graph, (n, count) = a.graph, b.shape
    matrix, flip = _untransposed(graph, a.node, n, n)
    rows = solve_rows(graph, matrix, transpose(graph, b.node, n, count), n, flip)
    return Expr(graph, transpose(graph, rows, count, n), b.shape)


@on_tape(np.linalg.solve)
def solve(left: Any, right: Any) -> Any:
    b: Any
    a, b = lift_all(left, right)
    n = side_of(a)
    if not b.ndim or b.shape[-min(2, b.ndim)] != n:
        raise ValueError(f"solve: the shapes {a.shape} and {b.shape} do not fit")
    if b.size == 0:
        return b
    if b.ndim == 1:
        return for_each_matrix(_solve, a, b.reshape(n, 1)).reshape(a.shape[:-1])
    if a.size == n * n and a.ndim <= b.ndim:  # One matrix serves the whole batch.
        columns: Any = np.moveaxis(b, -2, 0)
        solved: Any = _solve(a.reshape(n, n), columns.reshape(n, -1)).reshape(columns.shape)
        return np.moveaxis(solved, 0, -2)
    return for_each_matrix(_solve, a, b)


def _determinant(x: Expr) -> Expr:
    graph, n = x.graph, len(x)
    if x.value is not None:
        return lift(graph, np.array(np.linalg.slogdet(x.value)))
    factors = factorise(graph, x.node, n)
    sign = graph.node("alias", (graph.view(factors, 0, 1),), 1)
    return Expr(
        graph, graph.concatenate([sign, graph.node("logdet", (x.node, factors), 1, n)]), (2,)
    )


@on_tape(np.linalg.slogdet)
def slogdet(x: Expr) -> Determinant:
    side_of(x)
    both = for_each_matrix(_determinant, x)
    return Determinant(both[..., 0], both[..., 1])
