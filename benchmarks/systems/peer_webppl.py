"""WebPPL in 2 live node processes of 2 chains each; "+imh" is incrementalMH, else MCMC."""

import atexit
import functools
import json
import operator
import subprocess
from concurrent.futures import ThreadPoolExecutor

import data
import numpy as np
from common import CHAINS, CORES, Run, Timer, main

# Reads one job per line: {code} compiles a program, anything else runs it with D = job.
DRIVER = """
const webppl = require('webppl'), cpu = () => (u => (u.user + u.system) / 1e6)(process.cpuUsage());
const bundles = webppl.parsePackageCode([]);
let program;
const reply = x => console.log(JSON.stringify(
  {...x, total_cpu: cpu(), mb: process.resourceUsage().maxRSS / 1024}));
reply({});
require('readline').createInterface({input: process.stdin}).on('line', line => {
  const job = global.D = JSON.parse(line), start = cpu();
  if (job.code) { program = webppl.compile(job.code, {bundles, debug: false}); return reply({}); }
  webppl.prepare(program, (s, d) =>
    reply({cpu: cpu() - start, draws: d.samples.map(x => x.value)})).run();
});
"""
MODELS = {
    "sprinkler": """var rain = flip(.3); var on = flip(rain ? .1 : .4);
        observe(Bernoulli({p: rain ? (on ? .99 : .7) : (on ? .9 : .01)}), D.wet == 1);
        return [rain];""",
    "smokers": """var s = map(function(v) { return v < 0 ? flip(.5) : v == 1; }, D.known);
        factor(Math.log(1.5) * sum(mapN(function(i) {
          return (s[i] == s[(i + 1) % D.N]) + (s[i] == s[(i + 7) % D.N]); }, D.N)));
        return map(function(i) { return s[i]; }, D.monitor);""",
    "firms": """var all = repeat(20, function() {
          var eff = flip(.3); return [eff ? uniform(0, 10) : uniform(5, 15), eff]; });
        var winner = all[randomInteger(20)];
        factor(Math.log(D.cap - winner[0]));
        return winner;""",
}


class Node:
    def __init__(self):
        self.proc = subprocess.Popen(
            ["node", "--max-old-space-size=8000", "-e", DRIVER],
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        atexit.register(self.proc.kill)
        self.last = json.loads(self.proc.stdout.readline())
        self.import_cpu = self.last["total_cpu"]

    def ask(self, job):
        print(json.dumps(job, default=np.ndarray.tolist), file=self.proc.stdin, flush=True)
        self.last = json.loads(self.proc.stdout.readline())
        return self.last

    def compile(self, name, variant):
        method = "incrementalMH" if variant.startswith("imh") else "MCMC"
        self.ask(
            {
                "code": f"Infer({{method: '{method}', samples: D.samples, lag: D.lag,"
                f" burn: D.burn}}, function() {{ {MODELS[name]} }})"
            }
        )


class Session:
    draws = 5000

    def __init__(self, name, d, variant):
        self.name, self.d, self.pool = name, d, ThreadPoolExecutor(CORES)
        self.lag, self.burn = (9, 500) if name == "firms" else (0, 100)
        list(self.pool.map(lambda n: n.compile(name, variant), NODES))

    def live_cpu(self):
        return sum(n.last["total_cpu"] - n.import_cpu for n in NODES)

    def set_data(self, d):
        self.d = d

    def sample(self, draws, warm):
        job = {**self.d, "samples": draws, "lag": self.lag, "burn": self.burn}
        runs = functools.reduce(
            operator.iadd,
            self.pool.map(lambda n: [n.ask(job) for _ in range(CHAINS // CORES)], NODES),
            [],
        )
        x = np.array([r["draws"] for r in runs], float)
        return Run(
            {k: x[..., i] for i, k in enumerate(data.MONITOR[self.name])},
            sum(r["cpu"] for r in runs),
            updates=CHAINS * (self.burn + draws * (self.lag + 1)),
        )


def scale(d, variant, save):
    """Smokers mixes too slowly here for an ESS within the cap, so measure the update rate."""
    known = np.full(d["N"], -1)
    known[d["seen"]] = d["value"]
    job, node = (
        {"N": d["N"], "known": known, "monitor": d["monitor"], "samples": 1, "lag": 0, "burn": 0},
        NODES[0],
    )
    with Timer() as t:
        node.compile("smokers", variant)
        base = node.ask(job)["cpu"]
    save(
        build_wall=t.wall,
        build_cpu=node.last["total_cpu"] - node.import_cpu,
        peak_mb=node.last["mb"],
    )
    steps = 4000 if d["N"] <= 1000 else 20
    save(
        updates_per_cpu=steps / (node.ask({**job, "burn": steps})["cpu"] - base),
        peak_mb=node.last["mb"],
    )


if __name__ == "__main__":
    NODES = [Node() for _ in range(CORES)]
    main("webppl", Session, scale)
