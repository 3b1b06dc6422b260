"""Tapes: NumPy expressions turned into data for one compiled interpreter."""

from ppl.compiler.tape.builder import Builder
from ppl.compiler.tape.code import Tape
from ppl.compiler.tape.expr import Expr

__all__ = ["Builder", "Expr", "Tape"]
