import numpy as np
import pytest

import ppl
from tests.inference.test_continuous_models import linear_regression, logistic_regression


def test_the_full_rank_bound_reaches_the_evidence():
    beta, _, _, evidence = linear_regression()
    post = ppl.advi(beta, family="fullrank", seed=1)
    assert post.elbo[0] < post.elbo[-50:].mean() == pytest.approx(evidence, abs=0.01)
    assert post.converged and post.pareto_k < 0.7


def test_mean_field_finds_the_conditional_spread_and_admits_it():
    beta, mean, covariance, _ = linear_regression()
    post = ppl.advi(beta, seed=1)
    assert np.all(np.abs(post.mean(beta) - mean) < 0.05 * covariance.diagonal() ** 0.5)
    assert post.std(beta) == pytest.approx(np.linalg.inv(covariance).diagonal() ** -0.5, rel=0.08)
    assert not post.converged and "fullrank" in post.verdict.text


def test_logistic_regression():
    beta, mean, sd = logistic_regression()
    post = ppl.advi(beta, family="fullrank", seed=1)
    assert np.all(np.abs(post.mean(beta) - mean) < 0.1 * sd)
    assert post.std(beta) == pytest.approx(sd, rel=0.08)


@pytest.mark.parametrize("seed", range(3))
def test_a_large_pareto_k_condemns_heavy_tails_but_not_nearly_even_weights(seed):
    x = np.linspace(2, 10, 60)
    slope = ppl.Normal(0, 1)
    ppl.Flip(logit=ppl.Normal(0, 2.5) + slope * x).condition(x + 4 * np.sin(7 * x) > 6)
    close = ppl.advi(slope, family="fullrank", seed=seed)
    assert close.pareto_k > 0.7 and close.converged
    assert not ppl.advi(ppl.StudentT(3, 0, 1), seed=seed).converged


@pytest.mark.parametrize("family", ["meanfield", "fullrank"])
def test_scales_far_apart_and_bounded_supports(family):
    wide, narrow = ppl.Normal(3e9, 1e9), ppl.LogNormal(2, 1e-4)
    ppl.Normal(wide / 1e9 + 0 * narrow, 1).condition(5.0)
    post = ppl.advi(wide, narrow, family=family, seed=1)
    assert post.converged
    assert [post.mean(wide), post.mean(narrow)] == pytest.approx([4e9, np.exp(2)], rel=0.02)
    assert [post.std(wide), post.std(narrow)] == pytest.approx([0.7071e9, 7.389e-4], rel=0.05)


def test_finite_models_are_summed_out_and_drawn_back():
    x, coin = ppl.Normal(0, 1), ppl.Flip(0.5)
    ppl.Normal(x + 0.5 * coin, 1).condition(2.0)
    post = ppl.advi(x, coin, seed=1)
    assert post.prob(coin) == pytest.approx(1 / (1 + np.exp(-0.4375)), abs=0.035)


def test_one_seed_gives_one_fit():
    x = ppl.Gamma(3, 1)
    assert np.array_equal(*(ppl.advi(x, seed=5).draws(x) for _ in range(2)))


def test_an_improper_posterior_is_not_converged():
    assert not ppl.advi(x=ppl.Flat(), seed=1).converged


def test_refusals_name_the_cause():
    count = ppl.Poisson(3, name="count")
    x = ppl.Normal(count, 1)
    with pytest.raises(ppl.Unsupported, match=r"count.*ppl\.sample"):
        ppl.advi(x)
    with pytest.raises(ppl.Unsupported, match=r"coin.*ppl\.sample"):
        ppl.advi(ppl.Flip(0.5, name="coin"))
    with pytest.raises(ppl.BadValue, match="meanfield"):
        ppl.advi(ppl.Normal(0, 1), family="full")
