"""Finding a chain's first state, which must have positive density."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.compiler.program import Program
from ppl.errors import SearchExhausted
from ppl.inference.continuous.chain import Chain, explain_failure, heights, target_of
from ppl.kernels.continuous.repair import repair
from ppl.kernels.continuous.target import FAILED, Matrix, Vector, densities

RADIUS = 2.0  # of the box in which chains start, in unconstrained coordinates
SHRINKS = 0.1 ** np.arange(8)
ABSURD = 1e6  # the factor by which a start's log density may be below that of a shrunken one
MAX_TRIES = 200_000
MAX_SEARCH_WORK = 2e8  # tries times the cells of the tape's workspace
SEARCH_BATCH_CELLS = 50_000


def inherit(chain: Chain, previous: Chain, rng: np.random.Generator) -> bool:
    """Take over what still fits of a chain from before an edit. True if all of it does."""
    chain.position[:] = rng.uniform(-RADIUS, RADIUS, len(chain.position))
    for serial, place in chain.layout.items():
        old = previous.position[previous.layout.get(serial, slice(0))]
        if len(old) == len(chain.position[place]):
            chain.position[place] = old
    fits = len(previous.integers) == len(chain.integers)
    guess = previous.integers if fits else np.zeros(len(chain.integers))
    chain.integers[:] = np.clip(guess, chain.moves.low, chain.moves.high)
    same = previous.layout == chain.layout and len(previous.position) == len(chain.position)
    if same:
        chain.position[:] = previous.position
    return same and fits


def try_states(program: Program, chain: Chain, positions: Matrix, integers: Matrix) -> bool:
    """Move to the first of these states that has positive density, if there is one."""
    lps = np.empty(len(positions))
    densities(target_of(program, chain), positions, integers, lps)
    first = np.argmax(lps > -np.inf)
    chain.position[:], chain.integers[:] = positions[first], integers[first]
    return bool(lps[first] > -np.inf)


def find_start(program: Program, chain: Chain, rng: np.random.Generator) -> None:
    """Move to a random state of positive density, or raise `SearchExhausted`."""
    tries = int(min(MAX_TRIES, 1000 + MAX_SEARCH_WORK / (1 + len(chain.held.work))))
    if any(try_states(program, chain, *batch) for batch in likely_states(program, rng)):
        return draw_in(program, chain)
    if repair(target_of(program, chain), chain.moves, chain.position, tries):
        return
    if any(try_states(program, chain, *batch) for batch in far_states(program, rng, tries // 2)):
        return
    if chain.held.counts[FAILED]:
        explain_failure(program, chain)
    names = ", ".join(model.label for model in list(program.columns)[:5])
    raise SearchExhausted(
        f"{names}: a search found no state that satisfies the evidence, though one may exist. "
        "Check that the conditions can hold together, or write a hard condition as a bounded "
        "distribution or a soft constraint."
    )


def draw_in(program: Program, chain: Chain) -> None:
    """Shrink a start whose density is absurdly low, as the exponential of a large product is."""
    positions = SHRINKS[:, None] * chain.position
    lps = heights(program, chain, positions)
    sane = np.argmax(lps >= lps.max() - ABSURD * (1 + abs(lps.max())))
    chain.position[:] = positions[sane]


def turn_of(rng: np.random.Generator) -> int:
    """A number that counts up from one to the next of the generators spawned for a run's chains."""
    return sum(getattr(rng.bit_generator.seed_seq, "spawn_key", ()))


def mirrored(rng: np.random.Generator, size: int) -> Vector:
    """A start near the origin, opposite to that of the neighbouring chain.

    Where a change of signs or of labels leaves the posterior as it is, the two reach different
    modes, and R-hat can tell.
    """
    seeds: Any = rng.bit_generator.seed_seq
    pair, side = divmod(turn_of(rng), 2)
    shared = np.random.default_rng(np.random.SeedSequence(seeds.entropy, spawn_key=(pair, 0, 0)))
    return shared.uniform(-RADIUS, RADIUS, size) * (1 - 2 * side)


def likely_states(program: Program, rng: np.random.Generator) -> Iterator[tuple[Matrix, Matrix]]:
    """Batches of states to try first, near the origin and the integers' guesses."""
    size, guess = program.dimension, program.integers.start.astype(float)
    yield mirrored(rng, size)[None], scatter_integers(program, rng, 1, 4)
    yield rng.uniform(-RADIUS, RADIUS, (8, size)), scatter_integers(program, rng, 8, 4)
    yield rng.uniform(-RADIUS, RADIUS, (8, size)), np.tile(guess, (8, 1))


def far_states(
    program: Program, rng: np.random.Generator, tries: int
) -> Iterator[tuple[Matrix, Matrix]]:
    """Batches of states at every distance, whose values tend to be large or small together."""
    size = program.dimension
    count = 1 + min(tries // 100, SEARCH_BATCH_CELLS // (1 + size + len(program.integers.low)))
    for batch in range(tries // count):
        reach = np.exp(rng.uniform(-3, 2 + batch % 24, (count, 1)))
        scatter = rng.random((count, 1)) ** 2 * rng.normal(size=(count, size))
        positions = reach * (rng.uniform(-1, 1, (count, 1)) + scatter)
        yield positions, scatter_integers(program, rng, count, 1 + reach)


def scatter_integers(
    program: Program, rng: np.random.Generator, count: int, reach: float | Matrix
) -> Matrix:
    """Rows of integers within their bounds and `reach` of the guess, each leaning its own way."""
    inputs = program.integers
    if not len(inputs.low):
        return np.empty((count, 0))
    reach = np.where(inputs.ordered, np.ceil(reach), np.inf)
    low = np.maximum(inputs.low, inputs.start - reach)
    high = np.minimum(inputs.high, inputs.start + reach)
    shares = rng.random((count, len(inputs.low))) ** np.exp(rng.logistic(size=(count, 1)))
    values: Matrix = np.minimum(np.floor(low + shares * (high - low + 1)), high)
    return values
