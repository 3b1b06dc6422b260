import _thread
import os
import subprocess
import sys
import threading

import jupyter_client.manager
import numpy as np
import pytest

import ppl
from ppl.errors import BadType, BadValue, LimitExceeded
from ppl.inference import ensemble, schedule, verdict
from tests.inference.scripted import Scripted


@pytest.fixture
def x():
    return ppl.Normal(0, 1, name="x")


@pytest.mark.parametrize("memory", [0, 0.9, 0.99])
def test_runs_until_the_targets_are_met_and_not_much_longer(x, memory):
    post = ppl.sample(x, method=Scripted(memory), seed=1)
    row = post.summary().loc["x"]
    assert post.converged
    assert row.r_hat <= 1.01
    assert 1000 <= min(row.ess_bulk, row.ess_tail) < 5000
    assert str(post.verdict).startswith("converged: ESS ")


def test_warm_up_is_left_out(x):
    post = ppl.sample(x, method=Scripted(), draws=30, warmup=7, chains=3)
    assert (post.trace.stat("count") == np.arange(7, 37)).all()
    assert post.draws(x).shape == (3, 30)
    assert not post.converged


def test_one_chain_is_judged_by_its_halves(x):
    post = ppl.sample(x, method=Scripted(0.5), chains=1, seed=1)
    assert post.converged
    assert post.verdict.ess >= 1000


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("draws", [None, 2000])
def test_a_frozen_chain_is_named_and_never_converged(x, draws):
    post = ppl.sample(x, method=Scripted(frozen=(2,)), draws=draws, seed=1)
    assert not post.converged
    assert post.verdict.text.startswith("chain 2 is stuck: x never moved")
    assert post.summary().loc["x", "note"] == "chain 2 is stuck"


@pytest.mark.filterwarnings("error")
def test_chains_that_never_mix_are_given_up_early(x):
    method = Scripted(frozen=(0, 1, 2, 3))
    post = ppl.sample(x, method=method, seed=1)
    assert not post.converged
    assert sum(method.calls) < 8 * schedule.STALLED_DRAWS
    assert "Gave up" in repr(post)
    assert "nan" not in repr(post).lower()


@pytest.mark.parametrize("method", ["auto", "metropolis"])
@pytest.mark.parametrize("prior", [ppl.Flat, ppl.HalfFlat])
def test_an_improper_posterior_is_not_converged(prior, method):
    assert not ppl.sample(prior(), method=method, seed=1).converged


def test_a_lone_chain_that_never_moves_is_not_converged(x):
    post = ppl.sample(x, method=Scripted(frozen=(0,)), chains=1, draws=5000)
    assert "nothing varied" in post.verdict.text
    assert not post.converged


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [
        (schedule, "MAX_DRAWS", 3000),
        (schedule, "MAX_COMPILED_UPDATES", 12_000),
        (ensemble, "MAX_BYTES", 4 * 3000 * 33),
    ],
)
def test_each_cap_stops_a_slow_run(x, monkeypatch, module, limit, value):
    monkeypatch.setattr(module, limit, value)
    post = ppl.sample(x, method=Scripted(0.95), seed=1)
    assert post.trace.draws <= 3000
    assert not post.converged
    assert "cap" in post.notes[0]


def test_draws_that_cannot_fit_are_refused_after_one_draw(x):
    method = Scripted()
    with pytest.raises(LimitExceeded, match="Ask for at most"):
        ppl.sample(x, method=method, draws=10**12)
    assert method.calls == [1]


@pytest.mark.parametrize("draws", [None, 1500])
def test_divergences_are_met_by_retuning(x, draws):
    post = ppl.sample(x, method=Scripted(diverges_until=2, retunes=3), draws=draws, seed=1)
    assert post.converged
    assert post.trace.stat("count")[0, 0] == 10  # it warmed up again


def test_divergences_that_remain_are_reported(x):
    post = ppl.sample(x, method=Scripted(diverges_until=9, retunes=1), seed=1)
    assert not post.converged
    assert f"{post.trace.total('diverging')} divergences" in post.verdict.text


def test_failed_checks_of_many_cells_stop_early(monkeypatch):
    measured = []
    measure = verdict.measure
    monkeypatch.setattr(verdict, "measure", lambda x: measured.append(len(x)) or measure(x))
    post = ppl.sample(ppl.Normal(0, 1, shape=1500), method=Scripted(0.6), seed=1)
    assert post.converged
    assert sum(measured) < 2.5 * 1500


def test_independent_draws_need_no_diagnostics(monkeypatch):
    monkeypatch.setattr(verdict, "measure", None)
    assert ppl.sample(ppl.Flip(0.3)).converged


def test_draws_do_not_depend_on_how_the_work_is_split(x, monkeypatch):
    whole = ppl.sample(x, method=Scripted(0.8), seed=5).draws(x)
    monkeypatch.setattr(ensemble, "STRETCH", 1e-4)
    monkeypatch.setattr(ensemble, "TINY", 1e-5)
    monkeypatch.setattr(ensemble, "THREADED", 2e-5)
    assert np.array_equal(whole, ppl.sample(x, method=Scripted(0.8), seed=5).draws(x))
    assert not np.array_equal(whole[0], whole[1])


@pytest.mark.parametrize("releases_gil", [True, False])
@pytest.mark.parametrize("warmup", [0, 10**9])
def test_ctrl_c_keeps_the_draws_so_far(x, releases_gil, warmup):
    class Interrupted(Scripted):
        def advance(self, state, n):
            if state.made > 20 and once.acquire(blocking=False):
                _thread.interrupt_main()
            return super().advance(state, n)

    once = threading.Lock()
    method = Interrupted(delay=1e-3, releases_gil=releases_gil)
    post = ppl.sample(x, method=method, draws=10**6, warmup=warmup)
    assert post.partial
    assert not post.converged
    assert post.draws(x).shape[1] >= 1
    assert max(method.calls) * method.delay < 0.25
    assert "partial" in repr(post)
    assert ("warm-up" in post.verdict.text) == bool(warmup)


def test_a_bar_shows_only_on_long_work_or_on_request(x, capsys, monkeypatch):
    def shown(**options):
        ppl.sample(x, method=Scripted(), draws=10, **options)
        return "draws" in capsys.readouterr().err

    monkeypatch.setattr("ppl.inference.progress.DELAY", 1e9)
    assert (shown(), shown(progress=True)) == (False, True)
    monkeypatch.setattr("ppl.inference.progress.DELAY", 0)
    assert (shown(), shown(progress=False)) == (True, False)


@pytest.mark.parametrize(
    "options",
    [{"draws": 0}, {"draws": 2.5}, {"warmup": -1}, {"chains": 0}, {"seed": -1}, {"seed": "a"}],
    ids=str,
)
def test_bad_settings_are_named(x, options):
    with pytest.raises(BadValue, match=next(iter(options))):
        ppl.sample(x, **options)


def test_an_executor_must_be_one(x):
    with pytest.raises(BadType, match="get_executor"):
        ppl.sample(x, executor=4)


SCRIPT = """
import hashlib, sys, ppl
mission = ppl.Dist((1, "attack"), (2, "defend"), (1, "wait"))
x = ppl.Normal(ppl.If(mission == "wait", 0, 1), 1)
ppl.Normal(x, 1).condition(0.5)
for method in ("auto", "mh"):
    post = ppl.sample(mission, x, method=method, seed=1)
    draws = post.draws(mission).tolist(), post.draws(x).tolist()
    print(hashlib.md5(repr(draws).encode()).hexdigest())
print(sorted({"arviz", "pandas", "xarray", "tqdm", "matplotlib"} & set(sys.modules)))
"""


def test_a_new_process_repeats_the_draws_and_imports_nothing_heavy():
    def run(hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        script = SCRIPT.replace("seed=1", "seed=1, progress=False")
        return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)

    first = run("1")
    assert first == run("2")
    assert first.endswith("[]\n")


@pytest.mark.parametrize("method", ["nuts", "mh"])
def test_a_notebooks_interrupt_keeps_the_draws_and_the_model(method, kernel):
    client, interrupt = kernel
    started = client.execute(f"post = ppl.sample(x, method={method!r}, **endless)")
    while client.get_iopub_msg(timeout=120)["msg_type"] != "display_data":  # the progress bar
        pass
    interrupt()
    reply = client.get_shell_msg(timeout=60)
    assert (reply["parent_header"]["msg_id"], reply["content"]["status"]) == (started, "ok")
    after = "assert post.partial and post.draws(x).size and ppl.sample(x, seed=1).converged"
    assert client.execute_interactive(after, timeout=120)["content"]["status"] == "ok"


@pytest.fixture(scope="module")
def kernel():
    manager, client = jupyter_client.manager.start_new_kernel()
    client.execute_interactive(
        "import ppl\n"
        "x = ppl.Normal(0, 1)\n"
        "ppl.Normal(x, 1).condition(2.0)\n"
        "endless = dict(draws=10**7, warmup=0, progress=True)"
    )
    yield client, manager.interrupt_kernel
    client.stop_channels()
    manager.shutdown_kernel(now=True)
