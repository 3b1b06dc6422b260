"""The law of a model's randomness, for given values of its arguments."""

import math
import random
from bisect import bisect
from functools import cached_property
from itertools import accumulate
from typing import Any, cast

import numpy as np

from ppl.errors import BadValue, Unsupported
from ppl.model.conditions import Condition
from ppl.model.continuous import Uniform
from ppl.model.core import Model
from ppl.model.discrete import DiscreteUniform, Flip, Select
from ppl.model.distribution import Distribution
from ppl.model.supports import Integers, Support
from ppl.model.values import plain, show
from ppl.objects.formulas import Formulas, formulas_of
from ppl.objects.hooks import hooks

NEVER = -math.inf
NUMBERS = frozenset({float, int})
TABLE_SIZE = 64  # the values of a distribution with constant arguments that make a `Table`
EVEN_SHARE = 0.2  # of a table's proposals ignore the prior, so that rare values are tried


class Dice:
    """A chain's random numbers: `random()` for single ones, and `rng` for NumPy's."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        source = random.Random(int(rng.integers(2**63)))
        self.random, self.gauss = source.random, source.gauss

    def pick(self, n: int) -> int:
        """A whole number below `n`."""
        return int(self.random() * n)


class Law:
    """The law of any model, through the extension protocol."""

    finite = False
    proper = True
    shape: Any = None

    def __init__(self, model: Model[Any], values: tuple[Any, ...]) -> None:
        self.model, self.values = model, values

    def draw(self, dice: Dice) -> Any:
        """A draw from the prior."""
        return self.model.init_rand(dice.rng, *self.values)

    def log_density(self, rand: Any) -> float:
        """The log of the prior density."""
        log_density = self.model.log_density_rand(rand, *self.values)
        if not log_density < math.inf:
            raise BadValue(
                f"The density of {self.model.label} at {show(rand)} is not a finite number. "
                "Mend its `density_rand`."
            )
        return log_density

    def log_drawn(self, rand: Any) -> float:
        """The log density of `draw`, which differs from the prior's if that is improper."""
        return self.log_density(rand)

    def given(self, dice: Dice, condition: Condition) -> tuple[Any, float] | None:
        """A draw that meets a condition and the condition's log probability, if both are known."""
        return self.model.forward(dice.rng, condition, *self.values)

    def log_chance(self, dice: Dice, condition: Condition) -> float | None:
        """The second half of `given`."""
        drawn = self.given(dice, condition)
        return drawn and drawn[1]

    def meets(self, rand: Any, condition: Condition) -> bool:
        """Whether this randomness gives a value that meets a condition."""
        return condition(self.model.compute_value(rand, *self.values))

    def resembles(self, other: Law) -> bool:
        """Whether the randomness of one law makes sense under the other."""
        return False


class Family(Law):
    """The law of a `Distribution`, whose arguments are checked once."""

    model: Distribution[Any]
    _latest: tuple[Any, float] = (None, NEVER)  # the last value that was scored, and its score

    def __init__(self, model: Distribution[Any], values: tuple[Any, ...]) -> None:
        self.model, self.proper = model, model.proper
        self.batch, self.values = model.prepare(*values)
        self.shape = self.batch
        cls: type = type(model)
        if not self.batch and formulas_of(cls) and model.continuous:
            self.values = tuple(map(float, self.values))
        if model.event_ndim:
            self.shape += model.event(*map(np.shape, self.values))

    @cached_property
    def support(self) -> Support:
        """The set that its values lie in."""
        return self.model.support(*self.values)

    def draw(self, dice: Dice) -> Any:
        if self.proper:
            drawn = self.model.draw(dice.rng, self.batch or None, *self.values)
            return drawn if type(drawn) is float else plain(drawn)
        x = dice.rng.standard_cauchy(self.shape)
        if self._positive():
            x = abs(x)
        return plain(np.sort(x) if self.model.event_ndim else x)

    def log_drawn(self, rand: Any) -> float:
        if self.proper:
            return self.log_density(rand)
        total = -float(np.sum(np.log(math.pi / (1 + self._positive()) * (1 + rand * rand))))
        if self.model.event_ndim:  # the draw is sorted
            total += math.lgamma(self.shape[-1] + 1) * math.prod(self.batch)
        return total

    def _positive(self) -> bool:
        return bool(np.all(getattr(self.support, "low", NEVER) == 0))

    def log_density(self, rand: Any) -> float:
        if rand is self._latest[0]:
            return self._latest[1]
        if not self.shape:
            if type(rand) is np.ndarray or not self.support.contains(rand):
                return NEVER
            total = float(self.model.log_density(rand, *self.values))
        elif np.shape(rand) != self.shape:
            return NEVER
        else:
            x = rand + 0 if rand.dtype == bool else rand
            total = float(self.model.pointwise(x, *self.values).sum())
        self._latest = rand, total if total < math.inf else NEVER
        return self._latest[1]

    def complete(self, dice: Dice, data: Any, missing: Any) -> Any:
        """`data` with its missing entries drawn."""
        if data.shape != self.shape:
            return data
        if not self.model.proper:
            raise Unsupported(f"{self.model.label} is improper, so it cannot be partly observed.")
        return self.model.complete(dice.rng, data, missing, *self.values)

    def log_completion(self, rand: Any, missing: Any) -> float:
        """The log density with which `complete` draws these missing entries."""
        if (joint := self.log_density(rand)) == NEVER:
            return NEVER
        return joint - float(np.sum(self.model.log_observed(rand + 0, missing, *self.values)))

    def meets(self, rand: Any, condition: Condition) -> bool:
        return condition(rand)

    def resembles(self, other: Law) -> bool:
        return isinstance(other, Family) and self.shape == other.shape


class Single(Family):
    """The law of one number from a family that has `Formulas`, whose parameters are valid."""

    batch = shape = ()

    def __init__(
        self, model: Distribution[Any], values: tuple[Any, ...], formulas: Formulas
    ) -> None:
        self.model, self.values, self.formulas = model, values, formulas

    def draw(self, dice: Dice) -> Any:
        if self.formulas.family is Uniform:  # a call of NumPy costs several times this
            low, high = self.values
            return low + (high - low) * dice.random()
        drawn = self.model.draw(dice.rng, None, *self.values)
        return drawn if type(drawn) is float else plain(drawn)

    def log_density(self, rand: Any) -> float:
        if type(rand) not in NUMBERS:
            return super().log_density(rand)
        try:
            total = self.formulas.log_density(rand, *self.values)
        except ValueError, ArithmeticError:
            return super().log_density(rand)
        return total if total < math.inf else NEVER

    log_drawn = log_density


class Table(Family):
    """The law of one of a few values, held in plain lists."""

    finite = True
    batch = shape = ()

    def __init__(
        self, model: Distribution[Any], values: tuple[Any, ...], chances: dict[Any, float]
    ) -> None:
        self.model, self.values = model, values
        if 0 in chances.values():
            chances = {value: p for value, p in chances.items() if p}
        self.chances = chances

    @cached_property
    def outcomes(self) -> list[Any]:
        """The values that it can take."""
        return list(self.chances)

    @cached_property
    def _parts(self) -> dict[Condition, tuple[Table, float] | None]:
        return {}

    @cached_property
    def edges(self) -> list[float]:
        """Where a uniform number passes from each outcome to the next."""
        return list(accumulate(self.chances.values()))[:-1]

    @cached_property
    def proposal(self) -> tuple[list[float], dict[Any, float]]:
        """The edges of the default proposal, and its log probabilities."""
        even = EVEN_SHARE / len(self.outcomes)
        mixed = {value: (1 - EVEN_SHARE) * p + even for value, p in self.chances.items()}
        return list(accumulate(mixed.values()))[:-1], {v: math.log(p) for v, p in mixed.items()}

    def draw(self, dice: Dice) -> Any:
        return self.outcomes[bisect(self.edges, dice.random())]

    def log_density(self, rand: Any) -> float:
        try:
            return math.log(self.chances[rand])
        except KeyError, TypeError:
            return NEVER

    log_drawn = log_density

    def given(self, dice: Dice, condition: Condition) -> tuple[Any, float] | None:
        part = self._part(condition)
        return part and (part[0].draw(dice), part[1])

    def log_chance(self, dice: Dice, condition: Condition) -> float | None:
        part = self._part(condition)
        return part and part[1]

    def _part(self, condition: Condition) -> tuple[Table, float] | None:
        if condition not in self._parts:
            if len(self._parts) > 8:
                self._parts.clear()
            kept = {v: p for v, p in self.chances.items() if _may_meet(v, condition)}
            total = sum(kept.values())
            chances = {value: p / total for value, p in kept.items()}
            part = (Table(self.model, self.values, chances), math.log(total)) if kept else None
            self._parts[condition] = part
        return self._parts[condition]


def _may_meet(value: Any, condition: Condition) -> bool:
    try:
        return condition(value)
    except Exception:  # it is raised again if a state of positive weight has this value
        return True


def law_of(model: Model[Any], values: tuple[Any, ...], lasting: bool = False) -> Law:
    """The law of a model. One that is `lasting` is worth more preparation."""
    kind: Any = type(model)
    law: Family
    formulas, family = formulas_of(kind), cast("Distribution[Any]", model)
    is_plain = formulas and not family.size and NUMBERS.issuperset(map(type, values))
    is_plain = is_plain and not (isinstance(model, Flip) and model.by_logit)
    if formulas and is_plain and formulas.valid(*values):
        if kind is Flip:
            return Table(family, values, {False: 1 - values[0], True: values[0]})
        law = Single(family, values, formulas)
        if model.continuous:
            return law
    elif not isinstance(model, Distribution) or hooks(model).values:
        return Law(model, values)
    else:
        law = Family(model, values)
    if law.shape or model.continuous or hooks(model).forward:
        return law
    if kind is DiscreteUniform and (count := law.values[1] - law.values[0] + 1) <= TABLE_SIZE:
        outcomes = range(int(law.values[0]), int(law.values[1]) + 1)
        return Table(law.model, law.values, dict.fromkeys(outcomes, 1 / count))
    if kind is Select:
        weights = law.values[0]
        return Table(law.model, law.values, dict(enumerate((weights / weights.sum()).tolist())))
    return _tabulated(law) if lasting or kind is Flip else law


def _tabulated(law: Family) -> Family:
    model, support = law.model, law.support
    if not isinstance(support, Integers) or not support.high - support.low < TABLE_SIZE:
        return law
    outcomes = np.arange(math.ceil(support.low), math.floor(support.high) + 1)
    logs = model.pointwise(outcomes, *law.values)
    if np.any((logs < -700) & (logs > NEVER)):
        return law  # a table would round that chance to zero
    typed = outcomes.astype(bool) if model.kind == "bool" else outcomes
    return Table(model, law.values, dict(zip(typed.tolist(), np.exp(logs).tolist(), strict=True)))
