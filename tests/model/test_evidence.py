import copy
import math
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ppl
from ppl.structure.problem import Problem


def chance(model):
    return ppl.exact(model).prob(model)


def test_a_condition_replaces_the_last_and_constraints_multiply():
    coin = ppl.Flip(0.5)
    first = coin.condition(True)
    second = coin.condition(False)
    assert (chance(coin), first.enabled) == (0, False)
    second.remove()
    coin.constrain(lambda heads: 2 if heads else 1)
    weight = coin.log_constrain(lambda heads: math.log(2) * heads)
    assert chance(coin) == pytest.approx(0.8)
    weight.enabled = False
    assert chance(coin) == pytest.approx(2 / 3)
    first.restore()
    assert chance(coin) == 1


def test_a_bad_edit_loses_nothing():
    coin = ppl.Flip(0.5)
    seen = coin.condition(True)
    for edit in (seen.change, coin.condition):
        with pytest.raises(ppl.BadValue, match="'yes'"):
            edit("yes")
    assert chance(coin) == 1


def test_a_handle_is_not_a_model():
    handle = ppl.Normal(0, 1).condition(1)
    for use in (lambda: ppl.Normal(handle, 1), lambda: handle + 1, lambda: ppl.sample(handle)):
        with pytest.raises(TypeError, match="handle"):
            use()


@pytest.mark.parametrize(
    "data",
    [
        [1, None, 3],
        (1.0, math.nan, 3.0),
        [Decimal(1), pd.NA, Decimal(3)],
        np.array([1, np.nan, 3], np.float32),
        np.array([1, 9, np.nan, 9, 3])[::2],
        np.ma.array([1, 99, 3], mask=[0, 1, 0], dtype=np.uint8),
        pd.Series([1, None, 3], dtype="Int64", index=[7, 2, 5]),
        pd.Series([1, None, 3], dtype="category"),
        pl.Series([1, None, 3]),
    ],
    ids=lambda data: type(data).__name__,
)
def test_data_is_the_same_however_it_is_held(data):
    for model in (ppl.Normal(0, 1), ppl.Poisson(2, shape=3)):
        seen = model.condition(data).fact.payload
        assert model.shape == (3,)
        assert seen.missing.tolist() == [False, True, False]
        assert seen.value[[0, 2]].tolist() == [1, 3]


@pytest.mark.parametrize("data", [[0, 1], [0.0, 1.0], pd.Series([False, True], dtype="boolean")])
def test_a_coin_takes_zeros_and_ones(data):
    value = ppl.Flip(0.5).condition(data).fact.payload.value
    assert (value.dtype, value.tolist()) == (bool, [False, True])


@pytest.mark.parametrize(
    ("model", "data", "shown"),
    [
        (ppl.Normal([0, 0, 0], 1), np.zeros((3, 1)), r"\(3,\).*\(3, 1\)"),
        (ppl.Normal([0, 0, 0], 1), np.zeros(4), r"\(3,\).*\(4,\)"),
        (ppl.Normal([0, 0, 0], 1), 0.0, r"\(3,\).*\(\)"),
        (ppl.Normal(0, 1), ["1.5", "2"], "'1.5'"),
        (ppl.Normal(0, 1), [1, math.inf], "inf at index 1"),
        (ppl.Normal(0, 1), [[1, 2], [3]], r"\[1, 2\]"),
        (ppl.Poisson(1), 2.5, "whole numbers.*2.5"),
        (ppl.Flip(0.5), [1, 2], "2 at index 1"),
    ],
)
def test_data_that_does_not_fit_shows_both_sides(model, data, shown):
    with pytest.raises(ppl.BadValue, match=shown):
        model.condition(data)


def test_only_an_unused_distribution_expands_to_its_data():
    x = ppl.Normal(0, 1)
    x.condition([1, 2])
    x.condition([1, 2, 3]).remove()
    assert x.shape == ()
    ppl.Normal(x, 1)
    with pytest.raises(ppl.BadValue, match="other models use it"):
        x.condition([1, 2])


def test_observed_arrays_and_arguments_are_copied():
    data = np.array([1.0, 2.0])
    model = ppl.Normal(data, 1)
    seen = model.condition(data)
    data[:] = 0
    assert seen.fact.payload.value.tolist() == model.args[0].value.tolist() == [1, 2]


def test_equality_of_continuous_models_says_what_to_write():
    a, b = ppl.Normal(0, 1), ppl.Normal(0, 1)
    with pytest.raises(ppl.ModelError, match=r"\(a - b\)\.condition\(0\)"):
        (a == 2 * b).condition(True)


def test_a_model_keeps_the_universe_that_it_was_made_in():
    outer = ppl.Flip(0.5)
    outer.condition(True)
    with ppl.Universe():
        inner = ppl.Flip(0.5)
        inner.condition(True)
        assert chance(outer) == 0.5
    assert chance(inner) == chance(~~inner) == chance(outer) == 1
    with ppl.Universe():
        assert chance(inner) == 0.5


def test_a_knob_is_checked_and_read_afresh():
    knob, coin = ppl.Knob(1, 1, 9), ppl.Flip(0.5)
    coin.constrain(lambda heads: knob.value if heads else 1)
    problem = Problem.of([coin])
    knob.value = 3
    assert (chance(coin), problem.stale, problem.knobs[0] is knob) == (
        pytest.approx(0.75),
        True,
        True,
    )
    with pytest.raises(ppl.BadValue, match="from 1 to 9"):
        knob.value = 10


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_of_a_deep_model_brings_its_evidence(clone):
    first = last = ppl.Flip(0.5)
    for _ in range(3000):
        last = ppl.If(last, True, False)
    last.condition(True)
    twin = clone(first)
    last.condition(False)
    assert (chance(twin), chance(first)) == (1, 0)
    assert "If" in repr(last)


def test_lazy_attributes_that_never_settle_are_named():
    class Knot:
        @ppl.lazy
        def a(self):
            return ~self.b

        @ppl.lazy
        def b(self):
            return ~self.a

        @ppl.lazy
        def endless(self):
            return ~Knot().endless

    with pytest.raises(ppl.ModelError, match=r"Knot\.a → Knot\.b → Knot\.a"):
        _ = Knot().a
    with pytest.raises(ppl.ModelError, match=r"Knot\.endless"):
        _ = Knot().endless


@pytest.mark.parametrize(
    "f", [lambda c, m: c * m, lambda c, m: c - m, lambda c, m: c > m, np.add, lambda c, m: c**m]
)
def test_a_polars_column_may_come_first(f):
    model = f(pl.Series([1, 2, 3]), ppl.Constant(2))
    assert (ppl.forward(model, draws=1).draws(model) == f(np.array([1, 2, 3]), 2)).all()
    assert f(pl.Series([1, 2, 3]), 2).to_list() == f(np.array([1, 2, 3]), 2).tolist()
