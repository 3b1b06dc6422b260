"""When a filter may let go of a value, so that its memory does not grow with the evidence."""

from collections.abc import Collection, Mapping
from typing import Any

from ppl.inference.particles.lines import LEAST_REPEATS, Line
from ppl.inference.particles.script import Script
from ppl.model.core import Model
from ppl.model.evidence import Fact
from ppl.model.operators import Op


class NeedsHistory(Exception):
    """A population that has let go of its past was asked to move."""


def is_brief(script: Script, lines: Mapping[Fact, Line]) -> bool:
    """Whether the stages are many lines, each of which reads only from the one before."""
    before: set[Model[Any]] = set()
    for line in lines.values():
        if not before.issuperset(line.inputs):
            return False
        before = set(line.models)
    return LEAST_REPEATS <= len(lines) == len(script.facts) and not (script.nested or script.hidden)


def lasting(script: Script, pinned: Collection[Model[Any]]) -> set[Model[Any]]:
    """The single numbers that are pinned, or are made from those alone for several users."""
    shared = {model for model in pinned if model.shape == ()}
    for model in script.models if shared else ():
        is_made = isinstance(model, Op) and not model.fixed and model.shape == ()
        if is_made and all(arg.fixed or arg in shared for arg in model.args):
            shared.add(model)
    return {model for model in shared if model in pinned or script.users[model] > 1}


def brief_expiries(
    script: Script, lines: Mapping[Fact, Line], held: Collection[Model[Any]]
) -> list[list[Model[Any]]] | None:
    """The `expiries` of brief lines, if what is reported reads only the last and what is `held`."""
    if not script.problem:
        return None
    *earlier, last = ([m for m in line.models if m not in held] for line in lines.values())
    seen, pending = {*last, *held}, [*script.problem.report]
    for model in pending:
        if model not in seen and not model.fixed:
            seen.add(model)
            pending += script.graph.uses(model)
    return [[], *earlier] if all(map(seen.isdisjoint, earlier)) else None


def expiries(script: Script) -> list[list[Model[Any]]] | None:
    """For each of the script's facts, the models that are never read after it.

    None if that cannot be told, as Chains bring evidence or models of their own.
    """
    if script.nested or script.hidden or not script.problem:
        return None
    graph, end = script.graph, len(script.facts)
    goals = [(at, fact.model) for at, fact in enumerate(script.facts)]
    goals += [(end, model) for model in script.problem.report]
    made: dict[Model[Any], int] = {}  # when every particle has a model's value
    for at, goal in goals:
        pending = [goal]
        while pending:
            if (model := pending.pop()) not in made and model not in graph.forced:
                made[model] = at
                pending += model.args
    last = {model: at for at, model in goals}
    found: list[list[Model[Any]]] = [[] for _ in range(end + 1)]
    for model in reversed(script.models):
        if not model.fixed:
            until = last.get(model, end)
            found[until].append(model)
            busy = until if model in script.wide else made.get(model, until)
            for used in graph.uses(model):
                if last.get(used, -1) < busy:
                    last[used] = busy
    return found[:end]
