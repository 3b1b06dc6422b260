"""Starting up, and what a second thread gives: python benchmarks/startup.py

Each time is the median of several on the wall clock, but for the compilation of all kernels into an
empty cache, which is done once.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ppl

sys.path.insert(0, str(Path(__file__).parent / "systems"))
import data
import ppl_models

REPEATS = 5
COINS = "a = ppl.Flip(0.3); ppl.If(a, ppl.Flip(0.9), ppl.Flip(0.1)).condition(True)"
NORMAL = "a = ppl.Normal(0, 10); ppl.Normal(a, ppl.HalfNormal(2)).condition([4.8, 5.1, 5.3, 4.6])"
PROGRAMS = {
    "`import ppl`": "import ppl",
    "Two coins, converged": f"import ppl; {COINS}; assert ppl.sample(a, seed=1).converged",
    "A normal model, converged": f"import ppl; {NORMAL}; assert ppl.sample(a, seed=1).converged",
}
THREADED = {
    "logistic": {"draws": 10_000},
    "radon": {"draws": 40_000},
    "smokers": {"draws": 40_000, "method": "gibbs"},
}


def seconds(work, repeats=REPEATS):
    def once():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(repeats))


def fresh_process(*arguments, repeats=REPEATS, **variables):
    command, env = [sys.executable, *arguments], os.environ | variables
    return seconds(
        lambda: subprocess.run(command, env=env, check=True, capture_output=True), repeats
    )


def first_ever(*arguments):
    with tempfile.TemporaryDirectory() as empty:
        return fresh_process(*arguments, repeats=1, PPL_CACHE_DIR=empty)


def on_threads(report, threads, options):
    with ThreadPoolExecutor(threads) as pool:
        return seconds(lambda: ppl.sample(**report, executor=pool, progress=False, **options))


if __name__ == "__main__":
    print("| A fresh process | Kernels cached, s | Empty cache, s |\n|---|---|---|")
    for title, code in PROGRAMS.items():
        times = fresh_process("-c", code), first_ever("-c", code)
        print(f"| {title} | {times[0]:.2g} | {times[1]:.2g} |", flush=True)
    print(f"| `ppl compile`, for every kernel | | {first_ever('-m', 'ppl', 'compile'):.3g} |")
    print("\n| Model | One thread, s | Two threads, s | Gain |\n|---|---|---|---|")
    for name, options in THREADED.items():
        report, _ = getattr(ppl_models, name)(data.get(name))
        one, two = (on_threads(report, threads, options) for threads in (1, 2))
        print(f"| {name} | {one:.2g} | {two:.2g} | {one / two:.2f}× |", flush=True)
