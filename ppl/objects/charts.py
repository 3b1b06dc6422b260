"""A chart of the ways in which a recursion of finite choices gives a sentence.

Calls of one function on the same values are taken for one, so a recursion is a finite system of
equations, once values that cannot be part of the sentence are dropped. The chart is only ever a
proposal: where its assumptions fail it is of less use, and the posterior is the same.
"""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from ppl.errors import ModelError
from ppl.model.chain import Chain, Scoped
from ppl.model.compose import Apply
from ppl.model.core import Constant, Model
from ppl.model.discrete import Flip, Select
from ppl.model.distribution import Distribution
from ppl.model.program import Alias, is_program
from ppl.model.values import SCALARS, plain, value_key
from ppl.objects.hooks import hooks
from ppl.objects.laws import Table, law_of
from ppl.objects.nodes import weigh
from ppl.objects.sentences import Sentences
from ppl.objects.setup import Setup
from ppl.structure.callables import captured
from ppl.structure.problem import Problem

WORK = 1_500_000  # combinations of values in all the passes for one chart
NEW_WORK, CALL_WORK = 5, 100  # a new combination counts as this many more, and so does a call
SETTLING, MOST_PASSES = 3, 60  # passes that find no new way, and passes in all
FAILURES = 2  # charts of one problem that come to nothing, after which no more are tried
PATIENCE = 300  # work on recursion in one move, for each letter of the sentence and five more
NEAR = 3  # a recursion is at most this many arguments below the model that is held to a sentence


class Way(NamedTuple):
    """How a model takes one value: from the `values` of its arguments, or by being drawn as one.

    `parts` has the cell of each argument by its position, and `result` that of a Chain's result.
    """

    weight: float
    values: tuple[Any, ...]
    parts: tuple[tuple[int, int], ...] = ()
    result: int | None = None
    is_draw: bool = False


class Chart(NamedTuple):
    """A cell is a value of some model, and holds its ways by the keys of their `values`.

    `starts` are the ways of `top` to meet its evidence, by the key of its own value.
    """

    top: Model[Any]
    starts: dict[Hashable, Way]
    cells: dict[int, dict[Hashable, Way]]
    letters: int  # in the longest sentence


class _Unsuited(Exception):
    """The model is not a recursion of finite choices, or its chart is too large."""


class _Cell:
    def __init__(self, number: int, value: Any) -> None:
        self.number, self.value, self.key = number, value, value_key(value)
        self.weight = 0.0
        self.ways: dict[Hashable, Way] = {}


class _Entry:
    """The values of one model. `outcomes` has what each combination of its parts' cells gives."""

    def __init__(self, model: Model[Any]) -> None:
        self.model, self.seen = model, 0
        self.cells: dict[Hashable, _Cell | None] = {}  # None for a value that is dropped
        self.live: list[_Cell] = []
        self.outcomes: dict[tuple[_Cell, ...], Any] = {}


class _Builder:
    def __init__(self, top: Model[Any], sentences: Sentences, setup: Setup) -> None:
        self.top, self.sentences, self.forced = top, sentences, setup.forced
        self.entries: dict[Model[Any], _Entry] = {}
        self.calls: dict[Hashable, _Entry] = {}
        self.cells: list[_Cell] = []
        self.work = self.passes = self.ways = 0

    def settled(self) -> list[_Cell]:
        """The cells of the top, once passes stop finding new ways."""
        top, quiet = self._entry(self.top), 0
        while quiet < SETTLING and self.passes < MOST_PASSES:
            self.passes, ways = self.passes + 1, self.ways
            self._visit(top)
            quiet = quiet + 1 if ways == self.ways else 0
        return top.live

    def _entry(self, model: Any) -> _Entry:
        while type(model) is Alias:
            model = model.args[0]
        if model not in self.entries:
            entry = self.entries[model] = _Entry(model)
            if model in self.forced or isinstance(model, Constant):
                value = self.forced.get(model, getattr(model, "value", None))
                self._add(self._cell(entry, value), (), Way(1.0, ()))
            elif isinstance(model, Distribution):
                for value, chance in _chances(model).items():
                    self._add(self._cell(entry, value), (), Way(chance, (value,), is_draw=True))
            elif any(hooks(model)) or not isinstance(model, Apply | Chain | Scoped):
                raise _Unsuited
            if entry.live:
                entry.seen = MOST_PASSES
                for cell in entry.live:
                    cell.weight = cell.ways[()].weight
        return self.entries[model]

    def _cell(self, entry: _Entry, value: Any) -> _Cell | None:
        if (key := value_key(value)) not in entry.cells:
            if not _is_plain(value):
                raise _Unsuited
            entry.cells[key] = None
            is_call = entry.model is not self.top and _function_key(entry.model) is not None
            if not is_call or self.sentences.may_hold(value):
                self.cells.append(cell := _Cell(len(self.cells), value))
                entry.cells[key] = cell
                entry.live.append(cell)
        return entry.cells[key]

    def _add(self, cell: _Cell | None, key: Hashable, way: Way) -> None:
        if cell and way.weight:
            self.ways += key not in cell.ways
            cell.ways[key] = way

    def _visit(self, entry: _Entry) -> list[_Cell]:
        """Work an entry out from its parts. One that is being visited gives what it has so far."""
        if entry.seen >= self.passes:
            return entry.live
        entry.seen, parts = self.passes, list(map(self._entry, entry.model.args))
        distinct = list(dict.fromkeys(parts))
        choices = [[cell for cell in self._visit(part) if cell.weight] for part in distinct]
        self._spend(math.prod(map(len, choices)))
        for chosen in itertools.product(*choices):
            if chosen not in entry.outcomes:
                self._spend(NEW_WORK)
                args = [chosen[distinct.index(part)] for part in parts]
                entry.outcomes[chosen] = self._outcome(entry, args)
            if found := entry.outcomes[chosen]:
                self._record(entry, math.prod([cell.weight for cell in chosen]), *found)
        for cell in entry.live:
            cell.weight = sum([way.weight for way in cell.ways.values()])
        return entry.live

    def _record(self, entry: _Entry, weight: float, key: Hashable, way: Way, target: Any) -> None:
        weight *= way.weight
        if type(target) is _Cell:
            self._add(target, key, Way(weight, way.values, way.parts))
            return
        self._spend(len(results := self._visit(target)))
        for result in results[:]:
            if result.key not in entry.cells:
                self._cell(entry, result.value)
            if cell := entry.cells[result.key]:
                self._add(cell, key, Way(weight * result.weight, *way[1:3], result.number))

    def _outcome(self, entry: _Entry, args: list[_Cell]) -> tuple[Hashable, Way, Any] | None:
        """The key and the way for some arguments, with their cell or their Chain's result."""
        model: Any = entry.model
        values, weight = tuple([cell.value for cell in args]), 1.0
        target: Any = None
        try:
            if isinstance(model, Chain):
                target = self._result(model, values)
            else:
                for fact, value in zip(getattr(model, "evidence", ()), values[1:], strict=False):
                    weight *= math.exp(weigh((fact,), value))
                if weight:
                    target = self._cell(entry, plain(model.compute_value(None, *values)))
        except _Unsuited, RecursionError:
            raise
        except Exception:  # a chain raises it, if it reaches these values
            return None
        parts = tuple((args.index(cell), cell.number) for cell in dict.fromkeys(args))
        return target and (tuple([cell.key for cell in args]), Way(weight, values, parts), target)

    def _result(self, chain: Chain[Any], values: tuple[Any, ...]) -> _Entry:
        key = _function_key(chain) or chain, value_key(values)
        if key not in self.calls:
            self._spend(CALL_WORK)
            self.calls[key] = self._entry(chain.expand(*values))
        return self.calls[key]

    def _spend(self, work: int) -> None:
        self.work += work
        if self.work > WORK:
            raise _Unsuited


def _function_key(model: Any) -> Hashable:
    """What Chains whose functions must agree have in common. None for any other model."""
    if not isinstance(model, Chain):
        return None
    f: Any = model.f
    if is_program(model):
        return _closure_key(f.function), value_key([f.start.args, f.start.keywords])
    return _closure_key(f) if type(f) is FunctionType else None


def _closure_key(f: Any) -> Hashable:
    return (f.__code__, value_key(captured(f))) if type(f) is FunctionType else f


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if isinstance(value, list | tuple) else type(value) in SCALARS


def _chances(model: Any) -> dict[Any, float]:
    """The table of a finite draw. Random weights are taken as even."""
    if model.shape != ():
        raise _Unsuited
    if all(isinstance(arg, Constant) for arg in model.args):
        law = law_of(model, tuple(arg.value for arg in model.args), lasting=True)
        if isinstance(law, Table):
            return law.chances
    elif type(model) in (Flip, Select):
        outcomes = (False, True) if type(model) is Flip else range(model.args[0].shape[0])
        return dict.fromkeys(outcomes, 1 / len(outcomes))
    raise _Unsuited


def _chart(top: Model[Any], sentences: Sentences, setup: Setup) -> Chart | None:
    builder, starts = _Builder(top, sentences, setup), {}
    try:
        for cell in builder.settled():
            if weight := cell.weight * math.exp(weigh(setup.facts.get(top, ()), cell.value)):
                starts[cell.key] = Way(weight, (), result=cell.number)
    except _Unsuited, RecursionError, ModelError, ArithmeticError, LookupError, TypeError:
        return None
    cells: dict[int, dict[Hashable, Way]] = {}
    pending = list(starts.values())
    for way in pending:
        for number in (*(cell for _, cell in way.parts), way.result):
            if number is not None and number not in cells:
                cells[number] = builder.cells[number].ways
                pending += cells[number].values()
    return Chart(top, starts, cells, max(map(len, sentences.texts))) if starts else None


def charts_for(problem: Problem, setup: Setup) -> Iterator[Chart]:
    """A chart for each recursion that has evidence on it or inside it, and mentions a sentence."""
    hidden, failures = problem.graph.hidden, 0
    programs = [model for model in problem.models if model in hidden and is_program(model)]
    for top in dict.fromkeys([*setup.facts, *programs]):
        is_tried = failures < FAILURES and bool(_near(top, hidden))
        if is_tried and (sentences := Sentences(top, setup.facts.get(top, ()))).texts:
            if chart := _chart(top, sentences, setup):
                yield chart
            else:
                failures += 1


def patience_for(charts: Sequence[Chart], problem: Problem) -> int | None:
    """If every recursion has a chart, the work on one past which a move is rejected.

    Rules with random weights may recurse for ever, though no such run gives the sentence.
    """
    hidden = problem.graph.hidden
    charted = {model for chart in charts for model in _near(chart.top, hidden)}
    if not charts or any(model in hidden and model not in charted for model in problem.models):
        return None
    return PATIENCE * (5 + max(chart.letters for chart in charts))


def _near(model: Model[Any], hidden: Any, depth: int = NEAR) -> list[Model[Any]]:
    """The recursions that a model is, or is computed from."""
    if model in hidden:
        return [model]
    args = model.args[:8] if depth and isinstance(model, Apply) else ()
    return [found for arg in args for found in _near(arg, hidden, depth - 1)]
