"""Summing variables out, so that Gibbs chains need not cross their hard ties."""

import itertools
from functools import reduce
from operator import or_

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import ppl
from ppl.compiler.elimination.incidence import incidence
from ppl.inference.finite.collapsing import collapse
from ppl.inference.finite.support import Settled
from tests.inference.test_gibbs import assert_mean
from tests.kernels.finite import graphs as g


@given(g.graphs(), st.lists(st.booleans(), min_size=7, max_size=7))
def test_what_is_left_has_the_marginal_weights(graph, wanted):
    n = len(graph.cardinality)
    settled = Settled(graph, incidence(graph), np.zeros(n, np.int64))
    smaller, gone = collapse(settled, np.array(wanted[:n]))
    assert not (gone & ~np.array(wanted[:n])).any()
    expected = logsumexp(g.log_joint(graph), tuple(np.flatnonzero(gone)), keepdims=True)
    np.testing.assert_allclose(g.log_joint(smaller.graph), expected, atol=1e-8)


def test_a_network_of_noisy_ors_is_not_trapped():
    rng, diseases = np.random.default_rng(0), [ppl.Flip(0.1) for _ in range(21)]
    for finding in range(21):
        causes = [diseases[i] & ppl.Flip(0.6) for i in rng.choice(21, 7, replace=False)]
        reduce(or_, [*causes, leak := ppl.Flip(0.1)]).condition(finding < 20)
        if not finding:
            asked = [*diseases[:4], causes[0], leak]
    truth, post = (
        ppl.exact(asked),
        ppl.sample(asked, method="gibbs", draws=1000, seed=0, progress=False),
    )
    assert "summed out" in post.plan[0].reason
    for model in asked:
        assert_mean(post.draws(model), truth.prob(model))


def test_an_ordered_phase_that_dispersed_chains_miss_is_noticed(monkeypatch):
    """Two of these agree with probability 0.96, but with 0.05 in the phase that noise starts in."""
    monkeypatch.setattr("ppl.inference.gibbs.find_phases", lambda *args: None)
    opinions = [ppl.Select([1] * 20) for _ in range(150)]
    for a, b in itertools.combinations(opinions, 2):
        (a == b).log_constrain(lambda same: same * 7 / 150)
    agree = opinions[0] == opinions[1]
    post = ppl.sample(agree, ppl.Normal(0, 1), draws=400, seed=1)
    assert post.draws(agree).mean(axis=1).max() > 0.9
    assert not post.converged
