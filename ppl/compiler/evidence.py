"""Decides how each piece of evidence is counted, and counts it once the models have values."""

from collections.abc import Iterable
from typing import Any

from ppl.compiler import censoring, values
from ppl.compiler.facts import Facts
from ppl.compiler.observing import Observing
from ppl.compiler.restate import restated
from ppl.compiler.routes import Route, Routes
from ppl.compiler.values import Form, Table, is_plain
from ppl.model.chain import Chain, Scoped
from ppl.model.conditions import Equals
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import CONDITION, Fact
from ppl.structure.callables import function_key
from ppl.structure.censored import Censored, censored


class Counting:
    """Evidence becomes a route, a part of its source, a bound on a latent, or else a weight."""

    def __init__(self, routes: Routes) -> None:
        self.routes, self.observing, self.allowed = routes, Observing(routes), routes.allowed
        self.context, self.graph = routes.context, routes.graph
        self.choices, self.sources = routes.choices, routes.sources
        self.facts = Facts(self.context)
        self.absorbing: set[Model[Any]] = set()  # the Chains that are drawn as one source
        self.weighed: list[Fact] = []  # the evidence that is counted as weights on values
        self.censored: list[Censored] = []

    def sort(self, models: list[Model[Any]]) -> None:
        """Decide how each piece of evidence is counted."""
        graph, routes, absorbing = self.graph, self.routes, self.sources.absorbing
        for model in models if graph.results or graph.stand_ins else ():
            if model in graph.results and absorbing.note(model) and graph.domains[model]:
                self.absorbing.add(model)
            elif isinstance(model, Scoped) and model not in graph.forced:
                for fact in model.evidence:
                    routes.holders.setdefault(fact, []).append(model)
        observations: list[Fact] = []
        others = []
        for fact in [*restated(self._certain_evidence(), graph), *routes.holders]:
            model, payload = fact.model, fact.payload
            seen = type(payload) is Equals
            if seen and payload.missing is not None and payload.missing.all():
                continue
            if graph.domains[model] is not None:
                if fact.kind != CONDITION or not self._confine(fact):
                    others.append(fact)
            elif model in graph.opaque and seen and type(payload.value) is bool:
                others.append(fact)
            elif seen and model.shape and self._censor(fact):
                continue
            elif seen and (model.kind != "bool" or isinstance(model, Distribution | Chain)):
                observations.append(fact)
            else:
                others.append(fact)
        observations.sort(
            key=lambda f: f in routes.holders or not isinstance(f.model, Distribution)
        )
        for fact in observations:
            self.context.nodes.owner = fact.model
            routes.follow(fact)
        domains = graph.domains
        self.weighed = [
            fact
            for fact in others
            if (fact.kind != CONDITION and domains[fact.model] is not None) or not self._bound(fact)
        ]
        for chain in [*self.absorbing, *(m for m in routes.targets if m in graph.results)]:
            absorbing.absorb(chain)

    def _certain_evidence(self) -> Iterable[Fact]:
        """The problem's evidence, and that of branches which are always active."""
        evidence, holders = self.context.problem.evidence, self.routes.holders
        if not holders:
            return evidence
        always = self.choices.find_certain()
        certain = [fact for fact, own in holders.items() if not always.isdisjoint(own)]
        for fact in (*evidence, *certain):
            holders.pop(fact, None)
        return dict.fromkeys([*evidence, *certain])

    def _censor(self, fact: Fact) -> bool:
        """Take an array of censored data in the place of its source, if nothing else uses that."""
        context, seen = self.context, censored(fact, self.graph)
        if seen is None or context.uses[seen.source] > 1 or fact in self.routes.holders:
            return False
        if fact.model in context.values:
            return False
        context.absorbed.add(seen.source)
        context.values[fact.model] = seen.data
        self.censored.append(seen)
        return True

    def _confine(self, fact: Fact) -> bool:
        """Take a condition on a finite source into the source itself, if that can be done."""
        model, holders = fact.model, self.routes.holders
        private = fact not in holders or self.routes.is_private(fact)
        while (inner := self.context.inner(model)) is not None:
            model, private = inner, private and self.context.uses[inner] == 1
        if model in self.graph.forced or model in self.allowed:
            return False
        if not isinstance(model, Distribution) and model not in self.absorbing:
            return False
        allowed = self.facts.allowed(fact, self.graph.domains[model] or ())
        if allowed is None or fact not in holders:
            return allowed is not None and self.allowed.setdefault(model, allowed) is allowed
        if len(allowed) > 1 or not private:
            return False
        self.routes.routes[model] = Route(model, fact, True, True, False, data=allowed[0])
        self.allowed[model] = allowed
        return True

    def _bound(self, fact: Fact) -> bool:
        """Trace a fact's function. Take it into the bounds of latents, if it amounts to that."""
        holders: list[Any] | None = self.routes.holders.get(fact)
        if (traced := self.facts.trace(fact)) is not None:
            for holder in holders or [None]:
                self.choices.extra.setdefault(holder, []).append(traced)
        bounds = (
            None if holders or fact.kind != CONDITION else self.facts.bounds(fact, self._is_free)
        )
        for latent, side, bound in bounds or ():
            self.sources.bounds.setdefault(latent, [[], []])[side].append(bound)
        return bounds is not None

    def _is_free(self, model: Model[Any]) -> bool:
        if not isinstance(model, Distribution) or not model.continuous or model.event_ndim:
            return False
        return model not in self.routes.routes and model not in self.graph.forced

    def count(self) -> None:
        """Add the weights of all the evidence."""
        context, routes, weights = self.context, self.routes, self.context.weights
        nodes, add, known, domains = context.nodes, weights.add, context.values, self.graph.domains
        like: dict[Any, Form] = {}  # the weights that large models repeat
        for fact in self.weighed:
            model, kind, payload, _ = fact
            value, key = known[model], None
            if type(value) is Table and not routes.holders:
                key = kind, function_key(payload), value.form, id(domains[model])
                single = not context.algebra.variables.lengths or not values.plates(value)
                if single and (form := like.get(key)):
                    weights.scopes.append(value.scope)
                    weights.forms.append(form)
                    continue
            nodes.owner = model
            weight = self.facts.weigh(fact)
            if key and is_plain(weight, len(value.scope)) and weight.scope == value.scope:
                like[key] = weight.form
            add(weight, self.observing.counts(fact) if routes.holders else True)
        for seen in self.censored:
            nodes.owner = seen.source
            add(censoring.weight(self.sources, seen))
        self.observing.count(self.facts.equals)
        self.sources.finish()
