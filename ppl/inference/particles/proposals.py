"""Proposals for a second run of a population: each draw is kept, nudged or made afresh."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ppl.inference.particles.store import Store
from ppl.inference.particles.values import NONE, Rows, Some, numbers, spread
from ppl.inference.particles.world import SCORE, Floats, World
from ppl.model.distribution import Distribution

if TYPE_CHECKING:
    from ppl.inference.particles.detours import Widened
    from ppl.inference.particles.site import Site

NUDGE_SCALES = -3, 1  # powers of ten
Draws = Mapping[Distribution[Any], NDArray[Any]]


class Proposal:
    """Keeps the draws of an `old` store, where the new run makes them too.

    `moved` gives some models' new values, for every particle. Of the `free` models, each draw is
    made afresh, or nudged, with its particle's `chance`. `log_ratio` sums, over the draws that
    are not fresh, the change in their log density: fresh ones cancel against the proposal.
    """

    def __init__(
        self,
        old: Store,
        moved: Draws | None = None,
        chance: Floats | None = None,
        free: Any = None,
    ) -> None:
        self.old, self.moved, self.chance, self.free = old, moved or {}, chance, free
        self.scored = moved is not None or chance is not None  # else this run only finds the scores
        self.log_ratio = np.zeros(old.size)
        self.used = np.zeros(old.size, int)  # how many of the `moved` models each particle drew

    def propose(
        self,
        world: World,
        model: Distribution[Any],
        site: Site | Widened,
        rows: Rows,
        fresh: NDArray[Any],
        log_mass: Any,
    ) -> NDArray[Any]:
        """The values to use in place of `fresh`, which were confined to a set of this mass."""
        before, scores = self._before(model, rows, fresh.shape[1:])
        values, at = fresh, rows.searchsorted(before.rows)
        if len(at):
            old: Any = before.values
            if model in self.moved:
                old = self.moved[model][before.rows]
                self.used[before.rows] += 1
            kept = np.ones((len(at), *site.batch), bool)
            if self.chance is not None and (self.free is None or model in self.free):
                old, kept = _disturbed(world.rng, model, old, kept.shape, self.chance[before.rows])
            values = fresh.copy()
            values[at] = np.where(
                kept.reshape(*kept.shape, *[1] * model.event_ndim), old, fresh[at]
            )
        score = site.log_density(values) - log_mass
        if len(at) and scores is not None:
            change = np.where(kept, score[at] - scores, 0.0)
            self.log_ratio[before.rows] += change.reshape(len(at), -1).sum(axis=1)
        world.store.put((SCORE, model), Some(rows, score))
        world.kill(rows[~(score > -math.inf).reshape(len(rows), -1).all(axis=1)])
        return values

    def refuse(self, rows: Rows) -> None:
        """Rule out some particles' proposals."""
        self.log_ratio[rows] = -math.inf

    def _before(self, model: Distribution[Any], rows: Rows, shape: Any) -> tuple[Some, Any]:
        """The old draws that have this shape, and their log densities if those were recorded."""
        scores = self.old.get((SCORE, model), rows)
        before = self.old.get(model, scores.rows if self.scored else rows)
        size = len(before.rows)
        values = spread(before.values, size)
        if size and values.dtype == object:  # the shape differs between particles
            fits = np.array([np.shape(value) == shape for value in values])
            before, scores = before.where(fits), scores.where(fits) if self.scored else scores
            values = np.array(list(values[fits]))
        if not size or values.shape[1:] != shape:
            return NONE, None
        if not self.scored:
            return Some(before.rows, values), None
        return Some(before.rows, values), numbers(scores.values)


def _disturbed(
    rng: np.random.Generator, model: Distribution[Any], old: Any, shape: Any, chance: Floats
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The old draws with some nudged, and which are kept. The rest are made afresh."""
    darts = rng.random(shape) / chance.reshape(-1, *[1] * (len(shape) - 1))
    if not model.continuous or model.event_ndim:
        return old, darts >= 1
    steps = rng.standard_normal(shape) * 10 ** rng.uniform(*NUDGE_SCALES, shape)
    return np.where(darts < 0.5, old + steps, old), (darts < 0.5) | (darts >= 1)
