"""Lowering for the methods that run on a tape or not at all."""

from typing import Any

from ppl.compiler.lower import lower
from ppl.compiler.program import Program
from ppl.errors import Unsupported
from ppl.structure.problem import Problem


def lower_for(method: str, problem: Problem, **options: Any) -> Program:
    """The problem's program, or an error that names the model in the way and what to use."""
    try:
        opaque = problem.graph.opaque
        for model in filter(opaque.__contains__, problem.models):
            raise Unsupported(f"{problem.label(model)} {opaque[model]}.")
        return lower(problem, **options)
    except Unsupported as error:
        raise Unsupported(
            f'{error} So {method} cannot run on it: use ppl.sample with method="auto" or "mh".'
        ) from None
