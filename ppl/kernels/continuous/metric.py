"""The linear map from white coordinates, in which the posterior is round, to positions."""

from typing import NamedTuple

from ppl.kernels.continuous.parts import part
from ppl.kernels.continuous.target import Matrix, Vector, dot


class Metric(NamedTuple):
    """The map A = diag(scale) (I + Σ stretch[k] u[k] u[k]ᵀ), with A Aᵀ the inverse mass matrix.

    The rows u of `directions` are orthonormal. With none the metric is diagonal, and with as many
    as there are dimensions it is dense.
    """

    scale: Vector
    directions: Matrix
    stretch: Vector


@part(forceinline=True)
def displace(metric: Metric, start: Vector, length: float, white: Vector, out: Vector) -> None:
    """out = start + length A white."""
    scale = metric.scale
    for i in range(len(out)):
        out[i] = start[i] + length * scale[i] * white[i]
    for k in range(len(metric.stretch)):
        direction = metric.directions[k]
        extra = length * metric.stretch[k] * dot(direction, white)
        for i in range(len(out)):
            out[i] += extra * scale[i] * direction[i]


@part(forceinline=True)
def whiten(metric: Metric, gradient: Vector, out: Vector) -> None:
    """out = Aᵀ gradient, the gradient in white coordinates."""
    for i in range(len(out)):
        out[i] = metric.scale[i] * gradient[i]
    for k in range(len(metric.stretch)):
        direction = metric.directions[k]
        extra = metric.stretch[k] * dot(direction, out)
        for i in range(len(out)):
            out[i] += extra * direction[i]
