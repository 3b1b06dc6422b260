"""The record of one Metropolis-Hastings step, as plain data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ppl.model.conditions import Condition
from ppl.model.core import Model
from ppl.objects.change import Change
from ppl.objects.laws import NEVER
from ppl.objects.nodes import ACTIVE, LP, VALUE, Fault, Node, weigh
from ppl.objects.routes import Check, Route
from ppl.structure.draws import Batch


class _Inactive:
    def __repr__(self) -> str:
        return "inactive"


INACTIVE = _Inactive()  # in place of the value of a model that is not active


class StepRecord(NamedTuple):
    """`updated` has (model, old value, new value), and `passed` has (model, condition).

    `factors` has (what, model or None, log of the factor); their logs add up to `log_ratio`.
    `batch` is the state after the step, as one draw.
    """

    move: str
    proposed: tuple[Model[Any], ...]
    updated: tuple[tuple[Model[Any], Any, Any], ...]
    passed: tuple[tuple[Model[Any], Condition], ...]
    factors: tuple[tuple[str, Model[Any] | None, float], ...]
    log_ratio: float
    accepted: bool
    batch: Batch | None = None


def record(
    move: str, changes: Sequence[Change], passed: Sequence[Any], choice: float
) -> StepRecord:
    """Describe changes that are made and assessed, before they are committed or undone."""
    before: dict[Node, tuple[Any, ...]] = {}
    for change in reversed(changes):
        before |= change.saved
    before = {node: before[node] for change in changes for node in change.saved}
    shown = [
        n for n in before if not isinstance(n, Route | Check) and (n.active or before[n][ACTIVE])
    ]
    updated = [
        (
            node.model,
            _shown(before[node][ACTIVE], before[node][VALUE]),
            _shown(node.active, node.value),
        )
        for node in shown
    ]
    factors = [factor for node, old in before.items() for factor in _factors(node, old)]
    factors += [("proposal", n.model, t) for c in changes for n, t in c.proposal_terms() if t]
    if order := sum(change.order for change in changes):
        factors.append(("a point mass against a density", None, order * NEVER))
    if any(change.refused for change in changes) or choice == NEVER:
        if not any(factor[2] == NEVER for factor in factors):
            factors.append(("the move has no reverse", None, NEVER))
    elif choice:
        factors.append(("choice of move", None, choice))
    guided = [(n.model, n.guide.payload) for c in changes for n in c.drawn if n.guide]
    proposed = tuple(node.model for change in changes for node in change.wishes)
    logs = [factor[2] for factor in factors]
    log_ratio = NEVER if NEVER in logs else sum(logs, 0.0)
    conditions = tuple(dict([*guided, *passed]).items())
    return StepRecord(move, proposed, tuple(updated), conditions, tuple(factors), log_ratio, False)


def _shown(active: bool, value: Any) -> Any:
    return INACTIVE if not active else value.error if type(value) is Fault else value


def _factors(node: Node, before: tuple[Any, ...]) -> list[tuple[str, Model[Any] | None, float]]:
    total = node.lp - before[LP]
    if not node.is_random or node.fault:
        parts = {"evidence": total}
    elif node.pin:
        parts = {"likelihood": total}
    elif node.lp == NEVER:
        parts = {"evidence" if node.law.log_density(node.rand) > NEVER else "prior": total}
    else:
        evidence = weigh(node.facts, node.value) if node.active else 0.0
        evidence -= weigh(node.facts, before[VALUE]) if before[ACTIVE] else 0.0
        parts = {"prior": total - evidence, "evidence": evidence}
    return [(what, node.model, log) for what, log in parts.items() if log]
