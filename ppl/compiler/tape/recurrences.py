"""Solves a long linear recurrence, x = b x + a, by a few vector operations.

A loop for an autoregression, a moving average or a GARCH variance writes one as a chain of scalars.
Steps are joined in pairs, then the pairs in pairs, and so on (Blelloch's scan).
"""

from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np

from ppl.compiler.tape.graph import ACTIVE, INTEGER, Graph, Node, ancestors, count_uses

LINEAR = ("add", "subtract", "multiply")
FEWEST_STEPS = 64
MAX_RECURRENCES = 4  # on one tape

Step = list[tuple[Node, int]]  # operations, each with the argument that carries the state


def solve_recurrences(graph: Graph, value: Node, guards: Sequence[Node]) -> tuple[Node, list[Node]]:
    """The value and its guards, rebuilt without the longest chains that are linear."""
    roots = [value, *guards]
    for _ in range(MAX_RECURRENCES if graph.count > FEWEST_STEPS else 0):
        nodes = ancestors(roots)
        steps = _like_steps(_longest_chain(nodes), nodes, roots)
        if len(steps) < FEWEST_STEPS or not _is_linear(steps):
            break
        first, side = steps[0][0]
        states = _scan(graph, first.args[side], *_coefficients(graph, steps))
        new = {step[-1][0]: graph.node("view", (states,), 1, k) for k, step in enumerate(steps)}
        inside = {node for step in steps for node, _ in step}
        for node in nodes:
            if node.serial > first.serial and node not in inside:
                new[node] = graph.remake(node, tuple([new.get(arg, arg) for arg in node.args]))
        roots = [new.get(root, root) for root in roots]
    return roots[0], roots[1:]


def _longest_chain(nodes: Sequence[Node]) -> Step:
    """The longest run of scalar sums and products in which each is an argument of the next."""
    length: dict[Node, int] = {}
    for node in nodes:
        if node.size == 1 and node.op in LINEAR and node.flags & (ACTIVE | INTEGER) == ACTIVE:
            length[node] = 1 + max(length.get(node.args[0], 0), length.get(node.args[1], 0))
    chain, last = [], max(length, key=length.__getitem__, default=None)
    while last is not None and last in length:
        side = int(length.get(last.args[1], 0) > length.get(last.args[0], 0))
        chain.append((last, side))
        last = last.args[side]
    return chain[::-1]


def _like_steps(chain: Step, nodes: Sequence[Node], roots: Sequence[Node]) -> list[Step]:
    """The longest run of like steps. A step ends at a state that is used elsewhere too."""
    if len(chain) < FEWEST_STEPS:
        return []
    uses = count_uses(nodes, roots)
    ends = [k for k, (node, _) in enumerate(chain, 1) if uses[node] > 1]
    steps = (chain[start:end] for start, end in pairwise(ends))
    runs = groupby(steps, lambda step: [(node.op, side) for node, side in step])
    return max((list(run) for _, run in runs), key=len, default=[])


def _is_linear(steps: list[Step]) -> bool:
    """Whether no state has a say in the coefficients."""
    others = ancestors({node.args[1 - side] for step in steps for node, side in step})
    return {step[-1][0] for step in steps}.isdisjoint(others)


def _coefficients(graph: Graph, steps: list[Step]) -> tuple[Node, Node]:
    """The vectors of each step's b and a."""
    b, a = graph.number(1), graph.number(0)
    for like in zip(*steps, strict=True):
        op, side = like[0][0].op, like[0][1]
        other = graph.concatenate([node.args[1 - side] for node, _ in like])
        if op == "multiply":
            b, a = graph.apply(op, b, other), a if a.number == 0 else graph.apply(op, a, other)
        elif op == "subtract" and side:
            b, a = graph.apply("negative", b), graph.apply(op, other, a)
        else:
            a = graph.apply(op, a, other)
    return graph.fill(b, len(steps)), graph.fill(a, len(steps))


def _scan(graph: Graph, start: Node, b: Node, a: Node) -> Node:
    """The state after each step.

    The steps are padded to a power of two and put in bit-reversed order, in which the earlier of
    each pair lies in the first half at every level.
    """
    count, order = a.size, np.zeros(1, np.intp)
    while len(order) <= count:
        order = np.concatenate([2 * order, 2 * order + 1])
    b, a = (graph.gather(x, np.minimum(order, count - 1)) for x in (b, a))

    def stepped(b: Node, a: Node, state: Node) -> Node:
        return graph.apply("add", graph.apply("multiply", b, state), a)

    earlier = []
    while half := a.size // 2:
        b1, b2, a1, a2 = (graph.view(x, at, half) for x in (b, a) for at in (0, half))
        earlier.append((b1, a1))
        b, a = graph.apply("multiply", b2, b1), stepped(b2, a2, a1)
    before = start
    for b1, a1 in reversed(earlier):
        before = graph.concatenate([before, stepped(b1, a1, before)])
    return graph.gather(before, order[1 : count + 1])
