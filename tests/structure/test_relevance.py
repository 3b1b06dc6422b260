import functools
import random

import numpy as np
import pytest

import ppl
from ppl import Apply, Chain, Constant, Flip, If, Normal
from ppl.structure.problem import Problem


def handles(*models, **options):
    return [fact.handle for fact in Problem.of(models, **options).evidence]


def tosses(end):
    return Chain(Flip(0.5), lambda heads: tosses(end) if heads else end)


def test_unrelated_evidence_is_neither_used_nor_looked_at():
    calls = []
    knob = ppl.Knob(0.5, 0, 1)
    ours, theirs = Flip(knob), Flip(knob)
    seen = If(ours, Flip(0.2), Flip(0.9)).condition(True)
    Chain(theirs, lambda v: calls.append(v) or Flip(0.0)).condition(True)
    ppl.DiscreteUniform(1, 6).condition(7)
    tosses(Flip(0.5)).condition(True)
    assert handles(ours) == [seen]
    assert calls == []


def test_a_model_that_only_joins_two_others_ties_nothing():
    a, b = Flip(0.5), Flip(0.5)
    both = a & b
    seen = b.condition(True)
    assert (handles(a), handles(both), handles(a, evidence="all")) == ([], [seen], [seen])


def test_evidence_bears_through_a_function_of_any_depth():
    def countdown(n):
        return Chain(Constant(n), lambda k: countdown(k - 1) if k else coin)

    coin = Flip(0.5)
    for model in (countdown(3), countdown(1000), tosses(coin)):
        seen = model.condition(True)
        assert handles(coin) == [seen]
        seen.remove()


def test_an_endless_query_takes_the_evidence_that_it_may_reach():
    coin = Flip(0.5)
    seen = If(coin, Flip(0.2), Flip(0.9)).condition(True)
    Flip(0.5).condition(True)
    assert handles(tosses(coin)) == [seen]


def test_functions_that_share_a_memo_share_their_evidence():
    traits = {}
    seen, other = (
        Chain(ppl.Geometric(0.6), lambda k: traits.setdefault(k, Flip(0.2))) for _ in range(2)
    )
    handle = seen.condition(True)
    assert handles(other) == [handle]


def test_an_intervention_cuts_the_tie_to_causes():
    cause = Flip(0.5)
    effect = If(cause, Flip(0.2), Flip(0.9))
    If(effect, Flip(0.2), Flip(0.9)).condition(True)
    effect.intervene(True)
    assert handles(cause) == []


def test_a_lazy_attribute_first_used_in_a_branch_counts_always():
    class Room:
        def __init__(self):
            self.lit = Flip(0.5)

        @ppl.lazy
        def sensor(self):
            reading = If(self.lit, Flip(0.9), Flip(0.1))
            reading.condition(True)
            return reading

    room = Room()
    seen = Chain(Flip(0.5), lambda look: room.sensor if look else False)
    assert ppl.exact(seen, room.lit).prob(room.lit) == pytest.approx(0.9)


def test_a_memoised_result_keeps_its_evidence_in_a_second_run():
    @functools.cache
    def side(heads):
        result = Flip(float(heads))
        result.constrain(lambda _: 3 if heads else 1)
        return result

    coin = Chain(Flip(0.5), side)
    assert [ppl.exact(coin).prob(coin) for _ in range(2)] == pytest.approx([0.75, 0.75])


def test_a_second_run_sees_a_changed_variable():
    bias = 0.2
    coin = Chain(Constant(None), lambda _: Flip(bias))
    assert ppl.exact(coin).prob(coin) == pytest.approx(0.2)
    bias = 0.7
    assert ppl.exact(coin).prob(coin) == pytest.approx(0.7)


@pytest.mark.parametrize("argument", [lambda: Flip(0.5), lambda: Normal(0, 1)])
def test_a_function_with_randomness_or_state_is_refused(argument):
    rng, count = np.random.default_rng(0), iter(range(10**6))
    for f in (
        lambda v: random.random() < 1e-6,
        lambda v: np.random.rand() < 1e-6,
        lambda v: rng.random() < 1e-6,
        lambda v: next(count),
    ):
        for build in (Apply, Chain):
            with pytest.raises(ppl.ModelError, match="random numbers"):
                Problem.of([build(argument(), f)])


def test_a_value_that_cannot_occur_lists_those_that_can():
    state = ppl.Dist((1, "True"), (1, "False"))
    seen = state.condition(True)
    with pytest.raises(ppl.ImpossibleEvidence, match=r"True, but .*'True', 'False'") as error:
        Problem.of([state])
    assert error.value.conflict == (seen,)
    rate = ppl.Gamma(1, 1)
    ppl.Exponential(rate).condition([1, None, -2])
    with pytest.raises(ppl.ImpossibleEvidence, match=r"-2\.0 at index 2.*from 0"):
        Problem.of([rate])


def test_data_observed_twice_is_pointed_out():
    beta, x, y = Normal(0, 1), np.arange(3.0), [1.0, 2.5, 3.0]
    Normal(beta * x, 1).condition(y)
    Normal(beta * x, 1).condition(y)
    with pytest.warns(UserWarning, match="observed twice"):
        assert "counts twice" in Problem.of([beta]).notes[0]


def test_like_functions_share_one_table():
    calls = []
    coins = [Flip(0.5) for _ in range(200)]
    Problem.of([[Apply(coin, lambda v: calls.append(v) or v) for coin in coins]])
    assert len(calls) < 10


def test_a_program_with_too_many_paths_is_given_up_early():
    starts = []

    @ppl.program
    def walk():
        starts.append(1)
        total = 0
        while total < 80:
            total += yield ppl.DiscreteUniform(1, 3)
        return total

    assert Problem.of([walk()]).graph.hidden
    assert len(starts) < 200


def test_knobs_are_found_wherever_code_could_read_them():
    used, read, weighed, inside, idle = (ppl.Knob(0.5, 0, 1) for _ in range(5))

    def branch(heads):
        ppl.Flip(0.5).constrain(lambda v: 1 + inside.value)
        return heads

    coin = ppl.Flip(used)
    scaled = ppl.Apply(coin, lambda heads: heads * read.value)
    scaled.constrain(lambda v: v + weighed.value)
    assert Problem.of([scaled, ppl.Chain(coin, branch)]).knobs == [used, read, weighed, inside]
    assert idle not in set(Problem.of([coin]).knobs)
