"""`Judge`: accepts or rejects changes, and tells a model's error from a rejection."""

from collections.abc import Callable, Sequence
from math import exp
from typing import Any

from ppl.objects.change import Change
from ppl.objects.laws import NEVER
from ppl.objects.nodes import LP, PIN
from ppl.objects.report import StepRecord, record
from ppl.objects.world import World

NEGLIGIBLE = -30.0  # an error is raised in a proposed state whose log weight falls by less


class Judge:
    """The half of a kernel that all its moves share. It counts those `rejected` and `failed`."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.strict = True  # a model's error in a proposed state is raised, and not just rejected
        self.rejected = self.failed = 0
        self.heat: Callable[[], float] | None = None  # a term to add to the log weight
        self.records: list[StepRecord] | None = None  # collects a record of each step
        self._heat = 0.0

    def _accepts(self, log_ratio: float) -> bool:
        if log_ratio >= 0.0 or (log_ratio > NEVER and self.world.dice.random() < exp(log_ratio)):
            return True
        self.rejected += 1
        return False

    def _decide(
        self, name: str, changes: list[Change], log_ratio: float, passed: Sequence[Any] = ()
    ) -> bool:
        """Accept or reject changes that are made and assessed."""
        world, order, refused, heat = self.world, 0, False, self._heat
        step = None if self.records is None else record(name, changes, passed, log_ratio)
        for change in changes:
            log_ratio += change.weight + change.proposal
            order, refused = order + change.order, refused or change.refused
        if world.broken:
            log_ratio = NEVER
            self._raise_fault(changes, order)
        elif order and not refused:
            log_ratio = NEVER if order > 0 else 0.0
        elif not order and changes and changes[0].tangled:
            log_ratio = NEVER
            if any(
                n.is_random and (n.pin is None) != (was[PIN] is None)
                for n, was in changes[0].saved.items()
            ):
                undo_all(changes)
                changes[0].refuse_tangle()
        elif refused:
            log_ratio = NEVER
        if self.heat and log_ratio > NEVER:
            log_ratio += (heat := self.heat()) - self._heat
        if accepted := self._accepts(log_ratio):
            self._heat = heat
            for change in changes:
                change.commit()
        else:
            undo_all(changes)
        world.tidy()
        if step and self.records is not None:
            self.records.append(step._replace(accepted=accepted))
        return accepted

    def _raise_fault(self, changes: list[Change], order: int) -> None:
        """Raise a model's error if the state that has it would otherwise have weight."""
        faults = [node.fault for node in self.world.broken]
        if not self.strict or not all(faults) or order > 0 or len(changes) > 1:
            return
        saved = changes[0].saved
        weight = changes[0].weight + sum(saved[node][LP] for node in self.world.broken)
        errors = [fault.error for fault in faults if fault and not fault.overflow]
        if len(errors) == len(faults) and weight > NEGLIGIBLE:
            undo_all(changes)
            raise errors[0]
        self.failed += 1


def undo_all(changes: list[Change]) -> None:
    """Undo some changes, the latest first."""
    for change in reversed(changes):
        change.undo()
