"""The table of known answers, through every Markov chain method and exact inference."""

import pytest

import ppl
from tests.cases import CASES, ROUNDING, check, models_of

FINITE = [case for case in CASES if case.finite]

# A far-off diner opens a table only when its precision is drawn tiny, so this form takes "mh" half
# a minute and the other methods longer. All but "auto" are tested on the integrated one.
QUICK = [case for case in CASES if case.name != "chinese_restaurant"]


def named(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@named(CASES)
def test_auto_converges_to_the_answer(case):
    expectations = case.build()
    post = ppl.sample(models_of(expectations), seed=1)
    check(post, expectations)
    assert post.converged
    assert all(step.engine == "compiled" for step in post.plan) == case.compiled


@named(QUICK)
@pytest.mark.parametrize("method", ["mh", "gibbs", "metropolis"])
def test_each_method_gives_the_answer(case, method):
    expectations = case.build()
    post = ppl.sample(models_of(expectations), method=method, seed=1)
    check(post, expectations)


@named(FINITE)
def test_exact_gives_the_answer(case):
    expectations = case.build()
    post = ppl.exact(models_of(expectations))
    check(post, expectations, ess=float("inf"))
    if case.log_evidence is not None:
        assert post.log_evidence == pytest.approx(case.log_evidence, abs=ROUNDING)
