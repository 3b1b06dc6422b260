"""A stage that recurs, traced once onto a tape from its distributions' own methods."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.tape import Builder, Expr, Tape
from ppl.errors import Unsupported
from ppl.inference.particles.lines import COLUMN, NUMBER, Entries, Form
from ppl.inference.particles.world import Floats
from ppl.kernels.particles.lines import TILE, run_tiles
from ppl.kernels.tape import workspace
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.model.operators import Ufunc
from ppl.model.supports import NOT_NEGATIVE, POSITIVE, REAL

# These give NaN only from an infinity, and what comes after them passes it on.
_TOTAL = {np.add, np.subtract, np.multiply, np.negative, np.square, np.abs, np.exp, np.tanh}
_TOTAL |= {np.sin, np.cos}
UNTRACEABLE = (Unsupported, AttributeError, IndexError, TypeError)


class Fused(NamedTuple):
    """A form's tape."""

    tape: Tape
    is_normal: NDArray[np.bool_]
    rows: dict[int, slice]  # of the values that come out, for each step that is kept
    height: int  # how many rows they make

    def workspace(self) -> Floats:
        return workspace(self.tape)

    def run(
        self, work: Floats, rng: np.random.Generator, columns: Floats, numbers: list[float]
    ) -> tuple[Floats, Floats, int]:
        """The kept values, the log weights, and how many of those rows are sound, in that order."""
        size, tape = columns.shape[1], self.tape
        values, gain = np.empty((self.height, size)), np.empty(size)
        dart, shared = rng.random(), np.array(numbers, float)
        sound = run_tiles(
            tape.code, tape.constants, work, dart, self.is_normal, columns, shared, values, gain
        )
        return values, gain, sound


class _Noise:
    """Stands for a generator, and hands out inputs of the tape."""

    def __init__(self, inputs: list[Expr]) -> None:
        self.inputs = inputs
        self.is_normal: list[bool] = []

    def _next(self, is_normal: bool) -> Expr:
        self.is_normal.append(is_normal)
        return self.inputs[len(self.is_normal) - 1]

    def standard_normal(self, size: Any) -> Expr:
        return self._next(True)

    def random(self, size: Any) -> Expr:
        return self._next(False)


def fuse(form: Form, models: Sequence[Model[Any]]) -> Fused | None:
    """None unless all the steps can be traced, and each draw takes one normal or uniform number.

    `models` are those of any line of this form. A vector is traced entry by entry, so no
    parameter may be a whole one.
    """
    if any(rule.ndim for model in models for _, rule in getattr(model, "parameters", ())):
        return None
    b, sizes = Builder(), [math.prod(model.shape or ()) for model in models]
    kinds = Counter(kind for step in form.steps for s in step[1:] for kind in _kinds(s))
    draws = sum(n for n, m in zip(sizes[:-1], models, strict=False) if isinstance(m, Distribution))
    noise = _Noise([b.position(TILE) for _ in range(draws)])
    inputs = {
        COLUMN: iter([b.position(TILE) for _ in range(kinds[COLUMN])]),
        NUMBER: iter([b.position() for _ in range(kinds[NUMBER] + sizes[-1])]),
    }
    try:
        with np.errstate(all="ignore"):
            tape = b.finish([], _trace(form, models, inputs, noise))
    except UNTRACEABLE:  # it wants more than those
        return None
    kept = [at for at, is_kept in enumerate(form.kept[:-1]) if is_kept]
    edges = [0, *accumulate(sizes[at] for at in kept)]
    rows = dict(zip(kept, starmap(slice, pairwise(edges)), strict=True))
    return Fused(tape, np.array(noise.is_normal, bool), rows, edges[-1])


def _kinds(source: Any) -> list[Any]:
    """Where each entry of an argument comes from."""
    if type(source) is not Entries:
        return [source]
    zeros = source.zeros or [False] * math.prod(source.shape)
    return [0.0 if is_zero else source.kind for is_zero in zeros]


def _trace(form: Form, models: Sequence[Any], inputs: dict[str, Any], noise: Any) -> list[Any]:
    """The kept entries and the log weight, then for each a check on all that came before it."""
    made: list[NDArray[Any]] = []
    kept, checks, check = [], [], 0.0

    def given(source: Any) -> NDArray[Any]:
        cells = [next(inputs[kind]) if kind in inputs else kind for kind in _kinds(source)]
        return _array(cells, getattr(source, "shape", ()))

    for model, (_, *sources), is_kept in zip(models, form.steps, form.kept, strict=True):
        args = [made[source] if type(source) is int else given(source) for source in sources]
        if isinstance(model, Ufunc | Distribution):
            data = inputs[NUMBER] if model is models[-1] else None
            rows = zip(*(np.broadcast_to(a, model.shape or ()).flat for a in args), strict=True)
            cells, tests = zip(*[_entry(model, row, noise, data) for row in rows], strict=True)
            check = sum(tests, check)
        else:
            whole = model.f(*args)
            cells = tuple(whole.flat) if type(whole) is np.ndarray else (whole,)
        made.append(_array(cells, model.shape))
        if is_kept:
            cells = (sum(cells[1:], cells[0]),) if model is models[-1] else cells
            kept += [np.broadcast_to(cell, (TILE,)) for cell in cells]
            checks += [check] * len(cells)
    return kept + checks


def _array(cells: Sequence[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return np.fromiter(cells, object, len(cells)).reshape(shape)


def _entry(model: Any, args: Sequence[Any], noise: _Noise, data: Any) -> tuple[Any, Any]:
    """One entry's value, or its log density at the next of some `data`; and a check on it."""
    if not isinstance(model, Distribution):
        value = model.f(*args)
        return value, 0.0 if model.f.ufunc in _TOTAL else np.sum(value)
    if data is None:
        return model.draw(noise, (TILE,), *args), validity(model, args)  # type: ignore[arg-type]
    value = model.log_density(x := next(data), *args)
    return value, validity(model, args) + holds(model.support(*args).contains(x))


def validity(model: Distribution[Any], params: Sequence[Any]) -> Any:
    """Zero if the parameters are allowed, or would show that they are not in what they give."""
    total = holds(model.consistent(*params)[0])
    for (_, rule), arg, param in zip(model.parameters, model.args, params, strict=True):
        is_exponential = getattr(getattr(arg, "f", None), "ufunc", None) is np.exp
        if not (rule is REAL or (is_exponential and rule in (POSITIVE, NOT_NEGATIVE))):
            total = total + holds(rule.test(param))
    return total


def holds(test: Any) -> Any:
    """Zero if a test is true throughout, and otherwise NaN."""
    return np.where(np.sum(test) < np.size(test), np.nan, 0.0)
