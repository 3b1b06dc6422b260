"""The checks for the lessons' exercises. Reading on gives the answers away.

To add an exercise, write a function under `@exercise(hint)` that calls `expect`, and end the
exercise's cell with `check("its-name", answer)`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import ppl

Test = Callable[..., None]
EXERCISES: dict[str, tuple[Test, str]] = {}


class NotYet(Exception):
    """What is wrong with an answer."""


def check(name: str, *answers: Any) -> None:
    """Print whether an exercise is solved, and a hint if it is not."""
    test, hint = EXERCISES[name]
    try:
        test(*map(filled, answers))
    except NotYet as problem:
        print(f"Not yet. {problem}\nHint: {hint}")
    except Exception as error:  # a learner's code may raise anything
        print(f"Not yet. Trying your answer gave {type(error).__name__}: {error}\nHint: {hint}")
    else:
        print("✓ That is right.")


def exercise(hint: str) -> Callable[[Test], Test]:
    """Register a test under its function's name, with hyphens for underscores."""

    def register(test: Test) -> Test:
        EXERCISES[test.__name__.replace("_", "-")] = test, hint
        return test

    return register


def expect(holds: Any, problem: str) -> None:
    if not holds:
        raise NotYet(problem)


def filled(answer: Any) -> Any:
    expect(answer is not ..., "Put your answer in place of the three dots.")
    return answer


def expect_near(found: Any, right: Any, what: str, within: float = 0.001) -> None:
    found = np.asarray(filled(found), float)
    expect(found.shape == np.shape(right), f"{what} should have shape {np.shape(right)}.")
    shown = f"is {found:.4g}, which is not right" if found.ndim == 0 else "has wrong entries"
    expect(np.all(abs(found - right) <= within), f"{what} {shown}.")


def prior_chance(event: Any) -> Any:
    """An exact probability that takes no notice of what was clicked in a workbench."""
    return ppl.exact(event, evidence="none").prob(event)


# Lessons 1 to 6: building models


@exercise("Look at how `sprinkler` depends on `rain`.")
def umbrella(answer: Any, rain: Any) -> None:
    for weather, right, words in [(rain, 0.8, "rain"), (~rain, 0.1, "a dry night")]:
        if total := prior_chance(weather):  # an intervention may have ruled it out
            found = prior_chance(answer & weather) / total
            expect_near(found, right, f"The chance of an umbrella after {words}")


@exercise("Condition `mine.alarm` and `mine.call`, and ask `ppl.exact(mine)` about the burglar.")
def screened(chance: float) -> None:
    with_burglar = 0.02 * (0.03 * 0.99 + 0.97 * 0.9)
    without = 0.98 * (0.03 * 0.6 + 0.97 * 0.002)
    expect_near(chance, with_burglar / (with_burglar + without), "The chance", 0.005)


@exercise("Make two Flips, and condition `clever | sporty` on True. Then observe `sporty`.")
def admitted(if_sporty: float, if_not_sporty: float) -> None:
    expect_near(if_sporty, 0.3, "The chance for a sporty student")
    expect_near(if_not_sporty, 1, "The chance for a student who is not sporty")


@exercise("`best_of` needs a list of separate dice. It returns a model, so join it with a Chain.")
def best_roll(best: Any) -> None:
    post = ppl.exact(best, evidence="none")
    for top in range(5, 0, -1):
        right = np.mean([(top / 6) ** n for n in range(1, 7)])
        expect_near(post.prob(best, ppl.Between(1, top)), right, f"The chance of {top} or less")


@exercise("Draw `opened` from 2 and 3. You saw two things: which door it was, and what it hid.")
def clumsy_host(car: Any) -> None:
    post = ppl.exact(car)
    expect(post.prob(car, 3) == 0, "The car can still be behind door 3.")
    expect_near(post.prob(car, 2), 0.5, "The chance of door 2")


@exercise("There are three pairs. Constrain each as `Pair(alice, bob)` was, with weights 3 and 1.")
def triangle(friends: list[Any]) -> None:
    post = ppl.exact(friends)
    for friend in friends[1:]:
        expect_near(post.prob(friend), 5 / 6, "The chance that another friend smokes")


@exercise("Make ten countries, and do not forget that the last one borders the first.")
def colourings(ways: float) -> None:
    expect_near(ways, 2**10 + 2, "The number of colourings", 0.5)


@exercise("Copy the line for `works` from `Battery`, and change one number.")
def armour(battery: Any) -> None:
    works = filled(battery.works)
    for state, right, words in [(battery.hit, 0.7, "a hit"), (~battery.hit, 0.9, "no hit")]:
        found = prior_chance(works & state) / prior_chance(state)
        expect_near(found, right, f"The chance of working after {words}")


@exercise("See how lesson 4 picks `winner` from the firms, and reads its bid.")
def which_battery(report: Any, batteries: list[Any]) -> None:
    working = sum(battery.works for battery in batteries)
    for battery in batteries:
        alone = battery.works & (working == 1)
        found = prior_chance(report & alone) / prior_chance(alone)
        expect_near(found, 1 / 3, "When just one battery works, the chance of a good report")


@exercise("`blip.source` is a model whose value is an aircraft. Chain it to that aircraft's place.")
def source_place(true_place: Any, blip: Any) -> None:
    error = blip.place - filled(true_place(blip))
    found = ppl.forward(error, draws=500, seed=1).std(error)
    expect_near(found, 1, "The sd of a blip round that place", 0.15)


@exercise("Apply a function to the blips' sources that counts the different ones, and subtract.")
def unseen(count: Any) -> None:
    right = np.mean([n * (1 - 1 / n) ** 2 for n in range(1, 5)])
    found = ppl.forward(count, draws=2000, seed=1).mean(count)
    expect_near(found, right, "With two blips, the mean number unseen", 0.1)


# Lessons 7 to 12: inference


@exercise("Multiply the two ratios, with the way back on top. A probability is at most 1.")
def acceptance(f: Any) -> None:
    cases = {(4, 1, 0.5, 0.5): 0.25, (1, 4, 0.5, 0.5): 1, (2, 1, 0.8, 0.2): 0.125}
    for arguments, right in cases.items():
        expect_near(f(*arguments), right, f"acceptance{arguments}")


@exercise("Call `ess` on a few steps between the two that failed.")
def step_size(step: float, ess: Any) -> None:
    found = ess(step)
    expect(found > 500, f"That step gives an ESS of {found}.")


@exercise("`axis=1` takes a mean or a variance within each chain.")
def rhat(f: Any) -> None:
    draws = np.random.default_rng(1).normal(0, 2, (40, 1000))
    expect_near(f(draws), 1, "R-hat for chains that agree", 0.01)
    draws[:20] += 8
    expect_near(f(draws), math.sqrt(5), "R-hat for chains in two modes", 0.05)


@exercise("Start from `Normal(0, 1, shape=8)`. Stretch it, and then shift it.")
def non_centred(f: Any) -> None:
    known = filled(f(ppl.Constant(3.0), ppl.Constant(2.0)))
    expect(known.shape == (8,), "There should be eight effects.")
    prior = ppl.forward(known, seed=1)
    expect_near(prior.mean(known).mean(), 3, "With mean 3 and spread 2, the effects' mean", 0.1)
    expect_near(prior.std(known).mean(), 2, "With mean 3 and spread 2, the effects' sd", 0.1)
    spread = ppl.HalfCauchy(5)
    measured = ppl.Normal(f(ppl.Normal(0, 5), spread), [15, 10, 16, 11, 9, 11, 10, 18])
    measured.condition([28, 8, -3, 7, -1, 1, 18, 12])
    verdict = ppl.sample(spread, method="hmc", step_size=0.2, draws=1000, seed=1).verdict
    print(verdict)
    expect(verdict.divergences < 10 and verdict.ess > 400, "The funnel is still there.")


@exercise("The symmetric terms cancel, which leaves (1 / old) ÷ (1 / new). Return its logarithm.")
def careful(model_class: Any) -> None:
    wait = model_class(2.0, name="wait")
    filled(wait.propose_rand(np.random.default_rng(1), 1.0, None, 2.0)[1])
    report = ppl.check(wait, draws=500, seed=1)
    expect(not report.biased, report.text)


@exercise("Return `(new_a, new_b), log_ratio`. Each number needs the correction of exercise 1.")
def keep_product(f: Any) -> None:
    (a, b), _ = filled(f(np.random.default_rng(1), 2.0, 3.0))
    expect(a != 2, "The move changes nothing.")
    expect_near(a * b, 6, "After a move from 2 and 3, the product")

    class Product(ppl.Apply[float]):
        def proposal_scheme(self, move: Any, condition: Any) -> None:
            move.propose_jointly(self.args, f)

    parts = ppl.Gamma(2, 1, name="a"), ppl.Gamma(2, 1, name="b")
    report = ppl.check(Product(*parts, lambda a, b: a * b, name="product"), draws=2000, seed=1)
    expect(not report.biased, report.text)


@exercise("Multiply out (a + bε)(c + dε), and drop the term in ε².")
def product_rule(times: Any) -> None:
    expect_near(times((2, 3), (5, 7)), (10, 29), "times((2, 3), (5, 7))")


@exercise("In a loop, add `0.0005 * gradient(peak)` to `peak`.")
def climb(peak: Any, gradient: Any) -> None:
    steepness = np.linalg.norm(gradient(np.asarray(peak, float)))
    expect(steepness < 0.05, f"The gradient there has length {steepness:.3g}, so it is no peak.")


@exercise("Subtract a number from `hours`, so that zero is in the middle of the data.")
def centre(shifted: Any, hours: Any, passed: Any) -> None:
    expect(np.ptp(shifted - hours) < 1e-9, "Move all the hours by the same amount.")
    slope = ppl.Normal(0, 1)
    ppl.Flip(logit=ppl.Normal(0, 2.5) + slope * shifted).condition(passed)
    share = ppl.advi(slope, seed=1).std(slope) / ppl.sample(slope, seed=1).std(slope)
    print(f"The mean-field sd of the slope is {share:.0%} of that from NUTS.")
    expect(share > 0.85, "The fit is still too narrow.")


@exercise("Build the new student's Flip from `intercept` and `slope`, and take the mean of draws.")
def pass_chance(chance: float) -> None:
    expect_near(chance, 0.81, "The chance", 0.03)


@exercise("Square the sum on top, and sum the squares below. The weights need not add up to 1.")
def particle_ess(ess: Any) -> None:
    for weights, right in [([2, 2, 2, 2], 4), ([1, 0, 0], 1), ([3, 1], 1.6)]:
        expect_near(ess(np.array(weights, float)), right, f"The ESS of {weights}")


@exercise("Run `ppl.smc` on two journeys, with 20,000 particles. Subtract the logs, and undo them.")
def surprise(ratio: float) -> None:
    expect_near(ratio, 98, "The ratio", 25)


# Lessons 13 to 15: applications


@exercise("Weight each topic's row of `topics` by its share in `mixes[4]`, and add them up.")
def next_word(answer: Any, post: Any, mixes: Any, topics: Any) -> None:
    right = np.einsum("cdk,cdkw->cdw", post.draws(mixes)[:, :, 4], post.draws(topics))
    expect_near(post.mean(answer), right.mean(axis=(0, 1)), "The vector of chances")


@exercise("Both pick topic 0, or both pick topic 1. Multiply the shares, and add.")
def likeness(f: Any, post: Any, mixes: Any) -> None:
    shares = post.draws(mixes)
    for i, j in [(0, 1), (0, 2)]:
        right = (shares[:, :, i] * shares[:, :, j]).sum(axis=-1).mean()
        expect_near(post.mean(filled(f(i, j))), right, f"The mean of likeness({i}, {j})")


@exercise("Copy `kernel`, and change its last line. `np.sin` works on arrays and on models.")
def periodic(kernel: Any) -> None:
    half = math.exp(-0.5)
    right = [[1, half, 1], [half, 1, half], [1, half, 1]]
    expect_near(kernel(np.pi * np.arange(3), 2.0), right, "The kernel at 0, π and 2π")


@exercise("Add `Normal(0, 2) * male` to the mean. Condition on the depths, and sample `new_slope`.")
def sex(post: Any, slope: Any) -> None:
    expect_near(post.mean(slope), 0.07, "The slope", 0.01)


@exercise("Take the size of `elpd_diff` in the row of the species model.")
def loo_gain(gain: float) -> None:
    expect_near(gain, 50, "The gain", 3)
