"""The graph of everything that some models use, with their domains, tables and expansions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.model.chain import Chain, If, Scoped, Switch
from ppl.model.compose import Apply
from ppl.model.core import Constant, Model
from ppl.model.discrete import Flip
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.operators import Op
from ppl.model.program import is_program
from ppl.model.universe import serials
from ppl.model.values import SCALARS, value_key
from ppl.structure import finite, replay
from ppl.structure.callables import code_of, failure
from ppl.structure.classes import ANY, DENSITY, PROPOSALS, has_own_values, overrides
from ppl.structure.functions import Functions, spread
from ppl.structure.tables import BOOLEANS, Domain, Table, Tables
from ppl.structure.tracing import Fork, is_container

MAX_TABLE = 65_536  # combinations on which one function is called
MAX_CONTAINER = 4_096  # combinations of a list or tuple of models
MAX_CALLS = 300_000  # calls for all tables together, after which only small ones are made
SMALL_TABLE = 256
MAX_RESULTS = 8_192  # combinations for which one Chain is expanded
MAX_DEPTH = 200  # Chains made inside Chains, below one Chain
MAX_NESTED = 30_000  # expansions below one Chain

Visit = Generator[Model[Any], None, Domain | None]


class _Nest:
    """The expansion of one Chain, with all the Chains that its results bring."""

    def __init__(self, chain: Chain[Any], height: int, mark: int) -> None:
        self.chain, self.height, self.mark = chain, height, mark
        self.began, self.depth, self.calls = next(serials), 0, 0
        self.width = 1  # the Chains at this depth, if all are like those on the way to it


class _Endless(Exception):
    """A nest has grown past its limits."""


class Graph:
    """What `explore` has reached. A model has at most one of a table, results and a stand-in.

    `domains` gives each model's possible values, or None where they are not finite, and lists the
    models after all that they use. A domain may hold values that correlation rules out.
    `tables` has each Apply that was called on all combinations of its arguments.
    `results` has for each Chain with finite arguments its results, in C order; an entry is an
    exception where the function raised.
    `stand_ins` maps an Apply or a Chain to a model that has its value and calls no user's function.
    `opaque` says why a model can run only on the objects, and `hidden` holds those Chains whose
    results are not all known. `faults` holds errors to raise if their model matters.
    """

    def __init__(self, forced: dict[Model[Any], Any], tracing: bool = True) -> None:
        self.forced, self.tracing = forced, tracing
        self.domains: dict[Model[Any], Domain | None] = {}
        self.tables: dict[Model[Any], Table] = {}
        self.results: dict[Model[Any], list[Model[Any] | Exception]] = {}
        self.stand_ins: dict[Model[Any], Model[Any]] = {}
        self.opaque: dict[Model[Any], str] = {}
        self.hidden: dict[Model[Any], None] = {}
        self.faults: dict[Model[Any], ModelError] = {}
        self.shared = Tables()
        self._uses: dict[Model[Any], tuple[Model[Any], ...]] = dict.fromkeys(forced, ())
        self._nests: list[_Nest] = []
        self._height = 0
        self._endless: set[Hashable] = set()

    def uses(self, model: Model[Any]) -> tuple[Model[Any], ...]:
        """A model's arguments, results and stand-in. An intervention cuts them all."""
        return self._uses.get(model, model.args)

    def order(self, roots: Iterable[Model[Any]]) -> list[Model[Any]]:
        """The explored `roots` and all that they may use, each after what it uses."""
        ordered: dict[Model[Any], None] = {}
        for root in roots:
            stack = [(root, iter(self.uses(root)))] if root not in ordered else []
            while stack:
                for child in stack[-1][1]:
                    if child not in ordered:
                        stack.append((child, iter(self.uses(child))))
                        break
                else:
                    ordered[stack.pop()[0]] = None
        return list(ordered)

    def source(self, model: Model[Any]) -> Model[Any]:
        """A traced Apply's stand-in, whose shape may be known. Any other model itself."""
        while isinstance(model, Apply) and model in self.stand_ins:
            model = self.stand_ins[model]
        return model

    def result(self, chain: Chain[Any], values: Sequence[Any]) -> Model[Any]:
        """The result that `explore` found for these values. `LookupError` if it found none."""
        if isinstance(chain, Switch):
            return chain.expand(*values)
        results, at = self.results[chain], 0
        for arg, value in zip(chain.args, values, strict=True):
            domain = self.domains[arg] or ()
            at = at * len(domain) + self.shared.codes(domain)[value_key(value)]
        if isinstance(found := results[at], Exception):
            raise found
        return found

    def applied(self, f: Callable[..., Any], *models: Model[Any]) -> Model[Any]:
        """An explored `Apply` of `f`, such as a constraint's function or a predicate."""
        model: Model[Any] = Apply(*models, f)
        model.name = f"the evidence on {models[0].label}"
        self.explore([model])
        if model in self.faults:
            raise self.faults[model]
        return model

    def table(self, f: Callable[..., Any], domains: list[Domain], owner: Model[Any]) -> Table:
        """The shared table of any function over domains. An impure one raises."""
        table = self.shared.find(f, domains) or self._new_table(f, domains, owner)
        if self.faults and owner in self.faults:
            raise self.faults[owner]
        return table

    def confirms(self, model: Model[Any], values: Sequence[Any]) -> bool:
        """Whether a traced model's stand-in agrees with its function on these argument values."""
        return self.functions.confirms(model, values)

    def check_evidence(self, facts: Iterable[Fact]) -> None:
        """Raise an error for a constraint or a predicate that is no function of its argument."""
        self.functions.check_evidence(facts)

    # The walk

    def explore(self, roots: Iterable[Model[Any]]) -> None:
        """Analyse `roots` and all that they may use."""
        domains = self.domains
        with np.errstate(all="ignore"):
            for root in roots:
                if root not in domains and not self._settle(root):
                    self._walk(root)

    def _walk(self, root: Model[Any]) -> None:
        domains = self.domains
        stack = {root: self._visit(root)}
        while stack:
            model, visit = next(reversed(stack.items()))
            self._height = len(stack)
            try:
                child = next(visit)
                if child in stack:
                    raise _Endless
                if child not in domains and not self._settle(child):
                    stack[child] = self._visit(child)
            except StopIteration as end:
                domains[model] = end.value
                stack.popitem()
            except _Endless:
                self._abandon(stack)

    def _settle(self, model: Model[Any], depth: int = 4) -> bool:
        """The quick way for the commonest models, when what is unexplored below is shallow."""
        kind: type = type(model)
        domains = self.domains
        if kind is Constant:
            domains[model] = self._only(self.forced.get(model, model.value))  # type: ignore[attr-defined]
            return True
        if model in self.forced:
            return False
        for arg in model.args:
            if arg not in domains and not (depth and self._settle(arg, depth - 1)):
                return False
        if kind is Flip and model.shape == ():
            domains[model] = BOOLEANS
            return True
        if overrides(kind, ANY):
            return False
        if isinstance(model, Apply):
            given = [domains[arg] for arg in model.args]
            if isinstance(model, Op) and None in given:
                domains[model] = finite.of_operation(self, model)
            elif table := self.shared.find(model.f, given):  # type: ignore[arg-type]
                self.tables[model], domains[model] = table, table.domain
        elif model.kind == "real" and isinstance(model, Distribution):
            domains[model] = None
        return model in domains

    def _abandon(self, stack: dict[Model[Any], Visit]) -> None:
        """Give up the innermost nest, and forget what only it had reached."""
        nest = self._nests.pop()
        while len(stack) >= nest.height:
            stack.popitem()
        while len(self.domains) > nest.mark:
            model, _ = self.domains.popitem()
            for found in (self.tables, self.results, self.stand_ins, self.opaque, self.hidden):
                found.pop(model, None)
        if nest.depth > MAX_DEPTH:
            self._endless.add(code_of(nest.chain.f))
        self.domains[nest.chain] = self._hide(nest.chain, _RECURSES)

    def _visit(self, model: Model[Any]) -> Visit:
        if model in self.forced:
            return self._only(self.forced[model])
        for arg in model.args:
            if arg not in self.domains:
                yield arg
        cls: type = type(model)
        if has_own_values(cls) or not isinstance(model, _KNOWN):
            reason = "is of a class that defines its own values"
            if isinstance(model, Chain) or overrides(cls, ("active_args",)):
                return self._hide(model, reason)
            self.opaque[model] = reason
            return None
        if overrides(cls, PROPOSALS):
            self.opaque[model] = "has its own proposal scheme"
        if isinstance(model, Distribution):
            if overrides(cls, DENSITY):
                self.functions.check_density(model)
            return finite.entries(self, model) if finite.is_scalar(self, model) else None
        if isinstance(model, Chain):
            return (yield from self._chain(model))
        if isinstance(model, Apply):
            return (yield from self._apply(model))
        if isinstance(model, Scoped):
            return self.domains[model.args[0]]
        return self._only(model.value)

    def _only(self, value: Any) -> Domain:
        return self.shared.single(value) if type(value) in SCALARS else (value,)

    def _combinations(self, model: Model[Any]) -> float:
        sizes = [len(self.domains[arg] or ()) for arg in model.args]
        return math.prod(map(float, sizes)) if all(sizes) else math.inf

    # Functions

    def _apply(self, model: Apply[Any]) -> Visit:
        cells = self._combinations(model)
        limit = MAX_CONTAINER if is_container(model) else MAX_TABLE
        if self.shared.calls > MAX_CALLS:
            limit = SMALL_TABLE
        if cells == 1 or cells * max(1, math.prod(model.shape or ()) / 64) <= limit:
            domains = [self.domains[arg] or () for arg in model.args]
            table = self.shared.find(model.f, domains) or self._new_table(model.f, domains, model)
            self.tables[model] = table
            return table.domain
        if isinstance(model, Op):
            return finite.of_operation(self, model)
        if is_container(model):
            return None
        return (yield from self._traced(model))

    def _new_table(self, f: Callable[..., Any], domains: list[Domain], owner: Model[Any]) -> Table:
        self.functions.check(owner, f, f, spread(domains))
        return self.shared.make(f, domains)

    @cached_property
    def functions(self) -> Functions:
        """What tries users' functions, and traces them."""
        return Functions(self)

    @cached_property
    def examples(self) -> replay.Examples:
        """A few draws from the prior, to try functions on."""
        return replay.Examples(self)

    def _traced(self, model: Apply[Any] | Chain[Any]) -> Visit:
        found = self.functions.trace(model)
        if not isinstance(found, str):
            return (yield from self._stand_in(model, found))
        reason = f"has a function that cannot be traced ({found[:120]})"
        if isinstance(model, Chain):
            return self._hide(model, reason)
        self.opaque[model] = reason
        return None

    def _stand_in(self, model: Model[Any], stand_in: Model[Any]) -> Visit:
        yield stand_in
        self.stand_ins[model] = stand_in
        self._uses[model] = (*model.args, stand_in)
        return self.domains[stand_in]

    # Chains

    def _chain(self, chain: Chain[Any]) -> Visit:
        cells = self._combinations(chain)
        if isinstance(chain, Switch):
            if cells <= max(MAX_TABLE, 2 * len(chain.results)):
                return (yield from self._expanded(chain))
            if isinstance(chain, If) and finite.is_single(self, chain.args[0]):
                test = chain.args[0] != 0
                test.shape = ()
                return (yield from self._stand_in(chain, Fork(test, *chain.results)))
            yield from chain.results
            self._uses[chain] = chain.links()
            self.opaque[chain] = "picks by a value that is not finite"
            return None
        if is_program(chain) and (flat := self.functions.unrolled(chain)) is not None:
            return (yield from self._stand_in(chain, flat))
        if self.faults and chain in self.faults:
            return self._hide(chain, _RECURSES)
        nested = bool(self._nests) and chain.serial > self._nests[-1].began
        if not nested:
            if code_of(chain.f) in self._endless:
                return self._hide(chain, _RECURSES)
            self._nests.append(_Nest(chain, self._height, len(self.domains)))
        nest = self._nests[-1]
        nest.depth += 1
        nest.calls += nested * int(cells if cells <= MAX_RESULTS else 1)
        if nest.depth > MAX_DEPTH or nest.calls > MAX_NESTED:
            raise _Endless
        domain = yield from (self._expanded if cells <= MAX_RESULTS else self._traced)(chain)
        nest.depth -= 1
        if not nested:
            self._nests.pop()
        return domain

    def _expanded(self, chain: Chain[Any]) -> Visit:
        results: list[Model[Any] | Exception] = []
        given = [self.domains[arg] or () for arg in chain.args]
        for values in itertools.product(*given):
            try:
                results.append(chain.expand(*values))
            except Exception as error:
                results.append(failure(chain, values, error))
        if not isinstance(chain, Switch):
            self.functions.check(chain, chain.f, chain.expand, spread(given))
        models = dict.fromkeys(result for result in results if isinstance(result, Model))
        nest = None if isinstance(chain, Switch) else self._nests[-1]
        fan = max(1, sum(_continues(model, nest.began) for model in models)) if nest else 1
        if nest:
            nest.width *= fan
            if nest.width > MAX_NESTED:
                raise _Endless
        for model in models:
            if model not in self.domains:
                yield model
        if nest:
            nest.width //= fan
        self.results[chain] = results
        self._uses[chain] = (*chain.args, *models)
        domains = {id(domain := self.domains[model]): domain for model in models}
        if id(None) in domains:
            return None
        if len(domains) == 1:
            return domain
        return self.shared.domain(itertools.chain(*filter(None, domains.values()))) or (None,)

    def _hide(self, model: Model[Any], reason: str) -> Domain | None:
        self.opaque[model], self.hidden[model] = reason, None
        self._uses.pop(model, None)
        return None

    def __getstate__(self) -> dict[str, Any]:
        state = {
            key: value for key, value in vars(self).items() if key not in ("examples", "functions")
        }
        return state | {"_endless": set()}


_KNOWN = (Distribution, Chain, Apply, Scoped, Constant)
_RECURSES = "recurses without a known bound, or has too many branches"


def _continues(result: Model[Any], began: int) -> bool:
    """Whether a result is itself a new Chain with a function, as in a program."""
    inner = result.args[0] if isinstance(result, Scoped) else result
    return inner.serial > began and isinstance(inner, Chain) and not isinstance(inner, Switch)
