"""Reduces an array of finite models entry by entry, so that no table is over all of them."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from ppl.compiler import values
from ppl.compiler.algebra import SUMMED_TERMS, Algebra
from ppl.compiler.values import Table
from ppl.model.functions import Call, Slot
from ppl.model.syntax import index
from ppl.model.values import SCALARS, kind_of, plain

Cell = Callable[..., Any]


def _either(a: Any, b: Any) -> bool:
    return bool(a or b)


def _both(a: Any, b: Any) -> bool:
    return bool(a and b)


def _plus(a: Any, b: Any) -> Any:
    return a + b


def _times(a: Any, b: Any) -> Any:
    return plain(np.multiply(a, b))  # which overflows as `np.prod` does


def _count(x: Any) -> int:
    return int(x != 0)


def _number(x: Any) -> Any:
    return x + 0


def _itself(x: Any) -> Any:
    return x


# For each reduction: what is taken of an entry, and how two such results are put together.
_FOLDS: dict[Any, tuple[Cell, Cell]] = {
    np.any: (bool, _either),
    np.all: (bool, _both),
    np.max: (_itself, max),
    np.amax: (_itself, max),
    np.min: (_itself, min),
    np.amin: (_itself, min),
    np.prod: (_number, _times),
    np.count_nonzero: (_count, _plus),
    np.mean: (_number, _plus),
}


def folded(algebra: Algebra, f: Any, args: list[Any]) -> Any:
    """A reduction of one such array, its product with a known vector, or a random entry of it.

    None for any other call, and where the tables would grow too large.
    """
    arrays = [arg for arg in args if values.plates(arg)]
    if type(f) is not Call or f.options or len(arrays) != 1 or not _is_plain(array := arrays[0]):
        return None
    if f.template != tuple(map(Slot, range(len(args)))):
        return None
    shape = values.shape_of(array)
    if f.function in _FOLDS and len(args) == 1:
        each, pair = _FOLDS[f.function]
        terms = [algebra.apply(each, each, [entry]) for entry in algebra.entries(array)]
        found = algebra.fold(pair, pair, terms)
        if f.function is np.mean and found is not None:
            return algebra.apply(np.divide, lambda a, b: a / b, [found, prod(shape)])
        return found
    other = args[args[0] is array] if len(args) == 2 and len(shape) == 1 else None
    if f.function in (np.matmul, np.dot) and type(other) is np.ndarray and other.shape == shape:
        pairs = zip(algebra.entries(array), (other + 0).tolist(), strict=True)
        return algebra.fold(_plus, _plus, [algebra.apply(_times, _times, pair) for pair in pairs])
    if f.function is index and args[0] is array and type(other) is Table:
        return item(algebra, algebra.entries(array), other)
    return None


def item(algebra: Algebra, items: Sequence[Any], key: Any) -> Any:
    """The item that a whole number, or a table of them, points to. None if it may point to none."""
    if not all(type(k) is int and -len(items) <= k < len(items) for k in values.cells(key)):
        return None
    if type(key) is int:
        return items[key]
    if values.plates(key) or any(type(item) in values.POSTPONED for item in items):
        return None
    choice = algebra.apply(("place", len(items)), lambda k: k % len(items), [key])
    return algebra.choose(choice, items)


def _is_plain(array: Table) -> bool:
    """Whether an array is short, and holds plain numbers of one kind, none of them NaN."""
    cells = array.form.cells
    numbers = all(type(c) in SCALARS or type(c) is np.ndarray for c in cells)
    if not numbers or len(kinds := set(map(kind_of, cells))) > 1 or None in kinds:
        return False
    return 0 < prod(values.shape_of(array)) <= SUMMED_TERMS and not any(
        np.isnan(c).any() for c in cells
    )
