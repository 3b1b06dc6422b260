"""The search for the highest point of a tape's density."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from ppl.compiler.program import Program
from ppl.errors import Unsupported
from ppl.inference.continuous.approach import MAX_MEASURED
from ppl.inference.continuous.chain import Chain, exploring, heights, target_of
from ppl.inference.continuous.metric import colour, stretch
from ppl.inference.continuous.peaks import BOUNDLESS, climb_from
from ppl.inference.continuous.probes import first_count, leads
from ppl.inference.metropolis import SliceSampler
from ppl.inference.nuts import NutsSampler
from ppl.kernels.continuous.target import Matrix, Vector, slopes
from ppl.kernels.tape import workspace

FEWEST_STARTS, MOST_STARTS = 4, 16  # the latter where the first few disagree
POWERS = 2.0 ** np.arange(1, 36)  # to which annealing raises the density
STAGE_DRAWS = 40
THROWS = 200  # states among which every other start looks for another mode
MAX_RESTARTS, MAX_ITERATIONS = 10, 1000
MAX_HOPS, MAX_CHANGES = 100, 50  # rounds of climbs from a peak, and whole values changed in each
SAME = 1e-3  # the gap in log density within which two modes count as one
LEVEL = 1e-2  # the largest slope at a mode, per standard deviation of the posterior


class Summit(NamedTuple):
    """The best state found, and how many of the starts reached one as good."""

    lp: float
    position: Vector
    integers: Vector
    agreeing: int = 1
    starts: int = 1


def find_summit(posterior: Program, density: Program, rng: np.random.Generator) -> Summit:
    """The highest point of `density`, which is `posterior` without its Jacobians.

    Each search starts from a short run on the posterior, which also tells it the scales.
    """
    smooth = density.rough is None and density.dimension > 0
    jumps = not smooth or len(density.integers.low) > 0
    sampler = SliceSampler(posterior) if jumps else NutsSampler(posterior)
    summits: list[Summit] = []
    while True:
        chain = sampler.init(rng.spawn(1)[0], sampler.warmup // 2)
        if len(summits) % 2:
            throw(posterior, chain, rng)
            sampler.settle(chain, tuned=False)
        while chain.done < chain.warmup:
            sampler.warm(chain, chain.warmup)
        summits.append(search_from(density, chain, jumps, smooth, rng))
        best = max(summits, key=lambda summit: summit.lp)
        agreeing, starts = sum(summit.lp > best.lp - SAME for summit in summits), len(summits)
        if agreeing == starts == FEWEST_STARTS or starts == MOST_STARTS:
            return best._replace(agreeing=agreeing, starts=starts)


def throw(program: Program, chain: Chain, rng: np.random.Generator) -> None:
    """Move a chain to the best of many states around it that lies beyond a valley."""
    size, here = program.dimension, chain.position
    reach = np.exp(rng.uniform(1, 6, (THROWS, 1)))
    offsets = reach * chain.metric.scale * rng.standard_normal((THROWS, size))
    offsets *= rng.random((THROWS, size)) < rng.random((THROWS, 1)) ** 2 + 1 / max(size, 1)
    there, halfway = (heights(program, chain, here + share * offsets) for share in (1, 0.5))
    beyond = there > halfway
    if beyond.any():
        here += offsets[beyond][np.argmax(there[beyond])]


def search_from(
    program: Program, chain: Chain, jumps: bool, smooth: bool, rng: np.random.Generator
) -> Summit:
    """Take a chain from a typical state to a mode. Annealing does what gradients cannot."""
    work = workspace(program.tape)
    work[: len(chain.integers)] = chain.integers
    chain.held = chain.held._replace(work=work)
    start, typical = chain.position.copy(), height(program, chain)
    if jumps:
        anneal(program, chain)
    level = smooth and polish(program, chain)
    if not level and not jumps:
        anneal(program, chain)
    lp = height(program, chain)
    if not level and len(start) and lp - typical > BOUNDLESS + 2 * len(start) + len(chain.integers):
        raise no_summit(program, chain.position - start)
    if 0 < len(start) <= MAX_MEASURED and hop(program, chain, rng):
        if jumps:
            anneal(program, chain)
        if smooth:
            polish(program, chain)
    return Summit(height(program, chain), chain.position, chain.integers)


@np.errstate(all="ignore")
def hop(program: Program, chain: Chain, rng: np.random.Generator) -> bool:
    """Move from peak to higher peak, by climbs from other starts and with other whole values.

    True if the chain moved. A climb that ends in no peak, as in a funnel, is ignored.
    """
    first = lp = height(program, chain)

    def rise_from(starts: Matrix) -> bool:
        nonlocal lp
        _, lps, level = climb_from(program, chain, starts, lp)
        lps[level == 0] = -np.inf
        if better := bool(lps.max() > lp + SAME):
            chain.position[:], lp = starts[lps.argmax()], lps.max()
        return better

    moves = chain.moves
    with exploring(chain):
        for _ in range(MAX_HOPS):
            before = lp
            rise_from(leads(program, chain, [chain.position], first_count(chain), rng))
            for i in rng.permutation(len(moves.low))[:MAX_CHANGES]:
                old = chain.integers[i]
                for value in {max(old - 1, moves.low[i]), min(old + 1, moves.high[i])} - {old}:
                    chain.integers[i] = value
                    old = value if rise_from(chain.position[None].copy()) else old
                chain.integers[i] = old
            if lp == before:
                break
    return lp > first


def height(program: Program, chain: Chain) -> float:
    return float(heights(program, chain, chain.position[None])[0])


def anneal(program: Program, chain: Chain) -> None:
    """Sample ever higher powers of the density, each from the best state so far."""
    sampler, metric = SliceSampler(program), chain.metric
    best = Summit(height(program, chain), chain.position.copy(), chain.integers.copy())
    for power in POWERS:
        chain.held = chain.held._replace(power=float(power))
        draws = sampler.run(chain, STAGE_DRAWS)
        top = int(np.argmax(draws.stats[0]))
        if (lp := draws.stats[0, top] / power) > best.lp:
            best = Summit(lp, draws.positions[top], draws.integers[top])
        chain.position[:], chain.integers[:] = best.position, best.integers
        sampler.fit(chain, draws)
    chain.held, chain.metric = chain.held._replace(power=1.0), metric


@np.errstate(all="ignore")
def polish(program: Program, chain: Chain) -> bool:
    """Climb by L-BFGS in white coordinates. True if the density is level at the end."""
    target, metric = target_of(program, chain), chain.metric
    lp, gradient = np.empty(1), np.empty((1, program.dimension))

    def depth(white: Vector) -> tuple[float, Vector]:
        slopes(target, chain.position + colour(metric, white[None]), lp, gradient)
        force = stretch(metric, gradient * metric.scale)[0]
        if not np.isfinite(lp[0] + force.sum()):
            return 1e3, np.zeros(len(white))  # far worse than the start, whose depth is 0
        return base - lp[0], -force

    options = {"maxiter": MAX_ITERATIONS, "ftol": 0, "gtol": 1e-8, "maxcor": 30}
    for _ in range(MAX_RESTARTS):
        base, start = height(program, chain), np.zeros(program.dimension)
        result = minimize(depth, start, jac=True, method="L-BFGS-B", options=options)
        chain.position += colour(metric, result.x[None])[0]
        if np.abs(result.jac).max() < LEVEL or result.fun > -1e-9:
            break
    return bool(np.abs(result.jac).max() < LEVEL)


def no_summit(program: Program, travel: Vector) -> Unsupported:
    """The error for a density that rose without end as the search moved by `travel`."""
    model = max(program.slots, key=lambda model: np.abs(travel[program.slots[model]]).sum())
    return Unsupported(
        f"{model.label}: the density grows without bound towards an end of its range, so no state "
        "is the most probable. Give it a prior that vanishes there, or use ppl.sample."
    )
