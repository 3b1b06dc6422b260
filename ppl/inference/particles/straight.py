"""A short cut for the commonest stage: plain numbers, with no branch and nothing going wrong.

It does what the walk would, in the same order, and leaves to the walk whatever it cannot finish.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.inference.particles.script import Script, is_custom, is_observation
from ppl.inference.particles.sites import is_valid
from ppl.inference.particles.values import Same, Some
from ppl.inference.particles.world import DENSE, Floats, World
from ppl.model import continuous, discrete
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.functions import elementwise
from ppl.model.operators import Ufunc

if TYPE_CHECKING:
    from ppl.inference.particles.fused import Fused

# For each step: its function or its distribution's class, whether it is kept, and its arguments.
# Each is the number of an earlier step, COLUMN, NUMBER, or a float that is part of a power.
Form = tuple[tuple[Any, ...], ...]
COLUMN, NUMBER = "column", "number"

YES, ONE = Same(True), Same(1)
LEAST_REPEATS, LEAST_PARTICLES = 32, 512  # for which a line is worth a tape
_NUMBERS = (int, float)
_OURS = (continuous.__name__, discrete.__name__)  # a user's density may read what can change
_POWER = elementwise(np.power)


class Line:
    """The models that a fact is the first to need, causes first.

    Lines of one `form` differ only in the `given` models, whose values come from outside.
    """

    __slots__ = ("form", "given", "models")

    def __init__(self, models: list[Model[Any]]) -> None:
        self.models = models
        self.given: list[Model[Any]] = []
        self.form: Form | None = None


def lines(script: Script) -> dict[Fact, Line]:
    """The line of each observed distribution that needs only arithmetic and draws of reals."""
    found: dict[Fact, Line] = {}
    seen: set[Model[Any]] = set()
    for fact in script.facts:
        models, pending = [], [fact.model] if fact.model not in seen else []
        while pending:
            for arg in pending[-1].args:
                if arg not in seen and not isinstance(arg, Constant):
                    pending.append(arg)
                    break
            else:
                seen.add(model := pending.pop())
                models.append(model)
        if models and is_observation(fact) and _is_plain(script, fact, models):
            found[fact] = Line(models)
    if len(found) >= LEAST_REPEATS:
        _find_forms(script, list(found.values()))
    return found


def _is_plain(script: Script, fact: Fact, models: list[Model[Any]]) -> bool:
    last, observed, graph = fact.model, script.observed, script.graph
    if not isinstance(last, Distribution) or type(fact.payload.value) not in (bool, int, float):
        return False
    for model in models:
        if model is not last and (model.kind != "real" or model in observed):
            return False
        if model.shape != () or model in graph.forced:
            return False
        if type(model) is not Ufunc and (not isinstance(model, Distribution) or is_custom(model)):
            return False
    return True


def _find_forms(script: Script, found: list[Line]) -> None:
    """Give a form to the lines that recur."""
    home = {model: line for line in found for model in line.models}
    shared = set(script.problem.report if script.problem else ())
    for model in script.models:
        own = home.get(model)
        for used in script.graph.uses(model):
            if home.get(used, own) is not own:
                shared.add(used)
    alike: dict[Form | None, list[Line]] = {}
    for line in found:
        alike.setdefault(_form(script, line, shared), []).append(line)
    # What is kept depends on the report, which must not change the draws. So it does not count.
    kinds: dict[Form, list[Form]] = {}
    for form in filter(None, alike):
        kinds.setdefault(tuple((step[0], *step[2:]) for step in form), []).append(form)
    for forms in kinds.values():
        if sum(len(alike[form]) for form in forms) >= LEAST_REPEATS:
            for form in forms:
                for line in alike[form]:
                    line.form = form


def _form(script: Script, line: Line, shared: set[Model[Any]]) -> Form | None:
    places: dict[Model[Any], int] = {}
    steps: list[tuple[Any, ...]] = []
    for model in line.models:
        if type(model) is Ufunc and not model.fixed:
            step = [model.f, model in shared]
        elif type(model).__module__ in _OURS and model.family is type(model):  # type: ignore[attr-defined]
            step = [type(model), True]
        else:
            return None
        for arg in model.args:
            if arg in places:
                step.append(places[arg])
            elif type(arg) is Constant and step[0] is _POWER and type(arg.value) in _NUMBERS:
                step.append(float(arg.value))
            else:
                step.append(NUMBER if arg.fixed or arg in script.observed else COLUMN)
                line.given.append(arg)
        places[model] = len(steps)
        steps.append(tuple(step))
    return tuple(steps)


def run_line(world: World, fact: Fact, line: Line) -> bool:
    """Take every particle through a fact. False if the walk must take over."""
    if line.form and world.size >= LEAST_PARTICLES and _run_fused(world, fact, line, line.form):
        return True
    store, everyone = world.store, world.store.everyone
    for model in line.models:
        if model in store:
            if model is fact.model:
                return False
            continue
        args = _numbers(world, model.args)
        if args is None:
            return False
        if not isinstance(model, Distribution):
            values = model.f(*args) if np.ndarray in map(type, args) else None  # type: ignore[attr-defined]
            if values is None or not math.isfinite(values.sum()):
                return False
        elif not is_valid(model, args):
            return False
        elif model is fact.model:
            gain = model.pointwise(fact.payload.value + 0, *args)
            is_sound = type(gain) is np.ndarray and gain.ndim and math.isfinite(gain.sum())
            return bool(is_sound) and _observe(world, fact, gain)
        else:
            values = model.draw(world.rng, (world.size,), *args)
        store.put(model, Some(everyone, values))
    return False


def _run_fused(world: World, fact: Fact, line: Line, form: Form) -> bool:
    """Run a line in one kernel. What is drawn before any trouble stays, or there would be bias."""
    store, given = world.store, _numbers(world, line.given)
    if given is None or store.has_any(line.models) or not (fused := _fuse(form)):
        return False
    columns, numbers = [], []
    for value, is_column in zip(given, fused.takes_column, strict=True):
        if is_column:
            columns.append(
                value if type(value) is np.ndarray else np.full(world.size, value, float)
            )
        elif type(value) is np.ndarray:
            return False
        else:
            numbers.append(value)
    values, gain, sound = fused.run(world.rng, world.size, columns, [*numbers, fact.payload.value])
    for row, at in enumerate(fused.kept[:sound]):
        store.put(line.models[at], Some(store.everyone, values[row]))
    return sound > len(values) and _observe(world, fact, gain)


@lru_cache(maxsize=64)
def _fuse(form: Form) -> "Fused | None":
    from ppl.inference.particles.fused import fuse  # it loads the interpreter of tapes

    return fuse(form)


def _numbers(world: World, models: Iterable[Model[Any]]) -> list[Any] | None:
    found, domains = [], world.script.graph.domains
    for arg in models:
        if isinstance(arg, Constant):
            value = (domains[arg] or ())[0]
        else:
            rows, value = world.store.all(arg)
            if len(rows) < world.size:
                return None
            value = value.value if type(value) is Same else value
        if type(value) not in _NUMBERS and (
            type(value) is not np.ndarray or arg.fixed or value.dtype != float or value.ndim != 1
        ):
            return None
        found.append(value)
    return found


def _observe(world: World, fact: Fact, gain: Floats) -> bool:
    store, model, everyone = world.store, fact.model, world.store.everyone
    world.gain = gain if world.gain is None else world.gain + gain
    store.put(model, Some(everyone, Same(fact.payload.value)))
    if model.continuous:
        store.put((DENSE, model), Some(everyone, ONE))
    store.put(fact, Some(everyone, YES))
    world.pause(everyone)
    return True
