"""Samplers made of forward draws: exact ones, and independence Metropolis-Hastings."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ModelError, SearchExhausted
from ppl.inference.ahead import InBlocks
from ppl.inference.forward import draw_all
from ppl.inference.particles.bounds import Bounds
from ppl.inference.particles.layout import Layout
from ppl.inference.particles.limits import BATCH_CELLS
from ppl.inference.particles.noise import FastGenerator
from ppl.inference.particles.population import Population
from ppl.inference.particles.script import Script, is_observation
from ppl.inference.particles.setup import Setup
from ppl.inference.particles.swarms import Swarm
from ppl.inference.particles.values import Rows
from ppl.inference.particles.world import Floats
from ppl.inference.sampler import PlanStep
from ppl.inference.spikes import find_spike
from ppl.inference.trace import cut, join
from ppl.kernels.particles.chain import accept_in_turn
from ppl.model.compose import Apply
from ppl.model.evidence import CONDITION
from ppl.structure.draws import Batch
from ppl.structure.problem import Problem

FIRST_BLOCK, LARGEST_BLOCK = 6_000, 65_536  # draws that are made at a time
HASTY_BLOCKS = 320, 8_192  # the same two, for a live run
SHARED_DRAWS = 256  # each chain's first, whose proposals are made for all the chains together
MAX_BLOCKS = 20  # in which a chain looks for its start
SHORT_PILOT, PILOT, LONG_PILOT = 512, 2048, 32_768
PILOT_CELLS = 2_000  # of a model that is worth a pilot
LEVEL = 20  # the largest weights, this many of them, or one in 64, must be nearly equal
# The largest weight over the mean is about how many proposals make an independent draw. It may be
# higher in a small model that a gradient sampler would find hard.
SMOOTH_PEAK, ROUGH_PEAK, ROUGH_CELLS = 8, 500, 400
PEAK_PER_DRAW = 1.5
# A bound on the weights may pass the pilot's largest by this factor. A place that the 2,000 draws
# of the shortest default run never propose then holds under about 1% of the posterior.
SLACK = 10


class Stock:
    """A chain's generator, and the draws that it has made ahead."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.blocks = rng, 0
        self.ahead: Batch | None = None
        self.current: Batch | None = None


class _Forwards(InBlocks[Stock]):
    """Its blocks of forward samples grow."""

    releases_gil = False
    script: Script
    stride = 1  # proposals for each draw
    first, largest = FIRST_BLOCK, LARGEST_BLOCK

    def hasten(self) -> None:
        self.first, self.largest = HASTY_BLOCKS

    def _fits(self) -> int:
        return max(64, BATCH_CELLS // (self.script.cells + self.script.widest))

    def next_block(self, state: Stock) -> Batch:
        size = min(self.stride * self.first << min(state.blocks, 8), self.largest, self._fits())
        size = max(size, self.stride)
        state.blocks += 1
        return self._block(state, size, np.random.default_rng(state.rng.integers(2**63)))

    def _block(self, state: Stock, size: int, rng: np.random.Generator) -> Batch:
        raise NotImplementedError


class ForwardSampler(_Forwards):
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

    def _block(self, state: Stock, size: int, rng: np.random.Generator) -> Batch:
        values, _ = draw_all(self.script, self.report, size, rng)
        return Batch(self.layout.blocks(values, size), {"lp": np.zeros(size)})


class IndependenceSampler(_Forwards):
    """Metropolis-Hastings that proposes weighted forward samples. "lp" is their log weight."""

    warmup = 50

    def __init__(self, problem: Problem, pilot: tuple[Setup, float] | None = None) -> None:
        self.setup = pilot[0] if pilot else Setup(problem, engine="compiled")
        self.script, self.columns = self.setup.script, self.setup.layout.columns
        peak = pilot[1] if pilot else _pilot(self.setup, PILOT).peak
        self.script.unmoved = True
        self.stride = self.updates_per_draw = math.ceil(min(peak, ROUGH_PEAK) / PEAK_PER_DRAW)
        reason = "the evidence is mild, so whole draws from the prior are often accepted"
        if self.setup.detours:
            reason = f"local steps would miss part of the posterior: {self.setup.reason}"
        self.plan = (PlanStep("independence", "compiled", "the whole model", reason),)

    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> Stock:
        return Stock(rng)

    def init_all(self, rngs: list[np.random.Generator]) -> list[Stock | None]:
        size, states = self.stride * SHARED_DRAWS, list(map(Stock, rngs))
        if size * len(rngs) <= min(self.largest, self._fits()):
            swarm = _weighted(self.setup, size * len(rngs), rngs[0])
            proposed = Batch(swarm.blocks, {"lp": swarm.log_weights})
            ends = swarm.founders.searchsorted(size * np.arange(len(rngs) + 1))
            for state, own in zip(states, map(slice, ends, ends[1:], strict=False), strict=True):
                if len(steps := swarm.founders[own] % size):
                    state.ahead = self._walk(
                        state, cut(proposed, own), steps, state.rng.random(size)
                    )
        return [*states]

    def _block(self, state: Stock, size: int, rng: np.random.Generator) -> Batch:
        darts = rng.random(size)
        for _ in range(MAX_BLOCKS):
            swarm = _weighted(self.setup, size, rng)
            if state.current or len(swarm.log_weights):
                break
        else:
            raise SearchExhausted("No forward sample met the evidence. Try another method.")
        proposed = Batch(swarm.blocks, {"lp": swarm.log_weights})
        return self._walk(state, proposed, swarm.founders, darts)

    def _walk(self, state: Stock, proposed: Batch, steps: Rows, darts: Floats) -> Batch:
        """Take a step for each dart. Those not among `steps` have proposals of weight zero."""
        size = len(darts)
        pool = join([state.current or cut(proposed, slice(1)), proposed])
        offers = np.full(size, -1)
        offers[steps] = np.arange(1, len(steps) + 1)
        picks, rates = np.empty(size, np.intp), np.empty(size)
        accept_in_turn(pool.stats["lp"], offers, darts, picks, rates)
        picks, rates = picks[self.stride - 1 :: self.stride], rates[self.stride - 1 :: self.stride]
        stats = {"lp": pool.stats["lp"][picks], "acceptance_rate": rates}
        state.current = cut(pool, slice(picks[-1], picks[-1] + 1))
        return Batch(tuple(block.take(picks, axis=0) for block in pool.blocks), stats)


def _weighted(setup: Setup, size: int, rng: np.random.Generator) -> Swarm:
    return Population(setup, size, FastGenerator(rng.bit_generator)).swarm()


def sampler_for(problem: Problem) -> IndependenceSampler | None:
    """The sampler if it suits a problem. The choice is the same each time."""
    graph, models = problem.graph, problem.models
    if len(models) > PILOT_CELLS or any(model in graph.opaque for model in models):
        return None
    cells = sum(math.prod(model.shape or ()) for model in models if not model.fixed)
    if cells > PILOT_CELLS or not all(getattr(model, "proper", True) for model in models):
        return None
    try:
        setup = Setup(problem, engine="compiled")
        if any(setup.script.has_atoms(model) for model in setup.script.observed):
            return None
        peak = _suitable_peak(setup, lambda: cells <= ROUGH_CELLS and _is_rough(problem))
    except ModelError:  # the other engines decide whether this is a fault
        return None
    return None if peak is None else IndependenceSampler(problem, (setup, peak))


def _suitable_peak(setup: Setup, find_roughness: Callable[[], bool]) -> float | None:
    """The largest weight over the mean, if the weights are even enough and hide nothing.

    A pilot cannot tell that they hide nothing. That takes a bound on them, or else a search.
    """
    bounds = cache(Bounds(setup.script).log_weight)
    if all(fact.kind != CONDITION for fact in setup.script.facts):
        low, high = bounds()
        if high - low <= math.log(SMOOTH_PEAK):
            return 2 / (1 + math.exp(low - high))
    is_rough = find_roughness()
    pilot = _pilot(setup, PILOT if is_rough else SHORT_PILOT)
    if is_rough and not pilot.is_level:
        pilot = _pilot(setup, LONG_PILOT)
    if not pilot.is_level or pilot.peak > (ROUGH_PEAK if is_rough else SMOOTH_PEAK):
        return None
    if bounds()[1] <= pilot.top + math.log(SLACK):
        return pilot.peak
    setup.scout()
    if setup.detours:
        return _pilot(setup, LONG_PILOT).peak
    return pilot.peak if is_rough else None


def _is_rough(problem: Problem) -> bool:
    """Whether the density has walls or jumps: a hard condition, or a choice between numbers."""
    domains = problem.graph.domains
    if any(f.kind == CONDITION and not is_observation(f) for f in problem.evidence):
        return True
    tests = (m for m in problem.models if isinstance(m, Apply) and domains[m] is not None)
    chooses = any(m in problem.graph.results and domains[m] is None for m in problem.models)
    args = (arg for test in tests if test not in problem.forced for arg in test.args)
    return chooses or any(domains[arg] is None for arg in args) or find_spike(problem) is not None


class Pilot(NamedTuple):
    """The largest log weight of a run, that weight over the mean, and whether many come near it."""

    top: float
    peak: float
    is_level: bool


def _pilot(setup: Setup, size: int) -> Pilot:
    population = Population(setup, size, FastGenerator(np.random.PCG64(0))).complete()
    population.crowd.check(np.flatnonzero(population.weights))
    if not population.ess:
        return Pilot(-math.inf, math.inf, False)
    weights = population.weights
    peak = float(size * weights.max())
    is_level = np.count_nonzero(size * weights > 0.8 * peak) >= min(LEVEL, size // 64)
    return Pilot(
        population.log_evidence + math.log(peak), peak, bool(is_level and not population.crowd.lost)
    )
