"""Distributions of vectors and matrices."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.errors import BadType, BadValue
from ppl.model.continuous import LOG_ROOT_2PI, TINY
from ppl.model.core import Constant
from ppl.model.distribution import Distribution, Rng, Shape, ShapeLike
from ppl.model.special import special
from ppl.model.supports import (
    COUNT,
    MATRIX,
    POSITIVE,
    POSITIVE_VECTOR,
    VECTOR,
    WEIGHTS,
    CorrelationCholesky,
    Counts,
    RealVector,
    Simplex,
    Support,
)
from ppl.model.values import show


class Dirichlet(Distribution[Any]):
    """A vector of probabilities, with mean `alpha / sum(alpha)`.

    >>> ppl.Dirichlet([1, 1, 1], shape=5).shape
    (5, 3)
    """

    parameters = (("alpha", POSITIVE_VECTOR),)
    event_ndim = 1

    def __init__(self, alpha: Any, *, shape: ShapeLike = None, name: str | None = None) -> None:
        super().__init__(alpha, shape=shape, name=name)

    def event(self, *shapes: Shape) -> Shape:
        return shapes[0][-1:]

    def support(self, alpha: Any) -> Support:
        return Simplex()

    def log_density(self, x: Any, alpha: Any) -> Any:
        constant = special.gammaln(np.sum(alpha, axis=-1)) - np.sum(special.gammaln(alpha), axis=-1)
        return constant + np.sum(special.xlogy(alpha - 1, x), axis=-1)

    def draw(self, rng: Rng, size: Shape | None, alpha: Any) -> Any:
        # Gamma(a) = Gamma(a + 1) U^(1/a), taken in logs because a small alpha underflows.
        shape = (*(size or ()), alpha.shape[-1])
        logs = (
            np.log(rng.standard_gamma(alpha + 1, shape)) - rng.standard_exponential(shape) / alpha
        )
        weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
        return np.maximum(weights / weights.sum(axis=-1, keepdims=True), TINY)


class Multinomial(Distribution[Any]):
    """How many of `n` trials fall in each class, where `p` holds the classes' weights.

    >>> ppl.Multinomial(10, [0.2, 0.3, 0.5]).shape
    (3,)
    """

    parameters = (("n", COUNT), ("p", WEIGHTS))
    kind = "int"
    continuous = False
    event_ndim = 1

    def __init__(self, n: Any, p: Any, *, shape: ShapeLike = None, name: str | None = None) -> None:
        super().__init__(n, p, shape=shape, name=name)

    def event(self, *shapes: Shape) -> Shape:
        return shapes[1][-1:]

    def support(self, n: Any, p: Any) -> Support:
        return Counts(n)

    def log_density(self, x: Any, n: Any, p: Any) -> Any:
        terms = special.xlogy(x, p / np.sum(p, axis=-1, keepdims=True)) - special.gammaln(x + 1)
        return special.gammaln(n + 1) + np.sum(terms, axis=-1)

    def draw(self, rng: Rng, size: Shape | None, n: Any, p: Any) -> Any:
        return rng.multinomial(np.int64(n), p / np.sum(p, axis=-1, keepdims=True), size)


class MultivariateNormal(Distribution[Any]):
    """A normal vector with covariance `cov`, or with its lower Cholesky factor `cholesky`.

    >>> ppl.MultivariateNormal([0, 0], [[1, 0.9], [0.9, 1]]).shape
    (2,)
    """

    parameters = (("mean", VECTOR), ("cov", MATRIX))
    event_ndim = 1

    def __init__(
        self,
        mean: Any,
        cov: Any = None,
        *,
        cholesky: Any = None,
        shape: ShapeLike = None,
        name: str | None = None,
    ) -> None:
        if (cov is None) == (cholesky is None):
            raise BadType(f"{name or 'MultivariateNormal'} takes either `cov` or `cholesky=`.")
        self.factored = cov is None
        matrix = cholesky if self.factored else cov
        if getattr(mean, "shape", ()) == () and not isinstance(mean, list | tuple):
            mean = mean * np.ones(1)
        super().__init__(mean, matrix, shape=shape, name=name)
        if type(self.args[1]) is Constant:
            self._check_matrix(self.args[1].value)

    def _check_matrix(self, matrix: NDArray[Any]) -> None:
        self.check(np.zeros(1), matrix)
        covariance = self._covariance(matrix)
        if not np.all(np.isfinite(_cholesky(covariance))):
            raise BadValue(
                f"{self.label}: the covariance must be positive definite, but it is "
                f"{show(covariance)}. If it is nearly so, add a little to its diagonal."
            )

    def check(self, *params: Any) -> None:
        super().check(*params)
        self.check_form(params[1])

    def check_form(self, matrix: Any, tolerance: float = 1e-8) -> None:
        """Raise `BadValue` unless a covariance is symmetric, or a factor lower triangular."""
        wanted = np.tril(matrix) if self.factored else np.swapaxes(matrix, -1, -2)
        if np.max(abs(matrix - wanted)) > tolerance * np.max(abs(matrix)):
            demand = (
                "cholesky must be lower triangular" if self.factored else "cov must be symmetric"
            )
            raise BadValue(
                f"{self.label}: {demand}, but it is {show(matrix)}. Pass a covariance as `cov`, "
                "and a factor, such as `sd[:, None] * LKJCholesky(n, eta)`, as `cholesky=`."
            )

    @property
    def family(self) -> Any:
        return super().family, self.factored

    def event(self, *shapes: Shape) -> Shape:
        mean, cov = shapes
        if cov[-1] != cov[-2] or mean[-1] not in (1, cov[-1]):
            raise BadValue(
                f"{self.label}: the mean has shape {mean}, which does not fit a covariance of "
                f"shape {cov}."
            )
        return cov[-1:]

    def support(self, mean: Any, cov: Any) -> Support:
        return RealVector()

    def factor(self, matrix: Any) -> Any:
        """The lower Cholesky factor, from the second parameter."""
        return matrix if self.factored else _cholesky(matrix)

    def _covariance(self, matrix: Any) -> Any:
        return matrix @ np.swapaxes(matrix, -1, -2) if self.factored else matrix

    def log_density(self, x: Any, mean: Any, cov: Any) -> Any:
        return _normal(x - mean, self.factor(cov))

    def draw(self, rng: Rng, size: Shape | None, mean: Any, cov: Any) -> Any:
        noise = rng.standard_normal((*(size or ()), cov.shape[-1], 1))
        return mean + (self.factor(cov) @ noise)[..., 0]

    def _rows(self, x: Any, mean: Any, cov: Any) -> Iterator[tuple[Any, Any, Any]]:
        mean = np.broadcast_to(mean, x.shape)
        cov = np.broadcast_to(self._covariance(cov), (*x.shape, x.shape[-1]))
        return ((at, mean[at], cov[at]) for at in np.ndindex(x.shape[:-1]))

    def log_observed(self, x: Any, missing: NDArray[np.bool_], *params: Any) -> Any:
        result = np.zeros(x.shape[:-1])
        for at, mean, cov in self._rows(x, *params):
            seen = ~missing[at]
            if seen.any():
                result[at] = _normal((x[at] - mean)[seen], _cholesky(cov[np.ix_(seen, seen)]))
        return result

    def complete(self, rng: Rng, x: Any, missing: NDArray[np.bool_], *params: Any) -> Any:
        result = np.array(x, dtype=float)
        for at, mean, cov in self._rows(result, *params):
            # With the seen entries first, they fix the leading part of the standard noise.
            order, seen = np.argsort(missing[at], kind="stable"), int(np.sum(~missing[at]))
            factor = _cholesky(cov[np.ix_(order, order)])
            noise = rng.standard_normal(len(order))
            noise[:seen] = np.linalg.solve(factor[:seen, :seen], (result[at] - mean)[order[:seen]])
            result[at][order[seen:]] = (mean[order] + factor @ noise)[seen:]
        return result


def _cholesky(matrix: Any) -> Any:
    """The factor, or NaN if there is none, which engines count as a failed proposal."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.full(matrix.shape, np.nan)


def _normal(residual: Any, factor: Any) -> Any:
    size = factor.shape[-1]
    if factor.ndim > 2:
        z = np.linalg.solve(factor, residual[..., None])[..., 0]
    elif residual.ndim == 1:
        z = np.linalg.solve(factor, residual)
    else:
        z = np.linalg.solve(factor, residual.reshape(-1, size).T).T.reshape(residual.shape)
    diagonal = factor[..., np.arange(size), np.arange(size)]
    log_volume = np.sum(np.log(abs(diagonal)), axis=-1)
    return -0.5 * np.sum(np.square(z), axis=-1) - log_volume - size * LOG_ROOT_2PI


class LKJCholesky(Distribution[Any]):
    """The lower Cholesky factor of an `n` by `n` correlation matrix.

    `eta` = 1 is uniform over such matrices, and more favours weak correlations. The density is
    that of the entries below the diagonal.

    >>> factor = ppl.LKJCholesky(3, 2)
    >>> (factor @ factor.T).shape
    (3, 3)
    """

    parameters = (("eta", POSITIVE),)
    event_ndim = 2

    def __init__(
        self, n: int, eta: Any = 1.0, *, shape: ShapeLike = None, name: str | None = None
    ) -> None:
        if not isinstance(n, int | np.integer) or n < 2:
            raise BadValue(f"{name or 'LKJCholesky'}: n must be 2 or more, but it is {show(n)}.")
        self.n = int(n)
        super().__init__(eta, shape=shape, name=name)

    @property
    def family(self) -> Any:
        return super().family, self.n

    def event(self, *shapes: Shape) -> Shape:
        return self.n, self.n

    def support(self, eta: Any) -> Support:
        return CorrelationCholesky()

    def log_density(self, x: Any, eta: Any) -> Any:
        total = 0.0
        for row in range(1, self.n):
            # The row's free entries lie in a ball, with density (1 - r²)^(b - 1).
            b = eta + (self.n - 1 - row) / 2
            volume = special.gammaln(b) - special.gammaln(b + row / 2) + row / 2 * math.log(math.pi)
            total = total + (2 * b - 2) * np.log(x[..., row, row]) - volume
        return total

    def draw(self, rng: Rng, size: Shape | None, eta: Any) -> Any:
        batch = size or ()
        factor = np.zeros((*batch, self.n, self.n))
        factor[..., 0, 0] = 1
        for row in range(1, self.n):
            rest = np.maximum(rng.beta(eta + (self.n - 1 - row) / 2, row / 2, batch), TINY)
            direction = rng.standard_normal((*batch, row))
            direction /= np.linalg.norm(direction, axis=-1, keepdims=True)
            factor[..., row, :row] = np.sqrt(1 - rest)[..., None] * direction
            factor[..., row, row] = np.sqrt(rest)
        return factor
