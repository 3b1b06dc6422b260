"""nutpie (numba backend) on the PyMC models; "+dense" is its low-rank mass matrix."""

import data
import nutpie
from common import CHAINS, CORES, Run, Timer, main
from pymc_models import build, mutable


class Session:
    draws = 1000

    def __init__(self, name, d, variant):
        self.names, self.low_rank = data.MONITOR[name], variant == "dense"
        self.model = build(name + "_softplus" * (variant == "softplus"), d)
        self.compiled, self.calls = nutpie.compile_pymc_model(self.model), 0

    def set_data(self, d):
        self.compiled = self.compiled.with_data(**mutable(self.model, d))

    def sample(self, draws, warm):
        self.calls += 1
        with Timer() as t:  # tune=None is nutpie's own default
            fit = nutpie.sample(
                self.compiled,
                draws=draws,
                tune=150 if warm else None,
                chains=CHAINS,
                cores=CORES,
                seed=self.calls,
                progress_bar=False,
                low_rank_modified_mass_matrix=self.low_rank,
            )
        return Run(
            {k: fit.posterior[k].values for k in self.names},
            t.cpu if self.calls > 1 else None,
            grads=float(fit.sample_stats.n_steps.sum() + fit.warmup_sample_stats.n_steps.sum()),
            divergences=int(fit.sample_stats.diverging.sum()),
        )


if __name__ == "__main__":
    main("nutpie", Session)
