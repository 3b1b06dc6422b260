"""Holds off Python's cycle collector, which would rescan a large model many times over."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

BURST = 10_007  # models that mark a large one in the making; prime, as evidence takes numbers too
RARELY = 500  # collections of the middle generation for each full one; Python's default is 10

_usual: list[int] = []


def expect_many() -> None:
    """Make full collections rare until the next `paused_collector`, which any inference enters."""
    young, middle, old = gc.get_threshold()
    if not _usual and 0 < old < RARELY:
        _usual.append(old)
        gc.set_threshold(young, middle, RARELY)


@contextmanager
def paused_collector() -> Iterator[None]:
    """A block that allocates much and frees little."""
    was_on = gc.isenabled()
    if was_on:  # or another thread could turn it on just before, and none would do so again
        gc.disable()
    try:
        yield
    finally:
        for old in _usual[:]:
            gc.set_threshold(*gc.get_threshold()[:2], old)
            _usual.clear()
        if was_on:
            gc.enable()
