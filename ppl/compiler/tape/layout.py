"""Puts a tape together: the order of the nodes in each section, and the arrays that hold them."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.tape.code import CAPACITY, HEADER, QUEUE, READERS, SPARE, Section, Tape
from ppl.compiler.tape.graph import Graph, Node, ancestors, count_uses
from ppl.compiler.tape.instructions import Writer, fuse
from ppl.compiler.tape.memory import Memory
from ppl.compiler.tape.readers import MIN_INPUTS, index_readers
from ppl.compiler.tape.reuse import share_slots
from ppl.errors import LimitExceeded

MAX_CELLS = 2**31 - 1  # Instructions hold 32-bit places.


def lay_out(graph: Graph, roots: dict[Section, Node], dimension: int, integer_count: int) -> Tape:
    """The tape that computes each section's root."""
    nodes, memory = ancestors(roots.values()), Memory(dimension + integer_count)
    fused = fuse(nodes, count_uses(nodes, roots.values()))
    absorbed = set(fused.values())
    orders, incremental = _orders(roots), integer_count >= MIN_INPUTS
    memory.place_pieces(nodes)
    if not incremental:
        _, gradient, outputs, violations = orders
        kept = [*roots.values(), *outputs, *(arg for node in violations for arg in node.args)]
        share_slots(memory, gradient, absorbed, kept)
    memory.place(nodes, absorbed)
    writer = Writer(graph, memory, fused, incremental)
    words = {node: () if node in absorbed else writer.write(node) for node in nodes}
    results = [0, *map(memory.in_work, roots.values())]
    programs = [list(chain.from_iterable(map(words.__getitem__, order))) for order in orders]
    code = _assemble(memory, [memory.setup, *programs], results)
    if incremental:
        readers, capacity = index_readers(code, integer_count, memory.size)
        if capacity >= MIN_INPUTS and len(code) + len(readers) <= MAX_CELLS:
            queue = memory.reserve(SPARE + 1 + capacity)
            code[[READERS, QUEUE, CAPACITY]] = len(code), queue, capacity
            code = np.concatenate([code, readers])
    output_size = roots[Section.OUTPUTS].size
    return Tape(code, memory.constants(), dimension, integer_count, output_size, memory.size)


def _orders(roots: dict[Section, Node]) -> list[list[Node]]:
    """The nodes of each section. Those of the gradient run as soon as the value lets them."""
    value, gradient, outputs, violations = (ancestors([root]) for root in roots.values())
    turn = {node: 0 if node.value is not None else node.serial for node in value}
    violations = [node for node in violations if node not in turn]
    for node in gradient:
        if node not in turn:
            turn[node] = max([turn[arg] for arg in node.args], default=0)
    return [value, sorted(turn, key=turn.__getitem__), outputs, violations]


def _assemble(
    memory: Memory, programs: Sequence[list[int]], results: Sequence[int]
) -> NDArray[np.int32]:
    """The code: the table of sections, the details, and then the instructions."""
    header, start = [], memory.detail_size
    for program, result in zip(programs, results, strict=True):
        header += [start, start + len(program), result]
        start += len(program)
    if max(start, memory.size, memory.constant_size) > MAX_CELLS:
        raise LimitExceeded(
            f"The model needs more than {MAX_CELLS:,} numbers at once. Use smaller arrays."
        )
    header += [0] * (HEADER + HEADER % 2 - len(header))
    parts = [header, *memory.details, *programs]
    return np.concatenate([np.asarray(part, np.int32) for part in parts])
