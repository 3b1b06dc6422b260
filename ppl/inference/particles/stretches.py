"""Many like stages of a plain filter in one kernel, with the draws that they would make in turn."""

import operator
from typing import NamedTuple

import numpy as np

from ppl.inference.particles.lines import Line
from ppl.inference.particles.stages import CHEAP_STAGES, forget_expired
from ppl.inference.particles.straight import (
    LEAST_PARTICLES,
    columns_of,
    numbers_of,
    put_rows,
    tape_of,
)
from ppl.inference.particles.values import Rows
from ppl.inference.particles.world import Floats, World

MOST_STAGES, MOST_CELLS = 128, 2**23  # in one call; the second counts each entry of each particle
OPENING = 3  # stages, within which a filter may begin a stretch that must pass all the cheap ones


class Stretch(NamedTuple):
    """Each stage's top log weight, total weight and ESS, and each resampling's parents."""

    figures: list[list[float]]
    parents: list[Rows]


def run_stretch(world: World, log_weights: Floats, least: float) -> Stretch | None:
    """Run the stages that are like the next, but for the last, and update `log_weights`.

    Values that lie inside the stretch are never stored, so nothing may read them later.
    """
    if OPENING <= world.stages < CHEAP_STAGES or (world.pinned and not world.stages):
        return None
    if world.size < LEAST_PARTICLES or world.dead is not None:
        return None
    first = world.lines[world.script.facts[world.first_fact]]
    if not first.form:
        return None
    fused, work = tape_of(world, first)
    if fused is None:
        return None
    lines, places = _alike(world)
    if len(lines) < 2 or (columns := columns_of(world, first)) is None:
        return None
    if (numbers := numbers_of(world, lines[:-1])) is None:
        return None
    from ppl.kernels.particles.lines import run_filter

    carried = np.r_[(slice(0), *[fused.rows[place] for place in places])].astype(np.intp)
    size, most, state = world.size, len(lines) - 1, world.rng.bit_generator.state
    columns, figures = columns.copy(), np.empty((most, 3))
    both = np.stack([log_weights, log_weights])
    parents = np.empty((most, size), np.min_scalar_type(size))
    done = run_filter(
        fused.tape.code, fused.tape.constants, work, fused.is_normal,
        carried, numbers,
        world.rng.random(2 * most), least, columns, both,
        np.empty((2 + fused.height, size)), np.empty(size, np.intp), parents, figures,
    )  # fmt: skip
    if world.stages + done < CHEAP_STAGES:  # tempering the next stage would need those values
        done = 0
    resampled = int(np.count_nonzero(figures[:done, 2] < size / 2))
    world.rng.bit_generator.state = state
    world.rng.random(done + resampled)  # the darts that were used
    if not done:
        return None
    log_weights[:] = both[done % 2]
    stretch = Stretch(figures[:done].tolist(), list(parents[:resampled]))
    _skip(world, done, stretch.parents)
    for model in lines[done].columns:
        rows, columns = np.split(columns, model.shape or [1])
        put_rows(world, model, rows)
    return stretch


def _alike(world: World) -> tuple[list[Line], list[int]]:
    """Lines of one form from here on, and the steps of each that are the columns of the next."""
    widest = world.script.widest
    most = min(MOST_STAGES, max(MOST_CELLS // (world.size * widest), 1))
    facts = world.script.facts[world.first_fact : world.first_fact + most + 1]
    lines, places = [world.lines[facts[0]]], []
    for line in map(world.lines.__getitem__, facts[1:]):
        if not line.form or line.form is not lines[0].form:
            break
        if (line.held or lines[0].held) and _held(line) != _held(lines[0]):
            break
        before = lines[-1].models
        if len(lines) == 1:
            place_of = {model: place for place, model in enumerate(before)}
            places = [place_of[model] for model in line.columns]
        if not all(map(operator.is_, map(before.__getitem__, places), line.columns, strict=False)):
            break
        lines.append(line)
    return lines, places


def _held(line: Line) -> list[tuple[int, int]]:
    return [(at, model.serial) for at, model in line.held.items()]


def _skip(world: World, stages: int, parents: list[Rows]) -> None:
    world.first_fact += 1
    world.stages += stages
    forget_expired(world)
    world.first_fact = world.forgotten = world.first_fact + stages - 1
    for generation in parents:
        world.resample(generation)
