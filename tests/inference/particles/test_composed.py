import numpy as np
import pytest

import ppl
from ppl import Flip, If, Normal
from ppl.inference import MH, Cycle, Mix
from tests.cases import Expect, check


def mixed_model():
    shifted, x = Flip(0.5, name="shifted"), Normal(0, 1, name="x")
    Normal(x + If(shifted, 2.0, 0.0), 1).condition(2)
    p = 1 / (1 + np.exp(-1))
    return shifted, x, [Expect(shifted, p), Expect(x, 1 - p)]


def walk(now):
    return Normal(now + 0.3, 1.5)  # lopsided, so that its correction matters


@pytest.mark.parametrize(
    "compose",
    [
        lambda a, x: MH(a, x),
        lambda a, x: Cycle(MH(a), MH(x, proposal=walk, steps=2)),
        lambda a, x: Mix((1, MH(a)), (2, MH(x))),
        lambda a, x: Cycle(Mix((1, MH()), (5, MH(x, proposal=walk))), MH(a)),
    ],
)
def test_compositions_keep_the_posterior(compose):
    shifted, x, expectations = mixed_model()
    post = ppl.sample(
        shifted, x, method=compose(shifted, x), draws=1500, chains=2, warmup=100, seed=1
    )
    check(post, expectations)


def test_a_mixture_moves_one_part_at_a_time_in_proportion():
    a, b = Normal(0, 1), Normal(0, 1)
    fresh = Normal(0, 1)  # always accepted
    method = Mix((1, MH(a, proposal=fresh)), (3, MH(b, proposal=fresh)))
    post = ppl.sample(a, b, method=method, draws=500, warmup=0, seed=1)
    moved_a, moved_b = (np.diff(post.draws(m)) != 0 for m in (a, b))
    assert (moved_a != moved_b).all()
    assert moved_a.mean() == pytest.approx(0.25, abs=4.5 * (3 / 16 / moved_a.size) ** 0.5)


@pytest.mark.parametrize(
    ("compose", "words"),
    [
        (lambda a, x: MH(x), "No step of this kernel moves shifted"),
        (lambda a, x: MH(a, x, Normal(0, 1, name="stray")), "stray"),
        (lambda a, x: Cycle(MH(a), MH(x, proposal=Flip(0.5))), "x takes real numbers"),
        (lambda a, x: Cycle(MH(a), "nuts"), "takes kernels"),
        (lambda a, x: Mix(MH(a), MH(x)), "pairs"),
    ],
)
def test_a_kernel_that_does_not_fit_is_refused(compose, words):
    shifted, x, _ = mixed_model()
    with pytest.raises(ppl.ModelError, match=words):
        ppl.sample(shifted, x, method=compose(shifted, x), draws=10)


def test_a_fixed_proposal_must_cover_its_model():
    x = ppl.Normal(0, 1, name="x")
    with pytest.raises(ppl.BadValue, match=r"support of x .* draws only from"):
        ppl.sample(x, method=MH(x, proposal=ppl.Gamma(2, 1)), draws=10, seed=1)
    x.condition(ppl.Between(low=0))
    assert ppl.sample(x, method=MH(x, proposal=ppl.Gamma(1, 1)), draws=10, seed=1).mean(x) > 0


def test_uneven_weights_do_not_make_a_right_model_look_biased():
    ppl.Normal(x := ppl.Normal(0, 1), 0.5).condition([1.0, 2.0])
    assert not ppl.check(x, draws=1000, seed=1).biased
