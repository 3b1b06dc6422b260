"""Data observed through an `If` by entry."""

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import Beta, Flip, Gamma, If, Normal, Poisson
from tests.objects.running import assert_mean, assert_weighted, draws, weighted

CHANCE, RATE = np.meshgrid((np.arange(200) + 0.5) / 200, (np.arange(600) + 0.5) / 40)
PRIOR, ZERO = stats.gamma.pdf(RATE, 2), np.exp(-RATE)


def inflated(chance, rate):
    If(Flip(chance, shape=6), 0, Poisson(rate, shape=6)).condition([0, 0, 3, 2, 0, 1])
    return (CHANCE + (1 - CHANCE) * ZERO) ** 3 * ((1 - CHANCE) * ZERO) ** 3 * RATE**6


def two_densities(chance, rate):
    data = [0.1, 4.2, 3.6, -0.5]
    If(Flip(chance, shape=4), Normal(0, 1, shape=4), Normal(rate, 1, shape=4)).condition(data)
    pdf = stats.norm.pdf
    return np.prod([CHANCE * pdf(x) + (1 - CHANCE) * pdf(x, RATE) for x in data], axis=0)


def nested_with_a_gap(chance, rate):
    inner = If(Flip(0.3, shape=4), Poisson(rate, shape=4), Normal(rate, 1, shape=4))
    If(Flip(chance, shape=4), 0.0, inner).condition([0, 2, 1.5, None])
    zero, two = CHANCE + (1 - CHANCE) * 0.3 * ZERO, RATE**2 * ZERO
    return zero * (1 - CHANCE) ** 2 * two * stats.norm.pdf(1.5, RATE)


def picked_by_a_comparison(chance, rate):
    If(ppl.Uniform(0, 1, shape=2) < chance, 0, Poisson(rate, shape=2)).condition([0, 3])
    return (CHANCE + (1 - CHANCE) * ZERO) * (1 - CHANCE) * ZERO * RATE**3


@pytest.mark.parametrize(
    "case", [inflated, two_densities, nested_with_a_gap, picked_by_a_comparison]
)
def test_the_parameters_have_their_posterior(case):
    chance, rate = Beta(1, 1), Gamma(2, 1)
    weights = PRIOR * case(chance, rate)
    found = draws(chance, rate, n=350, warmup=50)
    for values, grid in zip(found, (CHANCE, RATE), strict=True):
        assert_mean(values, np.average(grid, weights=weights), least_ess=25)


def test_entries_that_are_not_picked_keep_their_prior():
    coins, counts = Flip(0.5, shape=2), Poisson(2, shape=2)
    If(coins, 0, counts).condition([0, 3])
    heads = 1 / (1 + np.exp(-2))
    _, found = draws(coins, counts, n=400, warmup=10)
    assert (found[..., 1] == 3).all()
    assert_mean(found[..., 0], 2 * heads)
    weights, [values] = weighted(counts, n=600)
    evidence = 0.25 / heads * stats.poisson.pmf(3, 2)
    assert_weighted(weights, [value[0] for value in values], 2 * heads, evidence)
