"""Every inference method under one signature, at a small size."""

from functools import partial

import ppl

CHAINS = ("auto", "mh", "gibbs", "metropolis", "nuts")
METHODS = {
    **{name: partial(ppl.sample, method=name, draws=600, chains=2, seed=1) for name in CHAINS},
    "exact": ppl.exact,
    "importance": partial(ppl.importance, draws=4000, seed=1),
    "smc": partial(ppl.smc, particles=2000, seed=1),
    "advi": partial(ppl.advi, seed=1),
    "most_probable": ppl.most_probable,
    "forward": partial(ppl.forward, draws=200, seed=1),
}
SAMPLERS = ("auto", "mh", "gibbs", "metropolis", "importance", "smc")
SMOOTH = (*SAMPLERS, "nuts")
FINITE = (*SAMPLERS, "exact")
