"""The setting in which the engine runs users' functions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ppl.errors import Restart
from ppl.model.conditions import Predicate
from ppl.model.core import Model
from ppl.model.evidence import CONDITION, Fact
from ppl.model.universe import current_universe, serials
from ppl.objects.setup import Setup
from ppl.structure.purity import users_function

NOTED = 32  # one node's first calls are all noted, and after them one in this many


class _Impure(BaseException):
    """Carries an error past the handlers that would make a rejection of it."""


@contextmanager
def calling() -> Iterator[None]:
    """Silence NumPy's warnings, and raise the error for a function that is found to be impure."""
    try:
        with np.errstate(all="ignore"):
            yield
    except _Impure as found:
        raise found.args[0] from None


@contextmanager
def running(setup: Setup) -> Iterator[None]:
    """The same as `calling`, and raise `Restart` if a lazy attribute brings new evidence."""
    homes = [model.home for model in (*setup.report[:8], *(f.model for f in setup.evidence[:8]))]
    versions = {u: u.version for u in (current_universe(), *homes) if u}
    began = next(serials)
    with calling():
        yield
    for universe, version in versions.items():
        handles = universe.evidence if universe.version != version else ()
        if any(handle.serial > began and handle.owner == "lazy" for handle in handles):
            raise Restart


def note_call(setup: Setup, owner: Model[Any], f: Any, call: Any, values: Sequence[Any]) -> None:
    """Now and then, try a function that may not have been known before the run."""
    if not setup.closed and (error := setup.purity.fault(owner, f, call, [values])):
        raise _Impure(error)


class _Watched:
    def __init__(self, setup: Setup, owner: Model[Any], f: Any) -> None:
        self.setup, self.owner, self.f = setup, owner, f
        self.__name__, self.calls = getattr(f, "__name__", None), 0

    def __call__(self, *values: Any) -> Any:
        self.calls = calls = self.calls + 1
        if calls <= NOTED or not calls % NOTED:
            note_call(self.setup, self.owner, self.f, self.f, values)
        return self.f(*values)


def watched(setup: Setup, owner: Model[Any], f: Any) -> Any:
    """A function or a predicate that does what `f` does, and notes its calls."""
    if setup.closed or (own := users_function(f)) is None:
        return f
    return Predicate(_Watched(setup, owner, own)) if own is not f else _Watched(setup, owner, f)


def watched_facts(setup: Setup, facts: tuple[Any, ...]) -> tuple[Any, ...]:
    """The same for some facts. A class of condition is left as it is."""
    return tuple(
        fact._replace(payload=watched(setup, fact.model, fact.payload))
        if type(fact) is Fact and (fact.kind != CONDITION or type(fact.payload) is Predicate)
        else fact
        for fact in facts
    )
