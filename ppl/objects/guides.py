"""Guides: how fresh randomness is drawn, and with what density."""

import math
from typing import Any

import numpy as np

from ppl.model.conditions import Between, Condition
from ppl.model.evidence import CONDITION
from ppl.objects.laws import NEVER, Dice, Law

TRUST = 0.9  # how often a draw follows a condition that may not be needed


class Guide:
    """A condition that was passed down to a model.

    It is `sure` if it must hold whenever the model is active. Otherwise some draws ignore it.
    """

    kind = CONDITION  # with `payload`, this lets a sure guide be weighed like a fact

    def __init__(self, condition: Condition, sure: bool) -> None:
        self.payload, self.sure = condition, sure

    def draw(self, law: Law, dice: Dice) -> tuple[Any, float]:
        """Randomness, and the log density of drawing it."""
        follows = self.sure or dice.random() < TRUST
        drawn = law.given(dice, self.payload) if follows else None
        if drawn is None:
            rand = law.draw(dice)
            return rand, law.log_drawn(rand) if follows else self.log_density(law, rand, dice)
        return drawn[0], self._log_density(law, *drawn)

    def log_density(self, law: Law, rand: Any, dice: Dice) -> float:
        """The log density with which `draw` gives this randomness."""
        log_chance = law.log_chance(dice, self.payload)
        return (
            law.log_drawn(rand) if log_chance is None else self._log_density(law, rand, log_chance)
        )

    def _log_density(self, law: Law, rand: Any, log_chance: float) -> float:
        prior = law.log_density(rand)
        following = prior - log_chance if law.meets(rand, self.payload) else NEVER
        if self.sure:
            return following
        return float(np.logaddexp(following + math.log(TRUST), prior + math.log(1 - TRUST)))


class Unfollowed(Guide):
    """A condition that schemes pass on, but that fresh draws ignore."""

    def draw(self, law: Law, dice: Dice) -> tuple[Any, float]:
        return draw(law, None, dice)

    def log_density(self, law: Law, rand: Any, dice: Dice) -> float:
        return law.log_drawn(rand)


class OwnGuide(Guide):
    """A user's distribution, which is drawn from in place of the prior."""

    def __init__(self, law: Law) -> None:
        super().__init__(Between(), sure=False)
        self.law = law

    def draw(self, law: Law, dice: Dice) -> tuple[Any, float]:
        rand = self.law.draw(dice)
        return rand, self.law.log_density(rand)

    def log_density(self, law: Law, rand: Any, dice: Dice) -> float:
        return self.law.log_density(rand)


def draw(law: Law, guide: Guide | None, dice: Dice) -> tuple[Any, float]:
    """Fresh randomness, and the log density of drawing it."""
    if guide:
        return guide.draw(law, dice)
    rand = law.draw(dice)
    return rand, law.log_drawn(rand)


def log_drawn(law: Law, guide: Guide | None, rand: Any, dice: Dice) -> float:
    """The log density with which `draw` gives this randomness."""
    return guide.log_density(law, rand, dice) if guide else law.log_drawn(rand)
