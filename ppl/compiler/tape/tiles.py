"""Cuts long vectors, such as the rows of a large regression, into tiles that fit in the cache.

The gradient reads the data a second time. Each tile's part of the gradient runs straight
after its part of the value, so they come from main memory only once.
"""

from collections import defaultdict
from collections.abc import Sequence

from ppl.compiler.tape.graph import Graph, Node, ancestors
from ppl.compiler.tape.linear import product
from ppl.compiler.tape.primitives import PRIMITIVES

MIN_CELLS = 1 << 16  # A smaller matrix stays in the cache anyway.
MIN_LENGTH = 1 << 15
TILE_CELLS, MIN_ROWS, MAX_TILES = 1 << 14, 256, 128


def in_tiles(graph: Graph, value: Node, guards: Sequence[Node]) -> tuple[Node, list[Node]]:
    """The value and its guards, rebuilt on tiles if long vectors reach only elementwise sums."""
    nodes = ancestors([value])
    designs = set(filter(_is_design, nodes))
    longest = max([node.size for node in nodes if node.op in PRIMITIVES] + [MIN_LENGTH])
    vectors = {node for node in nodes if node.size == longest and node.op in PRIMITIVES}
    for seeds in (designs | vectors, designs):
        if seeds and (tiled := _tile(graph, nodes, seeds, guards)):
            return tiled
    return value, list(guards)


def _tile(
    graph: Graph, nodes: Sequence[Node], seeds: set[Node], guards: Sequence[Node]
) -> tuple[Node, list[Node]] | None:
    rowwise: dict[int, list[Node]] = defaultdict(list)
    long: set[Node] = set()
    later: dict[Node, Node] = {}
    for node in nodes:
        is_long = node in seeds or not long.isdisjoint(node.args)
        follows = any(arg in later for arg in node.args)
        if is_long and (follows or not _by_rows(node, long)):
            return None
        if is_long:
            rowwise[node.args[0].size if node.size == 1 else node.size].append(node)
        if is_long and node.size > 1:
            long.add(node)
        elif is_long or follows:
            later[node] = node
    totals: dict[Node, Node] = {}
    for rows, group in rowwise.items():
        totals |= _sum_by_tiles(graph, rows, group)
    for node in later:
        args = tuple([later.get(arg, arg) for arg in node.args])
        later[node] = totals.get(node) or graph.remake(node, args)
    return later[nodes[-1]], [later.get(guard, guard) for guard in guards if guard not in long]


def _is_design(node: Node) -> bool:
    if node.op != "matvec" or node.args[0].value is None:
        return False
    return node.args[0].size >= MIN_CELLS and node.size >= 4 * MIN_ROWS


def _sum_by_tiles(graph: Graph, rows: int, nodes: Sequence[Node]) -> dict[Node, Node]:
    """The new form of each sum among some nodes that go row by row."""
    columns = max(4, sum(node.args[1].size for node in nodes if _is_design(node)))
    step = max(TILE_CELLS // columns, MIN_ROWS, rows // MAX_TILES) // 64 * 64
    partials = defaultdict(list)
    for start in range(0, rows, step):
        size, tile = min(step, rows - start), dict[Node, Node]()
        for node in nodes:
            if _is_design(node):
                tile[node] = _rows_of(graph, node, start, size)
                continue
            args = [
                tile.get(x) or (graph.view(x, start, size) if x.size > 1 else x) for x in node.args
            ]
            if node.op == "dot":
                args = [graph.apply("chain" if node.data else "multiply", *args)]
            if node.op == "logistic":
                partials[node].append(graph.node("logistic", (args[0],), 1))
            elif node.size == 1:
                partials[node].append(graph.sum(args[0]))
            else:
                tile[node] = graph.apply(node.op, *args)
    return {node: graph.sum(graph.concatenate(parts)) for node, parts in partials.items()}


def _rows_of(graph: Graph, node: Node, start: int, size: int) -> Node:
    values, x = node.args[0].value, node.args[1]
    assert values is not None
    matrix = values.reshape(node.data[:2])
    part = graph.constant((matrix.T if node.data[2] else matrix)[start : start + size])
    return product(graph, part, x, size, x.size, 1, False, False)


def _by_rows(node: Node, long: set[Node]) -> bool:
    if _is_design(node):
        return node.args[1] not in long
    return node.op in PRIMITIVES or node.op in ("sum", "dot", "logistic")
