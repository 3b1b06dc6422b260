"""ppl beside the best peer for each figure: python benchmarks/compare.py [MODEL ...]

Each case runs alone in a fresh process, `--repeats` times, and the median is shown. A peer that is
not installed is skipped with a message. `install-peers DIR` installs them all; then `. DIR/env.sh`.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SYSTEMS = Path(__file__).parent / "systems"
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", sys.executable)

THROUGHPUT = ("ESS per CPU second", lambda r: r["ess_per_cpu"], max)
FIRST = ("first answer, s", lambda r: r["first_wall"], min)
EDIT = ("edit, s", lambda r: r["change"]["wall"], min)
RATE = ("updates per CPU second", lambda r: r["updates_per_cpu"], max)
BUILD = ("build, s", lambda r: r["build_wall"], min)
MEMORY = ("memory, MB", lambda r: r["peak_mb"], min)
USUAL = [THROUGHPUT, FIRST, EDIT]
EXACT = [
    FIRST,
    ("change a value, s", lambda r: r["edits"]["change"], min),
    ("add an observation, s", lambda r: r["edits"]["add"], min),
    ("remove one, s", lambda r: r["edits"]["remove"], min),
]
NETWORKS = ("alarm", "hepar2", "asia", "earthquake", "insurance", "sachs", "win95pts")
NETWORK_FILES = Path(__file__).resolve().parents[2] / "shared" / "reference" / "networks"

# A row's title: our case, the peers' cases, and the figures compared.
ROWS = {
    "sprinkler": ("sprinkler", ["jags:sprinkler"], USUAL),
    "smokers": ("smokers", ["jags:smokers"], USUAL),
    "smokers100k": ("smokers100k", ["jags:smokers100k"], [RATE, BUILD, MEMORY]),
    "firms": ("firms", ["jags:firms"], USUAL),
    "schools": ("schools", ["jags:schools", "nutpie:schools", "stan:schools"], USUAL),
    "linreg": (
        "linreg",
        ["jags:linreg", "stan:linreg+dense", "nutpie:linreg+dense", "numpyro:linreg+dense"],
        USUAL,
    ),
    "radon": ("radon", ["jags:radon", "jags:radon+centred", "stan:radon", "nutpie:radon"], USUAL),
    "logistic": (
        "logistic",
        ["stan:logistic", "nutpie:logistic+softplus", "numpyro:logistic"],
        USUAL,
    ),
    "smokers-exact": ("smokers+exact", ["agrum:smokers"], EXACT),
    **{
        f"{name}-exact": (f"{name}+exact", [f"agrum:{name}", f"agrum:{name}+shenoy"], EXACT)
        for name in ("sprinkler", *NETWORKS)
    },
    "garch": ("garch", ["stan:garch", "stan:garch+dense"], USUAL),
    "sprinkler-mh": ("sprinkler+rate", ["webppl:sprinkler", "webppl:sprinkler+imh"], [RATE]),
    "firms-mh": ("firms+rate", ["webppl:firms", "webppl:firms+imh"], [RATE]),
    "smokers-mh": ("smokers+rate", ["webppl:smokers+rate", "webppl:smokers+imhrate"], [RATE]),
    "smokers100k-mh": ("smokers100k+rate", ["webppl:smokers100k"], [RATE]),
}


def is_installed(peer):
    if peer == "jags":
        return bool(shutil.which("jags"))
    if peer == "webppl":
        probe = [shutil.which("node") or "false", "-e", "require.resolve('webppl')"]
    else:
        module = {"stan": "cmdstanpy", "agrum": "pyagrum"}.get(peer, peer)
        code = f"import importlib.util as u; assert u.find_spec('{module}')"
        probe = [PEERS_PYTHON, "-c", code]
    return subprocess.run(probe, capture_output=True).returncode == 0


def run_once(system, case, work):
    env = dict(os.environ, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", BENCH_WORK=str(work))
    python = sys.executable if system == "ppl" else PEERS_PYTHON
    command = [python, str(SYSTEMS / f"peer_{system}.py"), case]
    if system == "nutpie":
        env["NUMBA_CACHE_DIR"] = str(work / "numba")
        env["PYTENSOR_FLAGS"] = f"base_compiledir={work / 'pytensor'}"
    if system == "jags" and "BLAS_LIB" in env:
        env["LD_LIBRARY_PATH"] = env["BLAS_LIB"]
    if system == "stan" and "STAN_ENV" in env:
        command = ["micromamba", "run", "-p", env["STAN_ENV"], *command]
    result = work / "results" / "main" / f"{system}.{case}.json"
    result.unlink(missing_ok=True)
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    if done.returncode:
        print(f"{system} {case} failed: {done.stderr[-600:]}", file=sys.stderr)
    return json.loads(result.read_text()) if result.exists() else {}


def median(runs, read):
    try:
        return statistics.median(map(read, runs))
    except KeyError, TypeError:
        return None


def number(value):
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.2g}"


def compare(title, repeats, work, with_peers):
    case, peers, figures = ROWS[title]
    if (name := title.removesuffix("-exact")) in NETWORKS and not NETWORK_FILES.is_dir():
        return print(f"{name}.bif is not in {NETWORK_FILES}, so it is skipped", file=sys.stderr)
    ours = [run_once("ppl", case, work) for _ in range(repeats)]
    theirs = {}
    for peer, _, peer_case in (entry.partition(":") for entry in peers if with_peers):
        if is_installed(peer):
            label = " ".join([peer, *peer_case.split("+")[1:]])
            theirs[label] = [run_once(peer, peer_case, work) for _ in range(repeats)]
        else:
            print(f"{peer} is not installed, so it is skipped", file=sys.stderr)
    answers = [r["squares"] for runs in (ours, *theirs.values()) for r in runs if "squares" in r]
    if answers and max(answers) > min(answers) * (1 + 1e-6):
        print(f"The marginals of {title} differ between systems", file=sys.stderr)
    for name, read, best in figures:
        mine = median(ours, read)
        others = {k: value for k, runs in theirs.items() if (value := median(runs, read))}
        cells = [number(mine) if mine else "failed", "", ""]
        if mine and others:
            peer = best(others, key=others.get)
            ratio = mine / others[peer] if best is max else others[peer] / mine
            cells[1:] = f"{number(others[peer])} ({peer})", f"{number(ratio)}×"
        print(f"| {title} | {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(ROWS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="time ppl only")
    arguments = parser.parse_args()
    print("| Model | Figure | ppl | Best peer | Our lead |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("BENCH_WORK", scratch))
        folder.mkdir(parents=True, exist_ok=True)
        for row in arguments.models or ROWS:
            compare(row, arguments.repeats, folder, not arguments.alone)
