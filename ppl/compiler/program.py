"""What a problem is lowered to: flat arrays for the kernels, and the way back to its models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.factors import FactorGraph
from ppl.structure.draws import Column

if TYPE_CHECKING:
    from ppl.model.core import Model

Blocks = tuple[NDArray[Any], ...]


class Lookup(NamedTuple):
    """A finite value as a function of variables: it is `domain[codes[states of scope]]`.

    `codes` has one axis for each of the distinct variables in `scope`, which may be none. A
    negative code marks a combination that has no value, and so no weight unless it is a `Failure`.
    """

    scope: tuple[int, ...]
    codes: NDArray[np.int64]
    domain: tuple[Any, ...]


class Failure(NamedTuple):
    """Combinations that stand for an error, which is raised only if one has positive weight.

    `cells` has one axis for each variable in `scope`. The factor graph gives these combinations the
    weight that they have without the failed function.
    """

    scope: tuple[int, ...]
    cells: NDArray[np.bool_]
    error: Exception


class IntegerInputs(NamedTuple):
    """The tape's integer inputs, one entry each. The density is zero where a value is impossible.

    The bounds are included and may be infinite. `start` is a guess within them. Where `ordered` is
    false the values are mere labels, so that a step to a neighbour is no better than any other.
    """

    low: NDArray[np.float64]
    high: NDArray[np.float64]
    start: NDArray[np.float64]
    ordered: NDArray[np.bool_]
    models: tuple[Model[Any], ...] = ()


NO_INTEGERS = IntegerInputs(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0, np.bool_))


def _nothing_to_explain(position: NDArray[np.float64], integers: NDArray[Any] | None) -> None:
    """A factor graph has no NaN."""


@dataclass(frozen=True, eq=False)
class Program:
    """A problem in the form that the kernels run. It has a factor graph or a tape, never both.

    `read(positions, states)` turns draws into the blocks that `columns` point into, and raises the
    error of a state that is a failure. `positions` is shaped (draw, dimension). `states` is shaped
    (draw, watched variable) for a graph and (draw, integer input) for a tape, in any numeric type.
    Either may be None if it has no columns. The blocks may share memory with both.
    """

    columns: dict[Model[Any], Column]
    read: Callable[[NDArray[np.float64] | None, NDArray[Any] | None], Blocks]

    graph: FactorGraph | None = None
    watched: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    failures: tuple[Failure, ...] = ()
    owners: Sequence[Model[Any]] = ()  # the model that each variable stands for
    # With `lower(problem, lookups=True)`: each reported model's entries, in C order.
    lookups: Mapping[Model[Any], tuple[Lookup, ...]] = field(default_factory=dict)

    tape: Any = None
    dimension: int = 0
    integers: IntegerInputs = NO_INTEGERS
    # Where each continuous latent lies in a position: to name it, or to find it after an edit.
    slots: Mapping[Model[Any], slice] = field(default_factory=dict)
    # The latents whose scale is random, which `lower(problem, centred=False)` writes otherwise.
    funnels: tuple[Model[Any], ...] = ()
    # A model that makes the density jump, be it to zero.
    rough: Model[Any] | None = None
    # Given a position and integers where the density is NaN, raises unless overflow is the cause.
    explain: Callable[[NDArray[np.float64], NDArray[Any] | None], None] = _nothing_to_explain
    # Finite variables that the tape sums out. `inference.mixed` draws them back, and then reads.
    summed: Any = None
    # With `lower(problem, calls=True)`: the `opaque.Held` of functions that Python must call.
    held: Any = None
    # The values that a new chain gives to the tape's inputs past its integer ones.
    given: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
