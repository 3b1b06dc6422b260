"""Learning the posterior's shape from draws, and from their gradients where there are any.

With gradients, the estimate is the Σ for which Σ cov(gradient) Σ = cov(draw). It minimises the
Fisher divergence from a standard normal, as nutpie's does, and it is exact for a normal posterior
as soon as the draws span the space, however little of it they have explored.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ppl.compiler.tape.threads import one_blas_thread
from ppl.kernels.continuous.metric import Metric
from ppl.kernels.continuous.target import Matrix, Vector

SMALLEST_SCALE, LARGEST_SCALE = 1e-100, 1e100
MAX_REACH = 30.0  # how many times wider than the draws' own spread a scale may be
NOTABLE = 1.5  # the factor by which a direction's variance must stand out to enter the metric
STEP_OVERHEAD, LOOP_OVERHEAD = 10, 30  # a step's own work in directions, and a direction's in cells
FEWEST_FOR_DIRECTIONS = 12
EXACT_RIDGE, SPARSE_RIDGE = 1e-12, 0.05  # for draws that span the space, and for too few to


@contextmanager
def quiet_algebra() -> Iterator[None]:
    """Overflow passes in silence, and BLAS keeps to one thread."""
    with one_blas_thread(), np.errstate(all="ignore"):
        yield


def diagonal(scale: Vector) -> Metric:
    """The metric that scales each coordinate."""
    scale = np.minimum(np.maximum(scale, SMALLEST_SCALE), LARGEST_SCALE)
    return Metric(scale, np.empty((0, len(scale))), np.empty(0))


def dense(rows: Matrix) -> Metric:
    """The metric whose covariance is `rows.T @ rows`, with every direction."""
    scale = np.sqrt(np.einsum("ij,ij->j", rows, rows))
    _, spreads, directions = np.linalg.svd(rows / scale, full_matrices=False)
    return Metric(scale, np.ascontiguousarray(directions), spreads - 1)


def colour(metric: Metric, white: Matrix) -> Matrix:
    """Rows of white offsets as offsets in position."""
    return metric.scale * stretch(metric, white)


def stretch(metric: Metric, rows: Matrix) -> Matrix:
    """Rows, stretched along the metric's directions."""
    return rows + (rows @ metric.directions.T * metric.stretch) @ metric.directions


def log_volume(metric: Metric) -> float:
    """The log determinant of the map from white coordinates."""
    return float(np.log(metric.scale).sum() + np.log1p(metric.stretch).sum())


@np.errstate(all="ignore")
def fit_metric(old: Metric, positions: Matrix, gradients: Matrix, price: float) -> Metric:
    """A metric for these draws. `gradients` may have no rows.

    `price` is the cost of one evaluation of the density, in cells; with 0 the metric is diagonal.
    A coordinate that never moved keeps its old scale.
    """
    offsets, forces = centred(positions), centred(gradients)
    spread = np.sqrt(squares(offsets))
    scale = np.minimum(np.sqrt(variances(offsets, forces)), MAX_REACH * spread)
    scale = np.where(np.isfinite(scale) & (scale > 0), scale, old.scale)
    metric = diagonal(scale)
    if not price or len(positions) < FEWEST_FOR_DIRECTIONS or len(scale) < 2:
        return metric
    offsets, forces = offsets / metric.scale, forces * metric.scale
    if not np.isfinite(squares(offsets).sum() * (1 + np.square(forces).sum())):
        return metric
    return with_directions(metric, *confirmed_axes(offsets, forces), price)


@quiet_algebra()
def curvature_metric(old: Metric, offsets: Matrix, changes: Matrix, price: float) -> Metric:
    """A metric from how the gradient changes over small offsets that span the space."""
    scale = np.sqrt(variances(offsets, changes))
    metric = diagonal(np.where(np.isfinite(scale) & (scale > 0), scale, old.scale))
    offsets, changes = offsets / metric.scale, changes * metric.scale
    if not np.isfinite(squares(offsets).sum() * squares(changes).sum()):
        return old
    axes = principal_axes(offsets, changes, EXACT_RIDGE)
    found = np.log(variances(offsets @ axes, changes @ axes))
    return with_directions(metric, axes, found, price)


def with_directions(metric: Metric, axes: Matrix, log_variances: Vector, price: float) -> Metric:
    """A diagonal metric, stretched along those columns of `axes` that save more than they cost."""
    logs = np.where(np.isfinite(log_variances), log_variances, 0.0)
    order = np.argsort(-np.abs(logs), kind="stable")
    order = order[np.abs(logs[order]) > np.log(NOTABLE)]
    if len(order):
        size = len(metric.scale)
        costs = price + (np.arange(len(order) + 1) + STEP_OVERHEAD) * (size + LOOP_OVERHEAD)
        order = order[: np.argmin(costs * trajectory_lengths(logs[order], size))]
    return Metric(metric.scale, np.array(axes.T[order], order="C"), np.expm1(logs[order] / 2))


def trajectory_lengths(log_variances: Vector, size: int) -> Vector:
    """Relative leapfrog steps for each draw, once the first 0, 1, 2 ... of these variances are 1.

    For a normal posterior they go as the fourth root of Σ (widest variance / variance)².
    """
    logs = np.append(log_variances, 0.0)[::-1]
    widest, stiffness = np.maximum.accumulate(logs), size + np.cumsum(np.expm1(-2 * logs))
    lengths: Vector = (np.exp(widest / 2) * np.maximum(stiffness, 1) ** 0.25)[::-1]
    return lengths


def centred(rows: Matrix) -> Matrix:
    if not len(rows):
        return rows
    rows = rows - rows[0]  # so that a constant column is exactly zero
    result: Matrix = rows - rows.sum(axis=0) / len(rows)
    return result


def squares(rows: Matrix) -> Vector:
    result: Vector = np.einsum("ij,ij->j", rows, rows) / len(rows)
    return result


def variances(offsets: Matrix, forces: Matrix) -> Vector:
    """The variance that the metric should have along each column."""
    return np.sqrt(squares(offsets) / squares(forces)) if len(forces) else squares(offsets)


@quiet_algebra()
def confirmed_axes(offsets: Matrix, forces: Matrix) -> tuple[Matrix, Vector]:
    """Axes from two thirds of the draws, with as much of each log variance as the rest confirm."""
    cut = len(offsets) // 3
    spanned = 2 * cut > offsets.shape[1] + 2
    axes = principal_axes(offsets[cut:], forces[cut:], EXACT_RIDGE if spanned else SPARSE_RIDGE)
    offsets, forces = offsets @ axes, forces @ axes
    found = np.log(variances(offsets[cut:], forces[cut:]))
    again = np.log(variances(offsets[:cut], forces[:cut]))
    agreed = np.where(np.abs(found) < np.abs(again), found, again)
    return axes, np.where(found * again > 0, agreed, 0.0)


def principal_axes(offsets: Matrix, forces: Matrix, share: float) -> Matrix:
    """The eigenvectors of the estimated covariance, as columns, within the span of the rows."""
    count, size = offsets.shape
    if count + len(forces) < size:
        basis = np.linalg.qr(np.vstack([offsets, forces]).T).Q
        axes: Matrix = basis @ principal_axes(offsets @ basis, forces @ basis, share)
        return axes
    covariance = offsets.T @ offsets
    if len(forces):
        ridge = np.eye(size) * share / size
        precision = forces.T @ forces
        root = np.linalg.cholesky(precision + ridge * (precision.trace() + SMALLEST_SCALE))
        values, vectors = np.linalg.eigh(root.T @ (covariance + ridge * covariance.trace()) @ root)
        half = np.linalg.solve(root.T, vectors * np.abs(values) ** 0.25)
        covariance = half @ half.T
    return np.linalg.eigh(covariance).eigenvectors
