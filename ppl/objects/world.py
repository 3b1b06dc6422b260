"""`World`: the state of one Markov chain or one particle."""

import math
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

from ppl.model.chain import Scoped
from ppl.model.core import Constant, Model, as_model
from ppl.model.evidence import Fact
from ppl.model.program import Alias
from ppl.objects.catalog import Catalog, first
from ppl.objects.laws import NEVER, Dice
from ppl.objects.nodes import Node, fixed_node
from ppl.objects.roles import FUNCTION
from ppl.objects.routes import Check, Route
from ppl.objects.update import Update
from ppl.objects.watch import watched_facts

SPARE_NODES = 1_000  # inactive nodes that are kept for their next use, besides one per active node
_lp_of = attrgetter("lp")


class World:
    """The active models and their values. Nothing is stored on the user's models.

    `sites` lists the nodes that can be proposed, an array several times. `broken` holds those of
    weight zero, and `holders` the active node at each address. `order` is the number of observed
    entries that have a density; a world with fewer outweighs it.
    """

    def __init__(self, catalog: Catalog, dice: Dice) -> None:
        self.catalog, self.dice = catalog, dice
        self.nodes: dict[Any, Node] = {}
        self.active: dict[Node, None] = {}
        self.sites: list[Node] = []
        self.broken: dict[Node, None] = {}
        self.holders: dict[int, Node] = {}
        self.hints: dict[Model[Any], Any] = {}  # randomness to start from
        self.forced = catalog.setup.forced
        self.order = 0
        self._room = SPARE_NODES

    def node_of(self, model: Model[Any]) -> Node:
        """A model's node, which may be inactive."""
        if node := self.nodes.get(model):
            return node
        while type(model) is Alias:
            model = model.args[0]
        if model in self.forced:
            return fixed_node(model, self.forced[model])
        if isinstance(model, Constant):
            return fixed_node(model, model.value)
        if not isinstance(model, Model):
            return self.node_of(as_model(model))
        if model not in self.nodes:
            self.nodes[model] = self.catalog.make(model)
        return self.nodes[model]

    def find(self, key: Any) -> Node | None:
        """The active node that is known by a key."""
        node = self.holders.get(key) or self.nodes.get(key)
        return node if node and node.active else None

    def inputs_of(self, node: Node) -> tuple[Node, ...]:
        """The nodes of a model's arguments. A Chain's evidence is among those of its result."""
        if node.inputs is None:
            model = node.model
            if isinstance(node.key, Fact):
                node.inputs = (self.node_of(model),)
            elif isinstance(model, Scoped):
                facts = model.evidence if self.catalog.setup.weighs else ()
                weighers = [self.weigher(fact, scoped=True) for fact in facts]
                weighers.sort(key=lambda weigher: not isinstance(weigher, Check))
                node.inputs = self.node_of(model.args[0]), *weighers
            else:
                node.inputs = tuple(map(self.node_of, model.args))
        return node.inputs

    def weigher(self, fact: Fact, scoped: bool = False) -> Node:
        """The node that weighs a fact while it is active."""
        catalog, setup = self.catalog, self.catalog.setup
        if catalog.is_attached(fact) if scoped else not setup.is_watched(fact):
            return self.node_of(fact.model)
        if fact not in self.nodes:
            catalog.count += 2
            node: Node
            if setup.is_routed(fact) or (scoped and Route.observes(fact, setup)):
                self.nodes[fact, Route] = Route(fact, catalog.count - 1, scoped)
                node = Check(fact, catalog.count)
            else:
                node = Node(fact.model, catalog.count, FUNCTION)
                node.f, node.facts, node.key = first, watched_facts(setup, (fact,)), fact
            self.nodes[fact] = node
        return self.nodes[fact]

    def wake_route(self, fact: Fact, update: Update) -> None:
        """Have an observation followed again, if a Chain's result had taken it."""
        if (route := self.nodes.get((fact, Route))) and not route.parents:
            update.touch(route)

    @property
    def log_weight(self) -> float:
        """The log of the prior density times the evidence."""
        return NEVER if self.broken else math.fsum(map(_lp_of, self.active))

    def values(self) -> dict[Model[Any], Any]:
        """The randomness of each active model that has any."""
        return {n.model: n.rand for n in self.nodes.values() if n.active and n.is_random}

    def enrol(self, nodes: Iterable[Node]) -> None:
        """Bring `active`, `sites` and `holders` up to date for some nodes."""
        sites, active = self.sites, self.active
        for node in nodes:
            if not node.active:
                active.pop(node, None)
                if node.slots:
                    self._strike(node)
                if (address := node.address) is not None and self.holders.get(address) is node:
                    del self.holders[address]
                continue
            active[node] = None
            if (pin := node.pin) and pin.missing is None:
                if node.slots:
                    self._strike(node)
            elif (size := node.size) == 1 and not node.slots:
                node.slots = (len(sites),)
                sites.append(node)
            elif size and not node.slots:
                node.slots = tuple(range(len(sites), len(sites) + size))
                sites += [node] * size
            if node.address is not None:
                self._hold_address(node)

    def _strike(self, node: Node) -> None:
        sites, slots = self.sites, node.slots
        for slot in slots if len(slots) == 1 else sorted(slots, reverse=True):
            if (last := sites.pop()) is not node:
                sites[slot] = last
                last.slots = (slot,) if last.size == 1 else (*sorted(last.slots)[:-1], slot)
        node.slots = ()

    def _hold_address(self, node: Node) -> None:
        """Make an active node the holder of its address. One that two share is given up."""
        other = self.holders.setdefault(node.address, node)  # type: ignore[arg-type]
        if other is not node and other.active:
            self.catalog.shared.add(node.address)  # type: ignore[arg-type]
            del self.holders[node.address]  # type: ignore[arg-type]
            for each in [n for n in self.nodes.values() if n.address == node.address]:
                each.address = None
        else:
            self.holders[node.address] = node  # type: ignore[index]

    def tidy(self) -> None:
        """Between updates, drop inactive nodes and old results once there are many."""
        if len(self.nodes) > self._room:
            kept = {key: node for key, node in self.nodes.items() if node.active}
            if 4 * len(kept) < 3 * len(self.nodes):
                self.nodes = kept
                for node in kept.values():
                    node.forget()
            self._room = 2 * len(kept) + SPARE_NODES
        if (expansions := self.catalog.expansions).size:
            expansions.trim(self._room - SPARE_NODES)

    def copy(self) -> World:
        """An independent world with the same state. It shares the catalog and the dice."""
        other = World(self.catalog, self.dice)
        twins = {
            n: object.__new__(type(n)).filled(n.fields()) for n in self.nodes.values() if n.active
        }
        for twin in twins.values():
            twin.rewire(twins)
        other.nodes = {key: twins[node] for key, node in self.nodes.items() if node.active}
        other.active = dict.fromkeys(twins.values())
        other.sites = [twins[node] for node in self.sites]
        other.broken = {twins[node]: None for node in self.broken}
        other.holders = {address: twins[node] for address, node in self.holders.items()}
        other.order, other._room = self.order, self._room
        return other

    def __getstate__(self) -> tuple[Any, ...]:
        return vars(self), [(node, node.fields()) for node in self.nodes.values()]

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        vars(self).update(state[0])
        for node, fields in state[1]:
            node.filled(fields)
