"""Random programs over one number: the tape's density at a position is the exact evidence of the
finite program in which that number is a constant.
"""

import itertools
import math
import random

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl import Apply, Chain, Constant, Dist, Flip, If, Normal, Select
from ppl.compiler.lower import lower
from ppl.structure.problem import Problem
from tests.compiler.programs import density, slopes, values


def build(seed, number):
    """Models with evidence. Every real one is a function of `number` and of finite models."""
    rng = random.Random(seed)
    bools, ints, reals = [Flip(0.4)], [Select([1, 2, 3])], [number]
    b, i, r = (lambda pool=pool: rng.choice(pool) for pool in (bools, ints, reals))

    def weighted(x, y):
        def branch(test):
            if test:
                Normal(x, 2).condition(0.5)
                y.log_constrain(np.tanh)
            return x if test else y

        return branch

    def guarded(x):
        return If(x > 0.1, Flip(1 / (1 + np.sqrt(x - 0.1))), False)

    makers = [
        (bools, lambda: Flip(logit=r())),
        (bools, lambda: r() > rng.uniform(-1, 1)),
        (bools, lambda: b() ^ (i() == 1)),
        (bools, lambda: If(b(), Flip(logit=r()), b())),
        (bools, lambda: guarded(r())),
        (bools, lambda: Apply(b(), i(), lambda t, k: "ab"[t] * k in ("a", "bb"))),
        (ints, lambda: Select([1, np.exp(np.tanh(r())), 2])),
        (ints, lambda: If(b(), i(), Dist((1, 0), (2, 2)))),
        (ints, lambda: (i() + b()) % 3),
        (ints, lambda: Chain(b(), lambda t: ppl.Binomial(2, 0.2 + 0.5 * t))),
        (reals, lambda: r() * 0.5 + i()),
        (reals, lambda: np.sin(r() - r())),
        (reals, lambda: If(b(), r(), r())),
        (reals, lambda: np.stack([r(), r(), 0.3])[i()]),
        (reals, lambda: Chain(i(), (r(), r(), r()).__getitem__)),
        (reals, lambda: Chain(b(), weighted(r(), r()))),
        (reals, lambda: (lambda k, x: If(k > 0, x / k, x))(i(), r())),
        (reals, lambda: Apply(r(), b(), lambda x, t: -x if t and x > 0.2 else x)),
    ]
    for _ in range(9):
        pool, make = rng.choice(makers)
        pool.append(make())
    observers = [
        lambda: Normal(r(), 1 + i()).condition(0.7),
        lambda: If(b(), Normal(r(), 1), 2 * Normal(r(), 1) + i()).condition(0.2),
        lambda: If(b(), ppl.Poisson(np.exp(np.tanh(r()))), i()).condition(1),
        lambda: r().constrain(lambda x: 1 / (1 + x * x)),
        lambda: i().constrain(lambda k: k + 0.5),
        lambda: (b() | Flip(0.3)).condition(True),
    ]
    for _ in range(3):
        rng.choice(observers)()
    return [*bools, *ints, *reals]


def check(seed, sum_out):
    q = random.Random(seed).gauss(0, 1)
    with ppl.Universe():
        models = build(seed, Constant(q))
        exact = ppl.exact(models, evidence="all")
        wanted, mean, sd = (
            exact.log_evidence + stats.norm.logpdf(q),
            exact.mean(models[-1]),
            exact.std(models[-1]),
        )
    with ppl.Universe():
        models = build(seed, Normal(0, 1))
        try:
            program = lower(Problem.of(models, evidence="all"), sum_out=sum_out)
        except ppl.Unsupported as error:
            assert "ties whole numbers" in str(error) or "not all numbers" in str(error)
            return
    if not len(program.integers.low):
        lp, slope = density(program, [q])
        assert lp == pytest.approx(wanted)
        assert slope == pytest.approx(
            slopes(lambda x: density(program, x)[0], np.array([q])), abs=1e-5
        )
        drawn = values(program, models[-1], np.full((2000, 1), q))
        assert drawn.mean() == pytest.approx(mean, abs=5 * sd / math.sqrt(2000) + 1e-9)
    elif math.prod(program.integers.high + 1) < 2000:
        states = itertools.product(*[range(int(top) + 1) for top in program.integers.high])
        assert special.logsumexp([density(program, [q], s)[0] for s in states]) == pytest.approx(
            wanted
        )


@pytest.mark.parametrize("seed", range(60))
def test_the_tape_agrees_with_the_factor_graph(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr("ppl.compiler.algebra.COMPOSED_CELLS", 8)
        monkeypatch.setattr("ppl.compiler.algebra.MERGED_CELLS", 1)
    check(seed, sum_out=seed % 3 > 0)
