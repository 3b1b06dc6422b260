"""Whether the functions of a finite model still give what its tables hold."""

import itertools
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from ppl.compiler.facts import function_of
from ppl.model.chain import Switch
from ppl.model.compose import Apply, make_list, make_tuple
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.operators import Ufunc
from ppl.model.values import SCALARS, value_key
from ppl.structure.callables import function_key
from ppl.structure.graph import Graph
from ppl.structure.tables import Domain, Table

Use = tuple[Any, list[Domain]]  # a function, and the values of its arguments


def uses_of(graph: Graph, facts: Iterable[Fact]) -> list[Use] | None:
    """The functions that may read something that changes. None if tables do not hold all such."""
    uses: dict[Hashable, Use] = {}
    for model in itertools.filterfalse(_is_inert, graph.domains):
        if not isinstance(model, Apply) or not _is_plain(graph.tables.get(model)):
            return None
        domains = [graph.domains[arg] or () for arg in model.args]
        uses[id(model.f), *map(id, domains)] = model.f, domains
    for fact in facts:
        if (f := function_of(fact)) is not None:
            if (domain := graph.domains[fact.model]) is None:
                return None
            uses[id(f), id(domain)] = f, [domain]
    return list(uses.values())


class Snapshot:
    """What some functions gave when they were tabulated. Raises `LookupError` if one was not."""

    def __init__(self, graph: Graph, uses: list[Use]) -> None:
        self._functions = [f for f, _ in uses]
        self._keys = list(map(function_key, self._functions))  # like closures share one table
        self._tables: dict[int, tuple[Use, list[Any]]] = {}
        for use in uses:
            table = graph.shared.find(*use)
            if table is None or (id(table) not in self._tables and not _is_plain(table)):
                raise LookupError
            if id(table) not in self._tables:
                keys = list(map(value_key, table.domain))
                self._tables[id(table)] = use, [keys[code] for code in table.codes.flat]

    def holds(self) -> bool:
        """Whether every function gives the same today. Each table's calls are made again."""
        if not self._functions:
            return True
        try:
            with np.errstate(all="ignore"):
                return self._keys == list(map(function_key, self._functions)) and all(
                    results == [value_key(f(*values)) for values in itertools.product(*domains)]
                    for (f, domains), results in self._tables.values()
                )
        except Exception:  # lowering afresh will say so, if it matters
            return False


def _is_plain(table: Table | None) -> bool:
    """Whether a function always gave a value, and one that nobody can change in place."""
    if table is None or table.errors:
        return False
    parts = (value if type(value) is tuple else (value,) for value in table.domain)
    return SCALARS.issuperset(map(type, itertools.chain.from_iterable(parts)))


def _is_inert(model: Model[Any]) -> bool:
    if type(model) is Constant:
        return type(model.value) in SCALARS or type(model.value) is np.ndarray
    if not type(model).__module__.startswith("ppl."):
        return False
    if not isinstance(model, Apply):
        return isinstance(model, Distribution | Switch)
    if isinstance(model, Ufunc):
        return bool(model.f.__name__.isidentifier())  # no frompyfunc
    f = model.f
    return f is make_tuple or f is make_list or getattr(f, "self_contained", False)
