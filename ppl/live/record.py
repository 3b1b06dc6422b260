"""The draws of a live run, in bounded memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.inference.chains import bytes_per_draw
from ppl.inference.trace import Trace, length
from ppl.model.core import Model
from ppl.structure.draws import Batch, Column

MAX_KEPT = 8192  # draws a chain
MAX_BYTES = 2**28  # over all chains
MIN_KEPT = 64
FIRST_ROOM = 64


class Record:
    """Every `stride`-th draw of each chain. When it is full, every other one is dropped.

    A divergence among the dropped draws is marked on the kept draw before it. One thread adds
    draws; any may read `trace`, whose draws never change.
    """

    def __init__(self, columns: Mapping[Model[Any], Column], most: int = MAX_KEPT) -> None:
        self.made = 0  # draws a chain, kept or not
        self.stride = 1
        self.trace: Trace | None = None
        self._columns, self._most = columns, most
        self._arrays: list[NDArray[Any]] = []  # blocks and then statistics, as (chain, draw, ...)
        self._stats: list[str] = []
        self._count = 0

    def add(self, batches: Sequence[Batch]) -> None:
        """Take the next draws of every chain."""
        if not self._arrays:
            self._begin(batches)
        size = length(batches[0])
        while self.made + size > self._most * self.stride:
            self._halve()
        chosen = slice(-self.made % self.stride, size, self.stride)
        end = self._count + len(range(size)[chosen])
        if end > self._arrays[0].shape[1]:
            self._move(slice(self._count), min(2 * end, self._most))
        for chain, batch in enumerate(batches):
            for array, new in zip(self._arrays, self._fields(batch), strict=True):
                np.copyto(array[chain, self._count : end], new[chosen], casting="safe")
            if self.stride > 1 and "diverging" in batch.stats:
                rows = (self.made + np.flatnonzero(batch.stats["diverging"])) // self.stride
                self._diverging[chain, rows] = True
        self.made, self._count = self.made + size, end
        self.trace = Trace(self._columns, [self._batch(chain) for chain in range(len(batches))])

    @property
    def _diverging(self) -> NDArray[Any]:
        return self._arrays[self._stats.index("diverging") - len(self._stats)]

    def _fields(self, batch: Batch) -> list[NDArray[Any]]:
        return [*batch.blocks, *(batch.stats[name] for name in self._stats)]

    def _begin(self, batches: Sequence[Batch]) -> None:
        fitting = MAX_BYTES // (bytes_per_draw(batches[0]) * len(batches))
        self._most = min(self._most, max(fitting, MIN_KEPT))
        self._stats = list(batches[0].stats)
        self._arrays = [
            np.empty((len(batches), FIRST_ROOM, *field.shape[1:]), field.dtype)
            for field in self._fields(batches[0])
        ]

    def _move(self, kept: slice, room: int) -> None:
        """Copy some draws to new arrays, so that readers of the old ones are not disturbed."""
        old = [array[:, kept] for array in self._arrays]
        self._count = old[0].shape[1]
        self._arrays = [np.empty((len(a), room, *a.shape[2:]), a.dtype) for a in old]
        for array, rows in zip(self._arrays, old, strict=True):
            array[:, : self._count] = rows

    def _halve(self) -> None:
        lost = self._diverging[:, 1 : self._count : 2] if "diverging" in self._stats else None
        self._move(slice(0, self._count, 2), self._most)
        if lost is not None:
            self._diverging[:, : lost.shape[1]] |= lost
        self.stride *= 2

    def _batch(self, chain: int) -> Batch:
        fields = [array[chain, : self._count] for array in self._arrays]
        blocks = len(fields) - len(self._stats)
        return Batch(tuple(fields[:blocks]), dict(zip(self._stats, fields[blocks:], strict=True)))
