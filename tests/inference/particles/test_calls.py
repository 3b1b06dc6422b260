"""Functions of all the particles at once give what they give for each in turn."""

import numpy as np
import pytest

import ppl
from ppl.inference.particles import functions

TABLE = np.arange(12.0).reshape(3, 4)
EXPRESSIONS = [
    lambda v, m, k, b: v * m[0] - k + b,
    lambda v, m, k, b: m * v + k,
    lambda v, m, k, b: TABLE.T @ v,
    lambda v, m, k, b: v @ TABLE,
    lambda v, m, k, b: m @ v + v @ m + v @ v,
    lambda v, m, k, b: m @ m.T @ TABLE,
    lambda v, m, k, b: TABLE.T @ m,
    lambda v, m, k, b: v[k] + m[k, 2 - k] + m[k][1],
    lambda v, m, k, b: m[:, k],
    lambda v, m, k, b: m[[0, 2], 1:] + v[[1, 1]],
    lambda v, m, k, b: np.sum(m, axis=0) + np.max(m, axis=-1) + np.mean(m),
    lambda v, m, k, b: np.cumsum(v) + np.sort(v) + np.argmax(v),
    lambda v, m, k, b: np.where(v > 0, v, m[0, 0]) + np.clip(v, -1, k),
    lambda v, m, k, b: np.concatenate([v, m[1]]) + np.stack([v, v]).reshape(-1),
    lambda v, m, k, b: np.linalg.cholesky(m @ m.T + np.eye(3)) + np.diag(v) + np.outer(v, v),
    lambda v, m, k, b: np.linalg.solve(m, v),
    lambda v, m, k, b: (k + 1) ** 2 // 2 + np.floor(v[0]) % 2,
]


@pytest.mark.parametrize("f", EXPRESSIONS)
def test_arrays_are_computed_together(f, monkeypatch):
    args = [ppl.Normal(0, 1, shape=3), ppl.Normal(0, 1, shape=(3, 3))]
    args += [ppl.DiscreteUniform(0, 2), ppl.Flip(0.5)]
    result = f(*args)
    monkeypatch.setattr(functions, "call_each", None)
    post = ppl.forward(result, *args, draws=3, seed=1)  # as many particles as entries
    expected = [f(*values) for values in zip(*(post.draws(arg)[0] for arg in args), strict=True)]
    np.testing.assert_allclose(post.draws(result)[0], expected)


def test_whole_numbers_keep_pythons_meaning():
    n = ppl.Poisson(3) + 2**40
    square = n * n
    assert ppl.forward(square > 2**79, draws=10).prob(square > 2**79) == 1
    with pytest.raises(ppl.BadValue, match="ZeroDivisionError"):
        ppl.forward(1 / ppl.Poisson(0.5), seed=1)


def test_an_index_out_of_range_names_the_model():
    entry = ppl.Normal(0, 1, shape=2)[ppl.Poisson(1)].named("entry")
    with pytest.raises(ppl.BadValue, match=r"entry.*IndexError"):
        ppl.forward(entry, seed=1)


def test_shapes_may_differ_between_particles():
    points = ppl.Chain(ppl.DiscreteUniform(1, 3), lambda n: ppl.Normal(1, 1, shape=n))
    total = ppl.Normal(points, 1).sum()
    post = ppl.forward(total, points, seed=1)
    assert post.mean(total) == pytest.approx(2, abs=4.5 * post.std(total) / 4000**0.5)
    assert {len(value) for value in post.draws(points)[0]} == {1, 2, 3}
