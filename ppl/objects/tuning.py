"""What warm-up learns about the proposals for one model."""

import math

TARGET = 0.44  # the best acceptance rate for a random walk in one dimension
CALM, TROUBLED = 0.004, 0.5  # the least and the greatest share of joint moves
UNTRIED, WARY = 0.02, 0.1  # that share before warm-up; the same if a start was hard to find
DEARER = 5  # a joint move costs about this many single ones
USEFUL = 0.1  # the acceptance rate that earns joint moves their whole share, where no wall is met


class Scale:
    """The size of a random walk's steps."""

    def __init__(self, size: float = 1.0, target: float = TARGET) -> None:
        self.size, self.target, self.steps = size, target, 0

    def learn(self, accepted: bool) -> None:
        """Grow after an acceptance and shrink after a rejection, by less and less."""
        self.steps += 1
        gain = max(0.05, 2.5 / math.sqrt(self.steps))
        self.size = min(1e150, max(1e-150, self.size * math.exp(gain * (accepted - self.target))))


class Rate:
    """The acceptance rate of one kind of proposal."""

    def __init__(self) -> None:
        self.tried = self.accepted = 0

    def learn(self, accepted: bool) -> None:
        """Count an outcome."""
        self.tried += 1
        self.accepted += accepted

    @property
    def value(self) -> float:
        """The rate, drawn towards a half while there are few outcomes."""
        return (self.accepted + 1) / (self.tried + 2)


class Tuning:
    """The shares of each kind of move for one model, and its step sizes.

    `joint` is the share of moves that change other models too. In the rest, `prior` is that of
    fresh draws, and `keep` that in which a Chain's new result takes over the old one's values.
    A model of a user's `own` class has no single moves of the default kind.
    """

    def __init__(self, own: bool = False) -> None:
        self.own = own
        self.joint, self.prior, self.keep = 1.0 if own else UNTRIED, 0.25, 0.5
        self.scales: dict[int, Scale] = {}  # by entry; -1 is for the whole array
        self.alone, self.priors, self.kept, self.renewed = Rate(), Rate(), Rate(), Rate()
        self.switches = False  # a step of this model has changed the result of a Chain
        self.joined = Rate()  # of joint moves that changed this model
        self.walled = False  # a step of this model has led to a state of weight zero

    def scale(self, entry: int) -> Scale:
        """The scale for an entry."""
        if entry not in self.scales:
            self.scales[entry] = Scale(0.3, 0.3) if entry < 0 else Scale()
        return self.scales[entry]

    def learn(self, accepted: bool, learner: Rate | Scale | None) -> None:
        """Learn from a step that proposed this model alone."""
        self.alone.learn(accepted)
        if learner:
            learner.learn(accepted)
        if self.alone.tried % 8 == 0:
            self.settle()

    def settle(self) -> None:
        """Set the shares from the rates."""
        if self.alone.tried and not self.own:
            single = max(
                DEARER * self.alone.accepted / self.alone.tried, USEFUL * (not self.walled)
            )
            worth = min(1.0, self.joined.value / single) ** 2 if single else 1.0
            self.joint = max(CALM, TROUBLED * worth * (1 - self.alone.value / 0.15))
        if self.priors.tried:
            self.prior = min(0.9, max(0.05, 1.5 * self.priors.value**2))
        if self.kept.tried and self.renewed.tried:
            share = self.kept.value / (self.kept.value + self.renewed.value)
            self.keep = min(0.9, max(0.1, share))
