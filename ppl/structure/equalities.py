"""Finds evidence that needs a continuous value to equal another, which has probability zero."""

import operator
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ppl.errors import BadValue
from ppl.model.chain import If
from ppl.model.conditions import Equals, Predicate
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.operators import Eq, Op
from ppl.model.program import identity
from ppl.structure.callables import code_of
from ppl.structure.graph import Graph
from ppl.structure.observable import WORLDS
from ppl.structure.replay import Examples, Values

DEPTH = 12  # how far below a test an `==` is sought
_BOTH = (identity, np.bitwise_and, np.logical_and, np.all)
_EITHER = (np.bitwise_or, np.logical_or, np.any)


def check_equalities(facts: Sequence[Fact], graph: Graph) -> None:
    """Raise `BadValue` for such evidence, be it a predicate, a program's `require` or a model."""
    lines: dict[Any, list[tuple[Fact, Model[Any]]]] = {}  # one `require` has a test on each path
    for fact in facts:
        model, seen = fact.model, fact.payload
        if type(seen) is Predicate and model.continuous:
            if (code := code_of(seen.f)) not in lines:
                lines[code] = [(fact, graph.applied(seen.f, model))]
        elif (isinstance(model, Op) or model in graph.stand_ins) and _wants_true(seen):
            lines.setdefault(model.origin, []).append((fact, model))
    pinned = {f.model: f.payload.value for f in facts if lines and isinstance(f.payload, Equals)}
    search = _Search(graph, pinned)
    for tests in lines.values():
        if all(search.never(test, DEPTH) for _, test in tests):
            fact = tests[0][0]
            raise BadValue(
                f"The evidence at {fact.handle.origin} tests a continuous value for equality, "
                "which has probability zero. Write `m.condition(value)` to observe it by its "
                "density (in a program, `yield m.condition(value)`), or use an interval."
            )


def _wants_true(seen: Any) -> bool:
    if isinstance(seen, Equals):
        return seen.value is True
    return isinstance(seen, Predicate) and seen.f is bool


class _Search:
    """Looks below a test. The models in `pinned` are observed, so they may equal a number."""

    def __init__(self, graph: Graph, pinned: Values) -> None:
        self.graph, self.pinned = graph, pinned

    @cached_property
    def examples(self) -> Examples:
        given = {m: x for m, x in self.pinned.items() if m.continuous}
        return Examples(self.graph, WORLDS, given)

    def never(self, test: Model[Any], depth: int) -> bool:
        """Whether a test is almost surely false, on account of an `==`."""
        test, below = self.graph.source(test), partial(self.never, depth=depth - 1)
        if not depth or test in self.graph.forced:
            return False
        if isinstance(test, Eq):
            is_apart = self._apart(*test.args) or self._apart(*reversed(test.args))
            with np.errstate(all="ignore"):  # terms may cancel, as in `x - abs(x)`
                return is_apart and not any(np.any(held) for held in self.examples.of([test]))
        if isinstance(test, If):
            then, otherwise = test.results
            fails = below(otherwise) or _is_false(otherwise, test.args[0])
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
        if not isinstance(a, Distribution) and not self.pinned.keys().isdisjoint(a.links()):
            return False
        return b.fixed or (a is not b and all(isinstance(m, Distribution) for m in (a, b)))


def _is_false(model: Model[Any], failed: Model[Any]) -> bool:
    """Whether a model is false where a test has failed. Python's `and` gives that test again."""
    if isinstance(model, Op) and isinstance(failed, Op) and model.f == failed.f:
        return all(map(operator.is_, model.args, failed.args, strict=False))
    return isinstance(model, Constant) and model.value is False
