"""A finite problem, eliminated: from the variables of its graph back to its models."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.elimination.ordering import greedy_order
from ppl.compiler.factors import FactorGraph
from ppl.compiler.lower import lower
from ppl.compiler.program import Lookup, Program
from ppl.errors import LimitExceeded, Unsupported
from ppl.inference.finite.solution import Draws, Solution, TooCostly, best_state
from ppl.inference.finite.support import Scope
from ppl.inference.outcomes import Outcomes
from ppl.inference.seeds import chain_generators
from ppl.inference.trace import Trace, as_array
from ppl.kernels.stream import new_stream
from ppl.model.core import Model
from ppl.structure.draws import Batch
from ppl.structure.problem import Problem

JOINT_CELLS = 2**22  # the entries in all the values of an array that is asked for whole
ADVICE = "Use ppl.sample, which needs no such table."

# For a model that names the values of one variable: that variable, and those names.
Columns = dict[Model[Any], tuple[int, list[Any]] | None]


class Answers:
    """Raises `Unsupported` if a problem is not finite, and `LimitExceeded` past `budget` cells.

    A kept `program` comes with the graph or the solution that has the `evidence` in it.
    """

    def __init__(
        self,
        problem: Problem,
        budget: float,
        program: Program | None = None,
        evidence: FactorGraph | Solution | None = None,
        columns: Columns | None = None,
    ) -> None:
        self.problem, self.budget = problem, budget
        self.program = program or finite_program(problem)
        self._values: dict[int, NDArray[Any]] = {}  # each domain as an array
        self._columns = {} if columns is None else columns
        self._prepared = False
        if isinstance(evidence, Solution):
            self.solution = evidence
            return
        assert self.program.graph is not None
        with self._within_budget():
            self.solution = Solution.of(evidence or self.program.graph, budget)
            if failures := self.program.failures:
                failed = self.solution.first_possible([(f.scope, f.cells) for f in failures])
                if failed is not None:
                    raise failures[failed].error

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_values": {}}

    def by_entry(self, model: Model[Any]) -> Outcomes:
        """A model's values. Each entry of an array has its own weights."""
        self._prepare_scopes()
        lookups, shape = self.program.lookups[model], self.program.columns[model].shape
        marginals = [self._marginal(lookup) for lookup in lookups]
        if not shape or any(marginal.values.ndim > 1 for marginal in marginals):
            return marginals[0]  # one table holds its whole values
        most = max((len(marginal.values) for marginal in marginals), default=1)
        values = np.array([np.resize(marginal.values, most) for marginal in marginals])
        weights = np.zeros((len(lookups), most))
        for row, marginal in zip(weights, marginals, strict=True):
            row[: len(marginal.values)] = marginal.weights
        return Outcomes(values.T.reshape(most, *shape), weights.T.reshape(most, *shape))

    def frequencies(self, model: Model[Any]) -> dict[Any, float] | None:
        """The quick way for a reported model that names the values of one variable, else None."""
        if model not in self._columns:
            if model not in self.program.columns:
                return None
            self._columns[model] = self._column(model)
        column = self._columns[model]
        return column and self.solution.frequencies(*column)

    def _column(self, model: Model[Any]) -> tuple[int, list[Any]] | None:
        if self.program.columns[model].shape:
            return None
        scope, codes, domain = self.program.lookups[model][0]
        kinds = set(map(type, domain))
        if len(scope) != 1 or len(kinds) > 1 or not kinds <= {bool, int, str}:
            return None
        order = codes.tolist()
        if order[0] < 0 or order != sorted(set(order)):
            return None
        return scope[0], [domain[code] for code in order]

    def whole(self, model: Model[Any], limit: int = JOINT_CELLS) -> Outcomes | None:
        """An array's joint values, unless they hold more than `limit` entries."""
        lookups, solution = self.program.lookups[model], self.solution
        scope = solution.free(dict.fromkeys(v for lookup in lookups for v in lookup.scope))
        if len(scope) > math.log2(limit) or solution.cells(scope) * len(lookups) > limit:
            return None
        try:
            weights = solution.joint(scope)
        except TooCostly:
            return None
        kept = np.flatnonzero(weights)
        digits = np.unravel_index(kept, [solution.cells([v]) for v in scope]) if scope else ()
        states = dict(zip(scope, digits, strict=True))
        entries = []
        for lookup in lookups:
            free, codes = self._sliced(lookup)
            chosen = codes[tuple(states[v] for v in free)]
            entries.append(self._domain(lookup)[np.broadcast_to(chosen, kept.shape)])
        values = np.array(entries, ndmin=2).swapaxes(0, 1)
        values = values.reshape(len(kept), *self.program.columns[model].shape)
        return Outcomes(values, weights[kept] / weights.sum())

    def trace(self, chains: int, draws: int) -> Trace:
        """Independent draws, which are the same each time."""
        source = Draws(self.solution.graph, self.solution.plan, self.program.watched)
        streams = map(new_stream, chain_generators(0, chains))
        return self._trace([source.take(stream, draws) for stream in streams])

    def best(self) -> Trace:
        """One draw: a state of the greatest weight."""
        state, top = best_state(self.solution.graph, self.solution.plan)
        return self._trace([(state[None, self.program.watched], np.array([top]))])

    def _trace(self, chains: Sequence[tuple[NDArray[Any], NDArray[np.float64]]]) -> Trace:
        base, read = self.solution.base[self.program.watched], self.program.read
        batches = [Batch(read(None, base.astype(np.int32) + s), {"lp": lp}) for s, lp in chains]
        return Trace(self.program.columns, batches)

    def _prepare_scopes(self) -> None:
        """Find in one pass the joint tables of all entries, if they fit in it together."""
        if not self._prepared:
            self._prepared = True
            lookups = (lookup for model in self.program.lookups.values() for lookup in model)
            with suppress(TooCostly):
                self.solution.prepare(self.solution.free(k.scope) for k in lookups if k.scope[1:])

    def _marginal(self, lookup: Lookup) -> Outcomes:
        scope, codes = self._sliced(lookup)
        with self._within_budget():
            joint = self.solution.joint(scope)
        weights = np.bincount(codes.ravel() + 1, joint, len(lookup.domain) + 1)[1:]
        kept = weights.nonzero()
        return Outcomes(self._domain(lookup)[kept], weights[kept] / weights.sum())

    def _sliced(self, lookup: Lookup) -> tuple[Scope, NDArray[np.int64]]:
        scope = self.solution.free(lookup.scope)
        if scope == lookup.scope:
            return scope, lookup.codes
        return scope, self.solution.sliced(lookup.scope, lookup.codes)

    def _domain(self, lookup: Lookup) -> NDArray[Any]:
        if id(lookup.domain) not in self._values:
            self._values[id(lookup.domain)] = as_array(lookup.domain)
        return self._values[id(lookup.domain)]

    @contextmanager
    def _within_budget(self) -> Iterator[None]:
        try:
            yield
        except TooCostly as error:
            count, culprit = _tangle(error.graph, self.budget, len(self.program.owners))
            label = self.problem.label(self.program.owners[culprit])
            raise LimitExceeded(
                f"Exact inference needs tables of more than {int(self.budget):,} cells: {label} "
                f"is one of {count:,} variables that are too closely tied. {ADVICE}"
            ) from None


def finite_program(problem: Problem) -> Program:
    """A program with a factor graph and look-ups, or `Unsupported`."""
    try:
        program = lower(problem, lookups=True)
    except Unsupported as error:
        found = None
        with suppress(Unsupported):  # a tape shows which model is at the root of it
            found = lower(problem)
        if found is None or found.graph is not None:
            raise Unsupported(f"Exact inference cannot run: {error} Use ppl.sample.") from None
        program = found
    if program.graph is None:
        continuous = next(iter(program.slots), None)
        culprit = next(iter(program.integers.models), problem.models[-1])
        reason = "takes too many values for a table" if continuous is None else "is continuous"
        label = problem.label(culprit if continuous is None else continuous)
        raise Unsupported(
            f"Exact inference needs finite models, but {label} {reason}. Use ppl.sample."
        )
    return program


def _tangle(graph: FactorGraph, budget: float, owned: int) -> tuple[int, int]:
    """How many variables are left when the budget runs out, and the one in the most factors."""
    n = len(graph.cardinality)
    ties = np.bincount(graph.scope, minlength=n) + 1
    ties[greedy_order(graph, np.zeros(n, np.int64), np.ones(n), True, budget, budget).variables] = 0
    return int(np.count_nonzero(ties)), int(ties[:owned].argmax())
