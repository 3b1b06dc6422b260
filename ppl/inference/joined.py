"""One sampler made of several, each on an independent part of a problem."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.inference.sampler import Sampler
from ppl.structure.draws import Batch

_COMBINE: dict[str, Any] = {
    "lp": np.sum,
    "n_steps": np.sum,
    "failed": np.sum,
    "diverging": np.any,
    "acceptance_rate": np.min,
    "tree_depth": np.max,
}


class JoinedSampler(Sampler[list[Any]]):
    """Advances every part by one draw for each of its own. The first part is the one explained."""

    def __init__(self, parts: Sequence[Sampler[Any]]) -> None:
        self.parts = sorted(parts, key=lambda part: part.independent)
        self.plan = tuple(step for part in self.parts for step in part.plan)
        self.warmup = max(part.warmup for part in parts)
        self.independent = all(part.independent for part in parts)
        self.releases_gil = all(part.releases_gil for part in parts)
        slowest = [part for part in parts if part.releases_gil == self.releases_gil]
        self.updates_per_draw = sum(part.updates_per_draw for part in slowest)
        self.columns = {}
        self._blocks: list[int] = []  # how many of each part's blocks hold its columns
        for part in self.parts:
            offset = sum(self._blocks)
            self._blocks.append(1 + max((c.block for c in part.columns.values()), default=-1))
            for model, column in part.columns.items():
                self.columns[model] = column._replace(block=column.block + offset)

    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> list[Any]:
        fits = isinstance(previous, list) and len(previous) == len(self.parts)
        hints = previous if fits else [previous] * len(self.parts)
        streams = rng.spawn(len(self.parts))
        return [p.init(s, warmup, h) for p, s, h in zip(self.parts, streams, hints, strict=True)]

    def advance(self, state: list[Any], n: int) -> Batch:
        batches = [part.advance(own, n) for part, own in zip(self.parts, state, strict=True)]
        kept = zip(batches, self._blocks, strict=True)
        blocks = tuple(block for batch, count in kept for block in batch.blocks[:count])
        stats: dict[str, list[NDArray[Any]]] = {}
        for batch in batches:
            for name, stat in batch.stats.items():
                stats.setdefault(name, []).append(stat)
        return Batch(
            blocks,
            {k: _COMBINE[k](v, axis=0) if k in _COMBINE else v[0] for k, v in stats.items()},
        )

    def hasten(self) -> None:
        for part in self.parts:
            part.hasten()

    def retune(self, states: list[list[Any]]) -> bool:
        answers = [part.retune([s[i] for s in states]) for i, part in enumerate(self.parts)]
        return any(answers)

    def explain(self, state: list[Any]) -> Any:
        """One move of the first part, as that sampler records it."""
        return self.parts[0].explain(state[0])  # type: ignore[attr-defined]
