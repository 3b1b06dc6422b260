"""Bringing a chain from far away to the bulk of the posterior, by optimisation."""

import numpy as np

from ppl.compiler.program import Program
from ppl.inference.continuous.chain import Chain, target_of
from ppl.inference.continuous.metric import colour, curvature_metric, diagonal, quiet_algebra
from ppl.kernels.continuous import climb
from ppl.kernels.continuous.target import Matrix, slopes
from ppl.kernels.continuous.tuning import STEP

MAX_MEASURED = 200  # dimensions in which the curvature is measured, at two gradients each
MAX_CLIMBS, MAX_ITERATIONS = 20, 500
PATIENCE = 6  # iterations in which a climb must gain far more than typical states differ by
PROBE = 1e-2  # the offset of a finite difference, in white coordinates


def gradients_at(program: Program, chain: Chain, positions: Matrix) -> Matrix:
    gradients = np.empty(positions.shape)
    slopes(target_of(program, chain), positions, np.empty(len(positions)), gradients)
    return gradients


def ascend(program: Program, chain: Chain, positions: Matrix, effort: climb.Effort) -> Matrix:
    """Move positions uphill. The rows returned: the first and last log density, and 1 at a peak."""
    results = np.empty((3, len(positions)))
    scratch = np.empty((climb.ROWS, program.dimension)), np.empty(climb.MEMORY)
    climb.climb(target_of(program, chain), chain.metric, effort, positions, results, *scratch)
    return results


def guess_metric(program: Program, chain: Chain) -> None:
    """Scale each coordinate by its gradient where the chain is, as nutpie does."""
    steepness = np.abs(gradients_at(program, chain, chain.position[None])[0])
    usable = np.isfinite(steepness) & (steepness > 0)
    chain.metric = diagonal(np.where(usable, steepness, 1.0) ** -0.5)
    chain.tuning[STEP] = 0.5 * len(steepness) ** -0.25


def approach(program: Program, chain: Chain) -> tuple[bool, bool]:
    """Climb for as long as that pays, measuring the curvature in between.

    Small gains are given up: they lead from typical states to a mode, or down a funnel's neck.
    Returns whether the chain moved, and if so whether the log density is concave where it stopped.
    The metric is then that of the Laplace approximation.
    """
    size = program.dimension
    effort = climb.Effort(20.0 + 3 * size, PATIENCE, MAX_ITERATIONS, -np.inf)
    climbed = concave = False
    for _ in range(MAX_CLIMBS):
        first, last, _ = ascend(program, chain, chain.position[None], effort)[:, 0]
        if not last > first:
            break
        climbed = True
        if size > MAX_MEASURED:
            break
        concave = measure_curvature(program, chain)
    if concave:
        chain.tuning[STEP] = 1.4 * size**-0.25
    elif climbed:
        chain.metric, chain.tuning[STEP] = diagonal(chain.metric.scale), 0.5 * size**-0.25
    return climbed, concave


def measure_curvature(program: Program, chain: Chain) -> bool:
    """Set the metric by finite differences of the gradient. True if the density is concave."""
    size, here = program.dimension, chain.position
    with quiet_algebra():
        offsets = colour(chain.metric, PROBE * np.eye(size))
    ahead, behind = here + offsets, here - offsets
    gradients = gradients_at(program, chain, np.concatenate([ahead, behind]))
    with quiet_algebra():
        offsets, changes = ahead - behind, gradients[size:] - gradients[:size]
        chain.metric = curvature_metric(chain.metric, offsets, changes, chain.price)
        curvature = offsets @ changes.T
        try:
            return bool(np.isfinite(np.linalg.cholesky(curvature + curvature.T)).all())
        except np.linalg.LinAlgError:
            return False
