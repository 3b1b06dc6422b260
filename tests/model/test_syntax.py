"""Python's built-in functions on models, and columns of data as people hold them."""

import inspect
import math

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import BadType, BadValue, DiscreteUniform, Flip, If, Normal
from tests.methods import METHODS

EXPRESSIONS = {
    "round": lambda k: round(k / 2),
    "digits": lambda k: round(k / 3, 1),
    "floor": lambda k: math.floor(k / 2 - 1),
    "ceil": lambda k: math.ceil(k / 2 - 1),
    "trunc": lambda k: math.trunc(k / 2 - 1),
    "shifts": lambda k: (k << 2) + (1 << k) + (k >> 1) + (64 >> k),
    "divmod": lambda k: divmod(k, 2)[0] - 3 * divmod(7, k + 2)[1],
    "modular": lambda k: pow(k, 2, 3),
    "listed": lambda k: np.exp([k, -k]).sum(),
}


@pytest.mark.parametrize("f", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_a_builtin_gives_what_it_gives_for_numbers(f):
    model = f(DiscreteUniform(0, 5))
    assert ppl.exact(model).mean(model) == pytest.approx(np.mean([f(k) for k in range(6)]))


@pytest.mark.parametrize("method", ["auto", "mh", "importance"])
def test_a_rounded_real_is_an_index(method):
    x = ppl.Uniform(0, 2)
    picked = ppl.Constant([0, 4, 0])[round(x)] + ppl.Constant([0, 2])[x.astype(int)]
    assert METHODS[method](picked).mean(picked) == pytest.approx(3, abs=0.4)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (int, r"astype\(int\)"),
        (math.exp, r"np.exp\(m\)"),
        (len, r"Apply\(m, len\)"),
        (lambda m: min(m, 1), r"np.minimum"),
        (lambda m: m in (1, 2), r"np.isin"),
        (lambda m: If(m > 0, a=1, b=2), r"If\(test, a, b\)"),
        (lambda m: If(m > np.zeros(2), a=1, b=2), r"If\(test, a, b\)"),
        (lambda m: m * np.array(["1", "2"]), r"needs numbers.*'1'"),
        (lambda m: pd.Series([1, "n/a"]) + m, r"needs numbers.*'n/a'"),
        (lambda m: m * pd.to_datetime(["2020-01-01"]), r"needs numbers"),
        (lambda m: m + None, r"needs numbers.*None"),
        (lambda m: (m * np.ones(2))[pd.Series(["a", "b"])], r"pd.factorize"),
        (lambda m: (m * np.ones(2))[np.array([0.0, 1.0])], r"astype\(int\)"),
    ],
)
def test_what_cannot_be_a_model_says_what_to_write(mistake, advice):
    with pytest.raises(BadType, match=advice):
        mistake(Normal(0, 1))


def test_a_list_of_tests_picks_by_entry():
    total = If([Flip(0.5), Flip(0.25)], 4, 0).sum()
    assert ppl.exact(total).mean(total) == pytest.approx(3)


def test_a_masked_predictor_is_never_read_through_its_mask():
    product = np.ma.array([1.0, 2.0], mask=[False, True]) * Normal(0, 1)
    with pytest.raises(BadValue, match=r"(?i)nan"):
        ppl.forward(Normal(product, 1), draws=5)


def test_a_missing_group_is_not_the_last_group():
    labels, effects = pd.Series(["a", None, "b"], dtype="category"), Normal(0, 1, shape=2)
    for codes in (labels.cat.codes, labels.array.codes, pd.Series([0, None, 1], dtype="Int64")):
        with pytest.raises(BadValue, match="missing entry at 1"):
            effects[codes]
    assert effects[np.arange(2) - 1].shape == (2,)
    with pytest.raises(BadValue, match="count from 0"):
        effects[np.array([1, 2])]


@pytest.mark.parametrize("method", ["auto", "mh", "importance", "forward"])
def test_large_products_of_whole_numbers_do_not_wrap(method):
    count, counts = ppl.Poisson(1e5), ppl.Poisson(1e5, shape=4)
    fourth = [count * count * count * count, np.square(counts * counts)[0], counts.prod()]
    post = METHODS[method](*fourth)
    assert [post.mean(model) for model in fourth] == pytest.approx([1e20] * 3, rel=0.01)


@pytest.mark.parametrize("method", ["auto", "mh", "forward"])
def test_counts_may_be_too_large_for_numpy(method):
    counts, wait = ppl.Poisson([1e20, 3.0]), ppl.Geometric(1e-20)
    post = METHODS[method](counts, wait)
    assert [*post.mean(counts), post.mean(wait)] == pytest.approx([1e20, 3, 1e20], rel=0.3)


def test_a_function_may_give_a_pandas_column():
    column = ppl.Apply(Flip(0.5), lambda heads: pd.Series([heads, True]))
    assert len(ppl.importance(column, draws=50, seed=1).summary()) == 2


def test_questions_with_no_meaning_are_refused():
    post = ppl.exact(die := DiscreteUniform(1, 6))
    with pytest.raises(BadValue, match="never"):
        post.prob(die, {1, 2})
    with pytest.raises(BadValue, match="from 0 to 1"):
        post.quantile(die, 95)


def test_every_public_callable_has_a_signature():
    """Editors and `help` ask for it, which evaluates the annotations."""
    public = [getattr(module, name) for module in (ppl, ppl.inference) for name in module.__all__]
    members = [m for cls in public if isinstance(cls, type) for _, m in inspect.getmembers(cls)]
    getters = [getattr(member, "fget", getattr(member, "func", None)) for member in members]
    found = [f for f in (*public, *members, *getters) if hasattr(f, "__code__")]
    assert ppl.Posterior.summary in found
    assert all(isinstance(inspect.signature(f), inspect.Signature) for f in found)


def test_a_list_of_models_may_meet_an_array():
    coins = [Flip(0.2), Flip(0.5)]
    total = (np.array([[1, 2], [3, 4]]) @ coins + coins * np.ones(2)).sum()
    assert ppl.exact(total).mean(total) == pytest.approx(5 * 0.2 + 7 * 0.5)


@pytest.mark.parametrize("use", [lambda m: pd.Series([1, 2])[m], lambda m: pd.Series([1, 2], m)])
def test_pandas_is_not_left_to_recurse_on_a_model(use):
    with pytest.raises(BadType, match="die is a model"):
        use(DiscreteUniform(0, 1, name="die"))
