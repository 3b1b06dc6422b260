"""When a run stops. Every decision depends on the draws alone, so one seed gives one result."""

import math
from collections.abc import Callable

from ppl.inference.ensemble import Ensemble
from ppl.inference.sampler import Sampler
from ppl.inference.trace import Trace
from ppl.inference.verdict import MAX_RHAT, MIN_ESS, Verdict, shortfall

MAX_DRAWS = 1_000_000  # a chain
MAX_GRADIENTS = 20_000_000  # over all chains, as are the next two
MAX_OBJECT_STEPS = 40_000_000
MAX_COMPILED_UPDATES = 10_000_000_000
MAX_RETUNES = 5
STALLED_DRAWS = 32_000  # a chain; a run whose chains are still apart by then is given up
STALLED_WORK = 0.25  # or by this share of its cap on work
FROZEN_WORK = 3 / MIN_ESS  # if nothing varies in this share of the cap, the cap is not enough
BADLY_TUNED = 1.05  # an R-hat at which the sampler is asked to retune, as it is for divergences
APART = 1.2  # an R-hat that shows chains still on their way, whose draws count as warm-up

FIRST_DRAWS = 2 * MIN_ESS  # over all chains, before the first check
INDEPENDENT_DRAWS = 4 * MIN_ESS
MIN_CHAIN_DRAWS = 100
PILOT_DRAWS = 1000  # a chain; a run of a given length is retuned only within these
MARGIN = 1.1
MIN_GROWTH, MAX_GROWTH = 1.25, 4.0

Judge = Callable[[Trace, Verdict], Verdict]


def run_for(ensemble: Ensemble, draws: int) -> Trace:
    """A given number of draws a chain, made again if early ones diverge and retuning may help."""
    ensemble.required = draws
    for _ in range(0 if ensemble.sampler.independent else MAX_RETUNES):
        pilot = ensemble.extend(min(draws, PILOT_DRAWS))
        if not (pilot.total("diverging") and ensemble.retune()):
            break
    return ensemble.extend(draws)


def run_until_converged(
    ensemble: Ensemble, judge: Judge
) -> tuple[Trace, Verdict | None, list[str]]:
    """The draws, and either the verdict that they converged or the reason for stopping short."""
    sampler, chains = ensemble.sampler, len(ensemble.chains)
    total = INDEPENDENT_DRAWS if sampler.independent else FIRST_DRAWS
    draws = first = max(MIN_CHAIN_DRAWS, 2 * math.ceil(total / chains / 2))
    if sampler.independent:
        return ensemble.extend(draws), None, []
    verdict, retunes, past_work = Verdict(False, ""), 0, 0.0
    while True:
        trace = ensemble.extend(draws)
        work = _work(sampler, trace)
        verdict = judge(trace, verdict)
        if verdict.converged:
            return trace, verdict, []
        if verdict.worst is None and past_work + work >= FROZEN_WORK:
            return trace, None, ["Gave up, as nothing varied. Try ppl.exact, or another method."]
        troubled = verdict.divergences or verdict.rhat > BADLY_TUNED
        may_retune = retunes < MAX_RETUNES and past_work + work < STALLED_WORK
        if troubled and may_retune and ensemble.retune():
            draws, retunes, past_work = first, retunes + 1, past_work + work
            continue
        room = min(MAX_DRAWS, ensemble.capacity or 0, int(trace.draws * (1 - past_work) / work))
        if reason := _reason_to_stop(verdict, trace.draws, room, past_work + work):
            return trace, None, [reason]
        ensemble.progress.note = verdict.text
        draws = min(room, 2 * math.ceil(trace.draws * _growth(verdict) / 2))
        if verdict.rhat > APART:
            past_work += work
            ensemble.discard()


def _growth(verdict: Verdict) -> float:
    needed = float(shortfall(verdict.rhat, verdict.ess))
    if needed <= 1:  # the figures pass, but a chain is stuck
        return MAX_GROWTH
    by_size = MARGIN * MIN_ESS / max(verdict.ess, 1)
    return min(max(by_size, min(needed, 2), MIN_GROWTH), MAX_GROWTH)  # R-hat is the noisier guide


def _reason_to_stop(verdict: Verdict, draws: int, room: int, work: float) -> str | None:
    if verdict.divergences and verdict.rhat <= MAX_RHAT and verdict.ess >= MIN_ESS:
        return "Retuning did not remove the divergences. Try a non-centred form or tighter priors."
    if verdict.rhat > APART and (draws >= STALLED_DRAWS or work >= STALLED_WORK):
        return (
            f"Gave up at {draws:,} draws a chain, with no sign of mixing. Check that the "
            "posterior is proper and has one mode, or try another method."
        )
    if room < draws * (1 + MIN_GROWTH) / 2:
        return (
            f"Stopped at the cap on draws, work and memory, with {draws:,} draws a chain. "
            "Pass draws= to run for longer, or try another method."
        )
    return None


def _work(sampler: Sampler[object], trace: Trace) -> float:
    """What these draws cost, as a share of the cap on work."""
    cap = MAX_COMPILED_UPDATES if sampler.releases_gil else MAX_OBJECT_STEPS
    updates = trace.chains * trace.draws * max(1, sampler.updates_per_draw)
    return max(updates / cap, trace.total("n_steps") / MAX_GRADIENTS)
