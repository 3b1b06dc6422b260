import numpy as np
import pytest
from hypothesis import given, settings
from scipy.special import logsumexp

from ppl.compiler.elimination import plan_elimination
from ppl.kernels.finite.buckets import draw, log_partition, table_gradient
from ppl.kernels.stream import new_stream
from tests.kernels.finite import graphs as g


def solve(graph, budget=1e6):
    plan = plan_elimination(graph, budget)
    work = np.full(plan.work_size, np.nan)
    return plan.code, work, log_partition(plan.code, graph.tables, work)


@settings(max_examples=300)
@given(g.graphs())
def test_partition_and_gradient_match_brute_force(graph):
    code, work, total = solve(graph)
    assert total == pytest.approx(logsumexp(g.log_joint(graph)), rel=1e-12, abs=1e-12)
    if total > -np.inf:
        expected, found = np.ones_like(graph.tables), np.ones_like(graph.tables)
        for cells in g.cells_used(graph):
            np.add.at(expected, cells, g.joint(graph))
        table_gradient(code, graph.tables, work, found)
        np.testing.assert_allclose(found, expected, atol=1e-10)


@given(g.graphs(scales=(1, 3000), most=4))
def test_draws_follow_the_joint(graph):
    code, work, total = solve(graph)
    if total > -np.inf:
        stream = new_stream(np.random.default_rng(0))
        states = np.full((3000, len(graph.cardinality)), -1)
        for state in states:
            draw(code, graph.tables, work, stream, state)
        g.assert_frequencies(states, g.joint(graph))


def test_a_value_that_underflows_on_the_way_is_still_possible():
    n, tie, pull = 5000, g.agreement(np.inf), np.log([1, 0.1])
    factors = [((i, i + 1), tie) for i in range(n - 1)] + [((i,), pull) for i in range(n)]
    graph = g.build([2] * n, [*factors, ((n - 1,), g.seen(1))])
    assert solve(graph)[2] == pytest.approx(n * np.log(0.1), rel=1e-12)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_cell_gives_nan(bad):
    assert np.isnan(solve(g.build([2], [((0,), np.array([0, bad]))]))[2])


def test_a_graph_without_variables_is_its_constants():
    assert solve(g.build([], [((), np.array(-2.0))]))[2] == -2


def test_a_hub_costs_no_more_than_a_chain():
    n, tie = 20_000, g.agreement(1)
    graph = g.build([2] * n, [((0, i), tie) for i in range(1, n)])
    assert solve(graph, 4 * n)[2] == pytest.approx(np.log(2) + (n - 1) * np.log1p(np.exp(-1)))


def test_a_grid_is_ordered_by_its_width_and_refused_past_the_budget():
    graph = g.grid(18, g.agreement(1))
    assert plan_elimination(graph, 1e9).cost < 18 * 18 * 2**17
    assert plan_elimination(graph, 2**18) is None
