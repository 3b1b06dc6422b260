import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl
from ppl.inference import conflict
from ppl.structure.problem import Problem


def conflict_of(infer, *models):
    with pytest.raises(ppl.ImpossibleEvidence) as caught:
        infer(*models)
    return caught.value


@given(st.lists(st.sets(st.integers(0, 29), min_size=1, max_size=5), min_size=1, max_size=4))
def test_quick_explain_finds_a_set_from_which_nothing_can_be_dropped(cores):
    def impossible(facts):
        return any(core <= set(facts) for core in cores)

    found = conflict.quick_explain(list(range(30)), impossible)
    assert impossible(found)
    assert not any(map(impossible, itertools.combinations(found, len(found) - 1)))


@pytest.mark.parametrize("infer", [ppl.exact, ppl.sample])
def test_the_conflict_leaves_out_innocent_evidence(infer):
    a, b, other = (ppl.Flip(0.5, name=name) for name in ("a", "b", "other"))
    first = a.condition(False)
    (a | other).condition(True)
    b.constrain(lambda heads: 1 + heads)
    guilty = (first, b.condition(False), (a | b).named("c").condition(True))
    error = conflict_of(infer, a)
    assert error.conflict == guilty
    assert all(text in str(error) for text in ("a = False", "b = False", "c = True", ".py"))


def test_a_constraint_of_zero_and_an_intervention_can_conflict():
    a = ppl.Flip(0.5)
    b = ppl.If(a, True, ppl.Flip(0.5))
    handles = {a.intervene(True), b.constrain(lambda heads: 0 if heads else 1)}
    assert set(conflict_of(ppl.exact, b).conflict) == handles


def test_thousands_of_observations_take_few_checks(monkeypatch):
    cause = ppl.Flip(0.5)
    seen = [ppl.If(cause, ppl.Flip(0.6), ppl.Flip(0.4)).condition(True) for _ in range(1000)]
    guilty = [cause.condition(True)]
    seen += [ppl.If(cause, ppl.Flip(0.6), ppl.Flip(0.4)).condition(False) for _ in range(1000)]
    guilty.append(ppl.If(cause, False, ppl.Flip(0.5)).condition(True))
    checks, check = [], conflict._Checks.check
    monkeypatch.setattr(conflict._Checks, "check", lambda s, p: checks.append(p) or check(s, p))
    assert conflict_of(ppl.exact, cause).conflict == tuple(guilty)
    assert len(checks) < 50


def test_a_search_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(conflict, "CHECKED_MODELS", 0)
    coins = [ppl.Flip(0.5) for _ in range(31)]
    ring = [(a != b).condition(True) for a, b in itertools.pairwise([*coins, coins[0]])]
    error = conflict_of(ppl.exact, coins)
    assert error.conflict == tuple(ring)
    assert "Fewer of them may conflict" in str(error)


def test_a_finite_conflict_among_continuous_models():
    chance = ppl.Beta(1, 1)
    a, b = ppl.Flip(chance), ppl.Flip(chance)
    ppl.Normal(chance, 1).condition(0.3)
    guilty = (a.condition(False), b.condition(False), (a | b).condition(True))
    assert conflict_of(ppl.sample, chance).conflict == guilty


def test_an_exhausted_search_on_a_mixed_model_is_turned_into_a_proof():
    chance = ppl.Beta(1, 1)
    coins = [ppl.Flip(chance) for _ in range(3)]
    (coins[0] & coins[0]).condition(True)
    guilty = [(a != b).condition(True) for a, b in itertools.combinations(coins, 2)]
    problem = Problem.of([chance])
    with pytest.raises(ppl.ImpossibleEvidence) as caught, conflict.naming_conflict(problem):
        raise ppl.SearchExhausted
    assert caught.value.conflict == tuple(guilty)
    guilty[0].remove()
    with pytest.raises(ppl.SearchExhausted), conflict.naming_conflict(Problem.of([chance])):
        raise ppl.SearchExhausted
