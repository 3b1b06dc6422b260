"""Evidence: the handles that users hold, and the frozen facts that engines read."""

from __future__ import annotations  # `inspect.signature` would look for the names of type checking

import math
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from ppl.errors import OTHER_MODEL, BadType, BadValue
from ppl.model.cells import cells
from ppl.model.conditions import Condition, Equals, OneOf, Predicate, is_predicate
from ppl.model.data import observation
from ppl.model.origin import describe, origin_of, user_frame
from ppl.model.universe import Universe, scope, serials, universe_of
from ppl.model.values import ByIdentity, kind_of, show

if TYPE_CHECKING:
    from ppl.model.core import Model

CONDITION = "condition"
CONSTRAINT = "constraint"
LOG_CONSTRAINT = "log_constraint"
INTERVENTION = "intervention"


class Fact(NamedTuple):
    """A piece of evidence as it stood at one moment.

    `payload` is a `Condition`, a constraint's function, or the value that an intervention sets.
    """

    model: Model[Any]
    kind: str
    payload: Any
    handle: Evidence

    @property
    def is_missing(self) -> bool:
        """Whether this is an observation with no entry, which says nothing."""
        seen = self.payload
        return type(seen) is Equals and seen.missing is not None and bool(seen.missing.all())

    def log_weight(self, value: Any) -> float:
        """The log of the factor that this condition or constraint gives a value of its model."""
        if self.kind == CONDITION:
            return 0.0 if self.payload(value) else -math.inf
        return self.log_of(self.payload(value), value)

    def log_of(self, result: Any, value: Any) -> float:
        """Check what a constraint gave for `value`, and take its log. Entries multiply."""
        logged = self.kind == LOG_CONSTRAINT
        if type(result) is float and (-math.inf if logged else 0) < result < math.inf:
            return result if logged else math.log(result)
        weights = np.asarray(None if isinstance(result, ByIdentity) else result)
        if kind_of(weights) is None or not np.all((weights < math.inf) & (logged | (weights >= 0))):
            wanted = "a number below infinity" if logged else "a finite number that is not negative"
            advice = OTHER_MODEL * isinstance(result, ByIdentity)
            if kind_of(weights) and np.any(weights < 0) and not logged:
                advice = " For the log of a weight, write `log_constrain`."
            raise BadValue(
                f"The constraint on {self.model.label} gave {show(result)} for the value "
                f"{show(value)}. Make it return {wanted}.{advice}"
            )
        with np.errstate(divide="ignore"):
            return float(np.sum(weights if logged else np.log(weights, dtype=float)))

    def describe(self, label: str | None = None) -> str:
        """This fact in a few words, calling its model `label`."""
        label, payload = label or self.model.label, self.payload
        if self.kind == INTERVENTION:
            return f"do({label} = {show(payload)})"
        if self.kind != CONDITION:
            return f"{label} is weighted by {getattr(payload, '__name__', 'a function')}"
        if not isinstance(payload, Equals):
            return f"{label} satisfies {payload!r}"
        if payload.missing is None:
            return f"{label} = {show(payload.value)}"
        if payload.missing.all():
            return f"{label} is missing"
        gaps = f"{payload.missing.sum()} of {payload.missing.size} entries missing"
        return f"{label} = {show(np.where(payload.missing, None, payload.value))} ({gaps})"

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __repr__(self) -> str:
        return self.describe()


class Evidence:
    """The handle of a condition, a constraint or an intervention.

    >>> coin = ppl.Flip(0.5, name="coin")
    >>> seen = coin.condition(True)
    >>> seen.change(False)
    coin = False
    >>> seen.enabled = False
    >>> ppl.exact(coin).prob(coin)
    0.5
    >>> seen.remove()
    """

    __slots__ = (
        "_enabled",
        "_origin",
        "cell",
        "fact",
        "owner",
        "removed",
        "serial",
        "universe",
    )

    def __init__(self, model: Model[Any], kind: str, given: Any) -> None:
        here, frame = scope.get(), user_frame()
        self.fact = Fact(model, kind, _payload(model, kind, given), self)
        self.serial = next(serials)
        self._enabled, self.removed = True, False
        self._origin = origin_of(frame)
        self.owner = here.owner
        self.cell: str | None = None
        self.universe: Universe | None = None
        if here.branch is not None:
            self._join(here.branch)
            return
        self.universe = universe_of(model)
        if cells.running and not here.owner:
            self.cell = cells.claim(self.universe, frame)
        self.universe.add(self)

    def _join(self, branch: list[Evidence]) -> None:
        if self.kind == INTERVENTION:
            raise BadValue(
                f"{self.model.label} cannot be intervened on inside a Chain's function or a "
                "program. Return a Constant there, or intervene outside."
            )
        branch.append(self)

    @property
    def model(self) -> Model[Any]:
        """The model that this is evidence about."""
        return self.fact.model

    @property
    def kind(self) -> str:
        """One of "condition", "constraint", "log_constraint" and "intervention"."""
        return self.fact.kind

    @property
    def sole(self) -> bool:
        """Whether this replaces its model's earlier evidence of the same kind."""
        return self.fact.kind in (CONDITION, INTERVENTION)

    @property
    def origin(self) -> str:
        """The line that attached this, or "workbench"."""
        place = describe(self._origin)
        return "workbench" if self.owner == "workbench" else place

    @property
    def enabled(self) -> bool:
        """Whether this is in force. Set it to switch the evidence off and on."""
        return self._enabled and not self.removed

    @enabled.setter
    def enabled(self, on: bool) -> None:
        if on:
            self._must_exist()
        self._enabled = bool(on)
        self._touch()

    def change(self, new: Any) -> Evidence:
        """Put another value, condition or function in place. A bad one changes nothing."""
        self._must_exist()
        self.fact = self.fact._replace(payload=_payload(self.model, self.kind, new))
        self._touch()
        return self

    def remove(self) -> None:
        """Withdraw this evidence."""
        if not self.removed:
            self.removed = True
            if self.universe:
                self.universe.discard(self)
            if self.kind == CONDITION:
                self.model.release_data()

    def restore(self) -> None:
        """Undo a removal or a replacement, keeping this evidence's place in the order."""
        if self.removed and self.universe:
            self.fact = self.fact._replace(payload=_payload(*self.fact[:3]))
            self.universe.sweep()
            self.removed = False
            self.universe.add(self)

    def _touch(self) -> None:
        if self.universe:
            self.universe.touch()

    def _must_exist(self) -> None:
        if self.removed:
            raise BadValue(f"`{self}` was removed or replaced. Attach the evidence again.")

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        state = {name: getattr(self, name) for name in self.__slots__}
        return None, state | {"universe": None, "cell": None}

    def __repr__(self) -> str:
        return self.fact.describe() + ("" if self.enabled else " (off)")

    def refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise the error for a handle that is used as a model."""
        raise BadType(
            f"`{self}` is the handle of a piece of evidence, not a model. Keep the two apart: "
            "`m = Normal(0, 1)`, then `m.condition(...)`."
        )

    condition = constrain = log_constrain = intervene = __array_ufunc__ = refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = refuse


def _payload(model: Model[Any], kind: str, given: Any) -> Any:
    """Check what the user gave, and put it in the form that a `Fact` holds."""
    if kind in (CONSTRAINT, LOG_CONSTRAINT):
        if not callable(given):
            raise BadType(
                f"A constraint on {model.label} is a function of its value, not {show(given)}. "
                "Write `lambda value: ...`."
            )
        return given
    if isinstance(given, Evidence):
        given.refuse()
    if kind == INTERVENTION:
        return _forced(model, given)
    if isinstance(given, OneOf) and model.continuous:
        raise BadValue(
            f"{model.label} is continuous, so {given!r} has probability zero. Observe one value "
            "with `condition(value)`, or an interval with `Between(low, high)`."
        )
    if isinstance(given, Equals):
        condition: Condition = given
        if model.kind and given.missing is None:
            condition = observation(model, given.value)
    elif isinstance(given, Condition):
        condition = given
    else:
        condition = Predicate(given) if is_predicate(given) else observation(model, given)
    if isinstance(condition, Equals) and (condition.missing is None or condition.missing.ndim):
        model.accept_data(condition.value)
    return condition


def _forced(model: Model[Any], given: Any) -> Any:
    if model.kind is None:
        return given
    setting = observation(model, given)
    shape = np.shape(setting.value)
    if setting.missing is not None or (shape and model.shape not in (None, shape)):
        raise BadValue(
            f"{model.label} has shape {model.shape} and cannot be set to {show(given)}. "
            "Give every entry a value."
        )
    return np.broadcast_to(setting.value, model.shape) if model.shape else setting.value
