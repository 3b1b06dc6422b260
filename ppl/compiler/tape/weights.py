"""A weighted sum of nodes, taken apart from the top down through its linear operations."""

import heapq
from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.compiler.tape.graph import Node

Weight = Any  # A float, or an array with a float for each entry.


def known(node: Node) -> Weight | None:
    """The value of a constant that is finite throughout."""
    if node.value is None or not np.isfinite(node.value).all():
        return None
    return node.value if node.number is None else node.number


def linear_parts(node: Node) -> list[tuple[Node, Weight]] | None:
    """The arguments and constant factors of which an elementwise node is the sum, if it is one."""
    match node.op:
        case "add":
            return [(node.args[0], 1.0), (node.args[1], 1.0)]
        case "subtract":
            return [(node.args[0], 1.0), (node.args[1], -1.0)]
        case "negative":
            return [(node.args[0], -1.0)]
        case "fill":
            return [(node.args[0], 1.0)]
        case "multiply":
            for a, b in node.args, node.args[::-1]:
                if (factor := known(b)) is not None:
                    return [(a, factor)]
        case "chain":
            for a, b in node.args, node.args[::-1]:
                if (factor := known(b)) is not None and np.all(factor):
                    return [(a, factor)]
        case "divide":
            if (factor := known(node.args[1])) is not None and np.all(abs(factor) > 1e-100):
                return [(node.args[0], 1 / factor)]
    return None


class Agenda:
    """Nodes and their weights. Users come before what they use, so that weights can merge."""

    def __init__(self) -> None:
        self.weights: dict[Node, Weight] = {}
        self.heap: list[tuple[int, Node]] = []

    def add(self, node: Node, weight: Weight) -> None:
        if node in self.weights:
            self.weights[node] = self.weights[node] + weight
        else:
            self.weights[node] = weight
            heapq.heappush(self.heap, (-node.serial, node))

    def __iter__(self) -> Iterator[tuple[Node, Weight]]:
        while self.heap:
            node = heapq.heappop(self.heap)[1]
            weight = self.weights.pop(node)
            if isinstance(weight, np.ndarray) and (weight == weight[0]).all():
                weight = float(weight[0])
            yield node, weight
