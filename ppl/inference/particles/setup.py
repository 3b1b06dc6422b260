"""What all the populations of one problem share."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppl.errors import BadValue, Unsupported
from ppl.inference.particles.guides import checked, drawn_model
from ppl.inference.particles.hints import may_be_atom
from ppl.inference.particles.layout import Layout
from ppl.inference.particles.lifetimes import (
    brief_expiries,
    expiries,
    has_parameters,
    is_brief,
    lasting,
)
from ppl.inference.particles.lines import lines
from ppl.inference.particles.scouts import Detours, search
from ppl.inference.particles.script import Script, is_custom
from ppl.inference.particles.stages import advance
from ppl.inference.particles.world import World
from ppl.model.core import Model
from ppl.structure.naming import name_models
from ppl.structure.problem import Problem

ENGINES = ("auto", "compiled", "objects")
ATOM_PILOT = 1_000  # particles that look for a way to meet observations by point masses


class Setup:
    """A problem's script, a checked guide, `pinned` parameters, and the engine with its reason."""

    def __init__(
        self, problem: Problem, guide: Any = None, engine: str = "auto", pinned: Sequence[Any] = ()
    ) -> None:
        if not isinstance(engine, str) or engine not in ENGINES:
            raise BadValue(f"engine must be one of {', '.join(ENGINES)}, but it is {engine!r}.")
        self.problem, self.script = problem, Script.of(problem)
        self.layout = Layout(problem.graph, problem.report)
        self.guides = checked(self.script, guide)
        self.engine, self.reason = "compiled", "all the particles run together"
        self.expiries: list[list[Model[Any]]] | None = None
        self.pinned = [drawn_model(self.script, model, "`parameters`") for model in pinned]
        self._lasting = lasting(self.script, set(self.pinned))
        self.lines = {} if self.guides else lines(self.script, self._lasting)
        self._is_brief = is_brief(self.script, self.lines)
        self.is_plain = False  # a filter of lines that forgets each stage after the next
        self.detours: Detours = {}
        self.least_evidence = -math.inf  # a log evidence that scouts have shown
        self._may_detour = guide is None
        self.held = self.script.cells  # values for each particle
        self.is_slow = False  # some function is called for one particle at a time
        opaque = problem.graph.opaque
        found = [m for m in problem.models if m in opaque] if opaque else []
        if engine == "objects":
            self.use_objects("as asked")
        elif custom := [m for m in found if is_custom(m)]:
            self.use_objects(f"{problem.label(custom[0])} {opaque[custom[0]]}", engine)
        else:
            if slow := [m for m in found if "proposal" not in opaque[m]]:
                self.is_slow = True
                self.reason += f", but {problem.label(slow[0])} {opaque[slow[0]]}"
            self._seek_atoms()

    def use_objects(self, reason: str, asked: str = "auto") -> None:
        """Move to the object engine."""
        if asked == "compiled":
            raise Unsupported(f'{reason}. Use engine="auto".')
        self.engine, self.reason, self.is_slow = "objects", reason, True
        self.layout = Layout(self.problem.graph, self.problem.report, any_objects=False)
        self.keep_past()

    @cached_property
    def has_parameters(self) -> bool:
        """Whether evidence keeps bearing on some model that is drawn once."""
        return not self._is_brief and has_parameters(self.script)

    def scout(self, tempers: bool = False) -> None:
        """Search for weight that the prior's draws would miss, and let particles go there."""
        may_detour = self._may_detour and self.engine == "compiled"
        found = search(self.script, not may_detour, self.is_slow)
        detours, self.least_evidence = found.detours, found.least_evidence
        is_numeric = all(detour.options is None for detour in detours.values())
        if tempers and found.has_sides and is_numeric:  # tightening serves every side alike
            return
        if detours and may_detour:
            self.detours, self.lines = detours, {}
            self.reason += f"; detours seek rare values of {self._labels(detours)}"

    def _labels(self, detours: Detours) -> str:
        return ", ".join(map(self.problem.label, list(detours)[:4])) + ", …" * (len(detours) > 4)

    def movable(self, on: Any) -> set[Model[Any]]:
        """The models that a user names as the ones to move."""
        found = name_models([on], {}).values()
        own = {m for m in found if self.engine == "objects" and is_custom(m)}
        return own | {drawn_model(self.script, m, "`on`") for m in found if m not in own}

    def forget_past(self) -> None:
        """Let populations drop the values that no later evidence reads. They then cannot move."""
        if self.engine != "compiled" or self.guides:
            return
        are_brief = self._is_brief and self.lines
        found = brief_expiries(self.script, self.lines, self._lasting) if are_brief else None
        self.is_plain = found is not None
        if found := found or expiries(self.script):
            arrays = self.script.arrays
            cells = [len(some) + sum(arrays.get(m, 0) for m in some if arrays) for some in found]
            gone = max(sum(cells) - 2 * max(cells), 0)
            self.expiries, self.held = found, self.script.cells - gone + len(found) // 4

    def keep_past(self) -> None:
        """Undo `forget_past`."""
        self.expiries, self.held, self.is_plain = None, self.script.cells, False

    def _seek_atoms(self) -> None:
        """A point mass outweighs a density however rare it is, so aim for it if it can be met."""
        script = self.script
        mixed = [f for f in script.observed.values() if script.has_atoms(f.model)]
        script.atoms = {f.payload for f in mixed if may_be_atom(script, f.payload, f.model)}
        if script.atoms and (script.hidden or not self._survives()):
            script.atoms = set()

    def _survives(self) -> bool:
        world = World(self.script, ATOM_PILOT, np.random.default_rng(0))
        world.guide = self.guides
        while world.has_more:
            advance(world)
        return world.dead is None or not world.dead.all()
