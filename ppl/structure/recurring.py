"""Chains that repeat one function, as in a Markov chain, and whose results differ only in numbers.

Each later one gets a single result, which looks its parameters up, in place of one for each value.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ppl.model.chain import Chain
from ppl.model.compose import Apply
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.values import value_key
from ppl.structure.callables import function_key
from ppl.structure.tables import Domain, Tables

EXPANDED = 4  # Chains of one function that are expanded in full
LEAST_RESULTS = 3


class _Lookup:
    """A parameter, as a function of a Chain's arguments."""

    def __init__(self, given: Sequence[Domain], column: Sequence[Constant[Any]]) -> None:
        self.example = column[0]
        rows = zip(product(*given), column, strict=True)
        self.table = {value_key(values): entry.value for values, entry in rows}

    def __call__(self, *values: Any) -> Any:
        return self.table[value_key(values)]

    def of(self, args: Sequence[Model[Any]]) -> Model[Any]:
        model: Model[Any] = Apply(*args, self)
        model.shape, model.kind = self.example.shape, self.example.kind
        return model


class _Pattern(NamedTuple):
    first: Distribution[Any]
    parameters: list[Model[Any] | _Lookup]
    held: Any  # what its key holds the identities of


class Recurring:
    """Learns from the Chains that are expanded."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._counts: Counter[Hashable] = Counter()
        self._patterns: dict[Hashable, _Pattern] = {}

    def result(self, chain: Chain[Any], given: Sequence[Domain]) -> Model[Any] | None:
        """One result for all the values of a Chain's arguments, if it follows a pattern."""
        if not self._patterns or (pattern := self._patterns.get(_key(chain, given))) is None:
            return None
        first = pattern.first
        made = object.__new__(type(first))
        vars(made).update(vars(first), _older=None)
        args = [p.of(chain.args) if isinstance(p, _Lookup) else p for p in pattern.parameters]
        Model.__init__(made, *args)
        made.origin, made.home = first.origin, chain.home
        return made

    def note(
        self, chain: Chain[Any], given: Sequence[Domain], results: Sequence[Any], began: int
    ) -> None:
        """Count the expansion that `began` at a serial, and keep its pattern if it has recurred."""
        if len(results) < LEAST_RESULTS or not isinstance(results[0], Distribution):
            return
        self._counts[key := _key(chain, given)] += 1
        if self._counts[key] == EXPANDED and _are_alike(chain, results, began):
            columns = zip(*[result.args for result in results], strict=True)
            parameters = [c[0] if _is_even(c) else _Lookup(given, c) for c in columns]
            for lookup in parameters:
                if isinstance(lookup, _Lookup):
                    self._tables.make(lookup, list(given))
            self._patterns[key] = _Pattern(results[0], parameters, (chain.f, given))


def _key(chain: Chain[Any], given: Sequence[Domain]) -> Hashable:
    return function_key(chain.f), *map(id, given)


def _is_even(column: Sequence[Constant[Any]]) -> bool:
    return all(np.array_equal(entry.value, column[0].value) for entry in column)


def _are_alike(chain: Chain[Any], results: Sequence[Any], began: int) -> bool:
    """Whether these are new, nameless single draws of one built-in family, from constants."""
    first = results[0]
    if type(chain) is not Chain or not type(first).__module__.startswith("ppl."):
        return False
    for result in results:
        if type(result) is not type(first) or result.family != first.family or result.shape != ():
            return False
        if result.name or result.serial < began:  # an older one is shared, as by a cache
            return False
        for arg, model in zip(result.args, first.args, strict=True):
            if type(arg) is not Constant or arg.name or not arg.kind or arg.shape != model.shape:
                return False
            if arg.kind != model.kind:
                return False
    return len(set(results)) == len(results)
