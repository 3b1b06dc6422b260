"""Tries users' functions during a run, since Chains may make some that no one has seen before."""

from collections.abc import Hashable, Sequence
from math import isqrt
from typing import Any

from ppl.errors import BadValue
from ppl.model.conditions import Predicate
from ppl.model.core import Model
from ppl.model.evidence import Fact
from ppl.model.program import Continuation
from ppl.structure.callables import code_of, impurity

FIRST_CALLS = 8  # of one function are all tried, and after them those whose number is a square
SQUARES = 1_024  # past this many calls, and in a program, the number is a power of two
CASES = 8  # of a batch of calls, about this many are tried


def users_function(f: Any) -> Any:
    """The user's own function behind a program, a predicate or a fact's weight, if there is one."""
    if isinstance(fact := getattr(f, "__self__", None), Fact):
        f = fact.payload
    f = f.function if isinstance(f, Continuation) else f.f if isinstance(f, Predicate) else f
    return None if f is bool or (getattr(f, "__module__", "") or "").startswith("ppl.") else f


class Purity:
    """Counts the calls of each function, together with those that share its code."""

    def __init__(self) -> None:
        self._calls: dict[Hashable, int] = {}

    def fault(
        self, owner: Model[Any], f: Any, call: Any, cases: Sequence[Sequence[Any]]
    ) -> BadValue | None:
        """Count a batch of calls of `f` by `call`. If it is due, try them for `impurity`."""
        if (own := users_function(f)) is None:
            return None
        is_program = isinstance(f, Continuation)
        key = f.place() if is_program else code_of(own)
        count = self._calls[key] = self._calls.get(key, 0) + 1
        is_due = count <= FIRST_CALLS or not count & (count - 1)
        if not is_due and (is_program or count > SQUARES or isqrt(count) ** 2 != count):
            return None
        if error := impurity(owner, own, call, cases[:: -max(1, len(cases) // CASES)]):
            del self._calls[key]
        return error

    def __reduce__(self) -> tuple[Any, ...]:
        return Purity, ()
