"""Tries the users' functions in a graph: whether they are pure, and whether they can be traced."""

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.errors import BadValue, Unsupported
from ppl.model.chain import Chain, Switch
from ppl.model.compose import Apply
from ppl.model.conditions import Condition, Predicate
from ppl.model.core import Model
from ppl.model.discrete import Flip, Select
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.program import Continuation, is_program
from ppl.structure import finite, replay, unrolling
from ppl.structure.callables import agree, code_of, impurity
from ppl.structure.tables import Domain
from ppl.structure.tracing import Tracer

if TYPE_CHECKING:
    from ppl.structure.graph import Graph

TRIED = 8  # combinations on which a function is watched for random numbers of its own
UNLIKELY = 4  # worlds in which rare outcomes are common, to check a trace on
WIDELY_TRIED = 4  # of the functions that share their code are checked on those
MAX_FAILURES = 8  # of the functions that share their code, after which none is traced thoroughly

_MISMATCH = "its trace did not match it"


def spread(domains: list[Domain]) -> Iterator[Sequence[Any]]:
    """The last combination of some domains, and then the first few."""
    yield [domain[-1] for domain in domains]
    yield from itertools.islice(itertools.product(*domains), TRIED)


def _is_choice(model: Model[Any]) -> bool:
    return type(model) in (Flip, Select)


def _works_by_entry(model: Distribution[Any], worlds: list[list[Any]]) -> bool:
    """Whether one call on several draws and their parameters gives what a call on each does."""
    try:
        rows = [[a.flat[0].item() for a in np.broadcast_arrays(*world)] for world in worlds]
        apart = [float(model.log_density(*row)) for row in rows]
    except Exception:  # it needs arrays, or the engines will raise this
        return True
    if len(set(apart)) < 2:
        return True  # a flat density may be a plain number
    try:
        return agree(apart, model.log_density(*map(np.array, zip(*rows, strict=True))))
    except TypeError, ValueError:
        return False


class Functions:
    """What is known of a graph's functions. It is shared by those that share their code."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.pure: dict[Hashable, Any] = {}  # one of the functions that have passed, by key
        self._hard: set[Hashable] = set()  # only a thorough trace has worked
        self._by_entry: dict[type, bool] = {}
        self._traced: Counter[Hashable] = Counter()
        self._failures: dict[Hashable, int] = {}

    def check(
        self, owner: Model[Any], f: Any, call: Callable[..., Any], cases: Iterable[Sequence[Any]]
    ) -> None:
        """Try a function on some values, and file a fault if it is impure."""
        key, f = (f.place(), f.function) if isinstance(f, Continuation) else (code_of(f), f)
        if key in self.pure or (getattr(f, "__module__", "") or "").startswith("ppl."):
            return
        if fault := impurity(owner, f, call, cases := list(cases)):
            self._graph.faults[owner] = fault
        elif cases:
            self.pure[key] = f

    def check_evidence(self, facts: Iterable[Fact]) -> None:
        """Raise an error for a constraint or a predicate that is no function of its argument."""
        graph, tried = self._graph, set()
        for fact in facts:
            model, payload = fact.model, fact.payload
            f = payload.f if isinstance(payload, Predicate) else payload
            if isinstance(f, Condition) or code_of(f) in tried:
                continue
            tried.add(code_of(f))
            domain = graph.domains[model]
            with np.errstate(all="ignore"):
                self.check(model, f, f, spread([domain]) if domain else graph.examples.of([model]))
            if model in graph.faults:
                raise graph.faults[model]

    def check_density(self, model: Distribution[Any]) -> None:
        """Keep to the object engine a user's density that is right only for one draw at a time."""
        graph, cls = self._graph, type(model)
        if model.event_ndim or any(rule.ndim for _, rule in model.parameters):
            return
        if cls not in self._by_entry:
            self._by_entry[cls] = _works_by_entry(model, graph.examples.of([model, *model.args]))
        if self._by_entry[cls]:
            return
        graph.opaque[model] = "has a `log_density` that does not work entry by entry on arrays"
        if model.shape:
            graph.faults[model] = BadValue(
                f"{model.label} {graph.opaque[model]}. Return one number for each entry: do not "
                "sum them, and write `np.where` for `if`."
            )

    def trace(self, model: Apply[Any] | Chain[Any]) -> Model[Any] | str:
        """A stand-in for a model, or in words why it has none."""
        examples = self._graph.examples.of(model.args)
        self.check(model, model.f, model.expand if isinstance(model, Chain) else model.f, examples)
        code = code_of(model.f)
        self._traced[code] += 1
        if self._traced[code] <= WIDELY_TRIED and any(map(_is_choice, self._graph.domains)):
            examples = examples + self._unlikely.of(model.args)
        return self.tried(model, examples)

    @cached_property
    def _unlikely(self) -> replay.Examples:
        """Worlds with rare outcomes in them. An exact answer has no later check of a trace."""
        return replay.Examples(self._graph, UNLIKELY, draw=replay.even_draw)

    def tried(self, model: Apply[Any] | Chain[Any], examples: list[list[Any]]) -> Model[Any] | str:
        """As `trace`, but checked on these values of the arguments, and not for purity."""
        if not self._graph.tracing:
            return _MISMATCH
        code = code_of(model.f)
        first = code in self._hard
        found = self._attempt(model, examples, thorough=first)
        if not isinstance(found, str) or self._failures.get(code, 0) >= MAX_FAILURES:
            return found
        if isinstance(again := self._attempt(model, examples, thorough=not first), str):
            self._failures[code] = self._failures.get(code, 0) + 1
        elif not first:
            self._hard.add(code)
        return again

    def unrolled(self, program: Any) -> Model[Any] | None:
        """A stand-in for a long program, if it has one. It is checked as it is made."""
        code = code_of(program.f.function)
        if not self._graph.tracing or self._failures.get(code, 0) >= MAX_FAILURES:
            return None
        if (found := unrolling.unrolled(program, self._graph)) is None:
            self._failures[code] = self._failures.get(code, 0) + 1
        return found

    def confirms(self, model: Model[Any], values: Sequence[Any]) -> bool:
        """Whether a traced model's stand-in agrees with its function on these argument values."""
        if not isinstance(model, Apply | Chain) or isinstance(model, Switch) or is_program(model):
            return True
        try:
            with np.errstate(all="ignore"):
                return replay.matches(self._graph, model, self._graph.stand_ins[model], values)
        except Exception:  # the function raised, and the object engine will say so
            return False

    def _attempt(
        self, model: Apply[Any] | Chain[Any], examples: list[list[Any]], thorough: bool
    ) -> Model[Any] | str:
        graph = self._graph
        try:
            stand_in = Tracer(partial(finite.known, graph), graph.source, thorough).trace(model)
        except Unsupported as error:
            return str(error)
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return stand_in if all(self._agrees(model, stand_in, v) for v in examples) else _MISMATCH

    def _agrees(self, model: Model[Any], stand_in: Model[Any], values: list[Any]) -> bool:
        try:
            return replay.matches(self._graph, model, stand_in, values)
        except Exception:  # the evidence may rule these values out
            return True
