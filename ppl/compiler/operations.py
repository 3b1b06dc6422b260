"""Lowers operators, NumPy's functions and indexing."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ppl.compiler import values
from ppl.compiler.algebra import COMPOSED_CELLS, SYMBOLIC_CELLS, Algebra
from ppl.compiler.folds import folded, item
from ppl.compiler.nodes import BY_POSITION, NOT_NEGATIVE, UNIT, Node, Rule, indexable
from ppl.compiler.values import FINITE, POSTPONED, Failed, Late, Plate, Table, Total, span
from ppl.model.compose import make_list, make_tuple
from ppl.model.functions import Call, Elementwise, Slot, counted, elementwise, stack
from ppl.model.operators import Op
from ppl.model.syntax import index
from ppl.model.values import kind_of, plain
from ppl.structure.callables import failure

ARRAY_CELLS = 8_000_000  # entries of all the variants of one array; with more, variables are pinned
LONG_SUM = 100  # values of a partial sum, after which the rest is added only if it has to be

# Functions whose values are discrete, and all those that are not continuous.
STEPS = {"floor", "ceil", "trunc", "rint", "round", "around", "sign", "heaviside", "floor_divide"}
_JUMPS = STEPS | {"remainder", "fmod", "argmax", "argmin", "argsort", "searchsorted", "digitize"}
_JUMPS |= {"any", "all", "count_nonzero", "isclose"}
_SPANS = dict.fromkeys(["exp", "sqrt", "absolute", "square", "hypot"], NOT_NEGATIVE)
_SPANS |= dict.fromkeys(["expit", "ndtr"], UNIT)
_BY_ENTRY = (np.where, np.clip)
_REARRANGING = (index, np.reshape, np.transpose, np.ravel, np.roll, np.flip, np.diagonal)
_SEQUENCES = (make_list, make_tuple, stack)
_SECOND = Slot(1)
_ADD, _NEGATIVE = elementwise(np.add), elementwise(np.negative)


def attempt(model: Any, function: Callable[..., Any], *args: Any) -> Any:
    """A call on plain values, or the error that it raises."""
    try:
        return plain(function(*args))
    except Exception as error:  # a user's function may raise anything
        return Failed(failure(model, args, error))


def is_sequence(value: Any) -> bool:
    """Whether a value is a list, a tuple or a stack whose items are at hand."""
    return type(value) is Late and value.function in _SEQUENCES


class Operations:
    """Applies the functions of `Op`s to values."""

    def __init__(self, algebra: Algebra) -> None:
        self.algebra, self.nodes = algebra, algebra.nodes
        self.jumps: dict[int, Any] = {}  # nodes that are not continuous, and their models
        self._roots: dict[Node, Node] = {}  # square roots, and what they were taken of
        self._calls: dict[Hashable, Callable[..., Any]] = {}

    def lower(self, op: Op, args: list[Any]) -> Any:
        """The value of an `Op`. Where that would pin variables, it is left for later."""
        f, kinds = op.f, set(map(type, args))
        if kinds.isdisjoint(FINITE) and kinds.isdisjoint(POSTPONED):
            return self.apply(f, args) if Failed in kinds else self.cell(f, *args)
        if f is stack:
            return self.sequence(op, args)
        if self.is_long_sum(op, args):
            return Total(args)
        sums = type(f) is Call and f.function is np.sum and len(f.template) == 1 and not f.options
        if sums and (is_sequence(args[0]) or values.plates(args[0])):
            return Total(args[0].args if is_sequence(args[0]) else args)
        if kinds.isdisjoint(POSTPONED):
            found = self._by_entry(op, args)
        else:
            found = self._item(f, args) if type(f) is Call else self._linear(f, args)
        return Late(f, args, op, partial(self._force, op)) if found is None else found

    def is_long_sum(self, op: Op, args: list[Any]) -> bool:
        """Whether an `Op` adds to a number that has too many values already to tabulate it."""
        if op.f is not _ADD or op.shape != () or not op.kind:
            return False
        if not FINITE.issuperset(map(type, args)) or any(map(values.varies, args)):
            return False
        return any(type(arg) is Table and len(arg.form.cells) > LONG_SUM for arg in args)

    def _force(self, op: Op, args: list[Any]) -> Any:
        found = self._by_entry(op, args)
        if found is None:
            found = folded(self.algebra, op.f, args)
        return self.apply(op.f, list(map(self.algebra.whole, args))) if found is None else found

    def apply(self, f: Any, args: Sequence[Any]) -> Any:
        """`f` of values whose plates, if any, it treats entry by entry."""
        lists = {list, tuple}.intersection(map(type, args))  # beside an array, they are arrays
        if lists and any(values.plates(leaf) for arg in args for leaf in values.leaves(arg)):
            args = [np.asarray(arg) if type(arg) in lists else arg for arg in args]
        return self.algebra.apply(f, partial(self.cell, f), args, SYMBOLIC_CELLS)

    def _by_entry(self, op: Op, args: list[Any]) -> Any:
        """The value, if it can be had without pinning variables. Otherwise None."""
        f = op.f
        if op.shape:
            variants = prod(len(values.cells(arg)) for arg in args)
            if variants > SYMBOLIC_CELLS and variants * prod(op.shape) > ARRAY_CELLS:
                return self.apply(f, list(map(self.algebra.collapse, args)))
        if type(f) is Elementwise or (type(f) is Call and f.function in _BY_ENTRY):
            return self.apply(f, args)
        plated = [any(map(values.plates, values.leaves(arg))) for arg in args]
        if not any(plated):
            return self.apply(f, args)
        if type(f) is not Call or any(type(arg) is values.Branches for arg in args):
            return None
        if f.function is index and not plated[0]:
            return self._rows(f, args)
        known = not any(type(arg) in values.UNKNOWN for arg in args[1:])
        return self._rearranged(f, args) if known and f.function in _REARRANGING else None

    def _rows(self, f: Call, args: list[Any]) -> Any:
        """Indexing by arrays of finite variables."""
        key = f.template[1] if type(f.template[1]) is tuple else (f.template[1],)
        while key[-1] == slice(None):
            key = key[:-1]
        masks = any(kind_of(cell) == "bool" for arg in args[1:] for cell in values.cells(arg))
        if masks or not all(type(part) in (Slot, int) for part in key):
            return None
        rest = (...,) + (None,) * (len(values.shape_of(args[0])) - len(key))
        scopes = self.apply(f, args)
        return self.replate(scopes, lambda ids: ids[rest]) if type(scopes) is Table else scopes

    def _rearranged(self, f: Call, args: list[Any]) -> Any:
        """The entries of an array of finite variables, picked or put in another order."""
        table, *rest = args
        shape = values.shape_of(table)
        results = []
        for cell in table.form.cells:
            if values.shape_of(cell):
                spread = self.nodes.broadcast if type(cell) is Node else np.broadcast_to
                cell = self.cell(f, spread(cell, shape), *rest)
            results.append(cell)
        form = self.algebra.form(table.form.dims, [results[code] for code in table.form.codes])
        return self.replate(
            Table(table.scope, form), lambda ids: f(np.broadcast_to(ids, shape), *rest)
        )

    def replate(self, table: Table, move: Callable[[Any], Any]) -> Any:
        """A table with the variables of each plate moved."""
        scope = []
        for variable in table.scope:
            if isinstance(variable, Plate):
                ids, first = np.asarray(move(variable.ids)), variable.first
                variable = self.algebra.variables.plate(ids, first) if ids.ndim else int(ids)
            scope.append(variable)
        return self.algebra.table(tuple(scope), table.form)

    def sequence(self, model: Any, items: list[Any]) -> Any:
        """A list, a tuple or a stack, of which some items are not known."""
        size = 1
        for part in items:
            simple = type(part) is Table and not values.plates(part)
            if simple and (model.f is stack or not part.form.symbolic):
                size *= len(part.form.codes)
            elif type(part) in values.UNKNOWN and not (type(part) is Node and model.f is stack):
                size = COMPOSED_CELLS + 1
            if size > COMPOSED_CELLS:
                return Late(model.f, items, model, self._stack)
        return self.apply(model.f, items)

    def _stack(self, items: list[Any]) -> Any:
        items = list(map(self.algebra.whole, items))
        if prod(len(values.cells(item)) for item in items) > COMPOSED_CELLS:
            items = list(map(self.algebra.collapse, items))
        return self.apply(stack, items)

    def _item(self, f: Call, args: list[Any]) -> Any:
        """An item of a sequence, or None."""
        if f.function is not index or not is_sequence(args[0]):
            return None
        key = args[1] if f.template[1] == _SECOND else f.template[1]
        return item(self.algebra, args[0].args, key)

    def _linear(self, f: Any, args: list[Any]) -> Total | None:
        """A sum that is scaled or added to, as a sum. Otherwise None."""
        if any(type(arg) is Late or values.shape_of(arg) for arg in args):
            return None
        ufunc = getattr(f, "ufunc", None)
        if ufunc is np.add and type(args[0]) is Total and type(args[1]) is not Total:
            return Total(args[1:], args[0])
        first, last = ([*a.parts] if type(a) is Total else [a] for a in (args[0], args[-1]))
        if any(type(part) in POSTPONED for part in first + last):
            return None
        if ufunc is np.add:
            return Total(first + last)
        if ufunc in (np.subtract, np.negative):
            negated = [self.apply(_NEGATIVE, [part]) for part in last]
            return Total(negated if ufunc is np.negative else first + negated)
        if ufunc in (np.multiply, np.divide) and type(args[1]) is not Total:
            return Total([self.apply(f, [part, args[1]]) for part in first])
        if ufunc is np.multiply and type(args[0]) is not Total:
            return Total([self.apply(f, [args[0], part]) for part in last])
        return None

    # Cells

    def cell(self, f: Any, *args: Any) -> Any:
        """`f` of plain values and nodes."""
        if Node not in map(type, args):
            return attempt(self.nodes.owner, f, *args)
        if type(f) is Elementwise:
            if self._roots and _is_square(f, args) and args[0] in self._roots:
                return self._roots[args[0]]
            node = self.nodes.call(f, args)
            if f.ufunc is np.sqrt and args[0].span:
                self._roots[node] = args[0]
            node.span = _span(f, args)
        elif f is stack:
            node = self.nodes.stack(args)
            node.span = min(map(span, args))
        elif type(f) is Call:
            node = self._call(f, args)
        else:
            node = self.nodes.call(f, args, Rule.ALONE)
        jumps = getattr(f, "logical", False) or f.__name__ in _JUMPS
        if jumps and type(node) is Node and node.varies & BY_POSITION:
            self.jumps[node.index] = self.nodes.owner
        return node

    def _call(self, f: Call, args: tuple[Any, ...]) -> Any:
        nodes, function = self.nodes, f.function
        if function is index and (found := self._index(f.template[1], args)) is not None:
            return found
        if not f.options and len(f.template) == len(args) and Slot in map(type, f.template[:1]):
            if function is np.sum and len(args) == 1:
                return nodes.total(args[0])
            if function in (np.matmul, np.dot) and len(args) == 2:
                a, b = nodes.of(args[0]), nodes.of(args[1])
                if len(a.shape) == 1 and a.shape == b.shape:
                    return nodes.call(_dot, (a, b), Rule.LEADING, ())
        call = self._calls.setdefault(f.key(), partial(_lifted, f) if function is index else f)
        node = nodes.call(call, args, Rule.ELEMENTWISE if function in _BY_ENTRY else Rule.ALONE)
        if function in _REARRANGING:
            node.span = span(args[0])
        return node

    def _index(self, key: Any, args: tuple[Any, ...]) -> Any:
        """Indexing that needs no call of its own, or None."""
        source = self.nodes.of(args[0])
        parts = [
            args[k.at] if type(k) is Slot else k for k in (key if type(key) is tuple else [key])
        ]
        if len(parts) <= len(source.shape) and all(isinstance(p, int | np.integer) for p in parts):
            start, rest = 0, source.shape[len(parts) :]
            for part, size in zip(parts, source.shape, strict=False):
                if not -size <= part < size:
                    return attempt(self.nodes.owner, index, np.empty(source.shape), tuple(parts))
                start = start * size + int(part) % size
            return self.nodes.view(source, start * prod(rest), rest)
        whole = type(parts[0]) is Node or kind_of(parts[0]) == "int"
        return self.nodes.take(source, parts[0]) if len(parts) == 1 and whole else None


def _span(f: Elementwise, args: tuple[Any, ...]) -> int:
    """What the spans of its arguments say of a result's."""
    ufunc = f.ufunc
    if ufunc in (np.add, np.multiply, np.divide):
        least = span(args[0]) and min(span(args[0]), span(args[1]))
        return least if ufunc is np.multiply else min(least, NOT_NEGATIVE)
    if ufunc is np.subtract:
        return (
            UNIT if type(args[0]) in (int, float) and args[0] == 1 and span(args[1]) == UNIT else 0
        )
    if ufunc in (np.power, np.float_power, np.reciprocal) and span(args[0]):
        return NOT_NEGATIVE
    if ufunc in (np.maximum, np.logaddexp) and any(map(span, args)):
        return NOT_NEGATIVE
    return NOT_NEGATIVE if _is_square(f, args) else _SPANS.get(f.__name__, 0)


def _is_square(f: Elementwise, args: tuple[Any, ...]) -> bool:
    if f.ufunc is np.power:
        return type(args[1]) in (int, float) and args[1] == 2
    return f.ufunc is np.square or (f.ufunc is np.multiply and args[0] is args[1])


def _lifted(f: Call, source: Any, *keys: Any) -> Any:
    return f(*indexable(source, *keys))


def _dot(a: Any, b: Any) -> Any:
    """The product of two vectors, either of which may be a batch of them."""
    a, b = counted(a), counted(b)
    if b.ndim == 1:
        return a @ b
    return b @ a if a.ndim == 1 else np.sum(a * b, axis=-1)
