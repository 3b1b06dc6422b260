"""How long values matter: which ones last, and when a filter may let go of the others."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from ppl.inference.particles.lines import LEAST_REPEATS, Line
from ppl.inference.particles.script import Script
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.operators import Op

MANY_CHILDREN = 4
NEAR_STAGES, NEAR_SHARE = 16, 8  # neighbours span fewer stages than this, and than 1 in this many


class NeedsHistory(Exception):
    """A population that has let go of its past was asked to move."""


def has_parameters(script: Script) -> bool:
    """Whether some model that is drawn once has a direct bearing on many that are random.

    A function of some state and of noise of its own counts as a new draw, as in `x + noise`.
    A link of a chain does not count if only a few neighbouring stages of many depend on it.
    """
    if not any(model.continuous and model not in script.observed for model in script.models):
        return False
    nearest: dict[Model[Any], Collection[Model[Any]]] = {}
    children: dict[Model[Any], list[Model[Any]]] = {}
    links: set[Model[Any]] = set()
    weighed, noises = {fact.model for fact in script.facts}, set[Model[Any]]()
    for model in script.models:
        if model.fixed:
            continue
        sources: set[Model[Any]] = set()
        for used in (uses := script.inputs(model)):
            sources.update(nearest.get(used, ()))
        is_noisy = isinstance(model, Distribution) or not noises.isdisjoint(uses)
        is_draw = isinstance(model, Distribution) or (is_noisy and len(sources) > 1)
        if is_noisy and script.users[model] == 1 and script.is_diffuse(model):
            noises.add(model)
        if is_draw or model in weighed or len(sources) > MANY_CHILDREN:
            for source in sources:
                children.setdefault(source, []).append(model)
            is_drawn = is_draw and model not in script.observed
            if is_drawn and sources:
                links.update(sources, [model])
            sources = {model} if is_drawn else set()
        nearest[model] = sources
    shared = [
        m for m, some in children.items() if len(some) >= MANY_CHILDREN and script.is_diffuse(m)
    ]
    if not (shared and links.issuperset(shared)):
        return bool(shared)
    end, needed = (
        len(script.facts),
        _first_needed([fact.model for fact in script.facts], script.graph.uses),
    )
    stages = ([needed.get(child, end) for child in children[model]] for model in shared)
    return any(max(some) - min(some) >= min(NEAR_STAGES, end // NEAR_SHARE) for some in stages)


def _first_needed(
    goals: Sequence[Model[Any]], causes: Callable[[Model[Any]], Iterable[Model[Any]]]
) -> dict[Model[Any], int]:
    """For each model, the place of the first goal that needs it."""
    found: dict[Model[Any], int] = {}
    for at, goal in enumerate(goals):
        pending = [goal]
        while pending:
            if (model := pending.pop()) not in found:
                found[model] = at
                pending += causes(model)
    return found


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
    needed = _first_needed([m for _, m in goals], lambda m: () if m in graph.forced else m.args)
    made = {m: min(at, end) for m, at in needed.items() if m not in graph.forced}  # by everyone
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
