"""Rebuilds elementwise work at another width: like scalars as a vector, or a vector in part."""

from collections.abc import Sequence

import numpy as np

from ppl.compiler.tape.graph import Graph, Indices, Node
from ppl.compiler.tape.linear import product
from ppl.compiler.tape.primitives import PRIMITIVES

MIN_PACK = 8  # Fewer scalars than this are faster one by one.

Lanes = tuple[Node, ...]


def heights(nodes: Sequence[Node]) -> dict[Node, int]:
    """The length of the longest path from each node to a vector, an input or a constant."""
    height: dict[Node, int] = {}
    for node in nodes:
        tallest = 0
        if node.size == 1:
            for arg in node.args:
                if height[arg] >= tallest:
                    tallest = height[arg] + 1
        height[node] = tallest
    return height


def pack(graph: Graph, top: Lanes, uses: dict[Node, int], height: dict[Node, int]) -> Node:
    """One vector with the values of some scalars of the same operation, computed side by side.

    It goes on down while the scalars serve nothing else, or cannot depend on each other. So it
    stops at the states of a recurrence.
    """
    packed: dict[Lanes, Node] = {}
    pending: list[tuple[Lanes, list[Lanes] | None]] = [(top, None)]
    while pending:
        lanes, args = pending.pop()
        if args is not None:
            packed[lanes] = graph.apply(lanes[0].op, *[packed[arg] for arg in args])
        elif lanes in packed:
            continue
        elif lanes is top or _alike(lanes, uses, height):
            args = list(zip(*[node.args for node in lanes], strict=True))
            pending += [(lanes, args), *[(arg, None) for arg in args]]
        else:
            places = {node: k for k, node in enumerate(dict.fromkeys(lanes))}
            order = np.array([places[node] for node in lanes])
            packed[lanes] = graph.gather(graph.concatenate(places), order)
    return packed[top]


def _alike(lanes: Lanes, uses: dict[Node, int], height: dict[Node, int]) -> bool:
    op = lanes[0].op
    if op not in PRIMITIVES or any(node.op != op for node in lanes):
        return False
    distinct = set(lanes)
    if len(distinct) < MIN_PACK:
        return False
    shared = sum(uses.get(node, 1) > 1 for node in distinct)
    return 2 * shared < len(distinct) or len({height.get(node) for node in distinct}) == 1


def restrict(graph: Graph, top: Node, indices: Indices) -> Node:
    """Some entries of a vector, computed without the others."""
    parts: dict[Node, Node] = {}
    pending = [top]
    while pending:
        node = pending.pop()
        if node in parts:
            continue
        if node.size == 1:
            parts[node] = node
        elif node.op not in PRIMITIVES:
            parts[node] = _pick(graph, node, indices)
        elif waiting := [arg for arg in node.args if arg not in parts]:
            pending += [node, *waiting]
        else:
            parts[node] = graph.apply(node.op, *[parts[arg] for arg in node.args])
    return graph.fill(parts[top], len(indices))


def distinct_entries(top: Node) -> tuple[Indices, Indices] | None:
    """If most entries of a vector repeat others: one of each kind, and each entry's kind.

    Counts and categories take few values, so a costly function of them need run only a few times.
    """
    columns, seen, pending = [], {top}, [top]
    while pending:
        node = pending.pop()
        if node.op in PRIMITIVES:
            fresh = {arg for arg in node.args if arg.size > 1} - seen
            seen |= fresh
            pending += sorted(fresh, key=lambda arg: arg.serial)
        elif node.value is None and node.op != "gather":
            return None
        else:
            columns.append(node.data if node.value is None else node.value)
    kinds = np.zeros(top.size, np.intp)
    for column in columns:
        values, codes = np.unique(column, return_inverse=True)
        _, first, kinds = np.unique(kinds * len(values) + codes, True, True)
        if 2 * len(first) > top.size:
            return None
    return first, kinds


def _pick(graph: Graph, node: Node, indices: Indices) -> Node:
    if node.op != "matvec" or (values := node.args[0].value) is None:
        return graph.gather(node, indices)
    matrix, x = values.reshape(node.data[:2]), node.args[1]
    rows = graph.constant((matrix.T if node.data[2] else matrix)[indices])
    return product(graph, rows, x, len(indices), x.size, 1, False, False)
