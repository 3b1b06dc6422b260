"""Kinds of bad input, each through every method that applies, and the stated limits."""

import dataclasses
import functools
import itertools
import math
import random
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats

import ppl
from ppl import Apply, Chain, Flip, If, Normal
from ppl.errors import BadType, BadValue, ImpossibleEvidence, LimitExceeded
from ppl.live.run import Run
from tests.methods import FINITE, METHODS, SMOOTH

FAULTS = []
DISCRETE = (*FINITE, "most_probable")
CONTINUOUS = (*SMOOTH, "advi", "most_probable")
EQUALITY = r"test_faults.py.*for equality.*m.condition\(value\)"


def fault(error, words, methods):
    def register(build):
        for method in methods:
            FAULTS.append(
                pytest.param(build, error, words, method, id=f"{build.__name__}-{method}")
            )

    return register


@fault(ImpossibleEvidence, "die", DISCRETE)
def a_die_that_shows_seven():
    die = ppl.DiscreteUniform(1, 6, name="die")
    die.condition(lambda face: face == 7)
    return die


@fault(ImpossibleEvidence, r"(?s)a = False.*b = False.*c = True", DISCRETE)
def an_effect_with_no_cause():
    a, b = Flip(0.5, name="a"), Flip(0.5, name="b")
    a.condition(False)
    b.condition(False)
    (a | b).named("c").condition(True)
    return a


@fault(ImpossibleEvidence, r"state was observed as True.*\['True', 'False'\]", DISCRETE)
def a_boolean_for_a_string():
    state = ppl.Dist((0.5, "True"), (0.5, "False"), name="state")
    state.condition(True)
    return state


@fault(BadValue, r"pick: weights.*\[0.0, 0.0\]", (*DISCRETE, "forward"))
def weights_that_may_all_be_zero():
    on = Flip(0.5)
    return ppl.Select([on * 1.0, on * 2.0], name="pick")


@fault(BadValue, "count: rate.*it is -", (*SMOOTH, "advi"))
def a_rate_that_may_be_negative():
    rate = Normal(1, 1)
    ppl.Poisson(rate, name="count").condition(2)
    return rate


@fault(BadValue, "coin gave inf for the value True", DISCRETE)
def an_infinite_constraint():
    coin = Flip(0.5, name="coin")
    coin.constrain(lambda heads: math.inf if heads else 1)
    return coin


@fault(BadValue, "inverse failed for 0: ZeroDivisionError", (*DISCRETE, "forward"))
def a_function_that_raises():
    return Apply(ppl.DiscreteUniform(0, 3), lambda n: 1 / n, name="inverse")


@fault(BadValue, "noisy draws its own random numbers", (*CONTINUOUS, "forward"))
def a_random_function():
    return Apply(Normal(0, 1), lambda x: x + random.random(), name="noisy")


@fault(BadValue, "level draws its own random numbers", CONTINUOUS)
def a_random_constraint():
    level = Normal(0, 1, name="level")
    level.log_constrain(lambda x: -random.random() * x * x)
    return level


@fault(BadValue, "level draws its own random numbers", CONTINUOUS)
def a_random_predicate():
    level = Normal(0, 1, name="level")
    level.condition(lambda x: x > random.gauss(0, 1))
    return level


@fault(BadValue, "test_faults.py.* draws its own random numbers", (*DISCRETE, "forward"))
def a_random_program():
    @ppl.program
    def noisy():
        first = yield Flip(0.5)
        second = yield Flip(0.5)
        return first + second + random.random()

    return noisy()


@fault(BadValue, "rare keeps state or draws random numbers", ("auto", "exact", "smc"))
def a_function_that_makes_its_own_generator():
    return Apply(Flip(0.5), lambda _: np.random.default_rng().random() < 0.03, name="rare")


@fault(BadValue, "cached attached evidence on its first run", FINITE)
def a_program_whose_evidence_is_cached():
    @functools.cache
    def coin():
        (made := Flip(0.5)).constrain(lambda heads: 3 if heads else 1)
        return made

    @ppl.program
    def cached():
        return (yield coin())

    return cached()


@fault(BadValue, "tally keeps state", (*DISCRETE, "forward"))
def a_function_that_keeps_state():
    calls = itertools.count()
    return Apply(Flip(0.5), lambda heads: heads + next(calls), name="tally")


@fault(BadValue, "least changes its argument in place", (*CONTINUOUS, "forward"))
def a_function_that_sorts_its_argument():
    def least(values):
        values.sort()
        return values[0]

    return Apply(Normal(0, 1, shape=3), least, name="least")


@fault(BadValue, "point changes its argument in place", CONTINUOUS)
def a_constraint_that_shifts_its_argument():
    def near_one(values):
        values -= 1
        return -values @ values

    point = Normal(0, 1, shape=2, name="point")
    point.log_constrain(near_one)
    return point


@fault(BadValue, EQUALITY, CONTINUOUS)
def a_program_that_requires_a_continuous_value():
    @ppl.program
    def exactly_two():
        level = yield Normal(0, 1)
        yield ppl.require(level == 2)
        return level

    return exactly_two()


@fault(BadValue, EQUALITY, ("auto", "mh", "smc"))
def a_predicate_that_needs_one_of_two_values():
    level = Normal(0, 1)
    level.condition(lambda x: x > 0 and (x == 1 or x == 2))
    return level


@fault(BadValue, EQUALITY, ("auto", "mh", "smc"))
def an_equality_among_other_tests():
    a, b = Normal(0, 1), Normal(0, 1)
    ((a == b) & (a > 0)).condition(True)
    return a


@fault(BadValue, "constraint on level gave -[0-9]", (*SMOOTH, "advi"))
def a_negative_constraint():
    level = Normal(0, 1, name="level")
    level.constrain(lambda x: x)
    return level


@fault(BadValue, "constraint on level gave -[0-9]", CONTINUOUS)
def a_log_density_given_as_a_constraint():
    level = Normal(0, 1, name="level")
    level.constrain(lambda x: -0.5 * x * x - 1)
    return level


@fault(BadValue, "noisy draws its own random numbers", (*DISCRETE, "forward"))
def a_method_that_is_random_for_one_value():
    class Sensor:
        rng = None

        def read(self, on):
            return 1 if on else self.rng.random()

    sensor = Sensor()
    sensor.rng = np.random.default_rng(0)
    return Apply(Flip(0.5), sensor.read, name="noisy")


@fault(BadValue, "level gave inf", ("auto", "mh", "metropolis", "smc"))
def a_wall_of_the_wrong_sign():
    level = Normal(0, 1, name="level")
    level.log_constrain(lambda x: math.inf if x > 1 else 0.0)
    return level


@fault(BadValue, r"y: .*\(4, 1\).*\(4,\)", CONTINUOUS)
def a_function_that_gives_a_column():
    slope, x = Normal(0, 1), np.arange(4.0)
    Normal(Apply(slope, lambda b: b * x[:, None]), 1, name="y").condition(x)
    return slope


@fault(BadValue, "share was observed as 1.0 at index 1, at the end", CONTINUOUS)
def a_proportion_of_exactly_one():
    mean = ppl.Beta(2, 2)
    ppl.Beta(9 * mean, 9 * (1 - mean), name="share").condition([np.nan, 1.0, 0.5])
    return mean


@fault(BadValue, r"parts was observed as \[0.0, 1.0\], at the end", ("auto", "smc"))
def a_composition_with_an_empty_part():
    alpha = ppl.Gamma(2, 1, shape=2)
    ppl.Dirichlet(alpha, name="parts").condition([0.0, 1.0])
    return alpha


@fault(BadType, "gave '(yes|no)'", FINITE)
def a_predicate_that_answers_in_words():
    die = ppl.DiscreteUniform(1, 6)
    die.condition(lambda face: "yes" if face > 3 else "no")
    return die


@fault(ppl.ModelError, r"Pair\(a, b\).constrain", ("auto", "smc"))
def a_constraint_that_reads_another_model():
    a, b = Normal(0, 1), Normal(0, 1)
    a.log_constrain(lambda x: -((x - b) ** 2))
    return a


@fault(LimitExceeded, "tosses calls itself without end.*Chain", ("auto", "mh", "exact", "smc"))
def a_recursion_through_if():
    def count():
        return If(Flip(0.5), 1, count() + 1)

    return Chain(Flip(0.5), lambda _: count(), name="tosses")


@pytest.mark.parametrize(("build", "error", "words", "method"), FAULTS)
def test_the_error_names_the_model_and_the_value(build, error, words, method):
    model = build()
    with pytest.raises(error, match=words):
        METHODS[method](model)


def test_an_equality_that_can_hold_is_kept():
    @ppl.program
    def clipped():
        level = yield Normal(0, 1)
        yield ppl.require(max(level, 0) == 0 or level == 2)
        return level

    level = clipped()
    mean = METHODS["importance"](level).mean(level)
    assert mean == pytest.approx(-math.sqrt(2 / math.pi), abs=0.06)


def test_an_equality_may_hold_as_terms_cancel_or_are_observed():
    level, seen, coin = Normal(0, 1), Normal(0, 1), Flip(0.5)
    level.condition(lambda x: x - abs(x) == 0)
    seen.condition(1.0)
    (((2 * seen + 1) * 3 == 9) & coin).condition(True)
    post = ppl.importance(level, coin, draws=4000, seed=1)
    assert post.mean(level) == pytest.approx(math.sqrt(2 / math.pi), abs=0.06)
    assert post.prob(coin) == pytest.approx(1)


def test_a_rare_factor_of_zero_is_a_point_mass():
    off = Flip(0.002)
    (abs(Normal(0, 1)) * ~off).condition(0.0)
    assert ppl.importance(off, draws=10_000, seed=1).prob(off) == pytest.approx(1)


@pytest.mark.parametrize(
    "test", [lambda word: word, lambda word: word and word[0] == "a", lambda word: [*word]]
)
def test_a_predicate_may_rely_on_what_python_counts_as_false(test):
    word = ppl.Dist((1, ""), (1, "a"))
    word.condition(test)
    assert ppl.exact(word).prob(word, "a") == pytest.approx(1)


def test_a_function_may_give_a_value_that_takes_labels():
    row = Apply(Flip(0.3), lambda heads: pd.Series({"heads": int(heads), "tosses": 1}))
    total = row[np.array(["heads", "tosses"])].sum()
    assert ppl.exact(total).mean(total) == pytest.approx(1.3)


def test_a_rate_that_the_data_keeps_positive_is_sampled():
    rate = Normal(5, 5)
    ppl.Poisson(rate).condition([20] * 30)
    grid = np.linspace(10, 30, 2001)
    logs = 600 * np.log(grid) - 30 * grid - (grid - 5) ** 2 / 50
    mean = np.average(grid, weights=np.exp(logs - logs.max()))
    assert ppl.sample(rate, seed=1).mean(rate) == pytest.approx(mean, abs=0.12)


def doubled_with_no_trace(x):
    try:
        return 2 * x
    except OverflowError:
        return 0.0


FOLDS = {
    "abs": abs,
    "square": lambda x: x**2,
    "twice": lambda x: x + x,
    "censored": lambda x: np.maximum(x, 0),
    "shifted_sine": lambda x: np.sin(x) + 1,
    "opaque": lambda x: Apply(x, doubled_with_no_trace),
}


@pytest.mark.parametrize("fold", FOLDS.values(), ids=FOLDS)
@pytest.mark.parametrize("method", ["auto", "mh", "importance"])
def test_a_branch_with_no_known_density_is_never_given_weight_zero(fold, method):
    coin, x = Flip(0.01), Normal(0, 1)
    shared = If(coin, fold(x), x)
    fresh = Chain(coin, lambda heads: fold(Normal(0, 1)) if heads else Normal(0, 1))
    for observed in (shared, fresh):
        seen = observed.condition(0.5)
        with pytest.raises(ppl.Unsupported, match=r"0.5 cannot be observed.*Add noise"):
            METHODS[method](coin)
        seen.remove()


@pytest.mark.parametrize("method", ["auto", "mh", "importance"])
def test_a_point_mass_of_such_a_branch_still_counts(method):
    coin = Flip(0.5)
    If(coin, np.maximum(Normal(0, 1), 0), ppl.Dist((1, 0.0), (3, Normal(0, 1)))).condition(0)
    assert METHODS[method](coin).prob(coin) == pytest.approx(2 / 3, abs=0.08)


def test_lists_and_arrays_of_tests_hold_in_every_entry():
    @ppl.program
    def both():
        coins = yield Flip(0.5, shape=2)
        yield ppl.require(coins)
        return coins.sum()

    coins = Flip(0.5, shape=2)
    coins.condition(lambda values: [bool(value) for value in values])
    for model in (both(), coins.sum()):
        for method in ("auto", "mh", "importance"):
            assert METHODS[method](model).mean(model) == pytest.approx(2)


@pytest.mark.parametrize("test", [0.3, ppl.Beta(1, 1)], ids=["number", "model"])
def test_a_probability_is_no_test(test):
    with pytest.raises(BadType, match=r"If\(Flip\(p\), a, b\)"):
        If(test, 1, 0)


def test_single_values_of_a_continuous_model_are_refused_at_once():
    with pytest.raises(BadValue, match=r"level is continuous.*Between"):
        Normal(0, 1, name="level").condition(ppl.OneOf(0.0, 2.0))


def test_an_operator_is_called_by_its_operation_and_line():
    assert np.exp(Normal(0, 1)).label.startswith("`exp` (test_faults.py:")


@pytest.mark.parametrize("unrolled", [20, 50_000])
def test_a_program_that_never_ends_is_named(monkeypatch, unrolled):
    monkeypatch.setattr("ppl.model.program.MAX_YIELDS", 20)
    monkeypatch.setattr("ppl.structure.unrolling.MAX_DRAWS", unrolled)

    @ppl.program
    def restless():
        steps = 0
        while steps < 100:
            steps += yield Flip(1.0)

    for method in ("auto", "importance", "smc", "forward"):
        with pytest.raises(LimitExceeded, match="restless has made 20 draws"):
            METHODS[method](restless())


@pytest.mark.parametrize("method", ["auto", "mh", "nuts", "importance", "forward"])
def test_a_model_too_large_for_memory_is_refused(method):
    with pytest.raises(LimitExceeded):
        METHODS[method](Normal(0, 1, shape=(10**7, 10**7)))


def test_a_prediction_or_a_live_run_too_large_for_memory_is_refused():
    huge = Normal(level := Normal(0, 1), 1, shape=(10**7, 10**7), name="huge")
    with pytest.raises(LimitExceeded, match="200 draws of huge"):
        METHODS["forward"](level).predict(huge)
    with closing(Run([huge], seed=1)) as run, pytest.raises(LimitExceeded):
        run.wait(30)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda x: x ^ 2, r"x \*\* 2"),
        (lambda x: x > 0 & x, "brackets"),
        (lambda x: x.__setitem__(0, 1.0), "np.stack"),
        (lambda x: sparse.eye(2).tocsr() @ x, "toarray"),
        (lambda x: x.condition(np.array([1, 3], "timedelta64[ns]")), "1 nanoseconds"),
        (lambda x: ppl.Select({"a": 0.2, "b": 0.8}), "Dist"),
        (lambda x: ppl.sample(x, tune=1000), "warmup="),
        (lambda x: ppl.Normal("y", x, 1, observed=[1, 2]), "name='y'.*condition"),
        (lambda x: ppl.Normal(mu=x, sigma=1), r"\(mean, sd, shape=, name=\).*`mu=`"),
        (lambda x: ppl.Gamma(2, scale=3), "1 / scale"),
        (lambda x: special.softmax(x), "SciPy.*Apply"),
        (lambda x: (x.constrain(stats.norm.logpdf), ppl.sample(x)), "log_constrain"),
        (lambda x: ppl.sample(ppl.Apply(x[0], lambda a: a + x[1]).condition(1).model), "every"),
        (lambda x: ppl.exact(ppl.Apply(ppl.Flip(0.5), ppl.Flip).condition(True).model), "Chain"),
        (lambda x: ppl.exact(ppl.Binomial([1, 3], 0.5).condition([2, 2]).model), "up to 1"),
    ],
)
def test_a_habit_from_another_system_is_told_what_to_write(mistake, words):
    with pytest.raises(ppl.ModelError, match=words):
        mistake(ppl.Normal(0, 1, shape=2))


def test_unsigned_integers_do_not_wrap():
    total = ppl.Constant(np.array([2**63 + 2048, 0], np.uint64)).sum()
    assert ppl.exact(total).mean(total) == 2.0**63 + 2048


@pytest.mark.parametrize("place", ["cov", "cholesky"])
def test_a_covariance_and_its_factor_are_not_taken_for_each_other(place):
    factor = ppl.LKJCholesky(2, 2)
    wrong = factor if place == "cov" else factor @ factor.T
    ppl.MultivariateNormal(0, **{place: wrong}).condition([1.0, 2.0])
    with pytest.raises(ppl.BadValue, match=f"{place} must be"):
        ppl.sample(factor, seed=1)


@pytest.mark.parametrize("method", ["auto", "metropolis", "mh"])
def test_a_rate_that_may_be_negative_gives_the_cut_off_posterior_or_says_how_to(method):
    rate = ppl.Normal(5, 5, name="rate")
    ppl.Poisson(rate).condition([7, 9, 8, 6, 11] * 10)
    grid = np.linspace(5, 12, 701)
    logs = 410 * np.log(grid / 8) - 50 * (grid - 8) - (grid - 5) ** 2 / 50
    try:
        found = ppl.sample(rate, method=method, draws=1000, seed=1).mean(rate)
    except ppl.BadValue as error:
        assert "rate must be" in str(error)
        assert "Truncated" in str(error)
    else:
        assert found == pytest.approx(np.average(grid, weights=np.exp(logs)), abs=0.08)


def test_functions_that_compare_equal_do_not_share_a_table():
    @dataclasses.dataclass(frozen=True)
    class Scale:
        factor: int = dataclasses.field(compare=False)

        def __call__(self, value):
            return self.factor * value

    coin = ppl.Flip(0.5)
    total = ppl.Apply(coin, Scale(1)) + ppl.Apply(coin, Scale(10))
    assert ppl.exact(total).mean(total) == pytest.approx(5.5)


def test_every_test_in_a_required_list_must_hold():
    @ppl.program
    def both():
        a, b = (yield ppl.Flip(0.5)), (yield ppl.Flip(0.5))
        yield ppl.require([a, b])
        return a

    first = both()
    assert ppl.exact(first).prob(first) == pytest.approx(1)


def test_a_time_in_nanoseconds_stays_a_time():
    start = np.datetime64("2020-01-01", "ns")
    day = ppl.If(ppl.Flip(0.7), start, start + np.timedelta64(1, "D"))
    assert ppl.exact(day).prob(
        day, lambda value: value < np.datetime64("2020-01-02")
    ) == pytest.approx(0.7)


def test_a_predicate_need_not_be_hashable():
    @dataclasses.dataclass
    class Above:
        level: float

        def __call__(self, value):
            return value > self.level

    x = ppl.Normal(0, 1)
    x.condition(Above(0))
    assert METHODS["importance"](x).mean(x) == pytest.approx(math.sqrt(2 / math.pi), abs=0.06)


def test_a_column_of_labels_on_one_choice_is_told_what_to_write():
    choice = ppl.Dist((1, "a"), (1, "b"))
    choice.condition(["a", "a", "b"])
    with pytest.raises(ppl.ImpossibleEvidence, match="each entry on a model of its own"):
        ppl.exact(choice)


def test_a_few_zero_inflated_counts_are_compiled_and_predicted():
    absent, rate = ppl.Flip(0.4, shape=3), ppl.Gamma(2, 1)
    counts = ppl.If(absent, 0, ppl.Poisson(rate, shape=3))
    counts.condition([3, 2, 1])
    post = ppl.sample(rate, seed=1)
    assert post.plan[0].engine == "compiled"
    assert post.predict(counts).mean(axis=(0, 1)) == pytest.approx([2, 2, 2], abs=0.2)


def test_a_name_from_another_system_is_told_what_to_write():
    with pytest.raises(AttributeError, match="Flip"):
        _ = ppl.Bernoulli


@pytest.mark.parametrize("method", ["auto", "mh", "importance"])
def test_data_in_an_iterator_is_not_taken_for_no_data(method):
    rows, slope = zip([1.0, 2.0], [2.0, 4.0], strict=True), ppl.Normal(0, 1)
    slope.log_constrain(lambda b: -sum((y - b * x) ** 2 for x, y in rows))
    for _ in range(2):
        with pytest.raises(ppl.BadValue, match=r"zip.*list"):
            METHODS[method](slope)
