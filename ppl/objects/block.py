"""A random walk of many real values at once, with the covariance that warm-up found."""

import math
from typing import Any

import numpy as np

from ppl.model.supports import Interval, OrderedVector, RealVector
from ppl.model.values import plain
from ppl.objects.change import Change
from ppl.objects.heirs import Heirs
from ppl.objects.laws import Family
from ppl.objects.nodes import Node, is_real
from ppl.objects.tuning import Scale
from ppl.objects.world import World

MAX_ENTRIES = 100
MAX_SITES = 2_000
REFIT = 25  # draws between two estimates of the covariance
MEMORY = 2_000  # draws that it is estimated from, at most


class Block:
    """Its members are known by their keys, so they may be made afresh by Chains at each move.

    `share` is the share of the steps that it takes: more if the members are tightly correlated.
    """

    def __init__(self) -> None:
        self.history: list[dict[Any, Any]] = []
        self.seen = 0
        self.shapes: dict[Any, tuple[int, ...]] = {}
        self.factor = np.zeros((0, 0))
        self.scale = Scale(1.0, 0.25)
        self.share, self.is_tight = 0.0, False

    def watch(self, world: World, rows_shift: bool) -> None:
        """Learn from one draw of the warm-up. Models in rows that shift have no lasting key."""
        if len(world.sites) > MAX_SITES:
            return
        steady = (node for node in world.sites if not (rows_shift and node.place))
        members = {node.key: node.rand for node in steady if _can_join(node)}
        self.history.append(members if sum(map(np.size, members.values())) <= MAX_ENTRIES else {})
        self.seen += 1
        if self.seen % REFIT == 0:
            self.history = self.history[-min(MEMORY, 2 * self.seen // 3) :]
            self._fit()

    def _fit(self) -> None:
        shapes = {key: np.shape(rand) for key, rand in self.history[-1].items()}
        for draw in self.history:
            shapes = {
                k: shape for k, shape in shapes.items() if k in draw and np.shape(draw[k]) == shape
            }
        size = sum(map(math.prod, shapes.values()))
        if size < 2 or len(self.history) < 3 * size:
            return
        draws = np.hstack(
            [np.reshape([d[k] for d in self.history], (len(self.history), -1)) for k in shapes]
        )
        spread = draws.std(axis=0)
        if np.all((spread > 0) & (spread < 1e150)):
            variances, axes = np.linalg.eigh(np.corrcoef(draws.T))
            self.factor = spread[:, None] * axes * np.sqrt(np.maximum(variances, 1e-12) / size)
            self.shapes, self.is_tight = shapes, bool(variances[0] < 0.15)
            self.share = 0.5 if self.is_tight else 0.02
            self.scale.steps = min(self.scale.steps, 100)

    def propose(self, world: World) -> Change | None:
        """Make the move, unless a member is absent."""
        nodes = list(map(world.find, self.shapes))
        steps = self.scale.size * (self.factor @ world.dice.rng.standard_normal(len(self.factor)))
        carried, start = {}, 0
        for node, shape in zip(nodes, self.shapes.values(), strict=True):
            if not (node and _can_join(node) and node.law.shape == shape):
                return None
            end = start + math.prod(shape)
            carried[node], start = plain(node.rand + steps[start:end].reshape(shape)), end
        change = Change(world, Heirs(world))
        change.carried = carried
        for node, rand in carried.items():
            change.set(node, rand)
        change.run()
        heirs = {elder: heir for heir, elder in change.drawn.items() if heir.active}
        for node, shape in zip(carried, self.shapes.values(), strict=True):
            now = heirs.get(node, node)
            stays = now.active and now.address == node.address and _can_join(now)
            stays = stays and now.law.shape == shape
            change.refused |= not (stays or now.fault is not None)
        return change


def _can_join(node: Node) -> bool:
    if node.pin or not is_real(node) or not isinstance(node.law, Family):
        return False
    return isinstance(node.law.support, Interval | RealVector | OrderedVector)
