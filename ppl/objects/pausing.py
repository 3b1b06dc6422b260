"""Suspends a particle after each piece of evidence inside Chains and programs.

Once a result that has evidence is met, each further Chain stops before it draws anything. Its value
is a fault for the time being, and like any fault that holds up all that depends on it.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ppl.errors import Unsupported
from ppl.model.chain import Scoped
from ppl.objects.binds import Bind
from ppl.objects.nodes import Node

if TYPE_CHECKING:
    from ppl.objects.update import Update
    from ppl.objects.world import World


class Suspended(Unsupported):
    """The fault of a Chain that waits for the next stage. It is never raised to a user."""


class Gate:
    """Whether the update in progress `pauses`, and whether it has met evidence."""

    pauses = is_shut = False


class Pausing(Bind):
    """A Chain with a function, which may wait."""

    def needs(self, node: Node, update: Update) -> Iterator[Node]:
        gate, is_new = update.world.catalog.gate, node.law is None
        assert gate
        if gate.is_shut and not node.parents:
            raise Suspended
        for parent in super().needs(node, update):
            gate.is_shut |= gate.pauses and is_new and type(node.law) is Scoped
            yield parent


PAUSING = Pausing()


def waiting(world: World) -> list[Node]:
    """The Chains at which a world is suspended."""
    stopped = (node for node in world.broken if type(node.role) is Pausing and not node.parents)
    return [node for node in stopped if node.fault and type(node.fault.error) is Suspended]
