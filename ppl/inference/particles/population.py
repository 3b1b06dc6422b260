"""`Population`: weighted particles that stop at each piece of evidence."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.errors import BadValue
from ppl.inference.asking import count
from ppl.inference.latents import with_latents
from ppl.inference.particles.crowds import Chosen, Crowd, OneByOne, Vectorised
from ppl.inference.particles.families import LEAST_FAMILIES, lineage
from ppl.inference.particles.gaps import NEAR
from ppl.inference.particles.limits import check_size
from ppl.inference.particles.noise import FastGenerator
from ppl.inference.particles.setup import Setup
from ppl.inference.particles.stages import CHEAP_STAGES
from ppl.inference.particles.stretches import run_stretch
from ppl.inference.particles.swarms import Swarm, pooled
from ppl.inference.particles.values import Rows
from ppl.inference.particles.weights import balanced, next_step
from ppl.inference.particles.world import Floats
from ppl.inference.posterior import Posterior
from ppl.inference.seeds import Seed, chain_generators
from ppl.kernels.particles.weights import add, exponentiate, systematic
from ppl.model.core import Model
from ppl.structure.problem import Problem

MAX_TEMPERATURES = 500  # for one piece of evidence
SHARP, VERY_SHARP = 0.1, 0.01  # the share of the particles that such evidence leaves effective
# A long filter's first sharp stages, if they left some ESS, are tempered by steps that keep little.
STRAYS, GLIMPSED, HASTY = 2, 5, 0.05


class Population:
    """Weighted forward samples of some models, which stop after each piece of evidence.

    Evidence is met in the order attached, also inside Chains and programs, except that an
    observation comes before whatever uses its value. This is a particle filter:

    >>> from ppl.inference import Population
    >>> x = ppl.Normal(0, 1)
    >>> for y in [0.8, 1.1, 1.9]:
    ...     x = ppl.Normal(x, 1)
    ...     _ = ppl.Normal(x, 1).condition(y)
    >>> population = Population.of(x, particles=20_000, seed=1)
    >>> while not population.finished:
    ...     population.resample()
    ...     population.advance()
    >>> round(population.posterior().mean(x), 1)
    1.5
    """

    def __init__(
        self,
        setup: Setup,
        size: int,
        rng: np.random.Generator,
        pinned: Mapping[Model[Any], Any] | None = None,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        check_size(size, setup.held, "particles")
        self.setup, self.size, self.rng = setup, size, rng
        crowd = OneByOne if setup.engine == "objects" else Vectorised
        self.crowd: Crowd = crowd(setup, size, rng, pinned or {}, pulse)
        self.heat = 1.0  # the power to which the latest piece of evidence counts
        self.stage_ess: list[float] = []  # after each piece of evidence
        self.moved = self.tempered = 0
        self._reruns = 0  # moves that ran the model from its start
        self.watch: Callable[[float], None] | None = None  # is told the share of the evidence met
        self._tempered_from: int | None = None  # resamplings before the latest stage, if tempered
        self._before: Floats | None = None  # the log weights before the latest evidence
        self._log_weights: Floats | None = None  # None while they are equal
        self._can_cool = False  # nothing has happened since the latest evidence
        self._log_scale = 0.0  # the log evidence at the last resampling
        self._parents: list[Rows] = []
        self._variance = 0.0
        self._weights = np.ones(size)
        self._top, self._total, self.ess = 0.0, float(size), float(size)

    @classmethod
    def of(
        cls,
        *models: Any,
        particles: int = 4_000,
        seed: Seed = None,
        guide: Any = None,
        engine: str = "auto",
        evidence: str | None = None,
        **named: Any,
    ) -> Population:
        """A population that has met no evidence yet. The arguments are as for `ppl.smc`."""
        setup = Setup(with_latents(Problem.of(models, named, evidence)), guide, engine)
        setup.scout()
        rng = FastGenerator(chain_generators(seed, 1)[0].bit_generator)
        return cls(setup, count("particles", particles), rng)

    # What it is like

    @property
    def finished(self) -> bool:
        """Whether all the evidence has been met, or no particle has survived it."""
        return not (self.ess and self.crowd.has_more)

    @property
    def weights(self) -> Floats:
        """The particles' weights, which sum to 1 unless none has survived."""
        if self._log_weights is None:
            return np.full(self.size, 1 / self.size)
        return self._weights / (self._total or 1)

    @property
    def log_evidence(self) -> float:
        """The log of an estimate of the probability of the evidence so far."""
        if not self.ess:
            return -math.inf
        return self._log_scale + self._top + math.log(self._total / self.size)

    def values(self, model: Model[Any]) -> NDArray[Any]:
        """Each particle's value of a model that the evidence so far has needed.

        A particle of weight zero has another's.
        """
        living = np.flatnonzero(self.weights)
        if not len(living) or (found := self.crowd.drawn(model, living)) is None:
            raise BadValue(
                f"Not every particle has a value of {self.setup.problem.label(model)} yet. "
                "Advance to evidence that needs it, or use `posterior()`."
            )
        return found[np.minimum(living.searchsorted(np.arange(self.size)), len(living) - 1)]

    def __repr__(self) -> str:
        figures = f"ESS {self.ess:,.0f}, log evidence {self.log_evidence:.4g}"
        return f"Population({self.size:,} particles after {len(self.stage_ess)} stages: {figures})"

    @property
    def lingers(self) -> bool:
        """Whether evidence keeps bearing on early draws, whose variety only moves can restore."""
        return self.crowd.lingers

    @property
    def is_sharp(self) -> bool:
        """Whether the latest evidence left so few effective particles that tempering pays."""
        if self.ess >= SHARP * self.size or not self._can_cool:
            return False
        if self._is_filter and self.ess >= self._least:
            return False
        if self.crowd.soften():
            return bool((self._earlier + self.crowd.likelihood).max() > -math.inf)
        return self.ess > 0

    @property
    def _least(self) -> float:
        """The ESS below which even a long filter is tempered."""
        return min(VERY_SHARP * self.size, LEAST_FAMILIES)

    @property
    def _is_filter(self) -> bool:
        """Whether there are many stages and no lasting parameter, so that moves seldom pay."""
        stages = max(len(self.stage_ess), len(self.setup.script.facts))
        return stages > CHEAP_STAGES and not self.lingers

    @property
    def _is_local(self) -> bool:
        """Whether tempering moves only the latest stage's draws, since the past costs too much."""
        return len(self.stage_ess) > CHEAP_STAGES and not self.lingers

    @property
    def _earlier(self) -> Any:
        return 0.0 if self._before is None else self._before

    # What it does

    def advance(self) -> None:
        """Run each particle through its next piece of evidence, and weigh it by that."""
        if not self.finished:
            self._before = self._log_weights
            self._gain(self.crowd.advance())
            self._can_cool, self._tempered_from = True, None
            self.stage_ess.append(self.ess)
            self._tell(len(self.stage_ess) - 1)

    def hurry(self) -> None:
        """Advance, and resample when under half are effective, for as long as one kernel can.

        That takes a long filter of like stages. It stops before a sharp one, and before the last.
        """
        if not (self.setup.is_plain and isinstance(self.crowd, Vectorised)) or self.finished:
            return
        log_weights = self._with(0.0)
        if stretch := run_stretch(self.crowd.world, log_weights, self._least):
            for figures in stretch.figures:
                self._top, self._total, self.ess = figures
                self.stage_ess.append(self.ess)
                if is_even := self.ess < self.size / 2:
                    self._bank()
            self._parents += stretch.parents
            self._set(None if is_even else log_weights)

    def complete(self) -> Population:
        """Run through all the evidence that remains, without stopping."""
        log_weights = self._with(np.zeros(self.size))
        stages = len(self.stage_ess)
        while self.ess and self.crowd.has_more:
            log_weights += self.crowd.advance()
            self._tell(stages := stages + 1)
        self._set(log_weights)
        return self

    def resample(self) -> None:
        """Replace the particles by equally weighted copies, by systematic resampling."""
        if self._log_weights is None or not self.ess:
            return
        self._bank()
        weights, total, rest = self._weights, self._total, None
        if (classes := self._classes()) is not None:
            weights, rest = balanced(self._log_weights - self._top - math.log(total), classes)
            total = 1.0
        parents = np.empty(self.size, np.intp)
        systematic(weights, total, self.rng.random(), parents)
        self._parents.append(parents.astype(np.min_scalar_type(self.size)))  # they are kept
        self.crowd.resample(self._parents[-1])
        self._set(None if rest is None else rest[parents])

    def move(self, rounds: int | None = None, on: Any = None) -> float:
        """Resample, then move the particles by Metropolis-Hastings. Returns the acceptance rate.

        By default the moves go on until the particles have forgotten where they began, up to a
        limit. `on` names the only distributions to move.
        """
        chosen = None if on is None else self.setup.movable(on)
        if not self.ess or not (self.stage_ess or self.finished):
            return 0.0
        self.resample()
        return self._move(rounds, chosen, False)

    def _move(self, rounds: int | None, on: Chosen, local: bool) -> float:
        self.moved += 1
        self._reruns += not local
        self._tell(len(self.stage_ess) - 1 + self.heat)
        rounds = None if rounds is None else count("rounds", rounds)
        return self.crowd.move(self.heat, rounds, on, local)

    def temper(self, rounds: int | None = None) -> None:
        """Take back the latest evidence, and bring it in by degrees, moving at each.

        A comparison comes in by how far particles are from meeting it.
        """
        if not self._can_cool or not (self.crowd.soften() or self.ess):
            return
        is_stray = self._is_filter and self.tempered < STRAYS and self.crowd.has_more
        is_hasty = is_stray and self.ess >= GLIMPSED
        gained, likelihood = self.crowd.gained, self.crowd.likelihood
        with np.errstate(invalid="ignore"):
            rest = np.where(gained > -math.inf, gained - likelihood, 0.0)
        self._set(np.where(likelihood > -math.inf, self._earlier + rest, -math.inf))
        self.heat, self.tempered = 0.0, self.tempered + 1
        self._tempered_from, local = len(self._parents), self._is_local
        if self.crowd.soften():
            self._close_gaps(rounds, local)
        for left in reversed(range(MAX_TEMPERATURES)):
            if not self.ess or self.heat == 1:
                break
            step, share = 1 - self.heat, HASTY if is_hasty else 0.5
            if left:
                step = next_step(self._with(0.0), self.crowd.likelihood, step, share)
            self.heat = 1.0 if step == 1 - self.heat else self.heat + step
            self._set(self._with(step * self.crowd.likelihood))
            self.resample()
            if self.ess and not (is_hasty and self.heat == 1):
                self._move(rounds or (1 if is_hasty else None), None, local)
        self.heat = 1.0

    def _close_gaps(self, rounds: int | None, local: bool) -> None:
        """Tighten the latest stage's comparisons until every particle meets them."""
        self.resample()
        for _ in range(MAX_TEMPERATURES):
            if not (self.ess and self.crowd.tighten(local)):
                return
            self._set(self._with(np.where(self.crowd.likelihood > -math.inf, 0.0, -math.inf)))
            self.resample()
            if self.ess and (self.crowd.likelihood == NEAR).any():
                self._move(rounds, None, local)
        self._set(np.full(self.size, -math.inf))

    def survivors(self) -> tuple[Rows, Floats, int]:
        """Meet all the evidence. Returns who is left, their log weights, and their densities."""
        if self.crowd.has_more:
            self.complete()
        if self.ess and (gain := self.crowd.finish()) is not None:
            self._set(self._with(gain))
        log_weights = self._with(np.full(self.size, self._log_scale))
        rows, order = np.flatnonzero(log_weights > -math.inf), 0
        if (densities := self.crowd.densities) is not None and len(rows):
            order = int(densities[rows].min())
            rows = rows[densities[rows] == order]
        return rows, log_weights[rows], order

    def swarm(self) -> Swarm:
        """Draw the reported models, and sum the run up."""
        rows, log_weights, order = self.survivors()
        blocks = self.setup.layout.blocks(self.crowd.report(rows), len(rows))
        tree = lineage(self._parents, rows, log_weights, self._memory(), self._is_local)
        founders, kin, variance, narrowest = tree
        if self.crowd.mixed and len(rows) and founders[0] == founders[-1]:
            kin = founders  # one family took over, and may have mixed only in a corner
        counts = {"lost": self.crowd.lost, "tempered": self.tempered, "moved": self.moved}
        counts |= {"resampled": len(self._parents), "reruns": self._reruns}
        return Swarm(
            self.size, blocks, log_weights, order, founders, kin, max(variance, self._variance),
            narrowest, self.stage_ess, counts,
        )  # fmt: skip

    def posterior(self) -> Posterior:
        """The weighted particles, after any evidence that remains."""
        return pooled(self.setup, [self.swarm()], "particles")

    def _memory(self) -> int:
        """Through how many resamplings the particles surely still take after their ancestors."""
        if self._tempered_from is not None and self._is_local:
            return max(len(self._parents) - self._tempered_from, self.crowd.age())
        remembers = bool(self._parents) and (self.lingers or self._tempered_from is not None)
        return len(self._parents) if remembers and not self.crowd.mixed else self.crowd.age()

    def _bank(self) -> None:
        """Set aside what the weights say of the evidence, before they are made equal."""
        self._variance += 1 / self.ess - 1 / self.size
        self._log_scale = self.log_evidence

    def _tell(self, stages: float) -> None:
        if self.watch:
            self.watch(min(1.0, stages / (len(self.setup.script.facts) or 1)))

    def _with(self, gain: Any) -> Floats:
        if self._log_weights is None:
            return gain if isinstance(gain, np.ndarray) else np.full(self.size, gain)
        return self._log_weights + gain  # type: ignore[no-any-return]

    def _gain(self, gain: Floats) -> None:
        if self._log_weights is None:
            self._set(gain)
        else:
            sums = np.empty(self.size)
            self._set(sums, add(self._log_weights, gain, sums))

    def _set(self, log_weights: Floats | None, top: float | None = None) -> None:
        self._log_weights, self._can_cool = log_weights, False
        if log_weights is None:
            self._top, self._total, self.ess = 0.0, float(self.size), float(self.size)
        elif (top := float(log_weights.max()) if top is None else top) == -math.inf:
            self._weights[:], self._total, self.ess = 0.0, 0.0, 0.0
        else:
            self._total, squares = exponentiate(log_weights, top, self._weights)
            self._top, self.ess = top, self._total**2 / squares

    def _classes(self) -> Rows | None:
        """How many densities each particle has met, if the living differ in that."""
        densities = self.crowd.densities
        if densities is None or not np.ptp(densities[self._with(0.0) > -math.inf]):
            return None
        return densities
