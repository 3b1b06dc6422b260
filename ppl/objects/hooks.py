"""Which methods of the extension protocol a user's class defines."""

import sys
from functools import lru_cache
from typing import Any, NamedTuple

from ppl.model.core import Model, NoRandModel


class Hooks(NamedTuple):
    """For each part of the protocol, whether a class outside `ppl` gives it."""

    values: bool
    active_args: bool
    propose_rand: bool
    proposal_scheme: bool
    forward: bool


_VALUES = {"init_rand", "density_rand", "log_density_rand", "compute_value"}


def hooks(model: Any) -> Hooks:
    """The hooks of a model's class."""
    return _hooks_of(model.__class__)


@lru_cache(maxsize=1024)
def _hooks_of(cls: type) -> Hooks:
    own = {name for base in cls.__mro__ if not is_built_in(base) for name in vars(base)}
    return Hooks(bool(own & _VALUES), *(name in own for name in Hooks._fields[1:]))


def is_built_in(cls: type) -> bool:
    """Whether a class is one of this package's."""
    module = sys.modules.get(cls.__module__) if cls.__module__.startswith("ppl.") else None
    return getattr(module, cls.__name__, None) is cls


def is_own_randomness(model: Model[Any]) -> bool:
    """Whether a model's value is its randomness, going by a call that passes it a blank."""
    if isinstance(model, NoRandModel):
        return False
    blank = object()
    try:
        return model.compute_value(blank, *[None] * len(model.args)) is blank
    except Exception:  # it computes with them
        return False
