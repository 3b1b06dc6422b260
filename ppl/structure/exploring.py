"""The walk that fills a `Graph`: it tabulates, expands or traces each function that it meets."""

import itertools
import math
from collections.abc import Generator, Hashable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.model.chain import Chain, If, Scoped, Switch
from ppl.model.compose import Apply
from ppl.model.core import Constant, Model
from ppl.model.discrete import Flip
from ppl.model.distribution import Distribution
from ppl.model.operators import Op
from ppl.model.program import is_program
from ppl.model.universe import serials
from ppl.model.values import SCALARS
from ppl.structure import finite
from ppl.structure.callables import code_of, failure
from ppl.structure.classes import ANY, DENSITY, PROPOSALS, has_own_values, overrides
from ppl.structure.functions import spread
from ppl.structure.recurring import Recurring
from ppl.structure.tables import BOOLEANS, Domain
from ppl.structure.tracing import Fork, is_container

if TYPE_CHECKING:
    from ppl.structure.graph import Graph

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


class Explorer:
    """Visits each model after all that it uses, with no recursion."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.domains, self.shared = graph, graph.domains, graph.shared
        self._nests: list[_Nest] = []
        self._height = 0
        self._endless: set[Hashable] = set()
        self._recurring = Recurring(graph.shared)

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
            domains[model] = self._only(self.graph.forced.get(model, model.value))  # type: ignore[attr-defined]
            return True
        if model in self.graph.forced:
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
                domains[model] = finite.of_operation(self.graph, model)
            elif table := self.shared.find(model.f, given):  # type: ignore[arg-type]
                self.graph.tables[model], domains[model] = table, table.domain
        elif model.kind == "real" and isinstance(model, Distribution):
            domains[model] = None
        return model in domains

    def _abandon(self, stack: dict[Model[Any], Visit]) -> None:
        """Give up the innermost nest, and forget what only it had reached."""
        nest = self._nests.pop()
        while len(stack) >= nest.height:
            stack.popitem()
        graph = self.graph
        while len(self.domains) > nest.mark:
            model, _ = self.domains.popitem()
            for found in (graph.tables, graph.results, graph.stand_ins, graph.opaque, graph.hidden):
                found.pop(model, None)
        if nest.depth > MAX_DEPTH:
            self._endless.add(code_of(nest.chain.f))
        self.domains[nest.chain] = self._hide(nest.chain, _RECURSES)

    def _visit(self, model: Model[Any]) -> Visit:
        if model in self.graph.forced:
            return self._only(self.graph.forced[model])
        for arg in model.args:
            if arg not in self.domains:
                yield arg
        cls: type = type(model)
        if has_own_values(cls) or not isinstance(model, _KNOWN):
            reason = "is of a class that defines its own values"
            if isinstance(model, Chain) or overrides(cls, ("active_args",)):
                return self._hide(model, reason)
            self.graph.opaque[model] = reason
            return None
        if overrides(cls, PROPOSALS):
            self.graph.opaque[model] = "has its own proposal scheme"
        if isinstance(model, Distribution):
            if overrides(cls, DENSITY):
                self.graph.functions.check_density(model)
            return (
                finite.entries(self.graph, model) if finite.is_scalar(self.graph, model) else None
            )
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
            table = self.shared.find(model.f, domains) or self.graph.new_table(
                model.f, domains, model
            )
            self.graph.tables[model] = table
            return table.domain
        if isinstance(model, Op):
            return finite.of_operation(self.graph, model)
        if is_container(model):
            return None
        return (yield from self._traced(model))

    def _traced(self, model: Apply[Any] | Chain[Any]) -> Visit:
        found = self.graph.functions.trace(model)
        if not isinstance(found, str):
            return (yield from self._stand_in(model, found))
        reason = f"has a function that cannot be traced ({found[:120]})"
        if isinstance(model, Chain):
            return self._hide(model, reason)
        self.graph.opaque[model] = reason
        return None

    def _stand_in(self, model: Model[Any], stand_in: Model[Any]) -> Visit:
        yield stand_in
        self.graph.stand_ins[model] = stand_in
        self.graph.used[model] = (*model.args, stand_in)
        return self.domains[stand_in]

    # Chains

    def _chain(self, chain: Chain[Any]) -> Visit:
        cells = self._combinations(chain)
        if isinstance(chain, Switch):
            if cells <= max(MAX_TABLE, 2 * len(chain.results)):
                return (yield from self._expanded(chain))
            if isinstance(chain, If) and finite.is_single(self.graph, chain.args[0]):
                test = chain.args[0] != 0
                test.shape = ()
                return (yield from self._stand_in(chain, Fork(test, *chain.results)))
            yield from chain.results
            self.graph.used[chain] = chain.links()
            self.graph.opaque[chain] = "picks by a value that is not finite"
            return None
        if is_program(chain) and (flat := self.graph.functions.unrolled(chain)) is not None:
            return (yield from self._stand_in(chain, flat))
        if self.graph.faults and chain in self.graph.faults:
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
        if (
            not isinstance(chain, Switch)
            and (only := self._recurring.result(chain, given)) is not None
        ):
            yield only
            self.graph.results[chain] = [only] * math.prod(map(len, given))
            self.graph.used[chain] = (*chain.args, only)
            return self.domains[only]
        began = next(serials)
        for values in itertools.product(*given):
            try:
                results.append(chain.expand(*values))
            except Exception as error:
                results.append(failure(chain, values, error))
        if not isinstance(chain, Switch):
            self.graph.functions.check(chain, chain.f, chain.expand, spread(given))
            if not self.graph.forced:
                self._recurring.note(chain, given, results, began)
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
        self.graph.results[chain] = results
        self.graph.used[chain] = (*chain.args, *models)
        domains = {id(domain := self.domains[model]): domain for model in models}
        if id(None) in domains:
            return None
        if len(domains) == 1:
            return domain
        return self.shared.domain(itertools.chain(*filter(None, domains.values()))) or (None,)

    def _hide(self, model: Model[Any], reason: str) -> Domain | None:
        self.graph.opaque[model], self.graph.hidden[model] = reason, None
        self.graph.used.pop(model, None)
        return None


_KNOWN = (Distribution, Chain, Apply, Scoped, Constant)
_RECURSES = "recurses without a known bound, or has too many branches"


def _continues(result: Model[Any], began: int) -> bool:
    """Whether a result is itself a new Chain with a function, as in a program."""
    inner = result.args[0] if isinstance(result, Scoped) else result
    return inner.serial > began and isinstance(inner, Chain) and not isinstance(inner, Switch)
