"""Checks a user's proposals and guides against the model, so that a mismatch is a named error."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.errors import BadType, BadValue
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.supports import Integers, Interval
from ppl.model.values import kind_of, plain, show
from ppl.objects.change import Walk
from ppl.objects.guides import OwnGuide
from ppl.objects.laws import NEVER, Dice, Family, Law, law_of
from ppl.objects.setup import Setup

_WORDS = {"bool": "Booleans", "int": "whole numbers", "real": "real numbers"}


def check_targets(setup: Setup, given: Any, what: str) -> dict[Model[Any], Any]:
    """Raise an error unless each key is a random model of the problem that is not observed."""
    if not isinstance(given, Mapping):
        raise BadType(f"A {what} is a dictionary whose keys are models, not {show(given)}.")
    for model in given:
        if not isinstance(model, Model):
            raise BadType(f"The keys of a {what} are models, but one is {show(model)}.")
        fault = None
        if model not in setup.uses and setup.closed:
            fault = "neither the query nor its evidence uses it"
        elif model in setup.observed or model in setup.forced:
            fault = "its value is given"
        elif not setup.is_primitive(model):
            fault = "its value is computed from other models"
        if fault:
            raise BadValue(f"The {what} draws {model.label}, but {fault}. Leave it out.")
    setup.keep_apart(given)
    return dict(given)


def law_for(model: Model[Any], proposal: Any, what: str) -> Family:
    """The law of a proposed distribution, which must draw values of the model's type and shape."""
    if not isinstance(proposal, Distribution) or not proposal.proper:
        raise BadType(f"The {what} for {model.label} must be a distribution, not {show(proposal)}.")
    if not all(isinstance(arg, Constant) for arg in proposal.args):
        raise BadValue(f"The {what} for {model.label} depends on other models. Give it numbers.")
    if model.kind and proposal.kind != model.kind:
        raise BadType(
            f"{model.label} takes {_WORDS[model.kind]}, but its {what}, {proposal!r}, draws "
            f"{_WORDS[proposal.kind]}. Use a distribution of the same type."
        )
    if model.shape is not None and proposal.shape != model.shape:
        raise BadValue(
            f"{model.label} has shape {model.shape}, but its {what} has shape {proposal.shape}. "
            "Give it the same `shape=`."
        )
    return law_of(proposal, tuple(arg.value for arg in proposal.args), lasting=True)  # type: ignore[attr-defined, return-value]


def check_support(law: Law, proposal: Family, what: str, covers: bool) -> None:
    """A proposal must lie on the same kind of set as its model. A guide must also cover it."""
    if not isinstance(law, Family):
        return
    ours, theirs = law.support, proposal.support
    plain_sets = all(isinstance(s, Interval | Integers) for s in (ours, theirs))
    thin = {type(s).__name__ for s in (ours, theirs)} - {"Interval", "RealVector", "OrderedVector"}
    fault = None
    if not plain_sets and thin and type(ours) is not type(theirs):
        fault = f"is a {type(ours).__name__}, and its {what}'s a {type(theirs).__name__}"
    elif covers and law.finite:
        if lost := [v for v in law.outcomes if proposal.log_density(v) == NEVER]:  # type: ignore[attr-defined]
            fault = f"holds {show(lost)}, which its {what} never draws"
    elif covers and not _covers(theirs, ours):
        fault = f"is {ours}, but its {what} draws only from {theirs}"
    if fault:
        raise BadValue(f"The support of {law.model.label} {fault}. Use a {what} that covers it.")


def _covers(outer: Any, inner: Any) -> bool:
    if type(outer).__name__ == "OrderedVector" and type(inner) is not type(outer):
        return False
    low, high = (getattr(inner, "low", -math.inf), getattr(inner, "high", math.inf))
    inside = np.all(getattr(outer, "low", low) <= low) and np.all(
        getattr(outer, "high", high) >= high
    )
    return bool(inside) and np.array_equal(getattr(outer, "total", 0), getattr(inner, "total", 0))


class CheckedGuide(OwnGuide):
    """A user's guide, which is checked against each law that it stands in for."""

    checked: Law | None = None

    def draw(self, law: Law, dice: Dice) -> tuple[Any, float]:
        if law is not self.checked:
            check_support(law, self.law, "guide", covers=True)  # type: ignore[arg-type]
            self.checked = law
        return super().draw(law, dice)


def walk_by(model: Model[Any], proposal: Any, dice: Dice, covers: bool = False) -> Walk:
    """The walk for a distribution, or for a function from the present value to one.

    If it `covers`, each step must be able to reach every value of the model.
    """

    def around(value: Any) -> Family:
        return law_for(model, proposal(value) if callable(proposal) else proposal, "proposal")

    def walk(law: Law, old: Any) -> tuple[Any, float]:
        forth = around(old)
        check_support(law, forth, "proposal", covers)
        new = conformed(model, old, forth.draw(dice), "proposal")
        if law.log_density(new) == NEVER:
            return old, NEVER
        return new, around(new).log_density(old) - forth.log_density(new)

    return walk


def own_walk(model: Model[Any], condition: Any, dice: Dice) -> Walk:
    """The walk of a class that defines `propose_rand`."""

    def walk(law: Law, old: Any) -> tuple[Any, float]:
        given = old.copy() if isinstance(old, np.ndarray | list) else old
        returned = model.propose_rand(dice.rng, given, condition, *law.values)
        new, log_ratio = with_ratio(model, returned, "`propose_rand`")
        return conformed(model, old, new, "`propose_rand`"), log_ratio

    return walk


def with_ratio(model: Model[Any], returned: Any, what: str) -> tuple[Any, float]:
    """Check that a proposal returned something new and a log ratio."""
    is_pair = isinstance(returned, tuple) and len(returned) == 2
    if not is_pair or not isinstance(plain(returned[1]), int | float) or returned[1] != returned[1]:
        raise BadValue(
            f"The {what} of {model.label} returned {show(returned)}. Return the new randomness "
            "and the log of q(old | new) / q(new | old), which is 0 for a symmetric proposal."
        )
    return returned[0], float(returned[1])


def conformed(model: Model[Any], old: Any, new: Any, what: str) -> Any:
    """Proposed randomness, which must have the type and the shape of the old."""
    old, new = plain(old), plain(new)
    before, after = kind_of(old), kind_of(new)
    typed = isinstance(model, Distribution) or model.kind
    if before and (after is None or (typed and after != before)):
        raise BadType(
            f"{model.label} takes {_WORDS[before]}, but its {what} gave {show(new)}. "
            "Propose a value of the same type."
        )
    if typed and before and np.shape(new) != np.shape(old):
        raise BadValue(
            f"{model.label} has shape {np.shape(old)}, but its {what} gave shape {np.shape(new)}. "
            "Propose a value of the same shape."
        )
    return new
