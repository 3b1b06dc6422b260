"""`lower`: from a problem to a program."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.compiler import summing
from ppl.compiler.batching import Evaluation, needed
from ppl.compiler.context import Context
from ppl.compiler.explain import Explanation
from ppl.compiler.flatten import Layout, lay_out
from ppl.compiler.nodes import INTEGERS, POSITIONS
from ppl.compiler.program import NO_INTEGERS, Program
from ppl.compiler.report import Report, entries_of, failures_of, lookup_of, reported
from ppl.compiler.traces import Traces, as_written
from ppl.compiler.values import Form, scope_of
from ppl.compiler.walk import Walk
from ppl.errors import ImpossibleEvidence, ModelError, Unsupported
from ppl.model.collector import paused_collector
from ppl.structure.problem import Problem


class Summed(NamedTuple):
    """How to draw the variables that a tape sums out, given a position.

    The outputs of `tape` are the tables of the graph that `plan` is for.
    """

    tape: Any
    plan: Any
    cardinality: NDArray[np.int64]
    watched: NDArray[np.int64]


def lower(
    problem: Problem,
    *,
    lookups: bool = False,
    sum_out: bool = True,
    jacobian: bool = True,
    centred: bool = True,
) -> Program:
    """The program of a problem. Raises `Unsupported`, naming the model, if it has none.

    `lookups` is for exact inference: it puts the reported models in the factor graph. For a joint
    mode, `sum_out=False` makes finite variables inputs of the tape, and `jacobian=False` leaves out
    the Jacobians of the transforms. `centred=False` writes `funnels` by standard draws.

    >>> from ppl.compiler.lower import lower
    >>> from ppl.structure.problem import Problem
    >>> rain = ppl.Flip(0.3)
    >>> lower(Problem.of([rain, ppl.If(rain, ppl.Flip(0.1), ppl.Flip(0.4))])).graph.cardinality
    array([2, 2])
    """
    with paused_collector(), np.errstate(all="ignore"):
        return _lower(Context(problem, jacobian, centred), lookups, sum_out)


def _lower(context: Context, lookups: bool, sum_out: bool) -> Program:
    walk, models = Walk(context), context.problem.report
    try:
        walk.run()
        found = {model: reported(context, model, lookups) for model in models}
        entries = {model: entries_of(context, model) for model in models} if lookups else {}
        walk.count_failures()
        traces = Traces(context, walk.choices)
        report = Report(context, [*found.values(), *context.weights.failures, *traces.wanted])
        if any(context.nodes.sizes):
            return _tape_program(context, report, traces, found, sum_out)
        return _graph_program(context, report, traces, found, entries)
    except ModelError:
        raise
    except (ValueError, RecursionError) as error:  # such as shapes that differ by branch
        raise context.algebra.refuse(f"cannot be compiled: {error}") from error
    finally:
        vars(walk).clear()  # it is in cycles, which would keep every value until a collection


def _whole_graph(context: Context, constant: list[Any]) -> Layout:
    """All factors, and one with no variables for each of the weights in `constant`."""
    weights, kept = context.weights, summing.graph_variables(context)
    forms = weights.forms + [Form((), (0,), (cell,)) for cell in constant]
    return lay_out(
        context.algebra, kept, weights.scopes + [()] * len(constant), forms, weights.plated
    )


def _graph_program(
    context: Context, report: Report, traces: Traces, found: dict[Any, Any], entries: dict[Any, Any]
) -> Program:
    weights, nodes, domains = context.weights, context.nodes, context.graph.domains
    exact = [value for whole, _ in entries.values() for value in whole] + (
        weights.failures if entries else []
    )
    weights.tie([v for value in exact for v in scope_of(value) if isinstance(v, int)])
    constant: Any = weights.constant
    if weights.terms:
        totals = nodes.stack([nodes.total(term) for term in weights.terms])
        constant = context.algebra.add(nodes.total(totals), constant)
    layout = _whole_graph(context, [] if type(constant) is float and not constant else [constant])
    tables = np.array(layout.tables(Evaluation(nodes, layout.ids)), float)
    if not (tables < math.inf).all():
        raise Unsupported(f"{_culprit(context, layout).label} has a density that is not finite.")
    available, numbers = layout.numbers >= 0, layout.numbers
    watched = report.place(available, np.full(len(numbers), -1), 0)
    traces.attach(report)
    owners = context.algebra.variables.owners
    return Program(
        report.columns(found),
        report.reader,
        layout.graph._replace(tables=tables),
        numbers[watched],
        tuple(f for table in weights.failures if entries for f in failures_of(table, numbers)),
        owners if available.all() else [owners[v] for v in np.flatnonzero(available)],
        {
            model: tuple(lookup_of(context, part, domains[model], numbers) for part in parts)
            for model, (_, parts) in entries.items()
        },
    )


def _culprit(context: Context, layout: Layout) -> Any:
    ids = needed(context.nodes, layout.ids)
    found = Evaluation(context.nodes, ids)
    bad = (i for i in ids + layout.ids if not np.all(found.value(i) < math.inf))
    return context.nodes.owners[next(bad)]


def _tape_program(
    context: Context, report: Report, traces: Traces, found: dict[Any, Any], sum_out: bool
) -> Program:
    from ppl.compiler.tape import Builder

    weights, nodes, variables = context.weights, context.nodes, context.algebra.variables
    if weights.constant == -math.inf:
        raise ImpossibleEvidence("The evidence has probability zero.")
    untied = len(weights.scopes)
    summed = None
    if sum_out and not variables.pinned:
        weights.tie([])
        summed = summing.sum_out(context)
    total = summed or summing.pin_all(context, untied)
    summing.refuse_traps(context)
    available = summing.graph_variables(context) & bool(summed)
    watched = report.place(available, variables.input_columns(), nodes.sizes[INTEGERS])
    columns = report.columns(found)
    whole = _whole_graph(context, []) if len(watched) else None

    terms = [term.index for term in weights.terms + total.terms]
    cells = total.layout.ids if total.layout else []
    outputs = [node.index for node in report.outputs]
    checker = traces.attach(report)
    checked = [node.index for node in checker.outputs] if checker else []
    builder = Builder()
    inputs = builder.position(nodes.sizes[POSITIONS]), builder.integers(nodes.sizes[INTEGERS])
    evaluation = Evaluation(
        nodes, terms + cells + outputs + checked + (whole.ids if whole else []), *inputs
    )
    parts = [weights.constant, *evaluation.summands(terms)]
    if total.layout:
        parts.append(summing.log_total(builder, total, evaluation, bool(weights.tied)))
    tape = report.reader.tape = builder.finish(parts, [evaluation.entries(outputs)])
    if checker and checked:
        checker.reader.tape = builder.finish([], [evaluation.entries(checked)])
    drawn = None
    if whole:
        plan = summing.plan_for(whole, math.inf)
        tables = builder.finish([], [summing.defined(whole.tables(evaluation))])
        drawn = Summed(tables, plan, whole.graph.cardinality, whole.numbers[watched])
    return Program(
        columns,
        report.reader,
        tape=tape,
        dimension=nodes.sizes[POSITIONS],
        integers=variables.integer_inputs() if nodes.sizes[INTEGERS] else NO_INTEGERS,
        slots=context.slots,
        funnels=tuple(context.funnels),
        rough=_rough(context, terms + cells),
        explain=Explanation(nodes, terms, cells),
        summed=drawn,
    )


def _rough(context: Context, roots: list[int]) -> Any:
    """A model that makes the density jump as the position moves."""
    jumps = context.operations.jumps
    found = (jumps[i] for i in (needed(context.nodes, roots) if jumps else ()) if i in jumps)
    model = next(found, context.densities.wall())
    return None if model is None else as_written(context.graph, model)
