"""Makes tables, by calling a function on each combination of its arguments' cells."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import product, repeat
from math import prod
from operator import getitem
from typing import Any

import numpy as np

from ppl.compiler import values
from ppl.compiler.values import Failed, Form, Scope, Table, cell_key, places

Cell = Callable[..., Any]


class Guarded:
    """A base for functions of cells that take a `Failed` as they take any other cell."""


class Pick(Guarded):
    """The option that a first cell points to."""

    def __call__(self, choice: Any, *options: Any) -> Any:
        return choice if type(choice) is Failed else options[choice]


class Forms:
    """Keeps one form for all equal tables."""

    def __init__(self) -> None:
        self._forms: dict[Hashable, Form] = {}

    def form(self, dims: tuple[int, ...], results: Iterable[Any]) -> Form:
        """The form with these results, in C order."""
        known: dict[Hashable, int] = {}
        codes: list[int] = []
        cells: list[Any] = []
        for result in results:
            code = known.setdefault(cell_key(result), len(cells))
            if code == len(cells):
                cells.append(result)
            codes.append(code)
        key = (dims, tuple(codes), tuple(known))
        if key not in self._forms:
            self._forms[key] = Form(dims, key[1], tuple(cells))
        return self._forms[key]

    def tabulate(self, cell: Cell, args: Sequence[Any], scope: Scope) -> Form:
        """The form of a function of tables and plain cells, over all their variables."""
        tables = [arg for arg in args if type(arg) is Table]
        sizes = {v: n for t in tables for v, n in zip(t.scope, t.form.dims, strict=True)}
        dims = tuple(sizes.values())
        if type(cell) is Pick:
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
                done[row] = call(cell, list(map(getitem, options, row, strict=False)))
            results.append(done[row])
        return self.form(dims, results)

    def entries(self, table: Table) -> list[Any]:
        """The entries, in C order, of a table of plain cells over plates."""
        shape, form = values.shape_of(table), table.form
        ids = [column.tolist() for column in values.spread_ids(table)]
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


def call(cell: Cell, args: Sequence[Any]) -> Any:
    """A function of cells, unless one of them has failed."""
    for arg in args:
        if type(arg) is Failed and not isinstance(cell, Guarded):
            return arg
    return cell(*args)
