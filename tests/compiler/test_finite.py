"""Finite programs, against brute force over their factor graphs."""

import itertools
import math
from collections import defaultdict

import numpy as np
import pytest

import ppl
from ppl.compiler.lower import lower
from ppl.structure.problem import Problem
from tests.random_programs import random_case


def enumerate_graph(graph):
    """All states, and their weights."""
    states = (
        np.indices(graph.cardinality)
        .reshape(len(graph.cardinality), math.prod(graph.cardinality))
        .T
    )
    logs = np.zeros(len(states))
    for f, start in enumerate(graph.table_start):
        place = np.zeros(len(states), int)
        for v in graph.scope[graph.scope_start[f] : graph.scope_start[f + 1]]:
            place = place * graph.cardinality[v] + states[:, v]
        logs += graph.tables[start + place]
    return states[logs > -np.inf], np.exp(logs[logs > -np.inf])


def read(program, model, states):
    column = program.columns[model]
    cells = program.read(None, states[:, program.watched])[column.block]
    cells = cells[:, column.start : column.start + math.prod(column.shape)]
    return np.vectorize(column.domain.__getitem__, [object])(cells) if column.domain else cells


def check_case(seed, **sizes):
    case = random_case(seed, **sizes)
    models, answer = case.build(), case.answer()
    problem = Problem.of([], models, "all")
    for lookups in (False, True):
        program = lower(problem, lookups=lookups)
        if math.prod(map(float, program.graph.cardinality)) > 50_000:
            return
        states, weights = enumerate_graph(program.graph)
        assert math.log(weights.sum()) == pytest.approx(answer.log_evidence, abs=1e-9)
        for name, model in models.items():
            drawn = read(program, model, states)[:, 0]
            if lookups:
                [(scope, codes, domain)] = program.lookups[model]
                looked_up = np.broadcast_to(codes[tuple(states[:, scope].T)], len(states))
                assert [domain[code] for code in looked_up] == list(drawn)
            found = defaultdict(float)
            for value, weight in zip(drawn, weights / weights.sum(), strict=True):
                found[value] += weight
            assert found == pytest.approx({v: p for v, p in answer.marginals[name].items() if p})


@pytest.mark.parametrize("seed", range(80))
def test_random_programs(seed):
    check_case(seed)


@pytest.mark.parametrize("seed", range(80, 130))
def test_random_programs_with_every_table_cut(seed, monkeypatch):
    monkeypatch.setattr("ppl.compiler.algebra.COMPOSED_CELLS", 4)
    monkeypatch.setattr("ppl.compiler.algebra.MERGED_CELLS", 1)
    monkeypatch.setattr("ppl.compiler.algebra.BRANCH_DEPTH", 2)
    check_case(seed)


def test_a_table_of_dists_is_one_variable():
    a = ppl.Dist((1, "x"), (3, "y"))
    b = ppl.CPD(a, {"x": ppl.Dist((1, "u"), (1, "v")), "y": ppl.Dist((1, "u"), (4, "v"), (5, "u"))})
    program = lower(Problem.of([a, b]))
    states, weights = enumerate_graph(program.graph)
    assert program.graph.cardinality.tolist() == [2, 2]
    assert weights @ (read(program, b, states)[:, 0] == "u") == pytest.approx(0.125 + 0.75 * 0.6)


def test_like_constraints_share_one_table_and_are_called_once_a_cell():
    people, calls = [ppl.Flip(0.5) for _ in range(200)], []
    for a, b in itertools.pairwise(people):
        ppl.Pair(a, b).constrain(lambda pair: calls.append(pair) or 1 + 2 * (pair[0] == pair[1]))
    program = lower(Problem.of(people))
    assert len(program.graph.cardinality) == 200 and len(program.graph.tables) == 4 + 1
    assert len(calls) < 20
    states = np.zeros((3, 200), np.uint8)
    assert program.read(None, states)[program.columns[people[0]].block] is states


def test_what_is_only_reported_adds_no_variable():
    coins = [ppl.Flip(0.5) for _ in range(300)]
    total, everything = sum(coins), ppl.ListModel(coins)
    program = lower(Problem.of([total, everything]))
    states = np.random.default_rng(0).integers(2, size=(5, 300))
    assert len(program.graph.cardinality) == 300
    assert read(program, total, states)[:, 0].tolist() == states.sum(axis=1).tolist()
    assert read(program, everything, states)[0, 0] == states[0].astype(bool).tolist()


@pytest.mark.parametrize(
    "risk",
    [
        lambda d: 6 / d,
        lambda d: ppl.Flip(1.5 - d / 2),
        lambda d: ppl.CPD(d, {1: ppl.Flip(0.5), 2: True}),
        lambda d: ppl.Chain(d, lambda v: ppl.Flip(1 / v)),
    ],
)
def test_an_error_is_raised_only_where_it_is_active_and_has_weight(risk):
    die = ppl.DiscreteUniform(0, 2)
    risky = risk(die)
    assert ppl.exact(ppl.If(die > 0, risky, 0), die).mean(die) == pytest.approx(1)
    with pytest.raises(ppl.BadValue):
        ppl.exact(risky)
    program = lower(Problem.of([risky]))
    with pytest.raises(ppl.BadValue):
        read(program, risky, enumerate_graph(program.graph)[0])
    (die * 2).condition(ppl.NoneOf(0))
    assert ppl.exact(risky).log_evidence == pytest.approx(math.log(2 / 3))


def test_a_long_chain_of_choices_needs_no_recursion():
    x = ppl.Flip(0.5)
    for _ in range(1500):
        x = ppl.If(ppl.Flip(0.999), x, ~x)
    x.condition(True)
    assert ppl.exact(x).log_evidence == pytest.approx(math.log(0.5))


def test_an_observed_sum_of_many_coins_is_a_tree_of_tables():
    coins = [ppl.Flip(0.3) for _ in range(300)]
    sum(coins).condition(200)
    assert len(lower(Problem.of(coins[:1])).graph.tables) < 6_000_000
    assert ppl.exact(coins[0]).prob(coins[0]) == pytest.approx(2 / 3)


def test_a_long_list_of_coins_is_answered_by_entry():
    chances = np.linspace(0.1, 0.9, 30)
    coins = ppl.ListModel(map(ppl.Flip, chances))
    post = ppl.exact(coins)
    assert post.mean(coins) == pytest.approx(chances)
    assert post.draws(coins).shape[2:] == (30,)
