"""A user's own `Distribution` is batched only where that keeps its density."""

import math

import numpy as np
import pytest

import ppl
from ppl import Normal
from ppl.model.supports import REAL

Y = np.random.default_rng(0).normal(1, 1, 30)


class Unit(ppl.Distribution):
    parameters = (("mean", REAL),)

    def draw(self, rng, size, mean):
        return rng.normal(mean, 1, size)


class Weighted(Unit):
    def __init__(self, mean, weight):
        self.weight = weight
        super().__init__(mean)

    def log_density(self, x, mean):
        return -0.5 * self.weight * (x - mean) ** 2


class Summed(Unit):
    def log_density(self, x, mean):
        return -0.5 * np.sum((x - mean) ** 2)


class Scalar(Unit):
    def log_density(self, x, mean):
        return -0.5 * math.pow(x - mean, 2)


def assert_normal_mean(mean, data, weights, **options):
    post = ppl.sample(mean, seed=1, **options)
    precision = 1 + weights.sum()
    error = 5 / math.sqrt(1000 * precision)
    assert post.mean(mean) == pytest.approx(weights @ data / precision, abs=error)
    assert post.std(mean) == pytest.approx(precision**-0.5, abs=error)


@pytest.mark.parametrize(("size", "method"), [(3, "auto"), (3, "mh"), (30, "nuts")])
def test_each_model_keeps_its_own_attributes(size, method):
    mean, weights = Normal(0, 1), 0.1 + np.arange(size) % 3
    for y, weight in zip(Y, weights, strict=False):
        Weighted(mean, weight).condition(y)
    assert_normal_mean(mean, Y[:size], weights, method=method)


@pytest.mark.parametrize(("cls", "size"), [(Summed, 30), (Summed, 2), (Scalar, 2)])
def test_a_density_of_one_draw_is_not_given_many(cls, size):
    mean = Normal(0, 1)
    for y in Y[:size]:
        cls(mean).condition(y)
    assert_normal_mean(mean, Y[:size], np.ones(size))


def test_an_array_whose_density_is_summed_is_refused():
    mean = Normal(0, 1)
    Summed(mean, name="readings").condition(Y)
    with pytest.raises(ppl.ModelError, match="readings has a `log_density` that does not work"):
        ppl.sample(mean)
