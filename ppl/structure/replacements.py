"""What a traced function calls in place of `math`, builtins and other functions of plain numbers.

Each replacement is the original on plain values.
"""

import math
import operator
import statistics
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ppl.model.core import Wrapper
from ppl.model.special import special
from ppl.structure.sums import exact_total, python_sum

_KINDS = {float: ("real",), int: ("int", "bool"), bool: ("bool",)}


def any_traced(values: Iterable[Any]) -> bool:
    """Whether some of the values are stand-ins."""
    return any(isinstance(value, Wrapper) for value in values)


def either(original: Any, traced: Callable[..., Any]) -> Callable[..., Any]:
    """A function that is `traced` if an argument is a stand-in, and otherwise `original`."""

    def replacement(*args: Any, **options: Any) -> Any:
        if any_traced((*args, *options.values())):
            return _python_number(traced(*args, **options))
        return original(*args, **options)

    return replacement


def _python_number(value: Any, sources: Iterable[Any] = ()) -> Any:
    """A stand-in that NumPy made, for a result that is NumPy's only if one of its `sources` is."""
    return value.like(sources) if any_traced([value]) else value


def fold(join: Callable[[Any, Any], Any], items: list[Any]) -> Any:
    """Join neighbours, then their results, so that the depth is logarithmic."""
    while len(items) > 1:
        joined = [join(a, b) for a, b in zip(items[::2], items[1::2], strict=False)]
        items = joined + items[2 * len(joined) :]
    return items[0]


def truth(value: Any) -> Any:
    """Python's `bool`, with no fork."""
    if not isinstance(value, Wrapper):
        return bool(value)
    return value if value.model.kind == "bool" else operator.ne(value, 0)


def _over_items(original: Any, traced: Callable[[list[Any]], Any]) -> Callable[..., Any]:
    def replacement(*args: Any, **options: Any) -> Any:
        if options.keys() - {"default"} or not args:
            return original(*args, **options)
        items = list(args[0] if len(args) == 1 else args)
        if not any_traced(items):
            return original(items, **options)
        return _python_number(traced(items), items if original in (min, max) else ())

    return replacement


def _until(settles: bool, join: Callable[[Any, Any], Any]) -> Callable[[Iterable[Any]], Any]:
    """`any` or `all`, which looks no further than a plain item that `settles` it."""

    def replacement(items: Iterable[Any], /) -> Any:
        tests: list[Any] = []
        for test in map(truth, items):
            if test is settles:
                return _python_number(fold(join, [*tests, test]))
            tests += [test] * isinstance(test, Wrapper)
        return _python_number(fold(join, tests)) if tests else not settles

    return replacement


class _Conversion(type):
    """Stands for `int`, `float` or `bool` in calls, in `isinstance` and as a dtype."""

    def __call__(cls, *args: Any, **options: Any) -> Any:
        return vars(cls)["convert"](*args, **options)

    def __instancecheck__(cls, value: Any) -> bool:
        original = vars(cls)["original"]
        if isinstance(value, Wrapper):
            return value.model.shape == () and value.model.kind in _KINDS[original]
        return isinstance(value, original)


def _conversion(original: type, traced: Callable[[Any], Any]) -> type:
    members = {"original": original, "convert": either(original, traced)}
    return _Conversion(original.__name__, (), members | {"dtype": np.dtype(original)})


def _log(x: Any, base: Any = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _gamma(x: Any) -> Any:
    return np.exp(special.gammaln(x)) * np.where((x < 0) & (np.floor(x) % 2 == 1), -1.0, 1.0)


def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    return abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)


def _dist(p: Iterable[Any], q: Iterable[Any]) -> Any:
    return _SQRT(sum((a - b) ** 2 for a, b in zip(p, q, strict=True)))


def _total(items: list[Any]) -> Any:
    total = exact_total(items)
    return fold(operator.add, items) if total is None else total


def _mean(items: list[Any]) -> Any:
    return _total(items) / len(items)


_SQRT = either(math.sqrt, np.sqrt)
_SAME_NAME = "exp expm1 exp2 log2 log10 log1p sqrt cbrt sin cos tan sinh cosh tanh fmax fmin"
_MATH: dict[str, Any] = {
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{f"a{n}": getattr(np, f"arc{n}") for n in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "atan2": np.arctan2,
    "log": _log,
    "hypot": lambda *sides: abs(fold(np.hypot, list(sides))),
    "fma": lambda x, y, z: x * y + z,
    "fmod": lambda x, y: np.sign(x) * (abs(x) % abs(y)),
    "ldexp": lambda x, power: x * 2.0**power,
    "pow": np.power,
    "fabs": np.abs,
    "copysign": lambda x, y: abs(x) * np.where(y < 0, -1.0, 1.0),
    "signbit": lambda x: x < 0,
    "isnan": np.isnan,
    "isfinite": np.isfinite,
    "isinf": lambda x: abs(x) == math.inf,
    "isclose": _isclose,
    "erf": lambda x: special.erf(x),
    "erfc": lambda x: special.erfc(x),
    "gamma": _gamma,
    "lgamma": lambda x: special.gammaln(x),
    "radians": lambda x: x * (math.pi / 180),
    "degrees": lambda x: x * (180 / math.pi),
}

# By the identity of the original.
REPLACEMENTS: dict[int, Any] = {
    **{id(f): either(f, _MATH[name]) for name, f in vars(math).items() if name in _MATH},
    id(sum): python_sum,
    id(math.dist): _dist,
    id(math.fsum): _over_items(math.fsum, _total),
    id(statistics.mean): _over_items(statistics.mean, _mean),
    id(statistics.fmean): _over_items(statistics.fmean, _mean),
    id(min): _over_items(min, lambda items: fold(np.minimum, items)),
    id(max): _over_items(max, lambda items: fold(np.maximum, items)),
    id(any): _until(True, operator.or_),
    id(all): _until(False, operator.and_),
    id(float): _conversion(float, lambda value: value * 1.0),
    id(int): _conversion(int, math.trunc),
    id(bool): _conversion(bool, truth),
}
