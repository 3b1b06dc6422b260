"""The measurement protocol shared by every peer.

A peer supplies Session(model, data, variant), which has `draws` (per chain),
`sample(draws, warm)` -> Run, and `set_data(data)` (the peer's fastest edit route).
"""

import json
import math
import os
import resource
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import data
import numpy as np

warnings.filterwarnings("ignore")
HERE = Path(__file__).parent
WORK = Path(os.environ.get("BENCH_WORK", "work")).resolve()
CHAINS, CORES, TARGET_ESS, EDIT_CAP = 4, 2, 400, 25


def cpu():
    """CPU seconds of this process and its reaped children."""
    kids = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + kids.ru_utime + kids.ru_stime


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


class Timer:
    def __enter__(self):
        self.wall, self.cpu = time.perf_counter(), cpu()
        return self

    def __exit__(self, *_):
        self.wall, self.cpu = time.perf_counter() - self.wall, cpu() - self.cpu


@dataclass
class Run:
    draws: dict  # name -> array (chain, draw, ...)
    cpu: float = None  # warm-up + sampling, compile excluded
    updates: float = None  # single-site updates made in `cpu`
    grads: float = None  # leapfrog steps made in `cpu`
    divergences: int = None


def diagnose(draws):
    from arviz_stats.base import array_stats

    arrays = [np.asarray(v, float).reshape(*v.shape[:2], -1) for v in draws.values()]
    x = np.concatenate(arrays, axis=-1).transpose(2, 0, 1)
    return {"ess": float(array_stats.ess(x, method="bulk").min()), "means": x.mean((1, 2)).tolist()}


class Result(dict):
    """Saved after every stage, so that a timeout keeps what was measured."""

    def __init__(self, peer, case):
        super().__init__(peer=peer, case=case, load=os.getloadavg()[0])
        tag = os.environ.get("BENCH_TAG", "main")
        self.path = WORK / "results" / tag / f"{peer}.{case}.json"
        self.path.parent.mkdir(parents=True, exist_ok=True)

    def save(self, **values):
        self.update(values)
        self.path.write_text(json.dumps(self, indent=1))


def main(peer, session, scale=None):
    case = sys.argv[1]
    model, _, variant = case.partition("+")
    out, d = Result(peer, case), data.get(model)
    if model == "smokers100k" or variant.endswith("rate"):
        return scale(d, variant, out.save)

    with Timer() as t:
        s = session(model, d, variant)
        run = s.sample(s.draws, False)
    live_cpu = getattr(s, "live_cpu", lambda: 0.0)  # workers not reaped yet
    out.save(
        first_wall=t.wall,
        first_cpu=t.cpu + live_cpu(),
        draws=s.draws,
        first_ess=diagnose(run.draws)["ess"],
    )
    if run.cpu is None:  # the first run could not separate compiling from sampling
        run = s.sample(s.draws, False)
    stats = diagnose(run.draws)
    out.save(
        **stats,
        sample_cpu=run.cpu,
        ess_per_cpu=stats["ess"] / run.cpu,
        divergences=run.divergences,
        updates_per_cpu=run.updates and run.updates / run.cpu,
        us_per_grad=run.grads and 1e6 * run.cpu / run.grads,
    )

    # Edit latency = loading the edit + the shortest tried run that reaches the target.
    n = max(100, 50 * math.ceil(1.2 * TARGET_ESS * s.draws / stats["ess"] / 50))
    if run.cpu / CORES * n / s.draws > EDIT_CAP:
        return out.save(change_skipped=f"projected above {EDIT_CAP} s")
    edited = data.get(model, "change")
    with Timer() as load:
        s.set_data(edited)
    for _ in range(5):
        with Timer() as t:
            run = s.sample(n, True)
        ess = diagnose(run.draws)["ess"]
        out.save(change={"wall": load.wall + t.wall, "ess": ess, "draws": n})
        if ess >= TARGET_ESS:
            break
        n = 50 * math.ceil(n * min(3, 1.25 * TARGET_ESS / ess) / 50)
