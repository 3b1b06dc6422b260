"""The two engines that run a population's particles, behind one interface."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ppl.inference.particles.gaps import NEAR, Gaps
from ppl.inference.particles.lifetimes import NeedsHistory
from ppl.inference.particles.moves import Mover
from ppl.inference.particles.setup import Setup
from ppl.inference.particles.stages import advance
from ppl.inference.particles.values import Rows, Values, collect, spread
from ppl.inference.particles.walk import values_of
from ppl.inference.particles.world import Floats, World
from ppl.model.chain import Chain, Scoped
from ppl.model.core import Model
from ppl.model.universe import entered, scope

LINGERING = 3  # resamplings, after which a value that is still read is taken for a parameter
OBJECT_ROUNDS = 3  # on the object engine, a round is a step for each random value
MOST_STEPS, TUNING_STEPS = 20, 200
WITNESSES = 16  # particles that show which models the object engine has drawn so far

Chosen = Collection[Model[Any]] | None


class Crowd(Protocol):
    """Particles without their weights."""

    gained: Floats  # the log weights that the latest stage gave
    mixed: bool  # the latest moves made the particles forget their ancestors

    @property
    def likelihood(self) -> Floats:
        """The part of each particle's latest gain that tempering applies to."""

    @property
    def lost(self) -> int:
        """How many particles overflowed."""

    @property
    def has_more(self) -> bool:
        """Whether there may be more evidence to meet."""

    @property
    def lingers(self) -> bool:
        """Whether new evidence depends on values that were drawn long before."""

    @property
    def densities(self) -> NDArray[np.int64] | None:
        """How many observations each particle met by a density, if that differs."""

    def advance(self) -> Floats:
        """Run each particle through its next piece of evidence. Returns the log weight gained."""

    def resample(self, parents: Rows) -> None:
        """Make particle i a copy of particle `parents[i]`."""

    def soften(self) -> bool:
        """Give a tiny likelihood to those that have just failed a comparison, if there are any."""

    def tighten(self, local: bool) -> bool:
        """Take that likelihood from those that failed by most. False if none had it."""

    def move(self, heat: float, rounds: int | None, on: Chosen, local: bool) -> float:
        """Make MH moves, with the latest stage's likelihood to the power `heat`.

        `local` ones need change only what that stage drew.
        """

    def finish(self) -> Floats | None:
        """Draw the reported models. Returns any log weight that this adds."""

    def drawn(self, model: Model[Any], rows: Rows) -> NDArray[Any] | None:
        """Some particles' values of a model, if they all have one."""

    def age(self) -> int:
        """Through how many resamplings the values that were asked for have been copied."""

    def check(self, rows: Rows) -> None:
        """Raise any error that these particles have met."""

    def report(self, rows: Rows) -> list[Values]:
        """The reported models' values, after a `check`."""


def _oldest(setup: Setup, age_of: Callable[[Model[Any]], int | None]) -> int:
    """The greatest age among the named models, and among the inputs of any that are new."""
    pending = [*setup.problem.names.values()]
    ages: dict[Model[Any], int | None] = {}
    for model in pending:
        if model not in ages and ages.setdefault(model, age_of(model)) == 0:
            pending += model.args[:1] if isinstance(model, Scoped) else setup.script.inputs(model)
    return max(filter(None, ages.values()), default=0)


class Vectorised:
    """The compiled engine: all the particles run together, a model at a time."""

    mixed = False

    def __init__(
        self,
        setup: Setup,
        size: int,
        rng: np.random.Generator,
        pinned: Mapping[Model[Any], Any],
        pulse: Callable[[], None],
    ) -> None:
        self.world = World(setup.script, size, rng)
        self.world.guide, self.world.pinned, self.world.pulse = setup.guides, pinned, pulse
        self.world.expiries, self.world.lines = setup.expiries, setup.lines
        self.world.detours = setup.detours
        self.gained = self.likelihood = np.zeros(size)
        self._mover: Mover | None = None
        self._setup, self._is_soft = setup, False

    @property
    def has_more(self) -> bool:
        return self.world.has_more

    @property
    def lingers(self) -> bool:
        return self.world.store.oldest_read >= LINGERING or self._setup.has_parameters

    @property
    def densities(self) -> NDArray[np.int64] | None:
        return self.world.densities

    @property
    def lost(self) -> int:
        return self.world.lost

    def advance(self) -> Floats:
        self.gained = self.likelihood = advance(self.world)
        self._mover, self._is_soft = None, False
        return self.likelihood

    def resample(self, parents: Rows) -> None:
        self.world.resample(parents)
        if self._mover:
            self._mover.resample(parents)
            self.likelihood = self._mover.latest

    def soften(self) -> bool:
        if self.world.tested and not self._is_soft:
            self.likelihood = Gaps(self.world, self.likelihood).softened({})
            self._is_soft = bool((self.likelihood == NEAR).any())
        return self._is_soft

    def tighten(self, local: bool) -> bool:
        if not self._is_soft:
            return False
        with self._moving(local) as mover:
            self._is_soft = bool((mover.latest == NEAR).any())
            if self._is_soft:
                mover.tighten()
        return self._is_soft

    def move(self, heat: float, rounds: int | None, on: Chosen, local: bool) -> float:
        with self._moving(local) as mover:
            return mover.move(heat, rounds, on)

    @contextmanager
    def _moving(self, local: bool) -> Iterator[Mover]:
        local = local and self.world.densities is None
        if self.world.forgotten and not local:
            raise NeedsHistory
        reads = self.world.store.oldest_read
        if self._mover is None or self._mover.local != local:
            self._mover = Mover(self.world, local, {} if self._is_soft else None)
        yield self._mover
        self.likelihood, self.mixed = self._mover.latest, self._mover.mixed
        self.world.store.oldest_read = reads

    def finish(self) -> Floats | None:
        if self.world.finished:
            return None
        reads, gain = self.world.store.oldest_read, advance(self.world)
        self.world.store.oldest_read = reads
        return gain

    def drawn(self, model: Model[Any], rows: Rows) -> NDArray[Any] | None:
        store = self.world.store
        reads, some = store.oldest_read, store.get(model, rows)
        store.oldest_read = reads
        return spread(some.values, len(rows)) if len(some.rows) == len(rows) else None

    def age(self) -> int:
        return _oldest(self._setup, self.world.store.age)

    def check(self, rows: Rows) -> None:
        self.world.raise_faults(rows)

    def report(self, rows: Rows) -> list[Values]:
        world, problem = self.world, self.world.script.problem
        assert problem
        self.check(rows)
        reads, world.asleep, world.all_asleep = world.store.oldest_read, None, False
        found = [values_of(world, model, rows).values for model in problem.report]
        world.store.oldest_read = reads
        return found


class OneByOne:
    """The object engine: each particle is a state of its own."""

    mixed = False
    lost = 0

    def __init__(
        self,
        setup: Setup,
        size: int,
        rng: np.random.Generator,
        pinned: Mapping[Model[Any], Any],
        pulse: Callable[[], None],
    ) -> None:
        from ppl.objects.forward import Forward

        problem, guides = setup.problem, setup.guides
        if pinned:
            with entered(scope.get()._replace(branch=[])):  # so that these join no universe
                held = [model.condition(value).fact for model, value in pinned.items()]
            problem = problem.having([*held, *problem.evidence])
        self.forward = Forward(problem, rng, {m: g.model for m, g in guides.items()}, pauses=True)
        self.particles = [self.forward.start() for _ in range(size)]
        self.alive, self.stages, self.lingers = np.ones(size, bool), 0, setup.has_parameters
        self._values: list[Any] = []
        self._pulse, self._setup, self._resamplings = pulse, setup, 0
        self._born: dict[Model[Any], int] = {}  # the resamplings before each model was first drawn
        self._is_suspended = False  # some particles are part of the way through a stage
        self._is_split = False  # this stage has taken more than one step

    def _each(self) -> Iterator[Any]:
        for particle in self.particles:
            self._pulse()
            yield particle

    @property
    def likelihood(self) -> Floats:
        if self._is_split:
            return np.where(self.alive, 0.0, -math.inf)
        living = zip(self.particles, self.alive, strict=True)
        return np.array([self.forward.likelihood(p) if on else -math.inf for p, on in living])

    @property
    def has_more(self) -> bool:
        return self._is_suspended or self.stages < len(self.forward.stages)

    @property
    def densities(self) -> NDArray[np.int64] | None:
        return np.array([particle.order for particle in self.particles])

    def advance(self) -> Floats:
        """Those that have finished a stage wait for the rest."""
        resumes, step = self._is_suspended, self.forward.advance
        gain = np.array([step(p) if p.is_suspended or not resumes else 0.0 for p in self._each()])
        self.alive, self.stages = self.alive & (gain > -math.inf), self.stages + (not resumes)
        self._is_suspended = any(particle.is_suspended for particle in self.particles)
        self.gained, self._is_split = gain, resumes or self._is_suspended
        return gain

    def resample(self, parents: Rows) -> None:
        repeats = np.append(False, parents[1:] == parents[:-1])
        old = [self.particles[parent] for parent in parents]
        self.particles = [p.copy() if again else p for p, again in zip(old, repeats, strict=True)]
        self.alive[:] = True
        for particle in self.particles[:: -(-len(parents) // WITNESSES)]:
            for model, node in particle.world.nodes.items():
                if node.active and not (
                    particle.is_suspended and isinstance(model, Chain | Scoped)
                ):
                    self._born.setdefault(model, self._resamplings)
        self._resamplings += 1

    def age(self) -> int:
        now = self._resamplings
        return _oldest(self._setup, lambda m: None if m.fixed else now - self._born.get(m, now))

    def soften(self) -> bool:
        return False

    def tighten(self, local: bool) -> bool:
        return False

    def move(self, heat: float, rounds: int | None, on: Chosen, local: bool) -> float:
        if self._is_suspended:
            return 0.0
        sites = max(len(particle.world.sites) for particle in self.particles)
        steps = (rounds or OBJECT_ROUNDS) * min(max(sites, 2), MOST_STEPS)
        chosen, accepted = None if on is None else list(on), 0
        for at, particle in enumerate(self._each()):  # the first few tune the step sizes
            accepted += self.forward.move(particle, steps, heat, chosen, at * steps < TUNING_STEPS)
        return accepted / (steps * len(self.particles))

    def finish(self) -> Floats | None:
        gain = np.full(len(self.particles), -math.inf)
        self._values = [None] * len(gain)
        for at in np.flatnonzero(self.alive):
            before = (particle := self.particles[at]).log_weight
            self._values[at] = self.forward.finish(particle)
            if self._values[at] is not None:
                gain[at] = particle.log_weight - before
        return gain

    def drawn(self, model: Model[Any], rows: Rows) -> NDArray[Any] | None:
        nodes = [self.particles[at].world.node_of(model) for at in rows]
        is_whole = all(node.active and not getattr(node, "fault", None) for node in nodes)
        return collect([node.value for node in nodes]) if is_whole else None

    def check(self, rows: Rows) -> None:
        """`finish` has raised them."""

    def report(self, rows: Rows) -> list[Values]:
        return [collect(column) for column in zip(*(self._values[at] for at in rows), strict=True)]
