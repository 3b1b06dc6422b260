"""The value of any model at a run's stored draws, whether it was reported or not."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.errors import LimitExceeded, ModelError, Restart, Unsupported
from ppl.inference.latents import completable, is_random, observed_values
from ppl.inference.trace import MAX_BYTES, Trace, as_array, same_values
from ppl.model.chain import Chain, Scoped, Switch
from ppl.model.compose import Apply
from ppl.model.conditions import Equals
from ppl.model.core import Model
from ppl.model.evidence import Evidence, Fact
from ppl.model.knobs import Knob, knob_settings, pinned_knobs
from ppl.model.universe import entered, scope, serials, universe_of
from ppl.structure.callables import code_of
from ppl.structure.looped import Looped
from ppl.structure.problem import Problem
from ppl.structure.relevance import candidates
from ppl.structure.snapshot import Snapshot

Replay = Callable[[Problem], Trace]  # the same run, recording what this problem reports
Rows = NDArray[np.intp]

CHUNK_CELLS = 2**22  # the largest array of values that is computed at a time


def facts_of(problem: Problem) -> list[Fact]:
    """A problem's conditions, constraints and interventions, in the order attached."""
    return sorted((*problem.evidence, *problem.interventions), key=lambda f: f.handle.serial)


class Moment(NamedTuple):
    """When a result was made: the serial that later models and evidence exceed, and the knobs.

    `read` has what the run's functions could then read, by their code.
    """

    serial: int
    knobs: dict[Knob, float]
    read: dict[Hashable, Snapshot]

    @classmethod
    def now(cls, problem: Problem) -> Moment:
        graph = (problem.rolled if isinstance(problem, Looped) else problem).graph
        read = {code: Snapshot([f]) for code, f in graph.functions.pure.items()}
        return cls(next(serials), knob_settings(), read)

    def __reduce__(self) -> tuple[Any, ...]:
        return Moment, (self.serial, self.knobs, {})


class Recall:
    """Values with a row for each stored draw, the chains end to end."""

    def __init__(self, problem: Problem, trace: Trace, made: Moment, replay: Replay | None) -> None:
        self.problem, self.trace = problem, trace
        self.size = trace.chains * trace.draws
        self._made, self._replay = made, replay
        self._traces = [trace]
        self._inputs: dict[Model[Any], NDArray[Any]] = {}
        self._cleared: set[Model[Any]] = set()

    # Recorded values need none of these, which take time in a large model.

    @cached_property
    def settled(self) -> dict[Model[Any], Any]:
        """The value of each model that was wholly observed, or forced."""
        return observed_values(self.problem) | self.problem.forced

    @cached_property
    def knobs(self) -> dict[Knob, float]:
        """The knobs as they were in the run."""
        frozen = self.problem.graph.domains
        return {knob: (frozen.get(knob) or [at])[0] for knob, at in self._made.knobs.items()}

    @cached_property
    def _gapped(self) -> dict[Model[Any], Equals]:
        return completable(self.problem)

    @cached_property
    def _inside(self) -> set[Model[Any]]:
        graph = self.problem.graph
        return set(graph.domains if graph.hidden else self.problem.models)

    @cached_property
    def _handles(self) -> set[Evidence]:
        return {fact.handle for fact in (*facts_of(self.problem), *self.problem.unobserved)}

    def values(self, model: Model[Any]) -> NDArray[Any]:
        """A model that was recorded, or is determined by those that were."""
        if (stored := self.stored(model)) is not None:
            return stored
        if model in self._gapped:
            return self.as_input(model)
        return gather(model, (found for (found,) in self.chunks([model])), self.size)

    def stored(self, model: Model[Any]) -> NDArray[Any] | None:
        """A model's values, if they were recorded."""
        for trace in self._traces:
            if model in trace.columns:
                values = trace.values(model)
                return values.reshape(self.size, *values.shape[2:])
        return None

    def as_input(self, model: Model[Any]) -> NDArray[Any]:
        """The values of a model that the run drew, kept for computing others."""
        if model not in self._inputs and model in self._gapped and self.stored(model) is None:
            seen, rng = self._gapped[model], np.random.default_rng(list(self._gapped).index(model))
            self._inputs[model] = self.completed(model, seen.value, seen.missing, rng)
        if model not in self._inputs:
            if not self.is_known(model):
                self.fetch([model])
            self._inputs[model] = self.values(model)
        return self._inputs[model]

    def completed(
        self, model: Any, data: Any, drawn: Any, rng: np.random.Generator, rows: Rows | None = None
    ) -> NDArray[Any]:
        """A distribution's data at some rows, with the `drawn` entries drawn given the others."""

        def complete(arguments: list[NDArray[Any]]) -> NDArray[Any]:
            params = (model.prepare(*values)[1] for values in zip(*arguments, strict=True))
            return np.array([model.complete(rng, data, drawn, *p) for p in params])

        chunks = map(complete, self.chunks(model.args, rows, rng))
        return gather(model, chunks, self.size if rows is None else len(rows))

    def chunks(
        self,
        models: Sequence[Model[Any]],
        rows: Rows | None = None,
        rng: np.random.Generator | None = None,
        fresh: Collection[Model[Any]] = (),
    ) -> Iterator[list[NDArray[Any]]]:
        """The models' values at some rows, a few rows at a time.

        Given `rng`, the `fresh` models and those that were no part of the run are drawn.
        """
        from ppl.inference.forward import draw_given  # which imports Posterior

        rows = np.arange(self.size) if rows is None else rows
        largest = self._prepare(models, fresh)
        step = max(1, CHUNK_CELLS // largest)
        given = _Given(self, fresh, may_draw=rng is not None)
        for start in range(0, len(rows), step):
            given.rows = rows[start : start + step]
            made: list[Model[Any]] = []
            with pinned_knobs(self.knobs), entered(scope.get()._replace(made=made)):
                found = draw_given(models, given, len(given.rows), rng or np.random.default_rng(0))
            for new in set(models) - self._inside:
                _check_unweighted(new, made)
            yield [np.asarray(found[model]) for model in models]

    def is_known(self, model: Model[Any]) -> bool:
        """Whether a model's values are at hand."""
        recorded = any(model in trace.columns for trace in self._traces)
        return recorded or model in self.settled or model in self._gapped

    def is_latent(self, model: Model[Any]) -> bool:
        """Whether the run gave this model values that cannot be worked out again from others."""
        if model not in self._inside:
            return False
        if isinstance(model, Apply) and (read := self._made.read.get(code_of(model.f))):
            return read.has_changed()
        results = model.results if isinstance(model, Switch) else ()
        return is_random(model) or any(is_random(r) and not self.is_known(r) for r in results)

    def _prepare(self, models: Sequence[Model[Any]], fresh: Collection[Model[Any]]) -> int:
        """Fetch at one go all that the models are known to need; return the most cells of any."""
        seen, pending = set(models), list(models)
        latent, outside, largest = [], [], 1
        while pending:
            model = pending.pop()
            largest = max(largest, 1 if model.fixed else math.prod(model.shape or ()))
            if model not in fresh and self.is_known(model):
                continue
            if model not in fresh and self.is_latent(model):
                latent.append(model)
                continue
            if model not in self._inside and not model.fixed:
                outside.append(model)
            links = [link for link in model.links() if link not in seen]
            seen.update(links)
            pending += links
        self.check_outside(outside)
        self.fetch(latent)
        return largest

    def check_outside(self, models: Iterable[Model[Any]]) -> None:
        """Refuse models on which evidence bears that existed, but that the run left out."""
        old = [m for m in models if m.serial < self._made.serial and m not in self._cleared]

        def left_out(facts: Iterable[Fact]) -> list[Fact]:
            existed = (fact for fact in facts if fact.handle.serial < self._made.serial)
            return [fact for fact in existed if fact.handle not in self._handles]

        universes = set(map(universe_of, old))
        forced = [h.fact for u in universes for h in u.interventions()]
        if old and left_out([*candidates(old, universes), *forced]):
            asked = "none" if self.problem._which == "none" else None  # a prior ignores evidence
            for fact in left_out(facts_of(Problem.of(old, evidence=asked))):
                raise Unsupported(
                    f"`{fact}` ({fact.handle.origin}) bears on {old[0].label}, but not on what "
                    "this run reported, so the run left it out. Run again, and report that model."
                )
        self._cleared.update(old)

    def fetch(self, models: list[Model[Any]]) -> None:
        """Make the run again, recording these too. It must repeat itself draw for draw."""
        if not models:
            return
        try:
            with pinned_knobs(self.knobs), entered(scope.get()._replace(made=None)):
                again = self._replay(self.problem.reporting(models)) if self._replay else None
        except ModelError, Restart:  # the model has changed since, or these cannot be recorded
            again = None
        compared = [model for model in self.problem.names.values() if model in self.trace.columns]
        if again is None or not same_values(self.trace, again, compared):
            raise Unsupported(
                f"This needs the draws of {models[0].label}, which the run did not record and "
                "cannot repeat, as when a variable that a function reads has changed. "
                "Run again, and report that model too."
            )
        self._traces.append(again)


class _Given(Mapping[Model[Any], NDArray[Any]]):
    """What the forward sampler must take as it is, at the current `rows`."""

    def __init__(self, recall: Recall, fresh: Collection[Model[Any]], may_draw: bool) -> None:
        self.recall, self.fresh, self.may_draw = recall, fresh, may_draw
        self.rows: Rows = np.arange(0)

    def __contains__(self, model: Any) -> bool:
        recall = self.recall
        if model in self.fresh:
            return False
        if recall.is_known(model) or recall.is_latent(model):
            return True
        if is_random(model):
            if not (self.may_draw or isinstance(model, Chain)):
                raise Unsupported(
                    f"{model.label} is random and was no part of this run, so it has no draws. "
                    "Use `predict` to draw it now, or run again and report it."
                )
            recall.check_outside([model])
        return False

    def __getitem__(self, model: Model[Any]) -> NDArray[Any]:
        if model in self.recall.settled:
            value = as_array([self.recall.settled[model]])
            return np.broadcast_to(value, (len(self.rows), *value.shape[1:]))
        return self.recall.as_input(model)[self.rows]

    def __iter__(self) -> Iterator[Model[Any]]:
        return iter(self.recall.trace.columns)

    def __len__(self) -> int:
        return len(self.recall.trace.columns)


def _check_unweighted(model: Model[Any], made: list[Model[Any]]) -> None:
    """Refuse a new model if its functions attached evidence, which forward draws would ignore."""
    for fact in (fact for m in made if type(m) is Scoped for fact in m.evidence):
        if not fact.is_missing:
            raise Unsupported(
                f"{model.label} attaches evidence ({fact.handle.origin}) that was no part of this "
                "run, so its draws cannot follow from the run's. Run again, and report that model."
            )


def _check_room(model: Model[Any], rows: int, each: int) -> None:
    if (size := each * rows) > MAX_BYTES:
        raise LimitExceeded(
            f"{rows:,} draws of {model.label} take {size:,} bytes, past the limit of "
            f"{MAX_BYTES:,}. Ask for a part of it, or use a run with fewer draws."
        )


def gather(model: Model[Any], chunks: Iterable[NDArray[Any]], rows: int) -> NDArray[Any]:
    """Chunks of a model's values, end to end, unless all `rows` would not fit in memory."""
    parts = []
    _check_room(model, rows, math.prod(model.shape or ()) * (1 if model.kind == "bool" else 8))
    for chunk in chunks:
        _check_room(model, rows, chunk[:1].nbytes)
        parts.append(chunk)
    if len({part.shape[1:] for part in parts}) > 1 or any(part.dtype == object for part in parts):
        return as_array([v for part in parts for v in (part.tolist() if part.ndim == 1 else part)])
    return np.concatenate(parts)
