"""Samplers that draw in blocks, so that their draws do not depend on how they are asked for."""

from abc import abstractmethod
from typing import Protocol

from ppl.inference.sampler import Sampler
from ppl.inference.trace import cut, join, length
from ppl.structure.draws import Batch


class Stocked(Protocol):
    """A chain's state, with the draws that it has made ahead."""

    ahead: Batch | None


class InBlocks[State: Stocked](Sampler[State]):
    """A subclass gives `next_block`."""

    def advance(self, state: State, n: int) -> Batch:
        parts = [state.ahead or self.next_block(state)]
        while sum(map(length, parts)) < n:
            parts.append(self.next_block(state))
        whole = join(parts)
        state.ahead = cut(whole, slice(n, None))
        return cut(whole, slice(n))

    @abstractmethod
    def next_block(self, state: State) -> Batch:
        """Move the chain on by a number of draws that depends only on its state."""
