"""Reflections that take one mode to another, for modes that no mixture fits.

A reflection is its own inverse and keeps volumes, so the plain Metropolis test serves. It suits
modes of any shape that are alike, as those of a symmetry are.
"""

import math

import numpy as np

from ppl.compiler.program import Program
from ppl.inference.continuous.chain import Chain, Mirror, exploring, heights
from ppl.inference.continuous.peaks import Mode
from ppl.kernels.continuous.target import Matrix
from ppl.kernels.stream import uniform

MAX_MIRRORED = 8  # modes
DIFFERENT = 0.3  # the gap between two peaks, in scales, at which a coordinate is reflected
PROMISING = -4.0  # the least log acceptance ratio that a mirror must show somewhere


def mirrors_between(
    program: Program, chain: Chain, modes: list[Mode], points: Matrix
) -> tuple[Mirror, ...]:
    """The mirrors from the first mode to the others that work at some of the points.

    Each has two forms: through the midpoint of the peaks, and a change of signs.
    """
    first, found = modes[0].peak.position, []
    for mode in modes[1:] if len(modes) <= MAX_MIRRORED else ():
        other = mode.peak.position
        differs = np.abs(other - first) > DIFFERENT * mode.metric.scale
        found += [Mirror(differs, (first + other) / 2), Mirror(first * other < 0, 0 * first)]
    with exploring(chain):
        lps = heights(program, chain, points)
        return tuple(
            mirror
            for mirror in found
            if mirror.axes.any()
            and (heights(program, chain, mirror.image(points)) > lps + PROMISING).any()
        )


def reflect(program: Program, chain: Chain, mirrors: tuple[Mirror, ...]) -> None:
    """Try one of the mirrors, or now and then none, so that a chain does not merely alternate."""
    stream, here = chain.held.stream, chain.position
    if uniform(stream) < 0.25:
        return
    image = mirrors[int(uniform(stream) * len(mirrors))].image(here)
    with exploring(chain):
        before, after = heights(program, chain, np.array([here, image]))
    if uniform(stream) < math.exp(min(after - before, 0.0)):
        here[:] = image
