import numpy as np
import pytest
from scipy import stats

import ppl
from tests.inference.test_continuous_models import linear_regression


@pytest.mark.parametrize(
    ("make", "mode"),
    [
        (lambda: ppl.Gamma(3, 2), 1.0),
        (lambda: ppl.LogNormal(1, 0.5), np.exp(0.75)),
        (lambda: ppl.Beta(2, 5), 0.2),
        (lambda: ppl.Exponential(2), 0.0),
        (lambda: ppl.Laplace(3, 2), 3.0),
        (lambda: ppl.Dirichlet([2, 3, 6]), [1 / 8, 2 / 8, 5 / 8]),
        (lambda: ppl.Normal(5e9, 1e8), 5e9),
        (lambda: ppl.Poisson(40.5), 40),
    ],
)
def test_the_mode_is_in_the_models_own_space(make, mode):
    x = make()
    assert ppl.most_probable(x).mean(x) == pytest.approx(mode, rel=1e-5, abs=1e-5)


def test_linear_regression():
    beta, mean, _, _ = linear_regression()
    assert ppl.most_probable(beta).mean(beta) == pytest.approx(mean, rel=1e-6)


def test_a_mode_against_a_wall():
    x, y = ppl.Normal(0, 1), ppl.Normal(0, 2)
    (x + y > 5).condition(True)
    post = ppl.most_probable(x, y)
    assert [post.mean(x), post.mean(y)] == pytest.approx([1, 4], abs=1e-3)


def test_the_mode_is_joint_over_whole_and_continuous_values():
    count = ppl.Poisson(6)
    x = ppl.Normal(count, 2)
    ppl.Normal(x, 1).condition(14.0)
    counts = np.arange(30)
    best = np.argmax(stats.poisson.logpmf(counts, 6) + stats.norm.logpdf(14, counts, 5**0.5))
    post = ppl.most_probable(count, x)
    assert (post.mean(count), post.mean(x)) == pytest.approx((best, (best + 4 * 14) / 5))


def test_the_higher_of_two_modes_is_found():
    x = ppl.Mixture([0.4, 0.6], ppl.Normal([-6, 25], [1, 1]))
    assert ppl.most_probable(x).mean(x) == pytest.approx(25)


def test_finite_models_get_the_exact_answer():
    die = ppl.Select([0.2, 0.5, 0.3])
    assert ppl.most_probable(die).mean(die) == 1


def test_a_density_with_no_maximum_is_refused():
    with pytest.raises(ppl.Unsupported, match=r"spike.*without bound"):
        ppl.most_probable(ppl.Gamma(0.5, 1, name="spike"))
    tau = ppl.HalfNormal(1, name="tau")
    ppl.Normal(ppl.Normal(0, tau, shape=8), 3).condition(np.linspace(-2, 2, 8))
    with pytest.raises(ppl.Unsupported, match=r"tau.*without bound"):
        ppl.most_probable(tau)
