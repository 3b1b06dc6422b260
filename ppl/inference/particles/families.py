"""The family tree of a population, from which its errors are estimated.

Particles with a common ancestor are not independent, so errors are found by summing within each
family and comparing between families (Chan and Lai's estimator).
"""

import math
from bisect import bisect
from collections.abc import Sequence

import numpy as np

from ppl.inference.particles.values import Rows
from ppl.inference.particles.world import Floats

LEAST_FAMILIES = 40  # effective ones, below which their spread says too little
# A long filter has lost its way if one window of resamplings left so few effective families.
WINDOW, BOTTLENECK = 32, 8


def effective(labels: Rows, weights: Floats) -> float:
    """The effective number of families."""
    totals = np.bincount(labels, weights)
    return float(totals.sum() ** 2 / np.square(totals).sum())


def lineage(
    parents: Sequence[Rows], rows: Rows, log_weights: Floats, memory: int, is_filter: bool
) -> tuple[Rows, Rows, float, float]:
    """A `Swarm`'s founders, kin, variance and narrowest."""
    if not parents or not len(rows):
        return rows, rows, 0.0, math.inf
    weights = np.exp(log_weights - log_weights.max())
    founders, kin = _families(parents, rows, weights, memory)
    if not is_filter or effective(founders, weights) > BOTTLENECK:
        return founders, kin, 0.0, math.inf
    counts = _windows(parents, rows, weights)
    variance = sum(evidence_variance(count, len(parents[0])) for count in counts[::2])
    return founders, kin, variance, min(counts)


def _families(
    parents: Sequence[Rows], rows: Rows, weights: Floats, memory: int
) -> tuple[Rows, Rows]:
    """Some particles' `founders` and `kin`, who go back `memory` generations or more."""
    sums = np.append(0.0, np.cumsum(weights))
    ancestors, starts, trail = rows, np.arange(len(rows)), []
    for generation in reversed(parents):  # each family is a run of neighbours, kept as its start
        ancestors = generation.take(ancestors)
        is_new = np.ones(len(ancestors), bool)
        np.not_equal(ancestors[1:], ancestors[:-1], out=is_new[1:])
        new = is_new.nonzero()[0]
        ancestors, starts = ancestors.take(new), starts.take(new)
        trail.append((ancestors, starts))

    def is_too_few(back: int) -> bool:
        edges = sums.take(trail[back][1])
        squares = np.square(edges[1:] - edges[:-1]).sum() + (sums[-1] - edges[-1]) ** 2
        return bool(sums[-1] ** 2 < 2 * LEAST_FAMILIES * squares)

    kin = trail[max(1, memory, bisect(range(len(trail)), False, key=is_too_few)) - 1]
    founders, kin_labels = (np.repeat(a, np.diff(s, append=len(rows))) for a, s in (trail[-1], kin))
    return founders.astype(np.intp), kin_labels.astype(np.intp)


def evidence_variance(count: float, size: int) -> float:
    """That of the log evidence, if `size` particles have left `count` effective families."""
    return -math.log1p(1 / size - min(1 / count, 1))  # it levels off at one family


def _windows(parents: Sequence[Rows], rows: Rows, weights: Floats) -> list[float]:
    """The effective families that each window of resamplings left, from the last.

    Windows overlap by half. Given long enough, any filter comes down to one family, but only
    evidence that its particles were not placed for does that within a window.
    """
    counts = []
    for end in range(len(parents), min(WINDOW // 2, len(parents) - 1), -WINDOW // 2):
        for generation in reversed(parents[max(end - WINDOW, 0) : end]):
            rows = generation.take(rows)
        counts.append(effective(rows, weights))
        rows, weights = np.arange(len(parents[0])), np.ones(len(parents[0]))
    return counts
