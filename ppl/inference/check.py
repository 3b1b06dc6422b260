"""Tests a user's model class and proposal scheme for bias."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ppl.errors import BadValue, SearchExhausted
from ppl.inference.asking import restarting
from ppl.model.core import Model, NoRandModel
from ppl.model.values import kind_of, show, value_key
from ppl.objects.forward import Forward
from ppl.objects.guides import Unfollowed
from ppl.objects.hooks import hooks
from ppl.structure.problem import Problem

THRESHOLD = 4.5  # standard errors; chance passes it once in 150,000 comparisons
LEAST_DRAWS = 100  # effective forward draws, below which there is no verdict
OWN_STEPS, OTHER_STEPS = 8, 3
WATCHED = 20  # models whose values are compared, besides the one that is checked
ENTRIES = 6  # of an array


class Report(NamedTuple):
    """Whether the moves are `biased`, in words, and their largest error in standard errors."""

    biased: bool
    text: str
    z: float

    def __repr__(self) -> str:
        return self.text


class _Comparison(NamedTuple):
    event: str
    before: float
    after: float
    z: float


def check(model: Model[Any], *, draws: int = 3_000, seed: int | None = None) -> Report:
    """Say whether the classes and proposal schemes in a model are biased.

    States are drawn by the forward sampler, which uses no proposal, and then moved by the users'
    own proposals. Right ones leave the distribution as it was, however slowly they mix.

    >>> class Upward(ppl.Normal):
    ...     def propose_rand(self, rng, rand, condition, mean, sd):
    ...         return rand + rng.normal(0.5, 1), 0.0  # not symmetric, so 0.0 is wrong
    >>> ppl.check(Upward(0, 1), draws=300, seed=1).biased
    True
    """
    if not isinstance(draws, int) or draws < LEAST_DRAWS:
        raise BadValue(f"`draws` must be at least {LEAST_DRAWS}, but it is {show(draws)}.")
    return restarting(lambda problem: _check(problem, draws, seed), Problem.of([model]))


def _check(problem: Problem, draws: int, seed: int | None) -> Report:
    own = [m for m in problem.models if any(hooks(m))]
    random = [m for m in problem.models if not isinstance(m, NoRandModel)]
    watched = list(dict.fromkeys([*problem.report, *own, *reversed(random)]))[: WATCHED + 1]
    forward = Forward(problem, np.random.default_rng(seed))
    forward.setup.keep_apart(watched)
    for each in own:
        if hooks(each).forward and (guide := forward.catalog.guide_of(each)):
            forward.catalog.guides[each] = Unfollowed(guide.payload, guide.sure)
    weights, before, after = _moved_draws(forward, own, watched, draws)
    comparisons = [
        _compare(f"{problem.label(each)}{event}", test, old, new, weights)
        for each, old, new in zip(watched, before, after, strict=True)
        for event, test in _events(old)
    ]
    return _report(problem.label(problem.report[0]), comparisons, weights)


def _moved_draws(
    forward: Forward, own: list[Model[Any]], watched: list[Model[Any]], draws: int
) -> tuple[NDArray[Any], list[Any], list[Any]]:
    """Normalised weights, and each watched model's values before the moves and after them."""
    runs = []
    for _ in range(draws):
        particle, values = forward.run()
        if values is not None:
            weight, before = (particle.order, particle.log_weight), particle.values(watched)
            forward.move(particle, OWN_STEPS, on=own)
            forward.move(particle, OTHER_STEPS)
            runs.append((weight, before, particle.values(watched)))
    lowest = min((run[0][0] for run in runs), default=0)
    runs = [run for run in runs if run[0][0] == lowest]
    logs = np.array([run[0][1] for run in runs])
    weights = np.exp(logs - np.logaddexp.reduce(logs)) if runs else np.ones(1)
    if 1 / np.sum(weights**2) < LEAST_DRAWS / 2:
        raise SearchExhausted(
            f"Too few of {draws:,} forward draws fit the evidence to check the proposals against "
            "them. Check the model with less evidence, or raise `draws`."
        )
    before, after = (list(zip(*(run[at] for run in runs), strict=True)) for at in (1, 2))
    return weights, before, after


def _events(values: Any) -> Iterator[tuple[str, Callable[[Any], bool]]]:
    """Tests of a value: its commonest values, and the quantiles of the numbers in it."""
    keys = [value_key(value) for value in values]
    for key, count in Counter(keys).most_common(12):
        if count >= 10:
            yield f" = {show(values[keys.index(key)])}", lambda v, key=key: value_key(v) == key  # type: ignore[misc]
    for at in range(ENTRIES):
        numbers = [x for value in values if (x := _entry(value, at)) == x]
        if len(set(numbers)) > 12:
            name = f"[{at}]" if at or isinstance(values[0], np.ndarray | list | tuple) else ""
            for edge in np.quantile(numbers, [0.05, 0.25, 0.5, 0.75, 0.95]):
                yield f"{name} < {edge:.3g}", lambda v, at=at, edge=edge: _entry(v, at) < edge  # type: ignore[misc]


def _entry(value: Any, at: int) -> float:
    parts = value.ravel() if isinstance(value, np.ndarray) else value
    parts = parts if isinstance(parts, np.ndarray | list | tuple) else [value]
    is_number = at < len(parts) and kind_of(parts[at]) and not np.ndim(parts[at])
    return float(parts[at]) if is_number else math.nan


def _compare(
    event: str, test: Callable[[Any], bool], old: Any, new: Any, weights: NDArray[Any]
) -> _Comparison:
    before, after = (np.array([test(value) for value in values], float) for values in (old, new))
    shifts = weights * (after - before)
    # Light draws may all flow one way, and be balanced by a heavy one that was not drawn.
    error = math.sqrt(np.sum(shifts**2) + np.sum(weights**2) ** 2)
    z = float(shifts.sum() / error)
    return _Comparison(event, float(weights @ before), float(weights @ after), z)


def _report(label: str, comparisons: list[_Comparison], weights: NDArray[Any]) -> Report:
    worst = max(comparisons, key=lambda c: abs(c.z), default=_Comparison("", 0, 0, 0.0))
    if abs(worst.z) <= THRESHOLD:
        text = (
            f"No bias found in {label}: {len(comparisons)} probabilities agree with "
            f"{1 / np.sum(weights**2):,.0f} forward draws, within {abs(worst.z):.1f} "
            "standard errors."
        )
        return Report(False, text, abs(worst.z))
    text = (
        f"{label} is biased: P({worst.event}) is {worst.before:.3f} by forward sampling, but its "
        f"proposals move that to {worst.after:.3f} ({abs(worst.z):.0f} standard errors). Check the "
        "log ratio that each proposal returns, and that `density_rand` agrees with `init_rand`."
    )
    return Report(True, text, abs(worst.z))
