from types import SimpleNamespace

import pytest

import ppl
from ppl.live import epoch as epoch_module
from ppl.live.epoch import MAX_OVERRUN, Epoch
from ppl.live.methods import Settings
from ppl.structure.problem import Problem


@pytest.fixture
def batch_sizes(monkeypatch):
    """The sizes of one chain's batches, on a clock that only the sampler moves."""
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now, monotonic=lambda: clock.now)
    monkeypatch.setattr(epoch_module, "time", clock)

    def sizes(per_call, per_draw):
        epoch = Epoch(0, "", Settings("auto", 1, 1), [])
        epoch.prepare(Problem.of([ppl.Flip(0.5)]))
        advance, seen = epoch.sampler.advance, []

        def slowly(state, n):
            clock.now += per_call + per_draw * n
            seen.append(n)
            return advance(state, n)

        epoch.sampler.advance = slowly
        for _ in range(20):
            epoch.advance(10_000, seconds=0.02)
        return seen

    return sizes


def test_a_fixed_cost_as_long_as_the_slice_is_spread_over_many_draws(batch_sizes):
    assert batch_sizes(per_call=0.02, per_draw=0.0001)[-1] >= 400


@pytest.mark.parametrize("per_draw", [0.001, 0.03, 1.0])
def test_costly_draws_still_come_in_short_batches(batch_sizes, per_draw):
    assert max(batch_sizes(0, per_draw)) <= max(1, MAX_OVERRUN / per_draw)
