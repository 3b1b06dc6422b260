"""Condition inverters: from a condition on a model to one that an argument must meet."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.model.chain import Scoped
from ppl.model.compose import Apply, make_list, make_tuple
from ppl.model.conditions import Between, Condition, Equals, NoneOf, as_condition
from ppl.model.core import Constant, Model
from ppl.model.functions import stack
from ppl.model.operators import Ufunc
from ppl.model.program import identity

UNKNOWN = object()  # in place of the value of an argument that may change
_TRUE, _FALSE = Equals(True), Equals(False)


def constants(model: Model[Any], forced: Mapping[Model[Any], Any]) -> list[Any]:
    """The values of a model's constant arguments, with `UNKNOWN` for the others."""
    return [
        arg.value if isinstance(arg, Constant) and arg not in forced else UNKNOWN
        for arg in model.args
    ]


def is_container(model: Model[Any]) -> bool:
    """Whether a model only gathers its arguments' values."""
    return isinstance(model, Apply) and model.f in (make_list, make_tuple, stack)


def is_copy(model: Model[Any]) -> bool:
    """Whether a model has the value of its first argument."""
    return isinstance(model, Scoped) or (isinstance(model, Apply) and model.f is identity)


def invert(
    model: Model[Any], position: int, condition: Condition | None, values: Sequence[Any]
) -> Condition | None:
    """What an argument must meet if the model meets `condition`, given the others' `values`."""
    if condition is None:
        return None
    if inverters := getattr(model, "inverters", None):
        found = inverters[position] and inverters[position](condition)
        return None if found is None else as_condition(found)
    if is_copy(model):
        return None if position else condition
    if is_container(model):
        return _entry(condition, position, len(model.args))
    if not isinstance(model, Ufunc) or model.shape or any(arg.shape for arg in model.args):
        return None
    other = values[1 - position] if len(values) == 2 else None
    if model.kind != "bool":
        return _undo(model.f.ufunc, position, condition, other)  # type: ignore[attr-defined]
    rule = _LOGIC.get(model.f.ufunc)  # type: ignore[attr-defined]
    try:
        truth, settled = condition(True), condition(True) != condition(False)
    except Exception:
        return None
    return rule(truth, other, position, model.args[position]) if rule and settled else None


def _entry(condition: Condition, position: int, length: int) -> Condition | None:
    if getattr(condition, "f", None) is all:
        return as_condition(bool)
    if not isinstance(condition, Equals):
        return None
    data, missing = condition.value, condition.missing
    if not isinstance(data, list | tuple | np.ndarray) or len(data) != length:
        return None
    if missing is not None and missing[position].any():
        return None
    entry = data[position]
    return Equals(entry.item() if isinstance(entry, np.generic) else entry)


def _undo(ufunc: np.ufunc, position: int, condition: Condition, other: Any) -> Condition | None:
    """Sums and differences of whole numbers."""
    if not isinstance(condition, Equals) or condition.missing is not None:
        return None
    if not isinstance(total := condition.value, int) or not isinstance(other, int):
        return None
    if ufunc is np.subtract:
        return Equals(other - total if position else total + other)
    return Equals(total - other) if ufunc is np.add else None


Rule = Callable[[bool, Any, int, Model[Any]], Condition | None]


def _equal(wanted: bool) -> Rule:
    def rule(truth: bool, other: Any, position: int, arg: Model[Any]) -> Condition | None:
        if other is UNKNOWN or isinstance(other, np.ndarray) or arg.continuous:
            return None
        return Equals(other) if truth == wanted else NoneOf([other])

    return rule


def _ordered(above: bool, strict: bool) -> Rule:
    def rule(truth: bool, other: Any, position: int, arg: Model[Any]) -> Condition | None:
        if type(other) not in (int, float) or other != other:
            return None
        gap = int(strict == truth and arg.kind == "int" and type(other) is int)
        is_above = (above == truth) != bool(position)
        return Between(low=other + gap) if is_above else Between(high=other - gap)

    return rule


def _decided_by(decisive: bool) -> Rule:
    """`or`, which one true argument decides, and `and`, which one false argument does."""

    def rule(truth: bool, other: Any, position: int, arg: Model[Any]) -> Condition | None:
        if arg.kind != "bool" or (truth == decisive and other is not (not decisive)):
            return None
        return _TRUE if truth else _FALSE

    return rule


def _negated(truth: bool, other: Any, position: int, arg: Model[Any]) -> Condition | None:
    return None if arg.kind != "bool" else _FALSE if truth else _TRUE


_LOGIC: dict[Any, Rule] = {
    np.equal: _equal(True),
    np.not_equal: _equal(False),
    np.greater: _ordered(above=True, strict=True),
    np.greater_equal: _ordered(above=True, strict=False),
    np.less: _ordered(above=False, strict=True),
    np.less_equal: _ordered(above=False, strict=False),
    np.bitwise_and: _decided_by(False),
    np.logical_and: _decided_by(False),
    np.bitwise_or: _decided_by(True),
    np.logical_or: _decided_by(True),
    np.logical_not: _negated,
}
