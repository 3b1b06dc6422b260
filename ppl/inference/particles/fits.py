"""A proposal that is fitted to some particles: Student's t distributions, one inside another.

Each is fitted to a smaller share of the likeliest particles. Evidence that heats up may favour a
narrow place, such as the neck of a funnel, which a single fit to them all would never propose.
"""

from typing import NamedTuple

import numpy as np

from ppl.inference.particles.world import Floats

TAILS = 8  # degrees of freedom
SHRINK, MOST_PARTS = 3, 5  # each part has a third of the particles of the one before
LEAST_PER_NUMBER = 4  # particles for each dimension, in an inner part
INNER_CHANCE = 0.15


class Part(NamedTuple):
    """A Student's t, as the map from a standard one."""

    mean: Floats
    factor: Floats
    inverse: Floats


class Fit:
    """A mixture fitted to rows of points. Raises `LinAlgError` if they lie in a plane."""

    def __init__(self, points: Floats, merits: Floats) -> None:
        self.parts = [_part(points)]
        points = points[np.argsort(-merits)]
        for _ in range(MOST_PARTS - 1 if np.ptp(merits) else 0):
            points = points[: len(points) // SHRINK]
            if len(np.unique(points[:, 0])) < LEAST_PER_NUMBER * (points.shape[1] + 1):
                break
            try:
                self.parts.append(_part(points))
            except np.linalg.LinAlgError:
                break
        inner = [INNER_CHANCE] * (len(self.parts) - 1)
        self.chances = np.array([1 - sum(inner), *inner])

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        points = rng.standard_normal((size, len(self.parts[0].mean)))
        points /= np.sqrt(rng.chisquare(TAILS, (size, 1)) / TAILS)
        picks = rng.choice(len(self.parts), size, p=self.chances)
        for at, part in enumerate(self.parts):
            points[picks == at] = part.mean + points[picks == at] @ part.factor.T
        return points

    def log_density(self, points: Floats) -> Floats:
        """Up to a constant."""
        terms = []
        for chance, (mean, factor, inverse) in zip(self.chances, self.parts, strict=True):
            squares = np.square((points - mean) @ inverse.T).sum(axis=1)
            height = np.log(chance) - np.log(factor.diagonal()).sum()
            terms.append(height - (TAILS + len(mean)) / 2 * np.log(TAILS + squares))
        return np.asarray(np.logaddexp.reduce(terms))


def _part(points: Floats) -> Part:
    mean, scale = points.mean(axis=0), points.std(axis=0)
    standard = (points - mean) / scale
    factor = np.linalg.cholesky(standard.T @ standard / len(standard))
    if not np.isfinite(factor).all():
        raise np.linalg.LinAlgError
    return Part(mean, scale[:, None] * factor, np.linalg.inv(factor) / scale)
