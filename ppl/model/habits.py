"""What to write in place of the names and arguments that other systems have."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from ppl.errors import BadType

NAMES = {
    "Bernoulli": "`Flip(p)`",
    "Categorical": "`Select(weights)`",
    "Deterministic": "the expression itself, as in `ppl.sample(total=a + b)`",
    "MvNormal": "`MultivariateNormal(mean, cov)`",
    "Potential": "`m.log_constrain(f)`",
    "TruncatedNormal": "`Truncated(Normal(mean, sd), low, high)`",
    "math": "NumPy's functions, such as `np.exp(m)`",
}
_OPTIONS = {
    "observed": "Give data with `.condition(data)`.",
    "size": "Give the number of draws as `shape=`.",
    "dims": "Give the number of draws as `shape=`.",
}


def explaining(init: Callable[..., None]) -> Callable[..., None]:
    """A constructor that answers arguments which do not fit with the ones that it takes."""

    @functools.wraps(init)
    def checked(self: Any, *args: Any, **options: Any) -> None:
        try:
            init(self, *args, **options)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # the arguments did fit
                raise
            raise _misfit(type(self).__name__, init, args, options) from None

    return checked


def _misfit(family: str, init: Any, args: tuple[Any, ...], options: dict[str, Any]) -> BadType:
    _, *taken = inspect.signature(init).parameters.values()
    names = [p.name + "=" * (p.kind is p.KEYWORD_ONLY) for p in taken]
    given = [f"{len(args)} by position", *(f"`{key}=`" for key in options)]
    hints = [_OPTIONS[key] for key in options if key in _OPTIONS]
    if "scale" in options and "rate" in names:
        hints.append("A rate is 1 / scale.")
    if args and isinstance(args[0], str):
        hints.insert(0, f"Give its name last, as `name={args[0]!r}`.")
    text = f"{family} takes `({', '.join(names)})`, but was given {', '.join(given)}."
    return BadType(" ".join([text, *hints]))
