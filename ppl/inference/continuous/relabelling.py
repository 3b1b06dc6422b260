"""The labels of components that can be exchanged without changing the density.

K such components give K! copies of each mode, which is too many to find or to jump between. So the
chains explore one copy of each, and each draw gets its labels in a random order.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler.program import Program
from ppl.compiler.transforms import SIMPLEX
from ppl.inference.continuous.chain import Chain, exploring, heights
from ppl.kernels.continuous.target import Matrix, Vector
from ppl.model.multivariate import Dirichlet

FEWEST_LABELS, MOST_LABELS = 4, 20  # with fewer, jumps serve
TRIALS = 8  # random orders, for each label, that must leave the density as it is
SPREADS = (1.0, 2.0, 4.0, 8.0)  # of the points where that is tried, in scales, so tails count too
SHUFFLES = 2000  # by which the copies of a peak are counted

Indices = NDArray[np.intp]
UNRANKED = np.empty(0, np.intp)


class Block(NamedTuple):
    """The coordinates of a latent, or of a list of like ones, in the shape of its values."""

    places: Indices
    axes: list[int]  # that run over the labels
    simplex: bool  # the last axis stands for the weights of the labels, and is one short

    @property
    def is_plain(self) -> bool:
        """Whether each of its coordinates belongs to one component."""
        return len(self.axes) == 1 and not self.simplex

    @property
    def rows(self) -> Indices:
        """The coordinates of a plain block, with a column for each component."""
        return np.moveaxis(self.places, self.axes[0], -1).reshape(
            -1, self.places.shape[self.axes[0]]
        )


class Labels(NamedTuple):
    """The coordinates that belong to so many components."""

    number: int
    blocks: list[Block]
    key: Indices = UNRANKED  # a coordinate of each component, by which they are told apart
    ranks: Indices = UNRANKED  # of the key's values in a position that is aligned
    scale: Vector | float = 1.0  # of each coordinate of such a position

    def reordered(self, positions: Matrix, orders: Indices) -> Matrix:
        """Each position with its labels in the order that its row of `orders` gives."""
        result = positions.copy()
        for places, axes, simplex in self.blocks:
            values = positions[:, places]
            if simplex:
                logs = np.log(SIMPLEX.forward(np.eye(self.number - 1)))
                basis = logs - logs.mean(axis=1, keepdims=True)
                values = values @ basis
            for axis in [*axes, *[places.ndim - 1] * simplex]:
                others = [1 + other for other in range(places.ndim) if other != axis]
                values = np.take_along_axis(values, np.expand_dims(orders, tuple(others)), 1 + axis)
            result[:, places] = values @ basis.T if simplex else values
        return result

    def shuffled(self, positions: Matrix, rng: np.random.Generator) -> Matrix:
        return self.reordered(positions, rng.random((len(positions), self.number)).argsort(axis=1))

    def ranked(self, best: Vector, like: Vector, scale: Vector) -> Labels:
        """These labels with the key that tells them apart most clearly at `best`, as in `like`."""
        rows = np.vstack([b.rows for b in self.blocks if b.is_plain])
        key = rows[(np.diff(np.sort(best[rows])).min(axis=1) / scale[rows].mean(axis=1)).argmax()]
        return self._replace(key=key, ranks=like[key].argsort().argsort(), scale=scale)

    @property
    def rising(self) -> Indices:
        """The coordinates whose values rise in a position that is aligned."""
        return self.key[self.ranks.argsort()]

    def aligned(self, positions: Matrix) -> Matrix:
        """Positions with their labels in the order of the key."""
        return self.reordered(positions, positions[:, self.key].argsort()[:, self.ranks])

    def arrangement(self, positions: Matrix) -> Vector:
        """A number for each position that ignores the order of labels, and differs by mode."""
        weights = np.random.default_rng(0).standard_normal(positions.shape[1]) / self.scale
        return (self.aligned(positions) * weights).sum(axis=1)

    def copies(self, peak: Vector, rng: np.random.Generator) -> float:
        """About how many separate peaks the orders make of one: fewer if components coincide."""
        images = self.shuffled(np.tile(peak, (SHUFFLES, 1)), rng)
        return SHUFFLES / (1 + int((np.abs(images - peak) < self.scale).all(axis=1).sum()))


def find_labels(program: Program, chain: Chain, rng: np.random.Generator) -> Labels | None:
    """The labels, if there is a length such that all axes and lists of it can be reordered.

    Trials could miss a wall or a step that tells the labels apart, so a rough density has none.
    """
    if program.rough is not None:
        return None
    alike: dict[tuple[Any, ...], list[Indices]] = defaultdict(list)
    for model, place in sorted(program.slots.items(), key=lambda item: item[0].serial):
        shape, is_simplex = model.shape or (), isinstance(model, Dirichlet)
        shape = (*shape[:-1], shape[-1] - 1) if is_simplex and shape else shape
        places = np.arange(place.start, place.stop)
        if places.size == np.prod(shape) and (
            is_simplex or not getattr(model, "event_ndim", 0) > 1
        ):
            alike[is_simplex, type(model), shape, model.origin].append(places.reshape(shape))
    lengths = {len(members) for members in alike.values()}
    lengths.update(length for key in alike for length in key[2])
    for number in sorted(lengths.intersection(range(FEWEST_LABELS, MOST_LABELS + 1))):
        labels = Labels(number, [])
        for (is_simplex, *_), members in alike.items():
            for places in [np.stack(members)] if len(members) == number else members:
                batch = places.shape[: places.ndim - is_simplex]
                axes = [axis for axis, length in enumerate(batch) if length == number]
                labels.blocks.append(
                    Block(places, axes, is_simplex and places.shape[-1] == number - 1)
                )
        has_plain = any(block.is_plain for block in labels.blocks)
        if has_plain and are_exchangeable(program, chain, labels, chain.position[None], rng):
            return labels
    return None


def are_exchangeable(
    program: Program, chain: Chain, labels: Labels, centres: Matrix, rng: np.random.Generator
) -> bool:
    """Whether the order of the labels leaves the density as it is, at and around some points."""
    rounds = (1, 1.0), *((max(TRIALS * labels.number, len(centres)), each) for each in SPREADS)
    for count, spread in rounds:
        noise = spread * chain.metric.scale * rng.standard_normal((count, program.dimension))
        points = centres[np.arange(count) % len(centres)] + noise
        with exploring(chain):
            lps = heights(program, chain, np.vstack([points, labels.shuffled(points, rng)]))
        is_same = np.allclose(lps[:count], lps[count:], 1e-10, 1e-8)
        if not is_same or (count > 1 and spread == 1 and not np.isfinite(lps).any()):
            return False
    return True
