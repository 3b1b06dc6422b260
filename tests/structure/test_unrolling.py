"""Long programs against closed forms, and those that must not be unrolled."""

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import Flip, Normal, Select
from ppl.errors import Restart
from ppl.inference.planner import plan
from ppl.structure.problem import Problem
from tests.methods import METHODS

MOVES = np.array([[0.8, 0.1, 0.1], [0.2, 0.7, 0.1], [0.1, 0.3, 0.6]])
MEANS = [-1.0, 0.0, 2.0]
READINGS = np.random.default_rng(0).normal(0.5, 1, 1200)


def filtered(readings):
    """The last state's distribution and the log evidence, by the forward algorithm."""
    belief, log_evidence = np.eye(3)[0], 0.0
    for reading in readings:
        belief = belief @ MOVES * stats.norm.pdf(reading, MEANS)
        log_evidence += np.log(belief.sum())
        belief /= belief.sum()
    return belief, log_evidence


@ppl.program
def looping(readings):
    state = 0
    for reading in readings:
        state = yield Select(MOVES[state])
        yield Normal(MEANS[state], 1).condition(reading)
    return state


@ppl.program
def recursive(readings):
    state = (yield recursive(readings[:-1])) if len(readings) > 1 else 0
    state = yield Select(MOVES[state])
    yield ppl.factor(-0.5 * (readings[-1] - MEANS[state]) ** 2 - 0.5 * np.log(2 * np.pi))
    return state


@pytest.mark.parametrize(
    ("hmm", "steps"), [(looping, 1200), (recursive, 300)], ids=["loop", "call"]
)
def test_a_hidden_markov_program_is_exact(hmm, steps):
    belief, log_evidence = filtered(READINGS[:steps])
    post = ppl.exact(state := hmm(READINGS[:steps]))
    assert [post.prob(state, k) for k in range(3)] == pytest.approx(belief)
    assert post.log_evidence == pytest.approx(log_evidence)


@pytest.mark.parametrize("method", ["auto", "nuts", "smc"])
def test_a_random_walk_matches_the_kalman_filter(method):
    @ppl.program
    def walk():
        position = 0.0
        for reading in READINGS[:220]:
            position = yield Normal(position, 1)
            yield Normal(position, 1).condition(reading)
        return position

    mean = variance = 0.0
    for reading in READINGS[:220]:
        variance = (variance + 1) / (variance + 2)
        mean += variance * (reading - mean)
    last = walk()
    assert METHODS[method](last).mean(last) == pytest.approx(mean, abs=0.15)


def counts_in_a_test(total, heads):
    return total + 1 if heads else total


def counts_by_identity(total, heads):
    return total + (heads is True)


def counts_by_type(total, heads):
    return total + (heads if isinstance(heads, bool) else 0)


@pytest.mark.parametrize("add", [counts_in_a_test, counts_by_identity, counts_by_type])
def test_a_program_means_what_it_does_on_plain_values(add):
    @ppl.program
    def tosses():
        total = 0
        for _ in range(11):
            total = add(total, (yield Flip(0.3)))
        return total

    total = tosses()
    assert ppl.exact(total).mean(total) == pytest.approx(3.3)


def is_heads(value):
    match value:
        case True:
            return 1
    return 0


RARE = {
    "match": (lambda: Flip(1e-4), is_heads),
    "none": (lambda: ppl.Dist((3333, 1), (3333, 2), (1, None), (3333, 3)), lambda x: x is None),
    "type": (lambda: ppl.Dist((1, "lost"), (9999, 2)), lambda x: isinstance(x, str)),
    "count": (lambda: ppl.Binomial(4, 0.1), lambda n: (n == 4) is True),
    "computed": (lambda: ppl.Binomial(4, 0.1), lambda n: is_heads(n == 4)),
    "its type": (lambda: rare_word(4), lambda x: type(x) is int),
    "entry": (lambda: rare_word(None), lambda x: 0 if x is not None else 1),
    "class": (lambda: rare_word(4), lambda x: isinstance(x, int)),
}


def rare_word(last):
    return ppl.CPD(ppl.Binomial(4, 0.1), dict(enumerate([*"abcd", last])))


@pytest.mark.parametrize(("draw", "is_rare"), RARE.values(), ids=RARE)
def test_a_rare_value_is_told_by_its_identity_or_type(draw, is_rare):
    @ppl.program
    def rare():
        for _ in range(11):
            yield 0
        return is_rare((yield draw()))

    found = rare()
    assert ppl.exact(found).mean(found) == pytest.approx(1e-4)


def test_a_long_program_that_tests_for_none_is_unrolled():
    @ppl.program
    def gaps():
        count = 0
        for _ in range(40):
            reading = yield ppl.Dist((1, None), (49, "fine"))
            if reading is None:
                count += 1
        return count

    count = gaps()
    assert ppl.exact(count).mean(count) == pytest.approx(0.8)


def test_a_draw_whose_value_is_unused_keeps_its_evidence():
    @ppl.program
    def veto():
        yield ppl.require(False)

    @ppl.program
    def long():
        for _ in range(11):
            yield 0
        yield checked

    count = ppl.Binomial(4, 0.1)
    checked = ppl.If(count == 4, veto(), 0)
    assert ppl.exact(count, long()).prob(count, 4) == 0


def test_a_long_program_may_catch_an_error():
    @ppl.program
    def rare():
        for _ in range(11):
            yield 0
        count = yield ppl.Binomial(2, 0.99)
        try:
            1 / count
        except ZeroDivisionError:
            return True
        return False

    failed = rare()
    assert ppl.exact(failed).prob(failed) == pytest.approx(1e-4)


def test_a_default_argument_stays_as_it_was_at_the_next_draw():
    @ppl.program
    def lenient():
        allowed, coin = [True, False], Flip(0.5)
        yield coin.condition(lambda heads, allowed=allowed: heads in allowed)
        heads = yield coin
        allowed.pop()
        yield Flip(0.5)
        return heads

    heads = lenient()
    assert ppl.exact(heads).prob(heads) == pytest.approx(0.5)


@pytest.mark.parametrize("draws", [2, 12])
def test_a_function_sees_the_variables_as_they_were_at_the_next_draw(draws):
    @ppl.program
    def tilted():
        coin = Flip(0.5)
        for odds in range(1, draws + 1):
            yield coin.constrain(lambda heads: (odds + 1) / odds if heads else 1)  # noqa: B023
            yield ppl.DiscreteUniform(0, 0)
        return coin

    coin = tilted()
    assert ppl.exact(coin).prob(coin) == pytest.approx((draws + 1) / (draws + 2))


def test_a_program_whose_length_is_random_may_pass_a_thousand_draws():
    @ppl.program
    def climb():
        height = 0.0
        while height < 1000:
            height += yield ppl.Uniform(0.5, 1)
        return height

    heights = ppl.forward(top := climb(), draws=2, seed=1).draws(top)
    assert np.all((heights >= 1000) & (heights < 1001))


STAYS_DRY = {"dry": 0.9, "wet": 0.5}


@ppl.program
def weather_by_key():
    day = "dry"
    for _ in range(30):
        day = yield ppl.Dist((STAYS_DRY[day], "dry"), (1 - STAYS_DRY[day], "wet"))
    return day == "dry"


@ppl.program
def weather_by_branch():
    dry = True
    for _ in range(30):
        if dry:
            dry = yield Flip(0.9)
        else:
            dry = yield Flip(0.5)
    return dry


@pytest.mark.parametrize("weather", [weather_by_key, weather_by_branch])
def test_a_draw_may_choose_the_next_distribution(weather):
    dry = weather()
    assert ppl.exact(dry).prob(dry) == pytest.approx(5 / 6 + 0.4**30 / 6)


def test_a_program_made_outside_keeps_its_one_value():
    @ppl.program
    def toss():
        return (yield Flip(0.5))

    @ppl.program
    def late_look():
        for _ in range(11):
            yield ppl.DiscreteUniform(0, 0)
        return (yield coin)

    (coin := toss()).condition(True)
    seen = late_look()
    assert ppl.exact(seen).prob(seen) == pytest.approx(1)


def test_a_long_program_may_return_a_dictionary():
    @ppl.program
    def drift():
        position = 0.0
        for _ in range(12):
            position = yield Normal(position + 1, 1)
        return {"end": position}

    end = drift()["end"]
    assert METHODS["auto"](end).mean(end) == pytest.approx(12, abs=0.5)


@pytest.mark.filterwarnings("ignore:Bitwise inversion")
def test_a_program_that_leaves_its_stand_in_only_far_from_the_prior_is_noticed():
    @ppl.program
    def drifting():
        level = yield ppl.Normal(0, 1)
        for _ in range(11):
            yield ppl.Flip(0.5)
        shift = ~(level > 6) if level > 6 else 0  # -2 in Python, and False on models
        yield ppl.Normal(level + shift, 0.1).condition(16.0)
        return level

    with pytest.raises(Restart):
        sampler = plan(Problem.of([drifting()]))
        sampler.advance(sampler.init(np.random.default_rng(0), 200), 300)


def test_and_or_and_not_do_not_keep_a_program_from_being_unrolled():
    @ppl.program
    def alarms():
        count = 0
        for _ in range(30):
            fire, drill, dead = (yield Flip(0.1)), (yield Flip(0.2)), (yield Flip(0.3))
            alarm = fire or drill
            count += alarm and not dead
        return count

    count = alarms()
    assert ppl.exact(count).mean(count) == pytest.approx(30 * 0.28 * 0.7)


def test_a_long_program_that_keeps_state_is_named():
    seen = []

    @ppl.program
    def hoarding():
        for _ in range(12):
            seen.append((yield Flip(0.5)))
        return sum(seen)

    with pytest.raises(ppl.ModelError, match="state"):
        ppl.exact(hoarding())


def test_a_draw_may_choose_what_is_observed_or_weighted():
    data = np.linspace(-1, 4, 30)

    @ppl.program
    def mixture():
        count = 0
        for y in data:
            far = yield Flip(0.5)
            if far:
                yield ppl.Normal(3, 1).condition(y)
            else:
                yield ppl.Normal(0, 1).condition(y)
            if far:
                yield ppl.factor(-1.0)
            else:
                yield ppl.factor(0.5)
            count += far
        return count

    count, odds = mixture(), np.exp(3 * data - 4.5 - 1.5)
    assert ppl.exact(count).mean(count) == pytest.approx((odds / (1 + odds)).sum())


@pytest.mark.parametrize("turns", [2, 12])
def test_a_program_may_yield_one_that_a_lazy_attribute_keeps(turns):
    class Patient:
        @ppl.lazy
        def ill(self):
            return diagnosis()

    @ppl.program
    def diagnosis():
        ill = yield Flip(0.5)
        yield Flip(0.9 if ill else 0.3).condition(True)
        return ill

    @ppl.program
    def bill(patient):
        total = 0
        for _ in range(turns):
            total += yield patient.ill
        return total

    total = bill(Patient())
    assert ppl.exact(total).frequencies(total) == pytest.approx({0: 0.25, turns: 0.75})
