import math
from math import sqrt

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ppl
from ppl import Apply, Chain, Flip, ListModel, Normal
from ppl.inference.planner import plan
from ppl.structure.problem import Problem
from ppl.structure.replay import evaluate


def softplus(x):
    return math.log(1 + math.exp(x))


def stepped(x, y):
    if x < 0:
        return -1
    return x if 0 < y < 1 and x > y else y * 2


ORDINARY = [
    stepped,
    lambda x, y: softplus(x) + sqrt(abs(y)),
    lambda x, y: min(x, y, 0.3) - max([x, 1]),
    lambda x, y: (int(x), round(y), float(x > y), math.floor(y)),
    lambda x, y: any(v > 1 for v in (x, y)) or not x > -1,
    lambda x, y: np.array([x, y]) * 2,
    lambda x, y: "high" if x + y > 0 else "low",
    lambda x, y: x**2 if isinstance(2, int) else y,
]


@pytest.mark.parametrize("f", ORDINARY)
@given(a=st.floats(-3, 3), b=st.floats(-3, 3))
def test_ordinary_python_is_traced(f, a, b):
    x, y = Normal(0, 1), Normal(0, 1)
    model = Apply(x, y, f)
    graph = Problem.of([model]).graph
    assert not graph.opaque
    assert evaluate(graph.stand_ins[model], {x: a, y: b}) == pytest.approx(f(a, b))
    assert graph.confirms(model, (a, b))


@pytest.mark.parametrize(
    "f",
    [
        str,
        lambda v: f"{v:.1f}",
        lambda v: {0: 1}.get(v, 2),
        lambda v: 1 if type(v) is float else 2,
        lambda v: {"kept": v},
        lambda v: sum(1 for _ in range(int(abs(v)))),
    ],
)
def test_what_cannot_be_traced_is_opaque(f):
    model = Apply(Normal(0, 1), f)
    assert model in Problem.of([model]).graph.opaque


def test_a_trace_that_is_wrong_only_far_out_is_caught_there():
    def f(v):
        return 0.0 if type(v) is float and v > 50 else v

    model = Apply(Normal(0, 1), f)
    graph = Problem.of([model]).graph
    assert graph.confirms(model, [1.0]) and not graph.confirms(model, [60.0])


def test_a_long_list_is_searched_in_linear_size():
    status = ListModel(Flip(0.999) for _ in range(500))
    mission = Chain(status, lambda ok: "attack" if False in ok else "defend")
    problem = Problem.of([mission])
    assert not problem.graph.opaque and len(problem.models) < 5 * 500
    assert ppl.exact(mission).prob(mission, "defend") == pytest.approx(0.999**500)


def test_inner_functions_may_close_over_a_continuous_value():
    def inner(scale):
        return Chain(Normal(0, scale), lambda mean: Normal(mean, scale))

    model = Chain(ppl.Gamma(2, 2), inner)
    graph = Problem.of([model]).graph
    assert not graph.opaque and graph.confirms(model, [0.7])


@pytest.mark.filterwarnings("ignore:Bitwise inversion")
@pytest.mark.parametrize(
    "count", [lambda cs: sum(c is True for c in cs), lambda cs: sum(c * ~c for c in cs) / -2]
)
def test_a_trace_that_is_wrong_only_for_rare_outcomes_is_not_used(count):
    total = ppl.Apply([ppl.Flip(0.001) for _ in range(20)], count)
    graph = Problem.of([total]).graph
    assert total in graph.opaque


def test_small_batches_are_checked_only_past_the_extremes_so_far():
    calls = []

    def curve(a):
        calls.append(type(a))
        return a * a

    x = Normal(0, 1)
    Normal(Apply(x, curve), 1).condition(0.5)
    sampler = plan(Problem.of([x]))
    state = sampler.init(np.random.default_rng(0), 100)
    sampler.advance(state, 400)
    calls.clear()
    for _ in range(200):
        sampler.advance(state, 2)
    assert len(calls) < 60
