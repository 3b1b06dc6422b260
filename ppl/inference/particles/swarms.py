"""Finished populations, pooled into a `Posterior` and judged by their family trees."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.errors import ImpossibleEvidence, ModelError, SearchExhausted
from ppl.inference.particles.families import (
    BOTTLENECK,
    LEAST_FAMILIES,
    effective,
    evidence_variance,
)
from ppl.inference.particles.values import Rows
from ppl.inference.particles.world import Floats
from ppl.inference.posterior import Posterior
from ppl.inference.sampler import PlanStep
from ppl.inference.trace import Trace
from ppl.inference.verdict import MIN_ESS, Verdict, numeric_cells
from ppl.structure.draws import Batch
from ppl.structure.problem import Problem

if TYPE_CHECKING:
    from ppl.inference.particles.setup import Setup

TAIL = 100  # the largest weights, whose Pareto shape is estimated
HEAVY_TAIL = 0.5  # past this shape the weights have infinite variance
LEAST_GAP = 0.02  # in the log evidence, between a run and the scouts, that counts as a miss
ROUGH_EVIDENCE = 0.5  # an error in the log evidence past this is itself unreliable


class Swarm(NamedTuple):
    """One population's survivors. The evidence is the sum of their weights, over `size`."""

    size: int
    blocks: tuple[NDArray[Any], ...]
    log_weights: Floats
    order: int  # how many observations they met by a density
    founders: Rows  # each one's first ancestor
    kin: Rows  # its earliest ancestor in a generation that has enough families
    variance: float  # of the log evidence, at the least
    narrowest: float  # the fewest effective families that a window of a long filter left
    stage_ess: list[float]
    counts: dict[str, int]


class Weighted(Posterior):
    """A posterior of particles, whose effective number allows for their kinship."""

    @property
    def effective_draws(self) -> float:
        return min(super().effective_draws, self.verdict.ess)


def pooled(setup: Setup, swarms: Sequence[Swarm], method: str, **extras: Any) -> Posterior:
    """The posterior of independent populations, each weighted by its evidence."""
    problem, size = setup.problem, sum(swarm.size for swarm in swarms)
    orders = [swarm.order for swarm in swarms if len(swarm.log_weights)]
    if not orders:
        raise extinction(problem, size)
    kept = [swarm for swarm in swarms if len(swarm.log_weights) and swarm.order == min(orders)]
    log_weights = np.concatenate([swarm.log_weights for swarm in kept])
    weights = np.exp(log_weights - (top := log_weights.max()))
    log_evidence = float(top + math.log(weights.sum() / size))
    weights /= weights.sum()
    starts = np.cumsum([0, *(swarm.size for swarm in kept[:-1])])
    founders = np.concatenate([s.founders + start for s, start in zip(kept, starts, strict=True)])
    kin = np.concatenate([s.kin + start for s, start in zip(kept, starts, strict=True)])
    floor = sum(swarm.variance for swarm in kept) / len(kept) ** 2
    error = math.sqrt(max(evidence_variance(effective(founders, weights), size), floor, 0))

    rows = np.minimum(np.arange(size), len(weights) - 1)  # the dead repeat the last survivor
    blocks = [np.concatenate(block) for block in zip(*(s.blocks for s in kept), strict=True)]
    batch = Batch(tuple(block[rows] if len(block) < size else block for block in blocks), {})
    trace = Trace(setup.layout.columns, [batch])
    counts = sum((Counter(swarm.counts) for swarm in swarms), Counter[str]())
    verdict = _judged(problem, trace, weights, kin)
    shares = np.add.reduceat(weights, np.cumsum([0, *(len(s.kin) for s in kept[:-1])]))
    crowding = np.square(shares) @ [1 / swarm.narrowest for swarm in kept]
    if crowding > 1 / BOTTLENECK and verdict.converged:
        fault = "some evidence was so unexpected that few particles' descendants survived it"
        figures = f"about {1 / crowding:.0f} of {size:,}, so the log evidence may be far too low"
        verdict = Verdict(False, f"not converged: {fault} ({figures})", ess=1 / crowding)
    if (gap := setup.least_evidence - log_evidence) > 4 * error + LEAST_GAP:
        error, fault = gap, "much of the posterior lies where these particles did not go"
        verdict = Verdict(False, f"not converged: {fault}; a search found more evidence there")
    return Weighted(
        problem,
        trace,
        [PlanStep(method, setup.engine, "the whole model", _story(setup.reason, counts))],
        log_weights=np.append(log_weights, np.full(size - len(weights), -np.inf))[None],
        log_evidence=log_evidence,
        log_evidence_error=error,
        verdict=verdict,
        details={"stage_ess": np.array(kept[0].stage_ess)},
        remarks=_remarks(counts["lost"], error),
        **extras,
    )


def _story(reason: str, counts: Counter[str]) -> str:
    words = filter(counts.get, ("resampled", "moved", "tempered"))
    return "; ".join([reason, *(f"{word} {counts[word]:,}×" for word in words)])


def _remarks(lost: int, error: float) -> list[str]:
    remarks = []
    if lost:
        remarks.append(f"{lost:,} particles overflowed or failed to factorise, and were dropped.")
    if error > ROUGH_EVIDENCE:
        remarks.append("The log evidence rests on few particles, and may be far too low.")
    return remarks


def _judged(problem: Problem, trace: Trace, weights: Floats, kin: Rows) -> Verdict:
    """The worst ESS of the weights, and of the means of the reported models."""
    ess, worst = float(1 / np.square(weights).sum()), None
    count, starts = effective(kin, weights), np.flatnonzero(np.diff(kin, prepend=-1))
    for name, model in problem.names.items():
        cells = numeric_cells(trace.values(model)[:, : len(weights)])[:, 0]
        with np.errstate(all="ignore"):
            deviations = cells - (cells * weights).sum(axis=1, keepdims=True)
            shares = deviations * weights
            errors = np.square(np.add.reduceat(shares, starts, axis=1)).sum(axis=1)
            sizes = (shares * deviations).sum(axis=1) / errors
        varies = (cells != cells[:, :1]).any(axis=1) & np.isfinite(sizes)
        if not varies.any() and len(starts) < len(kin) and not problem.is_fixed(model):
            sizes, varies = np.array([count]), np.array([True])  # all may share one ancestor's
        if varies.any() and sizes[varies].min() < ess:
            ess, worst = float(sizes[varies].min()), name
    if count < LEAST_FAMILIES:
        ess = min(ess, count)
    figures = f"ESS {ess:,.0f} from {trace.draws:,} weighted draws"
    if ess >= MIN_ESS and _tail(weights) > HEAVY_TAIL:
        fault = "the largest weights keep rising, so part of the posterior may have been missed"
        return Verdict(False, f"not converged: {fault} ({figures})", ess=ess)
    if ess >= MIN_ESS:
        return Verdict(True, f"converged: {figures}", ess=ess, worst=worst)
    fault = "the weight has collapsed onto a few particles" if ess < LEAST_FAMILIES else ""
    fault = fault or f"too few effective draws{f' of {worst}' if worst else ''}"
    return Verdict(False, f"not converged: {fault} ({figures})", ess=ess, worst=worst)


def _tail(weights: Floats) -> float:
    """Hill's estimate of the Pareto shape of the largest weights."""
    largest = np.log(np.partition(weights, -TAIL)[-TAIL:])
    return float(largest.mean() - largest[0])


def extinction(problem: Problem, size: int) -> ModelError:
    """The error for a run that no particle survived: impossible evidence, if that can be proved."""
    from ppl.inference.conflict import ZERO, explained, is_impossible

    if is_impossible(problem):
        return explained(problem, ImpossibleEvidence(ZERO))
    shown = ", ".join(fact.describe(problem.label(fact.model)) for fact in problem.evidence[:4])
    return SearchExhausted(
        f"None of {size:,} particles met all the evidence ({shown or 'inside Chains and programs'}"
        f"{', …' * (len(problem.evidence) > 4)}), which is rare or impossible. "
        "Write a rare event as a comparison, as in `(a + b > 9).condition(True)`, which `ppl.smc` "
        "reaches by degrees. Or give a guide, or try `ppl.sample`."
    )
