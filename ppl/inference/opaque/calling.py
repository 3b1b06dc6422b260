"""The density of a program with calls, which Python makes before the tape runs."""

import math
from typing import Any

import numpy as np

from ppl.compiler.opaque import KINDS, Argument, Call, form_of
from ppl.compiler.program import Program
from ppl.compiler.reading import TYPES
from ppl.errors import ModelError, Restart
from ppl.kernels.continuous.target import Vector
from ppl.kernels.tape import evaluate, outputs, workspace
from ppl.structure.callables import failure

HUGE = 1e150  # an argument past it has overflowed, so an error only rejects its state
MAX_EXPLAINED = 8  # states of undefined density that are examined for an error in the model

_NUMERICAL = (OverflowError, FloatingPointError, np.linalg.LinAlgError)


class Caller:
    """One chain's way to the density. While it is `exploring`, an error only rules a state out."""

    def __init__(self, program: Program) -> None:
        self.program, self.held = program, program.held
        tapes = program.tape, self.held.prior, self.held.arguments
        self.works = [workspace(tape) for tape in tapes]
        self.given = np.empty(self.held.arguments.output_size)
        self.integers = np.zeros(len(program.integers.low))
        self.exploring = True
        self.error: ModelError | None = None  # the latest that was let pass
        self.failed = self.explained = 0

    def set_integers(self, integers: Vector) -> None:
        """Take these as the tape's integer inputs from now on."""
        self.integers[:] = integers
        for work in self.works:
            work[: len(integers)] = integers

    def prior(self, position: Vector) -> float:
        """The sum of the terms that depend on the inputs and need no call."""
        found: float = evaluate(self.held.prior, self.works[1], position)
        return found

    def settled(self, position: Vector) -> float:
        """The log density at a position that holds the results of its calls."""
        lp: float = evaluate(self.program.tape, self.works[0], position)
        return lp if lp < math.inf else self.undefined(position)

    def density(self, position: Vector) -> float:
        """The log density, once the results of the calls are written into `position`."""
        before = self.prior(position)
        if not -math.inf < before < math.inf:
            return before if before < 0 else self.undefined(position)
        given: list[float] = []
        for call in self.held.calls:
            if call.chained or not given:
                outputs(self.held.arguments, self.works[2], position, self.given)
                given = self.given.tolist()
            if not self._make(call, position, given):
                return -math.inf
        return self.settled(position)

    def undefined(self, position: Vector) -> float:
        """Count a state whose density is NaN, and raise the model's error if one is behind it."""
        self.failed += 1
        self.explain(position, self.integers)
        return -math.inf

    def explain(self, position: Vector, integers: Vector) -> None:
        """Examine a state whose density is NaN, unless many have been."""
        if self.explained < MAX_EXPLAINED:
            self.explained += 1
            try:
                self.program.explain(position, integers)
            except ModelError as error:
                self._fail(error)

    def _make(self, call: Call, position: Vector, given: list[float]) -> bool:
        if call.gate is not None and not given[call.gate]:
            position[call.place] = 1  # its branch is inactive, so nothing reads it
            return True
        args = [_typed(arg, given) if type(arg) is Argument else arg for arg in call.args]
        try:
            result = call.model.f(*args)
            if type(result) is not float or call.shape or call.kind != "real":
                _check_form(call, result)
                result = np.ravel(result)
            if result != result if type(result) is float else np.isnan(result).any():
                raise ValueError("the result is NaN")
        except Restart:
            raise
        except Exception as error:  # a user's function may raise anything
            if not call.sure:  # only the object engine can tell whether this call counts
                raise Restart(tracing=False) from error
            numbers = [x for arg in call.args if type(arg) is Argument for x in _run(arg, given)]
            if isinstance(error, _NUMERICAL) or any(abs(x) > HUGE for x in numbers):
                self.failed += 1
            elif self.exploring or (len(self.held.calls) == 1 and self.program.summed is None):
                self._fail(failure(call.model, args, error))
            else:  # other evidence may rule this state out, which the object engine can tell
                raise Restart(tracing=False) from error
            return False
        position[call.place] = result
        return True

    def _fail(self, error: ModelError) -> None:
        if not self.exploring:
            raise error
        self.error = error


def _run(argument: Argument, given: list[float]) -> list[float]:
    return given[argument.start : argument.start + math.prod(argument.shape)]


def _typed(argument: Argument, given: list[float]) -> Any:
    """An argument in the type that its model's values have."""
    start, shape, kind, container = argument
    if kind == "real" and not shape:
        return given[start]
    array: Any = np.array(_run(argument, given)).astype(TYPES.get(kind, float)).reshape(shape)
    if container is None:
        return array if shape else array.item()
    return container(array if len(shape) > 1 else array.tolist())


def _check_form(call: Call, result: Any) -> None:
    """A result that is unlike the first few sends the run to the object engine."""
    shape, kind = form_of(result) or (None, "real")
    if shape != call.shape or KINDS.index(kind) > KINDS.index(call.kind):
        raise Restart(tracing=False)
