"""The arrays that the collapsed sampler's kernels run on."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


class Urns(NamedTuple):
    """Sites that draw from Polya urns, which is what remains when Dirichlets are integrated out.

    A row is an urn, with a cell for each value. View `2 * row` reads it forwards, and view
    `2 * row + 1` backwards, as `1 - p` does. Site `s` draws from the view
    `lookup[base[s] + strides[s] @ values[parents[s]]]`, and its parents come before it.
    """

    prior: Floats  # by cell: the concentration, plus the data that no hidden site bears on
    cell_row: Ints
    prior_total: Floats  # by row
    gain: Floats  # by row: what a draw adds to its cell, 1 or for constant chances 0
    start: Ints  # by view: the value v has the cell `start + v * step`
    step: Ints
    lookup: Ints
    base: Ints  # by site
    parents: Ints
    strides: Ints
    width: Ints
    observed: Ints  # by site: its value, or -1
    first_child: Ints  # by site, and one more: where its `children` begin
    children: Ints
    hidden: Ints  # the sites that the chain moves
    counted: Ints  # those, and their observed children
    barren: Ints  # unobserved sites that no data depends on
    family: Ints  # by hidden site: those of one family trade labels together
    tokens: NDArray[np.uint32]  # a row for each of the hidden sites that are tokens
    classes: Ints  # those that are classes
    edges: NDArray[np.uint32]  # a row for each entry of `children`, if there are classes
    others: Ints  # the rest of them


# A token has no hidden parent and one observed child. For its values in turn, its own cells, its
# child's cells and its child's rows are all consecutive, and these columns hold the first.
SITE, WIDTH, OWN_CELL, CHILD_CELL, CHILD_ROW = range(5)

# A class has no hidden parent and only observed children. Under its value v, a child has the cell
# `CELL + v * GAP` and the row `ROW + v * GAP`, which so many earlier children have too.
CELL, ROW, GAP, SAME_CELL, SAME_ROW = range(5)
