"""Traces as plain data: a few hundred points a chain, however long the run."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ppl.inference.trace import Trace, as_numbers, categories, cut, equality_key
from ppl.live.cards import Card, Data
from ppl.live.epoch import Draws
from ppl.live.marginal import Floats, leading

MAX_POINTS = 400  # a chain
PAST_POINTS = 48  # a chain, of an earlier epoch
MIN_EXTENT = 40  # draws that an axis has room for, so that the first ones do not fill it

LINE, LANES, SHARE = "line", "lanes", "share"


class Series(NamedTuple):
    """A number at each draw. `read` gives it as (chain, draw)."""

    key: str
    name: str
    caption: str
    style: str
    read: Callable[[Trace], Floats]


LOG_DENSITY = Series("lp", "log density", "", LINE, lambda trace: trace.stat("lp"))


def entry_series(card: Card, entry: int = 0) -> Series:
    """One number of a numeric model."""

    def read(trace: Trace) -> Floats:
        numbers = as_numbers(leading(trace, card.model).values(card.model))
        if numbers is None:
            return np.full((trace.chains, trace.draws), np.nan)
        return numbers.reshape(trace.chains, trace.draws, -1)[:, :, entry].astype(float)

    name = card.name + card.entries[entry]
    return Series(name, name, "", LINE, read)


def lane_series(card: Card) -> Series:
    """A finite model's values, as shades from 1 for its first bar to 0 for its last."""
    shades = dict(zip(card.rows, np.linspace(1, 0, len(card.rows)).tolist(), strict=True))
    caption = f"solid while {card.label(next(iter(card.rows)))}" if len(shades) == 2 else ""
    return Series(card.name, card.name, caption, LANES, lambda t: _mapped(t, card, shades))


def share_series(card: Card) -> Series:
    """How often a finite model has had its leading value so far."""

    def read(trace: Trace) -> Floats:
        hits = _mapped(trace, card, {card.focus: 1.0})
        return np.asarray(hits.cumsum(axis=1) / np.arange(1, trace.draws + 1))

    return Series(card.name, card.name, f"{card.label(card.focus)} so far, by chain", SHARE, read)


def _mapped(trace: Trace, card: Card, numbers: dict[Any, float]) -> Floats:
    """The number of each draw's value, or zero."""
    column = trace.columns[card.model]
    if column.domain is not None and not column.shape:
        values, codes = list(column.domain), trace.cells(card.model).astype(np.intp)
    elif (drawn := trace.values(card.model)).dtype == bool and drawn.ndim == 2:
        values, codes = [False, True], drawn.astype(np.intp)
    else:
        values, codes = categories(drawn.reshape(-1, *drawn.shape[2:]).tolist())
    table = np.array([numbers.get(equality_key(value), 0.0) for value in values])
    return table[codes].reshape(trace.chains, trace.draws)


def thinned(trace: Trace, step: int, start: int = 0) -> Trace:
    """Every `step`-th draw."""
    return Trace(trace.columns, [cut(batch, slice(start, None, step)) for batch in trace.batches])


class Stretch(NamedTuple):
    """Every `stride`-th of the `made` draws of an epoch's warm-up, or of the rest of it."""

    trace: Trace | None
    made: int
    stride: int

    def reduced(self) -> Stretch:
        """A small copy, which does not hold on to the whole."""
        if self.trace is None:
            return self
        rows = np.arange(0, self.trace.draws, step := math.ceil(self.trace.draws / PAST_POINTS))
        batches = [cut(batch, cast(slice, rows)) for batch in self.trace.batches]
        return Stretch(Trace(self.trace.columns, batches), self.made, self.stride * step)


def stretches(draws: Draws) -> tuple[Stretch, Stretch]:
    """An epoch's warm-up, and the rest."""
    kept = Stretch(draws.posterior.trace if draws.made else None, draws.made, draws.stride)
    return Stretch(draws.warm, draws.warm_made, draws.warm_stride), kept


def segment(series: Series, warm: Stretch, kept: Stretch, edit: str) -> Data:
    """One epoch of a series, warm-up included, at a stride that changes only by doubling."""
    total = warm.made + kept.made
    stride = 2 ** max(0, math.ceil(math.log2(total / MAX_POINTS)))
    at = np.arange(0, total, stride)
    places = at[at < warm.made], at[at >= warm.made] - warm.made
    parts = [
        _points(series, stretch.trace, draws // stretch.stride)
        for stretch, draws in zip((warm, kept), places, strict=True)
        if stretch.trace is not None and len(draws)
    ]
    return {
        "values": np.concatenate(parts, axis=1),
        "chains": len(parts[0]),
        "stride": stride,
        "extent": max(total - stride * (series.style != LANES), MIN_EXTENT),
        "warmup": warm.made,
        "draws": kept.made,
        "style": series.style,
        "edit": edit,
    }


def _points(series: Series, trace: Trace, rows: NDArray[np.intp]) -> Floats:
    steps = np.diff(rows)
    if series.style == SHARE or not len(steps) or not steps[0] or np.ptp(steps):
        return series.read(trace)[:, rows]
    return series.read(thinned(trace, int(steps[0]), int(rows[0])))[:, : len(rows)]


def shrunk(whole: Data) -> Data:
    """A segment, cut down to be shown as part of the past."""
    step = math.ceil(whole["values"].shape[1] / PAST_POINTS)
    values, stride = whole["values"][:, ::step].copy(), whole["stride"] * step
    return whole | {
        "values": values,
        "stride": stride,
        "extent": max(stride * (values.shape[1] - 1), 1),
    }


def trace_of(series: Series, past: list[Data], now: Data, exact: float | None) -> Data:
    """A series over the last few epochs, on an axis that fits the present one after its warm-up."""
    values = now["values"]
    settled = values[:, min(now["warmup"] // now["stride"], values.shape[1] // 2) :]
    if series.style == SHARE:
        low, high = -0.03, 1.03
    else:
        low, high = bounds(settled)
        ends = [bounds(old["values"][:, old["values"].shape[1] // 2 :]) for old in past]
        for start, end in ends:
            if max(high, end) - min(low, start) < 3 * (high - low):
                low, high = min(low, start), max(high, end)
    about = {"key": series.key, "name": series.name, "caption": series.caption}
    return about | {"segments": [*past, now], "low": low, "high": high, "exact": exact}


def bounds(values: Floats, margin: float = 0.05) -> tuple[float, float]:
    """An axis that holds all the finite values."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    room = margin * (high - low) if high - low > 1e-7 * abs(high) else 0.1 * abs(low) or 1
    return low - room, high + room
