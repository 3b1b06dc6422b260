"""Finds the commonest kind of stage: draws of numbers or short vectors, and arithmetic."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ppl.inference.particles.script import Script, is_built_in
from ppl.model.conditions import Equals
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.functions import elementwise, stack
from ppl.model.multivariate import MultivariateNormal
from ppl.model.operators import Op, Ufunc
from ppl.model.syntax import index
from ppl.structure.classes import has_own_values

COLUMN, NUMBER = "column", "number"
LEAST_REPEATS = 32  # for which a line is worth a tape
MOST_ENTRIES = 8  # of a vector in a line, each of which has its own instructions on the tape
NUMBERS = (int, float)
_LINEAR = (index, np.matmul, np.dot, np.sum)
_POWER = elementwise(np.power)

Steps = tuple[tuple[Any, ...], ...]


class Entries(NamedTuple):
    """An array of COLUMNs or NUMBERs. The `zeros` of a matrix are left out."""

    kind: str
    shape: tuple[int, ...]
    zeros: tuple[bool, ...] = ()


class Form(NamedTuple):
    """For each step its function or its family, then its arguments; and whether it is kept.

    An argument is the number of an earlier step, COLUMN, NUMBER, `Entries`, or a float in a power.
    """

    steps: Steps
    kept: tuple[bool, ...]


class Line:
    """The models that an observation is the first to need, causes first, and their `inputs`.

    Lines of one `form` differ only in what comes from outside: `columns`, and `numbers`.
    The numbers at some places are those of `held` models, which all the particles share.
    If a sum is observed, the `noise` that is solved for comes just before it.
    """

    __slots__ = ("columns", "form", "held", "inputs", "models", "noise", "numbers")

    def __init__(self, models: list[Model[Any]], inputs: list[Model[Any]]) -> None:
        self.models, self.inputs = models, inputs
        self.noise = None if isinstance(models[-1], Distribution) else models[-2]
        self.columns: list[Model[Any]] = []
        self.numbers: list[float] = []
        self.held: dict[int, Model[Any]] = {}
        self.form: Form | None = None


def lines(script: Script, held: Collection[Model[Any]]) -> dict[Fact, Line]:
    """The line of each observation that needs only arithmetic and draws of reals."""
    found: dict[Fact, Line] = {}
    stage_of: dict[Model[Any], int] = {}
    for at, fact in enumerate(script.facts):
        models, inputs = [], []
        pending = [(fact.model, iter(fact.model.args))] if fact.model not in stage_of else []
        while pending:
            for arg in pending[-1][1]:
                if arg.fixed and isinstance(arg, Constant):
                    continue
                if (stage := stage_of.get(arg)) is None:
                    pending.append((arg, iter(arg.args)))
                    break
                if stage < at and arg not in held:
                    inputs.append(arg)
            else:
                stage_of[model := pending.pop()[0]] = at
                models.append(model)
        if not (models and type(fact.payload) is Equals and _is_plain(script, fact, models)):
            continue
        if isinstance(fact.model, Distribution):
            found[fact] = Line(models, inputs)
        elif (noise := _added_noise(script, models)) is not None:
            found[fact] = Line(
                [*(m for m in models[:-1] if m is not noise), noise, fact.model], inputs
            )
    if len(found) >= LEAST_REPEATS:
        _find_forms(script, found, held)
    return found


def _added_noise(script: Script, models: list[Model[Any]]) -> Model[Any] | None:
    """The new draw that the last of these models adds to the rest, or subtracts."""
    last: Any = models[-1]
    if type(last) is not Ufunc or getattr(last.f, "ufunc", None) not in (np.add, np.subtract):
        return None
    noise: Model[Any] = last.args[script.unknown(last)]
    uses = sum(arg is noise for model in models for arg in model.args)
    is_own = uses == 1 and any(model is noise for model in models) and noise.shape == last.shape
    return noise if is_own and isinstance(noise, Distribution) and noise.continuous else None


def _is_plain(script: Script, fact: Fact, models: list[Model[Any]]) -> bool:
    last, observed, forced = fact.model, script.observed, script.graph.forced
    if not _is_whole(fact):
        return False
    if forced and not forced.keys().isdisjoint(models):
        return False
    for model in models:
        if model is not last and (model.kind != "real" or model in observed):
            return False
        cls: type = type(model)
        if cls is not Ufunc and not (_is_distribution(cls) or _is_linear(model)):
            return False
        if model.shape != () and not _is_short(model):
            return False
    return True


def _is_whole(fact: Fact) -> bool:
    """Whether an observation gives a number for each entry of its model."""
    if type(value := fact.payload.value) is not np.ndarray:
        return type(value) in (bool, int, float) and fact.model.shape == ()
    is_numeric = value.dtype.kind in "biuf"
    return is_numeric and fact.payload.missing is None and value.shape == fact.model.shape


def _is_vector(model: Model[Any]) -> bool:
    shape = model.shape or ()
    return len(shape) == 1 and 0 < shape[0] <= MOST_ENTRIES


def _is_short(model: Model[Any]) -> bool:
    if type(model) is MultivariateNormal:
        return _is_vector(model) and type(model.args[1]) is Constant
    return _is_vector(model) and not getattr(model, "event_ndim", 0)


def _is_linear(model: Any) -> bool:
    """Whether a model only picks, gathers, multiplies and adds its arguments' entries."""
    if type(model) is not Op or model.f is stack:
        return type(model) is Op
    function = getattr(model.f, "function", None)
    return function in _LINEAR and (function is not index or len(model.args) == 1)


@lru_cache
def _is_distribution(cls: type) -> bool:
    return issubclass(cls, Distribution) and not has_own_values(cls)


def _find_forms(script: Script, found: dict[Fact, Line], held: Collection[Model[Any]]) -> None:
    """Give a form to the lines that recur."""
    alike: dict[Steps | None, list[Line]] = {}
    for fact, line in found.items():
        alike.setdefault(_steps(script, fact, line, held), []).append(line)
    # What is kept depends on the report, which must not change the draws. So it does not count.
    alike = {steps: some for steps, some in alike.items() if steps and len(some) >= LEAST_REPEATS}
    fused = [line for some in alike.values() for line in some]
    inside = {model for line in fused for model in line.models}
    rest = [model for model in script.models if not model.fixed and model not in inside]
    shared = {model for line in fused for model in [*line.columns, *line.held.values()]}
    shared.update(script.problem.report if script.problem else (), *map(script.graph.uses, rest))
    for steps, some in alike.items():
        forms: dict[tuple[bool, ...], Form] = {}
        for line in some:
            kept = tuple([not isinstance(m, Op) or m in shared for m in line.models])
            line.form = forms.get(kept) or forms.setdefault(kept, Form(steps or (), kept))


def _steps(script: Script, fact: Fact, line: Line, held: Collection[Model[Any]]) -> Steps | None:
    places: dict[Model[Any], int] = {}
    steps: list[tuple[Any, ...]] = []
    step: list[Any]
    domains, observed = script.graph.domains, script.observed
    model: Any
    for model in line.models:
        if model in held and isinstance(model, Distribution):
            return None
        if model.fixed or not ((is_op := isinstance(model, Op)) or is_built_in(model)):
            return None  # a user's density may read what can change
        step = [model.f if is_op else model.family]
        if model.shape:
            step[0] = step[0], model.shape
        for arg in model.args:
            if (place := places.get(arg)) is not None:
                step.append(place)
            elif arg.shape != ():
                is_matrix = type(model) is MultivariateNormal and arg is model.args[1]
                if (entries := _entries(script, arg, line, is_matrix and model.factor)) is None:
                    return None
                step.append(entries)
            elif arg.fixed or arg in observed:
                value = domains[arg][0] if arg.fixed else observed[arg].payload.value  # type: ignore[index]
                if type(value) not in NUMBERS:
                    return None
                if step[0] is _POWER and arg.fixed:
                    step.append(float(value))
                else:
                    step.append(NUMBER)
                    line.numbers.append(value)
            elif arg in held:
                step.append(NUMBER)
                line.held[len(line.numbers)] = arg
                line.numbers.append(0.0)
            else:
                step.append(COLUMN)
                line.columns.append(arg)
        places[model] = len(steps)
        steps.append(tuple(step))
    value = fact.payload.value
    line.numbers += value.tolist() if fact.model.shape else [value]
    return tuple(steps)


def _entries(script: Script, arg: Model[Any], line: Line, factor: Any) -> Entries | None:
    """An array that comes from outside a line, which takes its columns or its numbers.

    Of a covariance it takes the `factor`.
    """
    if not arg.fixed:
        if not _is_vector(arg) or arg in script.observed:
            return None
        line.columns.append(arg)
        return Entries(COLUMN, arg.shape or ())
    value = (script.graph.domains[arg] or (None,))[0]
    if type(value) is not np.ndarray or value.dtype.kind not in "iuf":
        return None
    if value.size > MOST_ENTRIES**2:
        return None
    cells = (factor(value) if factor else value).ravel().tolist()
    zeros = tuple([not cell for cell in cells]) if value.ndim > 1 else ()
    line.numbers += filter(None, cells) if zeros else cells
    return Entries(NUMBER, value.shape, zeros)
