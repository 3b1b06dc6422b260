"""The cards and traces of a run. Each is made again only when its draws have visibly changed."""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from ppl.inference.posterior import Posterior
from ppl.live import traces
from ppl.live.cards import Card, Data, Sources
from ppl.live.epoch import Draws, Epoch
from ppl.live.marginal import Floats, Marginal
from ppl.live.run import Run
from ppl.live.traces import Series, Stretch
from ppl.model.core import Model

PAST_EPOCHS = 3  # whose ends are shown beside a trace
MAX_TRACED_ENTRIES = 6  # of a vector


class Past(NamedTuple):
    """What is kept of an earlier epoch: a few draws, and the segments that were on show."""

    edit: str
    warm: Stretch
    kept: Stretch
    segments: dict[tuple[str, str], Data]

    def segment(self, series: Series) -> Data:
        key = series.key, series.style
        if key not in self.segments:
            whole = traces.segment(series, self.warm, self.kept, self.edit)
            self.segments[key] = traces.shrunk(whole)
        return self.segments[key]


class Beliefs:
    """Keeps each model's card, and the ends of the traces of earlier epochs."""

    def __init__(self, run: Run) -> None:
        self.cards: dict[Model[Any], Card] = {}
        self._run = run
        self._steady: dict[Posterior, dict[Model[Any], Marginal]] = {}
        self._last: tuple[Epoch, Draws] | None = None
        self._segments: dict[tuple[str, str], Data] = {}
        self._past: deque[Past] = deque(maxlen=PAST_EPOCHS)

    def belief(self, model: Model[Any], epoch: Epoch, draws: Draws, small: bool = False) -> Data:
        """A model's card. A `small` one, in the graph, has no room for marks on its bars."""
        run = self._run
        if model not in self.cards:
            self.cards[model] = Card(run.catalogue, model)
        self._steady = {p: self._steady.get(p, {}) for p in (run.before, epoch.exact) if p}
        marked = not small or self.cards[model].kind != "bars"
        sources = Sources(
            Marginal.of(draws.posterior, model),
            run.reviewer.priors.get(model),
            self._marginal(run.before, model) if marked and epoch is run.epoch else None,
            self._marginal(epoch.exact, model) if marked else None,
        )
        facts = [handle.fact for handle in run.edit.own(model)]
        return self.cards[model].belief(sources, _ess(model, epoch, draws), facts)

    def _marginal(self, posterior: Posterior | None, model: Model[Any]) -> Marginal | None:
        if posterior not in self._steady:
            return None
        known = self._steady[posterior]
        if model not in known:
            known[model] = Marginal.of(posterior, model)
        return known[model]

    def sparks(self, epoch: Epoch, draws: Draws) -> dict[int, Data]:
        """The small trace on each card, by the model's id."""
        found = {}
        for card in self._shown() if epoch.sampler else ():
            exact = self._marginal(epoch.exact, card.model)
            if card.kind == "bars":
                series, level = (
                    traces.share_series(card),
                    exact.chance(card.focus) if exact else None,
                )
            else:
                series, level = traces.entry_series(card), None
                series = series._replace(
                    caption=f"draws of {series.name}" if card.entries[0] else "draws, by chain"
                )
            found[self._run.catalogue.ids[card.model]] = self._trace(series, epoch, draws, level)
        return found

    def traces(self, epoch: Epoch, draws: Draws) -> list[Data]:
        """The large traces: each shown model's, and then the log density's."""
        if epoch.sampler is None:
            return []
        every = [
            series
            for card in self._shown()
            for series in ([traces.lane_series(card)] if card.kind == "bars" else _entries(card))[
                :MAX_TRACED_ENTRIES
            ]
        ]
        return [self._trace(series, epoch, draws, None) for series in [*every, traces.LOG_DENSITY]]

    def numbers(self) -> dict[str, Series]:
        """The series that may be set against each other."""
        return {s.key: s for card in self._shown() if card.kind != "bars" for s in _entries(card)}

    def _shown(self) -> Iterable[Card]:
        return [self.cards[m] for m in self._run.catalogue.shown if m in self.cards]

    def follow(self, epoch: Epoch, draws: Draws) -> None:
        """Take note of the draws on show. When their epoch ends, a small copy joins the past."""
        last, self._last = self._last, (epoch, draws)
        if last is None or last[0] is epoch:
            return
        if epoch.text == "reset" or last[0].sampler is None:
            self._past.clear()
        elif epoch.gesture is None or epoch.gesture != last[0].gesture:
            warm, kept = (stretch.reduced() for stretch in traces.stretches(last[1]))
            shrunk = {key: traces.shrunk(whole) for key, whole in self._segments.items()}
            self._past.append(Past(last[0].text, warm, kept, shrunk))
        self._segments = {}

    def _trace(self, series: Series, epoch: Epoch, draws: Draws, exact: float | None) -> Data:
        now = traces.segment(series, *traces.stretches(draws), epoch.text)
        self._segments[series.key, series.style] = now
        return traces.trace_of(series, [past.segment(series) for past in self._past], now, exact)


def _entries(card: Card) -> list[Series]:
    return [traces.entry_series(card, entry) for entry in range(len(card.entries))]


def _ess(model: Model[Any], epoch: Epoch, draws: Draws) -> Floats | None:
    """The last review's ESS, scaled up for the draws made since."""
    review = epoch.review
    if review is None or model not in review.ess or draws.warming:
        return None
    if not draws.made:
        return review.ess[model]
    return review.ess[model] * draws.posterior.trace.draws / review.draws.posterior.trace.draws
