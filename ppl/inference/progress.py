"""A progress bar that appears only once work has proved long."""

import time
from typing import Any

DELAY = 1.5  # seconds


class Progress:
    """`wanted` is True for a bar at once, False for none, and None for one after `DELAY`."""

    def __init__(self, wanted: bool | None = None, unit: str = "draws") -> None:
        delay = {True: 0.0, False: float("inf"), None: DELAY}[
            wanted if wanted is None else bool(wanted)
        ]
        self.note = ""
        self._unit = unit
        self._due = time.perf_counter() + delay
        self._bar: Any = None

    def show(self, done: int, total: int) -> None:
        """Say how far the work has got. The total may change as it goes."""
        if self._bar is None:
            if time.perf_counter() < self._due:
                return
            from tqdm.auto import tqdm

            self._bar = tqdm(initial=done, total=total, unit=f" {self._unit}", leave=False)
        if total != self._bar.total or done < self._bar.n:
            self._bar.initial = 0  # or the rate would be counted from it
            self._bar.reset(total)
        self._bar.set_postfix_str(self.note, refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        """Take the bar away."""
        if self._bar is not None:
            self._bar.close()
