"""Finds the interval outside which a predicate of one number is false."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.model.conditions import Between, Condition, Predicate

MAX_CUTS = 16  # the numbers that a predicate may compare its argument with


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], bool]:
    def method(self: Any, other: Any) -> bool:
        self.cuts.add(float(other))
        return bool(compare(self.value, other))

    return method


class _Probe:
    """A number that can only be compared, and notes with what."""

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __init__(self, value: float, cuts: set[float]) -> None:
        self.value, self.cuts = value, cuts


def hull(condition: Condition | None) -> Between | None:
    """For a predicate that only compares its argument with numbers, the range of what meets it.

    A predicate may tell that it is being probed, so this is a hint and no proof.

    >>> hull(ppl.Predicate(lambda v: 6 < v < 7 or 8 < v))
    Between(6.0, inf)
    """
    if type(condition) is not Predicate:
        return None
    cuts, edges = {-math.inf, math.inf}, np.zeros(0)
    try:
        while len(edges) < len(cuts) <= MAX_CUTS:
            edges = np.array(sorted(cuts))
            inside = np.nan_to_num(edges[:-1]) / 2 + np.nan_to_num(edges[1:]) / 2
            met = np.flatnonzero([bool(condition.f(_Probe(x, cuts))) for x in inside.tolist()])
    except Exception:  # it does more than compare
        return None
    if not len(met) or len(cuts) > MAX_CUTS:
        return None
    low, high = float(edges[met[0]]), float(edges[met[-1] + 1])
    return Between(low, high) if math.isfinite(low) or math.isfinite(high) else None
