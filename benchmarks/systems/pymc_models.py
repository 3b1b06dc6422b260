"""The smooth models in PyMC, which nutpie samples."""

import pymc as pm
import pytensor.tensor as pt


def schools(d):
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8))
    pm.Normal("obs", theta, d["se"], observed=pm.Data("y", d["y"]))


def linreg(d):
    mean = pm.Normal("alpha", 0, 10) + pm.Data("X", d["X"]) @ pm.Normal("beta", 0, 10, shape=5)
    pm.Normal("obs", mean, pm.HalfNormal("sigma", 5), observed=pm.Data("y", d["y"]))


def radon(d):
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 1)
    a = pm.Deterministic("a", mu + tau * pm.Normal("z", shape=85))
    mean = a[d["g"]] + pm.Normal("beta", 0, 5) * d["x"]
    pm.Normal("obs", mean, pm.HalfNormal("sigma", 1), observed=pm.Data("y", d["y"]))


def logistic(d):
    eta = pt.dot(d["X"], pm.Normal("beta", 0, 2.5, shape=25))
    pm.Bernoulli("obs", logit_p=eta, observed=pm.Data("y", d["y"]))


def logistic_softplus(d):
    """The same posterior, with the likelihood written by hand."""
    eta = pt.dot(d["X"], pm.Normal("beta", 0, 2.5, shape=25))
    pm.Potential("obs", (pm.Data("y", d["y"]) * eta - pt.softplus(eta)).sum())


def build(name, d):
    with pm.Model() as model:
        globals()[name](d)
    return model


def mutable(model, d):
    return {v.name: d[v.name] for v in model.data_vars}
