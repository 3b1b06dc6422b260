"""Recognises censored data: an observed `np.maximum`, `np.minimum` or `np.clip` of one draw."""

import math
from typing import Any, NamedTuple

import numpy as np

from ppl.model.conditions import Equals
from ppl.model.core import Constant
from ppl.model.evidence import Fact
from ppl.model.functions import fill
from ppl.model.operators import Op
from ppl.model.univariate import Univariate
from ppl.structure.graph import Graph


class Censored(NamedTuple):
    """The `data` are draws of `source`, but for those at `low` or `high`, which lie beyond."""

    source: Univariate[Any]
    data: Any
    low: Any
    high: Any


def censored(fact: Fact, graph: Graph) -> Censored | None:
    """What an observation says, if it is of a continuous distribution clipped at known bounds."""
    op, seen = fact.model, fact.payload
    if not isinstance(op, Op) or type(seen) is not Equals or seen.missing is not None:
        return None
    function = getattr(op.f, "ufunc", None) or getattr(op.f, "function", None)
    if function not in (np.maximum, np.minimum, np.clip) or op in graph.forced:
        return None
    args = [graph.domains[a][0] if isinstance(a, Constant) else a for a in op.args]  # type: ignore[index]
    if function is np.clip:
        if op.f.options or len(op.f.template) != 3:  # type: ignore[attr-defined]
            return None
        source, low, high = fill(op.f.template, args)  # type: ignore[attr-defined]
    else:
        source, bound = args if isinstance(args[0], Univariate) else args[::-1]
        low, high = (bound, None) if function is np.maximum else (None, bound)
    if sum(not isinstance(arg, Constant) for arg in op.args) > 1 or not isinstance(
        source, Univariate
    ):
        return None
    if not source.continuous or source.shape != np.shape(seen.value) or source in graph.forced:
        return None
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    inside = np.all(
        np.less(low, high) & np.less_equal(low, seen.value) & np.less_equal(seen.value, high)
    )
    return Censored(source, seen.value, low, high) if inside else None
