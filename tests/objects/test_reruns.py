"""Programs that take their steps as plain runs."""

import pickle

import cloudpickle
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import Dist, Flip, Normal, Select
from ppl.objects import runs
from tests.objects.open_worlds import aircraft
from tests.objects.running import assert_mean, start

pdf = stats.norm.pdf


@ppl.program
def walk():
    place, steps = 0.0, 0
    while (yield Flip(0.5)):
        place += yield Normal(1, 1)
        steps += 1
    yield Normal(place, 1).condition(2.0)
    return steps


def random_length():
    counts = np.arange(60)
    return walk(), np.average(counts, weights=0.5**counts * pdf(2, counts, np.sqrt(counts + 1)))


@ppl.program
def noise(scale):
    return (yield ppl.Normal(0, scale) if (yield Select([1, 3])) else Normal(0, scale) + 1)


def nested_with_evidence_outside():
    @ppl.program
    def total():
        level = yield Normal(0, 1)
        return level + (yield noise((yield Dist((1, 1), (1, 2)))))

    Normal(result := total(), 1).condition(3.0)
    x = np.linspace(-9, 12, 2_000)
    prior = sum(3 * pdf(x, 0, sd) + pdf(x, 1, sd) for sd in (2**0.5, 5**0.5))
    return result, np.average(x, weights=prior * pdf(3, x))


def shared_and_required():
    shared = Normal(0, 1)

    @ppl.program
    def above():
        first = yield shared
        other = Normal(first, 1)
        yield ppl.require((yield other) > 0)
        yield ppl.factor(-abs((yield other) - (yield other)))
        return (yield shared)

    return above(), 1 / np.sqrt(np.pi)


def chain_of(model, n=160, warmup=40, seed=1):
    sampler, state = start(model, warmup=warmup, seed=seed)
    sampler.advance(state, warmup)
    return sampler.advance(state, n).blocks[0].T.astype(float), state.kernel.reruns


@pytest.mark.parametrize("case", [random_length, nested_with_evidence_outside, shared_and_required])
def test_runs_stand_for_sweeps_and_keep_the_posterior(case):
    model, mean = case()
    values, reruns = chain_of(model)
    assert reruns.share > 0.5
    assert reruns.taken.accepted == reruns.taken.tried
    assert_mean(values, mean, least_ess=40)


def test_runs_that_weigh_wrongly_are_corrected(monkeypatch):
    model, mean = nested_with_evidence_outside()
    monkeypatch.setattr(runs.Run, "observed", lambda *_: None)  # the prior's mean is 0.25
    values, reruns = chain_of(model, n=300)
    assert reruns.taken.accepted < reruns.taken.tried
    assert_mean(values, mean, least_ess=20)


@pytest.mark.parametrize("build", [walk, lambda: aircraft((-4.0, 3.0, 2.0))[0]])
def test_a_copy_of_a_copy_of_a_chain_makes_the_same_draws(build):
    sampler, state = start(build(), warmup=40)
    sampler.advance(state, 30)
    with ppl.Universe():
        twin, copied = pickle.loads(
            cloudpickle.dumps(pickle.loads(cloudpickle.dumps((sampler, state))))
        )
    assert np.array_equal(sampler.advance(state, 30).blocks[0], twin.advance(copied, 30).blocks[0])
