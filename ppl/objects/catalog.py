"""Makes the node for each model, and holds what one run learns about the models."""

import math
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from ppl.errors import BadType
from ppl.model.chain import Chain, Dist, Scoped, Switch
from ppl.model.compose import Apply
from ppl.model.conditions import Condition
from ppl.model.core import Constant, Model, NoRandModel
from ppl.model.discrete import Select
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.model.operators import Op
from ppl.model.values import SCALARS, plain, value_key
from ppl.objects.binds import BIND
from ppl.objects.expansions import Expansions
from ppl.objects.guides import Guide
from ppl.objects.habits import Habits
from ppl.objects.heirs import INDICES
from ppl.objects.hooks import hooks
from ppl.objects.inverters import is_container
from ppl.objects.laws import Law, law_of
from ppl.objects.nodes import Node, Pin
from ppl.objects.pausing import PAUSING, Gate
from ppl.objects.roles import CHOICE, FUNCTION, INDEX, RANDOM, USER_FUNCTION
from ppl.objects.setup import Setup, is_observation, pin_of, with_fact
from ppl.objects.tuning import Tuning
from ppl.objects.watch import watched, watched_facts
from ppl.structure.hull import hull

MAX_SHARE = 256  # the steps that one array gets in a sweep, at most
SHARED_LAWS = 1_024


def first(value: Any, *others: Any) -> Any:
    """The function of a node that copies its first parent."""
    return value


class Lookup:
    """The function of an `If`, `Dist` or `CPD` whose results are all constants."""

    def __init__(self, switch: Switch[Any]) -> None:
        self.pick = switch.pick
        self.values = [result.value for result in switch.results]  # type: ignore[attr-defined]

    def __call__(self, *values: Any) -> Any:
        return self.values[self.pick(*values)]


class Catalog:
    """One Markov chain has a catalog to itself, and the particles of a population share one.

    If it is `staged`, evidence arrives piece by piece, and a sure guide counts as a condition
    from the start.
    """

    def __init__(self, setup: Setup, staged: bool = False) -> None:
        self.setup, self.staged = setup, staged
        self.gate: Gate | None = None  # for particles that stop inside Chains
        self.expansions = Expansions(self)
        self.guides: dict[Model[Any], Guide] = {}  # besides the setup's
        self.tunings: dict[Hashable, Tuning] = {}
        self.untuned = Tuning()
        self.habits = Habits()
        self.shared: set[int] = set()  # addresses that two active models were found to have
        self.misses: dict[Hashable, set[float] | None] = {}  # see `routes.Check`
        self.count = 0
        self._laws: dict[Hashable, Law] = {}
        self._pins: dict[Fact, Pin] = {}

    def guide_of(self, model: Model[Any]) -> Guide | None:
        """The condition that was passed down to a model."""
        if mark := self.expansions.mark_of(model):
            return mark.guide
        return self.guides.get(model) or self.setup.guides.get(model)

    def suggest(self, model: Model[Any], condition: Condition) -> bool:
        """Guide a lasting model that a Chain's function returned, unless it has a guide."""
        if model not in self.setup.uses or self.guide_of(model):
            return False
        self.guides[model] = Guide(condition, sure=False)
        return True

    def is_attached(self, fact: Fact) -> bool:
        """Whether a Chain's evidence is weighed by the node of its model."""
        mark = self.expansions.mark_of(fact.model)
        return mark is not None and fact in mark.facts

    def make(self, model: Model[Any]) -> Node:
        """A new node for a model that is neither constant nor forced."""
        self.count += 1
        node = self._kind(model)
        own = hooks(model)
        if own.active_args:
            node.dynamic = True
        if mark := self.expansions.mark_of(model):
            node.facts, node.guide, node.address = mark.facts, mark.guide, mark.address
            node.place, node.handed = mark.place, mark.handed
            if mark.address is not None:
                node.key = mark.address
        else:
            node.facts, node.guide = self.setup.facts.get(model, ()), self.guide_of(model)
            node.address = self.setup.addresses.get(model)
            node.handed = self.setup.handed.get(model)
        if not node.is_random or node.address in self.shared:
            node.address = None
        if node.is_random and node.handed:
            node.pin = self._handed_pin(node.handed)
            node.claims, node.guide = ((None, node.pin),), None
        elif node.is_random and (node.facts or node.guide):
            self._pin(node)
        if node.facts and not self.setup.closed:
            node.facts = watched_facts(self.setup, node.facts)
        if node.is_random and not (node.pin and node.pin.missing is None):
            node.size = min(MAX_SHARE, self._entries(node))
        elif own.proposal_scheme:
            node.size = 1
        if own.proposal_scheme or own.propose_rand or own.values or model in self.setup.proposals:
            node.tuning = self.tunings.get(node.key) or Tuning(own=True)
        else:
            node.tuning = self.tunings.get(node.key, self.untuned)
        node.is_bare = node.is_random and not (node.f or node.facts) and node.address is None
        if node.size and self.habits.found:
            self.habits.guide(node)
        return node

    def _kind(self, model: Model[Any]) -> Node:
        own = hooks(model)
        if not isinstance(model, NoRandModel):
            return self._random(model)
        if model in self.setup.fused:
            choice = Node(model, self.count, CHOICE)
            choice.laws = [self._law(result) for result in choice.model.results]
            return choice
        if isinstance(model, Chain) and not own.active_args:
            if (
                own.values
                or not isinstance(model, Switch)
                or not self._are_constants(model.results)
            ):
                return self._bind(model)
            f: Any = Lookup(model)
            if type(model) is Dist and model.args[0] not in self.setup.forced:
                f = f.values.__getitem__
        elif isinstance(model, Scoped):
            f = first
        else:
            f = model.f if isinstance(model, Apply) and not own.values else None
        trusted = f is first or isinstance(model, Op | Switch) or is_container(model)
        node = Node(model, self.count, FUNCTION if trusted else USER_FUNCTION)
        if f and not trusted:
            f = watched(self.setup, model, f)
        node.f = f or partial(model.compute_value, None)
        return node

    def _bind(self, chain: Chain[Any]) -> Node:
        node = Node(chain, self.count, PAUSING if self.gate and chain.results is None else BIND)
        if hooks(chain).values:
            node.f = partial(chain.compute_value, None)
        return node

    def _random(self, model: Model[Any]) -> Node:
        node = Node(
            model, self.count, INDEX if type(model) is Select and not model.size else RANDOM
        )
        if type(model).init_rand is Model.init_rand:
            raise BadType(
                f"{type(model).__name__} has no `init_rand`. Define it and `density_rand`, or "
                "derive the class from `NoRandModel`."
            )
        if not self.setup.is_primitive(model):
            node.f = model.compute_value
        elif not hooks(model).values and self._are_constants(model.args):
            node.fixed = self._law(model)
            node.inputs = ()
        return node

    def _are_constants(self, models: tuple[Model[Any], ...]) -> bool:
        setup = self.setup
        return setup.weighs and all(
            isinstance(m, Constant) and m not in setup.forced for m in models
        )

    def _law(self, model: Any) -> Law:
        """The law of a distribution with constant arguments. Like tables are shared."""
        values = tuple([arg.value for arg in model.args])
        are_scalars = SCALARS.issuperset(map(type, values))
        if model.continuous or model.shape != () or not (are_scalars or type(model) is Select):
            return law_of(model, values, lasting=True)
        key = model.family, values if are_scalars else value_key(values)
        if key not in self._laws:
            if len(self._laws) > SHARED_LAWS:
                self._laws.clear()
            self._laws[key] = law_of(model, values, lasting=True)
        return self._laws[key]

    def _handed_pin(self, fact: Fact) -> Pin:
        """One pin for all of a Chain's results, so that a switch plainly keeps its value."""
        if fact not in self._pins:
            data = np.asarray(fact.payload.value, float)
            self._pins[fact] = Pin(plain(data), order=data.size)
        return self._pins[fact]

    def _pin(self, node: Node) -> None:
        """An observed value, or a discrete one that a sure guide gives, is never proposed."""
        model, guide = node.model, node.guide
        if self.setup.is_primitive(model):
            own = next((fact for fact in node.facts if pin_of(model, fact.payload)), None)
            if own:
                node.pin = pin_of(model, own.payload)
                node.facts = tuple(fact for fact in node.facts if fact is not own)
            elif guide and guide.sure and model.kind in ("bool", "int"):
                node.pin = pin_of(model, guide.payload)
        if node.pin:
            node.claims, node.guide = ((None, node.pin),), None
        elif self.staged and guide and guide.sure:
            solved_for = model.continuous and is_observation(guide.payload)
            node.facts = node.facts if solved_for else with_fact(node.facts, guide)
            if model.kind != "bool" and type(model) not in INDICES and model.shape == ():
                node.guide = Guide(span, sure=False) if (span := hull(guide.payload)) else guide

    def _entries(self, node: Node) -> int:
        if self.setup.blends and self.setup.moves_whole(node.model):
            return 1
        if node.pin:
            return 1 if self.setup.is_alone(node.model) else int(node.pin.missing.sum())
        if isinstance(node.model, Distribution | Switch):
            return max(1, math.prod(node.model.shape or ()))
        return 1
