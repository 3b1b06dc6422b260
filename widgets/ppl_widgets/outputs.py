"""A workbench's outputs in a notebook: the picture under it, and its end when a cell runs again."""

import base64
import secrets
from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import publish_display_data

from ppl.model.cells import cells
from ppl_widgets import plots, still
from ppl_widgets.hub import Hub, refresh_all
from ppl_widgets.view import View

RESTFUL = 2  # seconds without change, after which the picture is drawn
RESTLESS = 10  # seconds after which a run that never rests gets its first picture all the same
BLANK = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="
)

publish: Callable[..., None] = publish_display_data


class Still:
    """The picture that a saved notebook shows. It waits for a rest, since it would slow a click."""

    def __init__(self, hub: Hub) -> None:
        self._hub, hub.on_beat = hub, self._consider
        self._ids: list[str] = []
        self._pictured: object = None  # the state of the run that the picture shows
        self._seen: object = None
        self._rested = self._waited = 0

    def show(self) -> None:
        """Add an output for the picture to the running cell."""
        self._ids = [*self._ids[-9:], secrets.token_hex(16)]
        publish({"image/png": BLANK}, transient={"display_id": self._ids[-1]})
        self._pictured = None
        if self._hub.run.closed:
            self.draw()

    def draw(self) -> None:
        """Bring the picture up to date."""
        if self._ids:
            snapshot = self._hub.snapshot()
            with plots.DRAWING:
                png = base64.b64encode(plots.as_png(still.figure(snapshot))).decode()
            for key in self._ids:
                publish({"image/png": png}, transient={"display_id": key}, update=True)

    def _consider(self) -> None:
        run = self._hub.run
        draws = run.epoch.draws
        state = run.epoch.number, draws and draws.made, id(run.catalogue.shown)
        self._rested = self._rested + 1 if state == self._seen and not run.running else 0
        self._seen, self._waited = state, self._waited + 1
        overdue = self._pictured is None and self._waited >= RESTLESS and draws is not None
        if state != self._pictured and (self._rested >= RESTFUL or overdue):
            self._pictured = state
            run.reviewer.ask("still", self.draw)


_homes: dict[View, set[str]] = {}  # the cells whose outputs show each view


def follow() -> None:
    """Start listening to the notebook's cells, if there is a notebook."""
    shell = get_ipython()
    if shell is not None and _after not in shell.events.callbacks["post_run_cell"]:
        shell.events.register("pre_run_cell", _before)
        shell.events.register("post_run_cell", _after)


def shown(view: View) -> None:
    """Note that the running cell shows a view."""
    if cells.running:
        _homes.setdefault(view, set()).add(cells.running)


def _before(info: Any) -> None:
    for homes in _homes.values():
        homes.discard(info.cell_id)


def _after(result: Any) -> None:
    """ipywidgets holds a widget until it is closed, and with it all the draws of its run."""
    for view in [view for view, homes in _homes.items() if not homes]:
        del _homes[view]
        View.close(view)
    refresh_all()
