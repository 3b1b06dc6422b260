"""Counts censored data by the tails of its distribution, so that it needs no latent."""

from functools import partial
from typing import Any

import numpy as np

from ppl.compiler.sources import DENSITY_CELLS, Sources
from ppl.model.distribution import Distribution
from ppl.model.univariate import Univariate
from ppl.structure.censored import Censored


class Tails(Distribution[Any]):
    """The density of `inner` where `side` is 0, and its mass below (-1) or above (1) the value."""

    def __init__(self, inner: Univariate[Any], side: Any) -> None:
        self.inner, self.side, self.parameters = inner, side, inner.parameters
        self.name = inner.label

    @property
    def family(self) -> Any:
        return self

    def consistent(self, *params: Any) -> tuple[Any, str]:
        return self.inner.consistent(*params)

    def log_density(self, x: Any, *params: Any) -> Any:
        parts = []
        for side in np.unique(self.side).tolist():
            at = np.flatnonzero(self.side == side)
            own = [_entries(value, np.shape(x), at) for value in (x, *params)]
            if side:
                parts.append(self.inner.log_tail(own[0], side > 0, *own[1:]))
            else:
                parts.append(self.inner.pointwise(*own))
        return np.concatenate(parts)[np.argsort(np.argsort(self.side, kind="stable"))].reshape(
            np.shape(x)
        )


def _entries(value: Any, shape: tuple[int, ...], at: Any) -> Any:
    return np.reshape(np.broadcast_to(value, shape), (-1,))[at] if np.shape(value) else value


def weight(sources: Sources, seen: Censored) -> Any:
    """The log weight of each entry of the data."""
    side = (seen.data == seen.high) * 1 - (seen.data == seen.low)
    model = Tails(seen.source, np.ravel(side))
    density = partial(sources.context.densities.log_density, model, False)
    return sources.algebra.apply(
        model, density, [seen.data, *sources.params(seen.source)], DENSITY_CELLS
    )
