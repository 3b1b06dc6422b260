"""Traces of `sum` and `math.fsum`, which round once where `+` rounds at each step.

It matters where the items have few values: ten times 0.1 is then 1.0, and passes `>= 1`.
"""

import itertools
import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

import numpy as np

from ppl.model.chain import Switch
from ppl.model.core import Model, Wrapper, as_model
from ppl.model.operators import Op
from ppl.structure.tables import Domain

MAX_VALUES = 32  # of one item
MAX_TOTALS = 2_000  # with more, a tie is too unlikely to be worth a table
DEPTH = 4  # operations between an item and the finite models that it comes from
GRID = 2.0**-20  # the multiples of this add without rounding


def is_numpy(value: Any) -> bool:
    """Whether a value is one of NumPy's, or stands for one."""
    return isinstance(value, np.generic | np.ndarray) or getattr(value, "is_numpy", False)


def python_sum(items: Iterable[Any], /, start: Any = 0) -> Any:
    """Python's `sum`, which adds NumPy's numbers as `+` does."""
    items = [start, *items]
    total = None if any(map(is_numpy, items)) else exact_total(items)
    return sum(items[1:], start) if total is None else total


def exact_total(items: list[Any]) -> Any:
    """A stand-in for the sum, rounded once. None if `+` is as good."""
    traced: Any = next((item for item in items if isinstance(item, Wrapper)), None)
    if traced is None or not all(isinstance(item, Wrapper | int | float) for item in items):
        return None
    models, domains = list(map(as_model, items)), []
    for model in models:
        values = _values(model, traced._tracer.domain, DEPTH)
        if not values or not all(isinstance(v, int | float) and math.isfinite(v) for v in values):
            return None
        domains.append(values)
    if not any(value % GRID for value in itertools.chain(*domains)):
        return None
    totals = {Fraction()}
    for values in domains:
        totals = {_add(total, value) for total in totals for value in values}
        if len(totals) > MAX_TOTALS:
            return None
    partial = as_model(0)
    for model in models:
        partial = Op(_add, partial, model)
    total: Model[float] = Op(_rounded, partial)
    total.shape, total.kind = (), "real"
    return type(traced)(total, traced._tracer)


def _add(total: Fraction, value: float) -> Fraction:
    return total + Fraction(value)


def _rounded(total: Fraction) -> float:
    return float(total)


def _values(model: Model[Any], known: Callable[[Model[Any]], Domain | None], depth: int) -> Domain:
    """The few values that a model may have, or none if they are many or unknown."""
    found = known(model) or ()
    if not found and depth and isinstance(model, Switch):
        parts = [_values(result, known, depth - 1) for result in model.results]
        found = tuple(itertools.chain(*parts)) if all(parts) else ()
    elif not found and depth and isinstance(model, Op) and model.shape == ():
        parts = [_values(arg, known, depth - 1) for arg in model.args]
        if math.prod(map(len, parts)) <= MAX_VALUES:
            try:
                found = tuple(itertools.starmap(model.f, itertools.product(*parts)))
            except ArithmeticError, LookupError, TypeError, ValueError:
                return ()
    return found if len(found) <= MAX_VALUES else ()
