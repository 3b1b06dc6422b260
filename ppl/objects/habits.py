"""What warm-up sees of the real values that a line's models take. Fresh draws then go there.

A model that becomes active must at once fit the evidence, which a draw from a wide prior seldom
does. The models of one line are pooled, as they come and go and take each other's places.
"""

import math
from bisect import bisect
from collections.abc import Hashable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from ppl.model.conditions import Between
from ppl.model.distribution import Distribution
from ppl.objects.guides import Guide
from ppl.objects.laws import Dice, Law

if TYPE_CHECKING:
    from ppl.objects.nodes import Node
    from ppl.objects.world import World

FOLLOW = 0.7  # the share of draws that come from the histogram; the rest come from the prior
BINS, PER_BIN = 24, 6  # at most so many bins of equal weight, each with so many different values
GAIN = 0.4  # by which the mean log density of the values must pass the prior's
REFIT = 25  # draws between two fits
MEMORY = 3_000  # values of one line
MAX_SITES = 500


class Habit(Guide):
    """A mixture of the prior and a histogram, between whose `edges` each bin has equal weight."""

    def __init__(self, edges: list[float]) -> None:
        super().__init__(Between(), sure=False)
        self.edges = edges
        self.heights = [
            0.0,
            *(FOLLOW / (len(edges) - 1) / (b - a) for a, b in pairwise(edges)),
            0.0,
        ]

    def _fits(self, law: Any) -> bool:
        return (
            law.shape == () and law.support.low < self.edges[0] < self.edges[-1] < law.support.high
        )

    def draw(self, law: Law, dice: Dice) -> tuple[Any, float]:
        if not self._fits(law):
            return (rand := law.draw(dice)), law.log_drawn(rand)
        if dice.random() < FOLLOW:
            at = dice.pick(len(self.edges) - 1)
            rand = self.edges[at] + dice.random() * (self.edges[at + 1] - self.edges[at])
        else:
            rand = law.draw(dice)
        return rand, self.mixed(rand, law.log_drawn(rand))

    def log_density(self, law: Law, rand: Any, dice: Dice) -> float:
        log_prior = law.log_drawn(rand)
        return self.mixed(rand, log_prior) if self._fits(law) else log_prior

    def mixed(self, rand: float, log_prior: float) -> float:
        """The log density of a value, given that of the prior."""
        rest = log_prior + math.log(1 - FOLLOW)
        if not (height := self.heights[bisect(self.edges, rand)]):
            return rest
        return max(own := math.log(height), rest) + math.log1p(math.exp(-abs(own - rest)))


class Habits:
    """The habits of one chain, by line."""

    def __init__(self) -> None:
        self.found: dict[Hashable, Habit | None] = {}
        self._values: dict[Hashable, list[tuple[float, float]]] = {}  # each with its log prior
        self._draws = 0

    def watch(self, world: World) -> None:
        """Learn from one draw of the warm-up."""
        for node in world.sites if len(world.sites) <= MAX_SITES else ():
            if type(node.rand) is float and _may_follow(node) and node.law.shape == ():
                seen = node.rand, node.law.log_drawn(node.rand)
                self._values.setdefault(_line_of(node), []).append(seen)
        self._draws += 1
        if self._draws % REFIT == 0 and self._values:
            for line, values in self._values.items():
                del values[: max(len(values) - MEMORY, len(values) // 10)]
                self.found[line] = _fitted(values)
            for node in world.nodes.values():
                self.guide(node)

    def guide(self, node: Node) -> None:
        """Give a node the habit of its line."""
        if _may_follow(node):
            node.guide = self.found.get(_line_of(node))


def _may_follow(node: Node) -> bool:
    model = node.model
    if not (node.size and isinstance(model, Distribution) and model.continuous) or node.pin:
        return False
    return not node.tuning.own and (node.guide is None or type(node.guide) is Habit)


def _line_of(node: Node) -> Hashable:
    """A row, or else the line's number. A file's name may differ between processes."""
    origin = node.model.origin
    return node.place[0] if node.place else (origin and origin[1], type(node.model).__name__)


def _fitted(seen: list[tuple[float, float]]) -> Habit | None:
    """The habit of some values, if it gives them a clearly higher density than their priors do."""
    values = sorted({value for value, _ in seen})
    if (bins := min(BINS, len(values) // PER_BIN)) < 3:
        return None
    edges = [values[at * (len(values) - 1) // bins] for at in range(bins + 1)]
    if not all(1e-200 < b - a < 1e200 and b - a > 1e-9 * abs(a) for a, b in pairwise(edges)):
        return None
    habit, some = Habit(edges), seen[:: 1 + len(seen) // 200]
    gain = sum(habit.mixed(value, log_prior) - log_prior for value, log_prior in some)
    return habit if gain > GAIN * len(some) else None
