"""Reads all that the evidence depends on as constants, rows and choices, or raises `NoMatch`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.compiler.conjugate.rows import (
    Blend,
    Choice,
    NoMatch,
    Rows,
    Shelf,
    indexed,
    is_numbers,
    need,
)
from ppl.compiler.conjugate.sites import Sites
from ppl.model.chain import Chain
from ppl.model.compose import ListModel, make_tuple
from ppl.model.continuous import Beta, Uniform
from ppl.model.core import Constant, Model
from ppl.model.discrete import Flip, Select
from ppl.model.functions import Call, Slot, stack
from ppl.model.multivariate import Dirichlet, Multinomial
from ppl.model.operators import Op, Ufunc
from ppl.model.syntax import index
from ppl.model.values import SCALARS
from ppl.structure.problem import Problem

PRIORS = (Dirichlet, Beta, Uniform)
LEAST_CONCENTRATION, MOST_CONCENTRATION = 1e-6, 1e9  # else it or a count is lost in rounding
MOST_TRIALS = 20  # of a Multinomial, on average for each class that occurs

_MOVES = (np.reshape, np.ravel, np.transpose, np.repeat, np.tile, np.expand_dims, np.broadcast_to)


class Reader:
    """`values` holds for each model a constant, a `Choice`, `Rows`, a `Blend` or a function.

    The function stands for constants that a choice picks. It makes them into `Rows`, once their
    user says whether they are vectors.
    """

    def __init__(self, problem: Problem) -> None:
        self.graph = graph = problem.graph
        self.shelf, self.sites = Shelf(), Sites()
        self.values: dict[Model[Any], Any] = {}
        self.parameters: dict[Model[Any], int] = {}  # the first row of each
        self.choices: dict[Model[Any], Choice] = {}  # of the models that make new sites
        self.settled: dict[Model[Any], Any] = dict(graph.forced)
        self._data = {fact.model: fact.payload for fact in problem.evidence}
        self._entries: dict[Any, Any] = {}
        need(len(self._data) == len(problem.evidence))
        models = graph.order(self._data)
        self.absorbed = self._private_results(models)
        for model in models:
            self.values[model] = self._read(model)
        for model, data in self._data.items():
            need(model not in graph.forced)
            if model not in self.settled:
                need(type(self.values[model]) is Choice)
                self.sites.observe(self.values[model], data.value, data.missing)

    def _private_results(self, models: list[Model[Any]]) -> set[Model[Any]]:
        """The Chains' results that nothing else uses. A Chain of such draws is a single draw."""
        graph = self.graph
        results = {
            result
            for model in models
            for result in graph.results.get(model, ())
            if type(result) in (Select, Flip)
        }
        users = Counter(used for model in models for used in graph.uses(model) if used in results)
        return {m for m, n in users.items() if n == 1 and m not in self._data} - set(graph.forced)

    def _read(self, model: Model[Any]) -> Any:
        graph, kind = self.graph, type(model)
        domain = graph.domains[model]
        if domain and (isinstance(model, Constant) or model.fixed or model in graph.forced):
            return domain[0]
        need(model not in graph.opaque)
        args = [self.values[arg] for arg in model.args]
        if kind is Select or kind is Flip:
            return self._draw(model, args[0])
        if model in graph.tables and (mapped := self._mapped(model, args)):
            return mapped
        if kind is Op or kind is Ufunc:
            return self._operation(model, args)
        if kind in PRIORS:
            return self._parameter(model, args)
        if kind is Multinomial:
            return self._counts(model, *args)
        if kind is ListModel:
            return self._stacked(args)
        if model in graph.results:
            return self._chain(model, args)
        need(model in graph.stand_ins)
        value = self.values[graph.stand_ins[model]]
        if isinstance(model, Chain) and type(value) is Choice:
            self.choices[model] = value
        return value

    def _parameter(self, model: Model[Any], args: list[Any]) -> Rows:
        need(all(map(is_numbers, args)) and model.shape is not None)
        shape, vector = model.shape or (), type(model) is Dirichlet
        if type(model) is Uniform:
            need(np.all(args[0] == 0) and np.all(args[1] == 1))
            args = [1, 1]
        if vector:
            weights = np.broadcast_to(args[0], shape)
        else:
            weights = np.stack([np.broadcast_to(arg, shape) for arg in args[::-1]], axis=-1)
        need(weights.size)
        need(weights.min() >= LEAST_CONCENTRATION and weights.max() <= MOST_CONCENTRATION)
        self.parameters[model] = self.shelf.count
        return self.shelf.add(weights.astype(float), True, vector)

    def _source(self, value: Any, vector: bool) -> Rows | Blend:
        return value if vector and type(value) is Blend else self.shelf.rows(value, vector)

    def _draw(self, model: Any, chances: Any) -> Any:
        need(not getattr(model, "by_logit", False))
        source = self._source(chances, type(model) is Select)
        shape = model.shape
        if shape is None:
            rows = source.weights if isinstance(source, Blend) else source
            shape = np.broadcast_shapes(np.shape(rows.base), model.size)
        if model in self.absorbed:
            return _Draw(source, shape)
        self.choices[model] = self.sites.add(source, shape)
        return self.choices[model]

    def _counts(self, model: Model[Any], trials: Any, chances: Any) -> Any:
        """Observed counts, as one site for each trial."""
        need(model in self._data and self._data[model].missing is None and is_numbers(trials))
        counts, source = np.asarray(self._data[model].value), self._source(chances, True)
        need(is_numbers(counts) and counts.shape == model.shape)
        need(np.all((counts >= 0) & (counts % 1 == 0)) and np.all(counts.sum(axis=-1) == trials))
        need(0 < counts.sum() <= MOST_TRIALS * np.count_nonzero(counts))
        cells = np.repeat(np.arange(counts.size), counts.ravel().astype(np.int64))
        draws, values = np.divmod(cells, counts.shape[-1])
        rows = source.weights if isinstance(source, Blend) else source
        rows = rows.spread(counts.shape[:-1]).each(lambda part: part.ravel()[draws])
        source = source._replace(weights=rows) if isinstance(source, Blend) else rows
        self.sites.observe(self.sites.add(source, values.shape), values)
        self.settled[model] = counts
        return counts

    def _mapped(self, model: Model[Any], args: list[Any]) -> Choice | _Mapped | None:
        """A function of one choice that gives single values, such as `topic == 0`."""
        domain, codes, errors = self.graph.tables[model]
        choice = next((arg for arg in args if type(arg) is Choice), None)
        if choice is None or errors or any(type(value) not in SCALARS for value in domain):
            return None
        others = [arg for arg, value in zip(model.args, args, strict=True) if value is not choice]
        need(codes.size == choice.width and all(arg.fixed for arg in others))
        values = [domain[code] for code in codes.flat]
        if values == list(range(choice.width)) and set(map(type, values)) == {int}:
            return choice._replace(boolean=False)
        return _Mapped(choice, codes.ravel().tolist())

    def _chain(self, chain: Model[Any], args: list[Any]) -> Any:
        choices, places = [], [0]
        for arg, value in zip(chain.args, args, strict=True):
            size = len(self.graph.domains[arg] or ())
            if type(value) is Choice:
                need(size == value.width)
                value = _Mapped(value, range(size))
            if type(value) is _Mapped:
                choices.append(value.choice)
                places = [place * size + code for place in places for code in value.codes]
            else:
                need(size == 1)
        found: list[Any] = self.graph.results[chain]
        results: list[Any] = [self.values.get(found[place]) for place in places]
        if type(results[0]) is not _Draw:
            return self._picked(choices, results)
        shape = results[0].shape
        need(all(type(r) is _Draw and type(r.source) is Rows and r.shape == shape for r in results))
        rows = self.shelf.pick(choices, [result.source for result in results])
        self.choices[chain] = self.sites.add(rows, shape)
        return self.choices[chain]

    def _picked(self, choices: Sequence[Choice], parts: list[Any]) -> Any:
        def rows(vector: bool) -> Rows:
            found = [self.shelf.rows(part, vector) for part in parts]
            need(len({np.shape(part.base) for part in found}) == 1)
            return self.shelf.pick(choices, found)

        return _once_known(rows, parts)

    def _stacked(self, parts: list[Any]) -> Any:
        if all(map(is_numbers, parts)):
            return np.array(parts)
        if all(type(part) is Choice for part in parts):
            need(len({(part[1:], np.shape(part.sites)) for part in parts}) == 1)
            return parts[0]._replace(sites=np.array([part.sites for part in parts]))
        vector = next((part.vector for part in parts if type(part) is Rows), None)
        need(vector is not None)
        found = [self.shelf.rows(part, bool(vector)) for part in parts]
        need(len({np.shape(part.base) for part in found}) == 1)
        return self.shelf.stack(found)

    def _operation(self, model: Any, args: list[Any]) -> Any:
        f = model.f
        if f is stack:
            return self._stacked(args)
        function: Any = f.function if type(f) is Call else getattr(f, "ufunc", None)
        if function is index:
            return self._entry(model, args)
        first, last = args[0], args[-1]
        if function is np.add and type(first) is Choice and type(last) is int and last == 0:
            return first._replace(boolean=False)
        if function is np.subtract and type(first) in (int, float) and first == 1:
            return self.shelf.opposite(self.shelf.rows(last, False))
        need(type(f) is Call and not f.options)
        given = _arguments(f, args)
        if function is np.where and len(given) == 3 and type(given[0]) is Choice:
            need(given[0].width == 2)
            return self.shelf.pick(given[:1], [self.shelf.rows(p, False) for p in given[:0:-1]])
        if function in (np.matmul, np.dot) and [type(part) for part in given] == [Rows, Rows]:
            need(first.vector and last.vector and np.shape(last.base) == (first.width,))
            need(all(len(set(sites.tolist())) == 1 for sites, _ in last.terms))
            return Blend(first, last)
        need(function in _MOVES and all(map(is_numbers, args[1:])))
        return _rearranged(given[0], lambda part: function(part, *given[1:]))

    def _entry(self, model: Any, args: list[Any]) -> Any:
        whole, key = args[0], model.f.template[1]
        need(type(model.f.template[0]) is Slot)
        if type(key) is int:  # as a loop makes many times over
            if (found := self._entries.get((model.args[0], key))) is None:
                found = self._entries[model.args[0], key] = self._indexed(whole, (key,))
            return found
        for value in args[1:]:
            need(is_numbers(value) or (type(value) is Choice and not value.boolean))
        if type(key) is Slot and type(whole) is Rows and not whole.terms:
            choice = args[1]
            if type(choice) is Choice and type(choice.sites) is int and np.ndim(whole.base) == 1:
                return self._chosen_row(model.args[0], choice)
        key = _arguments(model.f, args)[1]
        return self._indexed(whole, key if type(key) is tuple else (key,))

    def _chosen_row(self, whole: Model[Any], choice: Choice) -> Rows:
        """The quick way to `rows[choice]`, which differs from one like it only in its site."""
        key = whole, "width", choice.width
        if key not in self._entries:
            self._entries[key] = indexed(self.values[whole], (choice,))
        base, ((_, stride),), width, vector = self._entries[key]
        return Rows(base, ((choice.sites, stride),), width, vector)

    def _indexed(self, whole: Any, key: tuple[Any, ...]) -> Any:
        if type(whole) is Blend:
            return whole._replace(weights=indexed(whole.weights, key))
        if type(whole) is Choice:
            need(not any(type(k) is Choice for k in key))
            return _rearranged(whole, lambda sites: sites[key])
        return _once_known(lambda vector: indexed(self.shelf.rows(whole, vector), key), [whole])


class _Draw(NamedTuple):
    """A Chain's result, which becomes a site only together with the other results."""

    source: Rows | Blend
    shape: tuple[int, ...]


class _Mapped(NamedTuple):
    """For each value of a choice, the place of a function's value in its domain."""

    choice: Choice
    codes: Sequence[int]


def _once_known(make: Any, parts: list[Any]) -> Any:
    """`make(vector)` if one of the parts tells whether they are vectors, and else `make`."""
    for part in parts:
        if type(part) is Rows:
            return make(part.vector)
    need(all(map(is_numbers, parts)))
    return make


def _arguments(f: Call, args: list[Any]) -> Any:
    return Call(make_tuple, f.template, {})(*args)


def _rearranged(value: Any, f: Any) -> Choice | Rows:
    if type(value) is Choice:
        sites = f(np.asarray(value.sites))
        return value._replace(sites=sites if np.ndim(sites) else int(sites))
    if type(value) is Rows and not value.vector:
        return value.each(f)
    raise NoMatch
