"""How many particles may run at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.errors import BadValue, LimitExceeded, Restart
from ppl.inference.posterior import Posterior
from ppl.structure.problem import Problem

MAX_RESTARTS = 100
MAX_CELLS = 2**28  # values that a population, or a result, holds
BATCH_CELLS = 2**24  # values held at a time, where particles need not run together


def count(name: str, value: Any, least: int = 1) -> int:
    """A user's whole number, checked."""
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if is_number and float(value).is_integer() and value >= least:
        return int(value)
    raise BadValue(f"{name} must be a whole number of at least {least}, but it is {value!r}.")


def check_size(size: int, cells: int, what: str) -> None:
    """Refuse to hold more than `MAX_CELLS` values."""
    if size * max(cells, 1) > MAX_CELLS:
        raise LimitExceeded(
            f"{size:,} {what} of {cells:,} values each are past the limit of {MAX_CELLS:,} values. "
            f"Ask for at most {MAX_CELLS // max(cells, 1):,} {what}."
        )


def batch_sizes(size: int, cells: int, most: int = 2**16) -> list[int]:
    """Nearly equal sizes that sum to `size`, each small enough to hold."""
    batches = -(-size // min(most, max(64, BATCH_CELLS // cells)))
    return [size // batches + (i < size % batches) for i in range(batches)]


def restarting(run: Callable[[Problem], Posterior], problem: Problem) -> Posterior:
    """Run, and run again if a lazy attribute brings evidence or a trace does not hold."""
    for _ in range(MAX_RESTARTS):
        try:
            return run(problem)
        except Restart as restart:
            problem = problem.refreshed(tracing=restart.tracing)
    raise LimitExceeded("Lazy attributes keep bringing new evidence. Use them before the run.")
