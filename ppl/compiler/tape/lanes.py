"""Runs like scalar operations that cannot depend on each other as one vector operation.

In a recurrence written as a loop, this leaves only the chain from state to state as scalars.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from ppl.compiler.tape.graph import ACTIVE, INTEGER, Graph, Node, ancestors, count_uses
from ppl.compiler.tape.packing import MIN_PACK
from ppl.compiler.tape.primitives import PRIMITIVES


def side_by_side(graph: Graph, value: Node, guards: Sequence[Node]) -> tuple[Node, list[Node]]:
    """The value and its guards, rebuilt with such vectors."""
    nodes = ancestors([value])
    scalars = {node for node in nodes if node.size == 1 and _is_smooth(node)}
    if len(scalars) < 8 * MIN_PACK:
        return value, list(guards)
    level = _levels(nodes, scalars)
    groups: dict[tuple[int, str], list[Node]] = defaultdict(list)
    for node in nodes:
        groups[level[node], node.op if node in scalars else ""].append(node)
    new: dict[Node, Node] = {}
    for (_, op), group in sorted(groups.items()):
        for lanes in _by_common_argument(group) if op else [group]:
            rows = [tuple([new.get(arg, arg) for arg in node.args]) for node in lanes]
            if op and len(lanes) >= MIN_PACK:
                vector = graph.apply(op, *map(graph.concatenate, zip(*rows, strict=True)))
                vector = graph.fill(vector, len(lanes))
                new |= {node: graph.view(vector, k, 1) for k, node in enumerate(lanes)}
            else:
                new |= {n: graph.remake(n, args) for n, args in zip(lanes, rows, strict=True)}
    return new[value], [new.get(guard, guard) for guard in guards]


def _is_smooth(node: Node) -> bool:
    return node.op in PRIMITIVES and node.flags & (ACTIVE | INTEGER) == ACTIVE


def _by_common_argument(group: list[Node]) -> list[list[Node]]:
    """The group split so that an argument which many of them share can stay a scalar."""
    if len(group) < MIN_PACK:
        return [group]
    counts = Counter(arg for node in group for arg in node.args if arg.number is None)
    common = {arg for arg, count in counts.items() if count >= 4 * MIN_PACK}
    parts = defaultdict(list)
    for node in group:
        parts[tuple([arg if arg in common else None for arg in node.args])].append(node)
    return list(parts.values())


def _levels(nodes: Sequence[Node], scalars: set[Node]) -> dict[Node, int]:
    """A level above its arguments' for each node, such that like nodes tend to share one.

    It is the lowest possible, except that a lone scalar waits for the concatenation that it feeds.
    """
    level: dict[Node, int] = {}
    for node in nodes:
        level[node] = 1 + max([level[arg] for arg in node.args], default=0)
    alike = Counter((level[node], node.op) for node in scalars)
    uses, waiting = count_uses(nodes, ()), set()
    for node in reversed(nodes):
        if node in waiting or node.op == "concatenate":
            for arg in node.args:
                if arg in scalars and uses[arg] == 1 and alike[level[arg], arg.op] < MIN_PACK:
                    level[arg] = level[node] - 1
                    waiting.add(arg)
    return level
