"""How many draws to make, and when, so that a run goes at the speed that was asked for."""

import time

from ppl.live.epoch import Epoch
from ppl.live.methods import LIVE

TICK = 1 / 32  # seconds between two batches at a set speed
FULL_TICK = TICK / 4
SLICE = 0.02  # seconds of sampling between two looks at the controls
FIRST_SLICE = 0.006  # before the first frame of an epoch
FIRST_DRAWS = 250  # a chain, made at once after an edit unless the run is in slow motion


class Pacer:
    """Remembers when the next batch is due. A new epoch or a new speed is due at once."""

    def __init__(self) -> None:
        self._for: tuple[int, float | None] | None = None
        self._due = 0.0

    def sample(self, epoch: Epoch, speed: float | None) -> float:
        """Make a batch if one is due, and return the seconds until the next."""
        began = time.monotonic()
        if began < self._due and self._for == (epoch.number, speed):
            return self._due - began
        made = epoch.latest.made if epoch.latest else 0
        if speed is None:
            draws, period = max(made // 2, FIRST_DRAWS), FULL_TICK  # so that the verdict keeps up
        else:
            draws = max(1, round(speed * TICK))
            period = draws / speed
        seconds = SLICE if epoch.latest else FIRST_SLICE
        hurry = speed is None or speed >= LIVE
        epoch.advance(max(draws, FIRST_DRAWS - made) if hurry else draws, seconds, hurry)
        spent = time.monotonic() - began
        epoch.seconds += max(spent, period) if hurry else spent
        self._for, self._due = (epoch.number, speed), began + period
        return max(period - spent, 0.0)
