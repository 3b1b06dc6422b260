"""The benchmark's models in ppl. Each returns what to report, and a function to edit data."""

import numpy as np

import ppl
from ppl import CPD, Chain, Dist, Flip, HalfCauchy, HalfNormal, If, Normal, Pair, Uniform


def sprinkler(d):
    rain = Flip(0.3)
    on = If(rain, Flip(0.1), Flip(0.4))
    rows = {(True, True): 0.99, (True, False): 0.7, (False, True): 0.9, (False, False): 0.01}
    seen = CPD(rain, on, {key: Flip(p) for key, p in rows.items()}).condition(d["wet"])
    return {"rain": rain}, lambda d: seen.change(d["wet"])


class Person:
    def __init__(self):
        self.smokes = Flip(0.5)


def agreement(pair):
    return 1.5 if pair[0] == pair[1] else 1.0


def smokers(d):
    people = [Person() for _ in range(d["N"])]
    for a, b in zip(d["a"].tolist(), d["b"].tolist(), strict=True):
        Pair(people[a].smokes, people[b].smokes).constrain(agreement)
    known = zip(d["seen"].tolist(), d["value"].tolist(), strict=True)
    seen = [people[i].smokes.condition(bool(value)) for i, value in known]
    watched = {f"watched{i}": people[i].smokes for i in d["monitor"]}
    return watched, lambda d: seen[0].change(bool(d["value"][0]))


class Firm:
    def __init__(self):
        self.efficient = Flip(0.3)
        self.bid = If(self.efficient, Uniform(0, 10), Uniform(5, 15))


def firms(d):
    winner = Dist(*[(1, Firm()) for _ in range(20)])
    bid = Chain(winner, lambda firm: firm.bid)
    weight = bid.constrain(lambda value: d["cap"] - value)
    report = {"win_bid": bid, "win_eff": Chain(winner, lambda firm: firm.efficient)}
    return report, lambda d: weight.change(lambda value: d["cap"] - value)


def observed(model, d, **report):
    seen = model.condition(d["y"])
    return report, lambda d: seen.change(d["y"])


def schools(d):
    mu, tau = Normal(0, 5), HalfCauchy(5)
    theta = mu + tau * Normal(0, 1, shape=8)
    return observed(Normal(theta, d["se"]), d, mu=mu, tau=tau, theta=theta)


def linreg(d):
    alpha, beta, sigma = Normal(0, 10), Normal(0, 10, shape=5), HalfNormal(5)
    return observed(Normal(alpha + d["X"] @ beta, sigma), d, alpha=alpha, beta=beta, sigma=sigma)


def radon(d):
    mu, tau, beta, sigma = Normal(0, 5), HalfNormal(1), Normal(0, 5), HalfNormal(1)
    a = mu + tau * Normal(0, 1, shape=85)
    y = Normal(a[d["g"]] + beta * d["x"], sigma)
    return observed(y, d, mu=mu, tau=tau, beta=beta, sigma=sigma, a=a)


def logistic(d):
    beta = Normal(0, 2.5, shape=25)
    return observed(Flip(logit=d["X"] @ beta), d, beta=beta)


def garch(d):
    mu, alpha0, alpha1 = Normal(0, 10), HalfNormal(5), ppl.Beta(1, 2)
    beta1, sd = Uniform(0, 1 - alpha1), 2.0  # with the Beta, uniform on the stationary triangle
    for y in d["y"]:
        seen = Normal(mu, sd).condition(y)
        sd = np.sqrt(alpha0 + alpha1 * (y - mu) ** 2 + beta1 * sd**2)
    report = {"mu": mu, "alpha0": alpha0, "alpha1": alpha1, "beta1": beta1}
    return report, lambda d: seen.change(d["y"][-1])


def load_kernels(finite):
    """Import the engines and load their cached kernels, on models that no benchmark times."""
    with ppl.Universe():
        coin, mean, cut = Flip(0.4), Normal(0, 2, shape=2), Uniform(0, 1)
        If(coin, Flip(0.3), Flip(0.6)).condition(True)
        Normal(mean, 0.01).condition([1, 2])
        If(Flip(0.5), cut, 0.3).constrain(lambda value: 2 - value)
        last = Flip(0.5)
        for _ in range(30):  # too many states to list, so they are eliminated
            last = If(last, Flip(0.9), Flip(0.2))
        for model in [coin, last] if finite else [coin, mean, cut]:
            ppl.sample(model, draws=200, seed=0).draws(model)
        ppl.sample(coin, method="gibbs", draws=10, seed=0)
        ppl.exact(coin).prob(coin)
