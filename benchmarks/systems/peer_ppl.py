"""ppl through its public interface. "+rate" is the paper's engine, "+exact" `ppl.exact`.

All of each call counts: freezing the query, lowering, adaptation and building the result.
"""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import edits
import ppl_models
from common import Result, Run, Timer, main, peak_mb
from ppl_exact import Exact, load_reader

import ppl
from ppl.inference.planner import plan
from ppl.structure.problem import Problem

DRAWS = {"sprinkler": 5000, "firms": 5000, "schools": 5000}  # a chain, as JAGS makes; else 1,000


class Session:
    def __init__(self, name, d, variant):
        self.report, self.set_data = getattr(ppl_models, name)(d)
        self.draws, self.seeds = DRAWS.get(name, 1000), itertools.count(1)

    def sample(self, draws, warm):
        with Timer() as t:
            post = ppl.sample(**self.report, draws=draws, seed=next(self.seeds), progress=False)
            values = {name: post.draws(name) for name in self.report}
        return Run(values, t.cpu)


def rate(report, method, short, long):
    """Updates per CPU second, from the difference of two runs; the first run's time; memory."""
    timers, memory = [], None
    with ThreadPoolExecutor(1) as here:  # so that this process's clock sees all the work
        options = {"method": method, "warmup": 0, "chains": 1, "executor": here, "progress": False}
        for draws in (short, short, long):
            with Timer() as t:
                ppl.sample(**report, draws=draws, seed=1, **options)
            timers.append(t)
            memory = memory or peak_mb()
    updates = (long - short) * plan(Problem.of([], report), method).updates_per_draw
    return updates / (timers[2].cpu - timers[1].cpu), timers[0].wall, memory


def scale(d, variant, save):
    name = sys.argv[1].partition("+")[0].removesuffix("100k")
    with Timer() as built:
        report, _ = getattr(ppl_models, name)(d)
    large = d.get("N", 0) > 1000
    if variant:
        draws = 10 if large else 1000 if name == "smokers" else 20_000
        per_second, first, memory = rate(report, "mh", 1, draws)
    else:
        per_second, first, memory = rate(report, "gibbs", 1, 1000)
    save(updates_per_cpu=per_second, build_wall=built.wall + first, peak_mb=memory)


if __name__ == "__main__":
    ppl_models.load_kernels(finite=sys.argv[1].startswith(("sprinkler", "smokers")))
    if sys.argv[1].endswith("+exact"):
        load_reader()
        edits.measure(sys.argv[1].partition("+")[0], Exact, Result("ppl", sys.argv[1]).save)
    else:
        main("ppl", Session, scale)
