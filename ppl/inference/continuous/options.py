"""The check on the real numbers that users give to the samplers."""

import math
from numbers import Real

from ppl.errors import BadValue


def check_range(name: str, value: object, high: float = math.inf) -> float:
    """A number strictly between 0 and `high`."""
    if not isinstance(value, Real) or not 0 < float(value) < high:
        wanted = "a positive number" if high == math.inf else f"between 0 and {high}"
        raise BadValue(f"{name} must be {wanted}, but it is {value!r}. Change it, or leave it out.")
    return float(value)
