"""Incremental evaluation gives the bits that a whole evaluation gives, and does less."""

import numpy as np
import pytest
from scipy import special

from ppl.compiler.tape import Builder
from ppl.compiler.tape.code import CAPACITY
from ppl.kernels.tape import evaluate, reevaluate, set_integer, workspace

N = 700
rng = np.random.default_rng(0)
Y, PAIRS, X = rng.integers(0, 3, N), rng.integers(0, N, (2, 2 * N)), rng.normal(size=(3, N))

MODELS = {
    "counts": lambda k, q: special.xlogy(k, np.exp(q[0])) - special.gammaln(k + 1) - q[1] * k,
    "hard": lambda k, q: np.where((k < 3) | (Y < 2), np.sin(k * Y), -np.inf),
    "mixture": lambda k, q: -np.square(Y - q[k]) / np.exp(q[::-1])[k],
    "pairs": lambda k, q: np.exp(q[0] * (k[PAIRS[0]] == k[PAIRS[1]])),
    "neighbours": lambda k, q: np.cos(np.concatenate([k[:5], k[1:] - k[:-1], [q[1] * k[7]]])),
    "scalars": lambda k, q: np.stack([np.sin(k[i] + i) * k[i // 2] for i in range(N)]).max(),
    "total": lambda k, q: np.sin(np.sin(k).sum() * X[0]),
    "totals": lambda k, q: np.sin(np.cos(k).reshape(-1, 4).sum(0)).sum() + np.cos(X @ k).sum(),
    "running": lambda k, q: np.sin(np.cumsum(k)),
    "table": lambda k, q: np.sin(np.exp(k)[k[::-1]]),
    "matrix": lambda k, q: (
        np.linalg.solve(k[:9].reshape(3, 3) + 9 * np.eye(3), q[:3]).sum() + np.sin(k)
    ),
}


def build(name):
    b = Builder()
    return b.finish([MODELS[name](b.integers(N), b.position(4))])


@pytest.mark.parametrize("name", MODELS)
def test_updates_match_whole_evaluations(name):
    tape, rng = build(name), np.random.default_rng(1)
    work, fresh, q = workspace(tape), workspace(tape), rng.normal(size=4)
    evaluate(tape, work, q)
    for step in range(300):
        for i in rng.integers(0, 12 if step % 3 else N, rng.choice([1, 1, 1, 2, 5, 300])):
            set_integer(tape, work, i, float(rng.integers(4 if step < 150 else 3)))
        fresh[:N] = work[:N]
        if step % 50 == 0:  # What is left waiting across a whole evaluation does no harm.
            q = rng.normal(size=4)
            evaluate(tape, work, q)
        assert reevaluate(tape, work) == evaluate(tape, fresh, q)


def test_an_update_leaves_other_entries_alone():
    tape = build("counts")
    work = workspace(tape)
    before = evaluate(tape, work, np.zeros(4))
    work[N - 1] = 50  # Unannounced and in another block, so only a whole evaluation sees it.
    set_integer(tape, work, 0, 2.0)
    assert tape.code[CAPACITY] and reevaluate(tape, work) == pytest.approx(before - np.log(2))
