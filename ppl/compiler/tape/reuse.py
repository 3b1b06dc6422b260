"""Lets long vectors take over the memory of those that are no longer needed."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from ppl.compiler.tape.graph import Node
from ppl.compiler.tape.memory import BORROWED, Memory

MIN_SIZE = 256


def share_slots(
    memory: Memory, order: Sequence[Node], absorbed: Collection[Node], kept: Collection[Node]
) -> None:
    """Place the long vectors among some nodes, which run in this order or in a part of it.

    Those `kept` are read afterwards, and so stay apart. So do the pieces of concatenations.
    """
    if all(node.size < MIN_SIZE for node in order):
        return
    behind: dict[Node, Sequence[Node]] = {}  # The nodes whose memory a reader of this one reads.
    last: dict[Node, int] = {}
    for turn, node in enumerate(order):
        reads = [source for arg in node.args for source in behind[arg]]
        last |= dict.fromkeys(reads, turn)
        if node.op in BORROWED or node in absorbed:
            behind[node] = list(dict.fromkeys(reads))
        else:
            behind[node] = [node] if memory.extent(node) >= MIN_SIZE else []
    for node in kept:
        for source in behind.get(node, ()):
            last.pop(source, None)
    free: dict[int, list[int]] = defaultdict(list)
    ending: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for turn, node in enumerate(order):
        if node in last and node not in memory.slots:
            size = memory.extent(node)
            start = free[size].pop() if free[size] else memory.reserve(size)
            memory.settle(node, start)
            ending[last[node]].append((size, start))
        for size, start in ending.pop(turn, ()):
            free[size].append(start)
