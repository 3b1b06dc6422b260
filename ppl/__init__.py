"""Object-oriented probabilistic programming.

>>> rain = ppl.Flip(0.3)
>>> wet = ppl.If(rain, ppl.Flip(0.9), ppl.Flip(0.1))
>>> _ = wet.condition(True)
>>> round(ppl.exact(rain).prob(rain), 3)
0.794
"""

import importlib
from typing import TYPE_CHECKING, Any

from ppl.errors import (
    BadType,
    BadValue,
    ImpossibleEvidence,
    LimitExceeded,
    ModelError,
    SearchExhausted,
    Unsupported,
)
from ppl.model.chain import CPD, Chain, Dist, If
from ppl.model.compose import Apply, First, ListModel, Pair, Second
from ppl.model.conditions import (
    AllOf,
    Between,
    Condition,
    Equals,
    NoneOf,
    OneOf,
    PairCondition,
    Predicate,
)
from ppl.model.continuous import (
    Beta,
    Cauchy,
    Exponential,
    Flat,
    Gamma,
    HalfCauchy,
    HalfFlat,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    Laplace,
    LogNormal,
    Normal,
    StudentT,
    Uniform,
)
from ppl.model.core import Constant, Knob, Model, NoRandModel
from ppl.model.derived import Mixture, Ordered, Truncated
from ppl.model.discrete import (
    Binomial,
    DiscreteUniform,
    Flip,
    Geometric,
    NegativeBinomial,
    Poisson,
    Select,
)
from ppl.model.distribution import Distribution
from ppl.model.evidence import Evidence
from ppl.model.lazy import lazy
from ppl.model.multivariate import Dirichlet, LKJCholesky, Multinomial, MultivariateNormal
from ppl.model.operators import Eq
from ppl.model.program import factor, program, require
from ppl.model.universe import Universe, current_universe

# These load at their first use, so that `import ppl` needs only NumPy.
_ON_DEMAND = {
    "Dual": "ppl.autodiff",
    "Posterior": "ppl.inference.posterior",
    "advi": "ppl.inference.advi",
    "check": "ppl.inference.check",
    "derivative": "ppl.autodiff",
    "exact": "ppl.inference.exact",
    "forward": "ppl.inference.forward",
    "grad": "ppl.autodiff",
    "importance": "ppl.inference.importance",
    "most_probable": "ppl.inference.mode",
    "read_network": "ppl.networks",
    "sample": "ppl.inference.sample",
    "smc": "ppl.inference.smc",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "inference":
            return importlib.import_module("ppl.inference")
        if name not in _ON_DEMAND:
            raise AttributeError(f"module 'ppl' has no attribute {name!r}")
        found = globals()[name] = getattr(importlib.import_module(_ON_DEMAND[name]), name)
        return found
