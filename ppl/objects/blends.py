"""Data that is observed through an `If` by entry: each branch gives the entries that pick it.

Entries are independent given the parameters, so an array of coins that only picks is drawn whole
from its conditional distribution.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.model.core import Model
from ppl.model.discrete import Flip
from ppl.model.distribution import Distribution
from ppl.model.evidence import Fact
from ppl.objects.hooks import hooks

if TYPE_CHECKING:
    from ppl.objects.nodes import Node
    from ppl.objects.setup import Setup
    from ppl.objects.world import World

ATOM = 200.0  # the log of how far a proposal favours a point mass over a density
_TYPES = {"bool": bool, "int": np.int64, "real": float}


def blended(model: Model[Any], setup: Setup) -> list[Model[Any]]:
    """An `If` by entry, then its random branches at any depth. Empty unless all can be pinned."""
    is_where = getattr(getattr(model, "f", None), "function", None) is np.where
    if not (is_where and model.shape and len(model.args) == 3) or model in setup.forced:
        return []
    found = [model]
    for part in model.args[1:]:
        if part.fixed:
            continue
        below = [part] if _is_plain(part) else blended(part, setup)
        if not (below and _serves_only(part, model, setup)):
            return []
        found += below
    return found if len(found) > 1 else []


def coins_of(parts: list[Model[Any]], setup: Setup) -> list[Model[Any]]:
    """The arrays of coins that only pick the branches of these models."""
    tests = ((part.args[0], part) for part in parts if not isinstance(part, Distribution))
    return [test for test, part in tests if type(test) is Flip and _serves_only(test, part, setup)]


def _is_plain(model: Model[Any]) -> bool:
    is_simple = isinstance(model, Distribution) and model.proper and not model.event_ndim
    return is_simple and model.kind in _TYPES and not any(hooks(model))


def _serves_only(part: Model[Any], user: Model[Any], setup: Setup) -> bool:
    uses = setup.uses[part] - any(part is model for model in setup.report)
    return uses == 1 and part.shape == user.shape and part not in setup.forced


def shares(model: Model[Any], test: Any, data: Any, missing: Any) -> list[tuple[Any, Any, Any]]:
    """Each random branch, with the data in its type and the entries that it need not give.

    An entry that a branch cannot hold is left free, and then the `If` does not meet its data.
    """
    data, picks = np.asarray(data), np.broadcast_to(np.asarray(test, bool), model.shape or ())
    found = []
    for arg, others in zip(model.args[1:], (~picks, picks), strict=True):
        if not arg.fixed:
            typed = data.astype(_TYPES[arg.kind or "real"])
            free = (
                others | (typed != data) if missing is None else others | (typed != data) | missing
            )
            found.append((arg, typed, free if free.any() else None))
    return found


def propose(world: World, coins: Node, fact: Fact) -> tuple[Any, float]:
    """New values for an array of coins, and log q(old) - log q(new)."""
    top, seen, law = world.node_of(fact.model), fact.payload, coins.law
    sides = []
    for side in (True, False):
        chance = law.model.pointwise(np.full(law.shape, int(side)), *law.values)
        fit = _log_fit(top, np.asarray(seen.value), coins, side)
        sides.append(chance + (fit if seen.missing is None else np.where(seen.missing, 0.0, fit)))
    odds = np.clip(np.nan_to_num(sides[0] - sides[1]), -1e3, 1e3)
    new = world.dice.rng.logistic(size=law.shape) < odds
    return new, float(odds[coins.rand & ~new].sum() - odds[new & ~coins.rand].sum())


def _log_fit(node: Node, data: Any, coins: Node, side: bool) -> Any:
    """The log density of each entry of the data, if all these coins fell on one side."""
    model = node.model
    if model.fixed:
        return np.where(node.value == data, 0.0, -np.inf)
    if node.is_random:
        return model.pointwise(data + 0, *node.law.values) - ATOM * model.continuous
    test, then, otherwise = node.parents
    if test is coins:
        return _log_fit(then if side else otherwise, data, coins, side)
    return np.where(test.value, *(_log_fit(part, data, coins, side) for part in (then, otherwise)))
