"""A switch in which the old result and the new one exchange their parameters.

Where a cluster is known by its first member, or by any other label, the label can change only if
the cluster's parameters go along. A trial of the switch finds which models correspond. The move
stands only if a trial of the way back finds the same, so the trials cancel from its ratio.
"""

from collections.abc import Iterator
from typing import Any

from ppl.objects.change import Change
from ppl.objects.laws import Family
from ppl.objects.nodes import LAW, Node, is_real
from ppl.objects.shortcut import Shortcut
from ppl.objects.world import World

SEARCH = 24  # pairs of nodes that are looked at, above the results
USERS = 24  # a model with more children than this is too well known to be exchanged


class Swap(Change):
    """Sets a site, and gives each node its partner's value, or a fresh one if that has none."""

    def __init__(self, world: World, site: Node, new: Any, partners: dict[Node, Node]) -> None:
        super().__init__(world)
        self.partners = partners
        self.olds = {node: node.rand for node in partners if node.active}
        self.refused = any(node.pin for node in partners)
        self.set(site, new)
        for node in self.olds:
            self.touch(node)
        self.run()
        self.refused |= not site.active or bool(self.visits) or any(n.pin for n in partners)
        self.assess()

    def randomness(self, node: Node, law: Any) -> Any:
        if node not in self.partners or node.pin:
            return super().randomness(node, law)
        if (partner := self.partners[node]) in self.olds:
            return self.olds[partner]
        return self._drawn(node, law, None)

    def proposal_terms(self) -> Iterator[tuple[Node, float]]:
        yield from (each for each in super().proposal_terms() if each[0] not in self.partners)
        for node, partner in self.partners.items():
            if node.active and partner not in self.olds:
                yield node, self.terms.get(node, 0.0)
            if node in self.olds and not partner.active:
                yield node, self.saved[node][LAW].log_drawn(self.olds[node])


def partners_for(world: World, site: Node, new: Any) -> dict[Node, Node]:
    """The real models in like places above the results that a site's new value would switch.

    There are none unless one of them stays in use, as a plain step does the rest.
    """
    trial, partners = Shortcut(world), {}
    if trial.run(site, new) is None:
        return {}
    pairs = [(was[-1], node.parents[-1]) for node, was in trial.switched[:SEARCH]]
    for old, now in pairs:
        if old is now or old.children is None or now.children is None:
            continue
        if _can_swap(old) and _can_swap(now) and old not in partners and now not in partners:
            partners[old], partners[now] = now, old
        if len(old.parents) == len(now.parents) and len(pairs) < 2 * SEARCH:
            pairs += zip(old.parents, now.parents, strict=True)
    trial.undo()
    stays = any(node not in trial.born and node not in trial.dead for node in partners)
    return partners if stays else {}


def _can_swap(node: Node) -> bool:
    is_plain = isinstance(node.law, Family) and not node.pin and not node.tuning.own
    return is_plain and is_real(node) and len(node.children) <= USERS
