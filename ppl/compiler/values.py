"""What a model's value is while it is lowered.

A value is a plain Python value if it is known, a `Node` if it depends on the tape's inputs alone,
and otherwise one of the classes here.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.nodes import NOT_NEGATIVE, SMALL_ARRAY, UNIT, Node
from ppl.model.values import SCALARS, kind_of, value_key


class Failed:
    """Stands where a function raised. It is an error only in a state of positive weight."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class Plate:
    """An array of variables that stands in a scope as one: each entry of the value has its own.

    `ids` broadcasts to the value's shape. They are among the variables made with `first`.
    """

    def __init__(self, ids: NDArray[np.int64], first: int) -> None:
        self.ids, self.first = ids, first


class Form:
    """A table without its variables. Equal tables share one, so work on it is done once.

    `codes` lists the combinations in C order, as indices into `cells`. A cell is a plain value, a
    `Node` or a `Failed`.
    """

    __slots__ = ("cells", "codes", "dims", "failed", "symbolic", "varies")

    def __init__(self, dims: tuple[int, ...], codes: tuple[int, ...], cells: tuple[Any, ...]):
        self.dims, self.codes, self.cells = dims, codes, cells
        self.failed = self.symbolic = False
        self.varies = 0
        for cell in cells:
            if type(cell) is Node:
                self.symbolic = True
                self.varies |= cell.varies
            elif type(cell) is Failed:
                self.failed = True

    def array(self) -> NDArray[np.int64]:
        """The codes, with an axis for each variable."""
        return np.array(self.codes, np.int64).reshape(self.dims)


Scope = tuple[Any, ...]  # variables, and plates of them


class Table:
    """A value for each combination of some finite variables."""

    __slots__ = ("form", "scope")

    def __init__(self, scope: Scope, form: Form) -> None:
        self.scope, self.form = scope, form


class Branches:
    """One of several values, whose joint table would be large. `choice` is a table of indices."""

    __slots__ = ("choice", "depth", "options")

    def __init__(self, choice: Table, options: list[Any]) -> None:
        self.choice, self.options = choice, options
        self.depth: int = 1 + max((o.depth for o in options if type(o) is Branches), default=0)


class Total:
    """The sum of all entries of some values, added to an `earlier` sum.

    As a log weight it is many small factors.
    """

    def __init__(self, own: Sequence[Any], earlier: Total | None = None) -> None:
        self._own, self._earlier = own, earlier

    @property
    def parts(self) -> list[Any]:
        """All the values."""
        stretches, total = [self._own], self._earlier
        while total is not None:
            stretches.append(total._own)
            total = total._earlier
        return [part for stretch in reversed(stretches) for part in stretch]


class Late:
    """A call that is left to Python, once for each draw. That is enough to report it.

    If a weight depends on it, `force` lowers it from its arguments, at the price of pinning
    variables. A function that no kernel can run has none.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        model: Any,
        force: Callable[[list[Any]], Any] | None = None,
        array: tuple[tuple[int, ...], str | None] | None = None,
    ) -> None:
        self.array = array  # the shape and the kind of the result, where its model does not say
        self.function, self.args, self.model, self.force = function, args, model, force


FINITE = frozenset({Table, Branches})
POSTPONED = frozenset({Total, Late})
UNKNOWN = FINITE | POSTPONED | {Node}


def cell_key(cell: Any) -> Hashable:
    """A dictionary key for a cell."""
    return cell if type(cell) is Node else value_key(cell)


def argument_key(value: Any) -> Any:
    """A key that is quick to make, for a value that the caller keeps alive."""
    kind = type(value)
    if kind in SCALARS:
        return kind, value
    if kind is np.ndarray and value.size > SMALL_ARRAY:
        return id(value)
    return cell_key(value)


def plates(value: Any) -> list[Plate]:
    """The plates in a table's scope."""
    return [v for v in value.scope if type(v) is Plate] if type(value) is Table else []


def is_plain(value: Any, variables: int) -> bool:
    """Whether a value is a table of plain values over so many single variables."""
    if type(value) is not Table or len(value.scope) != variables:
        return False
    return not (value.form.symbolic or value.form.failed or plates(value))


def spread_ids(table: Table) -> list[NDArray[np.int64]]:
    """For each member of a table's scope, the variable of each entry of the value, in C order."""
    shape = shape_of(table)
    return [np.broadcast_to(v.ids if type(v) is Plate else v, shape).ravel() for v in table.scope]


def places(table: Table, sizes: dict[Any, int]) -> list[int]:
    """The place in a table of each combination, in C order, of some variables and its own."""
    strides, stride = {}, 1
    for variable in reversed(table.scope):
        strides[variable], stride = stride, stride * sizes[variable]
    found = [0]
    for variable, size in sizes.items():
        steps = [strides.get(variable, 0) * state for state in range(size)]
        found = [place + step for place in found for step in steps]
    return found


def scope_of(value: Any) -> list[int | Plate]:
    """The variables that a value depends on, perhaps with repeats."""
    if type(value) is Branches:
        return [v for part in (value.choice, *value.options) for v in scope_of(part)]
    return list(value.scope) if type(value) is Table else []


def leaves(value: Any) -> list[Any]:
    """The value itself, or all the options of its branches."""
    if type(value) is not Branches:
        return [value]
    return [leaf for option in value.options for leaf in leaves(option)]


def cells(value: Any) -> list[Any]:
    """All that a value may turn out to be."""
    return [c for v in leaves(value) for c in (v.form.cells if type(v) is Table else (v,))]


def varies(value: Any) -> int:
    """The tape's inputs that a value depends on."""
    if type(value) is Node:
        return value.varies
    if type(value) is Table:
        return value.form.varies
    mask = 0
    for option in value.options if type(value) is Branches else ():
        mask |= varies(option)
    return mask


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape that all of a numeric value's cells broadcast to."""
    if type(value) is Node:
        return value.shape
    if type(value) in SCALARS or type(value) is Total:
        return ()
    shapes = {p.ids.shape for leaf in leaves(value) for p in plates(leaf)}
    shapes |= {c.shape if type(c) is Node else np.shape(c) for c in cells(value)}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def span(cell: Any) -> int:
    """UNIT if a cell's entries are known to be from 0 to 1, NOT_NEGATIVE, or else 0."""
    if type(cell) is Node:
        return cell.span
    if type(cell) in (float, int, bool):
        return UNIT if 0 <= cell <= 1 else int(cell >= 0)
    if kind_of(cell) is None or not np.size(cell) or not np.min(cell) >= 0:
        return 0
    return UNIT if np.max(cell) <= 1 else NOT_NEGATIVE
