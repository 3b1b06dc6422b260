"""JAGS through its command line, glm module loaded: 2 processes of 2 chains each."""

import atexit
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import data
import numpy as np
import psutil
from common import CHAINS, CORES, WORK, Run, Timer, main

MODELS = {
    "sprinkler": """rain ~ dbern(.3); on ~ dbern(ifelse(rain, .1, .4))
        wet ~ dbern(ifelse(rain, ifelse(on, .99, .7), ifelse(on, .9, .01)))""",
    "smokers": """for (i in 1:length(s)) { s[i] ~ dbern(.5) }
        for (e in 1:length(a)) { one[e] ~ dbern(ifelse(s[a[e]] == s[b[e]], .75, .5)) }
        for (k in 1:20) { watched[k] <- s[monitor[k]] }""",
    "firms": """for (i in 1:20) { eff[i] ~ dbern(.3); u[i] ~ dunif(0, 10)
            bid[i] <- u[i] + 5 * (1 - eff[i]) }
        winner ~ dcat(rep(1, 20)); win_bid <- bid[winner]; win_eff <- eff[winner]
        one ~ dbern((cap - win_bid) / cap)""",
    "schools": """mu ~ dnorm(0, 1/25); tau ~ dt(0, 1/25, 1) T(0,)
        for (j in 1:8) { z[j] ~ dnorm(0, 1); theta[j] <- mu + tau * z[j]
            y[j] ~ dnorm(theta[j], 1/se[j]^2) }""",
    "linreg": """alpha ~ dnorm(0, .01); for (k in 1:5) { beta[k] ~ dnorm(0, .01) }
        sigma ~ dnorm(0, 1/25) T(0,); prec <- 1/sigma^2
        for (i in 1:length(y)) { y[i] ~ dnorm(alpha + inprod(X[i,], beta), prec) }""",
    "radon": """mu ~ dnorm(0, 1/25); beta ~ dnorm(0, 1/25); tau ~ dnorm(0, 1) T(0,)
        sigma ~ dnorm(0, 1) T(0,); prec <- 1/sigma^2
        for (j in 1:85) { z[j] ~ dnorm(0, 1); a[j] <- mu + tau * z[j] }
        for (i in 1:length(y)) { y[i] ~ dnorm(a[g[i]] + beta * x[i], prec) }""",
    "logistic": """for (k in 1:25) { beta[k] ~ dnorm(0, 1/2.5^2) }
        for (i in 1:length(y)) { y[i] ~ dbern(ilogit(inprod(X[i,], beta))) }""",
}
MODELS["radon+centred"] = MODELS["radon"].replace(
    "z[j] ~ dnorm(0, 1); a[j] <- mu + tau * z[j]", "a[j] ~ dnorm(mu, 1/tau^2)"
)
LENGTHS = {
    "sprinkler": (100, 5000),
    "firms": (200, 5000),
    "schools": (500, 5000),
    "smokers": (100, 1000),
    "logistic": (60, 250),
}  # warm-up, draws


def dump(name, d):
    """The data in R dump format."""
    d = dict(d)
    if name == "smokers":
        s = np.full(d["N"], np.nan)
        s[d["seen"]] = d["value"]
        d = {
            "s": s,
            "a": d["a"] + 1,
            "b": d["b"] + 1,
            "monitor": d["monitor"] + 1,
            "one": np.ones(len(d["a"])),
        }
    elif name == "firms":
        d["one"] = 1
    elif name == "radon":
        d["g"] = d["g"] + 1
    lines = []
    for key, value in d.items():
        text = "c(" + ",".join(map(repr, np.ravel(value, "F").tolist())).replace("nan", "NA") + ")"
        if np.ndim(value) == 2:
            text = f"structure({text}, .Dim=c{value.shape})"
        lines.append(f'"{key}" <- {text}\n')
    return "".join(lines)


class Jags:
    """One live jags process."""

    def __init__(self, seed):
        self.tmp = tempfile.TemporaryDirectory(dir=WORK)
        self.dir, self.chains = Path(self.tmp.name), range(1, CHAINS // CORES + 1)
        self.keyboard, terminal = os.openpty()  # from a pipe, jags reads ahead and blocks
        self.proc = subprocess.Popen(
            ["jags"],
            cwd=self.dir,
            text=True,
            stdin=terminal,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        atexit.register(self.proc.kill)
        self.send("load glm")
        for c in self.chains:
            (self.dir / f"init{c}").write_text(
                f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {10 * seed + c}\n'
            )

    def cpu(self):
        return time.clock_gettime(~self.proc.pid << 3 | 2)  # Linux's CPU clock for that process

    def send(self, *commands):
        """Run commands and wait for them; `pwd` marks the end of their output."""
        os.write(self.keyboard, ("\n".join(commands) + "\npwd\n").encode())
        for line in self.proc.stdout:
            if "error" in line.lower():
                raise RuntimeError(line + self.proc.stdout.readline())
            if self.dir.name in line:
                return

    def compile(self, model, dumped, chains=None):
        self.chains = chains or self.chains
        (self.dir / "model").write_text("model {\n" + model + "\n}\n")
        (self.dir / "data").write_text(dumped)
        self.send(
            'model in "model"',
            'data in "data"',
            f"compile, nchains({len(self.chains)})",
            *[f'parameters in "init{c}", chain({c})' for c in self.chains],
            "initialize",
        )

    def keep_state(self):
        self.send(
            *[f'parameters to "init{c}", chain({c})' for c in self.chains],
            "model clear",
            "data clear",
        )

    def sample(self, names, warmup, draws):
        start = self.cpu()
        # The first `update` adapts during its first half, if any sampler is adaptive.
        self.send(
            f"update {warmup}, by(0)", *[f"monitor {k}" for k in names], f"update {draws}, by(0)"
        )
        return self.cpu() - start

    def read(self, names, draws):
        self.send("coda *", *[f"monitor clear {k}" for k in names])
        index = [
            row.split()[0].split("[")[0]
            for row in (self.dir / "CODAindex.txt").read_text().splitlines()
        ]
        x = np.stack(
            [
                np.loadtxt(self.dir / f"CODAchain{c}.txt", usecols=1).reshape(-1, draws).T
                for c in self.chains
            ]
        )
        return {k: x[..., np.array(index) == k] for k in names}


class Session:
    def __init__(self, name, d, variant):
        self.name, self.model = name, MODELS[f"{name}+{variant}".rstrip("+")]
        self.warmup, self.draws = LENGTHS.get(name, (200, 1000))
        self.workers, self.pool = [Jags(i + 1) for i in range(CORES)], ThreadPoolExecutor(CORES)
        self.compile(d)

    def each(self, f):
        return list(self.pool.map(f, self.workers))

    def live_cpu(self):
        return sum(w.cpu() for w in self.workers)

    def compile(self, d):
        dumped = dump(self.name, d)
        self.each(lambda w: w.compile(self.model, dumped))

    def set_data(self, d):
        """JAGS must recompile; the chains restart from their last state."""
        self.each(Jags.keep_state)
        self.compile(d)

    def sample(self, draws, warm):
        names, warmup = data.MONITOR[self.name], 25 if warm else self.warmup
        spent = sum(self.each(lambda w: w.sample(names, warmup, draws)))
        parts = self.each(lambda w: w.read(names, draws))
        sites = {"sprinkler": 2, "smokers": 900, "firms": 41}.get(self.name)
        return Run(
            {k: np.concatenate([p[k] for p in parts]) for k in names},
            spent,
            updates=sites and sites * CHAINS * (warmup + draws),
        )


def scale(d, variant, save):
    jags = Jags(1)
    with Timer() as t:
        jags.compile(MODELS["smokers"], dump("smokers", d), chains=[1])
    save(build_wall=t.wall, build_cpu=t.cpu + jags.cpu())
    spent = jags.sample(["watched"], 2, 28)
    save(
        updates_per_cpu=30 * len(d["free"]) / spent,
        peak_mb=psutil.Process(jags.proc.pid).memory_info().rss / 2**20,
    )


if __name__ == "__main__":
    main("jags", Session, scale)
