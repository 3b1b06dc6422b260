"""Looking at users' functions: which are the same, and which are not functions of their input."""

import dis
import random
import re
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from types import CodeType, FunctionType, GeneratorType, MethodType
from typing import Any

import numpy as np

from ppl.errors import BadValue, LimitExceeded, ModelError
from ppl.model.core import Model
from ppl.model.values import SCALARS, show, value_key

_UNSEEN = re.compile("^MATCH_|^IS_OP$|_NONE$")  # the names of instructions
_LIBRARIES = sys.stdlib_module_names - {"__main__", "test"} | {
    *("ppl", "ppl_widgets", "numpy", "scipy", "pandas", "numba", "matplotlib", "IPython")
}
REPEATS, MANY_REPEATS = 4, 1_000
_GENERATORS = frozenset({"default_rng", "RandomState", "Random", "SystemRandom", "secrets"})
_ITERATORS = (zip, map, filter, enumerate, reversed, GeneratorType)
_FAILED = object()


def is_library(module: str | None) -> bool:
    """Whether a module is Python's or a known library's, and so holds none of the user's models."""
    return (module or "").partition(".")[0] in _LIBRARIES


@lru_cache(maxsize=256)
def tests_unseen(code: CodeType) -> bool:
    """Whether code has a `match`, a call of `type`, or an `is`, which no stand-in can follow."""
    steps = {step.opname for step in dis.get_instructions(code)}
    if "type" in code.co_names or any(map(_UNSEEN.search, steps)):
        return True
    return any(tests_unseen(inner) for inner in code.co_consts if isinstance(inner, CodeType))


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> frozenset[str]:
    """The globals and attributes that a function mentions, also in the functions inside it."""
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*inner)


def captured(f: FunctionType) -> list[Any]:
    """The values of a function's closure and defaults."""
    values = [*(f.__defaults__ or ()), *(f.__kwdefaults__ or {}).values()]
    for cell in f.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # the variable is not assigned yet
            values.append(None)
    return values


def function_key(f: Any) -> Any:
    """A key shared by functions that must agree, such as the lambdas made in one loop.

    It holds identities, so it is good only while `f` is alive.
    """
    if type(f) is FunctionType:
        if not (f.__closure__ or f.__defaults__ or f.__kwdefaults__):
            return id(f.__code__), id(f.__globals__)
        held = [(type(v), v) if type(v) in SCALARS else id(v) for v in captured(f)]
        return id(f.__code__), id(f.__globals__), *held
    if type(f) is MethodType:
        return function_key(f.__func__), id(f.__self__)
    is_known = f.__hash__ is not None and is_library(type(f).__module__)
    return f if is_known else id(f)  # the user's objects may be equal, and yet act differently


def code_of(f: Any) -> Hashable:
    """What all the closures of one function have in common."""
    code = getattr(f, "__code__", None)
    return code if isinstance(code, CodeType) else id(f)


def failure(owner: Model[Any], values: Sequence[Any], error: Exception) -> ModelError:
    """The error to raise when a function of `owner`, or of its evidence, raised `error`."""
    if isinstance(error, ModelError):
        return error
    if isinstance(error, MemoryError):
        return LimitExceeded(
            f"{owner.label} needs more memory than there is ({error}). Make it smaller."
        )
    if isinstance(error, RecursionError):
        return LimitExceeded(
            f"A function on {owner.label} calls itself without end. `If` builds both of its "
            "branches at once, so put a recursive call inside `Chain(test, lambda value: ...)`."
        )
    wrapped = BadValue(
        f"A function on {owner.label} failed for {', '.join(map(show, values)) or 'no arguments'}: "
        f"{type(error).__name__}: {error}. Mend the function, or rule that case out."
    )
    wrapped.__cause__ = error
    return wrapped


def agree(a: Any, b: Any) -> bool:
    """Whether two results could have come from one computation, allowing for rounding."""
    if a is b or (type(a) is type(b) is float and a == b):
        return True
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(agree, a, b, strict=True))
    if type(a) is dict and type(b) is dict:
        return agree([*a.values()], [*b.values()])
    if isinstance(a, Model) and isinstance(b, Model):
        return _are_alike(a, b)
    numbers = (int, float, np.number, np.bool_, np.ndarray, list, tuple)
    if isinstance(a, numbers) and isinstance(b, numbers):
        a, b = np.asarray(a), np.asarray(b)
        if a.shape == b.shape and {a.dtype.kind, b.dtype.kind} <= set("biuf"):
            return bool((a == b).all() or np.allclose(a, b, 1e-7, 1e-12, equal_nan=True))
        return bool(a.shape == b.shape)
    return type(a) is type(b) and (type(a) not in SCALARS or bool(a == b))


def _are_alike(first: Model[Any], second: Model[Any]) -> bool:
    """Whether two models are built in one way, from the same constants."""
    pending, seen = [(first, second)], set()
    while pending:
        a, b = pending.pop()
        if a is b or (id(a), id(b)) in seen:
            continue
        seen.add((id(a), id(b)))
        if a.fixed and not a.args and b.fixed and not b.args:
            if not agree(a.compute_value(None), b.compute_value(None)):
                return False
        elif type(a) is not type(b):
            return False
        pending += zip(a.args, b.args, strict=False)
    return True


def _repeats(f: Any) -> int:
    """How often to call again. Only its results show whether a generator made inside has a seed."""
    names = names_in(code) if isinstance(code := code_of(f), CodeType) else ()
    return REPEATS if _GENERATORS.isdisjoint(names) else MANY_REPEATS


@lru_cache(maxsize=4096)
def _makes_calls(code: CodeType) -> bool:
    steps = (dis.opname[step] for step in code.co_code[::2])
    return any("CALL" in step or "ITER" in step for step in steps)


def _random_states(f: Any) -> list[Any]:
    """The states of the global random generators, and of those that `f` names."""
    if type(f) is FunctionType and not _makes_calls(f.__code__):
        return []
    near: list[Any] = [getattr(f, "__self__", f)]
    if isinstance(f := getattr(f, "__func__", f), FunctionType):
        names = names_in(f.__code__)
        near += captured(f) + [f.__globals__.get(name) for name in names]
        held = [vars(thing) for thing in near if hasattr(thing, "__dict__")]
        near += [fields[name] for fields in held for name in names if name in fields]
    states: list[Any] = [hash(random.getstate())]
    if "numpy.random" in sys.modules:
        near.append(np.random.get_bit_generator())
    for thing in near:
        if isinstance(thing, random.Random):
            states.append(hash(thing.getstate()))
        elif type(thing).__module__.startswith("numpy.random"):
            source = getattr(thing, "bit_generator", None) or getattr(
                thing, "_bit_generator", thing
            )
            state = getattr(source, "state", {}).get("state", {})
            states += [state.get("pos"), state.get("state")]
    return states


def _iterators(f: Any) -> list[Any]:
    """The iterators that a function loops over. Once they are empty, no call would show them."""
    if type(f) is not FunctionType or "next" in names_in(f.__code__):
        return []
    held = [*captured(f), *map(f.__globals__.get, _globals_in(f.__code__))]
    return [value for value in held if type(value) in _ITERATORS]


@lru_cache(maxsize=4096)
def _globals_in(code: CodeType) -> frozenset[str]:
    own = (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    inner = (_globals_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(own).union(*inner)


def _contents(values: Sequence[Any]) -> list[Any]:
    return [value_key(v) for v in values if isinstance(v, np.ndarray | list | dict | set)]


def impurity(
    owner: Model[Any], f: Any, call: Callable[..., Any], cases: Sequence[Sequence[Any]]
) -> BadValue | None:
    """The error for a function that draws random numbers, keeps state or edits its arguments.

    The first case is called several times, and the others too if a random generator moves.
    """
    if used_up := _iterators(f):
        return BadValue(
            f"A function on {owner.label} keeps state: it reads {show(used_up[0])}, which its "
            "first call uses up. Make a `list(...)` of that outside the function."
        )
    before, results = _random_states(f), []
    for values in cases:
        given = _contents(values)
        results.append(_attempt(call, values))
        if given != _contents(values):
            return BadValue(
                f"A function on {owner.label} changes its argument in place, to "
                f"{show(list(values))}, and other models share that value. Change a copy: "
                "write `v = v - 1` or `np.sort(v)`, not `v -= 1` or `v.sort()`."
            )
    moved = before != _random_states(f)
    for values, first in zip(cases if moved else cases[:1], results, strict=False):
        if first is not _FAILED and (fault := _unsteady(f, call, values, first, moved)):
            return BadValue(
                f"A function on {owner.label} {fault} when called with {show(list(values))}. It "
                "must depend on its arguments alone: make the randomness a model, and pass that in."
            )
    return None


def _attempt(call: Callable[..., Any], values: Sequence[Any]) -> Any:
    try:
        return call(*values)
    except Exception:
        return _FAILED  # the engines raise this, if they reach these values


def _unsteady(
    f: Any, call: Callable[..., Any], values: Sequence[Any], first: Any, moved: bool
) -> str | None:
    """In words, how more calls show that `first` was not the function's only possible result."""
    before = moved and _random_states(f)
    others = (_attempt(call, values) for _ in range(_repeats(f)))
    steady = all(other is _FAILED or agree(first, other) for other in others)
    if moved and before != _random_states(f):
        return "draws its own random numbers"
    return None if steady else "keeps state or draws random numbers"
