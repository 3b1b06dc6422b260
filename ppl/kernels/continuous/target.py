"""The density that a chain moves over, as its kernels see it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.continuous.parts import copy, part
from ppl.kernels.jit import kernel
from ppl.kernels.stream import Stream
from ppl.kernels.tape import evaluate, gradient

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]

# Entries of `Target.counts`: evaluations of the density, those that gave NaN or +inf, and 1 during
# a leap, whose failures do not count.
EVALUATED, FAILED, LEAPING = range(3)


class Target(NamedTuple):
    """One chain's view of a tape."""

    tape: Any
    work: Vector
    integers: Vector  # the tape's integer inputs, which lie in `work`
    counts: NDArray[np.int64]
    suspect: Vector  # the position and then the integers at the latest failure
    stream: Stream
    power: float  # to which the density is raised, in the moves that use no gradient
    sweep: int  # the address of the kernel that moves the integers, or 0 if there are none


@part(forceinline=True)
def dot(a: Vector, b: Vector) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@part(forceinline=True)
def checked(target: Target, position: Vector, lp: float) -> float:
    """Count an evaluation. A failure is kept for inspection, and has zero weight."""
    target.counts[EVALUATED] += 1
    if lp < math.inf:
        return lp
    if not target.counts[LEAPING]:
        target.counts[FAILED] += 1
        copy(position, target.suspect)
        copy(target.integers, target.suspect[len(position) :])
    return -math.inf


@part(forceinline=True)
def density(target: Target, position: Vector) -> float:
    """The log density, which is finite or -inf."""
    return target.power * checked(target, position, evaluate(target.tape, target.work, position))


@part(forceinline=True)
def slope(target: Target, position: Vector, out: Vector) -> float:
    """The log density, with its gradient in `out`."""
    return checked(target, position, gradient(target.tape, target.work, position, out))


@kernel(_nrt=False)
def slopes(target: Target, positions: Matrix, lps: Vector, gradients: Matrix) -> None:
    """The log density and its gradient at each row of `positions`."""
    for i in range(len(positions)):
        lps[i] = slope(target, positions[i], gradients[i])


@kernel(_nrt=False)
def densities(target: Target, positions: Matrix, integers: Matrix, lps: Vector) -> None:
    """The log density at each row of `positions` and `integers`."""
    for i in range(len(positions)):
        copy(integers[i], target.integers)
        lps[i] = density(target, positions[i])
