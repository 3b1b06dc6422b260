"""What every run of particles shares."""

from collections.abc import Callable

from ppl.errors import LimitExceeded, Restart
from ppl.inference.posterior import Posterior
from ppl.structure.problem import Problem

MAX_RESTARTS = 100


def restarting(run: Callable[[Problem], Posterior], problem: Problem) -> Posterior:
    """Run, and run again if a lazy attribute brings evidence or a trace does not hold."""
    for _ in range(MAX_RESTARTS):
        try:
            return run(problem)
        except Restart as restart:
            problem = problem.refreshed(tracing=restart.tracing)
    raise LimitExceeded("Lazy attributes keep bringing new evidence. Use them before the run.")
