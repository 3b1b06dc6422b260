"""The errors that users meet."""

from collections.abc import Iterable
from typing import Any

# The next step, where a function gives a model in place of a value.
OTHER_MODEL = (
    " A function sees only the values of its own arguments: pass it every model that it uses, as "
    "in `Apply(a, b, f)` or `Pair(a, b).constrain(f)`, and use `Chain` if it returns a model."
)


class ModelError(Exception):
    """A model, its evidence or a request about them is at fault.

    >>> ppl.Flip(1.2, name="coin")
    Traceback (most recent call last):
    ppl.errors.BadValue: coin: p must be between 0 and 1, but it is 1.2. Change that argument.
    """


class BadValue(ModelError, ValueError):
    """An argument, a datum or a function's result is one that the model cannot take.

    >>> ppl.Flip(0.5, name="coin").condition("heads")
    Traceback (most recent call last):
    ppl.errors.BadValue: coin takes False and True (or 0 and 1), but the data has 'heads'...
    """


class BadType(ModelError, TypeError):
    """Something is used where its kind makes no sense, such as a model in a Python `if`.

    >>> bool(ppl.Flip(0.5, name="coin"))
    Traceback (most recent call last):
    ppl.errors.BadType: coin is a model, so Python's `if`...
    """


class ImpossibleEvidence(ModelError):
    """The evidence has probability zero. `conflict` holds the handles that cannot all hold.

    >>> a = ppl.Flip(0.5, name="a")
    >>> seen = [a.condition(True), (~a).condition(True)]
    >>> try:
    ...     ppl.exact(a)
    ... except ppl.ImpossibleEvidence as error:
    ...     len(error.conflict)
    2
    """

    def __init__(self, message: str, conflict: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.conflict = tuple(conflict)


class SearchExhausted(ModelError):
    """A bounded search found no state that satisfies the evidence, though one may exist.

    >>> x = ppl.Normal(0, 1)
    >>> _ = x.condition(lambda value: str(value) == "0.5")
    >>> ppl.importance(x, draws=10, seed=1)
    Traceback (most recent call last):
    ppl.errors.SearchExhausted: ...
    """


class LimitExceeded(ModelError):
    """A job is past one of the stated limits.

    >>> ppl.forward(ppl.Normal(0, 1), draws=10**12)
    Traceback (most recent call last):
    ppl.errors.LimitExceeded: ...
    """


class Unsupported(ModelError):
    """A method or an engine cannot run this model. The message names the model responsible.

    >>> ppl.exact(ppl.Normal(0, 1, name="height"))
    Traceback (most recent call last):
    ppl.errors.Unsupported: Exact inference needs finite models, but height is continuous...
    """


class Restart(Exception):
    """Tells a driver to freeze its problem afresh and start again. Users never meet it.

    Either a lazy attribute brought new evidence; or a trace did not match its function, and then
    `tracing` is false; or evidence cannot be weighed piece by piece, and then `staged` is.
    """

    def __init__(self, tracing: bool | None = None, staged: bool = True) -> None:
        super().__init__(tracing, staged)
        self.tracing, self.staged = tracing, staged
