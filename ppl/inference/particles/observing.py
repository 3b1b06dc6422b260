"""Evidence meets values: observations are passed down or compared, and constraints weigh."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.inference.particles.calls import Many, aligned, operands, shape_of
from ppl.inference.particles.functions import call_each
from ppl.inference.particles.script import gathers, no_density
from ppl.inference.particles.sites import total
from ppl.inference.particles.values import (
    NONE,
    Rows,
    Same,
    Some,
    distinct,
    join,
    numbers,
    spread,
    take,
)
from ppl.inference.particles.world import DENSE, PARTLY, Visit, Want, World
from ppl.model.compose import Apply
from ppl.model.conditions import Between, Equals
from ppl.model.core import Model
from ppl.model.evidence import CONDITION, LOG_CONSTRAINT, Fact
from ppl.model.inverses import solve
from ppl.model.values import SEQUENCES, kind_of, plain
from ppl.structure.observable import is_positive

ROUNDING = 1e-12  # by which a value that was solved for may miss a point mass
Plainly = Callable[[Any, Rows, Want], Visit]


def wanted(fact: Fact) -> Want:
    """What an observation asks of its model."""
    seen = fact.payload
    return Want(seen, Same(seen.value), seen.missing)


def compare(world: World, model: Model[Any], some: Some, want: Want) -> Some:
    """Keep the particles whose value, which is already made, is the observed one."""
    if not len(some.rows):
        return some
    equal = _equal(some, want)
    is_missed = not equal.any() and world.script.is_diffuse(model)
    if is_missed and not len(world.store.get((DENSE, model), some.rows).rows):
        world.suspect = model  # it may have a density, which a comparison cannot find
    world.kill(some.rows[~equal])
    return some.where(equal)


def _equal(some: Some, want: Want) -> NDArray[np.bool_]:
    assert want.value is not None
    size, target = len(some.rows), want.value
    if not isinstance(target, Same):
        target = take(target, some.rows)
    is_plain = not isinstance(target, Same) or kind_of(target.value)
    if is_plain and (given := _as_numbers(some.values, target)):
        if shape_of(given[0]) != shape_of(given[1]):
            return np.zeros(size, bool)
        a, b = aligned(given)
        cells = np.isclose(a, b, ROUNDING, ROUNDING) if want.solved else np.equal(a, b)
        cells = cells if want.missing is None else cells | want.missing
        cells = np.broadcast_to(cells, (size, *shape_of(given[0]))).reshape(size, -1)
        return np.asarray(cells.all(axis=1))
    found, codes = distinct([some.values, target], size)
    return np.array([Equals(seen, want.missing)(value) for value, seen in found])[codes]


def _as_numbers(*args: Any) -> list[Any] | None:
    try:
        return operands(args)
    except ValueError:  # a ragged list
        return None


def count_densities(world: World, fact: Fact, rows: Rows) -> None:
    """After an observation: note who met it by a density, where a point mass would outweigh it."""
    model, suspect, world.suspect = fact.model, world.suspect, None
    has_atoms = world.script.has_atoms(model)
    if not has_atoms and suspect is None:
        return
    rows = world.awake(rows)
    dense = world.store.get((DENSE, model), rows)
    if len(dense.rows) < len(rows):
        world.unmatched[model.origin] = None  # a point mass met it, so no density counts
    elif suspect is not None:
        world.unmatched.setdefault(model.origin, no_density(suspect))
    if fact.payload in world.script.atoms:
        world.kill(dense.rows)
    elif has_atoms and len(dense.rows):
        world.densities = np.zeros(world.size, int) if world.densities is None else world.densities
        world.densities[dense.rows] += spread(dense.values, len(dense.rows))


def pass_on(world: World, model: Model[Any], source: Model[Any], rows: Rows) -> None:
    """Note that a model was observed by the same densities as its `source`."""
    for key in (DENSE, PARTLY):
        world.store.put((key, model), world.store.get((key, source), rows))


def _dense_entries(
    world: World, model: Model[Any], rows: Rows, shape: tuple[int, ...]
) -> NDArray[np.bool_]:
    """Which entries of each particle's value were observed by a density."""
    found = np.zeros((len(rows), *shape), bool)
    found[rows.searchsorted(world.store.get((DENSE, model), rows).rows)] = True
    if len((partly := world.store.get((PARTLY, model), rows)).rows):
        found[rows.searchsorted(partly.rows)] = spread(partly.values, len(partly.rows))
    return found


def through(world: World, model: Apply[Any], rows: Rows, want: Want, plainly: Plainly) -> Visit:
    """Pass an observation through an invertible function, or to the parts of a container."""
    if gathers(model):
        return _to_parts(world, model, rows, want, plainly)
    return _inverted(world, model, rows, want, plainly)


def _to_parts(world: World, model: Apply[Any], rows: Rows, want: Want, plainly: Plainly) -> Visit:
    whole: Any = want.value
    cells = whole.value if isinstance(whole, Same) else whole[0]
    if not isinstance(cells, SEQUENCES) or len(cells) != len(model.args):
        return (yield from plainly(model, rows, want))
    for at, part in enumerate(model.args):
        missing = None if want.missing is None else np.asarray(want.missing[at])
        if missing is None or not missing.all():
            value = Same(plain(cells[at])) if isinstance(whole, Same) else whole[:, at]
            gaps = missing if missing is not None and missing.any() else None
            yield part, rows, Want(None, value, gaps, want.solved)
    some = yield from plainly(model, rows, Want())
    counts = np.zeros(len(some.rows), int)
    for part in dict.fromkeys(model.args):
        dense = world.store.get((DENSE, part), some.rows)
        if len(dense.rows):
            counts[some.rows.searchsorted(dense.rows)] += spread(dense.values, len(dense.rows))
    world.store.put((DENSE, model), Some(some.rows, counts).where(counts > 0))
    if model.shape and (counts < math.prod(model.shape)).any():
        parts = [_dense_entries(world, part, some.rows, model.shape[1:]) for part in model.args]
        world.store.put((PARTLY, model), Some(some.rows, np.stack(parts, axis=1)))
    return some


def _inverted(world: World, model: Apply[Any], rows: Rows, want: Want, plainly: Plainly) -> Visit:
    position = world.script.unknown(model)
    unknown, others = model.args[position], []
    for at, arg in enumerate(model.args):
        if at != position:
            others.append(some := (yield arg, rows, Want()))
            rows = world.awake(some.rows)
    if not len(rows):
        return NONE
    assert want.value is not None
    given = _as_numbers(take(want.value, rows), *[some.at(rows) for some in others])
    found = given and solve(model.f, position, *aligned(given), positive=is_positive(unknown))
    if not given or not found or unknown.shape not in (None, shape_of(given[0])):
        return (yield from plainly(model, rows, want))
    x, log_slope = found
    if model.kind == "int" and (want.missing is not None or kind_of(x) != "int"):
        return (yield from plainly(model, rows, want))
    shape = (len(rows), *shape_of(given[0]))
    if want.missing is not None:
        x, log_slope = np.where(want.missing, 0.0, x), np.where(want.missing, 0.0, log_slope)
    log_slopes = np.broadcast_to(log_slope, shape)
    log_slope = log_slopes.reshape(len(rows), -1).sum(axis=1)
    solvable = np.isfinite(np.broadcast_to(x, shape)).reshape(len(rows), -1).all(axis=1)
    solvable &= np.isfinite(log_slope) | _is_unary(model)
    is_whole = kind_of(x) == unknown.kind == "int"
    if any(type(operand) is Many for operand in given):
        value: Any = np.zeros((world.size, *shape[1:]), int if is_whole else float)
        value[rows] = x
    else:
        value = Same(plain(x))
    some = yield unknown, rows[solvable], Want(None, value, want.missing, not is_whole)
    dense = world.store.get((DENSE, unknown), some.rows)
    if len(dense.rows):
        places = rows.searchsorted(dense.rows)
        if (PARTLY, unknown) in world.store:  # a point mass is not stretched
            is_dense = _dense_entries(world, unknown, dense.rows, shape[1:])
            log_slope[places] = total(np.where(is_dense, log_slopes[places], 0.0))
        world.weigh(dense.rows, log_slope[places])
        pass_on(world, model, unknown, dense.rows)
    if want.missing is None:
        some = Some(some.rows, take(want.value, some.rows))
    else:
        some = yield from plainly(model, some.rows, Want())
    if _is_unary(model):
        world.kill(rows[~solvable])
        return some
    return join([some, (yield from _unsolved(world, model, rows[~solvable], want, plainly))])


def _unsolved(world: World, model: Apply[Any], rows: Rows, want: Want, plainly: Plainly) -> Visit:
    """The function is constant, as in `0 * x`, or never gives the value: so draw and compare."""
    suspect = world.suspect
    some = yield from plainly(model, rows, want)
    world.suspect = suspect
    return some


def _is_unary(model: Model[Any]) -> bool:
    return len(model.args) == 1


def weigh(world: World, fact: Fact, some: Some, verdicts: Some | None) -> None:
    """Weigh particles by a constraint or a condition. `verdicts` come from its trace."""
    if verdicts is not None:
        some = some.among(verdicts.rows)
    if not len(some.rows):
        return
    if (log_weights := _at_once(fact, some, verdicts)) is not None:
        is_sound = log_weights < math.inf
        if is_sound.all():
            return world.weigh(some.rows, log_weights)
        if is_sound.any():
            world.weigh(some.rows[is_sound], log_weights[is_sound])
        some = some.where(~is_sound)
    some = call_each(world, fact.model, fact.log_weight, some.rows, [some.values])
    if len(some.rows):
        world.weigh(some.rows, np.array(spread(some.values, len(some.rows)), float))


def _at_once(fact: Fact, some: Some, verdicts: Some | None) -> NDArray[np.float64] | None:
    size, condition = len(some.rows), fact.payload
    if type(condition) is Between and kind_of(some.values):
        given = aligned([Many(some.values), condition.low, condition.high])  # type: ignore[arg-type]
        cells = (given[1] <= given[0]) & (given[0] <= given[2])
    elif verdicts is None or (cells := numbers(spread(verdicts.values, size))) is None:
        return None
    if fact.kind == CONDITION:
        return np.where(cells.reshape(size, -1).all(axis=1), 0.0, -math.inf)
    logs = cells.astype(float) if fact.kind == LOG_CONSTRAINT else np.log(cells, dtype=float)
    return total(logs)
