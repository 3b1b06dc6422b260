"""Posteriors that lie where draws from the prior do not go, though the weights look even."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import ppl
from ppl import Flip, If, Normal, Uniform
from ppl.inference import Population
from ppl.inference.particles.bounds import Bounds
from ppl.inference.particles.script import Script
from ppl.structure.problem import Problem

# Each gives an event, its posterior probability, and the evidence.


def rare_branch():
    rare = Flip(1e-7)
    If(rare, Uniform(10, 11), Uniform(0, 1)).constrain(lambda v: 1e7 if v > 5 else 1.0)
    return rare, 0.5, 2.0


def rare_cause():
    rare = Flip(1e-9)
    Normal(If(rare, 7.0, 0.0) + Normal(0, 0.01), 1).condition(6.5)
    odds = [p * stats.norm.pdf(6.5, m, math.hypot(1, 0.01)) for p, m in [(1e-9, 7), (1, 0)]]
    return rare, odds[0] / sum(odds), sum(odds)


def narrow_peak():
    x = Uniform(0, 1)
    x.constrain(lambda v: 1 + 1e7 * math.exp(-0.5 * ((v - 0.3) / 1e-7) ** 2))
    peak = math.sqrt(2 * math.pi)
    return abs(x - 0.3) < 1e-5, peak / (1 + peak), 1 + peak


def narrow_step():
    x = Normal(0, 1)
    x.constrain(lambda v: 1e6 if abs(v - 1) < 1e-6 else 1.0)
    step = 2 * stats.norm.pdf(1)
    return abs(x - 1) < 1e-6, step / (1 + step), 1 + step


def rising_tail():
    x = Normal(0, 1)
    x.constrain(lambda v: 1 + np.exp(10 * v - 50))
    return x > 5, 0.5, 2.0


def far_count():
    n = ppl.Poisson(2)
    (n + Uniform(0, 0.5)).constrain(lambda v: 1e8 if v >= 15 else 1.0)
    far = 1e8 * stats.poisson.sf(14, 2)
    return n >= 15, far / (1 + far), 1 + far


def outliers():
    x, data = Normal(0, 1), np.array([5.9, 6.0, 6.1])
    ppl.Mixture([0.5, 0.5], [Normal(x, 0.1), Normal(0, 100)]).condition(data)
    grid = np.linspace(-8, 9, 17_001)
    each = stats.norm.pdf(data, grid[:, None], 0.1) + stats.norm.pdf(data, 0, 100)
    mass = (each / 2).prod(axis=1) * stats.norm.pdf(grid) * 1e-3
    return x > 4, mass[grid > 4].sum() / mass.sum(), mass.sum()


HIDDEN = [rare_branch, rare_cause, narrow_peak, narrow_step, rising_tail, far_count, outliers]


@pytest.mark.parametrize("method", [ppl.sample, ppl.importance, ppl.smc])
@pytest.mark.parametrize("build", HIDDEN)
def test_hidden_weight_is_found(build, method):
    event, chance, evidence = build()
    post = method(event, seed=1)
    assert post.converged
    assert post.prob(event) == pytest.approx(chance, abs=4 * math.sqrt(0.25 / 1000))
    if method is not ppl.sample:
        assert abs(post.log_evidence - math.log(evidence)) < 4 * post.log_evidence_error + 0.01


@pytest.mark.parametrize("options", [{"guide": {}}, {"engine": "objects"}])
@pytest.mark.parametrize("build", [rare_branch, narrow_peak])
def test_a_run_that_takes_no_detours_is_not_trusted(build, options):
    event, _, evidence = build()
    post = ppl.importance(event, draws=1500, seed=1, **options)
    assert "did not go" in post.verdict.text and not post.converged
    assert post.log_evidence_error > math.log(evidence) / 2


def test_a_guide_that_misses_a_mode_is_not_trusted():
    Normal((x := Normal(0, 3)) ** 2, 0.5).condition(9)
    assert "did not go" in ppl.importance(x, guide={x: Normal(3, 0.12)}, seed=1).verdict.text


def test_ordinary_evidence_takes_no_detours():
    Normal(x := Normal(0, 1), 0.5).condition([1.0, 0.4])
    assert "detours" not in ppl.importance(x, seed=1).plan[0].reason


STEPS = [
    *(np.add, np.subtract, np.multiply, np.divide, np.maximum, np.logaddexp),
    lambda a, b: abs(a) ** b,
    lambda a, b: a**3 - b**2,
    lambda a, b: np.sin(a) + np.tanh(b),
    lambda a, b: If(a < b, a, -b),
    lambda a, b: Uniform(a - 1, abs(b) + abs(a)),
    lambda a, b: np.sum(np.array([1.0, -2.0]) * a + b),
    lambda a, b: np.stack([a, b])[ppl.Select([1, 1])],
]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9)), max_size=4)
)
def test_weights_stay_within_their_bounds(steps):
    with ppl.Universe():
        made = [Uniform(-1, 2), Uniform(0.5, 1.5), ppl.Beta(2, 2)]
        for step, a, b in steps:
            made.append(step(made[a % len(made)], made[b % len(made)]))
        np.clip(made[-1], -50, 50).log_constrain(lambda v: v)
        Normal(np.tanh(made[-2]), made[1]).condition([0.2, 3.0])
        low, high = Bounds(Script.of(Problem.of([made[-1]], evidence="all"))).log_weight()
        population = Population.of(made[-1], particles=300, seed=1, guide={}, evidence="all")
        logs = population.swarm().log_weights
    assert -math.inf < low - 1e-9 <= logs.min() and logs.max() <= high + 1e-9 < math.inf
