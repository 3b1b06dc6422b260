"""Moves that change a label together with the continuous values that it points to.

Data can pass to another component only if that one suits them, which an empty one seldom does. So
the coordinates whose slopes depend on the change of label move with it: two of them swap, or one is
thrown. The move counts only if the way back would pick from as many coordinates, these included.
"""

import math

from ppl.kernels.continuous.integers import Moves
from ppl.kernels.continuous.leaps import accepts, below, land
from ppl.kernels.continuous.parts import part
from ppl.kernels.continuous.target import LEAPING, Target, Vector, density, slope
from ppl.kernels.stream import uniform

TRIES = 8  # in a sweep, or as many as there are integers
FARTHEST = 30.0  # of a throw, in scales


@part()
def touched(
    target: Target, position: Vector, i: int, other: float, marks: Vector, spare: Vector
) -> int:
    """Mark and count the coordinates whose slope changes as input `i` is set to `other`."""
    possible = slope(target, position, spare) > -math.inf
    target.integers[i] = other
    possible &= slope(target, position, marks) > -math.inf
    count = 0
    for k in range(len(marks)):
        marks[k] = possible and marks[k] != spare[k]
        count += int(marks[k])
    return count


@part()
def marked(marks: Vector, rank: int) -> int:
    """The place of the mark that has so many before it."""
    for k in range(len(marks)):
        rank -= int(marks[k])
        if rank < 0:
            return k
    return 0


@part(forceinline=True)
def transfer(
    target: Target,
    moves: Moves,
    scale: Vector,
    position: Vector,
    marks: Vector,
    spare: Vector,
    lp: float,
) -> float:
    """Try such moves on random inputs that are labels. Returns the new log density."""
    stream, values = target.stream, target.integers
    target.counts[LEAPING] = 1
    for _ in range(min(TRIES, len(values))):
        i = below(stream, len(values))
        old, states = values[i], moves.high[i] - moves.low[i] + 1
        if moves.ordered[i] or states < 2:
            continue
        new = moves.low[i] + (old - moves.low[i] + 1 + below(stream, states - 1)) % states
        count = touched(target, position, i, new, marks, spare)
        a, b = marked(marks, below(stream, count)), marked(marks, below(stream, count))
        at_a, at_b = position[a], position[b]
        position[a], position[b] = at_b, at_a
        if a == b:
            position[a] += scale[a] * (2 * uniform(stream) - 1) * FARTHEST ** uniform(stream)
        found = density(target, position) if count else -math.inf
        moved = accepts(stream, found - lp)
        if (
            moved
            and touched(target, position, i, old, marks, spare) == count
            and marks[a] * marks[b]
        ):
            values[i], lp = new, found
        else:
            values[i], position[a], position[b] = old, at_a, at_b
    land(target)
    return lp
