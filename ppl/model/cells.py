"""Notebook cells: running one again withdraws the evidence that it attached before."""

import sys
import threading
from types import FrameType
from typing import Any, Protocol
from weakref import WeakSet


class Store(Protocol):
    """What holds evidence on behalf of cells."""

    def withdraw(self, cell: str) -> None: ...


class Cells:
    """Follows an IPython shell, to know which cell is running and on which thread."""

    def __init__(self) -> None:
        self.running: str | None = None
        self.sources: dict[str, str] = {}  # each cell's latest text, in the order last run
        self.failed: set[str] = set()  # the cells whose last run raised
        self._thread = 0
        self._stores: dict[str, WeakSet[Store]] = {}
        self._shell: Any = None

    def follow(self) -> None:
        """Start listening, if this process has a shell. The current cell counts too."""
        ipython = sys.modules.get("IPython")
        shell = getattr(ipython, "get_ipython", lambda: None)()
        if shell is None or shell is self._shell:
            return
        self._shell = shell
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_name != "run_cell_async":
            frame = frame.f_back
        if frame:
            self._begin(frame.f_locals.get("cell_id"), frame.f_locals["raw_cell"])

    def claim(self, store: Store, frame: FrameType | None) -> str | None:
        """The cell that owns evidence attached from `frame`. An import owns its own."""
        if self.running is None or threading.get_ident() != self._thread:
            return None
        while frame and frame.f_code.co_name != "run_code":
            if frame.f_code.co_filename.startswith("<frozen importlib"):
                return None
            frame = frame.f_back
        self._stores.setdefault(self.running, WeakSet()).add(store)
        return self.running

    def _begin(self, cell_id: str | None, source: str) -> None:
        cell = cell_id or source
        self.sources.pop(cell, None)
        self.sources[cell] = source
        self.running, self._thread = cell, threading.get_ident()
        for store in self._stores.pop(cell, ()):
            store.withdraw(cell)

    def _before(self, info: Any) -> None:
        self._begin(info.cell_id, info.raw_cell)

    def _after(self, result: Any) -> None:
        if self.running is not None:
            (self.failed.discard if result.success else self.failed.add)(self.running)
        self.running = None


cells = Cells()
