"""Factor graphs for tests, and their answers by brute force."""

import numpy as np
from hypothesis import strategies as st
from scipy.special import logsumexp

from ppl.compiler.factors import FactorGraph


def build(cardinality, factors):
    """A graph from (scope, log table) pairs. Factors given the same array share a table."""
    starts, cells, size = {}, [np.zeros(0)], 0
    for _, table in factors:
        if id(table) not in starts:
            starts[id(table)] = size
            cells.append(np.ravel(table))
            size += np.size(table)
    return FactorGraph(
        np.array(cardinality, np.int64),
        np.cumsum([0, *(len(scope) for scope, _ in factors)]),
        np.array([v for scope, _ in factors for v in scope], np.int64),
        np.array([starts[id(table)] for _, table in factors], np.int64),
        np.concatenate(cells).astype(float),
    )


def cells_used(graph):
    """For each factor, the cell of `tables` that each state uses."""
    states = np.indices(graph.cardinality)
    for f, start in enumerate(graph.table_start):
        cell = np.zeros(graph.cardinality, np.int64)
        for v in graph.scope[graph.scope_start[f] : graph.scope_start[f + 1]]:
            cell = cell * graph.cardinality[v] + states[v]
        yield start + cell


def log_joint(graph):
    return sum((graph.tables[cells] for cells in cells_used(graph)), np.zeros(graph.cardinality))


def joint(graph):
    logs = log_joint(graph)
    return np.exp(logs - logsumexp(logs))


def assert_frequencies(states, probabilities, inflation=1.0):
    """Joint frequencies lie within five standard errors, and no impossible state occurs."""
    counts = np.zeros(probabilities.shape)
    np.add.at(counts, tuple(states.T), 1)
    expected = len(states) * probabilities
    assert not counts[probabilities == 0].any()
    assert (np.abs(counts - expected) <= 5 * np.sqrt(inflation * (expected + 1))).all()


@st.composite
def graphs(draw, scales=(1, 30, 3000), zeros=(0, 0.1, 0.4), most=7):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    cardinality = rng.choice([1, 2, 2, 2, 3, 4], draw(st.integers(1, most)))
    scale, share = draw(st.sampled_from(scales)), draw(st.sampled_from(zeros))
    factors, tables = [], {}
    for _ in range(rng.integers(2 * len(cardinality) + 2)):
        scope = rng.permutation(len(cardinality))[: rng.choice([0, 1, 2, 2, 2, 3])]
        shape = tuple(cardinality[scope])
        if shape not in tables or rng.random() < 0.7:
            forbidden = rng.random(shape) < (share if np.prod(shape) > 1 else 0)
            tables[shape] = np.where(forbidden, -np.inf, scale * rng.normal(size=shape))
        factors.append((scope, tables[shape]))
    return build(cardinality, factors)


def agreement(strength, values=2):
    return np.where(np.eye(values, dtype=bool), 0.0, -strength)


def seen(value, values=2):
    return np.where(np.arange(values) == value, 0.0, -np.inf)


def smokers(n):
    table, states = np.log([[0.75, 0.5], [0.5, 0.75]]), [seen(0), seen(1)]
    ties = [((i, (i + step) % n), table) for step in (1, 7) for i in range(n)]
    return build([2] * n, ties + [((i,), states[i % 20 == 0]) for i in range(0, n, 10)])


def grid(side, table, extra=()):
    cells = np.arange(side * side).reshape(side, side)
    pairs = [*zip(cells[:-1].flat, cells[1:].flat, strict=True)]
    pairs += zip(cells[:, :-1].flat, cells[:, 1:].flat, strict=True)
    return build([len(table)] * cells.size, [*((pair, table) for pair in pairs), *extra])
