"""A stage that recurs, traced once onto a tape from its distributions' own methods."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.tape import Builder, Expr, Tape
from ppl.errors import Unsupported
from ppl.inference.particles.lines import COLUMN, NUMBER, Form
from ppl.inference.particles.world import Floats
from ppl.kernels.particles.lines import TILE, run_tiles
from ppl.kernels.tape import workspace
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.model.supports import NOT_NEGATIVE, POSITIVE, REAL

# These give NaN only from an infinity, and what comes after them passes it on.
_TOTAL = {np.add, np.subtract, np.multiply, np.negative, np.square, np.abs, np.exp, np.tanh}
_TOTAL |= {np.sin, np.cos}
UNTRACEABLE = (Unsupported, AttributeError, IndexError, TypeError)


class Fused(NamedTuple):
    """A form's tape."""

    tape: Tape
    is_normal: NDArray[np.bool_]
    kept: list[int]  # the steps whose values come out

    def workspace(self) -> Floats:
        return workspace(self.tape)

    def run(
        self, work: Floats, rng: np.random.Generator, columns: Floats, numbers: list[float]
    ) -> tuple[Floats, Floats, int]:
        """The kept values, the log weights, and how many of those rows are sound, in that order."""
        size, tape = columns.shape[1], self.tape
        values, gain = np.empty((len(self.kept), size)), np.empty(size)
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

    `models` are those of any line of this form.
    """
    b, sources = Builder(), [source for step in form.steps for source in step[1:]]
    noise = _Noise([b.position(TILE) for m in models[:-1] if isinstance(m, Distribution)])
    inputs = {
        COLUMN: iter([b.position(TILE) for _ in range(sources.count(COLUMN))]),
        NUMBER: iter([b.position() for _ in range(sources.count(NUMBER) + 1)]),
    }
    try:
        with np.errstate(all="ignore"):
            tape = b.finish([], _trace(form, models, inputs, noise))
    except UNTRACEABLE:  # it wants more than those
        return None
    kept = [at for at, is_kept in enumerate(form.kept[:-1]) if is_kept]
    return Fused(tape, np.array(noise.is_normal, bool), kept)


def _trace(form: Form, models: Sequence[Any], inputs: dict[str, Any], noise: Any) -> list[Any]:
    """The kept values and the log weight, then for each a check on all that came before it."""
    made: list[Any] = []
    kept, checks, check = [], [], 0.0
    for model, (_, *sources), is_kept in zip(models, form.steps, form.kept, strict=True):
        args = [
            made[s] if type(s) is int else next(inputs[s]) if s in inputs else s for s in sources
        ]
        if not isinstance(model, Distribution):
            value = model.f(*args)
            check = check + (0.0 if model.f.ufunc in _TOTAL else np.sum(value))
        elif model is models[-1]:
            value = model.log_density(x := next(inputs[NUMBER]), *args)
            check = check + validity(model, args) + holds(model.support(*args).contains(x))
        else:
            value = model.draw(noise, (TILE,), *args)
            check = check + validity(model, args)
        made.append(value)
        if is_kept:
            kept.append(np.broadcast_to(value, (TILE,)))
            checks.append(check)
    return kept + checks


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
