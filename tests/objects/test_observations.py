"""Continuous values observed by their density, by MH and by the forward sampler."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

import ppl
from ppl import Apply, Chain, Dist, Flip, If, Normal, Pair, Uniform
from tests.objects.running import assert_mean, assert_weighted, draws, start, weighted

pdf = stats.norm.pdf
CASES = []


def case(build):
    """`build` gives a model, its posterior mean and the density of the evidence."""
    CASES.append(build)
    return build


def two_ways(coin, heads, tails):
    return coin, heads / (heads + tails), (heads + tails) / 2


@case
def through_if():
    coin, mean = Flip(0.5), Normal(0, 1)
    If(coin, Normal(mean, 1), Normal(3, 1)).condition(2.0)
    return two_ways(coin, pdf(2, 0, 2**0.5), pdf(2, 3))


@case
def jacobians_differ_by_branch():
    coin = Flip(0.5)
    If(coin, 4 * Normal(0, 1) + 1, np.exp(Normal(0, 1))).condition(2.0)
    return two_ways(coin, pdf(2, 1, 4), stats.lognorm.pdf(2, 1))


@case
def random_scale():
    scale = Uniform(0.5, 4)
    (1 + scale * Normal(0, 1)).condition(3.0)
    moments = [integrate.quad(lambda s, k=k: s**k * pdf(2, 0, s) / 3.5, 0.5, 4)[0] for k in (0, 1)]
    return scale, moments[1] / moments[0], moments[0]


@case
def shared_mean_of_several_sums():
    noises = [Normal(0, 1) for _ in range(3)]
    mean = Normal(0, 1)
    for noise, y in zip(noises, (1, 2, 3), strict=True):
        (noise + mean).condition(y)
    return mean, 1.5, stats.multivariate_normal.pdf([1, 2, 3], cov=np.eye(3) + 1)


@case
def random_walk():
    drift = Normal(0, 1)
    position = 0.0
    for y in (1.0, 2.5, 3.0):
        position = position + Normal(drift, 1)
        position.condition(y)
    return drift, 0.75, stats.multivariate_normal.pdf([1, 1.5, 0.5], cov=np.eye(3) + 1)


@case
def traced_function():
    coin = Flip(0.5)
    Apply(Normal(If(coin, 0.0, 1.0), 1), lambda x: 2 * math.exp(x)).condition(3.0)
    return two_ways(coin, *(stats.lognorm.pdf(3, 1, scale=2 * math.exp(m)) for m in (0, 1)))


@case
def program_that_returns_its_draw():
    coin = Flip(0.5)

    @ppl.program
    def measure():
        heads = yield coin
        x = yield Normal(0, 1 if heads else 3)
        return 2 * x

    measure().condition(1.0)
    return two_ways(coin, pdf(1, 0, 2), pdf(1, 0, 6))


@case
def result_that_others_use():
    coin, a, b = Flip(0.5), Normal(0, 1), Normal(1, 1)
    Normal(a, 1).condition(2.0)
    Chain(coin, lambda heads: a if heads else b).condition(0.5)
    heads, tails = pdf(0.5) * pdf(2, 0.5), pdf(0.5, 1) * pdf(2, 0, 2**0.5)
    return a, (0.5 * heads + tails) / (heads + tails), (heads + tails) / 2


@case
def point_mass_outweighs_density():
    coin = Flip(0.5)
    If(coin, Dist((0.99, Uniform(0, 4)), (0.01, 4.0)), Uniform(0, 10)).condition(4.0)
    return coin, 1.0, None


@case
def observation_inside_one_branch():
    coin, x = Flip(0.5), Normal(0, 1)

    def branch(heads):
        if heads:
            x.condition(1.0)
        return heads

    return two_ways(Chain(coin, branch), pdf(1), 1.0)


@case
def halves_of_a_pair():
    mean = Normal(0, 1)
    Pair(Flip(0.25), Normal(mean, 1)).condition((True, 2.0))
    return mean, 1.0, 0.25 * pdf(2, 0, 2**0.5)


@case
def entry_of_a_vector():
    vector = ppl.MultivariateNormal([0, 0], [[1, 0.5], [0.5, 1]])
    vector[0].condition(2.0)
    return vector[1], 1.0, pdf(2)


@case
def missing_entry():
    mean = Normal(0, 1)
    Normal(mean, 1).condition([1, np.nan, 3])
    return mean, 4 / 3, stats.multivariate_normal.pdf([1, 3], cov=np.eye(2) + 1)


@case
def missing_entry_that_is_used():
    data = Normal(Normal(0, 1), 1, shape=3)
    data.condition([1, None, 3])
    return data[1], 4 / 3, stats.multivariate_normal.pdf([1, 3], cov=np.eye(2) + 1)


@case
def far_tail():
    x = Normal(0, 1)
    (x > 7.35).condition(True)
    return x, pdf(7.35) / stats.norm.sf(7.35), stats.norm.sf(7.35)


@case
def class_of_the_user():
    class Decay(ppl.Model):
        def init_rand(self, rng, rate):
            return rng.exponential(1 / rate)

        def density_rand(self, rand, rate):
            return rate * math.exp(-rate * rand) if rand > 0 else 0.0

        def compute_value(self, rand, rate):
            return rand

    rate = ppl.Gamma(2, 1)
    Decay(rate).condition(2.0)
    return rate, 1.0, 2 / 27


@pytest.mark.parametrize("build", CASES)
def test_mh(build):
    model, mean, _ = build()
    assert_mean(draws(model, n=400, warmup=60)[0], mean, least_ess=50)


@pytest.mark.parametrize("build", CASES)
def test_forward(build):
    model, mean, evidence = build()
    weights, (values,) = weighted(model, n=400)
    assert_weighted(weights, values, mean, evidence)


@pytest.mark.parametrize("seen", [0.0, 1.2])
def test_censored_value(seen):
    mean = Normal(0, 1)
    x = Normal(mean, 1)
    If(x > 0, x, 0.0).condition(seen)
    assert_mean(draws(mean, n=1_000)[0], 0.6 if seen else -1 / math.sqrt(math.pi), least_ess=50)


def test_solved_value_is_reported_as_observed():
    total = Normal(1e3, 1) * 0.1 + Normal(0, 1)
    total.condition(100.3)
    assert np.all(draws(total, n=50, warmup=0)[0] == 100.3)


@pytest.mark.parametrize(
    "observed",
    [
        lambda x, y: np.sin(x),
        lambda x, y: x + np.exp(x),
        lambda x, y: If(Flip(0.5), y, np.sin(x)),
        lambda x, y: If(x > y, x, y),
        lambda x, y: (x + y).condition(1.0) and x - y,
    ],
)
def test_what_has_no_known_density_is_refused(observed):
    x, y = Normal(0, 1), Normal(0, 1)
    observed(x, y).condition(0.3)
    with pytest.raises(ppl.Unsupported, match="cannot be observed"):
        draws(x, y)


def test_data_of_the_wrong_shape_through_a_chain():
    mean = Normal(0, 1)
    Chain(mean, lambda m: Normal(m, 1, shape=2)).condition([1.0, 2.0, 3.0])
    with pytest.raises(ppl.ModelError, match=r"\(2,\).*\(3,\)"):
        start(mean)
