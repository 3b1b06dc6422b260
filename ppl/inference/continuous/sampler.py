"""What every sampler on a tape does: start, settle, warm up in windows, and hand over draws."""

import math
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.program import Blocks, Program
from ppl.compiler.tape.threads import one_blas_thread
from ppl.inference.continuous.chain import (
    Chain,
    Draws,
    Guide,
    Mirror,
    Record,
    explain_failure,
    new_chain,
)
from ppl.inference.continuous.mirrors import reflect
from ppl.inference.continuous.relabelling import Labels
from ppl.inference.continuous.rescue import rescue
from ppl.inference.continuous.start import find_start, inherit, try_states, turn_of
from ppl.inference.sampler import PlanStep, Sampler
from ppl.kernels.continuous.target import Matrix
from ppl.kernels.continuous.tuning import ADAPTING, CROSSINGS, STEP
from ppl.structure.draws import Batch

FITS = (0.2, 0.45, 0.75)  # the shares of the warm-up after which the metric is fitted
FEWEST_TO_FIT = 15  # draws in a window; a shorter one leaves the metric as it is
MAX_WINDOW_CELLS = 1_000_000
MAX_RETUNES = 3
SHARED_CROSSINGS = 6  # with which a chain that is handed a step size starts to steer it
MIRROR_PERIOD = 3
MAX_EXPLAINED = 8  # failures in each chain that are examined for an error in the model

TYPES = {"failed": np.int64, "n_steps": np.int64, "tree_depth": np.int64, "diverging": np.bool_}


class Transition(NamedTuple):
    """One draw, and the states that were looked at on the way to it."""

    batch: Batch
    path: Blocks  # laid out like `batch.blocks`: a trajectory in order of time, or a proposal
    origin: int  # the row of `path` at which the chain was
    moved: bool


class TapeSampler(Sampler[Chain]):
    """A sampler whose chains are moved by one kernel. Integer inputs are swept before each draw."""

    stat_names: tuple[str, ...]
    full_warmup: int  # of a chain that is handed no tuning
    guide: Guide | None = None
    labels: Labels | None = None  # which each draw gets in a random order

    def __init__(self, program: Program, method: str, reason: str) -> None:
        self.program = program
        self.columns = program.columns
        counts = {"continuous": program.dimension, "integer": len(program.integers.low)}
        part = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count) or "no"
        self.plan = (PlanStep(method, "compiled", f"{part} values", reason),)

    @abstractmethod
    def settle(self, chain: Chain, tuned: bool) -> None:
        """Bring a new chain to typical states and roughly tune it. It may be `tuned` already."""

    @abstractmethod
    def run(self, chain: Chain, n: int) -> Draws:
        """Make `n` transitions."""

    @abstractmethod
    def fit(self, chain: Chain, draws: Draws) -> None:
        """Learn from a window of warm-up draws."""

    @abstractmethod
    def trace_path(self, chain: Chain) -> tuple[Batch, Matrix, int]:
        """One draw, the positions looked at, and the row among them of the old position."""

    @one_blas_thread()
    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> Chain:
        chain = new_chain(self.program, rng)
        tuned = placed = False
        if isinstance(previous, Chain):
            tuned = inherit(chain, previous, rng)
            state = chain.position[None].copy(), chain.integers[None].copy()
            placed = try_states(self.program, chain, *state)
        elif self.guide is not None:
            chain.position[:] = self.guide.starts[turn_of(rng) % len(self.guide.starts)]
            chain.integers[:] = self.guide.integers
            placed = chain.guided = True
        if not placed:
            find_start(self.program, chain, rng)
        if tuned:
            chain.metric, chain.length = previous.metric, previous.length
            chain.tuning[:], chain.widths[:] = previous.tuning, previous.widths
            chain.moves.widths[:] = previous.moves.widths
        self.adapt(chain, True)
        self.settle(chain, tuned)
        if self.guide and self.guide.metric:
            chain.metric, chain.length = self.guide.metric, self.guide.length
            chain.tuning[STEP], chain.tuning[CROSSINGS] = self.guide.step, SHARED_CROSSINGS
        chain.warmup = warmup
        return chain

    def is_stranger(self, chain: Chain) -> bool:
        """Whether a new chain must find typical states by itself."""
        return not (self.guide and self.guide.metric and chain.guided)

    def adapt(self, chain: Chain, adapting: bool) -> None:
        """Switch the tuning of steps and widths on or off."""
        chain.tuning[ADAPTING] = chain.moves.adapting[0] = adapting

    @one_blas_thread()
    def advance(self, state: Chain, n: int) -> Batch:
        parts = []
        while n > 0 and state.done < state.warmup:
            parts.append(self.warm(state, n))
            n -= len(parts[-1].positions)
        if n > 0 or not parts:
            parts.append(self.keep(state, n))
        draws = join(parts)
        rows = zip(self.stat_names, draws.stats, strict=False)
        stats = {name: row.astype(TYPES[name]) if name in TYPES else row for name, row in rows}
        if self.labels:  # shuffled values would hide chains that sit in different modes
            stats["arrangement"] = self.labels.arrangement(draws.positions)
        return Batch(self.read(draws.positions, draws.integers), stats)

    def read(self, positions: Matrix, integers: Matrix) -> Blocks:
        return self.program.read(positions, integers if integers.shape[1] else None)

    def warm(self, chain: Chain, most: int) -> Draws:
        """Warm-up draws, as far as the end of the current window."""
        end = min(end for end in self.window_ends(chain) if end > chain.done)
        count, effort = min(most, end - chain.done), chain.effort
        self.adapt(chain, True)
        draws = self.run(chain, count * effort)
        chain.window.append(draws)
        while sum(len(part.positions) for part in chain.window[1:]) >= window_size(chain):
            del chain.window[0]
        chain.done += count
        if chain.done == end:
            self.close_window(chain)
        last = slice(effort - 1, None, effort)
        stats = draws.stats[:, last].copy()
        stats[1:3] = draws.stats[1:3].reshape(2, count, effort).sum(axis=2)
        return Draws(draws.positions[last], draws.integers[last], stats, draws.gradients[:0])

    def window_ends(self, chain: Chain) -> list[int]:
        """A warm-up that is too short to better a shared metric only steers the step size."""
        if self.warmup < self.full_warmup and chain.warmup * chain.effort < self.full_warmup:
            return [chain.warmup]
        return [*(int(share * chain.warmup) for share in FITS), chain.warmup]

    def close_window(self, chain: Chain) -> None:
        """Fit to the window just ended, and carry its later half into the next."""
        draws, chain.window = latest(join(chain.window), window_size(chain)), []
        if chain.done < chain.warmup:
            chain.window.append(latest(draws, len(draws.positions) // 2 + 1))
            if len(draws.positions) >= FEWEST_TO_FIT:
                self.fit(chain, draws)
                chain.tuning[CROSSINGS] = min(chain.tuning[CROSSINGS], 1)

    def keep(self, chain: Chain, n: int) -> Draws:
        """Draws after the warm-up."""
        self.adapt(chain, False)
        mirrors = self.guide.mirrors if self.guide and chain.trail is None else ()
        draws = self.run_between(mirrors, chain, n) if mirrors and n else self.run(chain, n)
        totals = dict(zip(self.stat_names, draws.stats.sum(axis=1).tolist(), strict=False))
        chain.done += n
        chain.record.draws += n
        chain.record.lp += totals["lp"]
        chain.record.divergences += int(totals.get("diverging", 0))
        if totals["failed"] and chain.explained < MAX_EXPLAINED:
            explain_failure(self.program, chain)
        if self.labels and chain.trail is None:
            draws.positions[:] = self.labels.shuffled(draws.positions, chain.rng)
        return draws

    def run_between(self, mirrors: tuple[Mirror, ...], chain: Chain, n: int) -> Draws:
        """Make `n` transitions, and try a reflection before every few."""
        parts, clock, end = [], chain.done, chain.done + n
        while clock < end:
            if clock % MIRROR_PERIOD == 0:
                reflect(self.program, chain, mirrors)
            count = min(MIRROR_PERIOD - clock % MIRROR_PERIOD, end - clock)
            parts.append(self.run(chain, count))
            clock += count
        return join(parts)

    def room(self, chain: Chain, n: int, stats: int, gradients: bool = False) -> Draws:
        """Arrays for a kernel to fill."""
        size = len(chain.position)
        shapes = (n, size), (n, len(chain.integers)), (stats, n), (n * gradients, size)
        return Draws(*map(np.empty, shapes))

    @one_blas_thread()
    def retune(self, states: list[Chain]) -> bool:
        """Warm up again, working harder. Chains in a mode of negligible mass leave it first."""
        if any(chain.retunes >= MAX_RETUNES or not chain.warmup for chain in states):
            return False
        if all(chain.record.draws for chain in states):
            rescue(self.program, states, self.run)
        for chain in states:
            chain.retunes += 1
            whole = self.full_warmup // max(chain.warmup, self.warmup)
            chain.effort = max(2 * chain.effort, 2 * whole)
            chain.done, chain.window, chain.record = 0, [], Record()
            chain.tuning[CROSSINGS] = 0
        return True

    def explain(self, state: Chain) -> Transition:
        """Advance by one draw, as `advance` would, and tell what was tried."""
        batch, path, origin = self.trace_path(state)
        integers = np.tile(state.integers, (len(path), 1))
        moved = not np.array_equal(path[origin], state.position)
        return Transition(batch, self.read(path, integers), origin, moved)


def window_size(chain: Chain) -> int:
    """The most draws from which a metric is fitted."""
    return 2 * FEWEST_TO_FIT + MAX_WINDOW_CELLS // (1 + len(chain.position))


def latest(draws: Draws, count: int) -> Draws:
    positions, integers, stats, gradients = draws
    return Draws(positions[-count:], integers[-count:], stats[:, -count:], gradients[-count:])


def join(parts: list[Draws]) -> Draws:
    if len(parts) == 1:
        return parts[0]
    fields: list[tuple[NDArray[Any], ...]] = list(zip(*parts, strict=True))
    return Draws(*(np.concatenate(rows, axis=int(k == 2)) for k, rows in enumerate(fields)))


def steady(before: Draws, after: Draws) -> bool:
    """Whether the log density has stopped rising from one burst of draws to the next."""
    noise = 2 + 2 * math.sqrt(after.positions.shape[1])
    return bool(
        after.stats[0].mean() < before.stats[0, len(before.positions) // 2 :].mean() + noise
    )
