"""The Gibbs sampler on hand-made factor graphs."""

import itertools
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings

from ppl.compiler.program import Program
from ppl.errors import ImpossibleEvidence, SearchExhausted, Unsupported
from ppl.inference.gibbs import GibbsSampler
from tests.kernels.finite import graphs as g


def read(positions, states):
    return (states,)


def sampler_of(graph, watched=None, **options):
    watched = np.arange(len(graph.cardinality)) if watched is None else np.array(watched)
    owners = [SimpleNamespace(label=f"x[{v}]") for v in range(len(graph.cardinality))]
    return GibbsSampler(Program({}, read, graph, watched, owners=owners), **options)


def run(sampler, draws, seed=0):
    state = sampler.init(np.random.default_rng(seed), sampler.warmup)
    sampler.advance(state, sampler.warmup)
    return sampler.advance(state, draws)


def assert_mean(values, expected, batches=40):
    """Within five standard errors, which come from batch means and have to be small."""
    means = np.reshape(values, (batches, -1)).mean(axis=1)
    error = means.std(ddof=1) / np.sqrt(batches)
    assert error < 0.03
    assert abs(means.mean() - expected) <= 5 * error


def different(values):
    return np.where(np.eye(values, dtype=bool), -np.inf, 0.0)


def pigeons(birds, holes):
    apart = different(holes)
    return g.build([holes] * birds, [(p, apart) for p in itertools.combinations(range(birds), 2)])


@pytest.mark.parametrize("exact_draws", [True, False])
@settings(max_examples=150)
@given(graph=g.graphs(scales=(0.3, 1), most=6))
def test_draws_follow_the_joint(graph, exact_draws):
    logs = g.log_joint(graph)
    if logs.max() == -np.inf:
        with pytest.raises(ImpossibleEvidence):
            run(sampler_of(graph, exact_draws=exact_draws), 1)
        return
    sampler = sampler_of(graph, exact_draws=exact_draws)
    (states,), stats = run(sampler, 20_000)
    assert sampler.independent == exact_draws
    g.assert_frequencies(states[:: 1 if exact_draws else 5], g.joint(graph))
    np.testing.assert_allclose(stats["lp"], logs[tuple(states.T)], atol=1e-8)


@given(g.graphs(zeros=(0,), most=7))
def test_exact_draws_of_one_variable_follow_its_marginal(graph):
    (states,), _ = run(sampler_of(graph, [0]), 20_000)
    g.assert_frequencies(states, g.joint(graph).reshape(graph.cardinality[0], -1).sum(axis=1))


@pytest.mark.parametrize("exact_draws", [True, False])
def test_draws_do_not_depend_on_how_they_are_split_or_on_pickling(exact_draws):
    sampler = sampler_of(g.grid(5, g.agreement(3)), exact_draws=exact_draws)
    whole = sampler.advance(sampler.init(np.random.default_rng(1), 0), 200)
    state = sampler.init(np.random.default_rng(1), 0)
    first = sampler.advance(state, 71)
    sampler, state = pickle.loads(pickle.dumps((sampler, state)))
    parts = np.concatenate([first.blocks[0], sampler.advance(state, 129).blocks[0]])
    np.testing.assert_array_equal(parts, whole.blocks[0])


def test_exact_draws_skip_variables_that_the_watched_ones_do_not_need():
    tie = g.agreement(1)
    graph = g.build([2] * 1000, [((i, i + 1), tie) for i in range(0, 1000, 2)])
    assert sampler_of(graph, [0]).updates_per_draw == 2


def test_the_ends_of_a_long_chain_are_drawn_without_its_middle():
    n, tie = 2000, g.agreement(8)
    sampler = sampler_of(g.build([2] * n, [((i, i + 1), tie) for i in range(n - 1)]), [0, n - 1])
    assert sampler.updates_per_draw == 2
    ends = run(sampler, 40_000).blocks[0]
    assert_mean(ends[:, 0] == ends[:, 1], (1 + np.tanh(4) ** (n - 1)) / 2)


def test_weak_couplings_get_single_sites_alone():
    graph = g.smokers(200)
    chain, exact = (sampler_of(graph, [1, 55], exact_draws=e) for e in (False, True))
    assert "weak" in chain.plan[0].reason
    truth = run(exact, 400_000).blocks[0].mean(axis=0)
    for values, mean in zip(run(chain, 8000).blocks[0].T, truth, strict=True):
        assert_mean(values, mean)


@pytest.mark.parametrize("strength", [1.4, 6, np.inf])
def test_one_chain_visits_both_phases_of_a_cold_grid(strength):
    sampler = sampler_of(g.grid(28, g.agreement(strength)), [400], exact_draws=False)
    assert_mean(run(sampler, 800).blocks[0], 0.5)


def test_blocks_move_a_strongly_tied_chain_with_shifted_labels():
    n, shift = 30, np.roll(g.agreement(12, 3), 1, axis=1)
    factors = [((i, i + 1), shift) for i in range(n - 1)] + [((0,), np.log([0.2, 0.3, 0.5]))]
    (states,), _ = run(sampler_of(g.build([3] * n, factors), [0], exact_draws=False), 4000)
    assert_mean(states == 2, 0.5)


def test_overlapping_blocks_colour_a_grid():
    sampler = sampler_of(g.grid(16, different(4)))
    assert "overlapping" in sampler.plan[0].reason
    colours = run(sampler, 800).blocks[0].reshape(-1, 16, 16)
    assert (colours[:, 1:] != colours[:, :-1]).all()
    assert (colours[:, :, 1:] != colours[:, :, :-1]).all()
    assert_mean(colours[:, 8, 8] == 0, 0.25)


def test_hard_ties_that_trap_the_chains_are_refused():
    with pytest.raises(Unsupported, match=r"x\[\d+\] is held by hard ties"):
        sampler_of(g.build([8] * 8, queens(8)), exact_draws=False)


def test_a_search_proves_what_it_can_and_otherwise_says_that_it_ran_out():
    hard_core = np.array([[0, 0], [0, -np.inf]])
    odd_cycle = [((a, b), different(2)) for a, b in [(800, 801), (801, 831), (831, 800)]]
    with pytest.raises(ImpossibleEvidence):
        sampler_of(g.grid(30, hard_core, odd_cycle))
    with pytest.raises(SearchExhausted):
        sampler_of(pigeons(15, 14))


def queens(n):
    apart = np.abs(np.subtract.outer(range(n), range(n)))
    tables = [np.where((apart == 0) | (apart == gap), -np.inf, 0.0) for gap in range(n)]
    return [((i, j), tables[j - i]) for i, j in itertools.combinations(range(n), 2)]


def test_a_puzzle_with_few_solutions_gets_exact_draws():
    sampler = sampler_of(g.build([10] * 10, queens(10)))
    (states,), stats = run(sampler, 20_000)
    assert sampler.independent
    assert len(np.unique(states, axis=0)) == 724
    np.testing.assert_allclose(stats["lp"], 0, atol=1e-9)


def test_a_permutation_too_large_to_eliminate_is_sampled():
    (states,), _ = run(sampler_of(pigeons(10, 10)), 2000)
    assert (np.sort(states) == np.arange(10)).all()
    assert_mean(states[:, 0] < states[:, 1], 0.5)


def test_cutset_layers_on_a_parity_code_agree_with_exact_draws():
    rng, even = np.random.default_rng(1), np.where(np.indices([2] * 6).sum(0) % 2, -np.inf, 0.0)
    checks = [(tuple(row), even) for _ in range(3) for row in rng.permutation(36).reshape(-1, 6)]
    graph = g.build([2] * 36, checks + [((v,), rng.normal(0, 0.7, 2)) for v in range(36)])
    sampler = sampler_of(graph, exact_draws=False)
    assert "overlapping" in sampler.plan[0].reason
    (states,), (truth,) = run(sampler, 8000)[0], run(sampler_of(graph), 100_000)[0]
    for v in range(0, 36, 4):
        assert_mean(states[:, v], truth[:, v].mean())
