"""`Update`: one change of a world, which touches only what it changes and can be undone."""

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from ppl.errors import ModelError
from ppl.objects.expansions import RECURSION_WORK
from ppl.objects.faults import fault_of
from ppl.objects.laws import NEVER
from ppl.objects.nodes import LP, PARENTS, Fault, Node, state_of

if TYPE_CHECKING:
    from ppl.objects.world import World

GAP = 16  # room in height below a Chain, so that most new results fit without raising it
PLAIN = frozenset({bool, int, float, str, type(None)})


class Cycle(ModelError):
    """A model needs its own value."""


class Update:
    """Propagates changes in order of height. A subclass says where randomness comes from.

    A node that becomes active is evaluated at once, and again if a parent changes after that.
    Nodes that lose their last user are retired at the end. `saved` holds the earlier state of
    every node that was touched.
    """

    def __init__(self, world: World) -> None:
        self.world = world
        self.saved: dict[Node, tuple[Any, ...]] = {}
        self.heap: list[tuple[int, int, Node]] = []
        self.loose: list[Node] = []
        self.faulty = bool(world.broken)

    parked: tuple[Node, ...] = ()  # nodes that met a cycle, which later changes may open
    visits: dict[Node, int] | None = None  # how often each route was followed
    recursion = 0
    raised = False  # heights were changed
    refused = False  # the change has no reverse
    tangled: Any = None  # an observation whose own value decides which model it observes

    def randomness(self, node: Node, law: Any) -> Any:
        """The randomness of a node that is being evaluated."""
        raise NotImplementedError

    def save(self, node: Node) -> None:
        """Remember a node's state, before it is first changed."""
        if node not in self.saved:
            self.saved[node] = state_of(node)

    def touch(self, node: Node) -> None:
        """Have a node evaluated again."""
        if not node.queued:
            node.queued = True
            heappush(self.heap, (node.height, node.uid, node))

    def add_root(self, node: Node) -> None:
        """Make a node active for good."""
        if node.children is not None:
            node.root = True
            if not node.active:
                if self.recursion <= RECURSION_WORK:
                    self.recursion = 0  # each root has its own allowance
                self._gather(node)

    def run(self) -> None:
        """Carry the changes as far as they reach."""
        try:
            waiting = -1
            while True:
                self._drain()
                if self.loose:
                    self._collect()
                if self.parked and len(self.parked) != waiting:
                    waiting, parked, self.parked = len(self.parked), self.parked, ()
                    for node in parked:
                        self.touch(node)
                if not self.heap:
                    return
        except BaseException:
            self.undo()
            raise

    def _drain(self) -> None:
        heap, saved = self.heap, self.saved
        while heap:
            height, uid, node = heappop(heap)
            if height != node.height:
                heappush(heap, (node.height, uid, node))
                continue
            node.queued = False
            if not node.active:
                continue
            if node not in saved:
                saved[node] = state_of(node)
            old = node.value
            if node.dynamic:
                self._gather(node)
            else:
                self._evaluate(node)
            new = node.value
            if new is old or (type(new) is type(old) and type(new) in PLAIN and new == old):
                continue
            for child in node.children:
                if not child.queued:
                    child.queued = True
                    heappush(heap, (child.height, child.uid, child))

    def _evaluate(self, node: Node) -> None:
        if self.faulty:
            node.fault = None
            for parent in node.parents:
                if type(parent.value) is Fault:
                    return self._fail(node, parent.value)
        try:
            node.evaluate(self)
        except Exception as error:
            self._fail(node, fault_of(node, error))

    def _fail(self, node: Node, fault: Fault) -> None:
        self.faulty = True
        node.fault, node.lp = fault, NEVER
        node.fail(self)

    def _gather(self, top: Node) -> None:
        """Find a node's parents, make those active that are not, and evaluate it."""
        saved = self.saved
        waiting: dict[Node, tuple[Iterator[Node], list[Node]]] = {}  # a stack
        if top not in saved:
            saved[top] = state_of(top)
        node, needs, found = top, top.needs(self), []
        while True:
            try:
                for parent in needs:
                    if not parent.active:
                        if parent is node or parent in waiting:
                            raise _cycle(node)
                        break
                    if top.active and parent.height >= top.height:
                        self._put_above(top, parent)
                    found.append(parent)
                else:
                    parent = node
                if parent is not node:
                    if parent not in saved:
                        saved[parent] = state_of(parent)
                    more = parent.needs(self)
                    waiting[node] = needs, found
                    node, needs, found = parent, more, []
                    continue
            except Exception as error:
                node = self._halt(node, found, waiting, error)
            else:
                self._link(node, tuple(found))
                self._evaluate(node)
            if not waiting:
                return
            done = node
            node, (needs, found) = waiting.popitem()
            found.append(done)

    def _halt(self, node: Node, found: list[Node], waiting: Any, error: Exception) -> Node:
        """Give an error to the nearest dynamic node, which will look for its parents again."""
        while not node.dynamic:
            if not waiting:
                raise error
            self.loose += [parent for parent in found if parent.children is not None]
            node, (_, found) = waiting.popitem()
        if isinstance(error, Cycle):
            self.parked += (node,)
        self._link(node, tuple(found))
        self._fail(node, fault_of(node, error))
        return node

    def _link(self, node: Node, parents: tuple[Node, ...]) -> None:
        if node.active and parents == node.parents:
            return
        for parent in node.parents:
            if parent.children and parent.children.pop(node, False):
                self.loose.append(parent)
        highest = -1
        for parent in parents:
            if parent.children is not None:
                parent.children[node] = True
                if parent.height > highest:
                    highest = parent.height
        node.parents = parents
        if not node.active:
            node.active = True
            node.height = highest + (GAP if node.dynamic else 1)
        elif highest >= node.height:
            self._raise(node, highest + GAP)

    def _put_above(self, node: Node, parent: Node) -> None:
        height = parent.height
        self._raise(node, height + GAP)
        if parent.height != height:
            raise _cycle(node)

    def _raise(self, node: Node, height: int) -> None:
        self.raised = True
        lift(node, height)

    def _collect(self) -> None:
        loose, saved = self.loose, self.saved
        while loose:
            node = loose.pop()
            if node.children or node.root or not node.active:
                continue
            if node not in saved:
                saved[node] = state_of(node)
            for parent in node.parents:
                if parent.children and parent.children.pop(node, False):
                    loose.append(parent)
            node.active, node.parents, node.lp, node.fault = False, (), 0.0, None
            node.retire(self)

    def undo(self) -> None:
        """Put the world back as it was."""
        broken, relinked = self.world.broken, []
        for _, _, node in self.heap:
            node.queued = False
        self.heap.clear()
        for node, state in self.saved.items():
            if node.parents is not state[PARENTS]:
                node.relink(state[PARENTS])
                relinked.append(node)
            node.restore(state)
            if state[LP] == NEVER:
                broken[node] = None
            elif broken:
                broken.pop(node, None)
        if self.raised:
            mend_heights(relinked)
        self.saved = {}


def lift(node: Node, height: int) -> None:
    """Give a node this height, and keep its descendants above it."""
    pending, lifted = [(node.height, node.uid, node)], {node}
    node.height = height
    while pending:
        lower = heappop(pending)[2]
        lifted.discard(lower)
        for child in lower.children:
            if child.height <= lower.height:
                if child not in lifted:
                    lifted.add(child)
                    heappush(pending, (child.height, child.uid, child))
                child.height = lower.height + 1


def mend_heights(nodes: list[Node]) -> None:
    """Put nodes that got their old parents back above those, and below their children."""
    for node in nodes:
        if node.active:
            lift(node, max([node.height, *(parent.height + 1 for parent in node.parents)]))


def _cycle(node: Node) -> Cycle:
    return Cycle(
        f"{node.model.label} depends on itself: a Chain's function returns a model that needs "
        "that Chain's value. Return a new model there, or tie the two with a constraint."
    )
