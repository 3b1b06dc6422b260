"""An outline, placed on the page: a box for each node, a frame round each object, and lines."""

from collections.abc import Mapping
from typing import Any

from ppl.live.cards import Card, Data, tag
from ppl.live.catalogue import Catalogue
from ppl.live.layout import MARGIN, Box, Point, place
from ppl.live.outline import Node, Outline
from ppl.model.core import Model
from ppl.model.knobs import Knob

# In units of the font size, as the page draws them.
WIDTH, TITLE, ROW, HISTOGRAM, PAD, HEADING, DIP = 12.0, 2.1, 1.31, 4.0, 0.5, 1.8, 1.2
MAX_ROWS = 5  # bars in sight on a node
ACROSS, ACROSS_INSIDE = 5, 3  # boxes in a row, of the graph and of one object


class Diagram:
    """Places the nodes of each object, and then the objects."""

    def __init__(
        self,
        outline: Outline,
        nodes: dict[str, Node],
        cards: Mapping[Model[Any], Card],
        catalogue: Catalogue,
    ) -> None:
        self._outline, self._nodes, self._cards, self._catalogue = outline, nodes, cards, catalogue
        self._arrows = [(a, b) for a, b in outline.arrows if a in nodes and b in nodes]
        self._ties = [(a, b) for a, b in outline.ties if a in nodes and b in nodes]
        members: dict[str, list[str]] = {}
        for key in nodes:
            members.setdefault(self._owner(key) or key, []).append(key)
        self._titles = [self._title(name, keys) for name, keys in members.items()]
        blocks = list(map(self._block, self._titles, members.values(), strict=True))
        self._block_of = {key: i for i, keys in enumerate(members.values()) for key in keys}
        between = [(self._block_of[a], self._block_of[b]) for a, b in self._arrows]
        sizes = [size for size, _ in blocks]
        self._layout = place(sizes, [(a, b) for a, b in between if a != b], ACROSS)
        self._boxes = {
            key: box._replace(x=box.x + frame.x, y=box.y + frame.y)
            for (_, inner), frame in zip(blocks, self._layout.boxes, strict=True)
            for key, box in inner.items()
        }

    def section(self) -> Data:
        """What the graph panel draws."""
        frames, bends = self._layout
        rights = [box.x + box.width for box in frames] + [x for ps in bends.values() for x, _ in ps]
        titled = [(box, title) for box, title in zip(frames, self._titles, strict=True) if title]
        edges = [self._arrow(*pair) for pair in self._arrows] + [self._tie(*p) for p in self._ties]
        return {
            "width": max(rights) + MARGIN,
            "height": max(box.y + box.height for box in frames) + MARGIN + DIP * bool(self._ties),
            "nodes": [self._node(key) for key in self._nodes],
            "groups": [box._asdict() | {"label": title} for box, title in titled],
            "edges": edges,
            "note": self._note(),
        }

    def _note(self) -> str:
        if left_out := len(set(self._outline.keys.values())) - len(self._nodes):
            return f"{left_out:,} more models lie further out: search for one."
        arrows, ties = (
            "Arrows run from causes to effects. ",
            "Dashes are evidence that ties models.",
        )
        return arrows * bool(self._arrows) + ties * bool(self._ties)

    def _owner(self, key: str) -> str:
        """The path of the object whose attribute a node is, if it is one."""
        owner, _, attribute = key.rpartition(".")
        is_path = attribute.isidentifier() and self._nodes[key].model in self._catalogue.ids
        return owner if is_path else ""

    def _title(self, name: str, keys: list[str]) -> str:
        copies = max(self._nodes[key].copies for key in keys)
        if copies > 1:
            is_said = self._catalogue.name(self._nodes[keys[0]].model) == name  # by its one node
            return f"{'' if is_said else name.replace('[…]', '')} × {copies:,}".strip()
        return "" if keys == [name] else name

    def _block(self, title: str, keys: list[str]) -> tuple[Point, dict[str, Box]]:
        """The size of a lone node or of an object's frame, and the boxes within it."""
        sizes = [(WIDTH, _height(self._cards.get(self._nodes[key].model))) for key in keys]
        if not title:
            return sizes[0], {keys[0]: Box(0, 0, *sizes[0])}
        at = {key: i for i, key in enumerate(keys)}
        arrows = [(at[a], at[b]) for a, b in self._arrows if a in at and b in at]
        placed = place(sizes, arrows, ACROSS_INSIDE).boxes
        boxes = [box._replace(x=box.x - MARGIN, y=box.y - MARGIN + HEADING) for box in placed]
        size = max(b.x + b.width for b in boxes) + PAD, max(b.y + b.height for b in boxes) + PAD
        return size, dict(zip(keys, boxes, strict=True))

    def _node(self, key: str) -> Data:
        model, copies = self._nodes[key]
        card, name, owner = self._cards.get(model), self._catalogue.name(model), self._owner(key)
        mark = tag(self._outline.facts.get(model, []))
        shape = f"{'×'.join(map(str, model.shape))} values" if model.shape else ""
        words = [f"knob at {model.value:.4g}"] if isinstance(model, Knob) else [shape, mark]
        return self._boxes[key]._asdict() | {
            "id": self._catalogue.ids.get(model),
            "key": key,
            "name": name,
            "label": key[len(owner) + 1 :] if owner and copies == 1 else name,
            "kind": card and card.kind,
            "mark": mark,
            "note": "" if card and card.kind != "intervals" else ", ".join(filter(None, words)),
        }

    def _arrow(self, cause: str, effect: str) -> Data:
        start, end = self._boxes[cause], self._boxes[effect]
        bends = self._layout.bends.get((self._block_of[cause], self._block_of[effect]), [])
        xs = [_middle(start), *(x for x, _ in bends), _middle(end)]
        down = end.y > start.y
        first = _towards(start, xs[1]), start.y + down * start.height
        frames = self._layout.boxes
        top = frames[self._block_of[cause]].y
        floor = max(frame.y + frame.height for frame in frames if frame.y == top)
        if first[1] < floor < end.y:  # clear the taller boxes of the row before turning
            bends = [(first[0], floor), *bends]
        last = _towards(end, xs[-2]), end.y + (not down) * end.height
        return {"points": [first, *bends, last], "directed": True, "ends": [cause, effect]}

    def _tie(self, a: str, b: str) -> Data:
        left, right = sorted([self._boxes[a], self._boxes[b]])
        shift = 0.15 * WIDTH * (1 if a != b else -1)
        first = _middle(left) + shift, left.y + left.height
        last = _middle(right) - shift, right.y + right.height
        return {"points": [first, last], "directed": False, "ends": [a, b]}


def _height(card: Card | None) -> float:
    if card and card.kind == "bars":
        return TITLE + ROW * min(len(card.rows), MAX_ROWS + 0.5)
    return TITLE + ROW + HISTOGRAM * bool(card and card.kind == "histogram")


def _middle(box: Box) -> float:
    return box.x + box.width / 2


def _towards(box: Box, x: float) -> float:
    """Where on a box's edge an arrow to or from `x` meets it, so that arrows keep apart."""
    return _middle(box) + max(-0.4 * box.width, min(0.4 * box.width, 0.25 * (x - _middle(box))))
