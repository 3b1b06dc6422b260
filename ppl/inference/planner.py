"""Chooses a sampler for each independent part of a problem.

Engines are imported where they are chosen, so a run compiles only the kernels that it uses.
"""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import partial
from typing import Any

from ppl.compiler.lower import lower
from ppl.compiler.program import Program
from ppl.errors import BadValue, ModelError, Unsupported
from ppl.inference.afterwards import Afterwards, separable, without
from ppl.inference.joined import JoinedSampler
from ppl.inference.latents import with_latents
from ppl.inference.sampler import PlanStep, Sampler
from ppl.inference.spikes import find_spike, unfolded
from ppl.model.chain import Scoped
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.structure.looped import Looped
from ppl.structure.problem import Problem

METHODS = ("auto", "mh", "gibbs", "metropolis", "hmc", "nuts")
GRADIENT_METHODS = ("hmc", "nuts")
OPTIONS = {
    "step_size": ("metropolis", *GRADIENT_METHODS),
    "target_accept": ("auto", *GRADIENT_METHODS),
    "max_depth": ("auto", "nuts"),
}

# What a part needs, from the least to the most.
PRIOR, FINITE, NUMERIC, OBJECTS = range(4)


def plan(problem: Problem, method: Any = "auto", **options: Any) -> Sampler[Any]:
    """The sampler for a problem. `method` is a name, or a kernel with `.sampler(problem)`."""
    if isinstance(problem, Looped):
        return _plan_loops(problem, method, options)
    if hasattr(method, "sampler"):
        return method.sampler(problem)  # type: ignore[no-any-return]
    if not isinstance(method, str) or method not in METHODS:
        raise BadValue(f"method must be one of {', '.join(METHODS)}, but it is {method!r}.")
    options = {key: value for key, value in options.items() if value is not None}
    for option in options:
        if method not in OPTIONS[option]:
            wanted = " or ".join(f'"{name}"' for name in OPTIONS[option])
            raise BadValue(f"{option} needs method={wanted}, not {method!r}.")
    if method == "mh":
        return _on_objects(problem)
    if problem.graph.opaque and (later := separable(problem)):
        return Afterwards(plan(without(problem, later), method, **options), problem, later)
    parts = _by_need(problem, method)
    if method in GRADIENT_METHODS and max(parts) == FINITE:
        raise Unsupported(
            f"{problem.label(problem.report[0])} depends only on discrete models, so it has no "
            'gradient. Use method="auto" or "gibbs".'
        )
    samplers = [_plan_part(part, need, method, options) for need, part in parts.items()]
    if len(samplers) == 1:
        return samplers[0]
    for sampler, part in zip(samplers, parts.values(), strict=True):
        models = part.report or [fact.model for fact in part.evidence]
        names = _listed([problem.label(model) for model in models])
        sampler.plan = (sampler.plan[0]._replace(part=names), *sampler.plan[1:])
    return JoinedSampler(samplers)


def _plan_loops(problem: Looped, method: Any, options: dict[str, Any]) -> Sampler[Any]:
    """Compiled engines run loops as arrays. The object engine, and errors, take them as written."""
    if isinstance(method, str) and method != "mh":
        with suppress(ModelError):
            sampler = plan(with_latents(problem.rolled, later_gaps=True), method, **options)
            if all(step.method != "mh" for step in sampler.plan):
                sampler.columns = problem.columns(sampler.columns)
                return sampler
    return plan(with_latents(copy(problem)), method, **options)


def _by_need(problem: Problem, method: str) -> dict[int, Problem]:
    """The independent parts, with those that need the same kind of sampler put together."""
    graph, part_of = problem.graph, problem.part_labels
    if all(graph.domains.values()) and not graph.opaque:
        return {FINITE: problem}
    needs: dict[int, int] = {}
    informed = {part_of[fact.model] for fact in problem.evidence}
    for model in problem.models:
        if graph.domains[model] is None and isinstance(model, Distribution):
            needs[part_of[model]] = NUMERIC
            if not model.proper:
                informed.add(part_of[model])
        elif type(model) is Scoped:
            informed.add(part_of[model])
    for model in set(graph.opaque).intersection(problem.models) if graph.opaque else ():
        needs[part_of[model]] = OBJECTS
    groups: dict[int, tuple[list[Model[Any]], list[Fact]]] = {}
    for label, (report, evidence) in problem.parts().items():
        need = needs.get(label, FINITE)
        if method == "auto" and need == NUMERIC and label not in informed:
            need = PRIOR
        models, facts = groups.setdefault(need, ([], []))
        models += report
        facts += evidence
    if len(groups) == 1:
        return dict.fromkeys(groups, problem)
    return {need: problem.part(*groups[need]) for need in sorted(groups, reverse=True)}


def _listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")


def _plan_part(problem: Problem, need: int, method: str, options: dict[str, Any]) -> Sampler[Any]:
    if need == NUMERIC and method in ("auto", "gibbs") and not options:
        from ppl.inference import collapsed

        if found := collapsed.sampler_for(problem, always=method == "gibbs"):
            return found
    if method == "auto" and need in (PRIOR, NUMERIC):
        from ppl.inference import independence

        if need == PRIOR:
            return independence.ForwardSampler(problem)
        if mild := independence.sampler_for(problem):
            return mild
    calls = method == "auto" and problem.graph.tracing
    if need == OBJECTS and calls and any(map(_is_number, problem.models)):
        need = NUMERIC  # lowering refuses all but the functions that Python can call for it
    spike = find_spike(problem) if need == NUMERIC else None
    if spike is not None and method in GRADIENT_METHODS:
        reason = f"{problem.label(spike)} has a spike that local steps would miss."
        raise Unsupported(f'{reason} Use method="auto" or "mh".')
    try:
        if need == OBJECTS:
            model = next(m for m in problem.models if m in problem.graph.opaque)
            raise Unsupported(f"{problem.label(model)} {problem.graph.opaque[model]}.")
        forms = {} if spike is None else unfolded(problem)
        lowered = partial(lower, problem, calls=calls, sum_out=not forms, unfolded=forms)
        program = lowered()
    except Unsupported as error:
        if method in GRADIENT_METHODS:
            advice = 'So it has no gradient: use method="auto" or "mh".'
            raise Unsupported(f"{error} {advice}") from None
        return _on_objects(problem, str(error))
    if program.tape is None:
        from ppl.inference.gibbs import GibbsSampler

        return GibbsSampler(program, exact_draws=method != "gibbs")
    if not program.funnels or method not in ("auto", "nuts") or "step_size" in options:
        return _on_tape(program, method, options)
    from ppl.inference.continuous.forms import better_form

    chosen, standardised = better_form(program, lowered)
    sampler = _on_tape(chosen, method, options)
    if standardised:
        part = _listed([problem.label(model) for model in standardised])
        sampler.plan += (PlanStep("non-centred form", "compiled", part, "it mixes better"),)
    return sampler


def _is_number(model: Model[Any]) -> bool:
    return isinstance(model, Distribution) and model.continuous


def _on_tape(program: Program, method: str, options: dict[str, Any]) -> Sampler[Any]:
    make = _tape_sampler(program, method, options)
    if program.summed is None:
        return make(program)
    from ppl.inference.mixed import with_summed

    return with_summed(program, make)


def _tape_sampler(
    program: Program, method: str, options: dict[str, Any]
) -> Callable[[Program], Sampler[Any]]:
    from ppl.inference.continuous.survey import surveyed
    from ppl.inference.metropolis import MetropolisSampler, SliceSampler
    from ppl.inference.nuts import HmcSampler, NutsSampler

    if program.held is not None:
        from ppl.inference.opaque.sampler import OpaqueSampler

        return partial(OpaqueSampler, **options)
    smooth = program.rough is None and program.dimension > 0
    make: Callable[[Program], Any] = SliceSampler
    if method in GRADIENT_METHODS or (method == "auto" and smooth):
        make = partial(HmcSampler if method == "hmc" else NutsSampler, **options)
    elif method == "metropolis" and program.dimension:
        make = partial(MetropolisSampler, **options)
    if "step_size" in options:
        return make
    return lambda program: surveyed(make(program), thrifty=method == "auto" and not options)


def _on_objects(problem: Problem, reason: str | None = None) -> Sampler[Any]:
    from ppl.inference.mh import MHSampler

    problem.graph.check_evidence(problem.evidence)
    sampler = MHSampler(problem)
    if reason:
        sampler.plan = tuple(step._replace(reason=reason) for step in sampler.plan)
    return sampler
