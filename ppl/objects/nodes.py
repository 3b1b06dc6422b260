"""Nodes: the state of one model in one world."""

import math
from collections.abc import Iterator
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.errors import BadValue, ModelError
from ppl.model.chain import Switch
from ppl.model.evidence import CONDITION, CONSTRAINT
from ppl.model.values import kind_of, plain, show, unshared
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
        elif kind == CONSTRAINT and type(result) in NUMBERS and 0 < result < INF:
            total += math.log(result)
        else:
            total += fact.log_of(result, value)
    return total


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
    __slots__ += ("place", "handed", "table", "is_bare")

    is_random = False

    def __init__(self, model: Any, uid: int) -> None:
        self.model, self.uid = model, uid
        self.active = self.root = self.queued = self.dynamic = False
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

    def needs(self, update: Update) -> Iterator[Node]:
        """Its parents, one by one. Each has a value by the time that the next is asked for."""
        if self.dynamic:
            return self._active_args(update)
        return iter(self.inputs or update.world.inputs_of(self))

    def _active_args(self, update: Update) -> Iterator[Node]:
        values: list[Any] = []
        while len(args := self.model.active_args(*values)) > len(values):
            for arg in args[len(values) :]:
                yield (node := update.world.node_of(arg))
                if type(node.value) is Fault:
                    return
                values.append(node.value)

    def evaluate(self, update: Update) -> None:
        """Set `value` and `lp` from the parents' values."""
        raise NotImplementedError

    def retire(self, update: Update) -> None:
        """Tidy up on becoming inactive."""

    def fail(self, update: Update) -> None:
        """Take the value that goes with `fault`."""
        self.value = self.fault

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
        self.inputs = self.inputs and None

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
        return _blank, (type(self),)  # the world fills it in, so nothing recurses


def _blank(cls: type[Node]) -> Node:
    return object.__new__(cls)


@cache
def _names(cls: type) -> tuple[str, ...]:
    return tuple(name for base in cls.__mro__ for name in vars(base).get("__slots__", ()))


@cache
def _getter(cls: type) -> Any:
    return attrgetter(*_names(cls))


class Fixed(Node):
    """A constant, or a model that is set by force. It keeps no list of its children."""

    __slots__ = ()

    def __init__(self, model: Any, value: Any) -> None:
        self.model, self.value, self.handed = model, value, None
        self.active, self.height, self.children, self.parents = True, -1, None, ()

    def __reduce__(self) -> tuple[Any, ...]:
        return Fixed, (self.model, self.value)


class Function(Node):
    """A model whose value is `f` of its parents' values."""

    __slots__ = ()

    def evaluate(self, update: Update) -> None:
        parents = self.parents
        if len(parents) == 1:
            value = self.f(parents[0].value)
        elif len(parents) == 2:
            value = self.f(parents[0].value, parents[1].value)
        else:
            value = self.f(*map(value_of, parents))
        self.value = value
        self.lp = weigh(self.facts, value) if self.facts else 0.0


class UserFunction(Function):
    """A user's function, from which a NaN is an error."""

    __slots__ = ()

    def evaluate(self, update: Update) -> None:
        self.value = value = plain(self.f(*[unshared(parent.value) for parent in self.parents]))
        if has_nan(value):
            raise BadValue(
                f"{self.model.label} is NaN for {show([p.value for p in self.parents])}. "
                "Mend its function, or rule that case out."
            )
        self.lp = weigh(self.facts, value) if self.facts else 0.0


def is_real(node: Node) -> bool:
    """Whether a node's randomness is a real number, or an array of them."""
    return node.is_random and kind_of(node.rand) == "real"


def has_nan(value: Any) -> bool:
    """Whether a number, or an entry of an array, is NaN."""
    if isinstance(value, float):
        return value != value
    return type(value) is np.ndarray and value.dtype.kind == "f" and bool(np.isnan(value).any())


class Random(Node):
    """A model with randomness, `rand`, whose `law` depends on its parents' values."""

    __slots__ = ()
    is_random = True

    def find_law(self) -> Law:
        """The law for the parents' present values."""
        return law_of(self.model, tuple(map(value_of, self.parents)))

    def evaluate(self, update: Update) -> None:
        self.law = law = self.fixed or self.find_law()
        self.rand = self.value = rand = update.randomness(self, law)
        lp = law.log_density(rand)
        if self.f:
            self.value = self.f(rand, *law.values)
        if self.claims and self.pin:
            lp += self.pin.log_jacobian
        self.lp = lp + weigh(self.facts, self.value) if self.facts and lp > NEVER else lp

    def fail(self, update: Update) -> None:
        before = update.saved[self]
        self.law, self.value = None, before[VALUE] if before[ACTIVE] else self.fault


class Index(Random):
    """A single `Select` with random weights. Those of one model of weights share its table."""

    __slots__ = ()

    def find_law(self) -> Law:
        weights = self.parents[0]
        if weights.children is None or len(weights.children) < 2:
            return super().find_law()
        if weights.table is None or weights.table[0] is not weights.value:
            weights.table = weights.value, super().find_law()
        return weights.table[1]


class Choice(Random):
    """An `If`, `Dist` or `CPD` of like distributions that nothing else uses, as a single node.

    `inputs` are the nodes of its arguments, and `laws` those of its results.
    """

    __slots__ = ("laws",)
    model: Switch[Any]
    laws: list[Law]

    def find_law(self) -> Law:
        if len(parents := self.parents) == 1:
            return self.laws[self.model.pick(parents[0].value)]
        return self.laws[self.model.pick(*map(value_of, parents))]
