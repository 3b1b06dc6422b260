"""Finds evidence that needs a continuous value to equal another, which has probability zero."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ppl.errors import BadValue
from ppl.model.chain import If, Scoped
from ppl.model.compose import Apply
from ppl.model.conditions import Equals, Predicate
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.operators import Eq, Op
from ppl.model.program import identity
from ppl.structure import finite
from ppl.structure.graph import Graph
from ppl.structure.tracing import Tracer

DEPTH = 12  # how far below a test an `==` is sought
_BOTH = (identity, np.bitwise_and, np.logical_and, np.all)
_EITHER = (np.bitwise_or, np.logical_or, np.any)


def check_equalities(evidence: Iterable[Fact], models: Sequence[Model[Any]], graph: Graph) -> None:
    """Raise `BadValue` for such evidence, be it a predicate, a program's `require` or a model."""
    types = set(map(type, models))
    scoped = [m for m in models if type(m) is Scoped] if {Scoped, Eq} <= types else []
    facts = [*evidence, *(fact for model in scoped for fact in model.evidence)]
    tests: dict[Any, tuple[Fact, Model[Any]]] = {}
    for fact in facts:
        model, seen = fact.model, fact.payload
        if type(seen) is Predicate and model.continuous:
            if (code := getattr(seen.f, "__code__", fact)) not in tests:
                tests[code] = fact, _traced(seen.f, model, graph)
        elif Eq in types and isinstance(model, Apply) and _wants_true(seen):
            tests[fact] = fact, model
    pinned = {f.model for f in facts if isinstance(f.payload, Equals)} if tests else set()
    for fact, test in tests.values():
        if _Search(graph, pinned).never(test, DEPTH):
            raise BadValue(
                f"The evidence at {fact.handle.origin} tests a continuous value for equality, "
                "which has probability zero. Write `m.condition(value)` to observe it by its "
                "density (in a program, `yield m.condition(value)`), or use an interval."
            )


def _wants_true(seen: Any) -> bool:
    if isinstance(seen, Equals):
        return seen.value is True
    return isinstance(seen, Predicate) and seen.f is bool


def _traced(f: Callable[[Any], Any], model: Model[Any], graph: Graph) -> Model[Any]:
    with suppress(Exception), np.errstate(all="ignore"):  # it may need plain values
        return Tracer(partial(finite.known, graph), graph.source).trace(Apply(model, f))
    return Constant(True)


class _Search:
    """Looks below a test. The models in `pinned` are observed, so they may equal a number."""

    def __init__(self, graph: Graph, pinned: set[Model[Any]]) -> None:
        self.graph, self.pinned = graph, pinned

    def never(self, test: Model[Any], depth: int) -> bool:
        """Whether a test is almost surely false, on account of an `==`."""
        test, below = self.graph.source(test), partial(self.never, depth=depth - 1)
        if not depth or test in self.graph.forced:
            return False
        if isinstance(test, Eq):
            return self._apart(*test.args) or self._apart(*reversed(test.args))
        if isinstance(test, If):
            then, otherwise = test.results
            fails = below(otherwise) or otherwise is test.args[0] or _is_false(otherwise)
            return fails and (below(test.args[0]) or below(then))
        if not isinstance(test, Op):
            return False
        f = getattr(test.f, "ufunc", getattr(test.f, "function", test.f))
        return (
            any(map(below, test.args))
            if f in _BOTH
            else f in _EITHER and all(map(below, test.args))
        )

    def _apart(self, a: Model[Any], b: Model[Any]) -> bool:
        if not a.continuous or a in self.pinned or a in self.graph.forced:
            return False
        if not isinstance(a, Distribution) and not self.pinned.isdisjoint(a.links()):
            return False
        return b.fixed or (a is not b and all(isinstance(m, Distribution) for m in (a, b)))


def _is_false(model: Model[Any]) -> bool:
    return isinstance(model, Constant) and model.value is False
