"""The models of a run: their names, the words for their values, and which of them are shown."""

import difflib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from ppl.inference.labels import value_label
from ppl.live.expressions import LIBRARY, is_identifier
from ppl.model.chain import Dist, Switch
from ppl.model.core import Constant, Model
from ppl.model.knobs import Knob
from ppl.model.origin import user_frame
from ppl.structure.naming import name_models

FIRST_SHOWN = 6  # cards, where there are more than MAX_SHOWN models
MAX_SHOWN = 12
MAX_MATCHES = 12
MAX_LABEL = 60  # characters


class Catalogue:
    """A model's id is its place in `models`. Knobs have names but no cards."""

    def __init__(self, models: Sequence[Any], named: Mapping[str, Any]) -> None:
        frame = user_frame()
        self._globals = frame.f_globals
        self._locals = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
        self.given = tuple(models), dict(named)
        self.names = name_models(models, named)
        self.names_of = {model: name for name, model in reversed(self.names.items())}
        self.models = [m for m in dict.fromkeys(self.names.values()) if not isinstance(m, Knob)]
        self.ids = {model: i for i, model in enumerate(self.models)}
        variables = reversed(self.variables().items())
        self._held = {v: key for key, v in variables if isinstance(v, Model) and key[0] != "_"}
        self.shown = self._first_shown()
        self.selected: Model[Any] | None = None

    def name(self, model: Model[Any]) -> str:
        """What to call any model. One with no name goes by its class and its arguments."""
        if known := self._known(model):
            return known
        if isinstance(model, Constant):
            return repr(model)
        kind = repr(model).partition("(")[0]
        if holder := self._holders.get(model):
            return f"the {kind} in {holder}"
        args = [self._known(arg) or "…" for arg in model.args[:3]] + ["…"] * (len(model.args) > 3)
        return re.sub(r"(, …)+\)$", ", …)", f"{kind}({', '.join(args)})")

    @cached_property
    def _holders(self) -> dict[Model[Any], str]:
        """For each result or choice of a named Chain, that Chain's name."""
        chains = [model for model in self.models if isinstance(model, Switch)]
        return {
            part: self.names_of[chain]
            for chain in chains
            for part in (chain.links() if isinstance(chain, Dist) else chain.results)
        }

    def _known(self, model: Model[Any]) -> str | None:
        return self.names_of.get(model) or model.name or self._held.get(model)

    def label(self, value: Any) -> str:
        """A value in a few words."""
        words = f"{value:.6g}" if isinstance(value, float) else value_label(self.names_of, value)
        return words[:MAX_LABEL]

    def variables(self) -> dict[str, Any]:
        """The caller's variables, as they are now."""
        return self._globals | self._locals

    def namespace(self) -> dict[str, Any]:
        """What a typed expression may mention. A name on a card comes before a variable."""
        cards = {name: model for name, model in self.names.items() if is_identifier(name)}
        return LIBRARY | self.variables() | self.given[1] | cards

    def search(self, text: str) -> list[Model[Any]]:
        """The models whose names hold `text`, best first, or else those with a name like it."""
        wanted = text.strip().lower()
        names = [(self.names_of[model].lower(), model) for model in self.models]
        found = [(name, model) for name, model in names if wanted in name]
        found.sort(key=lambda pair: (not pair[0].startswith(wanted), len(pair[0])))
        near = (
            [] if found else difflib.get_close_matches(wanted, list(dict(names[:1000])), cutoff=0.7)
        )
        return [model for _, model in found[:MAX_MATCHES]] + [dict(names)[name] for name in near]

    def select(self, model: Model[Any] | None) -> None:
        """Mark a model, and give it the first card if it has none."""
        self.selected = model
        if model is not None and model not in set(self.shown):
            self.shown = (model, *self.shown[: MAX_SHOWN - 1])

    def hide(self, model: Model[Any]) -> None:
        """Take a model's card away."""
        self.shown = tuple(other for other in self.shown if other is not model)

    def _first_shown(self) -> tuple[Model[Any], ...]:
        """Models that stand alone come first, so that a long list does not crowd them out."""
        if len(self.models) <= MAX_SHOWN:
            return tuple(self.models)
        families = [family(self.names_of[model]) for model in self.models]
        sizes = Counter(families)
        order = sorted(range(len(families)), key=lambda i: sizes[families[i]] > 1)
        return tuple(self.models[i] for i in order[:FIRST_SHOWN])


def family(name: str) -> str:
    """A name with its indices left out: `firms[3].bid` belongs to `firms[…].bid`."""
    return re.sub(r"\[\d+\]", "[…]", name)
