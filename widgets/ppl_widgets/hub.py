"""Joins a run to the pages that show it: frames out, commands and heartbeats in."""

import asyncio
import time
import weakref
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from ppl.live.cards import Data
from ppl.live.run import Run
from ppl.live.snapshot import Snapshots
from ppl.live.wording import explain
from ppl.live.worker import Worker
from ppl_widgets.commands import Commands
from ppl_widgets.view import View

FRAME = 1 / 40  # seconds between frames, at the least
THRIFT = 2  # and at least this many times what the last one took to make
HOLD = 0.1  # seconds
BEAT = 1.0  # seconds between a page's heartbeats
MISSES = 3  # heartbeats, after which a page counts as gone
MAX_LAG = 120  # frames that a page may be behind before it is sent no more


@dataclass
class Page:
    """One place where a view is drawn."""

    view: View
    panel: str
    behind: bool  # at its last heartbeat, it had too many frames still to read
    misses: int = 0


class Hub:
    """`on_beat` is called once a second on the kernel's event loop, while a page is looking."""

    def __init__(self, run: Run) -> None:
        self.run, self.snapshots = run, Snapshots(run)
        self.commands = Commands(run, self.snapshots)
        self.pages: dict[str, Page] = {}
        self.on_beat: Callable[[], None] = lambda: None
        self.seconds = 0.0  # of CPU time spent on frames
        self._answered: dict[str, int] = {}
        self._publisher = Worker("ppl-live-publish", self._publish)
        self._due, self._shown = 0.0, (-1, False)
        self._held = 0.0  # since when frames have waited for an epoch's first draws
        self._grace, self._ticking = MISSES, False
        self._loop = _running_loop()
        _HUBS.add(self)
        self._start_ticking()

    def receive(self, view: View, message: dict[str, Any]) -> None:
        """Take a message from a page. The work that it calls for is left to the run's threads."""
        if message["command"] == "beat":
            self._beat(view, message)
        else:
            self.commands.obey(message["command"], message["args"])
            self._answered = self._answered | {message["view"]: message["serial"]}
            self._due = 0.0
            refresh_all()
        self._publisher.wake()

    def _beat(self, view: View, message: dict[str, Any]) -> None:
        if message["hello"] or message["view"] not in self.pages:
            view.sent = {}
        behind = not message["hello"] and view.frames - message["received"] > MAX_LAG
        self.pages = self.pages | {message["view"]: Page(view, message["panel"], behind)}
        if not self.run.listeners:
            self.run.listeners = [self._publisher.wake]
            self.run.reviewer.poke()
        self._grace = 0
        self.run.watch(True)
        self._start_ticking()

    def _start_ticking(self) -> None:
        if self._loop is not None and not self._ticking and not self._loop.is_closed():
            self._ticking = True
            self._loop.call_soon_threadsafe(self._loop.call_later, BEAT, self.tick)

    def tick(self) -> None:
        """Count a missed heartbeat. The event loop, unlike a clock, stands still in a long cell."""
        for page in self.pages.values():
            page.misses += 1
        self.pages = {key: page for key, page in self.pages.items() if page.misses <= MISSES}
        self._grace, self._ticking = self._grace - 1, False
        self.on_beat()
        if (self.pages or self._grace >= 0) and not self.run.closed:
            self._start_ticking()
        else:
            self.run.listeners, self._answered = [], {}
            self.run.watch(False)

    def snapshot(self, panels: Collection[str] = ("beliefs",)) -> Data:
        """What these panels would draw now."""
        with self.run.inside():
            return self.snapshots.take(panels)

    def close(self) -> None:
        """Stop the run, and send its last state."""
        self.run.close()
        self._publisher.stop()
        self._publisher.join(1)
        self._send()

    def _publish(self) -> float | None:
        began, epoch = time.monotonic(), self.run.epoch
        shown = epoch.number, epoch.draws is not None or epoch.error is not None
        if not shown[1]:  # one frame with the edit and its first draws is quicker than two
            self._held = self._held or began
            if began < self._held + HOLD:
                return self._held + HOLD - began
        self._held = 0.0
        if began < self._due and shown == self._shown:  # an epoch's first draws never wait
            return self._due - began
        spent = time.thread_time()
        self._send()
        spent = time.thread_time() - spent
        self.seconds += spent
        self._due, self._shown = began + max(FRAME, THRIFT * spent), shown
        return None

    def _send(self) -> None:
        pages = [page for page in self.pages.values() if not page.behind]
        if not pages:
            return
        replies: Data = {"answered": self._answered}  # before the snapshot, which then shows it

        def deliver(sections: Data) -> None:
            sections |= self.commands.sections() | replies
            for view in dict.fromkeys(page.view for page in pages):
                view.deliver(sections)

        try:
            deliver(self.snapshot({page.panel for page in pages}))
        except Exception as error:  # such as a value whose `repr` fails
            self.commands.complain(f"The workbench cannot draw this. {explain(error)}")
            try:
                deliver(self.snapshots.controls())
            except Exception:  # the same value is in the list of evidence
                deliver({})


_HUBS: weakref.WeakSet[Hub] = weakref.WeakSet()


def refresh_all(*_: object) -> None:
    """Have every watched run look for edits now, and not at its next heartbeat."""
    for hub in list(_HUBS):
        if hub.pages:
            hub.run.watch(True)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:  # a script or a test, where no page can appear
        return None
