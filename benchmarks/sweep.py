"""Large and awkward models, as users write them: python benchmarks/sweep.py [MODEL ...]

Each runs in its own process with default settings, and each stage is timed in seconds. `--scale`
multiplies the models' sizes, to see how time and memory grow.
"""

import argparse
import math
import resource
import subprocess
import sys
import time
from functools import partial

import numpy as np
from scipy import integrate

import ppl
from ppl import Apply, Chain, Dist, Flip, HalfNormal, If, Normal, Select
from ppl.inference.verdict import judge
from ppl.live.run import Run
from ppl.live.snapshot import PANELS, Snapshots

rng = np.random.default_rng(0)
MODELS = {}


def model(size):
    def register(build):
        MODELS[build.__name__] = build, size
        return build

    return register


@model(10_000)
def battalion(n):
    class Battalion:
        def __init__(self):
            self.mission = Dist((0.3, "attack"), (0.7, "defend"))
            self.under_attack = Flip(0.2)
            self.batteries = []

        @ppl.lazy
        def next_mission(self):
            status = ppl.ListModel(battery.ok for battery in self.batteries)
            return Chain(status, lambda ok: "attack" if False in ok else self.mission)

    class Battery:
        def __init__(self, unit):
            unit.batteries.append(self)
            self.hit = If(unit.under_attack, Flip(6 / n), Flip(0.1 / n))
            self.ok = If(self.hit, Flip(0.2), Flip(1 - 0.1 / n))

    unit = Battalion()
    for _ in range(n):
        Battery(unit)
    unit.next_mission.condition("attack")
    return {"under_attack": unit.under_attack}


@model(100_000)
def coin_chain(n):
    first = last = Flip(0.5)
    for _ in range(n):
        last = If(last, Flip(1 - 0.5 / n), Flip(0.5 / n))
    last.condition(True)
    return {"first": first}


def hidden_path(n):
    return 4.0 * (np.cumsum(rng.random(n) < 0.05) % 2) + rng.normal(size=n)


@model(10_000)
def hmm(n):
    move = np.array([[0.95, 0.05], [0.05, 0.95]])
    states = [Select([1, 1])]
    for y in hidden_path(n):
        states.append(Chain(states[-1], lambda s: Select(move[s])))
        Chain(states[-1], lambda s: Normal(4.0 * s, 1)).condition(y)
    return {"states": states[:: n // 20]}


@model(1_000)
def hmm_learned(n):
    move, means = ppl.Dirichlet([1, 1], shape=2), ppl.Ordered(Normal(2, 3, shape=2))
    state = Select([1, 1])
    for y in hidden_path(n):
        state = Select(move[state])
        Normal(means[state], 1).condition(y)
    return {"move": move, "means": means}


@model(90_000)
def ising(n):
    side = math.isqrt(n)
    grid = [[Flip(0.5) for _ in range(side)] for _ in range(side)]
    for i in range(side):
        for j in range(side):
            for other in (grid[i - 1][j], grid[i][j - 1]):
                (grid[i][j] == other).constrain(lambda same: 1.8 if same else 1.0)
    grid[0][0].condition(True)
    return {"row": grid[0][1:10]}


@model(1_000_000)
def regression(n):
    X = rng.normal(3, 1, (n, 10))
    beta, sigma = Normal(0, 10, shape=10), HalfNormal(5)
    Normal(X @ beta, sigma).condition(X @ rng.normal(size=10) + rng.normal(size=n))
    return {"beta": beta, "sigma": sigma}


@model(1_000)
def regression_loop(n):
    a, b, sigma = Normal(0, 10), Normal(0, 10), HalfNormal(5)
    for x in rng.normal(size=n).tolist():
        Normal(a + b * x, sigma).condition(1 + 2 * x + rng.normal())
    return {"a": a, "b": b, "sigma": sigma}


@model(1_000)
def regression_array(n):
    a, b, sigma, x = Normal(0, 10), Normal(0, 10), HalfNormal(5), rng.normal(size=n)
    Normal(a + b * x, sigma).condition(1 + 2 * x + rng.normal(size=n))
    return {"a": a, "b": b, "sigma": sigma}


@model(500)
def gaussian_process(n):
    x = np.linspace(0, 10, n)
    length, height, noise = ppl.Gamma(4, 2), HalfNormal(2), HalfNormal(1)
    kernel = height**2 * np.exp(-0.5 * (x[:, None] - x) ** 2 / length**2)
    y = ppl.MultivariateNormal(0, kernel + noise**2 * np.eye(n))
    y.condition(np.sin(x) + 0.3 * rng.normal(size=n))
    return {"length": length, "height": height, "noise": noise}


@model(100_000)
def topics(n):
    topics, vocabulary, documents = 5, 500, n // 200
    document = np.repeat(np.arange(documents), 200)
    true_words = rng.dirichlet(np.full(vocabulary, 0.05), topics)
    mixes = rng.dirichlet(np.full(topics, 0.3), documents) @ true_words
    words = np.concatenate([rng.choice(vocabulary, 200, p=mix) for mix in mixes])
    theta = ppl.Dirichlet(np.full(topics, 0.3), shape=documents)
    phi = ppl.Dirichlet(np.full(vocabulary, 0.05), shape=topics)
    Select(phi[Select(theta[document])]).condition(words)
    return {"chance": theta[0] @ phi[:, words[:5]]}  # the same under any labelling of the topics


@model(10)
def open_universe(n):
    class Aircraft:
        def __init__(self):
            self.place = Normal(0, 5)

    fleet = Chain(ppl.Poisson(2), lambda k: ppl.Constant([Aircraft() for _ in range(k + 1)]))
    for blip in rng.choice([-4.0, 3.0], n) + rng.normal(size=n):
        source = Chain(fleet, lambda craft: Dist(*[(1, one) for one in craft]))
        Chain(source, lambda one: Normal(one.place, 1)).condition(blip)
    return {"count": Apply(fleet, len)}


@model(200)
def continuous_chains(n):
    mean, spread = Normal(0, 5), HalfNormal(2)
    for y in rng.normal(1, 2, n):
        effect = Chain(mean, spread, lambda m, s: Normal(m, s))
        Chain(effect, lambda e: Normal(e, 1)).condition(y)
    return {"mean": mean, "spread": spread}


@model(300)
def math_and_if(n):
    rate, cap = Normal(0, 1), HalfNormal(10)

    def growth(rate, cap, t):
        size = math.exp(rate * t)
        return size if size < cap else cap

    for t in np.linspace(0, 4, n).tolist():
        Normal(Apply(rate, cap, t, growth), 0.5).condition(growth(0.6, 5, t) + rng.normal(0, 0.5))
    return {"rate": rate, "cap": cap}


@model(1_000)
def one_opaque_function(n):
    X = rng.normal(size=(n, 5))
    beta, sigma = Normal(0, 10, shape=5), HalfNormal(5)
    Normal(X @ beta, sigma).condition(X @ np.arange(5) + rng.normal(size=n))
    return {"beta": beta, "text": Apply(sigma, lambda s: f"{s:.1f}")}


@model(10_000)
def opaque_under_evidence(n):
    def dose(rate):
        return integrate.quad(lambda t: math.exp(-rate * t * t), 0, 2)[0]

    X, treated = rng.normal(size=(n, 20)), rng.random(n) < 0.5
    beta, sigma, rate = Normal(0, 10, shape=20), HalfNormal(5), ppl.LogNormal(0, 1)
    y = X @ rng.normal(size=20) + treated * dose(0.7) + rng.normal(size=n)
    Normal(X @ beta + treated * Apply(rate, dose), sigma).condition(y)
    return {"beta": beta, "sigma": sigma, "rate": rate}


@model(30)
def epidemic(n):
    def infected(beta, gamma):
        def flow(y, _):
            return -beta * y[0] * y[1], beta * y[0] * y[1] - gamma * y[1]

        return integrate.odeint(flow, [0.99, 0.01], np.arange(n))[:, 1]

    beta, gamma, noise = ppl.LogNormal(0, 1), ppl.LogNormal(-1, 1), HalfNormal(0.1)
    data = infected(0.9, 0.3) + rng.normal(0, 0.01, n)
    Normal(Apply(beta, gamma, infected), noise).condition(data)
    return {"beta": beta, "gamma": gamma, "noise": noise}


@model(30)
def spike_and_slab(n):
    X = rng.normal(size=(200, n))
    used, size = Flip(0.2, shape=n), Normal(0, 2, shape=n)
    Normal(X @ (used * size), 1).condition(X[:, :3] @ [1, -1, 2] + rng.normal(size=200))
    return {"used": used}


@model(2_000)
def mixture(n):
    weights, means = ppl.Dirichlet([2, 2, 2]), ppl.Ordered(Normal(0, 5, shape=3))
    data = rng.choice([-4, 0, 5], n) + rng.normal(size=n)
    Normal(means[Select(weights, shape=n)], HalfNormal(2)).condition(data)
    return {"weights": weights, "means": means}


def timed(work):
    began = time.perf_counter()
    return work(), f"{time.perf_counter() - began:.2g}"


def through_sample(report):
    post, sampling = timed(lambda: ppl.sample(**report, seed=1, progress=False))
    problem = post.problem
    questions = [
        lambda: judge(post.trace, problem.names, problem.is_fixed, post.independent),
        post.summary,
        lambda: post.predict(problem.report[0]),
        post.to_arviz,
    ]
    seconds = [timed(question)[1] for question in questions]
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    methods = ", ".join(step.method for step in post.plan)
    return [sampling, *seconds, f"{memory:.0f}", methods, "yes" if post.converged else "no"]


def through_workbench(report):
    def first_draws():
        run = Run([], report, seed=1)
        run.start()
        while not (run.epoch.draws or run.epoch.error):
            time.sleep(0.002)
        return run

    run, first = timed(first_draws)
    _, ended = timed(run.wait)
    snapshots = Snapshots(run)
    with run.inside():
        takes = [snapshots.controls, *(partial(snapshots.take, [panel]) for panel in PANELS)]
        return [first, ended, *(timed(take)[1] for take in takes)]


SAMPLE = ["Sample", "Check", "Summary", "Predict", "ArviZ", "MB", "Method", "Converged"]
WORKBENCH = ["First draws", "Then to the end", "Controls", *map(str.title, PANELS)]


def measure(name, scale, through):
    build, size = MODELS[name]
    ppl.sample(Normal(0, 1), method="nuts", draws=10).to_arviz()  # imports, and loading kernels
    report, building = timed(lambda: build(round(size * scale)))
    print(f"| {name} | {round(size * scale):,} | {building} | {' | '.join(through(report))} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--timeout", type=float, default=300)
    parser.add_argument("--workbench", action="store_true", help="time a live run and its panels")
    arguments = parser.parse_args()
    if len(arguments.models) == 1:
        through = through_workbench if arguments.workbench else through_sample
        sys.exit(measure(arguments.models[0], arguments.scale, through))
    heads = ["Model", "Size", "Build", *(WORKBENCH if arguments.workbench else SAMPLE)]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|", flush=True)
    options = [f"--scale={arguments.scale}"] + ["--workbench"] * arguments.workbench
    for name in arguments.models or MODELS:
        try:
            subprocess.run([sys.executable, __file__, name, *options], timeout=arguments.timeout)
        except subprocess.TimeoutExpired:
            print(f"| {name} | over {arguments.timeout:.0f} s |", flush=True)
