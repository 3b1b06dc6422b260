"""What is known of a problem before any world exists. All chains share it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ppl.errors import BadValue, Unsupported
from ppl.model.chain import Chain, Switch
from ppl.model.conditions import Condition, Equals
from ppl.model.core import Constant, Model, NoRandModel
from ppl.model.data import observation
from ppl.model.distribution import Distribution
from ppl.model.evidence import CONDITION, Fact
from ppl.model.values import kind_of
from ppl.objects.blends import blended, coins_of
from ppl.objects.guides import Guide
from ppl.objects.hooks import hooks, is_own_randomness
from ppl.objects.inverters import constants, invert
from ppl.objects.nodes import Pin
from ppl.structure.problem import Problem
from ppl.structure.purity import Purity


class Setup:
    """The evidence on each model, the conditions passed down, and what may be run as one node.

    `uses` counts the users of each model. It is complete if the problem is `closed`, which it is
    when every Chain's results are known.
    """

    def __init__(self, problem: Problem | None = None) -> None:
        self.weighs = problem is not None  # without a problem, all evidence is ignored
        self.forced: Mapping[Model[Any], Any] = problem.forced if problem else {}
        self.evidence = problem.evidence if problem else ()
        self.report = problem.report if problem else ()
        self.uses: Counter[Model[Any]] = Counter([*self.report, *(f.model for f in self.evidence)])
        self.domains = problem.graph.domains if problem else {}
        self.closed = False
        self.fused: set[Switch[Any]] = set()
        self.dead: dict[Model[Any], set[Model[Any]]] = {}  # results that a switch never picks
        self.addresses: dict[Model[Any], int] = {}
        self.facts: dict[Model[Any], tuple[Fact, ...]] = {}
        self.guides: dict[Model[Any], Guide] = {}
        self.observed: set[Model[Any]] = set()
        self.handed: dict[Model[Any], Fact] = {}  # observed Chains, and results that stand for them
        self.blends: set[Model[Any]] = set()  # observed `If`s by entry, and their random branches
        self.coins: dict[Model[Any], Fact] = {}  # the arrays that only pick among those
        self.patience: int | None = None  # recursion past which no sentence can come of a move
        self.proposals: dict[Model[Any], Any] = {}  # the user's, in place of the default
        self.purity = Purity()  # for the functions of a problem that is not closed
        if problem:
            self._count(problem)
            self._find_blends()
            self._attach()

    def _count(self, problem: Problem) -> None:
        graph, models = problem.graph, problem.models
        self.uses.update([used for model in models for used in graph.uses(model)])
        self.closed = not graph.hidden or not any(model in graph.hidden for model in models)
        self.users = Counter([used for f in self.evidence if (used := f.model).shape != ()])
        self.users.update(model for model in self.report if model in self.users)
        switches = [m for m in models if isinstance(m, Switch) and m not in self.forced]
        for number, switch in enumerate(switches):
            if dead := set(switch.results).difference(graph.uses(switch)[len(switch.args) :]):
                self.dead[switch] = dead
            own = [r for r in switch.results if isinstance(r, Distribution) and self._is_own(r)]
            if self.closed and len(own) == len(switch.results) and self._fuses(switch):
                self.fused.add(switch)
            else:
                self.addresses.update(
                    {r: hash((number, r.continuous, r.kind == "bool")) for r in own}
                )

    def _is_own(self, model: Model[Any]) -> bool:
        return self.uses[model] == 1 and model not in self.forced

    def _fuses(self, switch: Switch[Any]) -> bool:
        results = switch.results
        return (
            len({(r.kind, r.shape) for r in results}) == 1
            and all(r.proper for r in results)  # type: ignore[attr-defined]
            and not any(any(hooks(model)) for model in (switch, *results))
            and all(type(a) is Constant and a not in self.forced for r in results for a in r.args)
        )

    def keep_apart(self, models: Iterable[Model[Any]]) -> None:
        """Give these models nodes of their own."""
        if apart := set(models):
            self.fused = {switch for switch in self.fused if apart.isdisjoint(switch.results)}

    def _find_blends(self) -> None:
        for fact in self.evidence if self.closed else ():
            if is_observation(fact.payload) and (parts := blended(fact.model, self)):
                self.blends.update(parts)
                if fact.payload.missing is None or self.is_alone(fact.model):
                    self.users |= Counter({part: self.uses[part] for part in parts[1:]})
                    self.coins |= dict.fromkeys(coins_of(parts, self), fact)

    def moves_whole(self, model: Model[Any]) -> bool:
        """Whether one step draws all that is free in an array of a blend."""
        return model in self.coins or (model in self.blends and self.is_alone(model))

    def _attach(self) -> None:
        for fact in self.evidence:
            if not self.is_watched(fact):
                self.facts[fact.model] = with_fact(self.facts.get(fact.model, ()), fact)
            elif isinstance(fact.model, Chain) and fact.model not in self.forced:
                self._hand_down(fact.model, fact)
        conditions = [fact for fact in self.evidence if fact.kind == CONDITION]
        self.observed = {f.model for f in conditions if is_observation(f.payload, whole=True)}
        for fact in conditions:
            if fact.model not in self.forced:
                self.guides[fact.model] = Guide(fact.payload, True)
        for fact in conditions:
            if not isinstance(fact.model, Distribution) and fact.model not in self.forced:
                self.pass_down(fact.model, self.guides[fact.model], self._guide, self._is_private)

    def _hand_down(self, chain: Chain[Any], fact: Fact) -> None:
        """Let a Chain's own results be observed in its place, which spares them a route."""
        if fact.payload.missing is None and not any(hooks(chain)) and chain not in self.handed:
            self.handed[chain] = fact
            results = [r for r in chain.results or () if self.closed and self._is_own(r)]
            self.handed |= {result: fact for result in results if takes(result, fact)}

    def _guide(self, model: Model[Any], guide: Guide) -> bool:
        earlier = self.guides.get(model)
        if earlier and (earlier.sure or not guide.sure):
            return False
        self.guides[model] = guide
        return True

    def _is_private(self, model: Model[Any]) -> bool:
        return self.closed and self.uses[model] == 1

    def pass_down(
        self,
        top: Model[Any],
        guide: Guide,
        give: Callable[[Model[Any], Guide], bool],
        is_private: Callable[[Model[Any]], bool],
        always: Callable[[Model[Any]], bool] = lambda model: True,
    ) -> None:
        """Pass the guide of `top` to what it uses, for as long as `give` takes them.

        A guide stays sure in a model that is active only when `top` is (`always`) and reached
        through no branch, and in one that has no other user (`is_private`).
        """
        pending = [(top, guide, True)]
        while pending:
            model, guide, direct = pending.pop()
            if model in self.fused:
                continue
            for part, condition, by_branch in _inverted(model, guide.payload, self.forced):
                if by_branch and part in self.dead.get(model, ()):
                    continue
                if not isinstance(part, Constant) and part not in self.forced:
                    straight = direct and not by_branch and always(part)
                    passed = Guide(condition, guide.sure and (straight or is_private(part)))
                    if give(part, passed):
                        pending.append((part, passed, straight))

    def is_primitive(self, model: Model[Any]) -> bool:
        """Whether a model's value is drawn with a known density, so that it can be pinned."""
        if isinstance(model, NoRandModel):
            return model in self.fused
        return (not hooks(model).values or is_own_randomness(model)) and model not in self.forced

    def is_discrete(self, model: Model[Any]) -> bool:
        """Whether a model is known to have no density."""
        return model.kind in ("bool", "int") or self.domains.get(model) is not None

    def is_watched(self, fact: Fact) -> bool:
        """Whether a fact needs a node of its own, whatever its scope."""
        model = fact.model
        return isinstance(model, Constant) or model in self.forced or self.is_routed(fact)

    def is_routed(self, fact: Fact) -> bool:
        """Whether a fact may observe, through other models, a value that has a density."""
        model, seen = fact.model, fact.payload
        if model in self.blends:
            return is_observation(seen)
        if self.is_discrete(model) or not is_observation(seen) or self.is_primitive(model):
            return False
        return may_have_density(seen.value) and not model.fixed

    def is_alone(self, model: Model[Any]) -> bool:
        """Whether an observed array is only reported, so that nothing needs its missing entries."""
        return self.closed and self.uses[model] == self.users[model]


def takes(result: Model[Any], fact: Fact | None) -> bool:
    """Whether a Chain's result has a density for the data that the Chain is observed as."""
    if fact is None or not isinstance(result, Distribution) or any(hooks(result)):
        return False
    data = fact.payload.value
    return result.continuous and bool(kind_of(data)) and result.shape == np.shape(data)


def is_observation(condition: Any, whole: bool = False) -> bool:
    """Whether a condition gives a model's value, or some entries of it."""
    if not isinstance(condition, Equals):
        return False
    return condition.missing is None or not (whole or condition.missing.all())


def may_have_density(data: Any) -> bool:
    """Whether data holds numbers other than Booleans."""
    if isinstance(data, list | tuple):
        return any(map(may_have_density, data))
    if isinstance(data, np.ndarray | np.generic):
        return data.dtype.kind in "fiuO"
    return type(data) in (int, float)


def with_fact(facts: tuple[Any, ...], fact: Any) -> tuple[Any, ...]:
    """Conditions go first, so that a constraint never sees a value that they rule out."""
    return (fact, *facts) if fact.kind == CONDITION else (*facts, fact)


def pin_of(model: Model[Any], seen: Any) -> Pin | None:
    """An observation as the pin of a primitive model, if that can take it."""
    if not is_observation(seen):
        return None
    if seen.missing is not None:
        if hooks(model).values:
            raise Unsupported(
                f"{model.label} has no density for data with missing entries. Derive its class "
                "from `Distribution`, or observe a model for each entry."
            )
        if not np.ndim(seen.value):
            return None
    try:
        typed = observation(model, seen.value)
    except BadValue, TypeError, ValueError:
        return None
    return Pin(typed.value, seen.missing) if typed.missing is None else None


def _inverted(
    model: Model[Any], condition: Condition, forced: Mapping[Model[Any], Any]
) -> Iterable[tuple[Model[Any], Any, bool]]:
    values = constants(model, forced)
    for position, arg in enumerate(model.args):
        if not isinstance(arg, Constant) and (found := invert(model, position, condition, values)):
            yield arg, found, False
    if isinstance(model, Chain) and not hooks(model).values:
        yield from ((result, condition, True) for result in model.results or ())
