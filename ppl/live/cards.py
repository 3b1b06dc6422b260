"""The belief in one model, as plain data: bars, a histogram, or an interval for each entry."""

import heapq
import itertools
import math
import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ppl.inference.trace import equality_key
from ppl.live.catalogue import Catalogue
from ppl.live.marginal import Floats, Marginal
from ppl.model.conditions import Between, Equals, NoneOf, OneOf
from ppl.model.core import Model
from ppl.model.evidence import CONDITION, INTERVENTION, Fact

MAX_BARS = 24
FEW_BARS, AXIS_ENDS = 6, (0.1, 0.25, 0.5)  # more bars than this may get a shorter axis
BINS = 36
TAIL = 0.002  # of the probability may lie beyond each end of a histogram
ZOOM = 5  # an axis is fitted afresh once it is this many times wider than the posterior

Data = dict[str, Any]


class Sources(NamedTuple):
    """The distributions that a card compares."""

    now: Marginal
    prior: Marginal | None = None
    before: Marginal | None = None
    exact: Marginal | None = None

    def others(self) -> list[tuple[str, Marginal]]:
        return [(name, m) for name, m in zip(self._fields[1:], self[1:], strict=True) if m]


class Card:
    """Remembers a model's values and axis, so that its picture holds still from frame to frame."""

    def __init__(self, catalogue: Catalogue, model: Model[Any]) -> None:
        self.model, self.name = model, catalogue.name(model)
        self.kind = ""  # "bars", "histogram" or "intervals", from its first belief on
        self.rows: dict[Hashable, tuple[int, Any]] = {}  # each bar's number and value, by its key
        self.focus: Hashable = None  # the key of the value whose share the trace follows
        self.entries: list[str] = []  # the suffix of each number in the value, such as "[2]"
        self.whole = False  # the numbers are integers
        self._catalogue = catalogue
        self._numbers = itertools.count()
        self._axis: tuple[float, float] | None = None

    def value(self, row: int) -> Any:
        """The value of the bar with this number."""
        return dict(self.rows.values())[row]

    def label(self, key: Hashable) -> str:
        """The words for the value of one bar."""
        return self._catalogue.label(self.rows[key][1])

    def example(self) -> Any:
        """A value like the model's."""
        return self.rows[self.focus][1] if self.kind == "bars" and self.focus in self.rows else 0

    def belief(self, sources: Sources, ess: Floats | None, facts: list[Fact]) -> Data:
        """`ess` has an entry for each of the model's, or a single one. `facts` are its own."""
        self.kind = self._kind(sources)
        draw = {"bars": self._bars, "histogram": self._histogram, "intervals": self._intervals}
        common = {"id": self._catalogue.ids[self.model], "name": self.name, "kind": self.kind}
        return common | {"tag": tag(facts)} | draw[self.kind](sources, ess, facts)

    def _kind(self, sources: Sources) -> str:
        now = sources.now
        numbers, scalar = now.numbers, now.values.ndim == 1
        if numbers is None:
            return "bars"
        self.whole = numbers.dtype.kind != "f"
        if not scalar:
            return "intervals"
        witness = now if self.whole or now.listed else sources.prior
        if witness and not self.model.continuous and len(witness.tally) <= MAX_BARS:
            prior = sources.prior.tally if sources.prior else {}
            if now.values.dtype == object or len(now.tally.keys() | prior.keys()) <= MAX_BARS:
                return "bars"
        return "intervals" if now.values.dtype == object else "histogram"

    def _bars(self, sources: Sources, ess: Floats | None, facts: list[Fact]) -> Data:
        now = sources.now
        self._choose_rows(sources)
        rows: list[Data] = []
        for key, (number, value) in self.rows.items():
            row: Data = {"key": number, "label": self._catalogue.label(value), "p": now.chance(key)}
            row |= {name: other.chance(key) for name, other in sources.others()}
            rows.append(row | {"mark": _mark(value, facts)})
        rest = [p for key, (_, p) in now.tally.items() if key not in self.rows and p]
        if rest:
            rows.append({"key": None, "label": f"{len(rest):,} others", "p": sum(rest)})
        worth = math.inf if ess is None else float(ess.min())
        for row in rows:
            row["error"] = math.sqrt(max(row["p"] * (1 - row["p"]), 0) / worth)
        if self.focus not in self.rows:
            self.focus = max(self.rows, key=lambda key: (key is True, now.chance(key)))
        tallest = max(row.get(name, 0) for row in rows for name in ("p", "prior", "before"))
        top = next((end for end in AXIS_ENDS if tallest < end and len(rows) > FEW_BARS), 1)
        notes = [f"{len(rows)} values"] * (len(rows) > 2 * FEW_BARS) + [f"bars to {top:.0%}"] * (
            top < 1
        )
        note = ", ".join(notes)
        return {"rows": rows, "top": top, "note": note, "error": max(r["error"] for r in rows)}

    def _choose_rows(self, sources: Sources) -> None:
        """Keep every value met so far, or if they are too many, the likeliest."""
        known = {key: value for key, (_, value) in self.rows.items()}
        for marginal in filter(None, sources):
            known |= {key: value for key, (value, _) in marginal.tally.items() if key not in known}
        if len(known) > MAX_BARS:
            known = {k: known[k] for k in heapq.nlargest(MAX_BARS, known, key=sources.now.chance)}
        if known.keys() == self.rows.keys():
            return
        keys = list(known)
        if not (sources.now.listed and all(isinstance(value, str) for value in known.values())):
            keys.sort(key=lambda key: _order(known[key], self._catalogue.label(known[key])))
        self.rows = {key: self.rows.get(key) or (next(self._numbers), known[key]) for key in keys}

    def _histogram(self, sources: Sources, ess: Floats | None, facts: list[Fact]) -> Data:
        self.entries = [""]
        span = _span(facts)
        low, high = self._fit_axis(sources, span)
        edges: Any = np.linspace(low, high, BINS + 1)
        if self.whole:
            width = math.ceil((high - low + 1) / BINS)
            edges = math.floor(low) - 0.5 + width * np.arange(math.ceil((high - low) / width) + 2)
        (mean,), (sd,) = sources.now.moments
        start, end = sources.now.quantiles(0.25, 0.75)[0]
        return {
            "low": edges[0],
            "high": edges[-1],
            "heights": sources.now.histogram(edges),
            "mean": mean,
            "sd": sd,
            "error": None if ess is None else sd / math.sqrt(np.min(ess)),
            "span": span and np.clip(span, 2 * low - high, 2 * high - low).tolist(),
            "template": f"{start:.3g} < {self.name} < {end:.3g}",
        } | {
            name: other.histogram(edges) if self.whole else _smooth(other.histogram(edges))
            for name, other in sources.others()
            if other.numbers is not None
        }

    def _fit_axis(self, sources: Sources, span: tuple[float, float] | None) -> tuple[float, float]:
        """An axis round the posterior and, if that is near, round the one before it."""
        low, high = sources.now.quantiles(TAIL, 1 - TAIL)[0].tolist()
        reach = math.inf if span or low == high else ZOOM * (high - low)
        if self._axis:
            start, end = self._axis
            slack = 0.04 * (end - start)
            if start - slack <= low and high <= end + slack and end - start <= reach:
                return self._axis
        if sources.before and sources.before.numbers is not None:
            start, end = sources.before.quantiles(TAIL, 1 - TAIL)[0].tolist()
            if max(high, end) - min(low, start) < 0.7 * reach:
                low, high = min(low, start), max(high, end)
        margin = 0.08 * (high - low) or 0.5 * abs(low) or 1
        if low == high:
            return low - margin, high + margin
        self._axis = max(low - margin, 0) if low >= 0 else low - margin, high + margin
        return self._axis

    def _intervals(self, sources: Sources, ess: Floats | None, facts: list[Fact]) -> Data:
        bounds = sources.now.quantiles(0.05, 0.25, 0.75, 0.95)
        mean, sd = sources.now.moments
        shape = self.model.shape or (len(mean),)
        places = itertools.islice(np.ndindex(shape), len(mean))
        self.entries = [str(list(place)) for place in places]
        errors = sd / np.sqrt(np.inf if ess is None else ess if len(ess) == len(sd) else ess.min())
        rows = [
            {"label": label, "mean": m, "error": e, "outer": [a, d], "inner": [b, c]}
            for label, m, e, (a, b, c, d) in zip(self.entries, mean, errors, bounds, strict=True)
        ]
        for name, other in sources.others():
            if other.numbers is not None and name != "exact":
                for row, ends in zip(rows, other.quantiles(0.05, 0.95).tolist(), strict=False):
                    row[name] = ends
        margin = 0.08 * np.ptp(bounds) or 1
        total = math.prod(shape)
        return {
            "rows": rows,
            "low": bounds.min() - margin,
            "high": bounds.max() + margin,
            "error": errors.max(),
            "note": f"first {len(rows)} of {total:,}" if total > len(rows) else "50% and 90%",
        }


def tag(facts: list[Fact]) -> str | None:
    """One word for the evidence on a model."""
    kinds = {fact.kind: fact for fact in facts}
    if INTERVENTION in kinds:
        return "forced"
    if CONDITION in kinds:
        return "observed" if isinstance(kinds[CONDITION].payload, Equals) else "restricted"
    return "weighted" if kinds else None


def _mark(value: Any, facts: list[Fact]) -> str | None:
    for fact in facts:
        if fact.kind == INTERVENTION and equality_key(fact.payload) == equality_key(value):
            return "forced"
        if (
            isinstance(fact.payload, Equals)
            and fact.payload.missing is None
            and fact.payload(value)
        ):
            return "observed"
        if isinstance(fact.payload, NoneOf | OneOf | Between) and not fact.payload(value):
            return "excluded"
    return None


def _span(facts: list[Fact]) -> tuple[float, float] | None:
    """The interval, or the point, to which evidence holds a number."""
    for fact in facts:
        if isinstance(fact.payload, Between):
            return float(fact.payload.low), float(fact.payload.high)
        point = fact.payload.value if isinstance(fact.payload, Equals) else fact.payload
        if isinstance(point, int | float) and math.isfinite(point):
            return point, point
    return None


def _order(value: Any, label: str) -> tuple[Any, ...]:
    """True before False, numbers by size, and the rest by name, with 2 before 10."""
    if isinstance(value, int | float):
        return 0, -value if isinstance(value, bool) else value
    return 1, [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", label))]


def _smooth(heights: Floats) -> Floats:
    return np.convolve(np.pad(heights, 1, "edge"), [0.25, 0.5, 0.25], "valid")
