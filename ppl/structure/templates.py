"""Traces once the function that each turn of a loop gives to an `Apply` or a `Chain`.

Such functions share their code, and differ only in the data that they captured.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from operator import is_
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ppl.model.chain import Chain
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.operators import Op
from ppl.model.universe import serials
from ppl.model.values import kind_of, plain
from ppl.structure import replay
from ppl.structure.callables import agree, captured, is_library, tests_unseen
from ppl.structure.graph import Graph
from ppl.structure.patching import Rebound
from ppl.structure.stacking import Column, Unlike, constant, drawn, operation
from ppl.structure.tracing import Fork

CHECKED = 4  # turns on which a trace is checked, beside those with unusual data


class Template(NamedTuple):
    """The `column` of some members, the shared random models that it `uses`, and its `test`."""

    column: Column
    uses: list[Model[Any]]
    test: replay.Test


def template(members: Any, args: list[Column], graph: Graph) -> Template:
    """The array form of like Applies, or of like Chains to one distribution, from their arguments.

    `graph` draws the examples that the trace is checked on.
    """
    began, data = next(serials), _captured_data([member.f for member in members])
    if data and isinstance(members[0], Chain) and tests_unseen(members[0].f.__code__):
        raise Unlike  # Chains are checked on a few turns only
    given = [*args, *data.values()]
    inputs = [column.model if column.shared else _holder(column) for column in given]
    probe, root = _traced(members, inputs, data, graph)
    if isinstance(members[0], Chain) != (isinstance(root, Distribution) and root.serial > began):
        raise Unlike
    columns, parts = dict(zip(inputs, given, strict=True)), _parts(root, began)
    if not all(model in parts or column.model.fixed for model, column in columns.items()):
        raise Unlike  # an argument counts even if its value is ignored
    uses = []
    for model in (part for part in parts if part not in columns):
        is_new = model.serial > began and type(model) is not Constant
        found = _widened(model, len(members), columns, root) if is_new else Column(model, True)
        columns[model] = found
        if found.shared and not model.fixed and (not is_new or model.shape is None):
            uses.append(model)
    if not isinstance(members[0], Chain) and not _holds_in_each_turn(
        members, args, columns[root], graph
    ):
        raise Unlike
    return Template(columns[root], uses, partial(_holds, probe, root, given, len(members)))


def _holds_in_each_turn(members: Any, args: list[Column], result: Column, graph: Graph) -> bool:
    """Whether an array form gives what every member's own function does, in one world."""
    with np.errstate(all="ignore"):
        for world in replay.Examples(graph, 1).of([column.model for column in (result, *args)]):
            wanted, *given = map(partial(_rows, len(members)), (result, *args), world, strict=True)
            found = []
            for member, expected, *values in zip(members, wanted, *given, strict=True):
                try:
                    found.append(member.f(*values))
                except Exception:  # this world may be ruled out, or this turn inactive
                    found.append(expected)
            try:
                return agree(np.array(found, float), np.array(wanted, float))
            except TypeError, ValueError:
                return False
    return True


def _rows(count: int, column: Column, value: Any) -> list[Any]:
    if column.shared:
        return [value] * count
    return list(value) if column.shape else value.tolist()


def _holds(
    probe: Any, root: Model[Any], given: list[Column], count: int, graph: Graph, seen: replay.Values
) -> bool:
    """Whether a trace matches its function in one state, on the turns with extreme arguments."""
    for values in replay.Examples(graph, 1, seen).of([column.model for column in given]):
        pairs = list(zip(given, values, strict=True))
        for turn in replay.extremes([v for column, v in pairs if not column.shared], count):
            args = [v if column.shared else plain(v[turn]) for column, v in pairs]
            with suppress(Exception):  # a turn may be in an inactive branch
                if not replay.matches(graph, probe, root, args):
                    return False
    return True


def _traced(
    members: Any, inputs: list[Model[Any]], data: dict[int, Column], graph: Graph
) -> tuple[Model[Any], Model[Any]]:
    """Any one member and its stand-in. Its arguments and captured data are the `inputs`."""
    first, examples = members[0], []
    call = first.expand if isinstance(first, Chain) else first.f
    graph.functions.check(first, first.f, call, graph.examples.of(first.args))
    for turn, member in enumerate(_checked(members, list(data.values()))):
        if worlds := graph.examples.of(member.args):
            held = [captured(member.f)[at] for at in data]
            examples.append(worlds[turn % len(worlds)] + held)
    if graph.faults or not examples:
        raise Unlike
    probe = object.__new__(type(first))
    f = Rebound(first.f, tuple(data)) if data else first.f
    vars(probe).update(vars(first), args=tuple(inputs), f=f)
    if isinstance(found := graph.functions.tried(probe, examples), str):
        raise Unlike
    return probe, found


def _captured_data(functions: list[Any]) -> dict[int, Column]:
    """The columns of the captured values that differ, by their places in `captured`."""
    first = functions[0]
    if functions.count(first) == len(functions):
        return {}
    if set(map(type, functions)) != {FunctionType} or is_library(first.__module__):
        raise Unlike
    if not all(
        f.__code__ is first.__code__ and f.__globals__ is first.__globals__ for f in functions
    ):
        raise Unlike
    columns = enumerate(zip(*map(captured, functions), strict=True))
    return {at: _data(held) for at, held in columns if not all(map(partial(is_, held[0]), held))}


def _data(values: Sequence[Any]) -> Column:
    if not all(map(kind_of, values)):
        raise Unlike  # a list has other operators than an array
    return Column(constant(values))


def _holder(column: Column) -> Model[Any]:
    """What stands in the trace for a column's value in any one turn."""
    holder = object.__new__(Model)
    holder.shape, holder.kind = column.shape, column.model.kind
    return holder


def _checked(members: Any, data: list[Column]) -> list[Any]:
    turns = set(range(0, len(members), -(-len(members) // CHECKED)))
    if isinstance(members[0], Chain):  # an Apply is checked on every turn
        types = [tuple(map(type, captured(member.f))) for member in members] if data else []
        turns.update(map(types.index, set(types)))
    for column in data:
        cells = column.model.compute_value(None).reshape(len(members), -1)
        turns |= {cells.min(axis=1).argmin(), cells.max(axis=1).argmax()}
    return [members[turn] for turn in sorted(turns)]


def _parts(root: Model[Any], began: int) -> dict[Model[Any], None]:
    """The models of a trace, and the older ones that they use, causes first."""
    found, pending = {}, [root]
    while pending:
        if (model := pending.pop()) not in found:
            found[model] = model.serial
            pending += model.links() if model.serial > began else ()
    return dict.fromkeys(sorted(found, key=found.__getitem__))


def _widened(
    model: Model[Any], count: int, columns: dict[Model[Any], Column], root: Model[Any]
) -> Column:
    members, args = (model,) * count, [columns[link] for link in model.links()]
    if model is root and isinstance(model, Distribution):
        return drawn(members, args)
    if not isinstance(model, Op | Fork):
        raise Unlike
    return Column(model, True) if all(arg.shared for arg in args) else operation(members, args)
