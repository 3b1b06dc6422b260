"""What the parts of the lowering share: the values so far, and how the models use each other."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from ppl.compiler import values
from ppl.compiler.algebra import SYMBOLIC_CELLS, Algebra
from ppl.compiler.densities import Densities
from ppl.compiler.forms import Guarded
from ppl.compiler.nodes import Node, Rule
from ppl.compiler.operations import Operations
from ppl.compiler.values import Failed, Table
from ppl.compiler.weights import Weights
from ppl.model.chain import Scoped
from ppl.model.core import Model
from ppl.model.evidence import Fact
from ppl.model.program import identity
from ppl.model.values import plain, same, show, value_key
from ppl.structure.kinds import Kinds
from ppl.structure.problem import Problem
from ppl.structure.tables import Domain


class Context:
    """The state of one lowering. `step` gives a model's value from those of the models it uses."""

    step: Callable[[Model[Any]], Any]

    def __init__(self, problem: Problem, jacobian: bool, centred: Any, exact: bool = False) -> None:
        self.problem, self.graph, self.jacobian = problem, problem.graph, jacobian
        self.centred, self.kinds = centred, Kinds(self.graph)
        self.funnels: dict[Model[Any], None] = {}
        self.unfolded: Mapping[Model[Any], Model[Any]] = {}  # as `lower` was given it
        self.slots: dict[Model[Any], slice] = {}
        self.algebra = Algebra(exact)
        self.nodes = self.algebra.nodes
        self.operations = Operations(self.algebra)
        self.densities = Densities(self.algebra)
        self.weights = Weights(self.algebra)
        self.values: dict[Model[Any], Any] = {}
        self.doubts: list[tuple[Model[Any], Any]] = []  # values with cells that have failed
        self.absorbed: set[Model[Any]] = set()  # results whose Chain is drawn in their place
        self.hard: list[Node] = []  # weights on the tape that forbid some states
        # For the node of each constraint's log: the constraint, and the value that it weighs.
        self.logs: dict[int, tuple[Fact, Any]] = {}
        self._open: set[Model[Any]] = set()

    def is_centred(self, funnel: Model[Any]) -> bool:
        """Whether a latent with a random scale stays as it was written."""
        return self.centred if isinstance(self.centred, bool) else funnel in self.centred

    def value(self, root: Model[Any]) -> Any:
        """A model's value, which is worked out now if its turn has not come yet."""
        known = self.values
        if root in known:
            return known[root]
        owner, pending = self.nodes.owner, [root]
        while pending:
            model = pending[-1]
            if waiting := [used for used in self.graph.uses(model) if used not in known]:
                pending += waiting
            elif pending.pop() not in known:
                if model in self._open:
                    raise self.algebra.refuse("is observed through a function of itself", model)
                self._open.add(model)
                known[model] = self.step(model)
        self.nodes.owner = owner
        return known[root]

    @cached_property
    def uses(self) -> Counter[Model[Any]]:
        """How often each model is used: by another model, by the report or by evidence."""
        problem = self.problem
        by_models = chain.from_iterable(map(self.graph.uses, problem.models))
        return Counter(chain(by_models, problem.report, [f.model for f in problem.evidence]))

    def constant(self, model: Model[Any]) -> Any:
        """The value that a constant or an intervened model had when the problem was frozen."""
        return plain(self.graph.domains[model][0])  # type: ignore[index]

    def inner(self, model: Model[Any]) -> Model[Any] | None:
        """The model whose value a model always has, if there is one."""
        if model in self.graph.forced:
            return None
        if isinstance(model, Scoped) or getattr(model, "f", None) is identity:
            return model.args[0]
        return self.graph.stand_ins.get(model)

    def code(self, cell: Any, domain: Domain) -> int:
        """The index in `domain` of a plain value, which data may have given another type."""
        found = self.graph.shared.codes(domain).get(value_key(cell))
        if found is None:
            found = next((k for k, known in enumerate(domain) if same(known, cell)), None)
        if found is None:
            raise self.algebra.refuse(f"meets the value {show(cell)}, which was not foreseen")
        return found

    def coded(self, value: Any, domain: Domain) -> Any:
        """The index in `domain` of a finite value. It is 0 where the value has failed."""
        return self.algebra.apply(("coded", id(domain)), _Coded(self, domain), [value])

    def finite(self, model: Model[Any], value: Any) -> Any:
        """A finite model's value with no nodes among its cells."""
        if type(value) is Table and not value.form.symbolic:
            return value
        if Node not in map(type, values.cells(value)):
            return value
        domain = self.graph.domains[model] or ()
        return self.algebra.derive(self.coded(value, domain), domain)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """A NumPy expression that works entry by entry, of any values."""
        return self.algebra.apply(function, partial(self.cell, function), args, SYMBOLIC_CELLS)

    def cell(self, function: Callable[..., Any], *args: Any) -> Any:
        """A NumPy expression that works entry by entry, of cells."""
        if Node in map(type, args):
            return self.nodes.call(function, args)
        result = np.asarray(function(*args))
        return result if result.ndim else result.item()


class _Coded(Guarded):
    def __init__(self, context: Context, domain: Domain) -> None:
        self.context, self.domain = context, domain

    def __call__(self, cell: Any) -> Any:
        if type(cell) is Failed:
            return 0
        if type(cell) is not Node:
            return self.context.code(cell, self.domain)
        numbers = [v if type(v) in (bool, int, float) else np.nan for v in self.domain]
        if len({*numbers} - {np.nan}) < sum(n == n for n in numbers) or cell.shape:
            raise self.context.algebra.refuse("has values that a tape cannot tell apart")
        if numbers == list(range(len(numbers))):
            return cell
        return self.context.nodes.call(_find, (cell, np.array(numbers, float)), Rule.LEADING, ())


def _find(x: Any, numbers: Any) -> Any:
    return np.sum((np.expand_dims(x, -1) == numbers) * np.arange(numbers.shape[-1]), axis=-1)
