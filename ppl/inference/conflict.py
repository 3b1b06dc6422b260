"""Why evidence is impossible: a set of facts that conflict, from which none can be dropped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from ppl.errors import ImpossibleEvidence, ModelError, SearchExhausted, Unsupported
from ppl.model.chain import Scoped
from ppl.model.core import Model
from ppl.model.evidence import CONDITION, Fact
from ppl.model.operators import Eq
from ppl.structure.problem import Problem

# The checks of one search may lower this many models between them, or make this many checks.
CHECKED_MODELS, LEAST_CHECKS = 300_000, 8
CELLS_PER_MODEL = 1_000  # the cells of a search that take as long as lowering one model
ZERO = "The evidence has probability zero."
EQUALITY = (
    "tests a continuous value for equality, which has probability zero: "
    "write `m.condition(value)` to observe it by its density."
)
SHOWN_FACTS = 12


@contextmanager
def naming_conflict(problem: Problem) -> Iterator[None]:
    """Give any `ImpossibleEvidence` raised inside a smallest conflict, and a message with it.

    A `SearchExhausted` becomes one too, if the evidence can be proved impossible.
    """
    try:
        yield
    except ImpossibleEvidence as error:
        if error.conflict:
            raise
        raise explained(problem, error) from None
    except SearchExhausted as error:
        if is_impossible(problem):
            raise explained(problem, ImpossibleEvidence(ZERO)) from None
        if (test := _continuous_equality(problem)) is not None:
            error.args = (f"{error} {test.label} {EQUALITY}",)
        raise


def _continuous_equality(problem: Problem) -> Model[Any] | None:
    """An `==` on a continuous value, also one inside a traced predicate or program."""
    tests = (model for model in problem.graph.domains if isinstance(model, Eq))
    return next((test for test in tests if any(arg.continuous for arg in test.args)), None)


def is_impossible(problem: Problem) -> bool:
    """Whether the finite part of a problem proves that its evidence has probability zero."""
    return bool(_Checks(problem).check(problem))


class _Checks:
    """Tries subsets of a problem's evidence, within a budget."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.report: tuple[Model[Any], ...] = ()
        self.work = self.count = 0
        self.decided = True  # every check so far had an answer

    def impossible(self, facts: list[Fact]) -> bool:
        verdict = None
        if self.work <= CHECKED_MODELS or self.count < LEAST_CHECKS:
            smaller = self.problem.part(self.report, facts)
            self.work, self.count = self.work + len(smaller.models), self.count + 1
            verdict = self.check(smaller)
        self.decided &= verdict is not None
        return bool(verdict)

    def check(self, problem: Problem) -> bool | None:
        """None where the compiled engine cannot tell."""
        from ppl.compiler.lower import lower
        from ppl.inference.finite.outline import outline
        from ppl.inference.finite.support import Starts, settle
        from ppl.kernels.stream import new_stream

        graph = starts = None
        try:
            with suppress(Unsupported):
                graph = lower(problem).graph
            starts = Starts(settle(graph or outline(problem)))
            starts.find(new_stream(np.random.default_rng(0)))
        except ImpossibleEvidence:
            return True
        except ModelError:
            return None
        finally:
            self.work += starts.effort // CELLS_PER_MODEL if starts else 0
        return False if graph else None


def conflict(problem: Problem) -> tuple[list[Fact], bool]:
    """Facts of an impossible problem that conflict, and whether each is known to be needed.

    There are none if the evidence inside Chains and programs is impossible by itself.
    """
    checks = _Checks(problem)
    if any(isinstance(model, Scoped) and model.evidence for model in problem.models):
        checks.report = problem.report  # these may be what makes that evidence count
        if checks.impossible([]):
            return [], True
    conditions_first = sorted(problem.evidence, key=lambda fact: fact.kind != CONDITION)
    found = set(quick_explain(conditions_first, checks.impossible))
    return [fact for fact in problem.evidence if fact in found], checks.decided


def quick_explain(facts: list[Fact], impossible: Callable[[list[Fact]], bool]) -> list[Fact]:
    """Junker's QuickXplain: drop runs of facts, the last first, halving a run that is needed."""
    needed: list[Fact] = []
    runs = [(0, len(facts))] if facts else []
    while runs:
        start, end = runs.pop()
        rest = facts[:start] + needed
        if rest and impossible(rest):
            continue
        if end - start == 1:
            needed.append(facts[start])
        else:
            runs += [(start, (start + end) // 2), ((start + end) // 2, end)]
    return needed


def explained(problem: Problem, error: ImpossibleEvidence) -> ImpossibleEvidence:
    """The error for a problem that is known to be impossible."""
    facts, complete = conflict(problem)
    if not facts:
        return error
    causes = set(problem.part([], facts).models) if problem.interventions else set()
    facts += [fact for fact in problem.interventions if fact.model in causes]
    lines = [
        f"  {f.describe(_label(problem, f.model))}  [{f.handle.origin}]"
        for f in facts[:SHOWN_FACTS]
    ]
    if len(facts) > SHOWN_FACTS:
        lines.append(f"  and {len(facts) - SHOWN_FACTS:,} more, in the error's `conflict`")
    opening = "This can never hold:" if len(facts) == 1 else "These cannot all hold:"
    advice = "Remove or change it." if len(facts) == 1 else "Remove or change one of them."
    if len(facts) > 1 and not complete:
        advice = "Fewer of them may conflict too. Remove or change some of them."
    message = "\n".join([f"{ZERO} {opening}", *lines, advice])
    return ImpossibleEvidence(message, [fact.handle for fact in facts])


def _label(problem: Problem, model: Model[Any]) -> str:
    """A name, or else the model as written: the fact's own line is shown beside it."""
    label = problem.label(model)
    return label if model.name or label != model.label else repr(model)
