"""Functions of values: composes tables while they stay small, and cuts them where they grow."""

import heapq
from collections.abc import Hashable, Sequence
from math import prod
from typing import Any

import numpy as np

from ppl.compiler import values
from ppl.compiler.forms import Cell, Forms, Guarded, Pick, call
from ppl.compiler.nodes import Node, Shape
from ppl.compiler.pinning import Pinning
from ppl.compiler.values import (
    POSTPONED,
    Branches,
    Failed,
    Form,
    Late,
    Scope,
    Table,
    Total,
    argument_key,
    cell_key,
    plates,
)

COMPOSED_CELLS = 1024  # a larger table takes its arguments through derived variables
LISTED_CELLS = 2**16  # values of a whole array that are listed for an exact answer
DOUBLING_CELLS = 2**12  # real values of a table of many variables; with more, they are pinned
MERGED_CELLS = 64  # a larger choice among values stays a choice
SHARED_CELLS = 4096  # unless its options share their variables, and it has at most so many
TABLE_CELLS = 4_000_000  # no table is larger
TABULATED_CELLS = 20_000_000  # nor are all the distinct tables together
SYMBOLIC_CELLS = 32  # variants of one operation on the tape; with more, its variables are pinned
DERIVED_NODES = 256  # values on the tape that one derived variable may choose among
SUMMED_TERMS = 1000  # of a sum that is a table; with more, its variables are pinned
SUMMED_PAIRS = 100_000  # the same for the combinations of two partial sums
BRANCH_DEPTH = 4

TOO_LARGE = f"needs a table of more than {TABLE_CELLS:,} cells"


class Algebra(Forms, Pinning):
    """Applies functions of cells to values of every kind."""

    def __init__(self, exact: bool = False) -> None:
        """For an `exact` answer, which a pinned variable rules out, tables may be larger."""
        self.exact = exact
        Forms.__init__(self)
        Pinning.__init__(self)
        self._results: dict[Hashable, tuple[Form, Sequence[Any]]] = {}
        self._derived: dict[Any, Any] = {}
        self._work = 0
        self._forced: dict[Any, Any] = {}

    # Tables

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
        signature: list[Any] = [key]  # by which the result is remembered
        size = 1
        for arg in args:
            kind = type(arg)
            if kind is Table:
                signature.append(arg.form)
                if not scope or (len(arg.scope) == 1 and arg.scope[0] not in scope):
                    scope += arg.scope
                    size *= len(arg.form.codes)
                else:
                    new = [v for v in arg.scope if v not in scope]
                    scope += tuple(new)
                    signature.append((Table, *map(scope.index, arg.scope)))
                    size *= prod([arg.form.dims[arg.scope.index(v)] for v in new])
            elif kind is Branches:
                return self._apply_within(key, cell, args, most, cut, arg)
            elif kind is Total or kind is Late:
                return self.apply(key, cell, list(map(self.definite, args)), most, cut)
            else:
                signature.append(argument_key(arg))
        if not scope:
            return call(cell, args)
        if size > TABLE_CELLS and not cut:
            raise self.refuse(TOO_LARGE)
        if cut and (size > COMPOSED_CELLS or (most and size > most)):
            smaller = self._reduced(args, size, most)
            if smaller is not None:
                return self.apply(key, cell, smaller, most)
        found = self._results.get(known := tuple(signature))
        if found is None:
            self._work += size
            if self._work > TABULATED_CELLS:
                raise self.refuse(f"is part of tables with more than {TABULATED_CELLS:,} cells")
            found = self._results[known] = self.tabulate(cell, args, scope), args
        form = found[0]
        table = Table(scope, form)
        if len(form.cells) == 1 and (not plates(table) or _fills(form.cells[0], table)):
            return form.cells[0]
        return table

    def _reduced(self, args: Sequence[Any], size: int, most: int) -> list[Any] | None:
        """Equal arguments with a smaller joint table, or None if these are the best."""
        tables = [arg for arg in args if type(arg) is Table]
        counts = [len(table.form.cells) for table in tables]
        on_tape = most and any(map(values.varies, args))
        if on_tape and min(size, prod(counts)) > max(most, *counts):
            return [self.collapse(arg) for arg in args]
        if size <= COMPOSED_CELLS:
            return None
        if most and len(tables) > 1 and not self.exact and any(map(_doubles, tables)):
            return [self.collapse(arg) for arg in args]
        widest = max(tables, key=lambda t: len(t.form.codes) / len(t.form.cells))
        if len(widest.form.codes) > len(widest.form.cells) and size > len(widest.form.codes):
            cut = self.collapse(widest) if plates(widest) else self.derive(widest)
            return [cut if arg is widest else arg for arg in args]
        if size > TABLE_CELLS:
            raise self.refuse(TOO_LARGE)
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
        """A sum as a table, or if that would be too large, as a node."""
        counts = [prod(values.shape_of(part)) if plates(part) else 1 for part in parts]
        total = self._add_tables(parts) if sum(counts) <= SUMMED_TERMS else None
        if total is None:
            totals = [self.nodes.total(self.nodes.of(self.collapse(part))) for part in parts]
            return self.nodes.total(self.nodes.stack(totals))
        return total

    def _add_tables(self, parts: list[Any]) -> Any:
        terms = [0]
        for part in parts:
            if plates(part) and not part.form.symbolic:
                terms += self.entries(part)
            else:
                terms.append(self.apply("total", self.total, [self.whole(part)]))
        return self.fold("add", self.add, terms)

    def fold(self, key: Hashable, pair: Cell, terms: list[Any]) -> Any:
        """Terms put together by `pair`, or None if the tables would be too large.

        Those with the fewest values come first, which keeps the partial results small.
        """
        heap = [(len(values.cells(term)), k, term) for k, term in enumerate(terms)]
        heapq.heapify(heap)
        for k in range(len(terms), 2 * len(terms) - 1):
            (m, _, a), (n, _, b) = heapq.heappop(heap), heapq.heappop(heap)
            if m * n > SUMMED_PAIRS:
                return None
            total = self.apply(key, pair, [a, b], SYMBOLIC_CELLS)
            count = len(values.cells(total))
            if heap and m * n * count > TABLE_CELLS:
                return None
            heapq.heappush(heap, (count, k, total))
        return heap[0][2]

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
                return self.apply("pick", Pick(), [choice, *options], cut=False)
            if (narrowed := self._narrowed(options, len(choice.form.codes))) is not None:
                return self.apply("pick", Pick(), [choice, *narrowed], cut=False)
        if choice.form.failed:
            failed = [cell for cell in choice.form.cells if type(cell) is Failed]
            extra = {cell: len(options) + k for k, cell in enumerate(failed)}
            cells = [extra.get(cell, cell) for cell in choice.form.cells]
            form = self.form(choice.form.dims, [cells[code] for code in choice.form.codes])
            choice, options = Table(choice.scope, form), [*options, *failed]
        return Branches(choice, [self._shallow(option) for option in options])

    def _narrowed(self, options: list[Any], choices: int) -> list[Any] | None:
        """Options that mostly share their variables, as a counter's do, over one new variable.

        None for other options, and if they would still make a large table with the `choices`.
        """
        tables = [option for option in options if type(option) is Table]
        sizes = {v: n for t in tables for v, n in zip(t.scope, t.form.dims, strict=True)}
        size = prod(sizes.values())
        alike = len(tables) > 1 and all(4 * len(t.form.codes) >= size for t in tables)
        if not alike or size > SHARED_CELLS:
            return None
        if size == prod(len(table.form.codes) for table in tables):
            return None
        columns = [map(t.form.codes.__getitem__, values.places(t, sizes)) for t in tables]
        joint = self.form(tuple(sizes.values()), zip(*columns, strict=True))
        if len(joint.cells) * choices > SHARED_CELLS:
            return None
        if len(joint.cells) in (1, size):
            return options
        scope, dims = self.derive(Table(tuple(sizes), joint)).scope, (len(joint.cells),)
        cut = {
            table: Table(scope, self.form(dims, map(table.form.cells.__getitem__, codes)))
            for table, codes in zip(tables, zip(*joint.cells, strict=True), strict=True)
        }
        return [cut[option] if type(option) is Table else option for option in options]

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
            self.variables.definitions[result.scope[0]] = definition
        return result

    def tabled(self, value: Any) -> Any:
        """The same value, with no branches."""
        value = self.definite(value)
        return self.derive(value) if type(value) is Branches else value

    def whole(self, value: Any) -> Any:
        """The same value with no plates, for a function that does not work entry by entry."""
        value = self.definite(value)
        if not any(map(plates, values.leaves(value))):
            return value
        if type(value) is Table and not value.form.symbolic:
            shape = values.shape_of(value)
            most = LISTED_CELLS if self.exact else COMPOSED_CELLS
            if prod(shape) * np.log2(len(value.form.codes)) <= np.log2(most):
                return self.apply(shape, lambda *v: np.reshape(v, shape), self.entries(value))
        return self.collapse(value)


class _Coder(Guarded):
    def __init__(self, codes: dict[Hashable, int]) -> None:
        self.codes = codes

    def __call__(self, cell: Any) -> int:
        return self.codes[cell_key(cell)]


def _doubles(table: Table) -> bool:
    """Whether each further variable is likely to double a table that is large already."""
    cells = table.form.cells
    many = len(cells) > DOUBLING_CELLS and 4 ** len(table.scope) >= len(cells)
    return many and set(map(type, cells)) == {float}


def _fills(cell: Any, table: Table) -> bool:
    return values.shape_of(cell) == values.shape_of(table)
