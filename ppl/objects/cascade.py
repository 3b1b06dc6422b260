"""A move for hard ties: change one discrete model, then mend each condition that this breaks.

The models are changed one by one, each at most once and under the condition passed down to it.
The same procedure is then run back from the new state, to find the chance of the reverse move.
"""

import math
from typing import Any

from ppl.model.conditions import Condition
from ppl.objects.change import Change
from ppl.objects.laws import NEVER, Dice, Family
from ppl.objects.neighbours import by_age, culprits
from ppl.objects.nodes import ACTIVE, Node
from ppl.objects.world import World

FOLLOW = 0.9  # how often a condition that is passed down is followed
LONGEST = 10_000
CANDIDATES = 64


def takes_part(node: Node) -> bool:
    """Whether a node is a single discrete value that can change."""
    law = node.law
    return isinstance(law, Family) and not (law.shape or law.model.continuous or node.pin)


def run(world: World, site: Node, limit: int, changes: list[Change]) -> float:
    """Make the move, adding to `changes`. Returns the log ratio of its reverse's chance to its."""
    forth = _follow(world, site, limit, None, changes)
    if forth is None:
        return NEVER
    undone: list[Change] = []
    try:
        back = _follow(world, site, len(forth[0]), list(forth[0].items()), undone)
    finally:
        for change in reversed(undone):
            change.undo()
    return back[1] - forth[1] if back and len(back[0]) == len(forth[0]) else NEVER


def _follow(
    world: World, node: Node, limit: int, script: list[Any] | None, changes: list[Change]
) -> tuple[dict[Node, Any], float] | None:
    """The old value of each node changed, and the log chance of changing them so."""
    changed: dict[Node, Any] = {}
    dice, condition, log_chance = world.dice, None, 0.0
    while True:
        value = script[len(changed)][1] if script else _draw(node, condition, dice)
        if value == node.rand or not (chance := _chance(node, condition, value, dice)):
            return None
        changed[node], log_chance = node.rand, log_chance + math.log(chance)
        changes.append(change := Change(world))
        change.passed = condition and (node.model, condition)
        change.set(node, value)
        change.run()
        change.assess()
        if not _is_plain(change):
            return None
        if not world.broken:
            return changed, log_chance
        options = _options(world, changed) if len(changed) < limit else {}
        if not options:
            return None
        node = script[len(changed)][0] if script else list(options)[dice.pick(len(options))]
        if node not in options:
            return None
        condition, log_chance = options[node], log_chance - math.log(len(options))


def _is_plain(change: Change) -> bool:
    """Whether a change drew and retired no randomness, so that it can be run back exactly."""
    states = change.saved.items()
    same = all(
        node.active is before[ACTIVE] for node, before in states if node.is_random or node.size
    )
    return same and not (change.drawn or change.visits or any(node.fault for node, _ in states))


def _options(world: World, changed: dict[Node, Any]) -> dict[Node, Condition | None]:
    broken = min(world.broken, key=by_age)
    found = culprits(broken, CANDIDATES)
    options = {node: c for node, c in found.items() if node not in changed and takes_part(node)}
    return {broken: options[broken]} if broken in options else options


def _draw(node: Node, condition: Condition | None, dice: Dice) -> Any:
    law = node.law
    if condition and dice.random() < FOLLOW and (drawn := law.given(dice, condition)):
        return drawn[0]
    if law.finite:
        others = [value for value in law.outcomes if value != node.rand]
        return others[dice.pick(len(others))] if others else node.rand
    return law.draw(dice) if dice.random() < 0.5 else node.rand + 2 * dice.pick(2) - 1


def _chance(node: Node, condition: Condition | None, value: Any, dice: Dice) -> float:
    """The probability that `_draw` gives a value other than the present one."""
    law = node.law
    log_prior = law.log_density(value)
    if law.finite:
        free = (log_prior > NEVER) / max(1, len(law.outcomes) - (node.rand in law.chances))
    else:
        free = 0.5 * math.exp(log_prior) + 0.25 * (abs(value - node.rand) == 1)
    log_chance = law.log_chance(dice, condition) if condition else None
    if condition is None or log_chance is None:
        return float(free)
    guided = math.exp(log_prior - log_chance) if log_prior > NEVER and condition(value) else 0.0
    return float(FOLLOW * guided + (1 - FOLLOW) * free)
