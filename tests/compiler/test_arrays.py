"""Arrays of finite models against enumeration; censored data and gaps against closed forms."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import DiscreteUniform, Flip, Multinomial, Normal, Select
from tests.compiler.programs import integrate, lowered

WEIGHTS = np.arange(12) % 5
FUNCTIONS = {
    "any": lambda x: np.any(x == 2),
    "all": np.all,
    "max": np.max,
    "min": lambda x: np.min(x - np.arange(7)),
    "prod": lambda x: np.prod(x + 1),
    "mean": np.mean,
    "count": np.count_nonzero,
    "dot": lambda x: x @ WEIGHTS[:7],
    "sort": lambda x: np.sort(x)[2:].sum(),
    "axis": lambda x: x[:6].reshape(2, 3).sum(axis=1).max(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_of_a_whole_array_is_exact(name):
    chances, f = np.array([0.2, 0.3, 0.5]), FUNCTIONS[name]
    result = f(Select(chances, shape=7))
    states = np.array(list(itertools.product(range(3), repeat=7)))
    expected = chances[states].prod(axis=1) @ [f(state) for state in states]
    assert ppl.exact(result).mean(result) == pytest.approx(expected)


def test_reductions_of_a_long_array_need_no_joint_table():
    coins, place = Flip(0.02, shape=60), DiscreteUniform(0, 59)
    np.any(coins).condition(True)
    picked = coins[place]
    assert ppl.exact(picked).prob(picked) == pytest.approx(0.02 / (1 - 0.98**60))


def test_rows_of_weights_picked_by_an_array():
    first = Select([1, 3], shape=4)
    total = Select(ppl.Constant(np.array([[0.1, 0.9], [0.6, 0.4]]))[first]).sum()
    assert ppl.exact(total).mean(total) == pytest.approx(4 * (0.25 * 0.9 + 0.75 * 0.4))


def test_a_latent_multinomial_with_a_random_total():
    n = DiscreteUniform(2, 6)
    counts = Multinomial(n, [0.2, 0.3, 0.5])
    counts[0].condition(2)
    totals = np.arange(2, 7)
    mean = np.average(totals, weights=stats.binom.pmf(2, totals, 0.2))
    post = ppl.exact(n, counts)
    assert post.mean(counts) == pytest.approx([2, (mean - 2) * 3 / 8, (mean - 2) * 5 / 8])


def test_a_counter_is_a_narrow_chain():
    count = walk = 0
    for _ in range(50):
        count = ppl.If(Flip(0.3), count + 1, count)
        walk = ppl.If(Flip(0.5), walk + Flip(0.2), walk - 1)
    assert ppl.exact(count).prob(count, 12) == pytest.approx(stats.binom.pmf(12, 50, 0.3))
    assert ppl.exact(walk).mean(walk) == pytest.approx(50 * -0.4)


def test_the_densities_of_a_large_table_are_those_of_its_cells():
    coins = [Flip(0.5) for _ in range(8)]
    Normal(sum(coin * 2**k for k, coin in enumerate(coins)), 30).condition(100.0)
    expected = stats.norm.pdf(100, np.arange(256), 30).mean()
    assert ppl.exact(coins[0]).log_evidence == pytest.approx(math.log(expected))


def test_a_table_that_doubles_with_each_variable_is_given_up_early():
    causes, none = [Flip(0.1) for _ in range(30)], 1.0
    for k, cause in enumerate(causes):
        none = none * ppl.If(cause, 1 / math.sqrt(2.1 + k), 1.0)
    Flip(1 - 0.99 * none).condition(True)
    assert len(lowered(causes[0]).integers.low) == 30


@pytest.mark.parametrize("as_loop", [False, True])
@pytest.mark.parametrize(
    ("clip", "low", "high"),
    [
        (lambda x: np.maximum(x, 0), 0, math.inf),
        (lambda x: np.minimum(1, x), -math.inf, 1),
        (lambda x: np.clip(x, 0, 1), 0, 1),
    ],
)
def test_censored_data_counts_by_its_tails(clip, low, high, as_loop):
    mean, data = Normal(0, 1), clip(np.array([1.5, 0.3, -1.0, 0.8, -2.0]))
    if as_loop:
        for value in data:
            clip(Normal(mean, 1)).condition(value)
    else:
        clip(Normal(mean, 1, shape=5)).condition(data)
    grid = np.linspace(-6, 6, 2001)
    gaps = data[:, None] - grid
    terms = np.where(data[:, None] == low, stats.norm.cdf(gaps), stats.norm.pdf(gaps))
    terms = np.where(data[:, None] == high, stats.norm.sf(gaps), terms)
    weights = stats.norm.pdf(grid) * terms.prod(axis=0)
    expected, post = np.average(grid, weights=weights), ppl.sample(mean, seed=1)
    assert post.mean(mean) == pytest.approx(expected, abs=4.5 * post.std(mean) / math.sqrt(1000))
    saved = post.to_arviz(log_likelihood=True).log_likelihood.dataset
    logs = saved.isel(chain=0, draw=0).to_dataarray().sum()
    at_draw = np.interp(post.draws(mean)[0, 0], grid, np.log(terms).sum(axis=0))
    assert logs == pytest.approx(at_draw, abs=1e-4)
    if not as_loop:
        evidence = weights.sum() * (grid[1] - grid[0])
        assert integrate(lowered(mean), mean) == pytest.approx((evidence, expected))


def test_reported_gaps_are_drawn_afterwards():
    level, cov = Normal(0, 1), np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])
    vector = ppl.MultivariateNormal(level * np.ones(3), cov)
    vector.condition([1.0, None, None])
    post = ppl.sample(vector=vector, seed=1)
    assert post.plan[0].part == "1 continuous values" and post.converged
    joint = cov + 1
    sd = np.sqrt(np.diag(joint) - joint[0] ** 2 / 2)
    assert np.all(abs(post.mean(vector) - joint[0] / 2) <= 4.5 * sd / math.sqrt(1000) + 1e-12)
    assert post.std(vector) == pytest.approx(sd, rel=0.1, abs=1e-12)
    assert post.summary() is not None and post.draws("vector").shape[-1] == 3
