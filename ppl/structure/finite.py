"""Finite domains that follow from a model's kind and support, with no function called."""

import itertools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.model.chain import Switch
from ppl.model.core import Constant, Model
from ppl.model.discrete import Select
from ppl.model.distribution import Distribution
from ppl.model.operators import Op
from ppl.model.supports import Integers
from ppl.model.syntax import index
from ppl.structure.tables import BOOLEANS, Domain
from ppl.structure.tracing import is_container

if TYPE_CHECKING:
    from ppl.structure.graph import Graph

MAX_DOMAIN = 100_000  # values of one distribution that count as a finite domain
MAX_BOUNDS = 65_536  # combinations of parameters for which a support is worked out


def is_scalar(graph: Graph, model: Distribution[Any]) -> bool:
    """Whether a distribution makes a single draw of a single number."""
    if model.shape is not None or model.event_ndim or model.size:
        return model.shape == ()
    for arg, (_, rule) in zip(model.args, model.parameters, strict=True):
        shape, domain = graph.source(arg).shape, graph.domains[arg]
        if shape is not None:
            ranks = {len(shape)}
        else:
            values = domain or [world[0] for world in graph.examples.of([arg])]
            ranks = {np.ndim(value) for value in values if value is not None}
        if ranks != {rule.ndim}:
            return False
    return True


def entries(graph: Graph, model: Distribution[Any]) -> Domain | None:
    """The values of each entry of a distribution, if they are finite."""
    if model.kind != "int" or model.event_ndim:
        return BOOLEANS if model.kind == "bool" else None
    given = [known(graph, arg) for arg in model.args]
    shapes = [arg.shape for arg in model.args]
    if None in shapes or not type(model).__module__.startswith("ppl."):
        return _entries(graph, model, given)
    if (key := (model.family, *map(id, given), *shapes)) not in graph.shared.supports:
        graph.shared.supports[key] = _entries(graph, model, given), given
    return graph.shared.supports[key][0]


def _entries(graph: Graph, model: Distribution[Any], given: list[Domain | None]) -> Domain | None:
    bounds = [math.inf, -math.inf]
    choices = [own or [_unknown(graph, arg)] for own, arg in zip(given, model.args, strict=True)]
    if math.prod(map(len, choices)) > MAX_BOUNDS:
        return None
    for params in itertools.product(*choices):
        try:
            support = model.support(*map(np.asarray, params))
        except IndexError, TypeError:
            if isinstance(model, Select) and graph.domains.get(model.args[0]):
                continue  # a bad parameter, which raises only if it has weight
            return None
        if not isinstance(support, Integers):
            return None
        low, high = support.low, support.high
        if type(low) is not int or type(high) is not int:
            low, high = float(np.min(low)), float(np.max(high))
        if not high - low < MAX_DOMAIN:
            return None
        bounds = [min(bounds[0], low), max(bounds[1], high)]
    if not 0 <= bounds[1] - bounds[0] < MAX_DOMAIN:
        return None
    return graph.shared.integers(int(bounds[0]), int(bounds[1]))


def _unknown(graph: Graph, arg: Model[Any]) -> Any:
    """NaN in the shape of a model, so that a bound that depends on it is NaN."""
    source = graph.source(arg)
    shape = (len(source.args),) if is_container(source) else source.shape
    if shape is None and arg in graph.results:
        shapes = {r.shape for r in graph.results[arg] if isinstance(r, Model)}
        shape = shapes.pop() if len(shapes) == 1 else None
    return np.broadcast_to(math.nan, shape or ())


def of_operation(graph: Graph, model: Op) -> Domain | None:
    """The values of an operation that has no table: a test, or an entry of a finite array."""
    if model.shape != ():
        return None
    if model.kind == "bool":
        return BOOLEANS
    whole = model.args[0]
    is_entry = getattr(model.f, "function", None) is index and whole not in graph.forced
    return entries(graph, whole) if is_entry and isinstance(whole, Distribution) else None


def known(graph: Graph, model: Model[Any]) -> Domain | None:
    """A domain that needs no exploring, which cannot be done in the middle of a trace."""
    if model in graph.domains:
        return graph.domains[model]
    if isinstance(model, Constant):
        return (model.value,)
    if isinstance(model, Distribution) and model.shape == ():
        return entries(graph, model)
    if isinstance(model, Switch) and all(isinstance(r, Constant) for r in model.results):
        return graph.shared.domain(result.compute_value(None) for result in model.results)
    return BOOLEANS if (model.kind, model.shape) == ("bool", ()) else None


def is_single(graph: Graph, model: Model[Any]) -> bool:
    """Whether a model's value is a single number, and not an array."""
    if (shape := graph.source(model).shape) is not None:
        return shape == ()
    return all(type(world[0]) in (bool, int, float) for world in graph.examples.of([model]))
