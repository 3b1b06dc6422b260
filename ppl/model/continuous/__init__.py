"""Distributions of real numbers."""

from ppl.model.continuous.bounded import (
    TINY,
    Beta,
    Exponential,
    Gamma,
    HalfCauchy,
    HalfFlat,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    LogNormal,
    Uniform,
)
from ppl.model.continuous.unbounded import LOG_ROOT_2PI, Cauchy, Flat, Laplace, Normal, StudentT

__all__ = [
    "LOG_ROOT_2PI",
    "TINY",
    "Beta",
    "Cauchy",
    "Exponential",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "Normal",
    "StudentT",
    "Uniform",
]
