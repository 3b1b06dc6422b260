"""Times the workbench in real JupyterLab, through Chromium. Run it from the checkout:

    python -m benchmarks.workbench [--minutes 10] [frames clicks large cell memory]

A click is timed in the page, from the input event to the end of the first paint that shows draws
from the epoch that it starts.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

from tests.widgets import scenes
from tests.widgets.bench import Bench
from tests.widgets.lab import open_lab

ALARM = Path(__file__).resolve().parents[2] / "shared/reference/networks/alarm.bif"
CLICKS = 24  # in each scenario, after two that are not timed
EIGHT = "\n".join(
    [
        "mu, tau = ppl.Normal(0, 5), ppl.HalfNormal(5)",
        "effects = [mu + tau * ppl.Normal(0, 1) for _ in range(6)]",
        "for effect, seen in zip(effects, [28, 8, -3, 7, -1, 1]):",
        "    ppl.Normal(effect, 12).condition(seen)",
    ]
)

PROBE = """root => {
  const probe = (window.probe = { frames: 0, delays: [], since: null, epoch: null });
  const begin = (event) => ([probe.since, probe.epoch] = [event.timeStamp, root.dataset.epoch]);
  for (const kind of ["pointerup", "input"]) root.addEventListener(kind, begin, true);
  let drawn = null;
  root.addEventListener("pw-paint", ({ detail: { state } }) => {
    if (state.sparks !== drawn) probe.frames++;
    drawn = state.sparks;
    if (probe.since == null || state.status.stale || root.dataset.epoch === probe.epoch) return;
    const since = probe.since;
    probe.since = null;
    setTimeout(() => probe.delays.push(performance.now() - since)); // after the browser has painted
  });
}"""
TRIVIAL_CELL = """async () => {
  const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
  const began = performance.now();
  await kernel.requestExecute({ code: "1 + 1" }).done;
  return performance.now() - began;
}"""


def show(lab, model, arguments):
    lab.clear()
    lab.run(f"if 'bench' in dir():\n    bench.close()\nppl.current_universe().clear()\n{model}")
    bench = Bench(lab.run(f"bench = Workbench({arguments}, seed=1)\nbench"))
    expect(bench.root.locator(".pw-card").first).to_be_visible()
    bench.root.evaluate(PROBE)
    return bench


def keep_running(bench):
    """Let the run converge, and then make it go on."""
    expect(bench.root).to_have_attribute("data-running", "false")
    bench.button("Run").click()


def report(name, value, target):
    print(f"{name:<58}{value:>22}   target: {target:<20} load {os.getloadavg()[0]:.1f}", flush=True)


def spread(delays):
    return f"{np.median(delays):.0f} / {np.percentile(delays, 95):.0f} ms"


def frames(lab, options):
    bench = show(lab, EIGHT, "mu, tau, effects")
    keep_running(bench)
    lab.page.wait_for_timeout(5000)  # the first verdicts and the still picture are behind it
    bench.press("Start again")
    lab.ask("setattr(bench.run.epoch, 'insisted', True)")
    counters = "[bench.frames, bench._hub.seconds]"
    clock = "[probe.frames, performance.now() / 1000]"
    before = np.array(lab.ask(counters) + lab.page.evaluate(clock))
    lab.page.wait_for_timeout(6000)
    sent, cpu, painted, seconds = lab.ask(counters) + lab.page.evaluate(clock) - before
    report(
        "frames a second with new draws, 8 models and 4 chains", f"{painted / seconds:.1f}", "25"
    )
    report("kernel time a frame", f"{1000 * cpu / sent:.1f} ms", "under 5 ms")


def timed(bench, act, count=CLICKS):
    """The delay of each of several edits, made at uneven moments of the run."""
    for i in range(count + 2):
        act(i)
        bench.page.wait_for_function(f"probe.delays.length > {i}", polling=50)
        bench.page.wait_for_timeout(1500 if i < 2 else (150, 400, 900)[i % 3])
    return bench.page.evaluate("probe.delays")[2:]


def clicks(lab, options):
    found = {}
    bench = show(lab, scenes.SPRINKLER, "rain, sprinkler, wet")
    found["sprinkler: a bar"] = timed(
        bench, lambda i: bench.bar(["wet", "sprinkler"][i % 2], True).click()
    )
    bench = show(lab, scenes.SMOKERS.format(size=6), "people, method='mh'")
    found["smokers, MH: the knob"] = timed(
        bench, lambda i: bench.slider("strength").fill(str(2 + i))
    )
    bench = show(lab, scenes.FIRMS, "winning_bid, winner_efficient, winner, firms")
    histogram = bench.card("winning_bid").locator(".pw-histogram")
    found["firms: an interval"] = timed(bench, lambda i: bench.drag(histogram, 0.15 + i / 100, 0.6))
    bench = show(lab, scenes.REGRESSION, "intercept, slope, noise, method='nuts'")
    knob = bench.slider("slope's prior sd")
    found["regression, NUTS: the knob"] = timed(bench, lambda i: knob.fill(f"{0.1 * (i + 1):.2g}"))
    if ALARM.exists():
        bench = show(lab, scenes.ALARM.format(path=str(ALARM)), "alarm")
        bench.tab("Graph")
        findings = [
            ("BP", "LOW"),
            ("HRBP", "HIGH"),
            ("CVP", "HIGH"),
            ("PCWP", "HIGH"),
            ("SAO2", "LOW"),
        ]
        found["alarm: a bar in the graph"] = timed(
            bench, lambda i: bench.bar(*findings[i % 5]).click()
        )
    found["all of them"] = np.concatenate(list(found.values()))
    for name, delays in found.items():
        report(f"click to paint, median / 95th; {name}", spread(delays), "100 / 250 ms")


def large(lab, options):
    bench = show(lab, scenes.SMOKERS.format(size=10_000).replace("Knob(1,", "Knob(3,"), "people")
    delays = timed(bench, lambda i: bench.bar(f"people[{i % 3}].smokes", True).click(), 10)
    report(
        "click to paint, median / 95th; smokers, 10,000 people", spread(delays), "under 1,000 ms"
    )


def cell(lab, options):
    for method in ("nuts", "mh"):
        bench = show(lab, EIGHT, f"mu, tau, effects, method={method!r}, speed=None")
        lab.ask(
            "[bench.posterior is None, bench.start(), setattr(bench.run.epoch, 'insisted', True)]"
        )
        lab.page.wait_for_timeout(2000)
        delays = [
            lab.page.wait_for_timeout(100) or lab.page.evaluate(TRIVIAL_CELL) for _ in range(40)
        ]
        expect(bench.root).to_have_attribute("data-running", "true")
        report(
            f"a trivial cell, median / 95th; {method} at full speed", spread(delays), "under 100 ms"
        )


def memory(lab, options):
    bench = show(lab, EIGHT, "mu, tau, effects, speed=None")
    keep_running(bench)
    kernel = "__import__('psutil').Process().memory_info().rss / 2**20"
    debugger = lab.page.context.new_cdp_session(lab.page)
    sizes = []
    for _ in range(5):
        lab.page.wait_for_timeout(options.minutes * 60_000 / 5)
        debugger.send("HeapProfiler.collectGarbage")
        sizes.append((lab.ask(kernel), debugger.send("Runtime.getHeapUsage")["usedSize"] / 2**20))
    expect(bench.root).to_have_attribute("data-running", "true")
    for name, column in zip(("kernel", "page"), zip(*sizes, strict=True), strict=True):
        figures = " ".join(f"{size:.0f}" for size in column)
        report(f"{name}'s MB at each fifth of {options.minutes:g} minutes", figures, "flat")
    print(f"  ({lab.ask('4 * bench.run.epoch.draws.made'):,} draws)")


def main():
    parts = {part.__name__: part for part in (frames, clicks, large, cell, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; by default all")
    parser.add_argument("--minutes", type=float, default=10, help="the length of the memory run")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part called {', '.join(unknown)}")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        sys.exit("This benchmark needs Chromium on the PATH.")
    with tempfile.TemporaryDirectory() as folder, open_lab(Path(folder), chromium) as lab:
        lab.open("benchmark.ipynb")
        lab.run(scenes.IMPORTS)
        for name in options.parts or parts:
            parts[name](lab, options)


if __name__ == "__main__":
    main()
