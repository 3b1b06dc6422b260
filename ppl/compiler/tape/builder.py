"""Builds a tape from NumPy expressions."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ppl.compiler.tape import cholesky, extras, linear  # noqa: F401  (NumPy's functions)
from ppl.compiler.tape.code import Section, Tape
from ppl.compiler.tape.expr import Expr, lift
from ppl.compiler.tape.graph import ACTIVE, INTEGER, VARIES, Graph, Node
from ppl.compiler.tape.lanes import side_by_side
from ppl.compiler.tape.layout import lay_out
from ppl.compiler.tape.recurrences import solve_recurrences
from ppl.compiler.tape.reverse import differentiate
from ppl.compiler.tape.sums import add_up
from ppl.compiler.tape.tiles import in_tiles
from ppl.compiler.tape.traced import Shape


class Elimination:
    """A plan of variable elimination, as the words that a tape keeps: its length, then its code."""

    def __init__(self, plan: Any) -> None:
        self.work_size = int(plan.work_size)
        header = [len(plan.code), self.work_size]
        self.words = np.concatenate([header, plan.code]).astype(np.int64).view(np.int32)


class Builder:
    """Hands out inputs, and turns expressions of them into a tape.

    >>> from ppl.compiler.tape import Builder
    >>> from ppl.kernels.tape import gradient, workspace
    >>> b = Builder()
    >>> x = b.position(2)
    >>> tape, slope = b.finish([-0.5 * x**2]), np.empty(2)
    >>> gradient(tape, workspace(tape), np.array([1.0, 2.0]), slope), slope
    (-2.5, array([-1., -2.]))
    """

    def __init__(self) -> None:
        self.graph = Graph()
        self.dimension = self.integer_count = 0
        self.positions: list[Node] = []

    def position(self, shape: int | Shape = ()) -> Expr:
        """The next entries of the position, with respect to which the gradient is taken."""
        start = self.dimension
        expr = self._input(shape, lambda: self.integer_count + start, VARIES | ACTIVE, False)
        self.dimension += expr.size
        self.positions.append(expr.node)
        return expr

    def integers(self, shape: int | Shape = (), boolean: bool = False) -> Expr:
        """The next integer inputs. A kernel sets input `i` by writing `work[i]`."""
        start = self.integer_count
        expr = self._input(shape, lambda: start, INTEGER, boolean)
        self.integer_count += expr.size
        return expr

    def _input(self, shape: int | Shape, slot: Any, flags: int, boolean: bool) -> Expr:
        shape = np.broadcast_shapes(shape)
        size = math.prod(shape)
        node = self.graph.fresh("input", (), size, slot, flags) if size else self.graph.constant(())
        return Expr(self.graph, node, shape, boolean)

    def constant(self, value: Any) -> Expr:
        """A number, an array or a nested list of numbers and `Expr`s, as an `Expr`."""
        return lift(self.graph, value)

    def sum_out(self, plan: Any, tables: Any) -> Expr:
        """The log of the total weight of a factor graph, whose flat tables are computed."""
        cells = self.constant(tables).node
        return Expr(self.graph, self.graph.node("sum_out", (cells,), 1, Elimination(plan)), ())

    def finish(
        self, terms: Iterable[Any], outputs: Iterable[Any] = (), *, optimise: bool = True
    ) -> Tape:
        """The tape whose log density is the sum of all the entries of the terms."""
        graph = self.graph
        summands = [self.constant(term).node for term in terms]
        if optimise:
            value, guards = add_up(graph, summands)
            for rebuild in (solve_recurrences, side_by_side, in_tiles):
                value, guards = rebuild(graph, value, guards)
        else:
            value, guards = graph.sum(graph.concatenate(summands)), summands
        finite = graph.concatenate([graph.sum(graph.apply("isfinite", x)) for x in guards])
        entries = graph.number(sum(guard.size for guard in guards))
        roots = {
            Section.VALUE: value,
            Section.GRADIENT: graph.concatenate(differentiate(graph, value, self.positions)),
            Section.OUTPUTS: graph.concatenate([self.constant(x).node for x in outputs]),
            Section.VIOLATIONS: graph.apply("subtract", entries, graph.sum(finite)),
        }
        return lay_out(graph, roots, self.dimension, self.integer_count)
