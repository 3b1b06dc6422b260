"""Edits to evidence and knobs, with undo and redo. They change the model's own evidence."""

import math
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

from ppl.live import expressions
from ppl.live.catalogue import Catalogue
from ppl.live.wording import OWNER, as_weight, describe, mark_typed
from ppl.model.conditions import Between, Equals, NoneOf
from ppl.model.core import Model
from ppl.model.evidence import CONDITION, CONSTRAINT, INTERVENTION, Evidence
from ppl.model.knobs import Knob
from ppl.model.universe import Scope, entered, scope, universe_of, universes_of
from ppl.model.values import same

MAX_UNDO = 200  # edits
ON, OFF, GONE = "on", "off", "gone"

Target = Evidence | Knob


class Edit(NamedTuple):
    """The state of each handle and knob that an edit touched, before it and after it."""

    text: str
    before: dict[Target, Any]
    after: dict[Target, Any]
    gesture: Hashable = None  # the turns of one drag share a gesture, and are undone together


class Editor:
    """Each method makes one edit, whole or not at all, and then calls `changed(text, gesture)`.

    Evidence from a cell is only ever switched off here: the cell still says it. `lock` is held
    from the start of an edit until `changed` returns.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        changed: Callable[[str, Hashable], None],
        lock: AbstractContextManager[Any],
    ) -> None:
        self.scope: Scope = scope.get()._replace(owner=OWNER, outer=None)
        self.done: deque[Edit] = deque(maxlen=MAX_UNDO)
        self.undone: list[Edit] = []
        self.universes = universes_of(catalogue.names.values())
        self._catalogue, self._changed, self._lock = catalogue, changed, lock
        self._displaced: dict[tuple[Model[Any], str], Evidence] = {}
        self._before: dict[Target, Any] = {}
        self._text = ""

    def own(self, model: Model[Any]) -> list[Evidence]:
        """A model's condition and intervention, if they are in force."""
        with entered(self.scope):
            found = (universe_of(model).find(model, kind) for kind in (CONDITION, INTERVENTION))
            return [handle for handle in found if handle and handle.enabled]

    def observe(self, model: Model[Any], condition: Any) -> None:
        """Condition a model, in place of its condition and its intervention."""
        with self._edit():
            self._replace(model, CONDITION, condition)

    def intervene(self, model: Model[Any], value: Any) -> None:
        """Force a model's value, in place of its condition and its intervention."""
        with self._edit():
            self._replace(model, INTERVENTION, value)

    def retract(self, model: Model[Any]) -> None:
        """Withdraw a model's condition and its intervention."""
        with self._edit(f"retract {self._catalogue.name(model)}"):
            for handle in self.own(model):
                self._withdraw(handle)

    def pick(self, model: Model[Any], value: Any, how: str = "observe") -> None:
        """A click on a value, to "observe", "intervene" or "exclude". A second takes it back."""
        held = {handle.kind: handle.fact.payload for handle in self.own(model)}
        seen = held.get(CONDITION)
        barred = seen.values if isinstance(seen, NoneOf) else ()
        others = [other for other in barred if not same(other, value)]
        if len(others) < len(barred) and how != "intervene":
            self.observe(model, NoneOf(others)) if others else self.retract(model)
        elif how == "exclude":
            self.observe(model, NoneOf([*barred, value]))
        elif how == "intervene":
            again = INTERVENTION in held and same(held[INTERVENTION], value)
            self.retract(model) if again else self.intervene(model, value)
        elif isinstance(seen, Equals) and seen(value):
            self.retract(model)
        else:
            self.observe(model, Equals(value))

    def between(self, model: Model[Any], low: float, high: float, grain: float) -> None:
        """Keep a number in an interval, whose ends are rounded to about `grain`."""
        self.observe(model, Between(rounded(low, grain), rounded(high, grain)))

    def condition(self, text: str) -> None:
        """Require a typed expression to be true. `model == value` observes that value."""
        names, tree = self._catalogue.namespace(), expressions.parse(text)
        with entered(self.scope):
            _, model, value = expressions.subject(tree, text, names)
        with self._edit():
            if model not in self._catalogue.ids:
                mark_typed(model, text.strip())
            self._replace(model, CONDITION, Equals(value))

    def constrain(self, text: str) -> None:
        """Weight each state by a typed expression."""
        names, tree = self._catalogue.namespace(), expressions.parse(text)
        with entered(self.scope):
            model = expressions.require_model(expressions.evaluate(tree, text, names), text)
        with self._edit():
            mark_typed(model, text.strip(), CONSTRAINT)
            self._attached(Evidence(model, CONSTRAINT, as_weight))

    def switch(self, handle: Evidence, enabled: bool) -> None:
        """Switch evidence on or off."""
        with self._edit(f"switch {'on' if enabled else 'off'} {self._describe(handle)}"):
            self._set(handle, ON if enabled else OFF)

    def remove(self, handle: Evidence) -> None:
        """Remove evidence that was made in a workbench, and switch off any other."""
        with self._edit(f"remove {self._describe(handle)}"):
            self._withdraw(handle)

    def turn(self, knob: Knob, value: float, gesture: Hashable = None) -> None:
        """Set a knob."""
        with self._edit(f"{self._catalogue.name(knob)} = {value:g}", gesture and (knob, gesture)):
            self._set(knob, value)

    def undo(self) -> None:
        """Take back the last edit that has not since been overruled from elsewhere."""
        while self.done:
            edit = self.done.pop()
            if _holds(edit.after):
                self.undone.append(edit)
                return self._replay(edit.before, f"undo {edit.text}")

    def redo(self) -> None:
        """Make the last undone edit again."""
        while self.undone:
            edit = self.undone.pop()
            if _holds(edit.before):
                self.done.append(edit)
                return self._replay(edit.after, edit.text)

    @contextmanager
    def _edit(self, text: str = "", gesture: Hashable = None) -> Iterator[None]:
        with self._lock, entered(self.scope):
            self._before, self._text = {}, text
            try:
                yield
            except Exception:
                _put(self._before)
                raise
            if not _holds(self._before):
                self._commit(self._before, gesture)

    def _commit(self, before: dict[Target, Any], gesture: Hashable) -> None:
        if gesture is not None and self.done and self.done[-1].gesture == gesture:
            before = self.done.pop().before
        self.done.append(Edit(self._text, before, {t: _state(t) for t in before}, gesture))
        self.undone.clear()
        self._changed(self._text, gesture)

    def _replay(self, states: Mapping[Target, Any], text: str) -> None:
        with self._lock:
            _put(states)
            self._changed(text, None)

    def _set(self, target: Target, state: Any) -> None:
        self._before.setdefault(target, _state(target))
        _put({target: state})

    def _replace(self, model: Model[Any], kind: str, given: Any) -> None:
        earlier = universe_of(model).find(model, kind)
        if earlier:
            self._before[earlier] = _state(earlier)
        self._attached(Evidence(model, kind, given))
        if earlier and earlier.owner != OWNER:
            self._displaced[model, kind] = earlier
        for other in self.own(model):
            if other.kind != kind:
                self._withdraw(other)

    def _attached(self, handle: Evidence) -> None:
        self._before[handle] = GONE
        self._text = self._describe(handle)

    def _withdraw(self, handle: Evidence) -> None:
        if handle.removed:
            return
        self._set(handle, GONE if handle.owner == OWNER else OFF)
        if handle.removed and (earlier := self._displaced.get((handle.model, handle.kind))):
            self._set(earlier, OFF)

    def _describe(self, handle: Evidence) -> str:
        return describe(handle.fact, self._catalogue)


def rounded(x: float, grain: float) -> float:
    """`x` without the digits that are finer than `grain`."""
    return round(x, -math.floor(math.log10(grain))) if grain > 0 else x


def _state(target: Target) -> Any:
    if isinstance(target, Knob):
        return target.value
    return GONE if target.removed else ON if target.enabled else OFF


def _holds(states: Mapping[Target, Any]) -> bool:
    return all(_state(target) == state for target, state in states.items())


def _put(states: Mapping[Target, Any]) -> None:
    for target, state in sorted(states.items(), key=lambda pair: pair[1] != GONE):
        if isinstance(target, Knob):
            target.value = state
        elif state == GONE:
            target.remove()
        else:
            target.restore()
            target.enabled = state == ON
