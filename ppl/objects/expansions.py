"""The results of Chains' functions: a bounded cache, and what is known of the models in them."""

import math
from collections import Counter, OrderedDict
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.errors import LimitExceeded
from ppl.model.chain import Chain, Scoped
from ppl.model.core import Model, NoRandModel
from ppl.model.evidence import CONDITION, Fact
from ppl.model.origin import user_frame
from ppl.model.program import Alias
from ppl.model.universe import Scope, scope
from ppl.model.values import value_key
from ppl.objects.guides import Guide
from ppl.objects.hooks import hooks
from ppl.objects.setup import takes, with_fact
from ppl.objects.watch import note_call

if TYPE_CHECKING:
    from ppl.objects.catalog import Catalog
    from ppl.objects.update import Update

Made = dict[Model[Any], Hashable]

CACHE_SIZE = 5_000  # models in cached results, besides a few for each active model
SHALLOW = 8  # Chains nested deeper than this count as recursion
RECURSION_WORK = 300_000  # models that recursion may make in one move; each call counts as ten


class Mark:
    """What one run knows of a model that a Chain's function made for it. It lives on that model."""

    address: int | None = None
    place: tuple[int, int, int] | None = None
    handed: Fact | None = None
    depth = 0
    facts: tuple[Any, ...] = ()
    guide: Guide | None = None

    def __init__(self, token: object) -> None:
        self.token = token


class Expansions:
    """Calls the functions of Chains, and keeps the latest results.

    A model that a call makes afresh gets an address from its line and its Chain, which the like
    model of another call shares. A memoised model gets none: each line is tried twice to tell.
    """

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.token = object()
        self.cache: OrderedDict[Hashable, tuple[Model[Any], int]] = OrderedDict()
        self.size = self.made = 0  # models in the cache, and made in all
        self._lines: dict[Hashable, int | None] = {}  # a number for each line that makes afresh
        self._private: dict[Hashable, bool] = {}  # whether its models belong to one call alone
        self._numbers: dict[Model[Any], int] = {}
        self._keyed: tuple[Any, Hashable] = None, value_key(None)

    def mark_of(self, model: Model[Any]) -> Mark | None:
        """A model's mark, if this run made it."""
        mark = model.__dict__.get("_mark")
        return mark if mark and mark.token is self.token else None

    def _marked(self, model: Model[Any]) -> Mark:
        mark = model.__dict__.get("_mark")
        if not mark or mark.token is not self.token:
            mark = model.__dict__["_mark"] = Mark(self.token)
        return mark

    def key_of(self, value: Any) -> Hashable:
        """The key of a value, which many Chains may ask for in turn."""
        if value is not self._keyed[0]:
            self._keyed = value, value_key(value)
        return self._keyed[1]

    def result(self, chain: Chain[Any], key: Any, values: list[Any], update: Update) -> Model[Any]:
        """The result of a Chain for these values, whose key is `key`."""
        if found := self.cache.get((chain, key)):
            self.cache.move_to_end((chain, key))
            return found[0]
        mark = self.mark_of(chain)
        depth = mark.depth if mark else 0
        if depth >= SHALLOW and update.recursion > (self.catalog.setup.patience or math.inf):
            raise OverflowError(f"the recursion in {_name(chain)} is too long for its sentence")
        if depth >= SHALLOW and update.recursion > RECURSION_WORK:
            raise LimitExceeded(
                f"The recursion in {_name(chain)} is {depth:,} calls deep and has not ended. "
                "Give it a case that ends it, or write it as a loop that makes models."
            )
        result, made, count = _call(chain, values)
        self.made += count
        note_call(setup := self.catalog.setup, chain, chain.f, chain.expand, values)
        if depth >= SHALLOW:
            update.recursion += 10 + count
        address = mark.address if mark else None
        if made:
            self._address(chain, values, made, address, depth + 1)
        if setup.weighs:
            self._pass_down(chain, values, result, made)
        cost = 1 + count
        for value in values:
            cost += value.size // 32 if type(value) is np.ndarray else 0
        self.cache[chain, key] = result, cost
        self.size += cost
        return result

    def trim(self, active: int) -> None:
        """Forget the results that were used longest ago. An active Chain holds its own."""
        while self.size > CACHE_SIZE + 4 * active:
            self.size -= self.cache.popitem(last=False)[1][1]

    def _address(
        self, chain: Chain[Any], values: list[Any], made: Made, base: int | None, depth: int
    ) -> None:
        lasting = [m for m in made if isinstance(m, Chain) or not isinstance(m, NoRandModel)]
        lines = [made[model] for model in lasting]
        if not all(map(self._lines.__contains__, lines)):
            again = Counter(_call(chain, values)[1].values())
            for line, count in Counter(lines).items():
                self._lines.setdefault(line, len(self._lines) if again[line] >= count else None)
        if base is None:
            base = -self._numbers.setdefault(chain, len(self._numbers) + 2)
        rows: dict[int | None, list[Model[Any]]] = {}
        for model, line in zip(lasting, lines, strict=True):
            rows.setdefault(self._lines[line], []).append(model)
        for number, models in rows.items():
            row = hash((base, number))
            for at, model in enumerate(models):
                if number is not None:
                    mark = self._marked(model)
                    mark.address, mark.place = hash((row, at)), (row, at, len(models))
                    mark.depth = depth
                elif isinstance(model, Chain):
                    self._marked(model).depth = depth

    def _pass_down(
        self, chain: Chain[Any], values: list[Any], result: Model[Any], made: Made
    ) -> None:
        """Attach the result's evidence and the Chain's condition to the models that are its own."""
        catalog = self.catalog
        guide = None if hooks(chain).values else catalog.guide_of(chain)
        if not guide and not isinstance(result, Scoped):
            return
        own = self._own(chain, values, result, made)
        if result in own and takes(result, fact := catalog.setup.handed.get(chain)):
            self._marked(result).handed = fact

        def give(model: Model[Any], guide: Guide) -> bool:
            if model not in own:
                return catalog.suggest(model, guide.payload)
            mark = self._marked(model)
            if mark.guide and (mark.guide.sure or not guide.sure):
                return False
            mark.guide = guide
            return True

        starts = [(result, guide)] if guide else []
        for fact in result.evidence if isinstance(result, Scoped) else ():
            if fact.model in own:
                if not catalog.setup.is_watched(fact):
                    mark = self._marked(fact.model)
                    mark.facts = with_fact(mark.facts, fact)
                if fact.kind == CONDITION:
                    starts.append((fact.model, Guide(fact.payload, True)))
        for model, start in reversed(starts):
            if give(model, start):
                catalog.setup.pass_down(model, start, give, lambda _: False, own.__contains__)

    def _own(
        self, chain: Chain[Any], values: list[Any], result: Model[Any], made: Made
    ) -> set[Model[Any]]:
        """The models of a result that can be active only while it is."""
        reached = _reached(result, set(made))
        if any(made[model] not in self._private for model in reached):
            second, more, _ = _call(chain, values)
            kept = {made[model] for model in reached & _reached(second, {*made, *more})}
            for model in reached:
                self._private.setdefault(made[model], made[model] not in kept)
        return {model for model in reached if self._private[made[model]]}


def _call(chain: Chain[Any], values: list[Any]) -> tuple[Model[Any], Made, int]:
    """A result, the line of each model that was made for it, and the count with replayed ones."""
    made: list[Model[Any]] = []
    token = scope.set(Scope(scope.get().universe, made=made))
    try:
        result = chain.expand(*values)
    finally:
        scope.reset(token)
    # A line is told by what is the same in every process: not its file, nor who started the run.
    driver, function = user_frame(), getattr(chain.f, "__qualname__", None)
    outside = driver.f_code.co_filename, driver.f_lineno
    lines: Made = {
        m: (function, m.origin[1] if m.origin and m.origin != outside else 0, m.__class__.__name__)
        for m in made
        if type(m) is not Alias
    }
    return result, lines, len(made)


def _name(chain: Chain[Any]) -> str:
    program = getattr(chain.f, "start", None)
    return f"the program {program.func.__name__}" if program else chain.label


def _reached(result: Model[Any], among: set[Model[Any]]) -> set[Model[Any]]:
    found, pending = set(), [result]
    while pending:
        if (model := pending.pop()) in among and model not in found:
            found.add(model)
            pending += model.links()
    return found
