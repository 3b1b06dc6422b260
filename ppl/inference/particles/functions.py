"""A function's turn: it is looked up, applied to whole arrays, or called on plain values."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.errors import Restart
from ppl.inference.particles.calls import call_all
from ppl.inference.particles.values import (
    NONE,
    Coded,
    Rows,
    Same,
    Some,
    Values,
    codes_in,
    collect,
    distinct,
    groups,
    item,
    items,
    join,
    take,
)
from ppl.inference.particles.world import World
from ppl.model.compose import Apply
from ppl.model.core import Model
from ppl.model.operators import Op
from ppl.model.values import kind_of, plain
from ppl.structure.callables import failure
from ppl.structure.replay import extremes
from ppl.structure.tracing import is_container

ALWAYS_CONFIRMED = 8  # batches of one function; after them, only every power of two
SPREAD, SMALL_GRAPH = 32, 1_000  # particles of its first batch, where the models are so few


def apply(world: World, model: Apply[Any], rows: Rows, args: Sequence[Values]) -> Some:
    """The values of an `Apply` that has no stand-in."""
    if len(rows) == 1 or all(type(values) is Same for values in args):
        return call_each(world, model, model.f, rows, args)
    if model in world.script.graph.tables and (found := looked_up(world, model, args)) is not None:
        return Some(rows, found)
    if is_container(model):
        columns = [items(values, len(rows)) for values in args]
        return Some(rows, np.fromiter(map(model.f, *columns, strict=True), object, len(rows)))
    result = call_all(model.f, args, len(rows)) if isinstance(model, Op) else None
    if result is None:
        return call_each(world, model, model.f, rows, args)
    if result.dtype.kind != "f" or math.isfinite(result.sum()):
        return Some(rows, result)
    spoilt = np.isnan(result).reshape(len(rows), -1).any(axis=1)
    if result.ndim > 1 or not spoilt.any():  # an array may hold NaN where `np.where` hides it
        return Some(rows, result)
    at = np.flatnonzero(spoilt)
    again = call_each(world, model, model.f, rows[at], [take(values, at) for values in args])
    return join([Some(rows, result).where(~spoilt), again])


def looked_up(world: World, model: Model[Any], args: Sequence[Values]) -> Coded | None:
    """A function's values from its table, unless that lacks some. Some argument must vary."""
    graph = world.script.graph
    table = graph.tables[model]
    domains = [graph.domains[arg] or () for arg in model.args]
    try:
        at = [codes_in(v, d, graph.shared.codes(d)) for v, d in zip(args, domains, strict=True)]
    except KeyError:  # a value was given, or proposed, from outside the domain
        return None
    codes = table.codes[tuple([slice(None) if type(k) is np.ndarray else k for k in at])]
    varying = [k for k in at if type(k) is np.ndarray]
    codes = codes.take(varying[0]) if len(varying) == 1 else codes[tuple(varying)]
    return None if table.errors and codes.min() < 0 else Coded(table.domain, codes)


def call_each(
    world: World, owner: Model[Any], f: Callable[..., Any], rows: Rows, args: Sequence[Values]
) -> Some:
    """Call a function once for each combination of values. Where it fails there is no value."""
    found, codes = distinct(args, len(rows))
    if world.script.hidden and (fault := world.script.purity.fault(owner, f, f, found)):
        raise fault
    results: list[Any] = []
    errors: dict[int, Exception] = {}
    for code, values in enumerate(found):
        try:
            result = plain(f(*values))
            if type(result) is float and math.isnan(result):
                raise ValueError("the result is NaN")
            results.append(result)
        except Exception as error:
            errors[code] = error
    if errors:
        failed = np.isin(codes, list(errors))
        _report(world, owner, rows, found, codes, errors)
        rows, codes = rows[~failed], codes[~failed]
        codes = codes - np.searchsorted(list(errors), codes)
    if len(results) < 2:
        return Some(rows, Same(results[0])) if results else NONE
    if 2 * len(results) > len(rows) or all(type(result) is float for result in results):
        return Some(rows, collect(results).take(codes, axis=0))
    return Some(rows, Coded(tuple(results), codes))


def _report(
    world: World,
    owner: Model[Any],
    rows: Rows,
    found: list[tuple[Any, ...]],
    codes: NDArray[np.intp],
    errors: dict[int, Exception],
) -> None:
    """Overflow loses a particle. Any other failure is the model's fault."""
    members, faults = groups(codes, len(found)), []
    for code, error in errors.items():
        infinite = any(kind_of(v) == "real" and np.isinf(v).any() for v in found[code])
        if world.weighs and (infinite or isinstance(error, OverflowError | np.linalg.LinAlgError)):
            world.lost += len(members[code])
            world.kill(rows[members[code]])
        else:
            faults.append(Some(rows[members[code]], Same(failure(owner, found[code], error))))
    world.fail(join(faults))


def confirm(world: World, model: Model[Any], args: Sequence[Values], size: int) -> None:
    """Check a stand-in against its function, on the extreme particles and at first on a spread."""
    f = getattr(model, "f", None)
    script, key = world.script, getattr(f, "__code__", model)
    script.confirmed[key] = count = script.confirmed[key] + 1
    if count > ALWAYS_CONFIRMED and count & (count - 1):
        return
    chosen = extremes([values for values in args[:2] if isinstance(values, np.ndarray)], size)
    if count == 1 and len(script.graph.domains) <= SMALL_GRAPH:
        chosen += range(0, size, 1 + size // SPREAD)
    if not all(script.graph.confirms(model, [item(v, at) for v in args]) for at in chosen):
        raise Restart(tracing=False)
