"""Chains that repeat one function share its expansion."""

import functools

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import Chain, Normal, Select
from ppl.structure.recurring import EXPANDED

MOVES = np.array([[0.8, 0.2, 0.0], [0.1, 0.6, 0.3], [0.3, 0.0, 0.7]])
LEVELS = {"low": -1.0, "mid": 0.0, "high": 2.0}
READINGS = np.sin(np.arange(30.0)) * 2


def hidden_markov(calls):
    def move(state):
        calls.append(state)
        return Select(MOVES[state])

    def name(state):
        return list(LEVELS)[state]

    state, belief, log_evidence = Select(MOVES[1]), MOVES[1], 0.0
    for y in READINGS:
        state = Chain(state, move)
        Chain(ppl.Apply(state, name), lambda level: Normal(LEVELS[level], 1)).condition(y)
        belief = belief @ MOVES * stats.norm.pdf(y, list(LEVELS.values()))
        log_evidence, belief = log_evidence + np.log(belief.sum()), belief / belief.sum()
    return state, belief, log_evidence


def test_the_function_is_not_called_for_every_step():
    state, belief, log_evidence = hidden_markov(calls := [])
    post = ppl.exact(state)
    assert post.log_evidence == pytest.approx(log_evidence)
    assert post.prob(state, 2) == pytest.approx(belief[2])
    assert len(calls) < 3 * 2 * EXPANDED


@pytest.mark.parametrize("engine", ["compiled", "objects"])
def test_particles_agree(engine):
    state, _, log_evidence = hidden_markov([])
    post = ppl.smc(state, particles=2000 if engine == "compiled" else 100, engine=engine, seed=1)
    assert abs(post.log_evidence - log_evidence) < 4.5 * post.log_evidence_error


def test_the_draws_of_like_chains_are_independent():
    cause = Select([1, 1, 1])
    effects = [Chain(cause, lambda k: ppl.Flip(MOVES[1, k])) for _ in range(EXPANDED + 2)]
    both = effects[-1] & effects[-2]
    assert ppl.exact(both, effects).prob(both) == pytest.approx(np.mean(MOVES[1] ** 2))


@pytest.mark.parametrize("cached", [True, False])
def test_chains_that_pick_the_same_model_share_its_value(cached):
    coin = functools.cache(lambda k: ppl.Flip(0.5)) if cached else lambda k: coins[k]
    picks = [Chain(Select([1, 1, 1]), coin) for _ in range(EXPANDED + 3)]
    coins = [ppl.Flip(0.5) for _ in range(3)]
    same = picks[-1] == picks[-2]
    assert ppl.exact(picks, same).prob(same) == pytest.approx(2 / 3)
