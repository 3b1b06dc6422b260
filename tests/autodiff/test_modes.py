"""Forward and reverse mode, against each other and against known derivatives."""

import math

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import Dual, derivative, grad
from ppl.errors import BadType, BadValue, Unsupported
from tests.compiler.tape.test_arrays import CASES, inputs
from tests.tapes import on_tape

MODES = pytest.mark.parametrize("mode", [derivative, grad])


@pytest.mark.parametrize("name", CASES)
def test_array_functions_agree_in_both_modes(name):
    f, args = CASES[name], inputs()
    rng = np.random.default_rng(3)
    directions = [rng.normal(size=np.shape(arg)) for arg in args]
    weights = rng.normal(size=np.shape(f(*args)))
    result = f(*map(Dual, args, directions, strict=True))
    _, _, slope = on_tape(f, *args, weights=weights)
    np.testing.assert_allclose(result.value, f(*args), rtol=1e-11, atol=1e-13)
    expected = slope @ np.concatenate([np.ravel(d) for d in directions])
    assert np.sum(result.derivative * weights) == pytest.approx(expected, rel=1e-9)


@MODES
@pytest.mark.parametrize("inner", [derivative, grad])
def test_derivatives_nest(mode, inner):
    assert mode(inner(lambda x: np.sin(x) * x))(0.3) == pytest.approx(
        2 * math.cos(0.3) - 0.3 * math.sin(0.3)
    )
    assert mode(inner(mode(lambda x: x**5)))(2.0) == pytest.approx(240)


@MODES
@pytest.mark.parametrize("inner", [derivative, grad])
def test_nested_perturbations_stay_apart(mode, inner):
    assert mode(lambda x: x * inner(lambda y: x + y)(1.0))(1.0) == 1
    assert mode(lambda x: x * inner(lambda y: x * y)(x))(3.0) == 6
    assert mode(lambda x: inner(lambda y: x)(2.0) + x)(3.0) == 1


def test_duals_nest_by_hand():
    x = Dual(Dual(2.0, 1.0), Dual(1.0, 0.0))
    assert (x**3).derivative.derivative == 12


def test_jacobian_and_hessian():
    matrix = np.array([[1.0, 2, 3], [0, -1, 5]])
    np.testing.assert_allclose(derivative(lambda x: matrix @ x)([1, 2, 3]), matrix)
    hessian = derivative(grad(lambda x: 0.5 * np.sum((matrix @ x) ** 2)))(np.ones(3))
    np.testing.assert_allclose(hessian, matrix.T @ matrix)


@MODES
def test_functions_may_branch_and_loop(mode):
    def root(a):
        x = a
        while abs(x * x - a) > 1e-14:
            x = (x + a / x) / 2
        return x

    assert mode(root)(2.0) == pytest.approx(0.5 / math.sqrt(2))
    larger = mode(lambda x: max(x[0], np.linalg.det(np.diag(x))))
    np.testing.assert_allclose(larger([2.0, 3.0]), [3, 2])
    np.testing.assert_allclose(larger([2.0, 0.5]), [1, 0])


@MODES
def test_constants_and_further_arguments(mode):
    assert mode(lambda x: 3)(1) == 0
    assert mode(lambda x: x)(1) == 1
    assert mode(lambda x, a, b=0: a * x + b)(1, 4.0, b=2) == 4


@MODES
@pytest.mark.filterwarnings("ignore:invalid value")
def test_an_unselected_nan_stays_out(mode):
    assert mode(lambda x: np.where(x > 0, np.sqrt(x), 2 * x))(-1.0) == 2


@MODES
def test_what_has_no_derivative_is_refused(mode):
    with pytest.raises(Unsupported, match="`math`"):
        mode(math.exp)(1.0)
    with pytest.raises(BadType, match="'a'"):
        mode(np.exp)("a")


@MODES
def test_data_may_be_a_series(mode):
    data = pd.Series([1.0, 2.0], index=[5, 3])
    assert mode(lambda x: np.sum(data * x + x * data + np.multiply(x, data)))(1.0) == 9


def test_shapes_are_checked():
    with pytest.raises(BadValue, match=r"shape \(2,\)"):
        ppl.grad(np.exp)([1.0, 2.0])
    with pytest.raises(BadValue, match=r"shape \(3,\)"):
        Dual([1.0, 2.0], [1.0, 2.0, 3.0])
