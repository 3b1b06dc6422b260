import gc
import math
import sys
import threading
import weakref

import numpy as np
import pytest

import ppl
from ppl.live import record, worker
from ppl.live import run as run_module
from ppl.live.methods import METHODS
from ppl.live.run import Run
from ppl.live.snapshot import PANELS, Snapshots

RAIN_IF_WET = 0.2187 / 0.4749


def near(p, posterior):
    return pytest.approx(p, abs=4 * math.sqrt(p * (1 - p) / posterior.verdict.ess))


def live_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("ppl-live")]


def test_a_converged_run_pauses_itself_and_holds_no_thread(lawn, runs, until):
    run = runs(*lawn, speed=None)
    assert not live_threads()
    run.start()
    until(lambda: not run.running)
    assert run.posterior.converged
    assert run.posterior.prob(lawn[0]) == near(0.3, run.posterior)
    until(lambda: not live_threads())
    assert sys.getswitchinterval() == 0.005


def test_a_dropped_run_is_freed(lawn, until):
    run = Run(lawn)
    run.wait()
    until(lambda: not live_threads())
    freed = weakref.ref(run)
    del run
    gc.collect()
    assert freed() is None


@pytest.mark.parametrize("method", ["auto", "gibbs", "mh"])
def test_no_draw_from_before_an_edit_counts_after_it(lawn, runs, method):
    rain, _, wet = lawn
    run = runs(*lawn, method=method)
    before = run.wait()
    run.edit.observe(wet, True)
    assert run.posterior.draws(wet).all()
    after = run.wait()
    assert after.draws(wet).all()
    assert after.prob(rain) == near(RAIN_IF_WET, after)
    assert run.before is before and not before.draws(wet).all()


def test_some_chains_go_on_from_where_they_were_but_not_all(lawn, runs, monkeypatch):
    run = runs(*lawn, method="gibbs")
    run.wait()
    sampler, hints = type(run.epoch.sampler), []
    init = sampler.init

    def spy(self, rng, warmup, previous=None):
        hints.append(previous is not None)
        return init(self, rng, warmup, previous)

    monkeypatch.setattr(sampler, "init", spy)
    run.edit.observe(lawn[2], True)
    run.wait()
    assert hints == [False, True, False, True]


def test_an_edit_in_a_cell_starts_an_epoch_only_if_it_bears_on_the_run(lawn, runs):
    run = runs(*lawn)
    first = run.wait()
    ppl.Flip(0.5).condition(True)
    assert run.wait() is first
    lawn[2].condition(False)
    assert not run.posterior.draws(lawn[2]).any()
    assert run.before is first


def test_a_knob_that_a_function_reads_never_mixes_two_settings(runs):
    knob = ppl.Knob(0, 0, 100, step=1)
    echo = ppl.Apply(ppl.Flip(0.5), lambda coin: knob.value, name="echo")
    run = runs(echo, method="mh", speed=None)
    for setting in range(1, 20):
        run.edit.turn(knob, setting)
        assert set(run.posterior.draws(echo).ravel()) == {setting}


def test_impossible_evidence_keeps_the_last_good_state_until_it_is_undone(runs):
    a, b, other = (ppl.Flip(0.5, name=name) for name in ("a", "b", "other"))
    either = (a | b).named("either")
    run = runs(a, b, other, either)
    snapshots = Snapshots(run)
    for model in (a, other, b):
        run.edit.observe(model, False)
    run.wait()
    run.edit.observe(either, True)
    with pytest.raises(ppl.ImpossibleEvidence):
        run.wait()
    shown = snapshots.take()
    assert shown["status"]["conflict"] == ["a = False", "b = False", "either = True"]
    assert shown["status"]["stale"]
    assert [remedy["command"] for remedy in shown["status"]["remedies"]] == ["undo"]
    assert [row["p"] for row in shown["beliefs"][3]["rows"]] == [0, 1]
    run.edit.undo()
    assert run.wait().prob(either) == 0
    assert not snapshots.take()["status"]["stale"]


@pytest.mark.parametrize("method", ["auto", "mh"])
def test_an_error_in_a_function_is_shown_in_place(runs, method):
    knob = ppl.Knob(1, 0, 2, name="knob")
    coin = ppl.Flip(0.5, name="coin")
    coin.constrain(lambda heads: 1 / knob.value if heads else 1.0)
    run = runs(coin, method=method)
    run.wait()
    run.edit.turn(knob, 0)
    with pytest.raises(ppl.ModelError, match="ZeroDivisionError"):
        run.wait()
    shown = Snapshots(run).take()
    assert "coin" in shown["status"]["detail"] and shown["beliefs"]
    knob.value = 0.5
    assert run.wait().prob(coin) == near(2 / 3, run.posterior)


def test_a_method_that_cannot_run_the_model_offers_one_that_can(lawn, runs):
    run = runs(*lawn, method="nuts")
    with pytest.raises(ppl.Unsupported, match="rain"):
        run.wait()
    (remedy,) = Snapshots(run).take()["status"]["remedies"]
    run.configure(**remedy["args"])
    assert run.wait().converged


@pytest.mark.parametrize("method", [method for method in METHODS if method != "exact"])
def test_every_method_finds_a_conjugate_posterior_and_fills_every_panel(runs, until, method):
    mean = ppl.Normal(0, 1, shape=2, name="mean")
    ppl.Normal(mean, 1, name="seen").condition([2, -2])
    run = runs(mean, method=method)
    posterior = run.wait()
    assert posterior.mean(mean) == pytest.approx([1, -1], abs=4 * math.sqrt(0.5 / 1000))
    snapshots = Snapshots(run)
    until(lambda: snapshots.take(PANELS)["diagnostics"])
    shown = snapshots.take(PANELS)
    assert [row["mean"] for row in shown["beliefs"][0]["rows"]] == pytest.approx(
        posterior.mean(mean)
    )
    assert [row["name"] for row in shown["diagnostics"]["rows"]][:2] == ["mean[0]", "mean[1]"]
    assert bool(shown["diagnostics"]["curve"]) == (method in ("advi", "fullrank", "smc"))
    assert len(shown["traces"]) == 3 * run.settings.has_chains
    assert shown["plane"]["keys"] == ["mean[0]", "mean[1]"]


def test_pause_step_and_reset(lawn, runs, until):
    run = runs(*lawn, speed=1)
    for made in (1, 2, 3):
        run.step()
        until(lambda made=made: run.epoch.draws and run.epoch.draws.made == made)
    assert not run.running
    stepped = run.posterior.draws(lawn[0])
    run.reset()
    run.pace(1000)
    assert np.array_equal(until(lambda: run.posterior).draws(lawn[0])[:, :3], stepped)


def test_a_run_that_nobody_watches_rests(lawn, runs, until):
    run = runs(*lawn, speed=30)
    run.start()
    until(lambda: run.epoch.draws)
    run.watch(False)
    until(lambda: not live_threads())
    made = run.epoch.draws.made
    run.watch(True)
    until(lambda: run.epoch.draws.made > made)


def test_memory_is_bounded_however_long_it_runs(lawn, runs, until):
    run = runs(*lawn, speed=None)
    run.wait()
    run.start()
    until(lambda: run.epoch.draws.made > 40 * record.MAX_KEPT)
    assert run.running
    assert record.MAX_KEPT // 2 <= run.posterior.trace.draws <= record.MAX_KEPT


def test_a_run_that_cannot_converge_gives_up(runs, monkeypatch):
    monkeypatch.setattr(run_module, "MAX_DRAWS", 5000)
    run = runs(ppl.Normal(0, 1, name="x"), method="metropolis", step_size=1e-6)
    assert not run.wait().converged
    assert Snapshots(run).take()["status"]["title"] == "Gave up"


def test_threads_use_the_universe_in_which_the_run_was_made(runs):
    coin = ppl.Flip(0.5, name="coin")
    with ppl.Universe() as inner:
        run = runs(coin, method="exact")
    run.edit.observe(coin, True)
    assert run.wait().prob(coin) == 1
    assert [handle.origin for handle in inner.evidence] == ["workbench"]
    assert ppl.exact(coin).prob(coin) == 0.5


@pytest.mark.parametrize(
    "options", [{"method": "magic"}, {"chains": 0}, {"seed": -1}, {"speed": 0}, {"step_size": "x"}]
)
def test_bad_settings_are_refused_at_once(lawn, options):
    with pytest.raises(ppl.BadValue, match=next(iter(options))):
        Run(lawn, **options)


def test_a_function_that_hangs_does_not_hold_up_the_next_epoch(runs, until, monkeypatch):
    monkeypatch.setattr(worker, "PATIENCE", 0.05)
    knob, entered, release = ppl.Knob(1, 0, 1), threading.Event(), threading.Event()

    def weight(heads):
        if knob.value:
            entered.set()
            release.wait(120)
        return 3.0 if heads else 1.0

    coin = ppl.Flip(0.5, name="coin")
    coin.constrain(weight)
    run = runs(coin, method="exact")
    run.start()
    until(entered.is_set)
    run.edit.turn(knob, 0)
    assert run.wait().prob(coin) == pytest.approx(0.75)
    release.set()
