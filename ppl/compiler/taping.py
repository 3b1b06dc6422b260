"""Makes the program of a problem with continuous latents or counts: its tapes."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import summing
from ppl.compiler.batching import Evaluation, needed
from ppl.compiler.context import Context
from ppl.compiler.explain import Explanation
from ppl.compiler.nodes import INTEGERS, POSITIONS
from ppl.compiler.opaque import FREE, INPUT, RESULT, Held, Opaque, dependence, merged
from ppl.compiler.program import NO_INTEGERS, Program
from ppl.compiler.report import Report
from ppl.compiler.tape import Builder
from ppl.compiler.traces import Traces, as_written
from ppl.errors import ImpossibleEvidence

SHARED_CELLS = 50_000  # Each read makes a workspace, so past this the outputs get their own tape.


class Summed(NamedTuple):
    """How to draw the variables that a tape sums out, given a position.

    The outputs of `tape` are the tables of the graph that `plan` is for.
    """

    tape: Any
    plan: Any
    cardinality: NDArray[np.int64]
    watched: NDArray[np.int64]


class LogDensity:
    """The sum of the nodes `terms`, and of the total over the finite variables of `cells`."""

    def __init__(self, context: Context, sum_out: bool) -> None:
        self.context, weights = context, context.weights
        if weights.constant == -math.inf:
            raise ImpossibleEvidence("The evidence has probability zero.")
        untied, summed = len(weights.scopes), None
        if sum_out and not context.algebra.variables.pinned:
            summed = summing.sum_out(context)
        self.sums, self.total = bool(summed), summed or summing.pin_all(context, untied)
        summing.refuse_traps(context)
        self.terms = [term.index for term in weights.terms + self.total.terms]
        self.cells = self.total.layout.ids if self.total.layout else []

    def parts(self, builder: Builder, evaluation: Evaluation) -> list[Any]:
        """The expressions whose entries add up to it."""
        weights = self.context.weights
        parts = [weights.constant, *evaluation.summands(self.terms)]
        if self.total.layout:
            parts.append(summing.log_total(builder, self.total, evaluation, bool(weights.tied)))
        return parts

    def rough(self, depends: list[int] | None = None) -> Any:
        """A model that makes it jump as the position moves, or as its `FREE` part does."""
        context = self.context
        jumps = context.operations.jumps
        used = needed(context.nodes, self.terms + self.cells) if jumps else ()
        found = (jumps[i] for i in used if i in jumps and (not depends or depends[i] & FREE))
        model = next(found, context.densities.wall())
        return None if model is None else as_written(context.graph, model)


def tape_program(
    context: Context,
    report: Report,
    traces: Traces,
    found: dict[Any, Any],
    sum_out: bool,
    opaque: Opaque | None,
) -> Program:
    """The program that reads the models which were `found` to have these values."""
    nodes, variables = context.nodes, context.algebra.variables
    density = LogDensity(context, sum_out)
    available = summing.graph_variables(context) & density.sums
    watched = report.place(available, variables.input_columns(), nodes.sizes[INTEGERS])
    columns = report.columns(found)
    whole = summing.whole_graph(context, []) if len(watched) else None
    outputs = [node.index for node in report.outputs]
    checker = traces.attach(report)
    checked = [node.index for node in checker.outputs] if checker else []
    held = _held(density, opaque) if opaque and opaque.calls else None
    roots = density.terms + density.cells + outputs + checked + (whole.ids if whole else [])
    builder, evaluation = _on_tape(context, roots)
    parts = density.parts(builder, evaluation)
    tape = report.reader.tape = builder.finish(parts, [evaluation.entries(outputs)])
    if tape.work_size > SHARED_CELLS:
        report.reader.tape = builder.finish([], [evaluation.entries(outputs)])
    if checker and checked:
        checker.reader.tape = builder.finish([], [evaluation.entries(checked)])
    drawn = None
    if whole:
        plan = summing.plan_for(whole, math.inf)
        tables = builder.finish([], [summing.defined(whole.tables(evaluation))])
        drawn = Summed(tables, plan, whole.graph.cardinality, whole.numbers[watched])
    return replace(
        _moving(context, tape, nodes.sizes[POSITIONS], density.rough()),
        columns=columns,
        read=report.reader,
        slots=context.slots,
        funnels=tuple(context.funnels),
        explain=Explanation(nodes, density.terms, density.cells, context.logs),
        summed=drawn,
        held=held,
    )


def _on_tape(context: Context, roots: list[int]) -> tuple[Builder, Evaluation]:
    builder, nodes = Builder(), context.nodes
    inputs = builder.position(nodes.sizes[POSITIONS]), builder.integers(nodes.sizes[INTEGERS])
    return builder, Evaluation(nodes, roots, *inputs)


def _moving(context: Context, tape: Any, dimension: int, rough: Any) -> Program:
    """A program that can be sampled, and reads nothing."""
    counts = context.nodes.sizes[INTEGERS]
    integers = context.algebra.variables.integer_inputs() if counts else NO_INTEGERS
    return Program({}, _unread, tape=tape, dimension=dimension, integers=integers, rough=rough)


def _unread(positions: Any, integers: Any) -> tuple[()]:
    return ()


def _held(density: LogDensity, opaque: Opaque) -> Held:
    context, roles = density.context, opaque.roles()
    nodes, free = context.nodes, np.flatnonzero(roles == FREE)
    depends = dependence(nodes, roles)
    builder = Builder()
    moved, integers = builder.position(len(free)), builder.integers(nodes.sizes[INTEGERS])
    positions = merged(roles, moved, builder.integers(len(roles) - len(free)))
    evaluation = Evaluation(nodes, density.terms + density.cells, positions, integers)
    tape = builder.finish(density.parts(builder, evaluation))
    rest = _moving(context, tape, len(free), density.rough(depends))
    before = [i for i in density.terms if depends[i] & (INPUT | RESULT) == INPUT]
    builder, evaluation = _on_tape(context, before + opaque.arguments)
    arguments = builder.finish([], [evaluation.entries(opaque.arguments)])
    prior = builder.finish(evaluation.summands(before))
    inputs = np.flatnonzero(roles == INPUT)
    proper = all(getattr(model, "proper", True) for model in context.slots)
    return Held(opaque.in_order(depends), inputs, free, arguments, prior, rest, proper)
