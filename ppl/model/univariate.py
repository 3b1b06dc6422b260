"""`Univariate`: a distribution of single numbers, with its tails and their inverses."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.errors import Unsupported
from ppl.model.conditions import Between, Condition, Equals, OneOf
from ppl.model.distribution import Distribution, Rng, Shape
from ppl.model.tails import search
from ppl.model.values import kind_of, plain

FAR = -25.0  # the log of a tail beyond which SciPy's quantiles lose their precision


class Univariate[T](Distribution[T]):
    """A distribution of single numbers, with tail probabilities for truncation and intervals."""

    def scipy(self, *params: Any) -> tuple[Any, ...]:
        """SciPy's distribution, followed by its arguments."""
        raise Unsupported(f"{self.label} has no distribution function, so it cannot be truncated.")

    def log_tail(self, x: Any, upper: bool, *params: Any) -> Any:
        """log P(X <= x), or log P(X > x) for the `upper` tail."""
        if not all(isinstance(v, int | float | np.ndarray | np.generic) for v in (x, *params)):
            raise Unsupported(f"{self.label}: its distribution function has no compiled form.")
        family, *args = self.scipy(*params)
        return (family.logsf if upper else family.logcdf)(x, *args)

    def quantile(self, log_p: Any, upper: bool, *params: Any) -> Any:
        """The inverse of `log_tail`."""
        far = np.less(log_p, FAR)
        x = self.near_quantile(np.exp(np.maximum(log_p, FAR)), upper, *params)
        if not far.any():
            return x
        x = np.array(x, float)
        far = np.broadcast_to(far, x.shape)
        goal, *given = (np.broadcast_to(v, x.shape)[far] for v in (log_p, *params))

        def reached(at: Any) -> Any:
            tail = self.log_tail(at, upper, *given)
            return tail <= goal if upper else tail >= goal

        with np.errstate(all="ignore"):
            x[far] = search(reached, goal.shape, whole=not self.continuous)
        return x

    def near_quantile(self, chance: Any, upper: bool, *params: Any) -> Any:
        """Where a tail that is not very thin has this probability."""
        family, *args = self.scipy(*params)
        return (family.isf if upper else family.ppf)(chance, *args)

    def forward(self, rng: Rng, condition: Condition, *values: Any) -> tuple[Any, float] | None:
        """The closed form for an interval, and for listed values of a discrete distribution."""
        batch, params = self.prepare(*values)
        if isinstance(condition, Between) and self.proper:
            return self._forward_between(rng, batch, condition.low, condition.high, params)
        if self.continuous:
            return None
        if isinstance(condition, Equals) and condition.missing is None:
            if batch:
                return self._forward_to(np.asarray(condition.value), batch, params)
            condition = OneOf([condition.value])
        if batch or type(condition) is not OneOf:
            return None
        listed = {plain(v) for v in condition.values if kind_of(v) and not np.ndim(v)}
        allowed = sorted(int(v) for v in listed if v % 1 == 0)
        logs = self.pointwise(np.array(allowed), *params) if allowed else [-math.inf]
        if not (total := float(np.logaddexp.reduce(logs))) > -math.inf:
            return None
        x = allowed[rng.choice(len(allowed), p=np.exp(np.subtract(logs, total)))]
        return bool(x) if self.kind == "bool" else x, total

    def _forward_to(
        self, data: NDArray[Any], batch: Shape, params: tuple[Any, ...]
    ) -> tuple[Any, float] | None:
        if data.shape != batch or not kind_of(data):
            return None
        total = float(np.sum(self.pointwise(data + 0, *params)))
        typed = data.astype(bool if self.kind == "bool" else np.int64)
        return (typed, total) if total > -math.inf else None

    def _forward_between(
        self, rng: Rng, batch: Shape, low: Any, high: Any, params: tuple[Any, ...]
    ) -> tuple[Any, float] | None:
        if np.shape(low) not in ((), batch) or np.shape(high) not in ((), batch):
            return None
        try:
            total = float(np.sum(np.broadcast_to(self.log_mass(low, high, *params), batch)))
        except Unsupported:  # it has no distribution function
            return None
        if not total > -math.inf:
            return None
        x = plain(self.draw_between(rng, batch or None, low, high, *params))
        return (x, total) if np.all(np.isfinite(x)) else None

    def _edges(self, low: Any, high: Any) -> tuple[Any, Any]:
        return (low, high) if self.continuous else (np.ceil(low) - 1, np.floor(high))

    def log_mass(self, low: Any, high: Any, *params: Any) -> Any:
        """log P(low <= X <= high), taken from the nearer tail so that it is accurate far out."""
        low, high = self._edges(low, high)
        if isinstance(high, float) and high == math.inf:
            return self.log_tail(low, True, *params)
        below_high = self.log_tail(high, False, *params)
        if isinstance(low, float) and low == -math.inf:
            return below_high
        above_low, above_high = (self.log_tail(x, True, *params) for x in (low, high))
        upper = above_low < below_high
        larger = np.where(upper, above_low, below_high)
        smaller = np.where(upper, above_high, self.log_tail(low, False, *params))
        return np.where(larger > smaller, larger + np.log(-np.expm1(smaller - larger)), -math.inf)

    def draw_between(self, rng: Rng, size: Shape | None, low: Any, high: Any, *params: Any) -> Any:
        """Draws given low <= X <= high, where that has positive probability."""
        log_mass = self.log_mass(low, high, *params)
        start, end = self._edges(low, high)
        share = np.log1p(-rng.random(size)) + log_mass
        below, above = self.log_tail(start, False, *params), self.log_tail(end, True, *params)
        upper, log_p = np.less(above, below), np.logaddexp(np.minimum(above, below), share)
        if upper.all() or not upper.any():
            x = self.quantile(log_p, bool(upper.all()), *params)
        else:
            x = np.where(upper, *(self.quantile(log_p, up, *params) for up in (True, False)))
        x = np.where(np.isnan(x), np.where(upper, start, end), x)  # the range has no mass
        if self.continuous:
            return np.clip(x, low, high)
        return np.clip(x, start + 1, end).astype(bool if self.kind == "bool" else np.int64)
