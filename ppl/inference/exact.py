"""`exact`: variable elimination on finite models, and their most probable state."""

import math
from typing import Any

import numpy as np

from ppl.errors import LimitExceeded, ModelError, Unsupported
from ppl.inference.asking import restarting
from ppl.inference.conflict import naming_conflict
from ppl.inference.finite import reuse
from ppl.inference.finite.answers import Answers
from ppl.inference.latents import with_latents
from ppl.inference.outcomes import Outcomes
from ppl.inference.posterior import Key, Posterior
from ppl.inference.sampler import PlanStep
from ppl.inference.trace import NUMBERS, Trace, equality_key
from ppl.inference.verdict import Verdict
from ppl.model.compose import Apply
from ppl.model.conditions import Condition, is_predicate
from ppl.model.core import Model
from ppl.model.knobs import pinned_knobs
from ppl.model.values import plain
from ppl.structure.problem import Problem

MAX_CELLS = 2**26  # in all the tables of one elimination
SMALL_JOINT = 2**12  # an array with more entries in its joint values is summarised by entry
CHAINS, DRAWS, CHECKED_DRAWS = 4, 1000, 8


def exact(*models: Any, evidence: str | None = None, **named: Any) -> ExactPosterior:
    """The exact posterior of finite models, given by position, by keyword or inside objects.

    The cost is worked out first. If it is too high, or a model is not finite, the error comes at
    once. `evidence="all"` takes all the evidence in the universe.

    >>> a, b = ppl.Flip(0.5), ppl.Flip(0.5)
    >>> _ = (a | b).condition(True)
    >>> post = ppl.exact(a, b)
    >>> round(post.prob(a), 6), round(post.prob(a & b), 6), round(post.log_evidence, 6)
    (0.666667, 0.333333, -0.287682)
    """
    problem = reuse.recognised(models, named) if evidence is None else None
    return solve(problem or Problem.of(models, named, evidence=evidence))


def solve(problem: Problem, budget: float = MAX_CELLS) -> ExactPosterior:
    """A problem's exact posterior. Raises `Unsupported`, or `LimitExceeded` past `budget` cells."""

    def run(problem: Problem) -> ExactPosterior:
        with naming_conflict(problem):
            answers = reuse.answered(problem, budget)
            if problem.graph.stand_ins:  # reading draws checks the traces against their functions
                answers.trace(CHAINS, CHECKED_DRAWS)
            return ExactPosterior(answers)

    return restarting(run, problem)


def best_state(problem: Problem, budget: float = MAX_CELLS) -> Posterior:
    """A finite problem's joint mode, as one draw. It raises as `solve` does."""
    with naming_conflict(problem):
        answers = Answers(problem, budget)
        trace = answers.best()
    plan = _plan("max-product", answers)
    return Posterior(problem, trace, plan, verdict=Verdict(True, "the exact mode"))


def _plan(method: str, answers: Answers) -> list[PlanStep]:
    count = len(answers.solution.base)
    part = f"{count:,} finite variable{'s' * (count != 1)}"
    reason = f"variable elimination takes {answers.solution.plan.cost:,} cells"
    return [PlanStep(method, "compiled", part, reason)]


class ExactPosterior(Posterior):
    """A posterior whose figures come from tables. Its draws are independent, and made on demand.

    It answers for any finite model, reported or not, under the evidence that it lists.

    >>> dice = [ppl.DiscreteUniform(1, 4) for _ in range(2)]
    >>> ppl.exact(dice).prob(dice[0] == dice[1])
    0.25
    """

    exact = True

    def __init__(self, answers: Answers) -> None:
        self._answers = self._latest = answers
        super().__init__(
            answers.problem,
            self._draw,
            _plan("exact", answers),
            log_evidence=answers.solution.log_evidence,
            log_evidence_error=0.0,
            independent=True,
            verdict=Verdict(True, "exact"),
        )

    def outcomes(self, model: Model[Any]) -> Outcomes:
        """A model's values and their probabilities; by entry, for an array with very many."""
        answers = self._answering(model)
        whole = answers.whole(model, SMALL_JOINT) if answers.program.columns[model].shape else None
        return whole or answers.by_entry(model)

    def prob(self, model: Key, value: Any = True) -> Any:
        model = self.find(model)
        shares = self._answers.frequencies(model)
        if shares and type(value) is type(next(iter(shares))) and value in shares:
            return shares[value]
        answers = self._answering(model)
        shape = answers.program.columns[model].shape
        if not shape or isinstance(value, NUMBERS):
            found = self.outcomes(model) if shape else answers.by_entry(model)
        elif (joint := answers.whole(model)) is not None:
            found = joint
        elif isinstance(value, Condition) or is_predicate(value):
            return self.prob(Apply(model, value))
        else:
            return self.prob((model == np.asarray(value)).sum(), math.prod(shape))
        return plain(found.prob(value, self.problem.label(model)))

    def frequencies(self, model: Key) -> dict[Any, float]:
        model = self.find(model)
        if shares := self._answers.frequencies(model):
            return shares
        answers = self._answering(model)
        if not answers.program.columns[model].shape:
            return super().frequencies(model)
        found = answers.whole(model)
        if found is None:
            raise LimitExceeded(
                f"{self.problem.label(model)} has too many joint values to list. Ask for one "
                "entry, or use `prob`, `mean` or `draws`."
            )
        merged = found.merged()
        keys = map(equality_key, merged.items())
        return dict(zip(keys, np.asarray(merged.weights).tolist(), strict=True))

    def _answering(self, model: Model[Any]) -> Answers:
        """An elimination that reports a model. Of those made later, the latest is kept."""
        if model in self._answers.program.columns:
            return self._answers
        if model not in self._latest.program.columns:
            wider = self.problem.reporting([model])
            self._latest = self._again(wider.part([model], wider.evidence))
        return self._latest

    def _again(self, problem: Problem) -> Answers:
        with pinned_knobs(self._made.knobs):
            answers = Answers(problem, self._answers.budget)
        before, now = self._answers.solution.log_evidence, answers.solution.log_evidence
        if not math.isclose(before, now, rel_tol=1e-9, abs_tol=1e-9):
            raise Unsupported(
                f"{problem.label(problem.report[-1])} brings evidence that this result did not "
                "use, or a function has changed since. Run ppl.exact again, and report it."
            )
        return answers

    def _draw(self) -> Trace:
        try:
            answers = self._again(with_latents(self.problem))
        except ModelError:  # `predict` then says which model it lacks
            answers = self._answers
        return answers.trace(CHAINS, DRAWS)
