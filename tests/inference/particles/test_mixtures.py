"""Data that is passed through an `If` of arrays."""

import math

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import ppl
from ppl import Flip, If, Normal
from tests.inference.particles.test_weighing import close, has_evidence

GRID = (np.arange(400) + 0.5) / 400
METHODS = pytest.mark.parametrize("method", [ppl.importance, ppl.smc])


def over_grid(likelihoods):
    """The log evidence and the weights of an even grid, whose last axis runs over the data."""
    logs = np.log(likelihoods).sum(axis=-1)
    return logsumexp(logs) - math.log(logs.size), np.exp(logs - logsumexp(logs))


@METHODS
def test_zero_inflated_counts(method):
    data, share, rate = np.array([0, 0, 3, 2, 0, 1]), ppl.Beta(1, 1), ppl.Gamma(2, 1)
    If(absent := Flip(share, shape=6), 0, counts := ppl.Poisson(rate, shape=6)).condition(data)
    p, r = GRID[:, None, None], stats.gamma(2).ppf(GRID)[:, None]
    each = p * (data == 0) + (1 - p) * stats.poisson.pmf(data, r)
    evidence, weights = over_grid(each)
    post = method(share, absent, counts, seed=1)
    has_evidence(post, evidence)
    close(post, share, weights.sum(axis=1) @ GRID)
    close(post, absent, (weights[..., None] * p * (data == 0) / each).sum(axis=(0, 1)))
    assert (np.where(post.draws(absent), 0, post.draws(counts)) == data).all()


@METHODS
def test_three_normal_classes_with_a_gap_in_the_data(method):
    data, mean = np.random.default_rng(0).normal(2, 1.5, 30), ppl.Uniform(0, 5)
    rest = If(Flip(0.5, shape=31), Normal(0, 1, shape=31), Normal(4, 2, shape=31))
    (seen := If(Flip(0.6, shape=31), Normal(mean, 1, shape=31), rest)).condition([*data, None])
    others = 0.2 * stats.norm.pdf(data) + 0.2 * stats.norm.pdf(data, 4, 2)
    evidence, weights = over_grid(0.6 * stats.norm.pdf(data, 5 * GRID[:, None]) + others)
    post = method(mean, gap := seen[30], seed=1)
    has_evidence(post, evidence)
    close(post, mean, centre := 5 * weights @ GRID)
    close(post, gap, 0.6 * centre + 0.8)


@METHODS
def test_a_hurdle_outweighs_a_density(method):
    share = ppl.Beta(1, 1)
    If(Flip(share, shape=4), 0, Normal(0, 1, shape=4)).condition([0, 1.0, 0, 0])
    post = method(share, seed=1)
    has_evidence(post, math.log(1 / 20) + stats.norm.logpdf(1))
    close(post, share, 4 / 6)


@METHODS
def test_a_change_point_picks_the_sides(method):
    data, change = np.array([0.1, -0.4, 0.9, 1.2, 2.5, 1.8]), ppl.DiscreteUniform(0, 6)
    If(np.arange(6) < change, Normal(0, 1, shape=6), Normal(2, 1, shape=6)).condition(data)
    evidence, weights = over_grid(stats.norm.pdf(data, 2 * (np.arange(6) >= np.c_[:7])))
    post = method(change, seed=1)
    has_evidence(post, evidence)
    close(post, change, weights @ np.arange(7))


def test_moves_keep_the_coins_in_step_with_the_data():
    data, rate = np.tile([0, 0, 9, 12, 0, 10], 4), ppl.Uniform(0, 400)
    If(absent := Flip(0.3, shape=24), 0, ppl.Poisson(rate, shape=24)).condition(data)
    post = ppl.smc(rate, absent, particles=2000, guide={}, seed=1)
    assert "tempered" in str(post.plan) and not post.draws(absent)[..., data > 0].any()
    close(post, rate, (data.sum() + 1) / 12)


def test_a_side_that_depends_on_the_test_sees_its_draw():
    high = Flip(0.5, shape=2)
    If(high, Normal(3 * high, 1), Normal(high, 1)).condition([2.0, 1.0])
    odds = stats.norm.pdf([2, 1], 3) / stats.norm.pdf([2, 1])
    close(ppl.importance(high, seed=1), high, odds / (1 + odds))


def test_a_bad_parameter_of_a_side_is_raised():
    sd = Normal(1, 1)
    If(Flip(0.5, shape=2), 0, Normal(0, sd, shape=2)).condition([0, 1.0])
    with pytest.raises(ppl.BadValue, match="sd must be positive"):
        ppl.importance(sd, seed=1)


@pytest.mark.parametrize("stacked", [False, True])
def test_a_scale_does_not_stretch_the_point_masses(stacked):
    data, p = np.array([0, 2.0, 0, 1]), ppl.Beta(1, 1)
    if stacked:
        amounts = [If(Flip(p), 0.0, Normal(2, 1)) for _ in data]
    else:
        amounts = If(Flip(p, shape=4), 0.0, Normal(2, 1, shape=4))
    ((1 + 3 * p) * amounts).condition(data)
    share, scale = GRID[:, None], 1 + 3 * GRID[:, None]
    densities = (1 - share) * stats.norm.pdf(data, 2 * scale, scale)
    evidence, weights = over_grid(np.where(data == 0, share, densities))
    has_evidence(post := ppl.importance(p, seed=1), evidence)
    close(post, p, weights @ GRID)


@pytest.mark.parametrize(("data", "chance"), [([0.1, 2, -1, 1], 16 / 17), ([0, 2.0, 0, 1], 0)])
def test_a_whole_array_counts_as_many_densities_as_it_has_entries(data, chance):
    hurdle = If(Flip(0.5, shape=4), 0.0, Normal(0, 1, shape=4))
    If(is_plain := Flip(0.5), Normal(0, 1, shape=4), hurdle).condition(data)
    assert ppl.importance(is_plain, seed=1).prob(is_plain) == pytest.approx(chance, abs=0.02)
