"""Words for a posterior's values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.model.core import Model
from ppl.model.values import plain, show

if TYPE_CHECKING:
    from ppl.inference.posterior import Posterior


def value_labels(post: "Posterior", values: Sequence[Any]) -> list[str]:
    """A different label for each of some distinct values."""
    labels = [_label(post, value) for value in values]
    repeated = {label for label, count in Counter(labels).items() if count > 1}
    return [f"{label} #{i}" if label in repeated else label for i, label in enumerate(labels)]


def _label(post: "Posterior", value: Any) -> str:
    """An object with no `repr` of its own goes by its name or its path, such as `firms[3]`."""
    if isinstance(value, str):
        return value
    if isinstance(value, Model):
        return post.names_of.get(value) or value.name or repr(value)
    if type(value).__repr__ is not object.__repr__:
        return show(plain(value))
    attributes = getattr(value, "__dict__", {})
    if isinstance(attributes.get("name"), str):
        return str(attributes["name"])
    for attribute, held in attributes.items():
        path = post.names_of.get(held, "") if isinstance(held, Model) else ""
        if path.endswith(f".{attribute}"):
            return path.removesuffix(f".{attribute}")
    return type(value).__name__


def cell_labels(name: str, shape: tuple[int, ...]) -> Iterator[str]:
    """`beta[0]`, `beta[1]` and so on; for a scalar, the name alone."""
    for at in np.ndindex(shape):
        yield f"{name}[{', '.join(map(str, at))}]" if at else name
