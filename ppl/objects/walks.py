"""The default proposals for a distribution's value: prior draws and random walks."""

import math
from typing import Any

import numpy as np

from ppl.model.continuous import Normal
from ppl.model.multivariate import MultivariateNormal
from ppl.model.supports import CorrelationCholesky, Counts, Interval, Simplex
from ppl.objects import guides
from ppl.objects.laws import NEVER, Dice, Family
from ppl.objects.nodes import Node
from ppl.objects.tuning import Rate, Scale, Tuning

WILD = 0.1  # the share of steps whose size is drawn from a wide range, in place of the tuned one
WHOLE = 0.1  # the share of an array's steps that move all of it

# New randomness, log q(old | new) - log q(new | old), and what learns from the outcome.
Proposed = tuple[Any, float, Rate | Scale | None]


def propose(node: Node, law: Family, old: Any, dice: Dice) -> Proposed:
    """The default proposal."""
    tuning: Tuning = node.tuning
    if law.shape:
        return _for_array(node, law, old, dice)
    if law.finite or dice.random() < tuning.prior:
        return _from_prior(node, law, old, dice, tuning.priors)
    size, learner = _size(tuning.scales.get(0) or tuning.scale(0), dice)
    if not law.model.continuous:
        return type(old)(old + _jump(size, dice)), 0.0, learner
    low, high = law.support  # type: ignore[misc]
    new, log_ratio = _slide(old, size * dice.gauss(0, 1), low, high)
    return new, log_ratio, learner


def _from_prior(node: Node, law: Family, old: Any, dice: Dice, learner: Rate | None) -> Proposed:
    back = guides.log_drawn(law, node.guide, old, dice)  # first, as a law keeps its latest score
    new, forth = guides.draw(law, node.guide, dice)
    return new, back - forth, learner


def _size(scale: Scale, dice: Dice) -> tuple[float, Scale | None]:
    if dice.random() < WILD:
        return scale.size * 10 ** (4.5 * dice.random() - 3), None
    return scale.size, scale


def _jump(size: float, dice: Dice) -> int:
    step = min(1e15, size) * dice.gauss(0, 1)
    return int(step) + (1 if step > 0 else -1)


def _slide(
    x: float, step: float, low: float = -math.inf, high: float = math.inf
) -> tuple[float, float]:
    """A step on the scale that makes the range unbounded, with its log Jacobian."""
    if low == -math.inf and high == math.inf:
        return x + step, 0.0
    if not low < x < high or abs(step) > 300:
        return x, NEVER
    if high == math.inf or low == -math.inf:
        edge = low if high == math.inf else high
        new = float(edge + (x - edge) * math.exp(step))
        return new, step if low < new < high else NEVER
    below, above = (x - low) * math.exp(step), high - x
    new = float(low + (high - low) * (below / (below + above)))
    if not low < new < high:
        return x, NEVER
    return new, math.log((new - low) / (x - low)) + math.log((high - new) / above)


def _for_array(node: Node, law: Family, old: Any, dice: Dice) -> Proposed:
    tuning, pin = node.tuning, node.pin
    if not old.size:
        return old, 0.0, None
    if pin is None and dice.random() < WHOLE:
        if type(law.model) in (Normal, MultivariateNormal) and dice.random() < 0.8:
            return _towards_prior(law, old, tuning.scale(-1), dice)
        return _from_prior(node, law, old, dice, None)
    free = range(old.size) if pin is None else np.flatnonzero(pin.missing)
    at = int(free[dice.pick(len(free))])
    new, support = old.copy(), law.support
    share = tuning.prior if law.model.continuous else max(0.5, tuning.prior)
    if law.model.proper and not law.model.event_ndim and dice.random() < share:
        entry = law.draw(dice).flat[at]
        if new.dtype.kind == "i" and not abs(entry) < 2.0**63:
            new = new.astype(float)  # as a draw of such counts is
        new.flat[at] = entry
        return new, _entry_ratio(law, old, new, at), tuning.priors
    size, learner = _size(tuning.scale(at % 4096), dice)
    if isinstance(support, Simplex | Counts | CorrelationCholesky):
        return new, _within_row(support, new, at, size, dice), learner
    if not law.model.continuous:
        return _for_count(new, at, int(free[dice.pick(len(free))]), size, learner, dice)
    ends = [_entry(end, old, at) for end in support] if isinstance(support, Interval) else []
    new.flat[at], log_ratio = _slide(float(old.flat[at]), size * dice.gauss(0, 1), *ends)
    return new, log_ratio, learner


def _entry(bound: Any, array: Any, at: int) -> float:
    return float(np.broadcast_to(bound, array.shape).flat[at] if np.ndim(bound) else bound)


def _entry_ratio(law: Family, old: Any, new: Any, at: int) -> float:
    before, after = (law.model.pointwise(x + 0, *law.values).flat[at] for x in (old, new))
    return float(before - after)


def _for_count(
    new: Any, at: int, other: int, size: float, learner: Scale | None, dice: Dice
) -> Proposed:
    """Swap two entries, which keeps a sum, or else step one."""
    if dice.random() < 0.3:
        new.flat[at], new.flat[other] = new.flat[other], new.flat[at]
        return new, 0.0, None
    if new.dtype == bool:
        new.flat[at] = not new.flat[at]
        return new, 0.0, None
    new.flat[at] += _jump(size, dice)
    return new, 0.0, learner


def _towards_prior(law: Family, old: Any, scale: Scale, dice: Dice) -> Proposed:
    """The preconditioned Crank-Nicolson step, which leaves a Gaussian prior as it is."""
    share, mean = min(1.0, scale.size), law.values[0]
    scale.size = share
    new = mean + math.sqrt(1 - share**2) * (old - mean) + share * (law.draw(dice) - mean)
    return new, law.log_density(old) - law.log_density(new), scale


def _within_row(support: Any, new: Any, at: int, size: float, dice: Dice) -> float:
    """Change two entries of one row of `new` so that the row keeps its sum or its length."""
    width = new.shape[-1]
    row, i = new.reshape(-1, width)[at // width], at % width
    if isinstance(support, CorrelationCholesky):
        return _turn(row, at // width % width, size, dice)
    if width < 2:
        return 0.0
    j = (i + 1 + dice.pick(width - 1)) % width
    total = row[i] + row[j]
    log_ratio = 0.0
    if isinstance(support, Counts):
        row[i] += _jump(size, dice)
        row[j] = total - row[i]
    elif row[i] > 0 and row[j] > 0 and abs(step := size * dice.gauss(0, 1)) < 300:
        stretch = total / (row[i] * math.exp(step) + row[j])
        row[i], row[j] = row[i] * math.exp(step) * stretch, row[j] * stretch
        log_ratio = step + 2 * math.log(stretch) if row[i] > 0 and row[j] > 0 else NEVER
    return log_ratio


def _turn(row: Any, diagonal: int, size: float, dice: Dice) -> float:
    """Rotate a correlation factor's row. Its density is that of the entries off the diagonal."""
    if not diagonal:
        return NEVER
    i = dice.pick(diagonal + 1)
    j = (i + 1 + dice.pick(diagonal)) % (diagonal + 1)
    angle, before = min(size, 3.0) * dice.gauss(0, 1), row[diagonal]
    cos, sin = math.cos(angle), math.sin(angle)
    row[i], row[j] = cos * row[i] - sin * row[j], sin * row[i] + cos * row[j]
    return math.log(row[diagonal] / before) if row[diagonal] > 0 else NEVER
