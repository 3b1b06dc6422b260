"""A move that draws a whole parse of a sentence from its chart."""

import math
from bisect import bisect
from collections.abc import Callable, Hashable
from itertools import accumulate
from typing import Any

from ppl.model.values import value_key
from ppl.objects.assignments import Assignment
from ppl.objects.binds import result_for
from ppl.objects.change import Change
from ppl.objects.charts import Chart, Way
from ppl.objects.nodes import Node
from ppl.objects.world import World

LONGEST = 20_000  # models in one parse

# The value of each random node in a parse, and the log chance that the chart gives it.
Parse = tuple[dict[Node, Any], float]


def _reparse(world: World, chart: Chart, old: dict[Node, Any]) -> tuple[Assignment, float]:
    """The change from the nodes of one parse to those of a new one, and the new one's chance."""
    change = Assignment(world)
    change.old = old
    change.new, log_chance = _walk(world, chart, change) or ({}, 0.0)
    change.refused = not change.new
    return change, log_chance


def step(world: World, chart: Chart, decide: Callable[[str, list[Change], float], bool]) -> int:
    """Propose a parse, and count the sites that have been drawn afresh."""
    if not (old := _walk(world, chart)):
        return 0
    change, log_chance = _reparse(world, chart, old[0])
    if change.refused or change.new == old[0]:
        return len(change.new)
    change.make()
    made = None if world.broken else _walk(world, chart)
    change.refused |= not made or made[0] != change.new
    return len(change.new) * decide("a parse", [change], old[1] - log_chance)


def mend(world: World, chart: Chart) -> None:
    """In the search for a start: take a parse from the chart, if that leaves less broken."""
    count, (change, _) = len(world.broken), _reparse(world, chart, {})
    change.make()
    if len(world.broken) < count:
        change.commit()
    else:
        change.undo()
    world.tidy()


def _walk(world: World, chart: Chart, change: Change | None = None) -> Parse | None:
    """The world's parse, or for a `change` a new one. None if the chart cannot give it."""
    parse: dict[Node, Any] = {}
    top, total = world.node_of(chart.top), 0.0
    if not top.active:
        return None
    pending: list[tuple[Any, dict[Hashable, Way]]] = [(top, chart.starts)]
    for node, ways in pending:
        way = _drawn(ways, world) if change else ways.get(_key(world, node, ways is chart.starts))
        if not way or len(pending) > LONGEST or node in parse:
            return None
        if len(ways) > 1:
            total += math.log(way.weight / sum([other.weight for other in ways.values()]))
        if way.is_draw:
            parse[node] = way.values[0]
        args = node.model.args
        pending += [(world.node_of(args[at]), chart.cells[cell]) for at, cell in way.parts]
        if way.result is not None:
            below = node if ways is chart.starts else _result(world, node, way.values, change)
            pending.append((below, chart.cells[way.result]))
    return parse, total


def _drawn(ways: dict[Hashable, Way], world: World) -> Way:
    options = list(ways.values())
    if len(options) == 1:
        return options[0]
    edges = list(accumulate(way.weight for way in options))
    return options[bisect([edge / edges[-1] for edge in edges[:-1]], world.dice.random())]


def _key(world: World, node: Node, is_start: bool) -> Hashable:
    if is_start:
        return value_key(node.value)  # type: ignore[no-any-return]
    if node.is_random or node.children is None:
        return ()
    return tuple([value_key(world.node_of(arg).value) for arg in node.model.args])


def _result(world: World, node: Node, values: tuple[Any, ...], change: Change | None) -> Node:
    if not node.is_bind:
        return world.node_of(node.model.expand(*values))
    return result_for(node, list(values), change)[2] if change else node.parents[-1]
