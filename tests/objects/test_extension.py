"""Users' own classes, schemes and proposals."""

import math

import numpy as np
import pytest
from scipy import special

import ppl
from ppl import Beta, Flip, If, Normal
from tests.cases import effective_size
from tests.objects.running import assert_mean, assert_weighted, draws, start, weighted
from tests.objects.stationary import distance


class PaperSelect(ppl.Model):
    """The paper's Select, with its scheme."""

    def init_rand(self, rng, *weights):
        return int(rng.choice(len(weights), p=np.divide(weights, sum(weights))))

    def density_rand(self, rand, *weights):
        return weights[rand] / sum(weights)

    def proposal_scheme(self, move, condition):
        if move.chance(0.5):
            move.propose_this(condition)
        else:
            choice = move.pick(len(self.args))
            move.assess_old_density()
            move.propose_arg(self.args[choice])
            move.with_updates_to(*self.args[:choice], *self.args[choice + 1 :])
            move.assess_new_density()


class Total(ppl.NoRandModel):
    def compute_value(self, rand, *parts):
        return sum(parts)


class TradingTotal(Total):
    """Its scheme moves an amount from one part to another, which keeps the total."""

    def proposal_scheme(self, move, condition):
        def trade(rng, a, b):
            amount = rng.normal(0, 1.5)
            return (a + amount, b - amount), 0.0

        i = move.pick(len(self.args))
        move.propose_jointly([self.args[i], self.args[i - 1]], trade)


def test_the_papers_select():
    weight = Beta(1, 1)
    choice = PaperSelect(weight, 1 - weight)
    choice.constrain(lambda index: [3, 1][index])
    weights, choices = draws(weight, choice)
    assert_mean(weights, 7 / 12)
    assert_mean(choices, 0.25)


def test_a_scheme_of_ones_own_mixes_better_than_the_default():
    class Distance(ppl.NoRandModel):
        def compute_value(self, rand, east, north):
            return math.hypot(east, north)

    class TurningDistance(Distance):
        def proposal_scheme(self, move, condition):
            move.propose_jointly(self.args, turn)

    def turn(rng, east, north):
        point = complex(east, north) * np.exp(1j * rng.normal(0, 1.5))
        return (point.real, point.imag), 0.0

    sizes = []
    for cls in (Distance, TurningDistance):
        east = Normal(1, 2)
        Normal(cls(east, Normal(0, 2)), 0.01).condition(3.0)
        drawn = ppl.sample(east, method="mh", draws=1_000, seed=1).draws(east)
        sizes.append(effective_size(drawn))
    assert_mean(drawn, 3 * special.i1(0.75) / special.i0(0.75))  # the angle is von Mises
    assert sizes[1] > 10 * sizes[0]


def test_a_choice_that_depends_on_the_state_is_corrected_for():
    class Lopsided(ppl.Apply):
        def proposal_scheme(self, move, condition):
            first = move.chance(0.9 if move.value(self.args[0]) else 0.2)
            move.propose_arg(self.args[0 if first else 1])

    a = Flip(0.3)
    either = Lopsided(a, Flip(0.5), max)
    either.condition(True)
    assert distance([a], {(True,): 0.3 / 0.65, (False,): 0.35 / 0.65}) < 1e-10


def test_a_proposal_in_one_branch_does_not_weigh_the_branch():
    class Far(Normal):
        def propose_rand(self, rng, rand, condition, mean, sd):
            new = rng.normal(100, 2)
            return new, ((new - 100) ** 2 - (rand - 100) ** 2) / 8

    coin = Flip(0.5)
    assert_mean(draws(coin, If(coin, Far(0, 2), 0.0))[0], 0.5)


def test_only_active_arguments_count():
    class OrElse(ppl.NoRandModel):
        def active_args(self, *values):
            return self.args if values and not values[0] else self.args[:1]

        def compute_value(self, rand, *values):
            return values[-1]

    n = ppl.DiscreteUniform(0, 1)
    assert_mean(draws(OrElse(n, 3 // (1 - n)))[0], 2.0)


class Wait(ppl.Model):
    """An exponential time, with a closed form for a lower bound."""

    slip = 0.0

    def init_rand(self, rng, rate):
        return rng.exponential(1 / rate)

    def density_rand(self, rand, rate):
        return rate * math.exp(-rate * rand) if rand > 0 else 0.0

    def forward(self, rng, condition, rate):
        if isinstance(condition, ppl.Between) and condition.high == math.inf:
            return condition.low + self.init_rand(rng, rate), -rate * condition.low
        return None

    def propose_rand(self, rng, rand, condition, rate):
        step = rng.normal(0, 1)
        return rand * math.exp(step), step * (1 - self.slip)


def test_forward_of_ones_own():
    rate = ppl.Gamma(2, 1)
    Wait(rate).condition(ppl.Between(low=3))
    weights, (rates,) = weighted(rate)
    assert_weighted(weights, rates, 0.5, 1 / 16)
    assert_mean(draws(rate)[0], 0.5, least_ess=50)


def test_check_passes_right_classes():
    weight = Beta(1, 1)
    for model in (Wait(2.0), PaperSelect(weight, 0.5), TradingTotal(Normal(0, 1), Normal(1, 2))):
        assert not ppl.check(model, draws=500, seed=1).biased


def test_check_finds_a_missing_jacobian_and_a_wrong_density():
    class Careless(Wait):
        slip = 1.0

    class Mismatched(Wait):
        def init_rand(self, rng, rate):
            return rng.exponential(rate)

    for cls in (Careless, Mismatched):
        report = ppl.check(cls(2.0, name="wait"), draws=500, seed=1)
        assert report.biased
        assert "P(wait <" in report.text


@pytest.mark.parametrize(
    ("returned", "message"),
    [(1.0, "Return the new"), ((1, 0.0), "real numbers"), ((np.zeros(2), 0.0), r"shape \(2,\)")],
)
def test_what_propose_rand_returns_is_checked(returned, message):
    class Odd(Normal):
        def propose_rand(self, rng, rand, condition, mean, sd):
            return returned

    with pytest.raises(ppl.ModelError, match=message):
        draws(Odd(0, 1))


def test_proposals_and_guides_give_the_same_posterior():
    rate = ppl.Gamma(2, 1)
    ppl.Poisson(rate).condition(6)
    proposals = {rate: lambda now: ppl.LogNormal(math.log(now), 0.5)}
    assert_mean(draws(rate, n=500, proposals=proposals)[0], 4.0)
    weights, _ = weighted(rate, guide={rate: ppl.Gamma(8, 2)}, n=200)
    assert weights == pytest.approx(7 / 256)


@pytest.mark.parametrize(
    ("guide", "message"),
    [
        (lambda x: {Normal(0, 1, name="other"): Normal(0, 1)}, "draws other, but neither"),
        (lambda x: {x: ppl.Poisson(1)}, "x takes real numbers.*whole numbers"),
        (lambda x: {x: Normal(0, 1, shape=2)}, r"x has shape \(\).*\(2,\)"),
        (lambda x: {x: ppl.HalfNormal(1)}, "support of x"),
        (lambda x: {x: 3.0}, "must be a distribution"),
    ],
)
def test_a_mismatched_guide_is_named(guide, message):
    x = Normal(0, 1, name="x")
    with pytest.raises(ppl.ModelError, match=message):
        weighted(x, guide=guide(x))


def test_a_mismatched_proposal_is_named_before_the_run():
    x = Normal(0, 1, name="x")
    with pytest.raises(ppl.BadType, match="x takes real numbers"):
        start(x, proposals={x: lambda now: Flip(0.5)})
