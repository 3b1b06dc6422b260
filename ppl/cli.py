"""The `ppl` command: `ppl lab` opens the notebooks, and `ppl compile` compiles the kernels."""

import argparse
import hashlib
import json
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import ppl

PACKAGE = Path(__file__).parent
TOUR = "01-tour.ipynb"
ON_TAPE = ("NUTS", "HMC", "Metropolis", "ADVI", "separate modes", "mixed models", "filters")
MANIFEST = ".originals.json"  # a hash of each file as it was copied, which shows the user's edits


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(prog="ppl", description="Probabilistic programming.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("compile", help="compile the kernels now, rather than on first use")
    opener = commands.add_parser(
        "lab",
        help="open a copy of the notebooks in JupyterLab",
        epilog="Other options, such as --port=8890 or --no-browser, go to JupyterLab.",
        allow_abbrev=False,
    )
    opener.add_argument(
        "--folder", type=Path, default="ppl-notebooks", help="for the copy (default: %(default)s)"
    )
    options, others = parser.parse_known_args(arguments)
    if options.command == "lab":
        lab(options.folder.expanduser().resolve(), others)
    else:
        parser.parse_args(arguments)
        compile_kernels()


def lab(folder: Path, options: list[str]) -> None:
    """Copy the notebooks, compile the kernels unless that was done, and open the tour."""
    try:
        copy_notebooks(shipped_notebooks(), folder)
    except OSError as error:
        sys.exit(f"Cannot copy the notebooks to {folder}: {error}. Pick another with --folder.")
    if not _stamp().exists():
        compile_kernels()
    from jupyterlab.labapp import main as jupyter_lab

    start = [f"--ServerApp.root_dir={folder}", f"--LabApp.default_url=/lab/tree/{TOUR}"]
    jupyter_lab([*start, *options])  # type: ignore[no-untyped-call]


def shipped_notebooks() -> Path:
    """The notebooks of an installed wheel, or else those of the checkout."""
    installed = PACKAGE.parent / "ppl_notebooks"
    return installed if installed.is_dir() else PACKAGE.parent / "notebooks"


def copy_notebooks(source: Path, folder: Path) -> None:
    """Copy new files, and update those that the user has not changed."""
    folder.mkdir(parents=True, exist_ok=True)
    manifest = folder / MANIFEST
    copied = json.loads(manifest.read_text()) if manifest.exists() else {}
    for original in sorted(path for path in source.rglob("*") if path.is_file()):
        name = original.relative_to(source)
        if any(part.startswith((".", "__")) for part in name.parts):
            continue
        copy = folder / name
        if not copy.exists() or _digest(copy) == copied.get(name.as_posix()):
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(original.read_bytes())
            copied[name.as_posix()] = _digest(copy)
    manifest.write_text(json.dumps(copied, indent=1))


def compile_kernels() -> None:
    """Run a tiny model by each method, which leaves its kernels in the cache."""
    stamp = _stamp()
    print(f"Compiling the kernels into {stamp.parent}. Later runs reuse them.", flush=True)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as beside:
        others = beside.submit(_compile, on_tape=False)
        _compile(on_tape=True)
        others.result()
    stamp.parent.mkdir(parents=True, exist_ok=True)
    stamp.touch()


def _compile(on_tape: bool) -> None:
    """Compile one of two halves, which share few kernels."""
    with ppl.Universe():
        for name, job in _tiny_jobs():
            if (name in ON_TAPE) == on_tape:
                began = time.perf_counter()
                job()
                print(f"  {name:<20}{time.perf_counter() - began:5.1f} s", flush=True)


def _tiny_jobs() -> Iterator[tuple[str, Callable[[], object]]]:
    from ppl.inference.diagnostics import measure
    from ppl.inference.particles.lines import LEAST_REPEATS
    from ppl.inference.particles.straight import LEAST_PARTICLES

    coin = ppl.Flip(0.3)
    ppl.Flip(0.2 + 0.7 * coin).condition(True)
    mean = ppl.Normal(0, 1, shape=2)
    ppl.Normal(mean, 1).condition([0.5, 1.0])
    count = ppl.Poisson(3)
    ppl.Normal(count + ppl.Normal(0, 1), 1).condition(2.5)
    root = ppl.Normal(0, 3)
    ppl.Normal(root * root, 0.1).condition(4.0)
    price = ppl.Uniform(0, 1)
    price.constrain(lambda value: 2 - value)
    ring = [ppl.DiscreteUniform(1, 4) for _ in range(5)]
    for i in range(len(ring)):
        (ring[i] != ring[i - 1]).condition(True)
    topics = ppl.Dirichlet(np.ones(4), shape=2)
    ppl.Select(topics[ppl.Select([1, 1], shape=3)]).condition([0, 1, 3])
    place: ppl.Model[Any] = ppl.Normal(0, 1)
    for _ in range(LEAST_REPEATS + 2):
        place = ppl.Normal(place, 1)
        ppl.Normal(place, 1).condition(0.0)

    def by(method: str, *models: object) -> Callable[[], object]:
        return lambda: ppl.sample(*models, method=method, draws=20, seed=0, progress=False)

    yield "diagnostics", lambda: measure(np.sin(np.arange(8000) / 1000).reshape(1, 2, -1))
    yield "exact answers", lambda: ppl.exact(coin).prob(coin)
    yield "exact draws", by("auto", coin)
    yield "Gibbs", by("gibbs", coin)
    yield "hard ties", by("gibbs", ring)
    yield "NUTS", by("nuts", mean)
    yield "HMC", by("hmc", mean)
    yield "Metropolis", by("metropolis", mean)
    yield "separate modes", by("auto", root)
    yield "mixed models", by("auto", count, ppl.If(coin, mean[0], mean[1]))
    yield "mild evidence", by("auto", price)
    yield "topics", by("gibbs", topics)
    yield "ADVI", lambda: ppl.advi(mean, seed=0)
    yield "particles", lambda: ppl.smc(mean, coin, ring, particles=100, seed=0, progress=False)
    yield (
        "filters",
        lambda: ppl.smc(place, particles=LEAST_PARTICLES, moves=0, seed=0, progress=False),
    )


def _stamp() -> Path:
    """A file whose presence says that this installation's kernels are compiled."""
    import numba

    from ppl.kernels.jit import cache_folder

    sources = [_digest(path) for path in sorted(PACKAGE.rglob("*.py"))]
    build = repr((sources, str(PACKAGE), sys.version, numba.__version__, numba.config.CPU_NAME))
    return cache_folder() / f"compiled-{hashlib.sha256(build.encode()).hexdigest()[:16]}"


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
