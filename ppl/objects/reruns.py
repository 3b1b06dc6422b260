"""Many steps on plain runs of the programs, which the world then takes as one move.

A step on nodes makes every model after the changed draw anew, which costs many times what the
program's own code does. Steps on runs are reversible for the runs' weights, so the move's ratio is
the world's ratio over theirs. It is 1 where the two agree, and the move is exact where they do not.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from math import exp, log
from typing import Any

from ppl.model.values import same
from ppl.objects import walks
from ppl.objects.assignments import Assignment
from ppl.objects.drafts import Drafts
from ppl.objects.laws import NEVER, Law
from ppl.objects.nodes import Node
from ppl.objects.runs import Run, Site, Void, Walk
from ppl.objects.tuning import Rate, Tuning
from ppl.objects.world import World

SWEEPS = 6  # the steps of one move, in sweeps
SHARE = 0.92  # of the draws, where the move is of use
DEARER = 3  # a model that is made for nodes costs at least as much as this many in a run
TRIAL = 5  # sweeps of nodes before the first move
RESTS = 0.6  # the share of the move's turns in warm-up that are skipped, as it learns that fast


class Reruns:
    """The move, and what one chain has learned of it."""

    def __init__(self) -> None:
        self.drafts, self.tunings = Drafts(), dict[Hashable, Tuning]()
        self.taken = Rate()
        self.need = 0.0  # the greatest share of joint moves that a draw asks for; runs have none
        self.sweeps = 0
        self.made = 0.0  # the models that a step on nodes makes, lately
        self.size = 0.0  # the models in a run, lately

    def watch(self, made: float) -> None:
        """Learn from a sweep of nodes that made this many models in each step."""
        self.sweeps += 1
        self.made += (made - self.made) / min(self.sweeps, 10)

    @property
    def share(self) -> float:
        """The share of the draws that are this move."""
        is_worth = self.sweeps >= TRIAL and DEARER * self.made > max(self.size, 1.0)
        return SHARE * min(1.0, 2 * self.taken.value) ** 2 * (1 - self.need) if is_worth else 0.0

    def move(self, world: World, steps: int, adapting: bool, decide: Callable[..., bool]) -> None:
        """Make the move, for a world whose sweep has this many steps."""
        if adapting and self.taken.accepted and world.dice.random() < RESTS:
            return
        change, accepted = Assignment(world), False
        if first := self._present(change):
            last = first
            for _ in range(SWEEPS * steps):
                last = self._step(world, last, adapting) or last
            if not (accepted := last is first) and _follows(change, last):
                change.make()
                change.refused |= any(node.pin or not node.active for node in change.new)
                accepted = decide("runs", [change], first.log_weight - last.log_weight)
        if adapting:
            self.taken.learn(accepted)
            self.need = max([tuning.joint for tuning in self.tunings.values()], default=0.0)
            self.size += (len(first.known) - self.size) / 4 if first else 0.0
        world.tidy()

    def _present(self, change: Assignment) -> Run | None:
        """The run that makes the world's draws."""
        with suppress(Exception):  # the nodes meet an error too, if it is the model's
            (walk := Walk(change)).read()
            change.old, nodes = walk.rands, iter(walk.rands)

            def choose(address: Any, law: Law) -> Any:
                if type((node := next(nodes)).model) is not type(law.model):
                    raise Void
                return node.rand

            (run := Run(walk.setup, self.drafts, choose)).read()
            if 0 < len(run.sites) == len(walk.rands):
                return run
        return None

    def _step(self, world: World, run: Run, adapting: bool) -> Run | None:
        """Propose one draw. Later ones keep their values, or are renewed where their laws move."""
        dice, sites = world.dice, run.sites
        site = sites[at := list(sites)[dice.pick(len(sites))]]
        node = Node(site.law.model, 0)
        node.tuning = tuning = self.tunings.get(site.place) or Tuning()
        new, log_ratio, learner = walks.propose(node, site.law, site.value, dice)
        if log_ratio == NEVER or same(new, site.value):
            return None
        keeps, kept = dice.random() < tuning.keep, {at}

        def choose(address: Any, law: Law) -> Any:
            if address == at:
                return new
            if (old := sites.get(address)) and _inherits(old, law, keeps):
                kept.add(address)
                return old.value
            return law.draw(dice)

        following = Run(run.setup, self.drafts, choose)
        try:
            following.read()
            log_ratio += following.log_weight - run.log_weight
            log_ratio += _log_drawn(run, kept) - _log_drawn(following, kept)
            log_ratio += log(len(sites) / len(following.sites))
            accepted = at in following.sites and dice.random() < exp(min(0.0, log_ratio))
            accepted = accepted and log_ratio == log_ratio
        except Exception:  # a step on nodes raises the model's error, in a state that has weight
            accepted = False
        if adapting:
            self.tunings[site.place] = tuning
            (tuning.kept if keeps else tuning.renewed).learn(accepted)
            tuning.learn(accepted, learner)
        return following if accepted else None


def _follows(change: Assignment, run: Run) -> bool:
    """Find the nodes that make a run's draws, if there are such."""
    walk = Walk(change, list(run.sites.values()))
    try:
        walk.read()
    except Exception:
        return False
    change.new = walk.rands
    return len(walk.rands) == len(run.sites)


def _inherits(old: Site, law: Law, keeps: bool) -> bool:
    is_like = type(old.law.model) is type(law.model) and old.law.shape == law.shape
    return is_like and (keeps or same(old.law.values, law.values))


def _log_drawn(run: Run, kept: set[Any]) -> float:
    return sum([site.lp for address, site in run.sites.items() if address not in kept])
