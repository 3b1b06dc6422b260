"""What a condition on a model says about the models that it is made from.

A hint is a condition that every surviving particle meets, so a draw may be confined to it. It
depends only on that particle's own values.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.inference.particles.script import Script
from ppl.inference.particles.values import Rows, Some, codes_in, groups
from ppl.model.chain import Chain, If, Scoped
from ppl.model.conditions import Between, Condition, OneOf
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.operators import Op, Ufunc
from ppl.model.values import same

MAX_HINTED = 4096  # values of a model, or combinations of its arguments, that are tried
MAX_SEARCHED = 64  # models under a test, among which numbers are looked for
_TRUE, _BOTH = OneOf([True]), (np.bitwise_and, np.logical_and)
_BELOW = {np.less: True, np.less_equal: True, np.greater: False, np.greater_equal: False}


def allowed(script: Script, hint: Condition, model: Model[Any]) -> NDArray[np.bool_] | None:
    """Which values of a finite model meet a hint."""
    domain = script.graph.domains.get(model)
    if domain is None or len(domain) > MAX_HINTED:
        return None
    key = id(hint), id(domain)
    if key not in script.memo:
        script.memo[key] = np.array([_meets(hint, value) for value in domain]), hint
    return script.memo[key][0]  # type: ignore[no-any-return]


def _meets(hint: Condition, value: Any) -> bool:
    try:
        return bool(hint(value))
    except Exception:  # the error belongs to the particles that take this value
        return True


def feasible(script: Script, hint: Condition, model: Model[Any]) -> NDArray[np.bool_] | None:
    """Which combinations of the arguments of a table or a Chain may meet a hint, if not all."""
    graph = script.graph
    if model not in graph.tables and model not in graph.results:
        return None
    key = id(hint), model, hint in script.atoms
    if key not in script.memo:
        script.memo[key] = _feasible(script, hint, model), hint
    return script.memo[key][0]  # type: ignore[no-any-return]


def _feasible(script: Script, hint: Condition, model: Model[Any]) -> NDArray[np.bool_] | None:
    graph = script.graph
    if model in graph.tables:
        if (passes := allowed(script, hint, model)) is None:
            return None
        cells = np.append(passes, True)[graph.tables[model].codes]
    else:
        results = graph.results[model]
        found = [allowed(script, hint, r) if isinstance(r, Model) else None for r in results]
        cells = np.array([passes is None or passes.any() for passes in found])
        if hint in script.atoms:
            cells &= [not isinstance(r, Model) or may_be_atom(script, hint, r) for r in results]
        cells = cells.reshape([len(graph.domains[arg] or ()) for arg in model.args])
    return None if cells.all() or cells.size > MAX_HINTED else cells


def may_be_atom(script: Script, hint: Condition, root: Model[Any]) -> bool:
    """Whether a model may take an observed value with positive probability."""
    pending, seen = [root], {root}
    while pending:
        model = pending.pop()
        parts = script.parts(model)
        if parts and (isinstance(model, Chain | Scoped) or model in script.graph.stand_ins):
            pending += [part for part in parts if part not in seen]
            seen.update(parts)
        elif script.is_diffuse(model):
            if script.has_atoms(model):
                return True
        elif (passes := allowed(script, hint, model)) is None or passes.any():
            return True
    return False


def for_argument(
    script: Script, cells: NDArray[np.bool_], model: Model[Any], earlier: Sequence[Some], rows: Rows
) -> Iterator[tuple[Rows, Condition | None]]:
    """The hint for a model's next argument, for each group of particles that share one."""
    graph, at = script.graph, len(earlier)
    domains = [graph.domains[arg] or () for arg in model.args[: at + 1]]
    options = cells.any(axis=tuple(range(at + 1, cells.ndim))).reshape(-1, len(domains[at]))
    if options.all() or not len(rows):
        yield rows, None
        return
    if any(_is_graded(script, arg) for arg in model.args[:at]):
        yield rows, _among(script, domains[at], options.any(axis=0))
        return
    prefix: Any = 0
    for some, domain in zip(earlier, domains, strict=False):
        codes = codes_in(some.at(rows), domain, graph.shared.codes(domain))
        prefix = prefix * len(domain) + codes
    if not np.ndim(prefix):
        yield rows, _among(script, domains[at], options[prefix])
        return
    masks, mask_of = np.unique(options, axis=0, return_inverse=True)
    for mask, group in zip(masks, groups(mask_of.ravel()[prefix], len(masks)), strict=True):
        yield rows[group], _among(script, domains[at], mask)


def _is_graded(script: Script, root: Model[Any]) -> bool:
    """Whether a finite model is made of tests on numbers, which particles may meet only by degrees.

    A hint that makes up for its failure would hide the weight of the side where it holds.
    """
    if (key := (_is_graded, root)) not in script.memo:
        graph, pending, seen = script.graph, [root], {root}
        while pending and graph.domains.get(pending[-1]) is not None and len(seen) < MAX_SEARCHED:
            if not isinstance(model := pending.pop(), Distribution):
                pending += (new := [used for used in graph.uses(model) if used not in seen])
                seen.update(new)
        script.memo[key] = any(graph.domains.get(model) is None for model in pending), None
    return script.memo[key][0]  # type: ignore[no-any-return]


def is_either(script: Script, hint: Condition, chain: Model[Any]) -> bool:
    """Whether an `If` meets a hint as an `or` does, with a graded test as its first side."""
    if not (isinstance(chain, If) and chain.kind == "bool" and _is_graded(script, chain.args[0])):
        return False
    truths = (settled(script, chain, way) for way in (True, False))
    return any(truth is not None and _meets(hint, truth) for truth in truths)


def _among(script: Script, domain: tuple[Any, ...], mask: NDArray[np.bool_]) -> Condition | None:
    if mask.all():
        return None
    key = id(domain), mask.tobytes()
    if key not in script.memo:
        script.memo[key] = OneOf([domain[code] for code in np.flatnonzero(mask)])
    return script.memo[key]  # type: ignore[no-any-return]


def implied(script: Script, test: Model[Any], model: Model[Any]) -> Condition | None:
    """An interval that a model must lie in for a traced predicate of it to hold."""
    if (key := (implied, test)) not in script.memo:
        low, high, pending = -math.inf, math.inf, [script.graph.source(test)]
        while pending:
            part = pending.pop()
            if isinstance(part, If) and settled(script, part, False) is False:
                pending += [part.args[0], part.results[0]]
            elif isinstance(part, Ufunc) and part.f.ufunc in _BOTH and part.kind == "bool":  # type: ignore[attr-defined]
                pending += part.args
            elif (found := interval(script, _TRUE, part)) and part.args[found[0]] is model:
                low, high = max(low, found[1].low), min(high, found[1].high)
        is_useful = low < high and (low, high) != (-math.inf, math.inf)
        script.memo[key] = Between(low, high) if is_useful else None
    return script.memo[key]  # type: ignore[no-any-return]


def settled(script: Script, fork: If[Any], way: bool) -> bool | None:
    """The truth of a branch, if it is a constant or repeats the test, as in `and` and `or`."""
    domains, branch = script.graph.domains, fork.results[not way]
    if len(domain := domains.get(branch) or ()) == 1:
        return bool(np.all(domain[0]))
    pending, budget = [(branch, fork.args[0])], MAX_HINTED
    while pending and (budget := budget - 1):
        a, b = pending.pop()
        if a is b or (a.fixed and b.fixed and same(domains[a], domains[b])):
            continue
        if not (isinstance(a, Op) and isinstance(b, Op) and a.f == b.f):
            return None
        pending += zip(a.args, b.args, strict=False)
    return None if pending else way


def interval(script: Script, hint: Condition, model: Model[Any]) -> tuple[int, Between] | None:
    """For a comparison with a constant: which argument is the other one, and where it lies."""
    if not isinstance(model, Ufunc) or model.shape != ():
        return None
    below = _BELOW.get(model.f.ufunc)  # type: ignore[attr-defined]
    if below is None or (passes := allowed(script, hint, model)) is None or passes.sum() != 1:
        return None
    if (id(hint), model) not in script.memo:
        found = None
        for at, other in enumerate(reversed(model.args)):
            if isinstance(other, Constant) and other.kind and other.value == other.value:
                bound = (script.graph.domains[other] or ())[0]
                under = below ^ bool(at) ^ bool(passes[0])
                found = at, Between(-math.inf, bound) if under else Between(bound, math.inf)
        script.memo[id(hint), model] = found, hint
    return script.memo[id(hint), model][0]  # type: ignore[no-any-return]
