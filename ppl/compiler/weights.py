"""Collects the log weights whose sum is a program's log density."""

import math
from typing import Any

import numpy as np

from ppl.compiler import values
from ppl.compiler.algebra import TABLE_CELLS, TOO_LARGE, Algebra
from ppl.compiler.forms import Guarded
from ppl.compiler.nodes import Node
from ppl.compiler.values import Branches, Failed, Form, Plate, Scope, Table, Total, scope_of


class Raising:
    """NaN where a test on the tape holds, which stands for `error`, and otherwise zero."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    def __call__(self, test: Any) -> Any:
        return np.where(test, math.nan, 0.0)


class Gate(Guarded):
    """A log weight that counts only where a test holds."""

    def __init__(self, algebra: Algebra) -> None:
        self.nodes = algebra.nodes

    def __call__(self, test: Any, weight: Any) -> Any:
        if type(test) is np.ndarray:
            return (
                weight if type(weight) is Failed else self.nodes.call(np.where, (test, weight, 0.0))
            )
        if type(test) is not Node:
            return weight if type(test) is not Failed and test else 0.0
        if type(weight) is Failed:
            return self.nodes.call(Raising(weight.error), [test])
        if type(weight) is float and weight == 0:
            return weight
        return self.nodes.call(np.where, (test, weight, 0.0))


class _OnlyFailures(Guarded):
    def __call__(self, cell: Any) -> Any:
        return cell if type(cell) is Failed else 0.0


class Instead(Guarded):
    """Puts a second cell in the place of a first one that has failed."""

    def __call__(self, cell: Any, other: Any) -> Any:
        return other if type(cell) is Failed else cell


def has_failed(value: Any) -> bool:
    """Whether some cell of a value is a `Failed`."""
    if type(value) is Table:
        return value.form.failed
    return any(map(has_failed, value.options)) if type(value) is Branches else type(value) is Failed


class Weights:
    """The weights so far. Every entry of each counts.

    `terms` depend on no finite variable. `scopes` and `forms` are the factors over single
    variables, and `plated` those over plates. `failures` are tables with cells that have failed.
    """

    def __init__(self, algebra: Algebra) -> None:
        self.algebra = algebra
        self.constant = 0.0
        self.terms: list[Node] = []
        self.scopes: list[Scope] = []
        self.forms: list[Form] = []
        self.plated: list[Table] = []
        self.failures: list[Table] = []
        self.tied: set[int] = set()  # the derived variables that are in the factor graph
        self._ties: dict[tuple[Form, int], Form] = {}
        self._gate = Gate(algebra)

    def add(self, weight: Any, gate: Any = True, cut: bool = True) -> None:
        """Count a log weight, in the states where `gate` is true."""
        if type(weight) is Total:
            for part in weight.parts:
                if type(part) in values.FINITE:  # Booleans would add up as NumPy's do, by `or`
                    part = self.algebra.apply(_number, _number, [part])
                self.add(part, gate)
            return
        if gate is not True:
            weight = self.algebra.apply(Gate, self._gate, [gate, weight], cut=cut)
        kind = type(weight)
        if kind is Table:
            self._add_table(weight)
        elif kind is Node:
            self.terms.append(weight)
        elif kind is Branches:
            for k, option in enumerate(weight.options):
                if type(option) is not float or option:
                    self.add(option, self.chosen(weight.choice, k), cut=False)
        elif kind is Failed:
            raise weight.error
        elif kind is values.Late:
            self.add(self.algebra.definite(weight))
        else:
            self.constant += weight if kind is float else float(np.sum(weight))

    def _add_table(self, table: Table) -> None:
        plated = Plate in map(type, table.scope)
        if table.form.failed:
            if plated:
                raise self.algebra.refuse("fails for some values of an array of finite models")
            self.failures.append(table)
            self.add(self.algebra.apply(Instead, Instead(), [table, 0.0]))
        elif plated:
            self.plated.append(table)
        else:
            self.scopes.append(table.scope)
            self.forms.append(table.form)

    def add_failures(self, value: Any, gate: Any) -> None:
        """Raise the errors among a value's cells, if they have weight while `gate` is true."""
        self.add(self.algebra.apply(_OnlyFailures, _OnlyFailures(), [value]), gate)

    def chosen(self, choice: Any, k: int) -> Any:
        """Whether a choice falls on option `k`."""
        nodes = self.algebra.nodes
        return self.algebra.apply(
            ("chosen", k),
            lambda c: nodes.call(np.equal, (c, k)) if type(c) is Node else c == k,
            [choice],
        )

    def tie(self, wanted: list[int], room: float = math.inf) -> bool:
        """Add the factors that define the derived variables in use, and those in `wanted`.

        False if it gave up, because they have more cells than there is `room` for.
        """
        algebra = self.algebra
        definitions, done = algebra.variables.definitions, self.tied
        seen = 0
        wanted = wanted + [v for t in self.plated for v in scope_of(t) if isinstance(v, int)]
        while definitions:
            used = {v for scope in self.scopes[seen:] for v in scope if isinstance(v, int)}
            seen = len(self.scopes)
            pending = algebra.derivations(used.union(wanted), done)
            if not pending:
                break
            for variable in pending:
                algebra.nodes.owner = algebra.variables.owners[variable]
                before = len(self.forms)
                self.add(self._tie(variable, definitions[variable]))
                room -= sum(len(form.codes) for form in self.forms[before:])
                if room < 0:
                    return False
            done.update(pending)
        return True

    def _tie(self, variable: int, definition: Any) -> Any:
        algebra, size = self.algebra, self.algebra.variables.cardinality[variable]
        if type(definition) is not Table or definition.form.symbolic:
            state = Table((variable,), algebra.form((size,), range(size)))
            return algebra.apply(_Tie, _Tie(algebra), [definition, state], cut=False)
        form = definition.form
        if len(form.codes) * size > TABLE_CELLS:
            raise algebra.refuse(TOO_LARGE)
        if (form, size) not in self._ties:
            differs = np.array(form.cells)[form.array()].reshape(-1, 1) != np.arange(size)
            codes = tuple(differs.tobytes())
            self._ties[form, size] = Form((*form.dims, size), codes, (0.0, -math.inf))
        return Table((*definition.scope, variable), self._ties[form, size])


class _Tie(Guarded):
    def __init__(self, algebra: Algebra) -> None:
        self.nodes = algebra.nodes

    def __call__(self, code: Any, state: int) -> Any:
        if type(code) is Node:
            return self.nodes.call(required, [self.nodes.call(np.equal, (code, state))])
        return 0.0 if code == state else -math.inf


def _number(cell: Any) -> Any:
    return cell if type(cell) is Node else cell * 1.0


def required(test: Any) -> Any:
    """The log weight of a test that must hold."""
    return np.where(test, 0.0, -math.inf)
