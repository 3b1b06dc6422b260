"""Reads the values of models from draws of variables and positions, for many draws at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.nodes import Shape
from ppl.compiler.program import Blocks
from ppl.compiler.values import Failed
from ppl.errors import BadValue
from ppl.model.values import plain
from ppl.structure.callables import failure

Array = NDArray[Any]
TYPES = {"bool": np.bool_, "int": np.int64}


class Draws(NamedTuple):
    """What steps read: states (draw, variable), the tape's outputs, and earlier steps' results."""

    states: Array
    outputs: Array
    results: list[Array]


@dataclass(eq=False)
class Known:
    """The same in every draw. A number or an array is given as an array."""

    value: Any
    numeric: bool

    def __call__(self, draws: Draws) -> Array:
        if self.numeric:
            return np.broadcast_to(self.value, (len(draws.states), *self.value.shape))
        return objects([self.value] * len(draws.states))


@dataclass(eq=False)
class Output:
    """A run of the tape's outputs."""

    start: int
    shape: Shape

    def __call__(self, draws: Draws) -> Array:
        cells = draws.outputs[:, self.start : self.start + prod(self.shape)]
        return cells.reshape(len(cells), *self.shape)


@dataclass(eq=False)
class LookUp:
    """A table's entries at the states in some columns: one array of columns for each axis."""

    table: Array
    columns: tuple[Any, ...]

    def __call__(self, draws: Draws) -> Array:
        return self.table[tuple(draws.states[:, at] for at in self.columns)]


@dataclass(eq=False)
class Choose:
    """The result of one of the steps `options`, as the step `choice` says. No `shape`: objects."""

    choice: int
    options: tuple[int, ...]
    shape: Shape | None

    def __call__(self, draws: Draws) -> Array:
        choice, options = draws.results[self.choice], [draws.results[i] for i in self.options]
        if self.shape is None:
            return objects([plain(options[k][draw]) for draw, k in enumerate(choice.tolist())])
        result = np.empty((len(choice), *self.shape), np.result_type(*{o.dtype for o in options}))
        choice = self._lined_up(choice)
        for k, option in enumerate(options):
            np.copyto(result, self._lined_up(option), where=choice == k)
        return result

    def _lined_up(self, array: Array) -> Array:
        return array[(slice(None), *(None,) * (len(self.shape or ()) + 1 - array.ndim))]


@dataclass(eq=False)
class Add:
    """The sum of all entries of some steps' results."""

    parts: tuple[int, ...]

    def __call__(self, draws: Draws) -> Array:
        rows = [draws.results[i] for i in self.parts]
        return sum(row.sum(axis=tuple(range(1, row.ndim))) for row in rows)  # type: ignore[return-value]


@dataclass(eq=False)
class Call:
    """A Python function of steps' results, draw by draw. `kinds` restores their types."""

    function: Callable[..., Any]
    args: tuple[int, ...]
    kinds: tuple[str | None, ...]
    model: Any

    def __call__(self, draws: Draws) -> Array:
        columns = [typed(draws.results[i], k) for i, k in zip(self.args, self.kinds, strict=True)]
        rows = zip(*columns, strict=True) if columns else [()] * len(draws.states)
        return objects([self._once(row) for row in rows])

    def _once(self, row: Sequence[Any]) -> Any:
        try:
            result = plain(self.function(*row))
            if type(result) is float and result != result:
                raise ValueError("the result is NaN")
            return result
        except Exception as error:  # it counts only if this result is reported
            return next(
                (v for v in row if type(v) is Failed), Failed(failure(self.model, row, error))
            )


def objects(values: Sequence[Any]) -> Array:
    """A vector with one object for each value."""
    return np.fromiter(values, object, len(values))


def typed(result: Array, kind: str | None) -> list[Any]:
    """A step's result as one value for each draw."""
    if kind in TYPES and result.dtype.kind == "f":
        result = result.astype(TYPES[kind])
    return result.tolist() if result.ndim == 1 else list(result)


Step = Callable[[Draws], Array]


@dataclass(eq=False)
class Reader:
    """A program's `read`. Its blocks are the states, the tape's first outputs, and `blocks`.

    `derived` gives, for a step, the column of states that it fills. Each of `blocks` is a type
    and the steps that are laid side by side in it. `failures` are steps whose result is a mask.
    """

    tape: Any = None
    steps: list[Step] = field(default_factory=list)
    derived: dict[int, int] = field(default_factory=dict)
    outputs: list[tuple[Any, int]] = field(default_factory=list)  # each model, and where it ends
    blocks: list[tuple[Any, list[int]]] = field(default_factory=list)
    failures: list[tuple[int, Exception]] = field(default_factory=list)
    shows_states: bool = False
    check: Callable[[Any, Any], None] | None = None

    def run(self, positions: Array | None, states: Array | None) -> Draws:
        """The results of all steps."""
        count = len(states if positions is None else positions)  # type: ignore[arg-type]
        states = np.zeros((count, 0), np.int64) if states is None else states
        outputs = np.zeros((count, 0))
        if self.tape is not None and self.tape.output_size:
            from ppl.kernels.tape import all_outputs

            positions = outputs if positions is None else positions
            outputs = all_outputs(
                self.tape,
                positions,
                np.ascontiguousarray(states[:, : self.tape.integer_count], float),
            )
        if self.derived:
            states = np.hstack(
                [states.astype(np.int64), np.zeros((count, len(self.derived)), np.int64)]
            )
        elif states.dtype.kind == "f":
            states = states.astype(np.int64)
        draws = Draws(states, outputs, [])
        with np.errstate(all="ignore"):
            for i, step in enumerate(self.steps):
                draws.results.append(step(draws))
                if i in self.derived:
                    states[:, self.derived[i]] = draws.results[-1]
        return draws

    def __call__(self, positions: Array | None, states: Array | None) -> Blocks:
        draws = self.run(positions, states)
        for step, error in self.failures:
            if draws.results[step].any():
                raise error
        if self.check:
            self.check(positions, states)
        reported = draws.outputs[:, : self.outputs[-1][1] if self.outputs else 0]
        if np.isnan(reported).any():
            at = np.isnan(reported).any(axis=0).argmax()
            model = next(model for model, end in self.outputs if at < end)
            raise BadValue(
                f"{model.label} is NaN in a state of positive weight. Keep its arguments where "
                "its function is defined, or guard it with `If`."
            )
        shown = draws.states if self.shows_states else np.zeros((len(reported), 0), np.uint8)
        rest = [
            _block(dtype, [draws.results[i] for i in steps], len(shown))
            for dtype, steps in self.blocks
        ]
        return shown, np.ascontiguousarray(reported), *rest


def _block(dtype: Any, results: list[Array], count: int) -> Array:
    columns = []
    for result in results:
        if result.dtype == object:
            for value in result:
                if type(value) is Failed:
                    raise value.error
            result = result if dtype is object else np.array(result.tolist())
        elif dtype is object:
            result = objects(typed(result, None))
        columns.append(result.reshape(count, prod(result.shape[1:])))
    return np.hstack(columns, dtype=dtype, casting="unsafe")
