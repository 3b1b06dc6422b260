"""A distribution with its parameters for many particles."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.inference.particles.calls import lifted, shape_of
from ppl.model.distribution import Distribution
from ppl.model.supports import REAL
from ppl.model.values import everywhere, kind_of


class Site:
    """A distribution with checked parameters, lined up behind an axis of particles."""

    batch: tuple[int, ...]  # of one particle's independent draws
    shape: tuple[int, ...]  # of one particle's value

    def __init__(self, model: Distribution[Any], given: Sequence[Any], size: int) -> None:
        shapes = [shape_of(operand) for operand in given]
        self.model, self.size = model, size
        if model.shape is None or any(arg.shape is None for arg in model.args):
            self.batch = model.batch_shape(*shapes)
            self.shape = self.batch + model.event(*shapes)
        else:
            self.shape, self.batch = model.shape, model.shape[: len(model.shape) - model.event_ndim]
        ranks = [len(self.batch) + rule.ndim for _, rule in model.parameters]
        params = map(lifted, given, ranks, strict=False)
        self.params = [p + 0 if kind_of(p) == "bool" else p for p in params]

    def draw(self, rng: np.random.Generator) -> NDArray[Any]:
        """A value for each particle."""
        return np.asarray(self.model.draw(rng, (self.size, *self.batch), *self.params))

    def log_density(self, x: Any) -> NDArray[np.float64]:
        """The log density of each draw of each particle's batch."""
        x = x + 0 if kind_of(x) == "bool" else x
        return self.each(self.model.pointwise(x, *self.params))

    def each(self, result: Any) -> NDArray[Any]:
        """A result for each draw of each particle's batch."""
        shape = (self.size, *self.batch)
        return result if getattr(result, "shape", None) == shape else np.broadcast_to(result, shape)


def is_valid(model: Distribution[Any], params: Sequence[Any]) -> bool:
    """Whether the parameters are allowed for every particle."""
    for (_, rule), param in zip(model.parameters, params, strict=True):
        if rule is REAL and type(param) is np.ndarray and math.isfinite(param.sum()):
            continue  # one pass, and no array made
        if not everywhere(rule.test(param)):
            return False
    return everywhere(model.consistent(*params)[0])
