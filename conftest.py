"""Examples in docstrings run with `ppl` and `np` in scope, each in a universe of its own."""

import numpy as np
import pytest

import ppl


@pytest.fixture(autouse=True)
def example_scope(request, doctest_namespace):
    if not isinstance(request.node, pytest.DoctestItem):
        yield
        return
    doctest_namespace.update(ppl=ppl, np=np)
    with ppl.Universe():
        yield
