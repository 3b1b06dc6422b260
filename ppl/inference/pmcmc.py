"""Particle MCMC: Metropolis-Hastings in which a particle filter makes each proposal.

The filter's estimate of the evidence is unbiased, so the chain is exact for any number of
particles (Andrieu, Doucet and Holenstein, 2010).
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl.inference.asking import count
from ppl.inference.particles.noise import FastGenerator
from ppl.inference.particles.parameters import RandomWalk, Values
from ppl.inference.particles.population import Population
from ppl.inference.particles.setup import Setup
from ppl.inference.particles.straight import LEAST_PARTICLES
from ppl.inference.particles.swarms import extinction
from ppl.inference.posterior import Posterior
from ppl.inference.sample import sample
from ppl.inference.sampler import PlanStep, Sampler
from ppl.inference.smc import sequential
from ppl.inference.trace import Trace, join
from ppl.model.core import Model
from ppl.structure.draws import Batch
from ppl.structure.problem import Problem

START_TRIES = 100  # filters that may die out before a chain has its start
PARTICLES = 200  # by default, unless more would let a kernel run the filter
PILOT = 1_000  # particles, from which the parameters get their start


class Draw(NamedTuple):
    """One particle of a filter, and that filter's estimate of the evidence."""

    batch: Batch
    log_evidence: float
    order: int


@dataclass
class State:
    rng: np.random.Generator
    walk: RandomWalk
    draw: Draw


class ParticleSampler(Sampler[State]):
    """Proposes parameters by a random walk, and all else by a particle filter given them."""

    releases_gil = False

    def __init__(self, problem: Problem, method: ParticleMH) -> None:
        self.setup = Setup(problem, method.guide, method.engine, method.parameters)
        self.parameters = self.setup.pinned
        self.pilot = Setup(
            problem.part(self.parameters, problem.evidence), method.guide, method.engine
        )
        self.setup.forget_past()
        is_fused = self.setup.engine == "compiled" and any(
            line.form for line in self.setup.lines.values()
        )
        self.particles = method.particles or (LEAST_PARTICLES if is_fused else PARTICLES)
        self.columns = self.setup.layout.columns
        self.warmup = 300 if self.parameters else 10
        self.updates_per_draw = self.particles * len(problem.models)
        name = "pmmh" if self.parameters else "pimh"
        reason = f"a filter of {self.particles:,} particles for each draw"
        self.plan = (PlanStep(name, self.setup.engine, "the whole model", reason),)

    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> State:
        for _ in range(START_TRIES):
            pilot = _filtered(self.pilot, PILOT, rng, {}) if self.parameters else None
            start = {} if pilot is None else self._values(pilot)
            if (pilot or not self.parameters) and (draw := self._filter(rng, start)):
                return State(rng, RandomWalk(start, warmup), draw)
        raise extinction(self.setup.problem, START_TRIES * self.particles)

    def advance(self, state: State, n: int) -> Batch:
        return join([self._step(state) for _ in range(n)])

    def _step(self, state: State) -> Batch:
        values, log_slope = state.walk.propose(state.rng)
        old, new = state.draw, self._filter(state.rng, values)
        if new is None or new.order != old.order:  # a point mass outweighs a density
            rate = float(new is not None and new.order < old.order)
        else:
            rate = math.exp(min(0.0, new.log_evidence - old.log_evidence + log_slope))
        accepted = state.rng.random() < rate
        state.walk.settle(accepted, rate)
        state.draw = new if new and accepted else old
        found = new.log_evidence if new and new.order == state.draw.order else -math.inf
        offered = state.walk.log_density
        stats = {"acceptance_rate": rate, "lp": state.draw.log_evidence}
        stats["log_weight"] = math.nan if offered is None else found - offered
        return Batch(state.draw.batch.blocks, {key: np.array([x]) for key, x in stats.items()})

    def _filter(self, rng: np.random.Generator, values: Values) -> Draw | None:
        return _filtered(self.setup, self.particles, rng, values)

    def _values(self, draw: Draw) -> Values:
        trace = Trace(self.pilot.layout.columns, [draw.batch])
        return {model: trace.values(model)[0, 0] for model in self.parameters}


def _filtered(setup: Setup, size: int, rng: np.random.Generator, values: Values) -> Draw | None:
    """Run a filter with the parameters held, and pick a particle by its weight."""
    population = Population(setup, size, FastGenerator(rng.bit_generator), values)
    rows, log_weights, order = sequential(population, moves=0).survivors()
    if not len(rows):
        return None
    population.crowd.check(rows)
    at = np.argmax(log_weights + rng.gumbel(size=len(rows)))
    blocks = setup.layout.blocks(population.crowd.report(rows[at : at + 1]), 1)
    log_evidence = float(np.logaddexp.reduce(log_weights) - math.log(size))
    return Draw(Batch(tuple(block.copy() for block in blocks), {}), log_evidence, order)


class ParticleMH:
    """A `method=` for `ppl.sample`: particle marginal MH, or with no `parameters` independent MH.

    >>> from ppl.inference import ParticleMH
    >>> x = ppl.Normal(0, 1)
    >>> _ = ppl.Normal(x, 1).condition(2)
    >>> round(ppl.sample(x, method=ParticleMH(particles=20), draws=50, seed=1).mean(x))
    1
    """

    def __init__(
        self,
        parameters: Iterable[Any] = (),
        particles: int | None = None,
        guide: Any = None,
        engine: str = "auto",
    ) -> None:
        single = isinstance(parameters, Model | str)
        self.parameters = [parameters] if single else list(parameters)
        self.particles = None if particles is None else count("particles", particles)
        self.guide, self.engine = guide, engine

    def sampler(self, problem: Problem) -> ParticleSampler:
        """The sampler for a problem."""
        return ParticleSampler(problem, self)


def _with_evidence(post: Posterior) -> Posterior:
    """Each proposal that did not depend on the state is an importance sample."""
    logs = post.trace.stat("log_weight")
    logs = logs[~np.isnan(logs)]
    if len(logs) > 1 and (top := logs.max()) > -math.inf:
        weights = np.exp(logs - top)
        post.log_evidence = float(top + math.log(weights.mean()))
        post.log_evidence_error = float(weights.std(ddof=1) / weights.mean() / len(logs) ** 0.5)
    return post


def pimh(
    *models: Any,
    particles: int | None = None,
    guide: Any = None,
    engine: str = "auto",
    **options: Any,
) -> Posterior:
    """Particle independent Metropolis-Hastings. The other arguments are as for `ppl.sample`.

    >>> x = ppl.Normal(0, 1)
    >>> _ = ppl.Normal(x, 1).condition(2)
    >>> round(ppl.inference.pimh(x, particles=20, draws=50, seed=1).mean(x))
    1
    """
    method = ParticleMH((), particles, guide, engine)
    return _with_evidence(sample(*models, method=method, **options))


def pmmh(
    *models: Any,
    parameters: Iterable[Any],
    particles: int | None = None,
    guide: Any = None,
    engine: str = "auto",
    **options: Any,
) -> Posterior:
    """Particle marginal Metropolis-Hastings: a random walk on `parameters`, a filter on the rest.

    The result has a log evidence if all the parameters are continuous.

    >>> drift = ppl.Normal(0, 1)
    >>> _ = ppl.Normal(ppl.Normal(drift, 1), 1).condition(3)
    >>> post = ppl.inference.pmmh(drift, parameters=[drift], draws=200, warmup=50, seed=1)
    >>> round(post.mean(drift))
    1
    """
    method = ParticleMH(parameters, particles, guide, engine)
    return _with_evidence(sample(*models, method=method, **options))
