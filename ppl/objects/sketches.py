"""A sketch of a row of objects and the data that points at them, read from one world.

It says how each datum's density depends on the attributes of its object. It is only ever used to
propose, so where it is wrong it is of less use, and the posterior is the same.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.model.values import SCALARS
from ppl.objects.laws import Family, Table
from ppl.objects.nodes import Node
from ppl.objects.roles import Choice, Function
from ppl.objects.shortcut import Shortcut
from ppl.objects.world import World

DEPTH = 6  # models between an attribute and a datum's parameter


class Term(NamedTuple):
    """`f` of some terms. Without `f`, it is the value that is known by `key`, or else `value`."""

    f: Callable[..., Any] | None = None
    parts: tuple[Term, ...] = ()
    key: Any = None
    value: Any = None

    def of(self, known: Mapping[Any, Any]) -> Any:
        """Its value, given those of the attributes and the shared models."""
        if self.f:
            return self.f(*[part.of(known) for part in self.parts])
        return self.value if self.key is None else known[self.key]


class Form(NamedTuple):
    """A distribution and its parameters."""

    model: Any
    parts: tuple[Term, ...]


class Sketch(NamedTuple):
    """`rows` has the prior of each attribute, and `data` each form with its indices and values."""

    count: Any
    offset: int  # the number of objects, less the count
    indices: dict[Any, int]  # the lowest value of each, by its key
    rows: dict[int, Form]
    data: list[tuple[Form, Any, Any]]
    shared: list[Any]  # the keys of the other random models that forms use


class _Unsuited(Exception):
    """The objects are used in a way that a sketch cannot say."""


class _Reader:
    def __init__(self, length: int, moved: set[Any]) -> None:
        self.length, self.moved = length, moved
        self.rows: dict[int, Form] = {}
        self.shared: dict[Any, None] = {}

    def form(self, node: Node, at: int | None) -> Form:
        """The form of a single draw, which may use the attributes of the object at one place."""
        if (
            not isinstance(node.law, Family)
            or node.law.shape
            or type(node.role) is Choice
            or node.facts
        ):
            raise _Unsuited
        if node.fixed:
            return Form(node.model, tuple(Term(value=value) for value in node.law.values))
        return Form(node.model, tuple(self._term(parent, at, DEPTH) for parent in node.parents))

    def _term(self, node: Node, at: int | None, depth: int) -> Term:
        if node.children is None and type(node.value) in SCALARS:
            return Term(value=node.value)
        if not depth or node.children is None or node.key in self.moved:
            raise _Unsuited
        if node.is_bind and not node.f:
            return self._term(node.parents[-1], at, depth - 1)
        if isinstance(node.role, Function):
            return Term(node.f, tuple(self._term(parent, at, depth - 1) for parent in node.parents))
        if not node.is_random:
            raise _Unsuited
        if node.place and node.place[1:] == (at, self.length):
            if node.pin or node.address is None or node.tuning.own or not node.law.proper:
                raise _Unsuited
            self.rows[node.place[0]] = self.form(node, None)
            return Term(key=node.place[0])
        self.shared[node.key] = None
        return Term(key=node.key)


def sketch_of(world: World, count: Node, keys: list[Any]) -> Sketch | None:
    """The sketch for a count and the keys of its indices, if those pick evenly among 2 or more."""
    indices = [node for node in map(world.find, keys) if node and not node.pin]
    if not indices or len(indices) < len(keys) or not all(type(n.law) is Table for n in indices):
        return None
    length = len(indices[0].law.outcomes)
    if length < 2 or not all(np.allclose([*n.law.chances.values()], 1 / length) for n in indices):
        return None
    reader, lows = _Reader(length, {count.key, *keys}), {n.key: n.law.outcomes[0] for n in indices}
    groups: dict[Any, tuple[Form, list[int], list[Any]]] = {}
    try:
        for number, index in enumerate(indices):
            for node in _data_of(world, index):
                form = reader.form(node, index.rand - lows[index.key])
                _, numbers, values = groups.setdefault(
                    (form.model.family, form.parts), (form, [], [])
                )
                numbers.append(number)
                values.append(node.rand + 0)
    except _Unsuited, TypeError:
        return None
    data = [
        (form, np.array(numbers), np.array(values)) for form, numbers, values in groups.values()
    ]
    found = Sketch(count.key, length - count.rand, lows, reader.rows, data, list(reader.shared))
    return found if reader.rows else None


def _data_of(world: World, index: Node) -> list[Node]:
    """The observed nodes that a step of an index would change or retire."""
    trial = Shortcut(world)
    if trial.run(index, next(v for v in index.law.outcomes if v != index.rand)) is None:
        raise _Unsuited
    trial.undo()
    return [node for node in (*trial.trail, *trial.dead) if node.is_random and node.pin]
