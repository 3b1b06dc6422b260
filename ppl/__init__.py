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
from ppl.model import habits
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
from ppl.model.core import Constant, Model, NoRandModel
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
from ppl.model.knobs import Knob
from ppl.model.lazy import lazy
from ppl.model.move import Move
from ppl.model.multivariate import Dirichlet, LKJCholesky, Multinomial, MultivariateNormal
from ppl.model.operators import Eq
from ppl.model.program import factor, program, require
from ppl.model.universe import Universe, current_universe

# These load at their first use, so that `import ppl` needs only NumPy.
_ON_DEMAND = {
    "Dual": "ppl.autodiff",
    "Posterior": "ppl.inference.posterior",
    "Verdict": "ppl.inference.verdict",
    "WorkerLost": "ppl.inference.executors",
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

if TYPE_CHECKING:
    from ppl import inference
    from ppl.autodiff import Dual, derivative, grad
    from ppl.inference.advi import advi
    from ppl.inference.check import check
    from ppl.inference.exact import exact
    from ppl.inference.executors import WorkerLost
    from ppl.inference.forward import forward
    from ppl.inference.importance import importance
    from ppl.inference.mode import most_probable
    from ppl.inference.posterior import Posterior
    from ppl.inference.sample import sample
    from ppl.inference.smc import smc
    from ppl.inference.verdict import Verdict
    from ppl.networks import read_network
else:

    def __getattr__(name: str) -> Any:
        if name == "inference":
            return importlib.import_module("ppl.inference")
        if name not in _ON_DEMAND:
            advice = f". Write {habits.NAMES[name]}." if name in habits.NAMES else ""
            raise AttributeError(f"module 'ppl' has no attribute {name!r}{advice}")
        found = globals()[name] = getattr(importlib.import_module(_ON_DEMAND[name]), name)
        return found

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "CPD",
    "AllOf",
    "Apply",
    "BadType",
    "BadValue",
    "Beta",
    "Between",
    "Binomial",
    "Cauchy",
    "Chain",
    "Condition",
    "Constant",
    "Dirichlet",
    "DiscreteUniform",
    "Dist",
    "Distribution",
    "Dual",
    "Eq",
    "Equals",
    "Evidence",
    "Exponential",
    "First",
    "Flat",
    "Flip",
    "Gamma",
    "Geometric",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "If",
    "ImpossibleEvidence",
    "InverseGamma",
    "Knob",
    "LKJCholesky",
    "Laplace",
    "LimitExceeded",
    "ListModel",
    "LogNormal",
    "Mixture",
    "Model",
    "ModelError",
    "Move",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "NoRandModel",
    "NoneOf",
    "Normal",
    "OneOf",
    "Ordered",
    "Pair",
    "PairCondition",
    "Poisson",
    "Posterior",
    "Predicate",
    "SearchExhausted",
    "Second",
    "Select",
    "StudentT",
    "Truncated",
    "Uniform",
    "Universe",
    "Unsupported",
    "Verdict",
    "WorkerLost",
    "advi",
    "check",
    "current_universe",
    "derivative",
    "exact",
    "factor",
    "forward",
    "grad",
    "importance",
    "inference",
    "lazy",
    "most_probable",
    "program",
    "read_network",
    "require",
    "sample",
    "smc",
]
