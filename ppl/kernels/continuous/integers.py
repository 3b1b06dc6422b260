"""Moves of a tape's integer inputs, with the position held fixed."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.continuous.leaps import accepts, below, land, widen
from ppl.kernels.continuous.parts import part
from ppl.kernels.continuous.target import Target, Vector, checked, density
from ppl.kernels.jit import kernel
from ppl.kernels.stream import Stream, uniform
from ppl.kernels.tape import reevaluate, set_integer

MAX_ENUMERATED = 12  # the most values of an input that Gibbs tries one by one
LARGEST_WIDTH = 2.0**40
SHIFT, TRADE, SWAP, REDRAW = range(4)


class Moves(NamedTuple):
    """One chain's means of moving the integers. All but `adapting` have an entry for each."""

    low: Vector
    high: Vector
    ordered: NDArray[np.bool_]
    widths: Vector
    order: NDArray[np.int64]  # a permutation, whose head is the group in a joint move
    saved: Vector
    adapting: NDArray[np.bool_]


@part(forceinline=True)
def fitted(width: float, trials: int) -> float:
    """A slice's width, nudged towards the one at which the third trial or so is accepted."""
    return width * math.exp(0.1 * (2.5 - trials) if trials > 1 else 0.4)


@part()
def put(target: Target, i: int, value: float) -> None:
    set_integer(target.tape, target.work, i, value)


@part()
def updated(target: Target, position: Vector) -> float:
    """The log density, from only what the inputs put since the last evaluation have changed."""
    return target.power * checked(target, position, reevaluate(target.tape, target.work))


@part(forceinline=True)
def enumerate_one(target: Target, moves: Moves, position: Vector, i: int, lp: float) -> float:
    """Gibbs: weigh every value, and keep each with its share of the weight so far."""
    old = chosen = target.integers[i]
    total = lp
    for offset in range(int(moves.high[i] - moves.low[i]) + 1):
        value = moves.low[i] + offset
        if value != old:
            put(target, i, value)
            found = updated(target, position)
            total = max(total, found) + math.log1p(math.exp(-abs(total - found)))
            if accepts(target.stream, found - total):
                chosen, lp = value, found
    put(target, i, chosen)
    return lp


@part(forceinline=True)
def slice_one(target: Target, moves: Moves, position: Vector, i: int, lp: float) -> float:
    """Slice sampling over a window of whole numbers, which shrinks towards the old value."""
    stream, old = target.stream, target.integers[i]
    width = np.ceil(widen(target, moves.widths[i])) if moves.ordered[i] else LARGEST_WIDTH
    left = old - below(stream, width)
    left, right = max(left, moves.low[i]), min(left + width - 1, moves.high[i])
    level, trials = lp + math.log1p(-uniform(stream)), 0
    while True:
        value = left + below(stream, right - left + 1)
        put(target, i, value)
        found = updated(target, position)
        trials += 1
        if found >= level or value == old:
            break
        left, right = (value + 1, right) if value < old else (left, value - 1)
    land(target)
    if moves.adapting[0]:
        least = 4 + 2 * math.sqrt(abs(value))  # a tied count moves only in groups, by about this
        moves.widths[i] = min(max(fitted(moves.widths[i], trials), least), LARGEST_WIDTH)
    return found


@part(forceinline=True)
def pick_group(stream: Stream, order: NDArray[np.int64]) -> int:
    """Shuffle a group to the head of `order`: mostly a pair, now and then more or all."""
    size = len(order) if uniform(stream) * len(order) < 0.5 else 2
    while size < len(order) and uniform(stream) < 0.3:
        size += 1
    for k in range(size):
        other = k + below(stream, len(order) - k)
        order[k], order[other] = order[other], order[k]
    return size


@part(forceinline=True)
def jump(stream: Stream, width: float) -> float:
    """A whole step of either sign, often 1 and at most about `width`."""
    size = np.floor(width ** uniform(stream))
    return float(size if uniform(stream) < 0.5 else -size)


@part(forceinline=True)
def move_group(target: Target, moves: Moves, position: Vector, lp: float) -> float:
    """A symmetric proposal for several inputs at once, which slides along a tie between them."""
    stream, values, order = target.stream, target.integers, moves.order
    size, kind = pick_group(stream, order), below(stream, REDRAW + 1)
    lead = order[0]
    step = jump(stream, min(moves.widths[lead], moves.high[lead] - moves.low[lead] + 1))
    for k in range(size):
        moves.saved[k] = values[order[k]]
    possible, same = True, True
    for k in range(size):
        i = order[k]
        count = moves.high[i] - moves.low[i] + 1
        if kind == SWAP:
            value = moves.saved[(k + 1) % size]
        elif kind != REDRAW:
            value = values[i] + (-step if kind == TRADE and k % 2 else step)
        elif count <= MAX_ENUMERATED or not moves.ordered[i]:
            value = moves.low[i] + below(stream, count)
        else:
            value = values[i] + jump(stream, moves.widths[i])
        possible &= moves.low[i] <= value <= moves.high[i]
        if possible and value != values[i]:
            put(target, i, value)
            same = False
    if possible and not same:
        found = updated(target, position)
        if accepts(stream, found - lp):
            return found
    for k in range(size):
        if values[order[k]] != moves.saved[k]:
            put(target, order[k], moves.saved[k])
    return lp


@kernel(_nrt=False)
def sweep(target: Target, moves: Moves, position: Vector) -> float:
    """Update each input alone, then some in groups. Returns the log density."""
    lp, count = density(target, position), len(target.integers)
    for i in range(count):
        if moves.high[i] - moves.low[i] < MAX_ENUMERATED:
            lp = enumerate_one(target, moves, position, i, lp)
        else:
            lp = slice_one(target, moves, position, i, lp)
    for _ in range(count // 2 + 12 if count > 1 else 0):
        lp = move_group(target, moves, position, lp)
    return lp
