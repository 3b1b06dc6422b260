"""The protocol of the exact rows: a seeded series of edits, with all marginals read after each.

A system supplies `load(model)`, whose result has `observe(name, state)`, `forget(name)` and
`marginals()`. An edit after which it is not `possible()` is undone, and is not timed.
"""

import random
import re
import statistics

import data
from common import HERE, Timer

NETWORKS = HERE.parents[2] / "shared" / "reference" / "networks"
VARIABLE = re.compile(r"variable\s+(\S+)\s*{\s*type\s+discrete\s*\[\s*\d+\s*\]\s*{([^}]*)}")
KINDS = ("change", "add", "remove")
ROUNDS, OBSERVED = 41, 5  # edits of each kind; observations that a network has between rounds


def network(model):
    return NETWORKS / f"{model}.bif"


def start(model):
    """Each variable's number of states, and the first evidence."""
    if model == "sprinkler":
        return {"rain": 2, "on": 2, "wet": 2}, {"wet": 0}
    if model == "smokers":
        d = data.get(model)
        seen = zip(d["seen"].tolist(), d["value"].tolist(), strict=True)
        return {f"s{i}": 2 for i in range(d["N"])}, {f"s{i}": value for i, value in seen}
    found = VARIABLE.findall(network(model).read_text())
    return {name: states.count(",") + 1 for name, states in found}, {}


def proposal(kind, sizes, seen, rng):
    """A variable and its new state, which is None for a removal."""
    name = rng.choice([name for name in sizes if (name in seen) != (kind == "add")])
    states = [state for state in range(sizes[name]) if state != seen.get(name)]
    return name, None if kind == "remove" else rng.choice(states)


def apply(system, name, state):
    return system.forget(name) if state is None else system.observe(name, state)


def edit(system, kind, sizes, seen, rng):
    """Make one possible edit, and return the time from it to all marginals."""
    for _ in range(100):
        name, state = proposal(kind, sizes, seen, rng)
        with Timer() as t:
            apply(system, name, state)
            system.marginals()
        if system.possible():
            seen.pop(name) if state is None else seen.update({name: state})
            return t.wall
        apply(system, name, seen.get(name))
    raise SystemExit(f"No possible edit of the kind {kind!r} was found.")


def measure(model, load, save):
    sizes, seen = start(model)
    with Timer() as first:
        system = load(model)
        for name, state in seen.items():
            system.observe(name, state)
        system.marginals()
    rng = random.Random(0)
    for _ in range(0 if seen else min(OBSERVED, len(sizes) // 2)):
        edit(system, "add", sizes, seen, rng)
    rounds = [[edit(system, kind, sizes, seen, rng) for kind in KINDS] for _ in range(ROUNDS)]
    medians = dict(zip(KINDS, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    squares = sum(p * p for marginal in system.marginals() for p in marginal)
    save(first_wall=first.wall, edits=medians, squares=squares)
