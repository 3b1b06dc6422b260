"""Models that trap a single-site sampler, and each kind of value."""

import functools
import itertools
import math

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import CPD, Apply, Chain, DiscreteUniform, Flip, If, Normal, Uniform
from ppl.objects import walks
from ppl.objects.laws import law_of
from tests.objects.running import assert_mean, draws, start


def test_a_line_of_tied_coins():
    coins = [Flip(0.5) for _ in range(30)]
    for a, b in itertools.pairwise(coins):
        (a == b).condition(True)
    assert_mean(draws(coins[0], n=60, warmup=10)[0], 0.5, least_ess=30)


def test_two_large_dice_that_agree():
    a, b = DiscreteUniform(1, 1000), ppl.Geometric(0.01)
    (a == b).condition(True)
    assert_mean(draws(a, n=500)[0], 99.957, least_ess=40)


def test_deterministic_tables():
    first = last = Flip(0.3)
    for _ in range(20):
        last = CPD(last, {True: Flip(1.0), False: Flip(0.0)})
    last.constrain(lambda v: 2 if v else 1)
    assert_mean(draws(first, n=300, warmup=50)[0], 0.6 / 1.3, least_ess=30)


def test_a_support_that_moves_with_its_parent():
    low = DiscreteUniform(0, 2)
    x = Uniform(10 * low, 10 * low + 1)
    assert_mean(draws(low, x)[0], 1.0)


def test_a_sum_that_is_held():
    coins = Flip(np.linspace(0.2, 0.8, 3))
    coins.sum().condition(1)
    assert_mean(draws(coins)[0][..., 2], 4 / 5.25)


@pytest.mark.parametrize(
    ("make", "f", "mean"),
    [
        (lambda: ppl.Dirichlet([1, 2, 3]), lambda x: x[..., 0] ** 2, 1 / 21),
        (lambda: ppl.Ordered(Normal(0, 1, shape=2)), lambda x: x[..., 1], math.pi**-0.5),
        (lambda: ppl.LKJCholesky(3, 2), lambda x: x[..., 2, 0] ** 2, 1 / 6),
        (lambda: ppl.Multinomial(9, [0.2, 0.3, 0.5]), lambda x: x[..., 0], 1.8),
        (lambda: ppl.Gamma([0.3, 4], 2), lambda x: x[..., 0], 0.15),
        (lambda: ppl.Poisson([2, 40]), lambda x: x[..., 1], 40),
        (lambda: ppl.Beta(0.3, 2), lambda x: x, 0.3 / 2.3),
        (lambda: ppl.Poisson(3), lambda x: x, 3),
        (lambda: ppl.MultivariateNormal([1, 2], [[2, 1], [1, 1]]), lambda x: x[..., 0] ** 2, 3),
    ],
)
def test_each_walk_keeps_its_prior(make, f, mean, monkeypatch):
    monkeypatch.setattr("ppl.objects.walks.WHOLE", 0.02)
    assert_mean(f(draws(make(), n=700, warmup=0)[0]), mean, least_ess=40)


def test_improper_priors():
    mean, sd = ppl.Flat(), ppl.HalfFlat()
    y = 1e4 + np.arange(10.0)
    Normal(mean, sd).condition(y)
    means, sds = draws(mean, sd, n=1_000, warmup=500)
    assert_mean(means, y.mean())
    assert_mean(sds**-2, 8 / np.sum((y - y.mean()) ** 2))


def line_through(x, y):
    design = np.stack([np.ones_like(x), x], axis=1)
    return np.linalg.solve(design.T @ design + np.eye(2) / 1e4, design.T @ y)


X = np.linspace(100, 105, 12)
Y = 0.5 * X + np.cos(np.arange(12))


def test_correlated_parameters_of_an_opaque_function():
    a, b = Normal(0, 100), Normal(0, 100)
    Normal(Apply(a, b, lambda a, b: np.polyval([float(b), float(a)], X)), 1).condition(Y)
    assert_mean(draws(b, n=600, warmup=1_000)[0], line_through(X, Y)[1])


def test_a_program_keeps_later_draws_when_an_earlier_one_moves():
    @ppl.program
    def line():
        a = yield Normal(0, 100)
        b = yield Normal(0, 100)
        yield ppl.factor(-0.5 * float(np.sum((a + b * (X - 102) - Y) ** 2)))
        return a

    assert_mean(draws(line(), n=400, warmup=200)[0], line_through(X - 102, Y)[0], least_ess=40)


def test_a_memoised_function_keeps_its_models_shared():
    @functools.cache
    def level(k):
        return Normal(0, 1)

    picks = [ppl.Geometric(0.6) for _ in range(2)]
    for pick, y in zip(picks, (1.0, 1.5), strict=True):
        Chain(pick, lambda k: Normal(level(k), 1)).condition(y)
    same = 3 / 7 * stats.multivariate_normal.pdf([1, 1.5], cov=np.eye(2) + 1)
    apart = 4 / 7 * stats.multivariate_normal.pdf([1, 1.5], cov=2 * np.eye(2))
    assert_mean(draws(picks[0] == picks[1])[0], same / (same + apart))


def test_a_memoised_result_with_a_condition_passed_down():
    traits = {}
    picks = [ppl.Geometric(0.6) for _ in range(2)]
    seen, other = (Chain(pick, lambda k: traits.setdefault(k, Flip(0.2))) for pick in picks)
    seen.condition(True)
    assert_mean(draws(other, seen)[0], 3 / 7 + 4 / 7 * 0.2)


def test_models_that_depend_on_each_other_in_turn():
    turn, both = Flip(0.3), {}
    both["a"] = Chain(turn, lambda t: ~both["b"] if t else Flip(0.9))
    both["b"] = Chain(turn, lambda t: Flip(0.2) if t else ~both["a"])
    assert_mean(draws(both["a"], both["b"])[0], 0.3 * 0.8 + 0.7 * 0.9)


def test_nothing_in_an_inactive_branch_raises():
    n = DiscreteUniform(0, 2)
    share = If(n > 0, Flip(1 / n), False)
    assert_mean(draws(share)[0], 0.5)


def test_a_condition_rules_out_a_bad_parameter():
    sd = Normal(0, 1)
    x = Normal(0, sd)
    x.condition(ppl.Between(-50, 50))
    sd.condition(lambda v: v > 0)
    assert_mean(draws(sd)[0], math.sqrt(2 / math.pi))


@pytest.mark.parametrize(("last", "mean"), [(8, 97 / 13), (None, 89 / 12)])
def test_counts_observed_through_a_chain(last, mean):
    rate = ppl.Gamma(1, 1)
    Chain(rate, lambda r: ppl.Poisson(r, shape=12)).condition([8] * 11 + [last])
    assert_mean(draws(rate, n=300, warmup=60)[0], mean, least_ess=40)


def test_a_start_far_from_the_prior():
    n = ppl.Poisson(5)
    ppl.Binomial(n, 0.5).condition(40)
    assert_mean(draws(n, n=500)[0], 42.5)


def test_a_count_too_large_for_an_array_of_integers():
    rates = ppl.Dist((1, 1.0), (1, 1e25)) * np.ones(3)
    counts = ppl.Poisson(rates)
    _, state = start(counts)
    node = state.kernel.world.node_of(counts)
    law = law_of(counts, (np.full(3, 1e25),))
    proposed = [
        walks.propose(node, law, np.ones(3, int), state.kernel.world.dice) for _ in range(9)
    ]
    assert any(np.count_nonzero(new > 1e24) == 1 for new, _, _ in proposed)
