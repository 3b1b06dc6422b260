"""`Bind`: the node of a Chain."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ppl.model.core import Model
from ppl.objects.nodes import Fault, Node, value_of, weigh

if TYPE_CHECKING:
    from ppl.objects.update import Update

KNOWN = 64  # results that the node of a Chain keeps at hand


def _is_own_key(value: Any) -> bool:
    kind: Any = type(value)
    return kind in (bool, int, str) or kind.__eq__ is object.__eq__


class Bind(Node):
    """A Chain. `law` is its result, and `rand` the key of the values that it was made for.

    `known` has what `result` gave for some values of a single argument, all of the type `by`.
    """

    __slots__ = ("by", "known")

    def __init__(self, model: Any, uid: int) -> None:
        super().__init__(model, uid)
        self.dynamic = True
        self.by: type | None = None
        self.known: Any = None

    def needs(self, update: Update) -> Iterator[Node]:
        inputs = self.inputs or update.world.inputs_of(self)
        yield from inputs
        if not (update.faulty and any(type(node.value) is Fault for node in inputs)):
            self.rand, self.law, result = self.result(update)
            if self.handed and result.handed is not self.handed:
                update.world.wake_route(self.handed, update)
            yield result

    def result(self, update: Any) -> tuple[Any, Model[Any], Node]:
        """The key of the arguments' present values, the result for them, and its node."""
        inputs = self.inputs or update.world.inputs_of(self)
        value = inputs[0].value if inputs else None
        if type(value) is self.by and (found := self.known.get(value)):
            return found  # type: ignore[no-any-return]
        return self.result_for([node.value for node in inputs], update)

    def result_for(self, values: list[Any], update: Any) -> tuple[Any, Model[Any], Node]:
        """The same as `result`, for these values of the arguments."""
        value = values[0] if values else None
        if type(value) is self.by and (found := self.known.get(value)):
            return found  # type: ignore[no-any-return]
        key, model = self._expanded(update, values)
        found = key, model, update.world.node_of(model)
        if self.by is None and self.active and len(values) == 1 and _is_own_key(value):
            self.by, self.known = type(value), {}
        if type(value) is self.by and len(self.known) < KNOWN:
            self.known[value] = found
        return found

    def _expanded(self, update: Update, values: list[Any]) -> tuple[Any, Model[Any]]:
        if self.model.results is not None:
            return None, self.model.expand(*values)
        key = values[0] if len(values) == 1 else values
        if type(key).__eq__ is not object.__eq__:
            key = update.world.catalog.expansions.key_of(key)
        if self.active and self.law is not None and key == self.rand:
            return key, self.law
        return key, update.world.catalog.expansions.result(self.model, key, values, update)

    def forget(self) -> None:
        self.inputs = self.by = self.known = None

    def evaluate(self, update: Update) -> None:
        self.value = self.f(*map(value_of, self.parents)) if self.f else self.parents[-1].value
        self.lp = weigh(self.facts, self.value) if self.facts else 0.0

    def retire(self, update: Update) -> None:
        self.rand = self.law = None
