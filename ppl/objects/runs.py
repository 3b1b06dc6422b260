"""Runs a whole problem from its start, as plain Python, and lists the draws that it makes."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from ppl.model.chain import Chain, Scoped
from ppl.model.compose import Apply, gather
from ppl.model.conditions import Equals
from ppl.model.core import Constant, Model, Wrapper, as_model
from ppl.model.distribution import Distribution
from ppl.model.evidence import Evidence, Fact
from ppl.model.program import is_program
from ppl.model.universe import Scope, scope
from ppl.model.values import SCALARS, plain, unshared
from ppl.objects.binds import result_for
from ppl.objects.drafts import SEEN, Draft, Drafts, Notes
from ppl.objects.hooks import hooks
from ppl.objects.laws import NEVER, Law, law_of
from ppl.objects.nodes import Node, weigh
from ppl.objects.setup import Setup
from ppl.objects.update import Update

MAX_DRAWS, MAX_DEPTH = 2_000, 100  # in one run
PLACES = 32  # draws of one line that are tuned apart


class Void(Exception):
    """The run has weight zero, or meets something that only nodes can handle."""


class Site(NamedTuple):
    """A draw. `place` is what it is tuned by."""

    value: Any
    law: Any
    lp: float
    place: Hashable


class _Reading:
    """Works out values in a fixed order. A subclass says what draws and Chains give."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.known, self.depth = setup, dict[Any, Any](setup.forced), 0

    def read(self) -> None:
        """Visit the evidence, then the reported models."""
        self.facts(self.setup.evidence)
        for model in self.setup.report:
            self.value(model)

    def facts(self, facts: Any) -> None:
        """Observed distributions take their data first, so that nothing draws them."""
        known, seen = self.known, set()
        for fact in facts:
            model, data = fact.model, fact.payload
            is_datum = type(data) is Equals and data.missing is None
            if is_datum and isinstance(model, Distribution) and model not in known:
                known[model] = data.value
                seen.add(fact)
        for fact in facts:
            if fact in seen:
                self.observed(fact.model, [self.value(arg) for arg in fact.model.args], fact)
            else:
                self.weighed(fact, self.value(fact.model))

    def value(self, model: Any) -> Any:
        """A model's value in this run."""
        known, waiting = self.known, []
        if (depth := self.depth) > MAX_DEPTH:
            raise Void
        self.depth += 1
        while model not in known:
            if type(model) is Constant:
                value = model.value
                break
            waiting.append(model)
            if any(hooks(model)) or len(waiting) > 4 * MAX_DRAWS:
                raise Void
            if isinstance(model, Scoped):
                self.facts(model.evidence)
                model = model.args[0]
                continue
            values = [self.value(arg) for arg in model.args]
            if isinstance(model, Chain):
                model = self.result(model, values)
                continue
            if isinstance(model, Distribution):
                value = self.drawn(model, values)
            elif isinstance(model, Apply):
                value = plain(model.f(*map(unshared, values)))
            else:
                value = model.value
            break
        else:
            value = known[model]
        for model in waiting:
            known[model] = value
        self.depth = depth
        return value

    def drawn(self, model: Any, values: list[Any]) -> Any:
        raise NotImplementedError

    def result(self, chain: Any, values: list[Any]) -> Model[Any]:
        raise NotImplementedError

    def observed(self, model: Any, values: list[Any], fact: Fact) -> None:
        pass

    def weighed(self, fact: Fact, value: Any) -> None:
        pass


class Walk(_Reading):
    """The nodes that make the draws, in order: the world's own, or those that `sites` lead to."""

    def __init__(self, update: Update, sites: list[Site] | None = None) -> None:
        super().__init__(update.world.catalog.setup)
        self.update, self.sites = update, sites
        self.rands: dict[Node, Any] = {}

    def drawn(self, model: Any, values: list[Any]) -> Any:
        node = self.update.world.node_of(model)
        if self.sites is None:
            if not node.active or node.pin:
                raise Void
            rand = node.rand
        else:
            rand, law, *_ = self.sites[len(self.rands)]
            if type(law.model) is not type(model):
                raise Void
        self.rands[node] = rand
        return rand

    def result(self, chain: Any, values: list[Any]) -> Model[Any]:
        if chain.results is not None:
            return chain.expand(*values)  # type: ignore[no-any-return]
        if not (node := self.update.world.node_of(chain)).is_bind:
            raise Void
        return result_for(node, values, self.update)[1]


class Run(_Reading):
    """`choose` gives each draw's value from its address and its law. Programs make no Chains."""

    def __init__(self, setup: Setup, drafts: Drafts, choose: Callable[[Any, Law], Any]) -> None:
        super().__init__(setup)
        self.drafts, self.choose = drafts, choose
        self.sites: dict[Hashable, Site] = {}
        self.log_weight = 0.0
        self.call = self.line = 0  # the call that is running, and the place in its code
        self.counts: dict[tuple[int, int], int] = {}

    def _address(self) -> tuple[int, int, int]:
        call, line = key = self.call, self.line
        count = self.counts[key] = self.counts.get(key, 0) + 1
        return call, line, count

    def _add(self, lp: float) -> None:
        if not lp > NEVER:
            raise Void
        self.log_weight += lp

    def _draw(self, law: Law) -> Any:
        if not law.proper or len(self.sites) > MAX_DRAWS:
            raise Void
        value = self.choose(address := self._address(), law)
        self._add(lp := law.log_density(value))
        self.sites[address] = Site(value, law, lp, (address[1], min(address[2], PLACES)))
        return value

    def drawn(self, model: Any, values: list[Any]) -> Any:
        return self._draw(law_of(model, tuple(values)))

    def observed(self, model: Any, values: list[Any], fact: Fact) -> None:
        self._add(law_of(model, tuple(values)).log_density(fact.payload.value))

    def weighed(self, fact: Fact, value: Any) -> None:
        self._add(weigh((fact,), value))

    def result(self, chain: Any, values: list[Any]) -> Model[Any]:
        if not is_program(chain):
            return chain.expand(*values)  # type: ignore[no-any-return]
        start, outer, notes = chain.f.start, (self.call, self.line), Notes()
        steps = self.drafts.copy_of(start.func)(*start.args, **start.keywords)
        self.call = hash(self._address())
        token = scope.set(Scope(chain.home, 0, None, notes))
        try:
            returned = self._program(steps, notes)
        finally:
            scope.reset(token)
        self.call, self.line = outer
        if type(returned) in SCALARS:
            return Constant(returned)
        return as_model(gather(returned))

    def _program(self, steps: Any, notes: Notes) -> Any:
        known, frame, send, sent = self.known, steps.gi_frame, steps.send, None
        while True:
            try:
                step = send(sent)
                while step is SEEN or type(step) is Evidence:
                    step = send(None)
            except StopIteration as end:
                self.line = -1
                self._take(notes)
                return end.value
            self.line = frame.f_lasti
            if notes:
                self._take(notes)
            if type(step) is Draft and "model" not in step.__dict__:
                if step not in known:
                    rand = self._draw(step.law)
                    known[step] = step.outcomes[rand] if step.outcomes else rand
                sent = known[step]
            else:
                is_model = isinstance(step, Model | Wrapper)
                sent = unshared(self.value(as_model(step if is_model else gather(step))))

    def _take(self, notes: Notes) -> None:
        facts = []
        for note in notes:
            if type(note) is not tuple:
                facts.append(note.fact)
            elif note[0] in self.known:
                raise Void
            else:
                self.known[note[0]] = note[1]
                self._add(note[0].law.log_density(note[1]))
        notes.clear()
        if facts:
            self.facts(facts)
