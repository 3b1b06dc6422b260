"""One bar for the populations of a run, and a way to stop those that are on other threads."""

from concurrent.futures import CancelledError
from threading import Lock
from typing import Any

from ppl.inference.progress import Progress


class Watch:
    """Counts the particles of several jobs, each by the share of its evidence that it has met."""

    def __init__(self, bar: Progress, sizes: list[int]) -> None:
        self.bar, self.sizes, self.total = bar, sizes, sum(sizes)
        self.stopped = False
        self._done, self._sum, self._lock = [0] * len(sizes), 0, Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Watch, (Progress(False), self.sizes)  # a copy in another process shows nothing

    def pulse(self) -> None:
        """End the calling job if the run has stopped."""
        if self.stopped:
            raise CancelledError

    def tell(self, job: int, share: float) -> None:
        """Note how far a job has got."""
        self.pulse()
        with self._lock:
            done = int(share * self.sizes[job])
            self._sum, self._done[job] = self._sum + done - self._done[job], done
            self.bar.show(self._sum, self.total)
