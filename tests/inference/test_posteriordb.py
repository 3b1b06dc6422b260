"""Real data against the reference posteriors of posteriordb, with default settings."""

import json

import numpy as np
import pytest

import ppl


def autoregression(data):
    y, lags = data["y"], int(data["K"])
    past = np.column_stack([y[lags - 1 - k : len(y) - 1 - k] for k in range(lags)])
    alpha, beta, sigma = ppl.Normal(0, 10), ppl.Normal(0, 10, shape=lags), ppl.HalfCauchy(2.5)
    ppl.Normal(alpha + past @ beta, sigma).condition(y[lags:])
    return {"alpha": alpha, "beta": beta, "sigma": sigma}


def eight_schools(data):
    mu, tau = ppl.Normal(0, 5), ppl.HalfCauchy(5)
    theta = mu + tau * ppl.Normal(0, 1, shape=8)
    ppl.Normal(theta, data["sigma"]).condition(data["y"])
    return {"mu": mu, "tau": tau, "theta": theta}


def garch(data):
    y = data["y"]
    mu, alpha0, alpha1 = ppl.Flat(), ppl.HalfFlat(), ppl.Beta(1, 2)
    beta1 = ppl.Uniform(0, 1 - alpha1)
    sd = float(data["sigma1"])
    for value in y:
        ppl.Normal(mu, sd).condition(value)
        sd = np.sqrt(alpha0 + alpha1 * (value - mu) ** 2 + beta1 * sd**2)
    return {"mu": mu, "alpha0": alpha0, "alpha1": alpha1, "beta1": beta1}


def gaussian_process(data):
    x = data["x"]
    rho, alpha, sigma = ppl.Gamma(25, 4), ppl.HalfNormal(2), ppl.HalfNormal(1)
    kernel = alpha**2 * np.exp(-((x[:, None] - x) ** 2) / (2 * rho**2))
    ppl.MultivariateNormal(np.zeros(len(x)), kernel + sigma * np.eye(len(x))).condition(data["y"])
    return {"rho": rho, "alpha": alpha, "sigma": sigma}


def hidden_markov(data):
    theta1, theta2 = ppl.Dirichlet([1, 1]), ppl.Dirichlet([1, 1])
    mu = ppl.Ordered(ppl.Truncated(ppl.Normal([3, 10], 1), low=0))
    rows, state = np.stack([theta1, theta2]), ppl.Select([0.5, 0.5])
    for value in data["y"]:
        ppl.Normal(mu[state], 1).condition(value)
        state = ppl.Select(rows[state])
    return {"theta1": theta1, "theta2": theta2, "mu": mu}


def kid_score(data):
    beta, sigma = ppl.Flat(shape=2), ppl.HalfCauchy(2.5)
    ppl.Normal(beta[0] + beta[1] * data["mom_iq"], sigma).condition(data["kid_score"])
    return {"beta": beta, "sigma": sigma}


def mixture(data):
    mu, sigma = ppl.Ordered(ppl.Normal(0, 2, shape=2)), ppl.HalfNormal(2, shape=2)
    theta = ppl.Beta(5, 5)
    ppl.Mixture([theta, 1 - theta], ppl.Normal(mu, sigma), shape=len(data["y"])).condition(
        data["y"]
    )
    return {"mu": mu, "sigma": sigma, "theta": theta}


def correlated_regression(data):
    beta, sigma = ppl.Normal(0, 10, shape=int(data["D"])), ppl.HalfNormal(10)
    ppl.Normal(data["X"] @ beta, sigma).condition(data["y"])
    return {"beta": beta, "sigma": sigma}


MODELS = {
    "arK-arK": autoregression,
    "eight_schools-eight_schools_noncentered": eight_schools,
    "garch-garch11": garch,
    "gp_pois_regr-gp_regr": gaussian_process,
    "hmm_example-hmm_example": hidden_markov,
    "kidiq-kidscore_momiq": kid_score,
    "low_dim_gauss_mix-low_dim_gauss_mix": mixture,
    "sblrc-blr": correlated_regression,
}


def load(reference, name):
    """The models of a posterior, and its reference figures."""
    folder = reference / "posteriordb"
    posterior = json.loads((folder / "posteriors" / f"{name}.json").read_text())
    data = json.loads((folder / "data" / posterior["data"]).read_text())
    return MODELS[name]({k: np.array(v) for k, v in data.items()}), posterior["parameters"]


def assert_matches(post, parameters):
    assert post.converged, post.verdict.text
    for label, wanted in parameters.items():
        name, _, index = label.rstrip("]").partition("[")
        draws = post.draws(name)[..., int(index)] if index else post.draws(name)
        assert abs(draws.mean() - wanted["mean"]) < 0.15 * wanted["sd"], label
        assert draws.std() == pytest.approx(wanted["sd"], rel=0.12), label


@pytest.mark.parametrize("name", MODELS)
def test_default_settings_match_the_reference(reference, name):
    models, parameters = load(reference, name)
    post = ppl.sample(**models, seed=1)
    assert [step.method for step in post.plan if "nuts" in step.method]
    assert_matches(post, parameters)


@pytest.mark.parametrize("method", ["hmc", "metropolis"])
def test_other_methods_match_the_reference(reference, method):
    models, parameters = load(reference, "kidiq-kidscore_momiq")
    assert_matches(ppl.sample(**models, method=method, seed=1), parameters)


def test_every_reference_posterior_has_a_model(reference):
    assert {path.stem for path in (reference / "posteriordb" / "posteriors").iterdir()} == {*MODELS}
