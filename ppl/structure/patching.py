"""Lets ordinary Python be traced, by copying a function so that it sees `replacements`."""

import builtins
import dis
import functools
import inspect
import itertools
import math
import operator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, NoReturn

from ppl.errors import Unsupported
from ppl.structure import libraries
from ppl.structure.callables import captured, is_library, names_in
from ppl.structure.merging import Merger
from ppl.structure.replacements import REPLACEMENTS, either
from ppl.structure.rewriting import MERGER, PATCH, rewritten


class Rebound(NamedTuple):
    """A function that takes, after its own arguments, the values at some `places` of `captured`."""

    f: Any
    places: tuple[int, ...]

    def __call__(self, *values: Any) -> Any:
        f, count = self.f, len(values) - len(self.places)
        given = dict(zip(self.places, values[count:], strict=True))
        places = itertools.count()
        defaults = tuple(given.get(next(places), old) for old in f.__defaults__ or ())
        options = {k: given.get(next(places), old) for k, old in (f.__kwdefaults__ or {}).items()}
        cells = zip(f.__closure__ or (), places, strict=False)
        closure = tuple(CellType(given[at]) if at in given else cell for cell, at in cells)
        copy = FunctionType(f.__code__, f.__globals__, f.__name__, defaults, closure)
        copy.__kwdefaults__ = options
        return copy(*values[:count])


class Patcher:
    """Called on a function, gives a copy in which it and the functions that it names are patched.

    With a `merger` it goes further, at more cost: it rewrites the function, and replaces more of
    NumPy and SciPy.
    """

    def __init__(self, merger: Merger | None = None) -> None:
        self._merger = merger
        self._copies: dict[FunctionType, Any] = {}

    def __call__(self, thing: Any) -> Any:
        if id(thing) in REPLACEMENTS:
            return REPLACEMENTS[id(thing)]
        if thing is math or (self._merger and isinstance(thing, ModuleType)):
            return _View(thing, self)
        if self._merger and (found := libraries.replacement(thing)) is not None:
            return found
        if type(thing) is MethodType:
            return self._method(thing.__func__, thing.__self__)
        if type(thing) is functools.partial:
            return functools.partial(self(thing.func), *thing.args, **thing.keywords)
        if type(thing) is Rebound:
            return thing._replace(
                f=_refuse_handler if _catches(thing.f.__code__) else self(thing.f)
            )
        if type(thing) is not FunctionType or is_library(thing.__module__):
            return thing
        if _catches(thing.__code__):
            is_sent_values = inspect.isgeneratorfunction(thing)
            return _refuse_handler if is_sent_values else either(thing, _refuse_handler)
        if thing.__globals__.get(MERGER, False) is self._merger:  # it was made by a copy
            return thing
        if thing not in self._copies:
            self._copies[thing] = thing  # for a function that names itself
            self._copies[thing] = self._copy(thing)
        return self._copies[thing]

    def called(self, thing: Any) -> Any:
        """What to call in place of a function, a method or a callable object."""
        if (new := self(thing)) is not thing or is_library(type(thing).__module__):
            return new
        return self._method(type(thing).__call__, thing) if callable(thing) else thing

    def _method(self, function: Any, owner: Any) -> Any:
        if self._merger and (found := libraries.replacement(owner)) is not None:
            return getattr(found, function.__name__)
        return MethodType(self(function), owner)

    def _copy(self, f: FunctionType) -> FunctionType:
        names = names_in(f.__code__)
        if "type" in names:  # `type(x) is int` must keep its meaning
            names -= {"int", "float", "bool"}
        visible = {name: f.__globals__.get(name, vars(builtins).get(name)) for name in names}
        changed = {name: new for name, old in visible.items() if (new := self(old)) is not old}
        cells = f.__closure__ or ()
        held = captured(f)[len(captured(f)) - len(cells) :]
        closure = tuple(
            cell if (new := self(old)) is old else CellType(new)
            for cell, old in zip(cells, held, strict=True)
        )
        code = f.__code__
        if self._merger:
            code = rewritten(code)
            changed |= {MERGER: self._merger, PATCH: self.called}
        if not changed and all(map(operator.is_, closure, cells, strict=True)):
            return f
        copy = FunctionType(code, f.__globals__ | changed, f.__name__, f.__defaults__, closure)
        copy.__kwdefaults__ = f.__kwdefaults__
        return copy


class _View:
    """A module whose attributes come patched."""

    def __init__(self, module: ModuleType, patch: Patcher) -> None:
        self.__module, self.__patch = module, patch

    def __getattr__(self, name: str) -> Any:
        return self.__patch(getattr(self.__module, name))


@functools.lru_cache(256)
def _catches(code: CodeType) -> bool:
    """Whether a function catches errors, which no stand-in raises."""
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    withs = 0 if "suppress" in code.co_names else names.count("WITH_EXCEPT_START")
    return names.count("PUSH_EXC_INFO") > withs


def _refuse_handler(*args: Any, **options: Any) -> NoReturn:
    raise Unsupported("it catches errors")
