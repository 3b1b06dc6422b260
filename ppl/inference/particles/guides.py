"""Guides: distributions to draw from in place of the prior, checked against the model."""

import math
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from ppl.errors import BadType, BadValue
from ppl.inference.particles import sites
from ppl.inference.particles.script import Script
from ppl.inference.particles.site import Site
from ppl.inference.particles.values import Rows, Some, Values, take
from ppl.inference.particles.world import World
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.supports import Integers, Interval, OrderedVector, RealVector
from ppl.model.values import show
from ppl.structure.graph import Graph

MAX_TRIED = 256  # values of a finite model, each of which the guide is asked for
_OPEN = (Interval, RealVector, OrderedVector)
_KINDS = {"bool": "Booleans", "int": "whole numbers", "real": "real numbers", None: "other values"}


class Guide:
    """Draws `target` from the family of `model`, given the values of `args`."""

    def __init__(self, target: Distribution[Any], model: Distribution[Any]) -> None:
        self.target, self.model, self.args = target, model, model.args

    def draw(self, world: World, rows: Rows, args: Sequence[Values]) -> Some:
        """`args` are the values of the target's arguments, and then of the guide's."""
        count = len(self.target.args)

        def with_prior(prior: Site, members: Rows) -> Some:
            def with_guide(guide: Site, fewer: Rows) -> Some:
                if len(fewer) < len(members):  # start again, with the particles that are valid
                    at = rows.searchsorted(fewer)
                    return self.draw(world, fewer, [take(values, at) for values in args])
                _check_site(self.target, prior, guide)
                return sites.draw_guided(world, prior, guide, members)

            own = [Some(rows, values).at(members) for values in args[count:]]
            return sites.with_sites(world, self.model, members, own, with_guide)

        return sites.with_sites(world, self.target, rows, args[:count], with_prior)


def checked(script: Script, guide: Any) -> dict[Model[Any], Guide]:
    """A user's `{model: distribution}`, if each distribution can stand in for its model."""
    if guide is None:
        return {}
    if not isinstance(guide, Mapping):
        raise BadType(f"guide must be a dict from models to distributions, not {show(guide)}.")
    guides: dict[Model[Any], Guide] = {}
    for key, model in guide.items():
        target = drawn_model(script, key, "The guide")
        if not isinstance(model, Distribution) or not model.proper:
            raise BadType(
                f"The guide for {target.label} must be a proper distribution such as Normal, but "
                f"it is {show(model)}. Put any choice in its arguments, or use Mixture."
            )
        _check_types(target, model)
        _check_support(target, _known_support(target), _known_support(model))
        guides[target] = Guide(target, model)
    _check_inputs(script, guides)
    return guides


def drawn_model(script: Script, key: Any, who: str) -> Distribution[Any]:
    """The distribution that a user means by a model or a name, if the run draws it."""
    assert script.problem
    if isinstance(key, str):
        named = {m.name: m for m in script.models if m.name} | script.problem.names
        key = named.get(key, key)
    if not isinstance(key, Model) or not (script.hidden or key in set(script.models)):
        label = key.label if isinstance(key, Model) else show(key)
        raise BadValue(f"{who} names {label}, which is no part of this model. Leave it out.")
    label = script.problem.label(key)
    if key in script.observed or key in script.graph.forced:
        raise BadValue(f"{who} names {label}, but the evidence sets its value. Leave it out.")
    if not isinstance(key, Distribution):
        raise BadType(
            f"{who} names {label}, which is computed and not drawn. "
            "Name the distributions that it is made from."
        )
    return key


def _check_types(target: Distribution[Any], guide: Distribution[Any]) -> None:
    if (target.kind, target.continuous) != (guide.kind, guide.continuous):
        raise BadType(
            f"{target.label} takes {_KINDS[target.kind]}, but its guide {guide!r} draws "
            f"{_KINDS[guide.kind]}. Use a distribution of the same type."
        )
    if None not in (target.shape, guide.shape):
        _check_shapes(target, target.shape, guide.shape)


def _check_shapes(target: Model[Any], ours: Any, theirs: Any) -> None:
    if ours != theirs:
        raise BadValue(
            f"{target.label} has shape {ours}, but its guide has shape {theirs}. "
            "Give the guide that `shape=`."
        )


def _known_support(model: Distribution[Any]) -> Any:
    """The support, with NaN for a bound that depends on other models."""
    params = [
        arg.value if isinstance(arg, Constant) else np.broadcast_to(math.nan, arg.shape or ())
        for arg in model.args
    ]
    try:
        return model.support(*params)
    except IndexError, TypeError:  # it depends on a shape that is not known yet
        return None


def _check_support(target: Model[Any], ours: Any, theirs: Any) -> None:
    """A guide must be able to draw every value that its model can."""
    if ours is None or theirs is None:
        return
    if isinstance(ours, Interval | Integers) and isinstance(theirs, Interval | Integers):
        slack = np.finfo(float).tiny  # an open end at zero
        if np.any(theirs.low > ours.low + slack) or np.any(theirs.high < ours.high):
            raise BadValue(
                f"{target.label} takes values {_span(ours)}, but its guide draws only values "
                f"{_span(theirs)}, which would bias the answer. Widen the guide."
            )
    elif type(ours) is not type(theirs) and not (isinstance(ours, _OPEN) and _is_whole(theirs)):
        raise BadValue(
            f"The values of {target.label} are of the kind {type(ours).__name__}, and its guide's "
            f"are {type(theirs).__name__}. Use a guide that covers the same set."
        )


def _is_whole(support: Any) -> bool:
    return isinstance(support, Interval | RealVector) and all(np.isinf(b).all() for b in support)


def _span(support: Any) -> str:
    low, high = np.min(support.low), np.max(support.high)
    return f"from {0 if abs(low) < 1e-300 else low:g} to {high:g}"


def _check_site(target: Distribution[Any], prior: Site, guide: Site) -> None:
    """The checks that had to wait for the arguments' values."""
    _check_shapes(target, prior.shape, guide.shape)
    _check_support(target, target.support(*prior.params), guide.model.support(*guide.params))
    support = target.support(*prior.params)
    if isinstance(support, Integers) and np.max(support.high) - np.min(support.low) < MAX_TRIED:
        for value in range(int(np.min(support.low)), int(np.max(support.high)) + 1):
            if np.any(np.isfinite(prior.log_density(value)) & np.isinf(guide.log_density(value))):
                raise BadValue(
                    f"{target.label} can be {bool(value) if target.kind == 'bool' else value}, "
                    "which its guide never draws. Give that value some weight."
                )


def _check_inputs(script: Script, guides: Mapping[Model[Any], Guide]) -> None:
    """A guide may use the model's other values, unless they wait on the one that it draws."""
    graph: Graph = script.graph
    stand_for = {guide.model: target for target, guide in guides.items()}
    inputs = [arg for guide in guides.values() for arg in guide.args]
    graph.explore(inputs)
    models = graph.order([*guides, *inputs])
    for model in set(stand_for).intersection(models).difference(script.models):
        raise BadValue(
            f"A guide uses the guide for {stand_for[model].label}. "
            "Use that model itself, which holds the value drawn."
        )
    by_serial = {target.serial: target for target in guides}
    waits = {t.serial: [m.serial for m in graph.uses(t)] for t in models}
    for target, guide in guides.items():
        waits[target.serial] += [arg.serial for arg in guide.args]
    try:
        TopologicalSorter(waits).prepare()
    except CycleError as cycle:
        target = next(by_serial[serial] for serial in cycle.args[1] if serial in by_serial)
        raise BadValue(
            f"The guide for {target.label} depends on that model's own value. "
            "Build it from models that are drawn earlier."
        ) from None
