"""What each control of a page does. Pages name models, values and evidence by number."""

import base64
from collections.abc import Callable
from typing import Any

from ppl.inference.posterior import Posterior
from ppl.live.cards import Data
from ppl.live.code import as_code
from ppl.live.edits import rounded
from ppl.live.expressions import Mistake
from ppl.live.run import Run
from ppl.live.snapshot import Snapshots
from ppl.live.wording import explain
from ppl.model.core import Model
from ppl_widgets import plots


class Commands:
    """Obeys commands, and holds their replies: a mistake, matches, code or a plot."""

    def __init__(self, run: Run, snapshots: Snapshots) -> None:
        self._run, self._snapshots = run, snapshots
        self._replies: Data = dict.fromkeys(("mistake", "matches", "code", "plot", "plots"))
        self._plot: str | None = None
        self._plotted: tuple[str | None, Posterior | None, object] = None, None, None
        edit, catalogue, listing = run.edit, run.catalogue, snapshots.listing
        self._table: dict[str, Callable[..., Any]] = {
            "start": run.start,
            "pause": run.pause,
            "step": run.step,
            "reset": run.reset,
            "explain": run.explain,
            "configure": run.configure,
            "pace": run.pace,
            "undo": edit.undo,
            "redo": edit.redo,
            "pick": self._pick,
            "between": edit.between,
            "force": lambda model, value, grain: edit.intervene(model, _near(model, value, grain)),
            "retract": edit.retract,
            "type": lambda kind, text: (edit.constrain if kind == "constraint" else edit.condition)(
                text
            ),
            "switch": lambda evidence, enabled: edit.switch(listing.listed[evidence], enabled),
            "remove": lambda evidence: edit.remove(listing.listed[evidence]),
            "turn": lambda knob, value, gesture: edit.turn(listing.knobs[knob], value, gesture),
            "select": catalogue.select,
            "hide": catalogue.hide,
            "search": self._search,
            "plane": lambda x, y: setattr(snapshots, "pair", (x, y)),
            "code": self._code,
            "plot": lambda kind: setattr(self, "_plot", kind),
            "dismiss": lambda: None,
        }

    def obey(self, command: str, args: Data) -> None:
        """Carry out a command. An error is shown in the page, and changes nothing."""
        self._replies["mistake"] = None
        try:
            if "model" in args:
                args = args | {"model": self._run.catalogue.models[args["model"]]}
            with self._run.inside():
                self._table[command](**args)
        except Exception as error:
            self.complain(explain(error), error.fix if isinstance(error, Mistake) else None)
        self._run.reviewer.poke()

    def complain(self, text: str, fix: str | None = None) -> None:
        """Show a mistake, with a corrected expression if there is one."""
        if self._replies["mistake"] != (mistake := {"text": text, "fix": fix}):
            self._replies["mistake"] = mistake

    def sections(self) -> Data:
        """The replies, for the next frame."""
        self._follow_plot()
        trouble, self._run.reviewer.trouble = self._run.reviewer.trouble, None
        if trouble is not None:
            self.complain(f"Part of the display is missing. {explain(trouble)}")
        return dict(self._replies)

    def _pick(self, model: Model[Any], row: int, how: str) -> None:
        self._run.edit.pick(model, self._snapshots.beliefs.cards[model].value(row), how)

    def _search(self, text: str) -> None:
        catalogue = self._run.catalogue
        found = catalogue.search(text)
        self._replies["matches"] = [
            {"id": catalogue.ids[m], "name": catalogue.name(m)} for m in found
        ]

    def _code(self) -> None:
        self._replies["code"] = None
        self._replies["code"] = as_code(self._run, self._snapshots.listing)

    def _follow_plot(self) -> None:
        """Draw the chosen plot when it is asked for, and again each time that the run rests."""
        run, kind = self._run, self._plot
        draws = run.epoch.draws
        if draws is None:
            return
        if draws.warming:
            return self._withdraw_plot()
        offered = plots.offered(draws.posterior, run.settings.has_chains)
        if offered != self._replies["plots"]:
            self._replies["plots"] = offered
        if kind not in dict(offered):
            self._replies["plot"], self._plotted = None, (None, None, None)
            return
        wanted = kind, draws.posterior, run.catalogue.shown
        changed = self._plotted[1] is not wanted[1] or self._plotted[2] is not wanted[2]
        if kind != self._plotted[0] or (changed and not run.running):
            self._plotted = wanted
            self._replies["plot"] = {"kind": kind, "text": "Drawing…"}
            run.reviewer.ask("plot", lambda: self._draw(kind, draws.posterior))
        elif self._plotted[1] and self._plotted[1].problem is not draws.posterior.problem:
            self._withdraw_plot()

    def _withdraw_plot(self) -> None:
        """Take away a plot of draws that no longer count."""
        kind, posterior, _ = self._plotted
        if posterior is not None:
            self._plotted = kind, None, None
            self._replies["plot"] = {"kind": kind, "text": "It is drawn again when the run pauses."}

    def _draw(self, kind: str, posterior: Posterior) -> None:
        try:
            with plots.DRAWING:
                png = plots.as_png(plots.plot(kind, posterior, self._run.catalogue.shown))
            reply = {"text": plots.PLOTS[kind].advice, "png": base64.b64encode(png).decode()}
        except Exception as error:
            reply = {"text": f"This plot cannot be drawn. {explain(error)}"}
        if self._plotted[0] == kind and self._plotted[1] is posterior:
            self._replies["plot"] = reply | {"kind": kind}


def _near(model: Model[Any], value: float, grain: float) -> float:
    return round(value) if model.kind == "int" else rounded(value, grain)
