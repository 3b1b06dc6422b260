"""The two engines that run a population's particles, behind one interface."""

import math
from collections.abc import Collection, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ppl.inference.particles.guides import Guide
from ppl.inference.particles.moves import Mover
from ppl.inference.particles.script import Script
from ppl.inference.particles.values import Rows, Values, collect
from ppl.inference.particles.walk import advance, values_of
from ppl.inference.particles.world import Floats, World
from ppl.model.core import Model
from ppl.structure.problem import Problem

LINGERING = 3  # resamplings, after which a value that is still read is taken for a parameter
OBJECT_SWEEPS = 5  # MH steps in a round, for each model

Chosen = Collection[Model[Any]] | None


class Crowd(Protocol):
    """Particles without their weights."""

    engine: str
    likelihood: Floats  # each particle's log weight from the latest stage
    lost: int  # particles lost to overflow

    @property
    def has_more(self) -> bool:
        """Whether there may be more evidence to meet."""

    @property
    def lingers(self) -> bool:
        """Whether new evidence depends on values that were drawn long before."""

    @property
    def densities(self) -> NDArray[np.int64] | None:
        """How many observations each particle met by a density, if that differs."""

    def advance(self) -> None:
        """Run each particle through its next piece of evidence."""

    def resample(self, parents: Rows) -> None:
        """Make particle i a copy of particle `parents[i]`."""

    def move(self, heat: float, rounds: int | None, on: Chosen) -> float:
        """Make MH moves, with the latest stage's likelihood to the power `heat`."""

    def finish(self) -> Floats | None:
        """Draw the reported models. Returns any log weight that this adds."""

    def report(self, rows: Rows) -> list[Values]:
        """The reported models' values. Raises any error that these particles have met."""


class Vectorised:
    """The compiled engine: all the particles run together, a model at a time."""

    engine = "compiled"

    def __init__(
        self,
        script: Script,
        size: int,
        rng: np.random.Generator,
        guides: Mapping[Model[Any], Guide],
        pinned: Mapping[Model[Any], Any],
    ) -> None:
        self.world = World(script, size, rng)
        self.world.guide, self.world.pinned = guides, pinned
        self.likelihood = np.zeros(size)
        self._mover: Mover | None = None

    @property
    def has_more(self) -> bool:
        return self.world.has_more

    @property
    def lingers(self) -> bool:
        return self.world.store.oldest_read >= LINGERING or self.world.script.has_parameters

    @property
    def densities(self) -> NDArray[np.int64] | None:
        return self.world.densities

    @property
    def lost(self) -> int:
        return self.world.lost

    def advance(self) -> None:
        self.likelihood, self._mover = advance(self.world), None

    def resample(self, parents: Rows) -> None:
        self.world.resample(parents)
        if self._mover:
            self._mover.resample(parents)

    def move(self, heat: float, rounds: int | None, on: Chosen) -> float:
        self._mover = self._mover or Mover(self.world)
        rate = self._mover.move(heat, rounds, on)
        self.likelihood = self._mover.latest
        return rate

    def finish(self) -> Floats | None:
        if self.world.finished:
            return None
        reads, gain = self.world.store.oldest_read, advance(self.world)
        self.world.store.oldest_read = reads
        return gain

    def report(self, rows: Rows) -> list[Values]:
        world, problem = self.world, self.world.script.problem
        assert problem
        world.raise_faults(rows)
        reads, world.asleep = world.store.oldest_read, None
        found = [values_of(world, model, rows).values for model in problem.report]
        world.store.oldest_read = reads
        return found


class OneByOne:
    """The object engine: each particle is a state of its own."""

    engine = "objects"
    lost = 0

    def __init__(
        self,
        script: Script,
        size: int,
        rng: np.random.Generator,
        guides: Mapping[Model[Any], Guide],
    ) -> None:
        from ppl.objects.forward import Forward

        assert isinstance(script.problem, Problem)
        self.forward = Forward(script.problem, rng, {m: g.model for m, g in guides.items()} or None)
        self.particles = [self.forward.start() for _ in range(size)]
        self.likelihood, self.alive = np.zeros(size), np.ones(size, bool)
        self.stages, self.lingers = 0, script.has_parameters
        self._values: list[Any] = []

    @property
    def has_more(self) -> bool:
        return self.stages < len(self.forward.stages)

    @property
    def densities(self) -> NDArray[np.int64] | None:
        return np.array([particle.order for particle in self.particles])

    def advance(self) -> None:
        self.likelihood = np.full(len(self.particles), -math.inf)
        for at in np.flatnonzero(self.alive):
            self.likelihood[at] = self.forward.advance(self.particles[at])
        self.alive = self.likelihood > -math.inf
        self.stages += 1

    def resample(self, parents: Rows) -> None:
        repeats = np.diff(parents, prepend=-1) == 0
        old = [self.particles[parent] for parent in parents]
        self.particles = [p.copy() if again else p for p, again in zip(old, repeats, strict=True)]
        self.alive[:] = True

    def move(self, heat: float, rounds: int | None, on: Chosen) -> float:
        steps = OBJECT_SWEEPS * (rounds or 2)
        accepted = sum(self.forward.move(p, steps, heat, on) for p in self.particles)
        self.likelihood = np.array([self.forward.likelihood(p) for p in self.particles])
        return float(accepted / (steps * len(self.particles)))

    def finish(self) -> Floats | None:
        gain = np.full(len(self.particles), -math.inf)
        self._values = [None] * len(gain)
        for at in np.flatnonzero(self.alive):
            before = (particle := self.particles[at]).log_weight
            self._values[at] = self.forward.finish(particle)
            if self._values[at] is not None:
                gain[at] = particle.log_weight - before
        return gain

    def report(self, rows: Rows) -> list[Values]:
        return [collect(column) for column in zip(*(self._values[at] for at in rows), strict=True)]
