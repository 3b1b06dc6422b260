"""A kept program must never give a stale answer."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl
from ppl.inference.exact import ExactPosterior
from ppl.inference.finite import answers, observing
from ppl.structure.problem import Problem


def forbid_lowering(monkeypatch):
    for module in (answers, observing):
        monkeypatch.delattr(module, "lower")


@pytest.fixture
def lawn():
    rain = ppl.Flip(0.2, name="rain")
    return rain, ppl.If(rain, ppl.Flip(0.9), ppl.Flip(0.1), name="wet")


def test_new_observations_need_no_lowering(lawn, monkeypatch):
    rain, wet = lawn
    seen = wet.condition(True)
    before = ppl.exact(rain, wet)
    forbid_lowering(monkeypatch)
    seen.change(False)
    post = ppl.exact(rain, wet)
    assert post.prob(rain) == pytest.approx(0.02 / 0.74)
    assert post.log_evidence == pytest.approx(math.log(0.74))
    assert [used.text for used in post.evidence] == ["wet = False"]
    assert before.prob(rain) == pytest.approx(0.18 / 0.26)
    seen.remove()
    assert ppl.exact(rain, wet).prob(rain) == pytest.approx(0.2)


def test_every_other_kind_of_edit_is_seen(lawn):
    rain, wet = lawn

    def chance():
        return ppl.exact(rain, wet).prob(rain)

    assert chance() == pytest.approx(0.2)
    for edit, expected in [
        (lambda: rain.constrain(lambda value: 4 if value else 1), 0.5),
        (lambda: rain.intervene(True), 1),
        (lambda: wet.intervene(True), 0.2),
        (lambda: ppl.If(rain, ppl.Flip(0.8), ppl.Flip(0.2)).condition(True), 0.5),
        (lambda: wet.condition(ppl.NoneOf(False)), 0.18 / 0.26),
    ]:
        handle = edit()
        assert chance() == pytest.approx(expected)
        handle.remove()
        assert chance() == pytest.approx(0.2)


def test_knobs_and_functions_are_read_afresh():
    knob, limit = ppl.Knob(0.25, 0, 1), [2]
    coin, die = ppl.Flip(knob), ppl.DiscreteUniform(1, 4)
    high = ppl.Apply(die, lambda face: face > limit[0])
    assert ppl.exact(coin).prob(coin) == pytest.approx(0.25)
    knob.value = 0.75
    assert ppl.exact(coin).prob(coin) == pytest.approx(0.75)
    assert ppl.exact(high).prob(high) == pytest.approx(0.5)
    limit[0] = 3
    assert ppl.exact(high).prob(high) == pytest.approx(0.25)


def test_bad_observations_of_a_kept_program_get_their_usual_errors():
    a = ppl.Flip(0.5)
    b = ppl.If(a, "True", "False", name="b")
    ppl.exact(a, b)
    seen = (a.condition(True), b.condition("False"))
    with pytest.raises(ppl.ImpossibleEvidence) as caught:
        ppl.exact(a, b)
    assert caught.value.conflict == seen
    b.condition(True)
    with pytest.raises(ppl.ModelError, match=r"its values are.*'True'"):
        ppl.exact(a, b)


def test_constraints_are_kept_while_their_functions_give_the_same(monkeypatch):
    a, b, bonus = ppl.Flip(0.5), ppl.Flip(0.5), [3]
    tie = ppl.Pair(a, b).constrain(lambda pair: bonus[0] if pair[0] == pair[1] else 1)
    seen = a.condition(True)
    assert ppl.exact(a, b).prob(b) == pytest.approx(0.75)
    bonus[0] = 4
    assert ppl.exact(a, b).prob(b) == pytest.approx(0.8)
    with monkeypatch.context() as patch:
        forbid_lowering(patch)
        seen.change(False)
        assert ppl.exact(a, b).prob(b) == pytest.approx(0.2)
    tie.enabled = False
    assert ppl.exact(a, b).prob(b) == pytest.approx(0.5)


def test_closures_that_shared_a_table_may_part():
    def weigher(weight):
        return lambda heads: weight if heads else 1

    coins, weighers = [ppl.Flip(0.5), ppl.Flip(0.5)], [weigher(3), weigher(3)]
    for coin, f in zip(coins, weighers, strict=True):
        coin.constrain(f)
    assert ppl.exact(coins).prob(coins[1]) == pytest.approx(0.75)
    weighers[1].__closure__[0].cell_contents = 4
    assert ppl.exact(coins).prob(coins[1]) == pytest.approx(0.8)


def test_a_table_of_lists_that_change_in_place_is_not_kept():
    rows = [[1, 1], [1, 3]]
    pick = ppl.Select(ppl.Apply(ppl.Flip(1.0), lambda heads: rows[heads]))
    assert ppl.exact(pick).prob(pick, 1) == pytest.approx(0.75)
    rows[1][1] = 4
    assert ppl.exact(pick).prob(pick, 1) == pytest.approx(0.8)


@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from([None, False, True])), max_size=8))
def test_any_series_of_edits_gives_what_a_fresh_lowering_gives(edits):
    with ppl.Universe() as universe:
        a, b, c = ppl.Flip(0.3), ppl.Flip(0.6), ppl.Flip(0.5)
        noisy = ppl.If(a, ppl.Flip(0.9), ppl.Flip(0.2))
        ppl.Normal(ppl.If(b, 1.0, 0.0), 1).condition(0.8)
        models = [a, b, c, noisy, ~b, ppl.Apply(noisy, b, lambda x, y: x and y)]
        for at, value in edits:
            if value is not None:
                models[at].condition(value)
            elif handle := universe.find(models[at], "condition"):
                handle.remove()
            try:
                fresh = ExactPosterior(answers.Answers(Problem.of(models), 1000))
            except ppl.ImpossibleEvidence:
                with pytest.raises(ppl.ImpossibleEvidence):
                    ppl.exact(models)
                continue
            post = ppl.exact(models)
            assert post.log_evidence == pytest.approx(fresh.log_evidence)
            for model in models:
                assert post.frequencies(model) == pytest.approx(fresh.frequencies(model))


edits = st.tuples(st.integers(0, 5), st.sampled_from([None, False, True]), st.integers(0, 5))


@given(st.lists(edits, max_size=8))
def test_a_widened_program_gives_what_a_fresh_lowering_gives(edits):
    with ppl.Universe() as universe:
        a, b, c = ppl.Flip(0.3, name="a"), ppl.Flip(0.6), ppl.Flip(0.5, name="c")
        noisy = ppl.If(a, ppl.Flip(0.9), ppl.Flip(0.2), name="noisy")
        models = [a, b, c, noisy, (b & c) ^ ppl.Flip(0.1), (noisy | b) ^ ppl.Flip(0.2)]
        for at, value, asked in edits:
            if value is not None:
                models[at].condition(value)
            elif handle := universe.find(models[at], "condition"):
                handle.remove()
            fresh = ExactPosterior(answers.Answers(Problem.of([models[asked]]), 1000))
            post = ppl.exact(models[asked])
            assert post.log_evidence == pytest.approx(fresh.log_evidence)
            assert post.prob(models[asked]) == pytest.approx(fresh.prob(models[asked]))


def test_questions_that_wander_over_a_network_soon_need_no_lowering(monkeypatch):
    rain, hose = ppl.Flip(0.2, name="rain"), ppl.Flip(0.5, name="hose")
    wet, slick = (rain | hose).named("wet"), ppl.If(rain, ppl.Flip(0.9), ppl.Flip(0.1))
    ppl.exact(wet), ppl.exact(slick)
    forbid_lowering(monkeypatch)
    hose.condition(False)
    post = ppl.exact(slick)  # nothing ties it to the hose
    assert (post.prob(slick), post.log_evidence) == pytest.approx((0.26, 0))
    assert not post.evidence
    wet.condition(True)
    post = ppl.exact(slick)
    assert (post.prob(slick), post.log_evidence) == pytest.approx((0.9, math.log(0.1)))
