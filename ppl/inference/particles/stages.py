"""Takes a world through its evidence a piece at a time, each by the quickest way that serves."""

import math
from typing import Any

import numpy as np

from ppl.inference.particles.hops import run_hop
from ppl.inference.particles.script import is_built_in, is_observation
from ppl.inference.particles.straight import run_line
from ppl.inference.particles.values import Rows, Same, Some, without
from ppl.inference.particles.walk import Walk, ask, values_of
from ppl.inference.particles.world import DENSE, Floats, World
from ppl.model.core import Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact

CHEAP_STAGES = 8  # up to here a move is cheap, as it runs few stages again, so all values are kept
TAPED_CELLS = 2**19  # entries of data times particles, from which they are weighed on a tape


def advance(world: World) -> Floats:
    """Run each particle through its next piece of evidence, and return the log weight it gains.

    After the last piece the reported models are drawn, and the world is `finished`.
    """
    _begin(world)
    with np.errstate(all="ignore"):
        for model in () if world.stages else world.pinned:
            _in_chunks(world, world.store.everyone, model)
        _meet_evidence(world)
        problem = world.script.problem
        for model in problem.report if problem and not world.all_asleep else ():
            if not len(rows := world.awake(world.store.everyone)):
                break
            _in_chunks(world, rows, model)
    world.stages += 1
    world.finished = not world.paused
    return np.zeros(world.size) if world.gain is None else world.gain


def _begin(world: World) -> None:
    world.gain, world.paused, world.all_asleep, world.tested = None, False, False, []
    world.asleep = None if world.dead is None else world.dead.copy()
    forget_expired(world)
    world.marked_fact = world.first_fact
    world.store.mark()


def forget_expired(world: World) -> None:
    """Let go of the values that only the facts already met would read."""
    while world.expiries and world.stages >= CHEAP_STAGES and world.forgotten < world.first_fact:
        for model in world.expiries[world.forgotten]:
            world.store.forget(model)
        world.forgotten += 1


def _meet_evidence(world: World) -> None:
    facts, everyone = world.script.facts, world.store.everyone
    for at in range(world.first_fact, len(facts)):
        if not len(rows := world.awake(everyone)):
            return
        line = world.lines.get(fact := facts[at])
        if len(rows) == world.size and (
            run_line(world, fact, line) if line else run_hop(world, fact)
        ):
            world.first_fact += at == world.first_fact
            return
        if fact.model.shape:
            rows = _on_tape(world, rows, fact)
        if len(rows):
            _in_chunks(world, rows, fact)
        world.first_fact += at == world.first_fact and _is_over(world, fact)


def _is_over(world: World, fact: Fact) -> bool:
    done = world.store.all(fact).rows
    if len(done) == world.size or world.dead is None:
        return len(done) == world.size
    return bool(world.dead[without(world.store.everyone, done)].all())


def _on_tape(world: World, rows: Rows, fact: Fact) -> Rows:
    """Weigh particles by a large observation. Returns those that are left to the walk."""
    model, store = fact.model, world.store
    if not _suits_tape(world, fact) or model in store or fact in store:
        return rows
    from ppl.inference.particles.wide import likelihood  # it loads the interpreter of tapes

    if (tape := likelihood(world.script, fact)) is None:
        return rows
    found = [values_of(world, cause, rows) for cause in tape.inputs]
    done, values = Walk(world).in_common(found, rows)
    if len(done):
        logs = tape(values, len(done), world.pulse)
        done, logs = done[np.isfinite(logs)], logs[np.isfinite(logs)]
    if len(done):
        world.weigh(done, logs)
        store.put(model, Some(done, Same(fact.payload.value)))
        store.put((DENSE, model), Some(done[: len(done) * model.continuous], Same(1)))
        store.put(fact, Some(done, Same(True)))
        world.pause(done)
    return world.awake(rows)


def _suits_tape(world: World, fact: Fact) -> bool:
    model, cells = fact.model, world.size * math.prod(fact.model.shape or ())
    if cells < TAPED_CELLS or not isinstance(model, Distribution) or not is_observation(fact):
        return False
    is_ours = is_built_in(model) and model not in world.script.graph.forced
    return is_ours and fact.payload.missing is None and np.shape(fact.payload.value) == model.shape


def _in_chunks(world: World, rows: Rows, goal: Fact | Model[Any]) -> None:
    step = world.script.chunk
    if len(rows) > step and isinstance(goal, Fact):
        for model in world.script.narrow_causes(goal):
            Walk(world).run(ask(model, rows))
    for part in [rows] if len(rows) <= step else np.array_split(rows, -(-len(rows) // step)):
        world.pulse()
        walk = Walk(world)
        walk.run(walk.fact(goal, part) if isinstance(goal, Fact) else ask(goal, part))
        for model in walk.passing:
            world.store.forget(model)
