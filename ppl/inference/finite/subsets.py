"""Tells which subsets of a finite problem's evidence can hold, after lowering it only once."""

import math
from collections.abc import Hashable

import numpy as np

from ppl.compiler.elimination.incidence import incidence
from ppl.compiler.factors import FactorGraph
from ppl.errors import ImpossibleEvidence, SearchExhausted, Unsupported
from ppl.inference.finite.observing import factor_of, has_few_values, program_without
from ppl.inference.finite.support import Starts, only_factors, search, settle, with_factors
from ppl.kernels.finite.support import hard_factors
from ppl.kernels.stream import new_stream
from ppl.model.evidence import Fact
from ppl.structure.problem import Problem

# Work is counted in the cells that a search looks at.
QUICK_PASSES = 30  # over the tables, by a search that comes before any planning
CALL_CELLS, PLANNING_CELLS_PER_VARIABLE = 5_000, 2_000

Verdict = tuple[bool | None, int]  # whether it is impossible, if that is known, and the work done


def examine(graph: FactorGraph) -> Verdict:
    """Whether a graph has no state of positive weight."""
    starts, work = None, PLANNING_CELLS_PER_VARIABLE * len(graph.cardinality)
    try:
        starts = Starts(settle(graph))
        starts.find(new_stream(np.random.default_rng(0)))
        impossible: bool | None = False
    except ImpossibleEvidence:
        impossible = True
    except SearchExhausted:
        impossible = None
    return impossible, work + (starts.effort if starts else 0)


class Subsets:
    """`facts` are those that rule out some of a few values. All other evidence always counts.

    Raises `ModelError` if the problem has no factor graph without these facts.
    """

    def __init__(self, problem: Problem) -> None:
        self.facts = _excluding(problem)
        program = program_without(problem, self.facts)
        if program.graph is None or any(program.columns[f.model].shape for f in self.facts):
            raise Unsupported("The evidence is not on single values.")
        index = incidence(program.graph)
        hard = hard_factors(program.graph, index)
        factors = [factor_of(program, fact) for fact in self.facts]
        self._graph = with_factors(only_factors(program.graph, hard), factors)
        self._always = np.arange(len(self._graph.table_start)) < hard.sum()
        self._place = {id(fact): place for place, fact in enumerate(self.facts, int(hard.sum()))}
        self._effort = QUICK_PASSES * (CALL_CELLS + int(index.size[hard].sum()) + len(factors))
        self._stream = new_stream(np.random.default_rng(0))

    def check(self, facts: list[Fact]) -> Verdict:
        """Whether these cannot all hold."""
        chosen = self._always.copy()
        chosen[[self._place[id(fact)] for fact in facts]] = True
        graph = only_factors(self._graph, chosen)
        found = search(graph, self._stream, 1, self._effort)
        work = CALL_CELLS + found.effort + 10 * len(graph.scope)
        if len(found.states) or found.complete:
            return not len(found.states), work
        impossible, more = examine(graph)
        return impossible, work + more


def _excluding(problem: Problem) -> list[Fact]:
    known: dict[Hashable, bool] = {}
    facts = []
    for fact in problem.evidence:
        domain = problem.graph.domains[fact.model] or ()
        key = fact.kind, id(fact.payload), id(domain)
        if key not in known and has_few_values(fact, problem.graph):
            try:
                known[key] = -math.inf in list(map(fact.log_weight, domain))
            except Exception:  # lowering knows whether that value has weight
                known[key] = False
        if known.get(key):
            facts.append(fact)
    return facts
