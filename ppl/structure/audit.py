"""Checks of observed data against its models, made before any engine runs."""

import math
import sys
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from ppl.errors import OTHER_MODEL, BadType, BadValue, ImpossibleEvidence
from ppl.model.compose import Apply
from ppl.model.conditions import Equals
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.multivariate import MultivariateNormal
from ppl.model.operators import Op
from ppl.model.supports import Integers, Interval, Simplex, Support
from ppl.model.values import SCALARS, SEQUENCES, kind_of, show, value_key
from ppl.structure.graph import Graph
from ppl.structure.replay import Examples
from ppl.structure.tables import Domain

GROSS = 0.01  # a misfit that rounding does not explain, even at a wild draw from the prior


def check_observations(facts: Iterable[Fact], graph: Graph) -> None:
    """Raise `ImpossibleEvidence` for a value that its model can never take."""
    passed: set[Hashable] = set()
    for fact in facts:
        model, seen = fact.model, fact.payload
        if not isinstance(seen, Equals):
            continue
        domain = graph.domains[model]
        if isinstance(model, Apply) and not model.kind and kind_of(seen.value):
            _check_function(model, domain, graph)
        if domain is not None:
            key = (id(domain), seen.value) if type(seen.value) in SCALARS else fact
            if key not in passed and not any(map(seen, domain)) and not _may_fail(model, graph):
                is_data = isinstance(seen.value, SEQUENCES) and set(map(type, domain)) <= SCALARS
                hint = ", one at a time (observe each entry on a model of its own)" * is_data
                _refuse(fact, show(seen.value), f"its values are {show(list(domain))}{hint}")
            passed.add(key)
        elif isinstance(model, Distribution) and model not in graph.opaque:
            _check_support(fact, model, seen, graph)


def _check_function(model: Apply[Any], domain: Domain | None, graph: Graph) -> None:
    """Refuse a function that is observed as a number, but gives models."""
    if domain is None and model in graph.opaque:
        domain = tuple(value for (value,) in graph.examples.of([model]))
    if domain and all(isinstance(value, Model) for value in domain):
        raise BadType(f"{model.label} is observed, but its function gives a model.{OTHER_MODEL}")


def _may_fail(model: Model[Any], graph: Graph) -> bool:
    """Whether a function raised for some values, which may be the real fault."""
    table, domain = graph.tables.get(model), graph.domains[model] or ()
    return len(domain) == 1 and domain[0] is None and bool(table.errors if table else True)


def _check_support(fact: Fact, model: Distribution[Any], seen: Equals, graph: Graph) -> None:
    if type(model).support is Distribution.support or any(a.shape is None for a in model.args):
        return
    # A bound that depends on other models comes out as NaN, and so excludes nothing.
    unknown = [
        np.broadcast_to(math.nan, arg.shape) if arg.shape else math.nan for arg in model.args
    ]
    params = [
        a.value if type(a) is Constant else u for a, u in zip(model.args, unknown, strict=True)
    ]
    support = model.support(*params)
    if isinstance(support, Interval | Integers):
        wrong = (seen.value < support.low) | (seen.value > support.high)
    elif not any(np.isnan(bound).any() for bound in support):
        wrong = ~support.contains(seen.value)
    else:
        return
    if seen.missing is not None:
        wrong = wrong & ~seen.missing.any(axis=tuple(range(-model.event_ndim, 0)))
    if wrong is not False and np.any(wrong):
        _refuse(fact, _first(seen, wrong), f"its values are {_in_words(support, wrong)}")
    if model.continuous and isinstance(support, Interval | Simplex):
        _check_ends(fact, model, support or (0.0, 0.0), graph)


def _check_ends(fact: Fact, model: Distribution[Any], ends: Any, graph: Graph) -> None:
    """Refuse data at an end of the range, where the density is zero or infinite, as Beta's is."""
    seen = fact.payload
    at_end = (seen.value == ends[0]) | (seen.value == ends[1])
    if at_end is False or not np.any(at_end := at_end & ~np.asarray(seen.missing, bool)):
        return
    free = [arg for arg in model.args if type(arg) is not Constant]
    if not free or any(a.kind in ("bool", "int") or graph.domains[a] is not None for a in free):
        return
    if model.event_ndim:
        at_end = at_end.any(axis=-1)
    with np.errstate(all="ignore"):
        logs = [model.log_density(seen.value, *params) for params in graph.examples.of(model.args)]
    if logs and np.any(wrong := at_end & np.isinf(logs).all(axis=0)):
        raise BadValue(
            f"{model.label} was observed as {_first(seen, wrong)}, at the end of its range, where "
            "its density is zero or infinite. Move such data a little inside the range, or give "
            "that value a point mass with `Dist`."
        )


def _first(seen: Equals, wrong: Any) -> str:
    """The first wrong datum, and its place."""
    at = tuple(np.argwhere(wrong)[0].tolist())
    where = f" at index {at[0] if len(at) == 1 else at}" if at else ""
    return show(np.asarray(seen.value)[at]) + where


def _in_words(support: Support, wrong: Any) -> str:
    if not isinstance(support, Interval | Integers):
        return (type(support).__doc__ or "").strip(".").lower()
    *ends, wrong = np.broadcast_arrays(support.low, support.high, wrong)
    low, high = (end[wrong][0] for end in ends)
    words = [
        f"{word} {end:g}" for word, end in (("from", low), ("up to", high)) if np.isfinite(end)
    ]
    return " ".join(words).replace(f"from {sys.float_info.min:g}", "above 0")


def _refuse(fact: Fact, value: str, allowed: str) -> None:
    raise ImpossibleEvidence(
        f"{fact.model.label} was observed as {value}, but {allowed}. "
        f"Change or remove that observation ({fact.handle.origin}).",
        [fact.handle],
    )


def check_matrices(models: Iterable[Model[Any]], graph: Graph) -> None:
    """Refuse a random covariance that is not symmetric, or a factor that is not triangular.

    Kernels read only one triangle, so they would not notice. One draw shows a wrong form.
    """
    found = {model.origin: model for model in models if type(model) is MultivariateNormal}
    inner = {result for results in graph.results.values() for result in results} if found else ()
    for model in found.values():
        if not model.args[1].fixed and model not in inner and model not in graph.forced:
            with np.errstate(all="ignore"):
                for (matrix,) in Examples(graph, 1).of(model.args[1:]):
                    if np.ndim(matrix) > 1 and len(set(np.shape(matrix)[-2:])) == 1:
                        model.check_form(np.asarray(matrix, float), GROSS)


def repeated_data(facts: Iterable[Fact], *, scalars: bool) -> list[str]:
    """A remark for each data set that is observed twice, by like models of the same arguments.

    Single numbers repeat by chance, so they count only if real and from different lines.
    """
    first: dict[Hashable, Fact] = {}
    remarks = []
    for fact in facts:
        model, seen = fact.model, fact.payload
        if isinstance(seen, Equals) and isinstance(model, Distribution):
            if not model.shape and not (scalars and model.continuous):
                continue
            data = value_key(seen.value)
            earlier = first.setdefault((model.family, data, _form(model.args, 4)), fact)
            by_chance = model.origin == earlier.model.origin and math.prod(model.shape or ()) < 3
            if earlier is not fact and not by_chance:
                remarks.append(
                    f"The same data is observed twice from the same arguments, so it counts twice: "
                    f"{earlier.handle.origin} and {fact.handle.origin}."
                )
    return list(dict.fromkeys(remarks))


def _form(models: Iterable[Model[Any]], depth: int) -> Hashable:
    """A key that is equal for the same expressions of the same random models."""
    return tuple(
        value_key(m.value)
        if isinstance(m, Constant)
        else (m.f, _form(m.args, depth - 1))
        if isinstance(m, Op) and depth
        else id(m)
        for m in models
    )
