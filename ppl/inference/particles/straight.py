"""A short cut for the commonest stage: plain numbers, with no branch and nothing going wrong.

It does what the walk would, in the same order, and leaves to the walk whatever it cannot finish.
"""

import math
from typing import Any

import numpy as np

from ppl.inference.particles.script import Script, is_custom, is_observation
from ppl.inference.particles.sites import is_valid
from ppl.inference.particles.values import Same, Some
from ppl.inference.particles.world import DENSE, World
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.operators import Ufunc

Line = list[Model[Any]]  # the models that a fact is the first to need, causes first
YES, ONE = Same(True), Same(1)
_NUMBERS = (int, float)


def lines(script: Script) -> dict[Fact, Line]:
    """The line of each observed distribution that needs only arithmetic and draws of reals."""
    found: dict[Fact, Line] = {}
    seen: set[Model[Any]] = set()
    for fact in script.facts:
        line, pending = [], [(fact.model, False)]
        while pending:
            model, is_ready = pending.pop()
            if is_ready:
                line.append(model)
            elif model not in seen and not isinstance(model, Constant):
                seen.add(model)
                pending += [(model, True), *[(arg, False) for arg in reversed(model.args)]]
        if is_observation(fact) and isinstance(fact.model, Distribution) and line:
            is_number = type(fact.payload.value) in (bool, *_NUMBERS)
            causes = all(m.kind == "real" and m not in script.observed for m in line[:-1])
            if is_number and causes and all(_is_plain(script, model) for model in line):
                found[fact] = line
    return found


def _is_plain(script: Script, model: Model[Any]) -> bool:
    if model.shape != () or model in script.graph.forced or is_custom(model):
        return False
    return type(model) is Ufunc or isinstance(model, Distribution)


def run_line(world: World, fact: Fact, line: Line) -> bool:
    """Take every particle through a fact. False if the walk must take over."""
    store, everyone = world.store, world.store.everyone
    for model in line:
        if model in store:
            if model is fact.model:
                return False
            continue
        args = _numbers(world, model)
        if args is None:
            return False
        if not isinstance(model, Distribution):
            values = model.f(*args) if np.ndarray in map(type, args) else None  # type: ignore[attr-defined]
            if values is None or not math.isfinite(values.sum()):
                return False
        elif not is_valid(model, args):
            return False
        elif model is fact.model:
            return _observe(world, fact, model, args)
        else:
            values = model.draw(world.rng, (world.size,), *args)
        store.put(model, Some(everyone, values))
    return False


def _numbers(world: World, model: Model[Any]) -> list[Any] | None:
    found, graph = [], world.script.graph
    for arg in model.args:
        if isinstance(arg, Constant):
            value = (graph.domains[arg] or ())[0]
        else:
            rows, value = world.store.all(arg)
            if len(rows) < world.size:
                return None
            value = value.value if type(value) is Same else value
        is_column = type(value) is np.ndarray and not arg.fixed and value.dtype == float
        if not (type(value) in _NUMBERS or (is_column and value.ndim == 1)):
            return None
        found.append(value)
    return found


def _observe(world: World, fact: Fact, model: Distribution[Any], params: list[Any]) -> bool:
    value, everyone = fact.payload.value, world.store.everyone
    log_weights = model.pointwise(value + 0, *params)
    if type(log_weights) is not np.ndarray or not log_weights.ndim:
        return False
    if not math.isfinite(log_weights.sum()):
        return False
    world.gain = log_weights if world.gain is None else world.gain + log_weights
    world.store.put(model, Some(everyone, Same(value)))
    if model.continuous:
        world.store.put((DENSE, model), Some(everyone, ONE))
    world.store.put(fact, Some(everyone, YES))
    world.pause(everyone)
    return True
