"""What the particles know, kept so that resampling copies nothing until it is read."""

import copy
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ppl.inference.particles.values import NONE, Rows, Same, Some, Values, join, take

LEAST_SWEEP = 4096  # entries, below which those of extinct particles are not looked for


@dataclass(slots=True)
class Entry:
    """Values, for the particles as they were numbered after `epoch` resamplings."""

    some: Some
    epoch: int
    born: int  # the epoch in which they were first put, or last moved


def _either(ours: Some, theirs: Some, chosen: np.ndarray) -> Some | None:
    """The `chosen` particles' values from `theirs`, if both have like values for everyone."""
    a, b = ours.values, theirs.values
    if not len(ours.rows) == len(theirs.rows) == len(chosen):
        return None
    if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
        if (a.shape, a.dtype) == (b.shape, b.dtype):
            return Some(ours.rows, np.where(chosen.reshape(-1, *[1] * (a.ndim - 1)), b, a))
    elif isinstance(a, Same) and isinstance(b, Same) and a.value is b.value:
        return ours
    return None


class Store:
    """Values by key, each for some of `size` particles."""

    def __init__(self, size: int) -> None:
        self.size, self.everyone = size, np.arange(size)
        self.parents: list[Rows] = []  # each particle's parent, at each resampling
        self.oldest_read = 0  # the most resamplings that a value had been through when it was read
        self._entries: dict[Hashable, Entry] = {}
        self.journal: dict[Hashable, Entry | None] = {}  # what changed keys held at the last mark
        self._ancestors: tuple[int, int, Rows] = (0, 0, self.everyone)
        self._sweep_at = LEAST_SWEEP

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[Hashable]:
        return iter(list(self._entries))

    def has_any(self, keys: Iterable[Hashable]) -> bool:
        """Whether there are values under any of some keys."""
        return not self._entries.keys().isdisjoint(keys)

    def all(self, key: Hashable) -> Some:
        """Every value under a key."""
        entry = self._entries.get(key)
        if entry is None:
            return NONE
        epoch = len(self.parents)
        if entry.epoch == epoch:
            return entry.some
        some = self._descended(entry.some, entry.epoch)
        self._entries[key] = Entry(some, epoch, entry.born)
        if not isinstance(some.values, Same):
            self.oldest_read = max(self.oldest_read, epoch - entry.born)
        return some

    def get(self, key: Hashable, rows: Rows) -> Some:
        """Those of `rows` that have a value under a key."""
        some = self.all(key)
        if some is NONE or len(rows) == self.size:
            return some
        if len(some.rows) == self.size:
            return Some(rows, take(some.values, rows))
        return some.among(rows)

    def age(self, key: Hashable) -> int | None:
        """The resamplings since a key's values were put or moved, if they differ at all."""
        entry = self._entries.get(key)
        if entry is None or (
            isinstance(entry.some.values, Same) and len(entry.some.rows) == self.size
        ):
            return None
        return len(self.parents) - entry.born

    def put(self, key: Hashable, some: Some) -> None:
        """Add values for particles that had none."""
        if len(some.rows):
            born = epoch = len(self.parents)
            old = self._entries.get(key)
            self.journal.setdefault(key, old)
            if old:
                some, born = join([self.all(key), some]), old.born
            self._entries[key] = Entry(some, epoch, born)

    def put_all(self, key: Hashable, values: Values) -> None:
        """Add values for everyone, under a key that has none."""
        epoch, self.journal[key] = len(self.parents), None
        self._entries[key] = Entry(Some(self.everyone, values), epoch, epoch)

    def mark(self) -> None:
        """Begin a new journal."""
        self.journal = {}

    def rewound(self) -> Store:
        """What the particles' ancestors knew at the last mark."""
        other = copy.copy(self)
        entries = self._entries | self.journal
        other._entries, other.journal = {key: e for key, e in entries.items() if e}, {}
        return other

    def forget(self, key: Hashable) -> None:
        """Drop a key's values."""
        self._entries.pop(key, None)

    def resample(self, parents: Rows) -> None:
        """Make particle i a copy of particle `parents[i]`. The parents never fall."""
        self.parents.append(parents)
        if len(self._entries) > self._sweep_at:
            self._sweep()

    def ancestors(self, epoch: int) -> Rows:
        """Each particle's ancestor after `epoch` resamplings."""
        start, end, found = self._ancestors
        if end != len(self.parents) or start < epoch:
            start, found = len(self.parents), self.everyone
        for parents in reversed(self.parents[epoch:start]):
            found = parents if found is self.everyone else parents.take(found)
        self._ancestors = epoch, len(self.parents), found
        return found

    def adopt(self, other: Store, chosen: np.ndarray, since_mark: bool) -> None:
        """Replace what the `chosen` particles know by what they know in another store."""
        epoch, reads = len(self.parents), self.oldest_read
        keys = (self.journal, other.journal) if since_mark else (self._entries, other._entries)
        for key in dict.fromkeys([*reversed(keys[0]), *keys[1]]):
            if since_mark:
                self.journal.setdefault(key, self._entries.get(key))
            ours, theirs = self.all(key), other.all(key)
            some = _either(ours, theirs, chosen)
            if some is None:
                some = join([ours.where(~chosen[ours.rows]), theirs.where(chosen[theirs.rows])])
            if len(some.rows):
                self._entries[key] = Entry(some, epoch, epoch)
            else:
                self.forget(key)
        self.oldest_read = reads

    def _descended(self, some: Some, epoch: int) -> Some:
        rows, values = some
        if len(rows) == self.size:
            if isinstance(values, Same):
                return some
            return Some(self.everyone, take(values, self.ancestors(epoch)))
        ancestors = self.ancestors(epoch)
        starts = ancestors.searchsorted(rows)
        counts = ancestors.searchsorted(rows, "right") - starts
        at = np.repeat(np.arange(len(rows)), counts)
        children = (starts - np.cumsum(counts) + counts)[at] + np.arange(len(at))
        return Some(children, take(values, at))

    def _sweep(self) -> None:
        """Drop what only extinct particles knew, such as the models that their Chains made."""
        reads = self.oldest_read
        for key, entry in reversed(list(self._entries.items())):
            if len(entry.some.rows) < self.size and not len(self.all(key).rows):
                del self._entries[key]
        self.oldest_read, self._sweep_at = reads, max(LEAST_SWEEP, 2 * len(self._entries))
