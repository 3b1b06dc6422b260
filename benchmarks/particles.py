"""A bootstrap filter of 10,000 particles over 100 steps: python benchmarks/particles.py

ppl, through `ppl.smc` and with the building of its model counted, beside a vectorised NumPy filter
and the `particles` package, if that is installed. All resample systematically when fewer than half
the particles are effective. The figure is the median CPU time of several runs.

`particles` pins an old NumPy but runs on the present one: `pip install --no-deps particles joblib`.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np

import ppl

sys.path = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]  # its own name
PARTICLES, STEPS, REPEATS = 10_000, 100, 21
MEMORY = 0.9
LOG_ROOT_2PI = 0.5 * np.log(2 * np.pi)

# The reading is normal. Each model gives its mean and its sd, from the state.
MODELS = {
    "linear": lambda x: (x, 1.0),
    "volatility": lambda x: (0.0, np.exp(0.25 * x)),
}


def simulate(reading):
    rng, x, data = np.random.default_rng(0), 0.0, []
    for _ in range(STEPS):
        x = MEMORY * x + rng.normal()
        data.append(rng.normal(*reading(x)))
    return data


def by_ppl(reading, data):
    with ppl.Universe():
        x = 0.0
        for y in data:
            x = ppl.Normal(MEMORY * x, 1)
            ppl.Normal(*reading(x)).condition(y)
        return ppl.smc(x=x, particles=PARTICLES, seed=1).log_evidence


def by_numpy(reading, data):
    rng, log_evidence = np.random.default_rng(1), 0.0
    x, log_weights, points = np.zeros(PARTICLES), np.zeros(PARTICLES), np.arange(PARTICLES)
    for step, y in enumerate(data, 1):
        x = MEMORY * x + rng.standard_normal(PARTICLES)
        mean, sd = reading(x)
        log_weights += -0.5 * ((y - mean) / sd) ** 2 - (np.log(sd) + LOG_ROOT_2PI)
        weights = np.exp(log_weights - (top := log_weights.max()))
        total = weights.sum()
        if total**2 / (weights @ weights) < PARTICLES / 2 or step == STEPS:
            log_evidence += top + np.log(total / PARTICLES)
            darts = (rng.random() + points) * (total / PARTICLES)
            parents = weights.cumsum()[:-1].searchsorted(darts)
            x, log_weights = x[parents], np.zeros(PARTICLES)
    return log_evidence


def by_particles(reading, data):
    import particles
    from particles import distributions, state_space_models

    class Model(state_space_models.StateSpaceModel):
        def PX0(self):
            return distributions.Normal()

        def PX(self, t, previous):
            return distributions.Normal(MEMORY * previous)

        def PY(self, t, previous, x):
            return distributions.Normal(*reading(x))

    run = particles.SMC(fk=state_space_models.Bootstrap(Model(), data), N=PARTICLES, collect="off")
    run.run()
    return run.logLt


def timed(run, *arguments):
    began = time.process_time()
    run(*arguments)
    return time.process_time() - began


def main():
    systems = {"ppl": by_ppl, "NumPy": by_numpy, "particles": by_particles}
    for title, reading in MODELS.items():
        data, answers = simulate(reading), {}
        for name, run in list(systems.items()):
            try:
                answers[name] = run(reading, data)  # this also loads any compiled code
            except ImportError as error:
                print(f"{name} is skipped: {error}")
                del systems[name]
        rounds = [[timed(run, reading, data) for run in systems.values()] for _ in range(REPEATS)]
        times = dict(zip(systems, map(statistics.median, zip(*rounds, strict=True)), strict=True))
        for name, seconds in times.items():
            figures = f"{1000 * seconds:6.1f} ms {seconds / times['ppl']:5.2f}x"
            print(f"{title:11}{name:10}{figures}  log evidence {answers[name]:.2f}")


if __name__ == "__main__":
    main()
