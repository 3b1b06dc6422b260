"""More filters of 10,000 particles over 100 steps: python benchmarks/filters.py [NAME...]

The method is that of particles.py. Each model gives its data, its form in ppl, and for NumPy a
start, a step and a log likelihood. By default ppl tempers a stage that leaves almost no particle
effective; with `moves=0` it runs the same algorithm as NumPy.
"""

import math
import statistics
import sys
import time

import numpy as np

import ppl

PARTICLES, STEPS, REPEATS = 10_000, 100, 7


def normal(y, mean, sd):
    return -0.5 * ((y - mean) / sd) ** 2 - math.log(sd * math.sqrt(2 * math.pi))


class Growth:
    """The nonlinear growth model."""

    def drift(self, x, t):
        return 0.5 * x + 25 * x / (1 + x**2) + 8 * math.cos(1.2 * t)

    def start(self, size):
        return np.zeros(size)

    def step(self, rng, x, t):
        return self.drift(x, t) + 3 * rng.standard_normal(len(x))

    def read(self, rng, x):
        return float(rng.normal(x**2 / 20, 1))

    def weigh(self, x, y):
        return normal(y, x**2 / 20, 1)

    def build(self, data):
        x = 0.0
        for t, y in enumerate(data):
            x = ppl.Normal(self.drift(x, t), 3)
            ppl.Normal(x**2 / 20, 1).condition(y)
        return x


class Counts(Growth):
    """Poisson counts with a wandering log rate."""

    def step(self, rng, x, t):
        return 0.9 * x + 0.3 * rng.standard_normal(len(x))

    def read(self, rng, x):
        return int(rng.poisson(np.exp(1 + x)))

    def weigh(self, x, y):
        return y * (1 + x) - np.exp(1 + x) - math.lgamma(y + 1)

    def build(self, data):
        x = 0.0
        for y in data:
            x = ppl.Normal(0.9 * x, 0.3)
            ppl.Poisson(np.exp(1 + x)).condition(y)
        return x


class Program(Counts):
    """The same as a program."""

    def build(self, data):
        @ppl.program
        def run():
            x = 0.0
            for y in data:
                x = yield ppl.Normal(0.9 * x, 0.3)
                ppl.Poisson(np.exp(1 + x)).condition(y)
            return x

        return run()


class Tracking:
    """Position and velocity in the plane, as one vector."""

    motion = np.eye(4) + np.eye(4, k=2)
    noise = np.array([0.1, 0.1, 0.3, 0.3])

    def start(self, size):
        return np.zeros((size, 4))

    def step(self, rng, x, t):
        return x @ self.motion.T + self.noise * rng.standard_normal(x.shape)

    def read(self, rng, x):
        return rng.normal(x[:2], 1)

    def weigh(self, x, y):
        return normal(y[0], x[:, 0], 1) + normal(y[1], x[:, 1], 1)

    def build(self, data):
        x = np.zeros(4)
        for y in data:
            x = ppl.Normal(self.motion @ x, self.noise)
            ppl.Normal(x[:2], 1).condition(y)
        return x


class Robot:
    """A hidden Markov model: a ring of cells, some with doors."""

    moves = sum(p * np.roll(np.eye(12), k, 1) for k, p in enumerate([0.15, 0.75, 0.1]))
    door = np.where(np.isin(np.arange(12), [1, 3, 8]), 0.9, 0.1)

    def start(self, size):
        return np.zeros(size, int)

    def step(self, rng, x, t):
        return (self.moves.cumsum(axis=1)[x, :-1] < rng.random((len(x), 1))).sum(axis=1)

    def read(self, rng, x):
        return bool(rng.random() < self.door[x])

    def weigh(self, x, y):
        return np.log(self.door if y else 1 - self.door)[x]

    def build(self, data):
        x = ppl.Constant(0)
        for y in data:
            x = ppl.Chain(x, lambda cell: ppl.Select(self.moves[cell]))
            ppl.Chain(x, lambda cell: ppl.Flip(self.door[cell])).condition(y)
        return x


class Indexed(Robot):
    """The same by indexing."""

    def build(self, data):
        x, moves, door = 0, ppl.Constant(self.moves), ppl.Constant(self.door)
        for y in data:
            x = ppl.Select(moves[x])
            ppl.Flip(door[x]).condition(y)
        return x


MODELS = {c.__name__.lower(): c() for c in (Growth, Counts, Program, Tracking, Robot, Indexed)}


def simulate(model):
    rng, x = np.random.default_rng(0), model.start(1)
    return [model.read(rng, (x := model.step(rng, x, t))[0]) for t in range(STEPS)]


def by_ppl(model, data, moves=None):
    with ppl.Universe():
        return ppl.smc(x=model.build(data), particles=PARTICLES, moves=moves, seed=1).log_evidence


def by_plain_ppl(model, data):
    return by_ppl(model, data, moves=0)


def by_numpy(model, data):
    rng, log_evidence = np.random.default_rng(1), 0.0
    x, log_weights, points = model.start(PARTICLES), np.zeros(PARTICLES), np.arange(PARTICLES)
    for t, y in enumerate(data):
        x = model.step(rng, x, t)
        log_weights += model.weigh(x, y)
        weights = np.exp(log_weights - (top := log_weights.max()))
        total = weights.sum()
        if total**2 / (weights @ weights) < PARTICLES / 2 or t == STEPS - 1:
            log_evidence += top + np.log(total / PARTICLES)
            parents = weights.cumsum()[:-1].searchsorted(
                (rng.random() + points) * total / PARTICLES
            )
            x, log_weights = x.take(parents, axis=0), np.zeros(PARTICLES)
    return log_evidence


def timed(run, *arguments):
    began = time.process_time()
    answer = run(*arguments)
    return time.process_time() - began, answer


def main():
    for name in sys.argv[1:] or MODELS:
        data = simulate(model := MODELS[name])
        runs = {"ppl": by_ppl, "moves=0": by_plain_ppl, "NumPy": by_numpy}
        rounds = [[timed(run, model, data) for run in runs.values()] for _ in range(REPEATS)]
        for label, own in zip(runs, zip(*rounds, strict=True), strict=True):
            seconds = statistics.median(seconds for seconds, _ in own)
            print(f"{name:10}{label:9}{1000 * seconds:6.1f} ms  log evidence {own[0][1]:.2f}")


if __name__ == "__main__":
    main()
