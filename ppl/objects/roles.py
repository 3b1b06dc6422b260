"""The roles of the nodes of functions and of random models. That of a Chain is in `binds`."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.errors import BadValue
from ppl.model.chain import Switch
from ppl.model.values import plain, show, unshared
from ppl.objects.laws import NEVER, Law
from ppl.objects.nodes import Node, Role, value_of, weigh

if TYPE_CHECKING:
    from ppl.objects.update import Update


class Function(Role):
    """A model whose value is `f` of its parents' values."""

    def evaluate(self, node: Node, update: Update) -> None:
        parents = node.parents
        if len(parents) == 1:
            value = node.f(parents[0].value)
        elif len(parents) == 2:
            value = node.f(parents[0].value, parents[1].value)
        else:
            value = node.f(*map(value_of, parents))
        node.value = value
        node.lp = weigh(node.facts, value) if node.facts else 0.0


class UserFunction(Function):
    """A user's function, from which a NaN is an error."""

    def evaluate(self, node: Node, update: Update) -> None:
        node.value = value = plain(node.f(*[unshared(parent.value) for parent in node.parents]))
        if has_nan(value):
            raise BadValue(
                f"{node.model.label} is NaN for {show([p.value for p in node.parents])}. "
                "Mend its function, or rule that case out."
            )
        node.lp = weigh(node.facts, value) if node.facts else 0.0


class Random(Role):
    """A model with randomness, `rand`, whose `law` depends on its parents' values."""

    is_random = True

    def evaluate(self, node: Node, update: Update) -> None:
        node.law = law = node.fixed or self.find_law(node)
        node.rand = node.value = rand = update.randomness(node, law)
        lp = law.log_density(rand)
        if node.f:
            node.value = node.f(rand, *law.values)
        if node.claims and node.pin:
            lp += node.pin.log_jacobian
        node.lp = lp + weigh(node.facts, node.value) if node.facts and lp > NEVER else lp


class Index(Random):
    """A single `Select` with random weights. Those of one model of weights share its table."""

    def find_law(self, node: Node) -> Law:
        weights = node.parents[0]
        if weights.children is None or len(weights.children) < 2:
            return super().find_law(node)
        if weights.table is None or weights.table[0] is not weights.value:
            weights.table = weights.value, super().find_law(node)
        return weights.table[1]


class Choice(Random):
    """An `If`, `Dist` or `CPD` of like distributions that nothing else uses, as a single node.

    `inputs` are the nodes of its arguments, and `laws` those of its results.
    """

    def find_law(self, node: Node) -> Law:
        switch: Switch[Any] = node.model
        if len(parents := node.parents) == 1:
            return node.laws[switch.pick(parents[0].value)]
        return node.laws[switch.pick(*map(value_of, parents))]


def has_nan(value: Any) -> bool:
    """Whether a number, or an entry of an array, is NaN."""
    if isinstance(value, float):
        return value != value
    return type(value) is np.ndarray and value.dtype.kind == "f" and bool(np.isnan(value).any())


FUNCTION, USER_FUNCTION = Function(), UserFunction()
RANDOM, INDEX, CHOICE = Random(), Index(), Choice()
