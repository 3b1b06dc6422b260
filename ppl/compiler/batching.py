"""Computes nodes, making like calls as one, so that a loop over objects runs as an array does.

The inputs may be a tape's expressions or plain arrays: both go through NumPy's dispatch.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.nodes import INTEGERS, POSITIONS, Nodes, Rule
from ppl.errors import Unsupported

WIDE = 16  # calls at one depth, from which on it pays to make them as early as possible
FEWEST = 4  # calls in a batch on a tape, which runs a few scalars faster than a short vector
BATCHED_ENTRIES = 64  # a larger result is a vector already


def needed(nodes: Nodes, roots: Iterable[int]) -> list[int]:
    """The calls that the roots depend on, in order."""
    calls, views = nodes.calls, nodes.views
    wanted = set(roots)
    order = []
    for i in range(max(wanted, default=-1), -1, -1):
        if i in wanted:
            if calls[i]:
                order.append(i)
                wanted.update(calls[i][1:])
            elif i in views:
                wanted.add(views[i][0])
    return order[::-1]


def schedule(nodes: Nodes, order: list[int], fewest: int) -> list[list[int]]:
    """Groups of like calls, each after those that it depends on.

    Calls are made as early as possible while many are ready, and the rest as late as possible. So
    what feeds a recurrence is batched before it, and what it feeds is batched after it.
    """
    calls, rules, shapes, constants = nodes.calls, nodes.rules, nodes.shapes, nodes.constants
    base = list(range(len(calls)))
    for i, (viewed, _) in nodes.views.items():
        base[i] = viewed
    turn = [0] * len(calls)
    for i in order:
        turn[i] = 1 + max([turn[base[a]] for a in calls[i][1:]], default=0)
    widths = Counter(turn[i] for i in order)
    early = max((depth for depth, width in widths.items() if width >= WIDE), default=0)
    latest = [len(widths)] * len(calls)
    groups: dict[tuple[Any, ...], list[int]] = {}
    for i in reversed(order):
        function, *args = calls[i]
        if turn[i] > early:
            turn[i] = latest[i]
            for a in args:
                latest[base[a]] = min(latest[base[a]], turn[i] - 1)
        rule = rules[i]
        apart = i if rule is Rule.ALONE else args[0] if rule is Rule.LOOKUP else None
        forms = [(shapes[a],) if a in constants else shapes[a] for a in args]
        groups.setdefault((turn[i], function, apart, *forms), []).append(i)
    batches = []
    for key in sorted(groups, key=lambda key: key[0]):
        group = groups[key][::-1]
        batches += [group] if _pays(nodes, group, fewest) else [[i] for i in group]
    return batches


def _pays(nodes: Nodes, group: list[int], fewest: int) -> bool:
    """Whether making some calls as one saves more than it costs to gather their arguments."""
    return len(group) >= fewest and prod(nodes.shapes[group[0]]) <= max(
        BATCHED_ENTRIES, min(len(group), 1024)
    )


class Evaluation:
    """The values of some nodes and of all that they depend on.

    A node that was computed in a batch has no value of its own until it is asked for: it is the run
    of entries of `self._flat(source[node])` that starts at `offset[node]`.
    """

    def __init__(
        self, nodes: Nodes, roots: Iterable[int], positions: Any = None, integers: Any = None
    ) -> None:
        self.nodes = nodes
        self.values: dict[int, Any] = nodes.constants | {POSITIONS: positions, INTEGERS: integers}
        self.flats: dict[int, Any] = {}
        count = len(nodes.calls)
        self.source, self.offset = np.arange(count), np.zeros(count, np.int64)
        self.base, self.shift = np.arange(count), np.zeros(count, np.int64)
        if nodes.views:
            viewed = list(nodes.views)
            self.base[viewed], self.shift[viewed] = np.array(list(nodes.views.values())).T
        with np.errstate(all="ignore"):
            for group in schedule(nodes, needed(nodes, roots), 1 if positions is None else FEWEST):
                try:
                    self._run(group)
                except (Unsupported, TypeError, ValueError, IndexError, AttributeError) as error:
                    label = nodes.owners[group[0]].label
                    raise Unsupported(f"{label} cannot be compiled: {error}") from error

    def value(self, i: int) -> Any:
        """One node's value."""
        found = self.values.get(i)
        if found is None:
            base, shape = self.base[i], self.nodes.shapes[i]
            flat, start = self._flat(int(self.source[base])), int(self.offset[base] + self.shift[i])
            found = flat[start : start + prod(shape)].reshape(shape) if shape else flat[start]
            self.values[i] = found
        return found

    def entries(self, ids: Sequence[int] | NDArray[np.int64]) -> Any:
        """The entries of some nodes, one node after another, as a vector."""
        pieces, index = self.pieces(ids)
        return take_entries(pieces[0] if len(pieces) == 1 else np.concatenate(pieces), index)

    def summands(self, ids: Sequence[int]) -> list[Any]:
        """Vectors whose entries are those of some nodes, in any order."""
        pieces, index = self.pieces(ids)
        index.sort()
        starts = np.cumsum([0] + [piece.shape[0] for piece in pieces])
        runs = np.split(index, np.searchsorted(index, starts[1:-1]))
        return [
            take_entries(p, run - start)
            for p, run, start in zip(pieces, runs, starts, strict=False)
        ]

    def pieces(self, ids: Sequence[int] | NDArray[np.int64]) -> tuple[list[Any], NDArray[np.int64]]:
        """The vectors that hold some nodes' entries, and where these are once they are joined."""
        shapes, constants = self.nodes.shapes, self.nodes.constants
        sizes = np.array([prod(shapes[i]) for i in ids], np.int64)
        ids = np.asarray(ids, np.int64)
        base = self.base[ids]
        sources, which = np.unique(self.source[base], return_inverse=True)
        starts, pieces, numbers, length = [], [], [], 0
        for source in sources.tolist():
            if source in constants and not shapes[source]:
                numbers.append(constants[source])
                starts.append(-len(numbers))
            else:
                pieces.append(self._flat(source))
                starts.append(length)
                length += pieces[-1].shape[0]
        if numbers or not pieces:
            pieces.append(np.array(numbers[::-1]))
        first = np.array(starts, np.int64)[which] % max(1, length + len(numbers))
        first += self.offset[base] + self.shift[ids]
        return pieces, np.repeat(first - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())

    def _flat(self, source: int) -> Any:
        if source not in self.flats:
            self.flats[source] = np.reshape(self.values[source], (-1,))
        return self.flats[source]

    def _run(self, group: list[int]) -> None:
        nodes, first = self.nodes, group[0]
        function, rule, shape = nodes.calls[first][0], nodes.rules[first], nodes.shapes[first]
        if rule is Rule.STACK:
            result = self.entries([a for i in group for a in nodes.calls[i][1:]])
        elif len(group) == 1:
            self.values[first] = _filled(function(*map(self.value, nodes.calls[first][1:])), shape)
            return
        else:
            _, *columns = zip(*[nodes.calls[i] for i in group], strict=True)
            rank = len(shape) if rule is Rule.ELEMENTWISE else 0
            result = function(*[self._column(column, rank) for column in columns])
            result = np.reshape(_filled(result, (len(group), *shape)), (-1,))
        self.flats[first] = result
        self.source[group] = first
        self.offset[group] = np.arange(len(group)) * prod(shape)

    def _column(self, ids: tuple[int, ...], rank: int) -> Any:
        """One argument of a group of calls: shared by all, or stacked and padded to `rank`."""
        if ids.count(ids[0]) == len(ids):
            return self.value(ids[0])
        constants, shape = self.nodes.constants, self.nodes.shapes[ids[0]]
        if all(i in constants for i in ids):
            stacked = np.array([constants[i] for i in ids])
        else:
            stacked = self.entries(list(ids))
        return stacked.reshape((len(ids), *(1,) * (rank - len(shape)), *shape))


def take_entries(vector: Any, index: NDArray[np.int64]) -> Any:
    """`vector[index]`, as a slice where that will do."""
    if len(index) and index[-1] - index[0] == len(index) - 1 and (np.diff(index) == 1).all():
        return vector[int(index[0]) : int(index[-1]) + 1]
    return vector[index]


def _filled(result: Any, shape: tuple[int, ...]) -> Any:
    return result if np.shape(result) == shape else np.broadcast_to(result, shape)
