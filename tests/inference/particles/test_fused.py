"""Stages that run in one kernel agree with those that run a model at a time."""

import math

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import Normal
from ppl.inference import sequential
from ppl.inference.particles import limits, lines, population
from ppl.inference.particles.noise import FastGenerator
from ppl.inference.particles.setup import Setup
from ppl.structure.problem import Problem
from tests.inference.particles.test_weighing import has_evidence

STEPS = 40
TURN = np.array([[0.5, 0.3, 0], [0, 0.6, -0.2], [0.1, 0, 0.4]])
# The next state, the reading, its value, and whether most stages run fused.
FILTERS = {
    "linear": (lambda x: Normal(0.9 * x, 1), lambda x: Normal(x, 1), 0.7, True),
    "volatility": (lambda x: Normal(0.9 * x, 1), lambda x: Normal(0, np.exp(x / 4)), 0.7, True),
    "counts": (lambda x: 0.5 * x + ppl.Uniform(0, 2), lambda x: ppl.Poisson(x**2), 3, True),
    "two draws": (
        lambda x: Normal(np.sin(x), ppl.LogNormal(-1, 0.3)) + Normal(0, 0.5),
        lambda x: ppl.StudentT(4, x, 1),
        1,
        True,
    ),
    "added noise": (lambda x: 0.9 * x + Normal(0, 1), lambda x: x - ppl.Laplace(0.3, 1), 0.7, True),
    "added walls": (lambda x: Normal(0.5 * x, 1), lambda x: ppl.Uniform(-2, 3) + x, 0.7, False),
    "heavy": (lambda x: ppl.StudentT(3, 0.5 * x, 1), lambda x: Normal(x, 1), 1.5, True),
    "correlated": (
        lambda x: ppl.MultivariateNormal(TURN @ (x + np.ones(3)), TURN @ TURN.T),
        lambda x: ppl.MultivariateNormal(x[1:], cholesky=[[1, 0], [0.8, 0.7]]),
        np.array([0.7, -0.2]),
        True,
    ),
    "coins": (lambda x: Normal(0.5 * x, 1), lambda x: ppl.Flip(logit=x), True, True),
    "walls": (lambda x: Normal(0.5 * x, 1), lambda x: ppl.Uniform(x - 3, x + 3), 0.7, False),
    "gamma": (lambda x: 0.5 * x + ppl.Gamma(2, 2), lambda x: Normal(x, 1), 2.0, False),
    "vector": (
        lambda x: Normal(TURN @ (x + np.ones(3)), [1, 0.5, 0.2]),
        lambda x: Normal(x[1:], 1),
        np.array([0.7, -0.2]),
        True,
    ),
    "stacked": (
        lambda x: Normal(np.tanh(x), 1, shape=2),
        lambda x: ppl.Poisson(np.exp([x[1], x.sum() / 3, x @ np.array([0.5, -0.2])])),
        np.array([1, 0, 2]),
        True,
    ),
    "weights": (lambda x: Normal(0.5 * x, 1, shape=2), lambda x: ppl.Select(np.exp(x)), 1, False),
    "vector walls": (
        lambda x: Normal(0.5 * x, 1, shape=2),
        lambda x: ppl.Uniform(x - 3, x + 3),
        np.array([0.7, 0.1]),
        False,
    ),
}


def build(step, reading, y):
    x = 0.0
    for _ in range(STEPS):
        reading(x := step(x)).condition(y)
    return x


@pytest.mark.parametrize("name", FILTERS)
def test_a_fused_filter_agrees_with_the_plain_one(name, monkeypatch):
    x, calls, run = build(*FILTERS[name][:3]), [], population.Population.advance
    monkeypatch.setattr(population.Population, "advance", lambda p: calls.append(1) or run(p))
    fast = ppl.smc(x, particles=20_001, moves=0, seed=1)
    assert (len(calls) < 12) == FILTERS[name][3] and len(fast.stage_ess) == STEPS
    monkeypatch.setattr(population.Population, "hurry", lambda p: None)
    in_turn = ppl.smc(x, particles=20_001, moves=0, seed=1)
    assert in_turn.log_evidence == pytest.approx(fast.log_evidence, abs=1e-10)
    assert (in_turn.draws(x) == fast.draws(x)).all()
    monkeypatch.setattr(lines, "LEAST_REPEATS", math.inf)
    plain = ppl.smc(x, particles=20_001, moves=0, seed=2)
    error = math.hypot(fast.log_evidence_error, plain.log_evidence_error)
    assert abs(fast.log_evidence - plain.log_evidence) < 4.5 * error
    error = plain.std(x) * math.sqrt(1 / fast.effective_draws + 1 / plain.effective_draws)
    assert np.all(abs(fast.mean(x) - plain.mean(x)) < 4.5 * error)


def test_large_batches_of_t_draws_have_its_distribution():
    draws = FastGenerator(np.random.PCG64(1)).standard_t(1.5, (50_000,))
    assert stats.kstest(draws, stats.t(1.5).cdf).pvalue > 1e-3


def three_regimes(x):
    return ppl.Chain(ppl.Select([1, 1, 1]), lambda k: Normal(x, 1 + k))


@pytest.mark.parametrize(
    ("step", "sensors"),
    [
        (lambda x: x + Normal(0, 1), 1),
        (lambda x: ppl.Chain(x, lambda before: Normal(before, 1)), 1),
        (three_regimes, 1),
        (lambda x: Normal(x, 1), 4),
    ],
)
def test_the_state_of_a_filter_is_not_taken_for_a_lasting_parameter(step, sensors):
    x = Normal(0, 1)
    for _ in range(STEPS):
        x = step(x)
        for _ in range(sensors):
            Normal(x, 2).condition(0.5)
    assert not population.Population.of(x, particles=10).lingers
    spread = ppl.LogNormal(0, 1)
    for _ in range(STEPS):
        Normal(x := step(x), spread).condition(0.5)
    assert population.Population.of(x, particles=10).lingers


def test_a_bad_parameter_in_a_fused_stage_is_raised():
    x = 0.0
    for t in range(STEPS):
        x = Normal(0.5 * x, 1)
        Normal(0, x + (100 if t < STEPS - 1 else -100)).condition(0.5)
    with pytest.raises(ppl.BadValue, match="sd must be positive"):
        ppl.smc(x, seed=1)


def test_a_value_inside_a_fused_stage_can_be_asked_for_later():
    x = 0.0
    for _ in range(STEPS):
        scaled = 2 * (x := Normal(0.5 * x, 1))
        Normal(scaled, 2).condition(0.5)
    post = ppl.smc(x, scaled, seed=1)
    np.testing.assert_allclose(post.draws(scaled), 2 * post.draws(x))
    assert ppl.smc(x, seed=1).log_evidence == post.log_evidence
    np.testing.assert_allclose(ppl.smc(after=3 * x, seed=1).draws("after"), 3 * post.draws(x))


def test_a_filter_of_vectors_is_not_charged_for_those_that_it_lets_go(monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 300_000)
    x = build(lambda x: Normal(0.5 * x, 1, shape=8), lambda x: Normal(x[0], 1), 0.5)
    assert ppl.smc(x, particles=1000, seed=1).stage_ess.shape == (STEPS,)


def test_pinned_parameters_reach_a_fused_filter(monkeypatch):
    keep, log_sd, x = ppl.Uniform(0, 1), Normal(0, 1), 0.0
    sd, data = np.exp(log_sd), np.sin(np.arange(STEPS))
    for y in data:
        x = Normal(keep * x, sd)
        Normal(x, 2 * keep).condition(y)
    calls, run = [], population.Population.advance
    monkeypatch.setattr(population.Population, "advance", lambda p: calls.append(1) or run(p))
    setup = Setup(Problem.of([keep, sd, x]), pinned=[keep, log_sd])
    setup.forget_past()
    pins, rng = {keep: 0.7, log_sd: -0.5}, FastGenerator(np.random.PCG64(1))
    post = sequential(population.Population(setup, 20_000, rng, pins), moves=0).posterior()
    spread = np.tril(0.7 ** np.subtract.outer(range(STEPS), range(STEPS))) * math.exp(-0.5)
    joint = stats.multivariate_normal(cov=spread @ spread.T + 1.4**2 * np.eye(STEPS))
    has_evidence(post, joint.logpdf(data) + stats.norm.logpdf(-0.5))
    assert len(calls) < 5 and post.mean(sd) == pytest.approx(math.exp(-0.5))
