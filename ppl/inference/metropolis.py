"""Samplers that need no gradient: random-walk Metropolis, and slice sampling."""

import numpy as np

from ppl.compiler.program import Program
from ppl.inference.continuous.chain import FIRST_WIDTH, Chain, Draws, target_of
from ppl.inference.continuous.metric import diagonal, fit_metric
from ppl.inference.continuous.options import check_range
from ppl.inference.continuous.sampler import TapeSampler, steady
from ppl.kernels.continuous import walk
from ppl.kernels.continuous.target import EVALUATED, Matrix
from ppl.kernels.continuous.tuning import ADAPTING, CROSSINGS, GOAL, STEP
from ppl.structure.draws import Batch

MAX_BURSTS = 40
MAX_SETTLING_EVALUATIONS = 500_000


class SliceSampler(TapeSampler):
    """Slice sampling along the axes of a learned covariance. Walls and jumps do not trouble it."""

    stat_names: tuple[str, ...] = walk.STATS[:3]

    def __init__(self, program: Program) -> None:
        if not program.dimension:
            super().__init__(program, "gibbs", "every value is a whole number")
        elif program.rough is None:
            super().__init__(program, "slice", "it was asked for")
        else:
            super().__init__(program, "slice", f"{program.rough.label} leaves no gradient")
        self.warmup = self.full_warmup = min(200 + 10 * program.dimension, 600)
        self.updates_per_draw = max(1, program.dimension + len(program.integers.low))

    def move(self, chain: Chain, n: int, steps: int, leaps: bool = False) -> Draws:
        """Draws of `steps` random-walk steps each, or if that is 0, of a slice on each axis.

        A tuned walk slices too if there are walls, since one wall keeps all its steps short.
        """
        draws, size = self.room(chain, n, len(walk.STATS)), len(chain.position)
        proposal = np.empty(size) if chain.trail is None else chain.trail[1]
        slices = size if not steps or (leaps and self.program.rough is not None) else 0
        how = walk.Walk(steps, leaps, slices, chain.widths, np.empty(size), proposal)
        tools = chain.moves, chain.metric, how, chain.tuning
        walk.run(target_of(self.program, chain), *tools, chain.position, *draws[:3])
        return draws

    def run(self, chain: Chain, n: int) -> Draws:
        return self.move(chain, n, 0)

    def settle(self, chain: Chain, tuned: bool) -> None:
        """Slice in bursts, each along the axes of the last, until they find nothing new."""
        size, before = len(chain.position), None
        limit = chain.held.counts[EVALUATED] + MAX_SETTLING_EVALUATIONS
        chain.length = 0.0
        for _ in range(MAX_BURSTS if size and self.is_stranger(chain) else 0):
            draws = self.move(chain, min(40 + 10 * size, 10 + 20_000 // size), 0)
            old = chain.metric
            self.fit(chain, draws)
            calm = np.abs(np.log(chain.metric.scale / old.scale)).max() < 0.7
            if calm and (tuned or (before is not None and steady(before, draws))):
                return
            if chain.held.counts[EVALUATED] > limit:
                return
            tuned, before = False, draws

    def fit(self, chain: Chain, draws: Draws) -> None:
        if len(chain.position):
            positions = draws.positions[len(draws.positions) // 5 :]
            chain.metric = fit_metric(chain.metric, positions, draws.gradients, chain.price)
            chain.widths[:] = FIRST_WIDTH

    def trace_path(self, chain: Chain) -> tuple[Batch, Matrix, int]:
        trail = chain.trail = np.tile(chain.position, (2, 1))
        try:
            return self.advance(chain, 1), trail, 0
        finally:
            chain.trail = None


class MetropolisSampler(SliceSampler):
    """Random-walk Metropolis, whose proposal takes the shape of the posterior during the warm-up.

    A draw is then as many steps as there are dimensions. With a `step_size` it is one step, with
    that standard deviation in each unconstrained coordinate, and nothing adapts.
    """

    stat_names = walk.STATS

    def __init__(self, program: Program, step_size: float | None = None) -> None:
        TapeSampler.__init__(self, program, "metropolis", "it was asked for")
        self.step_size = None if step_size is None else check_range("step_size", step_size)
        self.steps = program.dimension if step_size is None else min(1, program.dimension)
        self.warmup = self.full_warmup = min(400 + 40 * program.dimension, 2000)
        self.updates_per_draw = max(1, self.steps + len(program.integers.low))

    def adapt(self, chain: Chain, adapting: bool) -> None:
        super().adapt(chain, adapting)
        chain.tuning[ADAPTING] = adapting and self.step_size is None

    def run(self, chain: Chain, n: int) -> Draws:
        return self.move(chain, n, self.steps, leaps=self.step_size is None)

    def settle(self, chain: Chain, tuned: bool) -> None:
        size = len(chain.position)
        if self.step_size is not None:
            chain.metric, chain.tuning[STEP] = diagonal(np.ones(size)), self.step_size
            chain.length = 0.0
        elif size:
            super().settle(chain, tuned)
            # The best step and acceptance rate for a normal posterior (Gelman, Roberts and Gilks).
            chain.tuning[[STEP, GOAL, CROSSINGS]] = 2.38 / size**0.5, 0.21 + 0.19 / size, 5

    def fit(self, chain: Chain, draws: Draws) -> None:
        if self.step_size is None:
            super().fit(chain, draws)

    def retune(self, states: list[Chain]) -> bool:
        return self.step_size is None and super().retune(states)
