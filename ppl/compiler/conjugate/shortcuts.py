"""Sets apart the hidden sites that have quicker kernels: tokens and classes."""

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.conjugate.urns import Ints, Urns


def with_shortcuts(urns: Urns) -> Urns:
    """The same urns, with `tokens`, `classes`, `edges` and `others` filled in."""
    site = np.repeat(np.arange(len(urns.base)), np.diff(urns.first_child))
    first = urns.lookup[urns.base[urns.children]]
    gap, regular = _spacing(urns, site, first)
    cell = urns.start[first] + urns.observed[urns.children] * urns.step[first]
    row = first >> 1
    simple = np.count_nonzero(urns.strides, axis=1) == 0
    simple[site[~regular]] = False

    own = urns.lookup[urns.base[site]]
    token = simple[site] & (np.diff(urns.first_child)[site] == 1) & (gap == 1)
    token &= (urns.step[own] == 1) & (urns.gain[own >> 1] == 1)
    tokens = np.column_stack([site, urns.width[site], urns.start[own], cell, row])[token]
    others = urns.hidden[~simple[urns.hidden]]
    simple[site[token]] = False
    classes = urns.hidden[simple[urns.hidden]]
    edges = np.zeros((0, 5))
    if len(classes):
        edges = np.column_stack([cell, row, gap, _earlier(site, cell), _earlier(site, row)])
    return urns._replace(
        tokens=tokens.astype(np.uint32),
        classes=classes,
        edges=edges.astype(np.uint32),
        others=others,
    )


def _spacing(urns: Urns, site: Ints, first: Ints) -> tuple[Ints, NDArray[np.bool_]]:
    """For each child: the gap between the rows that its parent picks, and whether it is regular.

    A regular child is observed and has one hidden parent. Its rows learn, are evenly spaced, and
    are either the same as another child's or none of them.
    """
    child, width = urns.children, urns.width[site]
    regular = (urns.observed[child] >= 0) & (np.count_nonzero(urns.strides[child], axis=1) == 1)
    base, stride = urns.base[child], urns.strides[child].sum(axis=1) * regular
    own = urns.lookup[urns.base[site]] >> 1
    gap = (urns.lookup[base + stride * (width > 1)] - first) // 2
    regular &= gap > 0
    layout, layout_of = (first >> 1) * len(urns.gain) + gap, np.zeros(len(urns.gain), np.int64)
    clashes = np.zeros(len(urns.gain), bool)
    for stage in ("claim", "compare", "judge"):
        for value in range(width.max(initial=0)):
            at = np.minimum(value, width - 1)
            view = urns.lookup[base + at * stride]
            row = view >> 1
            if stage == "claim":
                layout_of[row] = layout
            elif stage == "compare":
                clashes[row[layout_of[row] != layout]] = True
            else:
                regular &= (view == first + 2 * at * gap) & (urns.step[view] == urns.step[first])
                regular &= urns.start[view] == urns.start[first] + at * gap
                regular &= (urns.gain[row] == 1) & (row != own) & ~clashes[row]
    return gap, regular


def _earlier(site: Ints, key: Ints) -> Ints:
    """For each child, how many before it have the same parent and the same key."""
    order, places = np.lexsort((key, site)), np.arange(len(site))
    fresh = np.r_[True, (np.diff(site[order]) != 0) | (np.diff(key[order]) != 0)]
    counts = np.empty_like(places)
    counts[order] = places - np.maximum.accumulate(places * fresh)
    return counts
