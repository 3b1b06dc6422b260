import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl.compiler.conjugate.rows import Choice, NoMatch, Shelf, indexed

SHAPE = (3, 3, 3)
PLAIN = [1, -1, slice(None), slice(None, None, -1), np.array([2, 0]), np.array([[1], [0]]), None]
CHOICES = [0, np.array([1, 2]), np.array([[3], [4]])]
KEYS = st.lists(st.sampled_from([*PLAIN, ..., *(Choice(s, 3, False) for s in CHOICES)]), max_size=4)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(KEYS, min_size=1, max_size=2), st.lists(st.integers(0, 2), min_size=5, max_size=5))
def test_indexing_agrees_with_numpy(keys, values):
    shelf, values = Shelf(), np.array(values)
    rows, expected = shelf.add(np.ones((*SHAPE, 2)), True, False), np.arange(27).reshape(SHAPE)
    for key in keys:
        try:
            expected = expected[tuple(values[k.sites] if type(k) is Choice else k for k in key)]
            rows = indexed(rows, tuple(key))
        except IndexError, NoMatch:
            return
    at = rows.base + sum(stride * values[sites] for sites, stride in rows.terms)
    np.testing.assert_array_equal(np.array(shelf.lookup)[at] // 2, expected, strict=True)
