"""Metropolis-Hastings moves of a whole population, each made by running the model again."""

import math
from collections.abc import Collection, Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.inference.particles.fits import Fit
from ppl.inference.particles.gaps import Gaps, Slacks
from ppl.inference.particles.proposals import Draws, Proposal
from ppl.inference.particles.stages import advance
from ppl.inference.particles.values import spread
from ppl.inference.particles.world import SCORE, Floats, World
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.model.multivariate import Dirichlet, LKJCholesky
from ppl.structure.observable import is_positive

MOST_ROUNDS, LEAST_ROUNDS = 20, 2
ROUND_STAGES = 400  # rounds times the stages that each runs, past which there are fewer rounds
# Moves stop once no number's rank correlates more than the first of these with where it began, and
# a round shifts the mean log likelihood by no more standard errors than the second.
FORGOTTEN, SETTLED = 0.1, 2
MIXED, DRIFTING = 0.3, 4  # past these, the particles still count as their ancestors' kin
WATCHED = 1000  # particles, on which that correlation is measured
MAX_FITTED = 200  # numbers to which a distribution is fitted
GOOD_RATE = 0.3  # above which the fitted proposal needs little help
LEAST_RATE = 0.03  # of acceptance, below which the fitted proposal is given up
MOST_SIDES = 6  # comparisons that shape the proposals of one round


class Run(NamedTuple):
    """A world, its log weights before and in the last stage, and its gaps that are within slack."""

    world: World
    earlier: Floats
    latest: Floats
    gaps: dict[Hashable, Floats]


class Block:
    """Continuous models that every particle has drawn, as a matrix of unbounded numbers."""

    def __init__(self, world: World, models: list[Distribution[Any]]) -> None:
        self.models = models
        values = [spread(world.store.all(model).values, world.size) for model in models]
        self.shapes = [x.shape for x in values]
        self.points = np.concatenate([x.reshape(world.size, -1).T for x in values]).T
        logged = [is_positive(model) for model in models]
        self.logged = np.repeat(logged, [x[0].size for x in values]) & (self.points > 0).all(axis=0)
        self.points[:, self.logged] = np.log(self.points[:, self.logged])

    def moved_to(self, points: Floats) -> tuple[Draws, Floats]:
        """The models' values at other points, and the log Jacobian of going there."""
        log_slope = (points - self.points)[:, self.logged].sum(axis=1)
        points[:, self.logged] = np.exp(points[:, self.logged])
        parts = np.split(points, np.cumsum([math.prod(s[1:]) for s in self.shapes])[:-1], axis=1)
        values = map(np.reshape, parts, self.shapes, strict=True)
        return dict(zip(self.models, values, strict=True)), log_slope


class Mover:
    """Moves that keep the prior, times the evidence so far, times the latest piece to a power.

    Each half of the population is moved by proposals that are shaped on the other half.
    `local` moves run only the latest stage again, and `slacks` loosen its comparisons.
    """

    def __init__(self, world: World, local: bool, slacks: Slacks | None) -> None:
        self.world, self.rng, self.local, self.slacks = world, world.rng, local, slacks
        for key in world.store:
            if type(key) is tuple and key[0] == SCORE:
                world.store.forget(key)
        self.halves = [slice(world.size // 2), slice(world.size // 2, None)]
        self.stride = 1.0
        self.mixed = False  # the latest moves left nothing of where the particles began
        _, self.earlier, self.latest, self.gaps = run = self._run(Proposal(world.store))
        self._adopt(run, np.ones(world.size, bool))

    @property
    def _stages(self) -> int:
        return 1 if self.local else self.world.stages

    def resample(self, parents: NDArray[np.intp]) -> None:
        self.earlier, self.latest = self.earlier[parents], self.latest[parents]
        self.gaps = {key: gap[parents] for key, gap in self.gaps.items()}

    def tighten(self) -> None:
        """Shrink the slacks of the latest stage's comparisons."""
        assert self.slacks is not None
        run = self._run(Proposal(self.world.store), strictly=True)
        self.slacks = (gaps := Gaps(run.world, run.latest)).tightened(self.slacks)
        self.latest, self.gaps = gaps.softened(self.slacks), gaps.within()

    def move(self, heat: float, rounds: int | None, on: Collection[Model[Any]] | None) -> float:
        """Make some rounds of moves, or enough to forget the start. Returns the acceptance rate."""
        rates: list[float] = []
        with np.errstate(all="ignore"):
            steady, others = self._drawn(on)
            start = self._features(steady)
            fits = True
            most = int(np.clip(ROUND_STAGES // self._stages, LEAST_ROUNDS, MOST_ROUNDS))
            for done in range(1, (rounds or (LEAST_ROUNDS if self.local else most)) + 1):
                before = self.earlier + self.latest
                smooth = [m for m in steady if not isinstance(m, Dirichlet)]
                if fits := fits and bool(smooth):
                    rates.append(self._fitted(smooth, heat))
                    fits = rates[-1] > LEAST_RATE
                is_enough = fits and rates[-1] > GOOD_RATE and len(smooth) == len(steady)
                if not (is_enough and done % 3) and (held := [*filter(self._is_even, steady)]):
                    rates.append(self._differences(held if done % 2 else self._few(held), heat))
                for key in self._comparisons() if smooth else ():
                    self._towards(key, smooth, heat)
                if others:
                    rates.append(self._redrawn(others, heat, on))
                if not all(map(self._is_even, steady)):  # a move has led out of their branch
                    steady, others = self._drawn(on)
                    start = self._features(steady)
                enough = not others or done >= min(others, LEAST_ROUNDS + 2)
                memory, drift = self._memory(start, steady), self._drift(before)
                has_left = memory < min(
                    MIXED, max(FORGOTTEN, 3 / math.sqrt(min(self.world.size, WATCHED)))
                )
                if not rounds and enough and has_left and drift <= SETTLED:
                    break
        self.mixed = memory < MIXED and drift < DRIFTING and not others and on is None
        return float(np.mean(rates)) if rates else 0.0

    def _drawn(self, on: Collection[Model[Any]] | None) -> tuple[list[Distribution[Any]], int]:
        """The continuous models that every particle drew, and how many draws each made in all."""
        world, steady, cells, has_others = self.world, [], 0, False
        for key in world.store:
            if type(key) is tuple and key[0] == SCORE and (on is None or key[1] in on):
                model, (rows, scores) = key[1], world.store.all(key)
                cells += np.size(scores)
                if self._is_even(model) and model.continuous and not isinstance(model, LKJCholesky):
                    steady.append(model)
                else:
                    has_others = has_others or bool(len(rows))
        if world.size < 4:
            return [], -(-cells // world.size)
        return sorted(steady, key=lambda m: m.serial), has_others * -(-cells // world.size)

    def _is_even(self, model: Model[Any]) -> bool:
        """Whether every particle has drawn a model, in one shape."""
        rows, scores = self.world.store.all((SCORE, model))
        return len(rows) == self.world.size and getattr(scores, "dtype", None) != object  # noqa: E721

    def _few(self, models: list[Distribution[Any]]) -> list[Distribution[Any]]:
        """One of the models, more likely one that many others use."""
        odds = np.array([1.0 + self.world.script.users[model] ** 2 for model in models])
        return [models[self.rng.choice(len(models), p=odds / odds.sum())]]

    def _comparisons(self) -> list[Hashable]:
        keys = list(self.gaps)
        if len(keys) > MOST_SIDES:
            return [keys[at] for at in self.rng.choice(len(keys), MOST_SIDES, replace=False)]
        return keys

    def _features(self, steady: list[Distribution[Any]]) -> Floats | None:
        """The ranks of each particle's numbers, and of its likelihood."""
        if not steady:
            return None
        watched = np.linspace(0, self.world.size - 1, min(self.world.size, WATCHED)).astype(int)
        cells, latest = Block(self.world, steady).points.T.take(watched, 1), self.latest[watched]
        ranks = np.empty((len(cells) + 1, len(watched)))
        np.put_along_axis(ranks[:-1], cells.argsort(), np.arange(len(watched)), axis=1)
        ranks[-1] = np.sort(latest).searchsorted(latest)  # ties count alike
        return ranks.T

    def _memory(self, start: Floats | None, steady: list[Distribution[Any]]) -> float:
        now = self._features(steady)
        if start is None or now is None:
            return 0.0
        a, b = (x[:, : None if np.ptp(self.latest) else -1] for x in (start, now))
        a, b = a - a.mean(axis=0), b - b.mean(axis=0)
        correlation = (a * b).sum(axis=0) / np.sqrt((a * a).sum(axis=0) * (b * b).sum(axis=0))
        return float(correlation.max())

    def _drift(self, before: Floats) -> float:
        """Particles can forget their places while the population as a whole is still on its way."""
        change = self.earlier + self.latest - before
        return float(abs(change.sum()) / (np.linalg.norm(change) or 1))

    # Proposals

    def _fitted(self, models: list[Distribution[Any]], heat: float) -> float:
        """Independent draws from a distribution that is fitted to the population."""
        block = Block(self.world, models)
        points, log_ratio = np.empty_like(block.points), np.empty(self.world.size)
        if points.shape[1] > min(MAX_FITTED, self.world.size // 8):
            return 0.0
        sides = [self.gaps[key] >= 0 for key in self._comparisons()]
        sides = [side for side in sides if side.any() and not side.all()]
        for ours, theirs in zip(self.halves, reversed(self.halves), strict=True):
            try:
                merits = (self.earlier + self.latest)[theirs]
                fit = Fit(block.points[theirs], merits, [side[theirs] for side in sides])
            except np.linalg.LinAlgError:
                return 0.0
            points[ours] = fit.draw(self.rng, len(points[ours]))
            log_ratio[ours] = fit.log_density(block.points[ours]) - fit.log_density(points[ours])
        moved, log_slope = block.moved_to(points)
        return self._attempt(Proposal(self.world.store, moved), log_ratio + log_slope, heat)

    def _differences(self, models: list[Distribution[Any]], heat: float) -> float:
        """Steps along the difference between two other particles, at several scales."""
        block = Block(self.world, models)
        points = block.points.copy("K")
        for ours, theirs in zip(self.halves, reversed(self.halves), strict=True):
            others, size = block.points[theirs], len(points[ours])
            a, b = self.rng.integers(len(others), size=(2, size))
            scales = self.stride * 2 ** self.rng.uniform(-1.5, 1.5, (size, 1))
            apart = others.T.take(a, axis=1) - others.T.take(b, axis=1)
            points[ours] += scales / math.sqrt(points.shape[1]) * apart.T
        moved, log_slope = block.moved_to(points)
        rate = self._attempt(Proposal(self.world.store, moved), log_slope, heat)
        self.stride = min(2.0, self.stride * math.exp(2 * (rate - 0.3)))
        return rate

    def _towards(self, key: Hashable, models: list[Distribution[Any]], heat: float) -> None:
        """Steps along the line on which a gap closes. They refill the tail that is kept next."""
        gaps = self.gaps.get(key, np.zeros(0))
        if not (gaps > 0).any() or not all(map(self._is_even, models)):
            return
        block = Block(self.world, models)
        points = block.points.copy("K")
        for ours, theirs in zip(self.halves, reversed(self.halves), strict=True):
            count = np.count_nonzero(gaps[theirs] >= 0)
            if count >= 4:
                ranked = block.points[theirs][gaps[theirs].argsort()[:count]]
                line = ranked[: count // 4].mean(axis=0) - ranked.mean(axis=0)
                points[ours] += 2 * self.rng.standard_normal((len(points[ours]), 1)) * line
        moved, log_slope = block.moved_to(points)
        self._attempt(Proposal(self.world.store, moved), log_slope, heat)

    def _redrawn(self, draws: int, heat: float, on: Collection[Model[Any]] | None) -> float:
        """From one of a particle's draws to all of them are made afresh, or nudged."""
        chance = float(draws) ** -np.sqrt(self.rng.random(self.world.size))
        return self._attempt(Proposal(self.world.store, None, chance, on), 0.0, heat)

    # Acceptance

    def _run(self, proposal: Proposal, strictly: bool = False) -> Run:
        other = self.world.rewound() if self.local else self.world.blank()
        other.proposal = proposal
        earlier = np.zeros(other.size)
        for _ in range(self._stages - 1):
            earlier += advance(other)
        latest = advance(other)
        if self.slacks is None or strictly:
            return Run(other, earlier, latest, {})
        gaps = Gaps(other, latest)
        return Run(other, earlier, gaps.softened(self.slacks), gaps.within())

    def _attempt(self, proposal: Proposal, log_ratio: Any, heat: float) -> float:
        world = self.world
        other, earlier, latest, _ = run = self._run(proposal)
        log_ratio = log_ratio + proposal.log_ratio + earlier - self.earlier
        log_ratio += heat * (latest - self.latest)
        accepted = np.log(self.rng.random(world.size)) < log_ratio
        accepted &= proposal.used == len(proposal.moved)
        accepted &= _or_zero(other.densities) == _or_zero(world.densities)
        self._adopt(run, accepted)
        return float(accepted.mean())

    def _adopt(self, run: Run, chosen: NDArray[np.bool_]) -> None:
        world, (other, earlier, latest, gaps) = self.world, run
        world.store.adopt(other.store, chosen, self.local)
        world.first_fact = min(world.first_fact, other.first_fact)
        world.finished &= other.finished
        self.earlier = np.where(chosen, earlier, self.earlier)
        self.latest = np.where(chosen, latest, self.latest)
        self.gaps = {
            key: np.where(chosen, gaps.get(key, math.nan), self.gaps.get(key, math.nan))
            for key in self.gaps | gaps
        }


def _or_zero(counts: NDArray[np.int64] | None) -> Any:
    return 0 if counts is None else counts
