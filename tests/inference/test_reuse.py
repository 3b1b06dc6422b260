"""A kept program must never give a stale answer."""

import math

import pytest

import ppl
from ppl.inference.finite import answers


@pytest.fixture
def lawn():
    rain = ppl.Flip(0.2, name="rain")
    return rain, ppl.If(rain, ppl.Flip(0.9), ppl.Flip(0.1), name="wet")


def test_new_observations_need_no_lowering(lawn, monkeypatch):
    rain, wet = lawn
    seen = wet.condition(True)
    before = ppl.exact(rain, wet)
    monkeypatch.delattr(answers, "lower")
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
