"""The model's graph as a reader wants it: named models only, grouped by object, repeats folded."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ppl.live.cards import Card, Data, tag
from ppl.live.catalogue import Catalogue, family
from ppl.live.layout import MARGIN, Box, place
from ppl.model.core import Constant, Knob, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.structure.problem import Problem

MAX_NODES = 80  # past this, only those nearest to the selected model are drawn
MAX_REPEATS = 6  # more objects of one family than this are drawn as one
WIDTH, TITLE, ROW, PAD = 11.0, 2.05, 1.31, 0.5  # in units of the font size, as the page draws them
MAX_ROWS = 5


class Node(NamedTuple):
    """`model` stands for `copies` models, where a family is folded."""

    model: Model[Any]
    copies: int


class Outline:
    """The nodes by name, causes first, with arrows, and ties where evidence links two of them."""

    def __init__(self, problem: Problem, catalogue: Catalogue) -> None:
        self.facts: dict[Model[Any], list[Fact]] = {}
        for fact in (*problem.evidence, *problem.interventions):
            self.facts.setdefault(fact.model, []).append(fact)
        self._catalogue = catalogue
        names = {m: catalogue.name(m) for m in problem.models if self._is_drawn(m)}
        self.keys = _folded(names)
        self.arrows: dict[tuple[str, str], None] = {}
        self.ties: dict[tuple[str, str], None] = {}
        self._connect(problem)

    def _is_drawn(self, model: Model[Any]) -> bool:
        if model in self._catalogue.ids or isinstance(model, Knob):
            return True
        is_data = model in self.facts and isinstance(model, Distribution)
        return is_data or (self._is_named(model) and not isinstance(model, Constant))

    def _is_named(self, model: Model[Any]) -> bool:
        return bool(model.name) and not (model.name or "").startswith(("`", "the "))

    def _connect(self, problem: Problem) -> None:
        """Follow each model back through those that are not drawn."""
        nearest: dict[Model[Any], tuple[str, ...]] = {}
        for model in problem.models:
            uses = problem.graph.uses(model)
            sources = tuple(dict.fromkeys(key for used in uses for key in nearest[used]))
            if key := self.keys.get(model):
                self.arrows.update({(source, key): None for source in sources if source != key})
                nearest[model] = (key,)
            else:
                nearest[model] = sources[:MAX_NODES]
                if model in self.facts and sources:
                    self.ties.update(
                        {(sources[0], other): None for other in sources[1:MAX_REPEATS]}
                    )
                    if len(sources) == 1:
                        self.ties[sources[0], sources[0]] = None

    def nodes(self, selected: Model[Any] | None) -> dict[str, Node]:
        """The nodes to draw. A folded one shows the selected model, or else its first."""
        counts, nodes = Counter(self.keys.values()), {}
        for model, key in self.keys.items():
            if key not in nodes or model is selected:
                nodes[key] = Node(model, counts[key])
        if len(nodes) <= MAX_NODES:
            return nodes
        near = self._nearest(self._key(selected), nodes)
        return {key: node for key, node in nodes.items() if key in near}

    def _key(self, model: Model[Any] | None) -> str:
        return self.keys[
            next(iter(self.keys)) if model is None or model not in self.keys else model
        ]

    def _nearest(self, start: str, others: Iterable[str]) -> set[str]:
        neighbours: dict[str, list[str]] = {}
        for a, b in (*self.arrows, *self.ties):
            neighbours.setdefault(a, []).append(b)
            neighbours.setdefault(b, []).append(a)
        found: set[str] = set()
        queue, rest = deque([start]), iter(others)
        while len(found) < MAX_NODES:
            if (key := queue.popleft() if queue else next(rest)) not in found:
                found.add(key)
                queue += neighbours.get(key, ())
        return found


def _folded(names: Mapping[Model[Any], str]) -> dict[Model[Any], str]:
    """Each model's node. Names such as `x17` count as a family only where there are very many."""
    keys = dict(names)
    for fold, most in ((family, MAX_REPEATS), (lambda name: re.sub(r"\d+", "…", name), MAX_NODES)):
        families = {model: fold(key) for model, key in keys.items()}
        sizes = Counter({key: families[model] for model, key in keys.items()}.values())
        keys = {m: families[m] if sizes[families[m]] > most else key for m, key in keys.items()}
    return keys


def diagram(
    outline: Outline, nodes: dict[str, Node], cards: Mapping[Model[Any], Card], catalogue: Catalogue
) -> Data:
    """Boxes for the nodes and for the objects that own them, and lines between them."""
    owners: dict[str, list[str]] = {}
    for key, node in nodes.items():
        owners.setdefault(_owner(key, node, catalogue) or key, []).append(key)
    blocks = [_Block(name, keys, nodes, cards, outline) for name, keys in owners.items()]
    block_of = {key: i for i, block in enumerate(blocks) for key in block.inner}
    arrows, ties = (
        [e for e in edges if set(e) <= set(nodes)] for edges in (outline.arrows, outline.ties)
    )
    between = [(block_of[a], block_of[b]) for a, b in arrows if block_of[a] != block_of[b]]
    outer = place([block.size for block in blocks], between, across=7 if len(blocks) > 20 else 4)
    boxes = {
        key: box._replace(x=box.x + frame.x, y=box.y + frame.y)
        for block, frame in zip(blocks, outer, strict=True)
        for key, box in block.inner.items()
    }
    left_out = len(set(outline.keys.values())) - len(nodes)
    hints = ["Arrows run from causes to effects."] + [
        "Dashes are evidence that ties models."
    ] * bool(ties)
    return {
        "width": max(box.x + box.width for box in outer) + MARGIN,
        "height": max(box.y + box.height for box in outer) + MARGIN + 1.2 * bool(ties),
        "nodes": [_node(nodes[key], key, boxes[key], cards, outline, catalogue) for key in nodes],
        "groups": [
            f._asdict() | {"label": b.title} for b, f in zip(blocks, outer, strict=True) if b.title
        ],
        "edges": [_arrow(boxes[a], boxes[b]) for a, b in arrows]
        + [_tie(boxes[a], boxes[b]) for a, b in ties],
        "note": f"{left_out:,} more models lie further out: search for one."
        if left_out
        else " ".join(hints),
    }


class _Block:
    """One node alone, or the nodes of one object inside a titled frame."""

    def __init__(
        self,
        name: str,
        keys: list[str],
        nodes: dict[str, Node],
        cards: Mapping[Model[Any], Card],
        outline: Outline,
    ) -> None:
        sizes = [(WIDTH, _height(cards.get(nodes[key].model))) for key in keys]
        count = max(nodes[key].copies for key in keys)
        if keys == [name] and count == 1:
            self.title, self.size, self.inner = "", sizes[0], {name: Box(0, 0, *sizes[0])}
            return
        at = {key: i for i, key in enumerate(keys)}
        boxes = place(sizes, [(at[a], at[b]) for a, b in outline.arrows if a in at and b in at], 3)
        self.title = name.replace("[…]", "") + (f" × {count:,}" if count > 1 else "")
        self.inner = {
            key: box._replace(x=box.x - MARGIN, y=box.y - MARGIN + 1.8)
            for key, box in zip(keys, boxes, strict=True)
        }
        corners = [(box.x + box.width, box.y + box.height) for box in self.inner.values()]
        self.size = max(x for x, _ in corners) + PAD, max(y for _, y in corners) + PAD


def _owner(key: str, node: Node, catalogue: Catalogue) -> str:
    """The path of the object whose attribute a model is, if it is one."""
    owner, _, attribute = key.rpartition(".")
    return owner if attribute.isidentifier() and node.model in catalogue.ids else ""


def _height(card: Card | None) -> float:
    if card and card.kind == "bars":
        return TITLE + ROW * min(len(card.rows), MAX_ROWS + 0.5)
    return TITLE + 1.3 + (4.0 if card and card.kind == "histogram" else 0)


def _node(
    node: Node,
    key: str,
    box: Box,
    cards: Mapping[Model[Any], Card],
    outline: Outline,
    catalogue: Catalogue,
) -> Data:
    model, card = node.model, cards.get(node.model)
    name, mark = catalogue.name(model), tag(outline.facts.get(model, []))
    owner = _owner(key, node, catalogue)
    shape = f"{'×'.join(map(str, model.shape))} values" if model.shape else ""
    words = [f"knob at {model.value:.4g}"] if isinstance(model, Knob) else [shape, mark]
    return box._asdict() | {
        "id": catalogue.ids.get(model),
        "name": name,
        "label": key[len(owner) + 1 :] if owner and node.copies == 1 else name,
        "kind": card and card.kind,
        "mark": mark,
        "note": "" if card and card.kind != "intervals" else ", ".join(filter(None, words)),
    }


def _arrow(start: Box, end: Box) -> Data:
    lean = max(-0.3, min(0.3, 0.02 * (end.x - start.x)))  # spreads the arrows along a node's edge
    down = end.y > start.y
    x0, x1 = start.x + (0.5 + lean) * start.width, end.x + (0.5 - lean) * end.width
    y0, y1 = start.y + down * start.height, end.y + (not down) * end.height
    return {"points": [x0, y0, x1, y1], "directed": True}


def _tie(a: Box, b: Box) -> Data:
    left, right = sorted([a, b])
    inward = 0.65 if a != b else 0.35
    x0, x1 = left.x + inward * left.width, right.x + (1 - inward) * right.width
    return {"points": [x0, left.y + left.height, x1, right.y + right.height], "directed": False}
