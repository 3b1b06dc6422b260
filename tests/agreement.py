"""Holds the engines against each other on random models.

    python -m tests.agreement densities 0 10000   # seeds from 0 up to 10000
    python -m tests.agreement posteriors 0 300

Each check returns a word for how far it got, or raises. A fault is printed with a smallest script
that still shows it.
"""

import argparse
import itertools
import math
import re
import signal
import time
import traceback
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import ppl
from ppl.inference.diagnostics import ess_of_mean
from tests.pointwise import densities
from tests.random_models import build, random_source

SIGMAS = 5.5
FEWEST_DRAWS = 150  # effective draws, below which a Monte Carlo error is not trusted
PATIENCE = 30  # CPU seconds for one model, after which it counts as a hang


# Whole posteriors

METHODS = {
    "auto": partial(ppl.sample, draws=500, warmup=300, progress=False),
    "nuts": partial(ppl.sample, method="nuts", draws=300, warmup=200, max_depth=7, progress=False),
    "metropolis": partial(ppl.sample, method="metropolis", draws=1000, progress=False),
    "mh": partial(ppl.sample, method="mh", draws=250, warmup=100, progress=False),
    "importance": partial(ppl.importance, draws=4000, progress=False),
    "objects": partial(ppl.importance, draws=800, engine="objects", progress=False),
    "smc": partial(ppl.smc, particles=2000, progress=False),
}


def estimates(post, models):
    """Means of bounded functions of every entry, their errors, and the least effective draws."""
    draws = np.concatenate([(d := post.draws(m)).reshape(*d.shape[:2], -1) for m in models], -1)
    x = np.arctan(draws.astype(float))
    x = np.concatenate([x, x * x], axis=-1)
    if post.log_evidence is not None:
        size = np.full(x.shape[-1], post.effective_draws / 2)
    else:
        size = np.nan_to_num(ess_of_mean(np.moveaxis(x, -1, 0)), nan=x[..., 0].size)
    means = x.mean(axis=(0, 1))
    errors = x.std(axis=(0, 1)) / np.sqrt(size) + 1 / size
    diverged = "diverg" in post.verdict.text
    return means, errors, post.converged or (size.min() > FEWEST_DRAWS and not diverged)


def posteriors(source, seed, methods=tuple(METHODS)):
    """Every method's answer against every other's, within Monte Carlo error."""
    with ppl.Universe(), ThreadPoolExecutor(1) as thread:
        try:
            models = list(build(source).values())
        except ppl.ModelError:
            return "not built"
        answers, refusals = {}, {}
        for name in methods:
            try:
                post = METHODS[name](
                    models, seed=seed, executor=thread, evidence="all" if seed % 2 else None
                )
            except ppl.ModelError as error:
                refusals[name] = error
                continue
            if post.partial:
                raise KeyboardInterrupt
            if (found := estimates(post, models))[2]:
                answers[name] = post, *found[:2]
    for (a, (first, x, dx)), (b, (second, y, dy)) in itertools.combinations(answers.items(), 2):
        assert np.all(abs(x - y) < SIGMAS * np.hypot(dx, dy)), (
            f"{a} and {b} differ: {x} ({first.verdict.text}), {y} ({second.verdict.text})"
        )
        if None not in (first.log_evidence, second.log_evidence):
            error = math.hypot(first.log_evidence_error, second.log_evidence_error)
            assert abs(first.log_evidence - second.log_evidence) < SIGMAS * error + 0.01, (
                f"log evidence by {a} {first.log_evidence}, by {b} {second.log_evidence}"
            )
    for name, error in refusals.items():
        excused = ppl.Unsupported | ppl.SearchExhausted | ppl.LimitExceeded
        assert not answers or isinstance(error, excused), (
            f"{name} raises, {list(answers)} do not: {error}"
        )
    return f"{len(answers)} agree, {len(refusals)} refuse"


# Many at once


class Hang(BaseException):
    """A model took more than `PATIENCE`."""


def hang(*_):
    raise Hang


def attempt(check, source, seed):
    """The outcome of a check, and the kind of fault with its message, if there was one."""
    signal.setitimer(signal.ITIMER_PROF, PATIENCE)
    try:
        return check(source, seed), None
    except (Exception, Hang) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        return f"FAULT {type(error).__name__} in {place.name}:{place.lineno}", error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def shrink(check, source, seed, outcome):
    """The source without the lines that the fault does not need."""
    *lines, report = source.splitlines()
    names = re.findall(r"'(\w+)'", report)
    script = lambda lines, names: "\n".join([*lines, f"report = {names}"])  # noqa: E731
    fails = lambda *parts: attempt(check, script(*parts), seed)[0] == outcome  # noqa: E731
    names = next(([name] for name in names if len(names) > 1 and fails(lines, [name])), names)
    for at in reversed(range(len(lines))):
        name, rest = lines[at].partition(" = ")[0], lines[:at] + lines[at + 1 :]
        used = name.isidentifier() and re.search(rf"\b{name}\b", script(rest, names))
        if not used and fails(rest, names):
            lines = rest
    return script(lines, names)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["densities", "posteriors"])
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("--shown", type=int, default=20, help="faults of one kind to print")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    check = (
        densities if options.check == "densities" else partial(posteriors, methods=options.methods)
    )
    tally = Counter()
    signal.signal(signal.SIGPROF, hang)
    warnings.simplefilter("ignore")
    try:
        for seed in range(options.start, options.stop):
            outcome, error = attempt(check, source := random_source(seed), seed)
            tally[outcome] += 1
            if error is not None and tally[outcome] <= options.shown:
                small = source if isinstance(error, Hang) else shrink(check, source, seed, outcome)
                error = error if small == source else attempt(check, small, seed)[1]
                print(f"\n# seed {seed}: {outcome}: {str(error)[:400]}\n{small}", flush=True)
    finally:
        print(f"\n{tally.total()} models in {time.process_time():.0f} CPU seconds")
        for outcome, count in tally.most_common():
            print(f"{count:6} {outcome}")
    return any(outcome.startswith("FAULT") for outcome in tally)


if __name__ == "__main__":
    raise SystemExit(main())
