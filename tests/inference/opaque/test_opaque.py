"""A function that cannot be traced is called from Python, and the rest stays compiled."""

import math
import pickle
import random

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import Apply, HalfNormal, Normal
from ppl.inference.planner import plan
from ppl.structure.problem import Problem

rng = np.random.default_rng(0)


def hidden(f):
    """The same function, which no trace can follow."""
    return lambda *args: f(*pickle.loads(pickle.dumps(args)))


def sampled(*models, **options):
    post = ppl.sample(*models, seed=1, **options)
    assert post.plan[0].method == "metropolis in Python"
    return post


def assert_near(post, model, mean, sd):
    """Within 4.5 standard errors, at the ESS of 1,000 that convergence takes."""
    assert post.converged
    assert np.all(np.abs(post.mean(model) - mean) < 4.5 * sd / math.sqrt(1000))
    assert np.all(np.abs(post.std(model) / sd - 1) < 0.15)


def moments(grid, weights):
    mean = np.average(grid, weights=weights)
    return mean, math.sqrt(np.average((grid - mean) ** 2, weights=weights))


def test_a_regression_with_one_hidden_coefficient_that_is_tied_to_the_others():
    X = rng.normal(20, 1, size=(300, 6))
    y = X @ np.arange(6) + rng.normal(size=300)
    first, beta = Normal(0, 3), Normal(0, 3, shape=5)
    Normal(Apply(first, hidden(lambda b: b * X[:, 0])) + X[:, 1:] @ beta, 1).condition(y)
    post = sampled(first, beta)
    cov = np.linalg.inv(X.T @ X + np.eye(6) / 9)
    mean, sd = cov @ X.T @ y, np.sqrt(np.diag(cov))
    assert post.plan[1].method == "nuts" and post.trace.draws <= 2000
    assert_near(post, first, mean[0], sd[0])
    assert_near(post, beta, mean[1:], sd[1:])


def test_a_function_with_steps():
    def doublings(rate):
        size, years = 1.0, 0
        while size < 2:
            size, years = size * (1 + rate), years + 1
        return years

    rate, shift = ppl.Uniform(0.02, 0.5), Normal(0, 1)
    Normal(Apply(rate, doublings) + shift, 0.5).condition(6.0)
    grid = np.linspace(0.02, 0.5, 20_001)
    weights = stats.norm.pdf(6, [doublings(r) for r in grid], math.hypot(1, 0.5))
    assert_near(sampled(rate), rate, *moments(grid, weights))


def test_modes_far_apart_get_their_shares():
    x = Normal(1, 3)
    Normal(Apply(x, hidden(abs)), 0.3).condition(4.0)
    grid = np.linspace(-8, 8, 8001)
    weights = stats.norm.pdf(grid, 1, 3) * stats.norm.pdf(4, abs(grid), 0.3)
    assert_near(sampled(x), x, *moments(grid, weights))


def test_calls_in_a_row_with_a_constraint_a_predicate_and_summed_choices():
    x, coin, noise = Normal(0, 1), ppl.Flip(0.3), Normal(0, 1)
    twice = Apply(Apply([x, x], hidden(lambda pair: (sum([*pair, 0.0]), 1.0)))[0], hidden(float))
    Normal(twice + 3 * coin + noise, 1).condition(2.0)
    x.constrain(hidden(lambda v: 1 + v * v))
    x.condition(hidden(lambda v: v > -0.5))
    grid = np.linspace(-0.5, 6, 8001)
    prior = stats.norm.pdf(grid) * (1 + grid**2)
    off, on = (stats.norm.pdf(2, 2 * grid + 3 * k, math.sqrt(2)) * prior for k in (0, 1))
    post, share = sampled(x, coin), 0.3 * on.sum() / (0.3 * on + 0.7 * off).sum()
    assert_near(post, x, *moments(grid, 0.7 * off + 0.3 * on))
    assert_near(post, coin, share, math.sqrt(share * (1 - share)))


def test_a_count_and_a_funnel_in_the_rest():
    x, count, scale = Normal(0, 1), ppl.Poisson(3), HalfNormal(1)
    effects = Normal(0, scale, shape=4)
    Normal(Apply(x, hidden(float)) + count + 0 * effects.sum(), 2).condition(6.0)
    post, counts = sampled(count, scale), np.arange(40)
    weights = stats.poisson.pmf(counts, 3) * stats.norm.pdf(6, counts, math.sqrt(5))
    assert_near(post, count, *moments(counts, weights))
    assert_near(post, scale, stats.halfnorm.mean(), stats.halfnorm.std())


@pytest.mark.parametrize("bad", [lambda: math.nan, lambda: {}[0]])
def test_a_function_that_fails_where_there_is_weight_is_named(bad):
    x = Normal(0, 1)
    result = Apply(x, hidden(lambda v: bad() if v > 2 else v), name="fragile")
    Normal(result, 3).condition(0.0)
    with pytest.raises(ppl.BadValue, match="fragile"):
        ppl.sample(x, seed=1)


def test_a_function_is_not_called_where_evidence_rules_its_argument_out():
    x = Normal(0, 1)
    (x * x * x > -1).condition(True)
    Normal(Apply(x, hidden(lambda v: math.sqrt(v + 1))), 3).condition(0.0)
    assert sampled(x, draws=200).draws(x).min() > -1


def test_a_result_that_changes_its_type_goes_to_the_object_engine():
    x = Normal(0, 1)
    label = Apply(x, hidden(lambda v: "high" if v > 2 else 0.0))
    Normal(Apply(label, hidden(lambda v: float(v == "high"))), 1).condition(0.0)
    assert ppl.sample(x, draws=300, seed=1).plan[0].method == "mh"


def test_a_function_with_its_own_randomness_is_refused():
    x = Normal(0, 1)
    Normal(Apply(x, hidden(lambda v: v + random.random())), 1).condition(0.0)
    with pytest.raises(ppl.ModelError, match="random"):
        ppl.sample(x)


def test_nuts_names_the_function():
    x = Normal(0, 1)
    Normal(Apply(x, hidden(float), name="black box"), 1).condition(0.0)
    with pytest.raises(ppl.Unsupported, match=r"black box.*no gradient"):
        ppl.sample(x, method="nuts")


def test_draws_do_not_depend_on_how_they_are_asked_for():
    x, other = Normal(0, 1), Normal(0, 1)
    Normal(Apply(x, hidden(float)) + other, 1).condition(0.0)
    sampler = plan(Problem.of([x, other]))
    whole, split = (sampler.init(np.random.default_rng(1), 60) for _ in range(2))
    parts = [sampler.advance(split, n).stats["lp"] for n in (7, 60, 13)]
    assert np.array_equal(sampler.advance(whole, 80).stats["lp"], np.concatenate(parts))


def test_a_function_of_a_choice_in_a_branch():
    x, k, coin = Normal(0, 1), ppl.Select([1, 2, 3]), ppl.Flip(0.5)
    Normal(ppl.If(coin, Apply(x, k, hidden(lambda x, k: x * k)), -x), 1).condition(2.0)
    grid = np.linspace(-6, 6, 2001)
    slopes = {0: 1, 1: 2, 2: 3, -1: 6}
    likelihood = sum(w * stats.norm.pdf(2, slope * grid) for slope, w in slopes.items())
    assert_near(sampled(x), x, *moments(grid, stats.norm.pdf(grid) * likelihood))


def test_a_function_is_not_called_where_its_branch_is_inactive():
    x = Normal(0.5, 1)
    Normal(ppl.If(x > 0, Apply(x, hidden(math.sqrt)), x), 1).condition(0.0)
    grid = np.linspace(-6, 6, 2001)
    means = np.where(grid > 0, np.sqrt(abs(grid)), grid)
    assert_near(sampled(x), x, *moments(grid, stats.norm.pdf(grid, 0.5) * stats.norm.pdf(means)))


def test_a_call_that_fails_only_where_a_coin_rules_it_out_is_no_error():
    x, coin = Normal(0.5, 1), ppl.Flip(0.5)
    Normal(ppl.If(coin, Apply(x, hidden(math.sqrt)), x), 1).condition(0.0)
    (~coin | (x > 0)).condition(True)
    assert ppl.sample(x, draws=100, seed=1).draws(x).min() < 0
