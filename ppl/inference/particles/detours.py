"""Draws that sometimes go where the prior hardly does: to rare values, far out, or near a point."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ppl.inference.particles.world import Floats

if TYPE_CHECKING:
    from ppl.inference.particles.site import Site

FAR, NEAR = (
    5.0,
    25.0,
)  # the logs of the factors by which distances exceed, or fall short of, a scale
FITTED = 256  # draws from the prior that give a centre and a scale


class Detour:
    """With some `chance`, one of the `options`, or a distance even in logs from some place.

    The places are the prior's centre, the `edges` of its support and any `peak` of the evidence.
    """

    def __init__(self, chance: float, options: Any, edges: list[Any]) -> None:
        self.chance, self.options, self.edges = chance, options, edges
        self.places: list[tuple[Any, Any, float]] = []  # each with a least distance and a reach

    def fit(self, site: Site, rng: np.random.Generator) -> None:
        """Find the places, at the first meeting with the distribution."""
        if self.options is None and not self.places:
            draws = [site.draw(rng)[:FITTED] for _ in range(-(-FITTED // site.size))]
            ranked = np.sort(np.concatenate(draws), axis=0)
            low, centre, high = (ranked[len(ranked) * k // 4] for k in (1, 2, 3))
            scale = np.where(high > low, high - low, 1.0)
            near = [(edge, scale * math.exp(-NEAR), NEAR) for edge in self.edges]
            self.places = [(centre, scale, FAR), *near]

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], whole: bool) -> NDArray[Any]:
        if self.options is not None:
            return np.asarray(self.options[rng.integers(len(self.options), size=shape)])
        darts, signs = rng.random(shape), rng.choice([-1, 1], shape)
        steps = [least * np.expm1(reach * darts) for _, least, reach in self.places]
        steps = [step.astype(np.int64) for step in steps] if whole else steps
        ends = [place[0] + signs * step for place, step in zip(self.places, steps, strict=True)]
        return np.asarray(np.choose(rng.integers(len(ends), size=shape), ends))

    def density(self, x: NDArray[Any], whole: bool) -> Any:
        if self.options is not None:
            return 1 / len(self.options)
        total = 0.0
        for centre, least, reach in self.places:
            distance = abs(x - centre)
            if whole:
                low, high = (np.minimum(np.log1p((distance + k) / least), reach) for k in (0, 1))
                total += (high - low) * (1 + (distance == 0)) / (2 * reach)
            else:
                total += (distance < least * math.expm1(reach)) / (2 * reach * (distance + least))
        return total / len(self.places)


class Widened:
    """A site whose draws may take a detour. No weight rises by more than 1 / (1 - chance)."""

    def __init__(self, site: Site, detour: Detour, rng: np.random.Generator) -> None:
        self.site, self.detour, self.batch = site, detour, site.batch
        self.whole = not site.model.continuous
        detour.fit(site, rng)

    def draw(self, rng: np.random.Generator) -> NDArray[Any]:
        values = self.site.draw(rng)
        taken = rng.random(values.shape) < self.detour.chance
        return np.where(taken, self.detour.draw(rng, values.shape, self.whole), values)

    def log_density(self, x: Any) -> Floats:
        chance = self.detour.chance
        usual = self.site.log_density(x) + math.log1p(-chance)
        return np.asarray(np.logaddexp(usual, np.log(chance * self.detour.density(x, self.whole))))
