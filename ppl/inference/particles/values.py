"""One model's values for several particles.

They are `Same`, `Coded`, or an array with the particles along its first axis. Such an array holds
numbers, or else one object for each particle. None of them is ever changed in place.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.inference.trace import as_array, as_numbers
from ppl.model.values import kind_of, plain, same, value_key

Rows = NDArray[np.intp]  # particles' numbers, rising
NOBODY: Rows = np.arange(0)
SHORT = 16  # vectors below this length lie entry by entry in memory, as NumPy's loops are long then
FEW_GROUPS = 4  # up to this many, groups are found by comparing and not by sorting


class Same(NamedTuple):
    """A value that all the particles share."""

    value: Any


class Coded(NamedTuple):
    """The values `domain[codes]`."""

    domain: tuple[Any, ...]
    codes: NDArray[np.intp]


Values = Same | Coded | NDArray[Any]


def take(values: Values, at: NDArray[Any]) -> Values:
    """The values at some positions."""
    if isinstance(values, Same):
        return values
    if isinstance(values, Coded):
        return Coded(values.domain, values.codes.take(at))
    if values.ndim == 2 and values.flags.f_contiguous:
        return values.T.take(at, axis=1).T
    return values.take(at, axis=0)


def item(values: Values, at: int) -> Any:
    """One particle's value."""
    if isinstance(values, Same):
        return values.value
    return values.domain[values.codes[at]] if isinstance(values, Coded) else plain(values[at])


def items(values: Values, size: int) -> Iterator[Any]:
    """Each particle's value."""
    if isinstance(values, Same):
        return repeat(values.value, size)
    if isinstance(values, Coded):
        return map(values.domain.__getitem__, values.codes.tolist())
    return iter(values.tolist() if values.ndim == 1 else values)


def collect(found: Sequence[Any]) -> NDArray[Any]:
    """An array of the values, in which Booleans and whole numbers do not turn into each other.

    Whole numbers that are too large for NumPy stay Python's.
    """
    types = set(map(type, found))
    is_huge = types == {int} and max(map(abs, found)) >= 2**63
    if is_huge or (bool in types and len(types) > 1):
        return np.fromiter(found, object, len(found))
    return as_array(found)


def spread(values: Values, size: int) -> NDArray[Any]:
    """The values as an array with a row for each particle."""
    if isinstance(values, Same):
        one = collect([values.value])
        return np.broadcast_to(one, (size, *one.shape[1:]))
    if isinstance(values, Coded):
        return collect(values.domain).take(values.codes, axis=0)
    return values


def numbers(values: Values) -> NDArray[Any] | None:
    """Values that differ between particles as an array of numbers, if they make one."""
    if isinstance(values, Coded):
        table = as_numbers(as_array(values.domain))
        if table is not None:
            return table.take(values.codes, axis=0)
    return as_numbers(spread(values, 1))


def codes_in(values: Values, domain: tuple[Any, ...], code_of: dict[Hashable, int]) -> Any:
    """The index of each value in a domain. Raises `KeyError` for one that is not there."""
    if isinstance(values, Same):
        return _code(values.value, domain, code_of)
    if isinstance(values, Coded) and values.domain is domain:
        return values.codes
    found, codes = _coded(values)
    table = np.zeros(len(found), np.intp)
    for code in np.flatnonzero(np.bincount(codes, minlength=len(found))):
        table[code] = _code(found[code], domain, code_of)
    return table.take(codes)


def _code(value: Any, domain: tuple[Any, ...], code_of: dict[Hashable, int]) -> int:
    """A whole number that has shared an array with floats is found by its value."""
    code = code_of.get(value_key(value))
    if code is None and kind_of(value) == "real":
        code = next((k for k, known in enumerate(domain) if same(known, value)), None)
    if code is None:
        raise KeyError(value)
    return code


def _coded(values: Coded | NDArray[Any]) -> Coded:
    if isinstance(values, Coded):
        return values
    if values.ndim == 1 and values.dtype == bool:
        return Coded((False, True), values.astype(np.intp))
    if values.ndim == 1 and values.dtype.kind == "i":
        low, high = int(values.min()), int(values.max())
        if high - low < len(values):
            return Coded(tuple(range(low, high + 1)), values - low)
    if values.ndim == 1 and values.dtype != object:
        found, codes = np.unique(values, return_inverse=True)
        return Coded(tuple(found.tolist()), codes)
    seen: dict[Hashable, tuple[int, Any]] = {}
    order = [seen.setdefault(value_key(v), (len(seen), v))[0] for v in items(values, len(values))]
    return Coded(tuple(value for _, value in seen.values()), np.array(order, np.intp))


def distinct(args: Sequence[Values], size: int) -> tuple[list[tuple[Any, ...]], NDArray[np.intp]]:
    """The combinations of values that occur, and the index among them of each particle's."""
    test: Any = args[0] if len(args) == 1 else None
    is_test = type(test) is np.ndarray and test.dtype == bool and test.ndim == 1
    if is_test and 0 < np.count_nonzero(test) < size:
        return [(False,), (True,)], test.astype(np.intp)
    codes, count = np.zeros(size, np.intp), 1
    for values in args if size > 1 else ():
        if not isinstance(values, Same):
            domain, own = _coded(values)
            codes, count = codes * len(domain) + own if count > 1 else own, count * len(domain)
            if count > 4 * size:
                found, codes = np.unique(codes, return_inverse=True)
                count = len(found)
    example = np.full(count, -1)
    example[codes] = np.arange(size)
    occurs = example >= 0
    if not occurs.all():
        example, codes = example[occurs], (np.cumsum(occurs) - 1).take(codes)
    columns = [items(take(values, example), len(example)) for values in args]
    return list(zip(*columns, strict=True)) or [()], codes


def groups(codes: NDArray[np.intp], count: int) -> list[Rows]:
    """The positions that hold each code."""
    if count <= FEW_GROUPS:
        return [(codes == code).nonzero()[0] for code in range(count)]
    order = np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable")
    ends = np.cumsum(np.bincount(codes, minlength=count)).tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]


class Some(NamedTuple):
    """Some particles, and their values."""

    rows: Rows
    values: Values

    def at(self, rows: Rows) -> Values:
        """The values of `rows`, which are all among these."""
        if len(rows) == len(self.rows) or isinstance(self.values, Same):
            return self.values
        return take(self.values, self.rows.searchsorted(rows))

    def where(self, test: NDArray[np.bool_]) -> Some:
        """Those that pass a test."""
        at = np.flatnonzero(test)
        return self if len(at) == len(test) else Some(self.rows[at], take(self.values, at))

    def among(self, rows: Rows) -> Some:
        """Those of `rows` that have a value here."""
        if rows is self.rows or not len(self.rows):
            return self
        at = np.minimum(self.rows.searchsorted(rows), len(self.rows) - 1)
        there = self.rows[at] == rows
        return Some(rows[there], take(self.values, at[there]))


NONE = Some(NOBODY, Same(None))


def without(rows: Rows, others: Rows) -> Rows:
    """`rows` less `others`, which are all among them."""
    if len(others) in (0, len(rows)):
        return NOBODY if len(others) else rows
    return np.delete(rows, rows.searchsorted(others))


def join(parts: Sequence[Some]) -> Some:
    """The values of separate sets of particles, as one."""
    parts = [part for part in parts if len(part.rows)]
    if len(parts) < 2:
        return parts[0] if parts else NONE
    rows = np.concatenate([part.rows for part in parts])
    if len(parts) == 2 and parts[0].rows[-1] < parts[1].rows[0]:
        return Some(rows, _end_to_end(parts))
    if (end := max(part.rows[-1] for part in parts) + 1) < 4 * len(rows):  # sorted by a scatter
        places = np.full(end, -1)
        places[rows] = np.arange(len(rows))
        order = places if end == len(rows) else places[places >= 0]
    else:
        order = np.argsort(rows, kind="stable")
    return Some(rows.take(order), take(_end_to_end(parts), order))


def _end_to_end(parts: Sequence[Some]) -> Values:
    every = [part.values for part in parts]
    first = every[0]
    if isinstance(first, Same) and all(type(v) is Same and v[0] is first.value for v in every):
        return first
    if not any(isinstance(values, np.ndarray) for values in every):
        return _merged_codes(parts)
    arrays = [v if type(v) is np.ndarray else spread(v, len(rows)) for rows, v in parts]
    kinds = {(array.dtype.kind.replace("i", "f"), array.shape[1:]) for array in arrays}
    if len(kinds) == 1:
        return np.concatenate(arrays)
    return collect([value for rows, values in parts for value in items(values, len(rows))])


def _merged_codes(parts: Sequence[Some]) -> Coded:
    seen: dict[Hashable, tuple[int, Any]] = {}
    codes = []
    for rows, values in parts:
        domain = values.domain if isinstance(values, Coded) else (values[0],)
        own = [seen.setdefault(value_key(value), (len(seen), value))[0] for value in domain]
        at = values.codes if isinstance(values, Coded) else np.zeros(len(rows), np.intp)
        codes.append(np.take(own, at))
    return Coded(tuple(value for _, value in seen.values()), np.concatenate(codes))
