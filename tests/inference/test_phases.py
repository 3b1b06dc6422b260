"""Dense graphs whose ordered and disordered phases no sweep passes between."""

import itertools

import numpy as np
import pytest
from scipy import special

import ppl


def potts(size, values, pull):
    """Whether two of some opinions agree, when every pair would like to."""
    opinions = [ppl.Select([1] * values) for _ in range(size)]
    for a, b in itertools.combinations(opinions, 2):
        (a == b).log_constrain(lambda same: same * pull / size)
    return opinions[0] == opinions[1]


def agreement(size, values, pull):
    """The chance of that, from the law of how many hold one opinion."""
    k = np.arange(size + 1)
    rest = one = pull / size * k * (k - 1) / 2 - special.gammaln(k + 1)
    for _ in range(values - 2):
        rest = np.array([special.logsumexp(rest[: m + 1] + one[m::-1]) for m in k])
    return values * special.softmax(one + rest[::-1]) @ (k * (k - 1)) / size / (size - 1)


@pytest.mark.parametrize("case", [(70, 20, 7.5), (70, 10, 4.95)], ids=["ordered", "both"])
def test_jumps_give_each_phase_its_weight(case):
    post = ppl.sample(agree := potts(*case), seed=1)
    assert post.converged and "jumps" in str(post.plan)
    truth = agreement(*case)
    assert abs(post.prob(agree) - truth) < 4.5 * np.sqrt(truth * (1 - truth) / 1000)


def test_jumps_do_not_depend_on_the_length_of_a_run():
    agree = potts(40, 3, 4)
    short, long = (ppl.sample(agree, draws=n, warmup=3, seed=1) for n in (21, 50))
    assert "jumps" in str(long.plan)
    assert (short.draws(agree) == long.draws(agree)[:, :21]).all()
