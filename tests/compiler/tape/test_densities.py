"""Each density on a tape and on dual numbers, in its value and in its real parameters."""

import numpy as np
import pytest

import ppl
from tests.tapes import differences, on_tape

COVARIANCE = [[2.0, 0.3, 0.1], [0.3, 1.0, -0.2], [0.1, -0.2, 1.5]]
MODELS = [
    lambda: ppl.Uniform(-1, 3),
    lambda: ppl.Normal(1, 2),
    lambda: ppl.HalfNormal(2),
    lambda: ppl.LogNormal(0.5, 0.7),
    lambda: ppl.StudentT(3, 1, 2),
    lambda: ppl.HalfStudentT(3, 2),
    lambda: ppl.Cauchy(1, 2),
    lambda: ppl.HalfCauchy(2),
    lambda: ppl.Laplace(1, 2),
    lambda: ppl.Exponential(2),
    lambda: ppl.Gamma(3, 2),
    lambda: ppl.InverseGamma(3, 2),
    lambda: ppl.Beta(2, 5),
    lambda: ppl.Flip(0.3),
    lambda: ppl.Flip(logit=-1),
    lambda: ppl.Binomial(20, 0.3),
    lambda: ppl.Poisson(3),
    lambda: ppl.Geometric(0.3),
    lambda: ppl.NegativeBinomial(4, 2),
    lambda: ppl.Select([1, 2, 3]),
    lambda: ppl.Dirichlet([1.5, 2, 3]),
    lambda: ppl.Multinomial(10, [0.2, 0.3, 0.5]),
    lambda: ppl.MultivariateNormal([0, 1, 2], COVARIANCE),
    lambda: ppl.MultivariateNormal([0, 1, 2], cholesky=np.linalg.cholesky(COVARIANCE)),
    lambda: ppl.LKJCholesky(3, 2),
    lambda: ppl.Mixture([1, 3], [ppl.Normal(-2, 1), ppl.Exponential(2)]),
    lambda: ppl.Truncated(ppl.Normal(1, 2), 0, 3),
    lambda: ppl.Truncated(ppl.Normal(0, 1), 44, 50),
    lambda: ppl.Truncated(ppl.LogNormal(0, 1), 1, 3),
    lambda: ppl.Truncated(ppl.Cauchy(0, 1), 1, 3),
    lambda: ppl.Truncated(ppl.Exponential(2), 1, 3),
    lambda: ppl.Truncated(ppl.Gamma(3, 2), 1, 3),
    lambda: ppl.Truncated(ppl.InverseGamma(3, 2), 1, 3),
    lambda: ppl.Truncated(ppl.Beta(3, 2), 0.2, 0.7),
    lambda: ppl.Truncated(ppl.StudentT(3, 0, 1), 1, 3),
    lambda: ppl.Truncated(ppl.HalfStudentT(3, 1), 1, 3),
    lambda: ppl.Truncated(ppl.Laplace(0, 1), -1, 3),
]


@pytest.mark.parametrize("size", [None, (40,)])
@pytest.mark.parametrize("make", MODELS, ids=lambda make: repr(make())[:40])
def test_gradients_by_both_modes_and_by_differences(make, size):
    model, rng = make(), np.random.default_rng(0)
    params = [np.asarray(arg.value, float)[()] for arg in model.args]
    x = np.asarray(model.draw(rng, size, *params))
    free = [x, *params] if model.kind == "real" else params

    def density(*args):
        return np.sum(model.log_density(*(args if model.kind == "real" else (1 * x, *args))))

    _, value, slope = on_tape(density, *free)
    assert value == pytest.approx(density(*free), rel=1e-11)
    np.testing.assert_allclose(slope, differences(density, *free, step=1e-5), rtol=1e-5, atol=1e-5)
    directions = [rng.normal(size=np.shape(arg)) for arg in free]
    expected = slope @ np.concatenate([np.ravel(direction) for direction in directions])
    assert density(*map(ppl.Dual, free, directions, strict=True)).derivative == pytest.approx(
        expected, rel=1e-8
    )
