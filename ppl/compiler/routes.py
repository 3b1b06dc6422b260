"""Passes an observed value down to the source whose density it is counted by.

The way leads through Chains, each of which adds a gate, and through invertible functions, each of
which adds a Jacobian.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ppl.compiler import values
from ppl.compiler.choices import Choices
from ppl.compiler.context import Context
from ppl.compiler.inverting import SHIFTS, solved, ufunc_of
from ppl.compiler.nodes import BY_POSITION, Node
from ppl.compiler.operations import STEPS
from ppl.compiler.sources import Sources
from ppl.model.compose import make_list, make_tuple
from ppl.model.core import Model
from ppl.model.discrete import Flip, Select
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.functions import stack
from ppl.model.operators import Op, Ufunc
from ppl.model.values import kind_of
from ppl.structure.tables import Domain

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
        self.allowed: dict[Model[Any], Domain] = {}  # finite sources under a condition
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
        free = model not in self.routes and model not in graph.forced and model not in self.allowed
        if model in graph.opaque:
            raise self.algebra.refuse(graph.opaque[model], model)
        if dense and not free:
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
        alike = members and all(self.is_dense(member) == dense for member in members)
        if isinstance(model, Distribution) or alike:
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
        if _is_call(model, np.where) and len(model.args) == 3:
            return self._by_entry(route)
        whole = not route.above and route.fact.payload.missing is None
        if f in _CONTAINERS and whole and _length(data) == len(model.args):
            steps = [self._step(route, arg, k) for k, arg in enumerate(model.args)]
            for step in steps:
                step.dense = self.is_dense(step.model)
            return steps
        place = self._solvable(model, dense) if isinstance(model, Ufunc) else None
        return None if place is None else [self._step(route, model.args[place], place)]

    def _step(self, route: Route, model: Model[Any], place: int, gates: bool = False) -> Route:
        private = (route.private or not route.gated) and self.context.uses[model] == 1
        return Route(model, route.fact, route.gated or gates, private, route.dense, route, place)

    def _by_entry(self, route: Route) -> list[Route] | None:
        """The steps into `np.where`, if it picks among arrays of independent draws."""
        op = route.model
        steps = [self._step(route, arg, k, True) for k, arg in enumerate(op.args)][1:]
        for step in steps:
            model = step.model
            if (
                not isinstance(model, Distribution)
                or model.event_ndim
                or not (step.private or route.dense)
            ):
                return None
            if (
                model.shape != op.shape
                or self.is_dense(model) != route.dense
                or model in self.graph.forced
            ):
                return None
        return steps

    def _solvable(self, op: Model[Any], dense: bool) -> int | None:
        """The place of the best argument to solve for."""
        found = []
        for place, arg in enumerate(op.args):
            count = isinstance(arg, Distribution) and self.graph.domains[arg] is None
            fits = self.is_dense(arg) if dense else count and ufunc_of(op) in SHIFTS
            free = arg not in self.routes and arg not in self.graph.forced
            whole = arg.shape == op.shape or None in (arg.shape, op.shape)
            if fits and free and whole and sum(a is arg for a in op.args) == 1:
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
                route = self.routes.get(model)
                seen = route is not None and not route.above and not route.gated
                known[model] = model.continuous and model not in self.graph.forced and not seen
            else:
                known[model] = any(known[part] for part in parts)
        return known[root]

    def _parts(self, model: Model[Any]) -> Any:
        graph = self.graph
        if model in graph.forced:
            return ()
        if isinstance(model, Distribution) or graph.domains[model] or model.kind in ("bool", "int"):
            return ()
        if model in graph.results:
            return self.choices.options(model)
        if (inner := self.context.inner(model)) is not None:
            return [inner]
        if isinstance(model, Op) and model.f.__name__ in STEPS:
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
                step.data, jacobian = solved(self.context, above.model, step.place, above.data)
                if jacobian is not None and (missing := step.fact.payload.missing) is not None:
                    jacobian = self.context.call(np.where, missing, 0.0, jacobian)
                self.pending += [(jacobian, step)] * (jacobian is not None)
            elif getattr(above.model, "f", None) in _CONTAINERS:
                step.data = above.data[step.place]
            else:
                step.data = above.data
            if type(step.data) in (list, tuple) and self._gives_array(step):
                step.data = np.asarray(step.data)
        return route.data

    def _gives_array(self, route: Route) -> bool:
        """Whether data that came as a list, for want of a known kind, is that of a distribution."""
        is_container = getattr(route.model, "f", None) in _CONTAINERS
        return not is_container and route.fact in self._sourced

    @cached_property
    def _sourced(self) -> set[Fact]:
        return {self.routes[model].fact for model in self.targets}

    def gate(self, route: Route) -> Any:
        """Whether a route is active."""
        choices = self.choices
        for step in _unknown(route, "gate"):
            above = step.above
            if above is None:
                step.gate = self.counts(step.fact)
            elif above.model in self.graph.results:
                step.gate = choices.both(above.gate, choices.chosen(above.model, step.place))
            elif _is_call(above.model, np.where):
                compare = np.not_equal if step.place == 1 else np.equal
                test = self.context.call(compare, self.context.value(above.model.args[0]), 0)
                step.gate = choices.both(above.gate, test)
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
        if route.fact.payload.missing is not None:
            return self._target_with_gaps(route, data, route.fact.payload.missing)
        self.pending.append((sources.observed(model, data), route))
        if route.private or not route.gated or (gate := self.gate(route)) is True:
            return data
        if not isinstance(model, Distribution):
            raise self.algebra.refuse("is observed only in some branches, and used in others")
        if values.shape_of(gate):
            return self.context.call(np.where, gate, data, sources.latent(model))
        choice = self.context.call(np.where, gate, 1, 0)
        return self.choices.pick(choice, [sources.latent(model), data])

    def _target_with_gaps(self, route: Route, data: Any, missing: Any) -> Any:
        """Missing entries are dropped if nothing reads them, and are otherwise latent."""
        model, sources = route.model, self.sources
        if isinstance(model, Distribution) and sources.shape(model) == missing.shape:
            unread = route.private and self.context.uses[route.fact.model] == 1
            weight = sources.with_gaps(model, data, missing) if unread else None
            if weight is not None:
                self.pending.append((weight, route))
                return data
            known = type(data) is np.ndarray or (type(data) is Node and model.continuous)
            if known and not route.gated:
                return sources.latent(model, (data, missing))
        raise self.algebra.refuse("has missing entries in a way that cannot be compiled")

    def count(self, equals: Callable[..., Any]) -> None:
        """Count the weights of all routes. `equals` gives that of a discrete value's data."""
        nodes, outweighed = self.context.nodes, set()
        for route in self.dead_ends:
            nodes.owner = model = route.model
            data, missing = self.data(route), route.fact.payload.missing
            if route.dense and type(data) is float and data % 1 and model.kind in ("bool", "int"):
                weight = -math.inf
            else:
                weight = equals(self.context.values[model], data, model, missing)
            if route.dense and any(c != -math.inf for c in values.cells(weight)):
                if weight != 0 or not self._is_sure(route):
                    raise self.algebra.refuse(
                        "may be a point mass where it is observed", route.fact.model
                    )
                outweighed.add(route.fact)
            self.context.weights.add(weight, self.gate(route))
        for route in self.routes.values():
            if route.above:
                self.data(route)  # which counts the Jacobians
        for weight, route in self.pending:
            nodes.owner = route.model
            weight = -math.inf if outweighed and route.fact in outweighed else weight
            self.context.weights.add(weight, self.gate(route) if route.gated else True)

    def _is_sure(self, route: Route) -> bool:
        """Whether a route is active with positive probability, whatever the other evidence."""
        chain = route.fact.model
        if route.above is None or route.above.model is not chain or route.fact in self.holders:
            return False
        if chain not in self.graph.results or len(chain.args) > 1:
            return False
        [parent], context = chain.args, self.context
        alone = context.uses[parent] == 1 + (parent in self._reported)
        if type(parent) not in (Flip, Select) or not alone or parent in self.graph.forced:
            return False
        return _is_inside(context.values[parent.args[0]])

    @cached_property
    def _reported(self) -> set[Model[Any]]:
        return set(self.context.problem.report)


def _unknown(route: Route | None, field: str) -> list[Route]:
    """The last steps of a route, for which `field` is still to be found, in order."""
    steps = []
    while route is not None and getattr(route, field) is None:
        steps.append(route)
        route = route.above
    return steps[::-1]


def _length(data: Any) -> int | None:
    return len(data) if isinstance(data, list | tuple) or np.ndim(data) else None


def _is_call(model: Model[Any], function: Any) -> bool:
    return isinstance(model, Op) and getattr(model.f, "function", None) is function


def _is_inside(weights: Any) -> bool:
    """Whether a coin's chance, or a vector of weights, leaves every outcome possible."""
    if type(weights) is Node:
        return weights.varies == BY_POSITION
    known = kind_of(weights) is not None
    return known and bool(np.all(weights > 0) if np.ndim(weights) else 0 < weights < 1)
