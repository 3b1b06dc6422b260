"""Drawing a model afresh at each of a run's stored draws."""

import math
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.inference.latents import picked
from ppl.inference.recall import Recall, Rows, gather
from ppl.inference.seeds import Seed, chain_generators
from ppl.model.chain import Dist, Switch
from ppl.model.compose import Apply
from ppl.model.conditions import Equals
from ppl.model.core import Model
from ppl.model.distribution import Distribution

FIRST_STREAM = 2**20  # past those of any chain with the same seed


class Predictor:
    """Each model has a stream of its own, so asking twice gives the same answer."""

    def __init__(self, recall: Recall) -> None:
        self.recall, problem = recall, recall.problem
        self.data = {f.model: f.payload for f in problem.evidence if isinstance(f.payload, Equals)}
        self._users = Counter(link for model in problem.models for link in set(model.links()))
        self._inside = set(problem.models)
        self._public = {
            *problem.names.values(),
            *(f.model for f in problem.evidence),
            *problem.forced,
        }
        self._streams: dict[Model[Any], int] = {}

    def predict(self, model: Model[Any], rows: Rows, seed: Seed) -> NDArray[Any]:
        """A fresh value of the model for each of these rows."""
        stream = self._streams.setdefault(model, FIRST_STREAM + len(self._streams))
        rng = chain_generators(seed, 1, first=stream)[0]
        seen = self.data.get(model)
        if isinstance(model, Distribution) and seen and model not in self.recall.problem.forced:
            model = _shaped_like(model, seen.value)
            if seen.missing is not None and model.event_ndim:
                # Vectors with gaps keep their data; the others are new.
                gapped = seen.missing.any(axis=tuple(range(-model.event_ndim, 0)), keepdims=True)
                return self.recall.completed(model, seen.value, seen.missing | ~gapped, rng, rows)
        chunks = self.recall.chunks([model], rows, rng, self._own(model))
        return gather(model, (values for (values,) in chunks), len(rows))

    def _own(self, model: Model[Any]) -> set[Model[Any]]:
        """A model, and the unnamed parts that are its own randomness rather than its inputs."""
        if model in self.recall.problem.forced:
            return set()
        own, pending = {model}, [model]
        while pending:
            whole = pending.pop()
            parts: list[Model[Any] | None] = []
            if isinstance(whole, Switch):
                parts = [result for result in whole.results if result.name is None]
                parts += whole.args if isinstance(whole, Dist) else ()
            elif isinstance(whole, Apply) and model in self.data:
                parts = [*picked(whole)] or [self.noise(whole)]
            allowed = int(whole in self._inside)  # a new model shares all that the run used
            for part in parts:
                if part is not None and part not in own and self._is_private(part, allowed):
                    own.add(part)
                    pending.append(part)
        return own

    def _is_private(self, model: Model[Any], users: int = 1) -> bool:
        return self._users[model] <= users and model not in self._public

    def noise(self, model: Model[Any]) -> Model[Any] | None:
        """The argument that gives an observed function its density, as in `mean + Normal(0, 1)`."""
        ranks = {arg: self._noise_rank(arg) for arg in model.args if arg.continuous}
        best = max(ranks, key=ranks.__getitem__, default=None)
        return best if best is not None and ranks[best][0] else None

    def _noise_rank(self, model: Model[Any]) -> tuple[int, bool, int]:
        """Noise is private and has the most entries. Among equals, it is unnamed and made last."""
        pending, rank = [model], (0, False, 0)
        while pending:
            part = pending.pop()
            if part.fixed or not self._is_private(part):
                continue
            if isinstance(part, Apply):
                pending += part.args
            else:
                rank = max(rank, (math.prod(part.shape or ()), part.name is None, part.serial))
        return rank


def _shaped_like(model: Distribution[Any], data: Any) -> Distribution[Any]:
    """A distribution that expanded to its data, as it was before that data was edited."""
    shape = np.shape(data)
    if shape == model.shape:
        return model
    twin = object.__new__(type(model))
    vars(twin).update(vars(model), shape=shape, size=shape[: len(shape) - model.event_ndim])
    return twin
