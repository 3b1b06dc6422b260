import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import Normal
from tests.inference.particles.test_weighing import close, has_evidence


@pytest.mark.parametrize("engine", ["compiled", "objects"])
def test_a_guide_changes_the_weights_and_not_the_answer(engine):
    mean = Normal(0, 100, name="mean")
    Normal(mean, 0.1).condition(7)
    post = ppl.importance(mean, guide={"mean": Normal(7, 0.15)}, draws=2000, seed=1, engine=engine)
    close(post, mean, 7)
    has_evidence(post, stats.norm(0, np.hypot(100, 0.1)).logpdf(7))


def test_a_guide_with_thin_tails_is_not_trusted():
    x = Normal(0, 1)
    post = ppl.importance(x, guide={x: Normal(0, 0.4)}, draws=200_000, seed=1)
    assert not post.converged


def test_a_guide_gives_a_flat_prior_something_to_draw_from():
    mean = ppl.Flat()
    Normal(mean, 1).condition([1, 3])
    close(ppl.smc(mean, guide={mean: ppl.StudentT(4, 0, 3)}, seed=1), mean, 2)


def test_a_guide_may_follow_earlier_draws():
    x, guide = 0, {}
    for y in [3.0, 6.0]:
        before, x = x, Normal(x, 1)
        guide[x] = Normal((before + y) / 2, 0.5**0.5)
        Normal(x, 1).condition(y)
    post = ppl.smc(x, guide=guide, seed=1)
    close(post, x, 4.2)
    assert post.stage_ess[0] == pytest.approx(post.trace.draws)


@pytest.mark.parametrize(
    ("guide", "words"),
    [
        (lambda m: [Normal(0, 1)], "must be a dict"),
        (lambda m: {Normal(0, 1, name="stray"): Normal(0, 1)}, "stray, which is no part"),
        (lambda m: {"typo": Normal(0, 1)}, "typo"),
        (lambda m: {m["seen"]: Normal(0, 1)}, "seen, but the evidence sets"),
        (lambda m: {m["mean"]: Normal(0, 1)}, "mean, which is computed"),
        (lambda m: {m["x"]: 3.0}, "for x must be a proper distribution"),
        (lambda m: {m["x"]: ppl.Poisson(3)}, "x takes real numbers.*whole numbers"),
        (lambda m: {m["x"]: Normal(0, 1, shape=2)}, r"x has shape \(\).*\(2,\)"),
        (lambda m: {m["x"]: ppl.Gamma(2, 1)}, "x takes values from -inf.*from 0 "),
        (lambda m: {m["die"]: ppl.Select([1, 1])}, "die takes values from 0 to 2.*0 to 1"),
        (lambda m: {m["die"]: ppl.Select([1, 0, 1])}, "die can be 1"),
        (lambda m: {m["below"]: ppl.Uniform(-9, 0)}, "below takes values"),
        (lambda m: {m["shares"]: Normal(0, 1, shape=2)}, "shares.*Simplex"),
        (lambda m: {m["x"]: Normal(m["mean"], 1)}, "for x depends on that model's own value"),
        (lambda m: {m["x"]: (g := Normal(0, 1)), m["below"]: Normal(g, 1)}, "guide for x"),
    ],
)
def test_a_guide_that_does_not_fit_is_named(guide, words):
    x, die = Normal(0, 1, name="x"), ppl.Select([1, 1, 1], name="die")
    below, shares = ppl.Uniform(-9, x, name="below"), ppl.Dirichlet([1, 1], name="shares")
    mean = (x + die + below + shares[0]).named("mean")
    seen = Normal(mean, 1, name="seen")
    seen.condition(1)
    with pytest.raises(ppl.ModelError, match=words):
        ppl.importance(x, guide=guide({m.name: m for m in (x, die, below, shares, mean, seen)}))
