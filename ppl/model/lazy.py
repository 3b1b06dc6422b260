"""`lazy`: the paper's `lazy val`."""

import threading
from collections.abc import Callable
from typing import Any, overload

from ppl.errors import LimitExceeded, ModelError
from ppl.model.core import Model
from ppl.model.universe import Scope, current_universe, entered

_lock = threading.RLock()
_evaluating: dict[tuple[int, str], str] = {}


class lazy[T]:
    """An attribute that is made at its first use, so that objects can depend on each other.

    Evidence that it attaches counts from then on, whichever cell or Chain used it first.

    >>> class Team:
    ...     def __init__(self):
    ...         self.players = []
    ...     @ppl.lazy
    ...     def fit(self):
    ...         return ppl.ListModel(self.players)
    >>> team = Team()
    >>> team.players.append(ppl.Flip(0.9))
    >>> len(team.fit), team.fit is team.fit
    (1, True)
    """

    def __init__(self, make: Callable[[Any], T]) -> None:
        self.make, self.name, self.__doc__ = make, make.__name__, make.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @overload
    def __get__(self, instance: None, owner: type) -> lazy[T]: ...
    @overload
    def __get__(self, instance: object, owner: type) -> T: ...
    def __get__(self, instance: object, owner: type) -> Any:
        if instance is None:
            return self
        with _lock:
            if self.name not in vars(instance):
                vars(instance)[self.name] = self._evaluate(instance)
            return vars(instance)[self.name]

    def _evaluate(self, instance: object) -> T:
        key, label = (id(instance), self.name), f"{type(instance).__name__}.{self.name}"
        if key in _evaluating:
            cycle = list(_evaluating.values())[list(_evaluating).index(key) :]
            raise ModelError(
                f"Lazy attributes form a cycle: {' → '.join([*cycle, label])}. "
                "A model cannot depend on itself; tie the two with a constraint instead."
            )
        homes = (v.home for v in vars(instance).values() if isinstance(v, Model) and v.home)
        _evaluating[key] = label
        try:
            with entered(Scope(next(homes, current_universe()), owner="lazy")):
                return self.make(instance)
        except RecursionError:
            raise LimitExceeded(
                f"The lazy attribute {label} leads to others too deeply, perhaps without end. "
                "Use them in order from the first, or put the recursion in a Chain's function."
            ) from None
        finally:
            del _evaluating[key]
