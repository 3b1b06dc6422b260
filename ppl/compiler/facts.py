"""Turns conditions and constraints into log weights."""

import math
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from ppl.compiler import values
from ppl.compiler.context import Context
from ppl.compiler.inverting import ufunc_of
from ppl.compiler.nodes import BY_POSITION, Node
from ppl.compiler.operations import attempt
from ppl.compiler.values import UNKNOWN, Failed, Table, Total
from ppl.compiler.weights import required
from ppl.model.chain import Switch
from ppl.model.conditions import (
    Between,
    Condition,
    Equals,
    NoneOf,
    OneOf,
    Predicate,
)
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import CONDITION, CONSTRAINT, Fact
from ppl.model.functions import elementwise
from ppl.model.operators import Op
from ppl.model.values import SCALARS, kind_of
from ppl.structure.callables import failure, function_key
from ppl.structure.tables import Domain

BOUND_MODELS = 32  # a bound made of more models than this stays a wall

_BELOW = (np.less, np.less_equal)
_ABOVE = (np.greater, np.greater_equal)
_BOTH = (np.bitwise_and, np.logical_and)

Bound = tuple[Model[Any], int, Model[Any]]  # a latent, 0 for lower or 1 for upper, and the bound


def function_of(fact: Fact) -> Any:
    """The user's function in a piece of evidence, or None if all of it is known."""
    payload = fact.payload
    if type(payload) in (Equals, Between, OneOf, NoneOf):
        return None
    return payload.f if type(payload) is Predicate else payload


class Facts:
    """Weighs values by evidence."""

    def __init__(self, context: Context) -> None:
        self.context, self.graph, self.algebra = context, context.graph, context.algebra
        self.traced: dict[Fact, Model[Any]] = {}  # the function's result, as a model
        self._allowed: dict[Hashable, Domain | None] = {}

    def _key(self, fact: Fact) -> Hashable:
        payload = fact.payload
        if type(payload) is Equals and payload.missing is None and type(payload.value) in SCALARS:
            return CONDITION, Equals, payload.value
        return fact.kind, function_key(payload.f if type(payload) is Predicate else payload)

    def trace(self, fact: Fact) -> Model[Any] | None:
        """Trace the function of evidence on a model that is not finite."""
        function = function_of(fact)
        if function is None or self.graph.domains[fact.model] is not None:
            return None
        if (
            fact.model.shape is not None
            and getattr(function, "__module__", "") == "ppl.model.program"
        ):
            self.traced[fact] = fact.model
        else:
            self.traced[fact] = self.graph.applied(function, fact.model)
        return self.traced[fact]

    # Finite models

    def allowed(self, fact: Fact, domain: Domain) -> Domain | None:
        """The values that meet a condition. None if there is none, or if testing one fails."""
        key = (self._key(fact), id(domain))
        if key not in self._allowed:
            weights = [self._weigh_cell(fact, domain, value) for value in domain]
            kept = tuple(v for v, weight in zip(domain, weights, strict=True) if weight == 0)
            self._allowed[key] = None if Failed in map(type, weights) else kept or None
        return self._allowed[key]

    def _weigh_cell(self, fact: Fact, domain: Domain, cell: Any) -> Any:
        if type(cell) is not Node:
            function = function_of(fact)
            if function is None:
                return attempt(fact.model, fact.log_weight, cell)
            table = self.graph.table(function, [domain or (cell,)], fact.model)
            at = self.context.code(cell, domain) if len(domain) > 1 else 0
            if at in table.errors:
                return Failed(failure(fact.model, [cell], table.errors[at]))
            return attempt(
                fact.model, partial(_log_weight, fact, table.domain[table.codes[at]]), cell
            )
        weights = [self._weigh_cell(fact, domain, value) for value in domain]
        logs = np.array([math.nan if type(w) is Failed else w for w in weights])
        nodes = self.context.nodes
        weight = nodes.take(logs, self.context.coded(cell, domain))
        if np.isinf(logs).any():
            self.context.hard.append(weight)
        return weight

    def weigh(self, fact: Fact) -> Any:
        """The log weight that a piece of evidence gives."""
        value, domain = self.context.values[fact.model], self.graph.domains[fact.model]
        plain = type(value) not in UNKNOWN or (
            type(value) is Table and not value.form.symbolic and not values.plates(value)
        )
        if domain is not None or plain:
            cell = partial(self._weigh_cell, fact, domain or ())
            return self.algebra.apply((self._key(fact), id(domain)), cell, [value])
        if fact not in self.traced:
            return self.meets(fact.payload, value, fact.model)
        result = self.graph.source(self.traced[fact])
        if fact.kind == CONDITION:
            return self.require(self.context.value(result))
        if fact.kind == CONSTRAINT and ufunc_of(result) is np.exp:
            return self.context.value(result.args[0])
        if _may_give_infinity(result):
            raise self.algebra.refuse("has a constraint that may be infinite", fact.model)
        weight = self.context.value(result)
        if type(weight) is Total and fact.kind != CONSTRAINT:
            return weight
        return self.algebra.apply(fact, partial(self._log, fact), [weight])

    def _log(self, fact: Fact, cell: Any) -> Any:
        if type(cell) is not Node:
            checked = attempt(fact.model, fact.log_of, cell, ...)
            if type(checked) is Failed:
                return checked
        if fact.kind != CONSTRAINT:
            return cell
        log = self.context.cell(np.log, cell if type(cell) is Node else cell * 1.0)
        if type(log) is Node:
            self.context.logs[log.index] = fact, self.context.values[fact.model]
        return log

    # Other models

    def require(self, test: Any, model: Model[Any] | None = None) -> Any:
        """The log weight of a test that must hold in every entry."""
        if not all(
            type(c) in (Node, Failed) or kind_of(c)
            for c in values.cells(self.algebra.definite(test))
        ):
            raise self.algebra.refuse("has a condition that is neither true nor false")
        weight = self.context.call(required, test)
        if not isinstance(model, Distribution):
            self.context.hard += [cell for cell in values.cells(weight) if type(cell) is Node]
        return weight

    def _test(self, ufunc: np.ufunc, *args: Any) -> Any:
        return self.context.operations.apply(elementwise(ufunc), args)

    def meets(self, condition: Condition, value: Any, model: Model[Any]) -> Any:
        """The log weight of a condition that holds no user's function."""
        value = self.algebra.definite(value)
        if isinstance(condition, Between):
            above, below = (
                self._test(np.less_equal, condition.low, value),
                self._test(np.less_equal, value, condition.high),
            )
            return self.require(self._test(np.logical_and, above, below), model)
        if isinstance(condition, Equals):
            return self.equals(value, condition.value, model, condition.missing)
        options = condition.values  # type: ignore[attr-defined]
        if (
            values.shape_of(value)
            or self._is_continuous(value, model)
            or not all(map(kind_of, options))
        ):
            raise self.algebra.refuse(
                f"has a condition that cannot be compiled, {condition!r}", model
            )
        found: Any = False
        for option in options:
            found = self._test(np.logical_or, found, self._test(np.equal, value, option))
        return self.require(
            found if isinstance(condition, OneOf) else self._test(np.logical_not, found)
        )

    def equals(self, value: Any, data: Any, model: Model[Any], missing: Any = None) -> Any:
        """The log weight of a discrete value's being equal to data."""
        value = self.algebra.definite(value)
        if (
            not values.varies(value)
            and not values.varies(data)
            and not any(map(values.plates, [*values.leaves(value), data]))
        ):
            test = partial(_equals, missing)
            return self.require(self.algebra.apply((_equals, id(missing)), test, [value, data]))
        if self._is_continuous(value, model) or values.shape_of(value) != values.shape_of(data):
            raise self.algebra.refuse("is observed, but its density is not known", model)
        test = self._test(np.equal, value, data)
        return self.require(test if missing is None else self._test(np.logical_or, test, missing))

    def _is_continuous(self, value: Any, model: Model[Any]) -> bool:
        if self.graph.source(model).kind in ("bool", "int") or self.graph.domains[model]:
            return False
        jumps = self.context.operations.jumps
        return any(
            values.varies(c) & BY_POSITION and c.index not in jumps for c in values.cells(value)
        )

    # Conditions that are bounds

    def bounds(self, fact: Fact, free: Any) -> list[Bound] | None:
        """The bounds on latents that a condition amounts to. `free` tells which may have them."""
        model, payload = fact.model, fact.payload
        if type(payload) is Between and free(model):
            ends = enumerate((payload.low, payload.high))
            return [
                (model, side, self._constant(end)) for side, end in ends if np.isfinite(end).any()
            ]
        if fact in self.traced:
            pending = [self.traced[fact]]
        elif model.kind == "bool" and _is_true(payload):
            pending = [model]
        else:
            return None
        found = []
        while pending:
            test = pending.pop()
            while (inner := self.context.inner(test)) is not None:
                test = inner
            ufunc = None if test in self.graph.forced else ufunc_of(test)
            if ufunc in _BOTH and all(arg.kind == "bool" for arg in test.args):
                pending += test.args
            elif ufunc in _BELOW + _ABOVE and (bound := self._bound(test, ufunc in _BELOW, free)):
                found.append(bound)
            else:
                return None
        return found

    def _constant(self, value: Any) -> Model[Any]:
        model = Constant(value)
        self.context.values[model] = model.value
        return model

    def _bound(self, test: Model[Any], less: bool, free: Any) -> Bound | None:
        for (latent, bound), upper in ((test.args, less), (test.args[::-1], not less)):
            if free(latent) and latent.shape == test.shape and self._may_bound(latent, bound):
                return latent, int(upper), bound
        return None

    def _may_bound(self, latent: Model[Any], bound: Model[Any]) -> bool:
        """Whether a bound is fixed, or is older than a latent and leaves it room in any state."""
        if bound.fixed:
            return True
        if type(latent).support is not Distribution.support:  # type: ignore[attr-defined]
            return False
        pending, count = [bound], 0
        while pending and (count := count + 1) <= BOUND_MODELS:
            model = pending.pop()
            if not isinstance(model, Distribution):
                pending += self.graph.uses(model)
            elif model.serial >= latent.serial:
                return False
        return not pending


def _is_true(condition: Condition) -> bool:
    if type(condition) is Equals:
        return condition.missing is None and bool(np.all(condition.value))
    return type(condition) is Predicate and condition.f is bool


def _equals(missing: Any, value: Any, data: Any) -> bool:
    return Equals(data, missing)(value)


def _may_give_infinity(result: Model[Any]) -> bool:
    """Whether a branch is the constant infinity, which a tape would take for an overflow."""
    pending = [result]
    for model in pending:
        if isinstance(model, Switch):
            pending += model.results
        f: Any = model.f if isinstance(model, Op) else None
        slots = f.template if getattr(f, "function", None) is np.where else ()
        if math.inf in [slot for slot in slots if type(slot) is float]:
            return True
    return any(type(m) is Constant and m.shape == () and m.value == math.inf for m in pending)


def _log_weight(fact: Fact, result: Any, value: Any) -> float:
    """The log weight of a value for which a fact's function gives `result`."""
    if fact.kind != CONDITION:
        return fact.log_of(result, value)
    return 0.0 if Predicate(function_of(fact)).holds(result, value) else -math.inf
