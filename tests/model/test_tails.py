"""Truncation and interval conditions where the tail's probability underflows."""

import numpy as np
import pytest
from scipy import special, stats

import ppl
from tests.methods import METHODS

# A family and its arguments, SciPy's version, the cut, and a range that holds all of its mass.
FAR = [
    (ppl.Poisson, (100,), stats.poisson(100), (800, None), (800, 900)),
    (ppl.Poisson, (1000,), stats.poisson(1000), (None, 50), (0, 50)),
    (ppl.Poisson, (3,), stats.poisson(3), (30, None), (30, 60)),
    (ppl.Binomial, (5000, 0.5), stats.binom(5000, 0.5), (4000, 4500), (4000, 4100)),
    (ppl.Binomial, (5000, 0.5), stats.binom(5000, 0.5), (None, 1000), (900, 1000)),
    (ppl.Geometric, (0.1,), stats.geom(0.1), (10_000, None), (10_000, 10_400)),
    (ppl.NegativeBinomial, (4, 2), stats.nbinom(2, 1 / 3), (3000, None), (3000, 3100)),
    (ppl.HalfNormal, (1,), stats.halfnorm(), (50, None), (50, 50.6)),
    (ppl.LogNormal, (0, 0.1), stats.lognorm(0.1), (100, None), (100, 107)),
    (ppl.Gamma, (3, 1), stats.gamma(3), (900, None), (900, 930)),
    (ppl.Gamma, (1000, 1), stats.gamma(1000), (None, 100), (96, 100)),
    (ppl.InverseGamma, (3, 900), stats.invgamma(3, scale=900), (None, 1), (0.96, 1)),
    (ppl.Beta, (500, 500), stats.beta(500, 500), (0.97, None), (0.97, 0.972)),
    (ppl.StudentT, (1000, 0, 1), stats.t(1000), (100, None), (100, 104)),
    (ppl.StudentT, (1000, 0, 1), stats.t(1000), (None, -100), (-104, -100)),
]
IDS = [f"{family.__name__}{cut}" for family, _, _, cut, _ in FAR]


def by_summing(reference, low, high):
    """The log mass of a range, and the mean and standard deviation within it."""
    if hasattr(reference, "logpmf"):
        logs = reference.logpmf(x := np.arange(low, high + 1))
    else:
        edges, width = np.linspace(low, high, 20_001, retstep=True)
        logs = reference.logpdf(x := edges[1:] - width / 2) + np.log(width)
    weights = special.softmax(logs)
    mean = weights @ x
    return special.logsumexp(logs), mean, np.sqrt(weights @ (x - mean) ** 2)


@pytest.mark.parametrize(("family", "args", "reference", "cut", "span"), FAR, ids=IDS)
def test_a_far_tail_has_its_mass_and_its_draws(family, args, reference, cut, span):
    log_mass, mean, sd = by_summing(reference, *span)
    cut_off, seen = ppl.Truncated(family(*args), *cut), family(*args)
    seen.condition(ppl.Between(*cut))
    weighted = ppl.importance(seen, draws=1000, seed=1)
    assert weighted.log_evidence == pytest.approx(log_mass, abs=1e-5)
    for post, model in ((weighted, seen), (ppl.forward(cut_off, draws=1000, seed=1), cut_off)):
        assert post.mean(model) == pytest.approx(mean, abs=4 * sd / np.sqrt(1000))
        assert post.std(model) == pytest.approx(sd, rel=0.35)


def test_the_rate_of_counts_that_are_cut_far_out():
    rate = ppl.Gamma(2, 1)
    ppl.Truncated(ppl.Poisson(rate), 300).condition([300, 301, 300])
    r = np.linspace(0.005, 30, 3000)
    mass = special.logsumexp(stats.poisson.logpmf(np.arange(300, 340)[:, None], r), axis=0)
    weights = special.softmax(902 * np.log(r) - 4 * r - 3 * mass)
    for method in ("nuts", "importance"):
        assert METHODS[method](rate).mean(rate) == pytest.approx(weights @ r, abs=0.35)
