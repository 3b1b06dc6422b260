"""The engines against each other, on random models and on small ones where they once differed.

To run many more, see `tests/agreement.py`.
"""

import math
from collections import Counter

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl import Apply, Chain, Constant, Dist, Flip, If, Normal, Select
from ppl.compiler import transforms
from tests.agreement import posteriors
from tests.pointwise import densities
from tests.random_models import guarded, random_source

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("start", range(0, 400, 100))
def test_densities_gradients_and_values_agree(start):
    outcomes = Counter(densities(random_source(seed), seed) for seed in range(start, start + 100))
    assert outcomes["same density"] + outcomes["same exact answer"] > 40


@pytest.mark.parametrize("seed", range(4))
def test_posteriors_agree(seed):
    posteriors(random_source(seed), seed)


def test_a_wrong_jacobian_is_noticed(monkeypatch):
    monkeypatch.setattr(transforms, "POSITIVE", transforms.Transform(np.exp, np.negative))
    with pytest.raises(AssertionError, match="log density"):
        densities("x = HalfNormal(1)\nreport = ['x']", 0)


@pytest.mark.parametrize(
    "source",
    [
        "x = Constant(np.array([1.0, 2, 4]))[Normal(0, 1, shape=3) > 0].sum()",
        "x = Normal(0, 1, shape=3)[Chain(Normal(0, 1), lambda y: Flip(0.8 if y > 0 else 0.3))]",
        "x = Normal(0, 1, shape=(2, 3))[Chain(Normal(0, 1), lambda y: y > 0), Select([1, 2, 3])]",
        "x = Apply(Poisson(2) + Apply(Constant(0.2), math.floor), lambda n: len(range(n)))",
        "x = Apply(Apply(Normal(2, 1, shape=3), shifted), lambda y: (y > -9) + (y > -8))",
        "x = Chain(Constant(0), lambda m: Normal(m, 1, shape=3, name='y'))\n"
        "Flip(logit=x)[::-1].condition([False, True, False])",
    ],
    ids=["mask", "Boolean index", "Boolean among indices", "count", "NumPy scalar", "list as data"],
)
def test_values_keep_their_types_in_both_engines(source):
    for seed in range(4):
        assert densities(f"{source}\nreport = ['x']", seed) == "same density"


def test_a_random_mask_that_bears_on_evidence_is_not_taken_for_positions():
    x = Normal(0, 1, shape=2)
    (Constant(np.array([1.0, 2.0]))[x > 0].sum() > 2.5).condition(True)
    assert ppl.sample(x, draws=50, seed=1).draws(x).min() > 0


def test_one_choice_is_made_for_the_whole_of_an_observed_array():
    weight, data = ppl.Beta(1, 1), np.array([0.0, 3.0, 0.5])
    Dist((weight, Normal(0, 1, shape=3)), (1 - weight, Normal(3, 1, shape=3))).condition(data)
    near, far = (stats.norm.pdf(data, mean).prod() for mean in (0, 3))
    post = ppl.sample(weight, method="nuts", draws=1000, seed=1)
    assert post.mean(weight) == pytest.approx((2 * near + far) / (near + far) / 3, abs=0.03)


def test_a_condition_is_not_passed_to_a_result_that_is_never_picked():
    unused = Select([1, 1, 2])
    If(~Constant(False), ppl.Geometric(0.5), unused).condition(1)
    post = ppl.sample(unused, method="mh", draws=500, seed=1, evidence="all")
    assert post.prob(unused, 2) == pytest.approx(0.5, abs=0.1)


def test_exact_answers_keep_the_entries_of_a_tabled_array_apart():
    picks = Select([0.2, 0.5, 0.3], shape=3)
    again = picks[picks]
    post = ppl.exact(again)
    assert post.mean(again) == pytest.approx([0.88, 1.05, 1.37])
    assert post.prob(again, lambda entries: entries[0] == 0) == pytest.approx(0.2 + 0.8 * 0.2)


def test_data_that_a_constant_array_contradicts_is_impossible():
    fixed = ~Constant(np.array([True, False]))
    fixed.condition([True, True])
    with pytest.raises(ppl.ImpossibleEvidence):
        ppl.exact(fixed, evidence="all")


def test_a_function_may_catch_its_own_errors():
    root = Apply(Normal(0, 1), guarded)
    Normal(root, 5).condition(0.0)
    assert ppl.sample(root, draws=100, seed=1).draws(root).min() == -1


def test_particles_index_by_a_rounded_number():
    place = Apply(ppl.Uniform(0, 2), math.floor)
    entry = Normal([-50, 50], 1)[place]
    assert (abs(ppl.importance(entry, draws=100, seed=1).draws(entry)) > 40).all()


def test_particles_report_a_mix_of_integers_and_floats():
    power = Apply(ppl.DiscreteUniform(-2, 2), lambda k: 2**k)
    gap = Apply(power * np.arange(3), Select([1, 1, 1]), lambda v, k: v[k] - v[0])
    assert ppl.importance(gap, draws=4000, seed=1).mean(gap) == pytest.approx(1.55, abs=0.2)


def test_a_list_of_data_reaches_the_array_that_a_chain_gives():
    coin = Flip(0.5)
    Chain(coin, lambda heads: Normal(np.ones(2) * heads, 1)).condition([1.0, 1.0])
    assert ppl.exact(coin).prob(coin) == pytest.approx(special.expit(1))


@pytest.mark.parametrize("coins", ["Flip(logit=x)", "Flip(logit=x) ^ Flip(0.2)"])
def test_a_sum_of_coins_that_is_a_log_weight_twice_counts_twice(coins):
    source = f"x = Normal(0, 1, shape=3)\nc = {coins}\n" + "c.log_constrain(np.sum)\n" * 2
    for seed in range(3):
        assert densities(source + "report = ['x']", seed) == "same density"


def test_an_inverse_gamma_that_is_solved_to_be_zero_has_no_weight():
    source = "x = HalfNormal(1)\n(2 * InverseGamma(x, 1.3)).condition(0)\nreport = ['x']"
    assert densities(source, 0) == "zero in both"


def test_a_range_far_out_in_a_tail_is_drawn_at_its_near_end():
    few = ppl.Truncated(ppl.Poisson(ppl.Uniform(1e5, 1e6)), high=2)
    assert (ppl.forward(few, draws=20, seed=1).draws(few) == 2).all()


def test_an_array_of_counts_with_one_value_is_drawn_back():
    source = "x = Binomial(np.zeros(3, int), Beta(2, 2))\nreport = ['x']"
    assert {densities(source, seed) for seed in range(3)} == {"same density"}
