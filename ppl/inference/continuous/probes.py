"""Where to start the climbs that look for a posterior's other modes."""

from typing import Any

import numpy as np

from ppl.compiler.program import Program
from ppl.inference.continuous.chain import Chain, heights
from ppl.inference.continuous.start import RADIUS
from ppl.kernels.continuous.target import Matrix, Vector
from ppl.model.core import Constant, Model
from ppl.model.derived import Mixture

FEWEST_STARTS, FIRST_STARTS, SEARCH_CELLS = 8, 24, 300_000  # the last is starts times the price
SCAN_CELLS, MOST_SCANNED = 150_000, 2000  # points scanned: times the price, and outright
FEWEST_AXES, FEWEST_ON_A_LINE = 4, 16
FARTHEST, FAR = 500.0, 100.0  # the least end of a scanned line: over its start, and outright
CREST = 0.01  # the least rise on a line that shows another mode
SPIKE, BESIDE = 0.5, 0.1  # the rise in log density, within so many scales, that shows a spike
SPIKE_CELLS = 1_000_000  # places tried for a spike, times the price
MAX_DEPTH, MAX_LANDMARKS = 4, 32  # of the expression behind a mixture's component; for a latent


def first_count(chain: Chain) -> int:
    """How many scattered starts a search affords at first."""
    return min(max(SEARCH_CELLS // int(chain.price), FEWEST_STARTS), FIRST_STARTS)


def leads(
    program: Program, chain: Chain, peaks: list[Vector], count: int, rng: np.random.Generator
) -> Matrix:
    """So many scattered starts, and the places at which probes from known peaks meet a rise."""
    probed = [probe(program, chain, peak, rng) for peak in peaks for probe in (scan, spikes)]
    return np.vstack([scatter(peaks[0], chain.metric.scale, rng, count), *probed])


def scan(program: Program, chain: Chain, base: Vector, rng: np.random.Generator) -> Matrix:
    """The highest points at which the density rises again, on lines from a peak along the axes.

    These find narrow modes, from which few climbs would start. If the axes are too many, those of
    the smallest latents go first.
    """
    least = 2 * FEWEST_ON_A_LINE * min(len(base), FEWEST_AXES)
    budget = min(max(SCAN_CELLS // int(chain.price), least), MOST_SCANNED)
    ranks = rng.random(len(base))
    for place in program.slots.values():
        ranks[place] += place.stop - place.start
    axes = np.argsort(ranks)[: budget // (2 * FEWEST_ON_A_LINE)]
    count = budget // (2 * len(axes))
    nearest = 2 * chain.metric.scale[axes, None]
    farthest = np.maximum(FARTHEST * nearest, 3 * np.abs(base[axes, None]) + FAR)
    reach = nearest * (farthest / nearest) ** ((np.arange(count) + rng.random()) / count)
    lines = np.empty((len(axes), 2, count, len(base)))
    lines[:] = base
    lines[np.arange(len(axes)), :, :, axes] += reach[:, None] * [[1], [-1]]
    lps = heights(program, chain, lines.reshape(-1, len(base))).reshape(-1, 2, count)
    middle = lps[..., 1:-1]
    crests = (middle - CREST > lps[..., :-2]) & (middle >= lps[..., 2:])
    found: Matrix = lines[:, :, 1:-1][crests][np.argsort(-middle[crests])[:FIRST_STARTS]]
    return found


def scatter(known: Vector, scale: Vector, rng: np.random.Generator, count: int) -> Matrix:
    """Starts in mirrored pairs, which a symmetry of signs or of labels sends to different modes.

    They lie near the origin, far from it, and far from a known peak in some of its coordinates.
    Some have coordinates at zero, where a prior may have a spike.
    """
    pairs, size = count // 2, len(known)
    kind, reach, share = np.arange(pairs)[:, None] % 4, *rng.random((2, pairs, 1))
    offsets, chosen = rng.uniform(-1, 1, (pairs, size)), rng.random((pairs, size)) < share
    chosen[np.arange(pairs), rng.integers(size, size=pairs)] = True
    offsets *= np.where(kind == 1, 3 * 300**reach, RADIUS)
    offsets *= np.where(kind == 2, chosen * scale * 3 * 100**reach, 1.0)
    centres = (kind == 2) * known
    starts = np.vstack([centres + offsets, centres - offsets])
    starts[3:pairs:4] = np.where(chosen[3::4], 0.0, known)
    starts[pairs + 3 :: 4] = np.where(chosen[3::4], -known, known)
    starts[pairs + 3] = -known
    return starts


def spikes(program: Program, chain: Chain, base: Vector, rng: np.random.Generator) -> Matrix:
    """The points with a spike, of those that move one coordinate to the centre of a component.

    A spike may be too narrow for any scan, but its place is written in the model.
    """
    moves = [
        (axis, value)
        for model, place in program.slots.items()
        for value in landmarks(model)
        for axis in range(place.start, place.stop)
    ]
    if not moves:
        return np.empty((0, len(base)))
    axes, values = rng.permutation(np.array(moves))[: 1 + SPIKE_CELLS // int(chain.price)].T
    axes, points = axes.astype(int), np.tile(base, (3, len(axes), 1))
    points[:, np.arange(len(axes)), axes] = values + np.outer(
        [0, -BESIDE, BESIDE], chain.metric.scale[axes]
    )
    here, left, right = heights(program, chain, points.reshape(-1, len(base))).reshape(3, -1)
    sharp = (here > (left + right) / 2 + SPIKE) & (np.abs(values - base[axes]) > 1e-9)
    found: Matrix = points[0][sharp][np.argsort(-here[sharp])[:FIRST_STARTS]]
    return found


def landmarks(model: Model[Any]) -> list[float]:
    """The constants in the components of a mixture, and zero. Other latents have none."""
    if not isinstance(model, Mixture):
        return []
    level, found = list[Any](model.args), [np.zeros(1)]
    for _ in range(MAX_DEPTH):
        values = [np.ravel(part.value) for part in level if isinstance(part, Constant)]
        found += [value for value in values if value.dtype.kind in "iuf"]
        level = [arg for part in level for arg in getattr(part, "args", ())]
    return list(dict.fromkeys(np.concatenate(found).tolist()))[:MAX_LANDMARKS]
