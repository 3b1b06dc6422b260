"""Finite distributions whose particles share a few rows of parameters, as in a Markov chain."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.inference.particles.calls import operands
from ppl.inference.particles.script import Script, is_custom
from ppl.inference.particles.site import Site, is_valid
from ppl.inference.particles.values import Coded, Rows, Same, Values, codes_in, collect, spread
from ppl.kernels.particles.weights import pick
from ppl.model.chain import Chain
from ppl.model.core import Constant
from ppl.model.distribution import Distribution

LEAST_TABLED, MOST_OPTIONS = 1024, 256  # particles, and values of their model
LEAST_RESULTS = 3  # of a Chain


class Tabled(Site):
    """A site whose particles share a few rows of parameters, on which most of the work is done."""

    def __init__(self, few: Site, codes: Rows, domain: tuple[Any, ...]) -> None:
        self.model, self.size, self.batch, self.shape = few.model, len(codes), (), ()
        self.few, self.codes, self.domain = few, np.array(codes, np.intp), domain

    @cached_property
    def params(self) -> list[Any]:  # type: ignore[override]
        pairs = zip(self.few.params, self.model.parameters, strict=True)
        return [p.take(self.codes, 0) if np.ndim(p) > rule.ndim else p for p, (_, rule) in pairs]

    def draw(self, rng: np.random.Generator) -> NDArray[Any]:
        return spread(self.coded(rng), self.size)

    def coded(self, rng: np.random.Generator) -> Coded:
        """A draw for each particle."""
        logs = self.model.pointwise(np.array(self.domain)[:, None] + 0, *self.few.params)
        edges = np.ascontiguousarray(np.exp(logs).cumsum(axis=0).T)
        picks = np.empty(self.size, np.intp)
        pick(edges / edges[:, -1:], self.codes, rng.random(self.size), picks)
        return Coded(self.domain, picks)

    def log_density(self, x: Any) -> NDArray[np.float64]:
        return super().log_density(x) if np.ndim(x) else self.few.log_density(x).take(self.codes)


def tabled(
    script: Script, model: Distribution[Any], args: Sequence[Values], size: int
) -> Tabled | None:
    """For a finite model that has one varying parameter, with few values that are all valid."""
    if size < LEAST_TABLED or not (domain := script.graph.domains.get(model)):
        return None
    varying = [values for values in args if type(values) is not Same]
    if len(varying) != 1 or type(coded := varying[0]) is not Coded:
        return None
    count = len(coded.domain)
    if len(domain) > MOST_OPTIONS or size < count * len(domain):
        return None
    given = operands([Coded(v.domain, np.arange(count)) if v is coded else v for v in args])
    few = None if given is None else Site(model, given, count)
    if few is None or few.shape or not is_valid(model, few.params):
        return None
    return Tabled(few, coded.codes, domain)


def of_chain(script: Script, chain: Chain[Any], args: Sequence[Values], size: int) -> Tabled | None:
    """One site for all the results of a Chain, if its function makes only like distributions."""
    graph = script.graph
    if len(args) != 1 or chain not in graph.results:
        return None
    if (key := (Tabled, chain)) not in script.memo:
        script.memo[key] = _like_results(script, chain)
    if (few := script.memo[key]) is None:
        return None
    domain = graph.domains[chain.args[0]] or ()
    try:
        codes = codes_in(args[0], domain, graph.shared.codes(domain))
    except KeyError:  # a value from outside the domain
        return None
    return Tabled(few, np.broadcast_to(codes, size), graph.domains[chain] or ())


def _like_results(script: Script, chain: Chain[Any]) -> Site | None:
    results: list[Any] = script.graph.results[chain]
    first, domain = results[0], script.graph.domains[chain]
    if not isinstance(first, Distribution) or is_custom(first) or script.graph.forced:
        return None
    if not domain or len(domain) > MOST_OPTIONS or len(results) < LEAST_RESULTS:
        return None
    for result in results:
        if type(result) is not type(first) or result.family != first.family or result.shape != ():
            return None
        if result.serial < chain.serial or result.name or script.users[result] != 1:
            return None
        if result in script.asked or not all(type(arg) is Constant for arg in result.args):
            return None
    columns = zip(*([arg.value for arg in result.args] for result in results), strict=True)
    given = operands([collect(column) for column in columns])
    is_apart = len(set(results)) == len(results)
    return Site(first, given, len(results)) if given and is_apart else None
