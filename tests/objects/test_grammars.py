"""Recursions that are held to a sentence, against the inside probabilities of their grammar."""

import functools

import numpy as np
import pytest

import ppl
from ppl import Apply, Chain, Constant, Dist, Flip, Select
from tests.objects.running import assert_mean, draws, start

RULES = {
    "NP": {("N",): 0.4, ("D", "N"): 0.4, ("N", "N"): 0.1, ("NP", "PP"): 0.1},
    "VP": {("V", "NP"): 0.5, ("V", "PP"): 0.2, ("V",): 0.2, ("VP", "PP"): 0.1},
    "PP": {("P", "NP"): 1},
    "N": {(word,): 0.25 for word in ("time", "flies", "arrow", "man")},
    "V": {("flies",): 0.3, ("like",): 0.3, ("saw",): 0.4},
    "P": {("like",): 0.5, ("with",): 0.5},
    "D": {("an",): 0.5, ("the",): 0.5},
}
WORDS = ("time", "flies", "like", "an", "arrow")


@functools.cache
def inside(symbols, words):
    if len(symbols) == 2:
        cuts = range(1, len(words))
        return sum(inside(symbols[:1], words[:k]) * inside(symbols[1:], words[k:]) for k in cuts)
    rules = RULES.get(symbols[0])
    return (
        sum(p * inside(parts, words) for parts, p in rules.items()) if rules else words == symbols
    )


def as_words():
    def phrase(symbol):
        if symbol not in RULES:
            return Constant((symbol,))
        rule = Dist(*[(p, parts) for parts, p in RULES[symbol].items()])
        return Chain(rule, lambda parts: Apply(*map(phrase, parts), lambda *said: sum(said, ())))

    subject = phrase("NP")
    Apply(subject, phrase("VP"), lambda a, b: a + b).condition(WORDS)
    return Apply(subject, len)


def as_a_tree():
    def tree(symbol):
        if symbol not in RULES:
            return Constant(symbol)
        rule = Dist(*[(p, parts) for parts, p in RULES[symbol].items()])
        return Chain(rule, lambda parts: Apply(*map(tree, parts), lambda *kids: (symbol, *kids)))

    def text(node):
        return node if isinstance(node, str) else " ".join(map(text, node[1:]))

    both = Apply(tree("NP"), tree("VP"), lambda *kids: ("S", *kids))
    both.condition(lambda root: text(root) == "time flies like an arrow")
    return Apply(both, lambda root: len(text(root[1]).split()))


def as_a_program():
    @ppl.program
    def say(symbol):
        if symbol not in RULES:
            return (symbol,)
        said = ()
        for part in (yield Dist(*[(p, parts) for parts, p in RULES[symbol].items()])):
            said += yield say(part)
        return said

    @ppl.program
    def sentence():
        subject = yield say("NP")
        yield ppl.require(subject + (yield say("VP")) == WORDS)
        return len(subject)

    return sentence()


@pytest.mark.parametrize("build", [as_words, as_a_tree, as_a_program])
def test_the_two_readings_of_a_sentence(build):
    odds = [inside(("NP",), WORDS[:k]) * inside(("VP",), WORDS[k:]) for k in range(1, 5)]
    (length,) = draws(build(), n=300, warmup=20, chains=1)
    assert_mean(length, np.average(range(1, 5), weights=odds))


def letters(chance):
    def rewrite(splits):
        return letters(chance) + letters(chance) if splits else Dist((1, "a"), (1, "aa"))

    return Chain(Flip(chance), rewrite)


def test_random_rule_weights_are_corrected_for():
    chance = ppl.Uniform(0, 0.4)
    letters(chance).condition("aaa")
    p = np.linspace(0, 0.4, 2_001)
    density = 2 * p * ((1 - p) / 2) ** 2 + 2 * p**2 * ((1 - p) / 2) ** 3
    assert start(chance)[0].charts
    assert_mean(draws(chance, n=600, warmup=50, chains=1)[0], np.average(p, weights=density), 40)


def test_a_chart_that_misses_most_states_leaves_the_posterior_alone():
    def tail():
        return Chain(Select([1, 1, 2]), lambda k: Constant("") if k == 2 else "ab"[k] + tail())

    said = tail()
    said.condition(lambda text: text.startswith("ab"))
    length = Apply(said, len)
    assert start(length)[0].charts
    assert_mean(draws(length, n=1_500, chains=1)[0], 3.0, 40)


def test_rule_weights_under_which_the_recursion_may_never_end():
    split = ppl.Beta(2, 2)

    def phrase():
        return ppl.Chain(ppl.Flip(split), lambda two: phrase() + phrase() if two else "a")

    phrase().condition("aa")
    (found,) = draws(split, n=200, warmup=40, chains=1)
    assert_mean(found, 3 / 7, least_ess=25)  # Beta(3, 4), after one split and two words
