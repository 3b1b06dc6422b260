"""What every inference function does round its algorithm: check sizes, and start again if told."""

import math
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

import numpy as np

from ppl.errors import BadValue, LimitExceeded, Restart
from ppl.structure.problem import Problem

MAX_RESTARTS = 100


def count(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """A user's whole number, checked."""
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if is_number and float(value).is_integer() and least <= value <= (most or value):
        return int(value)
    span = f"from {least} to {most:,}" if most else f"of at least {least}"
    raise BadValue(f"{name} must be a whole number {span}, but it is {value!r}.")


def restarting[T](
    run: Callable[[Problem], T],
    problem: Problem,
    run_on: Callable[[Executor], Callable[[Problem], T]] | None = None,
) -> T:
    """Run, and run again if a lazy attribute brings evidence or a trace does not hold.

    A worker process uses only its copy of the attribute. So the run is then made by `run_on`, in
    this process, where the same draws lead to the original.
    """
    for _ in range(MAX_RESTARTS):
        try:
            return run(problem)
        except Restart as restart:
            if run_on and restart.tracing is None and restart.staged and not problem.stale:
                with ThreadPoolExecutor(1) as here:
                    return restarting(run_on(here), problem)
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
