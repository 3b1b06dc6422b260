"""Reverse mode: a function is recorded on a tape, which gives its whole gradient in one sweep."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from ppl.autodiff.forward import Dual, as_real
from ppl.compiler.tape import Builder, Expr
from ppl.compiler.tape.expr import graph_of, lift
from ppl.compiler.tape.graph import ACTIVE, VARIES, Graph, Node
from ppl.compiler.tape.primitives import PRIMITIVES
from ppl.compiler.tape.reverse import differentiate
from ppl.errors import BadValue

# The graph of the outermost call of `grad`, which those inside it share.
_recording: ContextVar[Graph | None] = ContextVar("recording", default=None)


def grad(f: Callable[..., Any]) -> Callable[..., Any]:
    """The gradient of a scalar function `f` in its first argument, by reverse mode.

    Each call records `f` afresh, so `f` may loop, and may branch on its argument with `if`.

    >>> ppl.grad(lambda x: x[0] * x[1] + np.exp(x[1]))([2.0, 0.0])
    array([0., 3.])
    >>> ppl.grad(lambda x: x**2 if x > 0 else -x)(3.0)
    6.0
    """

    def slope(x: Any, *args: Any, **options: Any) -> Any:
        def bound(x: Any) -> Any:
            return f(x, *args, **options)

        x = as_real(x)
        graph = _recording.get() or graph_of([_primal(x)])
        if graph is not None:
            return _record(bound, x, graph)
        recording = Recording()
        token = _recording.set(recording.graph)
        try:
            return _each_part(recording.run, _record(bound, x, recording.graph))
        finally:
            _recording.reset(token)

    return slope


def _primal(x: Any) -> Any:
    while isinstance(x, Dual):
        x = x.value
    return x


def _with_primal(x: Any, primal: Expr) -> Any:
    if isinstance(x, Dual):
        return Dual(_with_primal(x.value, primal), x.derivative, tag=x.tag)
    return primal


def _each_part(function: Callable[[Any], Any], x: Any) -> Any:
    if isinstance(x, Dual):
        return Dual(_each_part(function, x.value), _each_part(function, x.derivative), tag=x.tag)
    return function(x)


def _record(f: Callable[[Any], Any], x: Any, graph: Graph) -> Any:
    """The gradient as an expression. Dual numbers wrap expressions, and so pass through."""
    point = lift(graph, _primal(x))
    flags = point.node.flags | VARIES | ACTIVE
    node = graph.fresh("alias", (point.node,), point.size, None, flags)
    result = as_real(f(_with_primal(x, Expr(graph, node, point.shape))))
    if result.shape:
        raise BadValue(
            f"grad needs a function that returns one number, but this one returns shape"
            f" {result.shape}. Sum the result, or use `derivative` for the Jacobian."
        )

    def gradient(part: Any) -> Expr:
        return Expr(graph, differentiate(graph, lift(graph, part).node, [node])[0], point.shape)

    return _each_part(gradient, result)


class Recording:
    """A graph whose inputs are all known, so that it can answer a Python `if` as it grows."""

    def __init__(self) -> None:
        self.builder = Builder()
        self.graph = self.builder.graph
        self.graph.oracle = self.value
        self.values: dict[Node, Any] = {}

    def run(self, expr: Expr) -> Any:
        """The value of an expression, from a tape."""
        values = _outputs(self.builder, expr, np.empty(0)).reshape(expr.shape)
        return values if expr.shape else float(values)

    def value(self, top: Node) -> Any:
        """The value of a node, working out each node below it only once."""
        pending = [top]
        while pending:
            node = pending.pop()
            if waiting := [arg for arg in node.args if arg not in self.values]:
                pending += [node, *waiting]
            elif node not in self.values:
                self.values[node] = _compute(node, [self.values[arg] for arg in node.args])
        return self.values[top]


def _compute(node: Node, args: list[Any]) -> Any:
    if node.value is not None:
        return node.value
    if node.op in PRIMITIVES:
        with np.errstate(all="ignore"):
            return np.asarray(PRIMITIVES[node.op].value(*args), float)
    if node.op == "view":
        return args[0][node.data : node.data + node.size]
    builder = Builder()
    inputs = tuple(builder.position(arg.size).node for arg in args)
    copy = builder.graph.fresh(node.op, inputs, node.size, node.data, 0)
    return _outputs(builder, Expr(builder.graph, copy, (node.size,)), np.concatenate(args))


def _outputs(builder: Builder, expr: Expr, position: Any) -> Any:
    from ppl.kernels.tape import all_outputs  # Forward mode needs no kernels.

    return all_outputs(builder.finish([], [expr]), position[None], np.empty((1, 0)))[0]
