"""Which models a run records unasked, so that later questions can be answered."""

import math
from typing import Any

import numpy as np

from ppl.compiler.routes import is_call
from ppl.model.chain import Chain, Switch
from ppl.model.conditions import Equals
from ppl.model.core import Constant, Model, NoRandModel
from ppl.model.distribution import Distribution
from ppl.model.multivariate import MultivariateNormal
from ppl.model.operators import Ufunc
from ppl.structure.censored import censored
from ppl.structure.looped import Looped
from ppl.structure.problem import Problem

CHEAP_NUMBERS = 2000  # cells a draw that are recorded unasked, of continuous models
CHEAP_MODELS = 2_000  # of a finite problem, past which its latents are not even looked at
CHEAP_CHOICES = 64  # and of the others


def is_random(model: Model[Any]) -> bool:
    """Whether a model may have randomness beyond that of the models that it `links` to."""
    if isinstance(model, Chain):
        return not isinstance(model, Switch)
    return not isinstance(model, NoRandModel)


def with_latents(problem: Problem, later_gaps: bool = False) -> Problem:
    """The problem, also recording the unobserved models that `predict` needs, if they are few.

    With `later_gaps`, gaps that nothing reads and arrays of noise are found only when asked for.
    """
    if isinstance(problem, Looped):
        return problem  # the planner asks again, for the form that it runs
    if len(problem.models) > CHEAP_MODELS and all(problem.graph.domains.values()):
        return problem  # it has no continuous numbers, and too many choices
    roots = [*problem.report, *(fact.model for fact in problem.evidence)]
    newest = max([m.serial for m in problem.report] + [f.handle.serial for f in problem.evidence])
    active = dict.fromkeys(roots)  # recording a model makes it active, so it must be so already
    for model in reversed(problem.models):
        if model not in problem.forced:
            counts = model in active
            for arg in model.args:
                if not arg.fixed and (counts or (arg.serial < newest and _is_harmless(arg))):
                    active[arg] = None
    gapped, observed = completable(problem), observed_values(problem)
    known: set[Any] = {*problem.report, *observed, *gapped, *problem.forced}
    clipped = (censored(f, problem.graph) for f in problem.evidence if f.model.shape)
    known.update(seen.source for seen in clipped if seen)  # their tails count in their place
    if later_gaps:
        known.update(_noise(model) for model in observed if type(model) is Ufunc and model.shape)
        sides = (side for model in observed if model.shape for side in picked(model))
        known.update(side for side in sides if side.kind == "int")  # recorded, they tie the data
    numbers: list[Model[Any]] = []
    choices: list[Model[Any]] = []
    for model in filter(lambda m: m not in known and not m.fixed, active):
        if isinstance(model, Distribution):
            (numbers if model.continuous else choices).append(model)
        elif isinstance(model, Chain) or is_random(model):
            choices.append(model)
    extra = numbers * _fits(numbers, CHEAP_NUMBERS) + choices * _fits(choices, CHEAP_CHOICES)
    problem = problem.reporting(extra) if extra else problem
    if later_gaps and gapped and len(extra) == len(numbers) + len(choices):
        rest = [model for model in problem.report if model not in gapped]
        if any(isinstance(model, Distribution) and model not in observed for model in rest):
            problem = problem._with(rest, problem.evidence)
    return problem


def _noise(observed: Model[Any]) -> Model[Any] | None:
    """The one distribution of its shape in an observed array. Predictions draw that afresh."""
    found, pending = {observed}, [observed]
    while pending:
        args = {arg for arg in pending.pop().args if arg.shape == observed.shape} - found
        found |= args
        pending += [arg for arg in args if type(arg) is Ufunc]
    drawn = list(filter(is_random, found))
    return drawn[0] if len(drawn) == 1 else None


def picked(observed: Model[Any]) -> list[Model[Any]]:
    """The arrays of draws that an `If` picks from by entry. Predictions draw those afresh."""
    sides = observed.args[1:] if is_call(observed, np.where) else ()
    return [m for m in sides if isinstance(m, Distribution) and m.shape == observed.shape]


def _is_harmless(model: Model[Any]) -> bool:
    """Whether making a model active, outside its branch, can neither raise nor change much."""
    if not (isinstance(model, Distribution) and model.proper and model.continuous):
        return False
    return type(model).__module__.startswith("ppl.") and all(
        type(a) is Constant for a in model.args
    )


def _fits(models: list[Model[Any]], cells: int) -> bool:
    return sum(math.prod(model.shape or ()) for model in models) <= cells


def observed_values(problem: Problem) -> dict[Model[Any], Any]:
    seen = ((f.model, f.payload) for f in problem.evidence if isinstance(f.payload, Equals))
    return {model: data.value for model, data in seen if data.missing is None}


def completable(problem: Problem) -> dict[Model[Any], Equals]:
    """Distributions whose gaps nothing reads, so that they can be drawn after the run."""
    found: dict[Model[Any], Equals] = {
        fact.model: fact.payload
        for fact in problem.evidence
        if isinstance(fact.payload, Equals)
        and fact.payload.missing is not None
        and isinstance(fact.model, Distribution)
        and (type(fact.model) is MultivariateNormal or not fact.model.event_ndim)
    }
    if not found or problem.graph.hidden:
        return {}
    read = {used for model in problem.models for used in problem.graph.uses(model)}
    read.update(f.model for f in problem.evidence if f.payload is not found.get(f.model))
    return {m: seen for m, seen in found.items() if m not in read and m not in problem.forced}
