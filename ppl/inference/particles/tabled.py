"""Finite distributions whose particles share a few rows of parameters, as in a Markov chain."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.inference.particles.calls import operands
from ppl.inference.particles.script import Script, is_built_in
from ppl.inference.particles.site import Site, is_valid
from ppl.inference.particles.values import Coded, Rows, Same, Values, codes_in, collect, spread
from ppl.kernels.particles.weights import pick
from ppl.model.chain import Chain, If
from ppl.model.core import Constant
from ppl.model.distribution import Distribution
from ppl.model.values import value_key

LEAST_TABLED, MOST_OPTIONS = 1024, 256  # particles, and values of their model
LEAST_RESULTS = 3  # of a Chain


class Table:
    """A few rows of parameters, and what follows from them. Like models share one."""

    def __init__(self, few: Site, domain: tuple[Any, ...]) -> None:
        self.few, self.domain = few, domain
        self._likelihoods: dict[Any, NDArray[np.float64] | None] = {}

    def likelihoods(self, value: Any) -> NDArray[np.float64] | None:
        """Each row's log density at a number, if all are finite."""
        known = self._likelihoods if self.domain else {}
        if value not in known:
            logs = self.few.log_density(value)
            known[value] = logs if np.isfinite(logs).all() else None
        return known[value]

    @cached_property
    def edges(self) -> NDArray[np.float64]:
        """For each row, the chance of a value up to each one."""
        logs = self.few.model.pointwise(np.array(self.domain)[:, None] + 0, *self.few.params)
        edges = np.ascontiguousarray(np.exp(logs).cumsum(axis=0).T)
        return np.asarray(edges / edges[:, -1:])


class Tabled(Site):
    """A site at which each particle has one of a table's rows."""

    def __init__(self, model: Distribution[Any], table: Table, codes: Rows) -> None:
        self.model, self.size, self.batch, self.shape = model, len(codes), (), ()
        self.table, self.codes = table, np.require(codes, np.intp, ["C", "W"])

    @cached_property
    def params(self) -> list[Any]:  # type: ignore[override]
        pairs = zip(self.table.few.params, self.model.parameters, strict=True)
        return [p.take(self.codes, 0) if np.ndim(p) > rule.ndim else p for p, (_, rule) in pairs]

    def draw(self, rng: np.random.Generator) -> NDArray[Any]:
        return spread(self.coded(rng), self.size)

    def coded(self, rng: np.random.Generator) -> Coded:
        """A draw for each particle."""
        picks = np.empty(self.size, np.intp)
        pick(self.table.edges, self.codes, rng.random((self.size,)), picks)
        return Coded(self.table.domain, picks)

    def log_density(self, x: Any) -> NDArray[np.float64]:
        if np.ndim(x):
            return super().log_density(x)
        return self.table.few.log_density(x).take(self.codes)


def tabled(
    script: Script, model: Distribution[Any], args: Sequence[Values], size: int
) -> Tabled | None:
    """For a finite model that has `few_rows`."""
    domain = script.graph.domains.get(model)
    if size < LEAST_TABLED or not domain or len(domain) > MOST_OPTIONS:
        return None
    found = few_rows(script, model, args, size // len(domain))
    return found and Tabled(model, *found)


def few_rows(
    script: Script, model: Distribution[Any], args: Sequence[Values], most: int
) -> tuple[Table, Rows] | None:
    """A table and each particle's row, if the varying parameters have few values, all valid."""
    graph, varying = script.graph, [values for values in args if type(values) is not Same]
    if not varying or any(type(values) is not Coded for values in varying):
        return None
    coded: list[Coded] = varying  # type: ignore[assignment]
    sizes = [len(values.domain) for values in coded]
    if math.prod(sizes) > most:
        return None
    domains, domain = [*map(graph.domains.get, model.args)], graph.domains.get(model) or ()
    is_shared = is_built_in(model) and all(
        own and (values.domain is own if type(values) is Coded else len(own) == 1)
        for values, own in zip(args, domains, strict=True)
    )
    memo = script.memo if is_shared else {}
    if (key := (Table, model.family, id(domain), *map(id, domains))) not in memo:
        rows = iter(np.indices(sizes).reshape(len(sizes), -1))
        given = operands([Coded(v.domain, next(rows)) if type(v) is Coded else v for v in args])
        few = None if given is None else Site(model, given, math.prod(sizes))
        is_sound = few and not few.shape and is_valid(model, few.params)
        memo[key] = Table(few, domain) if few and is_sound else None
    codes = coded[0].codes
    for values in coded[1:]:
        codes = codes.astype(np.intp) * len(values.domain) + values.codes
    return memo[key] and (memo[key], codes)


def of_chain(script: Script, chain: Chain[Any], args: Sequence[Values], size: int) -> Tabled | None:
    """One site for all the results of a Chain, if its function makes only like distributions."""
    graph = script.graph
    if len(args) != 1 or chain not in graph.results:
        return None
    if (key := (Tabled, chain)) not in script.memo:
        script.memo[key] = _like_results(script, chain)
    if (table := script.memo[key]) is None:
        return None
    domain = graph.domains[chain.args[0]] or ()
    try:
        codes = codes_in(args[0], domain, graph.shared.codes(domain))
    except KeyError:  # a value from outside the domain
        return None
    return Tabled(graph.results[chain][0], table, np.broadcast_to(codes, size))  # type: ignore[arg-type]


def of_constants(script: Script, chain: Chain[Any], args: Sequence[Values]) -> Coded | None:
    """The values of an `If` or the like that picks among constants by one finite value."""
    graph = script.graph
    results, domain = graph.results.get(chain), graph.domains.get(chain)
    if not (results and domain) or len(args) != 1 or type(args[0]) is Same or graph.forced:
        return None
    if any(type(result) is not Constant for result in results):
        return None
    given, code_of = graph.domains[chain.args[0]] or (), graph.shared.codes(domain)
    try:
        table = [code_of[value_key(graph.domains[result][0])] for result in results]  # type: ignore[index]
        return Coded(domain, np.take(table, codes_in(args[0], given, graph.shared.codes(given))))
    except KeyError:  # a value from outside the domain
        return None


def of_switch(script: Script, chain: Chain[Any], args: Sequence[Values], size: int) -> Site | None:
    """One site for the like continuous results of an `If`, for particles that never move."""
    if not (script.unmoved and isinstance(chain, If) and chain.args[0].kind == "bool"):
        return None
    results: Any = chain.results
    if not results[0].continuous or (params := _parameters(script, results)) is None:
        return None
    test = spread(args[0], size)
    given = operands([np.where(test, *column) for column in params]) if test.ndim == 1 else None
    return None if given is None else Site(results[0], given, size)


def _parameters(script: Script, results: Sequence[Any]) -> list[list[Any]] | None:
    """Each parameter's constants, if these are like single draws that only their Chain uses."""
    first = results[0]
    if not isinstance(first, Distribution) or not is_built_in(first) or script.graph.forced:
        return None
    for result in results:
        if type(result) is not type(first) or result.family != first.family or result.shape != ():
            return None
        if result.name or script.users[result] != 1:
            return None
    columns = list(zip(*[result.args for result in results], strict=True))
    if len(set(results) - script.asked) < len(results):
        return None
    if any(type(arg) is not Constant for column in columns for arg in column):
        return None
    return [[arg.value for arg in column] for column in columns]


def _like_results(script: Script, chain: Chain[Any]) -> Table | None:
    results: list[Any] = script.graph.results[chain]
    first, domain = results[0], script.graph.domains[chain]
    if not domain or len(domain) > MOST_OPTIONS or len(results) < LEAST_RESULTS:
        return None
    if (columns := _parameters(script, results)) is None:
        return None
    if any(result.serial < chain.serial for result in results):
        return None
    params = list(map(collect, columns))
    if (given := operands(params)) is None:
        return None
    key = Table, first.family, id(domain), *map(value_key, params)
    return script.memo.setdefault(key, Table(Site(first, given, len(results)), domain))  # type: ignore[no-any-return]
