"""The plain Python densities of single numbers, against the families' own."""

import itertools
import math

import numpy as np
import pytest

import ppl
from ppl.objects.formulas import formulas_of
from ppl.objects.laws import Family, law_of

CLASSES = [getattr(ppl, name) for name in ppl.__all__]
FAMILIES = [cls for cls in CLASSES if isinstance(cls, type) and formulas_of(cls)]


def test_the_common_families_have_them():
    assert {ppl.Normal, ppl.Gamma, ppl.Beta, ppl.Uniform, ppl.Poisson} <= set(FAMILIES)


@pytest.mark.parametrize("cls", FAMILIES, ids=lambda cls: cls.__name__)
@np.errstate(all="ignore")
def test_they_agree_at_edges_too(cls):
    model = object.__new__(cls)
    for params in itertools.product((-1, 0, 0.3, 1, 4, math.inf), repeat=len(cls.parameters)):
        assert formulas_of(cls).valid(*params) == bool(model.valid(*params))
        if model.valid(*params):
            quick, slow = law_of(model, params), Family(model, params)
            for x in (-1.5, 0, 0.0, 1e-300, 0.4, 1, 3, 1e200, math.inf):
                assert quick.log_density(x) == pytest.approx(slow.log_density(x), 1e-12, 1e-12)
