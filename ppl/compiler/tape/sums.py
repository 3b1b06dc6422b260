"""The optimiser. Only the sum of the terms matters, so it pushes that sum as far down as it goes.

Constants and scalars come out of the loops, squares become dot products or sufficient statistics,
and like scalar terms become vectors. Nothing that feeds a comparison or an output is rewritten.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ppl.compiler.tape.gaussians import fewer_rows, log_volume, quadratic_form
from ppl.compiler.tape.graph import INTEGER, Graph, Indices, Node, ancestors, count_uses
from ppl.compiler.tape.packing import MIN_PACK, distinct_entries, heights, pack, restrict
from ppl.compiler.tape.primitives import PRIMITIVES
from ppl.compiler.tape.squares import reduced_squares
from ppl.compiler.tape.weights import Agenda, Weight, known, linear_parts

MAX_NESTING = 4  # Sums inside computed factors or branches, inside others.
GUARDS = ("where", "take", "log", "xlogy", "xlog1py")  # Terms that may forbid a state.


def add_up(graph: Graph, terms: Sequence[Node]) -> tuple[Node, list[Node]]:
    """The sum of all the entries of the terms, and the parts of it that may be minus infinity."""
    whole = Sum(Survey(graph, terms), 0)
    for term in terms:
        whole.add(term, 1.0)
    with np.errstate(all="ignore"):
        total = whole.finish()
    return total, [*whole.survey.guards, total]


class Survey:
    """What all the sums of one graph share."""

    def __init__(self, graph: Graph, terms: Sequence[Node]) -> None:
        self.graph, self.nodes = graph, ancestors(terms)
        self.uses = count_uses(self.nodes, terms)
        self.guards: list[Node] = []

    @cached_property
    def heights(self) -> dict[Node, int]:
        return heights(self.nodes)


class Sum:
    """A weighted sum on its way from nodes of any size to a constant plus weighted scalars."""

    def __init__(self, survey: Survey, depth: int) -> None:
        self.survey, self.graph, self.depth = survey, survey.graph, depth
        self.agenda = Agenda()
        self.constant = 0.0
        self.scalars: dict[Node, float] = defaultdict(float)
        self.picked: dict[Node, list[tuple[Node, Indices, Weight]]] = defaultdict(list)

    def add(self, node: Node, weight: Weight, size: int = 1) -> None:
        """Add a node, which may be a scalar that stands for `size` entries."""
        if node.size == 1 and type(weight) is not float:
            weight = float(np.sum(np.broadcast_to(weight, size)))
        elif node.size == 1:
            weight *= size
        if node.number is not None:
            self.constant += weight * node.number
        elif node.value is not None:
            self.constant += float(np.sum(weight * node.value))
        else:
            self.agenda.add(node, weight)

    def finish(self) -> Node:
        graph = self.graph
        self._drain()
        self._pack()
        self._drain()
        self.survey.guards += [node for node in self.scalars if node.op in GUARDS]
        total = graph.number(self.constant)
        scalars = self.scalars
        if len(scalars) > 2 * MIN_PACK:
            joined, weights = graph.concatenate(scalars), graph.constant(list(scalars.values()))
            return graph.apply("add", graph.sum(graph.apply("multiply", joined, weights)), total)
        for node in sorted(scalars, key=lambda node: node.serial):
            scaled = graph.apply("multiply", node, graph.number(scalars[node]))
            total = graph.apply("add", total, scaled)
        return total

    def _drain(self) -> None:
        while self.agenda.heap or self.picked:
            for node, weight in self.agenda:
                shared = self.depth > 0 and self.survey.uses.get(node, 1) > 1
                if (shared and node.op != "square") or not self._open(node, weight):
                    self._keep(node, weight)
            if self.picked:
                self._unite(*self.picked.popitem())

    def _pack(self) -> None:
        alike = defaultdict(list)
        for node in self.scalars:
            if node.op in PRIMITIVES:
                alike[node.op].append(node)
        for nodes in alike.values():
            if len(nodes) >= MIN_PACK:
                lanes = tuple(sorted(nodes, key=lambda node: node.serial))
                vector = pack(self.graph, lanes, self.survey.uses, self.survey.heights)
                self.add(vector, np.array([self.scalars.pop(node) for node in lanes]), len(lanes))

    def _keep(self, node: Node, weight: Weight) -> None:
        """Add up a node as it is."""
        if node.size > 4 * MIN_PACK and node.op in PRIMITIVES and (few := distinct_entries(node)):
            weight = np.bincount(few[1], np.broadcast_to(weight, node.size))
            node, weight = (
                restrict(self.graph, node, few[0]),
                weight if len(weight) > 1 else float(weight[0]),
            )
        if node.size > 1 and node.op in GUARDS:
            self.survey.guards.append(node)
        if (
            node.op == "log_expit"
            and node.size >= MIN_PACK
            and not node.flags & INTEGER
            and not np.ndim(weight)
        ):
            node = self.graph.node("logistic", node.args, 1)
        if isinstance(weight, np.ndarray):
            node, weight = self.graph.apply("multiply", node, self.graph.constant(weight)), 1.0
        self.scalars[self.graph.sum(node)] += weight

    def _nested(self, node: Node, weight: Weight, size: int) -> Node:
        inner = Sum(self.survey, self.depth + 1)
        inner.add(node, weight, size)
        return inner.finish()

    def _open(self, node: Node, weight: Weight) -> bool:
        """Replace a node by simpler parts, if it has any."""
        graph, args = self.graph, node.args
        if parts := linear_parts(node):
            for arg, factor in parts:
                self.add(arg, weight * factor, node.size)
        elif node.op == "sum":
            self.add(args[0], weight)
        elif node.op == "dot" and not node.data:
            self.add(graph.apply("multiply", *args), weight)
        elif node.op == "scatter":
            self.add(args[0], _at(weight, node.data))
        elif node.op == "concatenate":
            for arg, start in zip(args, node.data, strict=False):
                self.add(arg, _at(weight, slice(start, start + arg.size)))
        elif node.op in ("view", "gather"):
            indices = node.data if node.op == "gather" else node.data + np.arange(node.size)
            source = args[0]
            if source.op == "view":
                source, indices = source.args[0], indices + source.data
            self.picked[source].append((node, indices, weight))
        elif node.op in ("log", "xlogy", "xlog1py"):
            return self._logarithm(node, weight)
        elif node.op == "where":
            return self._choice(node, weight)
        elif node.size == 1:
            return False
        elif node.op == "square":
            return self._squares(args[0], weight)
        else:
            return node.op in ("multiply", "divide") and self._scaled(node, weight)
        return True

    def _unite(self, source: Node, picks: list[tuple[Node, Indices, Weight]]) -> None:
        """Picks that between them cover their source are a weighted sum of that source."""
        indices, order = np.unique(np.concatenate([pick[1] for pick in picks]), return_inverse=True)
        weights = np.bincount(order, np.concatenate([np.full(len(i), w) for _, i, w in picks]))
        if len(indices) == source.size:
            self.add(source, weights)
        elif source.op in PRIMITIVES and self.survey.uses.get(source, 1) <= len(picks):
            self.add(restrict(self.graph, source, indices), weights)
        elif len(picks) >= MIN_PACK:
            self._keep(self.graph.gather(source, indices), weights)
        else:
            for node, _, weight in picks:
                self._keep(node, weight)

    def _scaled(self, node: Node, weight: Weight) -> bool:
        """Take a computed scalar out of a product or a quotient."""
        a, b = node.args
        if node.op == "multiply" and a.size == 1:
            a, b = b, a
        if b.size > 1 or self.depth >= MAX_NESTING:
            return False
        self.scalars[self.graph.apply(node.op, self._nested(a, weight, a.size), b)] += 1.0
        return True

    def _choice(self, node: Node, weight: Weight) -> bool:
        test, *sides = node.args
        if test.value is not None:
            for side, chosen in zip(sides, (test.value != 0, test.value == 0), strict=True):
                if len(indices := np.flatnonzero(chosen)):
                    self.add(restrict(self.graph, side, indices), _at(weight, indices))
            return True
        wide = node.size > 1 or any(side.op in ("sum", "dot") for side in sides)
        if test.size > 1 or not wide or self.depth >= MAX_NESTING:
            return False
        totals = [self._nested(side, weight, node.size) for side in sides]
        self.scalars[self.graph.apply("where", test, *totals)] += 1.0
        return True

    def _logarithm(self, node: Node, weight: Weight) -> bool:
        graph, x = self.graph, node.args[-1]
        if node.op != "log":
            if (counts := known(node.args[0])) is None:
                return False
            logarithm = graph.apply("log" if node.op == "xlogy" else "log1p", x)
            if not (np.all(counts) or (x.size == 1 and np.any(counts))):
                return False
            self.add(logarithm, weight * counts, node.size)
        elif (logit := _logit_of(graph, x)) is not None:
            self.add(graph.apply("log_expit", logit), weight, node.size)
        elif x.op == "gather" and x.args[0].size < x.size:
            self.add(graph.gather(graph.apply("log", x.args[0]), x.data), weight)
        elif isinstance(weight, float) and (volume := log_volume(graph, node)):
            self.scalars[volume] += weight
        else:
            return False
        return True

    def _squares(self, x: Node, weight: Weight) -> bool:
        graph = self.graph
        scale: Weight = 1.0
        if isinstance(weight, np.ndarray):
            if not ((weight > 0).all() or (weight < 0).all()):
                return False
            scale, weight = np.sqrt(abs(weight)), float(np.sign(weight[0]))
        factors = []
        while x.op in ("multiply", "divide") and x.args[1].size == 1:
            factors += [(x.op, x.args[1])] * 2
            x = x.args[0]
        if x.op == "gather" and np.ndim(scale) == 0 and (np.bincount(x.data) == 1).all():
            x = x.args[0]  # The order is of no account.
        if reduced := reduced_squares(graph, x, scale):
            total = graph.number(reduced[1])
            for vector in reduced[0]:
                total = graph.apply("add", total, graph.sum(graph.apply("square", vector)))
        else:
            x = fewer_rows(graph, graph.apply("multiply", x, graph.constant(scale)))
            total = quadratic_form(graph, x) or graph.sum(graph.apply("square", x))
        for op, factor in factors:
            if factor.number is not None and 1e-50 < abs(factor.number) < 1e50:
                weight = weight * factor.number if op == "multiply" else weight / factor.number
            else:
                total = graph.apply(op, total, factor)
        self.scalars[total] += weight
        return True


def _at(weight: Weight, key: Indices | slice) -> Weight:
    return weight[key] if isinstance(weight, np.ndarray) else weight


def _logit_of(graph: Graph, x: Node) -> Node | None:
    """The logit of a node whose entries are `expit(z)` or `1 - expit(z)`."""
    offset: Weight = 0.0
    slope: Weight = 1.0
    while x.op != "expit":
        parts = linear_parts(x) or []
        moving = [part for part in parts if part[0].value is None]
        if len(moving) != 1:
            return None
        offset = offset + sum(slope * f * arg.value for arg, f in parts if arg.value is not None)
        x, slope = moving[0][0], slope * moving[0][1]
    if not np.all((offset == 0) & (slope == 1) | (offset == 1) & (slope == -1)):
        return None
    return graph.apply("multiply", x.args[0], graph.constant(slope))
