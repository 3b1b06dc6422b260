"""A snapshot as a Matplotlib figure: for export, and for a notebook that is read with no kernel."""

import math
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.live.cards import Data
from ppl_widgets.plots import CHAINS, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ACCENT, EVIDENCE, TEXT, MUTED, SHADE = "#2f7bc8", "#d97a00", "#1b2430", "#5b6777", "#e9edf2"
WIDTH, CARD, HEADING = 9.0, 2.0, 0.75  # inches
MAX_ROWS = 8


def figure(snapshot: Data) -> Figure:
    """The verdict, the evidence, and each shown model's belief above its trace."""
    from matplotlib.figure import Figure

    beliefs, status = snapshot.get("beliefs", []), snapshot["status"]
    columns = 2 if len(beliefs) in (1, 2, 4) else 3
    rows = math.ceil(len(beliefs) / columns)
    height = HEADING + CARD * rows
    page = Figure((WIDTH, height), facecolor="white")
    for line, (text, style) in enumerate(_heading(status, snapshot["evidence"])):
        page.text(
            0.015, 1 - (0.27 + 0.25 * line) / height, plain(textwrap.shorten(text, 120)), **style
        )
    for i, belief in enumerate(beliefs):
        left, top = (i % columns + 0.06) / columns, 1 - (HEADING + CARD * (i // columns)) / height
        across = 0.88 / columns
        tag = f"  ({belief['tag']})" if belief["tag"] else ""
        page.text(
            left, top - 0.15 / height, plain(belief["name"][:32] + tag), color=TEXT, weight="bold"
        )
        _DRAW[belief["kind"]](_axes(page, left, top - 1.15 / height, across, 0.9 / height), belief)
        if trace := snapshot["sparks"].get(belief["id"]):
            _trace(_axes(page, left, top - 1.8 / height, across, 0.38 / height), trace)
    return page


def _heading(status: Data, evidence: Data) -> list[tuple[str, dict[str, Any]]]:
    facts = [f"{knob['name']} = {knob['value']:g}" for knob in evidence["knobs"]]
    facts += [item["text"] for item in evidence["items"] if item["enabled"]]
    verdict = ": ".join(
        filter(None, [status["title"], " ".join([status["detail"], *status["conflict"]])])
    )
    return [
        (verdict, {"color": TEXT, "size": 11, "weight": "bold"}),
        (f"Evidence: {'; '.join(facts) or 'none'}", {"color": MUTED, "size": 9}),
    ]


def _axes(page: Figure, *box: float) -> Axes:
    axes = page.add_axes((box[0], box[1], box[2], box[3]), yticks=[])
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(MUTED)
    axes.tick_params(colors=MUTED, labelsize=8)
    axes.locator_params(axis="x", nbins=4)
    return axes


def _bars(axes: Axes, belief: Data) -> None:
    likeliest = sorted(belief["rows"], key=lambda row: -row["p"])[:MAX_ROWS]
    rows = [row for row in belief["rows"] if row in likeliest]
    at, size = np.arange(len(rows)), 9 if len(rows) < 6 else 7
    axes.barh(at, 1, 0.65, color=SHADE)
    axes.barh(
        at,
        [r["p"] for r in rows],
        0.65,
        color=[EVIDENCE if r.get("mark") else ACCENT for r in rows],
    )
    for y, row in enumerate(rows):
        axes.text(-0.55, y, plain(row["label"][:12]), va="center", size=size, color=TEXT)
        axes.text(1.4, y, f"{row['p']:.1%}", va="center", ha="right", size=size, color=TEXT)
        if "exact" in row:
            axes.plot([row["exact"]] * 2, [y - 0.42, y + 0.42], color=TEXT, linewidth=1.2)
    axes.set(xlim=(-0.55, 1.4), ylim=(max(len(rows), 3) - 0.5, -0.5))
    axes.set_axis_off()


def _histogram(axes: Axes, belief: Data) -> None:
    edges = np.linspace(belief["low"], belief["high"], len(belief["heights"]) + 1)
    axes.stairs(belief["heights"], edges, fill=True, color=ACCENT)
    if belief["span"]:
        axes.axvspan(*belief["span"], color=EVIDENCE, alpha=0.25)
    axes.set(xlim=(edges[0], edges[-1]))
    axes.text(
        1,
        1.1,
        f"mean {belief['mean']:.4g}",
        transform=axes.transAxes,
        ha="right",
        size=8,
        color=MUTED,
    )


def _intervals(axes: Axes, belief: Data) -> None:
    rows = belief["rows"]
    for key, thickness in (("outer", 1), ("inner", 3)):
        lows, highs = zip(*(row[key] for row in rows), strict=True)
        axes.hlines(range(len(rows)), lows, highs, ACCENT, linewidth=thickness)
    axes.plot([row["mean"] for row in rows], range(len(rows)), ".", color=TEXT, markersize=4)
    axes.set(ylim=(len(rows) - 0.5, -0.5))


def _trace(axes: Axes, trace: Data) -> None:
    now = trace["segments"][-1]
    at = now["stride"] * np.arange(now["values"].shape[1])
    axes.axvspan(0, now["warmup"], color=SHADE, linewidth=0)
    for chain, values in enumerate(now["values"]):
        axes.plot(at, values, color=CHAINS[chain % len(CHAINS)], linewidth=0.6, alpha=0.8)
    axes.set(xlim=(0, now["extent"]), ylim=(trace["low"], trace["high"]))
    axes.set_axis_off()


_DRAW = {"bars": _bars, "histogram": _histogram, "intervals": _intervals}
