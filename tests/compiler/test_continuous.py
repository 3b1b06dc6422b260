"""Continuous programs, against the distributions' own densities and closed forms."""

import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import ppl
from ppl import Apply, Between, Chain, Exponential, Flip, HalfNormal, If, Normal, Poisson, Uniform
from ppl.compiler import batching
from tests.compiler.programs import density, integrate, lowered, slopes, values

REAL = [
    lambda a, b: a + b,
    lambda a, b: a * np.tanh(b),
    lambda a, b: np.sin(a) - 2,
    lambda a, b: np.maximum(a, b) / 2,
    lambda a, b: Apply(a, b, lambda x, y: x if x > y else math.atan(y)),
    lambda a, b: np.stack([a, b]) @ np.array([0.3, -0.2]),
]
FAMILIES = [
    lambda m, s: Normal(m, s),
    lambda m, s: ppl.StudentT(3, m, s),
    lambda m, s: ppl.Gamma(s + 1, s),
    lambda m, s: ppl.Beta(s, 2),
    lambda m, s: Uniform(m, m + s),
    lambda m, s: ppl.LogNormal(np.tanh(m), 0.5),
    lambda m, s: ppl.Truncated(Normal(m, s), low=m - 1),
    lambda m, s: ppl.Truncated(Normal(0, s), high=m),
    lambda m, s: ppl.HalfCauchy(s),
    lambda m, s: ppl.Mixture([1, s], [Normal(m, 1), ppl.Laplace(0, s)]),
]


def value_of(model, known):
    if model not in known:
        known[model] = model.compute_value(None, *[value_of(arg, known) for arg in model.args])
    return known[model]


@given(st.integers(0, 10**6), st.booleans())
def test_random_models_have_their_own_density_and_gradient(seed, centred):
    rng = np.random.default_rng(seed)
    with ppl.Universe():
        latents, known = [Normal(0, 1)], {}

        def real():
            return REAL[rng.integers(len(REAL))](
                *[latents[i] for i in rng.integers(len(latents), size=2)]
            )

        for _ in range(4):
            latents.append(
                FAMILIES[rng.integers(len(FAMILIES))](real(), 0.5 + special.expit(real()))
            )
        for _ in range(3):
            known[seen := Normal(real(), np.exp(np.tanh(real())))] = rng.normal()
            known[count := Poisson(1 + real() ** 2)] = int(rng.integers(4))
            seen.condition(known[seen]), count.condition(known[count])
        program = lowered(*latents, centred=centred)
    q = rng.normal(size=5)

    def place(q):
        return np.array([values(program, latent, q)[0] for latent in latents])

    known.update(zip(latents, place(q).tolist(), strict=True))
    own = sum(
        m.log_density_rand(x, *[value_of(a, known) for a in m.args]) for m, x in [*known.items()]
    )
    lp, slope = density(program, q)
    assert lp == pytest.approx(own + np.linalg.slogdet(slopes(place, q))[1], abs=1e-5)
    assert slope == pytest.approx(slopes(lambda q: density(program, q)[0], q), rel=1e-4, abs=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ppl.Dirichlet([2.0, 3.0, 4.0]),
        lambda: ppl.Ordered(Normal(0, 1, shape=2)),
        lambda: ppl.Ordered(ppl.Gamma(5, 3, shape=2)),
        lambda: ppl.Ordered(ppl.Beta(3, 4, shape=2)),
        lambda: ppl.LKJCholesky(2, 3),
        lambda: ppl.MultivariateNormal([0, 1], [[1, 0.5], [0.5, 1]]),
    ],
)
def test_each_vector_prior_integrates_to_one(make):
    assert integrate(lowered(make()), points=81)[0] == pytest.approx(1, abs=5e-3)


def test_the_jacobian_of_a_cholesky_factor():
    factor = ppl.LKJCholesky(4, 2)
    program, q = lowered(factor), np.random.default_rng(0).normal(size=6)
    moves = slopes(lambda q: values(program, factor, q)[0][np.tril_indices(4, -1)], q)
    own = factor.log_density_rand(values(program, factor, q)[0], 2)
    assert density(program, q)[0] == pytest.approx(own + np.linalg.slogdet(moves)[1])


def test_an_uncentred_normal_vector_has_the_same_evidence():
    def build():
        scale = ppl.LogNormal(0, 0.3)
        x = ppl.MultivariateNormal([1.0], scale * np.eye(1))
        Normal(x[0], 1).condition(0.3)
        return x

    x = build()
    forms = [integrate(lowered(x, centred=c), x, points=81, reach=6) for c in (True, False)]
    assert lowered(x).funnels[0] is x
    assert np.hstack(forms[0]) == pytest.approx(np.hstack(forms[1]), abs=1e-4)


@pytest.mark.parametrize(
    "observe, likelihood",
    [
        (lambda m: (m + Normal(0, 2)).condition(1.5), lambda m: stats.norm.pdf(1.5, m, 2)),
        (lambda m: (Normal(0, 1) * 2 + m).condition(1.5), lambda m: stats.norm.pdf(1.5, m, 2)),
        (
            lambda m: np.exp(Normal(m, 1)).condition(2),
            lambda m: stats.lognorm.pdf(2, 1, 0, np.exp(m)),
        ),
        (
            lambda m: (np.exp(m) * Exponential(1)).condition(2),
            lambda m: stats.expon.pdf(2, 0, np.exp(m)),
        ),
        (
            lambda m: Apply(Normal(m, 1), lambda x: 3 * x - 1).condition(2),
            lambda m: stats.norm.pdf(1, m) / 3,
        ),
        (
            lambda m: (m + 2 * Normal(0, 1, shape=2)).condition([1, 2]),
            lambda m: stats.norm.pdf(1, m, 2) * stats.norm.pdf(2, m, 2),
        ),
        (
            lambda m: ppl.Pair(Normal(m, 1), Flip(0.3)).condition((1, True)),
            lambda m: 0.3 * stats.norm.pdf(1, m),
        ),
        (
            lambda m: If(Flip(0.3), 4.0, Normal(m, 1)).condition(1),
            lambda m: 0.7 * stats.norm.pdf(1, m),
        ),
        (
            lambda m: ppl.Dist((1, 0), (3, Poisson(np.exp(m)))).condition(0),
            lambda m: 0.25 + 0.75 * np.exp(-np.exp(m)),
        ),
        (
            lambda m: Normal(m, 1).condition([1, None, 3]),
            lambda m: stats.norm.pdf(1, m) * stats.norm.pdf(3, m),
        ),
        (
            lambda m: ppl.MultivariateNormal([m, m], [[2, 1], [1, 2]]).condition([1, None]),
            lambda m: stats.norm.pdf(1, m, 2**0.5),
        ),
        (lambda m: If(Flip(logit=m), 4.0, Normal(4, 1)).condition(4.0), special.expit),
        (
            lambda m: (m + 2 * Normal(0, 1, shape=2)).condition([1, None]),
            lambda m: stats.norm.pdf(1, m, 2),
        ),
        (
            lambda m: Chain(m, lambda v: Normal(v, 1, shape=2)).condition([None, 1]),
            lambda m: stats.norm.pdf(1, m),
        ),
        (lambda m: Normal(m, 1, shape=3)[1].condition(2), lambda m: stats.norm.pdf(2, m)),
        (
            lambda m: If(
                Flip(0.3, shape=2), Normal(m, 1, shape=2), Normal(0, 1, shape=2)
            ).condition([1, 2]),
            lambda m: np.prod(0.3 * stats.norm.pdf([1, 2], m) + 0.7 * stats.norm.pdf([1, 2])),
        ),
        (lambda m: m.constrain(lambda x: 1 / (1 + x * x)), lambda m: 1 / (1 + m * m)),
        (lambda m: m.log_constrain(lambda x: -((x - 1) ** 2)), lambda m: np.exp(-((m - 1) ** 2))),
        (lambda m: Chain(m, lambda x: Flip(logit=x)).condition(True), special.expit),
    ],
)
def test_evidence_has_the_likelihood_of_the_observed_expression(observe, likelihood):
    m = Normal(0, 1)
    observe(m)
    program = lowered(m)
    assert program.dimension == 1 and program.rough is None
    for q in (-1.0, 0.4):
        assert density(program, [q])[0] == pytest.approx(np.log(stats.norm.pdf(q) * likelihood(q)))


def test_an_observed_sum_fixes_one_reported_term():
    a, b = Normal(0, 1), Normal(0, 2)
    (a + b).condition(1.0)
    assert integrate(lowered(a, b), a, b) == pytest.approx([stats.norm.pdf(1, 0, 5**0.5), 0.2, 0.8])


def test_a_shared_result_takes_the_data_only_while_it_is_chosen():
    coin, x = Flip(0.5), Normal(0, 1)
    If(coin, x, Normal(3, 1)).condition(1.0)
    program = lowered(coin, x)
    assert integrate(program)[0] == pytest.approx(stats.norm.pdf([1, 2]).mean())
    drawn = [values(program, model, np.full((200, 1), -2.0)) for model in (coin, x)]
    assert 0 < drawn[0].mean() < 1
    assert np.array_equal(drawn[1], np.where(drawn[0], 1.0, -2.0))


def test_a_missing_entry_that_is_reported_is_latent():
    m = Normal(0, 1)
    y = Normal(m, 1, shape=3)
    y.condition([1, np.nan, 3])
    _, mean, filled = integrate(lowered(m, y), m, y)
    assert [mean, *filled] == pytest.approx([4 / 3, 1, 4 / 3, 3])


@pytest.mark.parametrize(
    "confine",
    [
        lambda x: x.condition(Between(0.5, 2)),
        lambda x: ((x > 0.5) & (x < 2)).condition(True),
        lambda x: x.condition(lambda v: (v >= 0.5) & (v < 2)),
        lambda x: x.condition(ppl.AllOf([Between(high=2), lambda v: v > 0.5])),
        lambda x: ppl.Pair(x, 1).condition(ppl.PairCondition(Between(0.5, 2), 1)),
    ],
)
def test_an_interval_condition_is_a_bound_and_not_a_wall(confine):
    x = Normal(0, 1)
    confine(x)
    program = lowered(x)
    assert program.rough is None
    assert integrate(program, reach=20)[0] == pytest.approx(stats.norm.cdf(2) - stats.norm.cdf(0.5))


def test_a_bound_leaves_no_weight_where_it_misses_the_support():
    top = ppl.DiscreteUniform(1, 4)
    Uniform(0, top).condition(Between(2.5, 9))
    assert integrate(lowered(top), reach=20)[0] == pytest.approx((0.5 / 3 + 1.5 / 4) / 4)


def test_a_programs_requirement_is_a_bound():
    @ppl.program
    def positive():
        x = yield Normal(0, 1)
        yield ppl.require(x > 0)
        return x

    program = lowered(x := positive())
    assert program.rough is None
    assert integrate(program, x, reach=15) == pytest.approx([0.5, (2 / math.pi) ** 0.5], abs=1e-4)


def test_gaps_in_positive_data_are_no_walls():
    y = Exponential(1, shape=2)
    (2 * y).condition([3, None])
    program = lowered(y)
    assert program.rough is None
    assert np.hstack(integrate(program, y, reach=15)) == pytest.approx(
        [math.exp(-1.5) / 2, 1.5, 1], abs=1e-4
    )


def test_an_order_between_latents_is_a_bound():
    a, b = Normal(0, 1), Normal(0, 1)
    (b > a).condition(True)
    program = lowered(a, b)
    assert program.rough is None
    assert integrate(program, b, reach=12) == pytest.approx([0.5, math.pi**-0.5], abs=1e-4)


def test_jumps_and_walls_are_named():
    x = Normal(0, 1)
    step = np.floor(x)
    assert lowered(step).rough is None
    handle = Normal(step, 1).condition(1)
    assert lowered(x).rough is step
    handle.remove()
    (top := Uniform(0, HalfNormal(3))).condition(1)
    assert lowered(top).rough is top


def test_bad_parameters_in_an_inactive_branch_do_not_count():
    s = Normal(0, 1)
    y = If(s > 0, Normal(0, np.sqrt(s)), 0.0)
    program = lowered(y)
    lp, slope = density(program, [-1.0, 0.3])
    assert lp == pytest.approx(stats.norm.logpdf([-1, 0.3]).sum())
    assert slope == pytest.approx([1, -0.3])


@pytest.mark.parametrize(
    "use, words",
    [
        (lambda x: Normal(0, x, name="y").condition(1), "y: sd must be positive"),
        (lambda x: Flip(-2 * x, name="y").condition(True), "y: p must be between"),
        (lambda x: Normal(np.log(x).named("y"), 1).condition(1), "y gives NaN for -1"),
        (
            lambda x: If(x < 0, ppl.Constant(1) / ppl.Constant(0), x).log_constrain(lambda v: v),
            "ZeroDivisionError",
        ),
    ],
)
def test_a_nan_density_is_explained(use, words):
    x = Normal(0, 1)
    use(x)
    program = lowered(x)
    assert math.isnan(density(program, [-1.0])[0])
    with pytest.raises(ppl.BadValue, match=words):
        program.explain(np.array([-1.0]), None)


def test_overflow_is_not_blamed_on_the_model():
    scale = HalfNormal(1)
    Normal(0, scale).condition(1)
    assert lowered(scale).explain(np.array([-800.0]), None) is None


@pytest.mark.parametrize(
    "observe",
    [
        lambda x: np.maximum(x, Normal(0, 1)).condition(0.0),
        lambda x: (x * x).condition(1.0),
        lambda x: (Flip(0.5) * x).condition(0.0),
        lambda x: If(x > 0, x, 1.0).condition(1.0),
        lambda x: x.constrain(lambda v: len(str(v))),
    ],
)
def test_what_is_doubtful_is_refused(observe):
    x = Normal(0, 1)
    observe(x)
    with pytest.raises(ppl.Unsupported):
        lowered(x)


def test_a_function_that_cannot_be_traced_is_called_when_it_is_read():
    x = Normal(0, 1)
    text, pair = Apply(x, lambda v: f"{v:.1f}"), ppl.Pair(x, x > 0)
    program = lowered(text, pair)
    assert values(program, text, [[0.5], [-1]]).tolist() == ["0.5", "-1.0"]
    assert values(program, pair, [[0.5]]).tolist() == [(0.5, True)]


def test_a_trace_is_checked_where_it_is_read():
    x = Normal(0, 1)
    y = Apply(x, lambda v: 0.0 if type(v) is float and v > 50 else v)
    program = lowered(y)
    assert values(program, y, [[1.0]]) == [1.0]
    with pytest.raises(ppl.errors.Restart):
        values(program, y, [[1.0], [60.0], [2.0], [0.0]])


def test_a_large_trace_is_checked_ever_more_rarely():
    xs, calls = [Normal(0, 1) for _ in range(300)], []
    total = Apply(*xs, lambda *v: calls.append(1) or sum(v))
    program = lowered(total)
    calls.clear()
    for _ in range(100):
        values(program, total, np.zeros((1, 300)))
    assert 2 <= len(calls) <= 5


@pytest.fixture
def batches(monkeypatch):
    groups, run = [], batching.Evaluation._run
    monkeypatch.setattr(
        batching.Evaluation, "_run", lambda self, group: (groups.append(group), run(self, group))
    )
    return groups


def test_a_loop_of_observations_is_a_few_vector_calls(batches):
    rng = np.random.default_rng(0)
    X, y, group = rng.normal(size=(300, 3)), rng.normal(size=300), rng.integers(20, size=300)
    beta, sd = Normal(0, 1, shape=3), HalfNormal(1)
    levels = [Normal(0, 1) for _ in range(20)]
    for row, seen, g in zip(X, y, group, strict=True):
        Normal(levels[g] + row @ beta + beta[0] * row[1], sd).condition(seen)
    program, q = lowered(beta, sd, *levels), rng.normal(size=24)
    assert len(batches) < 20
    [b], [s] = values(program, beta, q), values(program, sd, q)
    a = np.array([values(program, level, q)[0] for level in levels])
    own = stats.norm.logpdf(y, a[group] + X @ b + b[0] * X[:, 1], s).sum()
    priors = stats.norm.logpdf([*b, *a]).sum() + stats.halfnorm.logpdf(s) + np.log(s)
    assert density(program, q)[0] == pytest.approx(own + priors)


def test_only_the_recurrence_of_a_loop_is_scalar(batches):
    y = np.random.default_rng(0).normal(size=100)
    mu, a, b = Normal(0, 1), Uniform(0, 1), Uniform(0, 1)
    variance = 1.0
    for before, now in pairwise(y):
        variance = 0.1 + a * (before - mu) ** 2 + b * variance
        Normal(mu, np.sqrt(variance)).condition(now)
    program = lowered(mu, a, b, jacobian=False)
    assert len(batches) < 2 * len(y) + 25
    own, variance = stats.norm.logpdf(0), 1.0
    for before, now in pairwise(y):
        variance = 0.1 + 0.5 * before**2 + 0.5 * variance
        own += stats.norm.logpdf(now, 0, variance**0.5)
    assert density(program, np.zeros(3))[0] == pytest.approx(own)


@pytest.mark.parametrize("sd", [lambda t: t**-0.5, lambda t: np.logaddexp(0, t - 1)])
def test_a_scale_made_from_a_precision_makes_a_funnel(sd):
    x = Normal(0, sd(ppl.Gamma(1, 1)))
    assert [model is x for model in lowered(x).funnels] == [True]
