"""Tells a model's own error from an overflow, which only rejects a proposal."""

from collections.abc import Sequence

import numpy as np

from ppl.errors import LimitExceeded, ModelError, Unsupported
from ppl.model.multivariate import MultivariateNormal
from ppl.model.operators import Op
from ppl.model.values import kind_of
from ppl.objects.nodes import Fault, Node
from ppl.structure.callables import failure

SEARCH = 32  # the nodes that are searched for the source of an overflow
HUGE = 1e150
_SHRINKS = ("exp", "exp2", "power", "square", "expit")


def fault_of(node: Node, error: Exception) -> Fault:
    """The fault of a node whose evaluation raised `error`."""
    parents = node.parents
    if isinstance(error, Unsupported | LimitExceeded):
        return Fault(error)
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
        if kind_of(node.value) == "real" and _overflowed(node):
            return True
        if not node.is_random and len(pending) < SEARCH:
            pending += [parent for parent in node.parents if parent.children is not None]
    return False


def _overflowed(node: Node) -> bool:
    """Exact zeros and infinities that come from a zero are the model's own."""
    size, name = np.abs(node.value), getattr(node.f, "__name__", "")
    from_zero = isinstance(node.model, Op) and any(np.any(p.value == 0) for p in node.parents)
    if name in ("log", "divide") and from_zero:
        return False
    underflows = name in _SHRINKS and not from_zero
    return bool(np.any((size > HUGE) | ((size < 1 / HUGE) & ((size > 0) | underflows))))
