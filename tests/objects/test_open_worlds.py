"""Models whose structure is random: shortcuts, inheritance, births and deaths."""

import math

import numpy as np
import pytest

import ppl
from ppl import Apply, Chain, DiscreteUniform, Flip, If, Normal
from ppl.objects import jumps, kernel
from ppl.objects.nodes import state_of
from tests.objects import open_worlds
from tests.objects.running import assert_mean, draws, start
from tests.objects.stationary import distance


@pytest.mark.parametrize(
    "build",
    [
        lambda: open_worlds.aircraft((-4.6, 3.2, 2.1, -3.3)),
        lambda: open_worlds.urn((True, True, False, True)),
        lambda: open_worlds.change_points((2, 1, 9, 7, 3)),
        lambda: open_worlds.grammar("a b a a b"),
        open_worlds.restaurant,
    ],
    ids=["aircraft", "urn", "change_points", "grammar", "restaurant"],
)
def test_the_number_of_things(build):
    count, shares = build()
    (x,) = draws(count, n=1_500)
    assert_mean(x, sum(k * share for k, share in shares.items()))
    assert_mean(x == (likeliest := max(shares, key=shares.get)), shares[likeliest])


def test_arrays_keep_their_entries_as_they_grow():
    size = DiscreteUniform(1, 6)
    parts = Chain(size, lambda n: Normal(1, 1, shape=n))
    weights = Chain(size, lambda n: ppl.Dirichlet(np.arange(1, n + 1)))
    Normal(Apply(parts, np.sum), 1).condition(4.0)
    Apply(weights, lambda w: w[0]).constrain(lambda first: first)
    sizes = np.arange(1, 7)
    odds = np.exp(-0.5 * (4 - sizes) ** 2 / (sizes + 1)) / np.sqrt(sizes + 1) / sizes.cumsum()
    assert_mean(draws(size, n=1_000)[0], odds @ sizes / odds.sum())


def test_results_that_swap_their_parameters(monkeypatch):
    monkeypatch.setattr(kernel.Kernel, "_swap_share", lambda self: 0.9)
    wide, narrow = Normal(0, 3), Normal(1, 0.5)
    is_wide = Flip(0.5)
    Chain(is_wide, lambda w: Normal(wide if w else narrow, 1)).condition(3.0)
    odds = math.exp(-9 / 20 + 4 / 2.5) * math.sqrt(1.25 / 10)
    assert_mean(draws(is_wide, narrow, n=1_000)[0], odds / (1 + odds))
    with ppl.Universe():  # both are in use throughout
        pair, first = [Normal(0, 1), Normal(2, 1)], Flip(0.5)
        Chain(first, lambda f: Normal(pair[not f], 1)).condition(0.0)
        assert_mean(draws(first, *pair, n=1_000)[0], 1 / (1 + math.exp(-1)))


def two_draws_from_an_urn(most):
    count = DiscreteUniform(1, most)
    a, b = (Chain(count, lambda n: DiscreteUniform(0, n - 1)) for _ in range(2))
    (a == b).constrain(lambda same: 3 if same else 1)
    odds = {(n,): 1 + 2 / n for n in range(1, most + 1)}
    return distance([count], {n: odd / sum(odds.values()) for n, odd in odds.items()}, most=100)


def test_births_and_deaths_are_stationary_to_rounding_error(monkeypatch):
    assert two_draws_from_an_urn(3) < 1e-10
    merge = jumps.Jump._merge
    monkeypatch.setattr(jumps.Jump, "_merge", lambda *args: 1.1 * merge(*args))
    with ppl.Universe():
        assert two_draws_from_an_urn(2) > 1e-4


@pytest.mark.parametrize("name", ["aircraft", "urn", "grammar", "restaurant"])
def test_the_world_stays_in_order(name):
    sampler, state = start(getattr(open_worlds, name)()[0], warmup=30)
    world = state.kernel.world
    for _ in range(100):
        sampler.advance(state, 1)
        active = [node for node in world.nodes.values() if node.active]
        assert set(active) == set(world.active)
        assert set(world.sites) == {n for n in active if n.size and not n.pin}
        assert set(world.holders.values()) == {n for n in active if n.address is not None}
        assert all(n.root or n.children for n in active)
        assert all(n in child.parents and child.active for n in active for child in n.children)
        assert all(p.height < n.height and p.active for n in active for p in n.parents)


def test_a_rejected_birth_or_death_leaves_no_trace():
    sampler, state = start(open_worlds.aircraft()[0], warmup=30)
    sampler.advance(state, 30)
    world = state.kernel.world

    def snapshot():
        return {n: (state_of(n), set(n.children)) for n in world.active}, dict(world.holders)

    for _ in range(50):
        before, jump = snapshot(), jumps.Jump(world, world.find(*state.kernel.counts))
        jump.run(world.dice.pick(2) or -1)
        jump.revert()
        assert snapshot() == before
        sampler.advance(state, 1)


def test_switches_and_observations_through_them_take_the_shortcut(monkeypatch):
    means = [Normal(0, 3), If(Flip(0.5), Normal(2, 1), 2 * Normal(0, 1))]
    for seen in (-1.0, 2.0):
        Chain(ppl.Select([1, 1]), lambda k: Normal(means[k], 1)).condition(seen)
    sampler, state = start(Chain(Flip(0.5), lambda first: means[first]))
    sampler.advance(state, 100)
    slow, one_site = [], kernel.one_site
    monkeypatch.setattr(kernel, "one_site", lambda *args: slow.append(1) or one_site(*args))
    sampler.advance(state, 300)
    assert len(slow) < 0.02 * 300 * sampler.updates_per_draw


def test_a_shortcut_that_gives_up_hands_on_its_draws():
    """The draw of `inner` decides whether the shortcut meets a model that it cannot run."""

    class Slow(ppl.NoRandModel):
        def active_args(self, *values):
            return self.args

        def compute_value(self, rand, value):
            return value

    outer = Flip(0.5)
    value = If(outer, If(Flip(0.4), Slow(1), 2), 0)
    assert distance([value], {(0,): 0.5, (1,): 0.2, (2,): 0.3}) < 1e-10


def test_an_observed_chain_with_plain_and_computed_results():
    kind = ppl.Select([1, 1, 1])
    results = (lambda: Normal(0, 1), lambda: 2 * Normal(0, 1), lambda: 5.0)
    Chain(kind, lambda k: results[k]()).condition(1.0)
    plain, doubled = math.exp(-0.5), math.exp(-0.125) / 2
    assert_mean(draws(kind, n=700)[0], doubled / (plain + doubled))


def test_fresh_draws_go_where_warm_up_found_their_line():
    is_near = Flip(0.5)
    place = Chain(is_near, lambda near: Normal(0, 100) if near else ppl.Uniform(-50, 50) + 0)
    Normal(place, 1).condition(3.0)
    sampler, state = start(is_near, warmup=600)
    sampler.advance(state, 600)
    assert any(state.kernel.world.catalog.habits.found.values())
    odds = math.exp(-4.5 / 10_001) / math.sqrt(2 * math.pi * 10_001) / 0.01
    assert_mean(draws(is_near, n=1_000, warmup=600)[0], odds / (1 + odds))
