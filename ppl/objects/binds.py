"""`Bind`: the role of a Chain's node."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ppl.model.core import Model
from ppl.objects.nodes import Fault, Node, Role, value_of, weigh

if TYPE_CHECKING:
    from ppl.objects.update import Update

KNOWN = 64  # results that the node of a Chain keeps at hand


def _is_own_key(value: Any) -> bool:
    kind: Any = type(value)
    return kind in (bool, int, str) or kind.__eq__ is object.__eq__


class Bind(Role):
    """A Chain. Its `law` is its result, and `rand` the key of the values that it was made for."""

    is_bind = True

    def needs(self, node: Node, update: Update) -> Iterator[Node]:
        inputs = node.inputs or update.world.inputs_of(node)
        yield from inputs
        if not (update.faulty and any(type(each.value) is Fault for each in inputs)):
            node.rand, node.law, result = result_of(node, update)
            if node.handed and result.handed is not node.handed:
                update.world.wake_route(node.handed, update)
            yield result

    def evaluate(self, node: Node, update: Update) -> None:
        node.value = node.f(*map(value_of, node.parents)) if node.f else node.parents[-1].value
        node.lp = weigh(node.facts, node.value) if node.facts else 0.0


BIND = Bind()


def result_of(node: Node, update: Any) -> tuple[Any, Model[Any], Node]:
    """The key of the arguments' present values, the result for them, and its node."""
    inputs = node.inputs or update.world.inputs_of(node)
    value = inputs[0].value if inputs else None
    if type(value) is node.by and (found := node.known.get(value)):
        return found  # type: ignore[no-any-return]
    return result_for(node, [each.value for each in inputs], update)


def result_for(node: Node, values: list[Any], update: Any) -> tuple[Any, Model[Any], Node]:
    """The same as `result_of`, for these values of the arguments."""
    value = values[0] if values else None
    if type(value) is node.by and (found := node.known.get(value)):
        return found  # type: ignore[no-any-return]
    key, model = _expanded(node, update, values)
    found = key, model, update.world.node_of(model)
    if node.by is None and node.active and len(values) == 1 and _is_own_key(value):
        node.by, node.known = type(value), {}
    if type(value) is node.by and len(node.known) < KNOWN:
        node.known[value] = found
    return found


def _expanded(node: Node, update: Update, values: list[Any]) -> tuple[Any, Model[Any]]:
    if node.model.results is not None:
        return None, node.model.expand(*values)
    key = values[0] if len(values) == 1 else values
    if type(key).__eq__ is not object.__eq__:
        key = update.world.catalog.expansions.key_of(key)
    if node.active and node.law is not None and key == node.rand:
        return key, node.law
    return key, update.world.catalog.expansions.result(node.model, key, values, update)
