"""`most_probable`: the joint mode of the posterior."""

from typing import Any

import numpy as np

from ppl.inference.asking import restarting
from ppl.inference.conflict import naming_conflict
from ppl.inference.latents import with_latents
from ppl.inference.posterior import Posterior
from ppl.inference.sampler import PlanStep
from ppl.inference.seeds import Seed, chain_generators
from ppl.inference.trace import Trace
from ppl.inference.verdict import Verdict
from ppl.model.distribution import Distribution
from ppl.structure.draws import Batch
from ppl.structure.problem import Problem


def most_probable(
    *models: Any, seed: Seed = 0, evidence: str | None = None, **named: Any
) -> Posterior:
    """The most probable joint state of all unobserved models, as a posterior with that one draw.

    Densities are those of the models' own values, with no Jacobians. Finite models are solved
    exactly. For others the search is local, from several starts that `seed` scatters.

    >>> bias = ppl.Beta(2, 2)
    >>> _ = ppl.Binomial(8, bias).condition(6)
    >>> round(ppl.most_probable(bias).mean(bias), 4)
    0.7
    """
    problem = Problem.of(models, named, evidence=evidence)
    return restarting(lambda problem: find_mode(problem, seed), problem)


def find_mode(problem: Problem, seed: Seed = 0) -> Posterior:
    """`most_probable` on a frozen problem."""
    domains = problem.graph.domains
    if any(isinstance(m, Distribution) and domains[m] is None for m in problem.models):
        with naming_conflict(problem):
            return search(with_latents(problem), seed)
    return solve_finite(problem)


def solve_finite(problem: Problem) -> Posterior:
    from ppl.inference.exact import best_state

    return best_state(problem)


def search(problem: Problem, seed: Seed) -> Posterior:
    """The mode of a problem that may need a tape."""
    from ppl.inference.continuous.lowering import lower_for
    from ppl.inference.continuous.summit import find_summit

    density = lower_for("most_probable", problem, sum_out=False, jacobian=False)
    if density.tape is None:
        return solve_finite(problem)
    posterior = lower_for("most_probable", problem, sum_out=False)
    summit = find_summit(posterior, density, *chain_generators(seed, 1))
    integers = summit.integers[None] if len(summit.integers) else None
    batch = Batch(density.read(summit.position[None], integers), {"lp": np.array([summit.lp])})
    found = f"{summit.agreeing} of {summit.starts} starts"
    return Posterior(
        problem,
        Trace(density.columns, [batch]),
        [PlanStep("mode", "compiled", "all values", "a local search from several starts")],
        independent=True,
        verdict=Verdict(summit.agreeing > 1, f"the highest mode found, reached from {found}"),
        details={"log_density": summit.lp},
    )
