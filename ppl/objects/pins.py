"""Combines the pins that several observations put on one model."""

from typing import Any

import numpy as np

from ppl.model.values import same
from ppl.objects.laws import NEVER
from ppl.objects.nodes import Pin


def merged(claims: list[tuple[Any, Pin]]) -> Pin | None:
    """One pin for all the observations of a model. Those that disagree give it weight zero."""
    if len(claims) < 2:
        return claims[0][1] if claims else None
    claims.sort(key=lambda claim: claim[0].fact.handle.serial if claim[0] else 0)
    value, missing, log_jacobian, order = claims[0][1]
    for _, pin in claims[1:]:
        if np.shape(pin.value) != np.shape(value):
            return Pin(value, missing, NEVER, order)
        ours, theirs = (
            np.zeros(np.shape(value), bool) if m is None else m for m in (missing, pin.missing)
        )
        agree = np.all(np.isclose(value, pin.value, rtol=1e-12, atol=0) | ours | theirs)
        if added := int(np.sum(ours & ~theirs)):
            value, log_jacobian = np.where(ours, pin.value, value), log_jacobian + pin.log_jacobian
            order += min(added, pin.order)
            missing = ours & theirs if (ours & theirs).any() else None
        log_jacobian += 0.0 if agree else NEVER
    return Pin(value, missing, log_jacobian, order)


def same_pin(a: Pin | None, b: Pin | None) -> bool:
    """Whether two pins give the same value and weight."""
    return a is b or bool(a and b and all(map(same, a, b, strict=False)))
