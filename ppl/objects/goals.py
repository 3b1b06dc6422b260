"""What an observation demands of one node: how that is passed down, and whether it is met."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.errors import Unsupported
from ppl.model import inverses
from ppl.model.conditions import Equals
from ppl.model.core import Model
from ppl.model.evidence import Fact
from ppl.model.operators import Ufunc
from ppl.model.values import SEQUENCES, kind_of, plain
from ppl.objects.nodes import Node, is_real
from ppl.objects.setup import may_have_density
from ppl.structure.observable import is_positive

if TYPE_CHECKING:
    from ppl.objects.update import Update

MISSES = 64  # different real values, none of them the observed one, that show a density


class Goal(NamedTuple):
    """A node, and what it must be. `exact` is false once the value has been solved for."""

    node: Node
    value: Any
    missing: Any = None
    log_jacobian: float = 0.0
    exact: bool = True


def as_numbers(value: Any) -> Any:
    """Data as floats. None if it is not made of numbers."""
    if type(value) is float:
        return value
    array = np.asarray(value) if kind_of(value) or may_have_density(value) else None
    return plain(array.astype(float)) if array is not None and kind_of(array) else None


def inverse(model: Ufunc, position: int, y: Any, missing: Any, known: list[Any]) -> Any:
    """What an argument must be, with its missing entries and the log Jacobian. None if nothing."""
    positive = is_positive(model.args[position])
    solved = None if y is None else inverses.solve(model.f, position, y, *known, positive=positive)
    if solved is None or np.shape(solved[0]) != np.shape(y):
        return None
    x, log_jacobian = solved
    if missing is None and not np.ndim(y):
        finite = math.isfinite(x) and math.isfinite(log_jacobian)
        return (float(x), None, float(log_jacobian)) if finite else None
    seen = True if missing is None else ~missing
    x, total = np.where(seen, x, 0.0), np.where(seen, log_jacobian + np.zeros(x.shape), 0.0).sum()
    return (x, missing, float(total)) if np.isfinite(x).all() and np.isfinite(total) else None


def parts_of(update: Update, goal: Goal) -> list[Goal]:
    """The goals for the arguments of a container."""
    args, value = goal.node.model.args, goal.value
    if not isinstance(value, SEQUENCES) or len(value) != len(args):
        return []
    parts, log_jacobian = [], goal.log_jacobian
    for at, arg in enumerate(args):
        missing = None if goal.missing is None or not goal.missing[at].any() else goal.missing[at]
        if missing is None or not missing.all():
            node = update.world.node_of(arg)
            share = log_jacobian if arg.continuous or at == len(args) - 1 else 0.0
            parts.append(Goal(node, plain(value[at]), missing, share, goal.exact))
            log_jacobian -= share
    return parts


def meets(goal: Goal) -> bool:
    """Whether a goal's node has the value that it should."""
    value = goal.node.value
    if goal.exact or not may_have_density(value):
        return Equals(goal.value, goal.missing)(value)
    if np.shape(value) != np.shape(goal.value):
        return False
    close = np.isclose(value, goal.value, rtol=1e-9, atol=1e-12)
    return bool(np.all(close if goal.missing is None else close | goal.missing))


def count_miss(update: Update, fact: Fact, model: Model[Any], value: Any, met: bool) -> None:
    """A function of a continuous model may have a density that no route finds.

    So many different real values, none of which meets the data, are an error and not weight zero.
    """
    misses, place = update.world.catalog.misses, (fact.model.origin, model.origin)
    if type(value) is np.ndarray and value.size:
        value = value.flat[0]
    if met:
        misses[place] = None
    elif isinstance(value, float) and value != round(value, 9):
        found = misses.setdefault(place, set())
        if found is not None and len(found) <= MISSES:
            found.add(value)
        elif found and any(map(is_real, update.world.sites)):
            raise Unsupported(
                f"`{fact!r}` cannot be observed by its density: no invertible function leads to it "
                "from a distribution that is not yet observed. Add noise, as in "
                "`Normal(m, sd).condition(value)`, or use `Between(low, high)`. A class of your "
                "own needs `continuous = True`."
            )
