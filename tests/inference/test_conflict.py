import itertools
from functools import reduce
from operator import or_

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import ppl
from ppl.inference import conflict
from ppl.inference.finite.subsets import Subsets
from ppl.inference.smallest import quick_explain, smallest
from ppl.structure.problem import Problem


def conflict_of(infer, *models):
    with pytest.raises(ppl.ImpossibleEvidence) as caught:
        infer(*models)
    return caught.value


@given(st.lists(st.sets(st.integers(0, 29), min_size=1, max_size=6), min_size=1, max_size=6))
def test_an_irreducible_set_is_found_and_then_a_smallest(cores):
    def impossible(facts):
        return any(core <= set(facts) for core in cores)

    found = quick_explain(list(range(30)), impossible)
    assert impossible(found)
    assert not any(map(impossible, itertools.combinations(found, len(found) - 1)))
    least, proved = smallest(list(range(30)), found, impossible)
    assert proved and impossible(least) and len(least) == min(map(len, cores))


LITERAL = st.tuples(st.integers(0, 3), st.booleans())
CLAUSES = st.lists(st.lists(LITERAL, min_size=1, max_size=3), min_size=7, max_size=11)


@pytest.mark.parametrize("lowered_once", [True, False])
@settings(max_examples=40, deadline=None)
@given(CLAUSES)
def test_the_conflict_is_as_small_as_brute_force_finds(lowered_once, clauses):
    def impossible(chosen):
        states = itertools.product([False, True], repeat=4)
        return not any(all(any(s[v] == x for v, x in c) for c in chosen) for s in states)

    assume(impossible(clauses))
    sizes = range(1, len(clauses) + 1)
    least = next(k for k in sizes if any(map(impossible, itertools.combinations(clauses, k))))
    with ppl.Universe(), pytest.MonkeyPatch.context() as patch:
        if not lowered_once:
            patch.setattr(conflict, "_among_tables", lambda problem: None)
        coins = [ppl.Flip(0.5) for _ in range(4)]
        tests = (reduce(or_, [coins[v] == x for v, x in clause]) for clause in clauses)
        clause_of = {t.condition(True): c for t, c in zip(tests, clauses, strict=True)}
        error = conflict_of(ppl.exact, coins)
    assert len(error.conflict) == least and impossible([clause_of[h] for h in error.conflict])
    assert "bounded" not in str(error) and "Fewer" not in str(error)


def long_and_short_conflicts():
    coins = [ppl.Flip(0.5) for _ in range(7)]
    ring = [(a != b).condition(True) for a, b in itertools.pairwise([*coins, coins[0]])]
    return coins, tuple(ring), (coins[0].condition(True), (~coins[0]).condition(True))


def test_a_later_and_smaller_conflict_is_preferred():
    coins, _, pair = long_and_short_conflicts()
    assert conflict_of(ppl.exact, coins).conflict == pair


def test_a_set_that_is_only_irreducible_says_so(monkeypatch):
    monkeypatch.setattr(conflict, "MINIMISING_CELLS", 0)
    coins, ring, _ = long_and_short_conflicts()
    error = conflict_of(ppl.exact, coins)
    assert error.conflict == ring
    assert "Each is needed, but a bounded search" in str(error)


def test_an_observed_density_can_be_part_of_the_conflict():
    a = ppl.Flip(0.5)
    guilty = (a.condition(True), ppl.Uniform(0, ppl.If(a, 1.0, 2.0)).condition(1.5))
    assert conflict_of(ppl.exact, a).conflict == guilty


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
    checks, check = [], Subsets.check
    monkeypatch.setattr(Subsets, "check", lambda s, p: checks.append(p) or check(s, p))
    assert conflict_of(ppl.exact, cause).conflict == tuple(guilty)
    assert len(checks) < 50


def test_a_search_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(conflict, "REDUCING_CELLS", 0)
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
