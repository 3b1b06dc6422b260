import itertools
import math
import pickle

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.inference.exact import best_state, solve
from ppl.structure.problem import Problem


def coin_chain(n, stay=0.9):
    coins = [ppl.Flip(0.5)]
    for _ in range(n - 1):
        coins.append(ppl.If(coins[-1], ppl.Flip(stay), ppl.Flip(1 - stay)))
    return coins


def tangle(n, values):
    models = [ppl.DiscreteUniform(1, values, name=f"x{i}") for i in range(n)]
    for a, b in itertools.combinations(models, 2):
        ppl.Pair(a, b).constrain(lambda pair: 2 if pair[0] == pair[1] else 1)
    return models


def test_joint_queries_and_unreported_models():
    coins = coin_chain(12)
    coins[0].condition(True)
    post = ppl.exact(coins[3], coins[11])
    third = (1 + 0.8**3) / 2
    assert post.prob(coins[3] & coins[11]) == pytest.approx(third * (1 + 0.8**8) / 2)
    assert post.prob(coins[5]) == pytest.approx((1 + 0.8**5) / 2)
    assert post.std(coins[3]) == pytest.approx(math.sqrt(third * (1 - third)))
    assert post.log_evidence == pytest.approx(math.log(0.5))


def test_later_edits_do_not_change_a_result():
    a, b = ppl.Flip(0.5), ppl.Flip(0.5)
    seen = (a | b).condition(True)
    post = ppl.exact(a, b)
    seen.change(False)
    assert post.prob(a & b) == pytest.approx(1 / 3)
    assert (post.draws(a) | post.draws(b)).all()


def test_a_knob_turned_later_does_not_change_a_result():
    knob = ppl.Knob(0.25, 0, 1)
    a, b = ppl.Flip(knob), ppl.Flip(0.5)
    post = ppl.exact(a, b)
    knob.value = 0.75
    assert post.prob(a & b) == pytest.approx(0.125)


def test_evidence_far_below_the_smallest_float():
    cause = ppl.Flip(0.5)
    for _ in range(1000):
        ppl.If(cause, ppl.Flip(1e-5), ppl.Flip(1.001e-5)).condition(True)
    post = ppl.exact(cause)
    odds = 1.001**1000
    assert post.prob(cause) == pytest.approx(1 / (1 + odds))
    assert post.log_evidence == pytest.approx(-5000 * math.log(10) + math.log((1 + odds) / 2))


def test_observed_densities_count():
    coin = ppl.Flip(0.3)
    ppl.Normal(ppl.If(coin, 1.0, 0.0), 1).condition(0.8)
    heads, tails = 0.3 * stats.norm.pdf(0.8, 1), 0.7 * stats.norm.pdf(0.8)
    post = ppl.exact(coin)
    assert post.prob(coin) == pytest.approx(heads / (heads + tails))
    assert post.log_evidence == pytest.approx(math.log(heads + tails))


def test_a_small_array_has_joint_values():
    coins = ppl.Flip([0.2, 0.5, 0.9])
    (coins[0] | coins[1]).condition(True)
    post = ppl.exact(coins)
    np.testing.assert_allclose(post.mean(coins), [1 / 3, 5 / 6, 0.9])
    assert post.prob(coins, np.all) == pytest.approx(0.09 / 0.6)
    assert post.frequencies(coins)[True, False, True] == pytest.approx(0.09 / 0.6)


def test_a_large_array_is_answered_by_entry():
    chances = np.linspace(0.9, 0.99, 40)
    coins = ppl.Flip(chances, name="coins")
    post = ppl.exact(coins)
    np.testing.assert_allclose(post.prob(coins), chances)
    np.testing.assert_allclose(post.std(coins), np.sqrt(chances * (1 - chances)))
    np.testing.assert_allclose(post.summary()["mean"], chances)
    assert post.prob(coins, lambda x: x.sum() == 40) == pytest.approx(chances.prod())
    assert post.prob(coins, [True] * 40) == pytest.approx(chances.prod())
    with pytest.raises(ppl.LimitExceeded, match="coins has too many joint values"):
        post.frequencies(coins)


def test_the_sum_of_many_coins():
    total = sum(ppl.Flip(0.3) for _ in range(60))
    assert ppl.exact(total).prob(total, 20) == pytest.approx(stats.binom.pmf(20, 60, 0.3))


def test_draws_are_exact_and_survive_pickling():
    a, b = ppl.Flip(0.2, name="a"), ppl.Flip(0.5, name="b")
    (a != b).condition(True)
    post = pickle.loads(pickle.dumps(ppl.exact(a, b)))
    assert (post.draws("a") != post.draws("b")).all()
    assert post.draws("a").mean() == pytest.approx(0.2, abs=4 * math.sqrt(0.16 / 4000))
    assert post.prob("a") == pytest.approx(0.2)


def test_a_function_raises_only_in_a_state_of_positive_weight():
    die = ppl.DiscreteUniform(0, 2)
    inverse = ppl.Apply(die, lambda face: 1 / face, name="inverse")
    seen = die.condition(lambda face: face > 0)
    assert ppl.exact(inverse).mean(inverse) == pytest.approx(0.75)
    seen.remove()
    die.log_constrain(lambda face: 5000.0 * face)
    with pytest.raises(ppl.ModelError, match="inverse"):
        ppl.exact(inverse)


@pytest.mark.parametrize(
    ("make", "cause"), [(ppl.Exponential, "x is continuous"), (ppl.Poisson, "x takes too many")]
)
def test_a_model_that_is_not_finite_is_refused(make, cause):
    with pytest.raises(ppl.Unsupported, match=rf"{cause}.*ppl\.sample"):
        ppl.exact(make(1, name="x") > 1)


def test_a_huge_table_is_refused():
    with pytest.raises(ppl.LimitExceeded, match=r"x\d+ is one of 20 variables.*ppl\.sample"):
        ppl.exact(tangle(20, 5))


def test_a_budget_is_heeded():
    problem = Problem.of(tangle(6, 3))
    assert solve(problem, budget=2000).prob("x0", 1) == pytest.approx(1 / 3)
    with pytest.raises(ppl.LimitExceeded):
        solve(problem, budget=500)


def test_the_best_state_is_joint_and_not_marginal():
    pair = ppl.Dist((0.4, (0, 0)), (0.3, (1, 1)), (0.3, (1, 2)))
    first = ppl.First(pair)
    assert ppl.exact(first).prob(first, 1) == pytest.approx(0.6)
    assert best_state(Problem.of([first, pair])).draws(first).item() == 0


def test_the_best_path_of_a_hidden_chain():
    coins, data = coin_chain(7, stay=0.8), [1.2, -0.3, 0.9, 0.1, -0.4, 0.8, -1.0]
    for coin, y in zip(coins, data, strict=True):
        ppl.Normal(ppl.If(coin, 1.0, 0.0), 0.6).condition(y)

    def weight(path):
        stays = np.diff(path) == 0
        return np.where(stays, 0.8, 0.2).prod() * stats.norm.pdf(data, path, 0.6).prod()

    post = best_state(Problem.of(coins))
    expected = max(itertools.product([0, 1], repeat=7), key=weight)
    assert tuple(post.draws(coin).item() for coin in coins) == expected


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_two_coins_that_must_differ_do_so_in_every_single_chain(method):
    a, b = ppl.Flip(0.5), ppl.Flip(0.5)
    (a != b).condition(True)
    post = ppl.sample(a, b, method=method, draws=1000, seed=1)
    assert (post.draws(a) != post.draws(b)).all()
    np.testing.assert_allclose(post.draws(a).mean(axis=1), 0.5, atol=4 * math.sqrt(0.25 / 1000))


def test_a_puzzle_that_is_too_wide_to_eliminate():
    rows = [ppl.DiscreteUniform(0, 9) for _ in range(10)]
    for (i, a), (j, b) in itertools.combinations(enumerate(rows), 2):
        ppl.Pair(a, b).condition(lambda pair, gap=j - i: abs(pair[0] - pair[1]) not in (0, gap))
    post = ppl.exact(rows)
    assert post.log_evidence == pytest.approx(math.log(724 / 10**10))
    assert post.prob(rows[0], 0) == pytest.approx(64 / 724)
    assert post.prob(rows[0] < rows[9]) == pytest.approx(0.5)


def test_a_short_program_with_many_paths_is_unrolled():
    @ppl.program
    def pull(strength):
        is_lazy = yield ppl.Flip(0.5)
        return strength / 2 if is_lazy else strength

    @ppl.program
    def tug():
        ours = yield ppl.DiscreteUniform(1, 9)
        for _ in range(3):
            theirs = yield ppl.DiscreteUniform(1, 9)
            pulled = yield pull(ours)
            yield ppl.require(pulled > theirs)
        return ours

    values = np.arange(1, 10)
    wins = np.mean(np.outer(values, [0.5, 1])[..., None] > values, axis=(1, 2)) ** 3
    assert ppl.exact(ours := tug()).mean(ours) == pytest.approx(wins @ values / wins.sum())
