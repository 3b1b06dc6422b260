"""Data for an `If` of arrays, which is passed down entry by entry.

Each entry is weighed under both sides. A test that is a new array of coins is summed out, and then
drawn given the data. Such draws have no score, so a move makes them afresh.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.inference.particles.calls import lifted, operands
from ppl.inference.particles.observing import ROUNDING, Plainly
from ppl.inference.particles.script import is_custom, is_where
from ppl.inference.particles.site import Site
from ppl.inference.particles.sites import total, with_sites
from ppl.inference.particles.values import NONE, Rows, Some, Values, spread, take
from ppl.inference.particles.world import DENSE, PARTLY, Floats, Visit, Want, World
from ppl.model.core import Model
from ppl.model.discrete import Flip
from ppl.model.distribution import Distribution

Mask = NDArray[np.bool_]


class Weighed(NamedTuple):
    """Each entry's log mass or density, and whether it is a density."""

    logs: Floats
    is_dense: Mask


def observe(world: World, model: Model[Any], rows: Rows, want: Want, plainly: Plainly) -> Visit:
    """Meet an observation of `np.where`, or compare with it if some side has no known density."""
    known: dict[Model[Any], Some] = {}
    while (mixture := Mixture(world, model, rows, want)).needs - known.keys():
        for need in sorted(mixture.needs - known.keys(), key=lambda model: model.serial):
            known[need] = yield need, rows, Want()
            if not len(rows := world.awake(known[need].rows)):
                return NONE
    if len(valid := mixture.prepare(known)) < len(rows):
        return (yield from observe(world, model, valid, want, plainly)) if len(valid) else NONE
    if (weighed := mixture.weighed()) is None:
        return (yield from plainly(model, rows, want))
    mixture.settle(model, ~mixture.missing)
    for drawn, values in mixture.drawn.items():
        world.store.put(drawn, Some(rows, values))
    counts = weighed.is_dense.reshape(len(rows), -1).sum(axis=1)
    world.store.put((DENSE, model), Some(rows, counts).where(counts > 0))
    world.store.put((PARTLY, model), Some(rows, weighed.is_dense))
    world.weigh(rows, total(weighed.logs))
    rows = world.awake(rows)
    return (yield from plainly(model, rows, Want())) if len(rows) else NONE


class Mixture:
    """The nested `forks` under one observation, its `new` draws, and the values that it `needs`."""

    def __init__(self, world: World, root: Model[Any], rows: Rows, want: Want) -> None:
        self.world, self.root, self.rows, self.want = world, root, rows, want
        self.shape = (len(rows), *(root.shape or ()))
        self.missing = np.broadcast_to(want.missing is not None and want.missing, self.shape)
        self.forks: dict[Model[Any], Any] = {}  # which entries take the first side
        self.new: dict[Model[Any], Site | None] = {}
        self.drawn: dict[Model[Any], NDArray[Any]] = {}
        self.needs: set[Model[Any]] = set()
        for model, is_test in self._parts(root):
            if self._is_new(model) and self._can_weigh(model, is_test) and model not in self.new:
                self.new[model] = None
                self.needs.update(model.args)
            else:
                self.needs.add(model)

    def _parts(self, fork: Model[Any]) -> Iterator[tuple[Model[Any], bool]]:
        self.forks[fork] = None
        yield fork.args[0], True
        for side in fork.args[1:]:
            if is_where(side) and self._is_new(side) and side not in self.forks:
                yield from self._parts(side)
            else:
                yield side, False

    def _is_new(self, model: Model[Any]) -> bool:
        world = self.world
        is_set = model in world.script.graph.forced or model in world.script.observed
        is_set = is_set or model in world.pinned or len(world.store.get(model, self.rows).rows) > 0
        return model.shape == self.root.shape and not is_set

    def _can_weigh(self, model: Model[Any], is_test: bool) -> bool:
        if not isinstance(model, Distribution) or is_custom(model) or model.event_ndim:
            return False
        if is_test:
            return isinstance(model, Flip) and model not in self.world.guide
        return model.continuous or not self.want.solved

    def prepare(self, known: dict[Model[Any], Some]) -> Rows:
        """Take the values that are needed. Returns the particles whose parameters are valid."""
        self.known = {model: known[model].at(self.rows) for model in self.needs}

        def note(site: Site, rows: Rows) -> Some:
            self.new[site.model] = site if len(rows) == len(self.rows) else None
            return Some(rows, rows)

        model: Any
        for model in self.new:
            args = [self.known[arg] for arg in model.args]
            valid = with_sites(self.world, model, self.rows, args, note).rows
            if len(valid) < len(self.rows):
                return valid
        return self.rows

    def weighed(self) -> Weighed | None:
        """None if some side has no mass or density that can be found."""
        assert self.want.value is not None
        self.data = self._cells(take(self.want.value, self.rows))
        if self.data is None or self.data.shape not in (self.shape, self.shape[1:]):
            return None
        found = self._weigh(self.root) if all(self.new.values()) else None
        return None if found is None or (found.logs == math.inf).any() else found

    def _cells(self, values: Values) -> Any:
        """Values as numbers that broadcast against all the entries of all the particles."""
        given = operands([values])
        return given and np.asarray(lifted(given[0], len(self.shape) - 1) + 0)

    def _weigh(self, model: Model[Any]) -> Weighed | None:
        if model in self.forks:
            return self._either(model)
        if site := self.new.get(model):
            logs, is_dense = site.log_density(self.data), model.continuous
        else:
            cells = self._cells(self.known[model])
            if cells is None or self.world.script.is_diffuse(model):
                return None
            near = ROUNDING * self.want.solved
            logs, is_dense = np.log(np.isclose(cells, self.data, near, near), dtype=float), False
        if self.want.missing is not None:
            logs = np.where(self.missing, 0.0, logs)
        return Weighed(logs, ~self.missing if is_dense else np.zeros((), bool))

    def _either(self, fork: Model[Any]) -> Weighed | None:
        test, a, b = fork.args[0], self._weigh(fork.args[1]), self._weigh(fork.args[2])
        if a is None or b is None:
            return None
        if site := self.new.get(test):
            first, second = a.logs + site.log_density(1), b.logs + site.log_density(0)
            if np.any(a.is_dense != b.is_dense):  # a point mass outweighs a density
                first[a.is_dense & ~b.is_dense & (second > -math.inf)] = -math.inf
                second[b.is_dense & ~a.is_dense & (first > -math.inf)] = -math.inf
            logs = np.logaddexp(first, second)
            picks = self.world.rng.random(self.shape) < np.exp(first - logs)
            self.forks[fork] = picks = self._put(test, picks)
        elif (cells := self._cells(self.known[test])) is None:
            return None
        else:
            self.forks[fork] = picks = np.broadcast_to(cells != 0, self.shape)
            logs = np.where(picks, a.logs, b.logs)
        return Weighed(logs, np.where(picks, a.is_dense, b.is_dense))

    def _put(self, model: Model[Any], values: NDArray[Any]) -> NDArray[Any]:
        """Note a draw. A run that only finds the scores repeats the old one."""
        if (proposal := self.world.proposal) and not proposal.scored:
            old = proposal.old.get(model, self.rows)
            values = spread(old.values, len(old.rows)) if len(old.rows) == len(values) else values
        self.drawn[model] = values
        return values

    def settle(self, model: Model[Any], chosen: Mask) -> None:
        """Give a new side the data where it was `chosen`, and draws from its prior elsewhere."""
        if model in self.forks:
            self.settle(model.args[1], chosen & self.forks[model])
            self.settle(model.args[2], chosen & ~self.forks[model])
        elif site := self.new.get(model):
            values = site.draw(self.world.rng)
            self._put(model, np.where(chosen, self.data, values).astype(values.dtype, copy=False))
