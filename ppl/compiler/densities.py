"""A distribution's log density and support, for cells: plain values and nodes."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ppl.compiler.algebra import COMPOSED_CELLS, Algebra
from ppl.compiler.nodes import NOT_NEGATIVE, UNIT, Node, Rule, Shape, is_traced
from ppl.compiler.values import Failed, Form, Table, argument_key, plates, shape_of
from ppl.errors import BadValue, ModelError
from ppl.model import supports
from ppl.model.continuous import TINY
from ppl.model.discrete import Flip, Select
from ppl.model.distribution import Distribution
from ppl.model.functions import counted
from ppl.model.multivariate import MultivariateNormal
from ppl.model.supports import Integers, Interval, Support
from ppl.model.values import everywhere, kind_of, show

ARRAY_CELLS = 64  # of a table, from which on its densities are one array call

_NUMBERS = frozenset({bool, int, float})

# The span that proves a parameter's rule. Overflow aside, the first four always hold.
_PROOFS = {
    rule.test: 0 for rule in (supports.REAL, supports.EXTENDED, supports.VECTOR, supports.MATRIX)
}
_PROOFS |= {rule.test: UNIT for rule in (supports.PROBABILITY, supports.CHANCE)}
_PROOFS |= {
    rule.test: NOT_NEGATIVE
    for rule in (
        supports.POSITIVE,
        supports.NOT_NEGATIVE,
        supports.WEIGHTS,
        supports.POSITIVE_VECTOR,
    )
}


class Density:
    """The function of the nodes of one family's log density.

    It is NaN where a parameter at one of the `doubted` places is bad. If `bounded`, the value may
    be outside the support. `walled` records that positions were seen to decide that.
    """

    def __init__(self, model: Distribution[Any], doubted: tuple[int, ...], bounded: bool) -> None:
        self.model, self.doubted, self.bounded = model, doubted, bounded
        self.walled = False

    def __call__(self, x: Any, *params: Any) -> Any:
        model, x, params = self.model, counted(x), tuple(map(counted, params))
        result = model.log_density(x, *params)
        if self.bounded:
            inside = model.support(*params).contains(x)
            if is_traced(inside) or not everywhere(inside):
                self.walled = self.walled or getattr(inside, "varies", False)
                result = np.where(inside, result, -math.inf)
        for place in self.doubted:
            valid = (
                model.parameters[place][1].test(params[place])
                if place >= 0
                else model.consistent(*params)[0]
            )
            result = result + np.where(valid, 0.0, math.nan)
        return result


class _Bound:
    """One end of a family's support."""

    def __init__(self, model: Distribution[Any], side: int) -> None:
        self.model, self.side = model, side

    def __call__(self, *params: Any) -> Any:
        return self.model.support(*params)[self.side]


class Densities:
    """Makes the nodes of densities and of bounds, sharing one function for each family."""

    def __init__(self, algebra: Algebra) -> None:
        self.algebra, self.nodes = algebra, algebra.nodes
        self.functions: dict[Hashable, Density] = {}
        self.simplexes: set[int] = set()  # nodes whose rows sum to one
        self._supports: dict[Hashable, tuple[Support, Any]] = {}
        self._bounds: dict[Hashable, _Bound] = {}
        self._tables: dict[Hashable, Form] = {}
        self._rows: dict[int, tuple[list[float], Any]] = {}
        self._checked: dict[Hashable, tuple[Any, Any]] = {}

    def log_density(self, model: Distribution[Any], bounded: bool, x: Any, *params: Any) -> Any:
        """The log density of each draw in `x`. Only a `bounded` one may be outside the support."""
        doubted: Any = _misfit(model, params) or self.doubts(model, params)
        if type(doubted) is Failed:
            return doubted
        if type(x) is not Node and type(x) is not float and kind_of(x) is None:
            return -math.inf
        if type(x) in _NUMBERS and (known := self._known(model, x, params)) is not None:
            return known
        cls = type(model)
        if cls is Select and not doubted and (found := self._select(x, params[0], bounded)):
            return found
        unbounded = cls.support in (Distribution.support, MultivariateNormal.support)
        if unbounded or (cls is Flip and type(x) is bool):
            bounded = False
        elif bounded and type(x) is Node and x.span and model.continuous:
            support = self.support(model, params)
            plain = type(support) is Interval and {*map(type, support)} == {float}
            bounded = not (plain and support[0] <= TINY and support[1] == math.inf)  # type: ignore[misc]
        key = (model.family, doubted, bounded)
        function = self.functions.get(key)
        if function is None:
            function = self.functions[key] = Density(model, doubted, bounded)
        if not model.event_ndim and not any(rule.ndim for _, rule in model.parameters):
            return self.nodes.call(function, (x, *params))
        shape = self.batch_shape(model, x, params)
        return self.nodes.call(function, (x, *params), Rule.ALONE if shape else Rule.LEADING, shape)

    def _known(self, model: Distribution[Any], x: Any, params: Sequence[Any]) -> float | None:
        """The log density of a plain number under plain parameters, unless it is a fault."""
        if _NUMBERS.issuperset(map(type, params)):
            try:
                found = float(model.pointwise(x, *params))
            except ArithmeticError:  # on Python's numbers, where NumPy's give infinity
                return None
        elif type(model) is Select and type(row := params[0]) is np.ndarray and row.ndim == 1:
            if id(row) not in self._rows:
                self._rows[id(row)] = _log_shares(row).tolist(), row
            found = self._rows[id(row)][0][x] if type(x) is int and 0 <= x < len(row) else math.nan
        else:
            return None
        return found if found < math.inf else None

    def table(self, model: Distribution[Any], args: Sequence[Any]) -> Table | None:
        """The log density of a value and parameters, of which one is a large table of numbers.

        One array call makes all its cells. None for other arguments, and if a cell is a fault.
        """
        tables = [arg for arg in args if type(arg) is Table]
        if type(model) is Select and len(tables) == 2:
            return self._choices(model, *tables)
        if len(tables) != 1 or len((form := tables[0].form).cells) < ARRAY_CELLS:
            return None
        types = {*map(type, form.cells), *(type(arg) for arg in args if arg is not tables[0])}
        simple = not model.event_ndim and not any(rule.ndim for _, rule in model.parameters)
        if not simple or not types <= {float, int} or plates(tables[0]):
            return None
        key: Any = (
            model.family,
            *(form if type(arg) is Table else (type(arg), arg) for arg in args),
        )
        if key not in self._tables:
            cells = np.array(form.cells)
            x, *params = (cells if type(arg) is Table else arg for arg in args)
            if cells.dtype == object or not everywhere(model.valid(*params)):
                return None
            logs = np.broadcast_to(Density(model, (), True)(x, *params), cells.shape)
            if not (logs < math.inf).all():
                return None
            self._tables[key] = Form(form.dims, form.codes, tuple(logs.astype(float).tolist()))
        return Table(tables[0].scope, self._tables[key])

    def _choices(self, model: Distribution[Any], x: Table, rows: Table) -> Table | None:
        """The log chance of each choice under each row of weights, as in a Bayesian network."""
        scope, cells = x.scope + rows.scope, rows.form.cells
        if plates(x) or plates(rows) or len(set(scope)) < len(scope):
            return None
        if len(x.form.codes) * len(rows.form.codes) > COMPOSED_CELLS:  # it may be cut
            return None
        if {*map(type, cells)} != {np.ndarray} or {*map(type, x.form.cells)} != {int}:
            return None
        if (key := (Select, x.form, rows.form)) not in self._tables:
            size, choices = cells[0].size, x.form.cells
            if any(row.shape != (size,) or row.dtype != float for row in cells):
                return None
            weights = np.array(cells)
            if min(choices) < 0 or max(choices) >= size or not everywhere(model.valid(weights)):
                return None
            logs = _log_shares(weights).T[np.take(choices, x.form.codes)].take(rows.form.codes, 1)
            dims = x.form.dims + rows.form.dims
            self._tables[key] = self.algebra.form(dims, logs.ravel().tolist())
        return Table(scope, self._tables[key])

    def batch_shape(self, model: Distribution[Any], x: Any, params: Sequence[Any]) -> Shape:
        """The shape of the draws, without that of each one."""
        ranks = [model.event_ndim, *(rule.ndim for _, rule in model.parameters)]
        shapes = [shape_of(cell) for cell in (x, *params)]
        batches = [s[: len(s) - rank] for s, rank in zip(shapes, ranks, strict=True)]
        return np.broadcast_shapes(*batches) if any(batches) else ()

    def doubts(self, model: Distribution[Any], params: Sequence[Any]) -> Any:
        """The places of the parameters that the tape must test (-1: together), or a `Failed`."""
        doubted: tuple[int, ...] = ()
        traced = False
        for place, param in enumerate(params):
            if type(param) is Node:
                traced = True
                if param.span < _PROOFS.get(model.parameters[place][1].test, UNIT + 1):
                    doubted += (place,)
        if not traced:
            key = (model.family, *map(argument_key, params))
            if key not in self._checked:
                self._checked[key] = _fault(model, params), params
            return self._checked[key][0] or ()
        for param, (name, rule) in zip(params, model.parameters, strict=True):
            if type(param) is not Node and not (kind_of(param) and everywhere(rule.test(param))):
                problem = f"{name} must be {rule.text}, but it is {show(param)}"
                return Failed(BadValue(f"{model.label}: {problem}. Change that argument."))
        return doubted if type(model).consistent is Distribution.consistent else (*doubted, -1)

    def _select(self, x: Any, weights: Any, bounded: bool) -> Node | None:
        """Select's density as a look-up in logs that are taken once for each distinct row."""
        nodes, weights = self.nodes, self.nodes.of(weights)
        size, rows = weights.shape[-1], None
        if type(x) is Node and bounded:
            return None
        if type(x) is not Node:
            if not (0 <= x < size if type(x) is int else np.all(Integers(0, size - 1).contains(x))):
                return None
            x = x if type(x) is int else np.asarray(x, np.int64)
        if weights.index in nodes.taken and len(nodes.taken[weights.index][0].shape) == 2:
            weights, rows = nodes.taken[weights.index]
        base = nodes.views.get(weights.index, (weights.index,))[0]
        shares = base in self.simplexes and nodes.shapes[base][-1] == size
        logs = nodes.call(np.log if shares else _log_shares, [weights], Rule.LEADING, weights.shape)
        if rows is None and len(weights.shape) == 1:
            return nodes.view(logs, x, ()) if type(x) is int else nodes.take(logs, x)
        flat = nodes.view(logs, 0, (math.prod(logs.shape),))
        if rows is None:
            rows = nodes.of(np.arange(flat.shape[0] // size).reshape(weights.shape[:-1]))
        return nodes.take(flat, nodes.call(_cell_of_row, (rows, size, x)))

    def support(self, model: Distribution[Any], params: Sequence[Any]) -> Support:
        """The support, whose bounds are plain values or nodes."""
        if type(model).support is Distribution.support:
            return Interval()
        key = (model.family, *[p.shape if type(p) is Node else argument_key(p) for p in params])
        if key not in self._supports:
            self._supports[key] = _probe(model, params), params
        support = self._supports[key][0]
        if not any(map(is_traced, support)):
            return support
        ends = [
            self._bound(model, i, params, end) if is_traced(end) else end
            for i, end in enumerate(support)
        ]
        return type(support)(*ends)

    def _bound(self, model: Distribution[Any], side: int, params: Sequence[Any], end: Any) -> Node:
        function = self._bounds.setdefault((model.family, side), _Bound(model, side))
        simple = not any(map(shape_of, params))
        return self.nodes.call(function, params, Rule.LEADING if simple else Rule.ALONE, end.shape)

    def wall(self) -> Any:
        """A model whose density was seen to fall to zero at a place that positions decide."""
        return next((f.model for f in self.functions.values() if f.walled), None)


def _probe(model: Distribution[Any], params: Sequence[Any]) -> Support:
    """The support, with an expression for each bound that depends on a node."""
    if Node not in map(type, params):
        return model.support(*map(counted, params))
    from ppl.compiler.tape import Builder

    builder = Builder()
    return model.support(*[builder.position(p.shape) if type(p) is Node else p for p in params])


def _misfit(model: Distribution[Any], params: Sequence[Any]) -> Failed | None:
    """The error for parameters whose shapes, unknown until now, do not fit the model's."""
    if model.shape and any(arg.shape is None for arg in model.args):
        try:
            model.batch_shape(*map(shape_of, params))
        except BadValue as error:
            return Failed(error)
    return None


def _fault(model: Distribution[Any], params: Sequence[Any]) -> Failed | None:
    try:
        model.prepare(*params)
    except ModelError as error:
        return Failed(error)
    return None


def _log_shares(weights: Any) -> Any:
    weights = counted(weights)
    return np.log(weights / np.sum(weights, axis=-1, keepdims=True))


def _cell_of_row(row: Any, size: Any, column: Any) -> Any:
    return row * size + column
