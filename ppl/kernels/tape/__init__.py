"""The interpreter of tapes. Importing this package compiles it, or loads it from the cache."""

from ppl.kernels.tape.calls import (
    all_outputs,
    evaluate,
    gradient,
    outputs,
    reevaluate,
    set_integer,
    violations,
    workspace,
)

__all__ = [
    "all_outputs",
    "evaluate",
    "gradient",
    "outputs",
    "reevaluate",
    "set_integer",
    "violations",
    "workspace",
]
