"""R-hat and effective sample size, after Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

A *series* is shaped (half chain, draw): every chain has been split in two.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ppl.kernels.jit import kernel

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

TAIL = 0.05  # tail ESS is that of this quantile and of its mirror image
DIRECT_LAGS = 256  # past this many lags, a Fourier transform is cheaper than sums
NEEDS_LAGS = -1.0
BULK, LOW_TAIL, HIGH_TAIL, FOLDED = range(4)


@kernel(_nrt=False)
def _score(ordered: Floats, order: Indices, scores: Floats, out: Floats) -> None:
    """Write each draw's normal score to its own place. Ties share their mean rank."""
    first = 0
    while first < len(out):
        last = first
        while last + 1 < len(out) and ordered[last + 1] == ordered[first]:
            last += 1
        for i in range(first, last + 1):
            out[order[i]] = scores[first + last]
        first = last + 1


@kernel(_nrt=False)
def _fold(ordered: Floats, order: Indices, distances: Floats, places: Indices) -> None:
    """Sort draws by their distance from the median, by merging outwards from it."""
    size = len(ordered)
    below, above = size // 2 - 1, size // 2
    median = (ordered[below] + ordered[above]) / 2
    for i in range(size):
        if above == size or (below >= 0 and median - ordered[below] <= ordered[above] - median):
            distances[i], places[i] = median - ordered[below], order[below]
            below -= 1
        else:
            distances[i], places[i] = ordered[above] - median, order[above]
            above += 1


@kernel(_nrt=False, fastmath=False)
def normalise(
    draws: Floats, orders: Indices, scores: Floats, work: Floats, places: Indices, out: Floats
) -> None:
    """Fill `out` (kind, cell, draw) with the four series that rank diagnostics look at.

    `orders` sorts each row of `draws`. A row may end in draws that belong to no half chain; they
    count for the quantiles alone. `work` and `places` are two rows of scratch space each.
    """
    size, last = out.shape[2], draws.shape[1] - 1
    for cell in range(len(draws)):
        row, order = draws[cell], orders[cell]
        low, high = row[order[int(last * TAIL)]], row[order[int(last * (1 - TAIL))]]
        for i in range(size):
            out[LOW_TAIL, cell, i] = row[i] <= low
            out[HIGH_TAIL, cell, i] = row[i] <= high
        kept = 0
        for place in order:
            if place < size:
                work[0, kept], places[0, kept] = row[place], place
                kept += 1
        _score(work[0], places[0], scores, out[BULK, cell])
        _fold(work[0], places[0], work[1], places[1])
        _score(work[1], places[1], scores, out[FOLDED, cell])


@kernel(_nrt=False)
def _centre(series: Floats) -> float:
    """Subtract each half chain's mean, and return the variance of those means."""
    halves, length = series.shape
    grand = spread = 0.0
    for half in range(halves):
        row, mean = series[half], 0.0
        for i in range(length):
            mean += row[i]
        mean /= length
        for i in range(length):
            row[i] -= mean
        step = mean - grand
        grand += step / (half + 1)
        spread += step * (mean - grand)
    return float(spread / (halves - 1))


@kernel(_nrt=False)
def _covariance(series: Floats, known: Floats, lag: int) -> float:
    """The mean autocovariance of centred half chains, looked up if it is `known`."""
    if lag < len(known):
        return float(known[lag])
    total = 0.0
    for half in range(len(series)):
        early, late = series[half], series[half, lag:]
        for i in range(len(late)):
            total += early[i] * late[i]
    return total / series.size


@kernel(_nrt=False)
def effective_size(series: Floats, known: Floats, between: float) -> float:
    """The ESS of a centred series by Geyer's initial monotone sequence, or `NEEDS_LAGS`."""
    length = series.shape[1]
    variance = _covariance(series, known, 0)
    within, pooled = variance * length / (length - 1), variance + between
    if pooled < 1e-30:
        return float(series.size)
    even, odd = 1.0, 1 - (within - _covariance(series, known, 1)) / pooled
    lag, total, ceiling = 1, 0.0, math.inf
    while lag < length - 3 and even + odd > 0:
        if lag > DIRECT_LAGS and len(known) == 0:
            return NEEDS_LAGS
        ceiling = min(ceiling, even + odd)
        total += ceiling
        even = 1 - (within - _covariance(series, known, lag + 1)) / pooled
        odd = 1 - (within - _covariance(series, known, lag + 2)) / pooled
        lag += 2
    time = 2 * total - 1 + (even if even > 0 or even + odd >= 0 else 0.0)
    return float(series.size / max(time, 1 / math.log10(series.size)))


@kernel(_nrt=False)
def mixing(many: Floats, sized: int, out: Floats) -> None:
    """Centre each series, and write its R-hat, ESS and variance of means to a column of `out`.

    Only the first `sized` series get an ESS. A constant series has an R-hat of zero.
    """
    length = many.shape[2]
    for index in range(len(many)):
        series, nothing = many[index], out[0, :0]
        between = _centre(series)
        within = _covariance(series, nothing, 0) * length / (length - 1)
        if within > 1e-24:
            out[0, index] = math.sqrt(between / within + (length - 1) / length)
        else:
            out[0, index] = math.inf if between > 1e-24 else 0.0
        out[1, index] = effective_size(series, nothing, between) if index < sized else 0.0
        out[2, index] = between
