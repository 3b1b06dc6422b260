import numpy as np
import pytest
from hypothesis import assume, given, settings

from ppl.errors import ImpossibleEvidence
from ppl.inference.finite.listing import listed
from ppl.inference.finite.support import settle
from tests.kernels.finite import graphs as g


@settings(max_examples=100)
@given(g.graphs(scales=(1,), zeros=(0.2, 0.4), most=6))
def test_listing_the_allowed_states_keeps_every_weight(graph):
    try:
        settled = settle(graph)
        found = listed(settled, 1e7)
    except ImpossibleEvidence:
        assert g.log_joint(graph).max() == -np.inf
        return
    assume(found is not None)
    weights = np.exp(g.log_joint(found)).sum(axis=-1)
    np.testing.assert_allclose(weights, np.exp(g.log_joint(settled.graph)))
    assert weights.sum() == pytest.approx(np.exp(g.log_joint(graph)).sum())
