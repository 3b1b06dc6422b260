"""`Run`: inference that goes on in the background, and follows edits."""

import math
import secrets
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from ppl.errors import BadType, BadValue, LimitExceeded, Restart
from ppl.inference.posterior import Posterior
from ppl.inference.schedule import MAX_DRAWS, MAX_RETUNES
from ppl.live.catalogue import Catalogue
from ppl.live.edits import Editor
from ppl.live.epoch import Epoch, Review
from ppl.live.methods import LIVE, Settings, check_positive
from ppl.live.pace import FIRST_DRAWS, Pacer
from ppl.live.reviewer import Reviewer
from ppl.live.steps import Stepper
from ppl.live.worker import Relay
from ppl.model.universe import Universe, entered
from ppl.structure.problem import Problem

ENOUGH_DRAWS, ENOUGH_SECONDS = 2500, 3.0  # a converged run goes on to the nearer of these
MAX_SECONDS = 120.0  # of sampling, after which a run that has not converged pauses
MAX_RESTARTS = 20  # for lazy evidence and traces that turn out wrong, in a row
APART = 1.05  # an R-hat at which a compiled sampler is asked to tune itself again


class Run:
    """Samples on daemon threads until it converges, and starts a new epoch at every edit.

    `edit` changes evidence and knobs. Each of `listeners` is called, from any thread, whenever
    there is something new to show.

    >>> from ppl.live.run import Run
    >>> rain = ppl.Flip(0.3, name="rain")
    >>> wet = ppl.If(rain, ppl.Flip(0.9), ppl.Flip(0.1), name="wet")
    >>> run = Run([rain, wet], seed=1)
    >>> run.edit.observe(wet, True)
    >>> round(run.wait().prob(rain), 1)
    0.8
    """

    def __init__(
        self,
        models: Sequence[Any],
        named: Mapping[str, Any] | None = None,
        *,
        method: str = "auto",
        chains: int = 4,
        seed: int | None = None,
        step_size: float | None = None,
        speed: float | None = LIVE,
    ) -> None:
        seed = secrets.randbelow(10**6) if seed is None else seed
        self.settings = Settings(method, chains, seed, step_size)
        self.catalogue = Catalogue(models, named or {})
        if not self.catalogue.models:
            raise BadType("Pass at least one model to watch, as in `Workbench(rain)`.")
        self.listeners: list[Callable[[], None]] = []
        self.lock = threading.Condition()
        self.edit = Editor(self.catalogue, self._edited, self.lock)
        self.epoch = self.shown = Epoch(0, "", self.settings, [])  # `shown` is the last with draws
        self.before: Posterior | None = None  # the posterior before the last edit
        self.reviewer, self.stepper = Reviewer(self), Stepper()
        self.wanted = self.closed = False
        self.watched = True
        self._sampling = Relay("ppl-live-sample", self._turn)
        self._pacer = Pacer()
        self._waiting = self._steps = self._restarts = 0
        self._moves: list[bool] = []
        self._tracing = True
        self.pace(speed)

    # Controls

    @property
    def running(self) -> bool:
        """Whether draws are being made."""
        epoch = self.epoch
        active = self.wanted and (self.watched or self._waiting > 0)
        return active and not (self.closed or epoch.ending or epoch.error)

    def start(self) -> None:
        """Run until converged. A run that has already ended itself goes on until it is paused."""
        with self.lock:
            if self.epoch.error or (self.epoch.ending and not self.settings.has_chains):
                return self.reset()
            if self.epoch.ending:
                self.epoch.insisted, self.epoch.ending = True, None
            self.wanted = True
        self._stir()

    def pause(self) -> None:
        """Stop sampling, until `start` or the next edit."""
        self.wanted = False
        self._stir()

    def step(self) -> None:
        """Pause, and make one draw in each chain."""
        with self.lock:
            self._steps += 1
            self.epoch.ending = self.epoch.ending if self.epoch.sampler is None else None
        self.pause()

    def explain(self, risky: bool = False) -> None:
        """Pause, and have `stepper` tell a spare chain's next move, or its next that may fail."""
        self._moves.append(risky)
        self.pause()

    def reset(self) -> None:
        """Start again from the seed."""
        self._begin("reset", warm=False)

    def configure(self, **changes: Any) -> None:
        """Change the `method`, `chains`, `seed` or `step_size`, and start an epoch."""
        self.settings = replace(self.settings, **changes)
        words = (f"{k.replace('_', ' ')} {'tuned' if v is None else v}" for k, v in changes.items())
        self._begin(", ".join(words).removeprefix("method "), warm="seed" not in changes)

    def pace(self, speed: float | None) -> None:
        """Set the draws a second in each chain. None is as fast as can be."""
        if speed is not None:
            check_positive("speed", speed)
        self.speed = speed
        self._stir()

    def watch(self, watched: bool) -> None:
        """Say whether anyone is looking. A run that is not watched rests, unless it is awaited."""
        if watched != self.watched or (watched and self.stale):
            self.watched = watched
            self._stir()

    def close(self) -> None:
        """Stop for good. The evidence stays, since it is the model's."""
        self.closed = True
        self._sampling.stop()
        self.reviewer.worker.stop()
        self.announce()

    # Results

    @property
    def version(self) -> int:
        """A number that rises with every edit, wherever it is made."""
        return sum(universe.version for universe in self.edit.universes)

    @property
    def stale(self) -> bool:
        """Whether evidence or a knob has changed since the sampler last looked."""
        return self.epoch.version != self.version

    def wait(self, timeout: float | None = None) -> Posterior:
        """Run at full speed until converged or given up, and return the posterior."""
        self.epoch.insisted = False
        return self._await(lambda: bool(self.epoch.ending), timeout)

    @property
    def posterior(self) -> Posterior:
        """The draws so far under the present evidence. Where there are none, it waits for some."""

        def drawn() -> bool:
            return self.epoch.draws is not None and not self.epoch.draws.warming

        epoch, wanted = self.epoch, self.wanted
        posterior = self._await(drawn, None)
        if epoch is self.epoch and not wanted:
            self.pause()
        return posterior

    def _await(self, ready: Callable[[], bool], timeout: float | None) -> Posterior:
        def done() -> bool:
            return not self.stale and (self.epoch.error is not None or ready())

        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with self.lock:
            self._waiting += 1
            try:
                while not done():
                    if self.closed:
                        raise BadValue("This run was closed before it had such a result.")
                    if time.monotonic() > deadline:
                        raise TimeoutError(f"The run did not end within {timeout} seconds.")
                    self.wanted = self.wanted or not self.stale
                    self._sampling.wake(self.epoch)
                    self.lock.wait(0.05)
            finally:
                self._waiting -= 1
            if self.epoch.error:
                raise self.epoch.error
            assert self.epoch.draws is not None
            return self.epoch.draws.posterior

    # Epochs

    def inside(self) -> AbstractContextManager[None]:
        """Enter, on any thread, the universe in which this run was made."""
        return entered(self.edit.scope._replace(owner=None))

    def announce(self) -> None:
        """Tell those who listen or wait that something has changed."""
        with self.lock:
            self.lock.notify_all()
        for listener in self.listeners:
            listener()

    def judged(self, epoch: Epoch, review: Review) -> None:
        """Take the reviewer's verdict, and end the epoch if its work is done."""
        draws, verdict = review.draws, review.verdict
        with self.lock:
            if epoch.ending or epoch.latest is None or draws.made > epoch.latest.made:
                return
            epoch.review = review
            ample = draws.made >= ENOUGH_DRAWS or epoch.seconds >= ENOUGH_SECONDS
            if epoch.sampler is None:
                epoch.ending = "finished"
            elif epoch.insisted:
                return
            elif verdict.converged and ample:
                epoch.ending = "converged"
            elif draws.made >= MAX_DRAWS or epoch.seconds >= MAX_SECONDS:
                epoch.ending = "gave up"

    def _stir(self) -> None:
        with self.lock:
            if self.wanted or self._steps or self._moves or self.epoch.version >= 0:
                self._sampling.wake(self.epoch)
        self.announce()

    def _edited(self, text: str, gesture: Hashable) -> None:
        with self.lock:
            draws, self._restarts = self.shown.draws, 0
            continues = gesture is not None and gesture == self.epoch.gesture
            if draws and not draws.warming and not continues:
                self.before = draws.posterior
            self._begin(text, warm=True, gesture=gesture)

    def _begin(self, text: str, warm: bool, gesture: Hashable = None) -> None:
        with self.lock:
            previous = self.shown.states if warm else []
            self.epoch = Epoch(self.epoch.number + 1, text, self.settings, previous, gesture)
            self.wanted = True
        self._stir()

    # The sampling thread

    def _turn(self) -> float | None:
        with self.lock:  # so never in the middle of one of this run's own edits
            epoch, stale = self.epoch, self.stale
        if not (self.watched or self._waiting):
            return None
        try:
            with self._sampling.working_on(epoch), self.inside():
                rest = self._look(epoch) if stale else self._work(epoch)
        except Restart as restart:
            self._tracing &= restart.tracing is not False
            self._restarts += 1
            if self._restarts > MAX_RESTARTS:
                epoch.error = restart
            elif epoch is self.epoch:
                self._begin(epoch.text, warm=False)
            rest = 0.0
        except MemoryError as error:
            epoch.error, rest = LimitExceeded(f"{error}. Make the model smaller."), 0.0
        except Exception as error:
            epoch.error, rest = error, 0.0
        if epoch.latest is not None and epoch is self.epoch:
            self.shown = epoch
        self.announce()
        self.reviewer.poke()
        return rest

    def _work(self, epoch: Epoch) -> float | None:
        if epoch.sampler is None or epoch.error:
            self._steps, self._moves = 0, []
            return None
        if self._moves:
            self.stepper.move(epoch, self.catalogue, self._moves.pop(0))
        elif self._steps:
            self._steps -= 1
            epoch.advance(1, 0)
        elif not self.running:
            return None
        elif self._needs_retuning(epoch):
            epoch.retune()
        else:
            return self._pacer.sample(epoch, None if self._waiting else self.speed)
        return 0.0

    def _look(self, epoch: Epoch) -> float | None:
        """Prepare a new epoch, or see whether an edit from elsewhere bears on this one."""
        version, turns, is_new = self.version, Universe.knob_turns, epoch.version < 0
        try:
            if is_new:
                epoch.version, epoch.turns = version, turns
                epoch.prepare(self._problem())
            elif epoch.error or turns != epoch.turns or not self._unchanged(epoch):
                self._outdated(epoch)
        finally:
            epoch.version = version
        return self._work(epoch) if is_new and epoch is self.epoch else 0.0

    def _outdated(self, epoch: Epoch) -> None:
        with self.lock:
            if epoch is self.epoch:  # or else the edit was this run's own, and has its epoch
                self._edited("an edit elsewhere", None)

    def _problem(self) -> Problem:
        problem = Problem.of((), self.catalogue.names)
        return problem if self._tracing else problem.refreshed(tracing=False)

    def _unchanged(self, epoch: Epoch) -> bool:
        try:
            old, new = epoch.problem, self._problem()
        except Exception:  # the new epoch will meet it again, and show it
            return False
        return bool(old and (old.evidence, old.interventions) == (new.evidence, new.interventions))

    def _needs_retuning(self, epoch: Epoch) -> bool:
        review = epoch.review
        if review is None or review.draws.made < 2 * FIRST_DRAWS or epoch.retunes >= MAX_RETUNES:
            return False
        is_compiled = epoch.sampler is not None and epoch.sampler.releases_gil
        return bool(review.verdict.divergences) or (is_compiled and review.verdict.rhat > APART)
