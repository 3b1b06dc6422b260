"""Functions of values: composes tables while they stay small, and cuts them where they grow."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import product, repeat
from math import prod
from operator import getitem
from typing import Any

import numpy as np

from ppl.compiler import values
from ppl.compiler.nodes import Node, Nodes, Shape
from ppl.compiler.values import (
    POSTPONED,
    Branches,
    Failed,
    Form,
    Late,
    Plate,
    Scope,
    Table,
    Total,
    argument_key,
    cell_key,
    places,
    plates,
)
from ppl.compiler.variables import Variables
from ppl.errors import Unsupported
from ppl.model.values import kind_of

COMPOSED_CELLS = 1024  # a larger table takes its arguments through derived variables
MERGED_CELLS = 64  # a larger choice among values stays a choice
TABLE_CELLS = 4_000_000  # no table is larger
SYMBOLIC_CELLS = 32  # variants of one operation on the tape; with more, its variables are pinned
DERIVED_NODES = 256  # values on the tape that one derived variable may choose among
SUMMED_ENTRIES = 100  # the variables of a longer array are pinned if its sum is needed
BRANCH_DEPTH = 4

_TOO_LARGE = f"needs a table of more than {TABLE_CELLS:,} cells"

Cell = Callable[..., Any]


class Algebra:
    """Applies functions of cells to values of every kind."""

    def __init__(self) -> None:
        self.nodes = Nodes()
        self.variables = Variables(self.nodes)
        self._forms: dict[Hashable, Form] = {}
        self._results: dict[Hashable, tuple[Form, Sequence[Any]]] = {}
        self._derived: dict[Any, Any] = {}
        self._forced: dict[Any, Any] = {}
        self._states: dict[int, Node] = {}

    def refuse(self, why: str, model: Any = None) -> Unsupported:
        """The error for a model, by default the one at hand, that cannot be lowered."""
        return Unsupported(f"{(self.nodes.owner if model is None else model).label} {why}.")

    # Tables

    def form(self, dims: tuple[int, ...], results: Iterable[Any]) -> Form:
        """The form with these results, in C order."""
        known: dict[Hashable, int] = {}
        codes, cells = [], []
        for result in results:
            code = known.setdefault(cell_key(result), len(cells))
            if code == len(cells):
                cells.append(result)
            codes.append(code)
        key = (dims, tuple(codes), tuple(known))
        if key not in self._forms:
            self._forms[key] = Form(dims, key[1], tuple(cells))
        return self._forms[key]

    def variable(self, form: Form, shape: Shape = ()) -> Any:
        """The value of a new variable, or of an array of them, whose states are a form's cells."""
        if shape:
            return Table((self.variables.new_plate(form.dims[0], shape),), form)
        if len(form.cells) == 1:
            return form.cells[0]
        return Table((self.variables.new(form.dims[0]),), form)

    def apply(
        self, key: Hashable, cell: Cell, args: Sequence[Any], most: int = 0, cut: bool = True
    ) -> Any:
        """`cell` of the cells of `args`. `key` names the function, so that results are shared.

        `most` limits the combinations for a function that puts work on the tape. Unless it may
        `cut`, the arguments' own variables are kept however large the table is.
        """
        scope: Scope = ()
        signature: list[Any] = [key]
        size = 1
        for arg in args:
            kind = type(arg)
            if kind is Table:
                new = [v for v in arg.scope if v not in scope] if scope else arg.scope
                scope += tuple(new)
                signature.append(arg.form)
                if len(new) == len(arg.scope):
                    size *= len(arg.form.codes)
                else:
                    signature.append(tuple(map(scope.index, arg.scope)))
                    size *= prod([arg.form.dims[arg.scope.index(v)] for v in new])
            elif kind is Branches:
                return self._apply_within(key, cell, args, most, cut, arg)
            elif kind is Total or kind is Late:
                return self.apply(key, cell, list(map(self.definite, args)), most, cut)
            else:
                signature.append(arg)
        if not scope:
            return _call(cell, args)
        if size > TABLE_CELLS and not cut:
            raise self.refuse(_TOO_LARGE)
        if cut and (size > COMPOSED_CELLS or (most and size > most)):
            smaller = self._reduced(args, size, most)
            if smaller is not None:
                return self.apply(key, cell, smaller, most)
        known = tuple([s if type(s) is Form else argument_key(s) for s in signature[1:]])
        found = self._results.get((key, known))
        if found is None:
            found = self._results[key, known] = self._tabulate(cell, args, scope), args
        form = found[0]
        table = Table(scope, form)
        if len(form.cells) == 1 and (not plates(table) or _fills(form.cells[0], table)):
            return form.cells[0]
        return table

    def _tabulate(self, cell: Cell, args: Sequence[Any], scope: Scope) -> Form:
        tables = [arg for arg in args if type(arg) is Table]
        sizes = {v: n for t in tables for v, n in zip(t.scope, t.form.dims, strict=True)}
        dims = tuple(sizes.values())
        if type(cell) is _Pick:
            return self.form(dims, _picked(args[0], args[1:], sizes))
        rows: Iterable[tuple[int, ...]]
        if sum(len(t.scope) for t in tables) == len(scope):
            rows = product(*[arg.form.codes if type(arg) is Table else (0,) for arg in args])
        else:
            columns = [
                map(arg.form.codes.__getitem__, places(arg, sizes))
                if type(arg) is Table
                else repeat(0)
                for arg in args
            ]
            rows = zip(*columns, strict=False)
        options = [arg.form.cells if type(arg) is Table else (arg,) for arg in args]
        done: dict[tuple[int, ...], Any] = {}
        results = []
        for row in rows:
            if row not in done:
                done[row] = _call(cell, list(map(getitem, options, row)))
            results.append(done[row])
        return self.form(dims, results)

    def _reduced(self, args: Sequence[Any], size: int, most: int) -> list[Any] | None:
        """Equal arguments with a smaller joint table, or None if these are the best."""
        tables = [arg for arg in args if type(arg) is Table]
        counts = [len(table.form.cells) for table in tables]
        on_tape = most and any(map(values.varies, args))
        if on_tape and min(size, prod(counts)) > max(most, *counts):
            return [self.collapse(arg) for arg in args]
        if size <= COMPOSED_CELLS:
            return None
        widest = max(tables, key=lambda t: len(t.form.codes) / len(t.form.cells))
        if len(widest.form.codes) > len(widest.form.cells) and size > len(widest.form.codes):
            cut = self.collapse(widest) if plates(widest) else self.derive(widest)
            return [cut if arg is widest else arg for arg in args]
        if size > TABLE_CELLS:
            raise self.refuse(_TOO_LARGE)
        return None

    def definite(self, value: Any) -> Any:
        """A value that functions of cells apply to."""
        if type(value) not in POSTPONED:
            return value
        owner, pending = self.nodes.owner, [value]
        while pending:
            top = pending[-1]
            args = top.parts if type(top) is Total else top.args
            waiting = [a for a in args if type(a) in POSTPONED and a not in self._forced]
            pending += waiting
            if waiting or pending.pop() in self._forced:
                continue
            args = [self._forced[a] if type(a) in POSTPONED else a for a in args]
            if type(top) is Total:
                self._forced[top] = self._add_up(args)
            elif top.force is None:
                raise self.refuse("has a function that cannot be compiled", top.model)
            else:
                self.nodes.owner = top.model
                self._forced[top] = top.force(args)
        self.nodes.owner = owner
        return self._forced[value]

    def _add_up(self, parts: list[Any]) -> Any:
        total: Any = 0
        for part in parts:
            few = plates(part) and prod(values.shape_of(part)) <= SUMMED_ENTRIES
            if few and not part.form.symbolic:
                entries = self.entries(part)
            else:
                entries = [self.apply("total", self.total, [self.whole(part)])]
            for entry in entries:
                total = self.apply("add", self.add, [total, entry], SYMBOLIC_CELLS)
        return total

    def total(self, cell: Any) -> Any:
        """The sum of a cell's entries."""
        return self.nodes.total(cell) if type(cell) is Node else np.sum(cell).item()

    def add(self, a: Any, b: Any) -> Any:
        """The sum of two cells."""
        return self.nodes.call(np.add, (a, b)) if Node in (type(a), type(b)) else a + b

    # Choices

    def choose(self, choice: Any, options: Sequence[Any], merged: int = 0) -> Any:
        """The option that `choice`, a whole number or a table of them, points to.

        The result is one table if that has few cells, or at most `merged`.
        """
        if type(choice) is Branches:
            choice = self.derive(choice)
        if type(choice) is not Table:
            return choice if type(choice) is Failed else options[choice]
        options = [self.definite(option) for option in options]
        sizes = dict(zip(choice.scope, choice.form.dims, strict=True))
        for option in options:
            if type(option) is Branches or plates(option):
                break
            if type(option) is Table:
                sizes.update(zip(option.scope, option.form.dims, strict=True))
        else:
            if prod(sizes.values()) <= max(merged, MERGED_CELLS, len(choice.form.codes)):
                return self.apply("pick", _Pick(), [choice, *options], cut=False)
        if choice.form.failed:
            failed = [cell for cell in choice.form.cells if type(cell) is Failed]
            extra = {cell: len(options) + k for k, cell in enumerate(failed)}
            cells = [extra.get(cell, cell) for cell in choice.form.cells]
            form = self.form(choice.form.dims, [cells[code] for code in choice.form.codes])
            choice, options = Table(choice.scope, form), [*options, *failed]
        return Branches(choice, [self._shallow(option) for option in options])

    def _shallow(self, value: Any) -> Any:
        deep = type(value) is Branches and value.depth >= BRANCH_DEPTH
        return self.derive(value) if deep else value

    def _apply_within(
        self, key: Hashable, cell: Cell, args: Sequence[Any], most: int, cut: bool, outer: Branches
    ) -> Any:
        """Apply a function within each of the branches of one argument."""
        rows = [
            [self.derive(arg)] * len(outer.options)
            if type(arg) is Branches and arg.choice is not outer.choice
            else arg.options
            if type(arg) is Branches
            else [arg] * len(outer.options)
            for arg in args
        ]
        results = [self.apply(key, cell, row, most, cut) for row in zip(*rows, strict=True)]
        return self.choose(outer.choice, results)

    def derive(self, value: Any, cells: Sequence[Any] | None = None) -> Any:
        """The same value, as a table of one new variable.

        A value that the tape computes needs `cells`: the whole numbers from 0 that it stands for.
        """
        if value not in self._derived:
            self._derived[value] = self._derive(value, cells)
        return self._derived[value]

    def _derive(self, value: Any, cells: Sequence[Any] | None) -> Any:
        definition = value
        if cells is None:
            cells = list({cell_key(c): c for c in values.cells(value)}.values())
            wide = len(cells) > DERIVED_NODES and values.varies(value)
            if wide or any(map(plates, values.leaves(value))):
                return self.collapse(value)
            codes = {cell_key(c): code for code, c in enumerate(cells)}
            definition = self.apply(("code", *codes), _Coder(codes), [value])
        result = self.variable(self.form((len(cells),), cells))
        if type(result) is Table:
            self.variables.definitions[result.scope[0]] = definition  # type: ignore[index]
        return result

    def tabled(self, value: Any) -> Any:
        """The same value, with no branches."""
        value = self.definite(value)
        return self.derive(value) if type(value) is Branches else value

    # Plates

    def entries(self, table: Table) -> list[Any]:
        """The entries, in C order, of a table of plain cells over plates."""
        shape, form = values.shape_of(table), table.form
        ids = [np.broadcast_to(getattr(v, "ids", v), shape).ravel().tolist() for v in table.scope]
        if any(np.ndim(cell) for cell in form.cells):
            spread = [np.broadcast_to(cell, shape).ravel().tolist() for cell in form.cells]
            rows = zip(*spread, strict=True)
            forms = [self.form(form.dims, [row[code] for code in form.codes]) for row in rows]
        else:
            forms = [form] * prod(shape)
        return [self.table(s, f) for s, f in zip(zip(*ids, strict=True), forms, strict=True)]

    def table(self, scope: Scope, form: Form) -> Any:
        """A table from a scope in which a variable may stand more than once."""
        if len(set(scope)) == len(scope):
            return Table(scope, form)
        distinct = tuple(dict.fromkeys(scope))
        codes = np.einsum(form.array(), list(map(distinct.index, scope)), range(len(distinct)))
        return Table(distinct, self.form(codes.shape, [form.cells[c] for c in codes.flat]))

    def whole(self, value: Any) -> Any:
        """The same value with no plates, for a function that does not work entry by entry."""
        value = self.definite(value)
        if not any(map(plates, values.leaves(value))):
            return value
        if type(value) is Table and not value.form.symbolic:
            shape = values.shape_of(value)
            if prod(shape) * np.log2(len(value.form.codes)) <= np.log2(COMPOSED_CELLS):
                return self.apply(shape, lambda *v: np.reshape(v, shape), self.entries(value))
        return self.collapse(value)

    # Pinning

    def collapse(self, value: Any) -> Any:
        """The same value as a node, for which its variables become inputs of the tape."""
        if type(value) is Branches:
            return self.select(self.collapse(value.choice), list(map(self.collapse, value.options)))
        if type(value) is not Table:
            return value
        nodes, form = self.nodes, value.form
        if not all(type(cell) is Node or kind_of(cell) for cell in form.cells):
            raise self.refuse("needs too many combinations of values that are not all numbers")
        index = self.state(value.scope[0])
        for variable, size in zip(value.scope[1:], form.dims[1:], strict=True):
            index = nodes.call(_place, (index, size, self.state(variable)))
        if not form.symbolic and not any(map(np.ndim, form.cells)):
            spread = np.array(form.cells, float)[list(form.codes)]
            same = np.array_equal(spread, np.arange(len(spread)))
            return index if same else nodes.take(spread, index)
        return self.select(nodes.take(np.array(form.codes), index), form.cells)

    def select(self, code: Node, options: Sequence[Any]) -> Node:
        """The option that a node points to, by entry."""
        nodes = self.nodes
        if len(options) > 2 and not (code.shape and any(nodes.of(o).shape for o in options)):
            return nodes.take(nodes.stack(options), code)
        result = nodes.of(options[0])
        for k, option in enumerate(options[1:], start=1):
            result = nodes.call(_replace, (result, code, k, option))
        return nodes.broadcast(result, np.broadcast_shapes(result.shape, code.shape))

    def state(self, variable: int | Plate) -> Node:
        """A variable's state on the tape."""
        definitions = self.variables.definitions
        if isinstance(variable, Plate) or variable not in definitions:
            return self.variables.pin(variable)
        for derived in self.derivations([variable], self._states):
            self._states[derived] = self.nodes.of(self.collapse(definitions[derived]))
        return self._states[variable]

    def derivations(self, variables: Iterable[int], known: Any = ()) -> list[int]:
        """The derived ones among some variables and among those that define them, in order."""
        definitions, found = self.variables.definitions, set()
        pending = list(variables)
        while pending:
            variable = pending.pop()
            if variable in definitions and variable not in found and variable not in known:
                found.add(variable)
                pending += [v for v in scope_of(definitions[variable]) if isinstance(v, int)]
        return sorted(found)


def scope_of(value: Any) -> list[int | Plate]:
    """The variables that a value depends on, perhaps with repeats."""
    if type(value) is Branches:
        return [v for part in (value.choice, *value.options) for v in scope_of(part)]
    return list(value.scope) if type(value) is Table else []


class Guarded:
    """A base for functions of cells that take a `Failed` as they take any other cell."""


class _Pick(Guarded):
    def __call__(self, choice: Any, *options: Any) -> Any:
        return choice if type(choice) is Failed else options[choice]


class _Coder(Guarded):
    def __init__(self, codes: dict[Hashable, int]) -> None:
        self.codes = codes

    def __call__(self, cell: Any) -> int:
        return self.codes[cell_key(cell)]


def _picked(choice: Table, options: Sequence[Any], sizes: dict[Any, int]) -> Iterator[Any]:
    """The chosen option's cell for each combination, without a look at the other options."""
    found: dict[Scope, list[int]] = {}
    for row, place in enumerate(places(choice, sizes)):
        k = choice.form.cells[choice.form.codes[place]]
        option = k if type(k) is Failed else options[k]
        if type(option) is Table:
            if option.scope not in found:
                found[option.scope] = places(option, sizes)
            option = option.form.cells[option.form.codes[found[option.scope][row]]]
        yield option


def _call(cell: Cell, args: Sequence[Any]) -> Any:
    for arg in args:
        if type(arg) is Failed and not isinstance(cell, Guarded):
            return arg
    return cell(*args)


def _place(index: Any, size: Any, state: Any) -> Any:
    return index * size + state


def _replace(value: Any, code: Any, k: Any, option: Any) -> Any:
    return np.where(code == k, option, value)


def _fills(cell: Any, table: Table) -> bool:
    return values.shape_of(cell) == values.shape_of(table)
