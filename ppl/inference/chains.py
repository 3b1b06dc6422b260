"""One chain of a run: its state, here or in a parcel, and the draws that it has kept."""

import sys
import time
from concurrent.futures import Executor, Future
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl.inference.executors import collect, one_parcel, shares_memory, submit
from ppl.inference.sampler import Sampler
from ppl.inference.trace import cut, join, length
from ppl.structure.draws import Batch


class Stretch(NamedTuple):
    """The outcome of one call to `advance`."""

    batch: Batch
    seconds: float  # spent drawing
    overhead: float = 0.0  # spent opening the parcel


@dataclass
class Walker:
    """All that a chain needs in order to move, wherever it is."""

    sampler: Sampler[Any]
    rng: np.random.Generator
    warmup: int
    state: Any = None

    def advance(self, draws: int) -> Stretch:
        if self.state is None:
            self.state = self.sampler.init(self.rng, self.warmup)
        began = time.perf_counter()
        batch = self.sampler.advance(self.state, draws)
        return Stretch(batch, time.perf_counter() - began)


class ChainRun:
    """A chain as its driver sees it. Once shipped, its walker lives in `parcel`."""

    def __init__(self, walker: Walker) -> None:
        self.walker = walker
        self.parcel: bytes | None = None
        self.originals: list[Any] = []
        self.made = 0  # draws since its warm-up began
        self.kept: list[Batch] = []
        self.discarded: Batch | None = None  # the latest, in case the run is interrupted early

    def start(self, executor: Executor, draws: int) -> Future[Any]:
        """Begin a stretch on an executor."""
        if shares_memory(executor):
            return submit(executor, self.walker.advance, draws)
        if self.parcel is None:
            from ppl.inference.shipping import pack

            self.parcel, self.originals = pack(self.walker)
        return submit(
            executor, _advance_parcel, self.parcel, draws, self.walker.sampler.releases_gil
        )

    def finish(self, future: Future[Any]) -> Stretch:
        """The stretch that `start` began."""
        if self.parcel is None:
            return Stretch(*future.result())
        from ppl.inference.shipping import read_reply

        stretch, self.parcel = read_reply(collect(future), self.originals)
        return Stretch(*stretch)

    def record(self, batch: Batch, skip: int) -> None:
        """Keep the draws that come after the chain's first `skip`."""
        early = skip - self.made
        self.made += length(batch)
        if early >= length(batch):
            self.discarded = batch
        else:
            self.kept.append(cut(batch, slice(early, None)) if early > 0 else batch)

    def draws(self) -> Batch:
        """The kept draws, as one batch."""
        self.kept = [join(self.kept)]
        return self.kept[0]

    def discard(self) -> None:
        """Count the draws so far as warm-up."""
        self.discarded, self.kept = self.kept[-1], []


def retune(chains: list[ChainRun], executor: Executor | None) -> bool:
    """Call the sampler's `retune` on the chains' states, wherever they are."""
    shipped = [chain.parcel for chain in chains if chain.parcel is not None]
    if executor is None or not shipped:
        return chains[0].walker.sampler.retune([chain.walker.state for chain in chains])
    from ppl.inference.shipping import pack

    for chain in chains:
        if chain.parcel is None:
            chain.parcel, chain.originals = pack(chain.walker)
    retuned, parcels = collect(submit(executor, _retune_parcels, [c.parcel for c in chains]))
    for chain, parcel in zip(chains, parcels, strict=True):
        chain.parcel = parcel
    return retuned


def bytes_per_draw(batch: Batch) -> int:
    """The memory that one draw takes, going by a batch's last."""
    arrays = [*batch.blocks, *batch.stats.values()]
    boxed = [value for block in batch.blocks if block.dtype == object for value in block[-1]]
    fresh = sum(sys.getsizeof(v) for v in boxed if isinstance(v, float | tuple | list | np.ndarray))
    return max(1, sum(array.nbytes for array in arrays) // length(batch) + fresh)


def _advance_parcel(parcel: bytes, draws: int, compiled: bool) -> bytes:
    from ppl.inference.shipping import repack, reply, unpack

    with nullcontext() if compiled else one_parcel:
        began = time.perf_counter()
        opened = unpack(parcel)
        overhead = time.perf_counter() - began
        return reply(
            opened.objects, lambda: ((*opened.cargo.advance(draws)[:2], overhead), repack(opened))
        )


def _retune_parcels(parcels: list[bytes]) -> tuple[bool, list[bytes]]:
    from ppl.inference.shipping import repack, unpack

    with one_parcel:
        opened = [unpack(parcel) for parcel in parcels]
        retuned = opened[0].cargo.sampler.retune([each.cargo.state for each in opened])
        return retuned, [repack(each) for each in opened]
