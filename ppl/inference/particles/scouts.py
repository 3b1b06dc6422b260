"""A search for weight in places that forward samples would not reach.

Even weights prove nothing: a rare branch, a far tail or a narrow peak may outweigh all that was
drawn. So unless structure bounds the weights, scouts take detours, and are weighted for it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ModelError
from ppl.inference.particles.bounds import Bounds
from ppl.inference.particles.detours import Detour
from ppl.inference.particles.gaps import Gaps
from ppl.inference.particles.lifetimes import has_parameters
from ppl.inference.particles.script import Script
from ppl.inference.particles.spans import Span
from ppl.inference.particles.stages import CHEAP_STAGES, advance
from ppl.inference.particles.world import FAULT, Floats, World
from ppl.model.core import Model
from ppl.model.distribution import Distribution

SCOUTS, MORE_SCOUTS, SMALL = 2048, 32_768, 256  # the more go where a model has that few values
MAX_DRAWN, MAX_CELLS = 64, 4096  # distributions, and values, in a model that is searched
RARE, MATTERS = 2e-3, 0.02  # a place has under this share of the prior, and over this of the weight
SOUGHT = 1.5  # a detour led there if it made the place likelier by this much, in logs
RELIABLE = 3  # effective scouts in such a place, below which a detour through numbers is no help
MOST = 0.9  # of the prior: comparisons that fail in so much of it are tightened by degrees
FLOOR = 10  # effective scouts, from which the weights have a floor that may hide a peak
HALVINGS, MOST_HALVED = 48, 4  # in the search for a model's peak, and the models searched
BOUNDED_FACTS = 48  # pieces of evidence, times the models searched
_AT_LEAST = math.log(8)

Detours = dict[Model[Any], Detour]


class Findings(NamedTuple):
    """The detours that lead to weight, and a log evidence that the true one surely passes."""

    detours: Detours
    least_evidence: float = -math.inf
    has_sides: bool = False  # a stage fails by several comparisons, and detours may meet only one


class _Party(NamedTuple):
    """Scouts' log weights, and the share in them of each model's detour."""

    log_weights: Floats
    tilts: dict[Model[Any], Floats]
    detours: Detours
    has_sides: bool
    compares: bool  # some condition compares numbers

    @property
    def tilt(self) -> Floats:
        return sum(self.tilts.values(), np.zeros(len(self.log_weights)))

    @property
    def weights(self) -> Floats:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return np.asarray(weights / weights.sum())

    @property
    def merits(self) -> Floats:
        """The log weights that the evidence alone gives."""
        return np.where(self.log_weights > -math.inf, self.log_weights - self.tilt, -math.inf)


def search(script: Script, thorough: bool = False, is_slow: bool = False) -> Findings:
    """What scouts find. They are the same in every run.

    More measure the evidence better, and find the thin layer of weight beyond a threshold.
    """
    if script.cells > MAX_CELLS or len(script.models) > 16 * MAX_DRAWN:
        return Findings({})
    informed = script.graph.order(fact.model for fact in script.facts)
    models = script.models if script.nested or script.hidden else informed
    drawn = [m for m in models if isinstance(m, Distribution) and m not in script.observed]
    if len(drawn) > MAX_DRAWN or not all(model.proper for model in drawn):
        return Findings({})
    drawn = [m for m in drawn if m.shape is not None and not m.event_ndim]
    more = MORE_SCOUTS if not is_slow and script.cells + script.widest <= SMALL else SCOUTS
    size = more if thorough else SCOUTS
    with np.errstate(all="ignore"):
        bounds = Bounds(script)
        if not drawn or (party := _sent(script, size, _detours(bounds, drawn, {}))) is None:
            return Findings({})
        if party.compares and size < more:
            party = _sent(script, size := more, _detours(bounds, drawn, {})) or party
        goal = party.merits.max() + _AT_LEAST
        most = _most_halved(script) if 1 / np.square(party.weights).sum() > FLOOR else 0
        if most and bounds.log_weight()[1] > goal:
            single = [m for m in party.detours if m.continuous and m.shape == ()][:most]
            peaks = {m: _peak(bounds, m, party.detours[m], goal) for m in single}
            if any(peaks.values()):
                party = _sent(script, size, _detours(bounds, drawn, peaks)) or party
        return _findings(party)


def _most_halved(script: Script) -> int:
    """Each halving bounds all the evidence, and in a filter no one number can make a peak."""
    facts = len(script.facts) + len(script.nested)
    if facts > CHEAP_STAGES and not has_parameters(script):
        return 0
    return min(MOST_HALVED, BOUNDED_FACTS // max(facts, 1))


def _detours(
    bounds: Bounds, drawn: list[Distribution[Any]], peaks: dict[Model[Any], list[float]]
) -> Detours:
    chance = 1 / (1 + sum(math.prod(model.shape or ()) for model in drawn))
    found: Detours = {}
    for model in drawn:
        domain = (False, True) if model.kind == "bool" else bounds.graph.domains[model]
        support = bounds.of(model)
        ends = [end for end in (support.low, support.high) if np.isfinite(end).all()]
        edges = peaks.get(model) or ends * model.continuous
        found[model] = Detour(chance, np.array(domain) if domain else None, edges)
    return found


def _sent(script: Script, size: int, detours: Detours) -> _Party | None:
    """None if no scout comes back, or their weights cannot be compared."""
    world, log_weights = World(script, size, np.random.default_rng(0)), np.zeros(size)
    world.detours, world.tilts = detours, {}
    tilts, unmatched, has_sides, compares = world.tilts, world.unmatched, False, False
    try:
        while world.has_more:
            log_weights += (gain := advance(world))
            compares |= bool((gaps := Gaps(world, gain)).graded)
            if len(gaps.graded) > 1:
                prior = np.exp(sum(tilts.values(), np.zeros(size)))
                has_sides |= any(prior[rows].sum() > MOST * prior.sum() for _, rows in gaps.missed)
    except ModelError:  # the run itself will tell whether this is a fault
        return None
    log_weights[world.store.all(FAULT).rows] = -math.inf
    if world.densities is not None or any(unmatched.values()) or not log_weights.max() > -math.inf:
        return None
    return _Party(
        log_weights, tilts, {model: detours[model] for model in tilts}, has_sides, compares
    )


def _peak(bounds: Bounds, model: Model[Any], detour: Detour, goal: float) -> list[float]:
    """A value at which the weight may pass `goal`, by halving towards the higher bound."""
    (centre, scale, reach), support = detour.places[0], bounds.of(model)
    far = scale * math.exp(reach)
    low, high = float(max(support.low, centre - far)), float(min(support.high, centre + far))
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        halves = Span(low, middle), Span(middle, high)
        left, right = (Bounds(bounds.script, {model: half}).log_weight()[1] for half in halves)
        if not goal < max(left, right) or min(left, right) == math.inf:
            return []
        if min(left, right) > goal and high - low < scale * 1e-4 and abs(left - right) < 1e-3:
            break
        low, high = (low, middle) if left >= right else (middle, high)
    return [middle]


def _findings(party: _Party) -> Findings:
    weights, order, size = party.weights, np.argsort(-party.merits), len(party.log_weights)
    rare = order[np.cumsum(np.exp(party.tilt[order])) < RARE * size]
    useful = {}
    for model, tilt in party.tilts.items():
        found = weights[rare[tilt[rare] < -SOUGHT]]
        is_reliable = found.sum() ** 2 > RELIABLE * np.square(found).sum()
        if found.sum() > MATTERS and (is_reliable or party.detours[model].options is not None):
            useful[model] = party.detours[model]
    for detour in useful.values():
        detour.chance = max(detour.chance, 1 / (1 + sum(math.prod(m.shape or ()) for m in useful)))
    # Four standard errors down, or a factor that an unbiased estimate seldom overshoots by.
    share = max(1 - 4 * math.sqrt(max(np.square(weights).sum() - 1 / size, 0)), 1e-3)
    evidence = float(np.logaddexp.reduce(party.log_weights)) + math.log(share / size)
    return Findings(useful, evidence, party.has_sides)
