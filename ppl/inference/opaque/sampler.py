"""Alternates moves in Python of the inputs of opaque functions with compiled moves of the rest."""

import math
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ppl.compiler.program import Program
from ppl.errors import SearchExhausted
from ppl.inference.continuous.rescue import GLARING
from ppl.inference.continuous.sampler import MAX_RETUNES
from ppl.inference.continuous.start import RADIUS, scatter_integers
from ppl.inference.metropolis import SliceSampler
from ppl.inference.nuts import NutsSampler
from ppl.inference.opaque.calling import Caller
from ppl.inference.opaque.moves import Walker
from ppl.inference.sampler import PlanStep, Sampler
from ppl.kernels.continuous.target import Vector
from ppl.structure.draws import Batch

CANDIDATES, MAX_TRIES = 8, 2_000  # states of positive density, and all those tried, for a start
MAX_BURSTS = 30
FITS = (0.3, 0.6, 1.0)  # the shares of the warm-up after which the proposals are fitted
FEWEST_TO_FIT = 30
ROAM_EVERY = 4  # draws
STEPS_PER_CALL = 10  # the steps of the object engine that a call counts as, against the cap


@dataclass(eq=False)
class State:
    """One chain: its walker holds the whole position, and `chain` moves the free part of it."""

    walker: Walker
    warmup: int
    chain: Any = None
    done: int = 0
    retunes: int = 0
    window: list[Vector] = field(default_factory=list)


class OpaqueSampler(Sampler[State]):
    """For a program with calls. `options` are for NUTS, where that moves the rest."""

    releases_gil = False

    def __init__(self, program: Program, **options: Any) -> None:
        self.program, self.held, self.columns = program, program.held, program.columns
        rest, size = self.held.rest, len(self.held.inputs)
        self.fixed = np.setdiff1d(np.arange(program.dimension), self.held.free)
        self.inner: Any = None
        if rest.dimension and rest.rough is None:
            self.inner = NutsSampler(rest, **options)
        elif rest.dimension or len(rest.integers.low):
            self.inner = SliceSampler(rest)
        self.warmup = max(200 + 20 * size, self.inner.warmup if self.inner else 0)
        self.updates_per_draw = STEPS_PER_CALL * (size + 1) * len(self.held.calls)
        reason = f"{self.held.calls[0].model.label} has a function that runs only in Python"
        own = PlanStep("metropolis in Python", "compiled", f"{size} continuous values", reason)
        self.plan = (own, *(self.inner.plan if self.inner else ()))

    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> State:
        with np.errstate(all="ignore"):
            state = State(find_start(self.program, rng), warmup)
            self._start_rest(state)
            self._settle(state)
            self._start_rest(state)
        return state

    def _start_rest(self, state: State) -> None:
        if self.inner is not None:
            own = copy(self.inner)
            own.program = rest_at(state.walker)
            state.chain = own.init(state.walker.rng, state.warmup, state.chain)
            self._take_rest(state)

    def _take_rest(self, state: State) -> None:
        walker = state.walker
        walker.position[self.held.free] = state.chain.position
        walker.caller.set_integers(state.chain.integers)
        walker.lp = walker.caller.settled(walker.position)

    def _move_rest(self, state: State) -> dict[str, Any]:
        """One draw of the free positions and the integers, and its statistics."""
        walker, chain = state.walker, state.chain
        if chain is None:
            return {}
        count = len(chain.integers)
        chain.position[:] = walker.position[self.held.free]
        chain.held.work[count : count + len(self.fixed)] = walker.position[self.fixed]
        stats: dict[str, Any] = self.inner.advance(chain, 1).stats
        self._take_rest(state)
        if stats["failed"][0] and chain.done > chain.warmup:
            suspect = walker.position.copy()
            suspect[self.held.free], integers = np.split(chain.held.suspect, [len(chain.position)])
            walker.caller.explain(suspect, integers)
        return stats

    def _settle(self, state: State) -> None:
        """Slice in bursts, each along the axes of the last, until they find nothing new."""
        walker, before = state.walker, -math.inf
        walker.caller.exploring, count = True, 16 + 4 * len(walker.inputs)
        for _ in range(MAX_BURSTS):
            draws, lps = [], []
            for _ in range(count):
                walker.roam()
                walker.sweep()
                self._move_rest(state)
                draws.append(walker.position.copy())
                lps.append(walker.lp)
            old = walker.white
            walker.fit(np.array(draws[count // 4 :]))
            stretch = np.linalg.svd(old @ walker.axes[:, walker.inputs].T, compute_uv=False)
            steady = np.mean(lps) < before + 2 + 2 * math.sqrt(len(walker.position))
            if steady and np.abs(np.log(stretch)).max() < 1.2:
                break
            before = float(np.mean(lps[count // 2 :]))
        walker.caller.exploring, walker.caller.explained = False, 0

    def advance(self, state: State, n: int) -> Batch:
        walker, rows = state.walker, []
        positions = np.empty((n, len(walker.position)))
        integers, lps = np.empty((n, len(walker.caller.integers))), np.empty(n)
        failed = np.zeros(n, np.int64)
        with np.errstate(all="ignore"):
            for i in range(n):
                walker.caller.failed = 0
                self._move_inputs(state)
                rows.append(self._move_rest(state))
                positions[i], integers[i] = walker.position, walker.caller.integers
                lps[i], failed[i] = walker.lp, walker.caller.failed
                self._learn(state)
        stats = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]} if n else {}
        stats |= {"lp": lps, "failed": failed + stats.get("failed", 0)}
        return Batch(self.program.read(positions, integers if integers.shape[1] else None), stats)

    def _move_inputs(self, state: State) -> None:
        walker = state.walker
        if not state.done % ROAM_EVERY:
            walker.roam()
        for _ in range(1 + len(walker.inputs) // 2):
            walker.walk(0.1 * (state.done < state.warmup))
            walker.leap()

    def _learn(self, state: State) -> None:
        state.done += 1
        if state.done <= state.warmup:
            state.window.append(state.walker.position.copy())
            if state.done in [int(share * state.warmup) for share in FITS]:
                if len(state.window) >= FEWEST_TO_FIT:
                    state.walker.fit(np.array(state.window))
                del state.window[: len(state.window) // (1 + (state.done < state.warmup))]

    def retune(self, states: list[State]) -> bool:
        """Warm up again. Chains whose density leaves them no share of the mass join the best."""
        if any(state.retunes >= MAX_RETUNES or not state.warmup for state in states):
            return False
        if self.inner is not None:
            self.inner.retune([state.chain for state in states])
        best = max((state.walker for state in states), key=lambda walker: walker.lp)
        for state in states:
            walker = state.walker
            if walker.lp < best.lp - GLARING - len(best.inputs) - len(best.free):
                walker.position, walker.lp = best.position.copy(), best.lp
                walker.axes, walker.white, walker.centre = best.axes.copy(), best.white, best.centre
                walker.caller.set_integers(best.caller.integers)
                if state.chain is not None:
                    state.chain.integers[:] = best.caller.integers
            state.done, state.window, state.retunes = 0, [], state.retunes + 1
        return True


def rest_at(walker: Walker) -> Program:
    """The program of the free positions, whose chains start with the others as a walker's."""
    rest: Program = walker.caller.held.rest
    return replace(rest, given=np.delete(walker.position, walker.free))


def typical_rest(program: Program) -> Program:
    """The program of the free positions, given a typical state of the others."""
    sampler = OpaqueSampler(program)
    return rest_at(sampler.init(np.random.default_rng(0), 0).walker)


def find_start(program: Program, rng: np.random.Generator) -> Walker:
    """A walker at the best of a few random states of positive density."""
    caller, found = Caller(program), []
    for attempt in range(MAX_TRIES):
        reach = RADIUS * 1.5 ** rng.integers(1 + attempt // 100)
        position = rng.uniform(-reach, reach, program.dimension)
        integers = scatter_integers(program, rng, 1, reach * (attempt % 2))[0]
        caller.set_integers(integers)
        if (lp := caller.density(position)) > -math.inf:
            found.append((lp, position, integers))
        if len(found) >= CANDIDATES or (found and attempt >= 10 * CANDIDATES):
            _, position, integers = max(found, key=lambda candidate: candidate[0])
            caller.set_integers(integers)
            return Walker(caller, rng, position)
    raise caller.error or SearchExhausted(
        f"{program.held.calls[0].model.label}: a search found no state that satisfies the "
        'evidence, though one may exist. Try method="mh".'
    )
