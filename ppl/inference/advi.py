"""`advi`: a normal approximation to the posterior, with a check of its quality."""

from typing import Any

from ppl.inference.asking import restarting
from ppl.inference.posterior import Posterior
from ppl.inference.seeds import Seed
from ppl.structure.problem import Problem


def advi(
    *models: Any,
    family: str = "meanfield",
    seed: Seed = None,
    evidence: str | None = None,
    **named: Any,
) -> Posterior:
    """Fit a normal distribution to the posterior, in unconstrained coordinates.

    `family` is "meanfield" (independent coordinates) or "fullrank". The result has `elbo`, the
    evidence lower bound at each step, and `pareto_k`. It is `converged` if that is at most 0.7, or
    if its importance weights are nearly even; and never if the posterior has separate modes.

    >>> mean = ppl.Normal(0, 1)
    >>> _ = ppl.Normal(mean, 1).condition(2.0)
    >>> post = ppl.advi(mean, seed=1)
    >>> post.converged, round(post.mean(mean), 1), round(post.std(mean), 1)
    (True, 1.0, 0.7)
    """
    from ppl.inference.continuous.fitting import fit

    problem = Problem.of(models, named, evidence=evidence)
    return restarting(lambda problem: fit(problem, family, seed), problem)
