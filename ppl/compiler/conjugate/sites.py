"""The single choices of a model, as they are found."""

from array import array
from typing import Any

import numpy as np

from ppl.compiler.conjugate.rows import Blend, Choice, Rows, indexed, is_numbers, need
from ppl.compiler.conjugate.urns import Ints

MOST_PARENTS = 4  # choices that pick the chances of one other


class Sites:
    """Columns that grow by one site, or by an array of them."""

    def __init__(self) -> None:
        self.base, self.width = array("q"), array("q")
        self.links = array("q")  # runs of four: site, place among its parents, parent, stride
        self.data = array("q")  # runs of two: site, value

    def add(self, rows: Rows | Blend, shape: tuple[int, ...]) -> Choice:
        """Independent draws from rows that broadcast to `shape`."""
        if isinstance(rows, Blend):
            rows = indexed(rows.parts, (self.add(rows.weights, shape),))
        need(len(rows.terms) <= MOST_PARENTS)
        first = len(self.base)
        if not shape:
            self.base.append(int(rows.base))
            self.width.append(rows.width)
            for place, (parent, stride) in enumerate(rows.terms):
                self.links.extend((first, place, int(parent), stride))
            return Choice(first, rows.width, not rows.vector)
        rows = rows.spread(shape)
        sites = first + np.arange(rows.base.size).reshape(shape)
        _extend(self.base, rows.base)
        _extend(self.width, np.full(shape, rows.width))
        for place, (parents, stride) in enumerate(rows.terms):
            _extend(self.links, sites, place, parents, stride)
        return Choice(sites, rows.width, not rows.vector)

    def observe(self, choice: Choice, value: Any, missing: Any = None) -> None:
        """Record data. Any that cannot occur is left for the other engines to explain."""
        if type(choice.sites) is int and type(value) in (int, bool) and missing is None:
            need(0 <= value < choice.width)
            self.data.extend((choice.sites, value))
            return
        sites, values = np.asarray(choice.sites), np.asarray(value)
        need(is_numbers(values) and values.shape == sites.shape)
        if missing is not None:
            sites, values = sites[~missing], values[~missing]
        need(np.all((values >= 0) & (values < choice.width) & (values % 1 == 0)))
        _extend(self.data, sites, values)

    def observed(self) -> Ints:
        """Each site's value, or -1."""
        sites, values = np.array(self.data, np.int64).reshape(-1, 2).T
        observed = np.full(len(self.base), -1)
        observed[sites] = values
        need(np.array_equal(observed[sites], values))
        return observed

    def parents(self) -> tuple[Ints, Ints]:
        """Each site's parents and their strides, padded with strides of 0."""
        sites, places, parent, stride = np.array(self.links, np.int64).reshape(-1, 4).T
        parents, strides = np.zeros((2, len(self.base), places.max(initial=0) + 1), np.int64)
        parents[sites, places], strides[sites, places] = parent, stride
        return parents, strides


def _extend(column: array[int], *parts: Any) -> None:
    column.frombytes(np.stack(np.broadcast_arrays(*parts), axis=-1).astype(np.int64).tobytes())
