"""`lower`: from a problem to a program."""

import math
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from ppl.compiler import summing
from ppl.compiler.batching import Evaluation, needed
from ppl.compiler.context import Context
from ppl.compiler.flatten import Layout
from ppl.compiler.opaque import Opaque
from ppl.compiler.program import Program
from ppl.compiler.report import Report, entries_of, failures_of, lookup_of, reported
from ppl.compiler.traces import Traces
from ppl.compiler.values import scope_of
from ppl.compiler.walk import Walk
from ppl.errors import ModelError, Unsupported
from ppl.model.collector import paused_collector
from ppl.model.core import Model
from ppl.structure.problem import Problem


def lower(
    problem: Problem,
    *,
    lookups: bool = False,
    sum_out: bool = True,
    jacobian: bool = True,
    centred: bool | Container[Model[Any]] = True,
    calls: bool = False,
    unfolded: Mapping[Model[Any], Model[Any]] | None = None,
) -> Program:
    """The program of a problem. Raises `Unsupported`, naming the model, if it has none.

    `lookups` is for exact inference: it puts the reported models in the factor graph. For a joint
    mode, `sum_out=False` makes finite variables inputs of the tape, and `jacobian=False` leaves out
    the Jacobians of the transforms. `centred=False` writes `funnels` by standard draws, and a set
    of models writes all the others so. With `calls`, a function that cannot be traced is left for
    Python to call: see `Program.held`. `unfolded` gives other forms of some latents; a Chain in it
    keeps a latent for each result.

    >>> from ppl.compiler.lower import lower
    >>> from ppl.structure.problem import Problem
    >>> rain = ppl.Flip(0.3)
    >>> lower(Problem.of([rain, ppl.If(rain, ppl.Flip(0.1), ppl.Flip(0.4))])).graph.cardinality
    array([2, 2])
    """
    with paused_collector(), np.errstate(all="ignore"):
        context = Context(problem, jacobian, centred, lookups)
        context.unfolded = unfolded or {}
        return _lower(context, lookups, sum_out, calls)


def _lower(context: Context, lookups: bool, sum_out: bool, calls: bool = False) -> Program:
    walk, models = Walk(context, Opaque(context) if calls else None), context.problem.report
    try:
        walk.run()
        found = {model: reported(context, model, lookups) for model in models}
        entries = {model: entries_of(context, model) for model in models} if lookups else {}
        walk.count_failures()
        traces = Traces(context, walk.choices)
        report = Report(context, [*found.values(), *context.weights.failures, *traces.wanted])
        if any(context.nodes.sizes):
            from ppl.compiler.taping import tape_program

            return tape_program(context, report, traces, found, sum_out, walk.opaque)
        return _graph_program(context, report, traces, found, entries)
    except ModelError:
        raise
    except (ValueError, RecursionError) as error:  # such as shapes that differ by branch
        raise context.algebra.refuse(f"cannot be compiled: {error}") from error
    finally:
        vars(walk).clear()  # it is in cycles, which would keep every value until a collection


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
    layout = summing.whole_graph(
        context, [] if type(constant) is float and not constant else [constant]
    )
    if len(layout.ids) == 1 and layout.ids[0] in nodes.constants:
        tables = np.ravel(nodes.constants[layout.ids[0]])[layout.entries].astype(float)
    else:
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
