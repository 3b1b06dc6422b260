"""The widget with no browser: a stand-in page sends the messages that the real one does."""

import asyncio
import json
import re
import time
from collections import Counter

import numpy as np
import pytest
from ppl_widgets import Workbench, hub, plots, wire

import ppl


class Page:
    def __init__(self, view, panel="beliefs"):
        self.view, self.panel = view, panel
        self.state, self.messages, self.serial = {}, [], 0
        view.send = self.take
        self.beat(hello=True)

    def take(self, message, buffers):
        message = json.loads(json.dumps(message, allow_nan=False))
        self.messages.append(message)
        self.state = self.state | message["sections"]

    def post(self, **message):
        self.view._handle_custom_msg(message | {"view": str(id(self))}, [])

    def beat(self, hello=False):
        self.post(command="beat", panel=self.panel, received=len(self.messages), hello=hello)

    def send(self, command, **args):
        self.serial += 1
        self.post(command=command, args=args, serial=self.serial)
        self.until(lambda state: state["answered"].get(str(id(self))) == self.serial)

    def until(self, test):
        deadline = time.monotonic() + 120
        while not (self.state and test(self.state)):
            assert time.monotonic() < deadline, self.state.get("status")
            time.sleep(0.005)

    def rest(self):
        self.until(lambda state: self.beat() or not state["status"]["running"])


@pytest.fixture
def coins():
    first = ppl.Flip(0.3, name="first")
    return first, ppl.If(first, ppl.Flip(0.9), ppl.Flip(0.1), name="$second^$")


def test_a_click_is_the_models_own_evidence_and_comes_back_as_a_belief(coins):
    with Workbench(*coins, method="exact") as bench:
        page = Page(bench)
        page.rest()
        page.send("pick", model=1, row=page.state["beliefs"][1]["rows"][0]["key"], how="observe")
        page.rest()
        assert page.state["beliefs"][0]["rows"][0]["p"] == pytest.approx(27 / 34)
        assert ppl.exact(coins[0]).prob(coins[0]) == pytest.approx(27 / 34)


def test_frames_hold_only_what_changed_and_a_resting_run_sends_none(coins):
    with Workbench(*coins, speed=100, seed=1) as bench:
        page = Page(bench)
        page.until(lambda state: len(page.messages) > 20)
        page.send("pause")
        while bench.run.reviewer.busy or bench._hub._publisher.busy:
            time.sleep(0.05)
        sent = Counter(name for message in page.messages for name in message["sections"])
        assert (
            sent["settings"] == 1
            and max(sent["catalogue"], sent["evidence"]) <= 2 < sent["beliefs"]
        )
        count = len(page.messages)
        for _ in range(5):
            page.beat()
            time.sleep(0.05)
        assert len(page.messages) <= count + 1  # the verdict on the last draws may still come
        page.state = {}
        page.beat(hello=True)
        page.until(lambda state: {"beliefs", "settings", "evidence"} <= set(state))


def test_a_page_that_falls_behind_is_sent_no_more(coins, monkeypatch):
    monkeypatch.setattr(hub, "MAX_LAG", 5)
    with Workbench(*coins, speed=100) as bench:
        page = Page(bench)
        page.until(lambda state: len(page.messages) > 6 and state["status"].get("draws"))
        page.post(command="beat", panel="beliefs", received=0, hello=False)
        count, made = len(page.messages), bench.run.epoch.draws.made
        page.until(lambda state: bench.run.epoch.draws.made > made + 60)
        assert len(page.messages) <= count + 1  # one may have been on its way
        page.beat()
        page.until(lambda state: state["status"]["draws"] > 4 * (made + 60))


def test_three_missed_heartbeats_pause_the_run_and_the_next_resumes_it(coins):
    with Workbench(*coins, speed=1) as bench:
        page = Page(bench)
        for _ in range(hub.MISSES + 1):
            assert bench.run.running
            bench._hub.tick()
        assert not bench.run.running
        page.beat()
        assert bench.run.running


def test_a_bad_command_is_shown_and_the_run_goes_on(coins):
    with Workbench(*coins) as bench:
        page = Page(bench)
        page.send("configure", chains=99)
        assert "from 1 to 16 chains" in page.state["mistake"]["text"]
        page.send("dismiss")
        assert page.state["mistake"] is None and bench.wait().converged


def test_a_panel_alone_follows_the_same_run(coins):
    with Workbench(*coins) as bench:
        page = Page(bench.panel("graph"), "graph")
        page.until(lambda state: "graph" in state)
        assert [node["name"] for node in page.state["graph"]["nodes"]] == ["first", "$second^$"]
        with pytest.raises(ppl.BadValue, match="graph"):
            bench.panel("grpah")


def test_the_python_side(coins):
    bench = Workbench(*coins, seed=1)
    posterior = asyncio.run(bench.converged())
    assert posterior.converged and bench.posterior is posterior
    assert plots.as_png(bench.figure()).startswith(b"\x89PNG")
    bench.close()
    assert bench.posterior is posterior and not bench.run.running


def test_arviz_draws_every_plot_and_leaves_pyplot_alone(monkeypatch):
    monkeypatch.delattr("matplotlib.pyplot.figure")
    mean, sd = ppl.Normal(0, 5, shape=2, name="mean"), ppl.HalfNormal(1, name="sd")
    ppl.Normal(mean[np.arange(20) % 2], sd, name="y").condition(np.sin(np.arange(20)))
    with Workbench(mean, sd, seed=1) as bench:
        posterior = bench.wait()
        assert bench.to_arviz().posterior["mean"].shape[::2] == (4, 2)
        assert dict(plots.offered(posterior, True)).keys() == plots.PLOTS.keys()
        for kind in plots.PLOTS:
            drawn = [axes for axes in bench.figure(kind).axes if axes.has_data()]
            assert len(drawn) == (1 if kind in ("energy", "predictive") else 3)


def test_the_predictive_check_takes_single_missing_and_worded_data():
    rate, p = ppl.Gamma(2, 1), ppl.Beta(1, 1)
    ppl.Poisson(rate, name="counts, $x^$").condition([1, 2, None, 5])
    ppl.Normal(rate, 1, name="one").condition(2.0)
    ppl.Flip(p, name="coins").condition([0, 1, 1, 1])
    ppl.Dist((p, "cat"), (1, "dog"), name="pet").condition("dog")
    figure = plots.plot("predictive", ppl.sample(rate, p, draws=100, seed=1), [])
    assert plots.as_png(figure).startswith(b"\x89PNG")
    _, one, coins, pet = figure.axes
    assert one.lines[0].get_xdata()[0] == 2
    assert coins.lines[0].get_ydata().tolist() == [0.25, 0.75]
    labels = [label.get_text() for label in pet.get_xticklabels()]
    assert dict(zip(labels, pet.lines[0].get_ydata(), strict=True)) == {"cat": 0, "dog": 1}


def test_arrays_keep_the_digits_that_tell_them_apart():
    buffers = []
    packed = wire.pack([np.arange(3.0), 1e9 + np.arange(3.0), np.float64("nan")], buffers)
    assert packed == [{"$": 0, "wide": False}, {"$": 1, "wide": True}, None]
    assert np.ptp(np.frombuffer(buffers[1], "<f8")) == 2


def test_the_script_is_one_module_that_loads_nothing_and_writes_no_html():
    script = wire.script()
    names = Counter(re.findall(r"^(?:export )?(?:function|const) (\w+)", script, re.MULTILINE))
    assert max(names.values()) == 1
    forbidden = r"^import |innerHTML|outerHTML|insertAdjacentHTML|fetch\(|eval\(|https://|url\("
    assert not re.search(forbidden, script + wire.style_sheet(), re.MULTILINE)
