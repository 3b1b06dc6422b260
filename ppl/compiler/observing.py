"""Takes observed data along its routes, and counts the densities at their ends."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ppl.compiler import values
from ppl.compiler.inverting import solved
from ppl.compiler.nodes import BY_POSITION, Node
from ppl.compiler.routes import CONTAINERS, Route, Routes, is_call
from ppl.model.core import Model
from ppl.model.discrete import Flip, Select
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.operators import Ufunc
from ppl.model.values import kind_of


class Observing:
    """Finds the data and the gate at each step of the routes."""

    def __init__(self, routes: Routes) -> None:
        self.routes, self.context = routes, routes.context
        self.choices, self.sources = routes.choices, routes.sources
        self.graph, self.algebra = routes.graph, routes.algebra
        self.pending: list[tuple[Any, Route]] = []  # weights that wait for their gates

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
            elif getattr(above.model, "f", None) in CONTAINERS:
                step.data = above.data[step.place]
            else:
                step.data = above.data
            if type(step.data) in (list, tuple) and self._gives_array(step):
                step.data = np.asarray(step.data)
        return route.data

    def _gives_array(self, route: Route) -> bool:
        """Whether data that came as a list, for want of a known kind, is that of a distribution."""
        is_container = getattr(route.model, "f", None) in CONTAINERS
        return not is_container and route.fact in self._sourced

    @cached_property
    def _sourced(self) -> set[Fact]:
        return {self.routes.routes[model].fact for model in self.routes.targets}

    def gate(self, route: Route) -> Any:
        """Whether a route is active."""
        choices = self.choices
        for step in _unknown(route, "gate"):
            above = step.above
            if above is None:
                step.gate = self.counts(step.fact)
            elif above.model in self.graph.results:
                step.gate = choices.both(above.gate, choices.chosen(above.model, step.place))
            elif is_call(above.model, np.where):
                compare = np.not_equal if step.place == 1 else np.equal
                test = self.context.call(compare, self.context.value(above.model.args[0]), 0)
                step.gate = choices.both(above.gate, test)
            else:
                step.gate = above.gate
        return route.gate

    def counts(self, fact: Fact) -> Any:
        """Whether a piece of evidence counts."""
        gate = fact not in self.routes.holders
        for holder in self.routes.holders.get(fact, ()):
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
        atoms: dict[Route | None, Any] = {}  # the entries of an array that point masses explain
        for route in self.routes.dead_ends:
            nodes.owner = model = route.model
            data, missing = self.data(route), route.fact.payload.missing
            if route.above and is_call(route.above.model, np.where):
                atoms[route.above] = atoms.get(route.above, False) | self._count_constant(route)
                continue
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
        for route in self.routes.routes.values():
            if route.above:
                self.data(route)  # which counts the Jacobians
        for weight, route in self.pending:
            nodes.owner = route.model
            weight = -math.inf if outweighed and route.fact in outweighed else weight
            if route.dense and np.any(hits := atoms.get(route.above)):
                weight = self.context.call(np.where, hits, -math.inf, weight)
            self.context.weights.add(weight, self.gate(route) if route.gated else True)

    def _count_constant(self, route: Route) -> Any:
        """Count a constant side of an observed `np.where`. Gives the entries that it explains."""
        assert route.above is not None
        op, missing = route.above.model, route.fact.payload.missing
        gaps = False if missing is None else missing
        if type(data := self.data(route)) is not np.ndarray:
            raise self.algebra.refuse("is observed in a way that cannot be compiled", op)
        hits = (data == self.context.values[route.model]) & np.logical_not(gaps)
        is_sure = not route.above.gated and self._is_free_coin(op.args[0])
        if route.dense and hits.any() and not is_sure:
            raise self.algebra.refuse("may be a point mass where it is observed", op)
        self.context.weights.add(np.where(hits | gaps, 0.0, -math.inf), self.gate(route))
        return hits

    def _is_sure(self, route: Route) -> bool:
        """Whether a route is active with positive probability, whatever the other evidence."""
        chain = route.fact.model
        if (
            route.above is None
            or route.above.model is not chain
            or route.fact in self.routes.holders
        ):
            return False
        if chain not in self.graph.results or len(chain.args) > 1:
            return False
        return self._is_free_coin(chain.args[0])

    def _is_free_coin(self, parent: Model[Any]) -> bool:
        """Whether a model is a coin or a choice that one other uses, and can take every value."""
        context = self.context
        alone = context.uses[parent] == 1 + (parent in self._reported)
        if type(parent) not in (Flip, Select) or not alone or parent in self.graph.forced:
            return False
        chances = context.values[parent.args[0]]
        if type(parent) is Flip and type(chances) is not Node and kind_of(chances):
            return parent.by_logit or bool(np.all((chances > 0) & (chances < 1)))
        return _is_inside(chances)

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


def _is_inside(weights: Any) -> bool:
    """Whether a random chance, or a vector of weights, leaves every outcome possible."""
    if type(weights) is Node:
        return weights.varies == BY_POSITION
    return kind_of(weights) is not None and bool(np.all(weights > 0))
