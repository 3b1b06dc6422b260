"""Words for a posterior's values."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.model.core import Model
from ppl.model.values import plain, show


def value_labels(names: Mapping[Model[Any], str], values: Sequence[Any]) -> list[str]:
    """A different label for each of some distinct values."""
    labels = [value_label(names, value) for value in values]
    repeated = {label for label, count in Counter(labels).items() if count > 1}
    return [f"{label} #{i}" if label in repeated else label for i, label in enumerate(labels)]


def value_label(names: Mapping[Model[Any], str], value: Any) -> str:
    """An object with no `repr` of its own goes by its name or its path, such as `firms[3]`."""
    if isinstance(value, str):
        return value
    if isinstance(value, Model):
        return names.get(value) or value.name or repr(value)
    if any("__repr__" in vars(base) for base in type(value).__mro__[:-1]):
        return show(plain(value))
    attributes = getattr(value, "__dict__", {})
    if isinstance(attributes.get("name"), str):
        return str(attributes["name"])
    for attribute, held in attributes.items():
        path = names.get(held, "") if isinstance(held, Model) else ""
        if path.endswith(f".{attribute}"):
            return path.removesuffix(f".{attribute}")
    return type(value).__name__


def cell_labels(name: str, shape: tuple[int, ...]) -> Iterator[str]:
    """`beta[0]`, `beta[1]` and so on; for a scalar, the name alone."""
    for at in np.ndindex(shape):
        yield f"{name}[{', '.join(map(str, at))}]" if at else name
