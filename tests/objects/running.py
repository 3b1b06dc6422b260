"""Runs the object engine in this process, and compares its draws with known means."""

import math

import numpy as np

from ppl.inference.mh import MHSampler
from ppl.inference.trace import Trace
from ppl.objects.forward import Forward
from ppl.structure.problem import Problem
from tests.cases import SIGMAS, effective_size


def start(*models, warmup=0, seed=1, **options):
    sampler = MHSampler(Problem.of(models), **options)
    return sampler, sampler.init(np.random.default_rng(seed), warmup)


def draws(*models, n=1_500, warmup=200, chains=2, **options):
    """Each model's draws, shaped (chain, draw, ...)."""
    sampler = MHSampler(Problem.of(models), **options)
    batches = []
    for seed in range(chains):
        state = sampler.init(np.random.default_rng(seed), warmup)
        sampler.advance(state, warmup)
        batches.append(sampler.advance(state, n))
    trace = Trace(sampler.columns, batches)
    return [trace.values(model) for model in models]


def assert_mean(x, mean, least_ess=100):
    x = np.asarray(x, float)
    if np.ptp(x) == 0:
        assert abs(x.flat[0] - mean) < max(1e-9, 8 / x.size), (x.flat[0], mean)
        return
    ess = effective_size(x)
    assert ess > least_ess
    assert abs(x.mean() - mean) < SIGMAS * x.std() / math.sqrt(ess), (x.mean(), mean, ess)


def weighted(*models, n=1_500, guide=None, evidence=None):
    """The weights of forward draws, and each model's values in those that have weight."""
    forward = Forward(Problem.of(models, evidence=evidence), np.random.default_rng(1), guide)
    runs = [forward.run() for _ in range(n)]
    lowest = min(particle.order for particle, row in runs if row is not None)
    live = [(p, row) for p, row in runs if row is not None and p.order == lowest]
    weights = np.exp([p.log_weight for p, _ in live] + [-math.inf] * (n - len(live)))
    return weights, [[row[at] for _, row in live] for at in range(len(models))]


def assert_weighted(weights, values, mean, evidence=None):
    if evidence is not None:
        error = weights.std() / math.sqrt(len(weights))
        assert abs(weights.mean() - evidence) <= SIGMAS * error + 1e-6 * evidence
    shares = weights[: len(values)] / weights.sum()
    estimate = shares @ np.asarray(values, float)
    error = math.sqrt(np.sum((shares * (np.asarray(values, float) - estimate)) ** 2))
    assert abs(estimate - mean) <= SIGMAS * error + 1e-6, (estimate, mean)
