import pickle

import numpy as np
import pytest

import ppl
from ppl import Normal
from ppl.inference import independence
from ppl.inference.independence import ForwardSampler, IndependenceSampler, sampler_for
from ppl.inference.trace import join
from ppl.structure.problem import Problem
from tests.cases import CASES, Expect, auction, check, models_of


class Independently:
    sampler = IndependenceSampler


@pytest.mark.parametrize(
    "name", ["firms", "smokers", "sprinkler_program", "normal_seen", "open_universe"]
)
def test_independence_mh(name):
    expectations = next(case for case in CASES if case.name == name).build()
    check(ppl.sample(*models_of(expectations), method=Independently, seed=1), expectations)


@pytest.mark.parametrize("make", [ForwardSampler, IndependenceSampler])
def test_draws_do_not_depend_on_how_they_are_asked_for(make):
    sampler = make(Problem.of([auction()[2]], evidence="none" if make is ForwardSampler else None))
    whole = sampler.advance(sampler.init(np.random.default_rng(1), 0), 9000)
    state = pickle.loads(pickle.dumps(sampler.init(np.random.default_rng(1), 0)))
    parts = join([sampler.advance(state, n) for n in (1, 5999, 0, 3000)])
    assert all((a == b).all() for a, b in zip(whole.blocks, parts.blocks, strict=True))


def test_the_pilot_accepts_mild_evidence():
    assert sampler_for(Problem.of([auction()[2]]))


def test_a_narrow_interval_takes_several_proposals_for_a_draw():
    _, _, bid = auction()
    bid.condition(ppl.Between(6, 6.2))
    post = ppl.sample(bid, seed=1)
    assert post.plan[0].method == "independence" and post.converged
    check(post, [Expect(bid, 6.1 - 0.2**2 / 12 / 13.9)])


@pytest.mark.parametrize(
    "attach",
    [
        lambda x: Normal(x, 0.01).condition(0.5),
        lambda x: Normal(x, 30).condition(300),  # the weights are even, but keep rising
        lambda x: Normal(x + ppl.Flat(), 1).condition(0),
        lambda x: Normal(0, x).condition(0.5),
    ],
)
def test_the_pilot_leaves_other_problems_alone(attach):
    attach(x := Normal(0, 1))
    assert not sampler_for(Problem.of([x]))


def test_a_short_run_under_bounded_weights_makes_one_batch(monkeypatch):
    sizes, made = [], independence.Population
    monkeypatch.setattr(independence, "Population", lambda *a: sizes.append(a[1]) or made(*a))
    bid = ppl.If(ppl.Flip(0.3), ppl.Uniform(0, 10), ppl.Uniform(5, 15))
    bid.constrain(lambda value: 20 - value)
    chains = ppl.sample(bid, draws=150, seed=1).trace.values(bid)
    assert len(sizes) == 1
    assert not set(chains[0]) & set(chains[1:].ravel())


@pytest.mark.parametrize("shared", [False, True])
def test_the_results_of_an_if_keep_their_own_parameters(shared):
    cheap, low = ppl.Flip(0.3), ppl.Uniform(0, 10)
    bid = ppl.If(cheap, low, ppl.Uniform(5, 15))
    bid.constrain(lambda value: 20 - value)
    post = ppl.sample(cheap, bid, *[low] * shared, draws=5000, seed=1)
    assert post.plan[0].method == "independence"
    error = 4.5 / post.verdict.ess**0.5
    assert post.mean(cheap) == pytest.approx(4.5 / 11.5, abs=error * post.std(cheap))
    mean = (0.3 * (100 - 100 / 3) + 0.7 * (200 - 325 / 3)) / 11.5
    assert post.mean(bid) == pytest.approx(mean, abs=error * post.std(bid))
