"""The evidence and the knobs that concern a run, as a list."""

import math
from typing import Any

from ppl.errors import ImpossibleEvidence
from ppl.live.cards import Data
from ppl.live.run import Run
from ppl.live.wording import OWNER, describe
from ppl.model.core import Model
from ppl.model.evidence import Evidence
from ppl.model.knobs import Knob
from ppl.structure.problem import Problem

MAX_LISTED = 40
FEW = 4  # of the cells' evidence is listed unasked, where there is more than MAX_LISTED
SLIDER_STEPS = 100  # at the least


class Listing:
    """Evidence stays listed when it is switched off, though no problem holds it then."""

    def __init__(self, run: Run) -> None:
        self.listed: dict[int, Evidence] = {}  # by serial number
        self.knobs = {m.serial: m for m in run.catalogue.names.values() if isinstance(m, Knob)}
        self._run = run
        self._members: set[Model[Any]] = {model.group() for model in run.catalogue.models}
        self._met: set[Evidence] = set()
        self._searched = False

    def learn(self, problem: Problem) -> None:
        """Take in the groups of models, and the knobs, that a problem reaches."""
        facts = (*problem.evidence, *problem.interventions, *problem.unobserved)
        clicked = self._run.catalogue.ids
        new = {fact.handle for fact in facts} - self._met
        self._met = {fact.handle for fact in facts}
        self._members |= {handle.model.group() for handle in new}
        # The search for knobs walks all that the model can reach, which a click does not change.
        if not self._searched or any(h.owner != OWNER or h.model not in clicked for h in new):
            self.knobs = self.knobs | {knob.serial: knob for knob in problem.knobs}
            self._searched = True

    def handles(self) -> list[Evidence]:
        """All the evidence on this run's models, on or off, in the order attached."""
        roots = {member.group() for member in self._members}
        groups = (pair for u in self._run.edit.universes for pair in u.groups().items())
        found = [h for root, group in groups if root in roots for h in group if not h.removed]
        return sorted(found, key=lambda handle: handle.serial)

    def section(self) -> Data:
        """What the side panel shows."""
        run, handles = self._run, self.handles()
        error = run.epoch.error
        conflict = error.conflict if isinstance(error, ImpossibleEvidence) else ()
        listed = handles if len(handles) <= MAX_LISTED else self._chosen(handles, set(conflict))
        listed.sort(key=lambda handle: handle.owner != OWNER)
        self.listed = {handle.serial: handle for handle in (*listed, *conflict)}
        items = [
            {
                "id": handle.serial,
                "text": describe(handle.fact, run.catalogue),
                "origin": "" if handle.owner == OWNER else handle.origin,
                "enabled": handle.enabled,
                "conflict": handle in conflict,
            }
            for handle in listed
        ]
        return {
            "items": items,
            "more": len(handles) - len(items),
            "knobs": [self._knob(knob) for knob in self.knobs.values()],
            "undo": run.edit.done[-1].text if run.edit.done else None,
            "redo": run.edit.undone[-1].text if run.edit.undone else None,
        }

    def _chosen(self, handles: list[Evidence], conflict: set[Evidence]) -> list[Evidence]:
        selected = self._run.catalogue.selected
        chosen = [h for h in handles if h.owner == OWNER or not h.enabled or h in conflict]
        if selected is not None:
            chosen += [h for h in handles if any(m is selected for m in (h.model, *h.model.args))]
        return list(dict.fromkeys(chosen + handles[:FEW]))[:MAX_LISTED]

    def _knob(self, knob: Knob) -> Data:
        step = knob.step or 10 ** math.floor(math.log10((knob.high - knob.low) / SLIDER_STEPS or 1))
        ends = {"low": knob.low, "high": knob.high, "step": step, "value": knob.value}
        return ends | {"id": knob.serial, "name": self._run.catalogue.name(knob)}
