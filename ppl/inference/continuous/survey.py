"""What the chains of a run have in common, found once: where the modes are, and the tuning.

The survey has a seed of its own, so it depends on the model alone.
"""

from functools import partial

import numpy as np

from ppl.compiler.program import Program
from ppl.inference.continuous.approach import MAX_MEASURED
from ppl.inference.continuous.chain import Chain, Guide, exploring, heights
from ppl.inference.continuous.metric import colour, quiet_algebra, squares
from ppl.inference.continuous.mirrors import MAX_MIRRORED, mirrors_between
from ppl.inference.continuous.peaks import (
    HEAVY,
    MAX_MODES,
    MAX_SEARCHED,
    Landscape,
    Mode,
    search,
    weighed,
)
from ppl.inference.continuous.relabelling import UNRANKED
from ppl.inference.continuous.sampler import TapeSampler
from ppl.inference.nuts import LONG, HmcSampler, NutsSampler
from ppl.inference.sampler import PlanStep
from ppl.kernels.continuous.target import FAILED, Matrix, Vector
from ppl.kernels.continuous.tuning import STEP

COSTLY = 30_000  # the price of a density from which jumps may replace most trajectories
USABLE, GOOD = 0.1, 0.4  # effective draws for each jump: to cross between modes, and to lead
SHORT_WARMUP, MIXINGS = 25, 8  # of a chain that is handed its tuning; in autocorrelation times
STARTS = 16
FEW_COPIES = 1.25 * MAX_MODES  # of all modes, by a rough count: each can then have its own bump
DISPERSED = 2.0  # how many times wider than the posterior the starts are spread


@quiet_algebra()
def surveyed(sampler: TapeSampler, thrifty: bool) -> TapeSampler:
    """The sampler with a guide for its chains, or one that also jumps.

    If `thrifty`, jumps may stand in for costly gradients where there is just one mode.
    """
    program, rng = sampler.program, np.random.default_rng(0)
    if not 0 < program.dimension <= MAX_SEARCHED:
        return sampler
    scout = sampler.init(rng, sampler.warmup)
    found = landscape(program, scout, rng)
    if found.labels:
        sampler.labels, part = found.labels, f"{found.labels.number} components"
        sampler.plan += (PlanStep("relabelling", "compiled", part, "they can be exchanged"),)
    small = program.dimension <= MAX_MEASURED and not len(scout.integers)
    if type(sampler) is NutsSampler and small and found.complete:
        costly = thrifty and scout.price >= COSTLY
        few = all(m.log_mass < found.modes[0].log_mass - HEAVY for m in found.modes[MAX_MODES:])
        may_jump = few and (
            len(found.modes) > 1 or (costly and (found.modes or len(found.peaks) == 1))
        )
        if may_jump and (jumper := with_jumps(sampler, scout, found, rng)):
            return jumper
    alone = found.complete and len(found.peaks) == 1 and not found.modes
    if alone and small and program.rough is None and not isinstance(sampler, HmcSampler):
        share_tuning(sampler, scout)
    if len(found.modes) > 1 or (found.modes and found.complete and small):
        sampler.guide = guide_among(sampler, scout, found, rng)
        if sampler.guide.mirrors:
            why = f"the posterior has {len(found.modes)} modes"
            sampler.plan += (PlanStep("reflections", "compiled", "between peaks", why),)
    return sampler


def landscape(program: Program, scout: Chain, rng: np.random.Generator) -> Landscape:
    """The modes, with the orders of any labels as one, unless jumps can serve all the copies."""
    found = search(program, scout, rng, relabel=not len(scout.integers))
    if not found.labels:
        return found
    peaks = [mode.peak for mode in found.modes] or found.peaks[:1]
    copies = [found.labels.copies(peak.position, rng) for peak in peaks]
    if max(copies) < 1.5:  # like values that coincide at every peak, as idle effects do
        return found._replace(labels=None)
    return search(program, scout, rng) if len(peaks) > 1 and sum(copies) < FEW_COPIES else found


def guide_among(
    sampler: TapeSampler, scout: Chain, found: Landscape, rng: np.random.Generator
) -> Guide:
    """Starts in the modes, and mirrors from the heaviest to the others.

    There may be fewer chains than modes. So the heavy ones that no mirror leads to get theirs
    first, or chains that agree on the rest would hide them.
    """
    first, *others = found.modes
    starts, count = starts_in(sampler, scout, found.modes, rng), len(found.modes)
    if not found.complete or count > MAX_MIRRORED or found.labels:
        return Guide(starts, scout.integers)
    towards = partial(mirrors_between, sampler.program, scout, first.peak.position)
    mirrors = tuple(each for mode in others for each in towards(mode.peak.position, starts))
    exact = tuple(mirror for mirror in mirrors if mirror.exact)
    mirrors += exact * (len(mirrors) - len(exact))  # so that these get most of the tries
    at_first = starts[::count].copy()
    can_wait = [
        mode.log_mass < first.log_mass - HEAVY or bool(towards(mode.peak.position, at_first))
        for mode in others
    ]
    starts[1:count] = starts[1 + np.argsort(can_wait, kind="stable")]
    return Guide(starts, scout.integers, mirrors=mirrors)


def starts_in(
    sampler: TapeSampler, scout: Chain, modes: list[Mode], rng: np.random.Generator
) -> Matrix:
    """Starts in each mode by turns, so that R-hat shows it if the chains cannot cross."""
    turns = [modes[k % len(modes)] for k in range(max(STARTS, len(modes)))]
    noise = rng.standard_normal((len(turns), 1, len(scout.position)))
    centres = np.array([mode.peak.position for mode in turns])
    offsets = np.vstack([colour(mode.metric, z) for mode, z in zip(turns, noise, strict=True)])
    return dispersed(sampler, scout, centres, offsets, np.array([mode.peak.lp for mode in turns]))


def dispersed(
    sampler: TapeSampler, scout: Chain, centres: Matrix, offsets: Matrix, lps: Vector
) -> Matrix:
    """Typical offsets from some centres, widened as far as the density stays within reach."""
    factors = np.array([DISPERSED, 1.5, 1.0, 0.0])
    tried = centres + factors[:, None, None] * offsets
    with exploring(scout):
        found = heights(sampler.program, scout, np.vstack(tried)).reshape(len(factors), -1)
    first = (found > lps - 10 - 3 * offsets.shape[1]).argmax(axis=0)
    starts: Matrix = tried[first, np.arange(len(offsets))]
    return starts


def with_jumps(
    sampler: NutsSampler, scout: Chain, found: Landscape, rng: np.random.Generator
) -> NutsSampler | None:
    """A sampler that jumps, if a mixture fits the modes well enough."""
    from ppl.inference.continuous.bumps import Bump, fit_bumps
    from ppl.inference.continuous.jumping import JumpSampler

    modes = found.modes[:MAX_MODES] or weighed(sampler.program, scout, found.peaks, rng)[0]
    if not modes:
        return None
    parts = [Bump(mode.peak.position, mode.metric) for mode in modes]
    failed = scout.held.counts[FAILED]
    rising = found.labels.rising if found.labels else UNRANKED
    bumps, efficiency = fit_bumps(sampler.program, scout, parts, rng, rising)
    # Jumps pass over a NaN in silence, so where one is near, trajectories must be there to meet it.
    may_lead = efficiency >= GOOD and scout.held.counts[FAILED] == failed
    if not (efficiency >= USABLE if len(modes) > 1 else may_lead):
        return None
    count = round(2 / min(efficiency, 1)) if len(modes) > 1 else 1
    jumper = JumpSampler(sampler, bumps._replace(rising=rising), len(modes), count)
    step = 1.2 * len(scout.position) ** -0.25
    starts = starts_in(sampler, scout, modes, rng)
    jumper.guide = Guide(starts, scout.integers, modes[0].metric, step, 5 / step)
    jumper.warmup = SHORT_WARMUP
    return jumper


def share_tuning(sampler: TapeSampler, scout: Chain) -> None:
    """Warm one chain up, and hand its tuning to the others if it mixes with ease."""
    while scout.done < scout.warmup:
        draws = sampler.warm(scout, scout.warmup)
        if scout.length > 2 * LONG:
            return
    centre = draws.positions.mean(axis=0)
    offsets = draws.positions - centre
    # With autocorrelation r at lag 1, the mean squared jump is 2 (1 - r) variances.
    time = (4 * squares(offsets) / squares(np.diff(offsets, axis=0))).max() - 1
    diverged = isinstance(sampler, NutsSampler) and draws.stats[-1].any()
    if MIXINGS * time < sampler.warmup and not diverged:
        picks = np.arange(STARTS) * 7 % len(offsets)
        starts = dispersed(sampler, scout, centre, offsets[picks], draws.stats[0].mean())
        sampler.guide = Guide(
            starts, scout.integers, scout.metric, scout.tuning[STEP], scout.length
        )
        sampler.warmup = max(SHORT_WARMUP, int(MIXINGS * time))
