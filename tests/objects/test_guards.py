"""Ways to be silently wrong or stuck: late observations, impure functions, rare evidence."""

import itertools
import math
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from loky import ProcessPoolExecutor

import ppl
from ppl import Apply, Chain, Flip, If, Normal, Poisson
from ppl.errors import Restart
from ppl.objects import forward
from ppl.structure.problem import Problem
from tests.objects.running import assert_mean, assert_weighted, draws, start, weighted


def fixed_after_it_was_weighed():
    """No draw of `x` meets its predicate, but the value that is observed later does."""
    x, branch = Normal(0, 1), Flip(0.5)
    ppl.Pair(branch, x).condition(lambda pair: not pair[0] or abs(pair[1] - 1) < 1e-6)
    If(branch, 2 * x, Normal(2, 1)).condition(2.0)
    odds = math.exp(-0.5) / 2
    return branch, odds / (1 + odds)


def test_the_pilots_find_a_late_observation_though_they_die_first():
    branch, chance = fixed_after_it_was_weighed()
    weights, (values,) = weighted(branch, n=400)
    assert_weighted(weights, values, chance)


def test_a_late_observation_that_the_pilots_miss_starts_the_run_again(monkeypatch):
    monkeypatch.setattr(forward, "PILOTS", 0)
    branch, chance = fixed_after_it_was_weighed()
    sampler = forward.Forward(Problem.of([branch]), np.random.default_rng(1))
    with pytest.raises(Restart):
        for _ in range(50):
            sampler.run()

    class Own(ppl.NoRandModel):  # so that the particles run on the objects
        def active_args(self, *values):
            return self.args

        def compute_value(self, rand, value):
            return value

    seen = Own(branch)
    for post in (ppl.importance(seen, draws=500, seed=1), ppl.smc(seen, particles=500, seed=1)):
        assert post.plan[0].engine == "objects"
        assert abs(post.prob(seen) - chance) < 0.1


def with_a_counter(k):
    count = itertools.count()
    return Apply(Normal(0, 1), lambda v: v + next(count))


def with_a_random_constraint(k):
    (x := Normal(0, 1)).constrain(lambda v: random.random())
    return x


@ppl.program
def random_in_a_rare_branch(k):
    return (yield Normal(np.random.rand() if k > 4 else 0, 1))


@pytest.mark.parametrize(
    "make",
    [
        lambda k: Apply(Normal(0, 1), lambda v: v + np.random.rand()),
        lambda k: Chain(Flip(0.5), lambda _: Normal(random.random(), 1)),
        with_a_counter,
        with_a_random_constraint,
        random_in_a_rare_branch,
    ],
    ids=["apply", "chain", "state", "constraint", "program"],
)
@pytest.mark.parametrize(
    "run",
    [lambda m: ppl.sample(m, draws=200, seed=1), lambda m: ppl.importance(m, draws=500, seed=1)],
    ids=["sample", "importance"],
)
def test_an_impure_function_inside_a_chain_that_cannot_be_expanded(make, run):
    model = Chain(Poisson(3), lambda k: make(len(range(k))))
    with pytest.raises(ppl.BadValue, match="random numbers"):
        run(model)


@pytest.mark.parametrize(
    ("make", "test", "mean"),
    [
        (lambda: Normal(0, 1), lambda v: v > 7.4, 7.530605),  # its probability is 7e-14
        (lambda: Normal(0, 1), lambda v: 6 < v < 6.001, 6.0004995),
        (lambda: Normal(0, 1), lambda v: int(v) >= 7, 7.137546),
        (lambda: Poisson(1), lambda v: v > 15, 16.062040),
    ],
    ids=["tail", "narrow", "opaque", "count"],
)
def test_a_rare_predicate(make, test, mean):
    (x := make()).condition(test)
    assert_mean(draws(x, n=500)[0], mean, least_ess=50)


def test_a_rare_predicate_guides_the_forward_sampler():
    (x := Normal(0, 1)).condition(lambda v: v > 6)
    weights, (values,) = weighted(x, n=300)
    assert_weighted(weights, values, 6.158483, evidence=9.865876e-10)


def test_a_predicate_that_no_search_meets_says_what_to_write(monkeypatch):
    monkeypatch.setattr("ppl.objects.start.WORK", 3_000)
    (x := Normal(0, 1)).condition(lambda v: abs(v - 6) < 1e-9)
    with pytest.raises(ppl.SearchExhausted, match="Between"):
        ppl.sample(x, method="mh", seed=1)


def test_a_run_in_which_nothing_varies_ends_soon(monkeypatch):
    monkeypatch.setattr("ppl.inference.schedule.MAX_OBJECT_STEPS", 4_000_000)
    coins = [Flip(0.5) for _ in range(4)]
    Apply(*coins, lambda *tosses: sum(tosses)).condition(4)
    with ThreadPoolExecutor(1) as here:
        post = ppl.sample(coins[0], method="mh", warmup=0, seed=1, executor=here)
    assert "nothing varied" in post.verdict.text
    assert post.draws(coins[0]).size <= 8_000


@pytest.mark.parametrize(("chance", "is_only"), [(0.0, True), (1e-9, False)])
def test_a_chain_rests_only_in_a_state_that_has_all_the_weight(chance, is_only):
    a, b = Flip(0.5), Flip(chance)
    (a | b).condition(True)
    sampler, state = start(a)
    sampler.advance(state, 200)
    assert state.is_only == is_only


@pytest.mark.parametrize("method", ["auto", "mh", "metropolis", "nuts"])
def test_a_scale_that_is_often_negative_is_an_error(method):
    Normal(0, scale := Normal(1, 1)).condition(0.5)
    with pytest.raises(ppl.BadValue, match=r"sd must be positive.* a prior"):
        ppl.sample(scale, method=method, seed=1)


@pytest.mark.parametrize("infer", [ppl.sample, ppl.importance])
def test_a_lazy_attribute_brings_evidence_on_a_worker(infer):
    class Witness:
        def __init__(self):
            self.truth = Flip(0.5)

        @ppl.lazy
        def word(self):
            (said := If(self.truth, Flip(0.9), Flip(0.1))).condition(True)
            return said

    witness = Witness()
    asked = Chain(Poisson(1), lambda k: witness.word if len(range(k)) > 3 else False)
    with ProcessPoolExecutor(1) as pool:
        post = infer(witness.truth, asked, draws=600, seed=1, executor=pool)
    assert post.evidence
    assert abs(post.prob(witness.truth) - 0.9) < 0.06
