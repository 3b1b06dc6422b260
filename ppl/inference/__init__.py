"""Algorithms, one to a file, and the blocks that they are composed of.

>>> coin = ppl.Flip(0.5)
>>> ppl.inference.Population.of(coin, particles=100).ess
100.0
"""

import importlib
from typing import TYPE_CHECKING, Any

# These load at their first use, so that importing one algorithm compiles no other's kernels.
_BLOCKS = {
    "Cycle": "composed",
    "Kernel": "composed",
    "MH": "composed",
    "Mix": "composed",
    "ParticleMH": "pmcmc",
    "Population": "particles.population",
    "Sampler": "sampler",
    "pimh": "pmcmc",
    "pmmh": "pmcmc",
    "sequential": "smc",
}
__all__ = list(_BLOCKS)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _BLOCKS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_BLOCKS[name]}"), name)
