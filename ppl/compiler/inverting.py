"""Solves an observed function for one of its arguments."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.compiler import values
from ppl.compiler.context import Context
from ppl.compiler.nodes import BY_POSITION, NOT_NEGATIVE, Node
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.model.inverses import solve
from ppl.model.operators import Op
from ppl.model.values import kind_of

SHIFTS = (np.add, np.subtract, np.negative, np.positive)
_SCALINGS = (np.multiply, np.divide)


def ufunc_of(model: Model[Any]) -> Any:
    """The NumPy function of an operator that works entry by entry, or None."""
    return getattr(model.f, "ufunc", None) if isinstance(model, Op) else None


def solved(context: Context, op: Op, place: int, y: Any) -> tuple[Any, Any]:
    """The argument at `place` for which `op` is `y`, and the log Jacobian, or None for zero."""
    algebra, ufunc, unknown = context.algebra, ufunc_of(op), op.args[place]
    other = [algebra.definite(context.value(arg)) for arg in op.args if arg is not unknown]
    if ufunc in SHIFTS:
        return context.call(_Inverse(op.f, place, False, (), 0), y, *other), None
    if not all(_is_regular(cell) for value in other for cell in values.cells(value)):
        raise algebra.refuse("may have a point mass where it is observed", op)
    exponent = tuple(other) if ufunc is np.power and place == 0 else ()
    positive = _is_positive(context, unknown)
    probe = solve(op.f, place, 0.5, *(exponent or (2.0,) * len(other)), positive=positive)
    if probe is None or (isinstance(unknown, Distribution) and unknown.event_ndim):
        raise algebra.refuse("is observed, but its function is not one to one", op)
    args = [y] if exponent else [y, *other]
    x, jacobian = (
        context.call(_Inverse(op.f, place, positive, exponent, k), *args) for k in (0, 1)
    )
    if ufunc not in _SCALINGS and values.varies(y) & BY_POSITION:
        walls = [cell.index for cell in values.cells(jacobian) if type(cell) is Node]
        context.operations.jumps.update(dict.fromkeys(walls, op))
    if type(x) is Node and ufunc in _SCALINGS and all(map(values.span, args)):
        x.span = NOT_NEGATIVE
    return x, jacobian


def _is_regular(cell: Any) -> bool:
    """Whether a factor or an exponent is zero with probability zero."""
    if type(cell) is Node:
        return cell.varies == BY_POSITION
    return type(cell) is values.Failed or (kind_of(cell) is not None and bool(np.all(cell != 0)))


def _is_positive(context: Context, model: Model[Any]) -> bool:
    if not isinstance(model, Distribution) or model.event_ndim:
        return False
    params = [context.value(arg) for arg in model.args]
    if not {*map(type, params)} <= {Node, int, float, np.ndarray}:
        return False
    support: Any = context.densities.support(model, params)
    return bool(values.span(support.low))


@dataclass(frozen=True)
class _Inverse:
    """The solved argument (`part` 0), or the log Jacobian, which is minus infinity without one."""

    f: Any
    place: int
    positive: bool
    exponent: tuple[Any, ...]
    part: int

    def __call__(self, y: Any, *other: Any) -> Any:
        y = np.float64(y) if isinstance(y, int | float) else y
        found = solve(self.f, self.place, y, *self.exponent, *other, positive=self.positive)
        assert found is not None
        x, jacobian = found
        if self.f.ufunc in SHIFTS or self.f.ufunc is np.multiply:
            return jacobian + np.zeros(np.shape(x)) if self.part else x
        return np.where(abs(x) < math.inf, *((jacobian, -math.inf) if self.part else (x, 1.0)))
