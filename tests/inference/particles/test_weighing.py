"""What evidence means to the vectorised forward sampler."""

import itertools
import math
from concurrent.futures import CancelledError, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import Apply, Chain, Dist, Flip, If, Normal, Uniform
from ppl.inference.particles import runs
from ppl.inference.particles.watch import Watch
from ppl.inference.progress import Progress


def close(post, model, mean):
    error = post.std(model) / math.sqrt(post.effective_draws)
    assert post.converged
    assert np.all(abs(post.mean(model) - mean) <= 4.5 * error + 1e-9)


def has_evidence(post, truth):
    assert abs(post.log_evidence - truth) <= 4.5 * post.log_evidence_error + 1e-9


def weigh(*models, **options):
    return ppl.importance(*models, seed=1, **options)


SEEN_AS_TWO = stats.norm(0, math.sqrt(2)).logpdf(2)


@pytest.mark.parametrize(
    ("observe", "log_slope"),
    [
        (lambda m: (m + Normal(0, 1)).condition(2), 0),
        (lambda m: (Normal(0, 1) + m).condition(2), 0),
        (lambda m: (3 * Normal(m, 1) - 1).condition(5), -math.log(3)),
        (lambda m: np.exp(Normal(m, 1)).condition(math.exp(2)), -2),
        (lambda m: Apply(Normal(m, 1), lambda v: math.exp(v)).condition(math.exp(2)), -2),
        (lambda m: Chain(m, lambda v: v + 2 * Normal(0, 0.5)).condition(2), 0),
        (lambda m: If(Flip(0.5), Normal(m, 1), m - Normal(0, 1)).condition(2), 0),
        (lambda m: ppl.Pair(Normal(m, 1), Flip(0.5)).condition((2.0, True)), -math.log(2)),
        (lambda m: Normal(m, 1).condition([2, math.nan]), 0),
        (lambda m: (m + Normal(0, 1, shape=2)).condition([None, 2]), 0),
        (lambda m: Normal(m, 1, shape=3)[1].condition(2), 0),
    ],
)
def test_observations_reach_a_density(observe, log_slope):
    m = Normal(0, 1)
    observe(m)
    post = weigh(m)
    close(post, m, 1)
    has_evidence(post, SEEN_AS_TWO + log_slope)


def test_entries_of_one_array_are_observed_one_by_one():
    m = Normal(0, 1)
    y = Normal(m, 1, shape=3)
    y[0].condition(1), y[2].condition(3)
    close(weigh(m), m, 4 / 3)


def test_the_jacobian_may_be_random():
    wide = Flip(0.5)
    (If(wide, 3.0, 1.0) * Normal(0, 1)).condition(0.0)
    close(weigh(wide), wide, 0.25)


def test_an_observation_comes_before_what_uses_it():
    noise = Normal(0, 1)
    m = Normal(0, 1)
    Normal(noise + m, 1).condition(3)
    (2 * noise).condition(2)
    close(weigh(m), m, 1)


def test_a_density_that_cannot_be_found_is_refused():
    x = Normal(0, 1)
    Dist((1, np.sin(x).named("wave")), (1, Normal(0, 1))).condition(0.5)
    with pytest.raises(ppl.Unsupported, match="wave"):
        weigh(x)


def test_a_function_may_have_a_point_mass():
    x = Normal(0, 1)
    np.maximum(x, 0).condition(0)
    close(weigh(x), x, -math.sqrt(2 / math.pi))


@pytest.mark.parametrize("method", [ppl.importance, ppl.smc])
def test_point_masses_are_counted_over_all_the_evidence(method):
    first = Flip(0.5)
    If(first, 1.0, Normal(1, 1e-9)).condition(1.0)
    If(first, Normal(2, 1e-9), 2.0).condition(2.0)
    close(method(first, seed=1), first, 0.5)


def test_a_rare_point_mass_still_outweighs_a_density():
    rare = Flip(1e-9)
    If(rare, 4.0, Normal(4, 1)).condition(4.0)
    post = weigh(rare)
    assert post.prob(rare) == 1
    has_evidence(post, math.log(1e-9))


def test_a_point_mass_that_other_evidence_rules_out_does_not_count():
    atom, m = Flip(0.5), Normal(0, 1)
    If(atom, 2.0, Normal(m, 1)).condition(2.0)
    If(atom, Flip(0.0), Flip(1.0)).condition(True)
    post = weigh(m)
    close(post, m, 1)
    has_evidence(post, SEEN_AS_TWO - math.log(2))


def test_rare_evidence_is_passed_down():
    a, b, x = Flip(1e-7), Flip(1e-6), Normal(0, 1)
    (a & b & (x > 7)).condition(True)
    post = weigh(x)
    close(post, x, stats.truncnorm(7, np.inf).mean())
    has_evidence(post, math.log(1e-13) + stats.norm.logsf(7))


def test_missing_entries_of_a_vector_are_drawn_given_the_rest():
    y = ppl.MultivariateNormal([0, 0], [[1, 0.8], [0.8, 1]])
    y.condition([1, None])
    close(weigh(y, draws=1500), y, [1, 0.8])


def test_inactive_branches_never_raise():
    n = ppl.DiscreteUniform(0, 2)
    x = If(n > 0, Normal(1 / n, n), 0.0)
    close(weigh(x), x, 0.5)
    close(ppl.forward(x, seed=1), x, 0.5)


def test_an_error_counts_only_where_the_evidence_allows_it():
    x = Normal(0, 1)
    Normal(0, x, name="spread").constrain(lambda _: 1.0)
    with pytest.raises(ppl.BadValue, match=r"spread: sd must be positive.* -"):
        weigh(x)
    x.constrain(lambda v: float(v > 0))
    close(weigh(x), x, math.sqrt(2 / math.pi))


@pytest.mark.parametrize("f", [lambda v: v, lambda v: math.log(v) ** 2, lambda v: math.inf])
def test_a_bad_constraint_names_its_model(f):
    x = Normal(0, 1, name="x")
    x.constrain(f)
    with pytest.raises(ppl.BadValue, match="on x"):
        weigh(x)


def test_overflow_loses_particles_and_is_counted():
    x = ppl.Cauchy(0, 5)
    Normal(0, np.exp(x)).condition(1.0)
    assert "overflowed" in " ".join(weigh(x).notes)


def test_impossible_evidence_is_called_so_only_when_proved():
    a, b = Flip(0.5), Flip(0.5)
    seen = [a.condition(False), b.condition(False), (a | b).condition(True)]
    with pytest.raises(ppl.ImpossibleEvidence) as caught:
        ppl.smc(a)
    assert list(caught.value.conflict) == seen
    x = Normal(0, 1)
    x.condition(lambda v: math.floor(v) == 3000)
    with pytest.raises(ppl.SearchExhausted, match="rare or impossible"):
        weigh(x, draws=1000)


def test_an_endless_recursion_is_refused():
    def forever():
        return Chain(Flip(0.5), lambda _: forever())

    with pytest.raises(ppl.LimitExceeded, match="recurses"):
        ppl.forward(forever(), draws=10)


def test_a_trace_that_does_not_hold_is_dropped():
    def jump(v):
        return v + (100 if type(v) is float and v > 2.5 else 0)

    y = Apply(Normal(0, 1), jump)
    assert ppl.forward(y, seed=1).draws(y).max() > 100


def test_a_lazy_attribute_that_a_run_meets_brings_its_evidence():
    class Sensor:
        def __init__(self):
            self.level = Normal(0, 1)

        @ppl.lazy
        def reading(self):
            Normal(self.level, 1).condition(2)
            return self.level

    sensor = Sensor()
    x = Chain(Uniform(0, 1), lambda u: sensor.reading if f"{u:.2f}" == "0.99" else 0.0)
    close(weigh(x, sensor.level), sensor.level, 1)


def test_a_class_with_its_own_values_runs_on_the_objects():
    class Die(ppl.Model):
        def init_rand(self, rng):
            return int(rng.integers(1, 7))

        def density_rand(self, rand):
            return 1 / 6

    die = Die(name="die")
    close(ppl.forward(die, seed=1), die, 3.5)
    die.condition(lambda face: face > 2)
    post = weigh(die)
    close(post, die, 4.5)
    assert post.plan[0].engine == "objects" and "die" in post.plan[0].reason


def test_the_prior_ignores_evidence_and_keeps_interventions():
    @ppl.program
    def picky():
        heads = yield Flip(0.25)
        yield ppl.require(heads)
        return heads

    cause = Normal(0, 1)
    effect, coin = Normal(cause, 1), picky()
    effect.condition(9), cause.intervene(5)
    post = ppl.forward(effect, coin, seed=1)
    close(post, effect, 5), close(post, coin, 0.25)
    assert [used.text.startswith("do(") for used in post.evidence] == [True]


def test_a_long_chain_needs_no_recursion():
    x = Flip(0.5)
    for _ in range(3000):
        x = x ^ Flip(0.01)
    close(ppl.forward(x, draws=1000, seed=1), x, 0.5)


def test_unreported_models_are_recovered_for_a_prediction():
    m = Normal(0, 1)
    for _ in range(70):
        Normal(m, 8).condition(1.0)
    shifted = Normal(m, 1)
    post = weigh(shifted)
    assert post.predict(Normal(m, 1e-3)).mean() == pytest.approx(70 / 134, abs=0.08)


@pytest.mark.parametrize("method", [ppl.importance, ppl.smc])
def test_one_seed_gives_the_same_draws_on_any_executor(method):
    class Thing:
        pass

    x, thing = Normal(0, 1), Dist((1, Thing()), (1, Thing()))
    Normal(2 * x, 1).condition(1.0), x.constrain(lambda v: 1 + v * v)
    options = {"draws": 70_000} if method is ppl.importance else {"particles": 500, "runs": 3}
    alone = method(x, thing, seed=4, **options)
    for pool in [ThreadPoolExecutor(2), ProcessPoolExecutor(1, get_context("spawn"))]:
        with pool:
            shared = method(x, thing, seed=4, executor=pool, **options)
        assert (shared.draws(x) == alone.draws(x)).all()
        assert (shared.draws(thing) == alone.draws(thing)).all()
        assert shared.log_evidence == alone.log_evidence


def interrupt_at(monkeypatch, job):
    """Press Ctrl-C as the population of this number starts."""
    run, jobs = runs._run, itertools.count()

    def interrupted(*args):
        if next(jobs) == job:
            raise KeyboardInterrupt
        return run(*args)

    monkeypatch.setattr(runs, "_run", interrupted)


@pytest.mark.parametrize(
    ("call", "kept"),
    [
        (lambda x: ppl.importance(x, seed=1), 4000),  # the size before
        (lambda x: ppl.importance(x, draws=3 * 2**16, seed=1), 2**16),
        (lambda x: ppl.smc(x, particles=500, runs=3, seed=1), 500),
    ],
)
def test_an_interrupted_run_returns_what_has_finished(monkeypatch, call, kept):
    interrupt_at(monkeypatch, 1)
    Normal(x := Normal(0, 1), 0.01).condition(0)
    post = call(x)
    assert post.partial and str(post.verdict).startswith("partial")
    assert post.trace.draws == kept
    assert abs(post.log_evidence - stats.norm.logpdf(0)) < 4.5 * post.log_evidence_error


def test_an_interrupted_run_with_nothing_finished_raises(monkeypatch):
    interrupt_at(monkeypatch, 0)
    with pytest.raises(KeyboardInterrupt):
        ppl.smc(Normal(0, 1))


@pytest.mark.parametrize("method", [ppl.importance, ppl.smc])
def test_progress_is_shown_when_asked_for(method, capsys):
    Normal(x := Normal(0, 1), 1).condition(0)
    method(x, seed=1, progress=False)
    assert not capsys.readouterr().err
    method(x, seed=1, progress=True)
    assert "particles/s" in capsys.readouterr().err


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ppl.forward(x, draws=0),
        lambda x: ppl.importance(x, draws=2.5),
        lambda x: ppl.smc(x, particles="many"),
        lambda x: ppl.smc(x, moves=-1),
        lambda x: ppl.smc(x, engine="gpu"),
        lambda x: ppl.smc(x, particles=10**12),
        lambda x: ppl.importance(x, draws=10**14),
        lambda x: ppl.importance(ppl.Flat()),
    ],
)
def test_bad_requests_are_refused(call):
    with pytest.raises(ppl.ModelError):
        call(Normal(0, 1))


@pytest.mark.parametrize("engine", ["compiled", "objects"])
def test_a_stopped_run_ends_a_job_in_the_middle_of_its_moves(engine):
    Normal(x := Normal(0, 1), 1).condition(0)
    watch, setup = Watch(Progress(False), [20]), runs.Setup(runs.Problem.of([x]), engine=engine)
    population = runs.Population(setup, 20, np.random.default_rng(0), pulse=watch.pulse)
    population.advance()
    watch.stopped = True
    with pytest.raises(CancelledError):
        population.move()


def test_an_observed_sum_of_counts_is_passed_down():
    (ppl.Poisson(4) + (first := ppl.Poisson(3)) + (last := ppl.Poisson(1)) - 2).condition(18)
    post = weigh(first, last)
    has_evidence(post, stats.poisson.logpmf(20, 8))
    assert post.mean(first) == pytest.approx(7.5, abs=0.4) and post.draws(last).dtype.kind == "i"


def test_whole_numbers_past_numpys_range_stay_exact():
    sevenfold = math.prod(ppl.DiscreteUniform(90, 99) for _ in range(12)) % 7 == 0
    close(weigh(sevenfold), sevenfold, 1 - 0.8**12)
