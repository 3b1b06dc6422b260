"""Work beside the sampler: the verdict, and the answers that its draws are compared with."""

import time
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.errors import ModelError
from ppl.inference.diagnostics import MIN_DRAWS, ess_of_mean
from ppl.inference.posterior import Posterior
from ppl.inference.verdict import judge, numeric_cells
from ppl.live.epoch import Draws, Epoch, Review
from ppl.live.marginal import Floats, Marginal, leading
from ppl.live.worker import Worker
from ppl.model.core import Model
from ppl.structure.problem import Problem

if TYPE_CHECKING:
    from ppl.live.run import Run

HEAD_START = 0.06  # seconds that the first frame of an epoch has to itself
PERIOD = 0.4  # seconds between two verdicts, at the least
THRIFT = 4  # and at least this many times what the last one took
PRIOR_DRAWS = 4000
MAX_PRIOR_VALUES = 4_000_000  # draws times models
MAX_EXACT_MODELS = 10_000
EXACT_BUDGET = 2_000_000  # cells


class Reviewer:
    """Runs on a thread of its own, so that slow work never holds up a frame.

    Each kind of errand, such as a plot, has a further thread, so that none holds up another.
    """

    def __init__(self, run: Run) -> None:
        self.worker = Worker("ppl-live-review", self._turn)
        self._runners: dict[str, Worker] = {}
        self._errands: dict[str, Callable[[], None]] = {}
        self.priors: dict[Model[Any], Marginal | None] = {}
        self.trouble: Exception | None = None  # from a job that the run can do without
        self._run = run
        self._priors_for: Hashable = None
        self._solved = -1  # the last epoch for which an exact answer was sought
        self._due, self._for = 0.0, -1

    def poke(self) -> None:
        """See whether there is anything to do."""
        self.worker.wake()

    def ask(self, name: str, errand: Callable[[], None]) -> None:
        """Have a job done soon, in place of any of that name which has not begun."""
        self._errands[name] = errand
        if name not in self._runners:
            self._runners[name] = Worker(f"ppl-live-{name}", lambda: self._run_errand(name))
        self._runners[name].wake()

    @property
    def busy(self) -> bool:
        """Whether a verdict, a comparison or an errand is in hand."""
        return any(worker.busy for worker in [self.worker, *self._runners.values()])

    def _run_errand(self, name: str) -> float | None:
        errand = self._errands.pop(name, None)
        return None if errand is None or self._run.closed else self._do(errand)

    def _turn(self) -> float | None:
        run, now = self._run, time.monotonic()
        epoch = run.epoch
        if epoch.draws is not None and self._for != epoch.number:
            self._for, self._due = epoch.number, now + HEAD_START * bool(run.listeners)
        if epoch.draws is not None and not epoch.review and now < self._due:
            return self._due - now
        job = self._next(epoch, now)
        if job is None:
            return max(self._due - now, 0.001) if self._unjudged(epoch) else None
        return self._do(job)

    def _do(self, job: Callable[[], None]) -> float:
        run = self._run
        try:
            with run.inside():
                job()
        except Exception as error:
            self.trouble = error
        run.announce()
        return 0.0

    def _next(self, epoch: Epoch, now: float) -> Callable[[], None] | None:
        if epoch.draws is not None and not epoch.error:
            if self._run.listeners and self._solved != epoch.number:
                return lambda: self._solve(epoch)
            if self._run.listeners and self._lacking_priors(epoch):
                return lambda: self._draw_priors(epoch)
            if self._unjudged(epoch) and (now >= self._due or not self._run.running):
                return lambda: self._judge_or_fail(epoch)
        return None

    def _unjudged(self, epoch: Epoch) -> bool:
        draws, review = epoch.draws, epoch.review
        if draws is None or draws.warming or epoch.error:
            return False
        shown = self._run.catalogue.shown
        return not review or review.draws is not draws or any(m not in review.ess for m in shown)

    def _judge_or_fail(self, epoch: Epoch) -> None:
        try:
            self._judge(epoch)
        except Exception as error:  # with no verdict, the run could never end
            epoch.error = error

    def _judge(self, epoch: Epoch) -> None:
        draws, began = epoch.draws, time.thread_time()
        assert draws is not None
        posterior, last = draws.posterior, epoch.review
        if last and last.draws is draws:
            verdict = last.verdict
        elif last and epoch.sampler:
            facts = posterior.problem.names, posterior.problem.is_fixed, posterior.independent
            verdict = judge(posterior.trace, *facts, after=last.verdict)
        else:
            verdict = posterior.verdict
        review = Review(draws, verdict, {m: _ess(draws, m) for m in self._run.catalogue.shown})
        if epoch.ending:
            epoch.review = review
        self._run.judged(epoch, review)
        rest = THRIFT * (time.thread_time() - began) if last else 0  # the first one loads kernels
        self._due = time.monotonic() + max(PERIOD if self._run.listeners else 0.01, rest)

    def _solve(self, epoch: Epoch) -> None:
        """Find the exact answer, where that is cheap."""
        from ppl.inference.exact import solve

        self._solved, problem = epoch.number, epoch.problem
        assert problem is not None
        if epoch.settings.method == "exact" or len(problem.models) > MAX_EXACT_MODELS:
            return
        if any(model.continuous and not problem.is_fixed(model) for model in problem.report):
            return
        try:
            own = problem.refreshed()  # lowering adds to a graph, so it needs one of its own
            exact = solve(own, budget=EXACT_BUDGET)
        except ModelError:
            return
        if (own.evidence, own.interventions) == (problem.evidence, problem.interventions):
            epoch.exact = exact if not own.stale and epoch is self._run.epoch else None

    def _lacking_priors(self, epoch: Epoch) -> list[Model[Any]]:
        assert epoch.problem is not None
        valid = self._priors_for == (epoch.turns, epoch.problem.interventions)
        return [
            model for model in self._run.catalogue.shown if not valid or model not in self.priors
        ]

    def _draw_priors(self, epoch: Epoch) -> None:
        assert epoch.problem is not None
        models, key = self._lacking_priors(epoch), (epoch.turns, epoch.problem.interventions)
        known = self.priors if key == self._priors_for else {}
        self.priors, self._priors_for = known | dict.fromkeys(models), key
        found = _priors(models)
        if not found and len(models) > 1:  # one improper prior does not cost the others theirs
            found = {model: prior for one in models for model, prior in _priors([one]).items()}
        self.priors = self.priors | found


def _priors(models: list[Model[Any]]) -> dict[Model[Any], Marginal]:
    from ppl.inference.exact import solve
    from ppl.inference.forward import prior as draw_prior

    try:
        problem = Problem.of((), {f"m{i}": m for i, m in enumerate(models)}, evidence="none")
        try:
            prior: Posterior = solve(problem, budget=EXACT_BUDGET)
        except ModelError:
            size = sum(int(np.prod(model.shape or ())) for model in problem.models)
            prior = draw_prior(problem, max(100, min(PRIOR_DRAWS, MAX_PRIOR_VALUES // size)), 0)
        return {model: Marginal.of(prior, model) for model in models}
    except ModelError:  # the prior is improper, or a function fails where the evidence never goes
        return {}


def _ess(draws: Draws, model: Model[Any]) -> Floats:
    """The ESS of the mean of each entry, or of each of the commonest values."""
    posterior: Posterior = draws.posterior
    if posterior.exact:
        return np.array([np.inf])
    if not draws.made or posterior.independent:
        return np.array([posterior.effective_draws])
    if posterior.trace.draws < MIN_DRAWS:
        return np.array([1.0])
    cells = numeric_cells(leading(posterior.trace, model).values(model))
    return np.nan_to_num(ess_of_mean(np.nan_to_num(cells, posinf=0, neginf=0)), nan=1).clip(1)
