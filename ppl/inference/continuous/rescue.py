"""Moving chains out of local modes that hold next to none of the posterior."""

import math
from collections.abc import Callable

import numpy as np

from ppl.compiler.program import Program
from ppl.inference.continuous.approach import MAX_MEASURED
from ppl.inference.continuous.chain import Chain, Draws, exploring, heights
from ppl.inference.continuous.metric import log_volume
from ppl.kernels.stream import bits

GLARING = 30.0  # a gap in log density, and with 1 a dimension in log mass, that needs no measuring
LOWER = 3.0  # the gap in mean log density from which masses are measured
NEGLIGIBLE = 5.0  # the gap between bounds on two log masses at which the less counts for nothing
FEWEST_DRAWS, DRAWS_A_DIMENSION = 400, 20


def rescue(program: Program, chains: list[Chain], run: Callable[[Chain, int], Draws]) -> None:
    """Move to the best chain those that lie lower, and whose mode has no share of the mass."""
    size = program.dimension
    lps = np.array([chain.record.lp / chain.record.draws for chain in chains])
    masses = lps + [log_volume(chain.metric) for chain in chains]
    top = int(np.argmax(masses))
    lost = (lps < lps[top] - GLARING) & (masses < masses[top] - GLARING - size)
    measurable = 0 < size <= MAX_MEASURED and not len(chains[0].integers) + len(program.given)
    if measurable and np.ptp(lps[~lost]) > LOWER:
        count = FEWEST_DRAWS + DRAWS_A_DIMENSION * size
        least, most = np.array([mass_bounds(program, c, run(c, count)) for c in chains]).T
        top = int(np.argmax(least))
        lost |= (lps < lps[top] - LOWER) & (most < least[top] - NEGLIGIBLE)
    best = chains[top]
    for chain in (chains[k] for k in np.flatnonzero(lost)):
        chain.position[:], chain.integers[:] = best.position, best.integers
        chain.metric, chain.tuning[:], chain.widths[:] = best.metric, best.tuning, best.widths


@np.errstate(all="ignore")
def mass_bounds(program: Program, chain: Chain, draws: Draws) -> tuple[float, float]:
    """A lower and an upper bound on the log mass of a chain's mode, but for a constant and noise.

    Both come from the normal distribution with the draws' moments. Importance sampling from it
    errs low, and no distribution with those moments has more entropy.
    """
    (count, size), centre = draws.positions.shape, draws.positions.mean(axis=0)
    root = np.linalg.qr(draws.positions - centre, mode="r") / math.sqrt(count)
    volume = np.log(np.abs(root.diagonal())).sum()
    white = np.random.default_rng(int(bits(chain.held.stream))).standard_normal((count, size))
    with exploring(chain):
        weights = heights(program, chain, centre + white @ root) + np.square(white).sum(axis=1) / 2
    least = np.logaddexp.reduce(weights) - math.log(count) + volume
    most = draws.stats[0].mean() + size / 2 + volume
    return (least, most) if np.isfinite(volume) else (-math.inf, math.inf)
