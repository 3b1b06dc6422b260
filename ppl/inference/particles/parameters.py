"""The random walk that particle marginal Metropolis-Hastings makes on a model's parameters."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ppl.errors import Unsupported
from ppl.inference.particles.fits import Fit
from ppl.model.core import Model
from ppl.model.multivariate import Dirichlet, LKJCholesky, Multinomial
from ppl.model.values import plain
from ppl.structure.observable import is_positive

Values = Mapping[Model[Any], Any]

TARGET_RATE = 0.2  # lower than for exact likelihoods, as noise rejects some good steps
LEAPS, WIDER = 4, 0.5  # one step in so many comes from a fit to the warm-up, widened by this share
REFIT = 25  # warm-up steps between estimates of the walk's shape
_TYPES = {"bool": bool, "int": np.int64, "real": float}


class RandomWalk:
    """Symmetric steps, on logs for positive models. It adapts during the first `warmup` steps."""

    def __init__(self, start: Values, warmup: int) -> None:
        for model in start:
            if isinstance(model, Dirichlet | LKJCholesky | Multinomial):
                raise Unsupported(
                    f"A random walk cannot stay among the values of {model.label}. "
                    "Leave it out of `parameters`, and the filter draws it."
                )
        self.shapes = {model: np.shape(value) for model, value in start.items()}
        cells = [(m, x) for m, value in start.items() for x in np.ravel(value)]
        self.real = np.array([m.continuous for m, _ in cells], bool)
        self.binary = np.array([m.kind == "bool" for m, _ in cells], bool)
        self.logged = np.array([m.continuous and is_positive(m) for m, _ in cells], bool)
        self.point = np.array([x for _, x in cells], float)
        self.point[self.logged] = np.log(self.point[self.logged])
        self.offer, self.walked = self.point, False
        self.factor, self.scale = np.eye(self.real.sum()), 0.3
        self.history: list[Any] = []
        self.warmup, self.steps = warmup, 0
        self.fit: Fit | None = None  # to the warm-up, if all the parameters are real
        self.log_density: float | None = None  # of the latest offer, if it came from that

    def propose(self, rng: np.random.Generator) -> tuple[Values, float]:
        """New values, and the log ratio that corrects for how they were proposed."""
        self.steps += 1
        if self.fit and self.steps % LEAPS == 0:
            self.offer, self.walked = self.fit.draw(rng, 1)[0], False
            both = np.array([self.point, self.offer])
            old, new = self.fit.log_density(both) - both[:, self.logged].sum(axis=1)
            self.log_density = float(new)
            return self._values(), float(old - new)
        self.offer, self.log_density = (offer := self.point.copy()), None if len(offer) else 0.0
        whole = np.flatnonzero(~self.real)
        self.walked = bool(self.real.any()) and (not len(whole) or rng.random() < 0.5)
        if self.walked:
            offer[self.real] += self.scale * self.factor @ rng.standard_normal(len(self.factor))
        elif len(whole) and rng.random() < 0.9:  # else only the filter is run again
            at = rng.choice(whole)
            step = rng.choice([-1, 1]) * rng.geometric(0.5)
            offer[at] = 1 - offer[at] if self.binary[at] else offer[at] + step
        return self._values(), float((offer - self.point)[self.logged].sum())

    def _values(self) -> Values:
        with np.errstate(over="ignore"):
            cells = np.where(self.logged, np.exp(self.offer), self.offer)
        values, start = {}, 0
        for model, shape in self.shapes.items():
            own = cells[start : (start := start + math.prod(shape))]
            values[model] = plain(own.reshape(shape).astype(_TYPES[model.kind or "real"]))
        return values

    def settle(self, accepted: bool, rate: float) -> None:
        """Take the step or not, and learn from it during warm-up."""
        if accepted:
            self.point = self.offer
        if len(self.history) >= self.warmup:
            return
        self.history.append(self.point[self.real])
        if self.walked:
            self.scale *= math.exp(3 * (rate - TARGET_RATE) / math.sqrt(len(self.history) + 8))
        if self.real.any() and len(self.history) % REFIT == 0:
            recent = np.array(self.history[len(self.history) // 2 :])
            moves = len(np.unique(recent, axis=0))
            earlier = self.scale**2 * self.factor @ self.factor.T
            seen = np.atleast_2d(np.cov(recent.T)) * 2.4**2 / len(self.factor)
            share = moves / (moves + 3 * len(self.factor) + 3)
            self.factor = np.linalg.cholesky(share * seen + (1 - share) * earlier)
            self.scale = 1.0
        if len(self.history) == self.warmup and self.real.any() and self.real.all():
            recent = np.array(self.history[self.warmup // 3 :])
            recent += WIDER * (recent - recent.mean(axis=0))
            if len(np.unique(recent, axis=0)) > 2 * len(self.point) + 2:
                with suppress(np.linalg.LinAlgError):
                    self.fit = Fit(recent, np.zeros(len(recent)))
