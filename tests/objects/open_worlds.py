"""Models whose structure is random. Each builder returns a count and its exact distribution."""

import functools
import itertools
import math

import numpy as np

import ppl
from ppl import Apply, Chain, Constant, DiscreteUniform, Dist, Flip, Gamma, Normal, Poisson


def _shares(weights):
    total = sum(weights.values())
    return {value: weight / total for value, weight in weights.items()}


def _poisson(k, rate):
    return math.exp(k * math.log(rate) - rate - math.lgamma(k + 1))


def _by_blocks(items, weight):
    """For each number of blocks, the sum over partitions of the product of the blocks' weights."""
    weight = functools.cache(weight)

    @functools.cache
    def sums(rest):
        total = np.zeros(len(items) + 1)
        total[0] = not rest
        for size in range(len(rest)):
            for others in itertools.combinations(rest[1:], size):
                left = tuple(at for at in rest[1:] if at not in others)
                total[1:] += weight(tuple(items[at] for at in (rest[0], *others))) * sums(left)[:-1]
        return total

    return sums(tuple(range(len(items))))


def _objects_behind(items, weight, prior):
    """The posterior of a number of objects, of which each item comes from one at random."""
    sums = _by_blocks(items, weight)
    ways = {n: sum(math.perm(n, m) * s for m, s in enumerate(sums)) for n in range(1, 60)}
    return _shares({n: prior(n) * total / n ** len(items) for n, total in ways.items()})


def aircraft(blips=(-4.6, 3.2, 2.1, -3.3, 4.0, -4.1, 2.7, 3.5, -5.2, 1.9)):
    class Aircraft:
        def __init__(self):
            self.place = Normal(0, 5)

    fleet = Chain(Poisson(2), lambda k: Constant([Aircraft() for _ in range(k + 1)]))
    for blip in blips:
        source = Chain(fleet, lambda craft: Dist(*[(1, one) for one in craft]))
        Chain(source, lambda one: Normal(one.place, 1)).condition(blip)

    def weight(xs):
        spread = 1 + 25 * len(xs)
        return math.exp(12.5 * sum(xs) ** 2 / spread) / math.sqrt(spread)

    return Apply(fleet, len), _objects_behind(blips, weight, lambda n: _poisson(n - 1, 2))


def urn(seen=(True, True, False, True, False, True, True, True)):
    """Balls are drawn with replacement, and each one's colour is misread one time in ten."""
    count = Poisson(4) + 1
    balls = Chain(count, lambda n: ppl.ListModel([Flip(0.5) for _ in range(n)]))
    for blue in seen:
        drawn = Chain(count, lambda n: DiscreteUniform(0, n - 1))
        colour = Apply(balls, drawn, lambda colours, at: colours[at])
        ppl.If(colour, Flip(0.9), Flip(0.1)).condition(blue)

    def weight(xs):
        blue, other = sum(xs), len(xs) - sum(xs)
        return (0.9**blue * 0.1**other + 0.1**blue * 0.9**other) / 2

    return count, _objects_behind(seen, weight, lambda n: _poisson(n - 1, 4))


def change_points(counts=(2, 1, 3, 2, 2, 9, 7, 11, 8, 9, 4, 3, 5, 4)):
    """A Poisson number of changes, each on any day, with a new rate after each."""
    days = len(counts)
    changes = Poisson(1.5)

    def daily_rates(k):
        starts = ppl.ListModel([DiscreteUniform(1, days - 1) for _ in range(k)])
        rates = ppl.ListModel([Gamma(2, 0.4) for _ in range(k + 1)])
        return Apply(starts, rates, spread_over_days)

    def spread_over_days(starts, rates):
        return np.array(rates)[np.searchsorted(sorted(starts), np.arange(days), "right")]

    Poisson(Chain(changes, daily_rates)).condition(list(counts))

    def stretch(a, b):
        shape = 2 + sum(counts[a:b])
        return math.exp(2 * math.log(0.4) + math.lgamma(shape) - shape * math.log(0.4 + b - a))

    # ways[day][k]: a stretch starts on this day, after k changes in all.
    each = np.array([0] + [(1.5 / (days - 1)) ** m / math.factorial(m) for m in range(1, 25)])
    ways = [np.eye(25)[0]]
    for b in range(1, days + 1):
        ended = sum(ways[a] * stretch(a, b) for a in range(b))
        ways.append(np.convolve(ended, each)[:25])
    return changes, _shares(dict(enumerate(ended)))


def grammar(sentence="a b a a b"):
    """S -> S S | a S | a | b, given its sentence. The count is that of the first rule's uses."""

    def phrase():
        return Chain(ppl.Select([0.25, 0.2, 0.3, 0.25]), rewrite)

    def rewrite(rule):
        if rule == 0:
            return Apply(phrase(), phrase(), lambda x, y: (x[0] + y[0], x[1] + y[1] + 1))
        if rule == 1:
            return Apply(phrase(), lambda x: (("a", *x[0]), x[1]))
        return Constant((("ab"[rule - 2],), 0))

    words, parse = tuple(sentence.split()), phrase()
    ppl.First(parse).condition(lambda said: said == words)

    @functools.cache
    def inside(part):
        total = np.zeros(len(words))
        total[0] = {("a",): 0.3, ("b",): 0.25}.get(part, 0)
        for at in range(1, len(part)):
            total[1:] += 0.25 * np.convolve(inside(part[:at]), inside(part[at:]))[: len(words) - 1]
        return total + (0.2 * inside(part[1:]) if part[1:] and part[0] == "a" else 0)

    return ppl.Second(parse), _shares(dict(enumerate(inside(words))))


def restaurant(diners=(5.0, -9.0, 0.5, 12.0)):
    """The Chinese restaurant, with each table known by the first diner at it."""
    precisions = [Gamma(1, 10) for _ in diners]
    means = [Normal(0, precision**-0.5) for precision in precisions]
    tables = []
    for at, x in enumerate(diners):
        tables.append(Dist(*[(1, other) for other in tables], (1, at)))
        Chain(tables[-1], lambda k: Normal(means[k], precisions[k] ** -0.5)).condition(x)

    def weight(xs):
        n = len(xs)
        rate = 10 + (sum(x * x for x in xs) - sum(xs) ** 2 / (1 + n)) / 2
        return math.gamma(n) * 10 * math.gamma(1 + n / 2) / rate ** (1 + n / 2) / math.sqrt(1 + n)

    count = Apply(*tables, lambda *seats: len(set(seats)))
    return count, _shares(dict(enumerate(_by_blocks(diners, weight))))
