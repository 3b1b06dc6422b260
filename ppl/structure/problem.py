"""`Problem`: a query, frozen together with the evidence that bears on it."""

import copy
import warnings
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from ppl.errors import BadType, BadValue, LimitExceeded
from ppl.model.chain import Scoped
from ppl.model.collector import paused_collector
from ppl.model.compose import Apply
from ppl.model.conditions import Equals
from ppl.model.core import Model
from ppl.model.evidence import Fact
from ppl.model.knobs import Knob
from ppl.model.universe import Universe, current_universe, scope, universes_of
from ppl.structure.audit import check_matrices, check_observations, repeated_data
from ppl.structure.equalities import check_equalities
from ppl.structure.graph import Graph
from ppl.structure.naming import name_models
from ppl.structure.observable import check_densities
from ppl.structure.reach import knobs_of
from ppl.structure.relevance import CERTAIN, candidates, in_force, label_parts

MAX_ROUNDS = 100  # times that exploring may bring new evidence, from lazy attributes


class Problem:
    """What an engine is asked. Later edits of the evidence do not change it.

    `names` maps each reported name to its model, and `report` lists the models to record.
    `evidence` holds the conditions and constraints in force, in the order attached; that of
    Chains' functions is in `Scoped` models. `forced` maps a model to its intervened value.
    """

    staged = True  # forward samplers may weigh the evidence piece by piece

    def __init__(
        self,
        names: Mapping[str, Model[Any]],
        evidence: Sequence[Fact],
        graph: Graph,
        interventions: Sequence[Fact] = (),
    ) -> None:
        self.names = dict(names)
        self.report = tuple(dict.fromkeys(names.values()))
        self.graph, self.forced = graph, graph.forced
        self.interventions = tuple(interventions)
        self.evidence = tuple(evidence)
        self.unobserved: tuple[Fact, ...] = ()  # observations that are wholly missing
        self.universes: tuple[Universe, ...] = ()
        self.version = 0
        self.everything = False

    @classmethod
    def of(
        cls,
        models: Sequence[Any],
        named: Mapping[str, Any] | None = None,
        evidence: str | None = None,
    ) -> Problem:
        """The problem for the arguments of an inference function.

        `evidence` is None for what can bear on the query, "all" for the whole universe's, and
        "none" for the prior, in which interventions still hold.
        """
        if evidence not in (None, "all", "none"):
            raise BadValue(f'`evidence` is "all" or left out, not {evidence!r}.')
        names = name_models(models, named or {})
        if not names:
            raise BadType("Pass at least one model to report, as in `ppl.sample(rain)`.")
        return cls._freeze(names, universes_of(names.values()), evidence, tracing=True)

    @classmethod
    def _freeze(
        cls,
        names: Mapping[str, Model[Any]],
        universes: tuple[Universe, ...],
        which: str | None,
        tracing: bool,
        facts: Sequence[Fact] | None = None,
    ) -> Problem:
        for _ in range(MAX_ROUNDS):
            problem, facts = cls._round(names, universes, which, tracing, facts), None
            if problem._is_complete():
                problem._audit()
                return problem
            universes = tuple(dict.fromkeys([*universes, *problem._homes()]))
        raise LimitExceeded(
            "The evidence keeps changing while the model is explored. A function must not edit "
            "evidence outside its own branch, and lazy attributes must not bring it without end."
        )

    @classmethod
    def _round(
        cls,
        names: Mapping[str, Model[Any]],
        universes: tuple[Universe, ...],
        which: str | None,
        tracing: bool,
        facts: Sequence[Fact] | None = None,
    ) -> Problem:
        """One exploration, under these facts or else the universes'."""
        queries, version = dict.fromkeys(names.values()), sum(u.version for u in universes)
        with paused_collector():
            interventions = [h.fact for u in universes for h in u.interventions()]
            graph = Graph({fact.model: fact.payload for fact in interventions}, tracing)
            facts = facts_for(queries, universes, which) if facts is None else facts
            graph.explore([*(fact.model for fact in facts), *queries])  # so that each is shallow
            problem = cls(names, facts, graph, interventions)
            problem.universes, problem.version = universes, version
            problem.everything, problem._which = which == "all", which
            problem._keep_relevant()
        return problem

    def _is_complete(self) -> bool:
        """Whether exploring brought neither new evidence nor another universe."""
        return set(self.universes).issuperset(self._homes()) and not self.stale

    _which: str | None = None

    def _keep_relevant(self) -> None:
        labels = self.part_labels
        wanted = {labels[model] for model in self.report} | {CERTAIN}
        facts = [f for f in self.evidence if self.everything or labels[f.model] in wanted]
        if len(facts) == len(self.evidence) and not self.graph.hidden:
            self.models = list(self.graph.domains)
        self.unobserved = tuple(f for f in facts if f.is_missing)
        self.evidence = (
            tuple(f for f in facts if not f.is_missing) if self.unobserved else tuple(facts)
        )
        if self.unobserved:
            vars(self).pop("models", None)
        if self.interventions:
            reached = set(self.graph.domains if self.graph.hidden else self.models)
            kept = [fact for fact in self.interventions if fact.model in reached]
            self.interventions = self.interventions if self.everything else tuple(kept)

    def _homes(self) -> list[Universe]:
        """The universes of the models that were made since the current one was opened."""
        opened = scope.get().opened
        homes = {model.home: None for model in self.models if model.serial > opened}
        return [home for home in homes if home is not None]

    def _audit(self) -> None:
        for model in self.models if self.graph.faults else ():
            if model in self.graph.faults:
                raise self.graph.faults[model]
        check_observations(self.evidence, self.graph)
        check_matrices(self.models, self.graph)
        scoped = [m for m in self.models if type(m) is Scoped]
        facts = [*self.evidence, *(fact for model in scoped for fact in model.evidence)]
        check_equalities(facts, self.graph)
        check_densities(facts, self.graph)
        for remark in repeated_data(self.evidence, scalars=False):
            warnings.warn(remark, stacklevel=5)

    @property
    def stale(self) -> bool:
        """Whether evidence or a knob has changed since this problem was frozen."""
        return bool(self.universes) and self.version != sum(u.version for u in self.universes)

    def refreshed(self, *, tracing: bool | None = None) -> Problem:
        """The same query with today's evidence. `tracing=False` calls every function plainly."""
        tracing = self.graph.tracing if tracing is None else tracing
        universes = self.universes or (current_universe(),)
        fresh = self._freeze(self.names, universes, self._which, tracing)
        return fresh.reporting(self.report)

    @cached_property
    def models(self) -> list[Model[Any]]:
        """The reported models, those with evidence and all that they may use, causes first."""
        return self.graph.order([*self.report, *(fact.model for fact in self.evidence)])

    @cached_property
    def part_labels(self) -> dict[Model[Any], int]:
        """A number for each model, shared by those that may depend on each other."""
        return label_parts(self.graph)

    def is_fixed(self, model: Model[Any]) -> bool:
        """Whether structure or an observation proves that a model has one value."""
        if len(self.graph.domains.get(model) or ()) == 1 or self.part_labels.get(model) == CERTAIN:
            return True
        if model in self._observed:
            return True
        if not isinstance(model, Apply) or model not in self.graph.domains:
            return False
        return model in self._settled

    @cached_property
    def _observed(self) -> set[Model[Any]]:
        facts = [fact for fact in self.evidence if isinstance(fact.payload, Equals)]
        return {fact.model for fact in facts if fact.payload.missing is None}

    @cached_property
    def _settled(self) -> set[Model[Any]]:
        """The functions of nothing but observed and constant models."""
        settled = set(self._observed)
        for model in self.models:
            is_function = isinstance(model, Apply) and all(arg in settled for arg in model.args)
            if is_function or self.part_labels.get(model) == CERTAIN:
                settled.add(model)
        return settled

    @cached_property
    def notes(self) -> list[str]:
        """Remarks that a summary should carry: missing entries, and data that counts twice."""
        facts = [f for f in self.unobserved + self.evidence if isinstance(f.payload, Equals)]
        gaps = [(f, int(f.payload.missing.sum())) for f in facts if f.payload.missing is not None]
        notes = [
            f"{n} {'entry is' if n == 1 else 'entries are'} missing from {self.label(f.model)}."
            for f, n in gaps[:10]
        ]
        if len(gaps) > 10:
            notes.append(f"Entries are missing from {len(gaps) - 10} more models.")
        return notes + repeated_data(self.evidence, scalars=True)

    @cached_property
    def knobs(self) -> list[Knob]:
        """The knobs among the models, and those that their functions could read."""
        return knobs_of(self.models, [fact.payload for fact in self.evidence])

    @cached_property
    def _name_of(self) -> dict[Model[Any], str]:
        return {model: name for name, model in reversed(self.names.items())}

    def label(self, model: Model[Any]) -> str:
        """A model's reported name, or else its own label."""
        return self._name_of.get(model) or model.label

    # Variations, which share the graph

    def _with(self, report: Iterable[Model[Any]], evidence: Iterable[Fact]) -> Problem:
        other = copy.copy(self)
        for cached in ("models", "notes", "knobs", "_observed", "_settled"):
            vars(other).pop(cached, None)
        other.report, other.evidence = tuple(dict.fromkeys(report)), tuple(evidence)
        return other

    def __copy__(self) -> Problem:
        other = object.__new__(Problem)
        vars(other).update(vars(self))
        return other

    def having(self, evidence: Iterable[Fact]) -> Problem:
        """The same query under only these facts."""
        return self._with(self.report, evidence)

    def reporting(self, models: Iterable[Model[Any]]) -> Problem:
        """The same problem, recording these models as well. It takes on no more evidence."""
        extra = list(models)
        other = self._with([*self.report, *extra], self.evidence)
        if not all(model in self.part_labels for model in extra):
            self.graph.explore(extra)
            del other.part_labels
        elif "models" in vars(self) and len(self.models) == len(self.part_labels):
            other.models = self.models
        return other

    def parts(self) -> dict[int, tuple[list[Model[Any]], list[Fact]]]:
        """The reported models and the evidence of each independent part, by its label."""
        parts: dict[int, tuple[list[Model[Any]], list[Fact]]] = {}
        labels = self.part_labels
        for model in self.report:
            parts.setdefault(labels[model], ([], []))[0].append(model)
        for fact in self.evidence:
            part = parts.get(labels[fact.model]) or parts.setdefault(labels[fact.model], ([], []))
            part[1].append(fact)
        return parts

    def part(self, report: Iterable[Model[Any]], evidence: Iterable[Fact]) -> Problem:
        """The problem of one or several of `parts`."""
        other = self._with(report, sorted(evidence, key=lambda fact: fact.handle.serial))
        kept = set(other.report)
        other.names = {name: model for name, model in self.names.items() if model in kept}
        return other

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"universes": ()}


def facts_for(
    queries: Mapping[Model[Any], None], universes: tuple[Universe, ...], which: str | None
) -> list[Fact]:
    """The evidence that may count, found without calling any function."""
    if which == "all":
        return in_force(handle for universe in universes for handle in universe.evidence)
    return [] if which == "none" else candidates(queries, universes)
