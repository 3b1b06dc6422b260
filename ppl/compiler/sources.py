"""Lowers the sources of randomness: distributions, and Chains over private ones."""

import math
from collections.abc import Hashable
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import values
from ppl.compiler.absorbing import Absorbing
from ppl.compiler.choices import Choices
from ppl.compiler.context import Context
from ppl.compiler.counts import counts
from ppl.compiler.funnels import is_funnel, uncentred
from ppl.compiler.latents import Latent
from ppl.compiler.nodes import Node, Rule, Shape
from ppl.compiler.values import FINITE, POSTPONED, Failed, Form, Table, argument_key
from ppl.compiler.weights import Instead, has_failed, required
from ppl.model.core import Constant, Model
from ppl.model.discrete import Select
from ppl.model.distribution import Distribution
from ppl.model.multivariate import MultivariateNormal
from ppl.model.operators import Ufunc
from ppl.model.values import same, value_key
from ppl.structure.tables import Domain

DENSITY_CELLS = 20_000  # variants of one density on the tape; with more, its variables are pinned
MERGED_DENSITY = 250_000  # cells of a Chain's density that are one table
SUMMED_STATES = 2_000  # beside a tape, a count with more values is an integer input
POSITIVE_DEPTH = 4  # operations through which a parameter is shown to be positive

_KEEP_POSITIVE = (np.add, np.multiply, np.divide, np.power, np.sqrt)
_NEEDS_TABLE = FINITE | {Failed}


class Sources:
    """Makes variables, positions and integer inputs, and counts their densities."""

    def __init__(self, context: Context, choices: Choices) -> None:
        self.context, self.choices = context, choices
        self.graph, self.algebra, self.nodes = context.graph, context.algebra, context.nodes
        self.bounds: dict[Model[Any], list[list[Model[Any]]]] = {}  # lower and upper, by evidence
        self.absorbing = Absorbing(context, choices)
        self._forms: dict[int, tuple[Form, Domain]] = {}
        self._tables: dict[Hashable, Form] = {}
        self._priors: dict[Any, Any] = {}  # shared by like distributions of one constant
        self._risky: list[tuple[Model[Any], Any, Any]] = []

    # Densities

    def params(self, model: Distribution[Any]) -> list[Any]:
        """The values of a distribution's parameters, with a variable for each draw in any plate."""
        known = self.context.values
        params = [known[arg] for arg in model.args]
        for place, param in enumerate(params):
            if type(param) in POSTPONED:
                param = params[place] = self.algebra.definite(param)
            if (rank := model.parameters[place][1].ndim) and type(param) is not Node:
                params[place] = self._by_draw(param, rank)
        return params

    def _by_draw(self, param: Any, rank: int) -> Any:
        plates = values.plates(param)
        if plates and all(plate.ids.shape[-rank:] == (1,) * rank for plate in plates):
            return self.context.operations.replate(param, lambda ids: ids[(..., *(0,) * rank)])
        return self.algebra.apply(_as_array, _as_array, [self.algebra.whole(param)])

    def density(self, model: Model[Any], x: Any, domain: Domain | None = None) -> Any:
        """The log density of a source at `x`, which is data or is drawn from `domain`."""
        if isinstance(model, Distribution):
            own = self.graph.domains[model]
            own = None if domain is None or own is domain else own
            args = [x, *self.params(model)]
            if _NEEDS_TABLE.isdisjoint(map(type, args)):
                return self._density(model, own, *args)
            if own is None and (table := self.context.densities.table(model, args)) is not None:
                return table
            key = (model.family, id(own))
            return self.algebra.apply(key, partial(self._density, model, own), args, DENSITY_CELLS)
        if isinstance(model, Constant):
            point = self.context.constant(model)
            return self.algebra.apply(
                ("point", domain is None), partial(self._point, domain is None), [x, point]
            )
        if model not in self.absorbing.mixtures:
            return self._picked_density(model, x, domain)
        parts = [self.density(option, x, domain) for option in self.choices.options(model)]
        [parent], by_option = model.args, dict(zip(self.choices.options(model), parts, strict=True))
        chances = [self.density(parent, value) for value in self.graph.domains[parent] or ()]
        parts = [by_option[result] for result in self.graph.results[model]]  # type: ignore[index]
        return self.algebra.apply("mix", self._mix, chances + parts, DENSITY_CELLS)

    def _picked_density(self, chain: Model[Any], x: Any, domain: Domain | None) -> Any:
        """The density of a Chain's active result. Like tables of constants are worked out once."""
        choice, options, key = self.choices.choice(chain), self.choices.options(chain), None
        if domain is not None and type(x) is Table and type(choice) is Table:
            key = (x.form, id(domain), choice.form, *map(self._constant_key, options))
            if key in self._tables:
                return Table(choice.scope + x.scope, self._tables[key])
        parts = [self.density(option, x, domain) for option in options]
        weight = self.choices.pick(choice, parts, MERGED_DENSITY)
        if (
            key
            and None not in key
            and type(weight) is Table
            and weight.scope == choice.scope + x.scope
        ):
            self._tables[key] = weight.form
        return weight

    def _constant_key(self, model: Model[Any]) -> Hashable:
        """A key for a distribution whose parameters are constants. None for any other model."""
        if not isinstance(model, Distribution) or {*map(type, model.args)} != {Constant}:
            return None
        return model.family, *[argument_key(self.context.values[arg]) for arg in model.args]

    def _mix(self, *cells: Any) -> Any:
        """The log of a weighted sum, from the logs of the weights and then those of the terms.

        One choice is made for the whole of an array, so its entries' densities are added first.
        """
        add, total = self.algebra.add, self.algebra.total
        terms = [
            chance if type(part) is float and part == 0 else add(chance, total(part))
            for chance, part in zip(cells, cells[len(cells) // 2 :], strict=False)
            if type(part) is not float or part > -math.inf
        ]
        return reduce(partial(self.context.cell, np.logaddexp), terms) if terms else -math.inf

    def _density(self, model: Distribution[Any], own: Domain | None, x: Any, *params: Any) -> Any:
        if own is not None and value_key(x) not in self.graph.shared.codes(own):
            fault = self.context.densities.doubts(model, params)
            return fault if type(fault) is Failed else -math.inf
        return self.context.densities.log_density(model, True, x, *params)

    def _point(self, observed: bool, x: Any, point: Any) -> Any:
        if type(x) is Node:
            return self.nodes.call(required, [self.nodes.call(np.equal, (x, point))])
        equal = same(x, point) if observed else value_key(x) == value_key(point)
        return 0.0 if equal else -math.inf

    def prior(self, model: Model[Any], weight: Any, stand_in: Any) -> None:
        """Count a latent's density. `stand_in()` is a proper one, for where it is undefined."""
        if has_failed(weight):
            self.context.doubts.append((model, weight))
            weight = self.algebra.apply(Instead, Instead(), [weight, stand_in()])
        if self.graph.results and values.varies(weight) and not self._is_safe(model):
            self._risky.append((model, weight, stand_in))
        else:
            self.context.weights.add(weight)

    def _is_safe(self, model: Model[Any]) -> bool:
        """Whether a density is plainly proper, even in states where its model is not active."""
        if not isinstance(model, Distribution):
            return all(o.fixed or self._is_safe(o) for o in self.absorbing.parts(model))
        params = [self.context.values[arg] for arg in model.args]
        if any(
            values.varies(p)
            and not (type(p) is Node and (isinstance(arg, Distribution) or self._is_positive(arg)))
            for arg, p in zip(model.args, params, strict=True)
        ):
            return False
        if not any(map(values.varies, params)):
            return model.proper
        return values.UNKNOWN.isdisjoint(
            {*map(type, params)} - {Node}
        ) and not self.context.densities.doubts(model, params)

    def _is_positive(self, model: Model[Any], depth: int = POSITIVE_DEPTH) -> bool:
        """Whether a value is plainly above zero in every state, as a scale from a precision is."""
        value = self.context.values.get(model)
        if type(value) is not Node:
            return model.fixed and bool(values.span(value) and np.all(value))
        if isinstance(model, Distribution):
            return model.continuous and bool(value.span)
        if not (depth and isinstance(model, Ufunc)):
            return False
        ufunc = model.f.ufunc  # type: ignore[attr-defined]
        args = model.args[:1] if ufunc is np.power and model.args[1].fixed else model.args
        return ufunc in _KEEP_POSITIVE and all(self._is_positive(arg, depth - 1) for arg in args)

    def finish(self) -> None:
        """Count the densities that may be undefined in states where their model is not active."""
        context, weights = self.context, self.context.weights
        for model, weight, stand_in in self._risky:
            self.nodes.owner = model
            if (active := self.choices.active(model)) is True:
                weights.add(weight)
            elif not getattr(model, "proper", True):
                raise self.algebra.refuse("is improper, and is drawn only in some branches")
            else:
                weights.add(context.call(_defined_or, weight, stand_in()))
                weights.add(context.call(_undefined, weight), active)

    # Latents

    def finite(self, model: Model[Any], domain: Domain, allowed: Domain) -> Any:
        """A finite source that evidence confines to the `allowed` part of its domain."""
        key = None
        if len(model.args) == 1 and model.args[0].fixed and isinstance(model, Distribution):
            key = model.family, id(model.args[0]), id(domain), id(allowed)
        if (like := self._priors.get(key)) is not None:
            x, weight = self.algebra.variable(like[0]), like[1]
            self.context.weights.add(Table(x.scope, weight) if type(weight) is Form else weight)
            return x
        many = allowed is domain and len(domain) > SUMMED_STATES and not isinstance(model, Select)
        if many and isinstance(model, Distribution) and self._has_tape:
            return counts(self, model, (), None)
        x = self.algebra.variable(form := self.form(allowed))
        weight = self.density(model, x, domain)
        self.prior(model, weight, partial(math.log, 1 / len(domain)))
        if key and not has_failed(weight):
            self._priors[key] = form, weight.form if type(weight) is Table else weight
        return x

    def form(self, domain: Domain) -> Form:
        """The form of a variable with these values."""
        if id(domain) not in self._forms:
            self._forms[id(domain)] = self.algebra.form((len(domain),), domain), domain
        return self._forms[id(domain)][0]

    @cached_property
    def _has_tape(self) -> bool:
        models, domains = self.context.problem.models, self.graph.domains
        return any(
            isinstance(m, Distribution) and m.continuous and domains[m] is None for m in models
        )

    def shape(self, model: Distribution[Any]) -> Shape:
        """The shape of a distribution's value."""
        if model.shape is not None:
            return model.shape
        known = self.context.values
        args = [self.algebra.definite(known[arg]) for arg in model.args]
        shapes = [values.shape_of(arg) for arg in args]
        return model.batch_shape(*shapes) + model.event(*shapes)

    def latent(self, model: Distribution[Any], seen: tuple[Any, Any] | None = None) -> Any:
        """A distribution with no finite domain. `seen` holds data and the mask of its gaps."""
        if seen is None and model in self.context.unfolded:
            if model in self.bounds:
                raise self.algebra.refuse("has a spike that local steps would miss, and bounds")
            return self.context.value(self.context.unfolded[model])
        if 0 in self.shape(model):
            return np.zeros(
                self.shape(model), {"bool": bool, "int": int}.get(model.kind or "", float)
            )
        if not model.continuous:
            return counts(self, model, self.shape(model), seen)
        latent = Latent(self.context, model, self.shape(model), seen)
        args = [*self._bounds(model), *self.params(model)]
        if _NEEDS_TABLE.isdisjoint(map(type, args)):
            if (
                seen is None
                and model not in self.bounds
                and is_funnel(self.context, model, args[2:])
            ):
                self.context.funnels[model] = None
            if model in self.context.funnels and not self.context.is_centred(model):
                x, weight = uncentred(latent, args[2:])
            else:
                x, weight = latent.value(*args), latent.weight(*args)
        else:
            x, weight = (
                self.algebra.apply(f, f, args, DENSITY_CELLS) for f in (latent.value, latent.weight)
            )
        self.prior(model, weight, latent.stand_in_weight)
        return x

    def _bounds(self, model: Model[Any]) -> list[Any]:
        ends: list[Any] = [None, None]
        for side, bounds in enumerate(self.bounds.get(model, ())):
            for bound in bounds:
                value = self.algebra.definite(self.context.value(bound))
                pick = np.minimum if side else np.maximum
                ends[side] = (
                    value if ends[side] is None else self.context.call(pick, ends[side], value)
                )
        return ends

    # Data

    def observed(self, model: Model[Any], data: Any) -> Any:
        """The log density of a source at `data`."""
        shape = values.shape_of(data) if type(data) is not float else ()
        for member in [model, *self.absorbing.members(model)]:
            if isinstance(member, Distribution) and self.shape(member) != shape:
                raise self.algebra.refuse(f"has another shape than its data, {shape}", member)
        return self.density(model, data)

    def with_gaps(self, model: Distribution[Any], data: Any, missing: NDArray[np.bool_]) -> Any:
        """The log density of the entries that were seen, or None if the others must be drawn."""
        axes = tuple(range(-model.event_ndim, 0))
        gone = missing.all(axis=axes)
        if (gone == missing.any(axis=axes)).all():
            filled = np.where(missing, data[~gone][0], data) if type(data) is np.ndarray else data
            return self.context.call(np.where, gone, 0.0, self.observed(model, filled))
        if isinstance(model, MultivariateNormal) and type(data) is np.ndarray and data.ndim == 1:
            key: Hashable = (model, _Marginal)
            call = partial(self._marginal, _Marginal(model, data, ~missing))
            return self.algebra.apply(key, call, self.params(model), DENSITY_CELLS)
        return None

    def _marginal(self, function: Any, *params: Any) -> Node:
        return self.nodes.call(function, params, Rule.ALONE, ())


class _Marginal:
    """The log density of the entries of a normal vector that were seen."""

    def __init__(self, model: MultivariateNormal, data: Any, seen: NDArray[np.bool_]) -> None:
        self.factored, self.data, self.seen = model.factored, data, np.flatnonzero(seen)
        self.plain = MultivariateNormal(0.0, np.eye(1))

    def __call__(self, mean: Any, matrix: Any) -> Any:
        cov = (matrix @ matrix.T if self.factored else matrix)[np.ix_(self.seen, self.seen)]
        return self.plain.log_density((self.data - mean)[self.seen], 0.0, cov)


def _as_array(cell: Any) -> Any:
    return np.asarray(cell) if isinstance(cell, list | tuple) else cell


def _defined_or(weight: Any, other: Any) -> Any:
    return np.where(np.isnan(weight), other, weight)


def _undefined(weight: Any) -> Any:
    return np.where(np.isnan(weight), math.nan, 0.0)
