"""Which argument of a function an observation is solved for. Only structure decides it."""

import math
from typing import Any

import numpy as np

from ppl.model import inverses
from ppl.model.chain import Chain, Scoped, Switch
from ppl.model.compose import Apply
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.operators import Op, Ufunc
from ppl.model.program import Alias
from ppl.model.syntax import index
from ppl.objects.hooks import hooks
from ppl.objects.inverters import is_container, is_copy
from ppl.objects.setup import Setup
from ppl.structure.tracing import Tracer

LOOK = 24  # the models below an argument that are looked at to rank it


def original(model: Model[Any]) -> Model[Any]:
    """The model that a program's replay made again."""
    while type(model) is Alias:
        model = model.args[0]
    return model


def positions(model: Model[Any], setup: Setup) -> list[int]:
    """The arguments that a model can be solved for, the best first."""
    found = _open_positions(model, setup)
    if len(found) > 1:
        found.sort(key=lambda at: _rank(model.args[at], setup))
    return found


def _open_positions(model: Model[Any], setup: Setup) -> list[int]:
    if isinstance(model, Ufunc):
        ufunc = model.f.ufunc  # type: ignore[attr-defined]
        if ufunc not in inverses.INVERSES and ufunc.__name__ not in ("expit", "logit"):
            return []
        fitting = [
            at
            for at, a in enumerate(model.args)
            if None in (a.shape, model.shape) or a.shape == model.shape
        ]
    elif isinstance(model, Op) and getattr(model.f, "function", None) is index:
        fitting = [0] if model.args[0].shape else []
    else:
        return []
    return [at for at in fitting if _is_open(model.args[at], setup)]


def _is_open(model: Model[Any], setup: Setup) -> bool:
    settled = model.fixed or model in setup.observed or model in setup.forced
    return not settled and not setup.is_discrete(model)


def _rank(top: Model[Any], setup: Setup) -> tuple[Any, ...]:
    """Best is a sure density, then one that few other models use, then the newest."""
    best: tuple[Any, ...] = (True, math.inf, 0)
    pending = [(top, 1)]
    for model, uses in pending:
        model = original(model)
        uses = max(uses, setup.uses.get(model, 1))
        if isinstance(model, Op) or is_copy(model):
            below = [0] if is_copy(model) else _open_positions(model, setup)
            pending += [(model.args[at], uses) for at in below if len(pending) < LOOK]
        elif model.continuous or not isinstance(model, Distribution):
            best = min(best, (not model.continuous, uses, -model.serial))
    return best


def stand_in(model: Model[Any], known: dict[Model[Any], Any]) -> Model[Any] | None:
    """A user's function as operators on its arguments, if tracing it gives no more than that."""
    if isinstance(model, Op | Switch) or not isinstance(model, Apply | Chain):
        return None
    if hooks(model).values or all(a.fixed or a.kind in ("bool", "int") for a in model.args):
        return None
    if model not in known:
        if len(known) > 64:
            known.clear()
        try:
            traced = Tracer(_only_constants, lambda arg: arg, thorough=False).trace(model)
            known[model] = traced if _is_function_of(traced, model.args) else None
        except Exception:  # it has no trace, and so no known inverse
            known[model] = None
    return known[model]  # type: ignore[no-any-return]


def _only_constants(model: Model[Any]) -> tuple[Any, ...] | None:
    return (model.value,) if isinstance(model, Constant) else None


def _is_function_of(traced: Model[Any], args: tuple[Model[Any], ...]) -> bool:
    inputs = set(args).union(*(arg.args for arg in args if is_container(arg)))
    pending, seen = [traced], set()
    while pending:
        model = pending.pop()
        if model not in seen and model not in inputs and not isinstance(model, Constant):
            if not (isinstance(model, Op | Switch | Scoped) or is_container(model)):
                return False
            pending += model.args[:1] if isinstance(model, Scoped) else model.links()
        seen.add(model)
    return bool(seen & inputs)


def scatter(model: Any, value: Any, missing: Any, keys: list[Any]) -> Any:
    """An observation of some entries of an array, as one of the whole with the rest missing."""
    shape = model.args[0].shape
    places = np.asarray(model.f(np.arange(math.prod(shape)).reshape(shape), *keys))
    if value is None or places.shape != np.shape(value):
        return None
    seen = np.ones(places.shape, bool) if missing is None else ~missing
    whole, gaps = np.zeros(shape), np.ones(shape, bool)
    whole.flat[places[seen]], gaps.flat[places[seen]] = np.asarray(value)[seen], False
    if not np.array_equal(whole.flat[places[seen]], np.asarray(value)[seen]):
        return None  # one entry is seen with two values
    return whole, gaps if gaps.any() else None, 0.0


def is_mixed(model: Model[Any]) -> bool:
    """Whether a model is known to have both a density and a point mass."""
    kinds, pending = set(), [original(model)]
    for each in pending:
        if isinstance(each, Switch) and len(pending) < LOOK:
            pending += each.results
        else:
            kinds.add(each.continuous)
    return len(kinds) == 2
