"""NumPy's functions on a tape and on dual numbers, against NumPy and finite differences."""

import numpy as np
import pytest
from scipy import special

from tests.tapes import differences, on_tape

rng = np.random.default_rng(0)
TALL, WIDE, LOWER = rng.normal(size=(23, 4)), rng.normal(size=(3, 4)), np.tri(4) + np.eye(4)


def spd(m):
    return np.swapaxes(m, -1, -2) @ m + np.eye(m.shape[-1])


# Each takes a vector of 4, a 3 by 4 matrix and a scalar.
CASES = {
    "broadcast": lambda v, m, s: (v * m - s) / (2 + m[:, :1] ** 2) + WIDE,
    "scalars": lambda v, m, s: s * s - 3 * s + 1 / s - (2 - s) + abs(-s) ** 1.5,
    "scalar and vector": lambda v, m, s: (s - v) * (v - s) + (s + v) / s + s / v - 2 * v - 1,
    "entries": lambda v, m, s: v[0] * v[-1] + m[1, 2] * m[-1][0] + sum(v),
    "slices": lambda v, m, s: v[1:] * v[:-1] + v[::-1][:3] + m[:, 1] + m[1:, ::2].sum(),
    "fancy": lambda v, m, s: v[[0, 0, 3, -1]] * m[[0, 2, 2, 1], [1, 1, 1, 0]],
    "mask": lambda v, m, s: m[WIDE > 0] * m[..., None, 0].sum(),
    "empty": lambda v, m, s: v[:0].sum() + np.prod(m[:0]) + np.concatenate([v[4:] * s, v]),
    "sums": lambda v, m, s: m.sum(0) * m.sum(axis=1, keepdims=True) + np.sum(m),
    "long sum": lambda v, m, s: np.exp(TALL * v).sum(0) + (TALL + v).mean(axis=0),
    "moments": lambda v, m, s: m.var(0) + np.std(m, ddof=1) + np.linalg.norm(v),
    "prod": lambda v, m, s: m.prod(0) + np.prod(m) + np.cumprod(v),
    "max": lambda v, m, s: m.max(0) + np.min(m, 1)[:, None] + v.max(),
    "argmax": lambda v, m, s: m.argmax(0) + np.argmin(v) + s,
    "computed index": lambda v, m, s: m[m.argmax(0), np.arange(4)] + v[np.argmin(v) - 4],
    "computed rows": lambda v, m, s: m[..., v.argmax()] * m[m.argmin(0)].sum(),
    "take": lambda v, m, s: np.take_along_axis(m, m.argmax(1)[:, None], 1) + np.take(v, [1, 2]),
    "cumsum": lambda v, m, s: np.cumsum(m, 0) * m.cumsum(1) + m.cumsum()[:4],
    "diff": lambda v, m, s: np.diff(m, axis=0) + np.diff(v, prepend=0) + np.diff(v, 3),
    "stack": lambda v, m, s: np.stack([v, m[0], np.ones(4), s * v], axis=-1),
    "scalar stack": lambda v, m, s: np.stack([s, v[1], 2.0, s, np.exp(s)]) ** 2,
    "concatenate": lambda v, m, s: np.concatenate([m, m * s, WIDE[:, :1]], axis=1),
    "other joins": lambda v, m, s: np.vstack([v, m]) @ np.append(v[1:], s) + np.hstack([s, v[1:]]),
    "moves": lambda v, m, s: np.tile(v, 3) * np.repeat(v, 3) + np.roll(np.flip(m, 1), 5).ravel(),
    "reshape": lambda v, m, s: m.T.reshape(2, -1, 3).transpose(2, 0, 1) * v.reshape((2, 2)),
    "triangles": lambda v, m, s: np.diag(v) + np.tril(np.outer(v, m[0])) + np.diag(m).sum(),
    "broadcast_to": lambda v, m, s: np.broadcast_to(s, (3, 4)) * np.broadcast_to(v, (3, 4)),
    "where": lambda v, m, s: np.where((m > 0) & ~(v < 0) | (s > 9), m * v, s) + np.where(s, v, 0),
    "tests": lambda v, m, s: np.all(m > -1, axis=0) * s + np.any(m > 1) + (v > 0).astype(float),
    "clip": lambda v, m, s: np.clip(m, -0.5, s) + v.clip(min=0) + np.round(v, 1),
    "log-sum-exp": lambda v, m, s: np.logaddexp.reduce(m) + np.logaddexp.reduce(m.ravel()),
    "long log-sum-exp": lambda v, m, s: np.logaddexp.reduce(TALL * v, axis=0),
    "matvec": lambda v, m, s: m @ v + v @ m.T + WIDE @ v + np.dot(v, v) + m @ WIDE[0],
    "tall matvec": lambda v, m, s: np.tanh(TALL @ v) @ TALL + np.sin(v @ TALL.T) @ (TALL * s),
    "matmul": lambda v, m, s: (m.T @ m) @ (m.T @ WIDE).T + (m @ m.T).trace() + m.T @ m[:, :1],
    "batches": lambda v, m, s: m.reshape(3, 2, 2) @ np.stack([v, v * s, v]).reshape(3, 2, 2),
    "long batch": lambda v, m, s: (TALL * v).reshape(23, 2, 2) @ (TALL + s).reshape(23, 2, 2),
    "cholesky": lambda v, m, s: np.linalg.cholesky(spd(m)),
    "lower only": lambda v, m, s: np.linalg.cholesky(m[:, :3] + 9 * np.eye(3)),
    "triangular": lambda v, m, s: np.linalg.solve(np.linalg.cholesky(spd(m)), m.T),
    "transposed": lambda v, m, s: np.linalg.solve(np.linalg.cholesky(spd(m)).T, v),
    "solve": lambda v, m, s: np.linalg.solve(m[:, :3], m) + np.linalg.solve(m[:, 1:].T, m),
    "known matrix": lambda v, m, s: np.linalg.solve(LOWER, v) + np.linalg.solve(spd(WIDE), v),
    "shared matrix": lambda v, m, s: np.linalg.solve(spd(m), m[..., None]),
    "inverse": lambda v, m, s: np.linalg.inv(m.reshape(3, 2, 2)),
    "determinant": lambda v, m, s: np.linalg.det(m.reshape(3, 2, 2)) + np.linalg.det(m[:, :3]),
    "logdet": lambda v, m, s: np.linalg.slogdet(m[:, 1:]).logabsdet,
    "precision": lambda v, m, s: gaussian(np.linalg.cholesky(np.linalg.inv(spd(m) * s)), m * v),
    "Gaussian": lambda v, m, s: gaussian(np.linalg.cholesky(spd(m) * s), m * v),
    "tensordot": lambda v, m, s: (
        np.tensordot(m, m, (0, 0)) + np.tensordot(m, WIDE) + np.inner(v, v)
    ),
    "einsum": lambda v, m, s: np.einsum("ij,kj,j->ki", m, WIDE, v) + np.einsum("ii", m[:, 1:]),
    "kron": lambda v, m, s: np.kron(m, v[:2]) + np.kron(v.reshape(1, 4), m[:, :2]),
    "convolve": lambda v, m, s: np.hstack(
        [np.convolve(v, m.ravel(), mode) for mode in ("full", "same", "valid")]
    ),
    "pad": lambda v, m, s: np.pad(m, 1, constant_values=2) * np.pad(v, (2, 0), "wrap"),
    "sort": lambda v, m, s: (
        np.sort(m, 0) + np.sort(m) * np.argsort(v) + np.median(m, 0) + np.ptp(v)
    ),
    "interp": lambda v, m, s: np.interp(m, [-1, 0, 0.5, 1], v) + np.searchsorted([0, 0.5], v),
    "select": lambda v, m, s: np.select([m > 0.5, m > 0], [v, m], s) + np.isin(v > 0, [1]),
    "average": lambda v, m, s: np.average(m, 1, v**2) + np.nanmean(m * [1, np.nan, 1, 1], 1),
    "polynomials": lambda v, m, s: np.polyval(v, m[:, :3]) + np.linalg.matrix_power(m[:, 1:], 5),
    "split": lambda v, m, s: np.multiply(*np.split(m, 2, axis=1)),
    "logs": lambda v, m, s: (
        np.log(1 - special.expit(m)[1])
        + np.log1p(np.exp(v))
        + special.xlog1py(s, -np.stack([special.expit(s), *special.expit(v[1:])]))
    ),
    "Poisson": lambda v, m, s: special.xlogy([0, 1, 5, 2], np.exp(v)) - special.gammaln(v**2),
}


def gaussian(factor, rows):
    white = np.linalg.solve(factor, rows.T)
    return -0.5 * np.sum(white**2) - 3 * np.log(np.diagonal(factor)).sum()


def inputs():
    rng = np.random.default_rng(1)
    return rng.normal(size=4), rng.normal(size=(3, 4)), 0.7


@pytest.mark.parametrize("optimise", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_tape_agrees_with_numpy(name, optimise):
    f, args = CASES[name], inputs()
    expected = f(*args)
    weights = np.random.default_rng(2).normal(size=np.shape(expected))
    value, total, slope = on_tape(f, *args, weights=weights, optimise=optimise)
    assert value.shape == np.shape(expected)
    np.testing.assert_allclose(value, expected, rtol=1e-11, atol=1e-13)
    assert total == pytest.approx(np.sum(expected * weights), rel=1e-11)
    numerical = differences(lambda *args: np.sum(f(*args) * weights), *args, step=1e-5)
    np.testing.assert_allclose(slope, numerical, rtol=1e-6, atol=1e-7)
