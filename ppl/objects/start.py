"""A bounded search for a world of positive weight."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl.errors import BadValue, ImpossibleEvidence, SearchExhausted
from ppl.model.conditions import Between, Equals
from ppl.model.evidence import Fact
from ppl.model.operators import Ufunc
from ppl.model.values import kind_of, show
from ppl.objects import parses, walks
from ppl.objects.change import Change, grow
from ppl.objects.charts import Chart
from ppl.objects.guides import Guide
from ppl.objects.heirs import Heirs
from ppl.objects.laws import NEVER, Family, Table
from ppl.objects.neighbours import culprits, violated
from ppl.objects.nodes import Node
from ppl.objects.routes import Check
from ppl.objects.world import World
from ppl.structure.hull import hull

AT_ONCE = 12  # tries to mend a piece of evidence when it is added
FIRST_TRIES = 1_500  # before the evidence is suspected
WORK = 300_000  # nodes that the search may evaluate after that
WORK_PER_NODE = 100  # and more for each node of a large world
SAME_SHAPES = 300
NOISE = 0.05  # the chance of keeping a change that breaks more than it mends


class _Mending(Change):
    """A change in which a value that falls outside its support is drawn afresh."""

    def randomness(self, node: Node, law: Any) -> Any:
        rand = super().randomness(node, law)
        if node.pin is None and law.log_density(rand) == NEVER:
            return self._drawn(node, law, node.guide)
        return rand


class Search:
    """Adds the evidence piece by piece, and mends what has weight zero by local moves."""

    def __init__(self, world: World, charts: Sequence[Chart] = ()) -> None:
        self.world, self.charts = world, charts
        self.work = 0  # nodes evaluated while mending
        self.shapes: Counter[tuple[int, ...]] = Counter()

    def start(self, prove: Callable[[], object]) -> None:
        """Make the world whole. `prove` may raise `ImpossibleEvidence` when that proves hard."""
        world, setup = self.world, self.world.catalog.setup
        for fact in setup.evidence:
            self._add([world.weigher(fact)])
        self._add([world.node_of(model) for model in setup.report])
        for chart in [*self.charts] * AT_ONCE:
            if world.broken:
                parses.mend(world, chart)
        for _ in range(FIRST_TRIES + 20 * len(world.broken)):
            if not world.broken or not self._mend(self._target()) or self.work > WORK:
                break
        if world.broken:
            prove()
        budget = self.work + WORK + WORK_PER_NODE * len(world.nodes)
        while world.broken:
            if not self._mend(self._target()) or self.work > budget:
                self._give_up()

    def _add(self, roots: list[Node]) -> None:
        world, before = self.world, len(self.world.broken)
        grow(world, roots)
        for _ in range(AT_ONCE):
            latest = next(reversed(world.broken), None)
            if len(world.broken) <= before or not latest or latest.fault or not self._mend(latest):
                break

    def _target(self) -> Node:
        """A node to mend. A model's error is raised once nothing else rules its state out."""
        broken, dice = self.world.broken, self.world.dice
        for _ in range(len(broken)):
            node = next(iter(broken))
            broken[node] = broken.pop(node)  # to the back of the queue
            if (not node.fault or node.fault.overflow) and dice.random() < 0.8:
                return node
        mendable = [node for node in broken if not node.fault or node.fault.overflow]
        if mendable:
            return mendable[0]
        raise next(node.fault.error for node in broken if node.fault)

    def _mend(self, target: Node) -> bool:
        """Try one change. False if no change can help."""
        world, dice = self.world, self.world.dice
        found = culprits(target, 16 ** (1 + dice.pick(3)), deep=dice.random() < 0.2)
        found = found or culprits(target, 16, deep=True)
        if not found:
            return False
        self._watch_shape(target)
        count, gap = len(world.broken), _gap(target)
        change = _Mending(world, Heirs(world, 0.5))
        if dice.random() < 0.1:
            for node in found:
                change.redraw(node, node.guide)
        else:
            self._propose(change, *list(found.items())[dice.pick(len(found))])
        change.run()
        change.assess()
        self.work += len(change.saved) + len(found) // 4 + 4 + 10 * len(change.visits or ())
        worse = len(world.broken) - count or (target in world.broken and _gap(target) > gap)
        if not change.refused and (worse <= 0 or dice.random() < (NOISE * (not gap)) ** worse):
            change.commit()
        else:
            change.undo()
        world.tidy()
        return True

    def _watch_shape(self, node: Node) -> None:
        """Data of the wrong shape is an error, unless the model's shape is random."""
        if node.pin and isinstance(node.law, Family) and node.law.shape != np.shape(node.rand):
            self.shapes[node.law.shape] += 1
            if len(self.shapes) == 1 and self.shapes.total() > SAME_SHAPES:
                raise BadValue(
                    f"{_describe(node, [])}. Reshape the data, or give the model that shape."
                )

    def _propose(self, change: Change, node: Node, condition: Any) -> None:
        dice = self.world.dice
        is_outside = not isinstance(node.law, Family) or node.law.log_density(node.rand) == NEVER
        if condition is not None and dice.random() < 0.6:
            span = None if is_outside or node.law.finite else hull(condition)
            change.redraw(node, Guide(span or condition, sure=True))
        elif is_outside or dice.random() < 0.2:
            change.redraw(node, node.guide)
        elif isinstance(node.law, Table):
            others = [v for v in node.law.outcomes if v != node.rand] or [node.rand]
            change.set(node, others[dice.pick(len(others))])
        else:
            change.set(node, walks.propose(node, node.law, node.rand, dice)[0])

    def _give_up(self) -> None:
        world = self.world
        broken = [node for node in world.broken if not node.fault or node.fault.overflow]
        stuck = [node for node in broken if node.root and not culprits(node, 1, deep=True)]
        node = (stuck or broken)[0]
        if node.fault and stuck:
            raise node.fault.error
        facts = [f for f in world.catalog.setup.evidence if f.model is node.model]
        problem = _describe(node, facts)
        if stuck:
            raise ImpossibleEvidence(
                f"{problem}, and nothing random can change that. Change or remove the evidence.",
                [fact.handle for fact in facts],
            )
        raise SearchExhausted(
            f"The search for a state that meets the evidence ran out, though one may exist. In its "
            f"last state {problem}. Check that the evidence is possible, give functions an "
            "`inverter=`, write a range as `Between(low, high)`, or soften the condition into a "
            "constraint."
        )


def _describe(node: Node, facts: list[Fact]) -> str:
    label = node.model.label
    if node.fault:
        return f"{label} overflows ({node.fault.error})"
    value = node.parents[1].value if isinstance(node, Check) else node.value
    if node.is_random and node.law.log_density(node.rand) == NEVER:
        shape = getattr(node.law, "shape", np.shape(node.rand))
        if shape != np.shape(node.rand):
            return f"{label} has shape {shape}, but its data has shape {np.shape(node.rand)}"
        return f"{label} is {show(value)}, which it cannot be for {show(list(node.law.values))}"
    against = f"`{facts[0]!r}`" if facts else "its evidence"
    return f"{label} is {show(value)}, against {against}"


def _gap(node: Node) -> float:
    """How far a node is from meeting its condition, where numbers can tell. Otherwise 0."""
    if node.fault or node.lp > NEVER:
        return 0.0
    condition = violated(node)
    node = node.parents[1] if isinstance(node, Check) else node
    value = node.value
    low: Any = None
    high: Any = None
    if isinstance(node.model, Ufunc) and node.model.kind == "bool" and len(node.parents) == 2:
        if node.model.f.ufunc is not np.not_equal:  # type: ignore[attr-defined]
            value, low, high = (node.parents[at].value for at in (0, 1, 1))
    elif isinstance(condition, Equals):
        low = high = condition.value
    elif isinstance(condition, Between):
        low, high = condition.low, condition.high
    if not all(kind_of(x) in ("int", "real") for x in (value, low, high)):
        return 0.0
    if np.shape(low) not in ((), np.shape(value)):
        return 0.0
    return float(np.sum(np.abs(value - np.clip(value, low, high))))
