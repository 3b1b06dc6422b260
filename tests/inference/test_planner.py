import math

import numpy as np
import pytest

import ppl
from ppl import Apply, Flip, If, Normal


def informed():
    """A mean whose posterior is Normal(1, sqrt(1/101))."""
    mean = Normal(0, 1)
    Normal(mean, 1).condition(np.full(100, 1.01))
    return mean


def test_each_independent_part_gets_its_own_sampler():
    mean, coin, prior, odd = informed(), Flip(0.5), Normal(3, 1), Normal(0, 1)
    If(coin, Flip(0.9), Flip(0.1)).condition(True)
    Apply(odd, lambda v: str(v).startswith("-")).condition(False)
    post = ppl.sample(mean, coin, prior, odd, seed=1)
    plan = {step.part: step for step in post.plan}
    methods = [plan[name].method for name in ("mean", "prior", "odd")]
    assert methods == ["nuts", "forward", "metropolis in Python"]
    assert "runs only in Python" in plan["odd"].reason
    answers = [(mean, 1), (coin, 0.9), (prior, 3), (odd, math.sqrt(2 / math.pi))]
    for model, answer in answers:
        assert post.mean(model) == pytest.approx(answer, abs=4 * post.std(model) / math.sqrt(1000))


def test_an_opaque_function_that_is_only_reported_is_applied_to_the_draws():
    mean = informed()
    text = Apply(mean, lambda v: f"{v:.3f}")
    post = ppl.sample(mean, text, size=Apply(text, len), seed=1)
    assert post.plan[0].method == "nuts"
    assert post.draws(text)[0, :50].tolist() == [f"{v:.3f}" for v in post.draws(mean)[0, :50]]
    assert post.prob("size", 5) == 1
    with pytest.raises(ppl.ModelError, match=r"broken.*KeyError"):
        ppl.sample(Apply(mean, lambda v: {}[str(v)], name="broken"))


def test_a_trace_that_fails_where_the_chains_go_moves_the_run_to_the_objects():
    x = Normal(0, 1)
    Normal(x, 0.01).condition(8)
    y = Apply(x, lambda v: -1.0 if isinstance(v, float) and v > 6 else v)
    assert ppl.sample(y, draws=200, seed=1).mean(y) == -1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "nut"}, "one of auto"),
        ({"method": "gibbs", "step_size": 1}, "step_size needs"),
        ({"method": "nuts"}, "coin depends only on discrete"),
    ],
)
def test_a_method_that_does_not_fit_is_refused(options, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.sample(Flip(0.5, name="coin"), **options)


def test_a_function_applied_to_the_draws_gets_values_in_their_own_types():
    size, x = ppl.Dist((0.5, 2), (0.5, 0.5)), ppl.Normal(0, 1)
    text = ppl.Apply(size, x, lambda size, x: f"{size} {x}".split()[0])
    assert set(ppl.sample(text, draws=50, seed=1).draws(text).flat) == {"2", "0.5"}


def test_a_function_applied_to_the_draws_may_not_give_nan():
    parsed = ppl.Apply(ppl.Normal(0, 1), lambda x: float(str(x) if x > 0 else "nan"), name="parsed")
    with pytest.raises(ppl.BadValue, match=r"parsed.*NaN"):
        ppl.sample(parsed, draws=50, seed=1)
