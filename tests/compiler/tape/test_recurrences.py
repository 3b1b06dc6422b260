"""A linear recurrence becomes a few vector operations, and gives what the loop gives."""

import numpy as np
import pytest

from ppl import Dual
from ppl.compiler.tape import Builder
from tests.tapes import instructions, run

Y = np.random.default_rng(0).normal(size=300)

# Each takes the state, the position and an observation.
LINEAR = {
    "garch": lambda x, q, y: q[0] ** 2 + q[1] ** 2 * (y - q[2]) ** 2 + q[3] ** 2 * x,
    "moving average": lambda x, q, y: y - (q[0] + q[1] * x),
    "reverting": lambda x, q, y: q[0] + q[1] * (x - q[0]) + q[2] * y,
    "walk": lambda x, q, y: x + np.sin(q[0] * y),
    "decay": lambda x, q, y: x * (1 - q[0] / 100),
    "varying": lambda x, q, y: np.tanh(q[0] + y) * (q[1] - x) * 0.9,
}
OTHERS = {
    "logistic map": lambda x, q, y: x * (1.5 - x * q[0] ** 2 / 10),
    "feedback": lambda x, q, y: 0.5 * x + np.sin(x + y * q[0]) / 4,
    "squares": lambda x, q, y: 0.1 * (x * x) + q[0] * y / 9,
    "doubled": lambda x, q, y: 0.3 * (x + x) + q[0] * y,
}


def loop(step, count):
    def terms(q):
        x, found = q[3] ** 2, []
        for y in Y[:count]:
            x = step(x, q, y)
            found.append(np.cos(x - y))
        return found

    return terms


def checked(terms, q=(0.7, -0.6, 0.4, 0.8)):
    b, q = Builder(), np.array(q)
    tape = b.finish(terms(b.position(4)))
    value, slope, _ = run(tape, q)
    expected = [sum(terms(Dual(q, axis))) for axis in np.eye(4)]
    assert value == pytest.approx(expected[0].value, rel=1e-10)
    assert slope == pytest.approx([each.derivative for each in expected], rel=1e-8, abs=1e-9)
    return len(instructions(tape))


@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_recurrence_takes_few_instructions(name):
    assert checked(loop(LINEAR[name], 300)) < 100


@pytest.mark.parametrize("name", OTHERS)
def test_other_recurrences_keep_their_values(name):
    checked(loop(OTHERS[name], 100))


@pytest.mark.parametrize("count", [65, 66, 67, 128, 129, 130, 131])
def test_lengths_about_a_power_of_two(count):
    checked(loop(LINEAR["reverting"], count))


def test_a_coefficient_of_zero():
    checked(loop(LINEAR["garch"], 100), (0.7, -0.6, 0.4, 0.0))


@pytest.mark.parametrize("coupled", [False, True])
def test_one_recurrence_drives_another(coupled):
    def terms(q):
        error, variance, found = q[0], q[1] ** 2, []
        for y in Y:
            variance = 0.1 + q[2] ** 2 * error**2 / 9 + q[3] * variance
            error = y - q[1] * error + (variance / 99 if coupled else 0)
            found.append(error**2 / variance)
        return found

    assert checked(terms) < 200 or coupled
