"""Lays factors out in the flat arrays of a factor graph."""

from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import values
from ppl.compiler.algebra import Algebra
from ppl.compiler.batching import Evaluation, take_entries
from ppl.compiler.factors import FactorGraph
from ppl.compiler.values import Form, Scope, Table

Ints = NDArray[np.int64]


class Layout(NamedTuple):
    """A factor graph whose cells are still to be computed: these `entries` of the nodes `ids`.

    `numbers` gives the graph's number for each of the lowering's variables, or -1.
    """

    graph: FactorGraph
    numbers: Ints
    ids: list[int]
    entries: Ints

    def tables(self, evaluation: Evaluation) -> Any:
        """The cells, as one vector."""
        pieces, index = evaluation.pieces(self.ids)
        return take_entries(
            pieces[0] if len(pieces) == 1 else np.concatenate(pieces), index[self.entries]
        )


def lay_out(
    algebra: Algebra,
    kept: NDArray[np.bool_],
    scopes: Sequence[Scope],
    forms: Sequence[Form],
    plated: Sequence[Table],
) -> Layout:
    """The graph of the `kept` variables, with factors over single ones and over plates."""
    nodes = algebra.nodes
    distinct = dict.fromkeys(forms)
    known = [form for form in distinct if set(map(type, form.cells)) == {float}]
    starts: dict[Form, int] = {}
    index: list[int] = []
    entries = 0
    for form in dict.fromkeys([*known, *distinct]):
        starts[form] = len(index)
        index += map(entries.__add__, form.codes)
        entries += len(form.cells)
    logs = np.fromiter(chain.from_iterable(form.cells for form in known), float)
    ids = [nodes.constant(logs).index] if known else []
    for form in list(starts)[len(known) :]:
        ids += [nodes.total(nodes.of(cell)).index for cell in form.cells]
    sizes = [np.fromiter(map(len, scopes), np.int64, len(scopes))]
    members = [np.fromiter(chain.from_iterable(scopes), np.int64)]
    table_starts = [np.fromiter(map(starts.__getitem__, forms), np.int64, len(forms))]
    indices = [np.array(index, np.int64)]
    for table in plated:
        shape, cells = values.shape_of(table), [nodes.of(cell) for cell in table.form.cells]
        places = []
        for cell in cells:
            places.append(entries + np.arange(prod(cell.shape)).reshape(cell.shape))
            entries += prod(cell.shape)
        ids += [cell.index for cell in cells]
        for scope, rows in _rows(table, shape, places):
            sizes.append(np.full(len(scope), scope.shape[1]))
            members.append(scope.ravel())
            steps = np.arange(len(scope)) * rows[0].size * (len(rows) > 1)
            table_starts.append(sum(map(len, indices)) + steps)
            indices.append(rows.ravel())
    numbers = np.where(kept, np.cumsum(kept) - 1, -1)
    graph = FactorGraph(
        np.array(algebra.variables.cardinality, np.int64)[kept],
        np.cumsum(np.concatenate([[0], *sizes])),
        numbers[np.concatenate(members)],
        np.concatenate(table_starts),
        np.zeros(sum(map(len, indices))),
    )
    return Layout(graph, numbers, ids, np.concatenate(indices))


def _rows(table: Table, shape: tuple[int, ...], places: list[Ints]) -> list[tuple[Ints, Ints]]:
    """A plated factor as scopes (entry, variable) and tables (entry or 1, *states).

    There is a pair for each way in which the variables of an entry repeat.
    """
    columns = values.spread_ids(table)
    scope = np.stack(columns, axis=1)
    if any(place.ndim for place in places):
        places = [np.broadcast_to(place, shape) for place in places]
    rows = np.stack([place.ravel() for place in places], axis=1)[:, table.form.array()]
    firsts = (scope[:, :, None] == scope[:, None, :]).argmax(axis=2)
    if (firsts == np.arange(len(columns))).all():
        return [(scope, rows)] if len(scope) else []
    found = []
    for pattern in np.unique(firsts, axis=0):
        chosen, distinct = (firsts == pattern).all(axis=1), np.unique(pattern).tolist()
        own = rows[chosen] if len(rows) > 1 else rows
        diagonal = np.einsum(own, [..., *pattern.tolist()], [..., *distinct])
        found.append((scope[chosen][:, distinct], diagonal))
    return found
