"""The model's graph as a reader wants it: named models only, with repeated ones folded."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ppl.live.catalogue import Catalogue, family
from ppl.model.conditions import Equals
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.knobs import Knob
from ppl.structure.problem import Problem

MAX_NODES = 80  # past this, only those nearest to the selected model are drawn
MAX_REPEATS = 6  # more objects of one family than this are drawn as one
HELPERS = ("`", "the choice of ", "the row of ", "the evidence on ")  # names that no user gave


class Node(NamedTuple):
    """`model` stands for `copies` models, where a family is folded."""

    model: Model[Any]
    copies: int


class Outline:
    """The nodes by name, causes first, with arrows, and ties where evidence links two of them."""

    def __init__(self, problem: Problem, catalogue: Catalogue) -> None:
        self.facts: dict[Model[Any], list[Fact]] = {}
        for fact in (*problem.evidence, *problem.interventions):
            self.facts.setdefault(fact.model, []).append(fact)
        self._catalogue = catalogue
        models = _in_steady_order(problem)
        names = {m: catalogue.name(m) for m in models if self._is_drawn(m)}
        self.keys = _folded(names)
        self.arrows: dict[tuple[str, str], None] = {}
        self.ties: dict[tuple[str, str], None] = {}
        self._connect(problem, models)

    def _is_drawn(self, model: Model[Any]) -> bool:
        if model in self._catalogue.ids or isinstance(model, Knob):
            return True
        return self._is_data(model) or (self._is_named(model) and not isinstance(model, Constant))

    def _is_data(self, model: Model[Any]) -> bool:
        """Whether evidence on a model reads as data, rather than as a tie between its causes."""
        facts = self.facts.get(model, ())
        if isinstance(model, Distribution):
            return bool(facts)
        is_measured = model.kind == "real" or bool(model.shape)
        return is_measured and any(isinstance(fact.payload, Equals) for fact in facts)

    def _is_named(self, model: Model[Any]) -> bool:
        return bool(model.name) and not (model.name or "").startswith(HELPERS)

    def _connect(self, problem: Problem, models: list[Model[Any]]) -> None:
        """Follow each model back through those that are not drawn."""
        nearest: dict[Model[Any], tuple[str, ...]] = {}
        for model in models:
            uses = problem.graph.uses(model)
            sources = tuple(dict.fromkeys(key for used in uses for key in nearest[used]))
            if key := self.keys.get(model):
                self.arrows.update({(source, key): None for source in sources if source != key})
                nearest[model] = (key,)
            else:
                nearest[model] = sources[:MAX_NODES]
                if model in self.facts and sources:
                    self.ties.update(
                        {(sources[0], other): None for other in sources[1:MAX_REPEATS]}
                    )
                    if len(sources) == 1:
                        self.ties[sources[0], sources[0]] = None

    def nodes(self, selected: Model[Any] | None) -> dict[str, Node]:
        """The nodes to draw. A folded one shows the selected model, or else its first."""
        counts, nodes = Counter(self.keys.values()), {}
        for model, key in self.keys.items():
            if key not in nodes or model is selected:
                nodes[key] = Node(model, counts[key])
        if len(nodes) <= MAX_NODES:
            return nodes
        near = self._nearest(self._key(selected), nodes)
        return {key: node for key, node in nodes.items() if key in near}

    def _key(self, model: Model[Any] | None) -> str:
        return self.keys[
            next(iter(self.keys)) if model is None or model not in self.keys else model
        ]

    def _nearest(self, start: str, others: Iterable[str]) -> set[str]:
        neighbours: dict[str, list[str]] = {}
        for a, b in (*self.arrows, *self.ties):
            neighbours.setdefault(a, []).append(b)
            neighbours.setdefault(b, []).append(a)
        found: set[str] = set()
        queue, rest = deque([start]), iter(others)
        while len(found) < MAX_NODES:
            if (key := queue.popleft() if queue else next(rest)) not in found:
                found.add(key)
                queue += neighbours.get(key, ())
        return found


def _in_steady_order(problem: Problem) -> list[Model[Any]]:
    """Causes first, and otherwise as they were made, so that an edit does not move the nodes."""
    places: dict[Model[Any], int] = {}
    for model in problem.models:
        places[model] = max([model.serial, *(places[u] + 1 for u in problem.graph.uses(model))])
    return sorted(places, key=lambda model: (places[model], model.serial))


def _folded(names: Mapping[Model[Any], str]) -> dict[Model[Any], str]:
    """Each model's node. Names such as `x17` count as a family only where there are very many."""
    keys = dict(names)
    for fold, most in ((family, MAX_REPEATS), (lambda name: re.sub(r"\d+", "…", name), MAX_NODES)):
        families = {model: fold(key) for model, key in keys.items()}
        sizes = Counter({key: families[model] for model, key in keys.items()}.values())
        keys = {m: families[m] if sizes[families[m]] > most else key for m, key in keys.items()}
    return keys
