"""A stage that recurs, traced once onto a tape from its distributions' own methods."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.tape import Builder, Expr
from ppl.errors import Unsupported
from ppl.inference.particles.straight import COLUMN, NUMBER, Form
from ppl.inference.particles.world import Floats
from ppl.kernels.particles.lines import TILE, run_tiles
from ppl.model.distribution import Distribution
from ppl.model.supports import REAL


class Fused(NamedTuple):
    """A form's tape, in the pieces that reach a kernel fastest."""

    tape: tuple[NDArray[np.int32], Floats, NDArray[np.intp]]
    is_normal: NDArray[np.bool_]
    kept: list[int]  # the steps whose values come out
    takes_column: list[bool]  # for each of a line's given models

    def run(
        self, rng: np.random.Generator, size: int, columns: list[Floats], numbers: list[float]
    ) -> tuple[Floats, Floats, int]:
        """The kept values, the log weights, and how many of those rows are sound, in that order."""
        values, gain = np.empty((len(self.kept), size)), np.empty(size)
        given = columns[0][None] if len(columns) == 1 else np.array(columns).reshape(-1, size)
        key, shared = rng.bit_generator.random_raw() >> 1, np.array(numbers, float)
        sound = run_tiles(*self.tape, key, self.is_normal, given, shared, values, gain)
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


def fuse(form: Form) -> Fused | None:
    """None unless all the steps can be traced, and each draw takes one normal or uniform number."""
    b, sources = Builder(), [source for step in form for source in step[2:]]
    noise = _Noise([b.position(TILE) for step in form[:-1] if isinstance(step[0], type)])
    inputs = {
        COLUMN: iter([b.position(TILE) for _ in range(sources.count(COLUMN))]),
        NUMBER: iter([b.position() for _ in range(sources.count(NUMBER) + 1)]),
    }
    try:
        with np.errstate(all="ignore"):
            tape = b.finish([], _trace(form, inputs, noise))
    except (Unsupported, AttributeError, IndexError, TypeError):  # it wants more than those
        return None
    kept = [at for at, step in enumerate(form[:-1]) if step[1]]
    pieces = tape.code, tape.constants, np.array(tape[2:], np.intp)
    return Fused(
        pieces, np.array(noise.is_normal, bool), kept, [s == COLUMN for s in sources if s in inputs]
    )


def _trace(form: Form, inputs: dict[str, Any], noise: Any) -> list[Any]:
    """The kept values and the log weight, then for each a check on all that came before it."""
    made: list[Any] = []
    kept, checks, check = [], [], 0.0
    for at, (maker, is_kept, *sources) in enumerate(form, 1):
        args = [
            made[s] if type(s) is int else next(inputs[s]) if s in inputs else s for s in sources
        ]
        if not isinstance(maker, type):
            value = maker(*args)
            check = check + np.sum(value)
        else:
            family: Distribution[Any] = object.__new__(maker)
            check = check + _validity(family, args)
            if at < len(form):
                value = family.draw(noise, (TILE,), *args)
            else:
                value = family.log_density(x := next(inputs[NUMBER]), *args)
                check = check + np.sum(value) + _holds(family.support(*args).contains(x))
        made.append(value)
        if is_kept or at == len(form):
            kept.append(np.broadcast_to(value, (TILE,)))
            checks.append(check)
    return kept + checks


def _validity(family: Distribution[Any], params: list[Any]) -> Any:
    pairs = zip(family.parameters, params, strict=True)
    parts = (np.sum(p) if rule is REAL else _holds(rule.test(p)) for (_, rule), p in pairs)
    return sum(parts, _holds(family.consistent(*params)[0]))


def _holds(test: Any) -> Any:
    """Finite if a test is true throughout."""
    return np.where(np.sum(test) < np.size(test), np.nan, 0.0)
