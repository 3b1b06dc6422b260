"""Evaluates small pieces of a graph on plain values, to check traces against their functions."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ppl.model.chain import Chain, Scoped, Switch
from ppl.model.compose import Apply
from ppl.model.core import Constant, Model, NoRandModel
from ppl.model.discrete import Flip, Select
from ppl.model.distribution import Distribution
from ppl.structure.callables import agree
from ppl.structure.tracing import Cases, Fork, Resolved, is_container

if TYPE_CHECKING:
    from ppl.structure.graph import Graph

Values = dict[Model[Any], Any]
Test = Callable[["Graph", Values], bool]


class Undetermined(Exception):
    """A value depends on randomness that was not given."""


def evaluate(
    root: Model[Any],
    known: Values,
    draw: Callable[[Model[Any], list[Any]], Any] | None = None,
    result: Callable[[Chain[Any], list[Any]], Model[Any]] | None = None,
) -> Any:
    """The value of `root`, adding to `known`. `draw` and `result` settle what is not determined."""
    pending = [root]
    while pending:
        model = pending[-1]
        if model in known:
            pending.pop()
        elif not isinstance(model, NoRandModel) and draw is None:
            raise Undetermined
        elif missing := [arg for arg in model.args if arg not in known]:
            pending += missing
        else:
            values = [known[arg] for arg in model.args]
            if isinstance(model, Chain):
                if result is None and not isinstance(model, Switch):
                    raise Undetermined
                chosen = result(model, values) if result else model.expand(*values)
                if chosen not in known:
                    pending.append(chosen)
                    continue
                values.append(known[chosen])
            rand = draw(model, values) if draw and not isinstance(model, NoRandModel) else None
            known[model] = model.compute_value(rand, *values)
    return known[root]


def prior_draw(rng: np.random.Generator, model: Model[Any], values: list[Any]) -> Any:
    if isinstance(model, Distribution) and not model.proper:
        return np.cumsum(rng.random(model.shape), -1) if model.shape else rng.random()
    return model.init_rand(rng, *values)


def even_draw(rng: np.random.Generator, model: Model[Any], values: list[Any]) -> Any:
    """As `prior_draw`, but the possible outcomes of a coin or a choice are equally likely."""
    if type(model) is Flip:
        [p] = values
        values = [p * 0] if model.by_logit else [np.where((p > 0) & (p < 1), 0.5, p)[()]]
    elif type(model) is Select:
        values = [np.sign(np.asarray(values[0], float))]
    return prior_draw(rng, model, values)


class Examples:
    """A few joint draws from the prior, made on demand from a fixed seed, some `given`."""

    def __init__(
        self, graph: Graph, worlds: int = 3, given: Values | None = None, draw: Any = prior_draw
    ) -> None:
        self._graph, self._draw = graph, functools.partial(draw, np.random.default_rng(0))
        self._worlds: list[Values] = [(given or {}) | graph.forced for _ in range(worlds)]

    def of(self, models: Sequence[Model[Any]]) -> list[list[Any]]:
        """The values of `models` in each world where they have any."""
        found = []
        for world in self._worlds:
            try:
                found.append([evaluate(m, world, self._draw, self._result) for m in models])
            except Exception:  # the engines raise this, if the evidence allows such a world
                continue
        return found

    def _result(self, chain: Chain[Any], values: list[Any]) -> Model[Any]:
        stand_in = self._graph.stand_ins.get(chain)
        return self._graph.result(chain, values) if stand_in is None else stand_in


def extremes(arrays: Sequence[NDArray[Any]], count: int) -> list[int]:
    """The last of `count` rows, and those in which the first few arrays are extreme."""
    rows = {count - 1} if count else set()
    for array in arrays[:4] if count > 1 else ():
        if array.dtype.kind in "if" and array.size:
            width = array[0].size
            rows |= {int(array.argmin()) // width, int(array.argmax()) // width}
    return sorted(rows)


def matches(graph: Graph, model: Model[Any], stand_in: Model[Any], values: Sequence[Any]) -> bool:
    """Whether a stand-in does what the function does on these values. That call may raise."""
    assert isinstance(model, Apply | Chain)
    plain = model.expand(*values) if isinstance(model, Chain) else model.f(*values)
    known: Values = {}
    bindings = list(zip(model.args, values, strict=True))
    for arg, value in bindings:
        known[arg] = known[source := graph.source(arg)] = value
        if is_container(source):
            bindings += zip(source.args, value, strict=True)
    try:
        if isinstance(model, Chain):
            return same_model(plain, stand_in, known)
        return agree(plain, evaluate(stand_in, known))
    except Undetermined, ArithmeticError, LookupError, TypeError, ValueError:
        return False


def same_model(plain: Model[Any], traced: Model[Any], known: Values) -> bool:
    """Whether the two graphs are alike, once the traced one's arguments are `known`."""
    pairs, seen = [(plain, traced)], set()
    inner: list[tuple[Apply[Any] | Chain[Any], Resolved]] = []
    while pairs or inner:
        if not pairs:
            pairs.append(_opened(*inner.pop(), known))
        a, b = pairs.pop()
        if a is b or (id(a), id(b)) in seen:
            continue
        seen.add((id(a), id(b)))
        if isinstance(b, Fork | Cases):
            pairs.append((a, b.expand(*[evaluate(arg, known) for arg in b.args])))
        elif isinstance(b, Resolved):
            if not isinstance(a, Apply | Chain) or len(a.args) != len(b.args) - 1:
                return False
            inner.append((a, b))
            pairs += zip(a.args, b.args[1:], strict=True)
        elif isinstance(b, Scoped) or not _is_determined(b, known):
            if type(a) is not type(b) or len(a.links()) != len(b.links()):
                return False
            pairs += zip(a.links(), b.links(), strict=True)
        elif not agree(evaluate(a, known), known[b]):
            return False
    return True


def _opened(
    plain: Apply[Any] | Chain[Any], traced: Resolved, known: Values
) -> tuple[Model[Any], Model[Any]]:
    """An inner function's plain and traced results, at a draw of its arguments."""
    draw = functools.partial(prior_draw, np.random.default_rng(len(known)))
    values = [evaluate(arg, dict(known), draw) for arg in traced.args[1:]]
    known.update(zip((*plain.args, *traced.args[1:]), values * 2, strict=True))
    result = plain.expand(*values) if isinstance(plain, Chain) else Constant(plain.f(*values))
    return result, traced.args[0]


def _is_determined(model: Model[Any], known: Values) -> bool:
    try:
        evaluate(model, known)
    except Undetermined:
        return False
    return True
