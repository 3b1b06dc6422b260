"""The search for a posterior's modes, by climbs from many scattered starts."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.program import Program
from ppl.inference.continuous.approach import MAX_MEASURED, ascend, gradients_at
from ppl.inference.continuous.chain import Chain, exploring, heights
from ppl.inference.continuous.metric import colour, dense, diagonal, log_volume
from ppl.inference.continuous.mirrors import mirrors_to
from ppl.inference.continuous.probes import BESIDE, first_count, leads, scan
from ppl.inference.continuous.relabelling import Labels, are_exchangeable, find_labels
from ppl.kernels.continuous.climb import Effort
from ppl.kernels.continuous.metric import Metric
from ppl.kernels.continuous.target import Matrix, Vector

MAX_ROUNDS = 4  # of a search that meets several peaks; each triples the starts
MAX_SEARCHED = 20_000  # dimensions
MAX_PEAKS, MAX_MODES = 64, 32  # that are told apart; between which chains can move
MAX_BASES = 4  # modes from which a round scans
ITERATIONS, PATIENCE, STALLED = 200, 15, 0.01  # a climb ends if its patience gains less
BOUNDLESS = 15.0  # the rise above a typical state, beyond 2 a dimension, that no true mode shows
ABYSS = 1e10  # a start this far below the known log density is drawn in first
SLIGHT = 9.0  # a gap in log density that leaves next to no weight
SURE, HEAVY = 3, 4.5  # climbs that must reach each mode within this log mass of the heaviest
PROBE, STEEP = 1e-4, 1e5  # a finite difference in white coordinates, and the most that it measures
FEW, REMOTE = 30, 12.0  # above so many dimensions, a peak so many scales away is not typical
NUDGE = 1e-12  # a relative step that changes nothing but the rounding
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
    modes: list[Mode]  # those that count, the heaviest first; none if the chain is in the only one
    complete: bool  # each mode was found again and again, and no other climb ended as high
    labels: Labels | None = None  # if there are any, each peak stands for all their orders


def search(
    program: Program, chain: Chain, rng: np.random.Generator, relabel: bool = False
) -> Landscape:
    """Climb from where a settled chain is, and from far and wide.

    A hierarchy may have no peak, or many that lie far from any typical state. Its modes are then
    looked for among states like the chain's own. With `relabel`, peaks that differ only in the
    order of some labels are one.
    """
    size, here, scale = program.dimension, chain.position, chain.metric.scale
    with exploring(chain):
        ends = here[None].copy()
        results = ascend(program, chain, ends, effort_above(-np.inf))
        typical, lp, level = results[:, 0].tolist()
        if not level and (size > MAX_MEASURED or lp > typical + BOUNDLESS + 2 * size):
            states = along_axes(program, chain, scan(program, chain, here, rng)[:MAX_BASES])
            return Landscape([], typical_modes(program, chain, states), False)
        found = climb_widely(program, chain, ends, results, rng, relabel)
        if size <= FEW or not found.modes or (np.abs(ends[0] - here) < REMOTE * scale).all():
            return found
        peaks = [mode.peak.position for mode in found.modes]
        states = [way.image(here) for peak in peaks for way in mirrors_to(ends[0], peak, scale)]
        return found._replace(modes=typical_modes(program, chain, states))


def climb_widely(
    program: Program,
    chain: Chain,
    ends: Matrix,
    results: Matrix,
    rng: np.random.Generator,
    relabel: bool,
) -> Landscape:
    """Add rounds of climbs to the chain's own, until they keep meeting the same peaks.

    Peaks that are too many or cannot be weighed, as along a ridge, will never be known in full.
    Then the search goes on only for as long as it finds higher ones.
    """
    lp, count, bases = results[1, 0], first_count(chain), [ends[0]]
    best, labels = lp, None
    for turn in range(MAX_ROUNDS if program.dimension <= MAX_MEASURED else 2):
        starts = leads(program, chain, bases, count, rng)
        results = np.hstack([results, climb_from(program, chain, starts, lp)])
        ends, count = np.vstack([ends, starts]), 3 * count
        peaks = distinct(program, chain, ends, results[1], results[2] > 0)
        if relabel and len(peaks) > 1:
            relabel, labels = False, find_labels(program, chain, rng)
        tops = np.array([peak.position for peak in peaks])
        if labels and peaks and not are_exchangeable(program, chain, labels, tops, rng):
            labels = None
        if labels and peaks:
            labels = labels.ranked(peaks[0].position, ends[0], chain.metric.scale)
            ends = labels.aligned(ends)
            peaks = distinct(program, chain, ends, results[1], results[2] > 0)
        if not peaks:  # the density is too vast or too slight to tell heights apart
            return Landscape([], [], False)
        peaks += shoulder(program, chain, peaks[0])
        if len(peaks) == 1 and peaks[0].lp < lp + 1:
            return Landscape(peaks, [], True, labels)
        modes, measured = weighed(program, chain, peaks, rng)
        if turn and measured and len(modes) == 1 and abs(modes[0].peak.lp - lp) < 0.1:
            return Landscape([modes[0].peak], [], True, labels)
        heavy = [mode.peak for mode in modes if mode.log_mass > modes[0].log_mass - HEAVY]
        crowded = len(peaks) == MAX_PEAKS and peaks[-1].lp > peaks[0].lp - SLIGHT
        sure = all(peak.hits >= SURE for peak in heavy) and not crowded
        rugged = sum(peak.level for peak in peaks) > 1 or peaks[0].lp > lp + 1
        endless = len(heavy) > MAX_MODES or (not measured and (turn or program.dimension > FEW))
        if (sure and turn) or not (rugged and modes) or crowded:
            break
        if endless and peaks[0].lp < best + HEAVY:
            break
        best = peaks[0].lp
        bases = [mode.peak.position for mode in modes[:MAX_BASES]]
    return Landscape(peaks, modes, sure and measured, labels)


def shoulder(program: Program, chain: Chain, peak: Peak) -> list[Peak]:
    """The broad hill under a peak, if that is a spike in the midst of the chain's states."""
    scale = chain.metric.scale
    if len(scale) > FEW or (np.abs(peak.position - chain.position) > REMOTE / 2 * scale).any():
        return []
    offsets = colour(chain.metric, np.outer([1, -1, 2, -2], np.full(len(scale), BESIDE)))
    falls = peak.lp - heights(program, chain, peak.position + offsets)
    near, far = falls[:2].min(), falls[2:].max()
    is_spike = near > 1 and far < 1.5 * near  # a steep peak would go on falling
    return [Peak(peak.position + offsets[0], peak.lp - near, False, SURE)] if is_spike else []


def climb_from(program: Program, chain: Chain, starts: Matrix, known: float) -> Matrix:
    """As `ascend`, given the height of a known peak. Ends that are mere rounding count for nothing.

    Far out, vast terms that should cancel may leave any value, which a tiny step changes wholly.
    """
    results = ascend(program, chain, starts, effort_above(known))
    near = results[1] > known - SLIGHT - starts.shape[1]
    if len(slow := np.flatnonzero(near & (results[2] == 0))):  # they may only have run out of steps
        further = starts[slow]
        results[1:, slow] = ascend(program, chain, further, effort_above(known))[1:]
        starts[slow] = further
    new = np.flatnonzero(np.abs(results[1] - known) > 0.1)
    for factor in (1 + NUDGE, 1 - NUDGE, 1 + 3 * NUDGE) if len(new) else ():
        lps = heights(program, chain, starts[new] * factor)
        unsound = new[~(np.abs(lps - results[1, new]) < 0.1) | (lps > 1 / NUDGE)]
        results[1, unsound], results[2, unsound] = -np.inf, 0
    return results


def along_axes(program: Program, chain: Chain, starts: Matrix) -> list[Vector]:
    """Climb from each start, in just the coordinate in which it differs from the chain."""
    for start in starts:
        held = replace(chain, metric=diagonal(chain.metric.scale * (start != chain.position)))
        if climb_from(program, held, start[None], -np.inf)[1, 0] == -np.inf:
            start[:] = chain.position
    return list(starts)


def typical_modes(program: Program, chain: Chain, states: list[Vector]) -> list[Mode]:
    """The chain's state and those that are about as high beyond valleys, if there are any."""
    points, size = np.array([chain.position, *states]), program.dimension
    lps = heights(program, chain, points)
    found = [Peak(points[0], lps[0], False, 1)]
    for k in np.argsort(-lps):
        if k and lps[k] > lps[0] - margin(size):
            gaps = np.array([peak.position for peak in found]) - points[k]
            between = heights(program, chain, points[k] + BETWEEN * gaps)
            if (between < min(lps[k], lps[0]) - SLIGHT).all():
                found.append(Peak(points[k], lps[k], False, 1))
    if len(found) == 1:
        return []
    found.sort(key=lambda peak: -peak.lp)
    return [Mode(peak, stand_in(chain), peak.lp) for peak in found]


def stand_in(chain: Chain) -> Metric:
    """The chain's metric, in the form that a measured one would have."""
    size = len(chain.position)
    return dense(colour(chain.metric, np.eye(size))) if size <= MAX_MEASURED else chain.metric


def margin(size: int) -> float:
    """The gap in log mass at which a mode counts for nothing, with room for the error in it."""
    return SLIGHT + min(size, MAX_MEASURED) / 4


def effort_above(lp: float) -> Effort:
    """How to climb to a peak, given a log density that is known to be within reach."""
    return Effort(STALLED, PATIENCE, ITERATIONS, float(lp - ABYSS - 1e3 * abs(lp)))


def distinct(
    program: Program, chain: Chain, ends: Matrix, lps: Vector, level: NDArray[np.bool_]
) -> list[Peak]:
    """The high ends that valleys divide. One that is not level, as at a kink, must be higher.

    Where there are too many dimensions to measure widths, only level and nearly equal ones count.
    """
    peaks, best, size = list[Peak](), np.max(lps[level], initial=lps[0]), ends.shape[1]
    left = np.lexsort((-lps, ~level))
    gaps = (
        (3 * SLIGHT + 3 * size, SLIGHT + size) if size <= MAX_MEASURED else (margin(size), -np.inf)
    )
    left = left[lps[left] > best - np.where(level[left], *gaps)]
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
    """The modes that count; and whether every high peak could be weighed.

    Where the curvature gives no width, the chain's stands in, unless the peak is far narrower.
    """
    size, modes, odd = program.dimension, [], -np.inf
    measurable = size <= MAX_MEASURED
    for peak in peaks:
        metric = laplace(program, chain, peak.position) if peak.level and measurable else None
        if metric is None:
            metric = stand_in(chain)
            around = peak.position + colour(metric, rng.standard_normal((3, size)))
            fall = peak.lp - heights(program, chain, around).max()
            if measurable and fall > SLIGHT + 3 * size:
                odd = max(odd, peak.lp)
                continue
        modes.append(Mode(peak, metric, peak.lp + log_volume(metric)))
    modes.sort(key=lambda mode: -mode.log_mass)
    modes = [mode for mode in modes if mode.log_mass > modes[0].log_mass - margin(size)]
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
