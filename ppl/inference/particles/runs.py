"""Runs of independent populations, made larger until they can be trusted."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.errors import SearchExhausted
from ppl.inference.asking import restarting
from ppl.inference.executors import run_all
from ppl.inference.particles.lifetimes import NeedsHistory
from ppl.inference.particles.limits import MAX_CELLS, batch_sizes, check_size
from ppl.inference.particles.noise import FastGenerator
from ppl.inference.particles.population import Population
from ppl.inference.particles.script import NeedsObjects
from ppl.inference.particles.setup import Setup
from ppl.inference.particles.swarms import Swarm, pooled
from ppl.inference.posterior import Posterior
from ppl.inference.recall import with_latents
from ppl.inference.seeds import chain_generators
from ppl.inference.verdict import MIN_ESS
from ppl.structure.problem import Problem

FEW_MODELS, FEW_FACTS = 64, 8
FIRST_SIZE = 4_000
LARGEST_SIZE = 1_000_000
# A run grows only while its particles times the values that each makes stay below this.
WORK = {"together": 400_000_000, "in turn": 4_000_000}
MOVE_COST = 10  # runs of the model in one rejuvenation, roughly

Algorithm = Callable[[Population], Any]


@dataclass(frozen=True)
class Runs:
    """An algorithm and how it was asked for, which is enough to run it again.

    With no `size`, one is found. With no `runs`, the particles are split into handy batches.
    """

    name: str
    algorithm: Algorithm
    size: int | None
    runs: int | None
    seed: np.random.SeedSequence
    moves: bool = False  # the algorithm may make them
    guide: Any = None
    engine: str = "auto"
    executor: Executor | None = None

    def on(self, problem: Problem) -> Posterior:
        """The posterior for a problem."""
        is_small = len(problem.models) <= FEW_MODELS  # else `predict` runs again for what it needs
        return restarting(self._on_either_engine, with_latents(problem) if is_small else problem)

    def _on_either_engine(self, problem: Problem) -> Posterior:
        setup = Setup(problem, self.guide, self.engine)
        if len(setup.script.facts) > FEW_FACTS and not (self.moves and setup.script.has_parameters):
            setup.forget_past()
        try:
            return self._until_trusted(setup)
        except NeedsHistory:
            setup.keep_past()
            return self._until_trusted(setup)
        except NeedsObjects as reason:
            setup.use_objects(str(reason), self.engine)
            return self._until_trusted(setup)

    def _until_trusted(self, setup: Setup) -> Posterior:
        size = self.size or min(FIRST_SIZE, MAX_CELLS // setup.held)
        post = None
        while True:
            try:
                swarms = self._swarms(setup, size, self.executor)
            except KeyboardInterrupt:
                if post is None:
                    raise
                post.partial = True
                del post.verdict
                return post
            is_last = 2 * size > (largest := self.size or self._largest(setup, swarms[0]))
            try:
                post = pooled(setup, swarms, self.name, replay=self._replay(setup, size))
            except SearchExhausted:
                if is_last:
                    raise
            if post and (post.converged or is_last):
                return post
            ess = post.verdict.ess if post else 0.0
            size = min(largest, size * int(np.clip(2 * MIN_ESS / max(ess, 1), 2, 16)))

    def _largest(self, setup: Setup, swarm: Swarm) -> int:
        script = setup.script
        in_turn = setup.is_slow
        cells = 4 * len(script.models) if in_turn else script.cells + 3 * script.widest
        work = cells * (1 + MOVE_COST * swarm.counts["moved"])
        held = setup.held if self.runs else sum(setup.layout.widths)
        affordable = WORK["in turn" if in_turn else "together"] // (work * (self.runs or 1))
        return min(LARGEST_SIZE, affordable, MAX_CELLS // (4 * held))

    def _swarms(self, setup: Setup, size: int, executor: Executor | None) -> list[Swarm]:
        check_size(size * (self.runs or 1), sum(setup.layout.widths), "draws")
        sizes = [size] * self.runs if self.runs else batch_sizes(size, setup.script.cells)
        generators = chain_generators(self.seed, len(sizes))
        jobs = [(self.algorithm, setup, n, rng) for n, rng in zip(sizes, generators, strict=True)]
        return run_all(executor, _run, jobs)

    def _replay(self, setup: Setup, size: int) -> Callable[[Problem], Any]:
        def replay(problem: Problem) -> Any:
            again = Setup(problem, self.guide, setup.engine)
            if setup.expiries:
                again.forget_past()
            return pooled(again, self._swarms(again, size, None), self.name).trace

        return replay


def _run(algorithm: Algorithm, setup: Setup, size: int, rng: np.random.Generator) -> Swarm:
    population = Population(setup, size, FastGenerator(rng.bit_generator))
    algorithm(population)
    return population.swarm()
