"""Which evidence can bear on a query, and which parts of it are independent."""

from collections.abc import Collection, Iterable
from typing import Any

from ppl.model.chain import Scoped
from ppl.model.core import Model, NoRandModel
from ppl.model.evidence import INTERVENTION, Evidence, Fact
from ppl.model.universe import Universe
from ppl.structure.graph import Graph
from ppl.structure.reach import ANYTHING, Sets, reach

CERTAIN = -1  # the part of a model that depends on no randomness


def in_force(handles: Iterable[Evidence]) -> list[Fact]:
    """The conditions and constraints that are switched on, in the order attached."""
    ordered = sorted(handles, key=lambda handle: handle.serial)
    return [h.fact for h in ordered if h.enabled and h.fact.kind != INTERVENTION]


def candidates(queries: Collection[Model[Any]], universes: Iterable[Universe]) -> list[Fact]:
    """The evidence that might bear on the queries, found without calling any function."""
    groups = [group for universe in universes for group in universe.groups().items()]
    wanted = {query.group() for query in queries}
    others = [(root, handles) for root, handles in groups if root not in wanted]
    if others and any(root.opens for root in [*wanted, *(root for root, _ in others)]):
        starts = [(q.group(), q) for q in queries if q.group().opens]
        starts += [(root, h.model) for root, hs in groups if root.opens for h in hs if h.enabled]
        sets = Sets()
        for label, found in reach(starts):
            if found is ANYTHING:
                wanted.update(root for root, _ in groups)
            elif isinstance(found, Model) and not found.fixed:
                sets.join(label, found.group())
        tied = {sets.find(root) for root in wanted}
        wanted.update(root for root, _ in others if sets.find(root) in tied)
    return in_force(h for root, handles in groups if root in wanted for h in handles)


def label_parts(graph: Graph, models: Iterable[Model[Any]] | None = None) -> dict[Model[Any], int]:
    """A number for each model of the graph, shared by those that may depend on each other.

    Given some `models`, each after all that it uses, the rest of the graph ties nothing.
    """
    reachable = _explore_hidden(graph)
    labels: dict[Model[Any], int] = {}
    parent: list[int] = []

    def find(label: int) -> int:
        while parent[label] != label:
            parent[label] = label = parent[parent[label]]
        return label

    uses = graph.uses
    for model in graph.domains if models is None else models:
        mine = CERTAIN
        for child in uses(model):
            if (theirs := labels[child]) != CERTAIN:
                if parent[theirs] != theirs:
                    theirs = find(theirs)
                if mine == CERTAIN:
                    mine = theirs
                elif theirs != mine:
                    mine, theirs = min(mine, theirs), max(mine, theirs)
                    parent[theirs] = mine
        if mine == CERTAIN and _is_uncertain(model, graph):
            parent.append(mine := len(parent))
        labels[model] = mine
    tied = [labels[model] for model in reachable if labels[model] != CERTAIN]
    for label in tied:
        parent[find(label)] = find(tied[0])
    roots = [*map(find, range(len(parent))), CERTAIN]
    for model, label in labels.items():
        labels[model] = roots[label]
    return labels


def _is_uncertain(model: Model[Any], graph: Graph) -> bool:
    if model in graph.forced:
        return False
    return not isinstance(model, NoRandModel) or isinstance(model, Scoped) or model in graph.hidden


def _explore_hidden(graph: Graph) -> list[Model[Any]]:
    """The Chains that could not be expanded, and every model that they might lead to."""
    if not graph.hidden:
        return []
    found = [thing for _, thing in reach((None, chain) for chain in list(graph.hidden))]
    models = [thing for thing in found if isinstance(thing, Model)]
    graph.explore(models)
    if any(thing is ANYTHING for thing in found):
        return list(graph.domains)
    return [*models, *graph.hidden]
