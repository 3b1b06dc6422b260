"""Finite programs, against brute force over their factor graphs."""

import math
from collections import defaultdict

import numpy as np
import pytest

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


@pytest.mark.parametrize("seed", range(120))
def test_random_programs(seed):
    check_case(seed)


@pytest.mark.parametrize("seed", range(60))
def test_random_programs_with_every_table_cut(seed, monkeypatch):
    monkeypatch.setattr("ppl.compiler.algebra.COMPOSED_CELLS", 4)
    monkeypatch.setattr("ppl.compiler.algebra.MERGED_CELLS", 1)
    monkeypatch.setattr("ppl.compiler.algebra.BRANCH_DEPTH", 2)
    check_case(seed)
