"""Arrays of probability vectors that are picked by data and by choices, held as indices alone."""

import math
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.compiler.conjugate.urns import Floats, Ints


class NoMatch(Exception):
    """The model is not made of conjugate choices alone."""


def need(holds: Any) -> None:
    """Give up on the model unless this holds."""
    if not holds:
        raise NoMatch


class Choice(NamedTuple):
    """The value of a site, or of an array of them, from 0 to `width - 1`."""

    sites: Any
    width: int
    boolean: bool


class Rows(NamedTuple):
    """An array of views of rows: `lookup[base + sum(stride * the site's value)]` over `terms`.

    With `vector` each stands for all its chances, along one more axis. Without, it stands for the
    chance of a 1. The sites of a term have the shape of `base`.
    """

    base: Any
    terms: tuple[tuple[Any, int], ...]
    width: int
    vector: bool

    def each(self, f: Callable[[Any], Any]) -> Rows:
        """These rows, rearranged as `f` rearranges an array."""
        terms = tuple((f(np.asarray(sites)), stride) for sites, stride in self.terms)
        return Rows(f(np.asarray(self.base)), terms, self.width, self.vector)

    def spread(self, shape: tuple[int, ...]) -> Rows:
        """These rows, broadcast."""
        return self.each(lambda part: np.broadcast_to(part, shape))


class Blend(NamedTuple):
    """`weights @ parts`: to draw from it is to choose a part, and to draw from that."""

    weights: Rows
    parts: Rows


class Shelf:
    """All the rows of a model, and the table in which `Rows` look them up."""

    def __init__(self) -> None:
        self.blocks: list[tuple[Floats, bool]] = []  # (row, value) weights, and whether they learn
        self.count = 0
        self.lookup = array("q")
        self._constants: dict[Any, Rows] = {}
        self._stacks: dict[Any, Rows] = {}

    def add(self, weights: Floats, learns: bool, vector: bool) -> Rows:
        """New rows, which lie along the last axis of `weights`."""
        *shape, width = weights.shape
        self.blocks.append((weights.reshape(-1, width), learns))
        first, self.count = self.count, self.count + math.prod(shape)
        return self._listed(2 * np.arange(first, self.count).reshape(shape), width, vector)

    def _listed(self, views: Ints, width: int, vector: bool) -> Rows:
        base = len(self.lookup) + np.arange(views.size).reshape(views.shape)
        self.lookup.frombytes(views.astype(np.int64).tobytes())
        return Rows(base if base.ndim else int(base), (), width, vector)

    def views(self, rows: Rows) -> Ints:
        """The views of rows that no choice picks."""
        need(not rows.terms)
        return np.asarray(np.frombuffer(self.lookup, np.int64)[np.asarray(rows.base)]).copy()

    def rows(self, value: Any, vector: bool) -> Rows:
        """Rows as they are, and constant weights or chances as rows that do not learn."""
        if type(value) is Rows:
            need(value.vector == vector)
            return value
        if callable(value):
            return self.rows(value(vector), vector)
        need(is_numbers(value))
        given = np.asarray(value, float)
        key = vector, given.shape, given.tobytes()
        if key not in self._constants:
            weights = given if vector else np.stack([1 - given, given], axis=-1)
            need(weights.ndim and np.all(weights >= 0))
            totals = weights.sum(axis=-1, keepdims=True)
            need(np.all((totals > 0) & (totals < np.inf)))
            self._constants[key] = self.add(weights / totals, False, vector)
        return self._constants[key]

    def opposite(self, rows: Rows) -> Rows:
        """One minus these chances."""
        need(not rows.vector)
        return self._listed(self.views(rows) ^ 1, 2, False)

    def stack(self, parts: Sequence[Rows]) -> Rows:
        """The parts, broadcast together, along a new first axis."""
        key = tuple(parts) if all(type(p.base) is int and not p.terms for p in parts) else None
        if key not in self._stacks or key is None:
            need(len({(part.width, part.vector) for part in parts}) == 1)
            views = np.stack(np.broadcast_arrays(*map(self.views, parts)))
            self._stacks[key] = self._listed(views, parts[0].width, parts[0].vector)
        return self._stacks[key]

    def pick(self, choices: Sequence[Choice], parts: Sequence[Rows]) -> Rows:
        """Entry by entry, the part for the values of the choices. The parts are in C order."""
        stacked = self.stack(parts)
        stride, terms = stacked.base.size, []
        for choice in choices:
            stride //= choice.width
            terms.append((choice.sites, stride))
        if stacked.base.ndim == 1 and all(type(sites) is int for sites, _ in terms):
            return Rows(int(stacked.base[0]), tuple(terms), stacked.width, stacked.vector)
        shape = np.broadcast_shapes(stacked.base.shape[1:], *(np.shape(s) for s, _ in terms))
        return Rows(stacked.base[0], tuple(terms), stacked.width, stacked.vector).spread(shape)


def is_numbers(value: Any) -> bool:
    """Whether a value is a constant number or an array of them."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return isinstance(value, int | float)


def indexed(rows: Rows, key: tuple[Any, ...]) -> Rows:
    """`rows[key]` by NumPy's rules, where the key may hold choices. A vector must stay whole."""
    base = np.asarray(rows.base)
    key = _by_axis(key, base.ndim + rows.vector)
    if rows.vector:
        need(type(key[-1]) is slice and key[-1] == slice(None))
        key = key[:-1]
    plain = tuple(np.zeros_like(k.sites) if type(k) is Choice else k for k in key)
    found = rows.each(lambda part: part[plain])
    terms = list(found.terms)
    for axis, at in enumerate(i for i, k in enumerate(key) if k is not None):
        if type(choice := key[at]) is Choice:
            stride = _stride(rows, axis, choice.width)
            # Index an array that holds the sites along this axis, so NumPy's own rules place them.
            sites = np.asarray(choice.sites)
            source = np.expand_dims(sites.ravel(), tuple(set(range(base.ndim)) - {axis}))
            shape = (*base.shape[:axis], sites.size, *base.shape[axis + 1 :])
            own = np.arange(sites.size).reshape(sites.shape)
            placed = np.broadcast_to(source, shape)[(*plain[:at], own, *plain[at + 1 :])]
            terms.append((placed, stride))
    if np.ndim(found.base):
        return found._replace(terms=tuple(terms))
    return Rows(int(found.base), tuple((int(s), n) for s, n in terms), rows.width, rows.vector)


def _by_axis(key: tuple[Any, ...], axes: int) -> tuple[Any, ...]:
    """A key with an entry for each axis, besides its `None`s."""
    for k in key:
        plain = k is None or k is ... or type(k) in (slice, Choice)
        need(plain or (is_numbers(k) and np.asarray(k).dtype.kind in "iu"))
    left = axes - sum(k is not None and k is not ... for k in key)
    at = next((i for i, k in enumerate(key) if k is ...), len(key))
    need(left > 0 or (left == 0 and at >= len(key) - 1))  # an empty `...` may reorder the axes
    return (*key[:at], *[slice(None)] * left, *key[at + 1 :])


def _stride(rows: Rows, axis: int, width: int) -> int:
    """How far along the lookup table one step of a choice leads, if that is always the same."""
    need(width <= rows.base.shape[axis])
    need(not any(np.diff(sites, axis=axis).any() for sites, _ in rows.terms))
    steps = np.diff(rows.base, axis=axis)
    need(not steps.size or steps.min() == steps.max())
    return int(steps.flat[0]) if steps.size else 0
