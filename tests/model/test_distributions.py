"""Each density against SciPy, tails included, and each sampler against its own density."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

import ppl

REALS = [-1e8, -40.0, -3.0, -0.2, 1e-12, 0.3, 0.999999, 2.5, 7.0, 45.0, 1e8]
WHOLES = [-1, 0, 1, 2, 3, 7, 20, 400]
UNIVARIATE = [
    (ppl.Uniform(-1, 3), stats.uniform(-1, 4)),
    (ppl.Normal(1, 2), stats.norm(1, 2)),
    (ppl.HalfNormal(2), stats.halfnorm(0, 2)),
    (ppl.LogNormal(0.5, 0.7), stats.lognorm(0.7, 0, math.exp(0.5))),
    (ppl.StudentT(3, 1, 2), stats.t(3, 1, 2)),
    (ppl.Cauchy(1, 2), stats.cauchy(1, 2)),
    (ppl.HalfCauchy(2), stats.halfcauchy(0, 2)),
    (ppl.HalfStudentT(1, 2), stats.halfcauchy(0, 2)),
    (ppl.Laplace(1, 2), stats.laplace(1, 2)),
    (ppl.Exponential(2), stats.expon(0, 0.5)),
    (ppl.Gamma(3, 2), stats.gamma(3, 0, 0.5)),
    (ppl.InverseGamma(3, 2), stats.invgamma(3, 0, 2)),
    (ppl.Beta(2, 5), stats.beta(2, 5)),
    (ppl.Truncated(ppl.Normal(1, 2), 0, 3), stats.truncnorm(-0.5, 1, 1, 2)),
    (ppl.Truncated(ppl.Normal(0, 1), 44), stats.truncnorm(44, math.inf)),
    (ppl.Truncated(ppl.Exponential(2), high=3), stats.truncexpon(6, 0, 0.5)),
    (ppl.Flip(0.3), stats.bernoulli(0.3)),
    (ppl.Flip(logit=-1), stats.bernoulli(1 / (1 + math.e))),
    (ppl.DiscreteUniform(1, 6), stats.randint(1, 7)),
    (ppl.Binomial(20, 0.3), stats.binom(20, 0.3)),
    (ppl.Poisson(3), stats.poisson(3)),
    (ppl.Geometric(0.3), stats.geom(0.3)),
    (ppl.NegativeBinomial(4, 2), stats.nbinom(2, 1 / 3)),
    (ppl.Select([1, 0, 3]), stats.rv_discrete(values=([0, 1, 2], [0.25, 0, 0.75]))),
]


def family(thing):
    return repr(thing) if isinstance(thing, ppl.Model) else "scipy"


def params(model):
    return [arg.value for arg in model.args]


def draws(model, n=20_000):
    with np.errstate(all="ignore"):
        return model.draw(np.random.default_rng(0), (n,), *params(model))


def log_density(model, x):
    with np.errstate(all="ignore"):
        return model.log_density_rand(x, *params(model))


@pytest.mark.parametrize(("model", "peer"), UNIVARIATE, ids=family)
def test_density_matches_scipy(model, peer):
    for x in REALS if model.continuous else WHOLES:
        expected = peer.logpdf(x) if model.continuous else peer.logpmf(x)
        if np.isfinite(expected) or abs(x) < 1e8:  # SciPy's Laplace underflows out there
            assert log_density(model, x) == pytest.approx(expected, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize(("model", "peer"), UNIVARIATE, ids=family)
def test_draws_follow_the_distribution(model, peer):
    x = np.sort(draws(model)).astype(float)
    empirical = np.searchsorted(x, x, side="right") / len(x)
    assert np.max(abs(empirical - peer.cdf(x))) < 2 / math.sqrt(len(x))  # Kolmogorov, p = 0.0007


@pytest.mark.parametrize(("model", "peer"), UNIVARIATE[:-1], ids=family)
def test_truncation_renormalises(model, peer):
    low, high = peer.ppf([0.75, 0.95])
    cut = ppl.Truncated(model, low, high)
    x = draws(cut)
    assert low <= x.min() and x.max() <= high
    if model.continuous:
        assert log_density(cut, float(x[0])) == pytest.approx(peer.logpdf(x[0]) - math.log(0.2))
        assert stats.kstest(peer.cdf(x), stats.uniform(0.75, 0.2).cdf).pvalue > 1e-3
    else:
        mass = peer.cdf(high) - peer.cdf(low - 1)
        assert log_density(cut, int(low)) == pytest.approx(peer.logpmf(low) - math.log(mass))
        assert np.mean(x == low) == pytest.approx(peer.pmf(low) / mass, abs=2 / math.sqrt(len(x)))


def test_a_truncated_count_with_a_random_rate_has_a_gradient():
    rate, counts = ppl.Gamma(2, 1), [1, 1, 2, 1, 3, 1, 1, 2]
    ppl.Truncated(ppl.Poisson(rate), low=1).condition(counts)
    grid = np.linspace(0.001, 8, 4000)
    likelihood = stats.poisson.pmf(np.c_[counts], grid) / stats.poisson.sf(0, grid)
    answer = np.average(grid, weights=stats.gamma(2).pdf(grid) * likelihood.prod(axis=0))
    post = ppl.sample(rate, method="nuts", seed=1)
    assert post.mean(rate) == pytest.approx(answer, abs=4 * post.std(rate) / math.sqrt(1000))


def test_edges_of_the_parameters():
    assert log_density(ppl.Poisson(0), 0) == 0
    assert log_density(ppl.Flip(1), True) == 0
    assert log_density(ppl.Binomial(5, 0), 0) == pytest.approx(0, abs=1e-12)
    assert log_density(ppl.Geometric(1), 1) == 0
    assert log_density(ppl.Flip(1e-300), True) == pytest.approx(math.log(1e-300))


def test_vector_densities_match_scipy():
    cov = np.array([[2.0, 0.5], [0.5, 1.0]])
    expected = stats.multivariate_normal([1, 2], cov).logpdf([0.3, -1])
    for model in (
        ppl.MultivariateNormal([1, 2], cov),
        ppl.MultivariateNormal([1, 2], cholesky=np.linalg.cholesky(cov)),
    ):
        assert log_density(model, [0.3, -1]) == pytest.approx(expected)
        assert np.cov(draws(model).T) == pytest.approx(cov, abs=0.09)
    share = [0.2, 0.3, 0.5]
    dirichlet, counts = ppl.Dirichlet([1, 2, 3]), ppl.Multinomial(6, share)
    assert log_density(dirichlet, share) == pytest.approx(stats.dirichlet([1, 2, 3]).logpdf(share))
    assert draws(dirichlet).mean(0) == pytest.approx([1 / 6, 2 / 6, 3 / 6], abs=0.006)
    expected = stats.multinomial(6, share).logpmf([1, 2, 3])
    assert log_density(counts, [1, 2, 3]) == pytest.approx(expected)
    assert log_density(counts, [1, 2, 2]) == -math.inf


def test_missing_entries_of_a_normal_vector_are_drawn_given_the_rest():
    model = ppl.MultivariateNormal(0, [[1, 0.8], [0.8, 1]])
    x, gaps = np.array([0.0, 2.0]), np.array([True, False])
    assert model.log_observed(x, gaps, *params(model)) == pytest.approx(stats.norm.logpdf(2))
    rng = np.random.default_rng(0)
    filled = np.array([model.complete(rng, x, gaps, *params(model)) for _ in range(1000)])
    assert (filled[:, 1] == 2).all()
    assert stats.kstest(filled[:, 0], stats.norm(1.6, 0.6).cdf).pvalue > 1e-3


def test_lkj_has_the_known_marginals_and_volume():
    factors = draws(ppl.LKJCholesky(4, 2))
    correlations = factors @ factors.transpose(0, 2, 1)
    for i, j in [(0, 1), (2, 3), (0, 3)]:
        assert stats.kstest(correlations[:, i, j], stats.beta(3, 3, -1, 2).cdf).pvalue > 1e-3
    # 3 by 3 correlation matrices fill a volume of pi^2 / 2, and the factor's Jacobian is L[1, 1].
    factor = draws(ppl.LKJCholesky(3, 1), 1)[0]
    expected = math.log(factor[1, 1] * 2 / math.pi**2)
    assert log_density(ppl.LKJCholesky(3, 1), factor) == pytest.approx(expected)


def test_mixture_sums_its_components():
    listed = ppl.Mixture([1, 3], [ppl.Normal(-2, 1), ppl.Exponential(2)])
    for x in (-1.0, 0.5):
        expected = 0.25 * stats.norm(-2).pdf(x) + 0.75 * stats.expon(0, 0.5).pdf(x)
        assert log_density(listed, x) == pytest.approx(math.log(expected))
    assert np.mean(draws(listed) < 0) == pytest.approx(0.25 * stats.norm.cdf(2), abs=0.014)
    inflated = ppl.Mixture([0.4, 0.6], [0, ppl.Poisson(2)])
    assert log_density(inflated, 0) == pytest.approx(math.log(0.4 + 0.6 * math.exp(-2)))


@pytest.mark.parametrize("means", [0.0, np.array([1.0, 0.0])])
def test_ordered_is_normalised(means):
    model = ppl.Ordered(ppl.Normal(means, 1, shape=2))
    first, second = np.broadcast_to(means, 2)
    chance = integrate.quad(lambda x: stats.norm.pdf(x, second) * stats.norm.cdf(x, first), -9, 9)[
        0
    ]
    expected = stats.norm.logpdf([0.1, 0.7], means).sum() - math.log(chance)
    assert log_density(model, [0.1, 0.7]) == pytest.approx(expected, abs=1e-4)
    assert log_density(model, [0.7, 0.1]) == -math.inf
    assert (np.diff(draws(model, 100)) > 0).all()


@pytest.mark.parametrize(
    ("make", "shown"),
    [
        (lambda: ppl.Poisson(-1, name="m"), "-1"),
        (lambda: ppl.Flip(1.2, name="m"), "1.2"),
        (lambda: ppl.Normal(0, 0, name="m"), "sd"),
        (lambda: ppl.Normal(ppl.Normal(0, 1), -2, name="m"), "-2"),
        (lambda: ppl.Normal([0, math.nan], 1, name="m"), "index 1"),
        (lambda: ppl.Normal("0", 1, name="m"), "'0'"),
        (lambda: ppl.Normal([1, 2], [1, 2, 3], name="m"), "(2,) and (3,)"),
        (lambda: ppl.Normal([1, 2], 1, shape=3, name="m"), "(3,)"),
        (lambda: ppl.Select([0, 0], name="m"), "[0, 0]"),
        (lambda: ppl.Select(0.5, name="m"), "weights"),
        (lambda: ppl.Uniform(2, 1, name="m"), "2 and 1"),
        (lambda: ppl.Binomial(2.5, 0.5, name="m"), "2.5"),
        (lambda: ppl.MultivariateNormal([0, 0], [[1, 2], [2, 1]], name="m"), "positive definite"),
        (lambda: ppl.MultivariateNormal([0, 0], [[1, 0], [0.5, 1]], name="m"), "symmetric"),
        (lambda: ppl.Truncated(ppl.Beta(1, 1), 2, 3, name="m"), "range"),
        (lambda: ppl.Mixture([1, 1, 1], ppl.Normal([0, 1], 1), name="m"), "3 weights"),
    ],
)
def test_a_bad_argument_is_named_at_once(make, shown):
    with pytest.raises(ppl.ModelError, match=r"^m\b") as error:
        make()
    assert shown in str(error.value)
