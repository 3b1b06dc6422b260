"""NumPy's functions that move, pick and add up entries, on `Expr`s."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ppl.compiler.tape import primitives
from ppl.compiler.tape.composites import JOINS, MOVES, by_halves, reduce_with
from ppl.compiler.tape.expr import Expr, graph_of, lift, lift_all
from ppl.compiler.tape.primitives import Function
from ppl.compiler.tape.traced import implements

on_tape = partial(implements, Expr._functions)
SHORT_AXIS = 8  # Up to this length, a reduction is a few elementwise operations.


def _move(function: Function) -> Function:
    """Run the function on the entries' places, counted from 1 so that 0 marks an added zero."""

    def version(x: Expr, *args: Any, **options: Any) -> Expr:
        if graph_of([args, list(options.values())]) is not None:
            x._refuse(f"{function.__name__} with a computed second argument")
        places = function(x.places() + 1, *args, **options)
        if places.all():
            return x.at(places - 1)
        padded = x.graph.concatenate([x.graph.number(0), x.node])
        return Expr(x.graph, padded, (padded.size,), x.boolean).at(places)

    return version


def _join(function: Function) -> Function:
    def version(arrays: Sequence[Any], axis: Any = ...) -> Expr:
        parts = lift_all(*arrays)
        graph, first = parts[0].graph, parts[0].shape
        node = graph.concatenate([part.node for part in parts])
        joined = Expr(graph, node, (node.size,), all(part.boolean for part in parts))
        if function is np.stack and axis in (..., 0) and all(p.shape == first for p in parts):
            return Expr(graph, node, (len(parts), *first), joined.boolean)
        if function is np.concatenate and axis in (..., 0, -1) and {p.ndim for p in parts} == {1}:
            return joined
        pieces = np.split(joined.places(), np.cumsum([part.size for part in parts[:-1]], dtype=int))
        places = [piece.reshape(part.shape) for piece, part in zip(pieces, parts, strict=True)]
        return joined.at(function(places) if axis is ... else function(places, axis))

    return version


Expr._functions |= {move: _move(move) for move in MOVES} | {join: _join(join) for join in JOINS}
Expr._functions[np.where] = lambda test, a, b: primitives.where(test, a, b)


@on_tape(np.reshape)
def reshape(x: Expr, shape: Any) -> Expr:
    return Expr(x.graph, x.node, np.empty(x.shape, "V0").reshape(shape).shape, x.boolean)


@on_tape(np.broadcast_to)
def broadcast_to(x: Expr, shape: Any) -> Expr:
    shape = np.broadcast_to(np.empty(x.shape, "V0"), shape).shape
    return Expr(x.graph, x.spread(shape), shape, x.boolean)


@on_tape(operator.getitem)
def index(x: Expr, key: Any) -> Expr:
    """`x[key]`, at a cost that follows the size of the result rather than that of `x`."""
    shape = x.shape
    if shape and (type(key) is int or isinstance(key, np.integer)) and -shape[0] <= key < shape[0]:
        size = x.node.size // shape[0]
        node = x.graph.view(x.node, int(key) % shape[0] * size, size)
        return Expr(x.graph, node, shape[1:], x.boolean)
    if shape and type(key) is slice and key.step is None:
        rows, size = range(shape[0])[key], math.prod(shape[1:])
        node = x.graph.view(x.node, rows.start * size, len(rows) * size)
        return Expr(x.graph, node, (len(rows), *shape[1:]), x.boolean)
    keys = [_index_item(x, item) for item in (key if isinstance(key, tuple) else (key,))]
    if any(isinstance(item, Expr) for item in keys):
        return _computed_index(x, keys)
    return x.at(_places(shape, tuple(keys), range(x.ndim)))


def _index_item(x: Expr, item: Any) -> Any:
    """One item of a key: an `Expr` only if its value is unknown. A Boolean scalar is 0 or 1."""
    if isinstance(item, list) and graph_of(item) is not None:
        item = lift(x.graph, item)
    if not isinstance(item, Expr):
        return item
    if item.value is not None:
        if item.boolean and item.shape:
            return item.value
        whole = np.nan_to_num(item.value, posinf=0, neginf=0).astype(int)
        if (whole == item.value).all():
            return whole
    if item.boolean and item.shape:
        x._refuse("Indexing by a computed mask, whose result has no fixed shape,")
    return item


def _along(shape: Sequence[int], axis: int) -> Any:
    """An array of this shape, taking no memory, whose entries are their index along one axis."""
    column = np.arange(shape[axis]).reshape((-1,) + (1,) * (len(shape) - axis - 1))
    return np.broadcast_to(column, shape)


def _places(shape: Sequence[int], key: tuple[Any, ...], axes: Any) -> Any:
    """The part of the flat index of each picked entry that is due to some axes."""
    places = np.broadcast_to(np.intp(0), shape)[key]
    for axis in axes:
        places = places + _along(shape, axis)[key] * math.prod(shape[axis + 1 :])
    return places


def _axes_of(keys: Sequence[Any], ndim: int) -> list[int]:
    """The first axis that each item of a key indexes."""

    def span(item: Any) -> int:
        if item is None or item is ...:
            return 0
        is_mask = not isinstance(item, Expr) and np.asarray(item).dtype == bool
        return np.ndim(item) if is_mask else 1

    spans = [span(item) for item in keys]
    if sum(spans) > ndim:
        raise IndexError(f"too many indices for an array of {ndim} axes")
    spans = [ndim - sum(spans) if item is ... else n for item, n in zip(keys, spans, strict=True)]
    return [sum(spans[:k]) for k in range(len(keys))]


def _computed_index(x: Expr, keys: Sequence[Any]) -> Expr:
    """NumPy works out the layout, with each computed index standing for its own places."""
    computed = {
        axis: item
        for axis, item in zip(_axes_of(keys, x.ndim), keys, strict=True)
        if isinstance(item, Expr)
    }
    shape = [computed[k].size if k in computed else n for k, n in enumerate(x.shape)]
    key = tuple(item.places() if isinstance(item, Expr) else item for item in keys)
    flat: Any = sum(
        _along(shape, k)[key] * math.prod(x.shape[k + 1 :])
        for k in range(x.ndim)
        if k not in computed
    )
    for axis, item in computed.items():
        checked = primitives.wrap(item, x.shape[axis])
        flat = flat + checked.at(_along(shape, axis)[key]) * math.prod(x.shape[axis + 1 :])
    return Expr(x.graph, x.graph.take(x.node, flat.node), flat.shape, x.boolean)


@on_tape(np.take)
def take(x: Any, indices: Any, axis: int | None = None) -> Any:
    x, indices = lift_all(x, indices)
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    return x[(slice(None),) * axis + (indices.astype(float),)]


@on_tape(np.take_along_axis)
def take_along_axis(x: Any, indices: Any, axis: int | None = -1) -> Any:
    x, indices = lift_all(x, indices)
    x, axis = (x.ravel(), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
    if indices.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key = list(np.indices(x.shape, sparse=True))
    key[axis] = indices.astype(float)
    return x[tuple(key)]


@on_tape(np.sum)
def sum_(x: Expr, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    kept = tuple(1 if k in axes else n for k, n in enumerate(x.shape))
    shape = kept if keepdims else tuple(n for k, n in enumerate(x.shape) if k not in axes)
    size = math.prod(shape)
    if size == 1:
        return Expr(x.graph, x.graph.sum(x.node), shape)
    if 0 < x.size <= SHORT_AXIS * size and x.node.op != "multiply":
        return reduce_with(partial(by_halves, np.add), x * 1.0, axes, keepdims)
    targets = np.broadcast_to(np.arange(size).reshape(kept), x.shape).ravel()
    return Expr(x.graph, x.graph.scatter(x.node, targets, size), shape)


@on_tape(np.cumsum)
def cumsum(x: Any, axis: int | None = None) -> Any:
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    if x.value is not None or x.size == 0:
        return lift(x.graph, np.cumsum(x.value if x.size else np.empty(x.shape), axis))
    rows = np.moveaxis(x, axis, -1)
    node = x.graph.node("cumsum", (rows.node,), x.size, rows.shape[-1])
    sums: Any = Expr(x.graph, node, rows.shape)
    return np.moveaxis(sums, -1, axis)


@on_tape((np.logaddexp, "reduce"))
def log_sum_exp(x: Expr, axis: Any = 0, *, keepdims: bool = False) -> Any:
    def fold(rows: Any) -> Any:
        if len(rows) <= 2:
            return by_halves(np.logaddexp, rows)
        peak = rows.max(0)
        peak = primitives.where(np.isfinite(peak), peak, 0.0)
        shift = Expr(x.graph, x.graph.steady(peak.node), peak.shape)
        return np.log(np.exp(rows - shift).sum(0)) + shift

    return reduce_with(fold, x, axis, keepdims)
