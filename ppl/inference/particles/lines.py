"""Finds the commonest kind of stage: draws of single numbers and arithmetic, with no branch."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ppl.inference.particles.script import Script
from ppl.model.conditions import Equals
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.functions import elementwise
from ppl.model.operators import Ufunc
from ppl.structure.classes import has_own_values

COLUMN, NUMBER = "column", "number"
LEAST_REPEATS = 32  # for which a line is worth a tape
NUMBERS = (int, float)
_POWER = elementwise(np.power)

Steps = tuple[tuple[Any, ...], ...]


class Form(NamedTuple):
    """For each step its function or its family, then its arguments; and whether it is kept.

    An argument is the number of an earlier step, COLUMN, NUMBER, or a float that is in a power.
    """

    steps: Steps
    kept: tuple[bool, ...]


class Line:
    """The models that an observation is the first to need, causes first, and their `inputs`.

    Lines of one `form` differ only in what comes from outside: `columns`, and `numbers`.
    """

    __slots__ = ("columns", "form", "inputs", "models", "numbers")

    def __init__(self, models: list[Model[Any]], inputs: list[Model[Any]]) -> None:
        self.models, self.inputs = models, inputs
        self.columns: list[Model[Any]] = []
        self.numbers: list[float] = []
        self.form: Form | None = None


def lines(script: Script) -> dict[Fact, Line]:
    """The line of each observed distribution that needs only arithmetic and draws of reals."""
    found: dict[Fact, Line] = {}
    stage_of: dict[Model[Any], int] = {}
    for at, fact in enumerate(script.facts):
        models, inputs, pending = [], [], [fact.model] if fact.model not in stage_of else []
        while pending:
            for arg in pending[-1].args:
                if arg.fixed and isinstance(arg, Constant):
                    continue
                if (stage := stage_of.get(arg)) is None:
                    pending.append(arg)
                    break
                if stage < at:
                    inputs.append(arg)
            else:
                stage_of[model := pending.pop()] = at
                models.append(model)
        if models and type(fact.payload) is Equals and _is_plain(script, fact, models):
            found[fact] = Line(models, inputs)
    if len(found) >= LEAST_REPEATS:
        _find_forms(script, found)
    return found


def _is_plain(script: Script, fact: Fact, models: list[Model[Any]]) -> bool:
    last, observed, forced = fact.model, script.observed, script.graph.forced
    if not isinstance(last, Distribution) or type(fact.payload.value) not in (bool, int, float):
        return False
    for model in models:
        if model is not last and (model.kind != "real" or model in observed):
            return False
        cls: type = type(model)
        if model.shape != () or model in forced or not _is_arithmetic(cls):
            return False
    return True


@lru_cache
def _is_arithmetic(cls: type) -> bool:
    return cls is Ufunc or (issubclass(cls, Distribution) and not has_own_values(cls))


def _find_forms(script: Script, found: dict[Fact, Line]) -> None:
    """Give a form to the lines that recur."""
    alike: dict[Steps | None, list[Line]] = {}
    for fact, line in found.items():
        alike.setdefault(_steps(script, fact, line), []).append(line)
    # What is kept depends on the report, which must not change the draws. So it does not count.
    alike = {steps: some for steps, some in alike.items() if steps and len(some) >= LEAST_REPEATS}
    fused = [line for some in alike.values() for line in some]
    inside = {model for line in fused for model in line.models}
    rest = [model for model in script.models if not model.fixed and model not in inside]
    shared = {model for line in fused for model in line.columns}
    shared.update(script.problem.report if script.problem else (), *map(script.graph.uses, rest))
    for steps, some in alike.items():
        forms: dict[tuple[bool, ...], Form] = {}
        for line in some:
            kept = tuple([type(model) is not Ufunc or model in shared for model in line.models])
            line.form = forms.get(kept) or forms.setdefault(kept, Form(steps or (), kept))


def _steps(script: Script, fact: Fact, line: Line) -> Steps | None:
    places: dict[Model[Any], int] = {}
    steps: list[tuple[Any, ...]] = []
    step: list[Any]
    domains, observed = script.graph.domains, script.observed
    model: Any
    for model in line.models:
        if type(model) is Ufunc and not model.fixed:
            step = [model.f]
        elif type(model).__module__.startswith("ppl.") and not model.fixed:
            step = [model.family]  # a user's density may read what can change
        else:
            return None
        for arg in model.args:
            if arg in places:
                step.append(places[arg])
            elif arg.fixed or arg in observed:
                value = domains[arg][0] if arg.fixed else observed[arg].payload.value  # type: ignore[index]
                if type(value) not in NUMBERS:
                    return None
                if step[0] is _POWER and arg.fixed:
                    step.append(float(value))
                else:
                    step.append(NUMBER)
                    line.numbers.append(value)
            else:
                step.append(COLUMN)
                line.columns.append(arg)
        places[model] = len(steps)
        steps.append(tuple(step))
    line.numbers.append(fact.payload.value)
    return tuple(steps)
