"""Writes a latent whose scale is random as its location plus its scale times a standard draw.

Where the data say little about such a latent, that form has no funnel for a sampler to stick in.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.compiler.context import Context
from ppl.compiler.latents import Latent
from ppl.compiler.nodes import BY_POSITION, NOT_NEGATIVE, Node, Rule
from ppl.model import continuous
from ppl.model.distribution import Distribution
from ppl.model.multivariate import MultivariateNormal

# Families whose last parameter is a scale, and whether a location comes before it.
_HAS_LOCATION: dict[type, bool] = {
    continuous.Normal: True,
    continuous.LogNormal: True,
    continuous.StudentT: True,
    continuous.Cauchy: True,
    continuous.Laplace: True,
    continuous.HalfNormal: False,
    continuous.HalfStudentT: False,
    continuous.HalfCauchy: False,
    MultivariateNormal: True,
}


def is_funnel(context: Context, model: Distribution[Any], params: Sequence[Any]) -> bool:
    """Whether a latent with these cells as its parameters has such a form."""
    if type(model) not in _HAS_LOCATION or type(scale := params[-1]) is not Node:
        return False
    single = len(scale.shape) == 2 or not model.event_ndim
    return (
        bool(scale.varies & BY_POSITION)
        and single
        and context.densities.doubts(model, params) == ()
    )


def uncentred(latent: Latent, params: Sequence[Any]) -> tuple[Node, Node]:
    """The value of a funnel, and the log density of its free numbers."""
    model, nodes, (*rest, scale) = latent.model, latent.nodes, params
    if isinstance(model, MultivariateNormal):
        free = latent.free_numbers(latent.shape)
        factor = nodes.call(model.factor, [scale], Rule.ALONE, scale.shape)
        spread = nodes.call(_correlated, (free, factor), Rule.ALONE, latent.shape)
        return nodes.call(np.add, (rest[0], spread)), latent.standard_weight(free, 1)
    if isinstance(model, continuous.LogNormal):
        free = latent.free_numbers(latent.shape)
        x = nodes.call(np.exp, [nodes.call(_stretched, (free, scale, rest[0]))])
        x.span = NOT_NEGATIVE
        return x, latent.standard_weight(free, 0)
    located = _HAS_LOCATION[type(model)]
    standard = [None, None, *rest[: len(rest) - located], *[0.0] * located, 1.0]
    x = nodes.call(_stretched, (latent.value(*standard), scale, rest[-1] if located else 0.0))
    x.span = 0 if located else NOT_NEGATIVE
    return x, latent.weight(*standard)


def _stretched(z: Any, scale: Any, location: Any) -> Any:
    return location + scale * z


def _correlated(z: Any, factor: Any) -> Any:
    return factor @ z if z.ndim == 1 else z @ factor.T
