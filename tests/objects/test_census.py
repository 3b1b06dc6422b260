"""The move that sums out the indices into a row of objects."""

import math
from functools import partial

import numpy as np
from scipy import stats

import ppl
from ppl import Chain, Constant, Dist, Flip, Normal
from ppl.objects import census
from tests.objects.open_worlds import _by_blocks, _poisson, aircraft
from tests.objects.running import assert_mean, start


def run(count, n, warmup=80):
    sampler, state = start(count, warmup=warmup)
    sampler.advance(state, warmup)
    [move] = state.kernel.censuses.values()
    return sampler.advance(state, n).blocks[0].T.astype(float), move.taken


def mean_of(shares):
    return sum(value * share for value, share in shares.items())


def test_the_count_mixes_in_a_draw_or_two():
    count, shares = aircraft()
    values, taken = run(count, 300)
    assert taken.accepted == taken.tried
    assert_mean(values, mean_of(shares), least_ess=100)


def test_objects_with_several_attributes_and_a_shared_model():
    class Source:
        def __init__(self):
            self.place, self.loud = Normal(centre, 3), Flip(0.3)

    centre, seen = Dist((1, 0.0), (1, 4.0)), [(-1.0, 0.1), (5.0, 2.2), (4.0, 1.7), (0.5, 0.3)]
    sources = Chain(ppl.Poisson(1), lambda k: Constant([Source() for _ in range(k + 1)]))
    for place, level in seen:
        source = Chain(sources, lambda row: Dist(*[(1, one) for one in row]))
        Chain(source, lambda one: Normal(one.place, 1)).condition(place)
        Chain(source, lambda one: Normal(2 * one.loud, 1)).condition(level)

    def evidence(items, at):
        places, levels = np.transpose(items)
        loud, quiet = (stats.norm.pdf(levels, level).prod() for level in (2, 0))
        near = stats.multivariate_normal.pdf(places - at, cov=9 + np.eye(len(items)))
        return near * (0.3 * loud + 0.7 * quiet)

    sums = sum(_by_blocks(seen, partial(evidence, at=at)) for at in (0, 4))
    ways = (sum(math.perm(n, m) * s for m, s in enumerate(sums)) for n in range(1, 30))
    weights = [_poisson(n - 1, 1) * way / n**4 for n, way in enumerate(ways, 1)]
    values, taken = run(ppl.Apply(sources, len), 250)
    assert taken.accepted == taken.tried
    assert_mean(values, np.average(range(1, 30), weights=weights), least_ess=80)


def test_a_wrong_sketch_is_corrected(monkeypatch):
    thing = census._Row._thing

    def blurred(row, values):
        return census.Thing(values, 0.6 * thing(row, values).fits)

    monkeypatch.setattr(census._Row, "_thing", blurred)
    count, shares = aircraft((-2.0, 1.5, 1.0))
    values, taken = run(count, 400)
    assert taken.accepted < taken.tried
    assert_mean(values, mean_of(shares), least_ess=50)
