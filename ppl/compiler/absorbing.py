"""Finds the Chains that can be drawn in the place of their results.

A Chain whose results nothing else uses *absorbs* them: it becomes one source of randomness, whose
density is that of its active result. So a CPD is one variable, not one for each row.
"""

from collections.abc import Sequence
from typing import Any

from ppl.compiler.choices import Choices
from ppl.compiler.context import Context
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution

ABSORBED_DEPTH = 6  # Chains within Chains that become one source
MIXED_RESULTS = 256  # values of a private parent that are summed within a density


class Absorbing:
    """Which Chains can absorb. One among `mixtures`, such as a Dist, absorbs its parent too."""

    def __init__(self, context: Context, choices: Choices) -> None:
        self.context, self.graph, self.choices = context, context.graph, choices
        self.mixtures: set[Model[Any]] = set()
        self._depths: dict[Model[Any], int] = {}

    def note(self, chain: Model[Any]) -> bool:
        """Whether a Chain can absorb its results. Those that are Chains are noted before it."""
        if chain in self.context.unfolded:
            return False
        depth, options = 0, self.choices.options(chain)
        for option in options:
            if not isinstance(option, Constant):
                source = isinstance(option, Distribution) or option in self._depths
                if not source or not self._is_private(option):
                    return False
                depth = max(depth, 1 + self._depths.get(option, 0))
        if depth > ABSORBED_DEPTH:
            return False
        if self._has_private_parent(chain) and all(map(self._is_closed, options)):
            self.mixtures.add(chain)
        elif not depth:
            return False
        self._depths[chain] = depth or 1
        return True

    def _is_private(self, model: Model[Any]) -> bool:
        graph = self.graph
        return self.context.uses[model] == 1 and not (
            model in graph.forced or model in graph.opaque
        )

    def _has_private_parent(self, chain: Model[Any]) -> bool:
        if len(chain.args) != 1 or not isinstance(parent := chain.args[0], Distribution):
            return False
        results = self.graph.results[chain]
        few = len(results) <= MIXED_RESULTS and all(isinstance(r, Model) for r in results)
        return few and self._is_private(parent)

    def _is_closed(self, model: Model[Any]) -> bool:
        """Whether a result uses only constants, so that nothing asks whether it is active."""
        if model in self.mixtures:
            model = model.args[0]
        elif model in self._depths:
            return False
        return all(isinstance(arg, Constant) for arg in model.args)

    def parts(self, chain: Model[Any]) -> Sequence[Model[Any]]:
        """What a Chain takes the place of."""
        return self.graph.uses(chain) if chain in self.mixtures else self.choices.options(chain)

    def members(self, chain: Model[Any]) -> list[Model[Any]]:
        """The results, at any depth, that a model can absorb."""
        options = self.choices.options(chain) if chain in self._depths else ()
        return [member for option in options for member in (option, *self.members(option))]

    def absorb(self, chain: Model[Any]) -> None:
        """Draw a Chain in the place of its parts, and of theirs."""
        for part in self.parts(chain):
            if not part.fixed and part not in self.context.absorbed:
                self.context.absorbed.add(part)
                if part in self._depths:
                    self.absorb(part)
