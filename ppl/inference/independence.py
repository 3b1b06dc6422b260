"""Samplers made of forward draws: exact ones, and independence Metropolis-Hastings."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.errors import ModelError, SearchExhausted
from ppl.inference.forward import draw_all
from ppl.inference.particles.layout import Layout
from ppl.inference.particles.limits import BATCH_CELLS
from ppl.inference.particles.noise import FastGenerator
from ppl.inference.particles.population import Population, Setup
from ppl.inference.particles.script import Script
from ppl.inference.particles.swarms import Swarm
from ppl.inference.sampler import PlanStep, Sampler
from ppl.inference.trace import cut, join, length
from ppl.kernels.particles.chain import accept_in_turn
from ppl.structure.draws import Batch
from ppl.structure.problem import Problem

FIRST_BLOCK, LARGEST_BLOCK = 4096, 65_536  # draws that are made at a time
MAX_BLOCKS = 20  # in which a chain looks for its start
PILOT = 2048
PILOT_CELLS = 2_000  # of a model that is worth a pilot
LEAST_SHARE = 0.25  # of the pilot's draws that are effective
LARGEST_WEIGHT = 8.0  # over the mean weight; a chain sticks about this long at the worst place


class Stock:
    """A chain's generator, and the draws that it has made ahead."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.blocks = rng, 0
        self.ahead: Batch | None = None
        self.current: Batch | None = None


class _InBlocks(Sampler[Stock]):
    """Draws are made in blocks of set sizes, so they do not depend on how they are asked for."""

    releases_gil = False
    script: Script

    def advance(self, state: Stock, n: int) -> Batch:
        parts = [state.ahead or self._next(state)]
        while sum(map(length, parts)) < n:
            parts.append(self._next(state))
        whole = join(parts)
        state.ahead = cut(whole, slice(n, None))
        return cut(whole, slice(n))

    def _next(self, state: Stock) -> Batch:
        fits = max(64, BATCH_CELLS // (self.script.cells + self.script.widest))
        size = min(FIRST_BLOCK << min(state.blocks, 8), LARGEST_BLOCK, fits)
        state.blocks += 1
        return self._block(state, size)

    def _block(self, state: Stock, size: int) -> Batch:
        raise NotImplementedError


class ForwardSampler(_InBlocks):
    """Exact, independent draws of models on which no evidence bears."""

    independent = True

    def __init__(self, problem: Problem) -> None:
        self.report, self.script = problem.report, Script.of(problem)
        self.layout = Layout(problem.graph, problem.report)
        self.columns = self.layout.columns
        reason = "no evidence bears on it, so its draws are independent"
        self.plan = (PlanStep("forward", "compiled", "the whole model", reason),)

    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> Stock:
        return Stock(rng)

    def _block(self, state: Stock, size: int) -> Batch:
        values, _ = draw_all(self.script, self.report, size, state.rng)
        return Batch(self.layout.blocks(values, size), {"lp": np.zeros(size)})


class IndependenceSampler(_InBlocks):
    """Metropolis-Hastings that proposes weighted forward samples. "lp" is their log weight."""

    warmup = 50

    def __init__(self, problem: Problem) -> None:
        self.setup = Setup(problem, engine="compiled")
        self.script, self.columns = self.setup.script, self.setup.layout.columns
        reason = "the evidence is mild, so whole draws from the prior are often accepted"
        self.plan = (PlanStep("independence", "compiled", "the whole model", reason),)

    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> Stock:
        return Stock(rng)

    def _block(self, state: Stock, size: int) -> Batch:
        for _ in range(MAX_BLOCKS):
            swarm = _weighted(self.setup, size, state.rng)
            if state.current or len(swarm.log_weights):
                break
        else:
            raise SearchExhausted("No forward sample met the evidence. Try another method.")
        proposed = Batch(swarm.blocks, {"lp": swarm.log_weights})
        pool = join([state.current or cut(proposed, slice(1)), proposed])
        offers = np.full(size, -1)
        offers[swarm.founders] = np.arange(1, len(swarm.founders) + 1)
        picks, rates = np.empty(size, np.intp), np.empty(size)
        accept_in_turn(pool.stats["lp"], offers, state.rng.random(size), picks, rates)
        stats = {"lp": pool.stats["lp"][picks], "acceptance_rate": rates}
        state.current = cut(pool, slice(picks[-1], picks[-1] + 1))
        return Batch(tuple(block.take(picks, axis=0) for block in pool.blocks), stats)


def _weighted(setup: Setup, size: int, rng: np.random.Generator) -> Swarm:
    return Population(setup, size, FastGenerator(rng.bit_generator)).swarm()


def worthwhile(problem: Problem) -> bool:
    """Whether `IndependenceSampler` suits a problem, by a pilot run that is the same each time.

    The weights must be even, and must level off at their top: where they keep rising, the
    posterior may lie in a tail that the pilot did not reach.
    """
    graph, models = problem.graph, problem.models
    if len(models) > PILOT_CELLS or any(model in graph.opaque for model in models):
        return False
    cells = sum(math.prod(model.shape or ()) for model in models if not model.fixed)
    if cells > PILOT_CELLS or not all(getattr(model, "proper", True) for model in models):
        return False
    try:
        setup = Setup(problem, engine="compiled")
        if any(setup.script.has_atoms(model) for model in setup.script.observed):
            return False
        swarm = _weighted(setup, PILOT, np.random.default_rng(0))
    except ModelError:  # the other engines decide whether this is a fault
        return False
    return not swarm.counts["lost"] and _is_even(swarm.log_weights)


def _is_even(log_weights: NDArray[np.float64]) -> bool:
    if not len(log_weights):
        return False
    weights = np.sort(np.exp(log_weights - log_weights.max()))
    share = weights.sum() ** 2 / np.square(weights).sum() / PILOT
    levels_off = weights[-min(len(weights), PILOT // 100)] > 0.8
    return bool(share >= LEAST_SHARE and weights.sum() * LARGEST_WEIGHT >= PILOT and levels_off)
