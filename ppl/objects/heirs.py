"""What a move keeps when it replaces models, or changes how many there are.

Things that a Chain's function makes in a row are the models of one line, the entries of an array,
or the values of an index. When a row grows or shrinks, a gap opens or closes in it, and all else
keeps its value. The gap is in the same place in rows of one length, so an index goes on pointing
at the same object. The reverse move closes the gap that this one opens.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.model.discrete import DiscreteUniform, Select
from ppl.model.multivariate import Dirichlet
from ppl.objects.laws import NEVER, Family, Law

if TYPE_CHECKING:
    from ppl.objects.nodes import Node
    from ppl.objects.world import World

ANYWHERE = 0.75  # the share of moves whose gaps are not held to the ends of their rows
WIDEST = 3  # a wider gap is always at the end
INDICES = (Select, DiscreteUniform)


class Heirs:
    """The choices of one move, each made when it is first needed.

    It `keeps` values with probability `chance`. Otherwise new models are drawn afresh.
    """

    def __init__(self, world: World, chance: float = 1.0) -> None:
        self.world, self.chance = world, chance
        self.keeps: bool | None = None
        self.resized = self.drew = False  # a row changed length; an array got new entries
        self.pointed: dict[Node, tuple[Node, int, int]] = {}  # an index: its elder, and two lengths
        self.merges = False  # an index whose object is taken out goes to the partner
        self._partner: int | None = None
        self._anywhere: bool | None = None
        self._gaps: dict[int, int] = {}

    def _is_keeping(self) -> bool:
        if self.keeps is None:
            self.keeps = self.chance == 1 or self.world.dice.random() < self.chance
        return self.keeps

    def _gap(self, old: int, new: int) -> slice:
        """The places in the longer of two rows that the shorter lacks."""
        start, width, dice = min(old, new), abs(old - new), self.world.dice
        if self._anywhere is None:
            self.resized, self._anywhere = True, dice.random() < ANYWHERE
        if self._anywhere and width <= WIDEST:
            if (groups := start // width) not in self._gaps:
                self._gaps[groups] = dice.pick(groups + 1)
            start = width * self._gaps[groups]
        return slice(start, start + width)

    def _moved(self, at: int, old: int, new: int) -> int | None:
        """Where a place goes when its row changes length. None if it is taken out."""
        if old == new or at < (gap := self._gap(old, new)).start:
            return at
        return None if new < old and at < gap.stop else at + new - old

    def _partner_in(self, length: int) -> int:
        if self._partner is None:
            self._partner = self.world.dice.pick(length)
        return min(self._partner, length - 1)

    def pair(self, length: int) -> tuple[int, int]:
        """In a row that grew by one from this length: a random old place, and the new one."""
        partner, new = self._partner_in(length), self._gap(length, length + 1).start
        return partner + (partner >= new), new

    def moved_indices(self) -> tuple[list[Node], set[tuple[int, int]]]:
        """The single indices whose rows changed length, as nodes of the longer, and the lengths."""
        found = [(node, *rest) for node, rest in self.pointed.items() if node.active]
        nodes = [node if new > old else elder for node, elder, old, new in found]
        return nodes, {(old, new) for _, _, old, new in found}

    def elder(self, node: Node) -> Node | None:
        """The node, active before the move, whose place a new one takes."""
        holders = self.world.holders
        if node.address is None or not holders or not self._is_keeping():
            return None
        if node.place is None:
            return holders.get(node.address)
        row, at, count = node.place
        for was in (at, *range(max(0, at - WIDEST), at + WIDEST + 1)):
            elder = holders.get(hash((row, was)))
            if elder and self._moved(was, elder.place[2], count) == at:
                return elder
        return None

    def fitted(
        self, node: Node, law: Law, elder: Node, was: Law, rand: Any
    ) -> tuple[Any, float] | None:
        """An elder's randomness carried over to a node, and its term in the log proposal ratio.

        A node that stays is its own elder. None if the two laws have nothing in common.
        """
        if not (isinstance(was, Family) and isinstance(law, Family)):
            return None
        if was.shape != law.shape:
            return self._resized(rand, was, law) if _resizes(was, law) else None
        if type(law.model) not in INDICES or type(was.model) not in INDICES:
            return rand, 0.0
        (low, high), (start, end) = was.support, law.support  # type: ignore[misc]
        if not (type(low) is type(high) is type(start) is type(end) is int):
            return rand, 0.0
        if low != start or high == end or not self._is_keeping():
            return rand, 0.0
        old, new = high - low + 1, end - low + 1
        if not law.shape:
            self.pointed[node] = elder, old, new
        return self._repointed(rand, low, old, new)

    def _repointed(self, rand: Any, low: int, old: int, new: int) -> tuple[Any, float]:
        """An index into a row that has changed length. What it points at must not be taken out."""
        if type(rand) is not np.ndarray:
            if (at := self._moved(rand - low, old, new)) is not None:
                return low + at, 0.0
            return low + self._partner_in(new), 0.0 if self.merges else NEVER
        gap = self._gap(old, new)
        after = rand >= low + gap.start
        if new < old and np.any(after & (rand < low + gap.stop)):
            return np.full_like(rand, low), NEVER
        return rand + (new - old) * after, 0.0

    def _resized(self, rand: Any, was: Family, law: Family) -> tuple[Any, float] | None:
        if not self._is_keeping():
            return None
        gap, is_simplex = self._gap(len(rand), law.shape[0]), bool(law.model.event_ndim)
        if law.shape < was.shape:
            rest = np.delete(rand, gap, axis=0)
            return rest / rest.sum() if is_simplex else rest, _log_added(was, rand, gap)
        fresh, self.drew = law.draw(self.world.dice), True
        rest = rand * np.delete(fresh, gap).sum() if is_simplex else rand
        grown = np.concatenate([rest[: gap.start], fresh[gap], rest[gap.start :]])
        log_added = _log_added(law, grown, gap)
        return (grown, -log_added) if math.isfinite(log_added) else (fresh, NEVER)


def _resizes(was: Family, law: Family) -> bool:
    """Whether two laws differ in length alone, and entries can be drawn for the longer."""
    if not (was.shape and law.shape and was.proper) or was.shape[1:] != law.shape[1:]:
        return False
    is_simplex = type(law.model) is Dirichlet and len(law.shape) == 1
    return type(was.model) is type(law.model) and (is_simplex or not law.model.event_ndim)


def _log_added(law: Family, whole: Any, gap: slice) -> float:
    """The log density of the entries in a gap, less the log Jacobian of making room for them."""
    if not law.model.event_ndim:
        return float(law.model.pointwise(whole + 0, *law.values)[gap].sum())
    part, alpha = (np.append(x[gap], np.delete(x, gap).sum()) for x in (whole, law.values[0]))
    return float(law.model.log_density(part, alpha) - (len(whole) - len(part)) * np.log(part[-1]))
