"""`importance`: forward samples, weighted by the evidence."""

from concurrent.futures import Executor
from typing import Any

from ppl.inference.asking import count
from ppl.inference.particles.population import Population
from ppl.inference.particles.runs import Runs
from ppl.inference.posterior import Posterior
from ppl.inference.seeds import Seed, seed_sequence
from ppl.structure.problem import Problem


def importance(
    *models: Any,
    draws: int | None = None,
    seed: Seed = None,
    guide: Any = None,
    engine: str = "auto",
    executor: Executor | None = None,
    evidence: str | None = None,
    progress: bool | None = None,
    **named: Any,
) -> Posterior:
    """Weighted draws from the prior or a guide, and the log evidence with its error.

    By default there are enough draws for an ESS of 1,000, up to a cap. `guide` maps some of the
    model's distributions to others to draw from; it is checked against the model first.
    Ctrl-C returns the draws so far, marked `partial`.

    >>> mean = ppl.Normal(0, 10)
    >>> _ = ppl.Normal(mean, 1).condition(3)
    >>> post = ppl.importance(mean, guide={mean: ppl.Normal(3, 1.2)}, seed=1)
    >>> round(post.mean(mean)), round(post.log_evidence, 1)
    (3, -3.3)
    """
    size = None if draws is None else count("draws", draws)
    problem = Problem.of(models, named, evidence)
    options = {"guide": guide, "engine": engine, "executor": executor, "progress": progress}
    return weigh(problem, size, seed, **options)


def weigh(
    problem: Problem, draws: int | None = None, seed: Seed = None, **options: Any
) -> Posterior:
    """`importance`, for a problem."""
    runs = Runs("importance", Population.complete, draws, None, seed_sequence(seed), **options)
    return runs.on(problem)
