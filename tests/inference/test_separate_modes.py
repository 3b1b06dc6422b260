"""Posteriors with separate modes, and what the survey of a posterior saves."""

import copy
import pickle

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_expit, softmax

import ppl
from ppl.compiler.lower import lower
from ppl.inference.continuous.jumping import JumpSampler
from ppl.inference.continuous.metric import diagonal
from ppl.inference.continuous.peaks import Landscape, Mode, Peak, search
from ppl.inference.continuous.start import mirrored
from ppl.inference.continuous.survey import guide_among, surveyed
from ppl.inference.nuts import NutsSampler
from ppl.inference.planner import plan
from ppl.inference.seeds import chain_generators
from ppl.kernels.continuous import jumps as jumping
from ppl.kernels.continuous.target import EVALUATED
from ppl.structure.problem import Problem
from tests.inference.tapes import assert_mean, program_of, run, warm_chains

normal = stats.norm.pdf


def sharpened(x):
    """Evidence that leaves `x` as it is, and is too sharp for draws from the prior."""
    ppl.Normal(ppl.Normal(0, 1) + 1e-9 * x, 0.01).condition(0.0)
    return x


def two_roots():
    """Each returns a model, a test of its draws, and the probability of that test."""
    x = ppl.Normal(4, 3)
    ppl.Normal((x - 5) ** 2, 0.01).condition(4.0)
    return x, lambda x: x > 5, normal(7, 4, 3) / (normal(7, 4, 3) + normal(3, 4, 3))


def two_signs():
    a, b = ppl.Normal(0.3, 1), ppl.Normal(0, 1)
    ppl.Normal(np.stack([a * b, a - b]), 0.01).condition([4.0, 0.0])
    return a, lambda a: a > 0, 1 / (1 + np.exp(-1.2))


def a_narrow_component():
    x = ppl.Mixture([0.5, 0.2, 0.3], ppl.Normal([0, -30, 20], [1, 0.5, 0.05]))
    return sharpened(x), lambda x: x > 10, 0.3


def a_bump_in_a_constraint():
    x = ppl.Normal(0, 3)
    x.constrain(lambda v: 1 + 1000 * np.exp(-0.5 * (v / 0.003) ** 2))
    return sharpened(x), lambda x: abs(x) < 0.015, 0.502


def three_labels():
    y = np.random.default_rng(0).normal(np.repeat([0, 6, 12], [40, 60, 80]))
    means = ppl.Normal(5, 10, shape=3)
    ppl.Mixture(ppl.Dirichlet([2, 2, 2]), ppl.Normal(means, 1), shape=180).condition(y)
    return means, lambda means: means.argmax(axis=-1) == 0, 1 / 3


def beside_a_count():
    x, test, share = two_roots()
    ppl.Normal(ppl.Poisson(5) + 1e-9 * x, 1).condition(3.0)
    return x, test, share


def beside_a_hierarchy():
    x, test, share = two_roots()
    effects = ppl.Normal(1e-9 * x, ppl.HalfCauchy(5), shape=8)
    ppl.Normal(effects, 10).condition(np.linspace(-15, 15, 8))
    return x, test, share


def beside_many():
    x, test, share = two_roots()
    effects = 1e-9 * x + ppl.HalfNormal(2) * ppl.Normal(0, 1, shape=300)
    ppl.Normal(effects, 1).condition(np.linspace(-2.5, 2.5, 300))
    return x, test, share


def beside_a_step():
    x, test, share = two_roots()
    ppl.Normal(np.floor(ppl.Normal(1e-9 * x, 3)), 2).condition(1.0)
    return x, test, share


def many_factors():
    rng = np.random.default_rng(0)
    loadings, scores = ppl.Normal(0, 1, shape=3), ppl.Normal(0, 1, shape=(210, 1))
    data = rng.normal(size=(210, 1)) * [1, 2, -1] + rng.normal(0, 0.5, (210, 3))
    ppl.Normal(scores * loadings, 0.5).condition(data)
    return loadings, lambda loadings: loadings[..., 1] > 0, 0.5


JUMPED = [two_roots, two_signs, a_narrow_component, a_bump_in_a_constraint, three_labels]


@pytest.mark.parametrize("make", JUMPED)
def test_each_mode_gets_its_share(make):
    x, test, share = make()
    post = ppl.sample(x, seed=1)
    assert post.converged and "jumps" in [step.method for step in post.plan]
    assert_mean(test(post.draws(x)), share)


@pytest.mark.parametrize(
    "make", [beside_a_count, beside_a_hierarchy, beside_a_step, beside_many, many_factors]
)
def test_modes_that_no_mixture_fits_are_reflected(make):
    x, test, share = make()
    post = ppl.sample(x, seed=1)
    assert post.converged
    assert_mean(test(post.draws(x)), share)


def test_overlapping_components_swap_their_labels():
    rng = np.random.default_rng(0)
    y = rng.normal(2 * rng.choice(2, 300) - 4, 1)
    weights, means = ppl.Dirichlet([1, 1]), ppl.Normal(0, 10, shape=2)
    ppl.Mixture(weights, ppl.Normal(means, ppl.HalfNormal(3, shape=2)), shape=300).condition(y)
    post = ppl.sample(weights, means, draws=1000, seed=1)
    assert post.plan[-1].method == "reflections"
    assert_mean(np.diff(post.draws(means))[..., 0] > 0, 0.5, least_ess=400)


def test_modes_with_four_labels_get_their_shares():
    """Four components cover five points, so a pair shares one. Each pair makes 24 modes."""
    y = np.array([0, 3, 6.05, 9.15, 12.2])
    means, labels = ppl.Normal(6, 10, shape=4), ppl.Select(np.ones(4), shape=5)
    ppl.Normal(means[labels], 0.3).condition(y)
    post = ppl.sample(means, labels, seed=1)
    assert post.converged and {"relabelling", "jumps"} <= {step.method for step in post.plan}
    seatings = [np.arange(5) - (np.arange(5) > k) for k in range(4)]
    covariances = [100 * (z[:, None] == z) + 0.09 * np.eye(5) for z in seatings]
    shares = softmax([stats.multivariate_normal.logpdf(y - 6, cov=c) for c in covariances])
    assert_mean(np.moveaxis(np.diff(post.draws(labels)) == 0, -1, 0), shares)
    assert_mean(post.draws(labels)[..., 0] == 2, 0.25)


def test_shuffled_labels_do_not_hide_chains_in_modes_of_equal_height():
    means = ppl.Normal(6, 100, shape=4)
    ppl.Mixture(np.ones(4), ppl.Normal(means, 0.1), shape=5).condition(3.0 * np.arange(5))
    post = ppl.sample(ppl.Normal(1e-9 * means.sum(), 1), method="hmc", draws=1000, seed=1)
    assert not post.converged and "arrangement" in post.verdict.text


@pytest.mark.parametrize(("alpha", "exchangeable"), [([2] * 5, True), ([2, 2, 2, 2, 3], False)])
def test_labels_are_shuffled_with_their_weights_only_if_they_are_alike(alpha, exchangeable):
    counts = np.array([10, 20, 30, 40, 50])
    y = np.random.default_rng(0).normal(np.repeat(12 * np.arange(5), counts))
    weights, means = ppl.Dirichlet(alpha), ppl.Normal(24, 20, shape=5)
    ppl.Mixture(weights, ppl.Normal(means, 1), shape=150).condition(y)
    post = ppl.sample(weights, means, draws=400, seed=1)
    assert ("relabelling" in [step.method for step in post.plan]) == exchangeable
    if exchangeable:
        ranked = np.take_along_axis(post.draws(weights), post.draws(means).argsort(), -1)
        assert_mean(np.moveaxis(ranked, -1, 0), (counts + 2) / 160)
        assert_mean(post.draws(means).argmax(axis=-1) == 0, 0.2)


@pytest.mark.parametrize("fault", ["wall", "other mode"])
def test_labels_are_not_shuffled_if_they_differ_only_away_from_the_peak(fault):
    y = np.random.default_rng(0).normal(np.repeat(12 * np.arange(4), 10))
    means, top = ppl.Normal(18, 20, shape=4), y[30:].mean() + 0.8
    ppl.Mixture(np.ones(4) / 4, ppl.Normal(means, 1), shape=40).condition(y)
    if fault == "wall":
        (means[0] < top).condition(True)
    else:
        root = ppl.Normal(0, 1)
        ppl.Normal(root * root, 0.05).condition(1.0)
        (np.maximum(root, 0) * means[0]).log_constrain(lambda v: -v * v / 200)
    assert "relabelling" not in [step.method for step in plan(Problem.of([means])).plan]


def test_like_values_with_two_roots_each_are_not_taken_for_labels():
    x = ppl.Normal(0.2, 1, shape=4)
    ppl.Normal(x * x, 0.01).condition(np.ones(4))
    assert_mean(ppl.sample(x, seed=1).draws(x)[..., 0] > 0, 1 / (1 + np.exp(-0.4)))


@pytest.mark.parametrize("seen", [5.0, -0.5])
def test_like_effects_beside_two_modes_are_not_taken_for_labels(seen):
    x, test, share = two_roots()
    ppl.Normal(x, 1).condition(seen)
    ppl.Normal(ppl.Normal(1e-9 * x, 1, shape=10), 1).condition(np.zeros(10))
    post = ppl.sample(x, seed=1)
    assert post.converged and "relabelling" not in [step.method for step in post.plan]
    odds = share / (1 - share) * normal(seen, 7) / normal(seen, 3)
    assert test(post.draws(x)).mean() == pytest.approx(odds / (1 + odds), abs=0.05)


def test_modes_beside_a_funnel_each_get_a_chain():
    x, test, _ = beside_a_hierarchy()
    assert 0.1 < test(ppl.sample(x, method="hmc", draws=100, seed=1).draws(x)).mean() < 0.9


@pytest.mark.parametrize("make", [*JUMPED, beside_a_hierarchy, many_factors])
def test_advi_admits_to_a_mode_that_it_leaves_out(make):
    assert not ppl.advi(make()[0], seed=1).converged


def test_advi_admits_to_a_spike():
    x = ppl.Mixture([0.5, 0.5], ppl.Normal(5, [1e-4, 3]), name="x")
    ppl.Normal(x, 1).condition(2.0)
    post = ppl.advi(x, seed=1)
    assert not post.converged and "x has a spike" in post.verdict.text


@pytest.mark.parametrize(
    ("prior", "mode"),
    [
        (lambda: ppl.Mixture([0.5, 0.5], ppl.Normal(5, [1e-4, 3])), 5),
        (lambda: ppl.Mixture([0.5, 0.5], ppl.Normal(0, [1e-3, 3]), shape=6), 0),
        (lambda: ppl.Normal(1, ppl.If(ppl.Flip(0.5), 1e-3, 3)), 1),
    ],
)
def test_the_most_probable_state_is_in_the_spike(prior, mode):
    x = prior()
    ppl.Normal(x, 1).condition(np.full(x.shape, 2.0))
    assert ppl.most_probable(x).mean(x) == pytest.approx(mode, abs=1e-4)


def test_no_chain_is_left_in_a_mode_of_no_weight():
    times = np.linspace(0, 10, 60)
    frequency = ppl.Uniform(0, 8)
    noisy = np.sin(3.1 * times) + np.random.default_rng(0).normal(0, 0.3, 60)
    ppl.Normal(np.sin(frequency * times), ppl.HalfNormal(1)).condition(noisy)
    assert abs(ppl.sample(frequency, draws=100, seed=1).draws(frequency) - 3.1).max() < 0.1


def overlapping(q):
    """A skewed mode and a narrow one, close enough for trajectories to pass between them."""
    return np.logaddexp(
        3 * q - np.exp(q) - np.log(2), np.log(normal(0) / 0.2) - 12.5 * (q + 1) ** 2
    )


def test_trajectories_alone_keep_the_shares_of_overlapping_modes():
    sampler = surveyed(NutsSampler(program_of(overlapping, 1)), thrifty=True)
    assert isinstance(sampler, JumpSampler)
    sampler.count = 0
    x, _ = run(sampler, 20_000)
    assert_mean(np.exp(x), (3 + np.exp(-0.98)) / 2)


def test_the_trajectories_between_jumps_make_no_leaps(monkeypatch):
    """With one they would not be reversible, and the test on a bump's share would not be exact."""
    sampler, rules = surveyed(NutsSampler(program_of(overlapping, 1)), thrifty=True), []
    monkeypatch.setattr(jumping, "run", lambda *args: rules.append(args[5]))
    sampler.run(sampler.init(np.random.default_rng(0), 0), 1)
    assert [rule.leaps for rule in rules] == [False]


@pytest.mark.parametrize("edge", [-2.2, -50])
def test_jumps_do_not_lead_near_a_nan(edge):
    wave = np.linspace(0, 1e-6, 20_000)
    program = program_of(lambda q: np.sin(wave * np.sqrt(q - edge)).sum() - q**2 / 2, 1)
    assert isinstance(surveyed(NutsSampler(program), thrifty=True), JumpSampler) == (edge < -10)


def test_a_mode_that_no_mirror_reaches_gets_a_chain():
    """Four modes are images of each other in the first coordinates, and the last is not."""
    centres = np.array([[9, 9, 0], [-9, 9, 0], [9, -9, 0], [-9, -9, 0], [0, 0, 9]])
    widths = np.array([[1, 1, 1]] * 4 + [[1e-3, 1e-3, 1e-3]])

    def density(q):
        logs = -0.5 * np.sum(((q - centres) / widths) ** 2, axis=1) - np.log(widths).sum(axis=1)
        return np.logaddexp.reduce(logs)

    sampler, rng = NutsSampler(program_of(density, 3)), np.random.default_rng(0)
    scout = sampler.init(rng, 0)
    scout.metric = diagonal(np.ones(3))
    modes = [
        Mode(Peak(at * 1.0, density(at), True, 3), diagonal(width), 0.0)
        for at, width in zip(centres, widths, strict=True)
    ]
    guide = guide_among(sampler, scout, Landscape([], modes, True), rng)
    assert guide.mirrors and guide.starts[1] == pytest.approx(centres[4], abs=0.1)


def test_the_search_does_not_pursue_a_curved_ridge():
    """Standard draws times a scale with a wide prior have a long ridge, with no peak to weigh."""
    rng = np.random.default_rng(0)
    effects = [ppl.Uniform(0, 100) * ppl.Normal(0, 1, shape=size) for size in (30, 6)]
    data = rng.normal(size=(30, 1)) + rng.normal(size=6)
    ppl.Normal(ppl.Normal(0, 10) + effects[0][:, None] + effects[1], 0.5).condition(data)
    program = lower(Problem.of(effects))
    scout = NutsSampler(program).init(rng, 0)
    search(program, scout, rng)
    assert scout.held.counts[EVALUATED] < 30_000


def gaussian_process():
    x = np.linspace(0, 10, 80)
    y = np.sin(x) + np.random.default_rng(0).normal(0, 0.3, 80)

    def covariance(length, height):
        return height**2 * np.exp(-0.5 * (x[:, None] - x) ** 2 / length**2) + 0.09 * np.eye(80)

    length, height = ppl.LogNormal(0.5, 0.5), ppl.LogNormal(0, 0.7)
    ppl.MultivariateNormal(0, covariance(length, height)).condition(y)
    return length, height, lambda *at: stats.multivariate_normal.logpdf(y, cov=covariance(*at))


def test_a_costly_density_takes_about_one_evaluation_a_draw():
    length, height, likelihood = gaussian_process()
    post = ppl.sample(length, height, draws=1000, seed=1)
    assert post.trace.total("n_steps") < 1.3 * 4000
    grid = np.reshape(np.meshgrid(np.linspace(-1, 1.8, 22), np.linspace(-1.4, 2.4, 18)), (2, -1))
    logs = np.array([likelihood(*np.exp(at)) for at in grid.T])
    weights = np.exp(logs) * normal(grid[0], 0.5, 0.5) * normal(grid[1], 0, 0.7)
    found = np.log([post.draws(length), post.draws(height)])
    for power in (1, 2):
        assert_mean(found**power, np.average(grid**power, axis=1, weights=weights), 1500)


@pytest.mark.parametrize("make", [two_roots, gaussian_process, beside_a_count])
def test_jumps_do_not_depend_on_batches_or_pickling(make):
    sampler = plan(Problem.of([make()[0]]))
    assert sampler.plan[-1].method in ("jumps", "reflections")
    state = sampler.init(np.random.default_rng(1), 30)
    whole, parts = sampler.advance(copy.deepcopy(state), 120), []
    for count in (1, 33, 0, 64, 22):
        state = pickle.loads(pickle.dumps(state))
        parts.append(sampler.advance(state, count).stats["lp"])
    assert np.array_equal(whole.stats["lp"], np.concatenate(parts))


def test_chains_that_share_their_tuning_start_wide_and_warm_up_cheaply():
    shapes = np.linspace(2, 30, 12)
    program = program_of(lambda q: shapes * q - np.exp(q), 12)
    sampler = surveyed(NutsSampler(program), thrifty=True)
    starts = np.array([sampler.init(rng, 0).position for rng in chain_generators(1, 16)])
    assert np.median(starts.std(axis=0) * np.sqrt(shapes)) > 1.3
    shared, own = (warm_chains(each)[0].held.counts for each in (sampler, NutsSampler(program)))
    assert shared[EVALUATED] < own[EVALUATED] / 3
    assert_mean(np.exp(run(sampler, 2000)[0]), shapes, least_ess=4000)


def test_neighbouring_chains_start_at_opposite_points():
    a, b, c, d = (mirrored(rng, 5) for rng in chain_generators(7, 4))
    assert np.array_equal(a, -b) and np.array_equal(c, -d) and not np.allclose(abs(a), abs(c))


@pytest.mark.parametrize(("rare", "jumps"), [(8, False), (400, True)])
def test_jumps_do_not_lead_where_many_tails_are_long(rare, jumps):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2500, 12)), rng.random(2500) < 0.5
    x[:, :6], y[:48] = np.arange(2500)[:, None] // rare == np.arange(6), True
    beta = ppl.Normal(0, 5, shape=12)
    ppl.Flip(logit=x @ beta).condition(y)
    assert isinstance(plan(Problem.of([beta])), JumpSampler) == jumps


def test_jumps_reach_the_tail_of_a_skewed_coefficient():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2000, 12)), rng.random(2000) < 0.5
    x[:31], x[31:, 0], y[:31] = np.eye(12)[0], 0, np.arange(31) >= 3
    beta = ppl.Normal(0, 5, shape=12)
    ppl.Flip(logit=x @ beta).condition(y)
    post = ppl.sample(beta, draws=5000, seed=1)
    assert post.plan[-1].method == "jumps"
    grid = np.linspace(-2, 12, 1401)
    weights = softmax(28 * log_expit(grid) + 3 * log_expit(-grid) - grid**2 / 50)
    found = post.draws(beta)[..., 0]
    assert_mean(found**2, weights @ grid**2, least_ess=9000)
    assert_mean(found > 4.505, weights @ (grid > 4.505), least_ess=7000)


def test_rounding_far_out_is_no_mode():
    x = ppl.Truncated(ppl.Laplace(0.3, 0.85), low=-1.6)
    ppl.Truncated(ppl.Normal(x, 2), high=2).condition(-1.0)
    sampler = plan(Problem.of([x]), "nuts")
    assert all(abs(sampler.init(rng, 0).position) < 10 for rng in chain_generators(1, 4))


def test_reading_draws_does_not_allocate_the_workspace_of_a_large_density():
    x, length = np.linspace(0, 10, 150), ppl.LogNormal(0, 1)
    covariance = np.exp(-((x[:, None] - x) ** 2) / length) + np.eye(150)
    ppl.MultivariateNormal(0, covariance).condition(np.sin(x))
    program = lower(Problem.of([length]))
    assert program.read.tape.work_size < 100 < program.tape.work_size
    assert np.hstack(program.read(np.zeros((1, 1)), None)).tolist() == [[1.0]]
