"""`Assignment`: a change that gives many nodes values which were chosen beforehand."""

from collections.abc import Iterator
from typing import Any

from ppl.model.values import same
from ppl.objects.change import Change
from ppl.objects.nodes import Node
from ppl.objects.world import World


class Assignment(Change):
    """The nodes of `new` take the place of those of `old`. Its maker accounts for their choice."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.old: dict[Node, Any] = {}
        self.new: dict[Node, Any] = {}

    def make(self) -> None:
        """Make the change and assess it. It is refused if models outside hold on to its nodes."""
        self.refused |= any(node.active for node in self.new if node not in self.old)
        for node, value in self.new.items():
            if node.active and not same(node.rand, value):
                self.touch(node)
        self.run()
        self.refused |= any(node.active for node in self.old if node not in self.new)
        self.assess()

    def randomness(self, node: Node, law: Any) -> Any:
        is_given = node in self.new and not node.pin
        return self.new[node] if is_given else super().randomness(node, law)

    def proposal_terms(self) -> Iterator[tuple[Node, float]]:
        terms = super().proposal_terms()
        return ((node, term) for node, term in terms if not (node in self.old or node in self.new))
