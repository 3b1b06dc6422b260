"""Lays out rows and sites as the arrays of `Urns`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.conjugate.rows import Shelf, need
from ppl.compiler.conjugate.shortcuts import with_shortcuts
from ppl.compiler.conjugate.sites import Sites
from ppl.compiler.conjugate.urns import Floats, Ints, Urns

MOST_LEVELS = 3  # hidden choices in a line; a longer line mixes badly one site at a time
LEAST_CHANCE = 1e-3  # in constant chances that a hidden choice picks; less could trap the chain

Mask = NDArray[np.bool_]


class Pool(NamedTuple):
    """Consecutive cells that hold rows of one width.

    Rows that hidden choices pick lie `across` the others, so that a value's cells are together.
    """

    first: int
    rows: int
    width: int
    across: bool

    def of(self, cells: Floats) -> Floats:
        """A view of this pool in (draw, cell), shaped (draw, row, value)."""
        own = cells[:, self.first : self.first + self.rows * self.width]
        if self.across:
            return own.reshape(-1, self.width, self.rows).swapaxes(1, 2)
        return own.reshape(-1, self.rows, self.width)


class Arranged(NamedTuple):
    """The urns, the pools that learn, and by a block's first row its pool and its place there."""

    urns: Urns
    pools: list[Pool]
    places: dict[int, tuple[Pool, int]]


def arrange(shelf: Shelf, sites: Sites) -> Arranged:
    """Raises `NoMatch` where single sites would mix badly, or the data cannot occur."""
    observed, (parents, strides) = sites.observed(), sites.parents()
    known = observed[parents] >= 0
    base = np.array(sites.base, np.int64) + (known * strides * observed[parents]).sum(axis=1)
    strides[known] = 0
    width, lookup = np.array(sites.width, np.int64), np.array(shelf.lookup, np.int64)
    needed = _needed(observed >= 0, parents, strides)
    hidden, picked = needed & (observed < 0), needed & strides.any(axis=1)
    picked_rows = np.zeros(shelf.count, bool)
    picked_rows[lookup[_reach(base[picked], strides[picked], width[parents[picked]])] >> 1] = True
    prior, cell_row, gain, start, step, pools, places = _cells(shelf, picked_rows)
    need(np.all(prior[(picked_rows & (gain == 0))[cell_row]] >= LEAST_CHANCE))

    plain = (observed >= 0) & ~picked
    views = lookup[base[plain]]
    cells = start[views] + observed[plain] * step[views]
    need(np.all(prior[cells] > 0))
    prior += np.bincount(cells, gain[views >> 1], len(prior))

    child, place = np.nonzero(strides * needed[:, None])
    parent, children = np.divmod(np.unique(parents[child, place] * len(base) + child), len(base))
    moved = np.flatnonzero(hidden)
    urns = Urns(
        *(prior, cell_row, np.bincount(cell_row, prior).astype(float), gain, start, step, lookup),
        *(base, parents, strides, width, observed),
        first_child=np.searchsorted(parent, np.arange(len(base) + 1)),
        children=children,
        hidden=moved,
        counted=np.flatnonzero(hidden | picked),
        barren=np.flatnonzero(~needed),
        family=moved,
        tokens=np.zeros((0, 5), np.uint32),
        classes=moved[:0],
        edges=np.zeros((0, 5), np.uint32),
        others=moved,
    )
    return Arranged(with_shortcuts(urns)._replace(family=_families(urns)), pools, places)


def _needed(seen: Mask, parents: Ints, strides: Ints) -> Mask:
    """The observed sites and their hidden ancestors."""
    needed, level = seen.copy(), np.flatnonzero(seen)
    for _ in range(MOST_LEVELS + 1):
        level = np.unique(parents[level][strides[level] != 0])
        needed[level] = True
    need(not len(level))
    return needed


def _reach(base: Ints, strides: Ints, widths: Ints) -> Ints:
    """The places in the lookup table that these sites can use."""
    found = [base[:0]]
    pending = np.column_stack([strides, np.where(strides != 0, widths, 1)])
    while len(base):  # once for each way of picking, and there are few
        alike = (pending == pending[0]).all(axis=1)
        places = np.unique(base[alike])
        for stride, width in pending[0].reshape(2, -1).T:
            places = np.unique(places[:, None] + stride * np.arange(width))
        found.append(places)
        base, pending = base[~alike], pending[~alike]
    return np.concatenate(found)


def _cells(
    shelf: Shelf, picked: Mask
) -> tuple[Floats, Ints, Floats, Ints, Ints, list[Pool], dict[int, tuple[Pool, int]]]:
    groups: dict[tuple[int, bool, bool], list[tuple[int, Floats]]] = {}
    row = 0
    for weights, learns in shelf.blocks:
        across = bool(picked[row : row + len(weights)].any())
        groups.setdefault((weights.shape[1], across, learns), []).append((row, weights))
        row += len(weights)
    size = sum(weights.size for weights, _ in shelf.blocks)
    prior, cell_row, gain = np.empty(size), np.empty(size, np.int64), np.empty(row)
    start, step = np.empty((2, row, 2), np.int64)
    places: dict[int, tuple[Pool, int]] = {}
    pools, first = [], 0
    for (width, across, learns), blocks in groups.items():
        rows = np.concatenate([np.arange(at, at + len(weights)) for at, weights in blocks])
        pool = Pool(first, len(rows), width, across)
        gap = len(rows) if across else 1
        cells = first + np.arange(len(rows))[:, None] * (1 if across else width)
        cells = cells + gap * np.arange(width)
        prior[cells] = np.concatenate([weights for _, weights in blocks])
        cell_row[cells], gain[rows] = rows[:, None], learns
        start[rows], step[rows] = cells[:, [0, -1]], (gap, -gap)
        places |= {at: (pool, int(rows.searchsorted(at))) for at, _ in blocks}
        pools += [pool] * learns
        first += cells.size
    return prior, cell_row, gain, start.ravel(), step.ravel(), pools, places


def _families(urns: Urns) -> Ints:
    """Hidden sites are of one family if they draw from the same rows, or pick among the same."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, rows = len(urns.base), len(urns.gain)
    row = urns.lookup[urns.base] >> 1
    learning = urns.hidden[urns.gain[row[urns.hidden]] == 1]
    tails = np.concatenate([learning, np.repeat(np.arange(count), np.diff(urns.first_child))])
    heads = count + np.concatenate([row[learning], rows + row[urns.children]])
    links = coo_array((np.ones(len(tails), bool), (tails, heads)), shape=(count + 2 * rows,) * 2)
    group = connected_components(links, directed=False)[1][urns.hidden].astype(np.int64)
    return group * (urns.width.max() + 1) + urns.width[urns.hidden]  # type: ignore[no-any-return]
