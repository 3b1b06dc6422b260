"""Incremental evaluation: after an integer input changes, only the entries that it reaches run.

Readers wait in a heap, ordered by their place in the code. No result is ever adjusted by a
difference, so nothing drifts. Where the change spreads too far, the rest of the tape runs whole.

The heap lies at `work[code[QUEUE]:]` as 64-bit integers: a spare instruction, the count, the keys.
"""

from ppl.compiler.tape.code import (
    BLOCK,
    CAPACITY,
    FIRST_VECTOR,
    QUEUE,
    READERS,
    SPARE,
    WIDTH,
    Op,
    Section,
)
from ppl.kernels.jit import inner
from ppl.kernels.tape.interpreter import run
from ppl.kernels.tape.native import (
    FLOATS,
    INTEGER,
    WORDS,
    Pointer,
    as_integers,
    as_words,
    export,
    shift,
)

MIDDLE = 1 << 31  # Added to a lane, so that it fills the low half of a key.
START, STOP = 3 * Section.VALUE, 3 * Section.VALUE + 1


@inner()
def _wake(code: Pointer, heap: Pointer, slot: int) -> None:
    """Queue the readers of a slot. A full heap stays full, which calls for a whole evaluation."""
    starts = shift(code, code[READERS] + slot)
    for k in range(starts[0], starts[1], 2):
        if heap[0] == code[CAPACITY]:
            return
        key = (code[k] << 32) + code[k + 1] + MIDDLE
        heap[0] += 1
        child = heap[0]
        while child > 1 and heap[child >> 1] > key:
            heap[child] = heap[child >> 1]
            child >>= 1
        heap[child] = key


@inner()
def _pop(heap: Pointer) -> int:
    first, last, parent = heap[1], heap[heap[0]], 1
    heap[0] -= 1
    while 2 * parent <= heap[0]:
        child = 2 * parent
        child += child < heap[0] and heap[child + 1] < heap[child]
        if heap[child] >= last:
            break
        heap[parent] = heap[child]
        parent = child
    heap[parent] = last
    return int(first)


@inner()
def _narrow(row: Pointer, lane: int, narrow: Pointer) -> None:
    """Write the instruction that computes only one lane of another."""
    op, step, count, moved = row[0], lane, -1 if row[1] < 0 else 1, 0b111
    if op == Op.BLOCKS:
        step, count, moved = lane * BLOCK, min(BLOCK, row[1] - lane * BLOCK), 0b110
    elif op == Op.GATHER or op == Op.TAKE:
        moved = 0b010
    elif op < FIRST_VECTOR:
        moved = 0b100 + (0 if op == Op.COPY else op - Op.VECTOR_SCALAR_SCALAR.value)
    narrow[0], narrow[1], narrow[2] = op, count, row[2] + lane
    for k in range(3):
        operand, distance = row[3 + k], step * (moved >> 2 - k & 1)
        narrow[3 + k] = operand + distance if operand >= 0 else operand - distance


def _mark(code: Pointer, work: Pointer, slot: int) -> None:
    _wake(code, as_integers(shift(work, code[QUEUE] + SPARE)), slot)


def _settle(code: Pointer, constants: Pointer, work: Pointer) -> None:
    spare, heap = as_words(shift(work, code[QUEUE])), as_integers(shift(work, code[QUEUE] + SPARE))
    budget, previous, at = code[CAPACITY], -1, code[START]
    while 0 < heap[0] < code[CAPACITY]:
        key = _pop(heap)
        if key == previous:
            continue
        previous, at, lane = key, key >> 32, (key & 2 * MIDDLE - 1) - MIDDLE
        row, count = shift(code, at), max(1, -lane)
        budget -= count
        if budget < 0:
            break
        first = row[2] + max(lane, 0)
        before = as_integers(work)[first]
        if lane >= 0:
            _narrow(row, lane, spare)
            row = spare
        run(row, WIDTH, code, constants, work)
        if count > 1 or as_integers(work)[first] != before:
            for slot in range(first, first + count):
                _wake(code, heap, slot)
    if heap[0] or budget < 0:
        heap[0] = 0
        run(shift(code, at), code[STOP] - at, code, constants, work)


mark = export(_mark, WORDS, FLOATS, INTEGER)
settle = export(_settle, WORDS, FLOATS, FLOATS)
