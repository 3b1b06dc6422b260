"""The optimiser changes no answer, and shrinks the tapes that it should."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from ppl import Dual
from ppl.compiler.tape import Builder
from ppl.compiler.tape.code import Op, Section
from tests.tapes import differences, instructions, run

N = 600
rng = np.random.default_rng(0)
X, Y, NOISE = rng.normal(3, size=(N, 3)), rng.normal(size=N), rng.uniform(0.5, 2, N)
GROUP, OTHER, SEEN = rng.integers(0, 9, N), rng.integers(0, 4, N), rng.random(N) < 0.8
GROUP[:2] = 9, 11  # Two groups of one, and an empty one.


def normal(x, mean, sd):
    return -0.5 * np.square((x - mean) / sd) - np.log(sd) - 0.9


def build(f, dimension, **options):
    b = Builder()
    terms = f(b.position(dimension))
    return b.finish(terms if isinstance(terms, list) else [terms], **options)


def check(f, dimension=32):
    """The optimised tape, once it has matched the plain one."""
    q = np.random.default_rng(1).normal(size=dimension) / 2
    tape = build(f, dimension)
    value, slope, _ = run(tape, q)
    plain_value, plain_slope, _ = run(build(f, dimension, optimise=False), q)
    assert value == pytest.approx(plain_value, rel=1e-12)
    np.testing.assert_allclose(slope, plain_slope, rtol=1e-9, atol=1e-9)
    return tape


def rows(tape):
    return instructions(tape, Section.GRADIENT)


REGRESSIONS = {
    "mean": lambda q: normal(Y, q[0], np.exp(q[1])),
    "matrix": lambda q: normal(Y, q[0] + X @ q[1:4], np.exp(q[4])),
    "columns": lambda q: normal(Y, q[0] + q[1] * X[:, 0] - X[:, 1] * q[2] / 3, 1 + q[3] ** 2),
    "collinear": lambda q: normal(Y, X[:, [0, 0, 1]] @ q[:3] + q[3] + q[4], 2.0),
    "known noise": lambda q: normal(Y, q[5] * (X @ q[:3]), NOISE),
    "groups": lambda q: normal(Y, (q[0] + q[1] * q[2:14])[GROUP] + q[14] * X[:, 0], np.exp(q[15])),
    "groups alone": lambda q: normal(Y, q[:12][GROUP], 1.5),
    "slopes": lambda q: normal(Y, q[:12][GROUP] + q[30] * q[12:24][GROUP] * 2 + q[31], NOISE),
    "varying slopes": lambda q: normal(Y, q[:12][GROUP] + q[12:24][GROUP] * X[:, 0], 1.0),
    "crossed": lambda q: normal(Y, q[:12][GROUP] + q[12:16][OTHER] + X @ q[16:19], 1.0),
    "missing": lambda q: np.where(SEEN, normal(np.where(SEEN, Y, np.nan), X @ q[:3], 2.0), 0),
    "picked": lambda q: normal(np.where(SEEN, Y, np.nan), X @ q[:3], np.exp(q[3]))[SEEN],
    "branch": lambda q: np.where(q[4] < 9, normal(Y, X @ q[:3], np.exp(q[3])), -np.inf),
    "counts": lambda q: special.betaln(OTHER + 1, np.exp(q[0])) - np.sin(q[1:3][1 * SEEN] * OTHER),
    "vectors": lambda q: np.linalg.solve(q[:9].reshape(3, 3), (X - q[9:12]).T) ** 2,
    "centred": lambda q: np.linalg.solve(np.linalg.cholesky(np.diag(q[:3] ** 2) + 1), X.T) ** 2,
    "loop": lambda q: [
        normal(y, q[0] + q[1] * x, np.exp(q[2])) for x, y in zip(X[:, 0], Y, strict=True)
    ],
}


@pytest.mark.parametrize("name", REGRESSIONS)
def test_regressions_cost_nothing_per_row(name):
    code = rows(check(REGRESSIONS[name]))
    assert len(code) < 70 and abs(code[:, 1]).max() < 40


def test_reduction_is_accurate_far_from_the_origin():
    x = 1e8 + X[:, 0]
    y = 3 * x + 1e-3 * Y
    value = run(build(lambda q: (y - q[0] * x - q[1]) ** 2, 2), [3.0, 0.0])[0]
    assert value == pytest.approx(np.sum((y - 3 * x) ** 2), rel=1e-4)


def test_data_that_are_not_finite_are_not_reduced_away():
    y = np.where(SEEN, Y, np.inf)
    assert run(build(lambda q: normal(y, q[0], 1.0), 1), [0.0])[0] == -np.inf


@pytest.mark.parametrize(
    "f",
    [
        lambda q: special.xlogy(OTHER, np.exp(X @ q[:3])) - np.exp(X @ q[:3]),
        lambda q: special.xlogy(OTHER, q[0] ** 2) + special.xlog1py(3 - OTHER, -(q[0] ** 2)),
        lambda q: special.xlogy(OTHER, 1 + q[:12][GROUP] ** 2),
        lambda q: np.log((1.0 - SEEN) + (2 * SEEN - 1) * special.expit(X @ q[:3])),
        lambda q: np.log(1 - special.expit(q)) + np.log(0.9 * special.expit(q)),
        lambda q: (
            special.xlogy(OTHER, p := 1 / (1 + np.exp(X @ q[:3]))) + special.xlog1py(SEEN, -p)
        ),
        lambda q: np.sin(q[0] * np.ones(N) + np.zeros(N)) + np.cos(q[:2][np.zeros(N, int)] + SEEN),
        lambda q: np.sin(np.exp(X @ q[:3] / 9)[5:] * np.cos(Y * q[3])[:-5] + np.tanh(Y + q[4])[7]),
        lambda q: normal(Y, q[0], np.exp(q[:12])[GROUP]),
        lambda q: np.square(q.reshape(8, 4)).sum(-1) * np.arange(-3, 5),
        lambda q: [np.exp(q)[:5], np.exp(q)[3:9], *np.sin(q)[::3]],
    ],
)
def test_other_densities_keep_their_value(f):
    check(f)


def test_a_normal_density_needs_no_matrix_product_of_full_size():
    distance = (X[:40, :1] - X[:40, 0]) ** 2

    def process(q):
        factor = np.linalg.cholesky(np.exp(q[0] - distance * np.exp(q[1])) + np.eye(40))
        white = np.linalg.solve(factor, Y[:40] - q[2])
        return -0.5 * np.sum(white**2) - np.sum(np.log(abs(np.diagonal(factor))))

    code = rows(check(process, 3))
    assert (code[code[:, 0] == Op.TRIANGULAR, 5] == 1).all() and Op.INVERT in code[:, 0]


def test_a_covariance_that_is_an_inverse_is_never_computed():
    ring = np.roll(np.eye(40), 1, axis=0) + np.roll(np.eye(40), -1, axis=0)

    def autoregression(q):
        precision = np.exp(q[0]) * (2 * np.eye(40) - np.tanh(q[1]) * ring)
        factor = np.linalg.cholesky(np.linalg.inv(precision))
        white = np.linalg.solve(factor, Y[:40] - q[2])
        return -0.5 * np.sum(white**2) - np.sum(np.log(abs(np.diagonal(factor))))

    assert Op.SOLVE not in rows(check(autoregression, 3))[:, 0]


def test_a_recurrence_stays_a_few_instructions_a_step():
    def garch(q):
        sigma, terms = 0.5, []
        for previous, y in itertools.pairwise(Y[:201]):
            sigma = np.sqrt(q[1] ** 2 + q[2] ** 2 * (previous - q[0]) ** 2 + q[3] ** 2 * sigma**2)
            terms.append(normal(y, q[0], sigma))
        return terms

    assert len(rows(check(garch, 4))) < 200 * 7


LONG = rng.normal(size=(5003, 16))
SIGNS = rng.choice([-1, 1], len(LONG))


@pytest.mark.parametrize(
    ("f", "tiled"),
    [
        (lambda q: special.log_expit(SIGNS * (LONG @ q[:16] + q[16])), True),
        (lambda q: special.log_expit(300 * q[:16] @ LONG.T), True),
        (lambda q: special.xlogy(SIGNS + 1, r := np.exp(LONG @ q[:16] + q[SIGNS])) - r, True),
        (lambda q: q[16] * np.log1p((SIGNS - LONG @ q[:16]) ** 2 / q[17] ** 2), True),
        (lambda q: np.sin((z := LONG @ q[:16]) - z.mean()), False),
        (lambda q: np.sin(np.cumsum(LONG @ q[:16]) / 100), False),
    ],
)
def test_a_large_design_matrix_goes_by_tiles_and_is_kept_once(f, tiled):
    tape = check(f)
    assert ((rows(tape)[:, 0] == Op.MIX_ROWS).sum() > 1) == tiled
    assert tape.constants.size < 1.5 * LONG.size


def test_a_long_vector_needs_little_memory():
    y = np.linspace(-3, 3, 100_001)
    tape = check(lambda q: q[2] * np.log1p(((y - q[0] * np.sin(y)) / q[1]) ** 2) + np.cos(y * q[3]))
    assert tape.work_size < len(y) / 2


COLUMN = np.linspace(-1, 2, 20)


def recurrence(a, b):
    states = [np.sum(b)]
    for x in a + COLUMN:
        states.append(np.sqrt(np.cos(x) ** 2 + 0.1 + np.tanh(np.sum(b)) ** 2 * states[-1] ** 2))
    return np.stack(states[1:])


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / (1 + b * b),
    lambda a, b: -a,
    lambda a, b: a * COLUMN,
    lambda a, b: COLUMN - a / 3,
    lambda a, b: a**2,
    lambda a, b: np.sum(a),
    lambda a, b: np.tanh(a),
    lambda a, b: np.log(np.exp(np.sin(a))),
    lambda a, b: np.logaddexp(a, b),
    lambda a, b: np.where(COLUMN > 0, a, b),
    lambda a, b: np.where(np.sum(a) > 0.123, a, b),
    lambda a, b: np.where(a > 0.123, np.sqrt(a), b),
    lambda a, b: np.ravel(a)[-1],
    lambda a, b: (a + 0 * COLUMN)[GROUP[:20]],
    lambda a, b: (a + 0 * COLUMN)[::-1],
    lambda a, b: (a * COLUMN)[3:9].sum(),
    lambda a, b: X[:20] @ (a * COLUMN)[:3],
    lambda a, b: np.cumsum(a * COLUMN) / 20,
    lambda a, b: np.concatenate([(a + COLUMN)[:7], (b + COLUMN)[7:]]),
    lambda a, b: np.stack([np.sin(x * np.sum(b)) for x in a + COLUMN]),
    recurrence,
    lambda a, b: special.xlogy(OTHER[:20], 1 + a * a),
]
programs = st.lists(
    st.tuples(st.integers(0, len(STEPS) - 1), st.integers(1, 6), st.integers(1, 6)), max_size=12
)


@settings(max_examples=250)
@given(programs, st.integers(1, 4), st.booleans())
def test_random_expressions(program, kept, optimise):
    def f(q):
        values = [q[0], q[1:21], q[21], np.exp(q[:20]), q[2:22], q[3]]
        for step, a, b in program:
            values.append(STEPS[step](values[-a], values[-b]))
        return values[-kept:]

    q, direction = np.random.default_rng(len(program)).normal(size=(2, 22)) / 2
    value, slope, _ = run(build(f, 22, optimise=optimise), q)
    with np.errstate(invalid="ignore"):
        expected = sum(np.sum(term) for term in f(Dual(q, direction)))
        scale = 1 + sum(np.abs(term).sum() for term in f(q))
    assert value == pytest.approx(expected.value, abs=1e-10 * scale)
    assert slope @ direction == pytest.approx(expected.derivative, rel=1e-8, abs=1e-8 * scale)


def test_only_the_lower_half_of_a_large_covariance_is_computed():
    gaps = np.subtract.outer(Y[:120], Y[:120]) ** 2

    def density(q):
        factor = np.linalg.cholesky(np.exp(q[0] - gaps * q[1] ** 2) + np.eye(120))
        return np.sum(np.square(np.linalg.solve(factor, NOISE[:120])) + np.log(np.diag(factor)))

    tape, q = build(density, 2), np.array([0.3, 0.8])
    value, slope, _ = run(tape, q)
    assert value == pytest.approx(density(q))
    assert slope == pytest.approx(differences(density, q), rel=1e-6)
    assert abs(instructions(tape)[:, 1]).max() == 120 * 121 // 2
