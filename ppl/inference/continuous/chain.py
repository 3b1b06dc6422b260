"""The state of one chain on a tape."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from ppl.compiler.program import Program
from ppl.inference.continuous.metric import diagonal
from ppl.inference.continuous.price import price_of
from ppl.kernels.continuous.integers import Moves, sweep
from ppl.kernels.continuous.metric import Metric
from ppl.kernels.continuous.parts import address
from ppl.kernels.continuous.target import LEAPING, Matrix, Target, Vector, densities
from ppl.kernels.continuous.tuning import TUNING_SIZE
from ppl.kernels.stream import new_stream
from ppl.kernels.tape import workspace

FIRST_WIDTH = 6.0  # of a slice, in standard deviations


class Draws(NamedTuple):
    """Consecutive raw draws. `stats` has a row for each statistic, and the rest one for each draw.

    The first statistic is the log density. `gradients` has no rows where they are not kept.
    """

    positions: Matrix
    integers: Matrix
    stats: Matrix
    gradients: Matrix


class Mirror(NamedTuple):
    """The reflection of some coordinates through a point, which may also swap pairs of them."""

    axes: NDArray[np.bool_]
    centre: Vector
    partners: NDArray[np.intp] | slice = slice(None)
    exact: bool = False  # it seems to change no density

    def image(self, positions: Matrix) -> Matrix:
        swapped = np.ascontiguousarray(positions[..., self.partners])
        return np.where(self.axes, 2 * self.centre - swapped, swapped)


class Guide(NamedTuple):
    """Where the chains of a run start, by turns; and their tuning, if they can share one."""

    starts: Matrix
    integers: Vector
    metric: Metric | None = None
    step: float = 0.0
    length: float = 0.0
    mirrors: tuple[Mirror, ...] = ()  # between modes


@dataclass
class Record:
    """How a chain has fared since its warm-up ended."""

    draws: int = 0
    lp: float = 0.0  # summed over them
    divergences: int = 0


@dataclass(eq=False)
class Chain:
    """Where a chain is, how it is tuned, and how far its warm-up has come."""

    position: Vector
    held: Target  # without its tape, which belongs to the sampler
    moves: Moves
    metric: Metric
    tuning: Vector
    widths: Vector
    layout: dict[int, slice]  # the place in `position` of the model with each serial number
    price: float  # of evaluating the density, in cells of the tape
    rng: np.random.Generator  # for what is drawn outside the kernels
    guided: bool = False  # it started where the sampler's guide told it to
    warmup: int = 0
    done: int = 0  # draws since the warm-up began
    effort: int = 1  # transitions in each warm-up draw
    retunes: int = 0
    explained: int = 0  # failures that have been examined
    length: float = 0.0  # the mean number of leapfrog steps in the warm-up's last trajectories
    trail: Matrix | None = None  # where the states tried are recorded, while they are wanted
    window: list[Draws] = field(default_factory=list)
    record: Record = field(default_factory=Record)

    @property
    def integers(self) -> Vector:
        """The tape's integer inputs, to read or to write."""
        return self.held.work[: len(self.moves.low)]


def new_chain(program: Program, rng: np.random.Generator) -> Chain:
    """A chain at the origin, with nothing tuned."""
    inputs, size = program.integers, program.dimension
    count = len(inputs.low)
    held = Target(
        tape=None,
        work=workspace(program.tape),
        integers=np.empty(0),
        counts=np.zeros(3, np.int64),
        suspect=np.zeros(size + count),
        stream=new_stream(rng),
        power=1.0,
        sweep=0,
    )
    held.work[count : count + len(program.given)] = program.given
    moves = Moves(
        low=np.array(inputs.low, float),
        high=np.array(inputs.high, float),
        ordered=np.array(inputs.ordered, bool),
        widths=np.full(count, 2 * FIRST_WIDTH),
        order=np.arange(count),
        saved=np.empty(count),
        adapting=np.ones(1, bool),
    )
    layout = {model.serial: place for model, place in program.slots.items()}
    metric, widths = diagonal(np.ones(size)), np.full(size, FIRST_WIDTH)
    tuning, price = np.zeros(TUNING_SIZE), price_of(program.tape)
    return Chain(np.zeros(size), held, moves, metric, tuning, widths, layout, price, rng)


def target_of(program: Program, chain: Chain) -> Target:
    """What the kernels need to move a chain in this process."""
    target = chain.held._replace(tape=program.tape, integers=chain.integers)
    if len(target.integers):
        types = map(numba.typeof, (target, chain.moves, chain.position))
        target = target._replace(sweep=address(sweep, *types))
    return target


def heights(program: Program, chain: Chain, positions: Matrix) -> Vector:
    """The log density at each position, with the chain's integers."""
    lps, integers = np.empty(len(positions)), np.empty((len(positions), len(chain.integers)))
    integers[:] = chain.integers
    densities(target_of(program, chain), positions, integers, lps)
    return lps


@contextmanager
def exploring(chain: Chain) -> Iterator[None]:
    """Far from the posterior the model may mean nothing, so NaN is not counted as a failure."""
    chain.held.counts[LEAPING] = 1
    try:
        yield
    finally:
        chain.held.counts[LEAPING] = 0


def explain_failure(program: Program, chain: Chain) -> None:
    """Raise the model's own error, if one lies behind the chain's latest NaN."""
    chain.explained += 1
    position, integers = np.split(chain.held.suspect, [program.dimension])
    program.explain(position, integers)
