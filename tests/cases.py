"""Models with known answers. One table runs through every method.

A case's `build()` attaches its evidence and returns its expectations. `check(post, expectations)`
compares a posterior with them, to within its Monte Carlo error.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import ppl
from ppl import (
    CPD,
    Apply,
    Beta,
    Binomial,
    Chain,
    Constant,
    DiscreteUniform,
    Dist,
    Flip,
    Gamma,
    If,
    ListModel,
    Normal,
    Pair,
    Poisson,
    Select,
    Uniform,
)

ROUNDING = 1e-6  # the answers are given to six decimals
SIGMAS = 4.5


class Expect(NamedTuple):
    """The posterior mean of `f` of a model's value."""

    model: Any
    mean: float
    f: Callable = float


class Case(NamedTuple):
    name: str
    build: Callable
    finite: bool
    log_evidence: float | None
    compiled: bool  # "auto" keeps it off the object engine


CASES = []


def case(finite=True, evidence=None, log_evidence=None, compiled=True):
    def register(build):
        log_z = math.log(evidence) if evidence else log_evidence
        CASES.append(Case(build.__name__, build, finite, log_z, compiled))
        return build

    return register


def models_of(expectations):
    return list({id(e.model): e.model for e in expectations}.values())


def effective_size(x):
    """The ESS of a mean over draws shaped (chain, draw), by Geyer's initial positive sequence."""
    chains, n = x.shape
    spectrum = np.fft.rfft(x - x.mean(), 2 * n)
    covariance = np.fft.irfft(abs(spectrum) ** 2)[:, :n].mean(axis=0)
    pairs = (covariance[: n // 2 * 2] / covariance[0]).reshape(-1, 2).sum(axis=1)
    stop = np.argmax(pairs < 0) if (pairs < 0).any() else len(pairs)
    return chains * n / max(2 * pairs[:stop].sum() - 1, 0.5)


def check(post, expectations, ess=None, least_ess=150):
    """`ess` is for weighted draws; that of Markov chains is estimated from them."""
    for model, mean, f in expectations:
        if ess is None:
            draws = post.draws(model)
            x = np.array([[f(v) for v in chain] for chain in draws.tolist()], float)
            estimate, sd = x.mean(), x.std()
            size = effective_size(x) if sd else x.size
        else:
            values, weights = post.outcomes(model)
            x = np.array([f(v) for v in values.tolist()], float)
            estimate = weights @ x
            sd, size = math.sqrt(weights @ (x - estimate) ** 2), ess
        assert size >= least_ess, f"{model.label}: an ESS of {size:.0f} tests nothing"
        error = SIGMAS * sd / math.sqrt(size) + ROUNDING
        assert abs(estimate - mean) <= error, f"{model.label}: {estimate} is not {mean} ± {error}"


def equal_to(value):
    return lambda v: v == value


def square_about(centre):
    return lambda v: (v - centre) ** 2


# The paper and the talk


@case()
def shared_coin():
    x = Flip(0.3)
    return [Expect(If(x, x, Flip(0.6)), 0.72)]


@case(evidence=0.72)
def shared_coin_seen():
    x = Flip(0.3)
    If(x, x, Flip(0.6)).condition(True)
    return [Expect(x, 5 / 12)]


class Person:
    def __init__(self):
        self.smokes = Flip(0.5)


@case(evidence=2.0)
def smokers():
    alice, bob, clara = Person(), Person(), Person()
    alice.smokes.condition(True)
    for a, b in [(alice, bob), (bob, clara)]:
        Pair(a.smokes, b.smokes).constrain(lambda pair: 3.0 if pair[0] == pair[1] else 1.0)
    return [Expect(bob.smokes, 0.75), Expect(clara.smokes, 0.625)]


class Firm:
    def __init__(self):
        self.efficient = Flip(0.3)
        self.bid = If(self.efficient, Uniform(5, 15), Uniform(10, 20))


def auction():
    firms = [Firm() for _ in range(20)]
    winner = Dist(*[(1.0, firm) for firm in firms])
    winning_bid = Chain(winner, lambda firm: firm.bid)
    winning_bid.constrain(lambda bid: 20 - bid)
    return firms, winner, winning_bid


@case(finite=False, evidence=6.5)
def firms():
    _, winner, bid = auction()
    return [Expect(Chain(winner, lambda firm: firm.efficient), 6 / 13), Expect(bid, 11.410256)]


@case(finite=False, evidence=6.5)
def one_firm():
    return [Expect(auction()[0][3].efficient, 0.308077)]


class Battalion:
    def __init__(self):
        self.mission = Dist((0.3, "attack"), (0.7, "defend"))
        self.under_attack = Flip(0.2)
        self.batteries = []

    @ppl.lazy
    def status(self):
        return ListModel(battery.ok for battery in self.batteries)

    @ppl.lazy
    def next_mission(self):
        return Chain(self.status, lambda status: "attack" if False in status else self.mission)


class Battery:
    def __init__(self, battalion):
        battalion.batteries.append(self)
        self.hit = If(battalion.under_attack, Flip(0.6), Flip(0.01))
        self.ok = If(self.hit, Flip(0.2), Flip(0.9))


@case()
def battalion():
    unit = Battalion()
    Battery(unit), Battery(unit)
    return [Expect(unit.next_mission, 0.521173, equal_to("attack"))]


@case(evidence=0.48)
def condition_passed_down():
    test = Flip(0.3)
    If(test, Flip(0.2), Flip(0.6)).condition(True)
    return [Expect(test, 0.125)]


WET = {(True, True): 0.99, (True, False): 0.7, (False, True): 0.9, (False, False): 0.01}


@case(evidence=0.5251)
def sprinkler():
    rain = Flip(0.3)
    on = If(rain, Flip(0.1), Flip(0.4))
    CPD(rain, on, {key: Flip(p) for key, p in WET.items()}).condition(False)
    return [Expect(rain, 0.154828)]


@case(evidence=0.5251)
def sprinkler_program():
    @ppl.program
    def has_rained():
        rain = yield Flip(0.3)
        on = yield Flip(0.1 if rain else 0.4)
        wet = yield Flip(WET[rain, on])
        yield ppl.require(not wet)
        return rain

    return [Expect(has_rained(), 0.154828)]


# Other systems' examples, tests and bug reports


@case()
def burglary():
    burglar, quake = Flip(0.01), Flip(0.0001)
    rows = {(False, False): 0.001, (False, True): 0.1, (True, False): 0.9, (True, True): 0.99}
    alarm = CPD(burglar, quake, {key: Flip(p) for key, p in rows.items()})
    If(alarm, Flip(0.7), Flip(0.01)).condition(True)
    return [Expect(burglar, 0.373378)]


@case(finite=False)
def open_universe():
    class Source:
        def __init__(self):
            self.place = Uniform(0, 1)

    sources = Chain(DiscreteUniform(1, 3), lambda n: Constant([Source() for _ in range(n)]))
    picks = [Chain(sources, lambda these: Dist(*[(1, s) for s in these])) for _ in range(2)]
    for pick in picks:
        Chain(pick, lambda source: Normal(source.place, 1)).condition(ppl.Between(0.7, 0.8))
    return [Expect(picks[0] == picks[1], 0.612544)]


@case()
def engines():
    class V8:
        def __init__(self):
            self.power = Dist((0.8, "high"), (0.2, "medium"))

    class V6:
        def __init__(self):
            self.power = Dist((0.2, "high"), (0.5, "medium"), (0.3, "low"))

    class Tuned(V8):
        def __init__(self):
            self.power = Constant("high")

    engine = Dist((1, V8()), (1, V6()), (1, Tuned()))
    speed = CPD(Chain(engine, lambda e: e.power), {"high": 90, "medium": 80, "low": 70})
    return [Expect(speed, 257 / 3)]


@case(evidence=0.58)
def argument_is_result():
    f = Flip(0.3)
    Chain(f, lambda value: f if value else Flip(0.4)).condition(True)
    return [Expect(f, 0.517241)]


@case(finite=False)
def branch_on_a_number():
    u = Uniform(0.2, 1)
    return [Expect(Chain(u, lambda v: u if v < 0.4 else Constant(0.8)), 0.875, lambda v: v > 0.3)]


@case(evidence=1e-4)
def rare_value():
    c = Flip(0.9)
    If(c, Dist((1, 1), (1, 2)), Dist((0.999, 2), (0.001, 3))).condition(3)
    return [Expect(c, 0.0)]


@case()
def intervention():
    a = Flip(0.1)
    b = If(a, Flip(0.2), Flip(0.3))
    c = If(b, Flip(0.4), Flip(0.5))
    If(c, Flip(0.6), Flip(0.7)).condition(True)
    b.intervene(True)
    return [Expect(c, 4 / 11), Expect(a, 0.1)]


@case(finite=False)
def many_trials():
    p = Beta(2, 5)
    Binomial(2000, p).condition(1600)
    return [Expect(p, 1602 / 2007)]


@case(finite=False)
def many_trials_by_chain():
    p = Beta(2, 5)
    Chain(p, lambda value: Binomial(2000, value)).condition(1600)
    return [Expect(p, 1602 / 2007)]


@case(evidence=0.5)
def coins_that_differ():
    a, b = Flip(0.5), Flip(0.5)
    (a != b).condition(True)
    return [Expect(a, 0.5)]


@case(finite=False, log_evidence=-2.265512)
def normal_seen():
    m = Normal(0, 1)
    Normal(m, 1).condition(2)
    return [Expect(m, 1.0), Expect(m, 0.5, square_about(1))]


@case(finite=False, log_evidence=-2.265512)
def normal_seen_by_chain():
    m = Normal(0, 1)
    Chain(m, lambda value: Normal(value, 1)).condition(2)
    return [Expect(m, 1.0), Expect(m, 0.5, square_about(1))]


@case(evidence=2.0)
def constraint_through_an_object():
    class Thing:
        def __init__(self, x):
            self.x = Constant(x)

    a = Thing(True)
    picked = Dist((1, a), (1, Thing(False)))
    Chain(picked, lambda thing: thing.x).constrain(lambda x: 3.0 if x else 1.0)
    return [Expect(picked, 0.75, lambda thing: thing is a)]


@case(finite=False, evidence=0.5)
def coin_of_unknown_bias():
    u = Uniform(0, 1)
    Chain(u, Flip).condition(True)
    return [Expect(u, 2 / 3)]


@case(evidence=0.75)
def weight_in_a_branch():
    def result(heads):
        side = Constant(heads)
        if heads:
            side.constrain(lambda _: 0.5)
        return side

    return [Expect(Chain(Flip(0.5), result), 1 / 3)]


@case(finite=False, compiled=False)
def tosses_by_recursion():
    def tosses():
        return Chain(Flip(0.5), lambda heads: tosses() + 1 if heads else Constant(1))

    n = tosses()
    return [Expect(n, 0.5, equal_to(1)), Expect(n, 2.0)]


@case(finite=False)
def two_spreads():
    return [Expect(If(Flip(0.5), Normal(1, 0.5), Normal(1, 3)), 2.150581**2, square_about(1))]


@case(finite=False)
def unknown_precision():
    t = Gamma(8, 2)
    m = Normal(0, t**-0.5)
    Normal(m, t**-0.5).condition([1, 2])
    return [Expect(t, 3.0), Expect(t, 1.0, square_about(3))]


@case()
def model_as_a_value():
    likely, unlikely = Flip(0.8), Flip(0.2)
    picked = Apply(Flip(0.5), lambda heads: likely if heads else unlikely)
    return [Expect(Chain(picked, lambda model: model), 0.5)]


@case()
def branches_of_two_sizes():
    heads = Flip(0.5)
    value = If(heads, DiscreteUniform(1, 2), DiscreteUniform(1, 4))
    return [Expect(heads, 0.5), Expect(value, 2.0)]


@case(log_evidence=-4.876451)
def hidden_markov_model():
    start = np.array([0.2, 0.3, 0.5])
    emit = np.array([[0.1, 0.2, 0.7], [0.2, 0.7, 0.1], [0.7, 0.2, 0.1]])
    move = np.array([[0.4, 0.4, 0.2], [0.2, 0.3, 0.5], [0.9, 0.05, 0.05]])
    state, belief = Select(start), start
    for step, symbol in enumerate([0, 0, 1, 2]):
        if step:
            state, belief = Chain(state, lambda s: Select(move[s])), belief @ move
        Chain(state, lambda s: Select(emit[s])).condition(symbol)
        belief = belief * emit[:, symbol]
    return [Expect(state, belief[k] / belief.sum(), equal_to(k)) for k in range(3)]


DINERS = [10, 11, 12, -100, -150, -200, 0.001, 0.01, 0.005, 0]


def seat_diners():
    """Each diner's table, which is known by the first diner at it, and the answers."""
    tables = []
    for i in range(len(DINERS)):
        tables.append(Dist(*[(1, other) for other in tables], (1.72, i)))
    count = sum(table == i for i, table in enumerate(tables))
    shares = {2: 0.028267, 3: 0.211466, 4: 0.367488, 5: 0.273805, 6: 0.100060}
    return tables, [Expect(count, share, equal_to(k)) for k, share in shares.items()]


@case(finite=False)
def chinese_restaurant():
    precisions = [Gamma(1, 10) for _ in DINERS]
    means = [Normal(0, (100 * t) ** -0.5) for t in precisions]
    tables, expectations = seat_diners()
    for table, x in zip(tables, DINERS, strict=True):
        Chain(table, lambda k: Normal(means[k], precisions[k] ** -0.5)).condition(x)
    return expectations


@case(finite=False, compiled=False)
def chinese_restaurant_integrated():
    """The same, with each table's mean and precision integrated out in closed form."""

    def log_likelihood(seating):
        total = 0.0
        for table in set(seating):
            xs = [x for x, at in zip(DINERS, seating, strict=True) if at == table]
            n = len(xs)
            rate = 10 + (sum(x * x for x in xs) - sum(xs) ** 2 / (100 + n)) / 2
            total += math.lgamma(1 + n / 2) + math.log(10) - (1 + n / 2) * math.log(rate)
            total += math.log(100 / (100 + n)) / 2
        return total

    tables, expectations = seat_diners()
    ListModel(tables).log_constrain(log_likelihood)
    return expectations


@case(finite=False, compiled=False)
def point_mass_beats_density():
    from_a = Flip(0.25)
    grade_a = If(Flip(0.95), 4 * Beta(8, 2), If(Flip(0.85), 4.0, 0.0))
    grade_b = If(Flip(0.99), 10 * Beta(5, 5), If(Flip(0.1), 0.0, 10.0))
    If(from_a, grade_a, grade_b).condition(4.0)
    return [Expect(from_a, 1.0)]


@case(finite=False)
def counts_far_from_zero():
    rate = Normal(116, 0.1)
    Poisson(rate).condition([116] * 100)
    return [Expect(rate, 116.0)]
