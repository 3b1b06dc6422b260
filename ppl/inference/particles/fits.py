"""A proposal that is fitted to some particles: Student's t distributions, one inside another.

Each is fitted to a smaller share of the likeliest particles. Evidence that heats up may favour a
narrow place, such as the neck of a funnel, which a single fit to them all would never propose.
Particles on the far sides of an `or` get a distribution for each side instead.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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

    def __init__(
        self, points: Floats, merits: Floats, sides: Sequence[NDArray[np.bool_]] = ()
    ) -> None:
        self.parts, inner = [_part(points)], []
        if total := int(np.sum(sides)) / (1 - INNER_CHANCE):
            groups = [(points[side], int(side.sum()) / total) for side in sides]
        else:
            best, depths = (
                points[np.argsort(-merits)],
                range(1, MOST_PARTS if np.ptp(merits) else 0),
            )
            groups = [(best[: len(best) // SHRINK**depth], INNER_CHANCE) for depth in depths]
        for some, chance in groups:
            if len(np.unique(some[:, 0])) >= LEAST_PER_NUMBER * (points.shape[1] + 1):
                with suppress(np.linalg.LinAlgError):
                    self.parts.append(_part(some))
                    inner.append(chance)
        self.chances = np.array([1 - sum(inner), *inner])

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        noise = rng.standard_normal((size, len(self.parts[0].mean))).T
        noise *= np.sqrt(-TAILS / 2 / np.log((1 - rng.random((TAILS // 2, size))).prod(axis=0)))
        darts, points = rng.random(size), np.empty_like(noise)
        for part, start in zip(self.parts, self.chances.cumsum() - self.chances, strict=True):
            at = np.flatnonzero(darts >= start)  # later parts overwrite the earlier
            points[:, at] = part.mean[:, None] + part.factor @ noise.take(at, axis=1)
        return points.T

    def log_density(self, points: Floats) -> Floats:
        terms, points = np.empty((len(self.parts), len(points))), np.ascontiguousarray(points.T)
        for term, chance, part in zip(terms, self.chances, self.parts, strict=True):
            standard = part.inverse @ (points - part.mean[:, None])
            height = np.log(chance) - np.log(part.factor.diagonal()).sum()
            squares = np.einsum("ij,ij->j", standard, standard)
            term[:] = height - (TAILS + len(points)) / 2 * np.log(TAILS + squares)
        top = terms.max(axis=0)
        gammas = math.lgamma((TAILS + len(points)) / 2) - math.lgamma(TAILS / 2)
        constant = gammas + (TAILS * math.log(TAILS) - len(points) * math.log(math.pi)) / 2
        return np.asarray(constant + top + np.log(np.exp(terms - top).sum(axis=0)))


def _part(points: Floats) -> Part:
    points = np.asfortranarray(points)
    mean, scale = points.mean(axis=0), points.std(axis=0)
    standard = (points - mean) / scale
    factor = np.linalg.cholesky(standard.T @ standard / len(standard))
    if not np.isfinite(factor).all():
        raise np.linalg.LinAlgError
    return Part(mean, scale[:, None] * factor, np.linalg.inv(factor) / scale)
