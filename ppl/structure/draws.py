"""The form in which every engine hands over its draws."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class Column(NamedTuple):
    """Where one model's values lie in a batch: `blocks[block][:, start:start + prod(shape)]`.

    With a `domain` the cells are indices into it. Without one they are the values themselves: in
    a block of objects, one cell holds a whole value of any type and `shape` is `()`. `kind` is
    "bool" or "int" where such values are held in a block of floats.
    """

    block: int
    start: int
    shape: tuple[int, ...] = ()
    domain: tuple[Any, ...] | None = None
    kind: str | None = None


class Batch(NamedTuple):
    """Consecutive draws of one chain.

    Each block is shaped (draw, cell). `stats` holds a vector for each statistic, under ArviZ's
    names: always "lp", and where they apply "acceptance_rate", "diverging", "energy",
    "tree_depth", "n_steps", "step_size" and "failed" (proposals lost to overflow).
    """

    blocks: tuple[NDArray[Any], ...]
    stats: dict[str, NDArray[Any]]
