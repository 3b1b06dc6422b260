"""Turns a function into a graph of models, by calling it on stand-ins for its arguments.

Each Python `if` on such a stand-in is run both ways and becomes a `Fork`.
"""

import itertools
import math
import operator
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from ppl.errors import Unsupported
from ppl.model import operators
from ppl.model.chain import Chain, If, Scoped, Switch, branch
from ppl.model.compose import Apply, ListModel, make_list, make_tuple
from ppl.model.core import Constant, Model, Wrapper, as_model
from ppl.model.functions import Elementwise
from ppl.model.operators import Op
from ppl.model.program import become
from ppl.model.syntax import Syntax, index
from ppl.model.universe import serials
from ppl.model.values import kind_of, value_key
from ppl.structure.libraries import Cells, stacked
from ppl.structure.merging import Merger
from ppl.structure.patching import Patcher
from ppl.structure.replacements import fold, truth
from ppl.structure.sums import is_numpy
from ppl.structure.tables import Domain

MAX_PATHS = 64  # ways through one function's `if`s
MAX_INNER = 200  # inner functions traced along with one function
MAX_CASES = 32  # combinations of finite arguments that are traced one by one

_ON_BOOLEANS = {np.add: np.bitwise_or, np.multiply: np.bitwise_and}  # as NumPy has them
_IN_PLACE = "add sub mul truediv floordiv mod pow matmul and or xor"


class Fork(If[Any]):
    """A Python `if` in a traced function."""


class Cases(Switch[Any]):
    """A traced function, once for each combination of its finite arguments."""

    def __init__(self, args: list[Model[Any]], cases: list[Any], results: list[Model[Any]]) -> None:
        super().__init__(args, results, None)
        self.rows = {value_key(case): row for row, case in enumerate(cases)}

    def pick(self, *values: Any) -> int:
        return self.rows[value_key(values)]


class _Memory:
    """What an array shares with its views."""

    is_changed = False

    def change(self) -> None:
        self.is_changed = True


class Traced(Syntax, Wrapper):
    """What a function is given in place of a value. It `is_numpy` if one of its `sources` is."""

    def __init__(self, model: Model[Any], tracer: Tracer, sources: Iterable[Any] = ()) -> None:
        self._model, self._tracer, self.shape = model, tracer, model.shape
        self._memory = _Memory()
        self.is_numpy: bool = bool(model.shape) or any(map(is_numpy, sources))
        tracer.made.append(weakref.ref(self))

    @property
    def model(self) -> Model[Any]:  # type: ignore[override]
        if self._memory.is_changed:
            raise Unsupported("it changes an array in place, and reads it by another name")
        return self._model

    @property
    def ndim(self) -> Any:
        return self._call(np.ndim, (self,), {})

    @property
    def size(self) -> Any:
        return self._call(np.size, (self,), {})

    def copy(self) -> Traced:
        return self.like([self])

    def like(self, sources: Iterable[Any]) -> Traced:
        """Another stand-in for this value, as if it came from `sources`."""
        return Traced(self.model, self._tracer, sources)

    def _call(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if function in _ON_BOOLEANS and _are_numpy_booleans(args):
            if function is np.add and not any(getattr(arg, "shape", None) for arg in args):
                raise Unsupported("it adds NumPy's Booleans, which do not count as Python's do")
            function = _ON_BOOLEANS[function]
        result = operators.call(function, tuple(map(_without_cells, args)), options)
        if any(isinstance(arg, Model) for arg in args):
            return result
        if isinstance(result, list):
            return [Traced(part, self._tracer, args) for part in result]
        if not isinstance(result, Model):
            return result
        traced = Traced(result, self._tracer, () if isinstance(function, Elementwise) else args)
        if result.shape and args[0] is self and _gives_view(function, args[-1]):
            traced._memory = self._memory
        return traced

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        return _from_numpy(super().__array_ufunc__(ufunc, method, *args, **options))

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return _from_numpy(super().__array_function__(function, types, args, options))

    def _become(self, result: Any) -> Any:
        """What `+=` and its like give. An array changes in place, and its views go out of date."""
        if not self.shape or not isinstance(result, Traced):
            return result
        if (merger := self._tracer.merger) and merger.defer(self._memory.change):
            return result  # the other side of the `if` has yet to see the old entries
        self._memory.change()
        self._model, self._memory = result.model, _Memory()
        return self

    def __setitem__(self, mask: Any, value: Any) -> None:
        is_mask = isinstance(mask, Traced) and (mask.model.kind, mask.shape) == ("bool", self.shape)
        fits = is_mask and self.model.kind == "real" and np.ndim(value) == 0
        if not fits or self._become(self._call(np.where, (mask, value, self), {})) is not self:
            raise Unsupported("it assigns to entries of an array that is not from `np.zeros`")

    def __bool__(self) -> bool:
        return self._tracer.decide(truth(self).model)

    def __len__(self) -> int:
        return len(self.model)

    def __iter__(self) -> Iterator[Any]:
        return iter([self[i] for i in range(len(self))])

    def _concrete(self, *args: Any) -> NoReturn:
        raise Unsupported("it needs a plain value, as an index, a key, a text or a C number")

    __hash__ = __str__ = __repr__ = __format__ = __index__ = __float__ = _concrete


def _in_place(operation: Callable[[Any, Any], Any]) -> Callable[[Traced, Any], Any]:
    return lambda self, other: self._become(operation(self, other))


for _name in _IN_PLACE.split():
    setattr(Traced, f"__i{_name}__", _in_place(getattr(operator, f"__{_name}__")))


def _from_numpy(result: Any) -> Any:
    if isinstance(result, Traced):
        result.is_numpy = True
    return result


def _are_numpy_booleans(args: tuple[Any, ...]) -> bool:
    kinds = {arg.model.kind if isinstance(arg, Traced) else kind_of(arg) for arg in args}
    return kinds == {"bool"} and any(map(is_numpy, args))


def _gives_view(function: Any, key: Any) -> bool:
    if function is not index:
        return function in (np.reshape, np.ravel, np.transpose, np.squeeze)
    parts = key if type(key) is tuple else [key]
    return not any(isinstance(part, list) or getattr(part, "shape", None) for part in parts)


def _without_cells(arg: Any) -> Any:
    return stacked(arg) if isinstance(arg, np.ndarray) else arg


class TracedList(list[Any]):
    """A list of stand-ins, which is searched with one fork and not one for each item."""

    def __contains__(self, value: Any) -> bool:
        return bool(self) and bool(fold(operator.or_, [item == value for item in self]))

    def count(self, value: Any) -> Any:
        return sum(item == value for item in self)


def is_container(model: Model[Any]) -> bool:
    """Whether a model only gathers its arguments' values into a tuple or a list."""
    return isinstance(model, Apply) and (model.f is make_tuple or model.f is make_list)


class Resolved(Scoped[Any]):
    """What an inner Apply or Chain becomes once traced: its stand-in, then its old arguments."""


class Tracer:
    """Traces one model, with the functions inside it that close over its arguments.

    `domain` gives a model's values if they are known to be finite. `source` gives the
    best-described model that has a model's value. A `thorough` one gives `Patcher` a merger.
    """

    def __init__(
        self,
        domain: Callable[[Model[Any]], Domain | None],
        source: Callable[[Model[Any]], Model[Any]],
        thorough: bool,
    ) -> None:
        self.domain, self.source = domain, source
        self.merger = Merger(self._fork) if thorough else None
        self.patch = Patcher(self.merger)
        self.made: list[weakref.ref[Traced]] = []
        self.answers: tuple[bool, ...] = ()  # for the `if`s of this run; later ones get True
        self.tests: list[Model[Any]] = []

    def trace(self, model: Apply[Any] | Chain[Any]) -> Model[Any]:
        """A model with the same value as `model`, in which its function is not called.

        Raises whatever the function raises on stand-ins.
        """
        began = next(serials)
        stand_in = self._function(model)
        pending, budget = deque([stand_in]), MAX_INNER
        seen: set[Model[Any]] = set()
        while any(traced() is not None for traced in self.made):
            self.made = [traced for traced in self.made if traced() is not None]
            inner = _next_function(pending, seen, began)
            if inner is None or (budget := budget - 1) < 0:
                raise Unsupported("it keeps its argument, in an object or an inner function")
            args = (self._function(inner), *inner.args)
            become(inner, Resolved, args)
            pending.extend(args)
        return stand_in

    def decide(self, test: Model[Any]) -> bool:
        """Which way this run takes an `if`."""
        if test.shape or len(self.tests) > MAX_PATHS:
            raise Unsupported("it has too many branches, or tests an array")
        self.tests.append(self.merger.guarded(Traced(test, self)).model if self.merger else test)
        return len(self.tests) > len(self.answers) or self.answers[len(self.tests) - 1]

    def _fork(self, test: Traced, then: Any, otherwise: Any) -> Traced:
        fork = Fork(test.model, unwrapped(then, False), unwrapped(otherwise, False))
        return Traced(fork, self, (then, otherwise))

    def _function(self, model: Apply[Any] | Chain[Any]) -> Model[Any]:
        finite = list(dict.fromkeys(a for a in model.args if len(self.domain(a) or ()) > 1))
        domains = [self.domain(arg) or () for arg in finite]
        f = self.patch.called(model.f)
        if not finite or math.prod(map(len, domains)) > MAX_CASES:
            return self._paths(model, f, {}, (), itertools.count())
        cases = list(itertools.product(*domains))
        known = [dict(zip(finite, case, strict=True)) for case in cases]
        return Cases(
            finite, cases, [self._paths(model, f, k, (), itertools.count()) for k in known]
        )

    def _paths(
        self,
        model: Model[Any],
        f: Callable[..., Any],
        known: dict[Model[Any], Any],
        answers: tuple[bool, ...],
        runs: Iterator[int],
    ) -> Model[Any]:
        """Run every way through `f` that begins with `answers`, and join the results."""
        if next(runs) == MAX_PATHS:
            raise Unsupported("it has too many branches")
        self.answers, self.tests = answers, []
        tests, values = self.tests, (self._wrap(arg, known) for arg in model.args)
        if isinstance(model, Chain):
            result = branch(model, lambda *args: unwrapped(f(*args), True), values)
        else:
            result = unwrapped(f(*values), False)
        for depth in reversed(range(len(answers), len(tests))):
            turn = answers + (True,) * (depth - len(answers)) + (False,)
            result = Fork(tests[depth], result, self._paths(model, f, known, turn, runs))
        return result

    def _wrap(self, arg: Model[Any], known: dict[Model[Any], Any]) -> Any:
        if arg in known:
            return known[arg]
        if len(domain := self.domain(arg) or ()) == 1:
            return domain[0]
        arg = self.source(arg)
        if not is_container(arg):
            return Traced(arg, self)
        parts = [self._wrap(part, known) for part in arg.args]
        return TracedList(parts) if arg.f is make_list else tuple(parts)  # type: ignore[attr-defined]


def _next_function(
    pending: deque[Model[Any]], seen: set[Model[Any]], began: int
) -> Apply[Any] | Chain[Any] | None:
    """The next model made since `began` that calls a user's function."""
    while pending:
        model = pending.popleft()
        if model.serial > began and model not in seen:
            seen.add(model)
            is_plain = isinstance(model, Op | Switch) or is_container(model)
            if isinstance(model, Apply | Chain) and not is_plain:
                return model
            pending.extend(model.links())
    return None


def unwrapped(result: Any, is_model: bool) -> Any:
    """The model for what a traced function returned."""
    if isinstance(result, Wrapper):
        return result.model
    if type(result) is Constant and is_model:
        held = unwrapped(result.value, False)
        return result if held.fixed else held
    if isinstance(result, Model):
        return result if is_model else Constant(result)
    if isinstance(result, Cells):
        return as_model(stacked(result))
    if isinstance(result, np.ndarray) and result.dtype == object:
        return operators.as_operand(result)
    if type(result) in (tuple, list, TracedList):
        parts = [unwrapped(part, is_model) for part in result]
        if not all(part.fixed for part in parts):
            return Apply(*parts, make_tuple) if type(result) is tuple else ListModel(parts)
    return result if is_model and result is None else as_model(result)
