"""Distributions built from others.

The distributions given to them are patterns: only their family and their arguments are used.
"""

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from ppl.errors import BadType, BadValue, SearchExhausted, Unsupported
from ppl.model.core import Constant, Model, as_model
from ppl.model.discrete import DiscreteUniform, Select
from ppl.model.distribution import Distribution, Rng, Shape, ShapeLike
from ppl.model.supports import EXTENDED, WEIGHTS, Integers, Interval, OrderedVector, Support
from ppl.model.univariate import Univariate
from ppl.model.values import show

ORDER_TRIES = 100_000  # rounds of rejection when drawing unlike entries in order


def _pattern(owner: str, model: Any, kind: type[Any]) -> Any:
    if not isinstance(model, kind):
        what = "of single numbers " if kind is Univariate else ""
        raise BadType(f"{owner} takes a distribution {what}such as Normal, not {show(model)}.")
    return model


class Truncated(Univariate[Any]):
    """A distribution cut to the range from `low` to `high`, and renormalised.

    Unlike an interval condition, the cut says nothing about the distribution's parameters.

    >>> ppl.Truncated(ppl.Normal(0, 1, shape=2), low=0).shape
    (2,)
    """

    def __init__(
        self,
        model: Model[Any],
        low: Any = None,
        high: Any = None,
        *,
        shape: ShapeLike = None,
        name: str | None = None,
    ) -> None:
        self.inner: Univariate[Any] = _pattern("Truncated", model, Univariate)
        self.parameters = (("low", EXTENDED), ("high", EXTENDED), *self.inner.parameters)
        self.kind, self.continuous = self.inner.kind, model.continuous
        bounds = -math.inf if low is None else low, math.inf if high is None else high
        super().__init__(*bounds, *model.args, shape=shape or self.inner.size or None, name=name)

    @property
    def family(self) -> Any:
        return super().family, self.inner.family

    def consistent(self, low: Any, high: Any, *params: Any) -> tuple[Any, str]:
        holds, demand = self.inner.consistent(*params)
        start, end = self.support(low, high, *params)  # type: ignore[misc]
        overlaps = start < end if self.continuous else start <= end
        return holds & overlaps, demand or "the range must hold some of the distribution's values"

    def support(self, low: Any, high: Any, *params: Any) -> Support:
        whole: Any = self.inner.support(*params)
        if not self.continuous:
            low, high = np.ceil(low), np.floor(high)
        start, end = _extreme(np.maximum, whole.low, low), _extreme(np.minimum, whole.high, high)
        return Interval(start, end) if self.continuous else Integers(start, end)

    def log_density(self, x: Any, low: Any, high: Any, *params: Any) -> Any:
        return self.inner.log_density(x, *params) - self.inner.log_mass(low, high, *params)

    def draw(self, rng: Rng, size: Shape | None, low: Any, high: Any, *params: Any) -> Any:
        return self.inner.draw_between(rng, size, low, high, *params)

    def log_mass(self, low: Any, high: Any, *params: Any) -> Any:
        start, end, *rest = params
        part = self.inner.log_mass(np.maximum(low, start), np.minimum(high, end), *rest)
        return part - self.inner.log_mass(start, end, *rest)

    def log_tail(self, x: Any, upper: bool, *params: Any) -> Any:
        if upper:
            return self.log_mass(x if self.continuous else np.floor(x) + 1, math.inf, *params)
        return self.log_mass(-math.inf, x, *params)

    def quantile(self, log_p: Any, upper: bool, low: Any, high: Any, *params: Any) -> Any:
        beyond = self.inner.log_tail(self._edges(low, high)[upper], upper, *params)
        inside = log_p + self.inner.log_mass(low, high, *params)
        return self.inner.quantile(np.logaddexp(beyond, inside), upper, *params)

    def draw_between(self, rng: Rng, size: Shape | None, low: Any, high: Any, *params: Any) -> Any:
        start, end, *rest = params
        return self.draw(rng, size, np.maximum(low, start), np.minimum(high, end), *rest)


def _extreme(pick: np.ufunc, a: Any, b: Any) -> Any:
    """The larger or smaller bound. An infinite one stays a plain number, as transforms need."""
    for this, other in ((a, b), (b, a)):
        if isinstance(this, float) and math.isinf(this):
            return this if pick(this, 0.0) == this else other
    return pick(a, b)


class Mixture(Distribution[Any]):
    """Each entry comes from one of `components`, by its own choice, which is summed out.

    `components` is a list of distributions, or one whose last batch axis runs over them.

    >>> ppl.Mixture([0.3, 0.7], ppl.Normal([-2, 2], 1), shape=100).shape
    (100,)
    """

    def __init__(
        self, weights: Any, components: Any, *, shape: ShapeLike = None, name: str | None = None
    ) -> None:
        self.components = [_component(c) for c in _split(components)]
        first = self.components[0]
        if len({(c.continuous, c.event_ndim) for c in self.components}) > 1:
            raise BadValue(
                f"{name or 'Mixture'}: the components must be all continuous or all discrete, "
                "and of one shape. Use `Dist` to mix a point mass with a density."
            )
        self.kind = first.kind if len({c.kind for c in self.components}) == 1 else "int"
        self.continuous, self.event_ndim = first.continuous, first.event_ndim
        rules = [rule for c in self.components for rule in c.parameters]
        self.parameters = (("weights", WEIGHTS), *rules)
        args = [arg for c in self.components for arg in c.args]
        sizes = [c.size for c in self.components]
        shape = np.broadcast_shapes(*sizes) or None if shape is None else shape
        super().__init__(weights, *args, shape=shape, name=name)

    @property
    def family(self) -> Any:
        return super().family, *(component.family for component in self.components)

    def _each(self, params: tuple[Any, ...]) -> Iterator[tuple[Distribution[Any], tuple[Any, ...]]]:
        start = 0
        for component in self.components:
            yield component, params[start : start + len(component.args)]
            start += len(component.args)

    def event(self, *shapes: Shape) -> Shape:
        weights = shapes[0]
        if weights[-1] != len(self.components):
            raise BadValue(
                f"{self.label} has {weights[-1]} weights for {len(self.components)} components."
            )
        component, own = next(self._each(shapes[1:]))
        return component.event(*own)

    def consistent(self, weights: Any, *params: Any) -> tuple[Any, str]:
        tests = [component.consistent(*own) for component, own in self._each(params)]
        return reduce(lambda a, b: (a[0] & b[0], a[1] or b[1]), tests)

    def support(self, weights: Any, *params: Any) -> Support:
        supports: list[Any] = [component.support(*own) for component, own in self._each(params)]
        if self.event_ndim:
            return supports[0]  # type: ignore[no-any-return]
        low = reduce(lambda a, b: _extreme(np.minimum, a, b), [s.low for s in supports])
        high = reduce(lambda a, b: _extreme(np.maximum, a, b), [s.high for s in supports])
        return Interval(low, high) if self.continuous else Integers(low, high)

    def log_density(self, x: Any, weights: Any, *params: Any) -> Any:
        logs = np.log(weights / np.sum(weights, axis=-1, keepdims=True))
        terms = [
            logs[..., k] + _component_density(component, x, own)
            for k, (component, own) in enumerate(self._each(params))
        ]
        return reduce(np.logaddexp, terms)

    def draw(self, rng: Rng, size: Shape | None, weights: Any, *params: Any) -> Any:
        choice = np.asarray(Select.draw(self, rng, size, weights))  # type: ignore[arg-type]
        choice = choice.reshape(choice.shape + (1,) * self.event_ndim)
        draws = [component.draw(rng, size, *own) for component, own in self._each(params)]
        return np.select([choice == k for k in range(len(draws))], draws, draws[0])


def _component_density(component: Distribution[Any], x: Any, params: tuple[Any, ...]) -> Any:
    support: Any = component.support(*params)
    bounds = [bound for bound in support if not (isinstance(bound, float) and math.isinf(bound))]
    return component.pointwise(x, *params) if bounds else component.log_density(x, *params)


def _component(component: Any) -> Distribution[Any]:
    model = as_model(component)
    if isinstance(model, Constant) and model.kind == "int":
        return DiscreteUniform(model, model)
    return _pattern("Mixture", model, Distribution)  # type: ignore[no-any-return]


def _split(components: Any) -> list[Any]:
    """The components as a list. A batch is cut along its last axis."""
    if not isinstance(components, Model):
        return list(components) or [None]
    whole: Distribution[Any] = _pattern("Mixture", components, Distribution)
    batch = (whole.shape or ())[: len(whole.shape or ()) - whole.event_ndim]
    if not batch:
        raise BadValue(f"Mixture needs a batch of components, but {whole.label} has none.")
    parts = []
    for k in range(batch[-1]):
        part = object.__new__(type(whole))
        vars(part).update(vars(whole), size=whole.size[:-1])
        pairs = zip(whole.args, whole.parameters, strict=True)
        part.args = tuple(_share(arg, rule.ndim, k) for arg, (_, rule) in pairs)
        parts.append(part)
    return parts


def _share(arg: Model[Any], ndim: int, k: int) -> Model[Any]:
    shape = arg.shape or ()
    if len(shape) <= ndim:
        return arg
    return arg[(..., min(k, shape[-ndim - 1] - 1), *[slice(None)] * ndim)]


class Ordered(Distribution[Any]):
    """A vector of independent continuous draws, given that they rise along the last axis.

    >>> ppl.Ordered(ppl.Normal(0, 2, shape=3)).shape
    (3,)
    """

    event_ndim = 1

    def __init__(
        self, model: Model[Any], *, shape: ShapeLike = None, name: str | None = None
    ) -> None:
        self.inner: Univariate[Any] = _pattern("Ordered", model, Univariate)
        if not model.continuous or not model.shape or model.shape[-1] < 2:
            raise BadValue(
                f"Ordered needs a continuous vector, but {model.label} has shape {model.shape}. "
                "Give it `shape=`, as in `Normal(0, 1, shape=3)`."
            )
        self.length, self.proper = model.shape[-1], self.inner.proper
        self.parameters = tuple(
            (key, rule._replace(test=_AllEntries(rule.test), ndim=1) if arg.shape else rule)
            for (key, rule), arg in zip(self.inner.parameters, model.args, strict=True)
        )
        super().__init__(*model.args, shape=shape or model.shape[:-1] or None, name=name)

    @property
    def family(self) -> Any:
        return self

    def event(self, *shapes: Shape) -> Shape:
        return (self.length,)

    def _spread(self, params: tuple[Any, ...]) -> list[Any]:
        """The parameters, lined up with the entries of each draw."""
        pairs = zip(self.parameters, params, strict=True)
        return [p[..., None] if getattr(p, "ndim", 0) and not r.ndim else p for (_, r), p in pairs]

    def consistent(self, *params: Any) -> tuple[Any, str]:
        holds, demand = self.inner.consistent(*self._spread(params))
        return np.min(holds, axis=-1) > 0 if getattr(holds, "ndim", 0) else holds, demand

    def support(self, *params: Any) -> Support:
        return OrderedVector(*self.inner.support(*self._spread(params)))

    def _alike(self, params: tuple[Any, ...]) -> bool:
        rows = [p for (_, rule), p in zip(self.parameters, params, strict=True) if rule.ndim]
        return all(isinstance(p, np.ndarray) and np.all(p == p[..., :1]) for p in rows)

    def log_density(self, x: Any, *params: Any) -> Any:
        joint = np.sum(self.inner.log_density(x, *self._spread(params)), axis=-1)
        if self._alike(params):
            return joint + math.lgamma(self.length + 1)
        return joint - self._log_chance_of_order(self._spread(params))

    def _log_chance_of_order(self, params: list[Any]) -> Any:
        """By the trapezoid rule, on a grid made of every entry's quantiles."""
        if not all(isinstance(p, int | float | np.ndarray) for p in params):
            raise Unsupported(
                f"{self.label} has unlike entries whose parameters are random. Sample it by "
                '"mh", or condition a plain vector on `np.diff(m) > 0`.'
            )
        params = [np.asarray(p)[..., None] for p in np.broadcast_arrays(*params)]
        log_p = -np.logaddexp(0, np.sinh(np.linspace(0, 5, 500)))
        grid = np.concatenate([self.inner.quantile(log_p, up, *params) for up in (True, False)], -1)
        grid = np.sort(grid.reshape(*grid.shape[:-2], 1, -1), axis=-1)
        below, above = (np.exp(self.inner.log_tail(grid, up, *params)) for up in (False, True))
        masses = np.where(below[..., 1:] < 0.5, np.diff(below), -np.diff(above))
        chance = below[..., 0, :]
        for k in range(1, self.length):
            steps = (chance[..., 1:] + chance[..., :-1]) / 2 * masses[..., k, :]
            chance = np.concatenate([0 * steps[..., :1], np.cumsum(steps, axis=-1)], axis=-1)
        return np.log(chance[..., -1])

    def draw(self, rng: Rng, size: Shape | None, *params: Any) -> Any:
        shape = (*(size or ()), self.length)
        x = self.inner.draw(rng, shape, *self._spread(params))
        if self._alike(params):
            return np.sort(x, axis=-1)
        for _ in range(ORDER_TRIES):
            unordered = np.any(np.diff(x, axis=-1) < 0, axis=-1, keepdims=True)
            if not unordered.any():
                return x
            x = np.where(unordered, self.inner.draw(rng, shape, *self._spread(params)), x)
        raise SearchExhausted(f"{self.label} is almost never in order. Order its parameters.")


class _AllEntries:
    """A parameter's test, over every entry of the last axis."""

    def __init__(self, test: Any) -> None:
        self.test = test

    def __call__(self, value: Any) -> Any:
        return np.min(np.where(self.test(value), 1.0, 0.0), axis=-1) > 0
