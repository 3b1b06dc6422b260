"""Keeps the latest finite program without its evidence, so that new observations need no lowering.

This serves only models that cannot change between two calls: those with no knob and no function
of the user's, such as a network from a file. Their evidence has to be plain observations.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.compiler.program import Program
from ppl.errors import ModelError
from ppl.inference.finite.answers import finite_program
from ppl.inference.finite.support import with_factors
from ppl.model.chain import Switch
from ppl.model.compose import Apply
from ppl.model.conditions import Equals, NoneOf, OneOf
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import CONDITION, Fact
from ppl.model.operators import Ufunc
from ppl.model.universe import universe_of
from ppl.model.values import SCALARS
from ppl.structure.graph import Graph
from ppl.structure.naming import name_models
from ppl.structure.problem import Problem
from ppl.structure.relevance import candidates

KEPT_MODELS = 20_000  # a larger program is not kept
OBSERVED_VALUES = 256  # a model with more is better lowered together with its observation


class Kept(NamedTuple):
    """A program without evidence, which has a look-up for each of `roots`."""

    roots: frozenset[Model[Any]]
    problem: Problem
    explored: int  # the size that the problem's graph had
    program: Program


_latest: list[Kept] = []


def recognised(models: Sequence[Any], named: Mapping[str, Any]) -> Problem | None:
    """The problem of a query over the kept models, found without exploring them again."""
    for kept in _latest[:]:
        roots, before = kept.roots, kept.problem
        graph, universes = before.graph, before.universes
        if _has_grown(kept) or any(u.interventions() for u in universes):
            return None
        names = name_models(models, named)
        queries = dict.fromkeys(names.values())
        if not queries.keys() <= roots or tuple({universe_of(m): 0 for m in queries}) != universes:
            return None
        version = sum(universe.version for universe in universes)
        facts = candidates(queries, universes)
        parts = {before.part_labels[model] for model in queries}
        if roots == {*queries, *(fact.model for fact in facts)} and all(
            _is_plain(fact, graph) and before.part_labels[fact.model] in parts for fact in facts
        ):
            problem = Problem(names, facts, graph)
            problem.universes, problem.version = universes, version
            return problem
    return None


def conditioned(problem: Problem) -> Program | None:
    """A problem's program, as a kept one times its observations. None if it has no such form."""
    if problem.forced or not all(_is_plain(fact, problem.graph) for fact in problem.evidence):
        return None
    roots = frozenset([*problem.report, *(fact.model for fact in problem.evidence)])
    kept = next((k for k in _latest[:] if k.roots == roots and not _has_grown(k)), None)
    kept = kept or _keep(problem, roots)
    if kept is None or kept.program.graph is None:
        return None
    factors = []
    for fact in problem.evidence:
        scope, codes, domain = kept.program.lookups[fact.model][0]
        weights = [*map(fact.log_weight, domain), 0.0]  # the last is for code -1, a failure
        factors.append((scope, np.array(weights)[codes]))
    return replace(kept.program, graph=with_factors(kept.program.graph, factors))


def _has_grown(kept: Kept) -> bool:
    """Whether later questions have brought other models into the graph."""
    return len(kept.problem.graph.domains) != kept.explored


def _keep(problem: Problem, roots: frozenset[Model[Any]]) -> Kept | None:
    graph = problem.graph
    if len(graph.domains) > KEPT_MODELS or graph.opaque or not all(map(_is_inert, graph.domains)):
        return None
    prior = problem.reporting(fact.model for fact in problem.evidence).having([])
    try:
        kept = Kept(roots, problem, len(graph.domains), finite_program(prior))
    except ModelError:  # the evidence may rule the cause out
        return None
    if kept.program.failures or any(kept.program.columns[f.model].shape for f in problem.evidence):
        return None
    _latest[:] = [kept]
    return kept


def _is_plain(fact: Fact, graph: Graph) -> bool:
    """Whether a fact only rules out some, and not all, of a few values."""
    condition, domain = fact.payload, graph.domains[fact.model]
    if fact.kind != CONDITION or type(condition) not in (Equals, OneOf, NoneOf):
        return False
    if domain is None or len(domain) > OBSERVED_VALUES or fact.model.shape:
        return False
    return getattr(condition, "missing", None) is None and any(map(condition, domain))


def _is_inert(model: Model[Any]) -> bool:
    if type(model) is Constant:
        return type(model.value) in SCALARS or type(model.value) is np.ndarray
    if not type(model).__module__.startswith("ppl."):
        return False
    if isinstance(model, Apply):
        is_native = isinstance(model, Ufunc) and model.f.__name__.isidentifier()  # no frompyfunc
        return is_native or getattr(model.f, "self_contained", False)
    return isinstance(model, Distribution | Switch)
