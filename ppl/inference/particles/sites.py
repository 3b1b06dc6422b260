"""A distribution's turn: its values are drawn, or observed and weighed, for many particles."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.errors import BadValue, ModelError, Unsupported
from ppl.inference.particles import hints
from ppl.inference.particles.calls import operands
from ppl.inference.particles.detours import Widened
from ppl.inference.particles.site import Site, is_valid
from ppl.inference.particles.tabled import Tabled, tabled
from ppl.inference.particles.values import (
    NONE,
    Rows,
    Same,
    Some,
    Values,
    distinct,
    groups,
    item,
    join,
    take,
    without,
)
from ppl.inference.particles.world import DENSE, STRAYED, Want, World
from ppl.model.conditions import Between, Condition
from ppl.model.core import Constant
from ppl.model.data import observation
from ppl.model.distribution import Distribution
from ppl.model.univariate import Univariate
from ppl.model.values import kind_of, show

STRAYING = -20.0  # a detour's log weight, below which an error there counts as overflow
MAX_ENUMERATED = 2**22  # values times particles, for a draw that is confined to some values
# Values, the log mass of the set that they were drawn from, and a test for that set.
Confined = tuple[NDArray[Any], Any, Callable[[NDArray[Any]], NDArray[np.bool_]]]


def total(cells: NDArray[Any]) -> NDArray[np.float64]:
    """The sum of each particle's entries, in an array of its own."""
    if cells.ndim == 1 and cells.flags.owndata and cells.dtype == float:
        return cells
    return np.asarray(cells.sum(axis=tuple(range(1, cells.ndim)), dtype=float))


def with_sites(
    world: World,
    model: Distribution[Any],
    rows: Rows,
    args: Sequence[Values],
    act: Callable[[Site, Rows], Some],
) -> Some:
    """Act on the particles whose parameters are valid, together where their shapes allow."""
    site: Site | None
    try:
        if (site := tabled(world.script, model, args, len(rows))) is None:
            given = operands(args)
            site = None if given is None else Site(model, given, len(rows))
    except ModelError as error:
        world.fail(Some(rows, Same(error)))
        return NONE
    except ValueError:  # a ragged list
        site = None
    if site is None:
        return _by_groups(world, model, rows, args, act)
    was_checked = not world.script.graph.forced and all(type(a) is Constant for a in model.args)
    if was_checked or type(site) is Tabled or is_valid(model, site.params):
        return act(site, rows)
    good = site.each(model.valid(*site.params)).reshape(len(rows), -1).all(axis=1)
    _refuse(world, site, rows, args, np.flatnonzero(~good))
    if not len(at := np.flatnonzero(good)):
        return NONE
    return with_sites(world, model, rows[at], [take(values, at) for values in args], act)


def _by_groups(
    world: World,
    model: Distribution[Any],
    rows: Rows,
    args: Sequence[Values],
    act: Callable[[Site, Rows], Some],
) -> Some:
    if all(isinstance(values, Same) for values in args):
        shown = ", ".join(show(item(values, 0)) for values in args)
        message = f"{model.label} takes numbers, but its arguments are {shown}. Change them."
        world.fail(Some(rows, Same(BadValue(message))))
        return NONE
    found, codes = distinct(args, len(rows))
    parts = zip(found, groups(codes, len(found)), strict=True)
    return join([with_sites(world, model, rows[at], [*map(Same, vs)], act) for vs, at in parts])


def _refuse(world: World, site: Site, rows: Rows, args: Sequence[Values], bad: Rows) -> None:
    """A parameter that overflowed or underflowed loses its particle; any other is an error."""
    model, lost = site.model, np.zeros(len(bad), bool)
    for arg, values, (_, rule) in zip(model.args, args, model.parameters, strict=True):
        if world.weighs and kind_of(values) == "real" and world.script.is_diffuse(arg):
            x: Any = take(values, bad)
            extreme = np.isinf(x) | (x == 0) if rule.ndim < 2 else ~np.isfinite(x)
            broken = ~np.asarray(rule.test(x)).reshape(len(bad), -1).all(axis=1)
            lost |= broken & extreme.reshape(len(bad), -1).any(axis=1)
    world.lost += int(lost.sum())
    world.kill(rows[bad[lost]])
    if len(bad := bad[~lost]):
        error = _complaint(model, [item(values, bad[0]) for values in args])
        world.fail(Some(rows[bad], Same(error)))


def _complaint(model: Distribution[Any], values: list[Any]) -> ModelError:
    try:
        model.prepare(*values)
    except ModelError as error:
        return error
    return BadValue(f"{model.label} cannot take the arguments {show(values)}. Change them.")


def draw(world: World, site: Site, rows: Rows, hint: Condition | None) -> Some:
    """Draw values, confined to the hint where that can be done exactly."""
    confined = _confined(world, site, hint) if hint else None
    if not confined and (detour := world.detours.get(site.model)):
        return draw_guided(world, site, Widened(site, detour, world.rng), rows)
    if type(site) is Tabled and not (confined or world.proposal):
        return Some(rows, site.coded(world.rng))
    values, log_mass, inside = confined or (site.draw(world.rng), 0.0, None)
    if confined:
        world.weigh(rows, total(site.each(log_mass).copy()))
    if world.proposal:
        values = world.proposal.propose(world, site.model, site, rows, values, log_mass)
        if inside:
            world.kill(outside := rows[~inside(values).reshape(len(rows), -1).all(axis=1)])
            world.proposal.refuse(outside)
    return Some(rows, values)


def draw_guided(world: World, site: Site, guide: Site | Widened, rows: Rows) -> Some:
    """Draw values from a guide, and weigh them by how much likelier the model makes them."""
    values = guide.draw(world.rng)
    if world.proposal:
        values = world.proposal.propose(world, site.model, guide, rows, values, 0.0)
    tilt = total(site.log_density(values)) - total(guide.log_density(values))
    if world.detours:
        far = rows[tilt < STRAYING]
        world.store.put(STRAYED, Some(without(far, world.store.get(STRAYED, far).rows), Same(True)))
    if world.tilts is not None:
        world.tilts.setdefault(site.model, np.zeros(world.size))[rows] = tilt
    world.weigh(rows, tilt)
    return Some(rows, values)


def _confined(world: World, site: Site, hint: Condition) -> Confined | None:
    model, size = site.model, (site.size, *site.batch)
    passes = hints.allowed(world.script, hint, model)
    fixed = all(arg.fixed for arg in model.args)
    if passes is not None and (fixed or passes.sum() * world.size <= MAX_ENUMERATED):
        options = np.array(world.script.graph.domains[model])[passes]
        if not 0 < len(options) < len(passes):
            return None
        return *_among(world, site, options), lambda x: np.isin(x, options)
    if type(hint) is not Between or not isinstance(model, Univariate) or not model.proper:
        return None
    low, high = hint.low, hint.high
    try:
        log_mass = model.log_mass(low, high, *site.params)
        values = np.asarray(model.draw_between(world.rng, size, low, high, *site.params))
    except Unsupported:
        return None
    return values, log_mass, lambda x: (low <= x) & (x <= high)


def _among(world: World, site: Site, options: NDArray[Any]) -> tuple[NDArray[Any], Any]:
    if len(options) == 1:
        return options.repeat(site.size), site.log_density(options[0].item())
    logs = site.model.pointwise(options[:, None] + 0, *site.params)
    top = np.nan_to_num(logs.max(axis=0), neginf=0.0)
    edges = np.cumsum(np.exp(logs - top), axis=0)
    darts = world.rng.random(site.size) * edges[-1]
    if edges.shape[1] == 1:
        picks = edges[:-1, 0].searchsorted(darts, side="right")
    else:
        picks = np.sum(edges[:-1] <= darts, axis=0)
    return options[picks], np.log(edges[-1]) + top


def observe(world: World, site: Site, rows: Rows, want: Want) -> Some:
    """Set the values, and weigh each particle by their mass or density."""
    model, values, missing = site.model, want.value, want.missing
    assert values is not None
    values = take(values, rows)
    if isinstance(values, Same) and (kind_of(values.value) != model.kind or want.solved):
        try:
            seen = observation(model, values.value)
            values, missing = Same(seen.value), seen.missing if missing is None else missing
        except BadValue:  # the data is for another branch
            world.kill(rows)
            return NONE
    x = values.value if isinstance(values, Same) else values
    if np.shape(x)[not isinstance(values, Same) :] != site.shape:
        _misfit(world, site, rows, item(values, 0))
        return NONE
    if missing is None:
        log_weights = total(site.log_density(x))
    else:
        x, missing = (np.broadcast_to(a, (site.size, *site.shape)) for a in (x, missing))
        log_weights = total(model.log_observed(x + 0, missing, *site.params))
        values = model.complete(world.rng, x, missing, *site.params)
        if world.proposal and not world.proposal.scored:
            values = world.proposal.old.get(model, rows).values
    if model.continuous:
        gaps = 0 if missing is None else int(np.count_nonzero(missing)) // site.size
        world.store.put((DENSE, model), Some(rows, Same(math.prod(site.shape) - gaps)))
        if np.fmax.reduce(log_weights) == math.inf:
            spikes = log_weights == math.inf
            message = f"{model.label} has infinite density at {show(item(values, 0))}."
            error = BadValue(f"{message} Observe an interval with `Between`.")
            world.fail(Some(rows[spikes], Same(error)))
            log_weights[spikes] = 0
    world.weigh(rows, log_weights)
    return Some(rows, values)


def _misfit(world: World, site: Site, rows: Rows, value: Any) -> None:
    if site.model.shape is None or site.shape:  # another particle's value may have this shape
        world.kill(rows)
        return
    message = f"{site.model.label} is one number, but its data has shape {np.shape(value)}."
    world.fail(Some(rows, Same(BadValue(f"{message} Give it that `shape=`."))))
