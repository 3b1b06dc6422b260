"""Finite domains, and functions over them as tables."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.model.values import plain, value_key
from ppl.structure.callables import function_key

Domain = tuple[Any, ...]
BOOLEANS: Domain = (False, True)


class Table(NamedTuple):
    """A function's value is `domain[codes[i, j, ...]]` for the arguments' i-th, j-th... values.

    Where it raised, or gave NaN, the code is -1 and `errors` has the exception by flat index.
    """

    domain: Domain
    codes: NDArray[np.int64]
    errors: dict[int, Exception]


class Tables:
    """Makes each distinct domain and each function's table once, so that models share them."""

    def __init__(self) -> None:
        self.calls = 0
        self.supports: dict[Hashable, tuple[Domain | None, Any]] = {}  # of like distributions
        self._domains: dict[Hashable, Domain] = {tuple(map(value_key, BOOLEANS)): BOOLEANS}
        self._codes: dict[int, tuple[dict[Hashable, int], Domain]] = {}
        self._ranges: dict[tuple[int, int], Domain] = {}
        self._tables: dict[Hashable, tuple[Table, Any]] = {}

    def domain(self, values: Iterable[Any]) -> Domain:
        """The distinct values: numbers sorted, and others in the order met."""
        distinct = {value_key(value): value for value in values}
        if all(type(value) in (bool, int, float) for value in distinct.values()):
            distinct = dict(sorted(distinct.items(), key=lambda item: item[1]))
        return self._domains.setdefault(tuple(distinct), tuple(distinct.values()))

    def single(self, value: Any) -> Domain:
        """The domain of one number or string."""
        return self._domains.setdefault((value_key(value),), (value,))

    def codes(self, domain: Domain) -> dict[Hashable, int]:
        """The index in a domain of each value, by its `value_key`."""
        if id(domain) not in self._codes:
            self._codes[id(domain)] = {value_key(v): i for i, v in enumerate(domain)}, domain
        return self._codes[id(domain)][0]

    def integers(self, low: int, high: int) -> Domain:
        """The whole numbers from `low` to `high`."""
        if (low, high) not in self._ranges:
            self._ranges[low, high] = self.domain(range(low, high + 1))
        return self._ranges[low, high]

    def find(self, f: Callable[..., Any], domains: list[Domain]) -> Table | None:
        """The table of `f`, if it has been made."""
        found = self._tables.get((function_key(f), *map(id, domains)))
        return found and found[0]

    def make(self, f: Callable[..., Any], domains: list[Domain]) -> Table:
        """Call `f` on every combination."""
        results, errors = {}, {}
        for at, values in enumerate(itertools.product(*domains)):
            try:
                results[at] = result = plain(f(*values))
                if type(result) is float and math.isnan(result):
                    del results[at]
                    raise ValueError("the result is NaN")
            except Exception as error:
                errors[at] = error
        domain = self.domain(results.values()) or (None,)
        code_of = self.codes(domain)
        codes = np.full([len(d) for d in domains], -1)
        codes.flat[list(results)] = [code_of[value_key(value)] for value in results.values()]
        self.calls += codes.size
        table = Table(domain, codes, errors)
        # The key holds identities, so the function and the domains are kept alive beside it.
        self._tables[function_key(f), *map(id, domains)] = table, (f, domains)
        return table

    def __reduce__(self) -> tuple[Any, ...]:
        return Tables, ()
