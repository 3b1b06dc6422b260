"""What structure proves about the weight that the evidence can give a particle."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.inference.particles.script import Script, is_observation
from ppl.inference.particles.spans import ANY, EITHER, Span, hull, span
from ppl.model.chain import Chain, If, Scoped
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import CONDITION, LOG_CONSTRAINT, Fact
from ppl.model.operators import Op, Ufunc

CHANCE = Span(-math.inf, 0.0)  # the log of a probability
MAX_LISTED = 4096  # values of a finite model, on each of which a constraint is called
_NO_RULE = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class Bounds:
    """The span of each model's values, with some models held `within` narrower ones."""

    def __init__(self, script: Script, within: Mapping[Model[Any], Span] | None = None) -> None:
        self.script, self.graph = script, script.graph
        self.spans: dict[Model[Any], Span | None] = dict(within or {})

    def log_weight(self) -> tuple[float, float]:
        """The least and the greatest log weight of a forward sample."""
        script, low, high = self.script, 0.0, 0.0
        if script.hidden:  # so is its evidence
            return -math.inf, math.inf
        with np.errstate(all="ignore"):
            for fact in script.facts:
                own = self._of_fact(fact)
                low, high = low + own.low, high + own.high
            for fact in script.nested:  # it may not be active
                own = self._of_fact(fact)
                low, high = low + min(own.low, 0), high + max(own.high, 0)
        return float(np.fmax(low, -math.inf)), float(np.fmin(high, math.inf))

    def of(self, root: Model[Any]) -> Span:
        """The span of a model's values. Raises `LookupError` if not even their shape is known."""
        spans, pending = self.spans, [root]
        while pending:
            if (model := pending.pop()) in spans:
                continue
            needs = self._needs(model)
            if missing := [need for need in needs if need not in spans]:
                pending += [model, *missing]
                continue
            try:
                spans[model] = self._found(model, needs)
            except _NO_RULE:
                widest = EITHER if model.kind == "bool" else ANY
                spans[model] = None if model.shape is None else widest.shaped(model.shape)
        if (found := spans[root]) is None:
            raise LookupError(root)
        return found

    def _needs(self, model: Model[Any]) -> list[Model[Any]]:
        graph = self.graph
        if model in graph.stand_ins:
            return [graph.stand_ins[model]]
        if model in graph.results and model not in graph.forced:
            results = [*graph.uses(model)[len(model.args) :]]
            is_test = isinstance(model, If) and isinstance(model.args[0], Op)
            return [model.args[0], *model.results] if is_test else results  # type: ignore[attr-defined]
        if model in graph.tables or model in graph.forced:
            return []
        if isinstance(model, Scoped):
            return [model.args[0]]
        return [arg for arg in model.args if not arg.fixed]

    def _found(self, model: Model[Any], needs: list[Model[Any]]) -> Span:
        graph = self.graph
        if isinstance(model, If) and len(needs) == 3 and needs[0] is model.args[0]:
            return np.where(*map(self.of, needs)).shaped(hull(map(self.of, needs[1:])).shape)  # type: ignore[no-any-return,call-overload]
        if needs and (isinstance(model, Chain | Scoped) or model in graph.stand_ins):
            return hull(map(self.of, needs))
        if (domain := graph.domains[model]) and not (needs and isinstance(model, Op)):
            values = np.array(domain) + 0.0
            return Span(values.min(axis=0), values.max(axis=0))
        args = self._arguments(model)
        if isinstance(model, Op):
            return span(model.f(*args))
        if not isinstance(model, Distribution):
            raise LookupError(model)
        support: Any = model.support(*args)
        low, high = support.low, support.high
        found = Span(getattr(low, "low", low) + 0.0, getattr(high, "high", high) + 0.0)
        return found.shaped(_shape(model, args))

    def _arguments(self, model: Model[Any]) -> list[Any]:
        domains = self.graph.domains
        return [(domains[arg] or ())[0] if arg.fixed else self.of(arg) for arg in model.args]

    def _of_fact(self, fact: Fact) -> Span:
        try:
            if is_observation(fact):
                return self._of_observation(fact)
            return CHANCE if fact.kind == CONDITION else self._of_constraint(fact)
        except _NO_RULE:
            return ANY

    def _of_constraint(self, fact: Fact) -> Span:
        if domain := self.graph.domains[fact.model]:
            logs = [*map(fact.log_weight, domain)] if len(domain) <= MAX_LISTED else []
            return Span(min(logs, default=-math.inf), max(logs, default=math.inf))
        if (test := self.script.test(fact)) is None:
            return ANY
        found = self.of(test)
        return span(found if fact.kind == LOG_CONSTRAINT else np.log(found)).total()

    def _of_observation(self, fact: Fact) -> Span:
        """The hull over the distributions that the value may be passed down to."""
        script, seen = self.script, fact.payload
        found, pending, met = [], [(fact.model, seen.value)], set[tuple[Model[Any], int]]()
        while pending:
            model, value = pending.pop()
            parts = script.parts(model)
            if not script.is_diffuse(model):
                found.append(CHANCE)
            elif seen.missing is not None:
                return ANY
            elif isinstance(model, Distribution):
                density = span(model.pointwise(value, *self._arguments(model)))
                found.append(density.total())
            elif isinstance(model, Ufunc) and model.f.ufunc in (np.add, np.subtract):  # type: ignore[attr-defined]
                pending.append((parts[0], ANY.shaped(self.of(model).shape)))
            elif parts and (isinstance(model, Chain | Scoped) or model in self.graph.stand_ins):
                pending += [(part, value) for part in parts if (part, id(value)) not in met]
                met.update((part, id(value)) for part in parts)
            else:
                return ANY
        return hull(found)


def _shape(model: Distribution[Any], args: list[Any]) -> tuple[int, ...]:
    if model.shape is not None:
        return model.shape
    shapes = [getattr(arg, "shape", ()) for arg in args]
    return model.batch_shape(*shapes) + model.event(*shapes)
