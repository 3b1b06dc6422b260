"""Nodes: the state of one model in one world."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from ppl.errors import ModelError
from ppl.model.evidence import CONDITION, CONSTRAINT
from ppl.model.values import kind_of
from ppl.objects.laws import NEVER, NUMBERS, Law, law_of

if TYPE_CHECKING:
    from ppl.objects.guides import Guide
    from ppl.objects.update import Update

INF = math.inf


class Fault:
    """The value of a model that raised. The error is raised only in a state of positive weight."""

    def __init__(self, error: ModelError, overflow: bool = False) -> None:
        self.error, self.overflow = error, overflow


class Pin(NamedTuple):
    """The value that observations give a model, except in its `missing` entries.

    `order` counts the entries that have a density where a point mass might have met the data.
    """

    value: Any
    missing: Any = None
    log_jacobian: float = 0.0
    order: int = 0


STATE = ("active", "value", "rand", "law", "lp", "parents", "pin", "claims", "fault")
ACTIVE, VALUE, RAND, LAW, LP, PARENTS, PIN, CLAIMS, FAULT = range(len(STATE))
state_of, value_of = attrgetter(*STATE), attrgetter("value")


def weigh(facts: tuple[Any, ...], value: Any) -> float:
    """The log of the factor that some facts give a value."""
    total = 0.0
    for fact in facts:
        result, kind = fact.payload(value), fact.kind
        if kind == CONDITION:
            if not result:
                return NEVER
        elif kind == CONSTRAINT and type(result) in NUMBERS and 0.0 < result < INF:
            total += math.log(result)
        else:
            total += fact.log_of(result, value)
    return total


class Role:
    """What the nodes of one kind of model do.

    Nodes hold a role, and do not derive from it, because Python reads attributes several times
    faster where all the objects are of one class.
    """

    is_random = is_bind = False

    def needs(self, node: Node, update: Update) -> Iterator[Node]:
        """The same as `Node.needs`."""
        if node.dynamic:
            return _active_args(node, update)
        return iter(node.inputs or update.world.inputs_of(node))

    def evaluate(self, node: Node, update: Update) -> None:
        """The same as `Node.evaluate`."""
        raise NotImplementedError

    def find_law(self, node: Node) -> Law:
        """A random node's law for its parents' present values."""
        return law_of(node.model, tuple(map(value_of, node.parents)))


def _active_args(node: Node, update: Update) -> Iterator[Node]:
    values: list[Any] = []
    while len(args := node.model.active_args(*values)) > len(values):
        for arg in args[len(values) :]:
            yield (parent := update.world.node_of(arg))
            if type(parent.value) is Fault:
                return
            values.append(parent.value)


NO_ROLE = Role()


class Node:
    """A model's place in a world. The fields of `STATE` are what an undo puts back.

    `parents` are the nodes that it uses now, and each has a smaller `height`. `lp` is the log of
    its factor in the world's weight: its density, and that of its `facts`. A `dynamic` node works
    out its parents from values. A node is active while it is a root or has `children`.
    """

    __slots__: tuple[str, ...] = (
        *STATE,
        "model",
        "uid",
        "height",
        "children",
        "root",
        "queued",
        "facts",
        "guide",
    )
    __slots__ += ("dynamic", "inputs", "f", "address", "key", "size", "slots", "tuning", "fixed")
    __slots__ += ("place", "handed", "table", "is_bare", "role", "is_random", "is_bind")
    __slots__ += ("by", "known", "laws")

    def __init__(self, model: Any, uid: int, role: Role = NO_ROLE) -> None:
        self.model, self.uid, self.role = model, uid, role
        self.is_random, self.is_bind, self.dynamic = role.is_random, role.is_bind, role.is_bind
        self.active = self.root = self.queued = False
        self.is_bare = False  # random, and with no evidence, address or function of its randomness
        self.value: Any = None
        self.rand: Any = None
        self.law: Any = None
        self.lp = 0.0
        self.parents: tuple[Node, ...] = ()
        self.pin: Pin | None = None
        self.claims: tuple[Any, ...] = ()  # (route, pin) for each observation that leads here
        self.fault: Fault | None = None
        self.height = 0
        self.children: Any = {}
        self.facts: tuple[Any, ...] = ()
        self.guide: Guide | None = None
        self.inputs: tuple[Node, ...] | None = None  # the nodes of the model's arguments
        self.f: Any = None
        self.address: int | None = None  # shared by models that may inherit each other's value
        self.place: Any = None  # the row that its address is in, its place there, and the length
        self.handed: Any = None  # an observation of a Chain that its result takes as its own
        self.table: tuple[Any, Law] | None = None  # a value of it, as the weights of an `Index`
        self.key: Any = model  # what it is known by from one expansion to the next
        self.size = 0  # its share of the steps
        self.slots: tuple[int, ...] = ()  # its places in the world's list of sites
        self.tuning: Any = None
        self.fixed: Any = None  # what its constant arguments settle
        self.laws: Sequence[Law] = ()  # of the results of a `Choice`
        self.by: type | None = None
        self.known: Any = None  # a Chain's results for some single values, all of the type `by`

    def needs(self, update: Update) -> Iterator[Node]:
        """Its parents, one by one. Each has a value by the time that the next is asked for."""
        return self.role.needs(self, update)

    def evaluate(self, update: Update) -> None:
        """Set `value` and `lp` from the parents' values."""
        self.role.evaluate(self, update)

    def retire(self, update: Update) -> None:
        """Tidy up on becoming inactive."""
        if self.is_bind:
            self.rand = self.law = None

    def fail(self, update: Update) -> None:
        """Take the value that goes with `fault`."""
        self.value = self.fault
        if self.is_random:
            before = update.saved[self]
            self.law, self.value = None, before[VALUE] if before[ACTIVE] else self.fault

    def relink(self, parents: tuple[Node, ...]) -> None:
        """Become the child of these nodes, and of no others."""
        for parent in self.parents:
            if parent.children:
                parent.children.pop(self, None)
        for parent in parents:
            if parent.children is not None:
                parent.children[self] = True
        self.parents = parents

    def restore(self, state: tuple[Any, ...]) -> None:
        """The inverse of `state_of`."""
        (self.active, self.value, self.rand, self.law, self.lp, self.parents, self.pin,
         self.claims, self.fault) = state  # fmt: skip

    def forget(self) -> None:
        """Let go of the nodes that it does not use now."""
        self.inputs, self.by, self.known = self.inputs and None, None, None

    def fields(self) -> tuple[Any, ...]:
        """Everything that this node holds."""
        cls: type = type(self)
        return _getter(cls)(self)  # type: ignore[no-any-return]

    def filled(self, fields: tuple[Any, ...]) -> Node:
        """The inverse of `fields`."""
        cls: type = type(self)
        for name, field in zip(_names(cls), fields, strict=True):
            setattr(self, name, field)
        return self

    def rewire(self, twins: dict[Node, Node]) -> None:
        """In a copy of a world, point to the copies of the other nodes."""
        self.parents = tuple([twins.get(parent, parent) for parent in self.parents])
        self.children = {twins[child]: True for child in self.children}
        self.forget()
        if self.claims:
            self.claims = tuple([(twins.get(route), pin) for route, pin in self.claims])

    def __reduce__(self) -> tuple[Any, ...]:
        if getattr(self, "children", ()) is None:  # one that the world has dropped stays blank
            return fixed_node, (self.model, self.value)
        return _blank, (type(self),)  # the world fills it in, so nothing recurses


def _blank(cls: type[Node]) -> Node:
    return object.__new__(cls)


@cache
def _names(cls: type) -> tuple[str, ...]:
    return tuple(name for base in cls.__mro__ for name in vars(base).get("__slots__", ()))


@cache
def _getter(cls: type) -> Any:
    return attrgetter(*_names(cls))


def fixed_node(model: Any, value: Any) -> Node:
    """The node of a constant, or of a model that is set by force. It keeps no list of children."""
    node = object.__new__(Node)
    node.model, node.value, node.handed, node.role = model, value, None, NO_ROLE
    node.active, node.height, node.children, node.parents = True, -1, None, ()
    node.is_random = node.is_bind = False
    return node


def is_real(node: Node) -> bool:
    """Whether a node's randomness is a real number, or an array of them."""
    return node.is_random and kind_of(node.rand) == "real"
