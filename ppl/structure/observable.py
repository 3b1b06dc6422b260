"""Finds observations of continuous values whose density no engine can work out.

An engine can only compare such a value with the data, which never succeeds. Alone, that is a
search without end. In one branch of several, it would silently give that branch weight zero.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import Unsupported
from ppl.model import inverses
from ppl.model.chain import Chain, Scoped
from ppl.model.compose import Apply
from ppl.model.conditions import Equals
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.functions import stack
from ppl.model.operators import Op, Ufunc
from ppl.model.program import identity
from ppl.model.syntax import index
from ppl.model.values import kind_of, show, value_key
from ppl.structure.censored import censored
from ppl.structure.graph import Graph
from ppl.structure.replay import Examples, Values
from ppl.structure.tracing import is_container

WORLDS = 64  # draws from the prior, which tell a density from a step function
DISTINCT = 8  # of them, with many digits and no repeat, that show a density
LOOK = 200  # models looked at below one observation
_PASSED_ON = (index, stack, identity, np.where)


class End(NamedTuple):
    """Where an observation stops on its way down. `moved` says that it was solved for."""

    model: Model[Any]
    moved: bool


def check_densities(facts: Sequence[Fact], graph: Graph) -> None:
    """Raise `Unsupported` for an observation that would need a density which is not known."""
    observations = [fact for fact in facts if type(fact.payload) is Equals]
    audit, sound = _Audit(graph, observations), set()
    for fact in observations:
        model, data = fact.model, fact.payload.value
        if isinstance(model, Distribution) or model.origin in sound or audit.is_discrete(model):
            continue
        if fact.handle.universe is not None and censored(fact, graph):
            continue
        ends = list(audit.ends(model)) if kind_of(data) else []
        dense = [end for end in ends if audit.is_dense(end.model)]
        if not dense:
            sound.add(model.origin)  # the other models of a loop are like this one
        elif not any(audit.may_be_atom(end, data) for end in [End(model, False), *ends]):
            culprit = "it" if dense[0].model is model else dense[0].model.label
            raise Unsupported(
                f"{model.label} = {show(data)} cannot be observed by its density: {culprit} is no "
                "invertible function of one distribution. Add noise, as in `Normal(m, sd)."
                "condition(value)`, or use `Between(low, high)`, which also serves censored data."
            )


def is_positive(model: Model[Any]) -> bool:
    """Whether a model is known never to be negative, whatever its parameters."""
    if isinstance(model, Ufunc):
        return model.f.ufunc in (np.exp, np.sqrt, np.abs, np.square)  # type: ignore[attr-defined]
    if not isinstance(model, Distribution):
        return False
    params = [arg.value if isinstance(arg, Constant) else math.nan for arg in model.args]
    try:
        return bool(np.all(getattr(model.support(*params), "low", -1) >= 0))
    except AttributeError, TypeError:  # it needs the shape of a parameter
        return False


class _Audit:
    def __init__(self, graph: Graph, observations: list[Fact]) -> None:
        self.graph, self.observations = graph, observations

    @cached_property
    def seen(self) -> dict[Model[Any], Any]:
        return {f.model: f.payload.value for f in self.observations if f.payload.missing is None}

    @cached_property
    def examples(self) -> Examples:
        given: Values = {m: x for m, x in self.seen.items() if isinstance(m, Distribution)}
        return Examples(self.graph, WORLDS, given)

    def is_discrete(self, model: Model[Any]) -> bool:
        return model.kind in ("bool", "int") or self.graph.domains.get(model) is not None

    def ends(self, root: Model[Any]) -> Iterator[End]:
        """The point masses below a model, and the functions that cannot be solved."""
        pending = [End(root, False)]
        for model, moved in pending:
            below = None if self.is_discrete(model) else self._below(model)
            if below is None:
                yield End(model, moved)
            elif len(pending) < LOOK:
                pending += [End(part, moved or isinstance(model, Ufunc)) for part in below]

    def _below(self, model: Model[Any]) -> Sequence[Model[Any]] | None:
        """The models that an observation is passed on to. None if it cannot be."""
        if model in self.graph.stand_ins:
            return [self.graph.stand_ins[model]]
        if isinstance(model, Scoped):
            return model.args[:1]
        if isinstance(model, Chain):
            if model.results and all(arg in self.seen for arg in model.args):
                return [model.expand(*map(self.seen.get, model.args))]
            return self.graph.uses(model)[len(model.args) :]
        if isinstance(model, Ufunc):
            return self._solvable(model)
        f = getattr(model.f, "function", model.f) if isinstance(model, Op) else None
        is_dead_end = isinstance(model, Apply) and not is_container(model) and f not in _PASSED_ON
        return None if is_dead_end else []

    def _solvable(self, op: Ufunc) -> Sequence[Model[Any]] | None:
        free = [arg for arg in op.args if not self.is_discrete(arg)]
        if len(free) != 1:  # an engine picks one to solve for, or says that it cannot
            return [] if inverses.rules_of(op.f) and len(set(free)) != 1 else None
        others = [getattr(arg, "value", 3.0) for arg in op.args if arg is not free[0]]
        at = 0 if op.args[0] is free[0] else 1
        with np.errstate(all="ignore"):
            solved = inverses.solve(op.f, at, 0.5, *others, positive=is_positive(free[0]))
        return None if solved is None else free

    def _draws(self, model: Model[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            return [value for (value,) in self.examples.of([model]) if kind_of(value)]

    def is_dense(self, model: Model[Any]) -> bool:
        """Whether draws show that a model has a density, over some of its range."""
        draws = [] if self.is_discrete(model) else self._draws(model)
        keys = [value_key(x) for x in draws if np.any(np.abs(x - np.round(x * 1.0, 9)) > 0)]
        return len(set(keys)) == len(keys) >= DISTINCT

    def may_be_atom(self, end: End, data: Any) -> bool:
        """Whether a model may have a point mass at the data, which outweighs any density."""
        model, domains = end.model, self.graph.domains
        if self.is_discrete(model):
            return end.moved or domains[model] is None or _among(data, domains[model] or ())
        draws = self._draws(model)
        if end.moved:
            return len(set(map(value_key, draws))) < len(draws)
        name = model.f.__name__ if isinstance(model, Op) else None
        if name in ("maximum", "minimum", "clip"):
            draws += [x for arg in model.args for x in domains.get(arg) or ()]
        elif name == "multiply" and any(self.is_discrete(a) and not a.fixed for a in model.args):
            draws.append(0)
        return _among(data, draws)


def _among(data: Any, values: Sequence[Any]) -> bool:
    """Whether some entry of the data is in one of the values."""
    return any(kind_of(value) and np.isin(data, value).any() for value in values)
