"""A topic model, side by side with JAGS: python benchmarks/topics.py [--tokens N]

Both watch quantities that are the same under any labelling of the topics: the chances of five
words in the first document. The figure is their least bulk ESS for each CPU second. Ours counts
all of a default `ppl.sample`. JAGS's counts only its kept draws, not compiling or warm-up, and its
chains start from the true parameters. JAGS is very slow to compile a large corpus, so for one of
100,000 tokens pass `--jags-draws 0`, which leaves it out.
"""

import argparse
import resource
import shutil
import sys
from pathlib import Path

import numpy as np
import psutil

import ppl

sys.path.insert(0, str(Path(__file__).parent / "systems"))
from common import WORK, Timer, diagnose
from peer_jags import Jags, dump

TOPICS, VOCABULARY, LENGTH, ALPHA, BETA = 5, 500, 200, 0.3, 0.05
MODEL = """for (k in 1:length(alpha)) { phi[k, 1:length(beta)] ~ ddirch(beta) }
    for (d in 1:max(document)) { theta[d, 1:length(alpha)] ~ ddirch(alpha) }
    for (j in 1:5) { chance[j] <- inprod(theta[1, ], phi[, words[j]]) }
    for (i in 1:length(words)) { z[i] ~ dcat(theta[document[i], ])
        words[i] ~ dcat(phi[z[i], ]) }"""


def corpus(tokens):
    """The data, and the state that made it."""
    rng, document = np.random.default_rng(0), np.arange(tokens) // LENGTH
    phi = rng.dirichlet(np.full(VOCABULARY, BETA), TOPICS)
    theta = rng.dirichlet(np.full(TOPICS, ALPHA), document[-1] + 1)
    z = rng.multinomial(1, theta[document]).argmax(axis=1)
    words = np.array([rng.choice(VOCABULARY, p=phi[k]) for k in z])
    return document, words, {"z": z + 1, "theta": inside(theta), "phi": inside(phi)}


def inside(chances):
    return (chances + 1e-9) / (chances + 1e-9).sum(axis=1, keepdims=True)


def ours(document, words, **options):
    with ppl.Universe(), Timer() as timer:
        theta = ppl.Dirichlet(np.full(TOPICS, ALPHA), shape=document[-1] + 1)
        phi = ppl.Dirichlet(np.full(VOCABULARY, BETA), shape=TOPICS)
        ppl.Select(phi[ppl.Select(theta[document])]).condition(words)
        chance = theta[0] @ phi[:, words[:5]]
        post = ppl.sample(chance, seed=1, progress=False, **options)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return post.draws(chance), timer.cpu, memory


def jags(document, words, truth, draws):
    WORK.mkdir(exist_ok=True)
    process = Jags(1)
    for chain in process.chains:
        with (process.dir / f"init{chain}").open("a") as file:
            file.write(dump("topics", truth))
    data = {"document": document + 1, "words": words + 1}
    data |= {"alpha": np.full(TOPICS, ALPHA), "beta": np.full(VOCABULARY, BETA)}
    process.compile(MODEL, dump("topics", data))
    process.send(f"update {draws // 10}, by(0)")
    spent = process.sample(["chance"], 0, draws)
    memory = psutil.Process(process.proc.pid).memory_info().rss
    return process.read(["chance"], draws)["chance"], spent, memory


def show(system, draws, spent, memory):
    figures = diagnose({"chance": draws})
    ess, means = figures["ess"], " ".join(f"{mean:.4f}" for mean in figures["means"])
    print(f"| {system} | {ess:,.0f} | {spent:.1f} | {ess / spent:.3g} | {memory >> 20} | {means} |")
    return ess / spent


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=10_000)
    parser.add_argument("--jags-draws", type=int, default=200, help="in each of its two chains")
    arguments = parser.parse_args()
    ours(*corpus(2 * LENGTH)[:2], draws=10)  # imports, and loading kernels
    document, words, truth = corpus(arguments.tokens)
    print("| System | ESS | CPU, s | ESS a CPU second | MB | Means |\n" + "|---" * 6 + "|")
    rate = show("ppl", *ours(document, words))
    if not arguments.jags_draws:
        sys.exit()
    if not shutil.which("jags"):
        sys.exit("JAGS is not installed, so it is skipped.")
    peer = show("JAGS", *jags(document, words, truth, arguments.jags_draws))
    print(f"\nppl makes {rate / peer:.0f} times the effective draws in a CPU second.")
