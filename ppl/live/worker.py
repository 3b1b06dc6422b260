"""A thread that exists only while it has work, so that an idle run holds none."""

import atexit
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LINGER = 1.5  # seconds that an idle thread waits; a Jupyter kernel opens a socket for each new one
PATIENCE = 2.0  # seconds for which an old job may hold up a new one
SWITCH_INTERVAL = 0.0002  # seconds
MAX_LEFT = 2  # threads left to old jobs
EXIT_WAIT = 2.0  # seconds for which the interpreter's exit waits for a turn to end


class Worker:
    """Calls `turn` until it returns None. Any other result is the seconds to rest before the next.

    `wake` cuts a rest short, or starts the thread again. A wake during a turn is never lost.
    """

    def __init__(self, name: str, turn: Callable[[], float | None]) -> None:
        self._name, self._turn = name, turn
        self._changed = threading.Condition()
        self._woken = self._stopped = self._alive = False
        self.busy = False
        _WORKERS.add(self)

    def wake(self) -> None:
        with self._changed:
            if self._stopped:
                return
            self._woken = self.busy = True
            self._changed.notify_all()
            if not self._alive:
                self._alive = True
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
            while self._await_turn(rest):
                with _courteous():
                    rest = self._turn()
        except BaseException:
            self.stop()
            self._await_turn(None)
            raise

    def _await_turn(self, rest: float | None) -> bool:
        """Rest, and say whether there is another turn to take."""
        with self._changed:
            self.busy = self._woken or rest is not None
            self._changed.notify_all()
            seconds = LINGER if rest is None else rest
            self._changed.wait_for(lambda: self._woken or self._stopped, seconds)
            self._alive = self.busy = self.busy and not self._stopped
            self._woken = False
            self._changed.notify_all()
            return self._alive


class Relay:
    """A worker whose turn may never end. One that is long busy with an old job is left behind."""

    def __init__(self, name: str, turn: Callable[[], float | None]) -> None:
        self._name, self._turn = name, turn
        self._worker = Worker(name, turn)
        self._left: list[Worker] = []
        self._job: tuple[object, float] | None = None
        self._stopped = False

    @contextmanager
    def working_on(self, job: object) -> Iterator[None]:
        """Mark the part of a turn that may be slow."""
        self._job = mark = job, time.monotonic()
        try:
            yield
        finally:
            self._job = None if self._job is mark else self._job

    def wake(self, wanted: object) -> None:
        """Have a turn taken for the job that is `wanted` now. Callers hold a common lock."""
        job, since = self._job or (wanted, 0.0)
        self._left = [worker for worker in self._left if worker.busy]
        is_late = job is not wanted and time.monotonic() - since > PATIENCE
        if is_late and len(self._left) < MAX_LEFT and not self._stopped:
            self._worker.stop()
            self._left.append(self._worker)
            self._worker, self._job = Worker(self._name, self._turn), None
        self._worker.wake()

    def stop(self) -> None:
        self._stopped = True
        self._worker.stop()


_in_turn: list[float] = []  # for each turn in progress, the switch interval that the first found
_in_turn_lock = threading.Lock()


@contextmanager
def _courteous() -> Iterator[None]:
    """Hand over the interpreter quickly during a turn.

    A thread that wants it back after each read or send otherwise waits 5 ms every time, and then a
    trivial cell, or an import, takes many times as long beside a sampler that runs in Python.
    """
    with _in_turn_lock:
        _in_turn.append(_in_turn[0] if _in_turn else sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_INTERVAL)
    try:
        yield
    finally:
        with _in_turn_lock:
            usual = _in_turn.pop()
            if not _in_turn:
                sys.setswitchinterval(usual)


_WORKERS: weakref.WeakSet[Worker] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A daemon thread that is inside a kernel when the interpreter ends can crash it."""
    deadline = time.monotonic() + EXIT_WAIT
    for worker in list(_WORKERS):
        worker.stop()
    for worker in list(_WORKERS):
        worker.join(deadline - time.monotonic())
