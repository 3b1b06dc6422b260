"""How far particles are from meeting a comparison, so that tempering can lead them to it.

A condition that fails by a gap is given a likelihood of exp(-STEEP gap). That is zero for all
purposes, but its small powers are not.
"""

import math
from typing import Any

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

STEEP, LEAST_GAP = 1e100, 1e-80
LATER = 1e-8  # scales a gap, so that it counts only once the others are closed
HOPELESS = -1e3
MAX_DEPTH = 24  # of `and`, `or` and `if`, past which a test only holds or fails
_RISES = {np.greater: True, np.greater_equal: True, np.less: False, np.less_equal: False}
_IS_AND = {np.bitwise_and: True, np.logical_and: True, np.bitwise_or: False, np.logical_or: False}


def heated(likelihood: Floats, step: float) -> Floats:
    """The gain of a rise in heat. It ends particles whose gaps no heat is closing."""
    gain = step * likelihood
    return np.where((gain < HOPELESS) & (likelihood <= -STEEP * LEAST_GAP), -math.inf, gain)


def softened(world: World, gain: Floats) -> Floats:
    """The latest stage's gain, finite for the particles that only failed a comparison."""
    with np.errstate(all="ignore"):
        for fact, rows in world.tested:
            failed = rows[gain[rows] == -math.inf]
            if len(failed) and (gap := _Gaps(world).of_fact(fact)) is not None:
                failed = failed[gap[failed] > 0]
                gain = gain.copy()
                gain[failed] = -STEEP * np.maximum(gap[failed], LEAST_GAP)
    return gain


class _Gaps:
    """Reads the values that a stage left. A gap is NaN for a particle that lacks one."""

    def __init__(self, world: World) -> None:
        self.world, self.graph = world, world.script.graph
        self.is_graded = False  # some comparison of numbers was found

    def of_fact(self, fact: Fact) -> Floats | None:
        seen, model = fact.payload, fact.model
        if type(seen) is Between:
            low, high = (np.reshape(end, (-1, 1)) for end in (seen.low, seen.high))
            gap = self._beyond(low, x := self._value(model)) + self._beyond(x, high)
        elif (test := self.world.script.test(fact)) is not None:
            gap = self._gap(test, True, MAX_DEPTH)
        elif type(seen) is Equals and type(seen.value) is bool:
            gap = self._gap(model, seen.value, MAX_DEPTH)
        elif getattr(seen, "f", None) is bool:
            gap = self._gap(model, True, MAX_DEPTH)
        else:
            return None
        return np.broadcast_to(gap, self.world.size) if self.is_graded else None

    def _gap(self, test: Model[Any], wanted: bool, depth: int) -> Any:
        while test in self.graph.stand_ins or getattr(test, "f", None) is identity:
            test = self.graph.stand_ins[test] if test in self.graph.stand_ins else test.args[0]
        ufunc = getattr(test.f, "ufunc", None) if isinstance(test, Op) else None
        if ufunc in _RISES and (wanted or test.shape == ()):
            a, b = map(self._value, test.args)
            gap = self._beyond(b, a) if _RISES[ufunc] == wanted else self._beyond(a, b)
            return gap / self._unit((test, wanted), gap)
        if depth and ufunc in _IS_AND and test.kind == "bool" and test.shape == ():
            a, b = (self._gap(arg, wanted, depth - 1) for arg in test.args)
            return a + b if _IS_AND[ufunc] == wanted else np.minimum(a, b)
        if depth and ufunc is np.logical_not and test.shape == ():
            return self._gap(test.args[0], not wanted, depth - 1)
        if depth and isinstance(test, If):
            return self._of_branches(test, wanted, max(depth - 3, 0))
        value = self._value(test)
        return abs((value != 0) - 1.0 * wanted).max(axis=0) + 0 * value[0]

    def _unit(self, key: tuple[Model[Any], bool], gap: Any) -> float:
        """A comparison's usual gap when it first failed, so that no scale outweighs another."""
        units = self.world.units
        if key not in units and len(failures := np.extract((gap > 0) & (gap < math.inf), gap)):
            units[key] = float(np.median(failures))
        return units.get(key, 1.0)

    def _of_branches(self, fork: If[Any], wanted: bool, depth: int) -> Any:
        """Python's `and` and `or`. The test that guards a branch is met before the branch."""
        test, sides, script = fork.args[0], [], self.world.script
        for way, branch in zip((True, False), fork.results, strict=True):
            here, there = settled(script, fork, way), settled(script, fork, not way)
            own = self._gap(branch, wanted, depth) if here is None else 1.0 * (here != wanted)
            if there is wanted:
                stay = math.inf if here is (not wanted) else own
                sides.append(np.minimum(stay, self._gap(test, not way, depth)))
            elif there is None and here is (not wanted):
                sides.append(self._gap(test, not way, depth))
            else:
                sides.append(own * LATER)
        return np.where(self._value(test)[0] != 0, *sides)

    def _beyond(self, a: Any, b: Any) -> Any:
        """By how much `a` passes `b`, summed over entries."""
        self.is_graded = True
        if 1 not in (len(a), len(b)) and len(a) != len(b):
            return math.nan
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
