"""Copies of programs in which `Normal(0, 1)` and its like make a law, and no model."""

import math
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ppl.model import operators
from ppl.model.chain import Dist
from ppl.model.core import Model, Wrapper
from ppl.model.discrete import Select
from ppl.model.syntax import Syntax
from ppl.model.universe import scope
from ppl.model.values import SCALARS
from ppl.objects.formulas import formulas_of
from ppl.objects.laws import NUMBERS, Law, Table, law_of
from ppl.structure.callables import names_in

SEEN = object()  # what observing a draft returns
_SELECT: Select = object.__new__(Select)  # tells the family of a table, and is in no universe


class Notes(list[Any]):
    """The evidence of a stretch of a program: handles, and drafts paired with their data."""


class Draft(Syntax, Wrapper):
    """A distribution of plain numbers. Any use but a draw or an observation makes its `model`."""

    def __init__(self, law: Law, cls: Any, args: tuple[Any, ...], results: Any = None) -> None:
        self.law, self._cls, self._args = law, cls, args
        self.outcomes = results  # of a `Dist`, whose law is that of an index into them

    @cached_property
    def model(self) -> Model[Any]:  # type: ignore[override]
        """The distribution itself."""
        return self._cls(*self._args)  # type: ignore[no-any-return]

    def condition(self, value: Any) -> Any:
        """As `Model.condition`."""
        notes = scope.get().branch
        is_number = isinstance(value, int | float) and value == value
        if type(notes) is not Notes or not is_number or self.outcomes or "model" in vars(self):
            return self.model.condition(value)
        notes.append((self, float(value) if isinstance(value, float) else value))
        return SEEN

    def _call(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Model[Any]:
        args = tuple([arg.model if type(arg) is Draft else arg for arg in args])
        return operators.call(function, args, options)  # type: ignore[no-any-return]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "law":
            raise AttributeError(name)
        return getattr(self.model, name)

    __hash__ = object.__hash__


class _Drafter:
    """Stands for a family. Its first model shows whether the arguments are its parameters."""

    def __init__(self, cls: Any) -> None:
        self.cls, self.count = cls, len(cls.parameters)
        self.first: Model[Any] | None = None

    def __call__(self, *args: Any, **options: Any) -> Any:
        if options or len(args) != self.count:
            return self.cls(*args, **options)
        if not NUMBERS.issuperset(map(type, args)):
            if not all(isinstance(arg, int | float) for arg in args):
                return self.cls(*args)
            args = tuple(map(float, args))
        if self.first is None:
            self.first = first = self.cls(*args)
            if [arg.value for arg in first.args] != list(args):
                self.count = -1
                return first
        return Draft(law_of(self.first, args), self.cls, args)


def _select(*args: Any, **options: Any) -> Any:
    table = _table(args[0]) if len(args) == 1 and not options else None
    return Draft(table, Select, table.values) if table else Select(*args, **options)


def _dist(*clauses: Any, **options: Any) -> Any:
    if clauses and not options and all(type(c) is tuple and len(c) == 2 for c in clauses):
        weights, results = zip(*clauses, strict=True)
        if SCALARS.issuperset(map(type, results)) and (table := _table(weights)):
            return Draft(table, Dist, clauses, results)
    return Dist(*clauses, **options)


def _table(weights: Any) -> Table | None:
    if type(weights) not in (list, tuple) or not NUMBERS.issuperset(map(type, weights)):
        return None
    if not 0 < (total := sum(weights)) < math.inf or min(weights) < 0:
        return None
    return Table(_SELECT, (list(weights),), {at: w / total for at, w in enumerate(weights)})


class _Module:
    def __init__(self, module: ModuleType, drafts: Drafts) -> None:
        self._module, self._drafts = module, drafts

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = found = self._drafts.stand_in(getattr(self._module, name))
        return found


class Drafts:
    """Makes the copies. What it has made is left behind when it is pickled."""

    def __init__(self) -> None:
        self._globals: dict[tuple[CodeType, int], dict[str, Any]] = {}

    def copy_of(self, f: Any) -> Any:
        """A function whose global names for families, and for this package, give drafts."""
        if type(f) is not FunctionType:
            return f
        if (names := self._globals.get(key := (f.__code__, id(f.__globals__)))) is None:
            names = self._globals[key] = dict(f.__globals__)
            names |= {n: self.stand_in(names[n]) for n in names_in(f.__code__) if n in names}
        return FunctionType(
            f.__code__, names, None, f.__defaults__, f.__closure__, f.__kwdefaults__
        )

    def stand_in(self, thing: Any) -> Any:
        """What a copy sees in place of a global."""
        if isinstance(thing, ModuleType) and thing.__name__ == "ppl":
            return _Module(thing, self)
        if thing is Select or thing is Dist:
            return _select if thing is Select else _dist
        return _Drafter(thing) if isinstance(thing, type) and formulas_of(thing) else thing

    def __reduce__(self) -> tuple[Any, ...]:
        return Drafts, ()
