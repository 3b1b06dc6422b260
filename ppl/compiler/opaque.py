"""Functions that cannot be traced, as calls that Python makes between the moves of the kernels.

The result of such a call takes up positions, as a latent does. Those, and the positions that its
arguments depend on, are *held*: the kernels take them as given, and move all the others.
A function with finite arguments is called for each of their combinations, and gives a table.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import values
from ppl.compiler.context import Context
from ppl.compiler.nodes import BY_INTEGER, POSITIONS, Node, Nodes, Shape
from ppl.compiler.operations import attempt
from ppl.compiler.reading import TYPES
from ppl.model.compose import Apply, make_list, make_tuple
from ppl.model.distribution import Distribution
from ppl.model.syntax import index
from ppl.model.values import kind_of, plain

MAX_INPUTS = 40  # positions that the arguments of all such functions depend on
MAX_VARIANTS = 32  # combinations of finite arguments for which one function is called

FREE, INPUT, RESULT = 1, 2, 4  # the roles of positions
KINDS = ("bool", "int", "real")  # each holds the values of those before it

_CONTAINERS: dict[Any, type] = {make_list: list, make_tuple: tuple}

Ints = NDArray[np.int64]
Form = tuple[Shape, str]  # the shape and the kind of a result


class Argument(NamedTuple):
    """A run of the outputs of the arguments' tape, and the type that the function is given."""

    start: int
    shape: Shape
    kind: str
    container: type | None


class Call(NamedTuple):
    """A function of `Argument`s and plain values, whose result goes to the positions `place`."""

    model: Apply[Any]
    args: tuple[Any, ...]
    place: slice
    shape: Shape
    kind: str
    gate: int | None  # the output that says whether its model is active, unless it always is
    sure: bool  # it counts whatever values the finite variables have
    chained: bool = False  # its arguments depend on the result of another


class Held(NamedTuple):
    """What a program with calls has beside its tape.

    The outputs of the tape `arguments` are the calls' arguments. The density of the tape `prior`
    has the terms that depend on `inputs` and on no result. `rest` is the program of the `free`
    positions; its tape takes the others, in order, after its integer inputs.
    """

    calls: tuple[Call, ...]
    inputs: Ints
    free: Ints
    arguments: Any
    prior: Any
    rest: Any
    proper: bool  # whether all the priors are


class Opaque:
    """The calls of one lowering. `arguments` lists the nodes that they take."""

    def __init__(self, context: Context) -> None:
        self.context, self.nodes = context, context.nodes
        self.calls: list[Call] = []
        self.arguments: list[int] = []
        self._taken: list[list[int]] = []  # by each call
        self._size = 0
        self._open: set[Any] = set()  # the models whose activity is being worked out

    def result(self, model: Apply[Any], args: Sequence[Any], active: Callable[[Any], Any]) -> Any:
        """The value of a function where it is `active`. None if it cannot be called so."""
        if model in self._open or (form := self._example(model)) is None:
            return None
        self._open.add(model)  # a branch that it is in may be chosen by its own result
        given = [self.context.algebra.definite(active(model)), *args]
        self.nodes.owner = model
        variants = prod(len(values.cells(arg)) for arg in args)
        if variants > MAX_VARIANTS or any(
            values.plates(v) for g in given for v in values.leaves(g)
        ):
            return None
        self.context.kinds[model] = form[1]
        sure = not any(type(value) in values.FINITE for value in given)
        cell = partial(self._cell, model, form, sure, {})
        return self.context.algebra.apply(model, cell, given)

    def _cell(
        self, model: Apply[Any], form: Form, sure: bool, made: dict[Any, Any], *cells: Any
    ) -> Any:
        """The result for one combination: whether the model is active, and then its arguments."""
        active, *args = cells
        if active is False:
            return plain(np.ones(form[0], TYPES.get(form[1], float)))  # nothing reads it
        if (key := tuple(map(values.argument_key, cells))) not in made:
            if Node in map(type, args):
                made[key] = self._call(model, form, sure, active, args)
            else:
                made[key] = attempt(model, model.f, *args)
        return made[key]

    def _call(self, model: Apply[Any], form: Form, sure: bool, active: Any, args: Any) -> Node:
        nodes, context, (shape, kind) = self.nodes, self.context, form
        given = [self._type(arg, value) for arg, value in zip(model.args, args, strict=True)]
        if False in given or any(values.varies(arg) & BY_INTEGER for arg in (active, *args)):
            raise context.algebra.refuse(context.graph.opaque[model], model)
        first, start = len(self.arguments), nodes.sizes[POSITIONS]
        gate = self._noted(active, "bool", None).start if type(active) is Node else None
        noted = tuple(self._noted(a, *t) if t else a for a, t in zip(args, given, strict=True))
        self.calls.append(Call(model, noted, slice(start, start + prod(shape)), *form, gate, sure))
        self._taken.append(self.arguments[first:])
        node = nodes.input(POSITIONS, shape)
        if kind == "bool":
            node = nodes.call(np.not_equal, (node, 0))
            context.operations.jumps[node.index] = model
        return node

    def _example(self, model: Apply[Any]) -> Form | None:
        """The shape and the kind of a function's results, going by a few."""
        results = [result for (result,) in self.context.graph.examples.of([model])]
        forms = [form_of(result) for result in results]
        if not forms or None in forms or len({form[0] for form in forms if form}) > 1:
            return None
        if model in self._used_whole and any(type(r) in (list, tuple) for r in results):
            return None  # its operators are not those of an array
        return max(filter(None, forms), key=lambda form: KINDS.index(form[1]))

    @cached_property
    def _used_whole(self) -> set[Any]:
        """The models that something other than an index or a distribution is made from."""
        return {
            used
            for model in self.context.problem.models
            if not isinstance(model, Distribution)
            and getattr(getattr(model, "f", None), "function", None) is not index
            for used in self.context.graph.uses(model)
        }

    def _type(self, model: Any, value: Any) -> Any:
        """An argument's kind and container. None for a plain value, and False if it is unknown."""
        if type(value) is not Node:
            return None
        source, kinds = self.context.graph.source(model), self.context.kinds
        container = _CONTAINERS.get(getattr(source, "f", None))
        own = {kinds[item] for item in source.args} if container else {kinds[model]}
        return len(own) == 1 and None not in own and (own.pop(), container)

    def _noted(self, node: Node, kind: str, container: type | None) -> Argument:
        self.arguments.append(node.index)
        self._size += prod(node.shape)
        return Argument(self._size - prod(node.shape), node.shape, kind, container)

    def roles(self) -> Ints:
        """The role of each position."""
        nodes = self.nodes
        roles = np.full(nodes.sizes[POSITIONS], FREE)
        for i in _below(nodes, self.arguments):
            if (place := _positions(nodes, i)) is not None:
                roles[place] = INPUT
        for call in self.calls:
            roles[call.place] = RESULT
        if (count := np.sum(roles == INPUT)) > MAX_INPUTS:
            model = self.calls[0].model
            why = f"{self.context.graph.opaque[model]}, and such functions have {count} inputs"
            raise self.context.algebra.refuse(why, model)
        return roles

    def in_order(self, depends: list[int]) -> tuple[Call, ...]:
        """The calls, given the roles that each node depends on."""
        return tuple(
            call._replace(chained=any(depends[i] & RESULT for i in taken))
            for call, taken in zip(self.calls, self._taken, strict=True)
        )


def form_of(result: Any) -> Form | None:
    """The shape and the kind of a result that a tape can hold exactly."""
    if type(result) in (list, tuple):
        if not result or len({form_of(item) for item in result}) > 1:
            return None
        result = np.array(result)
    kind = None if np.ma.isMaskedArray(result) else kind_of(result)
    if kind is None or (kind == "int" and np.any(np.abs(result) > 2**53)):
        return None
    return np.shape(result), kind


def dependence(nodes: Nodes, roles: Ints) -> list[int]:
    """For each node, the roles of the positions that it depends on."""
    found = [0] * len(nodes.calls)
    for i, call in enumerate(nodes.calls):
        if (place := _positions(nodes, i)) is not None:
            found[i] = int(np.bitwise_or.reduce(roles[place]))
        for used in nodes.views[i][:1] if i in nodes.views else call[1:]:
            found[i] |= found[used]
    return found


def merged(roles: Ints, free: Any, held: Any) -> Any:
    """All positions in order, from vectors of the free ones and of the held ones."""
    pieces, taken = [], [0, 0]
    is_held = roles != FREE
    for run in np.split(is_held, np.flatnonzero(np.diff(is_held)) + 1):
        side = int(run[0])
        pieces.append((free, held)[side][taken[side] : taken[side] + len(run)])
        taken[side] += len(run)
    return np.concatenate(pieces)


def _positions(nodes: Nodes, i: int) -> slice | None:
    base, start = nodes.views.get(i, (None, 0))
    return slice(start, start + prod(nodes.shapes[i])) if base == POSITIONS else None


def _below(nodes: Nodes, roots: Iterable[int]) -> set[int]:
    found, pending = set(), list(roots)
    while pending:
        if (i := pending.pop()) not in found:
            found.add(i)
            pending += nodes.views[i][:1] if i in nodes.views else nodes.calls[i][1:]
    return found
