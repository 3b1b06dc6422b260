"""The draws of a run, kept as the engines wrote them and decoded on demand."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ppl.model.data import is_array
from ppl.model.values import ByIdentity
from ppl.structure.draws import Batch, Column

if TYPE_CHECKING:
    from ppl.model.core import Model

MAX_BYTES = 4 * 2**30  # of draws held in memory, over all chains
KINDS = {"bool": np.bool_, "int": np.int64}
NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating)


class Trace:
    """Chains of equal length, and where each recorded model lies in them."""

    def __init__(self, columns: Mapping[Model[Any], Column], chains: Sequence[Batch]) -> None:
        self.columns = columns
        self.batches = tuple(chains)
        self.chains = len(chains)
        self.draws = length(chains[0])

    def cells(self, model: Model[Any]) -> NDArray[Any]:
        """A model's raw cells, shaped (chain, draw, cell)."""
        column = self.columns[model]
        span = slice(column.start, column.start + math.prod(column.shape))
        return np.array([batch.blocks[column.block][:, span] for batch in self.batches])

    def values(self, model: Model[Any]) -> NDArray[Any]:
        """A model's values, shaped (chain, draw, ...)."""
        column = self.columns[model]
        cells = self.cells(model).reshape(self.chains, self.draws, *column.shape)
        if column.domain is not None:
            return as_array(column.domain)[cells.astype(np.intp)]
        if cells.dtype == object and not column.shape:
            values = as_array(cells.ravel().tolist())
            return values.reshape(self.chains, self.draws, *values.shape[1:])
        if column.kind not in KINDS or _too_large(cells):
            return cells
        return cells.astype(KINDS[column.kind])

    @property
    def stat_names(self) -> list[str]:
        """The statistics that the sampler recorded."""
        return list(self.batches[0].stats)

    def stat(self, name: str) -> NDArray[Any]:
        """A sampler statistic, shaped (chain, draw)."""
        return np.array([batch.stats[name] for batch in self.batches])

    def total(self, name: str) -> int:
        """The sum of a statistic that counts something; zero if it was not recorded."""
        return sum(int(batch.stats[name].sum()) for batch in self.batches if name in batch.stats)


def _too_large(cells: NDArray[Any]) -> bool:
    """Whether some whole numbers, held as floats, do not fit NumPy's integers."""
    return cells.dtype.kind == "f" and cells.size > 0 and max(cells.max(), -cells.min()) >= 2.0**63


def length(batch: Batch) -> int:
    """How many draws a batch holds."""
    return len(batch.blocks[0] if batch.blocks else batch.stats["lp"])


def join(batches: Sequence[Batch]) -> Batch:
    """Consecutive batches of one chain, as one."""
    if len(batches) == 1:
        return batches[0]
    blocks = zip(*(batch.blocks for batch in batches), strict=True)
    stats = {name: np.concatenate([b.stats[name] for b in batches]) for name in batches[0].stats}
    return Batch(tuple(np.concatenate(block) for block in blocks), stats)


def cut(batch: Batch, span: slice) -> Batch:
    """Some of a batch's draws."""
    stats = {name: stat[span] for name, stat in batch.stats.items()}
    return Batch(tuple(block[span] for block in batch.blocks), stats)


def as_array(values: Sequence[Any]) -> NDArray[Any]:
    """Values along a first axis: numbers and like arrays are stacked, the rest stay objects."""
    types = set(map(type, values))
    if all(issubclass(t, NUMBERS) and t.__module__ in ("builtins", "numpy") for t in types):
        return np.array(values)
    if types == {np.ndarray} and len({value.shape for value in values}) == 1:
        return np.array(values)
    return np.fromiter(values, object, len(values))


def as_numbers(values: NDArray[Any]) -> NDArray[Any] | None:
    """Values as a numeric array, with tuples and lists of numbers as further axes, or None."""
    if values.dtype != object:
        return values if values.dtype.kind in "biuf" else None
    leaf = values.flat[0]
    while isinstance(leaf, list | tuple | np.ndarray) and np.iterable(leaf) and len(leaf):
        leaf = leaf[0]
    if not isinstance(leaf, NUMBERS):
        return None
    try:
        numbers = np.array(values.tolist())
    except ValueError, TypeError:  # ragged, or holding models
        return None
    if numbers.dtype == object and all(isinstance(n, NUMBERS) for n in numbers.flat):
        return numbers.astype(float)  # Python's integers may be too large for NumPy's
    return numbers if numbers.dtype.kind in "biuf" else None


def categories(values: Iterable[Any]) -> tuple[list[Any], NDArray[np.intp]]:
    """The distinct values in order of appearance, and the index of each value among them."""
    seen: dict[Hashable, tuple[int, Any]] = {}
    codes = [seen.setdefault(equality_key(value), (len(seen), value))[0] for value in values]
    return [value for _, value in seen.values()], np.array(codes, np.intp)


def equality_key(value: Any) -> Hashable:
    """A hashable stand-in that is equal for equal values, as 1 and 1.0. Models go by identity."""
    kind: Any = type(value)
    if isinstance(value, (str, *NUMBERS)):
        return value
    if is_array(value):
        return equality_key(np.asarray(value).tolist())
    if isinstance(value, list | tuple):
        return tuple(map(equality_key, value))
    if isinstance(value, dict):
        return dict, frozenset((key, equality_key(item)) for key, item in value.items())
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, Hashable):
        return (kind, id(value)) if isinstance(value, ByIdentity) else value
    return kind, equality_key(vars(value)) if hasattr(value, "__dict__") else id(value)


def same_values(first: Trace, second: Trace, models: Iterable[Model[Any]]) -> bool:
    """Whether two traces agree in their log densities and in these models' numbers and strings."""
    if (first.chains, first.draws) != (second.chains, second.draws):
        return False
    pairs = ((first.values(model), second.values(model)) for model in models)
    same_density = "lp" not in first.stat_names or _agree(first.stat("lp"), second.stat("lp"))
    return same_density and all(_agree(*pair) for pair in pairs)


def _agree(first: NDArray[Any], second: NDArray[Any]) -> bool:
    if first.shape != second.shape:
        return False
    if {first.dtype.kind, second.dtype.kind} <= set("biuf"):
        return np.allclose(first, second, rtol=1e-9, atol=0, equal_nan=True)
    pairs = zip(first.flat, second.flat, strict=True)
    return all(a == b or a != a for a, b in pairs if isinstance(a, (str, *NUMBERS)))
