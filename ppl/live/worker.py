"""A thread that exists only while it has work, so that an idle run holds none."""

import atexit
import threading
import time
import weakref
from collections.abc import Callable

EXIT_WAIT = 2.0  # seconds for which the interpreter's exit waits for a turn to end


class Worker:
    """Calls `turn` until it returns None. Any other result is the seconds to rest before the next.

    `wake` cuts a rest short, or starts the thread again. A wake during a turn is never lost.
    """

    def __init__(self, name: str, turn: Callable[[], float | None]) -> None:
        self._name, self._turn = name, turn
        self._changed = threading.Condition()
        self._woken = self._stopped = False
        self.busy = False
        _WORKERS.add(self)

    def wake(self) -> None:
        with self._changed:
            if self._stopped:
                return
            self._woken = True
            self._changed.notify_all()
            if not self.busy:
                self.busy = True
                threading.Thread(target=self._work, name=self._name, daemon=True).start()

    def stop(self) -> None:
        """Take no further turn, ever."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def join(self, timeout: float | None = None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.busy, timeout)

    def _work(self) -> None:
        rest: float | None = 0.0
        try:
            while self._due(rest):
                rest = self._turn()
        except BaseException:
            self._due(None, failed=True)
            raise

    def _due(self, rest: float | None, failed: bool = False) -> bool:
        with self._changed:
            if rest:
                self._changed.wait_for(lambda: self._woken or self._stopped, rest)
            if failed or self._stopped or (rest is None and not self._woken):
                self.busy = False
                self._changed.notify_all()
            self._woken = False
            return self.busy


_WORKERS: "weakref.WeakSet[Worker]" = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A daemon thread that is inside a kernel when the interpreter ends can crash it."""
    deadline = time.monotonic() + EXIT_WAIT
    for worker in list(_WORKERS):
        worker.stop()
    for worker in list(_WORKERS):
        worker.join(deadline - time.monotonic())
