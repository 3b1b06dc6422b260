"""Many births, deaths and walks on a sketch with its indices summed out, taken as one move.

The steps are reversible for the sketch's weights, and the indices are then drawn given the objects.
So the move's ratio is the world's ratio over the sketch's. An attribute that nothing uses is drawn
from its prior at the start, and dropped at the end.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ppl.objects import guides, walks
from ppl.objects.change import Change
from ppl.objects.laws import NEVER, law_of
from ppl.objects.nodes import Node
from ppl.objects.sketches import Sketch
from ppl.objects.tuning import Rate, Tuning
from ppl.objects.world import World

STEPS = 40  # in one move
WALKS = 0.3  # their share that changes an attribute
PRACTICE = 0.25  # the share of the move's turns that warm-up takes


class Thing(NamedTuple):
    """An object's attributes by row, and the log density that it gives the data of each index."""

    values: dict[int, Any]
    fits: Any


class Recount(Change):
    """Gives the nodes with some keys their values. `keys` also has those that must be left out."""

    def __init__(self, world: World, given: dict[Any, Any], keys: set[Any]) -> None:
        super().__init__(world)
        self.given, self.keys = given, keys

    def randomness(self, node: Node, law: Any) -> Any:
        is_given = node.key in self.given and not node.pin
        return self.given[node.key] if is_given else super().randomness(node, law)

    def proposal_terms(self) -> Iterator[tuple[Node, float]]:
        return (each for each in super().proposal_terms() if each[0].key not in self.keys)


class Census:
    """The move, and what one chain has learned of it."""

    def __init__(self, sketch: Sketch) -> None:
        self.sketch, self.taken = sketch, Rate()
        self.tunings = {row: Tuning() for row in sketch.rows}

    def move(self, world: World, adapting: bool, decide: Callable[..., bool]) -> None:
        """Make the move, more seldom if it is often rejected."""
        share = min(1.0, 2 * self.taken.value) ** 2 * (PRACTICE if adapting else 1.0)
        if world.dice.random() < share:
            accepted = self._move(world, adapting, decide)
            if adapting:
                self.taken.learn(accepted)

    def _move(self, world: World, adapting: bool, decide: Callable[..., bool]) -> bool:
        sketch = self.sketch
        count, shared = world.find(sketch.count), list(map(world.find, sketch.shared))
        if not count or not all(shared):
            return False
        known = {node.key: node.value for node in shared if node}
        try:
            row = _Row(world, self, count, known)
        except Exception:  # the sketch does not fit this world
            return False
        before, old = row.given, row.present
        log_old = row.log_weight(old)
        for _ in range(STEPS):
            row.step(adapting)
        row.point()
        change = Recount(world, row.given, {*before, *row.given})
        if not log_old > NEVER or any(world.find(key) for key in row.given if key not in before):
            return False
        for node in old.values():
            change.touch(node)
        change.run()
        change.assess()
        met = [node for node in change.saved if node.is_random and node.key in change.keys]
        change.refused |= any(node.address is None and node.key is not node.model for node in met)
        now = [node for node in met if node.active]
        new = {node.key: node for node in now if node.key in row.given and not node.pin}
        change.refused |= len(new) < len(now) or not new.keys() >= {sketch.count, *sketch.indices}
        change.refused |= not all(n and n.active and n.value is known[n.key] for n in shared)
        return decide(
            "a census", [change], 0.0 if change.refused else log_old - row.log_weight(new)
        )


class _Row:
    """The objects during one move. `given` has the values of the state, by the keys of nodes."""

    def __init__(self, world: World, census: Census, count: Node, known: dict[Any, Any]) -> None:
        self.sketch = sketch = census.sketch
        self.dice, self.known, self.count_law = world.dice, known, count.law
        self.nodes = {}  # stand-ins that hold each attribute's law, guide and tuning
        for row, form in sketch.rows.items():
            node = self.nodes[row] = Node(form.model, 0)
            node.law = law_of(form.model, tuple([part.of(known) for part in form.parts]))
            node.guide, node.tuning = world.catalog.habits.found.get(row), census.tunings[row]
        self.things = []
        for at in range(count.rand + sketch.offset):
            held = {row: world.find(hash((row, at))) for row in sketch.rows}
            values = {
                r: n.rand if n else self.nodes[r].law.draw(self.dice) for r, n in held.items()
            }
            self.things.append(self._thing(values))
        indices: list[Any] = list(map(world.find, sketch.indices))
        self.places = [node.rand - sketch.indices[node.key] for node in indices]
        self.present = {key: found for key in self.given if (found := world.find(key))}
        is_free = not any(node.pin for node in self.present.values())
        if not (is_free and 0 <= min(self.places) <= max(self.places) < len(self.things)):
            raise LookupError
        self.total = self._log_summed(self.things)

    @property
    def given(self) -> dict[Any, Any]:
        sketch = self.sketch
        values = {sketch.count: len(self.things) - sketch.offset}
        for (key, low), at in zip(sketch.indices.items(), self.places, strict=True):
            values[key] = low + at
        for at, thing in enumerate(self.things):
            values |= {hash((row, at)): value for row, value in thing.values.items()}
        return values

    def _thing(self, values: dict[int, Any]) -> Thing:
        known, size, fits = self.known | values, len(self.sketch.indices), 0.0
        for form, numbers, data in self.sketch.data:
            logs = form.model.pointwise(data, *[part.of(known) for part in form.parts])
            fits = fits + np.bincount(numbers, logs, size)  # type: ignore[assignment]
        return Thing(values, fits)

    def _log_choices(self, length: int) -> float:
        log_prior: float = self.count_law.log_density(length - self.sketch.offset)
        return log_prior - len(self.places) * math.log(length)

    def _log_summed(self, things: list[Thing]) -> float:
        fits = np.logaddexp.reduce([thing.fits for thing in things])
        return self._log_choices(len(things)) + float(fits.sum())

    def log_weight(self, present: dict[Any, Node]) -> float:
        """The sketch's weight for the indices as they are, and the attributes that have nodes."""
        total = self._log_choices(len(self.things))
        total += sum([self.things[at].fits[number] for number, at in enumerate(self.places)])
        for at, thing in enumerate(self.things):
            used = (item for item in thing.values.items() if hash((item[0], at)) in present)
            total += sum([self.nodes[row].law.log_density(value) for row, value in used])
        return float(total)

    def step(self, adapting: bool) -> None:
        """A walk of one attribute, a birth or a death."""
        dice, things, node, learner = self.dice, self.things[:], None, None
        try:
            if (way := dice.random()) < WALKS:
                at, row = dice.pick(len(things)), list(self.nodes)[dice.pick(len(self.nodes))]
                node, old = self.nodes[row], things[at].values[row]
                new, log_ratio, learner = walks.propose(node, node.law, old, dice)
                log_ratio += node.law.log_density(new) - node.law.log_density(old)
                things[at] = self._thing(things[at].values | {row: new})
            elif way < (1 + WALKS) / 2:
                values = {r: guides.draw(n.law, n.guide, dice)[0] for r, n in self.nodes.items()}
                things.insert(dice.pick(len(things) + 1), self._thing(values))
                log_ratio = self._log_surplus(values)
            elif len(things) > 1:
                log_ratio = -self._log_surplus(things.pop(dice.pick(len(things))).values)
            else:
                return
            log_ratio += (total := self._log_summed(things)) - self.total
        except Exception:  # a step on nodes raises the model's error, in a state that has weight
            return
        if accepted := log_ratio >= 0 or dice.random() < math.exp(log_ratio):
            self.things, self.total = things, total
        if adapting and node:
            node.tuning.learn(accepted, learner)

    def _log_surplus(self, values: dict[int, Any]) -> float:
        """The log of an object's prior density over that of its birth."""
        pairs = ((self.nodes[row], value) for row, value in values.items())
        return sum(
            node.law.log_density(x) - guides.log_drawn(node.law, node.guide, x, self.dice)
            for node, x in pairs
        )

    def point(self) -> None:
        """Draw the indices, given the objects."""
        fits = np.array([thing.fits for thing in self.things])
        self.places = (fits + self.dice.rng.gumbel(size=fits.shape)).argmax(axis=0).tolist()
