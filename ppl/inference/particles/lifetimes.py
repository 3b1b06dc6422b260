"""When a filter may let go of a value, so that its memory does not grow with the evidence."""

from collections.abc import Mapping
from typing import Any

from ppl.inference.particles.lines import LEAST_REPEATS, Line
from ppl.inference.particles.script import Script
from ppl.model.core import Model
from ppl.model.evidence import Fact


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


def brief_expiries(script: Script, lines: Mapping[Fact, Line]) -> list[list[Model[Any]]] | None:
    """The `expiries` of brief lines, if what is reported reads only the last."""
    if not script.problem:
        return None
    *earlier, last = (line.models for line in lines.values())
    seen, pending = set(last), [*script.problem.report]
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
