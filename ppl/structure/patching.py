"""Lets ordinary Python be traced, by giving a function a `math` and builtins that take models.

Each replacement is the original on plain values.
"""

import builtins
import dis
import functools
import math
import operator
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from ppl.errors import Unsupported
from ppl.model.core import Wrapper
from ppl.model.functions import to_integer
from ppl.model.special import special
from ppl.structure.callables import captured, is_library, names_in


def _traced(values: Any) -> bool:
    return any(isinstance(value, Wrapper) for value in values)


def _either(original: Any, traced: Callable[..., Any]) -> Callable[..., Any]:
    def replacement(*args: Any, **options: Any) -> Any:
        return (traced if _traced(args) else original)(*args, **options)

    return replacement


def fold(join: Callable[[Any, Any], Any], items: list[Any]) -> Any:
    """Join neighbours, then their results, so that the depth is logarithmic."""
    while len(items) > 1:
        joined = [join(a, b) for a, b in zip(items[::2], items[1::2], strict=False)]
        items = joined + items[2 * len(joined) :]
    return items[0]


def _over_items(original: Any, join: Any, each: Callable[[Any], Any]) -> Callable[..., Any]:
    def replacement(*args: Any, **options: Any) -> Any:
        if options or not args:
            return original(*args, **options)
        items = list(args[0] if len(args) == 1 else args)
        return fold(join, list(map(each, items))) if _traced(items) else original(items)

    return replacement


def truth(value: Any) -> Any:
    """Python's `bool`, with no fork."""
    if not isinstance(value, Wrapper):
        return bool(value)
    return value if value.model.kind == "bool" else operator.ne(value, 0)


def _whole(rounding: Any) -> Callable[[Any], Any]:
    def traced(value: Any) -> Any:
        if value.model.kind in ("bool", "int"):
            return value + 0
        result = rounding(value)
        result.model.f, result.model.kind = to_integer(rounding), "int"
        return result

    return traced


class _Conversion(type):
    """Stands for `int`, `float` or `bool` in calls, in `isinstance` and as a dtype."""

    def __call__(cls, *args: Any, **options: Any) -> Any:
        return vars(cls)["convert"](*args, **options)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, vars(cls)["original"])


def _conversion(original: type, traced: Callable[[Any], Any]) -> type:
    members = {"original": original, "convert": _either(original, traced)}
    return _Conversion(original.__name__, (), members | {"dtype": np.dtype(original)})


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


_SAME_NAME = "exp expm1 exp2 log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh hypot"
_MATH: dict[str, Any] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{f"a{n}": getattr(np, f"arc{n}") for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: _whole(getattr(np, name)) for name in ("floor", "ceil", "trunc")},
    "atan2": np.arctan2,
    "log": _log,
    "pow": np.power,
    "fabs": np.abs,
    "isnan": np.isnan,
    "isfinite": np.isfinite,
    "erf": lambda x: special.erf(x),
    "erfc": lambda x: special.erfc(x),
    "lgamma": lambda x: special.gammaln(x),
    "radians": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
}
_REPLACEMENTS: dict[int, Any] = {
    **{id(f := getattr(math, name)): _either(f, traced) for name, traced in _MATH.items()},
    id(min): _over_items(min, np.minimum, lambda item: item),
    id(max): _over_items(max, np.maximum, lambda item: item),
    id(any): _over_items(any, operator.or_, truth),
    id(all): _over_items(all, operator.and_, truth),
    id(round): _either(round, _whole(np.rint)),
    id(float): _conversion(float, lambda value: value * 1.0),
    id(int): _conversion(int, _whole(np.trunc)),
    id(bool): _conversion(bool, truth),
}
_REPLACEMENTS[id(math)] = SimpleNamespace(
    **{name: _REPLACEMENTS.get(id(thing), thing) for name, thing in vars(math).items()}
)


def patched(f: Any, seen: dict[int, Any] | None = None) -> Any:
    """`f`, or a copy of it in which it and the user's functions that it names see replacements."""
    if id(f) in _REPLACEMENTS:
        return _REPLACEMENTS[id(f)]
    seen = {} if seen is None else seen
    if type(f) is MethodType:
        return MethodType(patched(f.__func__, seen), f.__self__)
    if type(f) is functools.partial:
        return functools.partial(patched(f.func, seen), *f.args, **f.keywords)
    if type(f) is not FunctionType or is_library(f.__module__):
        return f
    if _catches(f.__code__):
        return _either(f, _refuse_handler)
    if id(f) not in seen:
        seen[id(f)] = f
        seen[id(f)] = _copy(f, seen)
    return seen[id(f)]


@functools.lru_cache(256)
def _catches(code: CodeType) -> bool:
    """Whether a function has a `try`, whose way depends on errors that no stand-in raises."""
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    return names.count("PUSH_EXC_INFO") > names.count("WITH_EXCEPT_START")


def _refuse_handler(*args: Any, **options: Any) -> NoReturn:
    raise Unsupported("it catches errors")


def _copy(f: FunctionType, seen: dict[int, Any]) -> FunctionType:
    names = names_in(f.__code__)
    if "type" in names:  # `type(x) is int` must keep its meaning
        names -= {"int", "float", "bool"}
    visible = {name: f.__globals__.get(name, vars(builtins).get(name)) for name in names}
    changed = {n: new for n, old in visible.items() if (new := patched(old, seen)) is not old}
    cells = f.__closure__ or ()
    held = captured(f)[len(captured(f)) - len(cells) :]
    closure = tuple(
        cell if (new := patched(old, seen)) is old else CellType(new)
        for cell, old in zip(cells, held, strict=True)
    )
    if not changed and all(map(operator.is_, closure, cells)):
        return f
    copy = FunctionType(f.__code__, f.__globals__ | changed, f.__name__, f.__defaults__, closure)
    copy.__kwdefaults__ = f.__kwdefaults__
    return copy
