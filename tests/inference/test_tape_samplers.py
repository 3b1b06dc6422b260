import copy
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import gammaln

import ppl
from ppl.inference.continuous.chain import Guide, Record
from ppl.inference.continuous.metric import colour, diagonal, fit_metric
from ppl.inference.metropolis import MetropolisSampler, SliceSampler
from ppl.inference.nuts import HmcSampler, NutsSampler
from ppl.inference.seeds import chain_generators
from ppl.kernels.continuous.hamiltonian import leaf_slot
from ppl.kernels.continuous.target import EVALUATED
from ppl.kernels.continuous.tuning import GOAL, STEP
from tests.inference.tapes import assert_mean, normal_program, program_of, run, warm_chains

SAMPLERS = [NutsSampler, HmcSampler, MetropolisSampler, SliceSampler]
every_sampler = pytest.mark.parametrize("make", SAMPLERS)
gradient_free = pytest.mark.parametrize("make", SAMPLERS[2:])
RIDGE = np.array([[1, 0.9999, 0], [0.9999, 1, 0], [0, 0, 1]])


def funnel(q):
    """Neal's funnel, whose log variance has a standard deviation of 3."""
    return [-((q[0] / 1.5) ** 2) / 2, -0.5 * q[1:] ** 2 * np.exp(-2 * q[0]) - q[0]]


def wall(test):
    return np.where(test, 0.0, -np.inf)


@every_sampler
def test_skewed_density(make):
    shapes = np.array([0.5, 2.0, 30.0])
    x, _ = run(make(program_of(lambda q: shapes * q - np.exp(q), 3)), 20_000)
    assert_mean(np.exp(x), shapes)
    assert_mean(np.exp(x) < stats.gamma.ppf(0.05, shapes)[:, None, None], 0.05)


@every_sampler
def test_far_correlated_and_badly_scaled(make):
    scale, mean = np.array([1e9, 1e-3, 1.0]), np.array([5e9, -40.0, 1e6])
    precision = np.linalg.inv(RIDGE)

    def density(q):
        z = (q - mean) / scale
        return -0.5 * z * (precision @ z)

    x, _ = run(make(program_of(density, 3)), 2000)
    z = (x - mean[:, None, None]) / scale[:, None, None]
    assert_mean(z, 0)
    assert_mean(z**2, 1)
    assert_mean((z[0] - z[1]) ** 2, 2e-4)


def test_split_steps_reach_the_neck_of_a_funnel():
    x, found = run(NutsSampler(program_of(funnel, 2)), 30_000)
    assert_mean(x[0], 0)
    assert_mean(x[0] < -3, stats.norm.cdf(-2))
    assert found["diverging"].mean() < 1e-3


@pytest.mark.parametrize("make", SAMPLERS[:2])
def test_split_steps_are_exact_when_most_steps_split(make):
    sampler = make(program_of(lambda q: -(q**4) / 4, 1))
    states = warm_chains(sampler)
    for state in states:
        state.tuning[STEP] = 2.5
    x = np.array([sampler.advance(state, 40_000).blocks[0][:, 0] for state in states])
    assert_mean(x**4, 1)
    assert_mean(x**2, 2 * np.exp(gammaln(0.75) - gammaln(0.25)))


def test_a_step_that_is_too_large_diverges_and_is_left_alone():
    sampler = NutsSampler(normal_program(np.zeros(2), 1e-4 * np.eye(2)), step_size=1.0)
    states = warm_chains(sampler)
    found = sampler.advance(states[0], 50).stats
    assert found["diverging"].all() and (found["step_size"] == 1).all()
    assert not sampler.retune(states)


def test_retuning_aims_higher_a_few_times():
    sampler = NutsSampler(normal_program(np.zeros(3), RIDGE))
    states = warm_chains(sampler)
    before = states[0].tuning[STEP]
    states[1].record.divergences = 1
    assert sampler.retune(states)
    assert states[0].tuning[GOAL] == pytest.approx(0.95)
    assert len(sampler.advance(states[0], sampler.warmup).stats["lp"]) == sampler.warmup
    assert states[0].tuning[STEP] < before
    assert [sampler.retune(states) for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize(("gap", "rescued"), [(200.0, True), (1.0, False)])
def test_retuning_leaves_only_a_mode_of_no_weight(gap, rescued):
    def density(q):
        return np.logaddexp(-50 * (q - 4) ** 2, -50 * (q + 4) ** 2 - gap)

    sampler = NutsSampler(program_of(density, 1))
    states = warm_chains(sampler, chains=2)
    for state, place in zip(states, (4, -4), strict=True):
        state.position[:] = place
        state.record = Record(draws=1, lp=0.0 if place > 0 else -gap)
    sampler.retune(states)
    assert (states[1].position[0] > 0) == rescued


@pytest.mark.parametrize(("width", "rescued"), [(0.05, True), (0.15, False)])
def test_a_lower_mode_is_left_only_if_it_is_not_wide_enough_to_matter(width, rescued):
    """It lies 12 lower. In 10 dimensions, its width makes its mass 6e-6 or 0.36 of the other's."""

    def density(q):
        other = -0.5 * np.sum(((q + 4) / width) ** 2) - 12
        return np.logaddexp(-0.5 * np.sum(((q - 4) / 0.05) ** 2), other)

    sampler = NutsSampler(program_of(density, 10))
    sampler.guide = Guide(np.outer([4.0, -4.0], np.ones(10)), np.empty(0))
    states = [sampler.init(rng, 100) for rng in chain_generators(1, 2)]
    for state in states:
        sampler.advance(state, 200)
    assert sorted(np.sign(state.position[0]) for state in states) == [-1, 1]
    sampler.retune(states)
    assert all(state.position[0] > 0 for state in states) == rescued


def test_the_metric_turns_dense_only_where_that_pays():
    ridge = NutsSampler(normal_program(np.full(3, 30.0), RIDGE))
    ball = NutsSampler(normal_program(np.zeros(30), np.diag(np.logspace(-3, 3, 30))))
    assert all(len(state.metric.stretch) == 2 for state in warm_chains(ridge))
    assert all(len(state.metric.stretch) == 0 for state in warm_chains(ball))
    assert run(ridge, 200)[1]["n_steps"].mean() < 5
    assert max(state.held.counts[EVALUATED] for state in warm_chains(ridge)) < 1500


@settings(max_examples=15)
@given(st.integers(0, 1000), st.integers(2, 12))
def test_gradients_give_a_normal_covariance_from_few_draws(seed, size):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(size, size)) + 0.1 * np.eye(size)
    root *= 10.0 ** rng.uniform(-4, 4, (size, 1))
    white = rng.normal(size=(2 * size + 12, size))
    gradients = -np.linalg.solve(root.T, white.T).T
    metric = fit_metric(diagonal(np.ones(size)), white @ root.T, gradients, price=1e9)
    left = np.linalg.svdvals(np.linalg.solve(root, colour(metric, np.eye(size)).T))
    assert left.max() / left.min() < 1.6


def test_a_leaf_keeps_its_slot_until_its_last_check():
    held = {}
    for leaf in range(512):
        held[leaf_slot.py_func(leaf)] = leaf
        size = 1
        while leaf & size:
            for needed in (leaf + 1 - 2 * size, leaf - size, leaf - size + 1):
                assert held[leaf_slot.py_func(needed)] == needed
            size *= 2
        assert held[leaf_slot.py_func(0)] == 0


@every_sampler
def test_draws_do_not_depend_on_batches_or_pickling(make):
    def density(q, k):
        return [-0.5 * (q - k[0]) ** 2, -0.1 * k**2]

    sampler = make(program_of(density, 2, [(0, 1), (-np.inf, np.inf)]))
    state = sampler.init(np.random.default_rng(1), 100)
    whole = sampler.advance(copy.deepcopy(state), 150)
    parts = []
    for count in (1, 30, 0, 64, 7, 48):
        sampler, state = pickle.loads(pickle.dumps((sampler, state)))
        parts.append(sampler.advance(state, count))
    assert np.array_equal(whole.blocks[0], np.concatenate([part.blocks[0] for part in parts]))


@every_sampler
def test_a_warm_restart_follows_an_edit(make):
    before = make(normal_program(np.zeros(3), RIDGE))
    for shift, spread in ((0.001, 1.0), (50.0, 0.01)):
        after = make(normal_program(np.full(3, shift), spread**2 * RIDGE))
        pairs = zip(np.random.default_rng(2).spawn(4), warm_chains(before), strict=True)
        states = [after.init(rng, 20, previous) for rng, previous in pairs]
        x = np.array([after.advance(state, 1520).blocks[0][20:, 0] for state in states])
        assert_mean(x, shift, least_ess=200)
        assert_mean((x - shift) ** 2, spread**2, least_ess=200)


def test_a_warm_restart_after_a_small_edit_is_cheap():
    (old,) = warm_chains(NutsSampler(normal_program(np.zeros(3), RIDGE)), chains=1)
    sampler = NutsSampler(normal_program(np.full(3, 0.1), RIDGE))
    assert sampler.init(np.random.default_rng(1), 20, old).held.counts[EVALUATED] < 80


@pytest.mark.parametrize("make", SAMPLERS[:3])
def test_explain_shows_the_path_of_an_ordinary_draw(make):
    sampler = make(normal_program(np.zeros(2), np.eye(2)), step_size=0.3)
    (state,) = warm_chains(sampler, chains=1)
    for _ in range(30):
        start, twin = state.position.copy(), copy.deepcopy(state)
        step = sampler.explain(state)
        path = step.path[0]
        assert np.array_equal(step.batch.blocks[0], sampler.advance(twin, 1).blocks[0])
        assert np.array_equal(path[step.origin], start)
        assert (path == state.position).all(axis=1).any()
        assert len(path) == 1 + step.batch.stats["n_steps"][0]
        assert np.linalg.norm(np.diff(path, axis=0), axis=1).max() < 1.5


@gradient_free
def test_a_gap_in_the_support_is_crossed(make):
    x, _ = run(make(program_of(lambda q: [-0.5 * q**2, wall((q < -2) | (q > 1.5))], 1)), 200_000)
    assert_mean(x[0] > 0, stats.norm.sf(1.5) / (stats.norm.sf(1.5) + stats.norm.sf(2)))


def test_a_start_is_found_behind_many_walls():
    signs = np.resize([1, -1, -1], 60)
    sampler = SliceSampler(program_of(lambda q: [-0.5 * q**2, wall(signs * q > 3)], 60))
    assert (signs * sampler.init(np.random.default_rng(1), 0).position > 3).all()


def test_the_search_for_a_start_ends():
    program = program_of(lambda q: [-(q**2), wall(q > 1), wall(q < 0)], 1)
    with pytest.raises(ppl.SearchExhausted, match="may exist"):
        SliceSampler(program).init(np.random.default_rng(1), 10)


def test_nan_is_a_counted_rejection():
    x, found = run(MetropolisSampler(program_of(lambda q: np.log(q) - q, 1)), 5000)
    assert_mean(x, 2)
    assert found["failed"].sum() > 0


@every_sampler
def test_integers_are_interleaved(make):
    def density(q, k):
        counts = k[1] * np.log(400.0) - gammaln(k[1] + 1)
        return [k[0] * np.log(3.0), counts, -0.5 * (q - k[0]) ** 2]

    x, _ = run(make(program_of(density, 1, [(0, 1), (0, np.inf)])), 4000)
    assert_mean(x, [0.75, 0.75, 400])
    assert_mean((x[2] - 400) ** 2, 400)


def test_a_fixed_sum_does_not_trap():
    rates = np.array([5.0, 15.0, 30.0])

    def density(k):
        return [k * np.log(rates) - gammaln(k + 1), wall(k.sum() == 100)]

    x, _ = run(SliceSampler(program_of(density, bounds=[(0, np.inf)] * 3)), 5000)
    assert_mean(x, 2 * rates)


def test_a_chain_of_equalities_does_not_trap():
    def density(k):
        return [0.1 * k, wall(k[1:] == k[:-1])]

    x, _ = run(SliceSampler(program_of(density, bounds=[(0, 1)] * 8)), 5000)
    assert_mean(x[0], 1 / (1 + np.exp(-0.8)))


@settings(max_examples=10)
@given(st.integers(0, 1000), st.integers(2, 20), st.booleans())
def test_integer_moves_match_a_random_table(seed, size, ordered):
    table = np.random.default_rng(seed).normal(size=3 * size)

    def density(k):
        return np.where(3 * k[0] + k[1] == np.arange(len(table)), table, 0.0)

    program = program_of(density, bounds=[(0, size - 1), (0, 2)], ordered=ordered)
    x, _ = run(SliceSampler(program), 3000)
    weights = np.exp(table) / np.exp(table).sum()
    assert_mean(table[(3 * x[0] + x[1]).astype(int)], weights @ table)


@pytest.mark.parametrize(
    "options", [{"step_size": 0}, {"step_size": "1"}, {"target_accept": 1}, {"steps": 2.5}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ppl.BadValue, match=next(iter(options))):
        HmcSampler(normal_program(np.zeros(1), np.eye(1)), **options)


@pytest.mark.parametrize("make", [NutsSampler, SliceSampler])
def test_data_pass_to_a_component_that_must_change_to_suit_them(make):
    """The component that is picked lies at 3.5 sd of its prior, where an idle one seldom gets."""
    chances = np.array([0.2, 0.3, 0.5])

    def density(q, k):
        picked = np.where(k[0] == 0, q[0], np.where(k[0] == 1, q[1], q[2]))
        chance = np.where(k[0] == 0, chances[0], np.where(k[0] == 1, chances[1], chances[2]))
        return [-0.5 * q**2, np.log(chance), -0.5 * ((picked - 3.5) / 0.2) ** 2]

    x, _ = run(make(program_of(density, 3, [(0, 2)], ordered=False)), 5000)
    assert_mean(x[3] == np.arange(3)[:, None, None], chances, least_ess=1000)
    assert_mean(x[:3], chances * 3.5 / 1.04)
