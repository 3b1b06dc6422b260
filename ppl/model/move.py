"""`Move`: the proposal steps that a model's `proposal_scheme` is written in."""

from __future__ import annotations  # `inspect.signature` would look for the names of type checking

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ppl.model.core import Model


class Move(ABC):
    """A scheme says what to propose, and the engine works out the acceptance ratio.

    After the proposal the engine runs the scheme again on the new state with the same choices, to
    find the chance of the reverse move. So a choice may depend on the state. A condition is a
    `Condition`, a predicate, a value or None.

    >>> class Both(ppl.Apply):
    ...     def proposal_scheme(self, move, condition):
    ...         for arg in self.args:
    ...             move.propose_arg(arg)
    >>> ppl.check(Both(ppl.Flip(0.2), ppl.Flip(0.7), max), seed=1).biased
    False
    """

    @abstractmethod
    def choose(self, weights: Sequence[float]) -> int:
        """An index, in proportion to its weight."""

    @abstractmethod
    def pick(self, n: int) -> int:
        """One of the whole numbers below `n`, equally likely."""

    def chance(self, p: float) -> bool:
        """True with probability `p`."""
        return self.choose((p, 1 - p)) == 0

    @abstractmethod
    def value(self, model: Model[Any]) -> Any:
        """The value that an active model has before the move."""

    @abstractmethod
    def propose_this(self, condition: Any = None) -> None:
        """Propose this model's own randomness."""

    @abstractmethod
    def propose_arg(self, arg: Model[Any], condition: Any = None) -> None:
        """Run the scheme of an active argument, passing a condition down to it."""

    @abstractmethod
    def propose_any_arg(self, condition: Any = None) -> None:
        """Run the scheme of one active argument, passing down this model's inverted condition."""

    @abstractmethod
    def propose_jointly(self, models: Sequence[Model[Any]], f: Callable[..., Any]) -> None:
        """Propose the randomness of several models at once.

        `f(rng, *rands)` returns their new randomness, and log q(old | new) - log q(new | old).
        """

    @abstractmethod
    def with_updates_to(self, *models: Model[Any]) -> None:
        """Update these models even if nothing that they use has changed."""

    @abstractmethod
    def assess_old_density(self) -> None:
        """Note this model's density before the move. The engine does so whenever it changes."""

    @abstractmethod
    def assess_new_density(self) -> None:
        """Work out this model's density after the move. The engine does so whenever it changes."""

    @abstractmethod
    def result_shares_models(self) -> bool:
        """For a Chain: whether its arguments and its result use a common random model."""

    @abstractmethod
    def propose_result(self, condition: Any = None) -> None:
        """For a Chain: run the scheme of its result."""

    @abstractmethod
    def renew_result(self, condition: Any = None) -> None:
        """For a Chain: draw its result afresh, be it the old one or a new one."""
