"""Each primitive's value against NumPy or SciPy, and its derivatives three ways."""

import itertools
import math

import numpy as np
import pytest
from scipy import special

from ppl import Dual, derivative, grad
from ppl.compiler.tape.primitives import PRIMITIVES, zeta
from tests.tapes import differences, on_tape

SIZES = [0, 5e-324, 1e-310, 1e-200, 1e-17, 1e-8, 0.3, 0.5, 1, 1 + 1e-9, 2, 2.5, 7, 37, 49, 709.7]
EDGES = np.array([*SIZES, 745, 800, 1e15, 1e200, 1.7e308, np.inf])
EDGES = np.concatenate([EDGES, -EDGES[1:], [np.nan]])
POINTS = {"arccosh": [1.7], "hurwitz": [2.0, 0.6], "where": [1.0, 0.3, 0.6]}


def entry_by_entry(primitive):
    return lambda *args: np.stack([primitive(*entries) for entries in zip(*args, strict=True)])


@pytest.mark.parametrize("name", PRIMITIVES)
def test_values_in_the_tails(name):
    primitive = PRIMITIVES[name]
    arity = len(primitive.partials)
    edges = EDGES if arity < 3 else EDGES[::5]
    args = np.array(list(itertools.product(edges, repeat=arity))).T
    if name == "hurwitz":
        args = np.array([np.full(len(EDGES), 2.0), np.abs(EDGES) + 0.01])
    with np.errstate(all="ignore"):
        expected = np.asarray(primitive.value(*args), float)
    few = slice(None, None, max(1, len(expected) // 90))
    together, alone = on_tape(primitive, *args), on_tape(entry_by_entry(primitive), *args[:, few])
    cancels = 1e-16 if name == "logaddexp" else 0  # A negative argument can cancel the logarithm.
    np.testing.assert_allclose(together[0], expected, rtol=2e-15, atol=1e-323 + cancels)
    np.testing.assert_allclose(alone[0], expected[few], rtol=2e-15, atol=1e-323 + cancels)


@pytest.mark.parametrize("f", [np.exp, np.log, np.log1p, np.tanh, special.expit, special.log_expit])
def test_own_versions_are_accurate_everywhere(f):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-700, 700, 5000), rng.normal(size=5000), rng.random(5000) * 3])
    x = np.concatenate([x, np.exp(x)])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(on_tape(f, x)[0], f(x), rtol=9e-16, atol=1e-323)


@pytest.mark.parametrize("f", [special.gammaln, special.psi])
def test_loops_of_gamma_functions_are_accurate(f):
    x = np.concatenate([np.geomspace(1e-99, 9e14, 3000), np.linspace(0.01, 30, 3000)])
    np.testing.assert_allclose(on_tape(f, x)[0], f(x), rtol=1e-14, atol=2e-14)


def test_a_loop_of_log_betas_does_not_cancel():
    """For a whole number n, 1 / B(n, b) is b (b + 1) ... (b + n - 1) / (n - 1)!."""
    n, b = np.arange(3000) % 40 + 1.0, np.geomspace(1e-99, 9e14, 3000)
    logs = [math.fsum(np.log(b[i] + np.arange(n[i]))) for i in range(3000)]
    for args in ((n, b), (b, n)):
        found = on_tape(special.betaln, *args)[0]
        np.testing.assert_allclose(found, special.gammaln(n) - logs, rtol=2e-14, atol=5e-14)


@pytest.mark.parametrize("name", PRIMITIVES)
def test_derivatives_by_both_modes_and_by_differences(name):
    primitive = PRIMITIVES[name]
    point = POINTS.get(name, [0.7, 1.6, 0.4][: len(primitive.partials)])
    smooth = [partial is not None for partial in primitive.partials]
    _, _, slope = on_tape(primitive, *point)
    np.testing.assert_array_equal(slope[~np.array(smooth)], 0)
    if any(smooth):
        numerical = differences(primitive, *point)
        np.testing.assert_allclose(slope[smooth], numerical[smooth], rtol=1e-8, atol=1e-10)
        forward = primitive(*[Dual(x, row) for x, row in zip(point, smooth, strict=True)])
        assert forward.derivative == pytest.approx(slope.sum(), rel=1e-10)
        wide = on_tape(primitive, *[np.full(37, x) for x in point])[2]
        np.testing.assert_allclose(wide, np.repeat(slope, 37), rtol=1e-10)


@pytest.mark.parametrize("mode", [derivative, grad])
@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (special.log_ndtr, -1e8, 1e8),
        (special.log_ndtr, 30.0, math.exp(-450) / math.sqrt(2 * math.pi)),
        (special.log_ndtr, 50.0, 0.0),
        (special.erfcx, 1e7, -1e-14 / math.sqrt(math.pi)),
        (special.expit, 100.0, math.exp(-100)),
        (special.log_expit, -1e4, 1.0),
        (np.tanh, 100.0, 4 * math.exp(-200)),
        (np.expm1, -100.0, math.exp(-100)),
        (lambda x: np.logaddexp(x, np.log(0 * x)), 3.0, 1.0),
        (lambda x: np.logaddexp(x, x), -1e300, 1.0),
        (lambda x: special.xlogy(0, x), 0.0, 0.0),
        (lambda x: x**0 + x**1 + x**2.5, 0.0, 1.0),
        (lambda x: 0.0**x, 2.0, 0.0),
        (lambda x: x**4, -2.0, -32.0),
    ],
)
def test_derivatives_in_the_tails(mode, f, x, expected):
    with np.errstate(divide="ignore"):
        assert mode(f)(x) == pytest.approx(expected, rel=1e-12, abs=0)


@pytest.mark.parametrize("s", [2, 3, 6])
def test_zeta_is_scipys(s):
    q = np.array([-3.5, 1e-5, 0.5, 1, 19, 30, 1e9])
    np.testing.assert_allclose(zeta(float(s), q), special.zeta(s, q), rtol=1e-12)


def test_arithmetic_rounds_as_numpy_does():
    k = np.arange(1.0, 200)
    for f in (lambda k: np.floor(49 * k / 49), lambda k: k * 0.1 - k / 10, lambda k: -k % 7 // 2):
        np.testing.assert_array_equal(on_tape(f, k)[0], f(k))
        np.testing.assert_array_equal(on_tape(entry_by_entry(f), k)[0], f(k))
