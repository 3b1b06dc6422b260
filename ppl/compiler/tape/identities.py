"""Identities that replace a primitive by something cheaper, as its node is made.

Each takes the graph and the arguments, and returns the simpler node or None.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from ppl.compiler.tape.primitives import PRIMITIVES

if TYPE_CHECKING:
    from ppl.compiler.tape.graph import Graph, Node

MAX_DEPTH = 4  # Rearrangements through which a logarithm looks for its exponential.
TESTS = {name for name, primitive in PRIMITIVES.items() if primitive.boolean}


def _add(graph: Graph, a: Node, b: Node) -> Node | None:
    return a if b.number == 0 else b if a.number == 0 else None


def _subtract(graph: Graph, a: Node, b: Node) -> Node | None:
    return a if b.number == 0 else None


def _multiply(graph: Graph, a: Node, b: Node) -> Node | None:
    if a is b:
        return graph.apply("square", a)
    return a if b.number == 1 else b if a.number == 1 else None


def _chain(graph: Graph, a: Node, b: Node) -> Node | None:
    for factor, other in (a, b), (b, a):
        if factor.number == 0:
            return factor
        if factor.number == -1:
            return graph.apply("negative", other)
        if factor.number is not None and math.isfinite(factor.number):
            if other.op == "negative":
                factor, other = graph.number(-factor.number), other.args[0]
            if other.op == "multiply" and 1e-50 < abs(inner := other.args[1].number or 0) < 1e50:
                factor, other = graph.apply("multiply", factor, graph.number(inner)), other.args[0]
            return graph.apply("multiply", other, factor)
    return None


def _divide(graph: Graph, a: Node, b: Node) -> Node | None:
    if b.active and b.size == 1 < a.size:
        return graph.apply("multiply", a, graph.apply("divide", graph.number(1), b))
    if a.number == 1 and b.op == "add" and b.active:
        for one, power in b.args, b.args[::-1]:
            if one.number == 1 and power.op == "exp":
                return graph.apply("expit", graph.apply("negative", *power.args))
    return a if b.number == 1 else None


def _negative(graph: Graph, a: Node) -> Node | None:
    return a.args[0] if a.op == "negative" else None


def _square(graph: Graph, a: Node) -> Node | None:
    """This takes the root out of a recurrence on a variance. Whole numbers keep their rounding."""
    return graph.apply("not_negative", *a.args) if a.op == "sqrt" and a.active else None


def _power(graph: Graph, a: Node, b: Node) -> Node | None:
    """The library's loop is not vectorised, and `t ** shape` is most of a Weibull's density."""
    if b.active and a.value is not None and a.size > 1 and ((a.value > 0) & (a.value != 1)).all():
        return graph.apply("exp", graph.apply("multiply", b, graph.apply("log", a)))
    match b.number:
        case -0.5:
            return graph.apply("divide", graph.number(1), graph.apply("sqrt", a))
        case -1:
            return graph.apply("divide", graph.number(1), a)
        case 0:
            return graph.number(1)
        case 0.5:
            return graph.apply("sqrt", a)
        case 1:
            return a
        case 2:
            return graph.apply("square", a)
        case 3:
            return graph.apply("multiply", a, graph.apply("square", a))
    return None


def _where(graph: Graph, test: Node, a: Node, b: Node) -> Node | None:
    if test.number is not None:
        return a if test.number else b
    return a if a is b else None


def _connective(decisive: bool) -> Callable[[Graph, Node, Node], Node | None]:
    """The rule of `or`, which true decides, or of `and`, which false decides."""

    def rule(graph: Graph, a: Node, b: Node) -> Node | None:
        for known, other in (a, b), (b, a):
            if known.number is not None and bool(known.number) == decisive:
                return graph.number(decisive)
            if known.number is not None and other.op in TESTS:
                return other
        return a if a is b and a.op in TESTS else None

    return rule


def _less_equal(graph: Graph, a: Node, b: Node) -> Node | None:
    """A check that `expit(z)` is a probability needs only that z is a number."""
    chance = b if a.number == 0 else a if b.number == 1 else None
    return graph.apply("equal", *chance.args * 2) if chance and chance.op == "expit" else None


def _not_equal(graph: Graph, a: Node, b: Node) -> Node | None:
    return a if b.number == 0 and a.op in TESTS else None


def _logaddexp(graph: Graph, a: Node, b: Node) -> Node | None:
    return a if b.number == -math.inf else b if a.number == -math.inf else None


def _exact_log(graph: Graph, x: Node, complement: bool, depth: int = 0) -> Node | None:
    """log(x), or log(1 - x), from the argument of the `exp` or `expit` that made x.

    It stays finite where x underflows, as a Gamma or a Dirichlet with a tiny shape often does.
    """
    if not x.active or depth > MAX_DEPTH:
        return None
    if x.op == "expit":
        return graph.apply(
            "log_expit", graph.apply("negative", *x.args) if complement else x.args[0]
        )
    if x.op == "exp" and not complement:
        return x.args[0]
    if x.op == "subtract" and x.args[0].number == 1:
        return _exact_log(graph, x.args[1], not complement, depth + 1)
    if x.op not in ("view", "gather", "concatenate"):
        return None
    logs = []
    for arg in x.args:
        if (log := _exact_log(graph, arg, complement, depth + 1)) is None:
            return None
        logs.append(log)
    if x.op == "concatenate":
        return graph.concatenate(logs)
    return graph.view(logs[0], x.data, x.size) if x.op == "view" else graph.gather(logs[0], x.data)


def _log(graph: Graph, x: Node) -> Node | None:
    return _exact_log(graph, x, False)


def _log1p(graph: Graph, x: Node) -> Node | None:
    if x.op == "exp" and x.active:
        return graph.apply("negative", graph.apply("log_expit", graph.apply("negative", *x.args)))
    return _exact_log(graph, x.args[0], True) if x.op == "negative" else None


def _times(logarithm: Callable[[Graph, Node], Node | None]) -> Callable[..., Node | None]:
    def rule(graph: Graph, a: Node, x: Node) -> Node | None:
        log = logarithm(graph, x)
        return log and graph.apply("chain", a, log)

    return rule


IDENTITIES: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "chain": _chain,
    "divide": _divide,
    "negative": _negative,
    "square": _square,
    "log": _log,
    "log1p": _log1p,
    "xlogy": _times(_log),
    "xlog1py": _times(_log1p),
    "power": _power,
    "where": _where,
    "logical_and": _connective(False),
    "logical_or": _connective(True),
    "less_equal": _less_equal,
    "not_equal": _not_equal,
    "logaddexp": _logaddexp,
}
