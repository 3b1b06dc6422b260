"""Observing a continuous value by its density, through branches and invertible functions.

A `Route` follows an observation down to the distributions that produce it now, solves for their
values, and pins them. Its `Check` tests the parts that ended in a point mass.
"""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.errors import Unsupported
from ppl.model.chain import Chain
from ppl.model.core import Model
from ppl.model.evidence import Fact
from ppl.model.operators import Ufunc
from ppl.objects import blends, solvable
from ppl.objects.binds import result_of
from ppl.objects.goals import Goal, as_numbers, count_miss, inverse, meets, parts_of
from ppl.objects.inverters import is_container, is_copy
from ppl.objects.laws import NEVER
from ppl.objects.nodes import ACTIVE, Fault, Node, Pin
from ppl.objects.pins import merged, same_pin
from ppl.objects.setup import Setup, is_observation, may_have_density

if TYPE_CHECKING:
    from ppl.objects.update import Update

REROUTES = 12  # times that one route may be followed in one update


class Step(NamedTuple):
    """A way down from a model: by its argument at `position`, or with None, by its equal."""

    model: Model[Any]
    position: int | None
    traced: bool = False


class _Halt(Exception):
    """A value on the way is a fault."""


class _Taken(Exception):
    """The observed Chain's result is observed in its place."""


class Route(Node):
    """Its parents decide the way down or enter the solution. `rand` lists the pinned goals, and
    `value` the others. It has no parents while a Chain's result has taken the observation.
    """

    __slots__ = ("fact", "operands", "scoped", "stand_ins")

    def __init__(self, fact: Fact, uid: int, scoped: bool) -> None:
        super().__init__(fact.model, uid)
        self.fact, self.scoped, self.dynamic = fact, scoped, True
        self.rand = self.law = self.value = ()
        self.operands: tuple[Model[Any], ...] = ()
        self.stand_ins: dict[Model[Any], Any] = {}

    @staticmethod
    def observes(fact: Fact, setup: Setup) -> bool:
        """Whether a fact gives the value of a continuous distribution."""
        model = fact.model
        original = solvable.original(model)
        return is_observation(fact.payload) and model.continuous and setup.is_primitive(original)

    def needs(self, update: Update) -> Iterator[Node]:
        seen = self.fact.payload
        goals = [Goal(update.world.node_of(self.model), seen.value, seen.missing)]
        pins: list[Goal] = []
        ends: list[Goal] = []
        self.operands = ()
        try:
            while goals:
                yield from self._follow(update, goals.pop(), goals, pins, ends)
        except _Halt:
            pins, ends = [], []
        except _Taken:
            self.law = None
            return
        self.law = tuple(pins), tuple(ends)

    def _follow(
        self, update: Update, goal: Goal, goals: list[Goal], pins: list[Goal], ends: list[Goal]
    ) -> Iterator[Node]:
        world = update.world
        if (model := goal.node.model) in world.catalog.setup.blends:
            [test] = yield from _values([world.node_of(model.args[0])])
            for branch, value, missing in blends.shares(model, test, goal.value, goal.missing):
                node = world.node_of(branch)
                (pins if node.is_random else goals).append(Goal(node, value, missing))
            ends.append(goal)
            return
        found = None
        if may_have_density(goal.value):
            found = yield from self._search(update, goal.node)
        if found and found[1].handed is self.fact:
            raise _Taken
        solved = (yield from self._solve(update, goal, *found)) if found else None
        if solved is None:
            ends.append(goal)
            return
        if solved.node.is_random:
            pins.append(solved)
        elif parts := parts_of(update, solved):
            goals += parts
        else:
            ends.append(goal)
        if found and any(step.traced for step in found[0]):
            ends.append(goal._replace(exact=False))

    def _search(
        self, update: Update, top: Node
    ) -> Generator[Node, None, tuple[list[Step], Node] | None]:
        """The first way from `top` to a continuous distribution or to a container."""
        world, setup = update.world, update.world.catalog.setup
        pending: list[tuple[Node, Any]] = [(top, None)]
        seen = set()
        while pending:
            node, path = pending.pop()
            model = node.model
            if node in seen or node.children is None or setup.is_discrete(model):
                continue
            seen.add(node)
            if node.is_random or is_container(model):
                if is_container(model) or (setup.is_primitive(model) and model.continuous):
                    return _unrolled(path), node
            elif (stand_in := solvable.stand_in(model, self.stand_ins)) is not None:
                pending.append((world.node_of(stand_in), (Step(model, None, True), path)))
            elif isinstance(model, Chain):
                if node.is_bind and not node.f:
                    yield from _values(world.inputs_of(node))
                    pending.append((result_of(node, update)[2], path))
            elif is_copy(model):
                pending.append((world.node_of(model.args[0]), path))
            else:
                for position in reversed(solvable.positions(model, setup)):
                    step = Step(model, position)
                    pending.append((world.node_of(model.args[position]), (step, path)))
        return None

    def _solve(
        self, update: Update, goal: Goal, steps: list[Step], end: Node
    ) -> Generator[Node, None, Goal | None]:
        """What `end` must be. None if no value of it meets the goal."""
        value, missing, log_jacobian, exact = goal[1:]
        for model, position, _ in steps:
            if position is None:
                continue
            others = [arg for at, arg in enumerate(model.args) if at != position]
            nodes = [update.world.node_of(arg) for arg in others]
            self.operands += tuple(node.model for node in nodes)
            known = yield from _values(nodes)
            value = as_numbers(value)
            if isinstance(model, Ufunc):
                solved = inverse(model, position, value, missing, known)
            else:
                solved = solvable.scatter(model, value, missing, known)
            if solved is None:
                return None
            value, missing, exact = solved[0], solved[1], False
            log_jacobian += solved[2]
        if end.is_random and (value := as_numbers(value)) is None:
            return None
        return Goal(end, value, missing, log_jacobian, exact)

    def evaluate(self, update: Update) -> None:
        if self.law is None:
            update.loose += [parent for parent in self.parents if parent.children is not None]
            self.relink(())
        (pins, self.value), self.law = self.law or ((), ()), ()
        self.lp = 0.0
        self._pin(update, pins)
        mixed = self.scoped and not pins and solvable.is_mixed(self.model)
        self.pin = _POINT_MASS if mixed else None

    def fail(self, update: Update) -> None:
        self.value = self.fault
        self._pin(update, ())

    def retire(self, update: Update) -> None:
        self._pin(update, ())

    def _pin(self, update: Update, pins: tuple[Goal, ...]) -> None:
        visits = update.visits = update.visits or {}
        visits[self] = visits.get(self, 0) + 1
        if visits[self] > REROUTES and self.active and not self.fault:
            update.refused, update.tangled = True, self.fact
            return
        old, new = ({goal.node: None for goal in goals} for goals in (self.rand, pins))
        self.rand = pins
        for node in old | new:
            claims = [claim for claim in node.claims if claim[0] is not self]
            claims += [(self, self._as_pin(goal)) for goal in pins if goal.node is node]
            pin = merged(claims)
            update.save(node)
            if node.active and not same_pin(pin, node.pin):
                update.touch(node)
            node.claims, node.pin = tuple(claims), pin
        for goal in pins:
            if len(goal.node.claims) > 1 and not goal.exact and goal.node.pin:
                met = goal.node.pin.log_jacobian > NEVER
                count_miss(update, self.fact, goal.node.model, goal.value, met)
        for node in old | new if self.active and not self.fault else ():
            if node.active and (node in old) != (node in new):
                self._look_for_loop(update, node)

    def _as_pin(self, goal: Goal) -> Pin:
        entries = np.size(goal.value) - (0 if goal.missing is None else int(goal.missing.sum()))
        is_dense = goal.node.model.continuous and not self.scoped
        return Pin(goal.value, goal.missing, goal.log_jacobian, entries * is_dense)

    def _look_for_loop(self, update: Update, pinned: Node) -> None:
        """Find whether the value of a pinned node flows into this route's own parents."""
        reached, pending = {pinned}, [pinned]
        observed = update.world.catalog.setup.observed
        while pending:
            node = pending.pop()
            for child in (
                [goal.node for goal in node.rand] if type(node) is Route else node.children
            ):
                kept = child.is_random and update.saved.get(child, (True,))[ACTIVE]
                if child is self or child in reached or (kept and type(node) is not Route):
                    continue
                if type(child) is Route or child.model not in observed:
                    reached.add(child)
                    pending.append(child)
        for parent in self.parents:
            if parent in reached and parent.model in self.operands:
                raise Unsupported(
                    f"`{self.fact!r}` cannot be observed by its density: solving it for "
                    f"{pinned.model.label} needs that model's own value. Observe a distribution, "
                    "as in `Normal(expression, sd).condition(value)`, or use an interval."
                )
            if parent in reached:
                update.tangled = self.fact

    def rewire(self, twins: dict[Node, Node]) -> None:
        super().rewire(twins)
        self.stand_ins = dict(self.stand_ins)
        self.rand, ends = (
            tuple(goal._replace(node=twins.get(goal.node, goal.node)) for goal in goals)
            for goals in (self.rand, () if self.fault else self.value)
        )
        self.value = self.fault or ends


_POINT_MASS = Pin(None, order=-1)


class Check(Node):
    """Keeps an observed model active, and tests what its route did not pin."""

    __slots__ = ("fact",)

    def __init__(self, fact: Fact, uid: int) -> None:
        super().__init__(fact.model, uid)
        self.fact, self.dynamic = fact, True

    def needs(self, update: Update) -> Iterator[Node]:
        yield (route := update.world.nodes[self.fact, Route])
        yield update.world.node_of(self.model)
        if not route.fault:
            yield from (goal.node for goal in route.value)

    def evaluate(self, update: Update) -> None:
        self.value, self.lp = None, 0.0
        for goal in self.parents[0].value:
            met = meets(goal)
            count_miss(update, self.fact, goal.node.model, goal.node.value, met)
            if not met:
                self.lp = NEVER


def _values(nodes: Any) -> Generator[Node, None, list[Any]]:
    yield from nodes
    if any(type(node.value) is Fault for node in nodes):
        raise _Halt
    return [node.value for node in nodes]


def _unrolled(path: Any) -> list[Step]:
    steps = []
    while path:
        step, path = path
        steps.append(step)
    return steps[::-1]
