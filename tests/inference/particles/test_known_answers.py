"""The table of cases and random programs, by importance and by SMC, on both engines."""

import math
from contextlib import suppress

import numpy as np
import pytest

import ppl
from tests.cases import CASES, ROUNDING, SIGMAS, check, models_of
from tests.random_programs import random_case

# The prior seldom comes near these posteriors, so a few thousand plain draws must say so.
SHARP = {
    "many_trials",
    "many_trials_by_chain",
    "chinese_restaurant",
    "chinese_restaurant_integrated",
}
RARE = {"burglary": 5, "unknown_precision": 2}
# The object engine neither looks ahead nor moves cheaply, so these need more time than a test has.
TOO_HARD = {"chinese_restaurant", "rare_value", "point_mass_beats_density"}


def run(method, models, size, **options):
    count = {"draws" if method is ppl.importance else "particles": size}
    return method(*models, seed=1, **count, **options)


def check_evidence(post, truth):
    assert abs(post.log_evidence - truth) <= SIGMAS * post.log_evidence_error + ROUNDING


@pytest.mark.parametrize("engine", ["compiled", "objects"])
@pytest.mark.parametrize("method", [ppl.importance, ppl.smc])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, method, engine):
    expectations = case.build()
    models = models_of(expectations)
    if engine == "objects" and case.name in TOO_HARD:
        with suppress(ppl.SearchExhausted):
            options = {"moves": 0} if method is ppl.smc else {}
            assert not run(method, models, 300, engine=engine, **options).converged
        return
    if case.name == "chinese_restaurant" and method is ppl.smc:
        # Too few families survive for a run to state its own error, so independent runs give it.
        posts = [ppl.smc(*models, particles=1500, moves=2, seed=seed) for seed in range(8)]
        for model, share, f in expectations:
            found = [post.prob(model, f) for post in posts]
            error = np.std(found, ddof=1) / math.sqrt(len(found))
            assert abs(np.mean(found) - share) <= SIGMAS * error < 0.25
        return
    size = (4000 if engine == "compiled" else 600) * RARE.get(case.name, 1)
    post = run(method, models, size, engine=engine)
    assert post.plan[0].engine == engine
    if case.name in SHARP and method is ppl.importance:
        assert not post.converged
        return
    check(post, expectations, ess=post.effective_draws, least_ess=80)
    if case.log_evidence is not None:
        check_evidence(post, case.log_evidence)


def check_program(seed, solve):
    case = random_case(seed)
    models, answer = case.build(), case.answer()
    post = solve(models)
    for name, marginal in answer.marginals.items():
        found = post.frequencies(models[name])
        assert set(found) <= {value for value, p in marginal.items() if p > 0}
        for value, p in marginal.items():
            error = math.sqrt(max(p * (1 - p), 0) / post.effective_draws) + 1 / post.effective_draws
            assert abs(found.get(value, 0) - p) <= SIGMAS * error
    check_evidence(post, answer.log_evidence)


@pytest.mark.parametrize("seed", range(60))
def test_random_program_by_importance(seed):
    check_program(seed, lambda models: ppl.importance(**models, seed=seed, evidence="all"))


@pytest.mark.parametrize("seed", range(60, 100))
def test_random_program_with_moves_after_each_piece_of_evidence(seed):
    def solve(models):
        population = ppl.inference.Population.of(**models, seed=seed, evidence="all")
        while not population.finished:
            population.advance()
            population.temper(2) if seed % 2 else population.move(3)
        return population.posterior()

    check_program(seed, solve)


@pytest.mark.parametrize("seed", range(101, 111))
def test_random_program_on_objects(seed):
    options = {"particles": 400, "moves": 1, "engine": "objects", "evidence": "all"}
    check_program(seed, lambda models: ppl.smc(**models, seed=seed, **options))
