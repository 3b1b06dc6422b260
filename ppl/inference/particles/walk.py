"""The forward sampler. It visits a model once, for all the particles that need its value.

A visit is a generator. It yields `(model, rows, want)` to ask for another model, and is sent the
particles that have a value. One that is missing has failed, died or paused. All that a visit does
is stored, so after a pause the walk starts again from the top and repeats nothing.
"""

from collections.abc import Generator, Iterable, Sequence
from typing import Any

import numpy as np

from ppl.errors import LimitExceeded, Restart
from ppl.inference.particles import functions, hints, mixtures, observing, sites, tabled
from ppl.inference.particles.script import NeedsObjects, is_custom, is_observation, is_where
from ppl.inference.particles.site import Site
from ppl.inference.particles.values import (
    NONE,
    Rows,
    Same,
    Some,
    Values,
    distinct,
    groups,
    item,
    join,
    without,
)
from ppl.inference.particles.world import (
    FAILED,
    FAULT,
    RESULT,
    Visit,
    Want,
    World,
)
from ppl.model.chain import Chain, Scoped, Switch
from ppl.model.compose import Apply
from ppl.model.conditions import Condition
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import CONDITION, Fact
from ppl.model.values import value_key
from ppl.structure.callables import failure

MAX_NESTING = 20_000  # Chains, each in the result of the one before, that are expanded in a run
ANYTHING = Want()
Arguments = Generator[tuple[Model[Any], Rows, Want], Some, tuple[Rows, list[Values]]]


def values_of(world: World, model: Model[Any], rows: Rows) -> Some:
    """A model's values, drawn where they are not yet known."""
    with np.errstate(all="ignore"):
        return Walk(world).run(ask(model, rows))


def ask(model: Model[Any], rows: Rows) -> Visit:
    return (yield model, rows, ANYTHING)


class Walk:
    """One pass over a world."""

    def __init__(self, world: World) -> None:
        self.world, self.store, self.script = world, world.store, world.script
        self.graph = world.script.graph
        self.nesting = 0
        self.passing: list[Model[Any]] = []  # large values, which are not worth keeping

    def run(self, first: Visit) -> Some:
        """Drive a visit and all those that it leads to."""
        stack: list[Visit] = [first]
        reply: Any = None
        while stack:
            try:
                model, rows, want = stack[-1].send(reply)
            except StopIteration as end:
                stack.pop()
                reply = end.value
                continue
            rows = self.world.awake(rows)
            reply = self._known(model, rows) if len(rows) else NONE
            if len(reply.rows) < len(rows) or (want.value is not None and len(rows)):
                stack.append(self._visit(model, rows, want, reply))
                reply = None
        return reply  # type: ignore[no-any-return]

    def _known(self, model: Model[Any], rows: Rows) -> Some:
        given = self.world.given
        if given is not None and model not in self.store and model in given:
            values = np.asarray(given[model])
            shared = Same(item(values, 0)) if values.strides[0] == 0 else values
            self.store.put(model, Some(self.store.everyone, shared))
        if model in self.graph.forced:
            return Some(rows, Same(self.graph.forced[model]))
        if model.fixed and isinstance(model, Constant) and model not in self.store:
            frozen = self.graph.domains.get(model)
            return Some(rows, Same(frozen[0] if frozen else model.value))
        return self.store.get(model, rows)

    def _visit(self, model: Model[Any], rows: Rows, want: Want, known: Some) -> Visit:
        world, store = self.world, self.store
        if known is not NONE:
            rows = without(rows, known.rows)
            if want.value is not None:
                known = observing.compare(world, model, known, want)
        if FAULT in store:
            rows = without(rows, store.get((FAILED, model), rows).rows)
        if not len(rows):
            return known
        seen = self.script.observed.get(model) if want.value is None else None
        fresh = yield from self._fresh(model, rows, observing.wanted(seen) if seen else want)
        store.put(model, fresh)
        if model in self.script.wide:
            self.passing.append(model)
        if len(fresh.rows) < len(rows) and FAULT in store:
            store.put((FAILED, model), Some(world.awake(without(rows, fresh.rows)), Same(True)))
        return fresh if known is NONE else join([known, fresh])

    def _fresh(self, model: Model[Any], rows: Rows, want: Want) -> Visit:
        if is_custom(model):
            raise NeedsObjects(f"{model.label} is of a class that defines its own values")
        if isinstance(model, Distribution):
            return self._distribution(model, rows, want)
        if model in self.graph.stand_ins:
            return self._traced(model, rows, want)
        if isinstance(model, Chain):
            return self._chain(model, rows, want)
        if isinstance(model, Scoped):
            return self._scoped(model, rows, want)
        assert isinstance(model, Apply)
        if want.value is not None and is_where(model):
            return mixtures.observe(self.world, model, rows, want, self._apply)
        if want.value is not None and (self.script.parts(model) or self.script.adds_counts(model)):
            return observing.through(self.world, model, rows, want, self._apply)
        return self._apply(model, rows, want)

    # Arguments

    def _arguments(self, args: Iterable[Model[Any]], rows: Rows) -> Arguments:
        found = []
        for arg in args:
            found.append((yield arg, rows, ANYTHING))
        return self.in_common(found, rows)

    def _hinted_arguments(self, model: Model[Any], rows: Rows, hint: Condition | None) -> Arguments:
        cells = hints.feasible(self.script, hint, model) if hint else None
        bounded = hints.interval(self.script, hint, model) if hint and cells is None else None
        found: list[Some] = []
        for at, arg in enumerate(model.args):
            if cells is None:
                want = Want(bounded[1]) if bounded and bounded[0] == at else ANYTHING
                found.append((yield arg, rows, want))
                continue
            ready, parts = self.in_common(found, rows)[0], []
            for group, own in hints.for_argument(self.script, cells, model, found, ready):
                parts.append((yield arg, group, Want(own)))
            parts.append((yield arg, without(rows, ready), ANYTHING))
            found.append(join(parts))
        return self.in_common(found, rows)

    def in_common(self, found: Sequence[Some], rows: Rows) -> tuple[Rows, list[Values]]:
        """The particles that are awake and have all of some values, and those values."""
        whole, rows = len(rows), self.world.awake(rows)
        if len(found) == 1 and len(found[0].rows) == len(rows) == whole:
            return rows, [found[0].values]
        for some in found:
            if len(some.rows) < whole:
                rows = np.intersect1d(rows, some.rows, assume_unique=True)
        return rows, [some.at(rows) for some in found]

    # The kinds of model

    def _distribution(self, model: Distribution[Any], rows: Rows, want: Want) -> Visit:
        world = self.world
        guide = world.guide.get(model) if want.value is None else None
        needed = model.args + (guide.args if guide else ())
        args: list[Values] = [Same(arg.value) for arg in needed if type(arg) is Constant]
        if len(args) < len(needed) or self.graph.forced:
            rows, args = yield from self._arguments(needed, rows)
        if not len(rows):
            return NONE
        if guide:
            return guide.draw(world, rows, args)
        if want.value is None and model in world.pinned:
            want = Want(value=Same(world.pinned[model]))
        if want.value is not None:
            return sites.with_sites(
                world, model, rows, args, lambda site, at: sites.observe(world, site, at, want)
            )
        return sites.with_sites(
            world, model, rows, args, lambda site, at: sites.draw(world, site, at, want.hint)
        )

    def _apply(self, model: Apply[Any], rows: Rows, want: Want) -> Visit:
        rows, args = yield from self._hinted_arguments(model, rows, want.hint)
        if not len(rows):
            return NONE
        some = functions.apply(self.world, model, rows, args)
        return some if want.value is None else observing.compare(self.world, model, some, want)

    def _traced(self, model: Model[Any], rows: Rows, want: Want) -> Visit:
        stand_in = self.graph.stand_ins[model]
        if want is not ANYTHING:  # the function's arguments may be what is solved for
            yield stand_in, rows, want
        rows, args = yield from self._arguments(model.args, rows)
        if len(rows):
            functions.confirm(self.world, model, args, len(rows))
        return (yield from self._as(model, stand_in, rows, ANYTHING, want.value is not None))

    def _as(
        self, model: Model[Any], other: Model[Any], rows: Rows, want: Want, observed: bool = False
    ) -> Visit:
        """Take another model's value, and with it the way that it was observed."""
        some = yield other, rows, want
        if observed or want.value is not None:
            observing.pass_on(self.world, model, other, some.rows)
        return some

    def _chain(self, chain: Chain[Any], rows: Rows, want: Want) -> Visit:
        rows, args = yield from self._hinted_arguments(chain, rows, want.hint)
        if not len(rows):
            return NONE
        if want.hint and hints.is_either(self.script, want.hint, chain):
            want = want._replace(hint=None)
        if (only := self.script.only_result(chain)) is not None:
            return (yield from self._as(chain, only, rows, want))
        if want.value is None and (picked := tabled.of_constants(self.script, chain, args)):
            return Some(rows, picked)
        if (some := self._at_one_site(chain, rows, args, want)) is not None:
            return some
        hidden = not isinstance(chain, Switch) and chain not in self.graph.results
        self.nesting += hidden
        if self.nesting > MAX_NESTING:
            raise LimitExceeded(
                f"{chain.label} recurses more than {MAX_NESTING:,} deep, perhaps without end. "
                "Give the recursion a way to stop."
            )
        parts = []
        for result, members in self._results(chain, rows, args).items():
            if hidden:  # while a particle holds the result, it stays in the cache
                self.store.put((RESULT, result), _unheld(self.world, result, members))
            parts.append((yield from self._as(chain, result, members, want)))
        self.nesting -= hidden
        return join(parts)

    def _at_one_site(
        self, chain: Chain[Any], rows: Rows, args: list[Values], want: Want
    ) -> Some | None:
        """Like results are drawn or observed together. The first of them stands for all."""
        world, is_confined = self.world, want.hint and want.value is None
        if world.size < tabled.LEAST_TABLED or world.script.hidden:
            return None
        if is_confined or world.detours or world.guide or world.pinned or not world.weighs:
            return None
        site: Site | None = tabled.of_chain(self.script, chain, args, len(rows))
        if site is None and want.value is None:
            site = tabled.of_switch(self.script, chain, args, len(rows))
        if site is None:
            return None
        if want.value is not None:
            return sites.observe(world, site, rows, want)
        self.store.put(site.model, some := sites.draw(world, site, rows, None))
        return some

    def _results(self, chain: Chain[Any], rows: Rows, args: list[Values]) -> dict[Model[Any], Rows]:
        """The particles that take each result."""
        found, codes = distinct(args, len(rows))
        results: dict[Model[Any] | Exception, int] = {}
        index = [results.setdefault(self._expand(chain, values), len(results)) for values in found]
        is_new = not isinstance(chain, Switch) and chain not in self.graph.results
        if is_new and (error := self.script.purity.fault(chain, chain.f, chain.expand, found)):
            raise error
        if len(results) < len(found):
            codes = np.take(index, codes)
        members = [rows[at] for at in groups(codes, len(results))] if len(results) > 1 else [rows]
        pairs = list(zip(results, members, strict=True))
        if errors := [Some(at, Same(r)) for r, at in pairs if isinstance(r, Exception)]:
            self.world.fail(join(errors))
        return {result: at for result, at in pairs if not isinstance(result, Exception)}

    def _expand(self, chain: Chain[Any], values: tuple[Any, ...]) -> Model[Any] | Exception:
        problem = self.script.problem
        try:
            if isinstance(chain, Switch):
                return chain.expand(*values)
            if chain in self.graph.results:
                try:
                    return self.graph.result(chain, values)
                except KeyError:  # a value from outside the domain
                    pass
            key = chain.serial, value_key(values)
            if (result := self.world.expansions.get(key)) is not None:
                return result
            was_stale = not problem or problem.stale
            result = self.world.expansions[key] = chain.expand(*values)
        except LimitExceeded:  # every other particle would take as long to reach it
            raise
        except Exception as error:
            return failure(chain, values, error)
        if problem and not was_stale and problem.stale:
            raise Restart
        return result

    def _scoped(self, model: Scoped[Any], rows: Rows, want: Want) -> Visit:
        if self.world.weighs:
            for fact in model.evidence:
                yield from self.fact(fact, rows)
        if len(model.args) > 1 + len(model.evidence):
            if want is not ANYTHING:
                yield model.args[0], rows, want
            rows, _ = yield from self._arguments(model.args[1 + len(model.evidence) :], rows)
            return (
                yield from self._as(model, model.args[0], rows, ANYTHING, want.value is not None)
            )
        return (yield from self._as(model, model.args[0], rows, want))

    # Evidence

    def fact(self, fact: Fact, rows: Rows) -> Visit:
        """Weigh particles by a piece of evidence, once, and pause them."""
        world = self.world
        rows = world.awake(rows)
        if fact in self.store:
            rows = without(rows, self.store.get(fact, rows).rows)
        if fact.kind == CONDITION:
            world.tested.append((fact, rows))
        test = self.script.test(fact)
        if is_observation(fact):
            some = yield fact.model, rows, observing.wanted(fact)
            observing.count_densities(world, fact, some.rows)
        else:
            hint = fact.payload if fact.kind == CONDITION else None
            if hint and test is not None:
                hint = hints.implied(self.script, test, fact.model) or hint
            some = yield fact.model, rows, Want(hint)
            some = some.among(world.awake(some.rows))
            verdicts = (yield test, some.rows, ANYTHING) if test is not None else None
            observing.weigh(world, fact, some, verdicts)
        rows = world.awake(rows)
        self.store.put(fact, Some(rows, Same(True)))
        world.pause(rows)
        return NONE


def _unheld(world: World, result: Model[Any], rows: Rows) -> Some:
    return Some(without(rows, world.store.get((RESULT, result), rows).rows), Same(True))
