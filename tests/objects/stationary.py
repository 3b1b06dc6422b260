"""Enumerates a kernel's own randomness, to find its transition matrix without sampling noise."""

from collections import defaultdict

import numpy as np

from ppl.inference.mh import MHSampler
from ppl.objects.kernel import Kernel
from ppl.structure.problem import Problem


class Paths:
    """Dice that take every path through a function in turn, each with its probability."""

    def __init__(self):
        self.script, self.at, self.chance = [], 0, 1.0

    def fork(self, chances):
        options = [i for i, chance in enumerate(chances) if chance > 1e-15]
        if self.at == len(self.script):
            self.script.append(options)
        taken = self.script[self.at][0]
        self.at += 1
        self.chance *= chances[taken]
        return taken

    def random(self):
        return Uniform(self)

    def pick(self, n):
        return self.fork([1 / n] * n)

    def each(self, function):
        self.script = []
        while True:
            self.at, self.chance = 0, 1.0
            result = function()
            yield result, self.chance
            while self.script and len(self.script[-1]) == 1:
                self.script.pop()
            if not self.script:
                return
            self.script[-1] = self.script[-1][1:]


class Uniform:
    """A uniform number that is settled only as far as it is compared."""

    def __init__(self, paths):
        self.paths, self.low, self.high = paths, 0.0, 1.0

    def __lt__(self, edge):
        share = min(1.0, max(0.0, (edge - self.low) / (self.high - self.low)))
        below = self.paths.fork([share, 1 - share]) == 0
        if 0 < share < 1:
            self.low, self.high = (self.low, edge) if below else (edge, self.high)
        return below

    def __mul__(self, n):
        return self.paths.pick(n)


def transitions(models, most=40):
    """The chance of going from each reachable state to each other, and each state's values.

    Returns None if there are more than `most` states, or too many paths from one.
    """
    sampler = MHSampler(Problem.of(list(models), evidence="all"))
    state = sampler.init(np.random.default_rng(0), warmup=100)
    sampler.advance(state, 100)  # so that every Chain is expanded, and counts are found
    paths, start = Paths(), state.kernel.world
    start.dice, start.catalog.untuned.joint, start.catalog.tunings = paths, 0.5, {}
    for node in start.nodes.values():
        if node.tuning and not node.tuning.own:
            node.tuning = start.catalog.untuned
        node.guide = node.guide or start.catalog.guides.get(node.model)

    def name(world):
        return frozenset((id(model), rand) for model, rand in world.values().items())

    def step(world):
        kernel = Kernel(world.copy(), sampler.tops)
        kernel.counts = dict.fromkeys(state.kernel.counts, 0)
        kernel.sweep(1)
        return kernel.world

    worlds, rows = {name(start): start}, {}
    while pending := [key for key in worlds if key not in rows]:
        if len(worlds) > most:
            return None
        row = rows[pending[0]] = defaultdict(float)
        for count, (world, chance) in enumerate(paths.each(lambda: step(worlds[pending[0]]))):
            if count > 150 * most:
                return None
            worlds.setdefault(name(world), world)
            row[name(world)] += chance
    matrix = np.array([[rows[a][b] for b in worlds] for a in worlds])
    return matrix, [tuple(w.node_of(m).value for m in models) for w in worlds.values()]


def distance(models, joint, most=40):
    """How far the kernel's stationary distribution is from `joint`, in the worst cell."""
    found = transitions(models, most)
    if found is None:
        return None
    matrix, values = found
    assert np.allclose(matrix.sum(axis=1), 1, atol=1e-12)
    system = np.vstack([matrix.T - np.eye(len(matrix)), np.ones(len(matrix))])
    weights = np.linalg.lstsq(system, np.eye(len(system))[-1], rcond=None)[0]
    reached = defaultdict(float)
    for value, weight in zip(values, weights, strict=True):
        reached[value] += weight
    return max(abs(reached[key] - joint.get(key, 0.0)) for key in {*reached, *joint})
