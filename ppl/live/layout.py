"""Places the boxes of a directed graph in rows, with causes above their effects."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

GAP, ROW_GAP, MARGIN = 1.0, 2.4, 1.2
LANE = 0.6  # the width of the gap through which an edge crosses a row
SWEEPS = 16


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


Point = tuple[float, float]
Edge = tuple[int, int]


class Layout(NamedTuple):
    """`bends` has the points through which an edge passes the rows between its ends."""

    boxes: list[Box]
    bends: dict[Edge, list[Point]]


def place(sizes: Sequence[Point], edges: Sequence[Edge], across: int) -> Layout:
    """A box for each (width, height), at most `across` in a row.

    The boxes come in topological order; an edge against that order pulls, but sets no row.
    """
    return _place(tuple(sizes), tuple(edges), across)


@lru_cache(maxsize=64)  # most edits leave the graph as it was
def _place(sizes: tuple[Point, ...], edges: tuple[Edge, ...], across: int) -> Layout:
    rows = _rows(len(sizes), [(a, b) for a, b in edges if a < b], across)
    paths = _add_lanes(rows, edges)
    padded = [*sizes, *[(LANE - GAP, 0.0)] * (sum(map(len, rows)) - len(sizes))]
    links = {link for path in paths.values() for link in pairwise(path)}
    centres = _centres(rows, [width + GAP for width, _ in padded], sorted(links))
    spots: dict[int, list[Point]] = {}  # where each box's row begins and ends, at its centre
    top = MARGIN
    for row in rows:
        depth = max(padded[i][1] for i in row)
        spots |= {i: [(MARGIN + centres[i], top), (MARGIN + centres[i], top + depth)] for i in row}
        top += depth + ROW_GAP
    boxes = [Box(spots[i][0][0] - w / 2, spots[i][0][1], w, h) for i, (w, h) in enumerate(sizes)]
    return Layout(
        boxes, {e: [p for i in path[1:-1] for p in spots[i]] for e, path in paths.items()}
    )


def _add_lanes(rows: list[list[int]], edges: Sequence[Edge]) -> dict[Edge, list[int]]:
    """Keep a gap in each row that an edge crosses, and return what each edge passes through."""
    row_of = {i: number for number, row in enumerate(rows) for i in row}
    lanes: dict[Edge, int] = {}  # by source and row, so that the edges of one box run together
    paths = {}
    for a, b in edges:
        crossed = [(a, number) for number in range(row_of[a] + 1, row_of[b])]
        paths[a, b] = [a, *(lanes.setdefault(key, len(row_of) + len(lanes)) for key in crossed), b]
    for (_, number), lane in lanes.items():
        rows[number].append(lane)
    return paths


def _centres(rows: list[list[int]], widths: list[float], links: list[Edge]) -> list[float]:
    """Sweep down and up the rows, drawing each box towards its neighbours. Keep the best sweep."""
    parents, children = ([list[int]() for _ in widths] for _ in range(2))
    for a, b in links:
        children[a].append(b)
        parents[b].append(a)
    room = max(sum(widths[i] for i in row) for row in rows)
    centres = [room / 2] * len(widths)
    for row in rows:
        _pack(row, centres, widths, room)
    tried = []
    for sweep in range(SWEEPS):
        for row in rows[:: -1 if sweep % 2 else 1]:
            for i in row:
                behind = (children if sweep % 2 else parents)[i] if sweep < SWEEPS - 4 else []
                pulls = behind or parents[i] + children[i] or [i]
                centres[i] = fmean(centres[j] for j in pulls)
            row.sort(key=centres.__getitem__)
            _pack(row, centres, widths, room)
        tried.append(list(centres))
    return min(tried, key=lambda xs: sum((xs[a] - xs[b]) ** 2 for a, b in links))


def _rows(count: int, edges: list[tuple[int, int]], across: int) -> list[list[int]]:
    """Each box goes below all its parents, and then sinks to just above its nearest child."""
    depths = [0] * count
    for a, b in sorted(edges):
        depths[b] = max(depths[b], depths[a] + 1)
    for a, outgoing in groupby(sorted(edges, reverse=True), key=lambda edge: edge[0]):
        depths[a] = min(depths[b] for _, b in outgoing) - 1
    rows: list[list[int]] = [[] for _ in range(count)]
    level = [0] * count
    for i in sorted(range(count), key=depths.__getitem__):
        level[i] = max([depths[i], *(level[a] + 1 for a, b in edges if b == i)])
        while len(rows[level[i]]) >= across:
            level[i] += 1
        rows[level[i]].append(i)
    return [row for row in rows if row]


def _pack(row: list[int], centres: list[float], widths: list[float], room: float) -> None:
    """Move a row's boxes as little as will keep them in order, apart and inside the room."""
    from scipy.optimize import isotonic_regression

    spans = np.array([widths[i] for i in row])
    packed = np.cumsum(spans) - spans / 2
    slack = isotonic_regression(np.array([centres[i] for i in row]) - packed).x
    for i, centre in zip(row, packed + np.clip(slack, 0, room - spans.sum()), strict=True):
        centres[i] = float(centre)
