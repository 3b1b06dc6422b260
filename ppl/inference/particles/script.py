"""What can be worked out about a problem before any particle runs."""

import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ppl.compiler.routes import is_call
from ppl.errors import Unsupported
from ppl.model.chain import Chain, Scoped, Switch
from ppl.model.compose import Apply
from ppl.model.conditions import Equals, Predicate
from ppl.model.core import Constant, Model
from ppl.model.distribution import Distribution
from ppl.model.evidence import CONDITION, Fact
from ppl.model.functions import stack
from ppl.model.inverses import rules_of
from ppl.model.operators import Op, Ufunc
from ppl.model.syntax import index
from ppl.structure.classes import has_own_values
from ppl.structure.graph import Graph
from ppl.structure.problem import Problem
from ppl.structure.purity import Purity
from ppl.structure.tracing import is_container

WIDE = 64  # entries, from which an Op's values are computed again and not kept
_KNOWN = (Distribution, Apply, Chain, Scoped, Constant)
# Cells of the widest model, for all the particles that run together. Small arrays stay in the
# processor's cache, but a chunk has a fixed cost, so it takes several particles if it can.
CHUNK_CELLS, LEAST_CHUNK, MAX_CHUNK_CELLS = 2**15, 32, 2**22


class NeedsObjects(Unsupported):
    """A model can run only on the object engine."""


class Script:
    """A problem's evidence in the order that particles meet it, and what they need to know."""

    unmoved = False  # no particle will be moved, so the results of an `If` may share their draws

    def __init__(self, graph: Graph, problem: Problem | None = None) -> None:
        self.graph, self.problem = graph, problem
        self.models = problem.models if problem else list(graph.domains)
        self.memo: dict[Any, Any] = {}  # for the graph's own models only, so that it stays bounded
        self.confirmed: Counter[Any] = Counter()
        self.purity = Purity()  # for the functions that hidden Chains make
        self.atoms: set[Equals] = set()  # observations that only a point mass may meet
        self._diffuse: dict[Model[Any], bool] = {}
        self._tests: dict[Fact, Model[Any]] = {}
        sizes = {m: math.prod(m.shape) for m in self.models if m.shape and not m.fixed}
        wide = (m for m, size in sizes.items() if size >= WIDE and isinstance(m, Op))
        self.wide = set(wide).difference(problem.report if problem else ())
        self.widest = max([1, *sizes.values()])
        least = max(1, min(LEAST_CHUNK, MAX_CHUNK_CELLS // self.widest))
        self.chunk = max(least, CHUNK_CELLS // self.widest) if self.widest >= WIDE else sys.maxsize
        evidence = problem.evidence if problem else ()
        self.observed = {f.model: f for f in evidence if is_observation(f)}
        self._join_entries()
        if self.wide:
            self.wide -= {m for seen in self.observed for m in self._targets(seen)}
        unheld = self.wide.union(m for m in self.observed if sizes and isinstance(m, Distribution))
        self.arrays = {m: size for m, size in sizes.items() if m not in unheld}
        self.cells = len(self.models) + sum(self.arrays.values())
        self.nested = [f for m in self.models if isinstance(m, Scoped) for f in m.evidence]
        self.hidden = [m for m in self.models if m in graph.hidden] if graph.hidden else []
        self.facts = list(evidence) if self._is_in_order(evidence) else self._in_order(evidence)
        for fact in [*evidence, *self.nested] if problem else ():
            if type(fact.payload) is not Equals:
                self._trace_test(fact)
        if problem and self.nested:
            self._hoist(problem.report)

    @classmethod
    def of(cls, problem: Problem) -> Script:
        return cls(problem.graph, problem)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"memo": {}, "confirmed": Counter()}

    # Evidence

    def test(self, fact: Fact) -> Model[Any] | None:
        """A model of what a constraint or a predicate gives, if its function could be traced."""
        return self._tests.get(fact)

    def _trace_test(self, fact: Fact) -> None:
        if self.graph.domains.get(fact.model, ()) is None and fact not in self._tests:
            if fact.kind == CONDITION and type(fact.payload) is not Predicate:
                return
            f = fact.payload.f if fact.kind == CONDITION else fact.payload
            test = self.graph.applied(f, fact.model)
            if test in self.graph.stand_ins:
                self._tests[fact] = test

    def _join_entries(self) -> None:
        """Observations of single entries of a continuous array make one of the whole, with gaps."""
        wholes: dict[Model[Any], Fact] = {}
        for entry, fact in self.observed.items():
            if not (isinstance(entry, Op) and is_call(entry, index)):
                continue
            whole, *key = entry.args
            is_plain = whole.shape and all(isinstance(k, Constant) for k in key)
            if is_plain and whole not in self.observed and self.is_diffuse(whole):
                shape, seen = whole.shape or (), fact.payload
                if whole not in wholes:
                    blank = Equals(np.zeros(shape), np.ones(shape, bool))
                    wholes[whole] = fact._replace(model=whole, payload=blank)
                places = np.arange(math.prod(shape)).reshape(shape)
                at = np.asarray(entry.f(places, *[k.compute_value(None) for k in key]))
                known: Any = ... if seen.missing is None else ~seen.missing
                np.put(wholes[whole].payload.value, at[known], np.asarray(seen.value)[known])
                np.put(wholes[whole].payload.missing, at[known], False)
        self.observed |= wholes

    def _hoist(self, report: Sequence[Model[Any]]) -> None:
        """Nested evidence that every particle meets on its way to the report joins the rest."""
        graph, found = self.graph, dict.fromkeys(self.facts)
        seen = set(graph.order(fact.model for fact in self.facts))
        pending: list[Any] = [*reversed(report)]
        while pending:
            if isinstance(model := pending.pop(), Fact):
                found[model] = None
            elif model not in seen and model not in graph.forced:
                seen.add(model)
                is_branch = isinstance(model, Chain) and len(graph.results.get(model, ())) != 1
                if model in self.hidden or (is_branch and model not in graph.stand_ins):
                    break  # what follows may come after evidence in a branch
                pending += reversed(graph.uses(model))
                for fact in reversed(model.evidence) if isinstance(model, Scoped) else ():
                    is_plain = isinstance(fact.model, Distribution) or not is_observation(fact)
                    if not is_plain:
                        pending.clear()
                        break
                    pending += [fact, fact.model]
        self.facts, self.nested = list(found), [fact for fact in self.nested if fact not in found]

    def _is_in_order(self, evidence: Sequence[Fact]) -> bool:
        """Whether all the evidence is data for distributions that nothing uses."""
        graph, observed = self.graph, self.observed
        if len(observed) != len(evidence) or graph.results or graph.stand_ins or self.hidden:
            return False
        return all(isinstance(model, Distribution) and not model.used for model in observed)

    def _in_order(self, evidence: Sequence[Fact]) -> list[Fact]:
        """The order attached, except that an observation comes before what uses its value."""
        if len(evidence) < 2 or not self.observed:
            return list(evidence)
        claims = {m: fact for fact in self.observed.values() for m in self._targets(fact.model)}
        placed: dict[Fact, None] = {}
        seen: set[Any] = set()
        pending: list[tuple[Any, Iterator[Any]]] = [(None, iter(evidence))]
        while pending:
            for thing in pending[-1][1]:
                if thing not in seen:
                    seen.add(thing)
                    if isinstance(thing, Fact):
                        pending.append((thing, iter([thing.model])))
                    else:
                        claim = (claims[thing],) if thing in claims else ()
                        pending.append((None, iter((*claim, *self.graph.uses(thing)))))
                    break
            else:
                placed[pending.pop()[0]] = None
        return [fact for fact in placed if fact is not None]

    def _targets(self, root: Model[Any]) -> list[Model[Any]]:
        """The models whose values an observation of `root` may set."""
        found = {root: None}
        pending = [root]
        while pending:
            for part in self.parts(pending.pop()):
                if part not in found and self.is_diffuse(part):
                    found[part] = None
                    pending.append(part)
        return list(found)

    def parts(self, model: Model[Any]) -> Sequence[Model[Any]]:
        """The models that an observation of this one is passed on to."""
        if isinstance(model, Distribution) or not self.is_diffuse(model):
            return ()
        if model in self.graph.stand_ins:
            return [self.graph.stand_ins[model]]
        if isinstance(model, Chain):
            return model.results or self.graph.uses(model)[len(model.args) :]
        if isinstance(model, Scoped):
            return model.args[:1]
        if isinstance(model, Ufunc) and rules_of(model.f):
            return [model.args[self.unknown(model)]]
        if is_where(model):
            return model.args[1:]
        return model.args if gathers(model) else ()

    def adds_counts(self, model: Model[Any]) -> bool:
        """Whether a model is a sum or difference of whole numbers that has no table."""
        is_sum = isinstance(model, Ufunc) and model.f.ufunc in (np.add, np.subtract)  # type: ignore[attr-defined]
        are_whole = is_sum and all(arg.kind == "int" for arg in model.args)
        return are_whole and model not in self.graph.tables

    def has_atoms(self, root: Model[Any]) -> bool:
        """Whether an observation of a model may be met by a point mass, as well as by a density."""
        if root.continuous or not self.is_diffuse(root):
            return False
        for model in self._targets(root):
            parts = self.parts(model)
            if not all(map(self.is_diffuse, parts)) or not (parts or model.continuous):
                return True
        return False

    def narrow_causes(self, fact: Fact) -> list[Model[Any]]:
        """What an observed distribution surely needs, and can be made for everyone at once."""
        if not (is_observation(fact) and isinstance(fact.model, Distribution)):
            return []
        found, pending = dict[Model[Any], None](), [*self.graph.uses(fact.model)]
        while pending:
            if (model := pending.pop()) not in found and not model.fixed:
                found[model] = None
                pending += self.graph.uses(model) if isinstance(model, Op) else ()
        return [model for model in reversed(found) if model not in self._after_wide]

    @cached_property
    def _after_wide(self) -> set[Model[Any]]:
        found = self.wide.union(self.hidden)
        for model in self.models:
            if not found.isdisjoint(self.graph.uses(model)):
                found.add(model)
        return found

    # Models

    def only_result(self, model: Model[Any]) -> Model[Any] | None:
        """The result of a Chain that has the same one for every value of its arguments."""
        first, *rest = self.graph.results.get(model) or (None,)
        is_same = rest and isinstance(first, Model) and all(other is first for other in rest)
        return first if is_same else None  # type: ignore[return-value]

    def is_diffuse(self, root: Model[Any]) -> bool:
        """Whether a model's value may have a density."""
        known, passing = self._diffuse, dict[Model[Any], bool]()
        pending = [root]
        while pending:
            model = pending.pop()
            if model in known or model in passing:
                continue
            verdict = self._is_plainly_diffuse(model)
            if verdict is None:
                uses = self.graph.uses(model) if model in self.graph.domains else model.links()
                if missing := [m for m in uses if m not in known and m not in passing]:
                    pending += [model, *missing]
                    continue
                verdict = any(known.get(m) or passing.get(m) for m in uses)
            (known if model in self.graph.domains else passing)[model] = verdict
        return known.get(root) or passing.get(root, False)

    def _is_plainly_diffuse(self, model: Model[Any]) -> bool | None:
        graph = self.graph
        if model.fixed or model in graph.forced or model.kind in ("bool", "int"):
            return False
        if graph.domains.get(model) is not None:
            return False
        if model.continuous or isinstance(model, Distribution):
            return model.continuous
        if is_custom(model):
            return True
        expanded = isinstance(model, Switch) or model in graph.results or model in graph.stand_ins
        return True if isinstance(model, Chain) and not expanded else None

    def unknown(self, op: Model[Any]) -> int:
        """Which argument of an observed `Ufunc` is solved for: its own noise, if it has any."""

        def merit(at: int) -> tuple[Any, ...]:
            arg = op.args[at]
            is_open = self.is_diffuse(arg) or (op.kind == "int" and not arg.fixed)
            free = is_open and arg not in self.observed
            return free, self._is_private(arg), arg.shape == op.shape, arg.continuous, arg.serial

        return max(range(len(op.args)), key=merit)

    def _is_private(self, root: Model[Any]) -> bool:
        """Whether nothing else uses a model, nor one of the continuous draws that it is made of."""
        pending = [root]
        while pending:
            model = pending.pop()
            if self.users[model] <= 1 and model not in self.observed and self.is_diffuse(model):
                if not isinstance(model, Ufunc):
                    return True
                pending += model.args
        return False

    @cached_property
    def users(self) -> Counter[Model[Any]]:
        """How many models use each one."""
        return Counter(used for model in self.models for used in self.inputs(model))

    def inputs(self, model: Model[Any]) -> Sequence[Model[Any]]:
        """The models that one uses, or its stand-in."""
        stand_in = self.graph.stand_ins.get(model)
        return self.graph.uses(model) if stand_in is None else (stand_in,)

    @cached_property
    def asked(self) -> set[Model[Any]]:
        """The models that are reported or have evidence."""
        report = self.problem.report if self.problem else ()
        return {*report, *(fact.model for fact in [*self.facts, *self.nested])}


def is_observation(fact: Fact) -> bool:
    """Whether a fact gives its model's value."""
    return fact.kind == CONDITION and type(fact.payload) is Equals


def gathers(model: Model[Any]) -> bool:
    """Whether a model's value is its arguments' values side by side."""
    return is_container(model) or (isinstance(model, Op) and model.f is stack)


def is_where(model: Model[Any]) -> bool:
    """Whether a model picks between two others entry by entry, as an `If` of arrays does."""
    return is_call(model, np.where) and len(model.args) == 3 and model.shape is not None


def is_custom(model: Model[Any]) -> bool:
    """Whether a model's values come only from the extension protocol."""
    cls: type = type(model)
    return not isinstance(model, _KNOWN) or has_own_values(cls)


def is_built_in(model: Model[Any]) -> bool:
    """Whether a model's class is ours, so that its methods read nothing but their arguments."""
    return type(model).__module__.startswith("ppl.")


def no_density(model: Model[Any]) -> Unsupported:
    """The error for an observation of a continuous value whose density cannot be found."""
    return Unsupported(
        f"{model.label} is continuous, and its observed value cannot be passed down to a "
        "distribution that is yet to be drawn. Observe a distribution or an invertible function "
        "of one, add noise as in `Normal(m, 0.01).condition(value)`, or use `Between`."
    )
