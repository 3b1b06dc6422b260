"""SciPy's modules, imported at their first use so that `import ppl` stays quick."""

import importlib
from typing import Any


class _OnDemand:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = vars(self)[name] = getattr(importlib.import_module(self._module), name)
        return found


special: Any = _OnDemand("scipy.special")
stats: Any = _OnDemand("scipy.stats")
