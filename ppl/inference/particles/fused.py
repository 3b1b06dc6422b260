"""A stage that recurs, traced once onto a tape from its distributions' own methods."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.tape import Builder, Expr, Tape
from ppl.errors import Unsupported
from ppl.inference.particles.lines import COLUMN, NUMBER, Entries, Form
from ppl.inference.particles.noise import student
from ppl.inference.particles.world import Floats
from ppl.kernels.particles.lines import TILE, run_tiles
from ppl.kernels.tape import workspace
from ppl.model.continuous.unbounded import StudentT, log_normal
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.model.inverses import solve
from ppl.model.multivariate import MultivariateNormal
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
        self, work: Floats, rng: np.random.Generator, columns: Floats, numbers: Floats
    ) -> tuple[Floats, Floats, int]:
        """The kept values, the log weights, and how many of those rows are sound, in that order."""
        size, tape = columns.shape[1], self.tape
        values, gain = np.empty((self.height, size)), np.empty(size)
        dart = rng.random()
        sound = run_tiles(
            tape.code, tape.constants, work, dart, self.is_normal, columns, numbers, values, gain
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

    def standard_t(self, df: Any, size: Any) -> Any:
        return student(self, df, size)


def fuse(form: Form, models: Sequence[Model[Any]]) -> Fused | None:
    """None unless all the steps can be traced, and each draw takes only what `_Noise` gives.

    `models` are those of any line of this form. A vector is traced entry by entry, so no
    parameter may be a whole one, except in a normal vector.
    """
    others = (model for model in models if type(model) is not MultivariateNormal)
    if any(rule.ndim for model in others for _, rule in getattr(model, "parameters", ())):
        return None
    b, sizes = Builder(), [math.prod(model.shape or ()) for model in models]
    kinds = Counter(kind for step in form.steps for s in step[1:] for kind in _kinds(s))
    before = zip(sizes[: _seen(models)], models, strict=False)
    draws = sum(n * (1 + isinstance(m, StudentT)) for n, m in before if isinstance(m, Distribution))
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
    if len(noise.is_normal) != draws:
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
    kept: list[Any] = []
    checks: list[Any] = []
    check = 0.0

    def given(source: Any) -> NDArray[Any]:
        cells = [next(inputs[kind]) if kind in inputs else kind for kind in _kinds(source)]
        return _array(cells, getattr(source, "shape", ()))

    def keep(cells: Sequence[Any]) -> None:
        kept.extend(np.broadcast_to(cell, (TILE,)) for cell in cells)
        checks.extend([check] * len(cells))

    seen = _seen(models)
    for model, (_, *sources), is_kept in zip(models[:seen], form.steps, form.kept, strict=False):
        args = [made[source] if type(source) is int else given(source) for source in sources]
        if isinstance(model, Ufunc | Distribution):
            cells, tests = zip(*_entries(model, args, noise, None), strict=True)
            check = sum(tests, check)
        else:
            whole = model.f(*args)
            cells = tuple(whole.flat) if type(whole) is np.ndarray else (whole,)
        made.append(_array(cells, model.shape))
        if is_kept:
            keep(cells)
    made.append(_array([None], ()))  # for the noise of an observed sum, which is not drawn
    args, *sums = (
        [made[source] if type(source) is int else given(source) for source in sources]
        for _, *sources in form.steps[seen:]
    )
    data = list(inputs[NUMBER])
    for terms in sums:
        at = form.steps[-1][1:].index(seen)
        others = np.broadcast_to(terms[1 - at], models[-1].shape).flat
        data = [solve(models[-1].f, at, *pair)[0] for pair in zip(data, others, strict=True)]  # type: ignore[index]
    cells, tests = zip(*_entries(models[seen], args, noise, data), strict=True)
    gain, check = sum(cells[1:], cells[0]), sum(tests, check)
    if sums:  # noise that was solved for may be stored only with its weight
        check = check + np.sum(gain)
        keep(data)
    keep([gain])
    return kept + checks


def _seen(models: Sequence[Model[Any]]) -> int:
    """The place of the distribution that weighs the data."""
    return len(models) - 1 - (not isinstance(models[-1], Distribution))


def _array(cells: Sequence[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return np.fromiter(cells, object, len(cells)).reshape(shape)


def _entries(
    model: Any, args: Sequence[Any], noise: Any, data: list[Any] | None
) -> Iterator[tuple[Any, Any]]:
    """Each entry's value, or its log density at some `data`; and a check on it."""
    if type(model) is MultivariateNormal:
        yield from _in_turn(np.broadcast_to(args[0], model.shape or ()), args[1], noise, data)
        return
    rows = zip(*(np.broadcast_to(arg, model.shape or ()).flat for arg in args), strict=True)
    for at, row in enumerate(rows):
        if not isinstance(model, Distribution):
            value = model.f(*row)
            yield value, 0.0 if model.f.ufunc in _TOTAL else np.sum(value)
        elif data is None:
            yield model.draw(noise, (TILE,), *row), validity(model, row)
        else:
            is_inside = holds(model.support(*row).contains(data[at]))
            yield model.log_density(data[at], *row), validity(model, row) + is_inside


def _in_turn(
    means: NDArray[Any], factor: NDArray[Any], noise: _Noise, data: list[Any] | None
) -> Iterator[tuple[Any, Any]]:
    """The entries of a normal vector, each of which is normal given those before."""
    standard: list[Any] = []
    for at, (mean, row) in enumerate(zip(means, factor, strict=True)):
        terms = zip(row, standard, strict=False)
        centre = sum((weight * z for weight, z in terms if type(weight) is not float), mean)
        if data is None:
            standard.append(noise.standard_normal(TILE))
            yield centre + row[at] * standard[-1], 0.0
        else:
            standard.append((data[at] - centre) / row[at])
            yield log_normal(data[at], centre, abs(row[at])), 0.0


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
