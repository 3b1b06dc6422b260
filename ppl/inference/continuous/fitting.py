"""Runs ADVI on a problem, and judges the quality of its fit."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from ppl.inference.continuous.forms import better_form
from ppl.inference.continuous.lowering import lower_for
from ppl.inference.continuous.metric import quiet_algebra
from ppl.inference.continuous.variational import Fit, FitSampler, Optimiser
from ppl.inference.latents import with_latents
from ppl.inference.mixed import with_summed
from ppl.inference.posterior import Posterior
from ppl.inference.sampler import Sampler
from ppl.inference.seeds import Seed, chain_generators
from ppl.inference.spikes import find_spike
from ppl.inference.trace import Trace
from ppl.inference.verdict import Verdict
from ppl.kernels.continuous.target import Vector
from ppl.structure.problem import Problem

CHAINS, DRAWS = 4, 1000
STRIDE = 50  # steps of Adam at a time, between which other threads may use BLAS
USABLE_K = 0.7
EVEN = 0.1  # the spread of log weights below which a fit is as good as exact
EFFECTIVE, WIDENING = 0.9, 0.15  # of a close fit: the least ESS a draw, and most missed variance


def fit(problem: Problem, family: str = "meanfield", seed: Seed = None) -> Posterior:
    """`advi` on a frozen problem."""
    problem = with_latents(problem)
    program = lower_for("ADVI", problem)
    optimiser = Optimiser(program, family)
    if program.funnels:
        program = better_form(program, partial(lower_for, "ADVI", problem)).program
        optimiser = Optimiser(program, family)
    state = optimiser.init(*chain_generators(seed, 1))
    while not state.finished:
        optimiser.advance(state, STRIDE)
    return posterior_of(problem, optimiser, state)


def posterior_of(problem: Problem, optimiser: Optimiser, state: Fit) -> Posterior:
    """Draws of a fit, finished or not, and the verdict on it."""
    program = optimiser.program
    sampler: Sampler[Any] = FitSampler(program, optimiser, state)
    if program.summed is not None:
        sampler = with_summed(program, lambda raw: FitSampler(raw, optimiser, state))
    batches = [sampler.advance(sampler.init(rng, 0), DRAWS) for rng in state.rng.spawn(CHAINS)]
    log_ratios = np.concatenate([batch.stats.pop("log_ratio") for batch in batches])
    k = pareto_k(log_ratios)
    close = k > USABLE_K and is_close(optimiser, state, log_ratios)
    return Posterior(
        problem,
        Trace(sampler.columns, batches),
        sampler.plan,
        independent=True,
        verdict=judge_modes(problem, state) or judge_fit(state, optimiser.family, k, close),
        details={"elbo": np.array(state.elbo), "pareto_k": k},
    )


def pareto_k(log_ratios: Vector) -> float:
    """The tail index of importance weights (Yao and others, 2018). It is 0 for even ones."""
    finite = log_ratios[np.isfinite(log_ratios)]
    if len(finite) < len(log_ratios) / 2:
        return math.inf
    if finite.max() - np.median(finite) < EVEN:
        return 0.0
    from arviz_stats.base import array_stats  # type: ignore[attr-defined]

    with np.errstate(all="ignore"):
        k = float(array_stats.psislw(-finite)[1])  # type: ignore[no-untyped-call]
    return math.inf if math.isnan(k) else k


def is_close(optimiser: Optimiser, state: Fit, log_ratios: Vector) -> bool:
    """Whether the importance weights are nearly even, and the posterior is hardly wider.

    Pareto k takes no account of scale, so it can be large for weights that barely differ. The
    width is measured on widened draws, since the fit's own seldom reach a heavy tail.
    """
    size = len(state.centre)
    variance = 1 + 3 / math.sqrt(size)
    noise = math.sqrt(variance) * state.rng.standard_normal((CHAINS * DRAWS, size))
    with quiet_algebra(), np.errstate(all="ignore"):
        _, lps, own, _ = optimiser.look(state, state.best, noise)
        squares = np.square(noise).sum(axis=1)
        undo = squares / (2 * variance)
        widening = (softmax(lps + undo) - softmax(own + undo)) @ squares
        effective = 1 / np.square(softmax(log_ratios)).sum() / len(log_ratios)
    return bool(effective >= EFFECTIVE and widening <= WIDENING * math.sqrt(size))


def judge_modes(problem: Problem, state: Fit) -> Verdict | None:
    """The verdict on a posterior with mass that the draws of a normal fit would never show."""
    advice = "Use ppl.sample."
    if (spike := find_spike(problem)) is not None:
        fault = f"{problem.label(spike)} has a spike and a slab"
    elif not state.alone:
        fault = "the posterior has separate modes"
        advice += " If only labels or signs switch, fix them by ppl.Ordered or a positive prior."
    else:
        return None
    return Verdict(False, f"not converged: {fault}, of which a normal fits one. {advice}")


def judge_fit(state: Fit, family: str, k: float, close: bool) -> Verdict:
    steps = f"{len(state.elbo):,} steps"
    if not state.converged:
        advice = "Check that the posterior is proper, or use ppl.sample."
        return Verdict(False, f"not converged: the fit still moves after {steps}. {advice}")
    if close:
        return Verdict(True, f"converged: a usable fit after {steps}, with nearly even weights")
    if k > USABLE_K:
        advice = 'Use family="fullrank" or' if family == "meanfield" else "Use"
        fault = f"a poor fit (Pareto k {k:.2f}), whose spread is likely too narrow"
        return Verdict(False, f"not converged: {fault}. {advice} ppl.sample.")
    return Verdict(True, f"converged: a usable fit after {steps}, Pareto k {k:.2f}")
