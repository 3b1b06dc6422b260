"""The log density of much data, on a tape whose inputs are the few models that it depends on.

The tape's algebra reduces a linear model's data to sufficient statistics, and fuses other sums.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ppl.compiler.tape import Builder
from ppl.inference.particles.fused import UNTRACEABLE, holds, validity
from ppl.inference.particles.script import Script
from ppl.inference.particles.values import Values, spread
from ppl.inference.particles.world import Floats
from ppl.kernels.particles.lines import run_rows
from ppl.kernels.tape import workspace
from ppl.model.core import Model
from ppl.model.evidence import Fact

SLICE = 2**25  # cells of work in one call of the kernel, so that Ctrl-C is heard soon


class Likelihood:
    """Raises one of `UNTRACEABLE` if an observation has no tape."""

    def __init__(self, script: Script, fact: Fact) -> None:
        b, domains = Builder(), script.graph.domains
        self.inputs: list[Model[Any]] = []
        made: dict[Model[Any], Any] = {}
        observed: Any = fact.model
        pending = list(observed.args)
        while pending:
            if (model := pending.pop()) in made:
                continue
            if model.fixed:
                made[model] = (domains[model] or ())[0]
            elif model not in script.wide or model in script.graph.forced:
                if model.kind != "real" or model.shape is None:
                    raise TypeError
                made[model] = b.position(model.shape)
                self.inputs.append(model)
            elif missing := [arg for arg in model.args if arg not in made]:
                pending += [model, *missing]
            else:
                made[model] = model.f(*[made[arg] for arg in model.args])
        params, x = [made[arg] for arg in observed.args], fact.payload.value + 0
        checks = validity(observed, params) + holds(observed.support(*params).contains(x))
        self.tape = b.finish([observed.log_density(x, *params), checks])
        self.step = max(1, SLICE // (self.tape.work_size + len(self.tape.constants) + 1))

    def __call__(self, values: list[Values], size: int, pulse: Callable[[], None]) -> Floats:
        """The log density for each particle. Where it is not finite, it means nothing."""
        cells = [spread(each, size).reshape(size, -1) for each in values]
        points = np.ascontiguousarray(np.concatenate(cells, axis=1), float)
        logs, tape, work = np.empty(size), self.tape, workspace(self.tape)
        for start in range(0, size, self.step):
            pulse()
            part = slice(start, start + self.step)
            run_rows(tape.code, tape.constants, work, points[part], logs[part])
        return logs


def likelihood(script: Script, fact: Fact) -> Likelihood | None:
    """The tape of a built-in distribution's whole data, if it has one with few enough inputs."""
    if (Likelihood, fact) not in script.memo:
        found = None
        with suppress(*UNTRACEABLE):
            found = Likelihood(script, fact)
        is_worth = found and 0 < 2 * found.tape.dimension < math.prod(fact.model.shape or ())
        script.memo[Likelihood, fact] = found if is_worth else None
    return script.memo[Likelihood, fact]  # type: ignore[no-any-return]
