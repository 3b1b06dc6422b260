"""Moves a run's chains in short stretches: inline, on threads, or on other processes.

The clock decides where a chain runs and how its draws are split into stretches. Neither changes
the draws.
"""

from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any

from ppl.errors import LimitExceeded, ModelError
from ppl.inference.chains import ChainRun, Stretch, Walker, bytes_per_draw, retune
from ppl.inference.executors import cores, local_processes, shares_memory
from ppl.inference.progress import Progress
from ppl.inference.sampler import Sampler
from ppl.inference.trace import MAX_BYTES, Trace, cut, join, length, same_values

TINY = 0.001  # seconds of compiled work in one stretch here
THREADED = 0.006  # seconds of it ahead that are worth starting threads for
STRETCH = 0.05  # seconds in one call to `advance`
REMOTE_STRETCH = 0.4
OVERHEADS = 40  # a remote stretch lasts at least this many openings of its parcel
LONG = 3.0  # seconds of Python work that are worth starting processes for
LONG_PER_MODEL = 0.0005  # and more for each model that would be pickled
GROWTH = 16  # a stretch has at most this many times the draws of any before it
FIRST_UPDATES = 10_000  # in the first stretch of exact draws, whose cost is known beforehand


class Ensemble(ExitStack):
    """The chains of one run. Leaving its `with` block stops its threads."""

    def __init__(
        self,
        walkers: list[Walker],
        executor: Executor | None,
        progress: Progress,
        models: int = 0,
    ) -> None:
        super().__init__()
        self.callback(progress.close)
        self.sampler: Sampler[Any] = walkers[0].sampler
        self.chains = [ChainRun(walker) for walker in walkers]
        self.executor = executor
        self.progress = progress
        self.skip = walkers[0].warmup  # how many of a chain's first draws are not kept
        self.capacity: int | None = None  # the draws a chain that fit in memory, once known
        self.required = 0  # the draws a chain that must fit
        self._goal = 0
        self._spent = self._overhead = self._seconds_per_draw = 0.0
        self._longest = 0
        self._long = LONG + LONG_PER_MODEL * models
        self._trial: _Trial | None = None

    def extend(self, draws: int) -> Trace:
        """Run until every chain has kept `draws` draws, or as many as fit in memory."""
        self._goal = self.skip + draws
        while self.executor is None and (chain := self._hindmost()):
            self._advance_inline(chain)
        if self.executor is not None:
            self._advance_on(self.executor)
        return Trace(self.sampler.columns, [chain.draws() for chain in self.chains])

    def discard(self) -> None:
        """Count all draws so far as warm-up."""
        self.skip = self._goal
        for chain in self.chains:
            chain.discard()

    def retune(self) -> bool:
        """Ask the sampler to be more careful. If it can, the chains warm up again."""
        if not retune(self.chains, self.executor):
            return False
        for chain in self.chains:
            chain.discard()
            chain.made = 0
        self.skip, self._longest = self.chains[0].walker.warmup, 1
        return True

    def salvage(self, drop_laggards: bool = False) -> tuple[Trace | None, bool]:
        """The draws of an unfinished run, cut to one length, and whether they are past warm-up."""
        kept = [join(chain.kept) for chain in self.chains if chain.kept]
        if kept and drop_laggards:  # keep the finished chains, or else as many draws as can be
            sizes, full = list(map(length, kept)), self._goal - self.skip
            least = max(sizes, key=lambda n: (n >= full, n * sum(size >= n for size in sizes)))
            kept = [batch for batch in kept if length(batch) >= least]
        batches = kept or [chain.discarded for chain in self.chains if chain.discarded is not None]
        if not batches:
            return None, False
        span = slice(min(map(length, batches)))
        return Trace(self.sampler.columns, [cut(batch, span) for batch in batches]), bool(kept)

    def _hindmost(self) -> ChainRun | None:
        chain = min(self.chains, key=lambda chain: chain.made)
        return chain if chain.made < self._goal else None

    def _size(self, chain: ChainRun, seconds: float) -> int:
        """How many draws the chain should make in its next stretch."""
        sampler, size = self.sampler, 1
        if self._longest:
            size = min(GROWTH * self._longest, int(seconds / self._seconds_per_draw))
        elif sampler.independent and sampler.releases_gil:
            size = FIRST_UPDATES // (sampler.updates_per_draw + len(sampler.columns))
        return max(1, min(size, self._goal - chain.made))

    def _record(self, chain: ChainRun, stretch: Stretch) -> None:
        draws = length(stretch.batch)
        if self.capacity is None:
            self._limit_memory(bytes_per_draw(stretch.batch))
        chain.record(stretch.batch, self.skip)
        if 2 * draws >= self._longest or stretch.seconds > TINY:  # short ones are mostly overhead
            self._seconds_per_draw = max(stretch.seconds / draws, 1e-9)
        self._longest = max(self._longest, draws)
        self._spent += stretch.seconds
        self._overhead = stretch.overhead
        self.progress.show(sum(c.made for c in self.chains), self._goal * len(self.chains))

    def _limit_memory(self, size: int) -> None:
        self.capacity = MAX_BYTES // (size * len(self.chains))
        if self.capacity < max(self.required, 1):
            raise LimitExceeded(
                f"{len(self.chains)} chains of {max(self.required, 1):,} draws, at {size:,} bytes "
                f"a draw, are past the limit of {MAX_BYTES:,} bytes. Ask for at most "
                f"{self.capacity:,} draws, or report fewer models."
            )
        self._goal = min(self._goal, self.skip + self.capacity)

    def _advance_inline(self, chain: ChainRun) -> None:
        """Make one stretch here, then see whether the rest deserves an executor."""
        compiled = self.sampler.releases_gil
        draws = self._size(chain, TINY if compiled else STRETCH)
        ahead = self._seconds_per_draw * sum(self._goal - c.made for c in self.chains)
        workers = min(len(self.chains), cores())
        if compiled and self._spent > TINY and ahead > THREADED:
            self.executor = threads = ThreadPoolExecutor(workers, "ppl-chain")
            self.callback(threads.shutdown, wait=False, cancel_futures=True)
            return
        is_long = self._spent > 2 * STRETCH and self._spent + ahead > self._long
        if self._trial is None and is_long and workers > 1 and not compiled:
            self._trial = _Trial(chain, draws, workers)
            self._record(chain, self._trial.local)
        else:
            self._record(chain, chain.walker.advance(draws))
        if self._trial is not None:
            self.executor = self._trial.proven_executor()

    def _advance_on(self, executor: Executor) -> None:
        running: dict[Future[Any], ChainRun] = {}
        idle = self.chains
        try:
            while True:
                remote = max(REMOTE_STRETCH, OVERHEADS * self._overhead)
                seconds = STRETCH if shares_memory(executor) else remote
                for chain in idle:
                    if chain.made < self._goal:
                        running[chain.start(executor, self._size(chain, seconds))] = chain
                if not running:
                    return
                done = wait(running, 2 * STRETCH, FIRST_COMPLETED).done  # Ctrl-C needs the timeout
                idle = [running[future] for future in done]
                for future in sorted(done, key=lambda f: f.cancelled() or bool(f.exception())):
                    chain = running.pop(future)
                    self._record(chain, chain.finish(future))
        finally:
            for future in running:
                future.cancel()


class _Trial:
    """One stretch made both here and on a local process, while the run goes on here.

    Chains move to processes only if the two agree, since a copy of a model may differ from it.
    """

    def __init__(self, chain: ChainRun, draws: int, workers: int) -> None:
        self._copy = ChainRun(chain.walker)
        self._future: Future[Any] | None = None
        try:
            self._executor = local_processes(workers)
            self._future = self._copy.start(self._executor, draws)
        except ModelError, OSError, AssertionError:  # no pickle, or no child processes allowed
            pass
        self.local = chain.walker.advance(draws)

    def proven_executor(self) -> Executor | None:
        """The pool of processes, once it has made the same draws."""
        if self._future is None or not self._future.done():
            return None
        future, self._future = self._future, None
        try:
            remote = self._copy.finish(future).batch
        except Exception:  # whatever fails only on a worker is a reason to stay here
            return None
        columns = self._copy.walker.sampler.columns
        here, there = (Trace(columns, [batch]) for batch in (self.local.batch, remote))
        return self._executor if same_values(here, there, columns) else None
