"""Data shared by every peer. `get(model, edit)`: edit is None or "change"."""

import numpy as np


def sprinkler(edit):
    return {"wet": int(edit == "change")}


def smokers(edit, n=1000):
    i = np.arange(n)
    seen = i[i % 10 == 0]
    value = (seen % 20 == 0).astype(int)
    if edit == "change":
        value[0] = 0
    k = np.arange(20)
    return {
        "N": n,
        "a": np.r_[i, i],
        "b": np.r_[(i + 1) % n, (i + 7) % n],
        "seen": seen,
        "value": value,
        "free": i[i % 10 != 0],
        "monitor": 50 * k + k % 9 + 1,
    }


def firms(edit):
    """Firms has no observation, so the edit changes the potential's constant."""
    return {"cap": 18.0 if edit == "change" else 20.0}


def schools(edit):
    y = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    if edit == "change":
        y[0] = 20
    return {"y": y, "se": np.array([15.0, 10, 16, 11, 9, 11, 10, 18])}


def linreg(edit):
    """Predictors: means 2..10, sd 1, pairwise correlation 0.7."""
    rng = np.random.default_rng(0)
    X = rng.multivariate_normal([2, 4, 6, 8, 10], 0.7 + 0.3 * np.eye(5), 1001, method="cholesky")
    y = 1 + X @ [0.5, -1, 2, 0, 1] + 1.5 * rng.normal(size=1001)
    if edit == "change":
        y[0] += 3
    return {"X": X[:1000].copy(), "y": y[:1000].copy()}


def radon(edit):
    rng = np.random.default_rng(0)
    w = rng.lognormal(size=85)
    g = np.sort(np.r_[np.arange(85), rng.choice(85, 919 - 85, p=w / w.sum())])
    x = (rng.random(919) < 0.17).astype(float)
    y = rng.normal(1.5, 0.33, 85)[g] - 0.7 * x + 0.75 * rng.normal(size=919)
    if edit == "change":
        y[0] += 1
    return {"g": g, "x": x, "y": y}


def logistic(edit):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10000, 25))
    y = (rng.random(10000) < 1 / (1 + np.exp(-X @ rng.normal(0, 0.5, 25)))).astype(int)
    if edit == "change":
        y[0] = 1 - y[0]
    return {"X": X, "y": y}


def garch(edit):
    """GARCH(1, 1) with mean 5, a long-run variance of 5 and a first sd of 2."""
    rng, y, sd = np.random.default_rng(0), np.empty(500), 2.0
    for t in range(len(y)):
        y[t] = 5 + sd * rng.normal()
        sd = np.sqrt(1 + 0.3 * (y[t] - 5) ** 2 + 0.5 * sd**2)
    if edit == "change":
        y[-1] += 3
    return {"y": y}


MODELS = {
    "sprinkler": sprinkler,
    "smokers": smokers,
    "firms": firms,
    "schools": schools,
    "linreg": linreg,
    "radon": radon,
    "logistic": logistic,
    "garch": garch,
    "smokers100k": lambda edit: smokers(edit, 100_000),
}
MONITOR = {
    "sprinkler": ["rain"],
    "smokers": ["watched"],
    "firms": ["win_bid", "win_eff"],
    "schools": ["mu", "tau", "theta"],
    "linreg": ["alpha", "beta", "sigma"],
    "radon": ["mu", "tau", "beta", "sigma", "a"],
    "logistic": ["beta"],
    "garch": ["mu", "alpha0", "alpha1", "beta1"],
}


def get(model, edit=None):
    return MODELS[model](edit)
