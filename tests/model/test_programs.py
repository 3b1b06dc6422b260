import itertools
import math

import numpy as np
import pytest

import ppl
from ppl import Flip, Normal


@ppl.program
def at_least(k, n):
    heads = 0
    for _ in range(n):
        heads += yield Flip(0.5)
    yield ppl.require(heads >= k)
    return heads


def test_programs_nest_and_each_call_is_a_new_model():
    @ppl.program
    def twice():
        return (yield at_least(1, 2)) + (yield at_least(1, 2))

    total = twice()
    post = ppl.exact(total)
    assert post.prob(total, 4) == pytest.approx(1 / 9)
    assert post.log_evidence == pytest.approx(2 * math.log(0.75))


def test_a_model_made_in_a_program_has_one_value():
    @ppl.program
    def same_coin():
        coin = Flip(0.3)
        coin.constrain(lambda heads: 2 if heads else 1)
        first = yield coin
        yield Flip(0.5)
        return first, (yield ~coin)

    pair = same_coin()
    post = ppl.exact(pair)
    assert post.prob(pair, (True, False)) == pytest.approx(6 / 13)
    assert post.prob(pair, (False, True)) == pytest.approx(7 / 13)


def test_a_program_bears_on_the_objects_that_it_draws():
    rain = Flip(0.5)

    @ppl.program
    def look():
        yield ppl.factor(math.log(3) if (yield rain) else 0)
        return True

    seen = look()
    assert ppl.exact(rain).prob(rain) == 0.5  # the program is active under nothing yet
    seen.condition(True)
    assert ppl.exact(rain).prob(rain) == pytest.approx(0.75)


def test_a_program_that_keeps_state_is_refused():
    counter = itertools.count()

    @ppl.program
    def restless():
        yield Flip(0.5) if next(counter) % 3 else ppl.Poisson(1)
        return (yield Flip(0.5))

    with pytest.raises(ppl.ModelError, match="state"):
        ppl.sample(restless(), draws=10)


def test_a_continuous_program_has_a_gradient():
    @ppl.program
    def regression():
        wide = yield Flip(0.5)
        mean = yield Normal(0, 1)
        shift = yield Normal(mean, 1)
        yield Normal(shift, 1).condition(3)
        return mean + 0 * wide

    mean = regression()
    post = ppl.sample(mean, method="nuts", seed=1)
    assert post.mean(mean) == pytest.approx(1, abs=4 * math.sqrt(2 / 3 / 1000))


@pytest.mark.parametrize("passed", [True, False])
def test_a_program_does_not_use_up_an_iterator_unnoticed(passed):
    pairs = zip([1, 2], [3, 4], strict=True)

    @ppl.program
    def weighted(given):
        total = 0
        for a, b in given or pairs:
            total += a * b * (yield ppl.Flip(0.5))
        return total

    with pytest.raises(ppl.ModelError, match="list" if passed else "state"):
        ppl.exact(weighted(pairs if passed else None))


@pytest.mark.parametrize("form", [list, np.array])
def test_a_program_keeps_the_data_that_it_was_given(form):
    @ppl.program
    def biased(data):
        trick = yield ppl.Flip(0.5)
        yield ppl.Flip(0.9 if trick else 0.1).condition(data)
        return trick

    trick = biased(data := form([1, 1]))
    data[0] = 0
    assert ppl.exact(trick).prob(trick) == pytest.approx(81 / 82)
