"""Whole models through the public functions, against closed forms and quadrature."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, gammaln, log_expit

import ppl
from ppl.inference.continuous.metric import diagonal
from ppl.inference.nuts import NutsSampler
from tests.inference.tapes import assert_mean, normal_program


def cells(post, model):
    """Draws shaped (cell, chain, draw)."""
    draws = post.draws(model)
    return np.moveaxis(draws.reshape(*draws.shape[:2], -1), 2, 0)


def linear_regression():
    """Uncentred predictors and known noise: the model, and its posterior mean and covariance."""
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(80), rng.normal(50, 3, 80), rng.normal(-2e4, 900, 80)])
    y = x @ [2, 0.5, 1e-3] + rng.normal(0, 1.5, 80)
    beta = ppl.Normal(0, 10, shape=3, name="beta")
    ppl.Normal(x @ beta, 1.5).condition(y)
    covariance = np.linalg.inv(x.T @ x / 1.5**2 + np.eye(3) / 100)
    evidence = stats.Normal().logpdf(0) * 80 - 0.5 * (
        y @ y / 1.5**2
        - (x.T @ y / 1.5**2) @ covariance @ (x.T @ y / 1.5**2)
        + 80 * np.log(1.5**2)
        + 3 * np.log(100)
        - np.linalg.slogdet(covariance).logabsdet
    )
    return beta, covariance @ x.T @ y / 1.5**2, covariance, evidence


@pytest.mark.parametrize("method", ["nuts", "hmc", "metropolis", "fullrank"])
def test_linear_regression_agrees_with_the_closed_form(method):
    beta, mean, covariance, _ = linear_regression()
    if method == "fullrank":
        post = ppl.advi(beta, family=method, seed=1)
    else:
        post = ppl.sample(beta, method=method, seed=1)
    assert post.converged
    white = np.linalg.solve(np.linalg.cholesky(covariance), (post.draws(beta) - mean)[..., None])
    white = np.moveaxis(white[..., 0], 2, 0)
    assert_mean(white, 0)
    assert_mean([white[i] * white[j] for i in range(3) for j in range(3)], np.eye(3).ravel())


def logistic_regression():
    """The model, and its posterior mean and standard deviation by quadrature."""
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, 60)
    y = rng.random(60) < expit(x - 0.5)
    beta = ppl.Normal(0, 2.5, shape=2, name="beta")
    ppl.Flip(logit=beta[0] + beta[1] * x).condition(y)
    grid = np.reshape(np.meshgrid(*[np.linspace(-4, 5, 150)] * 2), (2, -1))
    logits = (grid[0, :, None] + grid[1, :, None] * x) * (2 * y - 1)
    weights = np.exp(log_expit(logits).sum(axis=1) - (grid**2).sum(axis=0) / 12.5)
    mean = np.average(grid, axis=1, weights=weights)
    return beta, mean, np.average((grid.T - mean) ** 2, axis=0, weights=weights) ** 0.5


def test_logistic_regression():
    beta, mean, sd = logistic_regression()
    x = cells(ppl.sample(beta, seed=1), beta)
    assert_mean(x, mean)
    assert_mean((x - mean[:, None, None]) ** 2, sd**2)


def test_topic_model():
    documents, words = np.array([0, 0, 0, 0, 1, 1, 1, 1]), np.array([0, 0, 1, 0, 2, 2, 1, 2])
    prior = np.array([[2.0, 1, 0.5], [0.5, 1, 2]])
    shares, topics = ppl.Dirichlet(np.ones((2, 2))), ppl.Dirichlet(prior)
    for document, word in zip(documents, words, strict=True):
        ppl.Select(topics[ppl.Select(shares[document])]).condition(word)
    weights, means = [], []
    for z in itertools.product(range(2), repeat=8):
        used, said = np.ones((2, 2)), prior.copy()
        np.add.at(used, (documents, z), 1)
        np.add.at(said, (z, words), 1)
        weights.append(sum(gammaln(a).sum() - gammaln(a.sum(axis=1)).sum() for a in (used, said)))
        means.append(np.concatenate([(a.T / a.sum(axis=1)).T.ravel() for a in (used, said)]))
    post = ppl.sample(shares, topics, seed=1)
    found = np.concatenate([cells(post, shares), cells(post, topics)])
    assert_mean(found, np.average(means, axis=0, weights=np.exp(weights)))


def test_gaussian_process_predicts_at_new_points():
    x = np.r_[np.linspace(0, 5, 12), 2.2, 6.0]
    y = np.sin(x[:12]) + np.random.default_rng(0).normal(0, 0.2, 12)

    def covariance(length):
        return np.exp(-0.5 * (x[:, None] - x) ** 2 / length**2) + 0.04 * np.eye(14)

    length = ppl.LogNormal(0, 0.5)
    f = ppl.MultivariateNormal(np.zeros(14), covariance(length))
    f.condition(np.r_[y, np.nan, np.nan])
    weights, means = [], []
    for log in np.linspace(-2.5, 2.5, 200):
        k = covariance(np.exp(log))
        weights.append(stats.multivariate_normal.pdf(y, cov=k[:12, :12]) * np.exp(-2 * log**2))
        means.append(k[12:, :12] @ np.linalg.solve(k[:12, :12], y))
    predicted = np.moveaxis(ppl.sample(length, seed=1).predict(f, seed=1), 2, 0)
    assert_mean(predicted[12:], np.average(means, axis=0, weights=weights))


def test_simulation_based_calibration_of_a_hierarchical_model():
    rng, ranks = np.random.default_rng(0), []
    for seed in range(150):
        truth = [rng.normal(0, 2), abs(rng.normal())]
        truth.append(truth[0] + truth[1] * rng.normal(size=6))
        with ppl.Universe():
            mu, tau = ppl.Normal(0, 2), ppl.HalfNormal(1)
            theta = mu + tau * ppl.Normal(0, 1, shape=6)
            ppl.Normal(theta, 0.7).condition(rng.normal(truth[2], 0.7))
            post = ppl.sample(mu, tau, theta, chains=1, draws=396, seed=seed)
        found = [post.draws(mu)[0], post.draws(tau)[0], post.draws(theta)[0, :, 0]]
        true = [truth[0], truth[1], truth[2][0]]
        ranks.append([(x[::4] < value).sum() for x, value in zip(found, true, strict=True)])
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column // 10, minlength=10)).pvalue > 0.001


def test_loo_prefers_the_model_that_made_the_data():
    import arviz as az

    x = np.linspace(-2, 2, 40)
    y = 1 + x + np.random.default_rng(0).normal(0, 0.5, 40)
    fits = {}
    for name, design in {"level": x[:, None] ** [0], "line": x[:, None] ** [0, 1]}.items():
        with ppl.Universe():
            beta = ppl.Normal(0, 5, shape=design.shape[1], name="beta")
            ppl.Normal(design @ beta, 0.5, name="y").condition(y)
            fits[name] = ppl.sample(beta, seed=1).to_arviz(log_likelihood=True)
    precision = np.linalg.inv(25 * design @ design.T + 0.25 * np.eye(40))
    left_out = stats.norm.logpdf(
        precision @ y / precision.diagonal(), 0, precision.diagonal() ** -0.5
    )
    loo = az.loo(fits["line"])
    assert (loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) == pytest.approx(
        left_out.sum(), abs=0.3
    )
    assert az.compare(fits).index[0] == "line"


@pytest.mark.parametrize("method", ["auto", "metropolis"])
@pytest.mark.parametrize("make", [ppl.Flat, ppl.HalfFlat])
def test_an_improper_posterior_is_not_converged(make, method):
    assert not ppl.sample(x=make(), method=method, seed=1).converged


def test_a_ridge_with_no_prior_is_not_converged():
    a, b = ppl.Flat(), ppl.Flat()
    ppl.Normal(a + b, 1).condition(2.0)
    assert not ppl.sample(a, b, seed=1).converged


@pytest.mark.parametrize("method", ["nuts", "metropolis"])
def test_a_bad_parameter_of_positive_weight_is_an_error(method):
    sd = ppl.Normal(1, 1, name="sd")
    x = ppl.Normal(0, sd, name="x")
    ppl.Normal(x, 1).condition(0.3)
    with pytest.raises(ppl.BadValue, match="x"):
        ppl.sample(sd, x, method=method, seed=1)


@pytest.mark.parametrize(
    "infer",
    [lambda x: ppl.sample(x, method="nuts"), lambda x: ppl.sample(x, method="hmc"), ppl.advi],
)
def test_a_model_with_no_gradient_is_named(infer):
    x = ppl.Normal(0, 1, name="x")
    ppl.Normal(ppl.Apply(x, np.floor, name="stairs"), 1).condition(1.0)
    with pytest.raises(ppl.Unsupported, match=r"stairs.*method="):
        infer(x)


@pytest.mark.parametrize("method", ["nuts", "metropolis"])
def test_a_bad_parameter_far_from_the_posterior_is_no_error(method):
    rate = ppl.Normal(30, 1)
    ppl.Poisson(rate).condition(np.full(100, 30))
    assert ppl.sample(rate, method=method, seed=1).mean(rate) == pytest.approx(30, abs=0.1)


def test_modes_far_from_the_start_are_found():
    x = ppl.Mixture([0.4, 0.6], ppl.Normal([-6, 25], 1))
    ppl.Normal(x, 1e3).condition(9.5)
    assert_mean(ppl.sample(x, seed=1).draws(x) > 9.5, 0.6)


def test_modes_that_differ_in_sign_mix_in_every_chain():
    x = ppl.Normal(0, 2)
    ppl.Normal(x**2, 0.1).condition(4.0)
    assert_mean(ppl.sample(x, seed=1).draws(x) > 0, 0.5)


@pytest.mark.parametrize("noise", [2.0, 0.02])
def test_a_centred_hierarchy_mixes_whether_the_data_are_weak_or_strong(noise):
    y = np.array([2.8, 0.8, -0.3, 0.7, -0.1, 0.1, 1.8, 1.2])
    tau = ppl.HalfNormal(2)
    ppl.Normal(ppl.Normal(0, tau, shape=8), noise).condition(y)
    post = ppl.sample(tau, seed=1)
    grid = np.linspace(0, 10, 4001)[1::2]
    weights = stats.norm.pdf(y[:, None], 0, np.hypot(grid, noise)).prod(0) * np.exp(-(grid**2) / 8)
    assert post.converged and post.trace.total("n_steps") < 100_000
    assert_mean(post.draws(tau), np.average(grid, weights=weights))


@pytest.mark.parametrize(
    "family",
    [
        lambda k: (ppl.Gamma, k, k),
        lambda k: (ppl.InverseGamma, k, k),
        lambda k: (ppl.Beta, k, 3 * k),
    ],
)
def test_a_hierarchy_with_a_random_concentration_has_no_funnel(family):
    log_k = ppl.Normal(4, 1)
    make, *params = family(np.exp(log_k))
    ppl.Normal(make(*params, shape=40) * 1e-9 + ppl.Normal(0, 1), 0.01).condition(np.zeros(40))
    post = ppl.sample(log_k, draws=1000, seed=1)
    assert_mean(post.draws(log_k), 4, least_ess=1500)
    assert_mean((post.draws(log_k) - 4) ** 2, 1)


def test_each_level_of_a_hierarchy_takes_its_own_form():
    rng = np.random.default_rng(0)
    strong = ppl.Normal(0, ppl.HalfNormal(3), shape=(30, 1), name="strong")
    weak = ppl.Normal(0, ppl.HalfNormal(1), shape=20, name="weak")
    ppl.Normal(strong, 0.02).condition(rng.normal(0, 2, (30, 1)))
    ppl.Normal(strong + weak, 10).condition(rng.normal(0, 10, (30, 20)))
    post = ppl.sample(strong, weak, seed=1)
    assert post.converged and post.plan[-1][::2] == ("non-centred form", "weak")


def test_a_chain_that_arrives_in_its_last_window_is_tuned_again():
    sampler = NutsSampler(normal_program(np.zeros(4), np.eye(4)))
    chain = sampler.init(np.random.default_rng(1), 200)
    sampler.advance(chain, 150)
    chain.metric = diagonal(np.array([1, 1, 1, 100.0]))
    sampler.advance(chain, 50)
    assert chain.metric.scale == pytest.approx(np.ones(4), rel=0.2)
