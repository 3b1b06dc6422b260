"""A sampler whose chains behave as a test asks, for trying the driver on its own."""

import os
import time
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from ppl.inference.sampler import PlanStep, Sampler
from ppl.structure.draws import Batch, Column


@dataclass
class State:
    rng: np.random.Generator
    chain: int
    position: np.ndarray
    made: int = 0
    retunes: int = 0


@dataclass
class Scripted(Sampler):
    """Standard normal autoregressions, one for each reported cell. Pass it as `method=`."""

    memory: float = 0.0
    warmup: int = 10
    frozen: tuple = ()  # chains that never move
    diverges_until: int = 0  # how many retunes it takes to stop diverging
    retunes: int = 0  # how many it can make
    delay: float = 0.0  # seconds a draw
    releases_gil: bool = True
    plan = (PlanStep("scripted", "compiled", "everything", "a test asked for it"),)

    def sampler(self, problem):
        self.columns, self.cells, self.calls = {}, 0, []
        for model in problem.report:
            self.columns[model] = Column(0, self.cells, model.shape)
            self.cells += int(np.prod(model.shape))
        return self

    def init(self, rng, warmup, previous=None):
        return State(rng, rng.bit_generator.seed_seq.spawn_key[0], rng.normal(size=self.cells))

    def advance(self, state, n):
        self.calls.append(n)
        time.sleep(self.delay * n)
        memory = 1.0 if state.chain in self.frozen else self.memory
        noise = np.sqrt(1 - memory**2) * state.rng.normal(size=(n, self.cells))
        path = accumulate(noise, lambda x, step: memory * x + step, initial=state.position)
        path = np.array(list(path)[1:])
        counts = state.made + np.arange(n)
        state.position, state.made = path[-1], state.made + n
        stats = {
            "lp": -0.5 * np.square(path).sum(axis=1),
            "diverging": (counts % 100 == 50) & (state.retunes < self.diverges_until),
            "count": counts,
            "process": np.full(n, os.getpid()),
        }
        return Batch((path,), stats)

    def retune(self, states):
        if states[0].retunes >= self.retunes:
            return False
        for state in states:
            state.retunes, state.made = state.retunes + 1, 0
        return True
