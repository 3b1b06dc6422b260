"""The compiled sampler of finite models: exact draws where they are cheap, else Gibbs sweeps."""

from typing import Any

import numpy as np

from ppl.compiler.elimination import Plan
from ppl.compiler.factors import FactorGraph
from ppl.compiler.program import Program
from ppl.errors import Unsupported
from ppl.inference.finite.collapsing import plan_restoring, untangled
from ppl.inference.finite.listing import cheap_form
from ppl.inference.finite.moves import Coupling, choose_moves, find_trapped, measure
from ppl.inference.finite.phases import find_phases
from ppl.inference.finite.solution import Draws
from ppl.inference.finite.support import Settled, Starts, aligned_state, settle
from ppl.inference.sampler import PlanStep, Sampler
from ppl.kernels.finite.sweeps import Restoring, Walker, new_walker, walk
from ppl.kernels.stream import Stream, new_stream
from ppl.structure.draws import Batch

# Exact draws are chosen where elimination costs fewer cells than a converged run of sweeps would.
CHEAP_CELLS = 2**18
WEAK_CELLS_PER_VARIABLE, WEAK_CELLS = 10_000, 2**23
STRONG_CELLS = 2**25
TABLE_PASSES, MOST_CELLS = 4, 2**26  # large tables make sweeps costly too
WEAK_WARMUP, STRONG_WARMUP = 50, 200


class GibbsSampler(Sampler[Walker | Stream]):
    """Samples a program's factor graph.

    With `exact_draws`, a graph that eliminates cheaply gives independent draws. Otherwise a draw
    is a sweep over single sites, then exact blocks and a cluster move where the ties call for them.
    Raises `ImpossibleEvidence`, `SearchExhausted`, or `Unsupported` if hard ties trap the chains.

    >>> coin = ppl.Flip(0.5)
    >>> ppl.sample(coin, method="gibbs", draws=10, seed=1).plan[0].method
    'gibbs'
    """

    def __init__(self, program: Program, exact_draws: bool = True) -> None:
        assert program.graph is not None
        self.columns, self._read, self._watched = program.columns, program.read, program.watched
        settled = settle(program.graph)
        self._base = settled.base[program.watched]
        self._dtype = np.min_scalar_type(program.graph.cardinality.max(initial=1))
        self.updates_per_draw = int(np.count_nonzero(settled.graph.cardinality > 1))
        self._draws: Draws | None = None
        coupling = measure(settled)
        found = cheap_form(settled, _budget(settled, coupling)) if exact_draws else None
        if found is None:
            self._prepare_sweeps(program, settled, coupling)
        else:
            self._prepare_exact(*found)

    def _prepare_exact(self, graph: FactorGraph, plan: Plan) -> None:
        self._draws = Draws(graph, plan, self._watched)
        self._describe("exact draws", f"variable elimination takes only {plan.cost:,} cells")
        self.independent, self.updates_per_draw = True, max(1, self._draws.steps)

    def _prepare_sweeps(self, program: Program, settled: Settled, coupling: Coupling) -> None:
        whole = settled.graph
        settled, coupling, gone = untangled(settled, coupling)
        self._starts = Starts(settled)
        self._aligned = None if coupling.weak else aligned_state(settled)
        self._phases = None if coupling.weak else find_phases(settled)
        self._moves, loose = choose_moves(settled, coupling)
        if loose.any() and (v := find_trapped(self._moves, self._starts, loose)) is not None:
            raise Unsupported(
                f"{program.owners[v].label} is held by hard ties among {loose.sum():,} variables, "
                "too tangled to draw together: chains from different starts never agree on it. "
                "Soften some conditions into constraints, or try ppl.exact or ppl.smc."
            )
        if gone[self._watched].any():
            code, work_size, _ = plan_restoring(whole, gone)
            self._moves = self._moves._replace(restoring=Restoring(code, work_size, whole.tables))
        self.warmup = WEAK_WARMUP if coupling.weak else STRONG_WARMUP
        reason = "single sites, as the couplings are weak"
        if len(self._moves.code):
            cover = "overlapping" if loose.any() else "exact"
            reason = f"single sites, cluster moves and {cover} blocks, as some ties are strong"
        elif not coupling.weak:
            reason = "single sites and cluster moves, as the couplings add up"
        reason += "; jumps between phases" * bool(self._phases)
        self._describe("gibbs", reason + f"; {gone.sum():,} are summed out" * bool(gone.any()))

    def _describe(self, method: str, reason: str) -> None:
        count = self.updates_per_draw
        part = f"{count:,} finite variable{'s' * (count != 1)}"
        self.plan = (PlanStep(method, "compiled", part, reason),)

    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> Walker | Stream:
        """A state of positive weight. A fresh start is cheap, so `previous` is unused.

        Dispersed starts may all miss an ordered phase, so one chain in four starts aligned.
        """
        stream = new_stream(rng)
        if self._draws is not None:
            return stream
        place = sum(getattr(rng.bit_generator.seed_seq, "spawn_key", ()))  # counts the chains
        if self._aligned is not None and place % 4 == 1:
            return new_walker(self._moves, self._aligned.copy(), stream)
        return new_walker(self._moves, self._starts.find(stream), stream)

    def advance(self, state: Walker | Stream, n: int) -> Batch:
        """The next `n` draws. Exact ones leave unneeded variables summed out, in "lp" too."""
        if isinstance(state, Walker):
            run = self._phases.walk if self._phases else walk
            values, lp = run(self._moves, state, self._watched, n)
        else:
            assert self._draws is not None
            values, lp = self._draws.take(state, n)
        states = values.astype(self._dtype)
        if self._base.any():
            states += self._base.astype(self._dtype)
        return Batch(self._read(None, states), {"lp": lp})


def _budget(settled: Settled, coupling: Coupling) -> int:
    """The most cells that exact draws may cost."""
    tables = TABLE_PASSES * int(settled.incidence.size.sum())
    by_coupling = STRONG_CELLS
    if coupling.weak:
        by_coupling = min(WEAK_CELLS, WEAK_CELLS_PER_VARIABLE * len(settled.base))
    return min(MOST_CELLS, max(CHEAP_CELLS, tables, by_coupling))
