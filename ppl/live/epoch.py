"""An epoch: inference under one set of evidence, knobs and settings. No draw outlives its epoch."""

import math
import time
from collections.abc import Hashable
from typing import Any, NamedTuple

from ppl.inference import planner
from ppl.inference.conflict import naming_conflict
from ppl.inference.latents import with_latents
from ppl.inference.posterior import Posterior
from ppl.inference.sampler import Sampler
from ppl.inference.schedule import MAX_RETUNES
from ppl.inference.seeds import chain_generators
from ppl.inference.trace import Trace, cut
from ppl.inference.verdict import Verdict
from ppl.live.marginal import Floats
from ppl.live.methods import Settings, solve
from ppl.live.record import Record
from ppl.model.core import Model
from ppl.model.universe import Universe
from ppl.structure.problem import Problem

MAX_WARMUP_KEPT = 512  # draws a chain
MAX_OBJECT_WARMUP = 200  # draws a chain, since someone is waiting on the slow engine
MAX_BATCH_CELLS = 2**20  # in one call to `advance`
GROWTH = 8  # a batch has at most this many times the draws of the one before it
AMORTISED = 4  # a batch may last this many times the quickest one, which may be all fixed cost
MAX_OVERRUN = 0.08  # seconds that a batch may last for that reason


class Draws(NamedTuple):
    """An epoch's draws at one moment. Counts are for each chain, and take in thinned draws."""

    posterior: Posterior  # during the warm-up, a glimpse from its later half
    warm: Trace | None = None
    warm_made: int = 0
    warm_stride: int = 1
    made: int = 0
    stride: int = 1

    @property
    def warming(self) -> bool:
        return self.warm is not None and not self.made


class Review(NamedTuple):
    """The verdict on some draws, and the ESS of the mean of each shown model's entries."""

    draws: Draws
    verdict: Verdict
    ess: dict[Model[Any], Floats]


class Epoch:
    """The sampling thread prepares and advances it. Others read `draws`, which never mutates."""

    def __init__(
        self,
        number: int,
        text: str,
        settings: Settings,
        previous: list[Any],
        gesture: Hashable = None,
    ) -> None:
        self.gesture = gesture  # shared by the epochs of one drag of a knob
        self.number, self.text, self.settings = number, text, settings
        self.began = time.monotonic()
        self.problem: Problem | None = None
        self.version = -1  # of the evidence, when it was last compared with `problem`
        self.turns = Universe.knob_turns
        self.sampler: Sampler[Any] | None = None
        self.states = previous
        self.latest: Draws | None = None
        self.review: Review | None = None
        self.exact: Posterior | None = None
        self.error: Exception | None = None
        self.ending: str | None = None  # "converged", or why the run gave up
        self.insisted = False  # the user has asked for more draws than that
        self.seconds = 0.0  # spent sampling
        self.warmup = self.retunes = 0
        self._cost, self._size = 1.0, 1  # seconds for one draw of all chains; the last batch
        self._quickest = math.inf  # seconds for one batch of all chains

    @property
    def draws(self) -> Draws | None:
        """The newest draws, or once the run has ended itself, the ones that were judged."""
        return self.review.draws if self.ending and self.review else self.latest

    def prepare(self, problem: Problem) -> None:
        """Start the chains, or run a method that has none.

        Every other chain starts from where it was. The rest start afresh, so that R-hat can see.
        """
        self.problem = problem = with_latents(problem)
        with naming_conflict(problem):
            if not self.settings.has_chains:
                self.latest = Draws(solve(problem, self.settings))
                return
            sampler = planner.plan(problem, self.settings.method, **self.settings.options)
            sampler.hasten()
            most = sampler.warmup if sampler.releases_gil else MAX_OBJECT_WARMUP
            self.warmup = min(sampler.warmup, most)
            generators = chain_generators(self.settings.seed, self.settings.chains)
            hints = {i: state for i, state in enumerate(self.states) if i % 2}
            self.states = [
                sampler.init(rng, self.warmup, hints.get(i)) for i, rng in enumerate(generators)
            ]
        self.sampler = sampler
        self._clear()

    def advance(self, draws: float, seconds: float, hurry: bool = False) -> None:
        """Make so many draws in each chain, or as many as fit in `seconds`.

        With `hurry`, warm-up draws do not count towards `draws`.
        """
        assert self.sampler is not None
        deadline = time.perf_counter() + seconds
        most = max(MAX_BATCH_CELLS // (len(self.sampler.columns) + 1), 1)
        while draws > 0 and self.turns == Universe.knob_turns:
            began = time.perf_counter()
            warmup = self.warmup - self._warm.made
            wanted = draws if warmup <= 0 else warmup if hurry else min(draws, warmup)
            room = max(deadline - began, min(AMORTISED * self._quickest, MAX_OVERRUN))
            size = max(1, int(min(wanted, room / self._cost, GROWTH * self._size, most)))
            batches = [self.sampler.advance(state, size) for state in self.states]
            if self.turns != Universe.knob_turns:  # a function may have read the new value
                return
            (self._warm if warmup > 0 else self._kept).add(batches)
            draws -= 0 if hurry and warmup > 0 else size
            now = time.perf_counter()
            self._cost, self._size = (now - began) / size, max(size, self._size)
            self._quickest = min(self._quickest, now - began)
            if self._warm.made + self._kept.made == 1:  # its cost was mostly that of starting
                deadline = now + seconds
            elif now + self._cost > deadline:
                break
        self._gather()

    def retune(self) -> None:
        """Warm up again more carefully, if the sampler thinks that this will help."""
        assert self.sampler is not None
        if self.sampler.retune(self.states):
            self.retunes += 1
            self._clear()
            self.advance(1, 0)
            self.review = None
        else:
            self.retunes = MAX_RETUNES

    def _clear(self) -> None:
        assert self.sampler is not None
        self._warm = Record(self.sampler.columns, MAX_WARMUP_KEPT)
        self._kept = Record(self.sampler.columns)
        self._size = 1

    def _gather(self) -> None:
        assert self.sampler is not None and self.problem is not None
        warm, kept = self._warm, self._kept
        if kept.trace is not None:
            trace = kept.trace
        elif warm.trace is not None:
            later = slice(warm.trace.draws // 2, None)
            trace = Trace(warm.trace.columns, [cut(batch, later) for batch in warm.trace.batches])
        else:
            return
        independent = self.sampler.independent
        posterior = Posterior(self.problem, trace, self.sampler.plan, independent=independent)
        self.latest = Draws(posterior, warm.trace, warm.made, warm.stride, kept.made, kept.stride)
