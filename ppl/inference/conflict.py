"""Why evidence is impossible: a smallest set of facts that conflict."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from ppl.errors import ImpossibleEvidence, ModelError, SearchExhausted, Unsupported
from ppl.inference.smallest import Spent, quick_explain, smallest
from ppl.model.chain import Scoped
from ppl.model.core import Model
from ppl.model.evidence import CONDITION, Fact
from ppl.model.operators import Eq
from ppl.structure.problem import Problem

if TYPE_CHECKING:
    from ppl.inference.finite.subsets import Verdict

# Work is counted in the cells that a search looks at. It is limited in finding a set from which
# nothing can be dropped, unless that takes few checks, and again in looking for a smaller one.
REDUCING_CELLS, LEAST_CHECKS, MINIMISING_CELLS = 300_000_000, 8, 40_000_000
CELLS_PER_MODEL, MODELS_PER_LOWERING = 1_000, 50  # what lowering costs
ZERO = "The evidence has probability zero."
EQUALITY = (
    "tests a continuous value for equality, which has probability zero: "
    "write `m.condition(value)` to observe it by its density."
)
SHOWN_FACTS = 12


class Conflict(NamedTuple):
    """Facts that cannot all hold, and what is known about the size of that set."""

    facts: list[Fact]
    irreducible: bool  # none can be dropped
    least: bool  # no other set is smaller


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
    return bool(_examined(problem)[0])


def _examined(problem: Problem) -> Verdict:
    from ppl.compiler.lower import lower
    from ppl.inference.finite.outline import outline
    from ppl.inference.finite.subsets import examine

    graph, work = None, CELLS_PER_MODEL * (len(problem.models) + MODELS_PER_LOWERING)
    try:
        with suppress(Unsupported):
            graph = lower(problem).graph
        impossible, more = examine(graph or outline(problem))
    except ImpossibleEvidence:
        return True, work
    except ModelError:
        return None, work
    return impossible if graph else impossible or None, work + more


class _Search:
    """Looks for a smallest conflict, within a budget, by a check of any subset of the facts."""

    def __init__(self, check: Callable[[list[Fact]], Verdict]) -> None:
        self.check = check
        self.work = self.count = 0
        self.decided = True  # every check so far had an answer

    def run(self, facts: list[Fact]) -> Conflict:
        facts = sorted(facts, key=lambda fact: fact.kind != CONDITION)
        found = quick_explain(facts, self._while_reducing)
        irreducible, self.work = self.decided, 0
        if len(found) == 1:
            return Conflict(found, True, True)
        found, least = smallest(facts, found, self._while_minimising)
        return Conflict(found, irreducible, least and self.decided)

    def _impossible(self, facts: list[Fact]) -> bool:
        impossible, work = self.check(facts)
        self.work, self.count = self.work + work, self.count + 1
        self.decided &= impossible is not None
        return bool(impossible)

    def _while_reducing(self, facts: list[Fact]) -> bool:
        if self.work <= REDUCING_CELLS or self.count < LEAST_CHECKS:
            return self._impossible(facts)
        self.decided = False
        return False

    def _while_minimising(self, facts: list[Fact]) -> bool:
        if self.work > MINIMISING_CELLS:
            raise Spent
        return self._impossible(facts)


def conflict(problem: Problem) -> Conflict:
    """A smallest conflict of an impossible problem.

    It is empty if the evidence inside Chains and programs is impossible by itself.
    """
    scoped = any(isinstance(model, Scoped) and model.evidence for model in problem.models)
    report = problem.report if scoped else ()  # these may be what makes that evidence count

    def check(facts: list[Fact]) -> Verdict:
        return _examined(problem.part(report, facts))

    if not problem.evidence or (scoped and check([])[0]):
        return Conflict([], True, True)
    found = _among_tables(problem.part(report, problem.evidence))
    # That search takes the other evidence as given, so what it finds may not conflict alone.
    if found is not None and check(found.facts)[0]:
        return found
    return _Search(check).run(list(problem.evidence))


def _among_tables(problem: Problem) -> Conflict | None:
    from ppl.inference.finite.subsets import Subsets

    try:
        subsets = Subsets(problem)
    except ModelError:
        return None
    return _Search(subsets.check).run(subsets.facts) if subsets.facts else None


def explained(problem: Problem, error: ImpossibleEvidence) -> ImpossibleEvidence:
    """The error for a problem that is known to be impossible."""
    found = conflict(problem)
    if not found.facts:
        return error
    facts = sorted(found.facts, key=lambda fact: fact.handle.serial)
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
    if not found.irreducible:
        advice = "Fewer of them may conflict too. Remove or change some of them."
    elif not found.least:
        advice = f"Each is needed, but a bounded search left open if others are fewer. {advice}"
    message = "\n".join([f"{ZERO} {opening}", *lines, advice])
    return ImpossibleEvidence(message, [fact.handle for fact in facts])


def _label(problem: Problem, model: Model[Any]) -> str:
    """A name, or else the model as written: the fact's own line is shown beside it."""
    label = problem.label(model)
    return label if model.name or label != model.label else repr(model)
