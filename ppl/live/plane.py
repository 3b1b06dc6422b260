"""Two numbers against each other: draws, divergences, moves, and the density beneath them."""

import math
from collections.abc import Iterable

import numpy as np

from ppl.errors import ModelError
from ppl.inference.trace import Trace
from ppl.live.cards import Data
from ppl.live.epoch import Draws, Epoch
from ppl.live.methods import Settings
from ppl.live.steps import Path
from ppl.live.traces import Series, bounds, thinned
from ppl.structure.problem import Problem

MAX_DOTS = 2000
GRID, FINER = 72, 4  # cells along each side of the density, and pixels along each cell
OUTSIDE = (0.02, 0.1, 0.3, 0.6)  # the probability outside each band
REFERENCE_DRAWS, REFERENCE_SECONDS = 2500, 1.0


def reference(problem: Problem) -> Trace | None:
    """Draws by the best method, which show the density even where the chosen one fails to."""
    epoch = Epoch(0, "", Settings("auto", 2, 0), [])
    try:
        epoch.prepare(problem.refreshed())
        epoch.advance(REFERENCE_DRAWS, REFERENCE_SECONDS, hurry=True)
    except ModelError:
        return None
    return epoch.latest.posterior.trace if epoch.latest and epoch.latest.made >= 200 else None


def density(trace: Trace, x: Series, y: Series) -> Data | None:
    """The draws' density as bands of shade, its top row first."""
    from scipy.ndimage import zoom
    from scipy.stats import gaussian_kde

    points = np.array([x.read(trace).ravel(), y.read(trace).ravel()])[:, :: 1 + trace.draws // 600]
    if not np.isfinite(points).all():
        return None
    box = [*bounds(points[0], 0.1), *bounds(points[1], 0.1)]
    across, up = np.meshgrid(np.linspace(box[0], box[1], GRID), np.linspace(box[3], box[2], GRID))
    try:
        cells = gaussian_kde(points)([across.ravel(), up.ravel()])
    except np.linalg.LinAlgError, ValueError:  # the points lie on a line
        return None
    cells = zoom(cells.reshape(GRID, GRID), FINER).clip(0).ravel()
    ordered = np.sort(cells)
    levels = ordered[np.searchsorted(np.cumsum(ordered) / cells.sum(), OUTSIDE)]
    return {"cells": np.searchsorted(levels, cells) / len(levels), "size": GRID * FINER, "box": box}


def plane(draws: Draws, x: Series, y: Series, under: Data | None, paths: Iterable[Path]) -> Data:
    """The pair's picture. Without a density `under` it, the axes fit the draws."""
    trace = draws.posterior.trace
    if draws.posterior.trace_weights is not None:
        rows = draws.posterior.resampled(np.arange(trace.chains * trace.draws))
        xs, ys = (s.read(trace).ravel()[rows[:: 1 + len(rows) // MAX_DOTS]][None] for s in (x, y))
    else:
        step = 2 ** max(0, math.ceil(math.log2(trace.chains * trace.draws / MAX_DOTS)))
        xs, ys = (series.read(thinned(trace, step)) for series in (x, y))
    diverged: list[list[float]] = [[], []]
    if trace.total("diverging"):
        diverged = [s.read(trace)[trace.stat("diverging")][:MAX_DOTS].tolist() for s in (x, y)]
    box = [*bounds(xs), *bounds(ys)]
    if under:
        box = _union(box, under["box"])
    moves = [
        {
            "x": x.read(path.points)[0].tolist(),
            "y": y.read(path.points)[0].tolist(),
            "to": [series.read(path.end)[0, 0] for series in (x, y)],
            "accepted": path.moved,
        }
        for path in paths
    ]
    reach = box  # the step view fits the density and the newest move, not the draws
    if under:
        ends = (
            [*bounds(np.array(moves[0]["x"])), *bounds(np.array(moves[0]["y"]))] if moves else box
        )
        reach = (
            _union(under["box"], ends) if moves and len(set(moves[0]["x"])) > 1 else under["box"]
        )
    shown = {"x": xs, "y": ys, "chains": len(xs), "diverged": diverged, "moves": moves}
    return shown | {"keys": [x.key, y.key], "box": box, "reach": reach}


def _union(box: list[float], other: list[float]) -> list[float]:
    return [pick(a, b) for pick, a, b in zip([min, max] * 2, box, other, strict=True)]
