"""Collapsed Gibbs sampling: Dirichlets and Betas are integrated out, and drawn back to report."""

import math
from typing import Any

from ppl.compiler.conjugate.arranging import arrange
from ppl.compiler.conjugate.reader import PRIORS, Reader
from ppl.compiler.conjugate.rows import NoMatch, need
from ppl.inference.sampler import Sampler
from ppl.model.chain import Chain, Scoped, Switch
from ppl.model.collector import paused_collector
from ppl.model.conditions import Equals
from ppl.model.core import Model
from ppl.model.discrete import Flip, Select
from ppl.model.distribution import Distribution
from ppl.model.multivariate import Multinomial
from ppl.model.operators import Op
from ppl.structure.problem import Problem

LEAST_CELLS = 25  # in all the Dirichlets and Betas; with fewer, NUTS on the sum does as well

_FAMILIES = (*PRIORS, Select, Flip, Multinomial)


def sampler_for(problem: Problem, always: bool = False) -> Sampler[Any] | None:
    """The collapsed sampler, if the evidence depends only on conjugate choices.

    Unless `always`, it is also None where the parameters are few.

    >>> from ppl.structure.problem import Problem
    >>> chances = ppl.Dirichlet(np.ones(200))
    >>> _ = ppl.Select(chances).condition([3, 1, 4])
    >>> sampler_for(Problem.of([chances])).plan[0].method
    'conjugate draws'
    """
    if not _may_match(problem, 1 if always else LEAST_CELLS):
        return None
    try:
        with paused_collector():
            reader = Reader(problem)
        need(reader.parameters)
        sources = _sources(problem, reader)
        arranged = arrange(reader.shelf, reader.sites)
    except NoMatch:
        return None
    from ppl.inference.urns import UrnSampler

    return UrnSampler(problem, reader, arranged, sources)


def _may_match(problem: Problem, least_cells: int) -> bool:
    graph, cells = problem.graph, 0
    if graph.hidden or not all(type(fact.payload) is Equals for fact in problem.evidence):
        return False
    for fact in problem.evidence:
        if isinstance(fact.model, Distribution) and type(fact.model) not in _FAMILIES:
            return False
    for model in problem.models:
        if type(model) in PRIORS:
            cells += math.prod(model.shape or ())
        elif type(model) is Scoped:
            return False
    return cells >= least_cells


def _sources(problem: Problem, reader: Reader) -> list[Model[Any]]:
    """The parameters, choices and settled models from which the report follows."""
    found, pending, seen = [], list(problem.report), set(problem.report)
    while pending:
        model = pending.pop()
        if model in reader.parameters or model in reader.choices or model in reader.settled:
            found.append(model)
            continue
        need(model not in reader.absorbed)
        if isinstance(model, Chain) and model in reader.values:
            need(all(_predates(used, model) for used in problem.graph.uses(model)))
        pending += [used for used in problem.graph.uses(model) if used not in seen]
        seen.update(problem.graph.uses(model))
    return found


def _predates(used: Model[Any], chain: Model[Any]) -> bool:
    """Whether a model would have the same value if the Chain's function made it again."""
    parts = used.args if isinstance(used, Op) and used.serial > chain.serial else (used,)
    return isinstance(chain, Switch) or all(m.fixed or m.serial < chain.serial for m in parts)
