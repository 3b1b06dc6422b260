"""Comparisons that are loosened and then tightened by degrees, which leads particles to meet them.

Each comparison has a slack, within which a failure is a near miss. Slacks follow the ranks of the
particles' gaps, so neither units nor any rising function of the two sides matter.
"""

import math
from bisect import bisect_left
from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ppl.inference.particles.hints import settled
from ppl.inference.particles.values import Same, numbers
from ppl.inference.particles.world import Floats, World
from ppl.model.chain import If
from ppl.model.conditions import Between, Equals
from ppl.model.core import Model
from ppl.model.evidence import Fact
from ppl.model.operators import Op
from ppl.model.program import identity

NEAR = -1e100  # the log likelihood of a near miss: zero for all purposes, except to the power 0
KEPT, TOO_MANY = 0.2, 0.9  # shares of the particles that a tightening aims to keep, and may not
STALLED = 1e-5  # a step that is this share of both the slack and its longest step leads nowhere
MAX_DEPTH = 24  # of `and`, `or` and `if`, past which a test only holds or fails
_RISES: dict[Any, bool] = {
    np.greater: True,
    np.greater_equal: True,
    np.less: False,
    np.less_equal: False,
}
_IS_AND = {np.bitwise_and: True, np.logical_and: True, np.bitwise_or: False, np.logical_or: False}


class Slack(NamedTuple):
    """The gap below which a comparison nearly holds, and the longest step that it has shrunk by."""

    gap: float = math.inf
    longest: float = 0.0
    is_stalled: bool = False

    def shrunk(self, gaps: Floats, most: int) -> Slack:
        """One that `most` of the sorted gaps within this one still meet."""
        if most >= len(gaps):
            return self
        gap = float(gaps[most]) if most else 0.0
        step = self.gap - gap if self.gap < math.inf else 0.0
        is_stalled = most < TOO_MANY * len(gaps) and step < STALLED * min(gap, self.longest)
        return Slack(gap, max(self.longest, step), is_stalled)


Slacks = Mapping[Hashable, Slack]


class Gaps:
    """Reads the values that a stage left. A gap is NaN for a particle that lacks one."""

    def __init__(self, world: World, gain: Floats) -> None:
        self.world, self.graph, self.gain = world, world.script.graph, gain
        self.slacks: Slacks | None = None  # None while comparisons are strict
        self.gaps: dict[Hashable, Floats] = {}
        self.graded: set[Hashable] = set()  # the comparisons of numbers
        self.missed = []
        for fact, rows in world.tested:
            failed, holds = rows[gain[rows] == -math.inf], self._meets(fact)
            if self.graded:
                self.missed.append((fact, failed[~holds[failed]]))

    def softened(self, slacks: Slacks) -> Floats:
        """The stage's gain, with `NEAR` for the particles that fail only within these slacks."""
        gain, self.slacks = self.gain.copy(), slacks
        for fact, rows in self.missed:
            gain[rows[self._meets(fact)[rows]]] = NEAR
        return gain

    def tightened(self, slacks: Slacks) -> Slacks:
        """Slacks that a share `KEPT` of the particles still meet.

        Each comparison keeps as many as any other, so no side of an `or` is starved on the way.
        """
        is_alive = self.softened(slacks) > -math.inf
        old = {key: slacks.get(key, Slack()) for key in self.gaps}
        ranked = {k: np.sort(g[is_alive & (g < old[k].gap)]) for k, g in self.gaps.items()}

        def keeping(most: int) -> Slacks:
            return {**slacks, **{key: old[key].shrunk(ranked[key], most) for key in old}}

        @cache
        def share(most: int) -> float:
            return float((self.softened(keeping(most)) > -math.inf).sum() / is_alive.sum())

        most = bisect_left(range(self.world.size), KEPT, key=share)
        found = keeping(most - 1 if most and share(most) > TOO_MANY else most)
        return {key: Slack(0.0) if slack.is_stalled else slack for key, slack in found.items()}

    def within(self) -> dict[Hashable, Floats]:
        """Each comparison's gaps, with NaN for those that are past its slack."""
        return {
            key: np.where(self._is_within(key), gap, math.nan) for key, gap in self.gaps.items()
        }

    def _meets(self, fact: Fact) -> Any:
        seen, model = fact.payload, fact.model
        with np.errstate(all="ignore"):
            if type(seen) is Between:
                if fact not in self.gaps:
                    low, high = (np.reshape(end, (-1, 1)) for end in (seen.low, seen.high))
                    x = self._value(model)
                    self.gaps[fact] = self._beyond(low, x) + self._beyond(x, high)
                self.graded.add(fact)
                return self._is_within(fact)
            if (test := self.world.script.test(fact)) is not None:
                return self._holds(test, True, MAX_DEPTH)
            if type(seen) is Equals and type(seen.value) is bool:
                return self._holds(model, seen.value, MAX_DEPTH)
            return getattr(seen, "f", None) is bool and self._holds(model, True, MAX_DEPTH)

    def _holds(self, test: Model[Any], wanted: bool, depth: int) -> Any:
        while test in self.graph.stand_ins or getattr(test, "f", None) is identity:
            test = self.graph.stand_ins[test] if test in self.graph.stand_ins else test.args[0]
        ufunc = getattr(test.f, "ufunc", None) if isinstance(test, Op) else None
        if depth and ufunc in _IS_AND and test.kind == "bool" and test.shape == ():
            a, b = (self._holds(arg, wanted, depth - 1) for arg in test.args)
            return a & b if _IS_AND[ufunc] == wanted else a | b
        if depth and ufunc is np.logical_not and test.shape == ():
            return self._holds(test.args[0], not wanted, depth - 1)
        if depth and isinstance(test, If):
            return self._branch_holds(test, wanted, max(depth - 3, 0))
        is_comparison = ufunc in _RISES and (wanted or test.shape == ())
        if (key := (test, wanted)) not in self.gaps:
            if is_comparison:
                self.graded.add(key)
                a, b = map(self._value, test.args)
                gap = self._beyond(b, a) if _RISES[ufunc] == wanted else self._beyond(a, b)
                if len(a) == len(b) == 1:  # a tie fails a strict comparison
                    gap[(a == b)[0] & (test.f(0, 0) != wanted)] = math.ulp(0)  # type: ignore[attr-defined]
            else:
                value = self._value(test)
                gap = abs((value != 0) - 1.0 * wanted).max(axis=0) + 0 * value[0]
            self.gaps[key] = gap
        return self._is_within(key)

    def _is_within(self, key: Hashable) -> Any:
        slack = 0.0 if self.slacks is None else self.slacks.get(key, Slack()).gap
        return (self.gaps[key] < slack) | (self.gaps[key] == 0)

    def _branch_holds(self, fork: If[Any], wanted: bool, depth: int) -> Any:
        """Python's `and` and `or`. A near miss of a test stands for the branch that it guards."""
        test, sides, script = fork.args[0], [], self.world.script
        for way, branch in zip((True, False), fork.results, strict=True):
            here, there = settled(script, fork, way), settled(script, fork, not way)
            own = self._holds(branch, wanted, depth) if here is None else here == wanted
            if there is wanted or (there is None and here is (not wanted)):
                own = own | self._holds(test, not way, depth)
            sides.append(own)
        return np.where(self._value(test)[0] != 0, *sides)

    def _beyond(self, a: Any, b: Any) -> Any:
        """By how much `a` passes `b`, summed over entries."""
        if 1 not in (len(a), len(b)) and len(a) != len(b):
            return np.full(self.world.size, math.nan)
        return np.maximum(a - b, 0).sum(axis=0)

    def _value(self, model: Model[Any]) -> Floats:
        """A model's numbers, shaped (entry, particle)."""
        rows, values = self.world.store.all(model)
        if model.fixed and (domain := self.graph.domains.get(model)):
            rows, values = self.world.store.everyone, Same(domain[0])
        if not len(rows) or (cells := numbers(values)) is None:
            return np.full((1, self.world.size), math.nan)
        found = np.full((cells[0].size, self.world.size), math.nan)
        found[:, rows] = cells.reshape(len(cells), -1).T
        return found
