"""Walks a problem's models in order, giving each its value, and then counts the evidence."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ppl.compiler import values
from ppl.compiler.choices import Choices
from ppl.compiler.context import Context
from ppl.compiler.evidence import Counting
from ppl.compiler.nodes import Node
from ppl.compiler.opaque import Opaque
from ppl.compiler.operations import attempt
from ppl.compiler.routes import Routes
from ppl.compiler.sources import Sources
from ppl.compiler.values import POSTPONED, UNKNOWN, Failed, Form, Late, Table, is_plain
from ppl.compiler.weights import has_failed
from ppl.model.chain import Chain
from ppl.model.compose import Apply
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.operators import Op
from ppl.model.program import identity
from ppl.model.syntax import index
from ppl.structure.callables import failure
from ppl.structure.tracing import is_container


class Walk:
    """One pass over a problem, after which `context` holds all values and weights."""

    def __init__(self, context: Context, opaque: Opaque | None = None) -> None:
        self.opaque = opaque
        self.context, self.graph, self.algebra = context, context.graph, context.algebra
        self.choices = Choices(context)
        self.sources = Sources(context, self.choices)
        self.routes = Routes(context, self.choices, self.sources)
        self.counting = Counting(self.routes)
        self.allowed, self.absorbing = self.routes.allowed, self.counting.absorbing
        self._rules: dict[type, Callable[[Any], Any]] = {}
        self._special: set[Model[Any]] = set()
        # The tables of functions of two variables, which large models repeat.
        self._forms: dict[Any, Form] = {}
        context.step = self.step

    def run(self) -> None:
        """Lower every model and all the evidence."""
        context, graph = self.context, self.graph
        models, known, step = context.problem.models, context.values, self.step
        for model in models if graph.opaque else ():
            if model in graph.opaque and not self._is_plain_function(model):
                raise self.algebra.refuse(graph.opaque[model], model)
        self.counting.sort(models)
        self._special = {*graph.forced, *context.absorbed, *self.routes.routes, *graph.stand_ins}
        nodes, rules, special = context.nodes, self._rules, self._special
        for model in models:
            if model not in known:
                nodes.owner, rule = model, None if model in special else rules.get(type(model))
                known[model] = rule(model) if rule else step(model)
        self.counting.count()

    def _is_plain_function(self, model: Model[Any]) -> bool:
        return isinstance(model, Apply) and self.graph.opaque[model].startswith("has a function")

    def step(self, model: Model[Any]) -> Any:
        """The value of a model, once all that it uses have theirs."""
        self.context.nodes.owner = model
        if model in self._special:
            return self._unusual(model)
        rule = self._rules.get(type(model)) or self._rules.setdefault(
            type(model), self._rule(model)
        )
        return rule(model)

    def _rule(self, model: Model[Any]) -> Callable[[Any], Any]:
        if isinstance(model, Constant):
            return self.context.constant
        if isinstance(model, Distribution):
            return self._source
        if isinstance(model, Chain):
            return self._chain
        return self._apply if isinstance(model, Apply) else self._scoped

    def _unusual(self, model: Model[Any]) -> Any:
        graph, routes, observing = self.graph, self.routes, self.counting.observing
        if model in graph.forced:
            return self.context.constant(model)
        if model in self.context.absorbed:
            return None
        if (route := routes.routes.get(model)) is not None:
            if model in routes.targets:
                return observing.target(route)
            if model in self.allowed:
                weight = self.sources.density(model, route.data, graph.domains[model])
                observing.pending.append((weight, route))
            elif model in graph.results:
                self.choices.choice(model)  # which may fail
            if (route.private or not route.gated) and getattr(
                route.fact.payload, "missing", None
            ) is None:
                return observing.data(route)
        if model in graph.stand_ins:
            return self.context.values[graph.stand_ins[model]]
        return self._rule(model)(model)

    def _scoped(self, model: Model[Any]) -> Any:
        return self.context.values[model.args[0]]

    def _source(self, model: Any) -> Any:
        domain = self.graph.domains[model]
        if domain is None:
            return self.sources.latent(model)
        return self.sources.finite(model, domain, self.allowed.get(model, domain))

    def _chain(self, chain: Chain[Any]) -> Any:
        return self._source(chain) if chain in self.absorbing else self.choices.lower(chain)

    def _apply(self, model: Apply[Any]) -> Any:
        known = self.context.values
        if len(model.args) == 2:
            first, second = known[model.args[0]], known[model.args[1]]
            if type(first) is Table is type(second) and (a := first.scope) != (b := second.scope):
                form = self._forms.get((id(self.graph.tables.get(model)), first.form, second.form))
                if form and type(a[0]) is int is type(b[0]):
                    return Table(a + b, form)
        args = [known[arg] for arg in model.args]
        if model.f is identity:
            return args[0]
        if model in self.graph.tables and not (
            isinstance(model, Op) and self.context.operations.is_long_sum(model, args)
        ):
            return self._tabled(model, args)
        if isinstance(model, Op):
            if self._has_mask(model, args):
                return Late(model.f, args, model, partial(self._masked, model))
            return self._doubted(model, self.context.operations.lower(model, args))
        if is_container(model):
            return self.context.operations.sequence(model, args)
        return Late(model.f, args, model, partial(self._plainly, model))

    def _has_mask(self, op: Op, args: list[Any]) -> bool:
        """Whether an index may be a random array of Booleans, which a tape takes for numbers."""
        return getattr(op.f, "function", None) is index and any(
            type(value) in UNKNOWN
            and key.shape != ()
            and self.context.kinds[key] in ("bool", None)
            and (type(value) is Late or values.shape_of(value))
            for key, value in zip(op.args[1:], args[1:], strict=True)
        )

    def _masked(self, op: Op, args: list[Any]) -> Any:
        args = list(map(self.algebra.whole, args))
        if any(values.varies(key) and values.shape_of(key) for key in args[1:]):
            raise self.algebra.refuse("is indexed by a mask, so it has no fixed shape", op)
        return self._doubted(op, self.context.operations.apply(op.f, args))

    def _tabled(self, model: Apply[Any], args: list[Any]) -> Any:
        """A function that has been called on all combinations of its arguments' values."""
        context, table = self.context, self.graph.tables[model]
        for place, arg in enumerate(args):
            if type(arg) in UNKNOWN and (type(arg) is not Table or arg.form.symbolic):
                numeric = isinstance(model, Op) and model.kind and not table.errors
                if numeric and (type(arg) in POSTPONED or values.varies(arg)):
                    return self._doubted(model, context.operations.lower(model, args))  # type: ignore[arg-type]
                if type(arg) in POSTPONED:
                    return Late(model.f, args, model, partial(self._tabled, model))
                args[place] = context.finite(model.args[place], arg)
        value = self.algebra.apply(id(table), partial(self._look_up, model), args)
        if table.errors:
            return self._doubted(model, value)
        if is_plain(value, 2) and len(args) == 2 and all(is_plain(arg, 1) for arg in args):
            is_product = value.scope == args[0].scope + args[1].scope
            if is_product and not (isinstance(model, Op) and model.kind != "bool"):
                self._forms[id(table), args[0].form, args[1].form] = value.form
        return value

    def _look_up(self, model: Apply[Any], *cells: Any) -> Any:
        table, domains = self.graph.tables[model], self.graph.domains
        at = 0
        for arg, cell in zip(model.args, cells, strict=True):
            domain = domains[arg] or ()
            at = at * len(domain) + (self.context.code(cell, domain) if len(domain) > 1 else 0)
        code = table.codes.item(at)
        return table.domain[code] if code >= 0 else Failed(failure(model, cells, table.errors[at]))

    def _plainly(self, model: Apply[Any], args: list[Any]) -> Any:
        """A function that cannot be traced: a table if its arguments have few values, or a call."""
        args = list(map(self.algebra.whole, args))
        if any(map(values.varies, args)):
            result = self.opaque and self.opaque.result(model, args, self.choices.active)
            if result is not None:
                return self._doubted(model, result)
            raise self.algebra.refuse(self.graph.opaque[model], model)
        return self._doubted(
            model, self.algebra.apply(model, partial(attempt, model, model.f), args)
        )

    def _doubted(self, model: Model[Any], value: Any) -> Any:
        if type(value) is not Node and has_failed(value):
            self.context.doubts.append((model, value))
        return value

    def count_failures(self) -> None:
        """Note the errors that are raised if their model is active with positive weight."""
        for model, value in self.context.doubts:
            self.context.nodes.owner = model
            self.context.weights.add_failures(value, self.choices.active(model))
