"""Places the boxes of a directed graph in rows, with causes above their effects."""

from collections.abc import Sequence
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

import numpy as np

GAP, ROW_GAP, MARGIN = 1.0, 2.4, 1.2
SWEEPS = 12


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float


def place(
    sizes: Sequence[tuple[float, float]], edges: Sequence[tuple[int, int]], across: int
) -> list[Box]:
    """A box for each (width, height), at most `across` in a row.

    The boxes come in topological order; an edge against that order pulls, but sets no row.
    """
    rows = _rows(len(sizes), [(a, b) for a, b in edges if a < b], across)
    neighbours: list[list[int]] = [[] for _ in sizes]
    for a, b in edges:
        neighbours[a].append(b)
        neighbours[b].append(a)
    widths = [width + GAP for width, _ in sizes]
    room = max(sum(widths[i] for i in row) for row in rows)
    centres = [room / 2] * len(sizes)
    for row in rows:
        _pack(row, centres, widths, room)
    for sweep in range(SWEEPS):
        for row in rows[:: -1 if sweep % 2 else 1]:
            for i in row:
                centres[i] = fmean([centres[j] for j in neighbours[i]] or [centres[i]])
            row.sort(key=centres.__getitem__)
            _pack(row, centres, widths, room)
    boxes, top = {}, MARGIN
    for row in rows:
        for i in row:
            boxes[i] = Box(MARGIN + centres[i] - widths[i] / 2, top, *sizes[i])
        top += max(sizes[i][1] for i in row) + ROW_GAP
    return [boxes[i] for i in range(len(sizes))]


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
