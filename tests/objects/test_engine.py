"""What a step touches, what it leaves behind, and how it fails."""

import gc
import math
import sys

import cloudpickle
import numpy as np
import pytest

import ppl
from ppl import Apply, Chain, Flip, If, Normal, Pair
from ppl.errors import Restart
from ppl.objects import expansions
from ppl.objects.forward import Forward
from ppl.objects.nodes import state_of
from ppl.structure.problem import Problem
from tests.objects.running import draws, start
from tests.random_programs import random_case


def ring(n):
    people = [Flip(0.5) for _ in range(n)]
    for a, b in zip(people, people[1:] + people[:1], strict=True):
        Pair(a, b).constrain(lambda pair: 3 if pair[0] == pair[1] else 1)
    return people


def coin_chain(n):
    coins = [Flip(0.5)]
    for _ in range(n):
        coins.append(Chain(coins[-1], lambda v: Flip(0.8 if v else 0.2)))
    return coins


@pytest.mark.parametrize("n", [50, 2_000])
def test_a_step_updates_only_what_it_changes(n):
    sampler, state = start(*ring(n))
    steps = [sampler.explain(state) for _ in range(200)]
    assert {len(step.updated) for step in steps if step.move == "one model"} == {1, 3}


def test_a_deep_chain_needs_no_recursion():
    last = coin_chain(3 * sys.getrecursionlimit())[-1]
    last.condition(True)
    sampler, state = start(last)
    assert np.median([len(sampler.explain(state).updated) for _ in range(200)]) < 12
    cloudpickle.loads(cloudpickle.dumps((sampler, state)))


@pytest.mark.parametrize("seed", range(8))
def test_a_rejection_leaves_no_trace(seed):
    sampler, state = start(*random_case(seed).build().values())
    world = state.kernel.world

    def snapshot():
        active = {n: (state_of(n), set(n.children)) for n in world.nodes.values() if n.active}
        return active, list(world.sites), dict(world.holders), dict(world.broken)

    for _ in range(200):
        before, step = snapshot(), sampler.explain(state)
        assert step.accepted or snapshot() == before
        assert step.accepted or step.log_ratio < 0
        assert all(p.height < n.height for n in world.nodes.values() for p in n.parents)


def test_the_record_of_a_step():
    test = Flip(0.3)
    seen = If(test, Flip(0.2), Flip(0.6))
    seen.condition(True)
    sampler, state = start(test)
    steps = (sampler.explain(state) for _ in range(500))
    step = next(s for s in steps if (test, False, True) in s.updated[:1] and s.move == "one model")
    factors = {what: math.exp(log) for what, _, log in step.factors}
    assert factors["prior"] == pytest.approx(0.3 / 0.7)
    assert factors["likelihood"] == pytest.approx(0.2 / 0.6)
    assert step.log_ratio == pytest.approx(sum(log for *_, log in step.factors))


def test_draws_depend_on_neither_pauses_nor_pickling():
    mean = Normal(0, 1)
    Chain(mean, lambda m: If(Flip(0.5), Normal(m, 1), 2 * Normal(m, 1))).condition(1.0)
    models = mean, *random_case(3).build().values()
    sampler, state = start(*models, warmup=60)
    whole = sampler.advance(state, 100)
    sampler, state = start(*models, warmup=60)
    sampler.advance(state, 40)
    sampler, state = cloudpickle.loads(cloudpickle.dumps((sampler, state)))
    assert np.array_equal(sampler.advance(state, 60).stats["lp"], whole.stats["lp"][40:])


def test_a_chain_keeps_its_results_and_tells_like_values_apart():
    calls = []

    def kind(value):
        calls.append(value)
        return type(value[0]).__name__

    kinds = Chain(ppl.Dist((1, [1]), (1, [1.0]), (1, [True])), kind)
    sampler, state = start(kinds)
    calls.clear()
    assert set(sampler.advance(state, 300).blocks[0].flat) == {"int", "float", "bool"}
    assert len(calls) == 2


def test_memory_is_flat_for_a_chain_on_a_continuous_argument(monkeypatch):
    monkeypatch.setattr(expansions, "CACHE_SIZE", 50)
    monkeypatch.setattr("ppl.objects.world.SPARE_NODES", 50)
    sampler, state = start(Chain(Normal(0, 1), lambda m: Chain(Normal(m, 1), lambda x: x)))
    counts = []
    for _ in range(2):
        sampler.advance(state, 1_000)
        gc.collect()
        counts.append(sum(type(thing) is Normal for thing in gc.get_objects()))
    assert counts[1] < counts[0] + 200


def test_an_endless_recursion_is_named(monkeypatch):
    monkeypatch.setattr(expansions, "RECURSION_WORK", 5_000)

    def forever(_):
        return Chain(Flip(0.5), forever)

    with pytest.raises(ppl.LimitExceeded, match="recursion"):
        start(forever(None))


def test_a_model_that_depends_on_itself():
    loop = Chain(Flip(0.5), lambda _: ~loop, name="loop")
    with pytest.raises(ppl.ModelError, match="depends on itself"):
        start(loop)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Normal(0, Normal(1, 1), name="x"), "x: sd must be positive"),
        (lambda: Apply(Normal(1, 1), lambda v: v if v > 0 else math.nan, name="x"), "x is NaN"),
        (lambda: Apply(ppl.Poisson(1), lambda n: 1 / n, name="x"), "x failed for 0"),
        (lambda: Normal(1, 1, name="x").constrain(lambda v: v).model, "constraint on x gave -"),
    ],
)
def test_an_error_in_a_state_of_positive_weight(build, message):
    with pytest.raises(ppl.BadValue, match=message):
        draws(build())


def test_an_overflow_is_a_rejection_and_is_counted():
    log_sd = Normal(0, 500)
    x = Normal(0, np.exp(log_sd))
    sampler, state = start(log_sd, x)
    assert sampler.advance(state, 500).stats["failed"].sum() > 0


def test_the_start_meets_many_hard_conditions():
    colours = [ppl.Select([1, 1, 1]) for _ in range(300)]
    for at, colour in enumerate(colours):
        (colour != colours[at - 1]).condition(True)
    coins = [Flip(0.5) for _ in range(43)]
    sum(coins).condition(43)
    _, state = start(colours[0], coins[0])
    assert state.kernel.world.log_weight == pytest.approx(-300 * math.log(3) - 43 * math.log(2))


def test_impossible_evidence_is_told_from_a_search_that_ran_out(monkeypatch):
    a, b = Flip(0.5), Flip(0.5)
    for model, value in ((a, False), (b, False), (a | b, True)):
        model.condition(value)
    with pytest.raises(ppl.ImpossibleEvidence):
        start(a)
    monkeypatch.setattr("ppl.objects.start.WORK", 2_000)
    x = Normal(0, 1)
    x.condition(lambda v: abs(v - 0.5) < 1e-13)
    with pytest.raises(ppl.SearchExhausted, match="may exist"):
        start(x)


def test_evidence_from_a_lazy_attribute_asks_for_a_restart():
    class Late:
        @ppl.lazy
        def coin(self):
            return Flip(0.5).condition(True).model

    late = Late()
    with pytest.raises(Restart):
        draws(Chain(ppl.Poisson(1), lambda n: late.coin if str(n) == "4" else False))


def test_an_edit_starts_from_the_earlier_state():
    people = ring(30)
    _, state = start(*people)
    people[0].condition(not state.kernel.world.values()[people[0]])
    edited, _ = start(*people)
    resumed = edited.init(np.random.default_rng(5), 0, previous=state)
    old, new = state.kernel.world.values(), resumed.kernel.world.values()
    assert [old[person] != new[person] for person in people] == [True] + [False] * 29


def test_a_particle_stops_at_each_fact_and_copies_go_their_own_way():
    coins = coin_chain(3)
    facts = [Flip(If(coin, 0.9, 0.2)).condition(True).fact for coin in coins]
    forward = Forward(Problem.of(coins), np.random.default_rng(0))
    assert forward.stages == [(fact,) for fact in facts]
    particle = forward.start()
    increment = forward.advance(particle)
    assert increment == pytest.approx(forward.likelihood(particle))
    before = particle.values(coins)
    assert before[1:] == [None] * 3
    twins = [particle.copy() for _ in range(30)]
    for twin in twins:
        forward.move(twin, 5)
    assert len({tuple(forward.finish(twin)) for twin in twins}) > 2
    assert particle.values(coins) == before


@pytest.mark.parametrize("observed", [lambda p: ppl.Binomial(2000, p), lambda p: 9 * Normal(p, 1)])
def test_the_likelihood_of_a_stage_includes_a_chains_result(observed):
    chance = ppl.Beta(2, 5)
    Chain(chance, observed).condition(1600)
    forward = Forward(Problem.of([chance]), np.random.default_rng(0))
    particle = forward.start()
    assert forward.advance(particle) == pytest.approx(forward.likelihood(particle))
