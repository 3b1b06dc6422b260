"""How CPU time and peak memory grow from size n to 10n: python benchmarks/growth.py [KIND ...]

A ratio of 10 is linear. Each kind runs once at a small size first, so that imports and kernels are
not counted. Memory is what Python and NumPy allocate, measured in a run of its own.
"""

import argparse
import gc
import pickle
import tempfile
import time
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np

import ppl
from ppl import Flip, HalfNormal, If, Normal
from ppl.live.run import Run
from ppl.live.snapshot import Snapshots

STEEP = 15  # a ratio above this is marked
KINDS = {}
folder = tempfile.TemporaryDirectory()
sample = partial(ppl.sample, draws=100, warmup=100, chains=1, seed=1, progress=False)


def kind(size):
    """Register a function that prepares a job of a given size, and returns it to be measured."""

    def register(prepare):
        KINDS[prepare.__name__] = prepare, size
        return prepare

    return register


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


class Person:
    def __init__(self):
        self.smokes = Flip(0.3)
        self.coughs = If(self.smokes, Flip(0.6), Flip(0.1))


def people(n):
    ring = [Person() for _ in range(n)]
    for a, b in zip(ring, ring[1:] + ring[:1], strict=True):
        ppl.Pair(a.smokes, b.smokes).constrain(lambda pair: 3 if pair[0] == pair[1] else 1)
    ring[0].coughs.condition(True)
    return ring


def coins(n):
    coin = Flip(0.5)
    for _ in range(n):
        coin = If(coin, Flip(0.9), Flip(0.1))
    If(coin, Flip(0.8), Flip(0.3)).condition(True)
    return coin


def hidden_states(n):
    states = [Flip(0.5)]
    for reading in noise(n):
        states.append(If(states[-1], Flip(0.9), Flip(0.1)))
        Normal(states[-1], 1).condition(reading)
    return states


def regression(n):
    x, beta = noise(n, 5), Normal(0, 1, shape=5, name="beta")
    Normal(x @ beta, HalfNormal(1)).condition(x.sum(axis=1) + noise(6, n)[5])
    return beta


def grouped(n):
    """A posterior with n reported models."""
    mean = Normal(0, 1)
    effects = [Normal(mean, 1) for _ in range(n)]
    for effect, value in zip(effects, noise(n), strict=True):
        Normal(effect, 1).condition(value)
    return sample(effects=effects)


@kind(1000)
def objects(n):
    return lambda: sample(people=people(n))


@kind(300)
def objects_mh(n):
    return lambda: sample(people(n)[1].smokes, method="mh", draws=5, warmup=5)


@kind(2000)
def coin_chain(n):
    return lambda: sample(coins(n))


@kind(500)
def hmm(n):
    return lambda: sample(states=hidden_states(n))


@kind(500)
def hmm_exact(n):
    return lambda: ppl.exact(states=hidden_states(n))


@kind(200)
def hmm_smc(n):
    return lambda: ppl.smc(hidden_states(n)[-1], particles=200, seed=1, progress=False)


@kind(200)
def hmm_program(n):
    @ppl.program
    def hidden_state():
        state = False
        for reading in noise(n):
            state = yield Flip(0.9 if state else 0.1)
            yield Normal(state, 1).condition(reading)
        return state

    return lambda: sample(hidden_state())


@kind(20_000)
def regression_rows(n):
    return lambda: sample(regression(n))


@kind(1000)
def observations(n):
    def job():
        rate = ppl.Gamma(2, 1)
        for count in np.random.default_rng(0).poisson(3, n):
            ppl.Poisson(rate).condition(count)
        return sample(rate)

    return job


@kind(10_000)
def draws(n):
    return partial(sample, regression(50), draws=n)


@kind(10_000)
def particles(n):
    return partial(ppl.smc, hidden_states(20)[-1], particles=n, seed=1, progress=False)


@kind(200)
def reported(n):
    return partial(grouped, n)


@kind(100)
def summary(n):
    return grouped(n).summary


@kind(100)
def to_arviz(n):
    return partial(grouped(n).to_arviz, log_likelihood=True)


@kind(30)
def save(n):
    return partial(grouped(n).save, Path(folder.name, "posterior.nc"))


@kind(1000)
def pickling(n):
    coin = coins(n)
    return lambda: pickle.loads(pickle.dumps(coin))


@kind(100)
def read_network(n):
    lines = ["network chain {}"]
    lines += [f"variable v{i} {{ type discrete [ 2 ] {{ on, off }}; }}" for i in range(n)]
    lines += ["probability ( v0 ) { table 0.5, 0.5; }"]
    rows = "{ (on) 0.9, 0.1; (off) 0.2, 0.8; }"
    lines += [f"probability ( v{i} | v{i - 1} ) {rows}" for i in range(1, n)]
    path = Path(folder.name, "chain.bif")
    path.write_text("\n".join(lines))
    return partial(ppl.read_network, path)


@kind(200)
def first_snapshot(n):
    ring = people(n)

    def job():
        run = Run([], {"people": ring}, seed=1)
        run.start()
        while not (run.epoch.draws or run.epoch.error):
            time.sleep(0.002)
        run.pause()
        Snapshots(run).take()
        run.close()

    return job


def seconds(job):
    began = time.process_time()
    job()
    return time.process_time() - began


def megabytes(job):
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def measure(gauge, prepare, n):
    with ppl.Universe():
        job = prepare(n)
        gc.collect()
        return gauge(job)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every n")
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(KINDS):
        parser.error(f"no such kind: {', '.join(sorted(unknown))}")
    print(f"{'':16}{'n':>8}{'CPU s':>9}{'at 10n':>9}{'ratio':>7}{'MB':>9}{'at 10n':>9}{'ratio':>7}")
    for name in options.kinds or KINDS:
        prepare, size = KINDS[name]
        n = round(size * options.scale)
        measure(seconds, prepare, max(n // 10, 3))
        row, ratios = f"{name:16}{n:8,}", []
        for gauge in (seconds, megabytes):
            small, large = (measure(gauge, prepare, k) for k in (n, 10 * n))
            ratios.append(large / small)
            row += f"{small:9.3f}{large:9.3f}{ratios[-1]:7.1f}"
        print(row + "  steep" * (max(ratios) > STEEP), flush=True)


if __name__ == "__main__":
    main()
