"""`World`: the state of many runs of one model, each part of the way through its evidence."""

import math
from collections.abc import Callable, Generator, Hashable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from ppl.inference.particles.script import Script
from ppl.inference.particles.store import Store
from ppl.inference.particles.values import NOBODY, Rows, Some, Values, item
from ppl.model.conditions import Condition
from ppl.model.core import Model
from ppl.model.evidence import Fact

if TYPE_CHECKING:
    from ppl.inference.particles.detours import Detour
    from ppl.inference.particles.guides import Guide
    from ppl.inference.particles.lines import Line
    from ppl.inference.particles.proposals import Proposal

Floats = NDArray[np.float64]

# Besides each model's values, a store holds these under (tag, model), and finished facts.
DENSE = "dense"  # how many of the model's entries were observed by a density
PARTLY = "partly"  # which those are, where point masses may have met the others
FAILED = "failed"  # it has no value, because of an error
RESULT = "result"  # it is the result of a Chain that was expanded during the run
SCORE = "score"  # the log density of each draw, under what it was drawn from
STRAYED = "strayed"  # on its own: a detour took the particle where the prior all but never goes
FAULT = "fault"  # on its own: the first error that a particle met


class Want(NamedTuple):
    """What is asked of a model: a `hint` that it may follow, or a `value` that it must have."""

    hint: Condition | None = None
    value: Values | None = None  # if it varies, it has a row for every particle of the world
    missing: NDArray[np.bool_] | None = None
    solved: bool = False  # the value was computed, so it holds only up to rounding


Visit = Generator[tuple[Model[Any], Rows, Want], Some, Some]


class World:
    """The particles' values, and the weight that each has gained since it last stopped.

    A particle is asleep if its weight is zero, or if it has stopped after a piece of evidence.
    """

    def __init__(self, script: Script, size: int, rng: np.random.Generator) -> None:
        self.script, self.size, self.rng = script, size, rng
        self.store = Store(size)
        self.weighs = True  # false for the prior, where any error is raised at once
        self.given: Mapping[Model[Any], NDArray[Any]] | None = None
        self.guide: Mapping[Model[Any], Guide] = {}
        self.detours: Mapping[Model[Any], Detour] = {}
        self.tilts: dict[Model[Any], Floats] | None = None  # for scouts: each detour's log weights
        self.pinned: Mapping[Model[Any], Any] = {}  # parameters that are held, with their density
        self.expiries: list[list[Model[Any]]] | None = None  # what to let go of after each fact
        self.lines: Mapping[Fact, Line] = {}  # short cuts
        self.tapes: dict[int, tuple[Any, Any]] = {}  # for each form of line: its tape, and memory
        self.tested: list[tuple[Fact, Rows]] = []  # who met each condition of the latest stage
        self.pulse: Callable[[], None] = lambda: None  # called often; it may end the run
        self.proposal: Proposal | None = None
        self.expansions: WeakValueDictionary[Hashable, Model[Any]] = WeakValueDictionary()
        self.unmatched: dict[Any, Exception | None] = {}  # by origin: observations with no density
        self.suspect: Model[Any] | None = None
        self.gain: Floats | None = None
        self.dead: NDArray[np.bool_] | None = None
        self.asleep: NDArray[np.bool_] | None = None
        self.densities: NDArray[np.int64] | None = None  # used where a point mass might have been
        self.stages = self.first_fact = self.lost = 0
        self.marked_fact = 0  # the first fact when the latest stage began
        self.forgotten = 0  # the facts whose expiries have been let go of
        self.paused = self.all_asleep = self.finished = False

    def blank(self) -> World:
        """A world like this one, in which nothing has been drawn."""
        other = World(self.script, self.size, self.rng)
        other.guide, other.pinned, other.pulse = self.guide, self.pinned, self.pulse
        other.expansions, other.unmatched = self.expansions, self.unmatched
        other.detours = self.detours
        return other

    def rewound(self) -> World:
        """This world as it was before its latest stage."""
        other = self.blank()
        other.store, other.stages = self.store.rewound(), self.stages - 1
        other.first_fact = self.marked_fact
        return other

    @property
    def has_more(self) -> bool:
        """Whether some particle may have evidence still to meet."""
        script = self.script
        if self.finished or self.first_fact < len(script.facts):
            return not self.finished
        return bool(script.nested or script.hidden or (self.pinned and not self.stages))

    def awake(self, rows: Rows) -> Rows:
        """Those of `rows` that are still running."""
        if self.all_asleep:
            return NOBODY
        if self.asleep is None:
            return rows
        sleeping = self.asleep[rows]
        return rows[~sleeping] if sleeping.any() else rows

    def weigh(self, rows: Rows, log_weights: Any) -> None:
        """Multiply some particles' weights. An array is kept, so it must not be used again."""
        if self.gain is None and len(rows) == self.size and np.ndim(log_weights):
            self.gain = log_weights
        else:
            self.gain = np.zeros(self.size) if self.gain is None else self.gain
            self.gain[rows if len(rows) < self.size else ...] += log_weights
        if not (log_weights.min() if np.ndim(log_weights) else log_weights) > -math.inf:
            self.lost += int(np.isnan(self.gain[rows]).sum())
            self.kill(rows[~(self.gain[rows] > -math.inf)])

    def kill(self, rows: Rows) -> None:
        """Give some particles weight zero."""
        if len(rows):
            self.gain = np.zeros(self.size) if self.gain is None else self.gain
            self.gain[rows] = -math.inf
            self.dead, self.asleep = self._marked(self.dead, rows), self._marked(self.asleep, rows)

    def pause(self, rows: Rows) -> None:
        """Stop some particles until the next stage."""
        if len(rows) == self.size:
            self.paused = self.all_asleep = True
        elif len(rows):
            self.asleep, self.paused = self._marked(self.asleep, rows), True

    def _marked(self, mask: NDArray[np.bool_] | None, rows: Rows) -> NDArray[np.bool_]:
        mask = np.zeros(self.size, bool) if mask is None else mask
        mask[rows if len(rows) < self.size else ...] = True
        return mask

    def fail(self, errors: Some) -> None:
        """Note errors, which are raised only if their particles survive the evidence."""
        if len(errors.rows) and not self.weighs:
            raise item(errors.values, 0)
        if len(strayed := self.store.get(STRAYED, errors.rows).rows):
            self.lost += len(strayed)
            self.kill(strayed)
        earlier = self.store.get(FAULT, errors.rows).rows
        self.store.put(FAULT, errors.where(~np.isin(errors.rows, earlier)))

    def raise_faults(self, alive: Rows) -> None:
        """Raise any error that a particle of positive weight has met."""
        faults = self.store.get(FAULT, alive)
        if len(faults.rows):
            raise item(faults.values, 0)
        for error in filter(None, self.unmatched.values()):
            raise error

    def resample(self, parents: Rows) -> None:
        """Make particle i a copy of the living particle `parents[i]`."""
        self.store.resample(parents)
        self.dead = None
        if self.densities is not None:
            self.densities = self.densities[parents]
