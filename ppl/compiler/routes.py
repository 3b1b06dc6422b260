"""Passes an observed value down to the source whose density it is counted by.

The way leads through Chains, each of which adds a gate, and through invertible functions, each of
which adds a Jacobian.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl.compiler import values
from ppl.compiler.choices import Choices
from ppl.compiler.context import Context
from ppl.compiler.nodes import BY_POSITION, NOT_NEGATIVE, Node
from ppl.compiler.sources import Sources
from ppl.model.compose import make_list, make_tuple
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.functions import stack
from ppl.model.inverses import solve
from ppl.model.operators import Op, Ufunc
from ppl.model.values import kind_of

_STEPS = (np.floor, np.ceil, np.rint, np.trunc, np.sign, np.floor_divide)
_SHIFTS = (np.add, np.subtract, np.negative, np.positive)
_CONTAINERS = (make_list, make_tuple, stack)


@dataclass(slots=True, eq=False)
class Route:
    """The way from an observation to `model`, which is at `place` in the model `above` it.

    A route is `gated` if it may be inactive, `private` if nothing else sees its model then, and
    `dense` if the observation is counted by a density.
    """

    model: Model[Any]
    fact: Fact
    gated: bool
    private: bool
    dense: bool
    above: "Route | None" = None
    place: int = 0
    data: Any = None
    gate: Any = None


class Routes:
    """Finds the routes, and then the data and the gate at each step of them."""

    def __init__(self, context: Context, choices: Choices, sources: Sources) -> None:
        self.context, self.choices, self.sources = context, choices, sources
        self.graph, self.algebra = context.graph, context.algebra
        self.routes: dict[Model[Any], Route] = {}
        self.targets: set[Model[Any]] = set()  # the sources at which routes end
        self.dead_ends: list[Route] = []  # these end at a value that must equal the data
        self.pending: list[tuple[Any, Route]] = []  # weights that wait for their gates
        self.holders: dict[Fact, list[Model[Any]]] = {}  # the Scoped models of each fact
        self._dense: dict[Model[Any], bool] = {}

    def follow(self, fact: Fact) -> None:
        """Find the routes of an observation."""
        model, holders = fact.model, self.holders.get(fact, ())
        if not holders and isinstance(model, Distribution) and model not in self.routes:
            self.routes[model] = Route(model, fact, False, True, model.continuous)
            self.targets.add(model)
            return
        private = not holders or self.is_private(fact)
        pending = [Route(model, fact, bool(holders), private, self.is_dense(model))]
        while pending:
            pending += self._extend(pending.pop())

    def is_private(self, fact: Fact) -> bool:
        """Whether only the branches that hold a piece of evidence use its model."""
        inside = sum(arg is fact.model for holder in self.holders[fact] for arg in holder.args)
        return inside == self.context.uses[fact.model]

    def _extend(self, route: Route) -> list[Route]:
        model, graph = route.model, self.graph
        dense = self.is_dense(model)
        free = model not in self.routes and model not in graph.forced
        if (dense and not free) or model in graph.opaque:
            raise self.algebra.refuse("is observed in a way that cannot be compiled", model)
        below = None
        if free and dense == route.dense:
            below = self._below(route, dense)
        if below is None and dense:
            raise self.algebra.refuse("is observed, but its density is not known", model)
        if below is None:
            self.dead_ends.append(route)
        else:
            self.routes[model] = route
        return below or []

    def _below(self, route: Route, dense: bool) -> list[Route] | None:
        """The next steps, which are none at a source. None if the route cannot go on."""
        model, graph = route.model, self.graph
        members = self.sources.absorbing.members(model)
        if isinstance(model, Distribution) or (
            members and all(self.is_dense(m) == dense for m in members)
        ):
            if dense or route.private or not route.gated:
                self.targets.add(model)
                return []
            return None
        if model in graph.results:
            options = self.choices.options(model)
            return [self._step(route, option, k, True) for k, option in enumerate(options)]
        if (inner := self.context.inner(model)) is not None:
            return [self._step(route, inner, 0)]
        f, data = getattr(model, "f", None), route.fact.payload.value
        if f in _CONTAINERS and not route.above and _length(data) == len(model.args):
            steps = [self._step(route, arg, k) for k, arg in enumerate(model.args)]
            for step in steps:
                step.dense = self.is_dense(step.model)
            return steps
        place = self._solvable(model, dense) if isinstance(model, Ufunc) else None
        return None if place is None else [self._step(route, model.args[place], place)]

    def _step(self, route: Route, model: Model[Any], place: int, gates: bool = False) -> Route:
        if route.fact.payload.missing is not None:
            raise self.algebra.refuse("has missing entries and is not a distribution", route.model)
        private = (route.private or not route.gated) and self.context.uses[model] == 1
        return Route(model, route.fact, route.gated or gates, private, route.dense, route, place)

    def _solvable(self, op: Ufunc, dense: bool) -> int | None:
        """The place of the best argument to solve for."""
        found = []
        for place, arg in enumerate(op.args):
            count = isinstance(arg, Distribution) and self.graph.domains[arg] is None
            fits = self.is_dense(arg) if dense else count and op.f.ufunc in _SHIFTS  # type: ignore[attr-defined]
            if fits and arg not in self.routes and arg not in self.graph.forced:
                if sum(a is arg for a in op.args) == 1 and (
                    arg.shape == op.shape or None in (arg.shape, op.shape)
                ):
                    found.append((arg.continuous, self._is_noise(arg), arg.serial, place))
        return max(found)[-1] if found else None

    def _is_noise(self, model: Model[Any], depth: int = 4) -> bool:
        """Whether a model is made from a distribution that nothing else is made from."""
        if self.context.uses[model] > 1 or not self.is_dense(model):
            return False
        return not isinstance(model, Op) or (
            depth > 0 and any(self._is_noise(arg, depth - 1) for arg in model.args)
        )

    def is_dense(self, root: Model[Any]) -> bool:
        """Whether some of a model's values may have a density."""
        known, pending = self._dense, [root]
        while pending:
            model = pending[-1]
            parts = self._parts(model)
            if waiting := [part for part in parts if part not in known]:
                pending += waiting
            elif isinstance(pending.pop(), Distribution):
                seen = (
                    model in self.targets
                    and not self.routes[model].above
                    and not self.routes[model].gated
                )
                known[model] = model.continuous and model not in self.graph.forced and not seen
            else:
                known[model] = any(known[part] for part in parts)
        return known[root]

    def _parts(self, model: Model[Any]) -> Any:
        graph = self.graph
        if isinstance(model, Distribution) or graph.domains[model] or model.kind in ("bool", "int"):
            return ()
        if model in graph.results:
            return self.choices.options(model)
        if (inner := self.context.inner(model)) is not None:
            return [inner]
        if isinstance(model, Ufunc) and model.f.ufunc in _STEPS:  # type: ignore[attr-defined]
            return ()
        return model.args

    # Along the routes

    def data(self, route: Route) -> Any:
        """The value that the observation gives a route's model."""
        for step in _unknown(route, "data"):
            above = step.above
            if above is None:
                step.data = step.fact.payload.value
            elif isinstance(above.model, Ufunc):
                step.data = self._solved(step, above)
            elif getattr(above.model, "f", None) in _CONTAINERS:
                step.data = above.data[step.place]
            else:
                step.data = above.data
        return route.data

    def _solved(self, route: Route, above: Route) -> Any:
        context, op, y = self.context, above.model, above.data
        ufunc = op.f.ufunc  # type: ignore[attr-defined]
        other = [self.algebra.definite(context.value(a)) for a in op.args if a is not route.model]
        cells = [cell for value in other for cell in values.cells(value)]
        if ufunc not in _SHIFTS and not all(map(_is_regular, cells)):
            raise self.algebra.refuse("may have a point mass where it is observed", op)
        exponent = tuple(other) if ufunc is np.power and route.place == 0 else ()
        positive = isinstance(route.model, Distribution) and self._is_positive(route.model)
        probe = exponent or (2.0,) * len(other)
        if solve(op.f, route.place, 0.5, *probe, positive=positive) is None or (
            getattr(route.model, "event_ndim", 0) and ufunc not in _SHIFTS
        ):  # type: ignore[attr-defined]
            raise self.algebra.refuse("is observed, but its function is not one to one", op)
        inverse = _Inverse(op.f, route.place, positive, exponent)  # type: ignore[attr-defined]
        args = [y] if exponent else [y, *other]
        if ufunc not in _SHIFTS:
            weight = context.call(_Part(inverse, 1), *args)
            self.pending.append((weight, route))
            if ufunc not in (np.multiply, np.divide) and values.varies(y) & BY_POSITION:
                context.operations.jumps.update(
                    (c.index, op) for c in values.cells(weight) if type(c) is Node
                )
        x = context.call(_Part(inverse, 0), *args)
        if type(x) is Node and ufunc in (np.multiply, np.divide) and all(map(values.span, args)):
            x.span = NOT_NEGATIVE
        return x

    def _is_positive(self, model: Distribution[Any]) -> bool:
        params = [self.context.value(arg) for arg in model.args]
        if model.event_ndim or not {*map(type, params)} <= {Node, int, float, np.ndarray}:
            return False
        return bool(values.span(self.context.densities.support(model, params)[0]))

    def gate(self, route: Route) -> Any:
        """Whether a route is active."""
        choices = self.choices
        for step in _unknown(route, "gate"):
            above = step.above
            if above is None:
                step.gate = self.counts(step.fact)
            elif above.model in self.graph.results:
                step.gate = choices.both(above.gate, choices.chosen(above.model, step.place))
            else:
                step.gate = above.gate
        return route.gate

    def counts(self, fact: Fact) -> Any:
        """Whether a piece of evidence counts."""
        gate = fact not in self.holders
        for holder in self.holders.get(fact, ()):
            gate = self.choices.either(gate, self.choices.active(holder))
        return gate

    def target(self, route: Route) -> Any:
        """The value of the source at which a route ends. Its density waits in `pending`."""
        model, data, sources = route.model, self.data(route), self.sources
        missing = route.fact.payload.missing
        gate = True if route.private or not route.gated else self.gate(route)
        if gate is not True:
            if not isinstance(model, Distribution) or missing is not None:
                raise self.algebra.refuse("is observed only in some branches, and used in others")
            self.pending.append((sources.observed(model, data), route))
            return self.choices.pick(
                self.context.call(np.where, gate, 1, 0), [sources.latent(model), data]
            )
        if missing is None:
            self.pending.append((sources.observed(model, data), route))
            return data
        if (
            not isinstance(model, Distribution)
            or route.gated
            or sources.shape(model) != missing.shape
        ):
            raise self.algebra.refuse("has missing entries in a way that cannot be compiled")
        weight = sources.with_gaps(model, data, missing) if self.context.uses[model] == 1 else None
        if weight is None:
            return sources.latent(model, (data, missing))
        self.pending.append((weight, route))
        return data


def _unknown(route: Route | None, field: str) -> list[Route]:
    """The last steps of a route, for which `field` is still to be found, in order."""
    steps = []
    while route is not None and getattr(route, field) is None:
        steps.append(route)
        route = route.above
    return steps[::-1]


def _length(data: Any) -> int | None:
    return len(data) if isinstance(data, list | tuple) or np.ndim(data) else None


def _is_regular(cell: Any) -> bool:
    """Whether a factor or an exponent is zero with probability zero."""
    if type(cell) is Node:
        return cell.varies == BY_POSITION
    return type(cell) is values.Failed or (kind_of(cell) is not None and bool(np.all(cell != 0)))


class _Inverse(NamedTuple):
    f: Any
    place: int
    positive: bool
    fixed: tuple[Any, ...]


class _Part(NamedTuple):
    """The solved argument (0), or the log Jacobian (1), which is minus infinity without one."""

    inverse: _Inverse
    part: int

    def __call__(self, y: Any, *other: Any) -> Any:
        f, place, positive, fixed = self.inverse
        y = np.float64(y) if isinstance(y, int | float) else y
        x, jacobian = solve(f, place, y, *fixed, *other, positive=positive)  # type: ignore[misc]
        if f.ufunc in _SHIFTS or f.ufunc is np.multiply:
            return jacobian + np.zeros(np.shape(x)) if self.part else x
        return np.where(abs(x) < math.inf, *((jacobian, -math.inf) if self.part else (x, 1.0)))
