"""A short cut for a stage that is a `Line`, while nothing goes wrong.

It does what the walk would, in the same order, and leaves to the walk whatever it cannot finish.
"""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.inference.particles.lines import NUMBERS, Form, Line
from ppl.inference.particles.site import is_valid
from ppl.inference.particles.values import Same
from ppl.inference.particles.world import DENSE, Floats, World
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact

if TYPE_CHECKING:
    from ppl.inference.particles.fused import Fused

YES, ONE = Same(True), Same(1)
LEAST_PARTICLES = 512  # for which a line is worth a tape
MOST_TAPES = 64

_tapes: dict[Form, Fused | None] = {}


def run_line(world: World, fact: Fact, line: Line) -> bool:
    """Take every particle through a fact. False if the walk must take over."""
    if line.form and world.size >= LEAST_PARTICLES and _run_fused(world, fact, line):
        return True
    store = world.store
    for model in line.models:
        if model.shape or model is line.noise:
            return False
        if model in store:
            if model is fact.model:
                return False
            continue
        args = _numbers(world, model.args)
        if args is None:
            return False
        if not isinstance(model, Distribution):
            values = model.f(*args) if np.ndarray in map(type, args) else None  # type: ignore[attr-defined]
            if values is None or not math.isfinite(values.sum()):
                return False
        elif not is_valid(model, args):
            return False
        elif model is fact.model:
            gain = model.pointwise(fact.payload.value + 0, *args)
            is_sound = type(gain) is np.ndarray and gain.ndim and math.isfinite(gain.sum())
            return bool(is_sound) and finish_line(world, fact, gain, fact.model)
        else:
            values = model.draw(world.rng, (world.size,), *args)
        store.put_all(model, values)
    return False


def _run_fused(world: World, fact: Fact, line: Line) -> bool:
    """Run a line in one kernel. What is drawn before any trouble stays, or there would be bias."""
    store, (fused, work) = world.store, tape_of(world, line)
    if fused is None or store.has_any(line.models) or (columns := columns_of(world, line)) is None:
        return False
    if (numbers := numbers_of(world, [line])) is None:
        return False
    values, gain, sound = fused.run(work, world.rng, columns, numbers[0])
    for step, rows in fused.rows.items():
        if rows.stop <= sound:
            put_rows(world, line.models[step], values[rows])
    return sound > len(values) and finish_line(world, fact, gain, fact.model)


def numbers_of(world: World, lines: list[Line]) -> Floats | None:
    """A row of numbers for each of some lines that hold the same models."""
    numbers = np.array([line.numbers for line in lines], float)
    for at, model in lines[0].held.items():
        rows, values = world.store.all(model)
        if len(rows) < world.size or type(values) is not Same or type(values.value) not in NUMBERS:
            return None
        numbers[:, at] = values.value
    return numbers


def columns_of(world: World, line: Line) -> Floats | None:
    """A row for each entry of a line's columns. It may share the store's memory."""
    blocks = []
    for model in line.columns:
        rows, values = world.store.all(model)
        if type(values) is Same and type(values.value) in NUMBERS:
            values = np.full(len(rows), float(values.value))
        if len(rows) < world.size or type(values) is not np.ndarray or values.dtype != float:
            return None
        blocks.append(values.reshape(world.size, -1).T)
    joined = blocks[0] if len(blocks) == 1 else np.concatenate([np.empty((0, world.size)), *blocks])
    return np.ascontiguousarray(joined)


def put_rows(world: World, model: Model[Any], rows: Floats) -> None:
    """Store a model's values, which come as a row for each entry."""
    world.store.put_all(model, rows.T if model.shape else rows[0])


def tape_of(world: World, line: Line) -> tuple[Fused | None, Any]:
    """A line's tape, and this world's memory for it."""
    if (key := id(line.form)) not in world.tapes:
        from ppl.inference.particles.fused import fuse  # it loads the interpreter of tapes

        assert line.form
        fused = _tapes[line.form] if line.form in _tapes else fuse(line.form, line.models)
        if len(_tapes) < MOST_TAPES:
            _tapes[line.form] = fused
        world.tapes[key] = fused, fused and fused.workspace()
    return world.tapes[key]


def _numbers(world: World, models: Iterable[Model[Any]]) -> list[Any] | None:
    found = []
    for arg in models:
        if arg.fixed and isinstance(arg, Constant):
            value = (world.script.graph.domains[arg] or ())[0]
        else:
            rows, value = world.store.all(arg)
            if len(rows) < world.size:
                return None
            value = value.value if type(value) is Same else value
        if type(value) not in NUMBERS and (
            type(value) is not np.ndarray or arg.fixed or value.dtype != float or value.ndim != 1
        ):
            return None
        found.append(value)
    return found


def finish_line(world: World, fact: Fact, gain: Floats, source: Model[Any]) -> bool:
    """Note that every particle has met an observation, which was passed down to `source`."""
    world.gain = gain if world.gain is None else world.gain + gain
    for model in {source, fact.model}:
        world.store.put_all(model, Same(fact.payload.value))
        if source.continuous or not isinstance(source, Distribution):
            world.store.put_all((DENSE, model), ONE)
    world.store.put_all(fact, YES)
    world.paused = world.all_asleep = True
    return True
