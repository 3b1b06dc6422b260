"""`smc`: sequential Monte Carlo, which takes the evidence a piece at a time."""

from concurrent.futures import Executor
from functools import partial
from typing import Any

from ppl.inference.asking import count
from ppl.inference.particles.population import Population
from ppl.inference.particles.runs import Runs
from ppl.inference.posterior import Posterior
from ppl.inference.seeds import Seed, seed_sequence
from ppl.structure.problem import Problem

MAX_RUNS = 4096


def sequential(population: Population, moves: int | None = None) -> Population:
    """Take a population through its evidence, resampling when half of it is effective.

    With `moves=0` this is a plain particle filter, whose evidence estimate is unbiased.

    >>> from ppl.inference import Population, sequential
    >>> coin = ppl.Flip(0.5)
    >>> _ = coin.condition(True)
    >>> round(sequential(Population.of(coin)).log_evidence, 3)
    -0.693
    """
    while not population.finished:
        if population.ess < population.size / 2:
            population.resample()
            if moves or (moves is None and population.lingers):
                population.move(moves)
        if not moves:
            population.hurry()
        population.advance()
        if moves != 0 and population.is_sharp:
            population.temper(moves)
    return population


def smc(
    *models: Any,
    particles: int | None = None,
    moves: int | None = None,
    runs: int = 1,
    seed: Seed = None,
    guide: Any = None,
    engine: str = "auto",
    executor: Executor | None = None,
    evidence: str | None = None,
    progress: bool | None = None,
    **named: Any,
) -> Posterior:
    """Weighted particles that meet the evidence in order, and the log evidence with its error.

    By default there are enough particles for an ESS of 1,000, up to a cap. They are moved by
    Metropolis-Hastings where the model has lasting parameters, and a sharp piece of evidence is
    tempered; `moves` sets the rounds of moves after each resampling, and 0 turns both off.
    Several independent `runs` are pooled, and may share an `executor`. Ctrl-C returns the runs
    that have finished, marked `partial`.

    >>> mean = ppl.Normal(0, 100)
    >>> _ = ppl.Normal(mean, 1).condition([4.8, 5.1, 5.0, 5.1])
    >>> post = ppl.smc(mean, seed=1)
    >>> post.converged, round(post.mean(mean), 1)
    (True, 5.0)
    """
    size = None if particles is None else count("particles", particles)
    rounds = None if moves is None else count("moves", moves, 0)
    options: dict[str, Any] = {"guide": guide, "engine": engine, "executor": executor}
    options["progress"] = progress
    problem = Problem.of(models, named, evidence)
    return run_smc(problem, size, seed, rounds, count("runs", runs, 1, MAX_RUNS), **options)


def run_smc(
    problem: Problem,
    particles: int | None = None,
    seed: Seed = None,
    moves: int | None = None,
    runs: int = 1,
    **options: Any,
) -> Posterior:
    """`smc`, for a problem. The result's `stage_ess` has the ESS after each piece of evidence."""
    algorithm = partial(sequential, moves=moves)
    root = seed_sequence(seed)
    return Runs("smc", algorithm, particles, runs, root, moves != 0, **options).on(problem)
