"""Evidence as factors beside a program that was lowered without it, so that it can come and go."""

from collections.abc import Sequence

import numpy as np

from ppl.compiler.lower import lower
from ppl.compiler.program import Program
from ppl.inference.finite.support import Scope
from ppl.kernels.finite.buckets import Floats
from ppl.model.evidence import Fact
from ppl.structure.graph import Graph
from ppl.structure.problem import Problem

OBSERVED_VALUES = 256  # a model with more is better lowered together with its evidence


def has_few_values(fact: Fact, graph: Graph) -> bool:
    """Whether a fact is about a single value out of a few."""
    return 0 < len(graph.domains[fact.model] or ()) <= OBSERVED_VALUES and not fact.model.shape


def program_without(problem: Problem, facts: Sequence[Fact]) -> Program:
    """The program of the other evidence, with a look-up for the model of each of these facts."""
    apart = set(map(id, facts))
    rest = [fact for fact in problem.evidence if id(fact) not in apart]
    return lower(problem.reporting(fact.model for fact in facts).having(rest), lookups=True)


def factor_of(program: Program, fact: Fact) -> tuple[Scope, Floats]:
    """A fact's log weights over the variables that decide its model."""
    scope, codes, domain = program.lookups[fact.model][0]
    weights = [*map(fact.log_weight, domain), 0.0]  # the last is for code -1, a failure
    return scope, np.array(weights)[codes]
