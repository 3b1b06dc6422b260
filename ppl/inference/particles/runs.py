"""Runs of independent populations, made larger until they can be trusted."""

from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ppl.errors import Restart
from ppl.inference.asking import restarting
from ppl.inference.executors import run_each
from ppl.inference.latents import with_latents
from ppl.inference.particles.lifetimes import NeedsHistory
from ppl.inference.particles.limits import MAX_CELLS, batch_sizes, check_size
from ppl.inference.particles.noise import FastGenerator
from ppl.inference.particles.population import Population
from ppl.inference.particles.script import NeedsObjects
from ppl.inference.particles.setup import Setup
from ppl.inference.particles.swarms import Swarm, pooled
from ppl.inference.particles.watch import Watch
from ppl.inference.posterior import Posterior
from ppl.inference.progress import Progress
from ppl.inference.seeds import chain_generators
from ppl.inference.verdict import MIN_ESS
from ppl.structure.callables import agree
from ppl.structure.problem import Problem

FEW_MODELS, FEW_FACTS = 64, 8
FIRST_SIZE = 4_000
LARGEST_SIZE = 1_000_000
# A run grows only while its particles times the values that each makes stay below this.
WORK = {"together": 400_000_000, "in turn": 4_000_000}
MOVE_COST = 10  # runs of the model in one rejuvenation, roughly
BATCH = {"together": 2**16, "in turn": 2**12}  # the most particles in one
PARTIAL_CELLS = 5_000_000  # values that an interrupted run keeps, so that it returns at once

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
    progress: bool | None = False

    def on(self, problem: Problem) -> Posterior:
        """The posterior for a problem."""
        is_small = len(problem.models) <= FEW_MODELS  # else `predict` runs again for what it needs
        return restarting(
            self._on_either_engine,
            with_latents(problem) if is_small else problem,
            lambda here: replace(self, executor=here)._on_either_engine,
        )

    def _on_either_engine(self, problem: Problem) -> Posterior:
        setup = Setup(problem, self.guide, self.engine)
        setup.scout(tempers=self.moves)
        if len(setup.script.facts) > FEW_FACTS and not (self.moves and setup.has_parameters):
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
        post, bar = None, Progress(self.progress, "particles")
        swarms: list[Swarm] = []  # those of the present size that have finished
        last = swarms  # and all those of the size before
        try:
            while True:
                self._fill(swarms, setup, self._sizes(setup, size), bar)
                is_last = 2 * size > (largest := self.size or self._largest(setup, swarms[0]))
                is_last |= swarms[0].counts["tempered"] > 0 and not _has_survivors(swarms)
                if is_last or _has_survivors(swarms):
                    post = self._pooled(setup, swarms)
                    if post.converged or is_last:
                        return post
                    bar.note = post.verdict.text
                ess, last, swarms = post.verdict.ess if post else 0.0, swarms, []
                size = min(largest, size * int(np.clip(2 * MIN_ESS / max(ess, 1), 2, 16)))
        except KeyboardInterrupt:
            most = max(last, swarms, key=lambda some: sum(swarm.size for swarm in some))
            room = PARTIAL_CELLS // (4 + sum(setup.layout.widths))  # weights and families count too
            most = most[: 1 + room // most[0].size] if most else []
            if not _has_survivors(most):
                raise
            return self._pooled(setup, most, partial=True)
        finally:
            bar.close()

    def _largest(self, setup: Setup, swarm: Swarm) -> int:
        script = setup.script
        in_turn = setup.is_slow
        cells = 4 * len(script.models) if in_turn else script.cells + 3 * script.widest
        work = cells * (1 + MOVE_COST * swarm.counts["reruns"])
        held = setup.held if self.runs else sum(setup.layout.widths)
        affordable = WORK["in turn" if in_turn else "together"] // (work * (self.runs or 1))
        return min(LARGEST_SIZE, affordable, MAX_CELLS // (4 * held))

    def _sizes(self, setup: Setup, size: int) -> list[int]:
        check_size(size * (self.runs or 1), sum(setup.layout.widths), "draws")
        most = BATCH["in turn" if setup.is_slow else "together"]
        return [size] * self.runs if self.runs else batch_sizes(size, setup.script.cells, most)

    def _fill(self, swarms: list[Swarm], setup: Setup, sizes: list[int], bar: Progress) -> None:
        """Add populations to `swarms` as they finish, so that an interruption loses none."""
        watch, generators = Watch(bar, sizes), chain_generators(self.seed, len(sizes))
        jobs = [(self.algorithm, setup, watch, job, rng) for job, rng in enumerate(generators)]
        try:
            with closing(run_each(self.executor, _run, jobs)) as results:
                for job, swarm in enumerate(results):
                    swarms.append(swarm)
                    watch.tell(job, 1.0)
        finally:
            watch.stopped = True

    def _pooled(self, setup: Setup, swarms: list[Swarm], partial: bool = False) -> Posterior:
        sizes = [swarm.size for swarm in swarms]
        weights = [swarm.log_weights for swarm in swarms]

        def replay(problem: Problem) -> Any:
            again, found = Setup(problem, self.guide, setup.engine), list[Swarm]()
            again.detours, again.lines = setup.detours, again.lines if setup.lines else {}
            if setup.expiries:
                again.forget_past()
            check_size(sum(sizes), sum(again.layout.widths), "draws")
            replace(self, executor=None)._fill(found, again, sizes, Progress(False))
            if not agree(weights, [swarm.log_weights for swarm in found]):
                raise Restart  # the draws may be the same, though a function has changed
            return pooled(again, found, self.name).trace

        return pooled(setup, swarms, self.name, replay=replay, partial=partial)


def _has_survivors(swarms: list[Swarm]) -> bool:
    return any(len(swarm.log_weights) for swarm in swarms)


def _run(
    algorithm: Algorithm, setup: Setup, watch: Watch, job: int, rng: np.random.Generator
) -> Swarm:
    fast = FastGenerator(rng.bit_generator)
    population = Population(setup, watch.sizes[job], fast, pulse=watch.pulse)
    population.watch = partial(watch.tell, job)
    algorithm(population)
    return population.swarm()
