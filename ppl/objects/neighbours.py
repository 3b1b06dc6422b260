"""Walks over the active nodes, to find what to change together."""

from operator import attrgetter
from typing import Any

from ppl.model.conditions import Condition
from ppl.model.evidence import CONDITION
from ppl.objects.binds import Bind
from ppl.objects.catalog import first
from ppl.objects.change import is_free
from ppl.objects.hooks import hooks
from ppl.objects.inverters import invert
from ppl.objects.nodes import Fault, Node
from ppl.objects.roles import Function
from ppl.objects.routes import Check

HUB = 64  # a walk does not fan out through a node with more links than this
by_age = attrgetter("uid")


def can_move(node: Node) -> bool:
    """Whether a node has randomness to propose."""
    return node.is_random and is_free(node.pin)


def around(site: Node, count: int, upwards: bool) -> list[Node]:
    """A site and the nearest others: its descendants, and with `upwards` its other relatives."""
    found, reached, pending = [], {site}, [site]
    for node in pending:
        if can_move(node):
            found.append(node)
        if len(found) == count or len(pending) > 8 * count + HUB:
            break
        links = sorted(node.children, key=by_age) if len(node.children) <= HUB else []
        if upwards and len(node.parents) <= HUB:
            links += [parent for parent in node.parents if parent.children is not None]
        for link in links:
            if link not in reached:
                reached.add(link)
                pending.append(link)
    return found


def violated(node: Node) -> Condition | None:
    """The first condition that a node's value fails."""
    if isinstance(node, Check):
        return node.fact.payload  # type: ignore[no-any-return]
    if node.fault:
        return None
    failed = (f.payload for f in node.facts if f.kind == CONDITION and not f.payload(node.value))
    return next(failed, None)


def culprits(broken: Node, enough: int, deep: bool = False) -> dict[Node, Condition | None]:
    """The nearest sites that could mend a node of weight zero, each with a condition to meet.

    The search stops at each site, unless it is `deep` or the site can take only one value.
    """
    found: dict[Node, Condition | None] = {}
    pending = [(broken, violated(broken)), *((node, None) for node in _deciders(broken))]
    reached = {node for node, _ in pending}
    for node, condition in pending:
        if len(found) >= enough:
            break
        if node.children is None:
            continue
        if can_move(node):
            found[node] = condition
        if node.is_random and node is not broken and not deep and not _is_tied(node):
            continue
        for parent, passed in _passed_up(node, condition):
            if parent not in reached:
                reached.add(parent)
                pending.append((parent, passed))
    return found


def _is_tied(node: Node) -> bool:
    if node.pin:
        return any(route for route, _ in node.claims)
    return node.law is None or (node.law.finite and len(node.law.outcomes) == 1)


def _deciders(node: Node) -> list[Node]:
    """The nodes whose values keep a node active, going by its first users."""
    found: list[Node] = []
    while not node.root and node.children and len(found) < HUB:
        user = min(node.children, key=by_age)
        if user.dynamic and node is user.parents[-1]:
            found += user.parents[:-1]
        node = user
    return found


def _passed_up(node: Node, condition: Condition | None) -> list[tuple[Node, Any]]:
    parents = node.parents
    if node.f is first:
        return [(parents[0], condition)]
    if isinstance(node, Check):
        return [(parent, condition if at == 1 else None) for at, parent in enumerate(parents)]
    routes = [(route, None) for route, _ in node.claims if route]
    values = [parent.value for parent in parents]
    plain = isinstance(node.role, Function | Bind) and not hooks(node.model).active_args
    if condition is None or not plain or any(type(value) is Fault for value in values):
        return [(parent, None) for parent in parents] + routes
    count = len(node.model.args)
    return [
        (parent, invert(node.model, at, condition, values[:count]) if at < count else condition)
        for at, parent in enumerate(parents)
    ]
