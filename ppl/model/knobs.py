"""`Knob`, a constant that can be turned, and the settings of all knobs."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from ppl.errors import BadValue
from ppl.model.core import Constant
from ppl.model.universe import Universe
from ppl.model.values import kind_of, plain, show


class Knob(Constant[float]):
    """A constant that the workbench shows as a slider. Any function may read its `value`.

    `step=1` makes a knob of whole numbers.

    >>> strength = ppl.Knob(3, 1, 50, name="strength")
    >>> strength.value = 10
    >>> strength
    Knob(10)
    """

    def __init__(
        self,
        value: float,
        low: float,
        high: float,
        *,
        step: float | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(value, name=name)
        if not all(kind_of(n) and not np.ndim(n) and math.isfinite(n) for n in (low, high)):
            raise BadValue(f"{self.label} needs two numbers as its ends, not {low!r} and {high!r}.")
        self.low, self.high, self.step = low, high, step
        self.kind = "int" if isinstance(step, int) and isinstance(value, int) else "real"
        self._turn(value)

    @property
    def value(self) -> float:
        """The current setting. Assigning to it counts as an edit in every workbench."""
        pinned = _pinned.get()
        return pinned.get(self, self._value) if pinned else self._value

    @value.setter
    def value(self, value: float) -> None:
        self._turn(value)
        Universe.knob_turns += 1

    def compute_value(self, rand: Any, *values: Any) -> float:
        return self.value

    def _turn(self, value: float) -> None:
        if not kind_of(value) or np.ndim(value) or not self.low <= value <= self.high:
            raise BadValue(
                f"{self.label} goes from {self.low} to {self.high}, so it cannot be {show(value)}."
            )
        self._value = round(value) if self.kind == "int" else plain(value)
        _knobs[id(self)] = self


_knobs: WeakValueDictionary[int, Knob] = WeakValueDictionary()
_pinned: ContextVar[Mapping[Knob, float] | None] = ContextVar("ppl.pinned_knobs", default=None)


def knob_settings() -> dict[Knob, float]:
    """The value of every knob."""
    return {knob: knob.value for ref in _knobs.valuerefs() if (knob := ref()) is not None}


@contextmanager
def pinned_knobs(settings: Mapping[Knob, float]) -> Iterator[None]:
    """Code in this block, and no other, sees these values of the knobs."""
    token = _pinned.set(settings)
    try:
        yield
    finally:
        _pinned.reset(token)
