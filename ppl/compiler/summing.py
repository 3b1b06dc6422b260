"""Rids the tape's density of finite variables: sums them out, or else makes them its inputs."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ppl.compiler import values
from ppl.compiler.batching import Evaluation
from ppl.compiler.context import Context
from ppl.compiler.flatten import Layout, lay_out
from ppl.compiler.nodes import INTEGERS, Node, Nodes, Rule, is_traced
from ppl.compiler.values import Form, Plate, Table

# Variables are summed out if that takes at most this many cells, or this many for each table cell.
PLAN_CELLS = 100_000
PLAN_SHARE = 16
TIED_CELLS = 500_000  # of the factors that define derived variables; with more, inputs are cheaper
UNDEFINED = 1e12  # marks an undefined cell: it is more than the log of any number of states


class Sum(NamedTuple):
    """The log of the total weight of some finite variables: `terms`, and the sum over a graph."""

    terms: list[Node]
    layout: Layout | None = None
    plan: Any = None


def defined(cells: Any) -> Any:
    """Log weights, with no weight where they are undefined."""
    return np.where(cells < math.inf, cells, -math.inf)


def log_total(builder: Any, total: Sum, evaluation: Evaluation, tied: bool) -> Any:
    """The sum over a graph, which is NaN if an undefined cell is in a possible state.

    Where the graph rules states out, a second sum finds out whether one is.
    """
    assert total.layout is not None
    cells, (pieces, _) = total.layout.tables(evaluation), evaluation.pieces(total.layout.ids)
    if not tied and not any(np.isneginf(piece).any() for piece in pieces if not is_traced(piece)):
        return builder.sum_out(total.plan, cells)
    marks = np.where(cells < math.inf, np.where(cells > -math.inf, 0.0, -math.inf), UNDEFINED)
    sound = builder.sum_out(total.plan, marks) < UNDEFINED / 2
    return builder.sum_out(total.plan, defined(cells)) + np.where(sound, 0.0, math.nan)


def graph_variables(context: Context) -> Any:
    """Which variables are in the factor graph."""
    variables = context.algebra.variables
    kept = np.ones(len(variables.cardinality), bool)
    kept[list(variables.definitions.keys() - context.weights.tied)] = False
    return kept


def whole_graph(context: Context, constant: list[Any]) -> Layout:
    """All factors, and one with no variables for each of the weights in `constant`."""
    weights, kept = context.weights, graph_variables(context)
    forms = weights.forms + [Form((), (0,), (cell,)) for cell in constant]
    return lay_out(
        context.algebra, kept, weights.scopes + [()] * len(constant), forms, weights.plated
    )


def sum_out(context: Context) -> Sum | None:
    """The sum over all finite variables, or None if it would cost too much.

    A variable that shares no factor with another needs no plan, and like ones are summed together.
    """
    weights, nodes, variables = context.weights, context.nodes, context.algebra.variables
    if not weights.tie([], math.inf if _rules_out(weights.forms) else TIED_CELLS):
        return None
    kept = graph_variables(context)
    coupled = np.zeros(len(kept), bool)
    coupled[[v for scope in weights.scopes if len(scope) > 1 for v in scope]] = True
    single = np.zeros(len(kept), bool)
    single[[scope[0] for scope in weights.scopes]] = True
    blocks: dict[int, list[Table]] = {}
    for table in weights.plated:
        for variable in table.scope:
            if not isinstance(variable, Plate):
                coupled[variable] = True
                continue
            block = slice(variable.first, variable.first + variables.lengths[variable.first])
            blocks.setdefault(variable.first, []).append(table)
            if not _is_whole(table, variable, block) or (single | coupled)[block].any():
                coupled[block] = True
    terms, entangled = [], set()
    for first, tables in blocks.items():
        if coupled[first]:
            entangled.update(tables)
        else:
            terms.append(_sum_plate(nodes, tables, variables.lengths[first]))
            kept[first : first + variables.lengths[first]] = False
    alone: dict[Any, list[Form]] = {}
    scopes, forms = [], []
    for scope, form in zip(weights.scopes, weights.forms, strict=True):
        if coupled[scope[0]]:
            scopes.append(scope)
            forms.append(form)
        else:
            alone.setdefault(scope[0], []).append(form)
    vectors = {form: _vector(nodes, form) for own in alone.values() for form in own}
    for own in alone.values():
        total = _add_all(nodes, [vectors[form] for form in own])
        terms.append(nodes.call(_log_sum_last, [total], Rule.LEADING, ()))
    kept[list(alone)] = False
    if not kept.any():
        return Sum(terms)
    plated = [table for table in weights.plated if table in entangled]
    layout = lay_out(context.algebra, kept, scopes, forms, plated)
    plan = plan_for(layout)
    return plan and Sum(terms, layout, plan)


def _rules_out(forms: list[Form]) -> bool:
    """Whether some states have no weight, so that moves of one variable might be trapped."""
    return any(type(c) is float and c == -math.inf for form in set(forms) for c in form.cells)


def plan_for(layout: Layout, share: float = PLAN_SHARE) -> Any:
    """A cheap plan of elimination, or None."""
    from ppl.compiler.elimination import plan_elimination

    graph = layout.graph
    logs = np.concatenate([[0], np.cumsum(np.log(graph.cardinality)[graph.scope])])
    cells = np.exp(np.diff(logs[graph.scope_start])).sum()
    return plan_elimination(graph, max(PLAN_CELLS, share * cells))


def _is_whole(table: Table, plate: Plate, block: slice) -> bool:
    """Whether a factor is over one plate alone, whose variables come in order, each in one run."""
    shape = values.shape_of(table)
    ids = np.broadcast_to(plate.ids, shape).ravel()
    runs = np.repeat(np.arange(block.start, block.stop), ids.size // (block.stop - block.start))
    return len(table.scope) == 1 and np.array_equal(ids, runs)


def _sum_plate(nodes: Nodes, tables: list[Table], count: int) -> Node:
    states = []
    for state in range(tables[0].form.dims[0]):
        parts = []
        for table in tables:
            shape, form = values.shape_of(table), table.form
            cell = nodes.of(form.cells[form.codes[state]])
            runs = math.prod(shape) // count
            if cell.shape or runs > 1:
                cell = nodes.view(nodes.broadcast(cell, shape), 0, (count, runs)[: 1 + (runs > 1)])
            parts.append(nodes.sum_last(cell) if runs > 1 else cell)
        states.append(nodes.broadcast(_add_all(nodes, parts), (count,)))
    return nodes.call(_log_sum_first, [nodes.stack(states)], Rule.ALONE, (count,))


def _vector(nodes: Nodes, form: Form) -> Node:
    cells = [nodes.total(nodes.of(cell)) for cell in form.cells]
    return nodes.stack([cells[code] for code in form.codes])


def _add_all(nodes: Nodes, parts: Sequence[Node]) -> Node:
    known, varying = ([part for part in parts if bool(part.varies) == v] for v in (False, True))
    if known and varying:
        return nodes.call(_add_known, (_add_all(nodes, varying), _add_all(nodes, known)))
    if len(parts) > 8:
        stacked = nodes.stack(parts)
        return nodes.call(_sum_first, [stacked], Rule.ALONE, stacked.shape[1:])
    return reduce(lambda a, b: nodes.call(np.add, (a, b)), parts)


def _add_known(weight: Any, known: Any) -> Any:
    """The sum, in which a weight that is known to be zero cancels one that is undefined."""
    never = known == -math.inf
    return (
        np.where(never, known, weight + known)
        if is_traced(never) or np.any(never)
        else weight + known
    )


def _sum_first(x: Any) -> Any:
    return np.sum(x, axis=0)


def _log_sum_first(x: Any) -> Any:
    return np.logaddexp.reduce(x, axis=0)


def _log_sum_last(x: Any) -> Any:
    return np.logaddexp.reduce(x, axis=-1)


def pin_all(context: Context, count: int) -> Sum:
    """The first `count` factors and the plated ones as terms, with every variable an input."""
    algebra, weights, nodes = context.algebra, context.weights, context.nodes
    variables = algebra.variables
    variable = 0
    while variable < len(variables.cardinality):
        if variable not in variables.definitions:
            variables.pin(variable)
        variable += variables.lengths.get(variable) or 1
    tables = [*map(Table, weights.scopes[:count], weights.forms[:count], strict=True)]
    tables = [algebra.apply("total", algebra.total, [table]) for table in tables] + weights.plated
    forms = {table.form: None for table in tables if type(table) is Table}
    known = {nodes.of(c).index: None for form in forms for c in form.cells if not values.varies(c)}
    evaluation = Evaluation(nodes, known)
    never = {i for i in known if np.isneginf(evaluation.value(i)).any()}
    hard = {form for form in forms if any(nodes.of(c).index in never for c in form.cells)}
    terms = []
    for table in tables:
        if type(table) is Table:
            first = table.scope[0]
            nodes.owner = variables.owners[first.first if isinstance(first, Plate) else first]
        terms.append(nodes.of(algebra.collapse(table)))
        is_hard = type(table) is Table and table.form in hard
        if is_hard and (len(table.scope) > 1 or table.scope[0] in variables.definitions):
            context.hard.append(terms[-1])
    return Sum(terms)


def refuse_traps(context: Context) -> None:
    """Refuse a hard condition that ties integer inputs, which move only one at a time."""
    nodes = context.nodes
    for weight in context.hard if nodes.sizes[INTEGERS] > 1 else ():
        inputs: set[int] = set()
        seen, pending = set(), [weight.index]
        while pending and len(inputs) < 2:
            if (i := pending.pop()) not in seen:
                seen.add(i)
                base, start = nodes.views.get(i, (None, 0))
                if base == INTEGERS:
                    inputs.update(range(start, start + math.prod(nodes.shapes[i])))
                else:
                    pending += nodes.calls[i][1:] if base is None else [base]
        if len(inputs) > 1:
            why = "has a hard condition that ties whole numbers which cannot be summed out"
            raise context.algebra.refuse(why, nodes.owners[weight.index])
