"""Turns a function into a graph of models, by calling it on stand-ins for its arguments.

Each Python `if` on such a stand-in is run both ways and becomes a `Fork`.
"""

from __future__ import annotations

import itertools
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from ppl.errors import Unsupported
from ppl.model import operators
from ppl.model.chain import Chain, If, Switch, branch
from ppl.model.compose import Apply, ListModel, make_list, make_tuple
from ppl.model.core import Constant, Model, Wrapper, as_model
from ppl.model.syntax import Syntax
from ppl.model.values import value_key
from ppl.structure.patching import fold, patched, truth
from ppl.structure.tables import Domain

MAX_PATHS = 64  # ways through one function's `if`s
MAX_CASES = 32  # combinations of finite arguments that are traced one by one


class Fork(If[Any]):
    """A Python `if` in a traced function."""


class Cases(Switch[Any]):
    """A traced function, once for each combination of its finite arguments."""

    def __init__(self, args: list[Model[Any]], cases: list[Any], results: list[Model[Any]]) -> None:
        super().__init__(args, results, None)
        self.rows = {value_key(case): row for row, case in enumerate(cases)}

    def pick(self, *values: Any) -> int:
        return self.rows[value_key(values)]


class _Path:
    """One run of a function: the answers to give its `if`s, and what they tested."""

    def __init__(self, answers: tuple[bool, ...]) -> None:
        self.answers = answers
        self.tests: list[Model[Any]] = []
        self.made: list[weakref.ref[Traced]] = []

    def decide(self, test: Model[Any]) -> bool:
        if test.shape or len(self.tests) > MAX_PATHS:
            raise Unsupported("it has too many branches, or tests an array")
        self.tests.append(test)
        return len(self.tests) > len(self.answers) or self.answers[len(self.tests) - 1]


class Traced(Syntax, Wrapper):
    """What a function is given in place of a value."""

    def __init__(self, model: Model[Any], path: _Path) -> None:
        self.model, self._path, self.shape = model, path, model.shape
        path.made.append(weakref.ref(self))

    def _call(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        result = operators.call(function, args, options)
        if any(isinstance(arg, Model) for arg in args):
            return result
        if isinstance(result, list):
            return [Traced(part, self._path) for part in result]
        return Traced(result, self._path) if isinstance(result, Model) else result

    def __bool__(self) -> bool:
        return self._path.decide(truth(self).model)

    def __len__(self) -> int:
        return len(self.model)

    def __iter__(self) -> Iterator[Any]:
        return iter([self[i] for i in range(len(self))])

    def _concrete(self, *args: Any) -> NoReturn:
        raise Unsupported("it needs a plain value, as an index, a key, a text or a C number")

    __hash__ = __str__ = __repr__ = __format__ = __index__ = __float__ = _concrete  # type: ignore[assignment]


class TracedList(list[Any]):
    """A list of stand-ins, which is searched with one fork and not one for each item."""

    def __contains__(self, value: Any) -> bool:
        return bool(self) and bool(fold(operator.or_, [item == value for item in self]))

    def count(self, value: Any) -> Any:
        return sum(item == value for item in self)


def is_container(model: Model[Any]) -> bool:
    """Whether a model only gathers its arguments' values into a tuple or a list."""
    return isinstance(model, Apply) and (model.f is make_tuple or model.f is make_list)


def trace(
    model: Apply[Any] | Chain[Any],
    domains: Mapping[Model[Any], Domain | None],
    source: Callable[[Model[Any]], Model[Any]],
) -> Model[Any]:
    """A model with the same value as `model`, in which its function is not called.

    `source` gives the best-described model that has an argument's value. Raises whatever the
    function raises on stand-ins.
    """
    f = patched(model.f)

    def wrap(arg: Model[Any], known: dict[Model[Any], Any], path: _Path) -> Any:
        if arg in known:
            return known[arg]
        if len(domain := domains[arg] or ()) == 1:
            return domain[0]
        arg = source(arg)
        if not is_container(arg):
            return Traced(arg, path)
        parts = [wrap(part, known, path) for part in arg.args]
        return TracedList(parts) if arg.f is make_list else tuple(parts)  # type: ignore[attr-defined]

    def run(known: dict[Model[Any], Any], path: _Path) -> Model[Any]:
        values = (wrap(arg, known, path) for arg in model.args)
        if isinstance(model, Chain):
            return branch(model, lambda *args: _unwrapped(f(*args), True), values)
        return _unwrapped(f(*values), False)

    finite = list(dict.fromkeys(arg for arg in model.args if len(domains[arg] or ()) > 1))
    cases = list(itertools.islice(itertools.product(*(domains[a] or () for a in finite)), 99))
    if not finite or len(cases) > MAX_CASES:
        return _explore(lambda path: run({}, path))
    results = [
        _explore(lambda path, case=case: run(dict(zip(finite, case, strict=True)), path))  # type: ignore[misc]
        for case in cases
    ]
    return Cases(finite, cases, results)


def _explore(run: Callable[[_Path], Model[Any]]) -> Model[Any]:
    """Run every way through a function, and join the results."""
    runs = itertools.count()

    def below(answers: tuple[bool, ...]) -> Model[Any]:
        if next(runs) == MAX_PATHS:
            raise Unsupported("it has too many branches")
        path = _Path(answers)
        result = run(path)
        if any(traced() is not None for traced in path.made):
            raise Unsupported("it keeps its argument, in an object or an inner function")
        for depth in reversed(range(len(answers), len(path.tests))):
            other = below(answers + (True,) * (depth - len(answers)) + (False,))
            result = Fork(path.tests[depth], result, other)
        return result

    return below(())


def _unwrapped(result: Any, is_model: bool) -> Any:
    """The model for what a traced function returned."""
    if isinstance(result, Wrapper):
        return result.model
    if type(result) is Constant and is_model:
        held = _unwrapped(result.value, False)
        return result if held.fixed else held
    if isinstance(result, Model):
        return result if is_model else Constant(result)
    if isinstance(result, np.ndarray) and result.dtype == object:
        return operators.as_operand(result)
    if type(result) in (tuple, list, TracedList):
        parts = [_unwrapped(part, is_model) for part in result]
        if not all(part.fixed for part in parts):
            return Apply(*parts, make_tuple) if type(result) is tuple else ListModel(parts)
    return result if is_model and result is None else as_model(result)
