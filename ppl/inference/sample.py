"""`sample`: Markov chains, run until they can be trusted."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl.inference import planner
from ppl.inference.asking import count, restarting
from ppl.inference.chains import Walker
from ppl.inference.conflict import naming_conflict
from ppl.inference.ensemble import Ensemble
from ppl.inference.executors import WorkerLost, check_executor
from ppl.inference.latents import with_latents
from ppl.inference.posterior import Posterior
from ppl.inference.progress import Progress
from ppl.inference.schedule import run_for, run_until_converged
from ppl.inference.seeds import Seed, chain_generators, seed_sequence
from ppl.inference.trace import Trace
from ppl.inference.verdict import Verdict, judge
from ppl.structure.looped import Looped
from ppl.structure.problem import Problem

MAX_CHAINS = 4096


def sample(
    *models: Any,
    method: Any = "auto",
    draws: int | None = None,
    warmup: int | None = None,
    chains: int = 4,
    seed: Seed = None,
    executor: Executor | None = None,
    evidence: Any = None,
    step_size: float | None = None,
    target_accept: float | None = None,
    max_depth: int | None = None,
    progress: bool | None = None,
    **named: Any,
) -> Posterior:
    """Draw from the posterior of models, given by position, by keyword or inside objects.

    `draws` is per chain. By default the chains run until R-hat is at most 1.01 and bulk and tail
    ESS at least 1,000, with no divergences, or until a cap; see the result's `verdict`. `method` is
    "auto", "mh", "gibbs", "metropolis", "hmc" or "nuts". One `seed` gives the same draws on any
    `executor`. Ctrl-C returns the draws so far, marked `partial`.

    >>> bias = ppl.Beta(2, 2)
    >>> _ = ppl.Binomial(100, bias).condition(81)
    >>> post = ppl.sample(bias, seed=1)
    >>> post.converged, round(post.mean(bias), 1)
    (True, 0.8)
    """
    check_executor(executor)
    settings = Settings(
        method,
        {"step_size": step_size, "target_accept": target_accept, "max_depth": max_depth},
        None if draws is None else count("draws", draws, 1),
        None if warmup is None else count("warmup", warmup, 0),
        count("chains", chains, 1, MAX_CHAINS),
        seed_sequence(seed),
        executor,
        progress,
    )
    problem = Looped.of(models, named, evidence=evidence)
    problem = with_latents(problem, later_gaps=True)
    return restarting(settings.run, problem, lambda here: replace(settings, executor=here).run)


@dataclass(frozen=True)
class Settings:
    """How a run was asked for, which is enough to make it again."""

    method: Any
    options: dict[str, Any]
    draws: int | None
    warmup: int | None
    chains: int
    seed: np.random.SeedSequence
    executor: Executor | None
    progress: bool | None

    def run(self, problem: Problem) -> Posterior:
        with naming_conflict(problem):
            sampler = planner.plan(problem, self.method, **self.options)
            warmup = sampler.warmup if self.warmup is None else self.warmup
            generators = chain_generators(self.seed, self.chains)
            starts = zip(generators, sampler.init_all(generators), strict=True)
            walkers = [Walker(sampler, rng, warmup, state) for rng, state in starts]

            def result(trace: Trace, **extras: Any) -> Posterior:
                extras |= {"independent": sampler.independent, "replay": self._replay}
                return Posterior(problem, trace, sampler.plan, **extras)

            bar = Progress(self.progress)
            size = len(problem.evidence if isinstance(problem, Looped) else problem.models)
            with Ensemble(walkers, self.executor, bar, size) as ensemble:
                try:
                    return self._finish(problem, ensemble, result)
                except KeyboardInterrupt:
                    if (partial := _salvage(ensemble, result, "Interrupted")) is None:
                        raise
                    return partial
                except WorkerLost as error:
                    error.posterior = _salvage(ensemble, result, "A worker was lost", True)
                    raise

    def _finish(
        self, problem: Problem, ensemble: Ensemble, result: Callable[..., Posterior]
    ) -> Posterior:
        if self.draws is not None:
            return result(run_for(ensemble, self.draws))

        def check(trace: Trace, after: Verdict) -> Verdict:
            return judge(trace, problem.names, problem.is_fixed, after=after)

        trace, verdict, remarks = run_until_converged(ensemble, check)
        return result(trace, verdict=verdict, remarks=remarks)

    def _replay(self, problem: Problem) -> Trace:
        (problem.rolled if isinstance(problem, Looped) else problem).graph.repeating = True
        return replace(self, executor=None).run(problem).trace


def _salvage(
    ensemble: Ensemble, result: Callable[..., Posterior], cause: str, drop_laggards: bool = False
) -> Posterior | None:
    trace, warm = ensemble.salvage(drop_laggards)
    if trace is None:
        return None
    size = f"{trace.draws:,} draws in each of {trace.chains} of {len(ensemble.chains)} chains"
    if warm:
        return result(trace, partial=True, remarks=[f"{cause}, with {size}."])
    verdict = Verdict(False, "not converged: these are warm-up draws")
    return result(trace, partial=True, verdict=verdict, remarks=[f"{cause}, with {size}."])
