"""MCMC kernels that compose: on chosen models, in sequence, and as a mixture.

Each leaves the posterior unchanged, and so does any composition. One is a `method=` for
`ppl.sample`, where a draw is one application of it, on the object engine.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from ppl.errors import BadType, BadValue
from ppl.inference.asking import count
from ppl.inference.mh import ChainState, MHSampler
from ppl.inference.sampler import PlanStep
from ppl.model.chain import Chain
from ppl.model.compose import Apply
from ppl.model.core import Model, NoRandModel
from ppl.model.values import show
from ppl.objects import kernel as engine
from ppl.structure.naming import name_models
from ppl.structure.problem import Problem


class Kernel(ABC):
    """A Markov kernel made of `MH` steps. A subclass says which of them run in one draw.

    >>> from ppl.inference import MH, Kernel
    >>> isinstance(MH(), Kernel)
    True
    """

    parts: tuple[Kernel, ...] = ()

    @abstractmethod
    def steps(self, random: Callable[[], float]) -> Iterator[MH]:
        """The steps of one draw. They may depend on `random`, but not on the state."""

    def sampler(self, problem: Problem) -> ComposedSampler:
        """The sampler for a problem."""
        return ComposedSampler(problem, self)

    def leaves(self) -> list[MH]:
        """Every step that may run."""
        found: list[Kernel] = [self]
        for kernel in found:
            found += kernel.parts
        return [kernel for kernel in found if isinstance(kernel, MH)]


class MH(Kernel):
    """Metropolis-Hastings steps on some models, or with none a sweep over the whole problem.

    `proposal` is a distribution, or a function from the present value to one, for each of the
    models. It is checked against them, and is theirs throughout a composition.

    >>> from ppl.inference import MH
    >>> x = ppl.Normal(3, 1)
    >>> walk = MH(x, proposal=lambda now: ppl.Normal(now, 2))
    >>> round(ppl.sample(x, method=walk, draws=200, seed=1).mean(x))
    3
    """

    def __init__(self, *models: Any, proposal: Any = None, steps: int | None = None) -> None:
        self.models = tuple(name_models(models, {}).values())
        if proposal is not None and not self.models:
            raise BadType("A proposal needs its model, as in `MH(x, proposal=...)`.")
        self.proposal = proposal
        self.count = len(self.models) if steps is None else count("steps", steps)

    def steps(self, random: Callable[[], float]) -> Iterator[MH]:
        yield self

    def __repr__(self) -> str:
        return f"MH({', '.join(model.name or repr(model) for model in self.models[:6])})"


class Cycle(Kernel):
    """Several kernels, one after another.

    >>> from ppl.inference import MH, Cycle
    >>> a, b = ppl.Flip(0.5, name="a"), ppl.Flip(0.5, name="b")
    >>> ppl.sample(a, b, method=Cycle(MH(a), MH(b)), draws=10).plan[0].reason
    'Cycle(MH(a), MH(b))'
    """

    def __init__(self, *kernels: Kernel) -> None:
        self.parts = _kernels("Cycle", kernels)

    def steps(self, random: Callable[[], float]) -> Iterator[MH]:
        for part in self.parts:
            yield from part.steps(random)

    def __repr__(self) -> str:
        return f"Cycle({', '.join(map(repr, self.parts))})"


class Mix(Kernel):
    """One of several `(weight, kernel)` clauses, chosen afresh for each draw.

    >>> from ppl.inference import MH, Mix
    >>> a = ppl.Flip(0.5, name="a")
    >>> Mix((3, MH(a)), (1, MH()))
    Mix((3, MH(a)), (1, MH()))
    """

    def __init__(self, *clauses: tuple[float, Kernel]) -> None:
        for clause in clauses:
            is_pair = isinstance(clause, tuple | list) and len(clause) == 2
            if not (is_pair and isinstance(clause[0], int | float) and 0 < clause[0] < math.inf):
                raise BadValue(
                    f"Mix takes `(weight, kernel)` pairs with positive weights, not {show(clause)}."
                )
        self.weights = [weight for weight, _ in clauses]
        self.parts = _kernels("Mix", tuple(kernel for _, kernel in clauses))
        self._edges = list(accumulate(self.weights))

    def steps(self, random: Callable[[], float]) -> Iterator[MH]:
        return self.parts[bisect(self._edges, random() * self._edges[-1])].steps(random)

    def __repr__(self) -> str:
        return f"Mix({', '.join(map(repr, zip(self.weights, self.parts, strict=True)))})"


def _kernels(owner: str, kernels: tuple[Any, ...]) -> tuple[Kernel, ...]:
    for kernel in kernels or [None]:
        if not isinstance(kernel, Kernel):
            raise BadType(
                f"{owner} takes kernels such as `MH(x)`, not {show(kernel)}. "
                "Named methods and `ParticleMH` run alone, as `method=`."
            )
    return kernels


class _Composed(engine.Kernel):
    """The engine's kernel, pointed at the models of each step in turn."""

    recipe: Kernel

    def sweep(self, steps: int) -> None:
        made = 0
        for step in self.recipe.steps(self.world.dice.random):
            self.on = step.models
            super().sweep(own := 1 if self.records is not None else step.count or steps)
            made += own
            if self.records:
                return
        self.rejected = round(self.rejected * steps / max(made, 1))


class ComposedSampler(MHSampler):
    """Runs a `Kernel`."""

    def __init__(self, problem: Problem, recipe: Kernel) -> None:
        leaves = recipe.leaves()
        chosen = list(dict.fromkeys(model for leaf in leaves for model in leaf.models))
        super().__init__(problem, _proposals(leaves), chosen)
        if all(leaf.models for leaf in leaves):
            _check_all_move(problem, chosen)
        self.recipe = recipe
        self.plan = (PlanStep("mh", "objects", "all", repr(recipe)),)

    def init(self, rng: np.random.Generator, warmup: int, previous: Any = None) -> ChainState:
        state = super().init(rng, warmup, previous)
        kernel = _Composed(state.kernel.world, self.tops)
        kernel.recipe, kernel.everything = self.recipe, state.kernel.everything
        kernel.charts, state.kernel = self.charts, kernel
        return state


def _proposals(leaves: list[MH]) -> Mapping[Model[Any], Any]:
    found: dict[Model[Any], Any] = {}
    for leaf in leaves:
        for model in leaf.models if leaf.proposal is not None else ():
            if found.setdefault(model, leaf.proposal) is not leaf.proposal:
                raise BadValue(f"{model.label} has two proposals. Join them in a Mixture.")
    return found


def _check_all_move(problem: Problem, chosen: list[Model[Any]]) -> None:
    """A model that no step moves would keep its first value, and bias the rest."""
    computed = [m for m in chosen if isinstance(m, NoRandModel) and m in problem.graph.domains]
    moved = {*chosen, *problem.graph.order(computed)}
    given = [f.model for f in problem.evidence if problem.is_fixed(f.model)]
    while given:  # an observed Chain's results are set by the observation
        moved.add(model := given.pop())
        if isinstance(model, Chain):
            given += [m for m in problem.graph.uses(model)[len(model.args) :] if m not in moved]
        elif isinstance(model, Apply):
            moved.update(problem.graph.order([model]))
    for model in problem.models:
        if not (isinstance(model, NoRandModel) or model in moved or problem.is_fixed(model)):
            raise BadValue(
                f"No step of this kernel moves {problem.label(model)}. "
                "Add it to an `MH(...)`, or add `MH()`, which moves every model."
            )
