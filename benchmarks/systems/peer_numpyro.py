"""NumPyro in float64; "+dense" is the dense mass matrix.

The first answer goes through the public MCMC class. Throughput and edits drive the same kernel
from one jitted scan that takes the data as an argument, so that nothing is compiled twice.
"""

from concurrent.futures import ThreadPoolExecutor

import data
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from common import CHAINS, CORES, Run, Timer, main
from numpyro import deterministic, sample
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import potential_energy

numpyro.set_host_device_count(4)
numpyro.enable_x64()
CHUNK = 50


def schools(d):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    theta = deterministic("theta", mu + tau * sample("z", dist.Normal().expand([8])))
    sample("obs", dist.Normal(theta, d["se"]), obs=d["y"])


def linreg(d):
    mean = sample("alpha", dist.Normal(0, 10)) + d["X"] @ sample(
        "beta", dist.Normal(0, 10).expand([5])
    )
    sample("obs", dist.Normal(mean, sample("sigma", dist.HalfNormal(5))), obs=d["y"])


def radon(d):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfNormal(1))
    a = deterministic("a", mu + tau * sample("z", dist.Normal().expand([85])))
    mean = a[d["g"]] + sample("beta", dist.Normal(0, 5)) * d["x"]
    sample("obs", dist.Normal(mean, sample("sigma", dist.HalfNormal(1))), obs=d["y"])


def logistic(d):
    beta = sample("beta", dist.Normal(0, 2.5).expand([25]))
    sample("obs", dist.Bernoulli(logits=d["X"] @ beta), obs=d["y"])


def on_device(d):
    return jax.tree.map(jnp.asarray, d)


def reseed(state, seed):
    return state._replace(rng_key=jax.random.PRNGKey(seed))


def monitored(values, names):
    return {k: values[k] for k in names}


class Session:
    def __init__(self, name, d, variant):
        self.name, self.model, self.variant, self.d = name, globals()[name], variant, on_device(d)
        self.names = data.MONITOR[name]
        self.warmup, self.draws = 1000, 1000
        self.answered, self.pool = False, ThreadPoolExecutor(CORES)

    def kernel(self):
        return NUTS(self.model, dense_mass=self.variant == "dense")

    def first(self):
        mcmc = MCMC(
            self.kernel(),
            num_warmup=self.warmup,
            num_samples=self.draws,
            num_chains=CHAINS,
            progress_bar=False,
        )
        mcmc.run(jax.random.PRNGKey(0), self.d)
        return Run(jax.device_get(monitored(mcmc.get_samples(group_by_chain=True), self.names)))

    def prepare(self):
        kernel, model = self.kernel(), self.model
        start = kernel.init(jax.random.PRNGKey(0), self.warmup, None, (self.d,), {})
        self.states = [reseed(start, c + 1) for c in range(CHAINS)]

        def chunk(state, d):
            def step(state, _):
                state = kernel.sample(state, (d,), {})
                values, hmc = (
                    kernel.postprocess_fn((d,), {})(state.z),
                    getattr(state, "hmc_state", state),
                )
                return state, (
                    monitored(values, self.names),
                    getattr(hmc, "num_steps", 0),
                    getattr(hmc, "diverging", False),
                )

            # The data may have changed since the energy was cached.
            energy, grad = jax.value_and_grad(lambda z: potential_energy(model, (d,), {}, z))(
                state.z
            )
            state = state._replace(potential_energy=energy, z_grad=grad)
            return jax.lax.scan(step, state, length=CHUNK)

        self.states = jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), self.states)
        self.chunk = jax.jit(chunk)
        jax.block_until_ready(self.chunk(self.chunk(self.states[0], self.d)[0], self.d))

    def advance(self, steps):
        def chain(c):
            parts = []
            for _ in range(steps // CHUNK):
                self.states[c], part = self.chunk(self.states[c], self.d)
                parts.append(jax.device_get(part))
            return jax.tree.map(lambda *x: np.concatenate(x), *parts)

        return jax.tree.map(lambda *x: np.stack(x), *self.pool.map(chain, range(CHAINS)))

    def set_data(self, d):
        """The adapted chains carry on, after one chunk of burn-in; a new shape recompiles."""
        self.d = on_device(d)
        self.advance(CHUNK)

    def sample(self, draws, warm):
        if not self.answered:
            self.answered = True
            return self.first()
        if not warm:
            self.prepare()
        skip = 0 if warm else self.warmup
        with Timer() as t:
            values, steps, diverging = self.advance(skip + draws)
        return Run(
            {k: v[:, skip:] for k, v in values.items()},
            t.cpu,
            grads=float(steps.sum()),
            divergences=int(diverging[:, skip:].sum()),
        )


if __name__ == "__main__":
    main("numpyro", Session)
