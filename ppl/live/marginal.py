"""One model's distribution, from draws or exact tables, in the forms that a card draws."""

import math
import sys
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.inference.posterior import Posterior
from ppl.inference.trace import Trace, as_array, as_numbers, categories, equality_key
from ppl.model.core import Model

Floats = NDArray[np.float64]

MAX_ENTRIES = 40  # of a vector, on its card
MAX_SORTED = 50_000  # numbers from which a card takes its quantiles


def leading(trace: Trace, model: Model[Any]) -> Trace:
    """A trace of one model, which if it is an array is flat and cut to `MAX_ENTRIES`."""
    column = trace.columns[model]
    shape = column.shape and (min(math.prod(column.shape), MAX_ENTRIES),)
    return Trace({model: column._replace(shape=shape)}, trace.batches)


class Marginal:
    """Values along a first axis, with weights that sum to 1, or None where they are all alike.

    An array's weights may have its shape, and are then each entry's own.
    `listed` says that the values are all those that the model can take, each once.
    """

    def __init__(self, values: NDArray[Any], weights: Floats | None, listed: bool = False) -> None:
        self.values, self.weights, self.listed = values, weights, listed

    @classmethod
    def of(cls, posterior: Posterior, model: Model[Any]) -> Marginal:
        if posterior.exact:
            found = posterior.outcomes(model)
            values, shares = found.entries(MAX_ENTRIES) if found.by_entry else found
            return cls(values, shares, listed=values.ndim == 1)
        trace = leading(posterior.trace, model)
        weights = None if posterior.trace_weights is None else posterior.trace_weights.ravel()
        domain = trace.columns[model].domain
        if domain is not None and not trace.columns[model].shape:
            return cls._counted(trace.cells(model), weights, domain)
        values = trace.values(model)
        if values.dtype == bool and values.ndim == 2:
            return cls._counted(values, weights, (False, True))
        return cls(values.reshape(trace.chains * trace.draws, *values.shape[2:]), weights)

    @classmethod
    def _counted(cls, codes: NDArray[Any], weights: Any, domain: Sequence[Any]) -> Marginal:
        counts = np.bincount(codes.ravel().astype(np.intp), weights, len(domain))
        return cls(as_array(domain), counts / counts.sum(), listed=True)

    @cached_property
    def tally(self) -> dict[Hashable, tuple[Any, float]]:
        """Each distinct value and its probability, by the value's key."""
        if self.values.dtype == object or self.values.ndim > 1 or self.listed:
            distinct, codes = categories(self.values.tolist())
        else:
            unique, codes = np.unique(self.values, return_inverse=True)
            distinct = unique.tolist()
        counts = np.bincount(codes, self.weights)
        shares = (counts / counts.sum()).tolist()
        return {equality_key(v): (v, p) for v, p in zip(distinct, shares, strict=True)}

    def chance(self, key: Hashable) -> float:
        return self.tally[key][1] if key in self.tally else 0.0

    @cached_property
    def numbers(self) -> NDArray[Any] | None:
        """The values as (value, entry), or None if they are not numbers."""
        numbers = as_numbers(self.values)
        if numbers is None or not numbers.size:
            return None
        return numbers.reshape(len(numbers), -1)[:, :MAX_ENTRIES]

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of each entry."""
        assert self.numbers is not None
        with np.errstate(all="ignore"):
            origin = np.nan_to_num(self.numbers[0].astype(float), posinf=0, neginf=0)
            shifted = self.numbers - origin  # so that a constant has a spread of exactly zero
            mean = np.average(shifted, 0, self.weights)
            return origin + mean, np.sqrt(np.average((shifted - mean) ** 2, 0, self.weights))

    @cached_property
    def _sorted(self) -> tuple[Floats, Floats]:
        """Each entry's values in order, and the probability that lies before each of them."""
        assert self.numbers is not None
        if self.weights is None:
            thinned = self.numbers[:: math.ceil(self.numbers.size / MAX_SORTED)]
            values = np.sort(thinned.T.astype(float))
            below = np.linspace(0, 1, len(thinned) + 1)
            return values, np.broadcast_to(below, (len(values), len(below)))
        rows = self.numbers.T.astype(float)
        order = np.argsort(rows)
        weights = np.take_along_axis(np.broadcast_to(self.weights.T, rows.shape), order, 1)
        below = np.pad(np.cumsum(weights, axis=1), ((0, 0), (1, 0)))
        return np.take_along_axis(rows, order, 1), below

    def quantiles(self, *levels: float) -> Floats:
        """Shaped (entry, level). They are held within the finite values, for the sake of axes."""
        found = []
        for values, below in zip(*self._sorted, strict=True):
            first, end = np.searchsorted(values, [-sys.float_info.max, math.inf])
            places = np.clip(np.searchsorted(below, levels) - 1, first, end - 1)
            found.append(values[places] if first < end else np.zeros(len(levels)))
        return np.array(found)

    def histogram(self, edges: Floats) -> Floats:
        """The probability between each two edges, of the first entry."""
        values, below = self._sorted
        return np.asarray(np.diff(below[0][np.searchsorted(values[0], edges)]))
