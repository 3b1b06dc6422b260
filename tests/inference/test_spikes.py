"""Spike-and-slab priors, in each way that they can be written, against exact answers."""

import itertools

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import Dist, Flip, If, Mixture, Normal
from tests.inference.tapes import assert_mean

SLAB, SPIKE, COUNT = 3.0, 1e-3, 4
PRIORS = {
    "array": lambda: Normal(0, np.where(Flip(0.3, shape=COUNT), SLAB, SPIKE)),
    "mixture": lambda: Mixture([0.3, 0.7], Normal(0, [SLAB, SPIKE]), shape=COUNT),
    "scales": lambda: np.stack([Normal(0, If(Flip(0.3), SLAB, SPIKE)) for _ in range(COUNT)]),
    "branches": lambda: np.stack(
        [Dist((0.3, Normal(0, SLAB)), (0.7, Normal(0, SPIKE))) for _ in range(COUNT)]
    ),
}


@pytest.mark.parametrize("form", PRIORS)
def test_a_sparse_regression_runs_on_the_tape(form):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, COUNT))
    y = x @ [2, 0.5, 0.4, 0] + rng.normal(size=40)
    weights, means = [], []
    for wide in itertools.product([False, True], repeat=COUNT):
        gain = np.where(wide, SLAB, SPIKE)[:, None] ** 2 * x.T
        covariance = x @ gain + np.eye(40)
        prior = np.where(wide, 0.3, 0.7).prod()
        weights.append(prior * stats.multivariate_normal.pdf(y, cov=covariance))
        means.append(gain @ np.linalg.solve(covariance, y))
    beta = PRIORS[form]()
    Normal(x @ beta, 1).condition(y)
    post = ppl.sample(beta, seed=1)
    assert post.converged and post.plan[0].engine == "compiled"
    assert_mean(np.moveaxis(post.draws(beta), 2, 0), np.average(means, axis=0, weights=weights))


def sharply_observed(x):
    Normal(x + Normal(0, 1), 0.001).condition(1.5)


def test_a_bound_on_a_spike_is_kept():
    x = Normal(0, If(Flip(0.5), SLAB, SPIKE))
    (x > 0).condition(True)
    sharply_observed(x)
    assert ppl.sample(x, draws=200, seed=1).draws(x).min() > 0


def test_a_spike_in_a_branch_counts_only_there():
    used, sd = Flip(0.5), Normal(3, 3)
    spiky = Mixture([0.5, 0.5], [Normal(0, sd), Normal(0, SPIKE)])
    x = If(used & (sd > 1), spiky, 0.0)
    Normal(x, 1).condition(1.5)
    Normal(Normal(0, 1) + 1e-9 * x, 0.001).condition(0.0)
    assert (ppl.sample(sd, draws=1000, seed=1).draws(sd) < 0).any()


def test_a_negative_slab_is_an_error():
    x = Normal(0, If(Flip(0.5), Normal(3, 3), SPIKE))
    Normal(x, 1).condition(0.5)
    Normal(Normal(0, 1) + 1e-9 * x, 0.001).condition(0.0)
    with pytest.raises(ppl.BadValue):
        ppl.sample(x, seed=1)
