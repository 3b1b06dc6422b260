"""The contract between a Markov chain sampler and whatever drives it."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.structure.draws import Batch, Column

if TYPE_CHECKING:
    from ppl.model.core import Model


class PlanStep(NamedTuple):
    """What runs on one part of a model, and why."""

    method: str
    engine: str  # "compiled" or "objects"
    part: str
    reason: str


class Sampler[State](ABC):
    """`init` plus `advance`. One sampler serves all chains, each of which owns a state.

    Samplers and states pickle, and `advance` may run on several threads at once for different
    states. A chain's draws do not depend on how they are split into calls to `advance`.

    >>> from ppl.inference.planner import plan
    >>> from ppl.structure.problem import Problem
    >>> sampler = plan(Problem.of([ppl.Flip(0.5)]))
    >>> state = sampler.init(np.random.default_rng(1), warmup=0)
    >>> sampler.advance(state, 10).blocks[0].shape
    (10, 1)
    """

    columns: dict[Model[Any], Column]  # where each reported model lies in a batch
    plan: tuple[PlanStep, ...]
    warmup: int = 0  # the warm-up draws that this sampler wants by default
    independent: bool = False  # draws are exact and independent by construction
    releases_gil: bool = True
    updates_per_draw: int = 1  # single-site updates or MH steps in one draw

    @abstractmethod
    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> State:
        """A state of positive weight, which adapts during its first `warmup` draws.

        `previous` is a chain's state from before an edit, perhaps another sampler's. It is a hint
        for the position and the tuning, and is ignored where it does not fit.
        Raises `ImpossibleEvidence` or `SearchExhausted`.
        """

    @abstractmethod
    def advance(self, state: State, n: int) -> Batch:
        """Move `state` in place by `n` draws, warm-up ones included, and return them."""

    def init_all(self, rngs: list[np.random.Generator]) -> list[State | None]:
        """The states of all the chains, if they are cheaper together. None leaves one to `init`."""
        return [None] * len(rngs)

    def hasten(self) -> None:  # noqa: B027
        """Prefer prompt draws to many, since someone is watching. Call it before `init`."""

    def retune(self, states: list[State]) -> bool:
        """Make chains that diverged more careful. If so, they start their warm-up again."""
        return False
