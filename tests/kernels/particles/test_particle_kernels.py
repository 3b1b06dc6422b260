import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ppl.inference.particles.noise import FastGenerator
from ppl.kernels.particles.weights import add, exponentiate, systematic


def test_normal_draws_are_normal_and_independent():
    rng = FastGenerator(np.random.PCG64(0))
    x = rng.standard_normal((2, 250_000))  # the two halves of each pair
    assert stats.kstest(x.ravel(), "norm").pvalue > 1e-3
    assert stats.kstest((x**2).sum(axis=0), stats.chi2(2).cdf).pvalue > 1e-3
    assert stats.binomtest(int((abs(x) > 3.5).sum()), x.size, 2 * stats.norm.sf(3.5)).pvalue > 1e-3
    later = rng.standard_normal((250_001,))
    for a, b in [(x[0], x[1]), (x[0, 1:], x[0, :-1]), (x[0], later[1:])]:
        assert abs(np.corrcoef(a, b)[0, 1]) < 4 / np.sqrt(len(a))


def test_weights_are_exact_to_rounding():
    logs = np.append(np.linspace(-690, 3, 5001), [-np.inf, -1e9])
    weights = np.empty_like(logs)
    total, squares = exponentiate(logs, 3.0, weights)
    np.testing.assert_allclose(weights, np.exp(logs - 3), rtol=1e-12)
    assert (total, squares) == pytest.approx((weights.sum(), weights @ weights))


@given(st.lists(st.floats(max_value=1e300, allow_nan=False), min_size=1, max_size=40))
def test_sums_come_with_their_largest(logs):
    logs, sums = np.array(logs), np.empty(len(logs))
    assert add(logs, np.ones(len(logs)), sums) == (logs + 1).max()
    assert (sums == logs + 1).all()


@given(
    st.lists(st.just(0.0) | st.floats(1e-12, 1), min_size=1, max_size=40).filter(any),
    st.floats(0, 1, exclude_max=True),
)
def test_each_particle_gets_its_share_of_children(weights, offset):
    weights, parents = np.array(weights), np.empty(len(weights), np.intp)
    systematic(weights, weights.sum(), offset, parents)
    children = np.bincount(parents, minlength=len(weights))
    assert (np.diff(parents) >= 0).all() and not children[weights == 0].any()
    assert (abs(children - len(weights) * weights / weights.sum()) <= 1 + 1e-9).all()
