"""Evidence and errors, in the words that the workbench shows."""

import traceback
from typing import Any

from ppl.errors import ModelError
from ppl.live.catalogue import Catalogue
from ppl.model.conditions import Between, Equals, NoneOf, OneOf
from ppl.model.core import Model
from ppl.model.evidence import CONDITION, INTERVENTION, Fact
from ppl.model.origin import describe as describe_origin

OWNER = "workbench"
MAX_SPELLED = 4  # entries of an observed array
MAX_MESSAGE = 600  # characters


def as_weight(value: Any) -> Any:
    """The function of a typed constraint, whose model is the weight itself."""
    return value


def mark_typed(model: Model[Any], text: str, kind: str = CONDITION) -> None:
    """Keep what was typed with its model, where every workbench finds it."""
    vars(model)[f"_typed_{kind}"] = text
    if not model.used and model.origin and model.origin[0] == "<workbench>":
        model.name = f"`{text}`"


def typed_text(fact: Fact) -> str | None:
    """The expression from which a workbench made this fact, if it did."""
    return vars(fact.model).get(f"_typed_{fact.kind}") if fact.handle.owner == OWNER else None


def describe(fact: Fact, catalogue: Catalogue) -> str:
    """A fact in a few words."""
    name, payload = catalogue.name(fact.model), fact.payload
    if text := typed_text(fact):
        return text if fact.kind == CONDITION else f"weight: {text}"
    if fact.kind == INTERVENTION:
        return f"do({name} = {catalogue.label(payload)})"
    if fact.kind != CONDITION:
        return f"weight on {name}"
    return restriction(name, payload, catalogue) or fact.describe(name)


def restriction(name: str, condition: Any, catalogue: Catalogue) -> str | None:
    """A condition on the model called `name`, if it is of a kind that has a short form."""
    label = catalogue.label
    if isinstance(condition, Equals) and getattr(condition.value, "size", 1) > MAX_SPELLED:
        gaps = 0 if condition.missing is None else int(condition.missing.sum())
        missing = f", {gaps:,} missing" if gaps else ""
        return f"{name}: {condition.value.size - gaps:,} values seen{missing}"
    if isinstance(condition, Equals) and condition.missing is None:
        return f"{name} = {label(condition.value)}"
    if isinstance(condition, NoneOf | OneOf):
        labels = [*map(label, condition.values[:12]), *"…" * (len(condition.values) > 12)]
        barred = isinstance(condition, NoneOf)
        return f"{name} ≠ {', '.join(labels)}" if barred else f"{name} = {' or '.join(labels)}"
    if isinstance(condition, Between):
        return f"{label(condition.low)} ≤ {name} ≤ {label(condition.high)}"
    return None


def explain(error: BaseException) -> str:
    """An error's message. One that is not this package's own gets its class and its line."""
    text = str(error)
    if not isinstance(error, ModelError):
        frames = traceback.extract_tb(error.__traceback__)[-1:]
        places = [f" ({describe_origin((f.filename, f.lineno or 0))})" for f in frames]
        text = f"{type(error).__name__}: {text}{''.join(places)}"
    return text if len(text) <= MAX_MESSAGE else f"{text[:MAX_MESSAGE]}…"
