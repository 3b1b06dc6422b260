"""Samplers that follow the gradient: NUTS (Hoffman and Gelman, 2014) and plain HMC."""

import math
from typing import Any

import numba
import numpy as np

from ppl.compiler.program import Program
from ppl.errors import Unsupported
from ppl.inference.asking import count
from ppl.inference.continuous.approach import approach, guess_metric
from ppl.inference.continuous.chain import Chain, Draws, target_of
from ppl.inference.continuous.metric import diagonal, fit_metric
from ppl.inference.continuous.options import check_range
from ppl.inference.continuous.sampler import (
    FEWEST_TO_FIT,
    TapeSampler,
    join,
    latest,
    steady,
    window_size,
)
from ppl.kernels.continuous import hamiltonian
from ppl.kernels.continuous.hamiltonian import STATS, Interlude, Rule
from ppl.kernels.continuous.leapfrog import MAX_DEPTH, Orbit, new_orbit
from ppl.kernels.continuous.metric import Metric
from ppl.kernels.continuous.parts import address
from ppl.kernels.continuous.target import Matrix, Target
from ppl.kernels.continuous.tuning import ADAPTING, CROSSINGS, GOAL, STEP
from ppl.kernels.continuous.walk import Walk, sweep_and_slice
from ppl.structure.draws import Batch

TARGET_ACCEPT = 0.8
MAX_PIECES = 256  # into which one leapfrog step may split
SETTLING = Rule(depth=6, pieces=4, fewest_steps=0, most_steps=0, leaps=False)
MAX_SLICES = 10  # between trajectories, where there are integers
MIXED_DEPTH = 6  # and the most doublings there: a longer trajectory only keeps them waiting
FIRST_BURST, MAX_SETTLING_DRAWS = 8, 400
MAX_ENCORES = 2  # windows that are added to a warm-up which ends badly tuned
SHORT = 10  # leapfrog steps in a trajectory at which only the last fit looks for directions
LONG = 24  # leapfrog steps in a trajectory that show a diagonal metric not to be enough
N_STEPS, ACCEPTANCE = STATS.index("n_steps"), STATS.index("acceptance_rate")


def require_gradient(program: Program, method: str) -> None:
    """Refuse a program whose density has no gradient to follow."""
    if program.rough is not None:
        raise Unsupported(
            f"{program.rough.label} makes the density jump or has no derivative, so {method} has "
            'no gradient to follow. Use ppl.sample with method="auto" or "metropolis".'
        )
    if program.tape is None or not program.dimension:
        names = ", ".join(model.label for model in list(program.columns)[:5])
        raise Unsupported(
            f"{names}: nothing here is continuous and unobserved, so {method} has no gradient to "
            'follow. Use ppl.sample with method="auto" or "gibbs", or ppl.exact.'
        )


def refit_roughly(chain: Chain, draws: Draws, patient: bool) -> bool:
    """Fit the metric to a burst, and tell whether it had been about right."""
    cramped, old = draws.stats[N_STEPS].mean() > LONG, chain.metric
    price = chain.price if cramped or len(old.stretch) else 0
    chain.metric = fit_metric(old, draws.positions, draws.gradients, price)
    change = np.abs(np.log(chain.metric.scale / old.scale)).max()
    if change > 2:
        chain.tuning[STEP] = len(old.scale) ** -0.25
    moved = (draws.positions[0] != draws.positions[-1]).all()
    return bool(moved and change < 1.5 and not (cramped and patient))


def late_length(draws: Draws) -> float:
    """The mean number of leapfrog steps in the later half of some draws."""
    return float(draws.stats[N_STEPS, len(draws.positions) // 2 :].mean())


class NutsSampler(TapeSampler):
    """The No-U-Turn sampler, with multinomial draws from each trajectory.

    `target_accept` steers the step size. A given `step_size` is used as it is, on the unconstrained
    coordinates: nothing adapts, and no step is split.
    """

    stat_names = STATS
    method = "nuts"

    def __init__(
        self,
        program: Program,
        step_size: float | None = None,
        target_accept: float = TARGET_ACCEPT,
        max_depth: int = MAX_DEPTH,
    ) -> None:
        require_gradient(program, self.method.upper())
        super().__init__(program, self.method, "the density is differentiable")
        self.step_size = None if step_size is None else check_range("step_size", step_size)
        self.target_accept = check_range("target_accept", target_accept, 1)
        depth = count("max_depth", max_depth, 1, MAX_DEPTH)
        depth = min(depth, MIXED_DEPTH) if len(program.integers.low) else depth
        self.usual = Rule(depth, MAX_PIECES if step_size is None else 1, 0, 0, step_size is None)
        self.updates_per_draw = 1 + len(program.integers.low)
        self.warmup = self.full_warmup = min(100 + 2 * program.dimension, 400)

    def rule(self, chain: Chain) -> Rule:
        """How the chain's next trajectories are built."""
        return self.usual

    def adapt(self, chain: Chain, adapting: bool) -> None:
        super().adapt(chain, adapting)
        chain.tuning[ADAPTING] = adapting and self.step_size is None

    def run(self, chain: Chain, n: int, rule: Rule | None = None) -> Draws:
        draws = self.room(chain, n, len(STATS), gradients=bool(chain.moves.adapting[0]))
        hamiltonian.run(*self.tools(chain, rule), chain.tuning, chain.position, *draws)
        return draws

    def tools(
        self, chain: Chain, rule: Rule | None = None
    ) -> tuple[Target, Interlude, Metric, Orbit, Rule]:
        """What the kernel needs to build the chain's trajectories."""
        target, orbit = target_of(self.program, chain), new_orbit(len(chain.position))
        if chain.trail is not None:
            orbit = orbit._replace(trail=chain.trail)
        return target, self.interlude(target, chain), chain.metric, orbit, rule or self.rule(chain)

    def interlude(self, target: Target, chain: Chain) -> Interlude:
        size = len(chain.position)
        slices = min(size, MAX_SLICES) if self.step_size is None else 0
        walk = Walk(0, False, slices, chain.widths, np.empty(size), np.empty(size))
        arguments = target, chain.moves, chain.metric, walk, chain.position, 0.0
        where = address(sweep_and_slice, *map(numba.typeof, arguments)) if target.sweep else 0
        return Interlude(where, chain.moves, walk)

    def settle(self, chain: Chain, tuned: bool) -> None:
        size = len(chain.position)
        if self.step_size is not None:
            chain.metric, chain.tuning[STEP] = diagonal(np.ones(size)), self.step_size
            return
        trusted = tuned and chain.length > 0
        chain.tuning[GOAL] = max(self.target_accept, chain.tuning[GOAL] if trusted else 0)
        if self.is_stranger(chain):
            self.arrive(chain, trusted)

    def arrive(self, chain: Chain, trusted: bool) -> None:
        """Alternate climbs with short bursts of draws, until neither finds anything new."""
        size = len(chain.position)
        if not trusted:
            guess_metric(self.program, chain)
        burst, spent, before = FIRST_BURST, 0, None
        while spent < MAX_SETTLING_DRAWS:
            climbed, concave = approach(self.program, chain)
            if climbed:
                trusted, before, chain.length = concave, None, 4 * size**0.25
            chain.tuning[CROSSINGS] = 2 if trusted else 0
            draws = self.run(chain, burst, SETTLING)
            steps = float(draws.stats[N_STEPS].mean())
            if trusted and steps < 2 * chain.length and draws.stats[ACCEPTANCE].mean() > 0.5:
                break
            calm = refit_roughly(chain, draws, patient=spent < MAX_SETTLING_DRAWS / 4)
            if calm and before is not None and steady(before, draws):
                break
            trusted, before, spent = False, draws, spent + burst
            if steps > LONG or len(chain.metric.stretch):
                burst = min(2 * burst, 2 * size + 16, 100, window_size(chain))
        chain.length = steps

    def fit(self, chain: Chain, draws: Draws) -> None:
        if self.step_size is None:
            late = chain.done > chain.warmup / 2
            directions = late or chain.length > SHORT or len(chain.metric.stretch) > 0
            price = chain.price if directions else 0
            chain.metric = fit_metric(chain.metric, draws.positions, draws.gradients, price)

    def close_window(self, chain: Chain) -> None:
        """If trajectories grew far longer in the last window, the chain has only just arrived in
        the bulk of the posterior, and it is tuned again there."""
        draws, before = latest(join(chain.window), window_size(chain)), chain.length
        chain.window, chain.length = [draws], late_length(draws)
        ending = chain.done == chain.warmup and self.step_size is None
        for _ in range(MAX_ENCORES if ending and len(draws.gradients) >= FEWEST_TO_FIT else 0):
            if chain.length < max(2 * before, LONG):
                break
            self.fit(chain, latest(draws, 2 * len(draws.positions) // 3))
            chain.tuning[CROSSINGS] = 1
            draws = self.run(chain, len(draws.positions) * 2 // 3 + FEWEST_TO_FIT)
            chain.length = late_length(draws)
        super().close_window(chain)

    def retune(self, states: list[Chain]) -> bool:
        """Warm up again, and after divergences aim at a higher acceptance rate."""
        diverged = any(chain.record.divergences for chain in states)
        if self.step_size is not None or not super().retune(states):
            return False
        for chain in states if diverged else ():
            chain.tuning[GOAL] = 1 - (1 - chain.tuning[GOAL]) / 4
        return True

    def trace_path(self, chain: Chain) -> tuple[Batch, Matrix, int]:
        reach = max(2**self.usual.depth, self.rule(chain).most_steps + 1)
        trail = chain.trail = np.full((2 * reach, len(chain.position)), np.nan)
        effort, chain.effort = chain.effort, 1
        try:
            batch = self.advance(chain, 1)
        finally:
            chain.trail, chain.effort = None, effort
        trail = np.roll(trail, reach, axis=0)
        visited = np.isfinite(trail).all(axis=1)
        return batch, trail[visited], int(visited[:reach].sum())


class HmcSampler(NutsSampler):
    """Hamiltonian Monte Carlo: leapfrog steps, and then a Metropolis test of where they end.

    Without `steps`, their number is random, up to a length that NUTS measures in the warm-up.
    """

    method = "hmc"

    def __init__(self, program: Program, steps: int | None = None, **options: Any) -> None:
        super().__init__(program, **options)
        self.steps = steps if steps is None else count("steps", steps, 1, 2**MAX_DEPTH)

    def rule(self, chain: Chain) -> Rule:
        if self.steps is not None:
            return self.usual._replace(fewest_steps=self.steps, most_steps=self.steps)
        if self.step_size is not None:
            return self.usual._replace(fewest_steps=5, most_steps=15)
        if chain.done < chain.warmup:
            return self.usual
        most = min(max(2, math.ceil(chain.length)), 2**MAX_DEPTH)
        return self.usual._replace(fewest_steps=1, most_steps=most)
