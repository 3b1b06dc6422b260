"""Writes a latent whose scale is random as its location plus its scale times a standard draw.

Where the data say little about such a latent, that form has no funnel for a sampler to stick in.
A Gamma or a Beta whose concentration is random is written so on the scale of its log or its logit.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl.compiler.context import Context
from ppl.compiler.latents import Latent
from ppl.compiler.nodes import BY_POSITION, NOT_NEGATIVE, Node, Rule
from ppl.model import continuous
from ppl.model.distribution import Distribution
from ppl.model.multivariate import MultivariateNormal

VAST = 1e8  # a concentration beyond which a standard draw is normal to within 1e-4
SLIGHT = 0.1  # and one below which the width stops growing, or rounding would swamp the weight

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


def _log_ratio(a: Any, b: Any) -> Any:
    return np.log(a) - np.log(b)


def _log_inverse_ratio(a: Any, b: Any) -> Any:
    return np.log(b) - np.log(a)


def _gamma_spread(a: Any, _: Any) -> Any:
    return 1 / np.sqrt(a + SLIGHT)


def _beta_spread(a: Any, b: Any) -> Any:
    return np.sqrt(1 / (a + SLIGHT) + 1 / (b + SLIGHT))


# Families that a concentration narrows: the mode of the log or logit, and the width there.
_CONCENTRATED: dict[type, tuple[Callable[..., Any], Callable[..., Any]]] = {
    continuous.Gamma: (_log_ratio, _gamma_spread),
    continuous.InverseGamma: (_log_inverse_ratio, _gamma_spread),
    continuous.Beta: (_log_ratio, _beta_spread),
}


def is_funnel(context: Context, model: Distribution[Any], params: Sequence[Any]) -> bool:
    """Whether a latent with these cells as its parameters has such a form."""
    if type(model) in _CONCENTRATED:
        widths = params if type(model) is continuous.Beta else params[:1]
    else:
        widths = params[-1:] if type(model) in _HAS_LOCATION else ()
    random = [width for width in widths if type(width) is Node and width.varies & BY_POSITION]
    single = not model.event_ndim or all(len(width.shape) == 2 for width in random)
    return bool(random) and single and context.densities.doubts(model, params) == ()


def uncentred(latent: Latent, params: Sequence[Any]) -> tuple[Node, Node]:
    """The value of a funnel, and the log density of its free numbers."""
    model, nodes, (*rest, scale) = latent.model, latent.nodes, params
    if type(model) in _CONCENTRATED:
        return _unconcentrated(latent, params)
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


def _unconcentrated(latent: Latent, params: Sequence[Any]) -> tuple[Node, Node]:
    """The weight takes its parameters no larger than `VAST`, where its terms still cancel well."""
    nodes, free = latent.nodes, latent.free_numbers(latent.shape)

    def place(params: Sequence[Any]) -> Node:
        centre, spread = (nodes.call(f, params) for f in _CONCENTRATED[type(latent.model)])
        latent.free = nodes.call(_stretched, (free, spread, centre))
        return spread

    place(params)
    x = latent.value(None, None, *params)
    capped = [latent.context.cell(np.minimum, param, VAST) for param in params]
    for param in capped:
        if type(param) is Node:
            param.span = NOT_NEGATIVE
    stretch = nodes.call(np.log, [place(capped)])
    weight, latent.free = latent.weight(None, None, *capped), free
    return x, nodes.call(np.add, (weight, stretch))


def _stretched(z: Any, scale: Any, location: Any) -> Any:
    return location + scale * z


def _correlated(z: Any, factor: Any) -> Any:
    return factor @ z if z.ndim == 1 else z @ factor.T
