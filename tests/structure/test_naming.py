from dataclasses import dataclass

import pytest

import ppl
from ppl.structure.problem import Problem


class Person:
    def __init__(self, friend=None):
        self.smokes, self.friend, self._private = ppl.Flip(0.5), friend, ppl.Flip(0.5)

    @ppl.lazy
    def coughs(self):
        return ~self.smokes


@dataclass(slots=True)
class Firm:
    bid: ppl.Model


def test_models_are_named_by_their_paths():
    alice = Person(Person())
    firms = [Firm(ppl.Uniform(0, 1)) for _ in range(4)]
    towns = {"york": ppl.Poisson(1)}
    assert list(Problem.of([alice]).names) == [
        "alice.smokes",
        "alice.coughs",
        "alice.friend.smokes",
    ]
    assert list(Problem.of([firms[3].bid, towns]).names) == ["firms[3].bid", "towns['york']"]
    assert list(Problem.of([[firm.bid for firm in firms[:2]]]).names) == [
        "firms[0].bid",
        "firms[1].bid",
    ]
    assert list(Problem.of([], {"rivals": firms[:1]}).names) == ["rivals[0].bid"]


def test_a_keyword_outranks_a_name_which_outranks_a_variable():
    plain, called = ppl.Flip(0.5), ppl.Flip(0.5, name="coin")
    assert list(Problem.of([plain, called]).names) == ["plain", "coin"]
    assert list(Problem.of([], {"toss": called}).names) == ["toss"]
    twins = [ppl.Flip(0.5, name="coin") for _ in range(2)]
    assert list(Problem.of([twins]).names) == ["twins[0]", "twins[1]"]
    assert len(Problem.of([plain + 1, plain + 2]).names) == 2


def test_a_misspelt_option_is_not_taken_for_a_model():
    with pytest.raises(TypeError, match="drwas=100"):
        ppl.sample(ppl.Flip(0.5), drwas=100)
