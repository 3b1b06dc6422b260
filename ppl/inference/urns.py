"""The sampler that `collapsed.sampler_for` gives."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.conjugate.arranging import Arranged
from ppl.compiler.conjugate.reader import Reader
from ppl.compiler.conjugate.urns import Floats
from ppl.inference.ahead import InBlocks
from ppl.inference.forward import draw_given
from ppl.inference.particles.layout import Layout
from ppl.inference.particles.values import Same, spread
from ppl.inference.sampler import PlanStep
from ppl.kernels.conjugate.sweeps import (
    Tally,
    Values,
    draw_sites,
    log_weight,
    new_tally,
    recount,
    run,
    sweep,
)
from ppl.kernels.stream import new_stream
from ppl.model.core import Model
from ppl.model.knobs import Knob, pinned_knobs
from ppl.model.multivariate import Dirichlet
from ppl.structure.draws import Batch
from ppl.structure.problem import Problem

SWEEPS = 4  # in one draw
WARMUP = 50
STARTS, START_SWEEPS = 4, 100  # a chain goes on from the best of several short runs
BLOCK_CELLS, LARGEST_BLOCK = 2**19, 128  # sites and cells, and draws, that are made at a time
BELOW_ONE = 1 - 2.0**-53

CHANCES, BARREN, REST = range(3)  # each has its own random numbers, whatever else is reported
_draw_dirichlet: Any = Dirichlet.draw  # it needs no model


@dataclass
class State:
    """A chain's urns, the key of its other random numbers, and the draws that it has made ahead."""

    tally: Tally
    key: int
    blocks: int = 0
    ahead: Batch | None = None

    def rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.key, self.blocks, *purpose])


class UrnSampler(InBlocks[State]):
    """Sweeps the hidden choices. "lp" is their log probability, with the parameters summed out."""

    def __init__(
        self, problem: Problem, reader: Reader, arranged: Arranged, sources: list[Model[Any]]
    ) -> None:
        self.urns, self.pools, places = arranged
        self.report, self.layout = problem.report, Layout(problem.graph, problem.report)
        self.columns = self.layout.columns
        self.parameters = {
            m: places[reader.parameters[m]] for m in sources if m in reader.parameters
        }
        self.choices = {m: reader.choices[m].sites for m in sources if m in reader.choices}
        self.settled = {m: reader.settled[m] for m in sources if m in reader.settled}
        self.booleans = {m for m in self.choices if reader.choices[m].boolean}
        known = set(sources)
        self.rest = [model for model in self.report if model not in known]
        frozen = problem.graph.domains
        self.knobs = {m: (frozen[m] or ())[0] for m in problem.models if isinstance(m, Knob)}
        is_barren = np.zeros(len(self.urns.base), bool)
        is_barren[self.urns.barren] = True
        self.completes = any(is_barren[sites].any() for sites in self.choices.values())
        cells = len(self.urns.base) + len(self.urns.prior)
        self.block = min(max(1, BLOCK_CELLS // cells), LARGEST_BLOCK)
        self._describe(len(self.urns.hidden))

    def _describe(self, hidden: int) -> None:
        if hidden:
            self.warmup, self.updates_per_draw = WARMUP, SWEEPS * hidden
            part = f"{hidden:,} hidden choice{'s' * (hidden != 1)}"
            reason = "their chances are integrated out; labels that the model treats alike swap"
            self.plan = (PlanStep("collapsed gibbs", "compiled", part, reason),)
        else:
            self.independent, self.updates_per_draw = True, len(self.urns.prior)
            reason = "the data only adds counts to Dirichlet and Beta priors"
            self.plan = (PlanStep("conjugate draws", "compiled", "the whole model", reason),)

    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> State:
        """The best of a few runs from the prior, since one may merge two classes and stay so."""
        urns, tallies = self.urns, []
        for _ in range(STARTS if warmup else 1):
            tallies.append(tally := new_tally(urns, new_stream(rng)))
            draw_sites(urns, urns.hidden, urns.prior, urns.prior_total, tally.values, tally.stream)
            recount(urns, tally)
            sweep(urns, tally, START_SWEEPS if warmup else 0)
        best = max(tallies, key=lambda tally: log_weight(urns, tally))
        return State(best, int(rng.integers(2**63)))

    def next_block(self, state: State) -> Batch:
        urns, size = self.urns, self.block
        state.blocks += 1
        values = np.empty((size, len(urns.base) if self.choices else 0), np.uint32)
        cells, lp = np.empty((size, len(urns.prior))), np.empty(size)
        run(urns, state.tally, SWEEPS, values, cells, lp)
        self._draw_chances(state, cells)
        if self.completes:
            stream, ones = new_stream(state.rng(BARREN)), np.ones(len(urns.gain))
            for row, chances in zip(values, cells, strict=True):
                draw_sites(urns, urns.barren, chances, ones, row, stream)
        known = self._sources(values, cells)
        if self.rest:
            with pinned_knobs(self.knobs):
                known |= draw_given(self.rest, known, size, state.rng(REST))
        return Batch(self.layout.blocks([known[m] for m in self.report], size), {"lp": lp})

    def _draw_chances(self, state: State, cells: Floats) -> None:
        """Replace the contents of the urns that the report needs by draws of their chances."""
        wanted = {pool for pool, _ in self.parameters.values()}
        for pool in self.pools if self.completes else wanted:
            own = pool.of(cells)
            own[...] = _draw_dirichlet(None, state.rng(CHANCES, pool.first), own.shape[:-1], own)

    def _sources(self, values: Values, cells: Floats) -> dict[Model[Any], NDArray[Any]]:
        size = len(cells)
        known = {model: spread(Same(value), size) for model, value in self.settled.items()}
        for model, sites in self.choices.items():
            known[model] = values[:, sites].astype(bool if model in self.booleans else np.int64)
        for model, (pool, first) in self.parameters.items():
            shape, vector = model.shape or (), type(model) is Dirichlet
            rows = pool.of(cells)[:, first : first + math.prod(shape[: len(shape) - vector])]
            chances = rows if vector else np.minimum(rows[..., 1], BELOW_ONE)
            known[model] = chances.reshape(size, *shape)
        return known
