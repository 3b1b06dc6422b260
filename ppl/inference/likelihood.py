"""The log likelihood of each observation at each stored draw, for LOO and WAIC."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.errors import Unsupported
from ppl.inference.outcomes import Outcomes
from ppl.inference.predict import Predictor
from ppl.inference.recall import Rows, gather
from ppl.inference.trace import as_array, as_numbers, categories
from ppl.model.chain import Chain, Scoped
from ppl.model.conditions import Equals
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.inverses import solve
from ppl.model.knobs import pinned_knobs
from ppl.model.operators import Ufunc
from ppl.structure.censored import Censored, censored

Floats = NDArray[np.float64]


class Seen(NamedTuple):
    """At these rows, the observation says that `model` has `values`, one for each row."""

    model: Model[Any]
    rows: Rows
    values: NDArray[Any]
    log_jacobian: NDArray[Any]


def pointwise(predictor: Predictor, fact: Fact) -> Floats:
    """A row for each draw, and an entry for each independent datum that is not missing."""
    size, data = predictor.recall.size, fact.payload
    if clipped := censored(fact, predictor.recall.problem.graph):
        with np.errstate(all="ignore"):
            return gather(fact.model, _tails(predictor, clipped), size)
    value = as_row(data.value)
    values = np.broadcast_to(value, (size, *value.shape[1:]))
    pending = [Seen(fact.model, np.arange(size), values, np.broadcast_to(0.0, values.shape))]
    found: list[tuple[Rows, Floats]] = []
    with np.errstate(all="ignore"), pinned_knobs(predictor.recall.knobs):
        while pending:
            seen = pending.pop()
            if isinstance(seen.model, Distribution):
                terms = gather(fact.model, _densities(predictor, seen, data), len(seen.rows))
                found.append((seen.rows, terms))
            elif isinstance(seen.model, Constant):  # it held, or the draw would not exist
                found.append((seen.rows, np.zeros(seen.values.shape)))
            else:
                pending += _passed_down(predictor, seen, fact)
    rows, parts = zip(*found, strict=True)
    return np.concatenate(parts)[np.argsort(np.concatenate(rows))]


def as_row(datum: Any) -> NDArray[Any]:
    """One observation along a first axis: as numbers, if it is a list of them."""
    row = as_array([datum])
    numbers = as_numbers(row)
    return row if numbers is None else numbers


def _densities(predictor: Predictor, seen: Seen, data: Equals) -> Iterator[Floats]:
    model, start = seen.model, 0
    assert isinstance(model, Distribution)
    event = tuple(range(-model.event_ndim, 0))
    for arguments in predictor.recall.chunks(model.args, seen.rows):
        span = slice(start, start := start + len(arguments[0]))
        x = seen.values[span] + 0
        params = [
            np.array(argument.tolist()) if argument.dtype == object else argument + 0
            for argument in arguments
        ]
        if data.missing is not None and event:
            each = zip(x, *params, strict=True)
            terms = np.array([model.log_observed(row, data.missing, *p) for row, *p in each])
        else:
            axes = x.ndim - model.event_ndim
            rules = zip(params, model.parameters, strict=True)
            terms = model.pointwise(x, *(_align(p, axes + rule.ndim) for p, (_, rule) in rules))
        terms = terms + seen.log_jacobian[span].sum(axis=event)
        yield terms if data.missing is None else terms[:, ~data.missing.all(axis=event)]


def _tails(predictor: Predictor, clipped: Censored) -> Iterator[Floats]:
    """The densities of censored data, with the mass of a tail for each entry at a bound."""
    model, data, low, high = clipped
    for arguments in predictor.recall.chunks(model.args):
        x = np.broadcast_to(data, (len(arguments[0]), *np.shape(data)))
        params = [_align(np.asarray(argument, float), x.ndim) for argument in arguments]
        tails = [model.log_tail(x, upper, *params) for upper in (False, True)]
        yield np.select([x == low, x == high], tails, model.pointwise(x, *params))


def _align(values: NDArray[Any], axes: int) -> NDArray[Any]:
    """Put axes of length one after the first, so that the rest broadcast as they do in one draw."""
    return np.expand_dims(values, tuple(range(1, 1 + axes - values.ndim)))


def _passed_down(predictor: Predictor, seen: Seen, fact: Fact) -> list[Seen]:
    model, recall = seen.model, predictor.recall

    def values_of(part: Model[Any]) -> NDArray[Any]:
        return gather(part, (v for (v,) in recall.chunks([part], seen.rows)), len(seen.rows))

    if model in recall.problem.graph.stand_ins:
        return [seen._replace(model=recall.problem.graph.stand_ins[model])]
    if isinstance(model, Scoped):
        return [seen._replace(model=model.args[0])]
    if isinstance(model, Chain):
        parents = [Outcomes(values_of(arg)).items() for arg in model.args]
        distinct, codes = categories(
            zip(*parents, strict=True) if parents else [()] * len(seen.rows)
        )
        groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        return [
            Seen(model.expand(*values), *(array[at] for array in seen[1:]))
            for values, at in zip(distinct, groups, strict=True)
        ]
    if isinstance(model, Ufunc) and (noise := predictor.noise(model)) is not None:
        position = [arg is noise for arg in model.args].index(True)
        others = [
            arg.value if type(arg) is Constant else _align(values_of(arg), seen.values.ndim)
            for arg in model.args
            if arg is not noise
        ]
        if solved := solve(model.f, position, seen.values, *others, positive=True):
            return [Seen(noise, seen.rows, solved[0], seen.log_jacobian + solved[1])]
    raise Unsupported(
        f"{fact.model.label} has no pointwise likelihood, because it is observed through "
        f"{model.label}, which has no density. Observe a distribution, or leave out log_likelihood."
    )
