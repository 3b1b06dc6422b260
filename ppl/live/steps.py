"""One move at a time, told in words. A spare chain makes them, which leaves the draws alone."""

import math
from collections import deque
from typing import Any, NamedTuple

from ppl.inference.seeds import chain_generators
from ppl.inference.trace import Trace, length
from ppl.live.cards import Data
from ppl.live.catalogue import Catalogue
from ppl.live.epoch import Epoch
from ppl.live.wording import restriction
from ppl.model.conditions import Condition
from ppl.structure.draws import Batch

MAX_LINES = 8  # updated models, or factors, that are listed for one move
MAX_SKIPPED, ROUNDING = 500, 1e-9
MAX_PATHS = 16
MAX_OUTCOMES = 24
FACTORS = {
    "prior": "prior of {}, new ÷ old",
    "likelihood": "likelihood of {}, new ÷ old",
    "evidence": "evidence on {}, new ÷ old",
    "proposal": "proposal of {}, back ÷ forth",
}
EXPLAINED = {"mh", "metropolis", "hmc", "nuts"}


class Path(NamedTuple):
    """The states that one move looked at, and the one at which it ended."""

    points: Trace
    end: Trace
    moved: bool


class Story(NamedTuple):
    """The moves made so far in one epoch. The newest path comes first."""

    epoch: int = -1
    move: Data | None = None
    outcomes: tuple[bool, ...] = ()
    paths: tuple[Path, ...] = ()


def can_explain(epoch: Epoch) -> bool:
    """Whether this epoch's sampler makes moves that can be told."""
    return epoch.sampler is not None and epoch.sampler.plan[0].method in EXPLAINED


class Stepper:
    """Holds the spare chain, and the `story` of its moves."""

    def __init__(self) -> None:
        self.story = Story()
        self._state: Any = None

    def move(self, epoch: Epoch, catalogue: Catalogue, risky: bool = False) -> None:
        """Make one move, from where the first chain is. `risky` skips MH's sure moves first."""
        sampler: Any = epoch.sampler
        if not can_explain(epoch):
            return
        story = self.story
        if story.epoch != epoch.number:
            rng = chain_generators(epoch.settings.seed, epoch.settings.chains + 1)[-1]
            self._state, story = sampler.init(rng, 0, epoch.states[0]), Story(epoch.number)
        for _ in range(MAX_SKIPPED):
            record = sampler.explain(self._state)
            if not risky or getattr(record, "log_ratio", -1) < -ROUNDING:
                break
        paths = deque(story.paths, MAX_PATHS)
        if hasattr(record, "path"):
            points = Trace(sampler.columns, [Batch(record.path, {})])
            paths.appendleft(Path(points, Trace(sampler.columns, [record.batch]), record.moved))
            move = _transition(record, sampler.plan[0].method)
        else:
            move = _proposal(record, catalogue)
        outcomes = (*story.outcomes, move["accepted"])[-MAX_OUTCOMES:]
        self.story = Story(epoch.number, move, outcomes, tuple(paths))


def _transition(record: Any, method: str) -> Data:
    """A move of a compiled sampler."""
    stats = {name: stat[0] for name, stat in record.batch.stats.items()}
    steps = length(Batch(record.path, {})) - 1
    leapfrog = (
        f"Draw a momentum, and follow the gradient for {steps} leapfrog step{'s' * (steps != 1)}"
    )
    proposal = {
        "metropolis": "A random step from the present point.",
        "hmc": f"{leapfrog}.",
        "nuts": f"{leapfrog}, until the path turns back. Pick one of its points, by their density.",
    }[method]
    outcome = "Diverged" if stats.get("diverging") else "Accepted" if record.moved else "Rejected"
    return {
        "proposal": proposal,
        "passed": [],
        "updates": [],
        "factors": [],
        "chance": None if method == "nuts" else stats.get("acceptance_rate"),
        "accepted": record.moved,
        "outcome": "Moved" if method == "nuts" and outcome == "Accepted" else outcome,
    }


def _proposal(record: Any, catalogue: Catalogue) -> Data:
    """A step of the paper's algorithm."""
    name, label = catalogue.name, catalogue.label
    changed = [(m, label(old), label(new)) for m, old, new in record.updated if not m.fixed]
    changed = [(m, old, new) for m, old, new in changed if old != new]
    changed.sort(key=lambda change: change[0] not in catalogue.ids)
    factors = [
        (FACTORS.get(what, what).format(m is None or name(m)), log)
        for what, m, log in record.factors
    ]
    if len(factors) > MAX_LINES:
        rest = factors[MAX_LINES - 1 :]
        factors[MAX_LINES - 1 :] = [(f"{len(rest):,} more factors", sum(log for _, log in rest))]
    return {
        "proposal": _proposed(record, catalogue) + " It is the same as before." * (not changed),
        "passed": [
            [name(m), _wanted(condition, catalogue)] for m, condition in record.passed[:MAX_LINES]
        ],
        "updates": [[name(m), f"{old} → {new}"] for m, old, new in changed[:MAX_LINES]],
        "more": max(len(changed) - MAX_LINES, 0),
        "factors": [[what, from_log(log)] for what, log in factors]
        or [["all factors cancel", "1"]],
        "ratio": from_log(record.log_ratio),
        "chance": math.exp(min(record.log_ratio, 0)),
        "accepted": record.accepted,
        "outcome": "Accepted" if record.accepted else "Rejected",
    }


def _proposed(record: Any, catalogue: Catalogue) -> str:
    names = [*map(catalogue.name, record.proposed[:3]), *["others"] * (len(record.proposed) > 3)]
    if not names:
        return f"{record.move.capitalize()}."
    how = "" if record.move == "one model" else f" ({record.move})"
    return f"A value for {' and '.join(names)}{how}."


def _wanted(condition: Condition, catalogue: Catalogue) -> str:
    return restriction("it", condition, catalogue) or f"it satisfies {condition!r}"


def from_log(log: float, digits: int = 3) -> str:
    """The number with this logarithm, however small or large."""
    if not math.isfinite(log):
        return "0" if log < 0 else "∞"
    if abs(log) < 600:
        return f"{math.exp(log):.{digits}g}"
    power = math.floor(log / math.log(10))
    return f"{math.exp(log - power * math.log(10)):.{digits}g}e{power:+}"
