"""A short cut for a stage of a hidden Markov model, in which every value comes from a table.

It does what the walk would, in the same order, and leaves to the walk whatever it cannot finish.
"""

from typing import Any

from ppl.inference.particles.functions import looked_up
from ppl.inference.particles.script import is_custom, is_observation
from ppl.inference.particles.straight import finish_line
from ppl.inference.particles.tabled import LEAST_TABLED, Tabled, few_rows, tabled
from ppl.inference.particles.values import Same, Values
from ppl.inference.particles.world import World
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.values import SCALARS, kind_of

MAX_DEPTH = 8


def run_hop(world: World, fact: Fact) -> bool:
    """Take every particle through a fact. False if the walk must take over."""
    script, store = world.script, world.store
    if world.size < LEAST_TABLED or not script.graph.tables or not is_observation(fact):
        return False
    if world.proposal or world.guide or world.detours or world.pinned or script.graph.forced:
        return False
    value, result = fact.payload.value, script.only_result(fact.model)
    model = fact.model if result is None else result
    if type(value) not in SCALARS or kind_of(value) != model.kind or script.hidden:
        return False
    if store.has_any([fact, fact.model, model]) or not isinstance(model, Distribution):
        return False
    if result is not None and (
        result.serial < fact.model.serial or _arguments(world, fact.model, MAX_DEPTH) is None
    ):
        return False
    args = None if is_custom(model) else _arguments(world, model, MAX_DEPTH)
    if args is None or (found := few_rows(script, model, args, world.size)) is None:
        return False
    logs = found[0].likelihoods(value)
    return logs is not None and finish_line(world, fact, logs.take(found[1]), model)


def _site(world: World, model: Distribution[Any], depth: int) -> Tabled | None:
    args = None if is_custom(model) else _arguments(world, model, depth)
    return None if args is None else tabled(world.script, model, args, world.size)


def _arguments(world: World, model: Model[Any], depth: int) -> list[Values] | None:
    found = []
    for arg in model.args:
        if (values := _values(world, arg, depth - 1)) is None:
            return None
        found.append(values)
    return found


def _values(world: World, model: Model[Any], depth: int) -> Values | None:
    script, store = world.script, world.store
    if (domain := script.graph.domains[model]) is None:
        return None
    if type(model) is Constant:
        return Same(domain[0])
    if model in store:
        rows, known = store.all(model)
        return known if len(rows) == world.size else None
    if not depth or model in script.observed:
        return None
    values: Values | None = None
    if model in script.graph.tables:
        args = _arguments(world, model, depth)
        if args and any(type(given) is not Same for given in args):
            values = looked_up(world, model, args)
    elif isinstance(model, Distribution):
        site = _site(world, model, depth)
        values = site.coded(world.rng) if site else None
    elif (result := script.only_result(model)) is not None and _arguments(world, model, depth):
        values = _values(world, result, depth - 1)
    if values is not None:
        store.put_all(model, values)
    return values
