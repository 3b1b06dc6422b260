"""Finds spike-and-slab latents, whose prior is a choice between very different scales.

A sampler that takes local steps in the slab never finds the spike, and nothing in its draws shows
the loss. It takes a move that changes the choice and the value together. Written as location +
scale × standard draw, the value follows the choice; and the object engine draws both at once.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.errors import Unsupported
from ppl.model import continuous
from ppl.model.conditions import Equals
from ppl.model.core import Constant, Model
from ppl.model.derived import Mixture
from ppl.model.discrete import Flip, Select
from ppl.model.distribution import Distribution
from ppl.model.operators import Op
from ppl.structure.graph import Graph
from ppl.structure.problem import Problem

SPIKE_RATIO = 30  # of the widest scale to the narrowest
DEPTH = 4  # operations between an array of choices and the scale that they set

# Families whose last parameter is a scale. In the first a location comes before it.
_LOCATED = (continuous.Normal, continuous.StudentT, continuous.Cauchy, continuous.Laplace)
_SCALED = (*_LOCATED, continuous.HalfNormal, continuous.HalfStudentT, continuous.HalfCauchy)


def find_spike(problem: Problem) -> Model[Any] | None:
    """An unobserved spike-and-slab model on which another distribution depends, if there is one."""
    return next(iter(find_spikes(problem)), None)


def find_spikes(problem: Problem) -> list[Model[Any]]:
    graph = problem.graph
    observed = {fact.model for fact in problem.evidence if isinstance(fact.payload, Equals)}
    spikes = [m for m in problem.models if m not in observed and _is_spike(graph, m)]
    if not spikes:
        return []
    causes: set[Model[Any]] = set()
    for model in reversed(problem.models):
        if model not in problem.forced and (model in causes or isinstance(model, Distribution)):
            causes.update(graph.uses(model))
    return [m for m in spikes if m in causes]


def unfolded(problem: Problem) -> dict[Model[Any], Model[Any]]:
    """For each spike, the form in which its value follows the choice. Raises if one has none."""
    graph, bounded = problem.graph, {fact.model for fact in problem.evidence}
    forms: dict[Model[Any], Model[Any]] = {}
    for spike in find_spikes(problem):
        form = spike if spike in graph.results else _standardised(spike)
        if form is None or spike in bounded:
            raise Unsupported(f"{problem.label(spike)} has a spike that local steps would miss.")
        forms[spike] = form
    graph.explore(forms.values())
    return forms


def _standardised(model: Any) -> Model[Any] | None:
    parts = model.components if isinstance(model, Mixture) else [model]
    if model.shape is None or any(type(part) not in _SCALED for part in parts):
        return None
    values = [_stretched(part, model.shape) for part in parts]
    if len(values) == 1:
        return values[0]
    choice, value = Select(model.args[0], shape=model.shape or None), values[0]
    for k, other in enumerate(values[1:], 1):
        value = np.where(choice == k, other, value)  # type: ignore[assignment]
    return value


def _stretched(model: Any, shape: tuple[int, ...]) -> Model[Any]:
    """Location + scale × standard draw. The root makes a negative scale an error."""
    *rest, scale = model.args
    location = rest.pop() if type(model) in _LOCATED else 0
    standard = type(model)(*rest, *[0] * (type(model) in _LOCATED), 1, shape=shape or None)
    return location + np.sqrt(scale) ** 2 * standard  # type: ignore[no-any-return]


def _is_spike(graph: Graph, model: Model[Any]) -> bool:
    if model in graph.forced:
        return False
    if isinstance(model, _SCALED):
        scale = model.args[-1]
        scales = _choices(graph, scale) if _is_chosen(graph, scale, DEPTH) else []
    elif isinstance(model, Mixture):
        scales = _scales(graph, model.components)
    elif model in graph.results:
        scales = _scales(graph, graph.results[model])
    else:
        return False
    sizes = [float(np.max(scale)) for scale in scales if np.asarray(scale).dtype.kind in "iuf"]
    return len(sizes) > 1 and max(sizes) > SPIKE_RATIO * min(sizes) > 0


def _scales(graph: Graph, options: Sequence[Any]) -> list[Any]:
    scaled = (option.args[-1] for option in options if isinstance(option, _SCALED))
    return [value for scale in scaled for value in _choices(graph, scale)]


def _choices(graph: Graph, scale: Model[Any]) -> Sequence[Any]:
    """The values that a scale may take, with each continuous latent in it at a typical one."""
    if (domain := graph.domains.get(scale)) is not None:
        return domain
    try:
        with np.errstate(all="ignore"):
            return [_if_all(graph, choice, scale, DEPTH) for choice in (False, True)]
    except ArithmeticError, LookupError, TypeError, ValueError:
        return []


def _is_chosen(graph: Graph, model: Model[Any], depth: int) -> bool:
    """Whether a finite choice has a say in a model's value."""
    if isinstance(model, Flip | Select) or len(graph.domains.get(model) or ()) > 1:
        return True
    is_open = depth and not isinstance(model, Distribution)
    return bool(is_open) and any(_is_chosen(graph, used, depth - 1) for used in graph.uses(model))


def _if_all(graph: Graph, choice: bool, model: Model[Any], depth: int) -> Any:
    """The value of an expression if all its coins or choices fall one way."""
    if isinstance(model, Constant):
        return model.value
    if isinstance(model, Flip | Select) and model.shape is not None:
        return np.full(model.shape, choice, bool if model.kind == "bool" else int)
    if (domain := graph.domains.get(model)) is not None:
        return domain[-choice]
    if isinstance(model, Distribution):
        return np.median([value for (value,) in graph.examples.of([model])], axis=0)
    if isinstance(model, Op) and depth:
        return model.f(*[_if_all(graph, choice, arg, depth - 1) for arg in model.args])
    if model in graph.stand_ins and depth:
        return _if_all(graph, choice, graph.stand_ins[model], depth - 1)
    if depth and isinstance(result := graph.results[model][-choice], Model):
        return _if_all(graph, choice, result, depth - 1)
    raise LookupError(model)
