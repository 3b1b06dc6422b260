"""Snapshots of a run: all that a view draws, as plain data and arrays."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import asdict
from typing import Any, cast

from ppl.inference.trace import Trace
from ppl.live import plane
from ppl.live.beliefs import Beliefs
from ppl.live.cards import Data
from ppl.live.diagram import Diagram
from ppl.live.epoch import Draws, Epoch
from ppl.live.expressions import examples
from ppl.live.listing import Listing
from ppl.live.methods import METHODS, SPEEDS
from ppl.live.outline import Outline
from ppl.live.run import Run
from ppl.live.status import likelihood, status
from ppl.live.steps import Story, can_explain
from ppl.live.table import table
from ppl.live.traces import Series
from ppl.structure.problem import Problem

PANELS = ("beliefs", "chains", "diagnostics", "graph", "step")
VISIBLE = 0.004  # the growth in the draws, about a pixel of a trace, that is worth drawing
RATE_WINDOW = 1.0  # seconds


class Snapshots:
    """Takes snapshots of a run. A section that has not changed is the same object as before.

    >>> from ppl.live.run import Run
    >>> from ppl.live.snapshot import Snapshots
    >>> run = Run([ppl.Flip(0.25, name="coin")], method="exact")
    >>> _ = run.wait()
    >>> rows = Snapshots(run).take()["beliefs"][0]["rows"]
    >>> [(row["label"], round(row["p"], 6)) for row in rows]
    [('True', 0.25), ('False', 0.75)]
    """

    def __init__(self, run: Run) -> None:
        self.run, self.beliefs, self.listing = run, Beliefs(run), Listing(run)
        self.pair: tuple[str, ...] = ()  # the series chosen for the plane
        self.lock = threading.RLock()
        self._kept: dict[str, tuple[tuple[Any, ...], Any]] = {}
        self._drawn: Draws | None = None
        self._counts: deque[tuple[float, int, int]] = deque()
        self._fetched: dict[str, Any] = {}
        self._reference: tuple[int, Trace | None] = -1, None  # draws for the plane's density

    def take(self, panels: Collection[str] = ("beliefs",)) -> Data:
        """The sections that the toolbar, the side panel and these panels need."""
        with self.lock:
            run = self.run
            epoch = run.epoch
            shown = epoch if epoch.draws and not epoch.error else run.shown
            draws = self._visible(shown)
            drawn = {} if draws is None else self._panels(panels, shown, draws)
            return drawn | self._frame(epoch, shown)

    def controls(self) -> Data:
        """Only the sections of the toolbar and the side panel."""
        with self.lock:
            return self._frame(self.run.epoch, self.run.shown)

    def _keep[T](self, name: str, sources: tuple[Any, ...], make: Callable[[], T]) -> T:
        """`make()`, unless it was last made from the very same sources."""
        old, made = self._kept.get(name, ((), None))
        if len(old) != len(sources) or not all(map(_same, old, sources, strict=True)):
            self._kept[name] = sources, (made := make())
        return cast(T, made)

    def _steady(self, name: str, data: Any) -> Any:
        return self._keep(name, (repr(data),), lambda: data)

    def _frame(self, epoch: Epoch, shown: Epoch) -> Data:
        run, now = self.run, time.monotonic()
        catalogue, problem = run.catalogue, epoch.problem if epoch.error else shown.problem
        if problem is not None:
            self._keep("learned", (problem,), lambda: self.listing.learn(problem))
        edits = run.version, problem, epoch.error, catalogue.selected, len(run.edit.done)
        selected = None if catalogue.selected is None else catalogue.ids[catalogue.selected]
        about = {"total": len(catalogue.models), "selected": selected}
        return {
            "status": self._steady("status", status(run, epoch, now, self._rate(epoch, now))),
            "settings": self._keep("settings", (run.settings, run.speed), self._settings),
            "catalogue": self._steady("catalogue", about | {"examples": self._examples()}),
            "evidence": self._keep("evidence", edits, self.listing.section),
            "likelihood": self._keep("likelihood", self._answers(shown), lambda: likelihood(shown)),
        }

    def _answers(self, epoch: Epoch) -> tuple[Any, ...]:
        return epoch.number, epoch.exact, epoch.draws is None

    def _settings(self) -> Data:
        settings = self.run.settings
        return asdict(settings) | {
            "has_chains": settings.has_chains,
            "takes_step_size": settings.takes_step_size,
            "methods": list(METHODS.items()),
            "speed": self.run.speed,
            "speeds": [*sorted({*SPEEDS, self.run.speed} - {None}), None],  # type: ignore[type-var]
        }

    def _examples(self) -> Data:
        catalogue = self.run.catalogue
        cards = [self.beliefs.cards.get(model) for model in catalogue.shown]
        return examples(
            [(card.name + "".join(card.entries[:1]), card.example()) for card in cards if card]
        )

    def _rate(self, epoch: Epoch, now: float) -> float | None:
        """Draws a second, over all chains, to two digits."""
        counts, draws = self._counts, epoch.draws
        counts.append((now, epoch.number, draws.made + draws.warm_made if draws else 0))
        while counts[0][1] != epoch.number or (
            len(counts) > 2 and now - counts[1][0] > RATE_WINDOW
        ):
            counts.popleft()
        made, seconds = counts[-1][2] - counts[0][2], now - counts[0][0]
        if made <= 0 or seconds < RATE_WINDOW / 4 or not self.run.running:
            return None
        return float(f"{epoch.settings.chains * made / seconds:.2g}")

    def _visible(self, epoch: Epoch) -> Draws | None:
        """The epoch's draws, or the last ones drawn if the difference could not be seen."""
        old, new = self._drawn, epoch.draws
        alike = old and new and old.posterior.problem is new.posterior.problem
        if not (
            old
            and new
            and alike
            and self.run.running
            and 0 < new.made - old.made < VISIBLE * old.made
        ):
            self._drawn = new
        return self._drawn

    def _panels(self, panels: Collection[str], epoch: Epoch, draws: Draws) -> Data:
        run, beliefs = self.run, self.beliefs
        beliefs.follow(epoch, draws)
        models = run.catalogue.shown
        sources = draws, models, run.version, epoch.review, epoch.exact, run.reviewer.priors
        # Cards settle what kind of picture a model gets, so every panel needs them once.
        needed = sources if "beliefs" in panels else (*sources[1:], epoch)
        cards = self._keep(
            "beliefs", needed, lambda: [beliefs.belief(m, epoch, draws) for m in models]
        )
        sections: Data = {"beliefs": cards}
        if "beliefs" in panels:
            sections["sparks"] = self._keep("sparks", sources, lambda: beliefs.sparks(epoch, draws))
        if "chains" in panels:
            sections["traces"] = self._keep("traces", sources, lambda: beliefs.traces(epoch, draws))
        if "diagnostics" in panels:
            sections["diagnostics"] = self._diagnostics(epoch)
        if "graph" in panels:
            sections |= self._graph(epoch, draws, sources)
        story = run.stepper.story if run.stepper.story.epoch == epoch.number else Story()
        if "step" in panels:
            sections["step"] = self._keep("step", (story.move, epoch), lambda: _step(epoch, story))
        if "chains" in panels or "step" in panels:
            sections |= self._plane(epoch, draws, story)
        return sections

    def _fetch(self, name: str, sources: tuple[Any, ...], make: Callable[[], Any]) -> Any:
        """Like `_keep`, but made on the reviewer's thread. Until then, the last one stands."""

        def errand() -> None:
            self._fetched[name] = make()

        self._keep(name, sources, lambda: self.run.reviewer.ask(name, errand))
        return self._fetched.get(name)

    def _diagnostics(self, epoch: Epoch) -> Any:
        catalogue, review = self.run.catalogue, epoch.review
        if review is None:
            return None
        names = {catalogue.name(model): model for model in catalogue.shown}
        found = self._fetch(
            "diagnostics",
            (review, catalogue.shown),
            lambda: (epoch.number, table(review.draws.posterior, names)),
        )
        return found[1] if found and found[0] == epoch.number else None

    def _graph(self, epoch: Epoch, draws: Draws, sources: tuple[Any, ...]) -> Data:
        catalogue, beliefs, problem = self.run.catalogue, self.beliefs, draws.posterior.problem
        outline = self._keep("outline", (problem,), lambda: Outline(problem, catalogue))
        nodes = self._keep(
            "chosen", (outline, catalogue.selected), lambda: outline.nodes(catalogue.selected)
        )
        models = [node.model for node in nodes.values() if node.model in catalogue.ids]

        def believe() -> dict[int, Data]:
            return {
                catalogue.ids[model]: beliefs.belief(model, epoch, draws, True) for model in models
            }

        found = self._keep("nodes", (*sources, nodes), believe)
        sizes = repr([(beliefs.cards[m].kind, len(beliefs.cards[m].rows)) for m in models])
        graph = self._keep(
            "graph",
            (nodes, sizes),
            lambda: Diagram(outline, nodes, beliefs.cards, catalogue).section(),
        )
        return {"nodes": found, "graph": graph}

    def _plane(self, epoch: Epoch, draws: Draws, story: Story) -> Data:
        numbers = self.beliefs.numbers()
        if len(numbers) < 2 or draws.posterior.exact:
            return {"plane": None}
        keys = self.pair if self.pair and set(self.pair) <= set(numbers) else list(numbers)[:2]
        x, y = (numbers[key] for key in keys)
        about, problem = (epoch.version, x.key, y.key), draws.posterior.problem
        found = self._fetch(
            "density", about, lambda: (about, self._density(about[0], problem, x, y))
        )
        under = found[1] if found and found[0] == about else None

        def make() -> Data:
            options = {"options": [[key, key] for key in numbers]}
            return plane.plane(draws, x, y, under, story.paths) | options

        sources = draws, under, story.move, x.key, y.key, len(numbers)
        return {"plane": self._keep("plane", sources, make), "density": under}

    def _density(self, version: int, problem: Problem, x: Series, y: Series) -> Data | None:
        if self._reference[0] != version:
            self._reference = version, plane.reference(problem)
        return plane.density(self._reference[1], x, y) if self._reference[1] else None


def _same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, int | float | str) and type(a) is type(b) and a == b)


def _step(epoch: Epoch, story: Story) -> Data:
    possible = can_explain(epoch)
    text = "Watch a chain make one move at a time." * (not story.move)
    return {
        "possible": possible,
        "text": text if possible else "This method makes no proposals to accept or reject.",
        "move": story.move,
        "outcomes": story.outcomes,
        "paths": possible and epoch.sampler is not None and epoch.sampler.plan[0].method != "mh",
    }
