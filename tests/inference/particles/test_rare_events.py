"""Conditions that no forward sample meets: passed down, or reached by degrees."""

import math

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import Normal
from ppl.inference.particles.moves import Mover
from tests.inference.particles.test_weighing import close, has_evidence

SF = stats.norm.sf


def beyond(z):
    """The mean of a standard normal, given that it passes z."""
    return stats.norm.pdf(z) / SF(z)


@pytest.mark.parametrize(
    ("test", "low", "high"),
    [
        (lambda v: v > 6, 6, math.inf),
        (lambda v: 9 < v < 9.1, 9, 9.1),
        (lambda v: (v >= 20) & (v <= 21), 20, 21),
    ],
)
def test_a_comparison_in_a_predicate_confines_the_draw(test, low, high):
    (x := Normal(0, 1)).condition(test)
    post = ppl.importance(x, draws=2000, seed=1)
    assert post.log_evidence == pytest.approx(math.log(SF(low) - SF(high)))
    close(post, x, stats.truncnorm(low, high).mean())


@ppl.program
def required(total):
    value = yield total
    yield ppl.require(value > 14)
    return value


WAYS = {
    "operator": lambda total: (total > 14).condition(True),
    "negated": lambda total: (total <= 14).condition(False),
    "predicate": lambda total: total.condition(lambda v: v / 2 > 7),
    "interval": lambda total: total.condition(ppl.Between(low=14)),
    "heavy tail": lambda total: (np.exp(total) > math.exp(14)).condition(True),
    "program": required,
}


@pytest.mark.parametrize("way", WAYS)
def test_a_far_threshold_on_a_sum_is_reached_by_degrees(way):
    made = WAYS[way](total := Normal(0, 1, shape=4).sum())
    post = ppl.smc(total := made if way == "program" else total, particles=1500, seed=1)
    has_evidence(post, math.log(SF(7)))
    close(post, total, 2 * beyond(7))


def test_each_side_of_an_and_is_reached():
    a, b = (Normal(0, 1, shape=2).sum() / math.sqrt(2) for _ in range(2))
    ppl.Pair(a, b).condition(lambda pair: pair[0] > 5 and 100 * pair[1] > 400)
    post = ppl.smc(b, particles=2000, seed=1)
    has_evidence(post, math.log(SF(5) * SF(4)))
    close(post, b, beyond(4))


def test_both_sides_of_an_or_are_kept():
    (total := Normal(0, 1, shape=4).sum()).condition(lambda v: v > 12 or v < -12)
    post = ppl.smc(above := total > 0, seed=1)
    has_evidence(post, math.log(2 * SF(6)))
    assert 0.3 < post.prob(above) < 0.7


@pytest.mark.parametrize("warp", [lambda v: 1000 * v, lambda v: np.exp(4 * v), lambda v: v**3])
def test_the_sides_of_an_or_may_have_any_scales(warp):
    total = Normal(0, 1, shape=2).sum() / math.sqrt(2)
    ((below := total < -5) | (warp(total) > warp(5.0))).condition(True)
    post = ppl.smc(below, particles=2000, seed=1)
    has_evidence(post, math.log(2 * SF(5)))
    close(post, below, 0.5)


def test_a_side_that_detours_can_reach_does_not_crowd_out_the_other():
    wait = ppl.Exponential(1, shape=2).sum()
    ((high := Normal(0, 1, shape=4).sum() > 11) | (wait > 20)).condition(True)
    post, total = ppl.smc(high, particles=1500, moves=6, seed=1), SF(5.5) + stats.gamma(2).sf(20)
    has_evidence(post, math.log(total))
    assert post.prob(high) == pytest.approx(SF(5.5) / total, abs=0.1)


def test_a_side_that_can_be_drawn_exactly_does_not_hide_the_other():
    ((first := Normal(0, 1) > 5) | (Normal(0, 1) > 5)).condition(True)
    post = ppl.smc(first, particles=2000, seed=1)
    has_evidence(post, math.log(2 * SF(5)))
    close(post, first, 0.5)


def test_a_branch_behind_a_far_threshold_is_found():
    ppl.If(far := Normal(0, 1) > 5, Normal(0, 1) > 0, Normal(0, 1) > 5).condition(True)
    close(ppl.smc(far, seed=1), far, 1 / 3)


def test_a_threshold_out_of_reach_is_soon_given_up(monkeypatch):
    steps, step = [], Mover.tighten
    monkeypatch.setattr(Mover, "tighten", lambda mover: steps.append(1) or step(mover))
    (total := ppl.Uniform(0, 1) + ppl.Uniform(0, 1)).condition(lambda v: v > 3)
    with pytest.raises(ppl.SearchExhausted, match="rare or impossible"):
        ppl.smc(total, seed=1)
    assert len(steps) < 30


def test_importance_says_what_to_use():
    (total := Normal(0, 1, shape=9).sum()).condition(lambda v: v > 30)
    with pytest.raises(ppl.SearchExhausted, match=r"as a comparison.*ppl.smc"):
        ppl.importance(total, draws=2000, seed=1)
