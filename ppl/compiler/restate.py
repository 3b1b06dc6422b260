"""Restates conditions on the models that they really are about, where they lower better."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ppl.model.compose import make_tuple
from ppl.model.conditions import AllOf, Between, Equals, PairCondition
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import CONDITION, Fact
from ppl.model.operators import Op
from ppl.model.syntax import index
from ppl.structure.censored import censored
from ppl.structure.graph import Graph

_COMPOUND = (AllOf, PairCondition)


def restated(facts: Iterable[Fact], graph: Graph) -> list[Fact]:
    """Evidence with the same meaning.

    A compound condition is split, observed entries of an array become data with gaps, and one
    censored number becomes a value or an interval of its distribution.
    """
    found: list[Fact] = []
    entries: dict[Model[Any], list[Fact]] = {}
    for fact in facts:
        if graph.domains[fact.model] is not None:
            found.append(fact)
            continue
        for part in _split(fact, graph) if type(fact.payload) in _COMPOUND else (fact,):
            if _observes_entries(part, graph):
                entries.setdefault(part.model.args[0], []).append(part)
            else:
                found.append(_uncensored(part, graph) if isinstance(part.model, Op) else part)
    seen = {fact.model for fact in found if type(fact.payload) is Equals} if entries else ()
    for array, own in entries.items():
        joined = None if array in seen else _joined(array, own)
        found += own if joined is None else [joined]
    return found


def _uncensored(fact: Fact, graph: Graph) -> Fact:
    if fact.model.shape != () or (seen := censored(fact, graph)) is None:
        return fact
    source, data, low, high = seen
    beyond = Between(-math.inf, low) if data == low else Between(high, math.inf)
    return fact._replace(model=source, payload=fact.payload if low < data < high else beyond)


def _split(whole: Fact, graph: Graph) -> Iterator[Fact]:
    pending = [whole]
    while pending:
        model, _, condition, _ = fact = pending.pop()
        is_pair = getattr(model, "f", None) is make_tuple and len(model.args) == 2
        if type(condition) is AllOf:
            pending += [fact._replace(payload=part) for part in condition.conditions]
        elif type(condition) is PairCondition and is_pair and model not in graph.forced:
            halves = zip(model.args, (condition.first, condition.second), strict=True)
            pending += [fact._replace(model=m, payload=c) for m, c in halves if c is not None]
        else:
            yield fact


def _observes_entries(fact: Fact, graph: Graph) -> bool:
    model, payload = fact.model, fact.payload
    if type(model) is not Op or type(payload) is not Equals or payload.missing is not None:
        return False
    array, *keys = model.args
    if getattr(model.f, "function", None) is not index or not isinstance(array, Distribution):
        return False
    known = array.continuous and array.shape and all(type(key) is Constant for key in keys)
    return bool(known) and model not in graph.forced and array not in graph.forced


def _joined(array: Model[Any], facts: list[Fact]) -> Fact | None:
    """One observation of an array for those of its entries, unless an entry is observed twice."""
    data = np.zeros(array.shape or ())
    counts, places = np.zeros(data.size, int), np.arange(data.size).reshape(data.shape)
    for fact in facts:
        entry: Any = fact.model
        chosen = entry.f(places, *[key.value for key in entry.args[1:]])
        data.flat[chosen] = fact.payload.value
        np.add.at(counts, chosen, 1)
    missing = None if counts.all() else (counts == 0).reshape(data.shape)
    joined = Fact(array, CONDITION, Equals(data, missing), facts[0].handle)
    return joined if counts.max() == 1 else None
