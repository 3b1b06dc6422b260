"""Automatic differentiation of plain NumPy functions, forward and in reverse."""

from ppl.autodiff.forward import Dual, derivative
from ppl.autodiff.reverse import grad

__all__ = ["Dual", "derivative", "grad"]
