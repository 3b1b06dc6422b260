"""Each move by itself: started from exact draws, it has to leave their distribution as it is."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ppl.compiler.elimination import layout, plan_blocks
from ppl.compiler.elimination.incidence import incidence
from ppl.compiler.elimination.ordering import greedy_order
from ppl.kernels.finite import sites
from ppl.kernels.finite.buckets import draw_block, eliminate, load_tables
from ppl.kernels.finite.clusters import swap_clusters
from ppl.kernels.finite.ties import couplings
from ppl.kernels.stream import new_stream
from tests.kernels.finite import graphs as g

GRAPHS = g.graphs(scales=(1, 2), zeros=(0, 0.2), most=4).filter(
    lambda graph: g.log_joint(graph).max() > -np.inf
)


def assert_stationary(graph, move, draws=3000):
    rng, joint = np.random.default_rng(0), g.joint(graph)
    cells = rng.choice(joint.size, draws, p=joint.ravel())
    states, stream = np.stack(np.unravel_index(cells, joint.shape), axis=1), new_stream(rng)
    for state in states:
        move(state, stream)
    g.assert_frequencies(states, joint)


def cluster_move(graph, floor=None):
    index, n = incidence(graph), len(graph.cardinality)
    floor = couplings(graph, index)[1] if floor is None else floor
    scratch, odds = np.empty((2, n), np.int64), np.empty(n)
    return lambda state, stream: swap_clusters(graph, index, floor, state, scratch, odds, stream)


@given(GRAPHS)
def test_the_cluster_move(graph):
    assert_stationary(graph, cluster_move(graph))


def test_a_cluster_move_that_never_bonds_is_caught():
    graph = g.build([2, 2], [((0, 1), g.agreement(1))])
    with pytest.raises(AssertionError):
        assert_stationary(graph, cluster_move(graph, floor=np.zeros(1)))


@pytest.mark.parametrize("cells", [0, 1024])
@given(graph=GRAPHS)
def test_single_sites_with_and_without_tables(graph, cells):
    index, weights = incidence(graph), np.empty(4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sites, "SITE_CELLS", cells)
        tabled = sites.tabulate(graph, index)
    assert ((tabled.table >= 0) == ((graph.cardinality > 1) & (cells > 0))).all()
    assert_stationary(
        graph,
        lambda state, stream: sites.sweep_sites(
            graph, index, tabled, state, weights, state.copy(), stream
        ),
    )


@given(GRAPHS, st.lists(st.integers(-1, 1), min_size=4, max_size=4))
def test_blocks_given_the_other_variables(graph, labels):
    n = len(graph.cardinality)
    groups = np.array(labels[:n])
    plan = plan_blocks(graph, groups, greedy_order(graph, groups, np.ones(n), True, 1e6, 1e6))
    work = np.empty(plan.work_size)
    load_tables(plan.code, graph.tables, work)

    def move(state, stream):
        for block in range(plan.code[layout.BLOCK_COUNT]):
            eliminate(plan.code, work, state, block, False)
            draw_block(plan.code, work, stream, state, block)

    assert plan.code[layout.BLOCK_COUNT] == len(set(labels[:n]) - {-1})
    assert_stationary(graph, move)


@pytest.mark.parametrize(
    ("table", "strength"),
    [
        ([[0.9, 0.1], [0.2, 0.8]], np.log(36)),
        ([[0.1, 0.3], [0.2, 0.6]], 0),
        ([[0, 0], [0.2, 0.8]], 0),
        ([[1, 0], [0.2, 0.8]], np.inf),
    ],
)
def test_the_strength_of_a_tie(table, strength):
    with np.errstate(divide="ignore"):
        graph = g.build([2, 2], [((0, 1), np.log(table))])
    assert couplings(graph, incidence(graph))[0] == pytest.approx([strength], abs=1e-12)


@pytest.mark.parametrize("cells", [0, 4, 1024])
@given(graph=GRAPHS)
def test_a_sweep_gives_the_log_weight_of_its_state(graph, cells):
    index, log_joint = incidence(graph), g.log_joint(graph)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sites, "SITE_CELLS", cells)
        tabled = sites.tabulate(graph, index)
    state = np.array(np.unravel_index(log_joint.argmax(), log_joint.shape), np.int64)
    stream = new_stream(np.random.default_rng(0))
    for _ in range(10):
        lp = sites.sweep_sites(graph, index, tabled, state, np.empty(4), state.copy(), stream)
        assert lp == pytest.approx(log_joint[tuple(state)])


def test_like_variables_share_their_conditionals():
    graph = g.build([2] * 50, [((v, v + 1), g.agreement(1)) for v in range(49)])
    assert len(set(sites.tabulate(graph, incidence(graph)).table.tolist())) == 3
