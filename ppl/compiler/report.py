"""Plans how the reported models are read from a program's draws."""

from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import reading, values
from ppl.compiler.context import Context
from ppl.compiler.nodes import Node, Shape
from ppl.compiler.operations import is_sequence
from ppl.compiler.program import Failure, Lookup
from ppl.compiler.reading import Reader
from ppl.compiler.values import (
    POSTPONED,
    Branches,
    Failed,
    Form,
    Late,
    Plate,
    Table,
    Total,
    scope_of,
)
from ppl.model.core import Model
from ppl.model.functions import stack
from ppl.model.values import SCALARS, kind_of, same, value_key
from ppl.structure.draws import Column
from ppl.structure.tables import Domain

STATES, OUTPUTS = 0, 1  # the first two blocks

Ints = NDArray[np.int64]


class Report:
    """The steps that read some values. `needs` lists the variables, and `outputs` the nodes."""

    def __init__(self, context: Context, wanted: list[Any]) -> None:
        self.context, self.algebra = context, context.algebra
        self.reader = Reader()
        self.outputs: list[Node] = []
        self._size = 0
        self._steps: dict[Any, int] = {}
        self._widths: dict[Any, int] = {}
        self._places: Ints = np.zeros(0, np.int64)
        self._derived: list[int] = []
        self.needs = self._variables(wanted)

    def _variables(self, wanted: list[Any]) -> Ints:
        singles: list[Any] = []
        pending, seen = list(wanted), set()
        while pending:
            value = pending.pop()
            if type(value) is Table:
                singles += value.scope
            elif type(value) is Branches:
                singles += scope_of(value)
            elif type(value) in POSTPONED and value not in seen:
                seen.add(value)
                pending += value.parts if type(value) is Total else value.args
        arrays = [v.ids.ravel() for v in singles if type(v) is Plate]
        return np.concatenate([np.array([v for v in singles if type(v) is int], np.int64), *arrays])

    def place(self, available: NDArray[np.bool_], columns: Ints, width: int) -> Ints:
        """Lay out the states: `width` integer inputs, then the variables to watch, returned here.

        Each variable is `available` from a factor graph, has one of `columns`, or is derived.
        """
        definitions = self.algebra.variables.definitions
        needed = np.zeros(len(available), bool)
        needed[self.needs] = True
        derived = self.algebra.derivations(
            np.flatnonzero(needed & ~available).tolist(),
            self.context.weights.tied if available.any() else (),
        )
        needed[self._variables([definitions[v] for v in derived])] = True
        watched = np.flatnonzero(needed & available)
        self._places = columns.copy()
        self._places[watched] = width + np.arange(len(watched))
        self._places[derived] = width + len(watched) + np.arange(len(derived))
        self._derived = derived
        return watched

    def beside(self) -> Report:
        """A report with no steps yet but those of the derived variables, for the same states."""
        other = Report(self.context, [])
        other._places, other._derived = self._places, self._derived
        other._derive()
        return other

    def _derive(self) -> None:
        for variable in self._derived:
            step = self._add(
                reading.Add((self.step(self.algebra.variables.definitions[variable]),))
            )
            self.reader.derived[step] = int(self._places[variable])

    # Steps

    def _add(self, step: reading.Step) -> int:
        self.reader.steps.append(step)
        return len(self.reader.steps) - 1

    def step(self, root: Any) -> int:
        """The step whose result is a value."""
        if type(root) not in values.UNKNOWN:
            numeric = kind_of(root) is not None
            return self._add(reading.Known(np.asarray(root) if numeric else root, numeric))
        pending = [root]
        while pending:
            value = pending[-1]
            args = (
                value.args if type(value) is Late else value.parts if type(value) is Total else ()
            )
            if waiting := [a for a in args if type(a) in POSTPONED and a not in self._steps]:
                pending += waiting
            elif pending.pop() not in self._steps:
                self._steps[value] = self._add(self._step(value))
        return self._steps[root]

    def _step(self, value: Any) -> reading.Step:
        if type(value) is Node:
            return reading.Output(self._output(value), value.shape)
        if type(value) is Total:
            return reading.Add(tuple(map(self.step, value.parts)))
        if type(value) is Late:
            args = value.model.args if len(value.model.args) == len(value.args) else ()
            kinds = [self.context.kinds[arg] for arg in args] or [None] * len(value.args)
            return reading.Call(
                value.function, tuple(map(self.step, value.args)), tuple(kinds), value.model
            )
        if type(value) is Branches:
            return self._choose(self.step(value.choice), value.options, value)
        form = value.form
        ids = np.broadcast_arrays(*[getattr(v, "ids", v) for v in value.scope])
        columns = tuple(self._places[i] for i in ids)
        if len({*map(type, form.cells)}) == 1 and type(form.cells[0]) in (bool, int, float):
            return reading.LookUp(np.array(form.cells)[form.array()], columns)
        return self._choose(self._add(reading.LookUp(form.array(), columns)), form.cells, value)

    def _choose(self, choice: int, options: Any, value: Any) -> reading.Step:
        shape = numeric_shape(value)
        steps = [
            self.step(np.nan if type(o) is Failed and shape is not None else o) for o in options
        ]
        return reading.Choose(choice, tuple(steps), shape)

    def _output(self, node: Node) -> int:
        self.outputs.append(node)
        self._size += prod(node.shape)
        return self._size - prod(node.shape)

    # Columns

    def columns(self, found: dict[Model[Any], Any]) -> dict[Model[Any], Column]:
        """Where the models with these values will lie. A finite model's value is its code."""
        graph, reader = self.context.graph, self.reader
        columns: dict[Model[Any], Column] = {}
        for model, value in found.items():
            if type(value) is Node and graph.domains[model] is None:
                columns[model] = Column(
                    OUTPUTS, self._output(value), value.shape, None, self._kind(model)
                )
                reader.outputs.append((model, self._size))
        self._derive()
        groups: dict[Form, list[Model[Any]]] = {}
        for model, value in found.items():
            if model in columns:
                continue
            domain = graph.domains[model]
            if domain is not None and type(value) is Table and not value.form.symbolic:
                groups.setdefault(value.form, []).append(model)
            elif domain is not None:
                columns[model] = Column(
                    *self._store(_code_type(domain), self.step(value), 1), (), domain
                )
            else:
                columns[model] = self._column(model, value)
        for form, models in groups.items():
            self._group(form, models, found, columns)
        for table in self.context.weights.failures:
            for failed in failures_of(table, self._places):
                reader.failures.append(
                    (self._add(reading.LookUp(failed.cells, failed.scope)), failed.error)
                )
        return {model: columns[model] for model in found}

    def _kind(self, model: Model[Any]) -> str | None:
        kind = self.context.graph.source(model).kind
        return None if kind == "real" else kind

    def _group(self, form: Form, models: list[Model[Any]], found: Any, columns: Any) -> None:
        """Models whose codes come from one table."""
        domains = self.context.graph.domains
        places = self._places[np.array([found[model].scope for model in models])]
        table = np.array(form.cells)[form.array()]
        if table.ndim == 1 and np.array_equal(table, np.arange(len(table))):
            block, starts, self.reader.shows_states = STATES, places[:, 0].tolist(), True
        else:
            dtype = np.min_scalar_type(table.max()).type
            step = self._add(reading.LookUp(table.astype(dtype), tuple(places.T)))
            block, start = self._store(dtype, step, len(models))
            starts = range(start, start + len(models))
        for model, start in zip(models, starts, strict=True):
            columns[model] = Column(block, start, (), domains[model])

    def _column(self, model: Model[Any], value: Any) -> Column:
        if values.plates(value) and all(type(c) in SCALARS for c in value.form.cells):
            cells, whole = (
                self.context.graph.shared.domain(value.form.cells),
                values.shape_of(value),
            )
            step = self.step(self.context.coded(value, cells))
            return Column(*self._store(_code_type(cells), step, prod(whole)), whole, cells)
        source = self.context.graph.source(model)
        shape: Shape | None = source.shape if source.kind else None
        kind = self._kind(model)
        if type(value) is not Late:
            shape = numeric_shape(value)
        elif value.array:
            shape, kind = value.array
        if shape is None:
            return Column(*self._store(object, self.step(value), 1))
        if type(value) not in POSTPONED and not values.varies(value):
            kinds = set(map(kind_of, values.cells(value)))
            kind = None if "real" in kinds else "int" if "int" in kinds else "bool"
        return Column(*self._store(float, self.step(value), prod(shape)), shape, None, kind)

    def _store(self, dtype: Any, step: int, width: int) -> tuple[int, int]:
        """Put a step's result in the block of a type. The block, and where in it."""
        if dtype not in self._widths:
            self.reader.blocks.append((dtype, []))
        start = self._widths.setdefault(dtype, 0)
        self._widths[dtype] += width
        block = list(self._widths).index(dtype)
        self.reader.blocks[block][1].append(step)
        return OUTPUTS + 1 + block, start


def reported(context: Context, model: Model[Any], by_entry: bool) -> Any:
    """What is read for a model: its value, or for a finite one its code.

    If the answer is `by_entry`, a list of numbers too long for one table counts as an array.
    """
    value, domain = context.values[model], context.graph.domains[model]
    context.nodes.owner = model
    if domain is None and by_entry and (kind := _kind_of_items(value)):
        return Late(
            stack, value.args, model, array=((len(value.args),), None if kind == "real" else kind)
        )
    if domain is None:
        return value
    if type(value) in POSTPONED:
        return Late(partial(_position, domain, context.graph.shared.codes(domain)), [value], model)
    return context.coded(value, domain)


def _kind_of_items(value: Any) -> str | None:
    """The one kind of the items of a sequence, if each is a number or a table of them."""
    if not is_sequence(value) or any(map(values.plates, value.args)):
        return None
    types = {type(cell) for item in value.args for cell in values.cells(item)}
    return kind_of(types.pop()()) if len(types) == 1 and types <= {bool, int, float} else None


def _position(domain: Domain, codes: dict[Any, int], value: Any) -> Any:
    if type(value) is Failed:
        return value
    code = codes.get(value_key(value))
    return [same(value, known) for known in domain].index(True) if code is None else code


def _code_type(domain: Domain) -> Any:
    return np.min_scalar_type(len(domain)).type


def numeric_shape(value: Any) -> Shape | None:
    """The one shape of all of a value's cells, if they are numeric."""
    if type(value) is Total:
        return ()
    shapes = set()
    for leaf in values.leaves(value):
        cells = [cell for cell in values.cells(leaf) if type(cell) is not Failed]
        if not all(type(cell) is Node or kind_of(cell) for cell in cells):
            return None
        shapes |= (
            {values.shape_of(leaf)} if values.plates(leaf) else set(map(values.shape_of, cells))
        )
    return shapes.pop() if len(shapes) == 1 else None


def failures_of(table: Table, numbers: Ints) -> list[Failure]:
    """The errors in a table, over variables that are renumbered."""
    scope, codes = tuple(numbers[list(table.scope)].tolist()), table.form.array()
    cells = enumerate(table.form.cells)
    return [Failure(scope, codes == k, cell.error) for k, cell in cells if type(cell) is Failed]


def entries_of(context: Context, model: Model[Any]) -> tuple[list[Any], list[Any]]:
    """The tables that a finite model's value is made of, and that of each of its entries."""
    if context.graph.domains[model] is None and _kind_of_items(context.values[model]):
        items = list(map(context.algebra.tabled, context.values[model].args))
        return items, items
    value = context.algebra.tabled(context.values[model])
    if values.varies(value):
        raise context.algebra.refuse("is not a table of few finite values", model)
    return [value], context.algebra.entries(value) if values.plates(value) else [value]


def lookup_of(context: Context, value: Any, domain: Domain | None, numbers: Ints) -> Lookup:
    """A table of plain cells, or a plain value, in the form that exact inference reads."""
    cells = values.cells(value)
    domain = domain or context.graph.shared.domain(c for c in cells if type(c) is not Failed)
    codes = np.array([-1 if type(c) is Failed else context.code(c, domain) for c in cells])
    if type(value) is not Table:
        return Lookup((), codes.reshape(()), domain)
    return Lookup(tuple(numbers[list(value.scope)].tolist()), codes[value.form.array()], domain)
