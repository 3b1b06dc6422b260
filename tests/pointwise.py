"""Compares the compiler with the object engine on one model, at one point.

The continuous latents and the counts take the tape's values, and the finite ones are summed over.
"""

import itertools
import math
from contextlib import nullcontext
from unittest import mock

import numpy as np
from scipy import special

import ppl
from ppl.compiler import algebra
from ppl.compiler.batching import Evaluation
from ppl.compiler.context import Context
from ppl.compiler.lower import _lower
from ppl.compiler.nodes import Node
from ppl.compiler.tape import Builder
from ppl.inference.asking import restarting
from ppl.kernels.tape import all_outputs
from ppl.model.values import plain
from ppl.objects.catalog import Catalog
from ppl.objects.change import Change
from ppl.objects.laws import Dice
from ppl.objects.setup import Setup
from ppl.objects.watch import running
from ppl.objects.world import World
from ppl.structure.problem import Problem
from tests.compiler.programs import density, slopes, values
from tests.random_models import build

MOST_STATES = 250  # finite states that either engine lists at one position
STEP = 1e-6


class Incomparable(BaseException):
    """The engines do not describe this model by the same numbers."""


# The object engine at one point


class Scripted(Change):
    """Takes the `given` randomness, by name, and every finite one by `picks`."""

    def __init__(self, world, given, picks):
        super().__init__(world)
        self.given, self.picks, self.widths, self.used = given, picks, [], set()
        self.places = {}  # where each node's picks are

    def _drawn(self, node, law, guide):
        return self._chosen(node, law, 0, True)

    def _completed(self, node, law, pin):
        if key_of(node.model) in self.given or is_finite(law):
            return self._chosen(node, law, pin.value, pin.missing)
        return super()._completed(node, law, pin)

    def _chosen(self, node, law, data, missing):
        self.terms[node], self.drawn[node], self.places[node] = 0.0, None, []
        if (key := key_of(node.model)) in self.given:
            self.used.add(key)
            return self.given[key]
        if not is_finite(law):
            raise Incomparable("a draw with no place on the tape")
        x = np.array(np.broadcast_to(data, law.shape), bool if law.model.kind == "bool" else int)
        low, high = (np.broadcast_to(end, law.shape) for end in law.support)
        for at in map(tuple, np.argwhere(np.broadcast_to(missing, law.shape))):
            self.places[node].append(len(self.widths))
            self.widths.append(int(high[at] - low[at]) + 1)
            self.picks += [0] * (len(self.widths) - len(self.picks))
            x[at] = low[at] + self.picks[len(self.widths) - 1]
        return plain(x)


def key_of(model):
    return model.name or model


def is_finite(law):
    return not law.model.continuous and np.all(law.support.high - law.support.low < 8)


def worlds(problem, given):
    """The log weight and reported values of each state, with the latents in `given` held.

    A latent that is not active still has its prior on the tape, so it is made active here.
    """
    catalog = Catalog(setup := Setup(problem), staged=True)
    dice, picks, found = Dice(np.random.default_rng(0)), [], {}
    named = {key_of(model): value for model, value in given.items()}
    if len(named) < len(given):
        raise Incomparable("a latent in each of several results")
    for _ in range(MOST_STATES):
        change = Scripted(world := World(catalog, dice), named, picks)
        with running(setup):
            for root in [*map(world.weigher, setup.evidence), *map(world.node_of, setup.report)]:
                change.add_root(root)
            change.run()
            for model in reversed(given):
                if key_of(model) not in change.used:
                    add_idle(change, model)
            change.assess()
        if change.tangled:
            change.refuse_tangle()
        if all(node.fault and not node.fault.overflow for node in world.broken):
            for node in world.broken:
                raise node.fault.error
            kept = [
                (at, picks[at])
                for node in change.drawn
                if node.active
                for at in change.places.get(node, ())
            ]
            row = [world.node_of(model).value for model in setup.report]
            found[frozenset(kept)] = change.order, change.weight + change.proposal, row
        while picks and picks[-1] + 1 == change.widths[len(picks) - 1]:
            picks.pop()
        if not picks:
            least = min((order for order, _, _ in found.values()), default=0)
            return [state[1:] for state in found.values() if state[0] == least]
        picks[-1] += 1
    raise Incomparable("many states")


def add_idle(change, model):
    node, nodes = change.world.node_of(model), change.world.nodes.values()
    if node.active:
        raise Incomparable("a latent that is observed in some branches")
    before = {n for n in nodes if n.active}
    change.add_root(node)
    change.run()
    added = [n for n in nodes if n.active and n not in before]
    if any(n.fault or (n.facts and n.lp == -np.inf) for n in added):
        raise Incomparable("an idle latent that is ruled out")


# The tape at one point


class Compiled:
    """A program, with a second tape that reads the value of every latent."""

    def __init__(self, problem, centred, sum_out):
        self.context = context = Context(problem, True, centred)
        with np.errstate(all="ignore"):
            self.program = program = _lower(context, False, sum_out)
        self.counts = [m for m in dict.fromkeys(program.integers.models) if self.is_held(m)]

    def is_held(self, model):
        return isinstance(model, ppl.Distribution) and type(self.context.values.get(model)) is Node

    def point(self, rng):
        """A position, and integers for each combination of the finite ones."""
        inputs, rows = self.program.integers, []
        for low, high, model in zip(inputs.low, inputs.high, inputs.models, strict=True):
            if model in set(self.counts):
                rows.append([min(max(low, -1) + rng.integers(3), high)])
            elif high - low < 8:
                rows.append(np.arange(low, high + 1))
            else:
                raise Incomparable("a count that depends on a branch")
        if math.prod(map(len, rows)) > MOST_STATES:
            raise Incomparable("many states")
        return rng.normal(0, 0.8, self.program.dimension), np.array(
            [*itertools.product(*rows)], float
        )

    def latents(self, q, states):
        """The value of each latent, and the log Jacobian by central differences."""
        models = [*self.program.slots, *self.counts]
        if not all(map(self.is_held, models)):
            raise Incomparable("a latent whose range depends on finite models")
        nodes, builder = [self.context.values[model] for model in models], Builder()
        inputs = builder.position(len(q)), builder.integers(states.shape[1])
        ids = [node.index for node in nodes]
        tape = builder.finish([], [Evaluation(self.context.nodes, ids, *inputs).entries(ids)])
        rows = all_outputs(tape, np.tile(q, (len(states), 1)), states)
        if not np.isfinite(rows).all() or np.ptp(rows, axis=0).any():
            raise Incomparable("a latent whose range depends on finite models")
        steps = STEP * np.eye(len(q))
        near = all_outputs(
            tape, q + np.vstack([steps, -steps]), np.tile(states[0], (2 * len(q), 1))
        )
        change = (near[: len(q)] - near[len(q) :]) / (2 * STEP)
        given, jacobian, start = {}, 0.0, 0
        for model, node in zip(models, nodes, strict=True):
            cells = start + np.arange(math.prod(node.shape)).reshape(node.shape)
            start += cells.size
            given[model] = plain(
                rows[0][cells].astype({"real": float, "int": int, "bool": bool}[model.kind])
            )
            if model in self.program.slots:
                block = change[self.program.slots[model]][:, free_cells(model, cells)]
                block = block[:, block.any(axis=0)]
                if block.shape[0] != block.shape[1]:
                    raise Incomparable("an empty range")
                jacobian += np.linalg.slogdet(block)[1]
        return given, jacobian


def free_cells(model, cells):
    if isinstance(model, ppl.LKJCholesky):
        return cells[np.tril_indices(len(cells), -1)]
    return (cells[..., :-1] if isinstance(model, ppl.Dirichlet) else cells).ravel()


def check_gradient(program, q, state):
    lp, slope = density(program, q, state)
    if np.isfinite(lp) and lp > -1e4 and len(q):
        measured = slopes(lambda x: density(program, x, state)[0], q)
        smooth = np.isclose(
            measured, slopes(lambda x: density(program, x, state)[0], q, 1e-7), 1e-4, 1e-4
        )
        assert np.allclose(slope[smooth], measured[smooth], 1e-4, 1e-4), (
            f"gradient {slope}, by differences {measured}"
        )


def flat(row):
    return np.concatenate([np.ravel(value).astype(float) for value in row])


def check_tape(problem, compiled, rng):
    program = compiled.program
    q, states = compiled.point(rng)
    logs = np.array([density(program, q, state)[0] for state in states])
    best = states[np.argmax(np.nan_to_num(logs, nan=-np.inf))]
    check_gradient(program, q, best)
    given, jacobian = compiled.latents(q, states)

    def read(state):
        return [values(program, m, [q] * 4, np.tile(state, (4, 1))) for m in problem.report]

    if np.isfinite(logs).any():
        is_refused(read, best)  # which restarts without traces if one does not match
    try:
        found = worlds(problem, given)
    except ppl.Unsupported:
        return "refused by the objects"
    except ppl.ModelError as error:
        assert np.isnan(logs).any() or program.read.failures or is_refused(read, best), (
            f"only the objects raise: {error}"
        )
        return "an error in both"
    for state in states[np.isnan(logs)]:
        program.explain(q, state)
    wanted = special.logsumexp([-np.inf] + [weight for weight, _ in found]) + jacobian
    got = special.logsumexp(np.nan_to_num(logs, nan=-np.inf, neginf=-np.inf))
    assert np.isclose(got, wanted, 1e-6, 1e-5), (
        f"log density {got}, on the objects {wanted}, at {given}"
    )
    if not found:
        return "zero in both"
    rows = np.array([flat(row) for _, row in found])
    for row in zip(*read(best), strict=True):
        assert np.isclose(rows, flat(row), 1e-7, 1e-9).all(axis=1).any(), (
            f"values {row}, on the objects {rows}"
        )
    return "same density"


def is_refused(f, *args):
    try:
        f(*args)
    except ppl.ModelError:
        return True
    return False


def solve(problem):
    return ppl.exact(problem.report, evidence="all")


def check_graph(problem):
    try:
        found = worlds(problem, {})
    except ppl.ModelError as error:
        assert is_refused(solve, problem), f"only the objects raise: {error}"
        return "an error in both"
    if not found:
        assert is_refused(solve, problem), "only the objects find it impossible"
        return "zero in both"
    try:
        exact = solve(problem)
    except ppl.Unsupported:
        return "refused by exact"
    logs = np.array([weight for weight, _ in found])
    assert np.isclose(exact.log_evidence, special.logsumexp(logs)), (
        f"log evidence {exact.log_evidence}, on the objects {special.logsumexp(logs)}"
    )
    wanted = special.softmax(logs) @ np.array([flat(row) for _, row in found])
    got = flat(map(exact.mean, problem.report))
    assert np.allclose(got, wanted), f"means {got}, on the objects {wanted}"
    return "same exact answer"


def small_limits(seed):
    """Every third model is lowered as a large one would be."""
    limits = {"COMPOSED_CELLS": 8, "MERGED_CELLS": 1, "SUMMED_TERMS": 2, "BRANCH_DEPTH": 2}
    return mock.patch.multiple(algebra, **limits) if seed % 3 == 0 else nullcontext()


def densities(source, seed):
    """The tape's density, gradient and values against the object engine's, at a random point."""

    def check(problem):
        rng = np.random.default_rng(seed)
        try:
            compiled = Compiled(problem, rng.random() < 0.7, rng.random() < 0.75)
        except ppl.ModelError as error:
            return f"not compiled: {type(error).__name__}"
        if compiled.program.tape is None:
            return check_graph(problem)
        for _ in range(3):
            if (outcome := check_tape(problem, compiled, rng)) != "zero in both":
                break
        return outcome

    with ppl.Universe(), small_limits(seed):
        try:
            problem = Problem.of([], build(source), evidence="all")
        except ppl.ModelError:
            return "not built"
        try:
            return restarting(check, problem)
        except Incomparable as reason:
            return f"gradient only: {reason}"
