"""Random finite programs against enumeration."""

import math

import numpy as np
import pytest

import ppl
from ppl import Flip, If
from ppl.objects import guides, scheme
from ppl.objects.kernel import Kernel
from tests.cases import SIGMAS, effective_size
from tests.objects.running import draws, weighted
from tests.objects.stationary import distance
from tests.random_programs import random_case


@pytest.mark.parametrize("seed", range(10))
def test_mh_gives_every_marginal(seed):
    case = random_case(seed)
    models, answer = case.build(), case.answer()
    for name, values in zip(models, draws(*models.values(), n=600, warmup=50), strict=True):
        assert set(values.flat) <= set(answer.marginals[name])
        for value, p in answer.marginals[name].items():
            hits = np.array([[v == value for v in chain] for chain in values], float)
            if 0.05 < p < 0.95:
                error = math.sqrt(p * (1 - p) / effective_size(hits))
                assert abs(hits.mean() - p) < SIGMAS * error


@pytest.mark.parametrize("seed", range(10))
def test_forward_gives_the_evidence(seed):
    case = random_case(seed)
    weights, _ = weighted(*case.build().values(), n=400, evidence="all")
    error = weights.std() / math.sqrt(len(weights))
    assert abs(weights.mean() - math.exp(case.answer().log_evidence)) <= SIGMAS * error + 1e-9


def test_the_posterior_is_stationary_to_rounding_error():
    distances = []
    for seed in range(16):
        case = random_case(seed, size=3)
        with ppl.Universe():
            distances.append(distance(list(case.build().values()), case.answer().joint, most=8))
    checked = [d for d in distances if d is not None]
    assert len(checked) >= 6
    assert max(checked) < 1e-10


def sharing():
    """The argument shares a model with one result and not with the other."""
    a, b = Flip(0.3), Flip(0.6)
    seen = If(a, a & b, Flip(0.4) | Flip(0.2))
    seen.condition(True)
    return distance([a], {(True,): 0.18 / 0.544, (False,): 0.364 / 0.544})


def test_sharing_is_corrected_for():
    assert sharing() < 1e-10


def test_control_without_the_correction_for_sharing(monkeypatch):
    run = scheme.run

    def uncorrected(*args):
        change, selection, log_choice = run(*args)
        return change, selection, 0.0 if log_choice > -math.inf else log_choice

    monkeypatch.setattr(scheme, "run", uncorrected)
    assert sharing() > 1e-5


def test_control_without_the_factor_for_a_passed_condition(monkeypatch):
    def prior(law, guide, rand, dice):
        return law.log_density(rand)

    def seen_through_a_branch():
        a, p = Flip(0.3), ppl.Select([1, 1, 2])
        ppl.Chain(a, lambda heads: p if heads else ppl.Select([1, 3, 1])).condition(ppl.OneOf(0, 1))
        return distance([a], {(True,): 0.15 / 0.71, (False,): 0.56 / 0.71})

    with ppl.Universe():
        assert seen_through_a_branch() < 1e-10
    monkeypatch.setattr(guides, "log_drawn", prior)
    assert seen_through_a_branch() > 1e-3


def test_control_without_the_count_of_sites(monkeypatch):
    monkeypatch.setattr(Kernel, "_choice", lambda self, change: 0.0)
    assert sharing() > 1e-3
