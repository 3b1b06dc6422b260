"""Lays the values of the reported models out as the blocks of a batch."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.errors import BadValue
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.objects.setup import Setup
from ppl.structure.draws import Column

_TYPES = {"bool": np.bool_, "int": np.int64, "real": np.float64, None: object}


class Recorder:
    """Single values of one type share a block, and each array has its own."""

    def __init__(self, setup: Setup) -> None:
        self.report = setup.report
        self.columns: dict[Model[Any], Column] = {}
        self._blocks: list[tuple[str | None, tuple[int, ...], list[int]]] = []
        shared: dict[str | None, int] = {}
        for at, model in enumerate(self.report):
            kind = _kind(model)
            shape = (model.shape or ()) if kind else ()
            block = len(self._blocks) if shape else shared.setdefault(kind, len(self._blocks))
            if block == len(self._blocks):
                self._blocks.append((kind, shape, []))
            places = self._blocks[block][2]
            self.columns[model] = Column(block, len(places), shape)
            places.append(at)
        # Solving for a value and computing back from it may miss the data by a rounding error.
        solved = {
            f.model: f.payload
            for f in setup.evidence
            if f.model in setup.observed and setup.is_routed(f)
        }
        self._data = {at: solved[m].value for at, m in enumerate(self.report) if m in solved}

    def blocks(self, rows: Sequence[list[Any]]) -> tuple[NDArray[Any], ...]:
        """The blocks for some draws, each of which lists the values of the reported models."""
        for at, data in self._data.items():
            for row in rows:
                row[at] = data if type(row[at]) is type(data) else row[at]
        return tuple(self._block(rows, *layout) for layout in self._blocks)

    def _block(
        self, rows: Sequence[list[Any]], kind: str | None, shape: tuple[int, ...], places: list[int]
    ) -> NDArray[Any]:
        cells = rows if len(self._blocks) == 1 else [[row[at] for at in places] for row in rows]
        size = len(rows), len(places) * math.prod(shape)
        if kind is None:
            flat = chain.from_iterable(cells)
            return np.fromiter(flat, object, math.prod(size)).reshape(size)
        block: NDArray[Any] = np.array(cells, None if kind == "int" else _TYPES[kind]).reshape(size)
        if kind == "int" and block.dtype != np.int64:
            block = block.astype(np.int64 if np.all(abs(block) < 2**63) else float)
        if kind == "real" and (gaps := np.isnan(block).any(axis=0)).any():
            model = self.report[places[0 if shape else int(gaps.argmax())]]
            if not model.fixed:
                raise BadValue(
                    f"{model.label} is NaN in a state of positive weight. Mend its expression, or "
                    "rule that case out with a condition."
                )
        return block


def _kind(model: Model[Any]) -> str | None:
    if model.shape is None or (
        model.kind == "int" and not (model.shape or isinstance(model, Distribution))
    ):
        return None  # Python's integers may not fit in 64 bits
    return model.kind
