import operator

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import ppl
from ppl.model.functions import elementwise
from ppl.model.inverses import INVERSES, solve
from ppl.structure.replay import evaluate

ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.truediv, operator.mod]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]


@given(st.sampled_from(ARITHMETIC + COMPARISONS), st.integers(-9, 9), st.floats(0.5, 9))
def test_operators_mean_what_they_do_in_python(op, a, b):
    x, y = ppl.Poisson(1), ppl.Uniform(0, 1)
    for model in (op(x, y), op(a, y), op(x, b), op(np.int64(a), y)):
        assert evaluate(model, {x: a, y: b}) == pytest.approx(op(a, b))


def test_booleans_count_as_numbers_and_invert_logically():
    a, b = ppl.Flip(0.5, shape=2), ppl.Flip(0.5)
    known = {a: np.array([True, False]), b: True}
    assert evaluate(a + a, known).tolist() == [2, 0]
    assert evaluate(-a, known).tolist() == [-1, 0]
    assert evaluate(a @ a + a.sum(), known) == 2
    assert evaluate(~b, known) is False
    assert evaluate(a & ~b | ~a, known).tolist() == [False, True]
    assert evaluate(ppl.Constant([10, 20])[b], known) == 20


@pytest.mark.parametrize(
    "f",
    [
        lambda m: m[0],
        lambda m: m[:, [2, 0]],
        lambda m: m.T @ m,
        lambda m: np.ones((5, 2)) @ m,
        lambda m: np.exp(m).sum(axis=0),
        lambda m: special.expit(m) * [1, 2, 3],
        lambda m: np.where(m > 0, m, 0),
        lambda m: np.concatenate([m[0], [1.0]]),
        lambda m: np.linalg.cholesky(m @ m.T + np.eye(2)),
        lambda m: np.linalg.slogdet(m @ m.T)[1],
        lambda m: np.logaddexp.reduce(m, axis=1),
        lambda m: m.reshape(3, 2) ** 2,
    ],
)
def test_numpy_functions_build_models_of_the_right_shape(f):
    matrix, value = ppl.Normal(0, 1, shape=(2, 3)), np.random.default_rng(0).normal(size=(2, 3))
    model = f(matrix)
    assert model.shape == np.shape(f(value))
    assert evaluate(model, {matrix: value}) == pytest.approx(f(value))


def test_lists_and_pandas_work_as_arguments():
    a, beta = ppl.Normal(0, 1), ppl.Normal(0, 1, shape=2)
    known = {a: 2.0, beta: np.array([1.0, -1.0])}
    table = pd.DataFrame({"u": [1.0, 2.0, 3.0], "v": [0, 1, 0]}, index=[9, 4, 7])
    assert evaluate(table["u"] * a, known).tolist() == [2, 4, 6]
    assert evaluate(ppl.Normal(table @ beta, 1).args[0], known).tolist() == [1, 1, 3]
    assert evaluate(ppl.Normal([a, 1], 1).args[0], known).tolist() == [2, 1]
    assert evaluate(ppl.If(beta > 0, a, 5), known).tolist() == [2, 5]


@pytest.mark.parametrize(
    "use",
    [lambda m: 1 if m else 0, lambda m: 1 if m == 1 else 0, lambda m: m and m, lambda m: not m],
)
def test_a_model_in_a_python_if_points_to_if_and_chain(use):
    with pytest.raises(TypeError, match=r"If\(.*Chain\("):
        use(ppl.Flip(0.5))


def test_a_model_as_a_plain_index_says_what_to_write():
    z = ppl.Select([1, 1])
    for table in ([1, 2], np.array([1, 2])):
        with pytest.raises(TypeError, match=r"Constant\(table\)"):
            table[z]


def test_mismatched_shapes_are_shown_at_once():
    with pytest.raises(ppl.BadValue, match=r"\(4, 2\) and \(3,\)"):
        np.ones((4, 2)) @ ppl.Normal(0, 1, shape=3)
    with pytest.raises(ppl.BadValue, match="index 3"):
        ppl.Normal(0, 1, shape=3)[3]


@pytest.mark.parametrize("ufunc", [*INVERSES, special.expit, special.logit], ids=str)
def test_each_inverse_has_its_jacobian(ufunc):
    f, x, h = elementwise(ufunc), 0.4, 1e-6
    for position in range(ufunc.nin):
        other = [1.7][: ufunc.nin - 1]
        at = [f(*other[:position], v, *other[position:]) for v in (x, x + h, x - h)]
        back, log_jacobian = solve(f, position, at[0], *other, positive=True)
        assert back == pytest.approx(x)
        assert log_jacobian == pytest.approx(-np.log(abs(at[1] - at[2]) / (2 * h)), abs=1e-6)
    assert solve(elementwise(np.square), 0, 4.0) is None


@pytest.mark.parametrize("at", [0, -3, np.int32(2), np.uint8(1)])
def test_an_entry_has_the_shape_and_kind_that_numpy_gives(at):
    entry = ppl.Poisson(2, shape=(3, 4))[at]
    assert (entry.shape, entry.kind) == ((4,), "int")


@pytest.mark.parametrize("at", [3, -4, np.int64(3)])
def test_an_entry_past_the_end_is_refused(at):
    with pytest.raises(ppl.ModelError, match="out of bounds"):
        ppl.Normal(0, 1, shape=3)[at]


def test_a_product_of_vectors_counts_booleans():
    coins = ppl.Flip(0.5, shape=2)
    assert (np.array([True, True]) @ coins).kind == "int"
    assert (np.array([0.5, 1]) @ coins).kind == "real"
    with pytest.raises(ppl.ModelError, match="shapes"):
        np.ones(3) @ coins


@pytest.mark.parametrize("gap", [np.float64("nan"), np.float32("nan"), np.ma.masked])
def test_a_numpy_scalar_may_be_missing(gap):
    assert ppl.Normal(0, 1).condition(gap).fact.payload.missing
