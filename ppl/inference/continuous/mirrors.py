"""Reflections that take one mode to another, for modes that no mixture fits.

A reflection is its own inverse and keeps volumes, so the plain Metropolis test serves. It suits
modes of any shape that are alike, as those of a symmetry are.
"""

import math

import numpy as np

from ppl.compiler.program import Program
from ppl.inference.continuous.approach import MAX_MEASURED
from ppl.inference.continuous.chain import Chain, Mirror, exploring, heights
from ppl.kernels.continuous.target import Matrix, Vector
from ppl.kernels.stream import uniform

MAX_MIRRORED = 8  # modes
DIFFERENT = 0.3  # the gap between two peaks, in scales, at which a coordinate is reflected
DEEP = 3.0  # the depth of a valley, in log density, that local steps seldom cross
PROMISING = -4.0  # the least log acceptance ratio that a mirror must show somewhere


def mirrors_to(first: Vector, other: Vector, scale: Vector) -> list[Mirror]:
    """Ways from one peak to another: through their midpoint, and by a change of signs.

    The first takes only the coordinates that differ most, since a peak on a ridge is found roughly.
    """
    gaps, middle = np.abs(other - first) / scale, (first + other) / 2
    most, differs = gaps > gaps.max() / 10, gaps > DIFFERENT
    found = [Mirror(most, middle), Mirror(first * other < 0, 0 * first)]
    return found if np.array_equal(most, differs) else [*found, Mirror(differs, middle)]


def symmetry(
    program: Program, chain: Chain, first: Vector, other: Vector, points: Matrix
) -> Mirror | None:
    """The swap of labels and signs that takes one peak to the other, if it changes no density."""
    if len(first) > MAX_MEASURED:
        return None
    misses = np.abs(other[:, None] - np.multiply.outer([1, -1], first)[:, None])
    misses, rows = misses + misses.swapaxes(1, 2), np.arange(len(first))
    partners = misses.min(axis=0).argmin(axis=1)
    mirror = Mirror(misses[1, rows, partners] < misses[0, rows, partners], 0 * first, partners)
    images = mirror.image(points)
    if np.array_equal(images, points) or not np.array_equal(mirror.image(images), points):
        return None
    with exploring(chain):
        same = np.allclose(heights(program, chain, images), heights(program, chain, points), 1e-9)
    return mirror._replace(exact=True) if same else None


def mirrors_between(
    program: Program, chain: Chain, first: Vector, other: Vector, points: Matrix
) -> list[Mirror]:
    """The mirrors between two peaks that work at some of the points, if a valley calls for any."""
    if depth(program, chain, first, other) <= DEEP:
        return []
    if exact := symmetry(program, chain, first, other, points):
        return [exact]
    with exploring(chain):
        lps = heights(program, chain, points)
        return [
            mirror
            for mirror in mirrors_to(first, other, chain.metric.scale)
            if mirror.axes.any()
            and (heights(program, chain, mirror.image(points)) > lps + PROMISING).any()
        ]


def depth(program: Program, chain: Chain, first: Vector, other: Vector) -> float:
    """How far the log density sinks below the lower of two peaks, on the line between them."""
    with exploring(chain):
        lps = heights(program, chain, np.linspace(first, other, 12))
    return float(min(lps[0], lps[-1]) - lps.min())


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
