"""What every inference function does round its algorithm: check sizes, and start again if told."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ppl.errors import BadValue, LimitExceeded, Restart
from ppl.structure.problem import Problem

T = TypeVar("T")

MAX_RESTARTS = 100


def count(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """A user's whole number, checked."""
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if is_number and float(value).is_integer() and least <= value <= (most or value):
        return int(value)
    span = f"from {least} to {most:,}" if most else f"of at least {least}"
    raise BadValue(f"{name} must be a whole number {span}, but it is {value!r}.")


def restarting(run: Callable[[Problem], T], problem: Problem) -> T:
    """Run, and run again if a lazy attribute brings evidence or a trace does not hold."""
    for _ in range(MAX_RESTARTS):
        try:
            return run(problem)
        except Restart as restart:
            staged = problem.staged and restart.staged
            problem = problem.refreshed(tracing=restart.tracing)
            problem.staged = staged
        except MemoryError as error:
            raise _too_large(problem) from error
    raise LimitExceeded(
        f"The run began again {MAX_RESTARTS} times, as lazy attributes kept bringing evidence. "
        "Use them before the run, or attach that evidence inside a Chain's function."
    )


def _too_large(problem: Problem) -> LimitExceeded:
    largest = max(problem.models, key=lambda model: math.prod(model.shape or ()))
    return LimitExceeded(
        f"The run needs more memory than there is. Its largest model is {problem.label(largest)}, "
        f"of shape {largest.shape or ()}. Make the model smaller, or ask for fewer draws."
    )
