"""Runs proposal schemes: once to choose what to propose, and again to score the reverse move."""

import math
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from ppl.errors import BadValue
from ppl.model.chain import Chain
from ppl.model.conditions import Condition, as_condition
from ppl.model.core import Model
from ppl.model.move import Move
from ppl.model.values import show
from ppl.objects import walks
from ppl.objects.change import Change, is_free
from ppl.objects.guides import Guide
from ppl.objects.heirs import Heirs
from ppl.objects.hooks import hooks
from ppl.objects.inverters import constants, invert
from ppl.objects.laws import NEVER, Family
from ppl.objects.nodes import ACTIVE, Node
from ppl.objects.proposals import conformed, own_walk, walk_by, with_ratio
from ppl.objects.roles import Choice
from ppl.objects.world import World

NEARBY = 32  # the nodes that are searched for shared models, and that a renewal draws afresh


class _Strayed(Exception):
    """On the new state, a scheme does not make the same choices."""


class Selection(Move):
    """What the schemes from one node down select. With a `script`, it makes those choices."""

    def __init__(self, world: World, script: list[int] | None = None) -> None:
        self.world, self.script = world, script
        self.choices: list[int] = []
        self.log_chance = 0.0
        self.chosen: dict[Node, tuple[str, Any]] = {}  # how each node is proposed, and with what
        self.passed: list[tuple[Model[Any], Condition]] = []
        self.touched: list[Node] = []
        self.renews = False
        self._pending: list[tuple[Node, Condition | None]] = []

    def descend(self, top: Node) -> None:
        """Run the scheme of `top`, and those of the arguments that it proposes."""
        self._pending, visited = [(top, None)], set()
        while self._pending:
            node, condition = self._pending.pop()
            if node.children is None or node in visited:
                continue
            visited.add(node)
            guide = self.world.catalog.guide_of(node.model)
            condition = condition or (guide.payload if guide and guide.sure else None)
            if condition:
                self.passed.append((node.model, condition))
            self.node = node
            node.model.proposal_scheme(self, condition)

    def choose(self, weights: Sequence[float]) -> int:
        edges = list(accumulate(weights))
        if not edges or min(weights) < 0 or not 0 < edges[-1] < math.inf:
            raise BadValue(
                f"The scheme of {self.node.model.label} chose with the weights {show(weights)}. "
                "They must not be negative, nor all zero."
            )
        if self.script is None:
            at = bisect([edge / edges[-1] for edge in edges[:-1]], self.world.dice.random())
        else:
            at = self._scripted(len(edges))
        return self._chose(at, weights[at] / edges[-1])

    def pick(self, n: int) -> int:
        return self._chose(
            self.world.dice.pick(n) if self.script is None else self._scripted(n), 1 / n
        )

    def _scripted(self, n: int) -> int:
        script, at = self.script or [], len(self.choices)
        if at >= len(script) or script[at] >= n:
            raise _Strayed
        return script[at]

    def _chose(self, at: int, chance: float) -> int:
        if not chance:
            raise _Strayed
        self.choices.append(at)
        self.log_chance += math.log(chance)
        return at

    def _active(self, model: Model[Any]) -> Node:
        if not (node := self.world.node_of(model)).active:
            raise BadValue(
                f"The scheme of {self.node.model.label} uses {model.label}, which is not active. "
                "Use only the models that `active_args` gives, and what they use."
            )
        return node

    def value(self, model: Model[Any]) -> Any:
        return self._active(model).value

    def propose_this(self, condition: Any = None) -> None:
        self._select(self.node, "propose", _optional(condition))

    def _select(self, node: Node, how: str, given: Any) -> None:
        if node.is_random and is_free(node.pin):
            self.chosen.setdefault(node, (how, given))

    def propose_arg(self, arg: Model[Any], condition: Any = None) -> None:
        self._pending.append((self._active(arg), _optional(condition)))

    def propose_any_arg(self, condition: Any = None) -> None:
        node, model = self.node, self.node.model
        parents = node.parents[: len(model.args)] if node.is_bind else node.parents
        if places := [at for at, parent in enumerate(parents) if parent.children is not None]:
            at = places[self.pick(len(places))]
            passed = None
            if condition is not None and not hooks(model).active_args:
                passed = invert(
                    model, at, as_condition(condition), constants(model, self.world.forced)
                )
            self._pending.append((parents[at], passed))

    def propose_jointly(self, models: Sequence[Model[Any]], f: Callable[..., Any]) -> None:
        nodes = [self._active(model) for model in models]
        for node, model in zip(nodes, models, strict=True):
            if node.children is not None and not node.is_random:
                raise BadValue(
                    f"The scheme of {self.node.model.label} proposes {model.label}, which has no "
                    "randomness of its own. Propose the random models that it uses."
                )
        if all(node.is_random and node.pin is None and node not in self.chosen for node in nodes):
            self.chosen.update(dict.fromkeys(nodes, ("jointly", (self.node.model, nodes, f))))

    def with_updates_to(self, *models: Model[Any]) -> None:
        self.touched += [node for node in map(self._active, models) if node.children is not None]

    def assess_old_density(self) -> None:
        self.touched.append(self.node)

    assess_new_density = assess_old_density

    def _result(self) -> Node:
        if not isinstance(self.node.model, Chain):
            raise BadValue(f"{self.node.model.label} is not a Chain, so it has no result.")
        return self.node.parents[-1] if self.node.dynamic else self.node

    def result_shares_models(self) -> bool:
        if (result := self._result()) is self.node:
            return False
        ours = set(_random_below(self.node.parents[:-1], shared=True))
        return not ours.isdisjoint(_random_below([result], shared=True))

    def propose_result(self, condition: Any = None) -> None:
        if (result := self._result()) is not self.node:
            self._pending.append((result, _optional(condition)))
        elif isinstance(result.role, Choice):
            self.propose_this(condition)

    def renew_result(self, condition: Any = None) -> None:
        self.renews, result = True, self._result()
        for node in [result] if result is self.node else _random_below([result], shared=False):
            self._select(node, "redraw", _optional(condition) if node is result else None)

    def redraw(self, nodes: Any) -> None:
        """Select some nodes to be drawn afresh."""
        self.renews = True
        self.chosen.update(dict.fromkeys(nodes, ("redraw", None)))


def _optional(condition: Any) -> Condition | None:
    return None if condition is None else as_condition(condition)


def _random_below(tops: Sequence[Node], shared: bool) -> Iterator[Node]:
    """The nearest random nodes under `tops`. Unless `shared`, those that nothing else uses."""
    pending = list(tops)
    for node in pending:
        if node.children is not None and (shared or (len(node.children) == 1 and not node.root)):
            if node.is_random:
                yield node
            pending += node.parents[: NEARBY - len(pending)] if len(pending) < NEARBY else ()


def _guide(node: Node, how: str, condition: Any, world: World) -> Guide | bool | None:
    """The guide of a selected node that is drawn afresh. False if it takes a walk instead."""
    if how == "jointly":
        return False
    if how == "propose":
        if hooks(node.model).propose_rand or node.model in world.catalog.setup.proposals:
            return False
        law = node.law
        if condition is None and isinstance(law, Family) and not law.finite:
            return False
    return Guide(condition, sure=True) if condition else node.guide


def _start(change: Change, node: Node, how: str, given: Any) -> None:
    world, model = change.world, node.model
    if (guide := _guide(node, how, given, world)) is not False:
        change.redraw(node, guide)  # type: ignore[arg-type]
    elif how == "jointly":
        if node not in change.wishes:
            _start_jointly(change, *given)
    elif model in (proposals := world.catalog.setup.proposals):
        change.walk(node, walk_by(model, proposals[model], world.dice))
    elif hooks(model).propose_rand:
        change.walk(node, own_walk(model, given, world.dice))
    else:
        change.walk(node, lambda law, old: walks.propose(node, law, old, world.dice)[:2])  # type: ignore[arg-type]


def _start_jointly(change: Change, owner: Model[Any], nodes: list[Node], f: Any) -> None:
    returned = f(change.world.dice.rng, *[node.rand for node in nodes])
    rands, log_ratio = with_ratio(owner, returned, "joint proposal")
    if not isinstance(rands, list | tuple) or len(rands) != len(nodes):
        raise BadValue(
            f"The joint proposal of {owner.label} gave {show(rands)} for {len(nodes)} models. "
            "Return one value for each."
        )
    for node, rand in zip(nodes, rands, strict=True):
        change.set(node, conformed(node.model, node.rand, rand, "joint proposal"), log_ratio)
        log_ratio = 0.0


def run(
    world: World, anchor: Node, select: Callable[[Selection], None]
) -> tuple[Change, Selection, float]:
    """Propose what `select` chooses. The number is log P(reverse choices) - log P(choices)."""
    forth = Selection(world)
    select(forth)
    change = Change(world, None if forth.renews else Heirs(world))
    try:
        for node, (how, given) in forth.chosen.items():
            _start(change, node, how, given)
        for node in forth.touched:
            change.touch(node)
        change.run()
        saved = change.saved
        if not anchor.active or any(node.lp == NEVER for node in saved):
            return change, forth, NEVER
        back = Selection(world, forth.choices)
        select(back)
    except _Strayed:
        return change, forth, NEVER
    except BaseException:
        change.undo()
        raise
    stayed = {node for node in forth.chosen if node.active}
    returns = {node for node in back.chosen if node not in saved or saved[node][ACTIVE]}
    if stayed != returns or len(back.choices) != len(forth.choices) or back.renews != forth.renews:
        return change, forth, NEVER
    change.backward = {}
    for node in stayed:
        (how, given), (back_how, back_given) = forth.chosen[node], back.chosen[node]
        guide = _guide(node, back_how, back_given, world)
        walked = node not in change.drawn
        if how != back_how or walked != (guide is False):
            return change, forth, NEVER
        if walked and not _same_walk(how, given, back_given):
            return change, forth, NEVER
        change.backward[node] = guide or None  # type: ignore[assignment]
    return change, forth, back.log_chance - forth.log_chance


def _same_walk(how: str, given: Any, back: Any) -> bool:
    if how == "jointly":
        return given[1] == back[1] and all(node.active for node in given[1])
    return given is back or repr(given) == repr(back)
