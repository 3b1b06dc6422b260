import math

import numpy as np
import pytest

import ppl
from ppl.live.steps import from_log


def told(run, until, count, **options):
    """The stories of some moves."""
    moves = []
    for _ in range(count):
        last = run.stepper.story
        run.explain(**options)
        until(lambda last=last: run.stepper.story is not last)
        moves.append(run.stepper.story.move)
    return moves


def test_the_factors_of_a_move_multiply_to_its_ratio_and_the_draws_stay(lawn, runs, until):
    lawn[2].condition(True)
    run = runs(*lawn, method="mh")
    posterior = run.wait()
    moves = told(run, until, 40)
    for move in moves:
        product = math.prod(float(value) for _, value in move["factors"])
        assert float(move["ratio"]) == pytest.approx(product, rel=0.02)
        assert move["accepted"] or move["chance"] < 1
    assert any(["rain", "False → True"] in move["updates"] for move in moves)
    assert all(move["chance"] < 1 for move in told(run, until, 10, risky=True))
    assert run.posterior is posterior


def test_a_move_lists_the_conditions_that_were_passed_down(runs, until):
    a, b = ppl.DiscreteUniform(1, 6, name="a"), ppl.DiscreteUniform(1, 6, name="b")
    ppl.Pair(a, b).condition(ppl.PairCondition(ppl.OneOf(1, 2), None))
    run = runs(a, b, method="mh")
    run.wait()
    assert any(["a", "it = 1 or 2"] in move["passed"] for move in told(run, until, 300))


@pytest.mark.parametrize("method", ["metropolis", "hmc", "nuts"])
def test_each_move_ends_on_its_path(runs, until, method):
    point = ppl.Normal(0, 1, shape=2, name="point")
    ppl.Normal(point.sum(), 0.3).condition(1)
    run = runs(point, method=method, step_size=0.3)
    run.wait()
    moves = told(run, until, 12)
    paths = run.stepper.story.paths
    assert [path.moved for path in reversed(paths)] == [move["accepted"] for move in moves]
    for path in paths:
        points, end = path.points.values(point)[0], path.end.values(point)[0, 0]
        assert len(points) > 1 and np.isclose(points, end).all(axis=1).any()


@pytest.mark.parametrize(
    ("log", "text"),
    [
        (0, "1"),
        (-math.inf, "0"),
        (math.log(0.25), "0.25"),
        (-2000 * math.log(10) + 1, "2.72e-2000"),
    ],
)
def test_a_ratio_of_any_size_has_words(log, text):
    assert from_log(log) == text
