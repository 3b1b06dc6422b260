"""Functions as people write them stay on the compiled engine, and keep their values there."""

import contextlib
import importlib
import itertools
import math
import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import ppl
from ppl import Apply, Normal
from ppl.compiler.lower import lower
from ppl.structure.problem import Problem
from ppl.structure.replay import evaluate
from tests.methods import METHODS

DATA = np.linspace(-2, 3, 40)
LEVELS = [0.5, 1.5, 4.0]
FROZEN = stats.gamma(2.5, scale=2)


def huber(r):
    if abs(r) < 1:
        return 0.5 * r * r
    return abs(r) - 0.5


def robust_loss(a, b):
    return sum(huber(y - a) for y in DATA) + b


def reservoir(a, b):
    level, spilt = 1.0, 0
    for rain in DATA:
        level += a * rain
        if level < 0:
            level = 0.0
        elif 2 < level <= 50 and not b > 1:
            spilt += level - 2
            level = 2.0
    return level + spilt


def swaps(a, b):
    for y in DATA:
        if a > y or b > 2 * y:
            a, b = b - 0.1, a
    return a - 2 * b


def appends(a, b):
    found = []
    for y in DATA[::10]:
        if a > y:
            found += [y]
    return len(found) + b


def recurrence(a, b):
    path = np.zeros(6)
    later = path[1:]
    path[0] = a
    for t in range(1, 6):
        path[t] = 0.5 * path[t - 1] + b
    path *= 2
    path[4:] = np.tanh(path[:2])
    return later.sum() + np.exp(-abs(path)).mean()


def imports(a, b):
    from math import cos

    return cos(a) + b


def annotated[T: float](a: T, b: T) -> float:
    total: float = 0.0
    for y in DATA:
        if a > y:
            total: float = total + sum([b * k for k in range(3)])
    return total


def skips(a, b):
    total = 0
    for y in DATA:
        if a < y:
            total -= 1
            continue
        total += b * y
    return total


def stores(a, b):
    cells, found = np.zeros(len(DATA)), []
    for at, y in enumerate(DATA):
        if a > y:
            cells[at] = b
        elif b > y:
            cells[at] = a
        else:
            cells[at] = 1
        if a > -y:
            found.append(y)
        else:
            found.append(b)
    return cells.sum() + sum(found)


def masks(a, b):
    gaps = DATA - a
    same, copies = gaps, [gaps.copy(), np.array(gaps), gaps[[0, 1]]]
    gaps[gaps < 0] = b
    return same.sum() / gaps.size + sum(part.sum() for part in copies)


def doubles(values):
    values *= 2


def aliases(a, b):
    values = DATA * a
    same = values
    if a > 2.5:
        same += b
    if b > 2.5:
        doubles(values)
    return values.sum()


def accumulates(a, b):
    values = DATA * a
    for y in DATA:
        if a > y:
            values += b
    return values.sum()


class Pendulum:
    length = 2.0

    def __call__(self, a, b):
        return self.period(a) + b

    def period(self, a):
        return math.sqrt(self.length + math.exp(a))


FUNCTIONS = {
    **{f.__name__: f for f in (robust_loss, reservoir, swaps, appends, recurrence, imports)},
    **{f.__name__: f for f in (annotated, skips, stores, masks, aliases, accumulates)},
    "filter": lambda a, b: (
        sum(y * b for y in DATA if y > a if y > 0) + sum([1 for y in DATA if y > b])
    ),
    "or": lambda a, b: sum((a > y and b) or 0.5 for y in DATA) + sum(y < a < 2 for y in DATA),
    "newer math": lambda a, b: math.fma(a, 2, b) + math.sumprod([a, b], [2, 3]) + math.fmod(a, 0.7),
    "hypot": lambda a, b: math.hypot(a, b, 1) + math.hypot(a) + math.ldexp(b, 3),
    "default": lambda a, b: max([a - y for y in DATA], default=0) + min([], default=b),
    "object": Pendulum(),
    "expression": lambda a, b: sum(y if y > a else b for y in DATA),
    "lookup": lambda a, b: LEVELS[min(2, int(abs(a)))] + LEVELS[b > 0],
    "array": lambda a, b: np.exp(np.array([a, b])).sum() + np.asarray([a, 1], float).mean(),
    "logsumexp": lambda a, b: special.logsumexp([a, b, 1]) + special.softmax([a, b])[0],
    "math": lambda a, b: math.fsum([a, b]) + math.dist((a, b), (1, 1)) + math.gamma(0.31 + a),
    "sign": lambda a, b: math.copysign(b, a + 0.1234) + statistics.fmean([a, b]),
    "isinstance": lambda a, b: a if isinstance(a, float) and not isinstance(b, int) else b,
    "norm": lambda a, b: stats.norm.logpdf(DATA, a, 1 + b * b).sum() + stats.norm(b).cdf(a),
    "frozen": lambda a, b: FROZEN.pdf(a) + stats.t.logpdf(a, df=3, scale=1 + b * b),
    "poisson": lambda a, b: stats.poisson.logpmf([1, 0, 4], math.exp(a)).sum() + b,
}


def traced(f):
    x, y = Normal(0, 1), Normal(0, 1)
    model = Apply(x, y, f)
    Normal(model, 1).condition(0.5)
    problem = Problem.of([x, y])
    assert not problem.graph.opaque
    return problem, lambda a, b: evaluate(problem.graph.stand_ins[model], {x: a, y: b})


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_is_compiled_with_the_same_values(name):
    problem, value = traced(FUNCTIONS[name])
    assert lower(problem).tape is not None

    @settings(max_examples=15)
    @given(st.integers(-300, 300), st.integers(-300, 300))
    def agrees(a, b):
        a, b = a / 97, b / 97
        with np.errstate(all="ignore"):
            assert value(a, b) == pytest.approx(FUNCTIONS[name](a, b))

    agrees()


class Account:
    total = 0.0

    def add(self, amount):
        self.total += amount
        return self.total


def helper_changes_an_object(a):
    account = Account()
    seen = account.add(3) if a > -3 else 0
    return seen + account.total


def name_of_a_buffer(a):
    cells = np.zeros(2)
    if a > -3:
        same = cells
        same += 1
    return cells[0]


def uses_up_an_iterator(a):
    items = iter(LEVELS)
    if a > -3:
        a += sum(items)
    return a + sum(items)


def adds_at(a):
    cells = np.zeros(2)
    if a > 3:
        np.add.at(cells, [0], 1.0)
    return cells[0]


def suppresses(a):
    with contextlib.suppress(ValueError):
        a = math.log(a + 3)
    return a


def guards_an_index(a):
    def size(at):
        found = []
        if LEVELS[int(at)] > 1:
            found.append(at)
        return len(found)

    return size(a) if 0 < a < 3 else 0


def changes_a_view(a):
    values = DATA * a
    head = values[:5]
    if a > 3:
        head -= 1
    return values.sum()


def changes_another_name(a):
    values = same = DATA * a
    if a > 3:
        same -= 1
    return values.sum()


@pytest.mark.parametrize(
    "f",
    [
        *(helper_changes_an_object, name_of_a_buffer, uses_up_an_iterator, adds_at, suppresses),
        *(changes_a_view, changes_another_name),
    ],
)
def test_an_effect_in_a_rare_branch_is_kept(f):
    model = Apply(Normal(0, 1), lambda a: f(a) + robust_loss(a, 0))
    graph = Problem.of([model]).graph
    assert model in graph.opaque or all(graph.confirms(model, [a]) for a in (-4.0, 4.0))


def test_a_test_inside_a_branch_is_made_only_in_that_branch():
    _, value = traced(lambda a, b: guards_an_index(a) + robust_loss(0, b) + robust_loss(b, 0))
    assert value(2.0, 0.0) - value(7.0, 0.0) == pytest.approx(1)


LAWS = {
    **dict.fromkeys(["norm", "halfnorm", "cauchy", "halfcauchy", "laplace", "uniform"], ()),
    **dict.fromkeys(["lognorm", "t", "gamma", "invgamma", "poisson"], (1.7,)),
    **dict.fromkeys(["bernoulli", "geom"], (0.3,)),
    **{"expon": (), "beta": (2, 3.5), "binom": (5, 0.3), "nbinom": (3, 0.4)},
}


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("question", ["logpdf", "pdf", "cdf", "logsf"])
def test_scipy_gives_the_same_where_it_is_traced(name, question):
    law = getattr(stats, name)
    counts = isinstance(law, stats.rv_discrete)
    ask = getattr(law, question.replace("pdf", "pmf") if counts else question)

    def f(x, scale):
        return ask(x, *LAWS[name], 1) if counts else ask(x, *LAWS[name], loc=0.2, scale=scale)

    x, scale = ppl.Poisson(2) if counts else Normal(1, 1), ppl.LogNormal(0, 1)
    graph = Problem.of([model := Apply(x, scale, f)]).graph
    if model in graph.opaque:
        assert "pdf" not in question and name not in ("norm", "uniform", "expon")
        return
    for at in [-3, 0, 1, 2, 3, 9, 1.5]:
        for size in (0.7, 2.5, -1.0):
            with np.errstate(all="ignore"):
                found = evaluate(graph.stand_ins[model], {x: at, scale: size})
                assert found == pytest.approx(f(at, size), nan_ok=True), (at, size)


def test_a_loss_with_a_test_for_each_row_gives_the_posterior():
    x = Normal(0, 2)
    x.log_constrain(lambda a: -robust_loss(a, 0))
    post = ppl.sample(x, seed=1)
    grid = np.linspace(-2, 3, 2001)
    weights = np.exp([-robust_loss(a, 0) - a * a / 8 for a in grid])
    mean = integrate.trapezoid(grid * weights) / integrate.trapezoid(weights)
    assert post.plan[0].engine == "compiled"
    assert abs(post.mean(x) - mean) < 4 * post.std(x) / math.sqrt(post.verdict.ess)


def test_a_file_that_changed_after_its_import_is_not_believed(tmp_path, monkeypatch):
    source = "def f(a):\n    return sum(1 if a > 9 + i else a for i in range(20))\n"
    (tmp_path / "edited.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    f = importlib.import_module("edited").f
    (tmp_path / "edited.py").write_text(source.replace("1 if", "2 if"))
    model = Apply(Normal(0, 1), f)
    assert model in Problem.of([model]).graph.opaque


def test_evidence_in_a_branch_is_not_attached_on_both_sides():
    def noted(x):
        ppl.Flip(0.1).condition(True)
        return 1.0

    def f(x):
        total = sum(x if x > y else 0.0 for y in DATA)
        return Normal(total + (noted(x) if x > 0 else 0.0), 1)

    x = Normal(0, 1)
    post = ppl.importance(x, ppl.Chain(x, f), draws=2000, seed=1)
    assert abs(post.prob(x > 0) - 1 / 11) < 0.02


@pytest.mark.parametrize("total", [sum, math.fsum])
@pytest.mark.parametrize("tenth", [0.1, np.float64(0.1)], ids=["Python's", "NumPy's"])
def test_a_sum_of_tenths_rounds_as_python_rounds_it(total, tenth):
    least = 10 if total([tenth] * 10) >= 1 else 11
    coins = ppl.ListModel([ppl.Flip(0.3) for _ in range(20)])
    full = Apply(coins, lambda cs: total(tenth if c else 0 for c in cs) >= 1)
    assert ppl.exact(full).prob(full) == pytest.approx(stats.binom.sf(least - 1, 20, 0.3))


def test_a_sum_of_tenths_in_a_long_program_rounds_as_python_rounds_it():
    @ppl.program
    def filling():
        cups = []
        for _ in range(20):
            cups.append(0.1 * (yield ppl.Flip(0.3)))
        return sum(cups) >= 1

    full = filling()
    assert ppl.exact(full).prob(full) == pytest.approx(stats.binom.sf(9, 20, 0.3))


@pytest.mark.parametrize("method", ["auto", "importance"])
def test_numpy_adds_booleans_by_or(method):
    x = Normal(0, 1, shape=4)
    count = Apply(x, lambda v: ((v > 1) + (v > 2) * (v > 0)).sum() + ((v[0] > 3) + (v[0] > 4)))
    Normal(count, 100).condition(0)
    graph = Problem.of([count]).graph
    assert count in graph.opaque or graph.confirms(count, [np.full(4, 5.0)])
    assert METHODS[method](count).mean(count) == pytest.approx(4 * stats.norm.sf(1), abs=0.1)


def test_arrays_of_tests_and_pythons_own_stay_compiled():
    def f(a, b):
        inside = (a + 2 < DATA) + (b < DATA) * (b + 1 > DATA)
        return inside.sum() + ((math.exp(a) > 1) + (round(np.exp(b)) > 1) + (max(a, b) > 0))

    _, value = traced(f)
    assert [value(*at) for at in [(0.5, 2.0), (-3.0, 0.0)]] == [f(0.5, 2.0), f(-3.0, 0.0)]


def test_any_and_all_stop_at_a_plain_item_that_settles_them():
    def f(a, b):
        return a * any(k > 3 for k in itertools.count()) + all(
            k < 2 and b > k for k in (0, 1, 2, None)
        )

    assert traced(f)[1](2.0, 5.0) == 2


def test_particles_notice_a_trace_that_fails_between_the_extremes():
    x = Normal(0, 1, shape=2)
    band = Apply(x, lambda v: float(0.6 < v[0] < 1 and np.isscalar(v[0])))
    found = ppl.importance(band, draws=2000, seed=1).mean(band)
    assert found == pytest.approx(stats.norm.cdf(1) - stats.norm.cdf(0.6), abs=0.03)
