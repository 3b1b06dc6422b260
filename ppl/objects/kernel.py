"""`Kernel`: Metropolis-Hastings steps on a world."""

from bisect import bisect
from collections.abc import Callable, Sequence
from math import log
from typing import Any

from ppl.model.core import Model
from ppl.model.values import same
from ppl.objects import blends, cascade, parses, scheme, walks
from ppl.objects.block import Block
from ppl.objects.census import Census
from ppl.objects.change import Change, one_site
from ppl.objects.charts import Chart
from ppl.objects.heirs import Heirs
from ppl.objects.hooks import hooks
from ppl.objects.judge import Judge, undo_all
from ppl.objects.jumps import Jump
from ppl.objects.laws import NEVER
from ppl.objects.neighbours import around, can_move
from ppl.objects.nodes import Node
from ppl.objects.reruns import Reruns
from ppl.objects.scheme import Selection
from ppl.objects.shortcut import Shortcut
from ppl.objects.sketches import sketch_of
from ppl.objects.swaps import Swap, partners_for
from ppl.objects.tuning import CALM, Rate, Tuning
from ppl.objects.world import World

FROM_THE_TOP = 0.02  # the share of steps that run the scheme of a model with a condition
JUMPS, MOST_JUMPS = 2, 0.15  # births and deaths in a sweep, and their greatest share of its steps
FAIR = 0.03  # they are made less often if fewer than this are accepted
SKETCHES = 100  # the first births and deaths, after each of which a census is looked for
MOST_SWAPS = 0.4  # the greatest share of a switch's steps in which its results swap parameters
MOST_PARSED = 0.9  # the greatest share of sweeps that only draw parses
SPARED = 0.97  # the share of single rules' steps that are left out, where those may run away
OWN = 0.9  # the share of a model's steps that use its class's own proposal or scheme


class Kernel(Judge):
    """Most steps propose one site. The others change several models at once.

    Those run a model's proposal scheme, draw a neighbourhood afresh, follow a cascade of broken
    conditions, or walk in a block. `tops` are the models whose schemes start from the evidence.
    With `on`, every step runs the scheme of one of those models and no other.
    """

    def __init__(
        self, world: World, tops: Sequence[Model[Any]] = (), on: Sequence[Model[Any]] = ()
    ) -> None:
        super().__init__(world)
        self.tops, self.on = tops, on
        self.block = Block()
        self.charts: Sequence[Chart] = ()
        self.reruns: Reruns | None = None
        self.counts: dict[Any, int] = {}  # by key, the sites that set rows' lengths, and their way
        self.censuses: dict[Any, Census] = {}  # by the keys of counts
        self.jumped, self.swapped, self.parsed = Rate(), Rate(), Rate()
        self.spared = 0.0
        self.adapting = False
        self.everything = 0.05  # the share of joint moves that draw all sites afresh
        self._shortcut = Shortcut(world)

    def sweep(self, steps: int) -> None:
        """Make this many steps, or a move that stands for them."""
        world, reruns = self.world, self.reruns
        if not (reruns or self.charts or self.censuses):
            return self._steps(steps)
        if steps and self.records is None and self.heat is None and not self.on:
            if self.charts and self._parse():
                return
            for census in self.censuses.values():
                census.move(world, self.adapting, self._decide)
            share = min(reruns.share, 1 - self.block.share) if reruns else 0.0
            if reruns and share and world.dice.random() < share:
                reruns.move(world, steps, self.adapting, self._decide)
                return
        made = world.catalog.expansions.made
        self._steps(steps)
        if self.adapting and self.failed and world.catalog.setup.patience:
            self.spared = SPARED
        if reruns and self.adapting and steps:
            reruns.watch((world.catalog.expansions.made - made) / steps)

    def _steps(self, steps: int) -> None:
        world, adapting = self.world, self.adapting
        random, sites, coins = world.dice.random, world.sites, world.catalog.setup.coins
        shortcut = self._shortcut if self.records is None and self.heat is None else None
        other = 1.0 if self.on else self.block.share + (FROM_THE_TOP if self.tops else 0.0)
        jumps = self._jump_share(steps) if self.counts and shortcut else 0.0
        spared = self.spared if shortcut else 0.0
        if self.heat:
            self._heat = self.heat()
        for _ in range(steps if sites else 0):
            if jumps and random() < jumps:
                self._jump()
                continue
            if other and random() < other:
                self._from_outside(other)
                continue
            node = sites[int(random() * len(sites))]
            if spared and node.place and node.law.finite and random() < spared:
                continue
            if adapting and node.key not in world.catalog.tunings:
                self._start_tuning(node)
            law, old = node.law, node.rand
            if random() < node.tuning.joint:
                self._jointly(node)
                if adapting:
                    node.tuning.joined.learn(not same(node.rand, old))
                continue
            if law.finite:
                if node.tuning.switches and shortcut and random() < self._swap_share():
                    self._swap(node)
                    continue
                edges, logs = law.proposal
                new = law.outcomes[bisect(edges, random())]
                if shortcut and new == old:
                    continue
                log_ratio, learner = logs[old] - logs[new], None
            elif coins and node.model in coins:
                (new, log_ratio), learner = blends.propose(world, node, coins[node.model]), None
            else:
                if jumps and node.key in self.counts and self._leaves_to_jumps(node):
                    continue
                new, log_ratio, learner = walks.propose(node, law, old, world.dice)
                if shortcut and type(new) is int and new == old:
                    continue
            gain = shortcut.run(node, new) if shortcut else None
            if not shortcut or gain is None:
                accepted = self._alone(node, new, log_ratio, shortcut)
            elif shortcut.switched or shortcut.heirs:
                accepted = self._finish(shortcut, log_ratio + gain)
            elif not (accepted := log_ratio + gain >= 0.0 or self._accepts(log_ratio + gain)):
                shortcut.undo()
            if adapting:
                node.tuning.walled |= gain is None or gain == NEVER
                node.tuning.learn(accepted, learner)

    def _parse(self) -> bool:
        """Draw each parse afresh. True if that stands for the sweep, as it leaves no site out."""
        world = self.world
        drawn = sum([parses.step(world, chart, self._decide) for chart in self.charts])
        if self.adapting:
            self.parsed.learn(drawn >= len(world.sites))
        return world.dice.random() < min(MOST_PARSED, 2 * self.parsed.value - 1)

    def _start_tuning(self, node: Node) -> None:
        if node.tuning is self.world.catalog.untuned:
            node.tuning = Tuning()
        self.world.catalog.tunings[node.key] = node.tuning

    def _finish(self, step: Shortcut, log_ratio: float) -> bool:
        """Accept or reject a step that took the shortcut."""
        if accepted := self._accepts(log_ratio + self._choice(step) if step.sites else log_ratio):
            step.commit()
        else:
            step.undo()
        self.world.tidy()
        if self.adapting and step.switched:
            step.site.tuning.switches = True
        if self.adapting and step.heirs:
            self._learn_from(step.site, step.heirs, accepted)
        return accepted

    def _alone(self, node: Node, new: Any, log_ratio: float, tried: Shortcut | None) -> bool:
        """A step that proposes one site, whatever that changes."""
        if self.records is None and log_ratio == NEVER:
            return self._accepts(NEVER)
        change = one_site(self.world, node, new, log_ratio, tried)
        accepted = self._decide("one model", [change], self._choice(change))
        if self.adapting and change.heirs:
            self._learn_from(node, change.heirs, accepted)
        return accepted

    def _learn_from(self, site: Node, heirs: Heirs, accepted: bool) -> None:
        if heirs.keeps is not None:
            (site.tuning.kept if heirs.keeps else site.tuning.renewed).learn(accepted)
        if heirs.resized and type(site.rand) is int:
            self.counts.setdefault(site.key, 0)

    def _jump_share(self, steps: int) -> float:
        if self.on or not steps:
            return 0.0
        done = sum(census.taken.value > 0.6 for census in self.censuses.values())
        worth = self.jumped.value / FAIR * (done < len(self.counts))
        return min(MOST_JUMPS, JUMPS / steps) * min(1.0, max(0.1, worth))

    def _leaves_to_jumps(self, count: Node) -> bool:
        """A count's own steps cost as much as births and deaths, so few are made if they fail."""
        return self.world.dice.random() > max(0.1, count.tuning.alone.value / self.jumped.value)

    def _jump(self) -> None:
        """A birth or a death. A count goes on one way until it is rejected, and then turns."""
        world = self.world
        node = world.find(key := list(self.counts)[world.dice.pick(len(self.counts))])
        if not (node and node.slots and type(node.rand) is int):
            return
        jump, accepted = Jump(world, node), False
        way = self.counts[key] or 2 * world.dice.pick(2) - 1
        try:
            accepted = jump.run(way)
        finally:
            if not accepted:
                jump.revert()
        self.rejected += not accepted
        self.counts[key] = way if accepted else -way
        if self.adapting:
            self.jumped.learn(accepted)
            is_due = key not in self.censuses and self.jumped.tried < SKETCHES
            if is_due and (sketch := sketch_of(world, node, [n.key for n in jump.indices])):
                self.censuses[key] = Census(sketch)
        world.tidy()

    def _choice(self, change: Change | Shortcut) -> float:
        """The log ratio of the chances of picking a site, after the change and before it."""
        count = len(self.world.sites)
        return log(count / max(1, count + change.sites)) if change.sites else 0.0

    def _swap_share(self) -> float:
        if not (self.adapting or self.swapped.tried):
            return 0.0
        return min(MOST_SWAPS, max(CALM, 20.0 * (rate := self.swapped.value) * rate))

    def _swap(self, site: Node) -> None:
        """A switch that takes the parameters of its results along."""
        world, old, outcomes = self.world, site.rand, site.law.outcomes
        new, accepted = outcomes[world.dice.pick(len(outcomes))], False
        if new != old and (partners := partners_for(world, site, new)):
            swap = Swap(world, site, new, partners)
            is_void = swap.refused or swap.order or world.broken
            is_void = is_void or getattr(site.law, "outcomes", None) != outcomes
            if not is_void and self._accepts(swap.weight + swap.proposal + self._choice(swap)):
                swap.commit_for_now()
                if not (accepted := partners_for(world, site, old) == partners):
                    swap.revert()
            else:
                swap.undo()
        world.tidy()
        if self.adapting and new != old:
            self.swapped.learn(accepted)

    def _from_outside(self, share: float) -> None:
        """A step that starts from something other than a site."""
        world = self.world
        if self.block.share and not self.on and world.dice.random() < self.block.share / share:
            if change := self.block.propose(world):
                change.assess()
                accepted = self._decide("a block of real values", [change], 0.0)
                if self.adapting:
                    self.block.scale.learn(accepted)
            return
        models = self.on or self.tops
        node = world.node_of(models[world.dice.pick(len(models))])
        if node.active and node.children is not None:
            own = node.is_random and not hooks(node.model).proposal_scheme and self.on
            self._select("a proposal scheme", node, _this(node) if own else _scheme(node), False)

    def _jointly(self, site: Node) -> None:
        random = self.world.dice.random
        if site.tuning.own and (not site.is_random or random() < OWN):
            own = hooks(site.model).proposal_scheme
            self._select("its own proposal", site, _scheme(site) if own else _this(site), True)
        elif site.tuning.own and random() < 0.5:
            self._select("a fresh draw", site, lambda move: move.redraw([site]), True)
        elif random() < self.everything:
            self._select("everything afresh", site, self._all_sites, True)
        elif not site.tuning.own and cascade.takes_part(site) and random() < 0.4:
            self._cascade(site)
        else:
            upwards = random() < 0.4
            count = _heavy_tailed(random, 2, 256)
            self._select(
                "neighbours afresh", site, lambda m: m.redraw(around(site, count, upwards)), True
            )

    def _all_sites(self, move: Selection) -> None:
        move.redraw([n for n in self.world.nodes.values() if n.active and n.size and can_move(n)])

    def _select(
        self, name: str, anchor: Node, select: Callable[[Selection], None], is_site: bool
    ) -> None:
        change, selection, log_choice = scheme.run(self.world, anchor, select)
        change.assess()
        if is_site:
            log_choice += self._choice(change)
        self._decide(name, [change], log_choice, selection.passed)

    def _cascade(self, site: Node) -> None:
        changes: list[Change] = []
        limit = _heavy_tailed(self.world.dice.random, 32, cascade.LONGEST)
        try:
            log_choice = cascade.run(self.world, site, limit, changes)
        except BaseException:
            undo_all(changes)
            raise
        passed = [change.passed for change in changes if change.passed]
        self._decide("a cascade of conditions", changes, log_choice, passed)


def _scheme(node: Node) -> Callable[[Selection], None]:
    return lambda move: move.descend(node)


def _this(node: Node) -> Callable[[Selection], None]:
    def select(move: Selection) -> None:
        move.node = node
        move.propose_this(node.guide.payload if node.guide and node.guide.sure else None)

    return select


def _heavy_tailed(random: Callable[[], float], least: int, most: int) -> int:
    """A size that doubles with probability 0.4, again and again."""
    while least < most and random() < 0.4:
        least *= 2
    return least
