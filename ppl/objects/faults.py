"""Tells a model's own error from an overflow, which only rejects a proposal."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.errors import LimitExceeded, ModelError
from ppl.model.multivariate import MultivariateNormal
from ppl.model.operators import Op
from ppl.objects.nodes import Fault, Node
from ppl.structure.callables import failure

SEARCH = 32  # the nodes that are searched for the source of an overflow
_SHRINKS = ("exp", "exp2", "power", "square", "expit")


def fault_of(node: Node, error: Exception, parents: Sequence[Node] | None = None) -> Fault:
    """The fault of a node whose evaluation raised `error`."""
    parents = node.parents if parents is None else parents
    if isinstance(error, RecursionError):
        error = LimitExceeded(f"A function on {node.model.label} calls itself without end.")
    values = [node.value] if node.facts and _in_evidence(error) else [p.value for p in parents]
    named = failure(node.model, values, error)
    numerical = isinstance(error, OverflowError | FloatingPointError | np.linalg.LinAlgError)
    if isinstance(node.model, MultivariateNormal) and isinstance(error, ModelError):
        numerical = "definite" in str(error) and not node.model.args[1].fixed
    return Fault(named, numerical or _is_extreme(parents))


def _in_evidence(error: Exception) -> bool:
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code.co_name != "weigh":
        trace = trace.tb_next
    return trace is not None


def _is_extreme(parents: Sequence[Node]) -> bool:
    """Whether a number that leads here has left the range of floating point."""
    pending = [parent for parent in parents if parent.children is not None]
    for node in pending:
        if _overflowed(
            node.value, isinstance(node.model, Op) and node.f.__name__ in _SHRINKS, node
        ):
            return True
        if not node.is_random and len(pending) < SEARCH:
            pending += [parent for parent in node.parents if parent.children is not None]
    return False


def _overflowed(value: Any, shrinks: bool, node: Node) -> bool:
    if not isinstance(value, float | np.ndarray) or np.asarray(value).dtype.kind != "f":
        return False
    size = np.abs(value)
    if isinstance(node.model, Op) and not any(p.model.continuous for p in node.parents):
        shrinks = shrinks and node.f.__name__ != "power"
    tiny = (size < 1e-150) & ((size > 0) | shrinks)
    return bool(np.any(tiny | ((size > 1e150) & (not _divides_by_zero(node)))))


def _divides_by_zero(node: Node) -> bool:
    name = getattr(node.f, "__name__", "")
    return name in ("log", "divide") and bool(np.any(node.parents[-1].value == 0))
