"""The forward sampler: draws a world from the prior, weighting it by one fact after another."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.errors import Restart
from ppl.model.chain import Scoped
from ppl.model.core import Model
from ppl.model.evidence import Fact
from ppl.objects.catalog import Catalog, first
from ppl.objects.change import Change, grow, is_free
from ppl.objects.inverters import is_container
from ppl.objects.kernel import Kernel
from ppl.objects.laws import NEVER, Dice
from ppl.objects.nodes import ACTIVE, PIN, Node, is_real, weigh
from ppl.objects.pausing import Gate, waiting
from ppl.objects.proposals import CheckedGuide, check_targets, law_for
from ppl.objects.recorder import Recorder
from ppl.objects.routes import Check
from ppl.objects.setup import Setup
from ppl.objects.watch import calling, running
from ppl.objects.world import World
from ppl.structure.problem import Problem

PILOTS = 8  # runs that may spare a restart


class Particle:
    """A world that has met the first `stage` pieces of evidence, and its weight so far."""

    def __init__(self, world: World, stage: int = 0, log_weight: float = 0.0) -> None:
        self.world, self.stage, self.log_weight = world, stage, log_weight

    @property
    def order(self) -> int:
        """The observed entries that have a density. A particle with fewer outweighs this one."""
        return self.world.order

    @property
    def is_suspended(self) -> bool:
        """Whether it is alive, and part of the way through a stage."""
        return self.log_weight > NEVER and bool(self.world.broken and waiting(self.world))

    def values(self, models: Iterable[Model[Any]]) -> list[Any]:
        """The values of some models, with None for those that are not active."""
        return [node.value if node.active else None for node in map(self.world.node_of, models)]

    def copy(self) -> Particle:
        """A particle that goes on from here independently."""
        return Particle(self.world.copy(), self.stage, self.log_weight)


class Forward:
    """Draws each model when the evidence first needs it, under the condition passed down to it.

    `stages` holds the facts of each stop, in the order attached. `guide` maps models to the
    distributions that they are drawn from instead. If it `pauses`, a particle also stops after
    evidence inside Chains, and takes several calls of `advance` to finish a stage.

    An observation may fix a model that an earlier stage drew, and weighed at another value. Then
    `Restart` asks for a run in which all evidence is one stage. Particles that die are carried on
    to look for this, until that has cost as much as the run.

    >>> from ppl.structure.problem import Problem
    >>> coin = ppl.Flip(0.25)
    >>> _ = coin.condition(True)
    >>> particle, values = Forward(Problem.of([coin]), np.random.default_rng(1)).run()
    >>> values, round(float(np.exp(particle.log_weight)), 6)
    ([True], 0.25)
    """

    def __init__(
        self, problem: Problem, rng: np.random.Generator, guide: Any = None, pauses: bool = False
    ) -> None:
        self.setup = setup = Setup(problem)
        self.catalog, self.dice = Catalog(setup, staged=True), Dice(rng)
        self.recorder = Recorder(setup)
        for model, given in check_targets(setup, guide or {}, "guide").items():
            self.catalog.guides[model] = CheckedGuide(law_for(model, given, "guide"))
        self.stages: list[tuple[Fact, ...]] = [(fact,) for fact in setup.evidence]
        self._at_once, self._credit = not problem.staged, 0
        routed = any(map(setup.is_routed, setup.evidence)) or not setup.closed
        self._wary = routed or any(type(model) is Scoped for model in problem.models)
        if pauses and (not setup.closed or any(type(model) is Scoped for model in problem.models)):
            self.catalog.gate = None if self._at_once else Gate()
            self.stages.append(())  # for the evidence below the reported models
        if self._wary and self.stages and not self._at_once:
            try:
                for _ in range(PILOTS if len(self.stages) < 1_000 else 2):
                    self.run()
            except Restart as restart:
                if restart.staged:
                    raise
                self._at_once = True
        if self._at_once:
            self.stages = [tuple(setup.evidence)] if setup.evidence else []

    def start(self) -> Particle:
        """A particle that has drawn nothing."""
        self._credit += len(self.stages)
        return Particle(World(self.catalog, self.dice))

    def advance(self, particle: Particle) -> float:
        """Take a particle through its next stage, and return the log of its weight's factor."""
        if particle.is_suspended:
            return self._extend(particle, (), (), pauses=True)
        facts = self.stages[particle.stage]
        particle.stage += 1
        report = self.setup.report if self._at_once or not facts else ()
        return self._extend(particle, facts, report, pauses=not self._at_once)

    def finish(self, particle: Particle) -> list[Any] | None:
        """Draw the rest, and return the values of the reported models. None if it has no weight."""
        world = particle.world
        while particle.stage < len(self.stages) or particle.is_suspended:
            self.advance(particle)
        self._extend(particle, (), self.setup.report)
        if particle.log_weight == NEVER:
            return None
        for node in world.broken:
            raise node.fault.error  # type: ignore[union-attr]
        return [world.node_of(model).value for model in self.setup.report]

    def run(self) -> tuple[Particle, list[Any] | None]:
        """One whole weighted draw."""
        particle = self.start()
        return particle, self.finish(particle)

    def _extend(
        self, particle: Particle, facts: Sequence[Fact], models: Sequence[Any], pauses: bool = False
    ) -> float:
        if particle.log_weight == NEVER:
            return NEVER
        world = particle.world
        change = self._grow(world, facts, models, pauses)
        if change.tangled:
            change.refuse_tangle()
        dead = any(not node.fault or node.fault.overflow for node in world.broken)
        increment = change.weight + change.proposal
        increment = NEVER if dead or increment != increment else increment
        particle.log_weight += increment
        if increment == NEVER and pauses and self._wary:
            self._scout(world, self.stages[particle.stage :])
        return increment

    def _grow(
        self, world: World, facts: Sequence[Fact], models: Sequence[Any], pauses: bool = False
    ) -> Change:
        gate = self.catalog.gate or Gate()
        roots = [*map(world.weigher, facts), *map(world.node_of, models)]
        gate.pauses = pauses
        try:
            with running(self.setup):
                change = grow(world, roots, waiting(world))
        finally:
            gate.pauses = gate.is_shut = False
        world.tidy()
        if change.visits and any(
            node.is_random and was[ACTIVE] and is_free(was[PIN]) and node.pin is not was[PIN]
            for node, was in change.saved.items()
        ):
            raise Restart(staged=False)
        return change

    def _scout(self, world: World, stages: list[tuple[Fact, ...]]) -> None:
        """Take a world of weight zero to the end, in case a value that killed it is then fixed."""
        if self._credit > 0 and any(map(is_real, world.sites)):
            self._credit -= len(stages) + 1
            self._grow(world, [fact for facts in stages for fact in facts], self.setup.report)

    def likelihood(self, particle: Particle) -> float:
        """The log of the factor that the latest stage's evidence gives a particle's state."""
        facts = self.stages[particle.stage - 1] if particle.stage else ()
        nodes = _weighers(map(particle.world.weigher, facts))
        return sum([_evidence_weight(node) for node in nodes], 0.0)

    def move(
        self,
        particle: Particle,
        steps: int,
        heat: float = 1.0,
        on: Sequence[Model[Any]] | None = None,
        adapt: bool = False,
    ) -> int:
        """Make MH steps that keep the target so far, and count those that are not rejected.

        `heat` is the power of `likelihood` in that target, and `on` limits the moves to some
        models. With `adapt` they tune the step sizes, which all particles share.
        """
        if particle.log_weight == NEVER or particle.world.broken:
            return 0
        kernel = Kernel(particle.world, on=on or ())
        kernel.adapting = adapt
        kernel.strict = particle.stage == len(self.stages)  # later evidence may rule an error out
        if heat != 1:
            kernel.heat = lambda: (heat - 1) * self.likelihood(particle)
        for node in particle.world.sites if self.catalog.tunings else ():
            node.tuning = self.catalog.tunings.get(node.key, node.tuning)
        with running(self.setup):
            kernel.sweep(steps)
        return steps - kernel.rejected


def _weighers(roots: Iterable[Node]) -> Iterable[Node]:
    """Some facts' nodes, with the results and the pinned models that take their observations."""
    found = dict.fromkeys(roots)
    pending = list(found)
    for node in pending:
        if node.children is None:
            continue
        if isinstance(node, Check):
            below = (node.parents[1], *(goal.node for goal in node.parents[0].rand))
        elif node.is_bind:
            below = node.parents[-1:]
        else:
            below = node.parents if node.f is first or is_container(node.model) else ()
        new = [part for part in dict.fromkeys(below) if part not in found]
        found |= dict.fromkeys(new)
        pending += new
    return [node for node in found if node.children is not None]


def _evidence_weight(node: Node) -> float:
    return weigh(node.facts, node.value) if node.is_random and not node.pin else node.lp


def draw_prior(
    models: Sequence[Model[Any]],
    givens: Iterable[Mapping[Model[Any], Any]],
    rng: np.random.Generator,
) -> list[list[Any]]:
    """For each mapping of models to their values, a draw of `models`. All evidence is ignored.

    >>> x = ppl.Normal(0, 1)
    >>> draw_prior([x + 1], [{x: 1.0}, {x: 2.0}], np.random.default_rng(1))
    [[2.0], [3.0]]
    """
    catalog, dice, rows = Catalog(Setup(), staged=True), Dice(rng), []
    with calling():
        for given in givens:
            world = World(catalog, dice)
            world.forced = given
            nodes = [world.node_of(model) for model in models]
            grow(world, nodes)
            world.tidy()
            for node in world.broken:
                if node.fault:
                    raise node.fault.error
            rows.append([node.value for node in nodes])
    return rows
