"""Passes an observed value down to the source whose density it is counted by.

The way leads through Chains, each of which adds a gate, and through invertible functions, each of
which adds a Jacobian.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.compiler.choices import Choices
from ppl.compiler.context import Context
from ppl.compiler.inverting import SHIFTS, ufunc_of
from ppl.compiler.operations import STEPS
from ppl.compiler.sources import Sources
from ppl.model.compose import make_list, make_tuple
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.functions import stack
from ppl.model.operators import Op, Ufunc
from ppl.structure.tables import Domain

CONTAINERS = (make_list, make_tuple, stack)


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
    above: Route | None = None
    place: int = 0
    data: Any = None
    gate: Any = None


class Routes:
    """Finds the routes, before any model has a value."""

    def __init__(self, context: Context, choices: Choices, sources: Sources) -> None:
        self.context, self.choices, self.sources = context, choices, sources
        self.graph, self.algebra = context.graph, context.algebra
        self.routes: dict[Model[Any], Route] = {}
        self.targets: set[Model[Any]] = set()  # the sources at which routes end
        self.dead_ends: list[Route] = []  # these end at a value that must equal the data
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
        if is_call(model, np.where) and len(model.args) == 3:
            return self._by_entry(route)
        whole = not route.above and route.fact.payload.missing is None
        if f in CONTAINERS and whole and _length(data) == len(model.args):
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
        """The steps into `np.where`, if it picks among arrays of independent draws or constants."""
        op = route.model
        steps = [self._step(route, arg, k, True) for k, arg in enumerate(op.args)][1:]
        for step in [step for step in steps if not step.model.fixed]:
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


def _length(data: Any) -> int | None:
    return len(data) if isinstance(data, list | tuple) or np.ndim(data) else None


def is_call(model: Model[Any], function: Any) -> bool:
    """Whether a model is a call of one of NumPy's functions."""
    return isinstance(model, Op) and getattr(model.f, "function", None) is function
