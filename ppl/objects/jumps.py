"""Birth and death: a count goes up or down by one, and an object splits in two or two merge.

A new object that nothing points at is hardly ever accepted, as every index pays for its wider
choice. So at a birth each index that points at one old object, the partner, is offered the new one
in turn. It takes it with probability r / (1 + r), for that step's own ratio r, and either way the
move's ratio gains the factor 1 + r. A death takes the same steps backwards.

A death's ratio is at most that of merging in one step, so that step's ratio rejects most deaths at
little cost. Births answer to the same bound, which keeps the move exact even where it is too low.
"""

import math

from ppl.objects.change import Change, one_site
from ppl.objects.heirs import Heirs
from ppl.objects.laws import NEVER
from ppl.objects.nodes import Node
from ppl.objects.shortcut import Shortcut
from ppl.objects.world import World

Step = Shortcut | Change


class Jump:
    """One such move. After `run`, the world is in the new state until `revert`."""

    def __init__(self, world: World, count: Node) -> None:
        self.world, self.count = world, count
        self.heirs = Heirs(world)
        self.kept: list[Step] = []
        self.indices: list[Node] = []  # those whose row changes length, as nodes of the longer
        self.born = False

    def run(self, way: int) -> bool:
        """Add `way`, 1 or -1, to the count, and say whether that is accepted."""
        old, self._dart = self.count.rand, self.world.dice.random()
        log_ratio = self._move(old + way)
        if not (self._passes(log_ratio) and self.born):
            return self._passes(log_ratio)
        step, bound = self._set_count(old, merges=True)  # as a death from here would begin
        found = self._finds_the_same() and not self._drew(step)
        step.undo()
        return found and self._passes(log_ratio + bound)

    def _passes(self, log_ratio: float) -> bool:
        return log_ratio >= 0 or self._dart < math.exp(log_ratio)

    def _move(self, new: int) -> float:
        step, gain = self._set_count(new, merges=True)
        self.indices, lengths = self.heirs.moved_indices()
        if not self.indices:
            return self._keep(step, gain)
        (before, after), *others = lengths
        if others or abs(after - before) != 1:
            return self._keep(step, NEVER)
        self.born = after > before
        if self.born:
            gain = self._keep(step, gain)
            return gain + self._split(*self.heirs.pair(before)) if gain > NEVER else NEVER
        drew = self._drew(step)
        step.undo()
        if drew or not self._passes(gain):
            return NEVER
        if (merged := self._merge(*self.heirs.pair(after))) == NEVER:
            return NEVER
        gain = self._keep(*self._set_count(new, merges=False))
        return gain + merged if self._finds_the_same() else NEVER

    def _set_count(self, new: int, merges: bool) -> tuple[Step, float]:
        self.heirs.pointed, self.heirs.drew, self.heirs.merges = {}, False, merges
        return self._try(self.count, new, self.heirs)

    def revert(self) -> None:
        """Put the world back as it was."""
        while self.kept:
            self.kept.pop().revert()

    def _finds_the_same(self) -> bool:
        return set(self.heirs.moved_indices()[0]) == set(self.indices)

    def _drew(self, step: Step) -> bool:
        return self.heirs.drew or any(not isinstance(how, Node) for how in step.drawn.values())

    def _split(self, partner: int, newcomer: int) -> float:
        total, random = 0.0, self.world.dice.random
        for node in self._pointing_at(partner):
            if not _is_free(node):
                return NEVER
            step, gain = self._try(node, node.law.support.low + newcomer)
            total += (factor := _log_one_plus(gain))
            self._keep(step, gain if random() < math.exp(gain - factor) else NEVER)
        return total

    def _merge(self, partner: int, leaver: int) -> float:
        total = 0.0
        for node in self._pointing_at(partner, leaver):
            if not _is_free(node):
                return NEVER
            low = node.law.support.low
            if node.rand == low + leaver:
                gain = -self._keep(*self._try(node, low + partner))
            else:
                step, gain = self._try(node, low + leaver)
                step.undo()
            if gain == math.inf:
                return NEVER
            total -= _log_one_plus(gain)
        return total

    def _pointing_at(self, *places: int) -> list[Node]:
        """The indices that point at these places, in a random order."""
        left = [node for node in self.indices if node.rand - node.law.support.low in places]
        return [left.pop(self.world.dice.pick(len(left))) for _ in range(len(left))]

    def _try(self, node: Node, new: int, heirs: Heirs | None = None) -> tuple[Step, float]:
        """A step that sets one site, and its log ratio. An error counts as weight zero."""
        world, shortcut = self.world, Shortcut(self.world)
        if (gain := shortcut.run(node, new, heirs)) is not None:
            return shortcut, gain
        change = one_site(world, node, new, 0.0, shortcut)
        is_void = world.broken or change.refused or change.order or change.tangled
        return change, NEVER if is_void else change.weight + change.proposal

    def _keep(self, step: Step, gain: float) -> float:
        if not gain > NEVER:
            step.undo()
            return NEVER
        self.kept.append(step)
        step.commit_for_now()
        return gain


def _log_one_plus(log_ratio: float) -> float:
    return max(0.0, log_ratio) + math.log1p(math.exp(-abs(log_ratio)))


def _is_free(node: Node) -> bool:
    return node.active and not node.pin
