"""`Change`: an update that draws and proposes randomness, and knows its acceptance ratio."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.errors import Unsupported
from ppl.model.values import same
from ppl.objects import guides
from ppl.objects.guides import Guide, OwnGuide
from ppl.objects.heirs import Heirs
from ppl.objects.laws import NEVER, Law
from ppl.objects.nodes import ACTIVE, FAULT, LAW, LP, PIN, RAND, VALUE, Node, Pin
from ppl.objects.roles import Index
from ppl.objects.update import Update

if TYPE_CHECKING:
    from ppl.objects.shortcut import Shortcut
    from ppl.objects.world import World

# From a law and the randomness, to new randomness and log q(old | new) - log q(new | old).
Walk = Callable[[Law, Any], tuple[Any, float]]


class Change(Update):
    """Say what to propose with `set`, `walk` and `redraw`; then `run`, `assess`, and `commit` or
    `undo`.

    A model that becomes active is drawn under its guide, and one that retires is scored as the
    reverse move would draw it. With `heirs`, the first may instead inherit the randomness of a
    second whose place it takes.
    """

    def __init__(self, world: World, heirs: Heirs | None = None) -> None:
        super().__init__(world)
        self.heirs = heirs
        self.wishes: dict[Node, Any] = {}
        self.terms: dict[Node, float] = {}  # each node's part in the ratio of proposal densities
        self.drawn: dict[Node, Node | None] = {}  # fresh randomness, or the node that it came from

    backward: dict[Node, Guide | None] | None = None  # the guides of the reverse move's redraws
    carried: dict[Node, Any] | None = None  # proposals that pass to a node's heir
    peeked: dict[Node, tuple[Law, Any]] | None = None  # draws that a shortcut made for this move
    passed: Any = None  # the model that is proposed under a condition, and that condition
    weight = proposal = 0.0
    order = sites = 0

    def set(self, node: Node, rand: Any, log_ratio: float = 0.0) -> None:
        """Propose this randomness."""
        self.wishes[node] = rand, log_ratio
        self.touch(node)

    def walk(self, node: Node, walk: Walk) -> None:
        """Propose by a walk, in a move that may change the node's law too.

        A coin picks the old law or the new, so that the reverse move can walk under the same one.
        """
        if self.world.dice.random() < 0.5:
            self.set(node, *walk(node.law, node.rand))
        else:
            self.wishes[node] = walk
            self.touch(node)

    def redraw(self, node: Node, guide: Guide | None) -> None:
        """Propose a draw from the node's new law."""
        self.wishes[node] = guide
        self.touch(node)

    def randomness(self, node: Node, law: Any) -> Any:
        before, pin = self.saved[node], node.pin
        if pin is not None:
            if pin.missing is not None:
                return self._completed(node, law, pin)
            if node in self.drawn:
                del self.drawn[node], self.terms[node]
            return pin.value
        if not before[ACTIVE] or before[PIN] is not None or before[LAW] is None:
            return self._fresh(node, law)
        if node in self.wishes:
            return self._wished(node, law, before)
        fitted = self.heirs and self.heirs.fitted(node, law, node, before[LAW], before[RAND])
        if fitted and fitted[1]:
            self.terms[node] = fitted[1]
        elif self.terms:
            self.terms.pop(node, None)
        return fitted[0] if fitted else before[RAND]

    def _wished(self, node: Node, law: Law, before: tuple[Any, ...]) -> Any:
        wish = self.wishes[node]
        if type(wish) is not tuple:
            if not callable(wish):
                return self._drawn(node, law, wish)
            if not law.resembles(before[LAW]) and type(law) is not Law:
                self.refused = True
                return before[RAND]
            wish = wish(law, before[RAND])
        self.terms[node] = wish[1]
        return wish[0]

    def _drawn(self, node: Node, law: Law, guide: Guide | None) -> Any:
        was, rand = (self.peeked or {}).get(node, (None, None))
        if (
            was
            and (was.model is law.model or type(node.role) is Index)
            and same(was.values, law.values)
        ):
            log_density = guides.log_drawn(law, guide, rand, self.world.dice)
        else:
            rand, log_density = guides.draw(law, guide, self.world.dice)
        self.terms[node], self.drawn[node] = -log_density, None
        return rand

    def _fresh(self, node: Node, law: Law) -> Any:
        world = self.world
        if self.heirs and (elder := self.heirs.elder(node)) and elder is not node:
            self.save(elder)
            was = self.saved[elder]
            rand = self.carried.get(elder, was[RAND]) if self.carried else was[RAND]
            if was[PIN] is None and (fitted := self.heirs.fitted(node, law, elder, was[LAW], rand)):
                self.terms[node], self.drawn[node] = fitted[1], elder
                return fitted[0]
        if world.hints and node.model in world.hints:
            hint = world.hints.pop(node.model)
            if law.log_density(hint) > NEVER:
                self.terms[node], self.drawn[node] = 0.0, None
                return hint
        if world.catalog.staged and not law.proper and type(node.guide) is not OwnGuide:
            law.model.init_rand(world.dice.rng, *law.values)  # raises: it has no prior
        return self._drawn(node, law, node.guide)

    def _completed(self, node: Node, law: Any, pin: Pin) -> Any:
        """The randomness of a node that is observed in some entries."""
        before, wish = self.saved[node], self.wishes.get(node, ())
        was = before[PIN] if before[ACTIVE] and before[LAW] is not None else None
        alike = was is not None and np.array_equal(was.missing, pin.missing)
        redrawn = wish is None or isinstance(wish, Guide)
        if alike and not redrawn and not self.world.catalog.setup.is_alone(node.model):
            self.drawn.pop(node, None)
            rand = self._wished(node, law, before) if wish else before[RAND]
            return np.where(pin.missing, rand, pin.value)
        self.refused |= node in self.wishes and not alike
        rand = law.complete(self.world.dice, pin.value, pin.missing)
        self.terms[node], self.drawn[node] = -law.log_completion(rand, pin.missing), None
        return rand

    def assess(self) -> None:
        """Total the changes in weight, in order and in sites, and the ratio of the proposal.

        A factor of zero is left out of `weight`; its node is in the world's `broken`.
        """
        broken, weight = self.world.broken, 0.0
        for node, before in self.saved.items():
            new, old = node.lp, before[LP]
            if new == NEVER:
                broken[node], new = None, 0.0
            elif old == NEVER:
                broken.pop(node, None)
            weight += new if old == NEVER else new - old
            if node.pin is not before[PIN] or (node.pin and node.active is not before[ACTIVE]):
                self._recount(node, before)
            elif node.size:
                self.sites += node.size * (node.active - before[ACTIVE])
        self.weight = weight
        self.proposal = sum([term for _, term in self.proposal_terms()])

    def _recount(self, node: Node, before: tuple[Any, ...]) -> None:
        if node.active:
            self.order += node.pin.order if node.pin else 0
            self.sites += node.size * is_free(node.pin)
        if before[ACTIVE]:
            self.order -= before[PIN].order if before[PIN] else 0
            self.sites -= node.size * is_free(before[PIN])

    def proposal_terms(self) -> Iterator[tuple[Node, float]]:
        """Each node's part in the log of the reverse proposal's density over this one's."""
        drawn, inherited = self.drawn, set()
        for node, term in self.terms.items():
            if node.active:
                yield node, term
                if elder := drawn.get(node):
                    self.refused |= elder.active or elder in inherited
                    inherited.add(elder)
        for node, before in self.saved.items():
            if node.is_random and before[ACTIVE] and is_free(pin := before[PIN]):
                pinned = node.pin is not None and node.pin.missing is None
                if pinned and node.active and node in self.wishes:
                    self.refused = True
                elif (pinned or node in drawn or not node.active) and node not in inherited:
                    yield node, self._log_return(node, before, pin)

    def _log_return(self, node: Node, before: tuple[Any, ...], pin: Pin | None) -> float:
        """The log density with which the reverse move draws a node's old randomness."""
        if before[FAULT]:
            return 0.0
        if pin:
            return before[LAW].log_completion(before[RAND], pin.missing)  # type: ignore[no-any-return]
        guide = node.guide
        if node.active and node in self.wishes:
            wish = (self.backward or self.wishes).get(node)
            guide = wish if wish is None or isinstance(wish, Guide) else guide
        return guides.log_drawn(before[LAW], guide, before[RAND], self.world.dice)

    def commit(self) -> None:
        """Keep the change."""
        world = self.world
        world.order += self.order
        world.enrol(self.saved)

    def commit_for_now(self) -> None:
        """Keep a change of no `order` in a way that `revert` can take back."""
        self.commit()

    def revert(self) -> None:
        """Undo a change that was committed, once all later ones are undone."""
        nodes, self.raised = list(self.saved), True
        self.undo()
        self.world.enrol(nodes)

    def refuse_tangle(self) -> None:
        """Raise the error for an observation whose value decides what it observes."""
        raise Unsupported(
            f"`{self.tangled!r}` cannot be observed by its density, because the observed value "
            "also decides which branch gives it. Observe the branch's own model, as in "
            "`x.condition(value)`, and put the test in a second condition."
        )


def one_site(
    world: World, node: Node, new: Any, log_ratio: float, tried: Shortcut | None
) -> Change:
    """The change, made and assessed, that proposes one site. A shortcut may have `tried` it."""
    change = Change(world, (tried and tried.heirs) or Heirs(world, node.tuning.keep))
    change.peeked = tried.drawn if tried else None
    change.set(node, new, log_ratio)
    change.run()
    if change.visits:  # a route may have moved the site's own arguments
        moved = (p for p in node.parents if p in change.saved)
        change.refused |= any(p.value is not change.saved[p][VALUE] for p in moved)
    change.refused |= not node.active
    change.assess()
    return change


def grow(world: World, roots: Iterable[Node], waiting: Iterable[Node] = ()) -> Change:
    """Make some nodes active for good, drawing what they need. Those `waiting` go on."""
    change = Change(world)
    for node in waiting:
        change.touch(node)
    for root in roots:
        change.add_root(root)
    change.run()
    change.assess()
    change.commit()
    return change


def is_free(pin: Pin | None) -> bool:
    """Whether a model with this pin has randomness that is not observed."""
    return pin is None or pin.missing is not None
