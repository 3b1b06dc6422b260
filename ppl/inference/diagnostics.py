"""ArviZ's convergence figures, computed cheaply enough for a stopping rule."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MIN_DRAWS = 4  # per chain; fewer cannot be split and compared
STUCK_MOVES = 40  # a chain that never moves is stuck, not unlucky, if the others move this often
CACHED_SCORES = 2**16
NOT_STUCK = -1
NEAR_OVERFLOW = 1e300


class Figures(NamedTuple):
    """One entry for each cell. A cell that never varied has an R-hat of 1 and a full ESS."""

    rhat: Floats
    ess_bulk: Floats
    ess_tail: Floats
    varied: NDArray[np.bool_]
    stuck: NDArray[np.intp]  # a chain that never moved though it should have, or NOT_STUCK
    overflows: NDArray[np.bool_]  # its draws press against the largest float


def measure(cells: NDArray[Any]) -> Figures:
    """Rank-normalised split R-hat, bulk ESS and tail ESS of draws shaped (cell, chain, draw).

    >>> from ppl.inference.diagnostics import measure
    >>> draws = np.random.default_rng(0).normal(size=(1, 4, 1000))
    >>> bool(measure(draws).rhat[0] < 1.01)
    True
    """
    count, chains, draws = cells.shape
    low, high = cells.min(axis=2), cells.max(axis=2)
    if cells.dtype.kind == "f" and not (np.isfinite(low).all() and np.isfinite(high).all()):
        return measure(np.nan_to_num(cells.astype(float), nan=2e299, posinf=1e299, neginf=-1e299))
    least, most = low.min(axis=1)[:, None], high.max(axis=1)[:, None]
    varied = (least != most)[:, 0]
    rows = _split(cells)
    is_most = rows == most
    binary = (is_most | (rows == least)).all(axis=1)
    size = chains * (draws // 2 * 2)
    figures = np.full((3, count), float(size))
    figures[0] = 1
    if (chosen := binary & varied).any():
        figures[:, chosen] = _two_valued(is_most[chosen], 2 * chains, size)
    if not binary.all():
        figures[:, ~binary] = _ranked(rows[~binary], 2 * chains, size)
    stuck = _stuck(cells, low == high, varied)
    overflows = np.abs(np.hstack([least, most]).astype(float)).max(axis=1) > NEAR_OVERFLOW
    return Figures(figures[0], figures[1], figures[2], varied, stuck, overflows)


def ess_of_mean(cells: NDArray[Any]) -> Floats:
    """The ESS that gives the Monte Carlo error of each cell's mean."""
    count, chains, draws = cells.shape
    rows = _split(cells)[:, : chains * (draws // 2 * 2)].astype(float)
    rows -= rows.mean(axis=1, keepdims=True)
    rows /= np.maximum(np.abs(rows).max(axis=1, keepdims=True), np.finfo(float).tiny)
    return _mixing(rows.reshape(count, 2 * chains, -1), count)[1]


def gather(parts: Sequence[Figures]) -> Figures:
    """The figures of several groups of cells, end to end."""
    return Figures(*(np.concatenate(field) for field in zip(*parts, strict=True)))


def _split(cells: NDArray[Any]) -> NDArray[Any]:
    """A row for each cell: its half chains, and then the middle draws of odd-length chains."""
    count, _, draws = cells.shape
    if draws % 2 == 0:
        return cells.reshape(count, -1)
    halves = np.delete(cells, draws // 2, axis=2).reshape(count, -1)
    return np.concatenate([halves, cells[:, :, draws // 2]], axis=1)


def _two_valued(is_high: NDArray[np.bool_], halves: int, size: int) -> list[Floats]:
    """Ranks, folds and tails of a two-valued cell are all the cell itself, or else constant."""
    from ppl.kernels.mixing import TAIL

    count, total = is_high.shape
    series = is_high[:, :size].astype(float)
    lows = total - series.sum(axis=1) - is_high[:, size:].sum(axis=1)
    rhat, ess = _mixing(series.reshape(count, halves, -1), count)
    tails = [np.where(lows > int((total - 1) * p), ess, size) for p in (TAIL, 1 - TAIL)]
    return [np.where(rhat > 0, rhat, 1), ess, np.minimum(*tails)]


def _ranked(rows: NDArray[Any], halves: int, size: int) -> list[Floats]:
    from ppl.kernels.mixing import BULK, FOLDED, HIGH_TAIL, LOW_TAIL, normalise

    count = len(rows)
    orders = np.argsort(rows, axis=1, kind="stable" if rows.itemsize <= 2 else None)  # by counting
    scores = (_scores if size <= CACHED_SCORES else _scores.__wrapped__)(size)
    series = np.empty((4, count, size))
    work, places = np.empty((2, size)), np.empty((2, size), np.intp)
    normalise(np.ascontiguousarray(rows, float), orders, scores, work, places, series)
    figures = _mixing(series.reshape(4 * count, halves, -1), FOLDED * count)
    rhat, ess = (figure.reshape(4, count) for figure in figures)
    worst = np.maximum(rhat[BULK], rhat[FOLDED])
    return [np.where(worst > 0, worst, 1), ess[BULK], np.minimum(ess[LOW_TAIL], ess[HIGH_TAIL])]


@lru_cache(maxsize=16)
def _scores(size: int) -> Floats:
    """Blom's normal scores of the ranks 1, 1.5, 2, ... `size`."""
    from scipy.special import ndtri

    return np.asarray(ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4)))


def _mixing(many: Floats, sized: int) -> tuple[Floats, Floats]:
    """The R-hat of each series, and the ESS of the first `sized`. Overwrites the series."""
    from ppl.kernels.mixing import NEEDS_LAGS, effective_size, mixing

    many = np.ascontiguousarray(many)
    out = np.empty((3, len(many)))
    mixing(many, sized, out)
    for slow in np.flatnonzero(out[1] == NEEDS_LAGS):
        out[1, slow] = effective_size(many[slow], _autocovariance(many[slow]), out[2, slow])
    return out[0], out[1]


def _autocovariance(series: Floats) -> Floats:
    from scipy import fft

    length = series.shape[1]
    padded = fft.next_fast_len(2 * length, real=True)
    power = sum(np.abs(fft.rfft(half, padded)) ** 2 for half in series)
    return np.asarray(fft.irfft(power, padded)[:length] / series.size)


def _stuck(
    cells: NDArray[Any], still: NDArray[np.bool_], varied: NDArray[np.bool_]
) -> NDArray[np.intp]:
    stuck = np.full(len(cells), NOT_STUCK, np.intp)
    suspects = np.flatnonzero(still.any(axis=1) & varied)
    if len(suspects):
        draws = cells[suspects]
        moves = (draws[:, :, 1:] != draws[:, :, :-1]).sum(axis=(1, 2))
        moving = (~still[suspects]).sum(axis=1)
        guilty = suspects[moves >= moving * min(STUCK_MOVES, cells.shape[2] // 2)]
        stuck[guilty] = still[guilty].argmax(axis=1)
    return stuck
