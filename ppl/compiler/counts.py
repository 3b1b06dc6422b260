"""Lowers latent whole numbers that have no finite domain: arrays of them, and unbounded counts."""

import itertools
import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.compiler import values
from ppl.compiler.context import Context
from ppl.compiler.forms import Guarded
from ppl.compiler.nodes import NOT_NEGATIVE, Node, Shape
from ppl.compiler.values import Failed
from ppl.compiler.weights import required
from ppl.model.discrete import Flip, Select
from ppl.model.distribution import Distribution
from ppl.model.multivariate import Multinomial
from ppl.model.supports import Integers
from ppl.structure.tables import BOOLEANS

if TYPE_CHECKING:
    from ppl.compiler.sources import Sources

PLATE_STATES = 256  # values of each count in an array; with more, they are integer inputs
VECTOR_STATES = 20_000  # values of a latent Multinomial
ENDS_CELLS = 20_000  # variants of the parameters; with more, their variables are pinned


def counts(sources: Sources, model: Distribution[Any], shape: Shape, seen: Any) -> Any:
    """A plate of variables if each count has few values, or else integer inputs.

    `seen`, if given, holds data and the mask of its gaps.
    """
    context, algebra, params = sources.context, sources.algebra, sources.params(model)
    if model.event_ndim:
        return _vector(sources, model, shape, params[0] if seen is None else None)
    ends = values.cells(
        algebra.apply((_Ends, model.family), _Ends(context, model), params, ENDS_CELLS)
    )
    low = np.min(np.broadcast_arrays(*[end.low for end in ends]), 0)
    high = np.max(np.broadcast_arrays(*[end.high for end in ends]), 0)
    bottom, top = float(np.min(low)), float(np.max(high))
    if shape and 0 <= top - bottom < (math.inf if isinstance(model, Select) else PLATE_STATES):
        whole = context.graph.shared.integers(int(bottom), int(top))
        x = algebra.variable(sources.form(BOOLEANS if isinstance(model, Flip) else whole), shape)
        if seen is not None:
            context.weights.add(context.call(_agrees, x, *seen))
    else:
        start = np.clip(_typical(context, model, params, shape), low, high)
        if seen is not None:
            low, high, start = (np.where(seen[1], v, seen[0]) for v in (low, high, start))
        x = algebra.variables.integer_input(shape, low, high, start, True)
        x.span = NOT_NEGATIVE if bottom >= 0 else 0
    sources.prior(model, sources.density(model, x), partial(_no_stand_in, context, model))
    return x


def _vector(sources: Sources, model: Distribution[Any], shape: Shape, trials: Any) -> Any:
    """One draw of a Multinomial, as one variable whose values are all the vectors it may be."""
    totals, algebra = values.cells(trials), sources.algebra
    known = all(type(n) is int and n >= 0 for n in totals)
    if type(model) is not Multinomial or len(shape) != 1 or not known:
        raise algebra.refuse("is a vector of counts that is not observed")
    if sum(math.comb(n + shape[0] - 1, n) for n in totals) > VECTOR_STATES:
        raise algebra.refuse(f"is a vector of counts with more than {VECTOR_STATES:,} values")
    vectors = [vector for n in totals for vector in _compositions(n, shape[0])]
    x = algebra.variable(algebra.form((len(vectors),), vectors))
    sources.prior(model, sources.density(model, x), partial(math.log, 1 / len(vectors)))
    return x


def _compositions(total: int, size: int) -> Any:
    """All vectors of `size` counts with this total, from the places of the bars between them."""
    bars = itertools.combinations(range(total + size - 1), size - 1)
    found = np.diff([(-1, *own, total + size - 1) for own in bars]) - 1
    found.flags.writeable = False
    return found


def _typical(context: Context, model: Distribution[Any], params: list[Any], shape: Shape) -> Any:
    if any(type(param) in values.UNKNOWN or type(param) is Failed for param in params):
        return 1
    if context.densities.doubts(model, params):
        return 1
    return model.draw(np.random.default_rng(0), shape or None, *params)


def _no_stand_in(context: Context, model: Distribution[Any]) -> Any:
    raise context.algebra.refuse("is a count whose parameters may be bad in some states", model)


@dataclass(eq=False)
class _Range:
    low: Any
    high: Any


class _Ends(Guarded):
    """The least and the greatest count for some parameters, where those are known."""

    def __init__(self, context: Context, model: Distribution[Any]) -> None:
        self.context, self.model = context, model

    def __call__(self, *params: Any) -> _Range:
        if Failed in map(type, params):
            return _Range(math.inf, -math.inf)
        support = self.context.densities.support(self.model, params)
        if not isinstance(support, Integers):
            raise self.context.algebra.refuse("has a support that is not a range of whole numbers")
        low, high = support
        return _Range(
            -math.inf if type(low) is Node else low, math.inf if type(high) is Node else high
        )


def _agrees(x: Any, data: Any, missing: Any) -> Any:
    return required(missing | (x == data))
