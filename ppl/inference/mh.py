"""The paper's Metropolis-Hastings algorithm, on the model's own objects."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from ppl.errors import BadValue, ImpossibleEvidence, LimitExceeded, ModelError
from ppl.inference.sampler import PlanStep, Sampler
from ppl.model.chain import Chain
from ppl.model.collector import paused_collector
from ppl.model.core import Model, NoRandModel
from ppl.model.distribution import Distribution
from ppl.model.evidence import CONDITION
from ppl.model.program import is_program
from ppl.model.values import same
from ppl.objects.catalog import MAX_SHARE, Catalog
from ppl.objects.change import grow
from ppl.objects.charts import charts_for, patience_for
from ppl.objects.kernel import Kernel
from ppl.objects.laws import Dice
from ppl.objects.nodes import is_real, value_of
from ppl.objects.proposals import check_targets, law_for, walk_by
from ppl.objects.recorder import Recorder
from ppl.objects.report import StepRecord
from ppl.objects.reruns import Reruns
from ppl.objects.setup import Setup
from ppl.objects.start import Search
from ppl.objects.tuning import CALM, WARY
from ppl.objects.watch import running
from ppl.objects.world import World
from ppl.structure.draws import Batch
from ppl.structure.problem import Problem

LEAST_STEPS = 4  # in one draw
SMALL = 200  # steps in a draw, up to which a world is small
RETUNES = 2
STILL = 500  # steps with no change, after which exact inference is asked if any is possible
PROOF_CELLS = 1_000_000  # the budget of exact inference, when it is asked if evidence is possible


@dataclass
class ChainState:
    """One chain: its kernel, which holds its world, and what is left of its warm-up."""

    kernel: Kernel
    warmup: int
    adapting: int
    retunes: int = 0
    start: dict[Model[Any], Any] | None = None  # its first values, while no draw has differed
    still: int = 0  # the steps that it has made with those
    is_only: bool = False  # no other state has any weight
    weights: list[float] = field(default_factory=list)  # the log weights of its latest warm-up

    @property
    def has_drifted(self) -> bool:
        """Whether its log weight has left the range of the second half of its warm-up."""
        late = self.weights[len(self.weights) // 2 :]
        return not late or not min(late) <= self.kernel.world.log_weight <= max(late)


class MHSampler(Sampler[ChainState]):
    """Runs any model. A draw is a sweep: about one step for each random value.

    `proposals` maps a model to a distribution, or to a function from its value to one, which is
    proposed in place of the default. `on` limits the steps to some models.

    >>> from ppl.structure.problem import Problem
    >>> x = ppl.Normal(0, 1)
    >>> sampler = MHSampler(Problem.of([x]), proposals={x: lambda now: ppl.Normal(now, 2)})
    >>> state = sampler.init(np.random.default_rng(1), warmup=0)
    >>> sampler.advance(state, 5).blocks[0].shape
    (5, 1)
    """

    releases_gil = False

    def __init__(
        self,
        problem: Problem,
        proposals: Mapping[Model[Any], Any] | None = None,
        on: Sequence[Model[Any]] | None = None,
    ) -> None:
        self.problem = problem
        with paused_collector():
            self.setup = setup = Setup(problem)
            self.recorder = Recorder(setup)
        setup.proposals = check_targets(setup, proposals or {}, "proposal")
        for model, proposal in setup.proposals.items():
            if not callable(proposal):
                law_for(model, proposal, "proposal")
        self.on = tuple(on or ())
        for model in self.on:
            if setup.closed and model not in setup.uses:
                raise BadValue(f"{model.label} is not in this problem, so it cannot be moved.")
        setup.keep_apart(self.on)
        conditioned = (fact.model for fact in setup.evidence if fact.kind == CONDITION)
        self.tops = tuple(m for m in conditioned if isinstance(m, NoRandModel) and not m.fixed)
        self.columns = self.recorder.columns
        self.plan = (PlanStep("mh", "objects", "all", "the paper's algorithm, as asked"),)
        with running(setup), paused_collector():
            self.charts = () if setup.closed else tuple(charts_for(problem, setup))
        setup.patience = patience_for(self.charts, problem)
        steps, real = self._measure()
        self.reruns = not (setup.proposals or self.charts) and any(map(is_program, problem.models))
        self.updates_per_draw = max(LEAST_STEPS, steps)
        if steps > SMALL:
            self.warmup = 300 if real else 100
        else:
            is_light = setup.closed and not self.reruns  # a draw costs far more where Chains call
            most = 1_000 if is_light else 400
            self.warmup = min(most, 250 * max(1, steps)) if real else 200

    def _measure(self) -> tuple[int, bool]:
        """The sites of a typical world, and whether any is real."""
        setup, models = self.setup, self.problem.models
        if setup.closed and all(m in setup.fused for m in models if isinstance(m, Chain)):
            inner = {result for switch in setup.fused for result in switch.results}
            free = [m for m in models if not isinstance(m, NoRandModel) or m in setup.fused]
            free = [m for m in free if not (m in inner or m in setup.observed or m in setup.forced)]
            shapes = (None if setup.moves_whole(m) else m.shape for m in free)
            sizes = (min(MAX_SHARE, int(np.prod(shape))) if shape else 1 for shape in shapes)
            return sum(sizes), any(m.kind not in ("bool", "int") for m in free)
        sites, real = [], False
        for seed in range(1 if len(models) > SMALL else 4):
            world = self._pilot(seed)
            sites.append(len(world.sites))
            real |= any(map(is_real, world.sites))
        if setup.patience:  # a forward draw may run away, as no parse does
            return min(
                round(sum(sites) / len(sites)), 4 * sum(c.letters for c in self.charts)
            ), real
        return round(sum(sites) / len(sites)), real

    def _pilot(self, seed: int) -> World:
        """A forward draw, which need not meet the evidence."""
        setup = self.setup
        world = World(Catalog(setup), Dice(np.random.default_rng(seed)))
        with running(setup), paused_collector():
            grow(world, [*map(world.weigher, setup.evidence), *map(world.node_of, setup.report)])
        errors = [node.fault and node.fault.error for node in world.broken]
        if errors and all(isinstance(error, LimitExceeded) for error in errors):
            raise errors[0]  # type: ignore[misc]
        return world

    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> ChainState:
        catalog = Catalog(self.setup)
        world = World(catalog, Dice(rng))
        kernel = Kernel(world, self.tops, self.on)
        if isinstance(previous, ChainState):
            self._resume(kernel, previous.kernel)
        if self.updates_per_draw > SMALL or (self.setup.closed and not self.tops):
            catalog.untuned.joint = CALM
        kernel.reruns = Reruns() if self.reruns else None
        kernel.charts, search = self.charts, Search(world, self.charts)
        with running(self.setup), paused_collector():
            search.start(self._log_evidence)
            for model, proposal in self.setup.proposals.items():
                if (node := world.node_of(model)).active and not node.pin:
                    covers = not (callable(proposal) or node.facts or node.guide)
                    walk_by(model, proposal, world.dice, covers)(node.law, node.rand)
        world.hints = {}
        if search.work:
            catalog.untuned.joint = WARY
        kernel.everything = min(kernel.everything, 2 / self.updates_per_draw)
        is_small = self.updates_per_draw <= SMALL
        return ChainState(kernel, warmup, warmup, start=world.values() if is_small else None)

    def _resume(self, kernel: Kernel, earlier: Kernel) -> None:
        uses, tunings = self.setup.uses, earlier.world.catalog.tunings
        kernel.world.hints = {m: rand for m, rand in earlier.world.values().items() if m in uses}
        kept = {key: tuning for key, tuning in tunings.items() if key in uses and not tuning.own}
        kernel.world.catalog.tunings = {
            key: copy.deepcopy(t) for key, t in kept.items() if t.scales
        }

    def _log_evidence(self) -> float | None:
        """What exact inference says, if it can tell. That may be `ImpossibleEvidence`."""
        graph = self.problem.graph
        if not self.setup.closed or any(
            graph.domains[m] is None
            and isinstance(m, Distribution)
            and m not in self.setup.observed
            for m in self.problem.models
        ):
            return None
        from ppl.inference.exact import solve

        try:
            return solve(self.problem, budget=PROOF_CELLS).log_evidence
        except ImpossibleEvidence:
            raise
        except ModelError:  # it cannot tell
            return None

    def _watch_for_change(self, state: ChainState, start: dict[Model[Any], Any]) -> None:
        """Spare a chain its steps if the state that it cannot leave holds all the weight."""
        world, state.still = state.kernel.world, state.still + self.updates_per_draw
        if not all(same(rand, start.get(model)) for model, rand in world.values().items()):
            state.start = None
        elif state.still >= STILL:
            state.start, total = None, self._log_evidence()
            state.is_only = total is not None and abs(total - world.log_weight) < 1e-11

    def advance(self, state: ChainState, n: int) -> Batch:
        kernel, steps = state.kernel, self.updates_per_draw
        world, rows, stats = kernel.world, [], []
        nodes = [world.node_of(model) for model in self.setup.report]
        with running(self.setup):
            for _ in range(n):
                kernel.adapting, kernel.rejected, kernel.failed = state.adapting > 0, 0, 0
                kernel.sweep(0 if state.is_only else steps)
                if state.start:
                    self._watch_for_change(state, state.start)
                if kernel.adapting:
                    state.adapting -= 1
                    state.weights.append(world.log_weight)
                    kernel.block.watch(world, rows_shift=bool(kernel.counts))
                    world.catalog.habits.watch(world)
                rows.append(list(map(value_of, nodes)))
                stats.append((world.log_weight, 1 - kernel.rejected / steps, kernel.failed))
        return self._batch(rows, stats)

    def _batch(self, rows: list[list[Any]], stats: list[tuple[float, float, int]]) -> Batch:
        lp, rate, failed = np.fromiter(chain.from_iterable(stats), float).reshape(-1, 3).T
        figures = {"lp": lp, "acceptance_rate": rate, "failed": failed.astype(np.int64)}
        return Batch(self.recorder.blocks(rows), figures)

    def explain(self, state: ChainState) -> StepRecord:
        """Make one step, and return its record."""
        kernel, world = state.kernel, state.kernel.world
        records: list[StepRecord] = []
        kernel.records, kernel.adapting, kernel.failed = records, False, 0
        try:
            with running(self.setup):
                kernel.sweep(1)
        finally:
            kernel.records = None
        step = (
            records[0] if records else StepRecord("nothing to propose", (), (), (), (), 0.0, True)
        )
        row = [world.node_of(model).value for model in self.setup.report]
        return step._replace(
            batch=self._batch([row], [(world.log_weight, step.accepted, kernel.failed)])
        )

    def retune(self, states: list[ChainState]) -> bool:
        """Adapt for another warm-up, from where the chains are, if the last may have been short."""
        if states[0].retunes >= RETUNES or not states[0].warmup:
            return False
        if not any(state.kernel.block.is_tight or state.has_drifted for state in states):
            return False
        for state in states:
            state.retunes, state.adapting, state.weights = state.retunes + 1, state.warmup, []
        return True
