"""Places a continuous distribution's draws on the tape's positions."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import transforms
from ppl.compiler.context import Context
from ppl.compiler.nodes import NOT_NEGATIVE, POSITIONS, UNIT, Node, Rule, Shape
from ppl.compiler.transforms import Transform
from ppl.compiler.values import Failed, shape_of, span
from ppl.model.continuous import LOG_ROOT_2PI, TINY
from ppl.model.distribution import Distribution
from ppl.model.supports import CorrelationCholesky, Interval, OrderedVector, RealVector, Simplex


class Latent:
    """The free numbers of one model, and the value that they give for any parameters.

    `seen`, if given, holds data and the mask of its missing entries. Only those are free.
    """

    def __init__(
        self,
        context: Context,
        model: Distribution[Any],
        shape: Shape,
        seen: tuple[Any, NDArray[np.bool_]] | None = None,
    ) -> None:
        self.context, self.nodes = context, context.nodes
        self.model, self.shape, self.seen = model, shape, seen
        self.free: Node | None = None

    def value(self, low: Any, high: Any, *params: Any) -> Any:
        """The value, kept from `low` to `high` as well as within the support."""
        fault = self.context.densities.doubts(self.model, params)
        return fault if type(fault) is Failed else self._place(low, high, params)[0]

    def weight(self, low: Any, high: Any, *params: Any) -> Any:
        """The log density of the free numbers."""
        densities = self.context.densities
        if type(fault := densities.doubts(self.model, params)) is Failed:
            return fault
        x, jacobian = self._place(low, high, params)
        density = densities.log_density(self.model, False, x, *params)
        if jacobian is not None and self.context.jacobian:
            density = self.nodes.call(np.add, (density, jacobian))
        if (low is None and high is None and self.seen is None) or self.model.event_ndim:
            return density
        ends = self._range(densities.support(self.model, params), low, high)
        if self.seen is None:
            room = any(map(_is_infinite, ends)) or self.context.cell(np.less, *ends)
        else:
            room = all(map(_is_infinite, ends)) or self.context.cell(_fits, *self.seen, *ends)
        if type(room) is Node:
            self.context.operations.jumps[room.index] = self.model
        elif np.all(room) or not np.any(room):
            return density if np.all(room) else -math.inf
        return self.nodes.call(np.where, (room, density, -math.inf))

    def stand_in_weight(self) -> Any:
        """A proper density of the free numbers, for states in which the parameters are bad."""
        if self.free is None:
            return 0.0
        if self.seen is not None:
            raise self.context.algebra.refuse("has gaps, and its parameters may be bad", self.model)
        return self.standard_weight(self.free, min(self.model.event_ndim, 1))

    def standard_weight(self, free: Node, rank: int) -> Node:
        """The standard normal log density of free numbers, summed over `rank` last axes."""
        weight = self.nodes.call(_standard_normal, [free])
        for _ in range(rank):
            weight = self.nodes.sum_last(weight)
        return weight

    def free_numbers(self, shape: Shape) -> Node:
        """The model's positions."""
        if self.free is None:
            start = self.nodes.sizes[POSITIONS]
            self.free = self.nodes.input(POSITIONS, shape)
            self.context.slots[self.model] = slice(start, self.nodes.sizes[POSITIONS])
        return self.free

    def _place(self, low: Any, high: Any, params: tuple[Any, ...]) -> tuple[Node, Any]:
        """The value, and each draw's log Jacobian, which is None if it is zero."""
        support, shape = self.context.densities.support(self.model, params), self.shape
        if isinstance(support, Interval):
            return self._entries(*self._range(support, low, high))
        if isinstance(support, RealVector):
            return self._entries(-math.inf, math.inf)
        if self.seen is None and isinstance(support, Simplex):
            x, jacobian = self._whole(
                transforms.SIMPLEX, self.free_numbers((*shape[:-1], shape[-1] - 1))
            )
            x.span = UNIT
            self.context.densities.simplexes.add(x.index)
            return x, jacobian
        if self.seen is None and isinstance(support, CorrelationCholesky):
            free = self.free_numbers((*shape[:-2], math.comb(shape[-1], 2)))
            return self._whole(transforms.CORRELATION_CHOLESKY, free)
        ordered = isinstance(support, OrderedVector) and not any(map(shape_of, support))
        if self.seen is None and ordered:
            rising, jacobian = self._whole(transforms.INCREASING, self.free_numbers(shape))
            x, more = self._bounded(rising, *support)
            if more is not None:
                jacobian = self.nodes.call(np.add, (jacobian, self._per_draw(more)))
            return x, jacobian
        raise self.context.algebra.refuse("has a support that the tape cannot cover", self.model)

    def _range(self, support: Any, low: Any, high: Any) -> tuple[Any, Any]:
        return self._tighter(np.maximum, support.low, low), self._tighter(
            np.minimum, support.high, high
        )

    def _tighter(self, pick: np.ufunc, own: Any, given: Any) -> Any:
        if given is None:
            return own
        return given if _is_infinite(own) else self.context.cell(pick, own, given)

    def _entries(self, low: Any, high: Any) -> tuple[Node, Any]:
        if self.seen is None:
            return self._bounded(self.free_numbers(self.shape), low, high)
        nodes, (data, missing) = self.nodes, self.seen
        places = np.maximum(np.cumsum(missing).reshape(missing.shape) - 1, 0)
        x, jacobian = self._bounded(
            nodes.take(self.free_numbers((int(missing.sum()),)), places), low, high
        )
        if jacobian is not None:
            jacobian = nodes.call(np.where, (missing, jacobian, 0.0))
        filled = nodes.call(np.where, (missing, x, data))
        filled.span = x.span
        return filled, jacobian

    def _bounded(self, free: Node, low: Any, high: Any) -> tuple[Node, Any]:
        bounds = [bound for bound in (low, high) if not _is_infinite(bound)]
        if not bounds:
            return free, None
        if any(type(b) is np.ndarray and np.isinf(b).any() for b in bounds):
            raise self.context.algebra.refuse(
                "has bounds of which only some are finite", self.model
            )
        if len(bounds) == 2:
            transform = transforms.BETWEEN
        elif bounds[0] is high:
            transform = transforms.BELOW
        elif type(low) in (int, float) and 0 <= low <= TINY:
            transform, bounds = transforms.POSITIVE, []
        else:
            transform = transforms.ABOVE
        x = self.nodes.call(transform.forward, (free, *bounds))
        x.span = span(low) and (UNIT if span(high) == UNIT else NOT_NEGATIVE)
        return x, self.nodes.call(transform.log_jacobian, (free, *bounds))

    def _whole(self, transform: Transform, free: Node) -> tuple[Node, Node]:
        x, terms = (self.nodes.call(f, [free], Rule.LEADING, self.shape) for f in transform)
        return x, self._per_draw(terms)

    def _per_draw(self, terms: Node) -> Node:
        for _ in range(self.model.event_ndim):
            terms = self.nodes.sum_last(terms)
        return terms


def _is_infinite(bound: Any) -> bool:
    if type(bound) is float:
        return math.isinf(bound)
    return type(bound) is not Node and bool(np.isinf(bound).all())


def _fits(data: Any, missing: Any, low: Any, high: Any) -> Any:
    return missing | Interval(low, high).contains(data)


def _standard_normal(u: Any) -> Any:
    return -0.5 * np.square(u) - LOG_ROOT_2PI
