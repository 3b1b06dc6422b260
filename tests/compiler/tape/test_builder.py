"""What a tape promises its callers: flags, masks, bounds, failures and summing out."""

import itertools
import math
import pickle

import numpy as np
import pytest
from scipy import special

from ppl.compiler.elimination import plan_elimination
from ppl.compiler.factors import FactorGraph
from ppl.compiler.tape import Builder
from ppl.errors import Unsupported
from ppl.kernels.tape import all_outputs, evaluate, violations, workspace
from tests.tapes import differences, instructions, on_tape, run


def test_inputs_are_laid_out_in_order_of_creation():
    b = Builder()
    x, k, y, flag = b.position(2), b.integers((1, 2)), b.position(), b.integers(boolean=True)
    tape = pickle.loads(pickle.dumps(b.finish([x * k, y * ~flag, 3], [y, k, [1, 2], x])))
    value, slope, out = run(tape, [1, 2, 3], [4, 5, 0])
    assert (value, list(slope), list(out)) == (20, [4, 5, 1], [3, 4, 5, 1, 2, 1, 2])
    rows = all_outputs(tape, np.array([[1.0, 2, 3], [0, 0, 9]]), np.array([[4, 5, 0], [7, 8, 1]]))
    assert rows.tolist() == [[3, 4, 5, 1, 2, 1, 2], [9, 7, 8, 1, 2, 0, 0]]


def test_a_tape_may_be_empty():
    assert run(Builder().finish([]), [])[0] == 0


def test_constants_fold_and_what_is_unused_or_repeated_costs_nothing():
    b = Builder()
    x = b.position(50)
    assert np.exp(b.constant([0.0, 0.0])).sum().value == 2
    np.cos(x)
    tape = b.finish([np.sin(x[10:].reshape(4, 10)) * np.sin(x[10:]).reshape(4, 10)], [np.tan(x)])
    assert len(instructions(tape)) == 2


def test_an_array_may_change_after_it_is_used():
    b, data = Builder(), np.array([1.0, 2.0])
    term = b.position() * data
    data[:] = 0
    assert run(b.finish([term]), [1.0])[0] == 3


def test_flags():
    b = Builder()
    x, k = b.position(), b.integers()
    assert x.varies and not k.varies and not np.floor(k).rough and not (abs(x) * (k > 0)).rough
    assert all(e.rough for e in (x > 0, x % 2, np.where(x > 0, x, 0), b.constant([1, 2])[x]))
    wall = np.where(x > 0, x, -np.inf)
    assert wall.walled and not wall.rough
    assert not np.logaddexp.reduce(x * np.arange(20)).rough


@pytest.mark.parametrize(
    "f",
    [
        bool,
        float,
        math.exp,
        np.asarray,
        np.fft.fft,
        special.j0,
        lambda x: x & 1,
        lambda x: x[x > 0],
        lambda x: x + "a",
        lambda x: np.sum(x, where=True),
        lambda x: np.add(x, 1, out=np.empty(1)),
        lambda x: np.roll(x, x[0]),
        lambda x: x + Builder().position(),
    ],
)
def test_what_cannot_be_traced_is_refused(f):
    with pytest.raises(Unsupported):
        f(Builder().position(1))


@pytest.mark.parametrize("key", [3, -4, [0, 3], (0, 0)])
def test_a_constant_index_out_of_range_is_an_error(key):
    with pytest.raises(IndexError):
        Builder().position(3)[key]


@pytest.mark.parametrize(
    ("row", "column", "expected"),
    [(1, 2, 5), (-1, -3, 3), (0, 3, None), (2, 0, None), (0, -4, None), (0.5, 0, None)]
    + [(0, wild, None) for wild in (1e18, -1e300, np.inf, np.nan)],
)
def test_a_computed_index_is_checked_on_each_axis(row, column, expected):
    b = Builder()
    entry = b.position((2, 3))[b.integers(), b.integers()]
    value, slope, _ = run(b.finish([entry], []), np.arange(6), [row, column])
    if expected is None:
        assert math.isnan(value) and not slope.any()
    else:
        assert value == expected and list(slope) == list(np.eye(6)[expected])


@pytest.mark.parametrize("optimise", [False, True])
@pytest.mark.parametrize(
    "spoilt",
    [
        lambda x: np.log(-x),
        lambda x: np.sqrt(-x[0]) * x + 1 / (x - x),
        lambda x: np.sqrt(-x).sum() ** 2,
        lambda x: np.sqrt(-np.outer(x, x)) @ np.log(-x),
        lambda x: np.full((2, 2), np.nan) @ x,
        lambda x: np.linalg.solve(np.linalg.cholesky(-np.diag(x)), x) ** 2,
        lambda x: np.linalg.inv(np.outer(x, [0, 0])).sum() + np.linalg.slogdet(np.diag(x - x))[1],
        lambda x: x[x[0] + 7] * x,
    ],
)
def test_the_unselected_side_reaches_neither_value_nor_gradient(spoilt, optimise):
    for test in (lambda x: x < 0, lambda x: x[0] < 0):
        _, value, slope = on_tape(
            lambda x, test=test: np.where(test(x), spoilt(x), x * x), [1.0, 2.0], optimise=optimise
        )
        assert (value, list(slope)) == (5, [2, 4])


@pytest.mark.parametrize("matrix", [[[1, 2], [2, 1]], [[np.nan, 0], [0, 1]], [[0, 0], [0, 0]]])
def test_a_failed_factorisation_is_nan(matrix):
    assert np.isnan(on_tape(np.linalg.cholesky, matrix)[0]).all()
    assert np.isnan(on_tape(lambda m: np.linalg.inv(m * 0), matrix)[0]).all()


def test_logarithms_survive_underflow():
    def beta_and_gamma(a, u):
        p, x = special.expit(u), np.exp(u)[::-1]
        return special.xlogy(a, p[0]) + special.xlog1py(a, -p[1]) + special.xlogy(a, x)[1]

    _, value, slope = on_tape(beta_and_gamma, -0.5, [-1000.0, 2000.0])
    assert (value, list(slope)) == (2000, [-4000, -1, 0.5])


def test_violations_count_down_to_zero():
    b = Builder()
    x = b.position(5)
    tape = b.finish([np.where(x > 0, -x, -np.inf), np.where(x[0] > 1, 0, -np.inf)])
    work, counts = workspace(tape), []
    for shift in range(6):
        evaluate(tape, work, np.arange(-3.5, 1) + shift)
        counts.append(violations(tape, work))
    assert np.all(np.diff(counts) < 0) and counts[-1] == 0


def test_summing_out_a_chain_with_a_shared_table_and_a_forbidden_cell():
    def tables(x):
        return np.concatenate([np.sin(x), np.log(np.abs(x[[0, 1, 1, 0]]) * [1, 0, 2, 3])])

    def enumerated(x):
        with np.errstate(divide="ignore"):
            t = tables(x)
        states = itertools.product((0, 1), repeat=3)
        return special.logsumexp([t[a] + t[2 + 2 * a + b] + t[2 + 2 * b + c] for a, b, c in states])

    layout = [2, 2, 2], [0, 1, 3, 5], [0, 0, 1, 1, 2], [0, 2, 2]
    plan = plan_elimination(FactorGraph(*map(np.array, layout), np.zeros(6)), 1000)
    b, point = Builder(), np.array([0.3, 1.4])
    value, slope, _ = run(b.finish([2 * b.sum_out(plan, tables(b.position(2)))]), point)
    assert value == pytest.approx(2 * enumerated(point))
    np.testing.assert_allclose(slope, 2 * differences(enumerated, point), rtol=1e-8)
