"""The search for a posterior's modes, by climbs from many scattered starts."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.program import Program
from ppl.inference.continuous.approach import ascend, gradients_at
from ppl.inference.continuous.chain import Chain, exploring, heights
from ppl.inference.continuous.metric import colour, dense, log_volume
from ppl.inference.continuous.probes import first_count, leads
from ppl.kernels.continuous.climb import Effort
from ppl.kernels.continuous.metric import Metric
from ppl.kernels.continuous.target import Matrix, Vector

MAX_ROUNDS = 4  # of a search that meets several peaks; each triples the starts
MAX_PEAKS = 64
MAX_BASES = 4  # modes from which a round scans
ITERATIONS, PATIENCE, STALLED = 200, 15, 0.01  # a climb ends if its patience gains less
BOUNDLESS = 15.0  # the rise above a typical state, beyond 2 a dimension, that no true mode shows
ABYSS = 1e10  # a start this far below the known log density is drawn in first
SLIGHT = 9.0  # the gap in log mass, beyond 1/4 a dimension, at which a mode counts for nothing
SURE, HEAVY = 3, 4.5  # climbs that must reach each mode within that gap, before the search ends
PROBE, STEEP = 1e-4, 1e5  # a finite difference in white coordinates, and the most that it measures
BETWEEN = 0.382  # where a valley is looked for between two points


class Peak(NamedTuple):
    """A local maximum, and how many climbs ended there."""

    position: Vector
    lp: float
    level: bool
    hits: int


class Mode(NamedTuple):
    """A peak with its Laplace approximation."""

    peak: Peak
    metric: Metric
    log_mass: float


class Landscape(NamedTuple):
    """What a search found."""

    peaks: list[Peak]  # the level ones first, by height
    modes: list[Mode]  # those that count, the heaviest first; none if the chain is on the only peak
    complete: bool  # each mode was found again and again, and no other climb ended as high


def search(program: Program, chain: Chain, rng: np.random.Generator) -> Landscape:
    """Climb from where a settled chain is, and from far and wide.

    Nothing is found where the first climb rises without end, as in a funnel.
    """
    size = program.dimension
    with exploring(chain):
        ends = chain.position[None].copy()
        results = ascend(program, chain, ends, effort_above(-np.inf))
        typical, lp, level = results[:, 0].tolist()
        if not level and lp > typical + BOUNDLESS + 2 * size:
            return Landscape([], [], False)
        effort = effort_above(lp)
        count, bases = first_count(chain), [ends[0]]
        for turn in range(MAX_ROUNDS):
            starts = leads(program, chain, bases, count, rng)
            results = np.hstack([results, ascend(program, chain, starts, effort)])
            ends, count = np.vstack([ends, starts]), 3 * count
            peaks = distinct(program, chain, ends, results[1], results[2] > 0)
            if len(peaks) == 1 and peaks[0].lp < lp + 1:
                return Landscape(peaks, [], True)
            modes, measured = weighed(program, chain, peaks, rng)
            heavy = [mode.peak for mode in modes if mode.log_mass > modes[0].log_mass - HEAVY]
            crowded = len(peaks) == MAX_PEAKS and peaks[-1].lp > peaks[0].lp - SLIGHT
            sure = all(peak.hits >= SURE for peak in heavy) and not crowded
            rugged = sum(peak.level for peak in peaks) > 1 or peaks[0].lp > lp + 1
            if (sure and turn) or not (rugged and modes) or crowded:
                break
            bases = [mode.peak.position for mode in modes[:MAX_BASES]]
        return Landscape(peaks, modes, sure and measured)


def effort_above(lp: float) -> Effort:
    """How to climb to a peak, given a log density that is known to be within reach."""
    return Effort(STALLED, PATIENCE, ITERATIONS, float(lp - ABYSS - 1e3 * abs(lp)))


def distinct(
    program: Program, chain: Chain, ends: Matrix, lps: Vector, level: NDArray[np.bool_]
) -> list[Peak]:
    """The high ends that valleys divide. One that is not level, as at a kink, must be higher."""
    peaks, best, size = list[Peak](), np.max(lps[level], initial=lps[0]), ends.shape[1]
    left = np.lexsort((-lps, ~level))
    left = left[lps[left] > best - np.where(level[left], 3 * SLIGHT + 7 * size, SLIGHT + size)]
    while len(left) and len(peaks) < MAX_PEAKS:
        top = left[0]
        between = heights(program, chain, ends[top] + BETWEEN * (ends[left] - ends[top]))
        gap = lps[top] - lps[left]
        joined = (between > lps[left] - STALLED) & (gap > -1) & ((gap < 1) | ~level[left])
        joined[0] = True
        peaks.append(Peak(ends[top], lps[top], bool(level[top]), int(joined.sum())))
        left = left[~joined]
    return peaks


def weighed(
    program: Program, chain: Chain, peaks: list[Peak], rng: np.random.Generator
) -> tuple[list[Mode], bool]:
    """The modes that count; and whether the curvature gave the mass of all the high peaks.

    Where it does not, the chain's metric stands in, unless the peak is far narrower than that.
    """
    size, modes, odd = program.dimension, [], -np.inf
    for peak in peaks:
        metric = laplace(program, chain, peak.position) if peak.level else None
        if metric is None:
            odd, metric = max(odd, peak.lp), chain.metric
            around = peak.position + colour(metric, rng.standard_normal((3, size)))
            if heights(program, chain, around).max() < peak.lp - SLIGHT - 3 * size:
                continue
        modes.append(Mode(peak, metric, peak.lp + log_volume(metric)))
    modes.sort(key=lambda mode: -mode.log_mass)
    modes = [mode for mode in modes if mode.log_mass > modes[0].log_mass - SLIGHT - size / 4]
    return modes, odd < peaks[0].lp - SLIGHT - size


def laplace(program: Program, chain: Chain, position: Vector) -> Metric | None:
    """The metric that the curvature at a point gives, if the log density is concave there."""
    size, metric = len(position), chain.metric
    for _ in range(3):
        axes = colour(metric, np.eye(size))
        gradients = gradients_at(program, chain, position + PROBE * np.vstack([axes, -axes]))
        curvature = axes @ (gradients[size:] - gradients[:size]).T / (4 * PROBE)
        if not np.isfinite(curvature).all():
            return None
        values, vectors = np.linalg.eigh(curvature + curvature.T)
        if values[0] <= 1e-12 * values[-1]:
            return None
        metric = dense((vectors / np.sqrt(values)).T @ axes)
        if values[-1] < STEEP:
            return metric
    return None
