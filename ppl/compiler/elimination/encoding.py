"""Writes an elimination order as the code that layout.py describes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination import layout as at
from ppl.compiler.elimination.incidence import Incidence, Ints
from ppl.compiler.elimination.ordering import Order
from ppl.compiler.factors import FactorGraph
from ppl.kernels.jit import inner, kernel


class Notes(NamedTuple):
    """What the encoder remembers. Each array starts at -1."""

    turn: Ints  # by variable: its place in the order
    axis: Ints  # by variable: its axis in the clique being written
    child: Ints  # by variable: a bucket that sends it a message
    sibling: Ints  # by bucket: the next one with the same parent
    source: Ints  # by factor: the position of its source
    seen: Ints  # by table start: the position of the last source there


def encode(
    graph: FactorGraph, index: Incidence, groups: Ints, order: Order
) -> tuple[NDArray[np.int64], int]:
    """The code of an order that covers every group, and the size of its work array."""
    n, factors = len(groups), len(graph.table_start)
    turns = np.argsort(groups[order.variables], kind="stable")
    tables = int(graph.table_start.max(initial=0)) + 1
    notes = Notes(*(np.full(size, -1) for size in (n, n, n, n, factors, tables)))
    notes.turn[order.variables] = np.arange(len(turns))
    code = np.zeros(_bound(graph, index, order), np.int64)
    length, work = _encode(graph, index, groups, order, turns, notes, code)
    return code[:length].copy(), work


@kernel(_nrt=False)
def _bound(graph: FactorGraph, index: Incidence, order: Order) -> int:
    """At least the length of the code."""
    length, widest = at.HEADER + 1 + at.SOURCE_FIELDS * len(graph.table_start), 0
    for turn, v in enumerate(order.variables):
        axes = order.separator_start[turn + 1] - order.separator_start[turn] + 1
        widest = max(widest, axes)
        length += 2 + at.BUCKET_FIELDS + 2 * axes
        for f in index.factors[index.start[v] : index.start[v + 1]]:
            length += at.INPUT_FIELDS + axes + 2 * (graph.scope_start[f + 1] - graph.scope_start[f])
    return length + len(order.variables) * (at.INPUT_FIELDS + widest)


@inner()
def _write_sources(graph: FactorGraph, index: Incidence, notes: Notes, code: Ints) -> int:
    """List the distinct tables, and return the work that their slots take."""
    work = 0
    for f, start in enumerate(graph.table_start):
        source = notes.seen[start]
        if source < 0 or code[source + at.SIZE] != index.size[f]:
            source = code[at.SOURCE_LIST] + at.SOURCE_FIELDS * code[at.SOURCE_COUNT]
            code[at.SOURCE_COUNT] += 1
            code[source + at.START], code[source + at.SIZE] = start, index.size[f]
            code[source + at.SLOT] = work
            work += 1 + index.size[f]
        notes.seen[start] = notes.source[f] = source
        code[source + at.USES] += 1
        code[source + at.CONSTANT_USES] += graph.scope_start[f] == graph.scope_start[f + 1]
    return work


@inner()
def _write_axes(
    graph: FactorGraph, order: Order, turn: int, notes: Notes, code: Ints, bucket: int
) -> int:
    """Write a bucket's axes, the last to be eliminated first, and return where they end."""
    around = order.separators[order.separator_start[turn] : order.separator_start[turn + 1]]
    v, axes, first = order.variables[turn], len(around) + 1, bucket + at.BUCKET_FIELDS
    for a in around:
        axis = 0
        for b in around:
            axis += notes.turn[b] > notes.turn[a]
        code[first + axis] = a
    code[first + axes - 1] = v
    for axis in range(axes):
        notes.axis[code[first + axis]] = axis
        code[first + axes + axis] = graph.cardinality[code[first + axis]]
    code[bucket + at.VARIABLE], code[bucket + at.CARDINALITY] = v, graph.cardinality[v]
    code[bucket + at.AXES] = axes
    code[bucket + at.ROWS] = int(order.cells[turn]) // graph.cardinality[v]
    return first + 2 * axes


@inner()
def _write_factors(
    graph: FactorGraph,
    index: Incidence,
    groups: Ints,
    notes: Notes,
    code: Ints,
    bucket: int,
    end: int,
) -> int:
    """Write the factors in which this bucket's variable is the first of its group to go."""
    v, axes = code[bucket + at.VARIABLE], code[bucket + at.AXES]
    for f in index.factors[index.start[v] : index.start[v + 1]]:
        taken = False
        for a in graph.scope[graph.scope_start[f] : graph.scope_start[f + 1]]:
            taken |= groups[a] == groups[v] and notes.turn[a] < notes.turn[v]
        if taken:
            continue
        record, end = end, end + at.INPUT_FIELDS + axes
        code[bucket + at.INPUTS] += 1
        code[record + at.INPUT_SLOT] = code[notes.source[f] + at.SLOT]
        code[record + at.TABLE] = graph.table_start[f]
        for i in range(graph.scope_start[f], graph.scope_start[f + 1]):
            a = graph.scope[i]
            if groups[a] == groups[v]:
                code[record + at.INPUT_FIELDS + notes.axis[a]] = index.stride[i]
            else:
                code[record + at.HELD] += 1
                code[end], code[end + 1] = a, index.stride[i]
                end += 2
    return end


@inner()
def _write_messages(notes: Notes, code: Ints, bucket: int, end: int) -> int:
    """Write the messages that a bucket receives."""
    child = notes.child[code[bucket + at.VARIABLE]]
    while child >= 0:
        sender = code[at.HEADER + child]
        code[bucket + at.INPUTS] += 1
        code[end + at.INPUT_SLOT], code[end + at.TABLE] = code[sender + at.MESSAGE], -1
        stride, axes, first = 1, code[sender + at.AXES], sender + at.BUCKET_FIELDS
        for i in range(first, first + axes - 1):
            code[end + at.INPUT_FIELDS + notes.axis[code[i]]] = stride
            stride *= code[i + axes]
        end += at.INPUT_FIELDS + code[bucket + at.AXES]
        child = notes.sibling[child]
    return end


@kernel(_nrt=False)
def _encode(
    graph: FactorGraph,
    index: Incidence,
    groups: Ints,
    order: Order,
    turns: Ints,
    notes: Notes,
    code: Ints,
) -> tuple[int, int]:
    count = code[at.BUCKET_COUNT] = len(turns)
    blocks = code[at.BLOCK_LIST] = at.HEADER + count
    code[at.SOURCE_LIST] = blocks + count + 1
    work = shared = code[at.SCRATCH] = _write_sources(graph, index, notes, code)
    end, group = code[at.SOURCE_LIST] + at.SOURCE_FIELDS * code[at.SOURCE_COUNT], -1
    for b, turn in enumerate(turns):
        if groups[order.variables[turn]] != group:  # blocks run in turn, in the same space
            group, work = groups[order.variables[turn]], shared
            code[at.BLOCK_COUNT] += 1
        code[blocks + code[at.BLOCK_COUNT]] = b + 1
        bucket = code[at.HEADER + b] = end
        end = _write_axes(graph, order, turn, notes, code, bucket)
        end = _write_factors(graph, index, groups, notes, code, bucket, end)
        end = _write_messages(notes, code, bucket, end)
        if code[bucket + at.AXES] > 1:
            parent = code[bucket + at.BUCKET_FIELDS + code[bucket + at.AXES] - 2]
            notes.sibling[b], notes.child[parent] = notes.child[parent], b
        cells = int(order.cells[turn])
        code[bucket + at.CLIQUE], code[bucket + at.MESSAGE] = work, work + cells
        work += cells + 1 + code[bucket + at.ROWS]
        code[at.SCRATCH] = max(code[at.SCRATCH], work)
        code[at.LARGEST] = max(code[at.LARGEST], cells)
    return end, code[at.SCRATCH] + 2 * code[at.LARGEST]
