"""`forward`: draws from the prior."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.errors import Restart
from ppl.inference.asking import count, restarting
from ppl.inference.latents import with_latents
from ppl.inference.particles.layout import Layout
from ppl.inference.particles.limits import batch_sizes, check_size
from ppl.inference.particles.script import NeedsObjects, Script
from ppl.inference.particles.values import Values, collect, item, spread
from ppl.inference.particles.walk import values_of
from ppl.inference.particles.world import World
from ppl.inference.posterior import Posterior
from ppl.inference.sampler import PlanStep
from ppl.inference.seeds import Seed, chain_generators, seed_sequence
from ppl.inference.trace import Trace, join
from ppl.model.core import Model
from ppl.structure.draws import Batch
from ppl.structure.graph import Graph
from ppl.structure.problem import Problem

DRAWS = 4_000
Given = Mapping[Model[Any], NDArray[Any]]


def forward(*models: Any, draws: int = DRAWS, seed: Seed = None, **named: Any) -> Posterior:
    """Independent draws from the prior. Evidence is ignored, and interventions hold.

    >>> coin = ppl.Flip(0.3)
    >>> _ = coin.condition(True)
    >>> round(ppl.forward(coin, seed=1).prob(coin), 1)
    0.3
    """
    return prior(Problem.of(models, named, evidence="none"), count("draws", draws), seed)


def prior(problem: Problem, draws: int = DRAWS, seed: Seed = None) -> Posterior:
    """`forward`, for a problem. Its evidence is ignored."""
    root = seed_sequence(seed)

    def run(problem: Problem) -> Posterior:
        problem = problem.having(())
        script, layout = Script.of(problem), Layout(problem.graph, problem.report)
        check_size(draws, sum(layout.widths), "draws")
        sizes, batches, engine = batch_sizes(draws, script.cells + script.widest), [], "compiled"
        for size, rng in zip(sizes, chain_generators(root, len(sizes)), strict=True):
            found, engine = draw_all(script, problem.report, size, rng)
            batches.append(Batch(layout.blocks(found, size), {}))
        plan = PlanStep("forward", engine, "the whole model", "the prior, with evidence ignored")
        trace = Trace(layout.columns, [join(batches)])
        return Posterior(problem, trace, [plan], independent=True, replay=lambda p: run(p).trace)

    return restarting(run, with_latents(problem.having(())))


def draw_given(
    models: Sequence[Model[Any]], given: Given, size: int, rng: np.random.Generator
) -> dict[Model[Any], NDArray[Any]]:
    """Draw models from their prior, taking some values as given: a row for each of `size` draws.

    `given` is only asked whether it has a model, and then for that model's values.
    """
    state = rng.bit_generator.state
    try:
        found, _ = draw_all(_script_below(models, given, True), models, size, rng, given)
    except Restart:
        rng.bit_generator.state = state
        found, _ = draw_all(_script_below(models, given, False), models, size, rng, given)
    return {model: spread(values, size) for model, values in zip(models, found, strict=True)}


def _script_below(models: Sequence[Model[Any]], given: Given, tracing: bool) -> Script:
    """The script of what lies between some models and the given ones."""
    graph = Graph({}, tracing)
    pending, seen = list(models), set(models)
    while pending:
        if (model := pending.pop()) in given:
            graph.domains[model] = None
        else:
            pending += [link for link in model.links() if link not in seen]
            seen.update(model.links())
    graph.explore(models)
    for model in list(graph.faults)[:1]:
        raise graph.faults[model]
    return Script(graph)


def draw_all(
    script: Script,
    models: Sequence[Model[Any]],
    size: int,
    rng: np.random.Generator,
    given: Given | None = None,
) -> tuple[list[Values], str]:
    """Joint draws of models from their prior, and the engine that made them."""
    world = World(script, size, rng)
    world.weighs, world.given = False, given
    try:
        return [values_of(world, m, world.store.everyone).values for m in models], "compiled"
    except NeedsObjects:
        from ppl.objects.forward import draw_prior

        fetched: dict[Model[Any], NDArray[Any]] = {}
        forced = script.graph.forced
        each = (forced if given is None else _Row(given, fetched, at) for at in range(size))
        rows = draw_prior(models, each, rng)
        return [collect(column) for column in zip(*rows, strict=True)], "objects"


class _Row(Mapping[Model[Any], Any]):
    """One draw's share of the given values."""

    def __init__(self, given: Given, fetched: dict[Model[Any], NDArray[Any]], at: int) -> None:
        self.given, self.fetched, self.at = given, fetched, at

    def __contains__(self, model: object) -> bool:
        return model in self.given

    def __getitem__(self, model: Model[Any]) -> Any:
        if model not in self.fetched:
            self.fetched[model] = self.given[model]
        return item(self.fetched[model], self.at)

    def __iter__(self) -> Iterator[Model[Any]]:
        return iter(self.fetched)

    def __len__(self) -> int:
        return len(self.fetched)
