"""CmdStan through cmdstanpy, stanc --O1; "+dense" is the dense metric."""

import re
import tempfile
from pathlib import Path

import cmdstanpy
import data
from common import CHAINS, CORES, WORK, Run, Timer, main

MODELS = {
    "schools": """data { vector[8] y, se; }
        parameters { real mu; real<lower=0> tau; vector[8] z; }
        transformed parameters { vector[8] theta = mu + tau * z; }
        model { mu ~ normal(0, 5); tau ~ cauchy(0, 5); z ~ std_normal();
                y ~ normal(theta, se); }""",
    "linreg": """data { int N; matrix[N, 5] X; vector[N] y; }
        parameters { real alpha; vector[5] beta; real<lower=0> sigma; }
        model { alpha ~ normal(0, 10); beta ~ normal(0, 10); sigma ~ normal(0, 5);
                y ~ normal_id_glm(X, alpha, beta, sigma); }""",
    "radon": """data { int N; array[N] int g; vector[N] x, y; }
        transformed data { matrix[N, 1] X = to_matrix(x); }
        parameters { real mu, beta; real<lower=0> tau, sigma; vector[85] z; }
        transformed parameters { vector[85] a = mu + tau * z; }
        model { mu ~ normal(0, 5); beta ~ normal(0, 5); tau ~ std_normal(); sigma ~ std_normal();
                z ~ std_normal(); y ~ normal_id_glm(X, a[g], [beta]', sigma); }""",
    "logistic": """data { int N; matrix[N, 25] X; array[N] int y; }
        parameters { vector[25] beta; }
        model { beta ~ normal(0, 2.5); y ~ bernoulli_logit_glm(X, 0, beta); }""",
    "garch": """data { int N; vector[N] y; }
        parameters { real mu; real<lower=0> alpha0; real<lower=0, upper=1> alpha1;
                     real<lower=0, upper=1 - alpha1> beta1; }
        model { vector[N] shock = alpha0 + alpha1 * square(y - mu); vector[N] v; v[1] = 4;
                for (t in 2:N) v[t] = shock[t - 1] + beta1 * v[t - 1];
                mu ~ normal(0, 10); alpha0 ~ normal(0, 5); y ~ normal(mu, sqrt(v)); }""",
}


class Session:
    draws = 1000

    def __init__(self, name, d, variant):
        self.name, self.metric = name, "dense_e" if variant == "dense" else "diag_e"
        self.tmp = tempfile.TemporaryDirectory(dir=WORK)
        source = Path(self.tmp.name) / f"{name}.stan"
        source.write_text(MODELS[name])
        self.model = cmdstanpy.CmdStanModel(stan_file=source, stanc_options={"O1": True})
        self.set_data(d)

    def set_data(self, d):
        self.data = str(Path(self.tmp.name) / "data.json")
        cmdstanpy.write_stan_json(
            self.data, {**d, "N": len(d["y"]), **({"g": d["g"] + 1} if "g" in d else {})}
        )

    def sample(self, draws, warm):
        """A warm run reuses the step size, metric and last draws, with no adaptation."""
        options = self.resume if warm else {"iter_warmup": 1000}
        with Timer() as t:
            fit = self.model.sample(
                self.data,
                chains=CHAINS,
                parallel_chains=CORES,
                iter_sampling=draws,
                metric=self.metric,
                seed=1,
                show_progress=False,
                **options,
            )
        every = {k: v.reshape(CHAINS, draws, *v.shape[1:]) for k, v in fit.stan_variables().items()}
        if not warm:
            self.resume = {
                "adapt_engaged": False,
                "iter_warmup": 10,
                "step_size": fit.step_size.tolist(),
                "inv_metric": list(fit.inv_metric),
                "inits": [{k: v[c, -1] for k, v in every.items()} for c in range(CHAINS)],
            }
        # Warm-up leapfrogs are not saved, so scale the count by Stan's own phase timings.
        tails = "".join(Path(f).read_text()[-400:] for f in fit.csv_files)

        def spent(phase):
            return sum(map(float, re.findall(rf"(\S+) seconds \({phase}\)", tails)))

        share = spent("Sampling") / max(1e-9, spent("Total"))
        return Run(
            {k: every[k] for k in data.MONITOR[self.name]},
            t.cpu,
            grads=float(fit.method_variables()["n_leapfrog__"].sum()) / max(share, 1e-9),
            divergences=int(fit.divergences.sum()),
        )


if __name__ == "__main__":
    main("stan", Session)
