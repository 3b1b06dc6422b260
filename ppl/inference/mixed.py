"""Samples a model whose finite variables are summed out: moves the rest, then draws them back."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.program import Blocks, Program
from ppl.inference.sampler import PlanStep, Sampler
from ppl.kernels.stream import Stream, new_stream
from ppl.kernels.summed import draw_each
from ppl.kernels.tape import all_outputs
from ppl.structure.draws import Batch

CHUNK_CELLS = 1_000_000  # table cells that are held at once


class Mixed(NamedTuple):
    """A chain on the tape, and the random numbers for its finite variables."""

    chain: Any
    stream: Stream


def _raw(positions: NDArray[np.float64] | None, integers: NDArray[Any] | None) -> Blocks:
    assert positions is not None
    return positions, np.zeros((len(positions), 0)) if integers is None else integers


def read_summed(program: Program, stream: Stream, positions: Any, integers: Any = None) -> Blocks:
    """`program.read`, after an exact draw of the summed variables for each position."""
    tape, plan, cardinality, watched = program.summed
    positions, integers = _raw(positions, integers)
    drawn = np.empty((len(positions), len(watched)), np.int32)
    work, state = np.empty(plan.work_size), np.zeros(len(cardinality), np.int64)
    step = max(1, CHUNK_CELLS // max(1, tape.output_size))
    for start in range(0, len(drawn), step):
        rows = slice(start, start + step)
        tables = all_outputs(tape, positions[rows], integers[rows])
        draw_each(plan.code, tables, work, stream, state, watched, drawn[rows])
    if integers.shape[1]:
        return program.read(positions, np.hstack([integers.astype(np.int64), drawn]))
    return program.read(positions, drawn.astype(np.min_scalar_type(cardinality.max())))


class MixedSampler(Sampler[Mixed]):
    """Adds the summed variables to the draws of a sampler on the tape."""

    def __init__(self, program: Program, make: Callable[[Program], Sampler[Any]]) -> None:
        self.program, self.columns = program, program.columns
        self.inner = inner = make(replace(program, read=_raw, summed=None))
        self.warmup, self.updates_per_draw = inner.warmup, inner.updates_per_draw
        self.releases_gil = inner.releases_gil
        why = "they are summed out of the density, and then drawn exactly"
        self.plan = (
            *inner.plan,
            PlanStep("exact", "compiled", f"{len(program.summed.cardinality)} finite values", why),
        )

    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> Mixed:
        hint = previous.chain if isinstance(previous, Mixed) else previous
        return Mixed(self.inner.init(rng, warmup, hint), new_stream(rng))

    def advance(self, state: Mixed, n: int) -> Batch:
        return self._complete(self.inner.advance(state.chain, n), state.stream)

    def _complete(self, batch: Batch, stream: Stream) -> Batch:
        return Batch(read_summed(self.program, stream, *batch.blocks), batch.stats)

    def retune(self, states: list[Mixed]) -> bool:
        return self.inner.retune([state.chain for state in states])

    def explain(self, state: Mixed) -> Any:
        """One move on the tape, as that sampler records it."""
        move = self.inner.explain(state.chain)  # type: ignore[attr-defined]
        path = read_summed(self.program, state.stream.copy(), *move.path)
        return move._replace(batch=self._complete(move.batch, state.stream), path=path)


def with_summed(program: Program, make: Callable[[Program], Sampler[Any]]) -> Sampler[Any]:
    """The sampler that `make` gives for a program, drawing back any variables that it sums out."""
    return make(program) if program.summed is None else MixedSampler(program, make)
