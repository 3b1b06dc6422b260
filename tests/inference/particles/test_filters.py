"""SMC and particle MCMC on models with exact answers."""

import math

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import Chain, Flip, If, Normal, Select
from ppl.inference import Population, sequential
from ppl.inference.particles import moves, scouts, stages, store, wide
from ppl.inference.particles.population import Setup
from ppl.structure.problem import Problem
from tests.cases import Expect, check, square_about
from tests.inference.particles.test_weighing import close, has_evidence


class Enumerator:
    """A generator that takes one way through a run's randomness, and knows its probability."""

    def __init__(self, path):
        self.path, self.options, self.chance = path, [], 1.0

    def _between(self, edges):
        at = len(self.options)
        choice = self.path[at] if at < len(self.path) else 0
        self.options.append(len(edges) - 1)
        self.chance *= edges[choice + 1] - edges[choice]
        return (edges[choice] + edges[choice + 1]) / 2

    def random(self, size=None):
        if size is not None:  # coins, whose chances are all 1/4 or 3/4
            return np.array([self._between([0, 0.25, 0.75, 1]) for _ in range(size[0])])
        jumps = np.cumsum(self.population.weights) * self.population.size % 1
        return self._between(np.unique([0, *jumps, 1]))


@pytest.mark.parametrize("broken", [False, True])
def test_the_evidence_is_unbiased_over_all_of_the_filters_randomness(broken):
    first = Flip(0.25)
    If(first, Flip(0.9), Flip(0.1)).condition(True)
    second = If(first, Flip(0.75), Flip(0.25))
    If(second, Flip(0.2), Flip(0.7)).condition(True)
    truth = 0.25 * 0.9 * (0.75 * 0.2 + 0.25 * 0.7) + 0.75 * 0.1 * (0.25 * 0.2 + 0.75 * 0.7)
    setup, paths, total, mean = Setup(Problem.of([second])), [[]], 0.0, 0.0
    while paths:
        rng = Enumerator(path := paths.pop())
        population = rng.population = Population(setup, 3, rng)
        population.advance()
        if broken:  # resampling with a fixed offset
            population.rng = type("Fixed", (), {"random": lambda self: 0.1})()
        population.resample()
        population.advance()
        total += rng.chance
        mean += rng.chance * math.exp(population.log_evidence)
        taken = path + [0] * (len(rng.options) - len(path))
        for at in range(len(path), len(taken)):
            paths += [[*taken[:at], choice] for choice in range(1, rng.options[at])]
    assert total == pytest.approx(1, abs=1e-12)
    assert (mean == pytest.approx(truth, abs=1e-12)) != broken


def test_a_robot_is_localised_as_by_the_forward_algorithm():
    cells, doors = 12, [1, 3, 8]
    move = sum(p * np.roll(np.eye(cells), step, 1) for step, p in enumerate([0.15, 0.75, 0.1]))
    sees_door = np.where(np.isin(np.arange(cells), doors), 0.9, 0.1)
    place, belief = Select([1] * cells), np.full(cells, 1 / cells)
    for step in range(30):
        place = Chain(place, lambda cell: Select(move[cell]))
        Chain(place, lambda cell: Flip(sees_door[cell])).condition(seen := step % cells in doors)
        belief = belief @ move * (sees_door if seen else 1 - sees_door)
    post = ppl.smc(place, particles=10_000, seed=1)
    for cell, p in enumerate(belief / belief.sum()):
        error = math.sqrt(p * (1 - p) / post.effective_draws)
        assert post.prob(place, cell) == pytest.approx(p, abs=4.5 * error + 1e-3)
    has_evidence(post, math.log(belief.sum()))
    assert post.converged and len(post.stage_ess) == 30


def random_walk(steps, drift=None):
    """States, and the joint normal of (drift, states, data) that they follow."""
    data = np.random.default_rng(0).normal(np.arange(steps) * 0.5, 1)
    states = []
    for y in data:
        states.append(Normal((states[-1] if states else 0) + (0 if drift is None else drift), 1))
        Normal(states[-1], 1).condition(y)
    t = np.arange(1.0, steps + 1)
    prior = np.minimum.outer(t, t) + (drift is not None) * np.outer(t, t)
    noisy = prior + np.eye(steps)
    gain = np.linalg.solve(noisy, data)
    evidence = stats.multivariate_normal(np.zeros(steps), noisy).logpdf(data)
    return states, prior @ gain, evidence, (t @ gain, 1 - t @ np.linalg.solve(noisy, t))


def test_a_filter_matches_kalmans_and_copies_no_history(monkeypatch):
    states, means, evidence, _ = random_walk(100)
    copies = []
    take = store.take
    monkeypatch.setattr(store, "take", lambda *args: copies.append(1) or take(*args))
    post = ppl.smc(states[-1], particles=10_000, seed=1)
    close(post, states[-1], means[-1])
    has_evidence(post, evidence)
    assert len(copies) <= 100 and "moved" not in post.plan[0].reason


def test_a_collapsed_past_is_not_trusted():
    states, *_ = random_walk(200)
    post = ppl.smc(first=states[0], last=states[-1], particles=3000, seed=1)
    assert not post.converged and post.verdict.worst == "first"
    assert post.effective_draws < 200


def test_the_errors_that_a_filter_states_are_its_real_ones():
    states, means, evidence, _ = random_walk(20)
    posts = [ppl.smc(states[10], particles=2000, seed=seed) for seed in range(60)]
    of_evidence = [(p.log_evidence - evidence) / p.log_evidence_error for p in posts]
    of_mean = [
        (p.mean(states[10]) - means[10]) / p.std(states[10]) * p.effective_draws**0.5 for p in posts
    ]
    for scores in (of_evidence, of_mean):
        assert 0.55 < np.sqrt(np.mean(np.square(scores))) < 1.4


def test_a_parameter_is_kept_alive_by_moves():
    drift = Normal(0, 1)
    _, _, evidence, (mean, _) = random_walk(15, drift)
    post = ppl.smc(drift, seed=1)
    close(post, drift, mean)
    has_evidence(post, evidence)


def test_a_regression_is_tempered():
    rng = np.random.default_rng(0)
    x = np.c_[np.ones(200), rng.normal(50, 10, 200), rng.normal(size=200)]
    y = x @ [3, 0.5, -2] + rng.normal(size=200)
    beta = Normal(0, 100, shape=3)
    Normal(x @ beta, 1).condition(y)
    post = ppl.smc(beta, particles=2000, seed=1)
    close(post, beta, np.linalg.solve(x.T @ x + np.eye(3) / 1e4, x.T @ y))
    cov = 1e4 * x @ x.T + np.eye(200)
    has_evidence(post, -(y @ np.linalg.solve(cov, y) + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2)
    assert not ppl.smc(beta, particles=2000, moves=0, seed=1).converged


def test_moves_keep_to_supports():
    shares, rate = ppl.Dirichlet([1, 1, 1]), ppl.Gamma(1, 0.1)
    ppl.Multinomial(600, shares).condition([500, 99, 1])
    ppl.Poisson(rate).condition([0] * 49 + [1])
    post = ppl.smc(shares, rate, particles=2000, seed=1)
    close(post, shares, np.array([501, 100, 2]) / 603)
    close(post, rate, 2 / 50.1)


@pytest.mark.parametrize("engine", ["compiled", "objects"])
def test_a_program_is_suspended_at_each_piece_of_evidence(engine):
    @ppl.program
    def heads(left):
        coin = yield Flip(0.5)
        yield ppl.require(coin)
        return (yield heads(left - 1)) + 1 if left else 1

    run = heads(24)
    post = ppl.smc(
        run, particles=2000 if engine == "compiled" else 80, moves=0, engine=engine, seed=1
    )
    assert post.mean(run) == pytest.approx(25) and len(post.stage_ess) >= 25
    has_evidence(post, 25 * math.log(0.5))


@pytest.mark.parametrize("engine", ["compiled", "objects"])
def test_chains_under_evidence_and_of_any_length_are_suspended(engine):
    def steps(state, left):
        """A sensor reads True at each step. A run ends early by chance."""
        If(state, Flip(0.8), Flip(0.4)).condition(True)
        following = If(state, Flip(0.7), Flip(0.2))
        if not left:
            return following
        return Chain(Flip(0.9), following, lambda on, s: steps(s, left - 1) if on else Flip(0.0))

    last = Chain(Flip(0.5), lambda state: steps(state, 2))
    other = Chain(Flip(0.5), lambda state: steps(state, 1))
    If(last, Flip(0.9), Flip(0.3)).condition(True)
    truth = ppl.exact(last, other)
    post = ppl.smc(last, other, particles=1000, engine=engine, seed=1)
    assert len(post.stage_ess) >= 5
    has_evidence(post, truth.log_evidence)
    expected = [Expect(model, truth.prob(model)) for model in (last, other)]
    check(post, expected, ess=post.effective_draws, least_ess=100)


@pytest.mark.parametrize("engine", ["compiled", "objects"])
def test_a_program_with_continuous_draws_is_filtered(engine):
    @ppl.program
    def walk(data):
        x = 0.0
        for y in data:
            x = yield Normal(x, 1)
            yield Normal(float(repr(x)), 1).condition(y)  # no trace gets through this
        return x

    last = walk([1.0, 3.0])
    post = ppl.smc(last, particles=600, moves=0, engine=engine, seed=1)
    assert len(post.stage_ess) >= 2
    check(post, [Expect(last, 2.0)], ess=post.effective_draws, least_ess=80)
    has_evidence(post, stats.multivariate_normal([0, 0], [[2, 1], [1, 3]]).logpdf([1, 3]))


def test_a_sharp_stage_late_in_a_filter_is_tempered_without_its_past(monkeypatch):
    x, mean, variance, evidence = 0.0, 0.0, 0.0, 0.0
    for t in range(60):
        y, sd = math.sin(t), 0.001 if t in (30, 59) else 1
        Normal(x := Normal(x, 1), sd).condition(y)
        total = variance + 1 + sd**2
        evidence += stats.norm.logpdf(y, mean, math.sqrt(total))
        mean, variance = mean + (y - mean) * (variance + 1) / total, (variance + 1) * sd**2 / total
    runs, advance = [], moves.advance
    monkeypatch.setattr(moves, "advance", lambda world: runs.append(1) or advance(world))
    post = ppl.smc(x, particles=4000, seed=1)
    assert "tempered 2" in post.plan[0].reason and len(runs) < 100
    has_evidence(post, evidence)
    close(post, x, mean)


def test_a_chain_written_by_indexing_matches_its_exact_answer():
    rng = np.random.default_rng(0)
    move, sees = (ppl.Constant(rng.dirichlet(np.ones(n), 5)) for n in (5, 3))
    place = 0
    for seen in rng.integers(3, size=12).tolist():
        Select(sees[place := Select(move[place])]).condition(seen)
    post, truth = ppl.smc(place, particles=20_000, seed=1), ppl.exact(place)
    has_evidence(post, truth.log_evidence)
    close(post, place, truth.mean(place))


def test_like_results_of_a_chain_are_moved_as_one():
    rng = np.random.default_rng(0)
    move, sees = rng.dirichlet(np.ones(4), 4) * (1 - np.eye(4)), [0.01, 0.3, 0.6, 0.9]
    places = [Select([1] * 4)]
    for seen in [True, False, True]:
        places.append(Chain(places[-1], lambda cell: Select(move[cell])))
        Chain(places[-1], lambda cell: Flip(sees[cell])).condition(seen)
    population, truth = Population.of(*places, seed=1).complete(), ppl.exact(*places)
    assert population.move(6) > 0.1
    post = population.posterior()
    has_evidence(post, truth.log_evidence)
    check(post, [Expect(m, truth.mean(m)) for m in places], ess=post.effective_draws, least_ess=300)


def test_much_data_is_weighed_on_a_tape_as_by_the_walk(monkeypatch):
    rng = np.random.default_rng(0)
    design, beta = rng.normal(size=(300, 2)), Normal(0, 1, shape=2)
    (sd := Normal(1, 1)).condition(lambda v: v > 0.1)
    Normal(design @ beta, sd).condition(rng.normal(size=300))
    Flip(logit=design @ beta).condition(rng.random(300) < 0.5)
    ppl.Uniform(design @ beta - 6, 9).condition(rng.normal(size=300))

    def log_weights():
        return Population.of(beta, particles=2000, guide={}, seed=1).swarm().log_weights

    calls, run = [], wide.run_rows
    monkeypatch.setattr(wide, "run_rows", lambda *args: calls.append(1) or run(*args))
    taped = log_weights()
    monkeypatch.setattr(stages, "TAPED_CELLS", math.inf)
    assert len(calls) >= 3 and 0 < len(taped) < 2000
    np.testing.assert_allclose(taped, log_weights(), rtol=1e-9)


def test_blocks_compose_into_a_new_algorithm():
    a, b = Normal(0, 1), Normal(0, 1)
    Normal(a + b, 0.5).condition(2.25)
    population = sequential(Population.of(a, b, seed=1), moves=0)
    population.move(20, on=[a])
    post = population.posterior()
    assert len(np.unique(post.draws(a))) > 3500 > len(np.unique(post.draws(b)))
    check(post, [Expect(a, 1.0), Expect(b, 1.0)], ess=post.effective_draws)


@pytest.mark.parametrize("engine", ["compiled", "objects"])
def test_particle_independent_mh_is_exact_with_few_particles(engine):
    states, means, evidence, _ = random_walk(3)
    post = ppl.inference.pimh(*states, particles=4, engine=engine, draws=350, chains=2, seed=1)
    check(post, [Expect(state, mean) for state, mean in zip(states, means, strict=True)])
    assert abs(post.log_evidence - evidence) < 4.5 * post.log_evidence_error < 0.4


@pytest.mark.parametrize("engine", ["compiled", "objects"])
def test_particle_marginal_mh_is_exact_with_few_particles(engine):
    drift = Normal(0, 1)
    states, means, evidence, (mean, variance) = random_walk(2, drift)
    options = {"particles": 10, "engine": engine, "draws": 500, "warmup": 50, "chains": 2}
    post = ppl.inference.pmmh(drift, states[-1], parameters=[drift], seed=1, **options)
    expectations = [Expect(drift, mean), Expect(drift, variance, square_about(mean))]
    check(post, [*expectations, Expect(states[-1], means[-1])], least_ess=50)
    assert abs(post.log_evidence - evidence) < 4.5 * post.log_evidence_error < 0.5


def test_particle_marginal_mh_gives_the_evidence_of_a_positive_parameter():
    ppl.Poisson(rate := ppl.Gamma(2, 1)).condition(5)
    post = ppl.inference.pmmh(rate, parameters=rate, particles=1, draws=500, warmup=100, seed=1)
    check(post, [Expect(rate, 3.5)])
    assert abs(post.log_evidence - math.log(6 / 128)) < 4.5 * post.log_evidence_error < 0.2


@pytest.mark.parametrize("engine", ["compiled", "objects"])
def test_a_population_shows_its_values_between_stages(engine):
    Normal(first := Normal(0, 1), 1).condition(2)
    Normal(last := Normal(first, 1, name="last"), 1).condition(9)
    population = Population.of(last, particles=1000, engine=engine, guide={}, seed=1)
    population.advance()
    mean = population.values(first) @ population.weights
    assert mean == pytest.approx(1, abs=4.5 * math.sqrt(0.5 / population.ess))
    with pytest.raises(ppl.BadValue, match="value of last yet"):
        population.values(last)
    with pytest.raises(ppl.BadValue, match="no part of this model"):
        population.move(on=Normal(0, 1))
    assert 0 < population.move(1, on=first) < 1


def test_parameters_may_be_positive_or_discrete():
    rate, busy = ppl.Gamma(2, 1), Flip(0.5)
    ppl.Poisson(rate).condition(5), If(busy, Flip(0.9), Flip(0.3)).condition(True)
    options = {"particles": 1, "draws": 900, "warmup": 100, "seed": 1}
    post = ppl.inference.pmmh(rate, busy, parameters=[rate, busy], **options)
    check(post, [Expect(rate, 3.5), Expect(busy, 0.75)])


@pytest.mark.parametrize("rows", [50, 80])  # the larger runs in chunks
def test_tempering_finds_the_neck_of_a_regressions_funnel(rows):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(rows, 6))
    y = design @ rng.normal(size=6) + rng.normal(size=rows)
    sd = ppl.HalfNormal(5)
    Normal(design @ Normal(0, 10, shape=6), sd).condition(y)
    spreads, axes = np.linalg.eigh(100 * design @ design.T)
    grid = np.linspace(0.3, 3, 1001)
    logs = stats.norm.logpdf(y @ axes, 0, np.sqrt(spreads + grid[:, None] ** 2)).sum(axis=1)
    weights = np.exp(logs) * stats.halfnorm.pdf(grid, scale=5) * (grid[1] - grid[0])
    post = ppl.smc(sd, seed=1)
    close(post, sd, weights @ grid / weights.sum())
    assert abs(post.log_evidence - np.log(weights.sum())) < 4.5 * post.log_evidence_error


def test_a_move_may_lead_out_of_a_branch_that_every_particle_was_in():
    shifted = Flip(0.5)
    Normal(If(shifted, Normal(3, 1), 0.0), 1).condition(3.7)
    odds = stats.norm.pdf(3.7, 0, 1) / stats.norm.pdf(3.7, 3, math.sqrt(2))
    left = 0
    for seed in range(40):
        population = Population.of(shifted, particles=100, seed=seed)
        population.advance()
        population.move(20)
        left += np.count_nonzero(~population.values(shifted))
    expected = 4000 * odds / (1 + odds)
    assert abs(left - expected) < 4.5 * math.sqrt(expected)


def test_a_stray_reading_in_a_long_filter_costs_few_moves():
    x, mean, variance, truth = 0.0, 0.0, 0.0, 0.0
    for t in range(30):
        x, sd = Normal(0.5 * x, 1), 0.004 if t == 15 else 1
        Normal(x, sd).condition(0.3)
        mean, variance = mean / 2, variance / 4 + 1
        truth += stats.norm.logpdf(0.3, mean, math.sqrt(variance + sd**2))
        gain = variance / (variance + sd**2)
        mean, variance = mean + gain * (0.3 - mean), (1 - gain) * variance
    population = sequential(Population.of(x, particles=4000, seed=1))
    assert population.tempered == 1 and population.moved <= 2 and not population.lingers
    has_evidence(population.posterior(), truth)


@pytest.mark.parametrize(
    ("step", "readings", "trusted"),
    [
        (1.0, [0.0] * 20 + [30.0] + [0.0] * 20, False),
        (0.1, [0.0] * 40 + [5.0] * 30, False),
        (1.0, [0.0, 2.0] * 600, True),
    ],
    ids=["outlier", "shift", "long"],
)
def test_a_filter_whose_past_was_ill_placed_is_not_trusted(step, readings, trusted):
    x = 0.0
    for y in readings:
        Normal(x := Normal(x, step), 1).condition(y)
    post = ppl.smc(x, particles=4000 if step == 1 else 50_000, seed=1)
    assert post.converged == trusted
    assert trusted or "unexpected" in post.verdict.text


def test_no_peak_is_sought_in_a_random_walk(monkeypatch):
    monkeypatch.setattr(scouts, "_peak", lambda *args: pytest.fail("it costs seconds"))
    x = 0.0
    for t in range(40):
        Normal(x := Normal(x, 0.1), 1).condition((-1) ** t)
    assert ppl.smc(x, seed=1).converged


@pytest.mark.parametrize("by_chain", [False, True])
def test_a_hop_makes_the_draws_that_the_walk_would(monkeypatch, by_chain):
    moves, means = np.array([[8, 2, 0], [1, 6, 3], [3, 0, 7]]), np.array([-1.0, 0.0, 2.0])
    state = Select(moves[1])
    for y in np.sin(np.arange(12.0)).tolist():
        if by_chain:
            state = Chain(state, lambda k: Select(moves[k]))
            Chain(state, lambda k: Normal(means[k], 1 + k)).condition(y)
        else:
            state = Select(ppl.Constant(moves)[state])
            Normal(ppl.Constant(means)[state], 1 + state).condition(y)
    hops, hop = [], stages.run_hop
    monkeypatch.setattr(stages, "run_hop", lambda *args: hops.append(hop(*args)) or hops[-1])
    quick = ppl.smc(state, particles=2000, seed=1)
    monkeypatch.setattr(stages, "run_hop", lambda *args: False)
    assert ppl.smc(state, particles=2000, seed=1).log_evidence == pytest.approx(quick.log_evidence)
    assert sum(hops) >= 6
    has_evidence(quick, ppl.exact(state).log_evidence)


@pytest.mark.parametrize(("engine", "size"), [("compiled", 6000), ("objects", 150)])
def test_a_state_from_before_a_bottleneck_counts_only_its_ancestors(engine, size):
    coins, x = [], 0.0
    for y in [0.3, -0.2, 2.9, 5.1, 4.6, 4.9, 1.0, 1.2, 1.1, 0.9]:
        coins.append(jumps := ppl.Flip(0.2))
        x = ppl.Normal(x, ppl.If(jumps, 2.0, 0.2))
        ppl.Normal(x, 0.5).condition(y)
    posts = [ppl.smc(coins[4], particles=size, moves=0, engine=engine, seed=s) for s in range(12)]
    means = np.array([post.mean(coins[4]) for post in posts])
    claimed = np.mean([post.std(coins[4]) ** 2 / post.effective_draws for post in posts])
    assert means.var(ddof=1) < 3 * claimed
