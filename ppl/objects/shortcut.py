"""`Shortcut`: the usual step of one site, with none of the bookkeeping that rare cases need."""

from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from ppl.objects import guides
from ppl.objects.binds import result_of
from ppl.objects.heirs import INDICES, Heirs
from ppl.objects.laws import NEVER, Law
from ppl.objects.nodes import Node, state_of, weigh
from ppl.objects.update import GAP, PLAIN, lift, mend_heights

if TYPE_CHECKING:
    from ppl.objects.world import World

MAX_WAITING = 256  # nodes that wait for their parents; a cycle would make this grow for ever


class Detour(Exception):
    """The step needs a `Change`."""


class Shortcut:
    """Makes the move that a `Change` would, if each node needs to be evaluated only once.

    That covers Chains that switch results. It gives up at an error, at a route, and at a result
    that uses a model that may still change. It then leaves its `heirs` and what it has `drawn`
    for the `Change` to use, since drawing those again would favour the draws that get through.
    """

    def __init__(self, world: World) -> None:
        self.world = world
        self.trail: dict[Node, tuple[Any, ...]] = {}  # the earlier state of nodes that stay
        self.switched: list[tuple[Node, tuple[Node, ...]]] = []  # Chains, with their old parents
        self.born: dict[Node, Node | None] = {}  # each with the node that it inherits from
        self.dead: dict[Node, Any] = {}  # each with its state, if that may be wanted again
        self.drawn: dict[Node, tuple[Law, Any]] = {}
        self.loose: list[Node] = []
        self.heirs: Heirs | None = None
        self.weight = self.proposal = 0.0
        self.sites = self.recursion = 0

    def run(self, site: Node, new: Any, heirs: Heirs | None = None) -> float | None:
        """Give a site a value, and return the log of the ratio that `Change` would assess.

        `commit` or `undo` must follow, unless this gives up and returns None.
        """
        if self.switched:
            self.switched, self.born, self.dead, self.drawn, self.loose = [], {}, {}, {}, []
            self.sites = self.recursion = 0
        self.site, self.heirs, self.proposal = site, heirs, 0.0
        self.trail = {site: (site.value, site.rand, site.law, site.lp)}
        try:
            self._spread(site, new)
            if self.switched:
                self._collect()
        except Exception:  # an update tells an error from a rejection
            self.undo()
            return None
        except BaseException:
            self.undo()
            raise
        return self.weight + self.proposal

    def _spread(self, node: Any, new: Any) -> None:
        """Evaluate what the site's value reaches, in order of height."""
        if node.pin:
            raise Detour
        lp = node.law.log_density(new)
        if node.facts and lp > NEVER:
            lp += weigh(node.facts, new)
        self.weight = lp - node.lp
        if lp == NEVER:
            return
        node.value = node.rand = new
        node.lp, weight, trail = lp, 0.0, self.trail
        heap: list[tuple[int, int, Node]] = []
        children = node.children
        while children or heap:
            if not heap and len(children) == 1:  # a line of nodes needs no queue
                [node] = children
                if node in trail:
                    break
                trail[node] = node.value, node.rand, node.law, node.lp
            else:
                for child in children:
                    if child not in trail:
                        trail[child] = child.value, child.rand, child.law, child.lp
                        heappush(heap, (child.height, child.uid, child))
                if not heap:
                    break
                node = heappop(heap)[2]
            old = node.value
            if node.is_bind:
                if len(parents := node.parents) != 2 or parents[0] in trail:
                    self._follow(node)
            elif node.dynamic:
                raise Detour
            if node.is_bind and node.f is None and not node.facts:
                node.value = new = node.parents[-1].value
            else:
                lp = node.lp
                node.role.evaluate(node, self)
                weight, new = weight + (node.lp - lp), node.value
            is_same = new is old or (type(new) is type(old) and type(new) in PLAIN and new == old)
            children = () if is_same else node.children
        self.weight += weight

    def _follow(self, node: Node) -> None:
        """Give a Chain the result for its arguments' values."""
        parents = node.parents
        found = type(value := parents[0].value) is node.by and node.known.get(value)
        node.rand, node.law, result = found or result_of(node, self)
        if result is (old := parents[-1]):
            return
        if node.handed and result.handed is not node.handed:
            raise Detour
        self.switched.append((node, parents))
        if not result.active:
            self._grow(result, node.height)
        elif result.height >= node.height and result not in self.born:
            raise Detour
        inputs = parents[:-1]
        if (users := old.children) and old not in inputs:
            del users[node]
            self.loose.append(old)
        if (users := result.children) is not None:
            users[node] = True
        node.parents = inputs + (result,)  # noqa: RUF005

    def _grow(self, node: Any, ceiling: int) -> None:
        """Make a node active, with all that it needs. Nodes below `ceiling` are settled."""
        waiting, born = [], self.born
        while True:
            parents, highest = node.inputs, -1
            if parents is None:
                parents = self.world.inputs_of(node)
            for parent in parents:
                if not parent.active:
                    break
                if (height := parent.height) > highest:
                    highest = height
                if height >= ceiling and parent not in born:
                    raise Detour
            else:
                parent = None
                if node.dynamic:
                    if not node.is_bind:
                        raise Detour
                    key, model, result = result_of(node, self)
                    if not result.active:
                        parent = result
                    elif result.height >= ceiling and result not in born:
                        raise Detour
                    else:
                        node.rand, node.law, parents = key, model, (*parents, result)
                        highest = max(highest, result.height) + GAP - 1
            if parent is not None:
                waiting.append(node)
                if len(waiting) > MAX_WAITING:
                    raise Detour
                node = parent
                continue
            born[node] = None
            node.active, node.parents, node.height = True, parents, highest + 1
            for parent in parents:
                if (users := parent.children) is not None:
                    users[node] = True
            self.sites += node.size
            if node.is_bare and not (node.pin or node.guide):
                node.law = law = node.fixed or node.role.find_law(node)
                node.rand = node.value = rand = law.draw(self.world.dice)
                node.lp, self.drawn[node] = law.log_density(rand), (law, rand)
                if node.lp == NEVER or not law.proper:
                    raise Detour
            else:
                node.role.evaluate(node, self)
                self.weight += node.lp
            if not waiting:
                return
            node = waiting.pop()

    def randomness(self, node: Node, law: Any) -> Any:
        """The randomness of a node that is being evaluated."""
        if pin := node.pin:
            if pin.missing is not None:
                raise Detour
            return pin.value
        if was := self.trail.get(node):
            if law is was[2] or (law.shape == was[2].shape and type(law.model) not in INDICES):
                return was[1]
            return self._carried(node, law, node, was[2], was[1])
        if not law.proper:
            raise Detour
        if node.address is not None and (elder := self._heirs().elder(node)) and not elder.pin:
            if elder in self.trail or law.shape is None:
                raise Detour
            self.born[node] = elder
            return self._carried(node, law, elder, elder.law, elder.rand)
        if node.guide:
            rand, log_density = node.guide.draw(law, self.world.dice)
        else:
            log_density = law.log_density(rand := law.draw(self.world.dice))
        self.drawn[node] = law, rand
        self.proposal -= log_density
        return rand

    def _heirs(self) -> Heirs:
        self.heirs = self.heirs or Heirs(self.world, self.site.tuning.keep)
        return self.heirs

    def _carried(self, node: Node, law: Law, elder: Node, was: Law, rand: Any) -> Any:
        fitted = law.shape == was.shape and self._heirs().fitted(node, law, elder, was, rand)
        if not fitted:
            raise Detour
        self.proposal += fitted[1]
        return fitted[0]

    def _collect(self) -> None:
        """Unlink what has lost its last user, and score it as the reverse move would draw it."""
        dead, born, trail = self.dead, self.born, self.trail
        elders = {elder for elder in born.values() if elder} if self.heirs else ()
        weight, sites = 0.0, 0
        for node in (loose := self.loose):
            if node.children or node.root or node in dead:
                continue
            if node in trail or node in born:
                raise Detour
            dead[node] = None
            for parent in node.parents:
                if (users := parent.children) and users.pop(node, False):
                    loose.append(parent)
            sites += node.size
            if node.is_bare and not (node.pin or node.guide) and node.law.proper:
                continue  # its density and that of drawing it cancel
            if node.dynamic and not node.is_bind:
                raise Detour
            weight += node.lp
            if node.pin:
                if node.pin.missing is not None:
                    raise Detour
            elif node.is_random and node not in elders:
                if node.guide or node.facts or not node.law.proper:
                    dice = self.world.dice
                    self.proposal += guides.log_drawn(node.law, node.guide, node.rand, dice)
                else:
                    self.proposal += node.lp
        self.weight -= weight
        self.sites -= sites
        if elders and (len(elders) < sum(map(bool, born.values())) or not elders <= dead.keys()):
            self.proposal = NEVER

    def commit(self) -> None:
        """Keep the step."""
        if not self.switched:
            return
        for node in self.dead:
            node.active, node.parents, node.lp = False, (), 0.0
            if node.dynamic:
                node.rand = node.law = None
        self.world.enrol([*self.dead, *self.born])
        for node, _ in self.switched:
            if (height := node.parents[-1].height) >= node.height:
                lift(node, height + GAP)

    def commit_for_now(self) -> None:
        """Keep the step in a way that `revert` can take back."""
        self.dead = {node: state_of(node) for node in self.dead}
        self.commit()

    def revert(self) -> None:
        """Undo a step that was committed, once all later ones are undone."""
        for node, state in self.dead.items():
            node.restore(state)
        self.undo()
        self.world.enrol([*self.born, *self.dead])
        mend_heights([*self.dead, *(node for node, _ in self.switched)])

    def undo(self) -> None:
        """Put the world back as it was."""
        for node, state in self.trail.items():
            node.value, node.rand, node.law, node.lp = state
        if not self.switched:
            return
        for node in self.born:
            node.relink(())
            node.active, node.lp = False, 0.0
            if node.dynamic:
                node.rand = node.law = None
        for node in self.dead:
            node.relink(node.parents)
        for node, parents in self.switched:
            node.relink(parents)
