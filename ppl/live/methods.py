"""The methods that a run offers, and its settings."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real

from ppl.errors import BadValue
from ppl.inference.posterior import Posterior
from ppl.structure.problem import Problem

MAX_CHAINS = 16
SPEEDS = (1, 3, 10, 30, 100, 300, 1000, 10_000, None)  # draws a second in each chain
LIVE = 1000  # from this speed up, the warm-up is not slowed down
PARTICLES, WEIGHTED_DRAWS = 4000, 20_000

WITH_CHAINS = {
    "auto": "Automatic",
    "mh": "MH (the paper's)",
    "gibbs": "Gibbs",
    "metropolis": "Metropolis",
    "hmc": "HMC",
    "nuts": "NUTS",
}
METHODS = WITH_CHAINS | {
    "importance": "Importance",
    "smc": "SMC",
    "advi": "ADVI, mean-field",
    "fullrank": "ADVI, full-rank",
    "exact": "Exact",
}


@dataclass(frozen=True)
class Settings:
    """All that decides a run's draws, apart from the model. A `step_size` of None is tuned."""

    method: str
    chains: int
    seed: int
    step_size: float | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise BadValue(f"method is one of {', '.join(METHODS)}, not {self.method!r}.")
        if not isinstance(self.chains, Integral) or not 1 <= self.chains <= MAX_CHAINS:
            raise BadValue(f"A live run has from 1 to {MAX_CHAINS} chains, not {self.chains!r}.")
        if not isinstance(self.seed, Integral) or self.seed < 0:
            raise BadValue(f"seed must be a whole number from 0 up, but it is {self.seed!r}.")
        if self.step_size is not None:
            check_positive("step_size", self.step_size)

    @property
    def has_chains(self) -> bool:
        return self.method in WITH_CHAINS

    @property
    def takes_step_size(self) -> bool:
        return self.method in ("metropolis", "hmc")

    @property
    def options(self) -> dict[str, float]:
        """What the planner is told, beside the method."""
        return {"step_size": self.step_size} if self.step_size and self.takes_step_size else {}


def check_positive(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < float("inf"):
        raise BadValue(f"{name} must be a positive number, or None, but it is {value!r}.")


def solve(problem: Problem, settings: Settings) -> Posterior:
    """The result of a method that has no chains."""
    if settings.method == "exact":
        from ppl.inference.exact import solve as eliminate

        return eliminate(problem)
    if settings.method == "importance":
        from ppl.inference.importance import weigh

        return _enough(lambda size: weigh(problem, size, settings.seed), WEIGHTED_DRAWS)
    if settings.method == "smc":
        from ppl.inference.smc import run_smc

        return _enough(lambda size: run_smc(problem, size, settings.seed), PARTICLES)
    from ppl.inference.continuous.fitting import fit

    return fit(problem, "meanfield" if settings.method == "advi" else "fullrank", settings.seed)


def _enough(run: Callable[[int | None], Posterior], size: int) -> Posterior:
    """A run of the usual size, or if that falls short, one that grows until it converges."""
    posterior = run(size)
    return posterior if posterior.converged else run(None)
