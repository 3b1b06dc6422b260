"""What a model means: small models with closed forms, each through every method that applies."""

import functools
import math

import numpy as np
import pytest
from scipy.stats import norm

import ppl
from ppl import Apply, Chain, Flip, If, Normal
from tests.methods import FINITE, METHODS, SAMPLERS, SMOOTH

RULES = []
BLOCKS = 10  # in each chain, whose means give the Monte Carlo error


def mean_is(mean, methods):
    def register(build):
        for method in methods:
            RULES.append(pytest.param(build, mean, method, id=f"{build.__name__}-{method}"))

    return register


@mean_is(0.75, FINITE)
def evidence_on_a_shared_result_counts_once():
    @functools.cache
    def coin():
        shared = Flip(0.5)
        shared.constrain(lambda heads: 3 if heads else 1)
        return shared

    return Chain(Flip(0.5), lambda _: coin()) & Chain(Flip(0.5), lambda _: coin())


@mean_is(0.9, ("auto", "exact", "importance"))
def evidence_added_after_a_universe_has_closed_counts():
    with ppl.Universe():
        cause = Flip(0.5)
    If(cause, Flip(0.9), Flip(0.1)).condition(True)
    return cause


@mean_is(4 / 3, ("auto", "importance"))
def a_wait_of_zero_has_a_density():
    rate = ppl.Gamma(2, 1)
    ppl.Gamma(1, rate).condition([0.0, 2.0])
    return rate


@mean_is(1, SMOOTH)
def one_observation_said_in_two_ways_counts_once():
    level = Normal(0, 1)
    reading = Normal(level, 1)
    reading.condition(2.0)
    (reading + 1).condition(3.0)
    return level


@mean_is(0.5, FINITE)
def a_branch_weighs_an_outer_model_only_while_active():
    outer = Flip(0.5)

    def branch(taken):
        if taken:
            outer.constrain(lambda heads: 3 if heads else 1)
        return taken

    return Chain(Flip(0.5), branch) & outer


@mean_is(norm.pdf(0), SAMPLERS)
def a_bad_rate_in_an_inactive_branch_is_no_error():
    rate = Normal(0, 1)
    return If(rate > 0, ppl.Poisson(rate), 0)


@mean_is(1, SMOOTH)
def an_intervention_says_nothing_of_its_causes():
    cause = Normal(0, 1)
    dose = 2 * cause
    dose.intervene(2.0)
    Normal(dose + cause, 1).condition(4.0)
    return cause


@mean_is(0.75, SAMPLERS)
def the_jacobian_follows_a_functions_branch():
    narrow = Flip(0.5)
    Apply(narrow, Normal(0, 1), lambda narrow, x: x if narrow else 3 * x).condition(0.0)
    return narrow


@mean_is(0.6, SMOOTH)
def each_point_mass_outweighs_a_density():
    share = ppl.Beta(1, 1)
    for amount in (0, 0, 1.5):
        ppl.Dist((share, 0.0), (1 - share, ppl.Exponential(1))).condition(amount)
    return share


@mean_is(4 / 3, SMOOTH)
def a_missing_entry_is_left_unobserved():
    level = Normal(0, 1)
    Normal(level, 1).condition([1, np.nan, 3])
    return level


@mean_is(0.8, SMOOTH)
def a_missing_entry_may_bear_on_other_evidence():
    level = Normal(0, 1)
    readings = Normal(level, 1, shape=2)
    readings.condition([2.0, np.nan])
    Normal(readings.sum(), 1).condition(2.0)
    return level


@mean_is(6.5, SAMPLERS)
def data_outside_a_random_support_has_weight_zero():
    trials = ppl.Poisson(5)
    ppl.Binomial(trials, 0.5).condition(4)
    return trials


@mean_is(1 / (1 + math.exp(-1)), FINITE)
def a_rate_of_zero_gives_zero_for_certain():
    idle = Flip(0.5)
    ppl.Poisson(If(idle, 0, 1)).condition(0)
    return idle


@mean_is(44 / 45, ("auto", "gibbs", "exact", "importance", "smc"))
def very_rare_evidence_is_possible():
    coins = [Flip(0.5) for _ in range(44)]
    Apply(*coins, lambda *heads: sum(heads) >= 43).condition(True)
    return coins[0]


@mean_is(1e9, SMOOTH)
def scales_may_be_far_apart():
    large = Normal(0, 1e9)
    Normal(large / 1e9 + Normal(0, 1), 1).condition(3.0)
    return large


@mean_is(1, ("auto", "mh", "importance", "forward"))
def a_program_may_change_an_array_that_it_drew():
    @ppl.program
    def shifted():
        point = yield Normal(0, 1, shape=2)
        point += 1
        yield Flip(0.5)
        yield Flip(0.5)
        return point[0]

    return shifted()


SLAB, SPIKE = norm.pdf(2.5, 0, math.hypot(10, 1)), norm.pdf(2.5, 0, math.hypot(0.01, 1))


@mean_is(SLAB / (SLAB + SPIKE), SAMPLERS)
def a_narrow_spike_is_not_lost():
    wide = Flip(0.5)
    Normal(Normal(0, If(wide, 10, 0.01)), 1).condition(2.5)
    return wide


@mean_is(2 * SLAB / (SLAB + SPIKE), ("auto",))
def an_array_of_narrow_spikes_is_not_lost():
    wide = Flip(0.5, shape=2)
    Normal(Normal(0, If(wide, 10, 0.01)), 1).condition([2.5, 2.5])
    return wide.sum()


@pytest.mark.parametrize(
    "prior",
    [
        lambda wide, slab: Normal(0, If(wide, 10, 0.01)),
        lambda wide, slab: Normal(0, If(wide, slab, 0.01)),
        lambda wide, slab: Normal(0, slab * If(wide, 1, 0.001)),
        lambda wide, slab: Normal(0, ppl.Apply(wide, slab, lambda w, s: s if w else 0.01)),
        lambda wide, slab: If(wide, Normal(0, slab), Normal(0, 0.01)),
    ],
)
def test_a_gradient_method_refuses_a_narrow_spike(prior):
    effect = prior(Flip(0.5), ppl.HalfNormal(10)).named("effect")
    Normal(effect, 1).condition(2.5)
    with pytest.raises(ppl.ModelError, match="effect has a spike"):
        METHODS["nuts"](effect)


def monte_carlo_error(post, model, method):
    if method == "exact":
        return 0
    if method in ("importance", "smc"):
        return post.std(model) / math.sqrt(post.effective_draws)
    draws = post.draws(model)
    means = draws.reshape(BLOCKS * len(draws), -1).mean(axis=1)
    return means.std(ddof=1) / math.sqrt(len(means))


@pytest.mark.parametrize(("build", "mean", "method"), RULES)
def test_every_method_gives_the_closed_form(build, mean, method):
    model = build()
    post = METHODS[method](model)
    assert abs(post.mean(model) - mean) <= 5 * monte_carlo_error(post, model, method) + 1e-9
